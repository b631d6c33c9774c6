"""A batch of fitted models as arrays."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..backends.fetching import Arrays, copy_of
from ..columns import Array
from ..design.references import absent_terms, without_reference
from ..design.selection import Selection
from ..models.base import Model
from ..solvers.directions import Directions
from ..values import labels_of
from . import estimability, student
from .derived import DERIVED, column_lengths
from .effects import Effect
from .estimability import contrast_of

STATUSES = (
    "ok",
    "aliased",
    "too few rows",
    "no usable rows",
    "not converged",
    "separation",
    "no reference level",
)
OK, ALIASED, TOO_FEW_ROWS, EMPTY, NOT_CONVERGED, SEPARATION, NO_REFERENCE = range(len(STATUSES))


class Proxy(NamedTuple):
    """A fit of one target over the columns that its scores need, which are not its own terms."""

    estimates: "Estimates"
    """The first rows of its factor give the orthonormal scores of the fit's terms."""
    gaps: Array | None = None
    """By key, the sums of the scores of the other rows, which overidentify the fit."""


@dataclass(eq=False)
class Estimates:
    """Arrays go by key, then by target, then by term. Term 0 is the constant, used or not."""

    model: Model
    method: str
    selection: Selection
    keys: pa.Table | None
    arrays: Arrays
    """Behind the properties of the same names. Many groups' stay on a GPU until they are read."""
    stats: Arrays
    """What the fit measured. Each has a column for every target, or one for all."""
    seen: list[Array] = field(default_factory=list)
    """For each factor, by key, which levels had rows. Empty if that is all of them."""
    meat: Array | None = None
    """For robust errors, M with the covariance R'MR."""
    paths: dict[str, Array] = field(default_factory=dict)
    """For a cross-validated penalty, by key, target and alpha: alpha, mse, mse_se and coef."""
    details: dict[str, Any] = field(default_factory=dict)
    """Plain facts about the fit, such as the backend and the kind of standard errors."""
    null: Directions | None = None
    """The design's null space, about the origin."""
    lone: Directions | None = None
    """Rz for each row z of leverage 1, whose variance HC2 and HC3 cannot tell."""
    unbounded: Directions | None = None
    """For each direction of separation: 1 for the terms that it moves, and its row of R."""
    has_full_rank: bool = False
    """If it is known that no term was dropped, which spares reading the arrays that would tell."""
    first_stages: list["Estimates"] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    proxy: Proxy | None = None
    """Only until its robust errors are found."""

    @property
    def coef(self) -> Array:
        """Zero for an aliased term."""
        return self.arrays["coef"]

    @property
    def level(self) -> Array:
        """The linear predictor at the origin, less the target's origin."""
        return self.arrays["level"]

    @property
    def origin(self) -> Array:
        """By key: the terms' origin, and then the targets'."""
        return self.arrays["origin"]

    @property
    def inverse_cholesky(self) -> Array:
        """By key, R with R'R the inverse Gram about the origin, if the fit `has_errors`."""
        return self.arrays["inverse_cholesky"]

    @property
    def has_errors(self) -> bool:
        """A penalised fit has no valid ones."""
        return "inverse_cholesky" in self.arrays

    @property
    def key_count(self) -> int:
        return 1 if self.keys is None else int(self.keys.num_rows)

    @property
    def shape(self) -> tuple[int, int]:
        """The counts of keys and of targets."""
        return self.key_count, len(self.model.targets)

    @property
    def terms(self) -> int:
        contrasts = self.model.contrasts
        return contrasts.size if contrasts else len(self.model.names) + 1

    @property
    def for_rows(self) -> "Estimates":
        """In the form in which it is applied to rows."""
        return self

    @property
    def spelled_out(self) -> int:
        """The count of columns that its scores take, if that may be far more than a block has."""
        contrasts = self.model.contrasts
        return self.terms if self.effects and contrasts and contrasts.sparse else 0

    @property
    def group_label(self) -> str:
        """For one model of a batch, which group it is, as in "region = north"."""
        if self.keys is None:
            return ""
        pairs = zip(self.keys.column_names, self.keys.columns, strict=True)
        return ", ".join(f"{name} = {labels_of(key.combine_chunks())[0]}" for name, key in pairs)

    def finished(self) -> "Estimates":
        """Without what only its robust errors need."""
        return replace(
            self, effects=[replace(e, projection=None) for e in self.effects], proxy=None
        )

    def each_target(self) -> list["Estimates"]:
        targets = len(self.model.targets)
        return [self] if targets == 1 else [self.part(slice(None), t) for t in range(targets)]

    def part(self, key: slice, number: int) -> "Estimates":
        """One key or all, and one target."""
        target, terms = slice(number, number + 1), self.terms
        arrays = {name: values[key] for name, values in self.arrays.items()}
        arrays["coef"], arrays["level"] = arrays["coef"][:, target], arrays["level"][:, target]
        arrays["origin"] = arrays["origin"].take([*range(terms), terms + number], axis=1)
        null, lone, unbounded = (
            found and (found if key.start is None else found.of_key(key.start))
            for found in (self.null, self.lone, self.unbounded)
        )
        return replace(
            self,
            model=self.model.for_target(number).for_keys(key),
            keys=None if self.keys is None else self.keys[key],
            arrays=arrays,
            stats={
                n: a[key, target if a.shape[1] > 1 else slice(1)] for n, a in self.stats.items()
            },
            seen=[seen[key] for seen in self.seen],
            meat=None if self.meat is None else self.meat[key, target],
            paths={name: values[key, target] for name, values in self.paths.items()},
            null=null,
            lone=lone,
            unbounded=unbounded,
            first_stages=[stage.part(key, 0) for stage in self.first_stages],
            effects=[effect.part(key.start, number) for effect in self.effects],
        )

    @property
    def shown(self) -> slice:
        """The terms that have a name."""
        return slice(0 if self.model.intercept else 1, None)

    @cached_property
    def is_void(self) -> Array:
        """By key, whether there is no model: for want of rows, or of folds to choose alpha by."""
        is_empty, alpha = self.stats["n"][:, 0] == 0, self.stats.get("alpha")
        is_empty |= self.stats["too_few"][:, 0] > 0 if "too_few" in self.stats else False
        return is_empty if alpha is None else is_empty | np.isnan(alpha).any(axis=1)

    @cached_property
    def kept(self) -> Array:
        """By key and term, whether it was estimated."""
        if self.has_errors and not self.has_full_rank:
            return np.einsum("kii->ki", self.inverse_cholesky) != 0
        kept = np.ones((self.key_count, self.terms), bool)
        if not self.has_errors:
            kept[self.is_void] = False
        kept[:, 0] &= self.model.intercept
        contrasts = None if self.has_errors else self.model.contrasts
        absent = absent_terms(contrasts, self.seen) if contrasts else None
        return kept if absent is None else kept & ~absent

    @cached_property
    def undetermined(self) -> Array:
        return estimability.undetermined(self)

    @property
    def _is_plain(self) -> bool:
        return self.null is None and self.unbounded is None and not self.seen

    def named(self, values: Array) -> Array:
        """Values by term, for the terms that have a name, and NaN for those with no estimate."""
        if self._is_plain and self.has_full_rank:
            return values[..., self.shown].copy()
        known = self.kept if self._is_plain else self.kept & ~self.undetermined
        return np.where(known[:, None], values, np.nan)[..., self.shown]

    @property
    def reported(self) -> Array:
        """The coefficients that have a name. Those of a curve include the ones that were pinned."""
        is_curve = self.model.contrasts is None
        if self._is_plain and (not self.is_void.any() if is_curve else self.has_full_rank):
            return copy_of(self.arrays, "coef", self.shown)
        if is_curve:
            is_known = ~self.is_void[:, None] & ~self.undetermined
            return np.where(is_known[:, None], self.coef, np.nan)[..., self.shown]
        return self.named(self.coef)

    def statistic(self, name: str) -> Array:
        """By key and target. NaN where it has no meaning."""
        if name in self.stats:
            values = self.stats[name]
        else:
            with np.errstate(all="ignore"):
                values = DERIVED[name](self)
        return np.broadcast_to(values, self.shape)

    def reported_inverse_cholesky(self) -> Array:
        """For the coefficients as they are reported, and not about the origin."""
        factor = self.inverse_cholesky.copy()
        intercept = contrast_of(self.origin, self.terms)
        factor[:, :, 0] = np.einsum("kij,kj->ki", self.inverse_cholesky, intercept)
        return factor

    @property
    def lengths(self) -> Array:
        """By key and term, |Rc| for each reported coefficient: its error if sigma were 1."""
        if "lengths" not in self.arrays:
            self.arrays["lengths"] = column_lengths(self.reported_inverse_cholesky())
        return self.arrays["lengths"]

    def _unit_factor(self) -> Array:
        """By key and target. Variances can be out of range where errors are not."""
        lengths = np.where(self.kept, self.lengths, 1.0)
        return (self.reported_inverse_cholesky() / lengths[:, None])[:, None]

    def covariance(self) -> Array:
        """By key and target. NaN for the terms that have no standard error."""
        inverse_cholesky = self._unit_factor()
        middle, scale = inverse_cholesky, self.se
        if self.meat is not None:
            middle = self.meat @ inverse_cholesky
            scale = np.where(np.isnan(self.se), np.nan, self.lengths[:, None])
        with np.errstate(over="ignore", under="ignore"):
            return inverse_cholesky.swapaxes(2, 3) @ middle * scale[..., None] * scale[..., None, :]

    @cached_property
    def se(self) -> Array:
        if not self.has_errors:
            return np.full(self.coef.shape, np.nan)
        if self.meat is None:
            return self.statistic("sigma")[..., None] * self.lengths[:, None]
        inverse_cholesky = self._unit_factor()
        variance, share = ((self.meat @ inverse_cholesky) * inverse_cholesky).sum(axis=2), 0.0
        floor, blur = (self.statistic(name)[..., None] for name in ("floor", "blur"))
        if self.lone is not None:
            lone = self.lone.mixture(len(inverse_cholesky))[:, None, None]
            share = (lone @ inverse_cholesky)[:, :, 0]
        is_known = estimability.has_variance(variance, floor, share, blur)
        return np.sqrt(np.where(is_known, variance, np.nan)) * self.lengths[:, None]

    @cached_property
    def t(self) -> Array:
        with np.errstate(all="ignore"):
            t = self.coef / self.se
            if (
                not self.has_errors
                or not (is_exact := self.is_rounding(self.statistic("rss"))).any()
            ):
                return t
            is_zero = self.is_rounding((self.coef / self.lengths[:, None]) ** 2)
            return np.where(is_exact[..., None] & is_zero, np.nan, t)

    def is_rounding(self, squares: Array) -> Array:
        """Whether sums of squares, by key and target, are within the residuals' own rounding."""
        rounding = self.statistic("rounding")
        return squares <= rounding.reshape(rounding.shape + (1,) * (squares.ndim - 2))

    @cached_property
    def p(self) -> Array:
        return student.p_value(self.statistic("df_tests")[..., None], self.t)

    def critical_value(self, level: float) -> Array:
        return student.critical_value(self.statistic("df_tests"), level)

    def status(self) -> Array:
        """By key and target, a position in STATUSES."""
        contrasts = self.model.contrasts
        is_aliased = ~self.kept[:, self.shown].all(axis=1, keepdims=True) & (contrasts is not None)
        lost = without_reference(contrasts, self.seen) if contrasts else None
        conditions = {
            EMPTY: self.statistic("n") == 0,
            SEPARATION: self.stats.get("separated", 0) > 0,
            NOT_CONVERGED: self.statistic("converged") == 0,
            TOO_FEW_ROWS: self.is_void[:, None]
            | (self.has_errors and self.statistic("df_resid") <= 0),
            NO_REFERENCE: lost is not None and lost.any(axis=1, keepdims=True),
            ALIASED: is_aliased,
        }
        masks = [np.broadcast_to(mask, self.shape) for mask in conditions.values()]
        return np.select(masks, list(conditions), OK)


def by_target(parts: Iterable[Estimates]) -> list[Estimates]:
    """One for each target of each part."""
    return [single for part in parts for single in part.each_target()]
