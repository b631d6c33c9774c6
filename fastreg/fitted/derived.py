"""The statistics that follow from those that a fit measured. Each goes by key and target."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ..columns import Array
from ..models.base import positive

if TYPE_CHECKING:
    from .estimates import Estimates

# The relative errors of a residual, and of an entry of the meat.
RESIDUAL_NOISE, _MEAT_NOISE = 16 * 2.0**-52, 1e-14


def column_lengths(matrices: Array) -> Array:
    return np.sqrt(np.einsum("kij,kij->kj", matrices, matrices))


def _r2(fit: "Estimates") -> Array:
    rss, explained = fit.statistic("rss"), fit.statistic("explained")
    return explained / positive(explained + rss)


def _adj_r2(fit: "Estimates") -> Array:
    rss, df = fit.statistic("rss"), positive(fit.statistic("df_resid"))
    df_total = fit.statistic("n") - fit.model.is_centred
    return 1 - rss / positive(rss + fit.statistic("explained")) * df_total / df


def _df_model(fit: "Estimates") -> Array:
    return fit.kept[:, 1:].sum(axis=1, keepdims=True)


def _f(fit: "Estimates") -> Array:
    if not (fit.has_errors and fit.model.contrasts and fit.model.is_least_squares):
        return np.array(np.nan)
    if fit.meat is None:
        return fit.statistic("tested") / positive(_df_model(fit)) / fit.statistic("dispersion")
    return _trailing_f(fit, 1)


def _trailing_f(fit: "Estimates", first: int) -> Array:
    """Wald's F for the terms from `first` on. They are zero where the later projections are."""
    count, later = fit.kept[:, first:].sum(axis=1, keepdims=True), slice(first, None)
    if fit.terms <= first:
        return np.array(np.nan)
    factor = fit.inverse_cholesky[:, None] + ~fit.kept[:, None, :, None] * np.eye(fit.terms)
    projections = np.linalg.solve(
        factor.swapaxes(2, 3)[..., later, later], fit.coef[..., later, None]
    )
    if fit.meat is None:
        return (projections**2).sum(axis=(2, 3)) / positive(count) / fit.statistic("dispersion")
    wald, rank = quadratic_form(fit.meat[..., later, later], projections, fit.statistic("floor"))
    is_whole = rank == count
    if fit.lone is not None:
        shares = np.linalg.norm(fit.lone.mixture(fit.key_count)[:, None, later], axis=2)
        is_whole &= shares <= fit.statistic("blur")
    return np.where(is_whole, wald / positive(count), np.nan)


def quadratic_form(meat: Array, gaps: Array, floor: Array) -> tuple[Array, Array]:
    """gaps' meat^-1 gaps, by key and target, and how many directions had a variance to count."""
    variances, axes = np.linalg.eigh(np.nan_to_num(meat))
    is_known = variances > floor[..., None]
    parts = (axes * gaps).sum(axis=2) ** 2 / np.where(is_known, variances, np.inf)
    return parts.sum(axis=2), is_known.sum(axis=2)


def _rounding(fit: "Estimates") -> Array:
    """The sum of squares that rounding alone leaves in the residuals."""
    if fit.model.is_least_squares:
        return RESIDUAL_NOISE**2 * (fit.statistic("rss") + fit.statistic("explained"))
    return np.nan_to_num(1e3 * (RESIDUAL_NOISE / positive(fit.inverse_cholesky[:, :1, 0])) ** 2)


def _blur(fit: "Estimates") -> Array:
    """A bound on the rounding of a leverage, which grows with the design's condition number."""
    pivots = np.where(fit.kept, np.einsum("kii->ki", fit.inverse_cholesky), 1.0)
    condition = (column_lengths(fit.inverse_cholesky) / pivots).max(axis=1, keepdims=True)
    return np.clip(4 * RESIDUAL_NOISE * condition, 1e-10, 1e-4)


def _floor(fit: "Estimates") -> Array:
    """The least robust variance, of a combination of length 1, that is not rounding."""
    assert fit.meat is not None
    typical = fit.statistic("deviance") / fit.statistic("n") * fit.coef.shape[2]
    size = np.einsum("ktii->kt", abs(fit.meat))
    return _MEAT_NOISE * (size + typical) + fit.statistic("rounding")


def _f_p(fit: "Estimates") -> Array:
    from scipy.special import fdtrc

    return fdtrc(_df_model(fit), fit.statistic("df_tests"), fit.statistic("f"))


def _parameters(fit: "Estimates") -> Array:
    """As in R, sigma or theta counts as one wherever it is estimated."""
    spreads = fit.model.estimates_dispersion + ("theta_se" in fit.stats)
    return fit.statistic("n") - fit.statistic("df_resid") + spreads


def _rank(fit: "Estimates") -> Array:
    return fit.kept.sum(axis=1, keepdims=True)


DERIVED: dict[str, Callable[["Estimates"], Array]] = {
    "rss": lambda _: np.nan,
    "explained": lambda _: np.nan,
    "null_deviance": lambda _: np.nan,
    "converged": lambda _: 1.0,
    "deviance": lambda fit: fit.statistic("rss"),
    "df_model": _df_model,
    "df_resid": lambda fit: fit.model.df_resid(fit.stats, _rank(fit)),
    "df_tests": lambda fit: (
        positive(fit.statistic("df_resid")) if fit.model.estimates_dispersion else np.inf
    ),
    "dispersion": lambda fit: fit.model.dispersion(fit.stats, fit.statistic("df_resid")),
    "rounding": _rounding,
    "floor": _floor,
    "blur": _blur,
    "sigma": lambda fit: np.sqrt(fit.statistic("dispersion")),
    "r2": _r2,
    "adj_r2": _adj_r2,
    "tested": lambda fit: fit.statistic("explained"),
    "r2_within": lambda fit: 1 - fit.statistic("rss") / positive(fit.statistic("within")),
    "within": lambda _: np.nan,
    "n_singletons": lambda _: 0.0,
    "n_separated": lambda _: 0.0,
    "f": _f,
    "partial_f": lambda fit: _trailing_f(fit, fit.details["controls"]),
    "f_p": _f_p,
    "loglik": lambda fit: fit.model.loglik(fit.stats) if fit.has_errors else np.nan,
    "aic": lambda fit: 2 * _parameters(fit) - 2 * fit.statistic("loglik"),
    "bic": lambda fit: np.log(fit.statistic("n")) * _parameters(fit) - 2 * fit.statistic("loglik"),
}
