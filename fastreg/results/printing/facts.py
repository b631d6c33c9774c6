"""What a table of models says of each one, under its coefficients."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...design.spans import Span
from ...errors import check_choice
from ...fitted.choosing import Patterns, pattern_list, term_groups
from ...fitted.estimates import Estimates
from ...text import count_text, number_text

if TYPE_CHECKING:
    from ..fit import Fit

_TITLES = {
    "ols": "Least squares",
    "iv": "Two-stage least squares",
    "ridge": "Ridge",
    "lasso": "Lasso",
    "elastic_net": "Elastic net",
    "nls": "Nonlinear least squares",
}
# The label of each, and its decimals if they are fixed.
_STATS: dict[str, tuple[str, int | None]] = {
    "n": ("n", None),
    "clusters": ("Clusters", None),
    "df_resid": ("Residual df", None),
    "r2": ("R²", 3),
    "adj_r2": ("Adjusted R²", 3),
    "r2_within": ("Within R²", 3),
    "sigma": ("Sigma", None),
    "rss": ("RSS", None),
    "f": ("F", None),
    "first_stage_f": ("First-stage F", 1),
    "deviance": ("Deviance", 1),
    "null_deviance": ("Null deviance", 1),
    "dispersion": ("Dispersion", None),
    "loglik": ("Log-likelihood", 1),
    "aic": ("AIC", 1),
    "bic": ("BIC", 1),
    "alpha": ("Alpha", None),
    "test_rmse": ("Held-out RMSE", None),
}
_COUNTS = ("n", "clusters", "df_resid")


def method_of(fit: Estimates) -> str:
    own, method = fit.model.title, _TITLES.get(fit.method)
    if own and method and not fit.has_errors:
        return f"{own} ({method.lower()})"
    return own or _TITLES[fit.method]


def covariance_of(fit: Estimates) -> str:
    selection = fit.selection
    if not fit.has_errors:
        return "none"
    if selection.time is not None:
        is_span = isinstance(selection.lags, Span)
        lags = selection.lags if is_span else f"{fit.stats['lags'].max():g}"
        within = f" within {selection.unit}" if selection.unit else ""
        return f"HAC (Bartlett) by {selection.time}{within}, lags {lags}"
    if selection.clusters:
        return f"clustered by {' and '.join(selection.clusters)}"
    kind = str(fit.details.get("cov", "classical"))
    return kind if kind == "classical" else kind.upper()


def statistic_of(fit: "Fit", name: str) -> float:
    """NaN if the fit has none. Of several first stages, the weakest counts."""
    if name == "clusters":
        return float(np.min(fit._first.stats.get(name, np.nan)))
    if name == "test_rmse":
        return float(getattr(fit.test, "rmse", np.nan))
    return float(np.min(getattr(fit, name, np.nan)))


def facts_of(fits: Sequence["Fit"], folds: Sequence[str], stats: Patterns) -> Iterator[list[str]]:
    """Rows of a label, and a cell for each model."""
    estimates = [fit._first for fit in fits]
    absorbed = [[effect.label for effect in fit.effects] for fit in estimates]
    for label in dict.fromkeys(label for own in absorbed for label in own):
        yield [f"{label} effects", *(_yes(label in own) for own in absorbed)]
    written = [{group.label for group in term_groups(fit.model)} for fit in estimates if folds]
    for label in folds:
        yield [f"{label} terms", *(_yes(label in own) for own in written)]
    if set(methods := list(map(method_of, estimates))) != {_TITLES["ols"]}:
        yield ["Method", *(method.replace(" regression", "") for method in methods)]
    yield ["Errors", *map(covariance_of, estimates)]
    for name in ("weights", "freq", "where"):
        if any(values := [getattr(fit.selection, name) for fit in estimates]):
            yield [name.capitalize(), *(str(value or "") for value in values)]
    for name in pattern_list("stats", stats):
        check_choice("Each of stats", name, _STATS)
    wanted = [_usual(fit) if stats is None else pattern_list("stats", stats) for fit in estimates]
    for name in _STATS if stats is None else wanted[0]:
        pairs = zip(fits, wanted, strict=True)
        if any(cells := [_cell(fit, name) if name in own else "" for fit, own in pairs]):
            yield [_STATS[name][0], *cells]


def _yes(is_there: bool) -> str:
    return "yes" if is_there else "no"


def _usual(fit: Estimates) -> list[str]:
    measures = ["r2", "r2_within"] if fit.model.is_least_squares else ["deviance", "aic"]
    return ["n", *measures, "first_stage_f", "alpha", "test_rmse"]


def _cell(fit: "Fit", name: str) -> str:
    if np.isnan(value := statistic_of(fit, name)):
        return ""
    if name in _COUNTS:
        return count_text(value)
    decimals = _STATS[name][1]
    is_fixed = decimals is not None and (decimals > 1 or 1 <= abs(value) < 1e14)
    return f"{value:.{decimals}f}" if is_fixed else number_text(value, 4)
