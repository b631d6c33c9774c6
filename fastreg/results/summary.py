"""The printed summary of a result, as text or HTML."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from ..design.contrasts import labels_of
from ..design.references import without_reference
from ..design.spans import Span
from ..errors import listing
from ..fitted.estimability import dependencies
from ..fitted.estimates import EMPTY, Estimates
from ..text import (
    Cells,
    Summary,
    count_text,
    number_text,
    p_text,
    table_cells,
)
from .anova import inflation
from .tables import bounds, table_of

if TYPE_CHECKING:
    from .fit import Fit
    from .fits import Fits

_TITLES = {
    "ols": "Least squares",
    "iv": "Two-stage least squares",
    "ridge": "Ridge",
    "lasso": "Lasso",
    "elastic_net": "Elastic net",
    "nls": "Nonlinear least squares",
}
_MOST_TERMS, _MOST_MODELS, _MOST_COLUMNS, _MOST_DEPENDENCIES = 120, 10, 6, 8
# Below this share of its own length, what a term adds to the others may be rounding in a file.
_NEARLY_REDUNDANT = 1e-5


def _title(fit: Estimates) -> str:
    kind = fit.model.title or _TITLES[fit.method]
    text = " ".join(fit.model.text.split())
    return f"{kind}: {text if len(text) <= 300 else text[:300] + '...'}"


def of_fit(fit: "Fit") -> Summary:
    estimates = fit._first
    title = _title(estimates)
    if (keys := estimates.keys) is not None:
        pairs = zip(keys.column_names, keys.columns, strict=True)
        title += ", for " + ", ".join(f"{k} = {labels_of(v.combine_chunks())[0]}" for k, v in pairs)
    lines = [*_statistics(fit), *_instruments(fit), *_method(fit), *_notes(fit)]
    if fit.test is not None:
        lines.append(f"Held out: {fit.test}")
    return Summary(title, _coefficients(fit), [*lines, _speed(estimates)])


def _coefficients(fit: "Fit") -> Cells:
    model = fit._first.model
    columns = {"term": fit.names, "coef": [number_text(value) for value in fit.coef]}
    if fit._first.has_errors:
        lower, upper = bounds(fit, 0.95)
        columns["std err"] = [number_text(value) for value in fit.se]
        columns["t" if model.estimates_dispersion else "z"] = [
            number_text(value, 4) for value in fit.t
        ]
        columns["p"] = [p_text(value) for value in fit.p]
        columns["2.5%"], columns["97.5%"] = (
            [number_text(v) for v in ends] for ends in (lower, upper)
        )
    if model.ratio:
        columns[model.ratio] = [number_text(value, 4) for value in fit.odds_ratios]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    reasons = dict.fromkeys(fit.aliased, "aliased") | dict.fromkeys(
        fit.undetermined, "undetermined"
    )
    for row in rows:
        if row[0] in reasons:
            row[1:] = [reasons[row[0]], *[""] * (len(row) - 2)]
    if len(rows) > _MOST_TERMS:
        rows[_MOST_TERMS:] = [[f"({len(rows) - _MOST_TERMS:,} more)", *[""] * (len(columns) - 1)]]
    return [list(columns), *rows]


def _digits(value: float) -> int:
    """Models are compared by the differences in such a value, so its units must show."""
    return max(6, len(f"{abs(value):.1f}") - 1) if abs(value) < 1e14 else 6


def _labelled(values: dict[str, float], digits: int = 6) -> str:
    return "   ".join(f"{label} {number_text(value, digits)}" for label, value in values.items())


def _statistics(fit: "Fit") -> Iterator[str]:
    estimates, model = fit._first, fit._first.model
    used = f"n {count_text(fit.n)}" + f" ({fit.n_dropped:,} dropped for gaps)" * bool(fit.n_dropped)
    r2 = "R²" + ("" if model.is_centred else " (uncentred)") + f" {number_text(fit.r2)}"
    criteria = _labelled(
        {"log-likelihood": fit.loglik, "AIC": fit.aic, "BIC": fit.bic}, _digits(fit.aic)
    )
    freedom = f"{used}   residual df {count_text(fit.df_resid)}"
    if not model.is_least_squares:
        yield f"{freedom}   deviance {number_text(fit.deviance, _digits(fit.deviance))}"
        if model.estimates_dispersion:
            yield _labelled({"dispersion": estimates.statistic("dispersion").item()})
        if estimates.has_errors:
            yield criteria
    elif not estimates.has_errors:
        yield f"{used}   {r2}   non-zero slopes {np.count_nonzero(estimates.coef[0, 0, 1:])}"
    else:
        yield f"{freedom}   sigma {number_text(fit.sigma)}"
        line = f"{r2}   adjusted R² {number_text(fit.adj_r2)}"
        line += f"   within R² {number_text(fit.r2_within)}" * bool(estimates.effects)
        if not np.isnan(fit.f):
            df = count_text(estimates.statistic("df_tests").item())
            line += f"   F({fit.df_model}, {df}) {number_text(fit.f)}, p {p_text(fit.f_p)}"
        yield line
        if not estimates.first_stages:
            yield criteria


def _instruments(fit: "Fit") -> Iterator[str]:
    if stages := fit._first.first_stages:
        strengths = dict(zip(fit.names[-len(stages) :], fit.first_stage_f, strict=True))
        weakest = f"   Cragg-Donald {number_text(fit.cragg_donald)}" * bool(stages[1:])
        yield f"First-stage F: {_labelled(strengths)}{weakest}"
        if (test := fit.overidentification).df:
            kind = "Sargan" if fit._first.meat is None else "Hansen J"
            yield f"Overidentification ({kind}): {test}"


def _absorbed(result: "Fit | Fits") -> Iterator[str]:
    if effects := result._first.effects:
        yield "Absorbed: " + ", ".join(
            f"{e.label} ({np.count_nonzero(e.counts):,} levels)" for e in effects
        )
        for name, cause in (
            ("n_singletons", "alone in a level"),
            ("n_separated", "in levels whose outcomes separate"),
        ):
            if count := int(result._first.stats[name].sum()):
                yield f"Dropped {count:,} {'row' if count == 1 else 'rows'} {cause}."


def _method(result: "Fit | Fits") -> Iterator[str]:
    fit = result._first
    selection, details = fit.selection, fit.details
    chosen = [
        f"{label} {value}"
        for label in ("weights", "freq", "where")
        if (value := getattr(selection, label))
    ]
    if chosen:
        yield "Rows: " + "; ".join(chosen)
    yield from _absorbed(result)
    if selection.time is not None:
        lags = (
            selection.lags if isinstance(selection.lags, Span) else f"{fit.stats['lags'].max():g}"
        )
        within = f" within {selection.unit}" if selection.unit else ""
        yield f"Standard errors: HAC (Bartlett) by {selection.time}{within}, lags {lags}"
    elif selection.clusters:
        fewest = f"{int(fit.stats['clusters'].min()):,} clusters"
        yield f"Standard errors: clustered by {' and '.join(selection.clusters)} (CR1), {fewest}"
    elif details.get("cov", "classical") != "classical":
        yield f"Standard errors: {details['cov'].upper()}"
    if "alpha" in fit.stats and fit.shape == (1, 1):
        how = f", chosen by {details['folds']}-fold cross-validation" if "folds" in details else ""
        is_last = "alpha" in fit.paths and fit.paths["alpha"].min() == fit.stats["alpha"].item()
        how += " (the smallest tried)" * bool(is_last)
        yield f"Penalty: alpha {number_text(fit.stats['alpha'].item())}{how}"
    yield from filter(None, [result.scale_note])
    yield from fit.model.contrasts.notes if fit.model.contrasts else ()
    yield from details.get("notes", ())


def _notes(fit: "Fit") -> Iterator[str]:
    estimates = fit._first
    if fit.aliased and estimates.model.contrasts:
        yield f"Aliased (redundant, so dropped): {listing(fit.aliased)}"
    yield from _lacking_references(estimates)
    yield from islice(dependencies(estimates), _MOST_DEPENDENCIES) if fit.n else ()
    if fit.undetermined:
        yield f"Undetermined (the data cannot give them): {listing(fit.undetermined)}"
    if estimates.has_errors and estimates.model.contrasts and len(fit.names) <= 1000:
        close = (
            np.flatnonzero(inflation(estimates)[0] > _NEARLY_REDUNDANT**-2) - estimates.shown.start
        )
        if len(close):
            names = listing(fit.names[j] for j in close)
            yield f"Nearly redundant, so sensitive to rounding in the data: {names}"
    if estimates.has_errors and fit.df_resid <= 0:
        yield "There are too few rows to estimate errors."
    elif estimates.has_errors and estimates.is_rounding(estimates.statistic("rss")).all():
        yield "The fit is exact: it has no robust errors, and no test of a term that adds nothing."
    if not fit.converged:
        yield "NOT CONVERGED: the estimates are only where the iterations stopped."


def _lacking_references(fit: Estimates) -> Iterator[str]:
    contrasts = fit.model.contrasts
    if (
        contrasts
        and fit.status().item() != EMPTY
        and without_reference(contrasts, fit.seen) is not None
    ):
        for number, (factor, seen) in enumerate(
            zip(contrasts.design.factors, fit.seen, strict=True)
        ):
            if not seen[0, reference := contrasts.references[number]]:
                level = labels_of(contrasts.levels[number])[reference]
                yield f"No rows have {level!r}, the reference level of {factor.label!r}."


def _speed(fit: Estimates) -> str:
    seconds, rows = fit.details["seconds"], fit.details["rows_read"]
    rate = rows / max(seconds, 1e-9)
    return f"{fit.details['backend']}   {rows:,} rows read   {seconds:.3g} s   {rate:,.0f} rows/s"


def of_fits(fits: "Fits") -> Summary:
    shown, first = slice(_MOST_MODELS + 1), fits._first
    names = fits.names[:_MOST_COLUMNS]
    measure = "r2" if first.model.is_least_squares else "deviance"
    columns = {
        "n": fits.n[shown],
        measure: getattr(fits, measure)[shown],
        "status": list(fits.status[shown]),
    }
    table = table_of(columns, fits.keys[shown])
    cells = table_cells(table, _MOST_MODELS + 1)[: _MOST_MODELS + 1]
    for row, values in zip(cells, [names, *fits.coef[shown, : len(names)]], strict=False):
        row[-3:-3] = [v if isinstance(v, str) else number_text(v) for v in values]
    counts = Counter(fits.status.tolist())
    lines = [
        f"{len(fits):,} models: "
        + ", ".join(f"{n:,} {status}" for status, n in counts.most_common())
    ]
    if len(fits) > _MOST_MODELS or len(fits.names) > len(names):
        lines.append(
            f"Showing {len(cells) - 1} models and {len(names)} of {len(fits.names):,} terms. "
            "The table has them all."
        )
    if (dropped := fits.n_dropped.reshape(first.key_count, -1).sum(axis=0)).any():
        most = "For a target, up to " * bool(dropped.min() < dropped.max())
        lines.append(f"{most}{int(dropped.max()):,} rows dropped for gaps")
    if (test := fits.test) is not None and (n := test.n.sum()):
        mae, mse = (np.nansum(test.n * values) / n for values in (test.mae, test.mse))
        errors = _labelled({"MAE": mae, "MSE": mse, "RMSE": mse**0.5})
        lines.append(f"Held out, pooled: n {count_text(n)}   {errors}")
    by = f", by {', '.join(first.selection.by)}" if first.selection.by else ""
    return Summary(_title(first) + by, cells, [*lines, *_method(fits), _speed(first)])
