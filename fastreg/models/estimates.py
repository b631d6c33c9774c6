"""A batch of fitted models as arrays, and the statistics that follow from them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import Array
from ..design.rows import Selection
from ..engine.wide import column_squares
from .forms import Form, Linear

STATUSES = ("ok", "aliased", "too few rows", "no usable rows", "not converged", "separation")
OK, ALIASED, TOO_FEW_ROWS, EMPTY, NOT_CONVERGED, SEPARATION = range(len(STATUSES))


@dataclass(eq=False)
class Estimates:
    """Arrays go by key, then by target, then by term. Term 0 is the constant, used or not."""

    form: Form
    method: str
    selection: Selection
    keys: pa.Table | None
    coef: Array
    """Zero for an aliased term."""
    level: Array
    """The linear predictor at the origin, less the target's origin."""
    origin: Array
    """By key: the terms' origin, and then the targets'."""
    root: Array | None
    """By key, R with R'R the inverse Gram about the origin. None where no errors are valid."""
    stats: dict[str, Array]
    """What the fit measured. Each has a column for every target, or one for all."""
    seen: list[Array] = field(default_factory=list)
    """For each factor, by key, which levels had rows. Empty if that is all of them."""
    meat: Array | None = None
    """For robust errors, M with the covariance R'MR."""
    paths: dict[str, Array] = field(default_factory=dict)
    """For a cross-validated penalty, by key, target and alpha: alpha, mse, mse_se and coef."""
    details: dict[str, Any] = field(default_factory=dict)
    """Plain facts about the fit, such as the backend and the kind of standard errors."""

    def each_target(self) -> list["Estimates"]:
        targets = self.coef.shape[1]
        return [self] if targets == 1 else [self.part(slice(None), t) for t in range(targets)]

    def part(self, key: slice, number: int) -> "Estimates":
        """Some keys, and one target."""
        target, terms, form = slice(number, number + 1), self.coef.shape[2], self.form
        return replace(
            self,
            form=form.for_target(number)
            if isinstance(form, Linear) and len(form.targets) > 1
            else form,
            keys=None if self.keys is None else self.keys[key],
            coef=self.coef[key, target],
            level=self.level[key, target],
            origin=self.origin[key].take([*range(terms), terms + number], axis=1),
            root=None if self.root is None else self.root[key],
            stats={
                n: a[key, target if a.shape[1] > 1 else slice(1)] for n, a in self.stats.items()
            },
            seen=[seen[key] for seen in self.seen],
            meat=None if self.meat is None else self.meat[key, target],
            paths={name: values[key, target] for name, values in self.paths.items()},
        )

    @property
    def shown(self) -> slice:
        """The terms that have a name."""
        return slice(0 if self.form.intercept else 1, None)

    @cached_property
    def kept(self) -> Array:
        """By key and term, whether it was estimated."""
        if self.root is not None:
            return np.einsum("kii->ki", self.root) != 0
        kept = np.repeat(self.stats["n"][:, :1] > 0, self.coef.shape[2], axis=1)
        kept[:, 0] &= self.form.intercept
        return kept

    def named(self, values: Array) -> Array:
        """Values by term, for the terms that have a name, and NaN for those that are aliased."""
        return np.where(self.kept[:, None, :], values, np.nan)[..., self.shown]

    @property
    def reported(self) -> Array:
        """The coefficients that have a name. A curve uses its parameters, determined or not."""
        if self.form.coding is None:
            return np.where(self.stats["n"][..., None] > 0, self.coef, np.nan)[..., self.shown]
        return self.named(self.coef)

    def statistic(self, name: str) -> Array:
        """By key and target. NaN where it has no meaning."""
        if name in self.stats:
            values = self.stats[name]
        else:
            with np.errstate(all="ignore"):
                values = _DERIVED[name](self)
        return np.broadcast_to(values, self.level.shape)

    @cached_property
    def contrast(self) -> Array:
        """By key, the combination of the terms about the origin that is the reported intercept."""
        contrast = -self.origin[:, : self.coef.shape[2]]
        contrast[:, 0] = 1.0
        return contrast

    def reported_root(self) -> Array:
        """`root` for the coefficients as they are reported, not about the origin."""
        assert self.root is not None
        root = self.root.copy()
        root[:, :, 0] = np.einsum("kij,kj->ki", self.root, self.contrast)
        return root

    def covariance(self) -> Array:
        """By key and target. Aliased terms have zeros."""
        root = self.reported_root()[:, None]
        if self.meat is not None:
            return root.swapaxes(2, 3) @ self.meat @ root
        return self.statistic("dispersion")[..., None, None] * (root.swapaxes(2, 3) @ root)

    @cached_property
    def se(self) -> Array:
        if self.root is None:
            return np.full(self.coef.shape, np.nan)
        with np.errstate(invalid="ignore"):
            if self.meat is not None:
                root = self.reported_root()[:, None]
                return np.sqrt(((self.meat @ root) * root).sum(axis=2))
            inverse = column_squares(self.root)
            inverse[:, 0] = (np.einsum("kij,kj->ki", self.root, self.contrast) ** 2).sum(axis=1)
            return np.sqrt(self.statistic("dispersion")[..., None] * inverse[:, None, :])

    @cached_property
    def t(self) -> Array:
        with np.errstate(all="ignore"):
            return self.coef / self.se

    @cached_property
    def p(self) -> Array:
        from scipy.special import stdtr

        return 2 * stdtr(self.statistic("df_tests")[..., None], -abs(self.t))

    def critical_value(self, level: float) -> Array:
        from scipy.special import stdtrit

        return -stdtrit(self.statistic("df_tests"), (1 - level) / 2)

    def status(self) -> Array:
        """By key and target, a position in STATUSES."""
        is_aliased = ~self.kept[:, self.shown].all(axis=1, keepdims=True)
        conditions = {
            EMPTY: self.statistic("n") == 0,
            SEPARATION: self.stats.get("separated", 0) > 0,
            NOT_CONVERGED: self.statistic("converged") == 0,
            TOO_FEW_ROWS: (self.statistic("df_resid") <= 0) & (self.root is not None),
            ALIASED: is_aliased,
        }
        masks = [np.broadcast_to(mask, self.level.shape) for mask in conditions.values()]
        return np.select(masks, list(conditions), OK)


