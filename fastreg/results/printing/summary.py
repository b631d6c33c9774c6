"""The printed summary of a result, as text or HTML."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ...design.references import without_reference
from ...errors import listing
from ...fitted.choosing import Patterns, chosen_terms, names_at, term_groups
from ...fitted.estimability import dependencies
from ...fitted.estimates import EMPTY, Estimates
from ...models.glm import Glm
from ...text import (
    Cells,
    Summary,
    count_text,
    number_text,
    on_points,
    p_text,
    table_cells,
)
from ...values import labels_of
from ..inference.anova import inflation
from ..tables import readable_cells, table_of, total_metrics
from ..terms import reference_levels
from .coefficients import coefficient_cells
from .facts import covariance_of, method_of

if TYPE_CHECKING:
    from ..fit import Fit
    from ..fits import Fits

_MOST_MODELS, _MOST_COLUMNS, _MOST_DEPENDENCIES, _MOST_REFERENCES = 10, 6, 8, 12
# Below this share of its own length, what a term adds to the others may be rounding in a file.
_NEARLY_REDUNDANT = 1e-5
# A variance this many times the family's is pointed out, unless chance may explain it.
_OVERDISPERSED, _CHANCE = 1.5, 1e-3
_HEADINGS = {"std_coef": "std coef", "partial_r2": "partial R²", "vif": "VIF", "f": "F"}


def _title(fit: Estimates) -> str:
    text = " ".join(fit.model.text.split())
    return f"{method_of(fit)}: {text if len(text) <= 300 else text[:300] + '...'}"


def of_fit(
    fit: "Fit", keep: Patterns = None, drop: Patterns = None, level: float = 0.95
) -> Summary:
    estimates = fit._first
    title = _title(estimates) + (f", for {group}" if (group := estimates.group_label) else "")
    cells, omissions = coefficient_cells(fit, keep, drop, level)
    lines = [*omissions, *_references(estimates), *_statistics(fit), *_instruments(fit)]
    lines += [*_method(fit), *_overdispersion(estimates), *_notes(fit)]
    if fit.test is not None:
        lines.append(f"Held out: {fit.test}")
    return Summary(title, cells, [*lines, _speed(estimates)])


def tests_section(title: str, table: pa.Table, fit: Estimates) -> tuple[str, Cells]:
    """Of `anova` or `importance`, without the columns that have no meaning for this fit."""
    header, *rows = readable_cells(table, _HEADINGS)
    filled = [column for column in zip(header, *rows, strict=True) if set(column[1:]) != {"NaN"}]
    df = fit.statistic("df_tests").item()
    against = "chi² over df" if np.isinf(df) else f"on {count_text(df)} residual df"
    return f"{title} (F is {against})", list(zip(*filled, strict=True)) or [header]


def _references(fit: Estimates) -> Iterator[str]:
    """That of a condition goes without saying."""
    texts = [
        f"{label} = {labels_of(level)[0]}"
        for label, level in reference_levels(fit.model)
        if level.type != pa.bool_() or level[0].as_py()
    ]
    if texts:
        more = len(texts) - _MOST_REFERENCES
        rest = f" and {more:,} more" if more > 0 else ""
        yield f"Reference levels: {', '.join(texts[:_MOST_REFERENCES])}{rest}"


def _overdispersion(fit: Estimates) -> Iterator[str]:
    model = fit.model
    if not (isinstance(model, Glm) and fit.has_errors and "pearson" in fit.stats):
        return
    # Outcomes of 0 and 1 have no variance but the binomial one, and a deviance of -2 loglik.
    has_trials = not np.isclose(
        fit.statistic("deviance"), -2 * fit.statistic("loglik"), 1e-9
    ).item()
    if not (model.family.name == "poisson" or (model.family.name == "binomial" and has_trials)):
        return
    from scipy.special import chdtrc

    chi2, df = fit.stats["pearson"].item(), fit.statistic("df_resid").item()
    if df > 0 and chi2 > _OVERDISPERSED * df and chdtrc(df, chi2) < _CHANCE:
        found = f"Overdispersion: Pearson's chi² is {chi2 / df:.3g} times its df"
        if fit.meat is not None:
            yield f"{found}. The robust errors allow for that."
        else:
            others = "" if model.is_binary else ", family='negative_binomial'"
            yield f"{found}, so these errors are too small."
            yield f"Try family='quasi{model.family.name}'{others} or cov='hc1'."


def _digits(value: float) -> int:
    """Models are compared by the differences in such a value, so its units must show."""
    return max(6, len(f"{abs(value):.1f}") - 1) if abs(value) < 1e14 else 6


def _labelled(values: dict[str, float], digits: int = 6) -> str:
    return "   ".join(f"{label} {number_text(value, digits)}" for label, value in values.items())


def _known(fit: "Fit", **labels: str) -> dict[str, float]:
    values = {label: getattr(fit, name, np.nan) for name, label in labels.items()}
    return {label: value for label, value in values.items() if not np.isnan(value)}


def _statistics(fit: "Fit") -> Iterator[str]:
    estimates, model = fit._first, fit._first.model
    dropped = f" ({fit.n_dropped:,} dropped for gaps)" if fit.n_dropped else ""
    used = f"n {count_text(fit.n)}{dropped}"
    r2 = "R²" + ("" if model.is_centred else " (uncentred)") + f" {number_text(fit.r2)}"
    criteria = _labelled(
        {"log-likelihood": fit.loglik, "AIC": fit.aic, "BIC": fit.bic}, _digits(fit.aic)
    )
    freedom = f"{used}   residual df {count_text(fit.df_resid)}"
    slopes = f"non-zero slopes {np.count_nonzero(estimates.coef[0, 0, 1:]):,}"
    if not model.is_least_squares:
        deviances = _known(fit, deviance="deviance", null_deviance="null deviance")
        shapes = _known(fit, theta="theta")
        if model.estimates_dispersion and estimates.has_errors:
            shapes = {"dispersion": fit.dispersion, **shapes}
        counts = freedom if estimates.has_errors else f"{used}   {slopes}"
        yield f"{counts}   {_labelled(shapes)}".rstrip()
        yield _labelled(deviances, _digits(fit.deviance))
        if estimates.has_errors and not np.isnan(fit.loglik):
            yield criteria
    elif not estimates.has_errors:
        yield f"{used}   {r2}   {slopes}"
    else:
        yield f"{freedom}   sigma {number_text(fit.sigma)}"
        line = f"{r2}   adjusted R² {number_text(fit.adj_r2)}"
        line += f"   within R² {number_text(fit.r2_within)}" if estimates.effects else ""
        if not np.isnan(fit.f):
            df = count_text(estimates.statistic("df_tests").item())
            line += f"   F({fit.df_model}, {df}) {number_text(fit.f)}, p {p_text(fit.f_p)}"
        yield line
        if not estimates.first_stages:
            yield criteria


def _instruments(fit: "Fit") -> Iterator[str]:
    if stages := fit._first.first_stages:
        strengths = dict(zip(fit.names[-len(stages) :], fit.first_stage_f, strict=True))
        weakest = f"   Cragg-Donald {number_text(fit.cragg_donald)}" if stages[1:] else ""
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
    if selection.clusters and fit.has_errors:
        counts = fit.stats["clusters"][~fit.is_void]
        fewest = int(counts.min()) if counts.size else 0
        yield f"Standard errors: {covariance_of(fit)} (CR1), {fewest:,} clusters"
    elif fit.meat is not None:
        yield f"Standard errors: {covariance_of(fit)}"
    if "alpha" in fit.stats and fit.shape == (1, 1):
        how = f", chosen by {details['folds']}-fold cross-validation" if "folds" in details else ""
        is_last = "alpha" in fit.paths and fit.paths["alpha"].min() == fit.stats["alpha"].item()
        how += " (the smallest tried)" if is_last else ""
        how += ", with the one-standard-error rule" if details.get("rule") == "1se" and how else ""
        yield f"Penalty: alpha {number_text(fit.stats['alpha'].item())}{how}"
    if free := details.get("unpenalised"):
        yield f"Unpenalised: {listing(free)}"
    yield from filter(None, [result.scale_note])
    yield from contrasts.notes if (contrasts := fit.for_rows.model.contrasts) else ()
    yield from details.get("notes", ())


def _notes(fit: "Fit") -> Iterator[str]:
    estimates = fit._first
    if fit.aliased and estimates.for_rows.model.contrasts:
        yield f"Aliased (redundant, so dropped): {listing(fit.aliased)}"
    yield from _lacking_references(estimates)
    yield from islice(dependencies(estimates), _MOST_DEPENDENCIES) if fit.n else ()
    if fit.undetermined:
        yield f"Undetermined (the data cannot give them): {listing(fit.undetermined)}"
    if estimates.has_errors and estimates.model.contrasts and estimates.terms <= 1000:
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
    if not contrasts or fit.status().item() == EMPTY:
        return
    if without_reference(contrasts, fit.seen) is not None:
        each = (contrasts.design.factors, contrasts.levels, contrasts.references, fit.seen)
        for factor, levels, reference, seen in zip(*each, strict=True):
            if not seen[0, reference]:
                level = labels_of(levels)[reference]
                yield f"No rows have {level!r}, the reference level of {factor.label!r}."


def _speed(fit: Estimates) -> str:
    seconds, rows = fit.details["seconds"], fit.details["rows_read"]
    rate = rows / max(seconds, 1e-9)
    return f"{fit.details['backend']}   {rows:,} rows read   {seconds:.3g} s   {rate:,.0f} rows/s"


def _columns_of(fit: Estimates, keep: Patterns, drop: Patterns) -> list[int]:
    """Unless they are chosen, as many terms as fit across a page, with numbers before levels."""
    positions = chosen_terms(fit.model, keep, drop)
    if keep is not None:
        return list(positions.tolist())
    is_level = np.zeros(fit.terms, bool)
    for group in term_groups(fit.model):
        is_level[group.positions.start : group.positions.stop] = group.kind != "number"
    order = np.argsort(is_level[positions], kind="stable")
    return sorted(positions[order[:_MOST_COLUMNS]].tolist())


def _cells_of_fits(fits: "Fits", positions: list[int]) -> Cells:
    """A row for each of the first models: its key, these coefficients, and how it went."""
    shown, model = slice(_MOST_MODELS), fits._first.model
    measure = "r2" if model.is_least_squares else "deviance"
    columns = {name: getattr(fits, name)[shown] for name in ("n", measure)}
    columns["status"] = list(fits.status[shown])
    cells = table_cells(table_of(columns, fits.keys[shown]), _MOST_MODELS)
    for name, values in zip(names_at(model, positions), fits.coef[shown, positions].T, strict=True):
        for row, text in zip(cells, on_points([*map(number_text, values)], name), strict=True):
            row.insert(-len(columns), text)
    return cells


def _totals(fits: "Fits", terms_shown: int) -> Iterator[str]:
    counts, terms = Counter(fits.status.tolist()).most_common(), fits.coef.shape[-1]
    yield f"{len(fits):,} models: " + ", ".join(f"{n:,} {status}" for status, n in counts)
    if len(fits) > _MOST_MODELS or terms > terms_shown:
        yield (
            f"Showing {min(len(fits), _MOST_MODELS)} models and {terms_shown} of {terms:,} terms. "
            "The table has them all."
        )
    if (dropped := fits.n_dropped.reshape(fits._first.key_count, -1).sum(axis=0)).any():
        most = "For a target, up to " if dropped.min() < dropped.max() else ""
        yield f"{most}{int(dropped.max()):,} rows dropped for gaps"
    if (test := fits.test) is not None and (total := total_metrics(test))["n"]:
        errors = _labelled({name.upper(): total[name] for name in ("mae", "mse", "rmse")})
        yield f"Held out, pooled: n {count_text(total['n'])}   {errors}"


def of_fits(fits: "Fits", keep: Patterns = None, drop: Patterns = None) -> Summary:
    first = fits._first
    positions = _columns_of(first, keep, drop)
    by = f", by {', '.join(first.selection.by)}" if first.selection.by else ""
    lines = [*_totals(fits, len(positions)), *_references(first), *_method(fits), _speed(first)]
    return Summary(_title(first) + by, _cells_of_fits(fits, positions), lines)