def _positive(values: Array) -> Array:
    return np.where(values > 0, values, np.nan)


def _r2(fit: Estimates) -> Array:
    rss, explained = fit.statistic("rss"), fit.statistic("explained")
    return explained / (explained + rss)


def _adj_r2(fit: Estimates) -> Array:
    rss, df = fit.statistic("rss"), _positive(fit.statistic("df_resid"))
    centred = fit.form.intercept or fit.form.coding is None
    return 1 - rss / (rss + fit.statistic("explained")) * (fit.statistic("n") - centred) / df


def _df_model(fit: Estimates) -> Array:
    return fit.kept[:, 1:].sum(axis=1, keepdims=True)


def _f(fit: Estimates) -> Array:
    if fit.root is None or fit.form.coding is None or fit.form.family:
        return np.array(np.nan)
    if fit.meat is None:
        return fit.statistic("explained") / _positive(_df_model(fit)) / fit.statistic("dispersion")
    # In the coordinates of the root, the slopes are zero where the later projections are.
    unused = ~fit.kept[:, None, :, None] * np.eye(fit.coef.shape[2])
    projections = np.linalg.solve(
        (fit.root[:, None] + unused).swapaxes(2, 3)[..., 1:, 1:], fit.coef[..., 1:, None]
    )
    meat = np.nan_to_num(fit.meat[..., 1:, 1:])
    rank = np.linalg.matrix_rank(meat, hermitian=True) if meat.size else 0
    wald = (projections * (np.linalg.pinv(meat, hermitian=True) @ projections)).sum(axis=(2, 3))
    return np.where(rank == _df_model(fit), wald / _positive(rank), np.nan)


def _f_p(fit: Estimates) -> Array:
    from scipy.special import fdtrc

    return fdtrc(_df_model(fit), fit.statistic("df_tests"), fit.statistic("f"))


def _loglik(fit: Estimates) -> Array:
    n, log_weight = fit.statistic("n"), fit.stats.get("log_weight", 0.0)
    value = (log_weight - n * (np.log(2 * np.pi * fit.statistic("rss") / n) + 1)) / 2
    return value if fit.root is not None else np.array(np.nan)


def _parameters(fit: Estimates) -> Array:
    """As in R, sigma counts as one wherever it is estimated."""
    return fit.kept.sum(axis=1, keepdims=True) + (fit.form.family is None)


def _df_resid(fit: Estimates) -> Array:
    return fit.statistic("n") - fit.kept.sum(axis=1, keepdims=True)


def _dispersion(fit: Estimates) -> Array:
    if fit.form.family:
        return np.array(1.0)
    return fit.statistic("rss") / _positive(fit.statistic("df_resid"))


_DERIVED: dict[str, Callable[[Estimates], Array]] = {
    "rss": lambda _: np.nan,
    "explained": lambda _: np.nan,
    "converged": lambda _: 1.0,
    "deviance": lambda fit: fit.statistic("rss"),
    "df_model": _df_model,
    "df_resid": _df_resid,
    "df_tests": lambda fit: np.inf if fit.form.family else _positive(fit.statistic("df_resid")),
    "dispersion": _dispersion,
    "sigma": lambda fit: np.sqrt(fit.statistic("dispersion")),
    "r2": _r2,
    "adj_r2": _adj_r2,
    "f": _f,
    "f_p": _f_p,
    "loglik": _loglik,
    "aic": lambda fit: 2 * _parameters(fit) - 2 * fit.statistic("loglik"),
    "bic": lambda fit: np.log(fit.statistic("n")) * _parameters(fit) - 2 * fit.statistic("loglik"),
}
