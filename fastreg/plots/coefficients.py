"""The coefficients, and which of them to draw when there are many."""

import re

import numpy as np

from ..columns import Array
from ..errors import listing
from ..fitted.choosing import columns_of, names_at, term_groups
from ..fitted.estimates import Estimates
from ..models.multinomial import Multinomial
from ..text import number_text
from . import canvas, splines
from .canvas import BLUE, GREY, INK, Axes, Figure
from .choices import Choices

_USUAL_TERMS, _MOST_TERMS = 30, 100
_NUMBER, _CROSSED, _LEVEL = range(3)
# A level of a cut names its own edges, which the whole list would crowd out.
_EDGES = re.compile(r"\b(q?cut\([^,()]+), [^()]*\)(?=\[)")


def draw_coefficients(fit: Estimates, choices: Choices) -> Figure:
    """A spline's coefficients say little, so it gets a curve below the others."""
    curves = splines.splines_among(fit.model, columns := choices.columns(fit.model))
    columns = columns[~np.isin(columns, [c for own in curves for c in columns_of(own)])]
    if curves and choices.keep is None and not columns.any():
        columns = columns[:0]
    columns, notes = _terms_to_show(fit, columns, choices.keep is not None)
    heights = [0.7 + 0.26 * max(len(columns), 3)] if len(columns) else []
    heights += [splines.height_of(curves)] if curves else []
    has_intervals = fit.has_errors and np.isfinite(fit.se).any()
    title = "Coefficients, with 95% intervals" if has_intervals else "Coefficients"
    figure = canvas.new_figure(fit, title, height=0.8 + sum(heights))
    parts = figure.subfigures(2, height_ratios=heights) if heights[1:] else [figure]
    if len(columns):
        _forest(canvas.new_axes(parts[0]), fit, columns)
    if curves:
        notes += splines.draw_splines(parts[-1], fit, curves, choices.logx)
    penalised = "" if fit.has_errors else "A penalised fit has no valid intervals."
    canvas.footnote(figure, [*notes, penalised])
    return figure


def _forest(axes: Axes, fit: Estimates, columns: Array) -> None:
    named, places = columns - fit.shown.start, np.arange(len(columns))
    coef, se = fit.reported[0, 0, named], fit.named(fit.se)[0, 0, named]
    reach = fit.critical_value(0.95).item() * se
    axes.axvline(0, color=GREY, linewidth=1)
    axes.hlines(places, coef - reach, coef + reach, BLUE, linewidth=2)
    axes.plot(coef, places, "o", color=BLUE, markersize=5)
    names = names_at(fit.model, named.tolist())
    canvas.name_ticks(axes.yaxis, [_EDGES.sub(r"\1)", name) for name in names], 26)
    # Terms have different units, so some are too small to read off the axis.
    values = axes.twinx()
    canvas.name_ticks(values.yaxis, list(map(_estimate_text, coef, reach)), 40)
    values.tick_params(length=0, labelsize=8.5, labelcolor=INK)
    values.spines[:].set_visible(False)
    for side in (axes, values):
        side.set_ylim(len(columns) - 0.4, -0.6)
    axes.locator_params("x", nbins=5)
    scale = f" ({fit.model.scale})" if fit.model.scale else ""
    canvas.label(axes, f"coefficient{scale}", "")


def _estimate_text(coef: float, reach: float) -> str:
    if np.isnan(coef):
        return "no estimate"
    text = number_text(coef, 4)
    return f"{text} ± {number_text(reach, 3)}" if np.isfinite(reach) else text


def _terms_to_show(fit: Estimates, columns: Array, is_asked: bool) -> tuple[Array, list[str]]:
    places, measure = by_merit(fit)
    tiers, most, notes = np.zeros(fit.terms, int), _MOST_TERMS, list[str]()
    if not is_asked:
        tiers = _tiers(fit)
        columns, notes = _of_interest(
            fit, columns[np.argsort(tiers[columns], kind="stable")], tiers
        )
        # An event study misleads if only its significant periods are drawn.
        crossed = columns[tiers[columns] == _CROSSED]
        most = min(_USUAL_TERMS + len(crossed) * fit.has_errors, _MOST_TERMS)
    if len(columns) <= most:
        return columns, notes
    best = np.sort(np.lexsort((places[columns], tiers[columns]))[:most])
    first = ", numbers before levels" if np.ptp(tiers[columns]) else ""
    note = f"Of {len(columns):,} terms, the {most} {measure} are drawn{first}."
    return columns[best], [*notes, note]


def _tiers(fit: Estimates) -> Array:
    """By term."""
    if isinstance(model := fit.model, Multinomial):
        return model.flat(np.tile(_tiers(fit.for_rows), (len(model.classes) - 1, 1))).astype(int)
    tiers = np.full(fit.terms, _NUMBER)
    for piece, span in fit.model.contrasts.categorical if fit.model.contrasts else ():
        is_crossed = len(piece.term) > 1 or piece.term[0].calls("i")
        tiers[span.start : span.stop] = _CROSSED if is_crossed else _LEVEL
    return tiers


def _of_interest(fit: Estimates, columns: Array, tiers: Array) -> tuple[Array, list[str]]:
    """Without those that would only crowd the others. Something is always left."""
    coef, shift, notes = fit.coef[0, 0], fit.shown.start, []

    def leave_out(unwanted: Array, note: str) -> None:
        nonlocal columns
        if 0 < len(rest := columns[~np.isin(columns, unwanted)]) < len(columns):
            columns = rest
            notes.append(note)

    if fit.model.intercept:
        value = fit.reported[0, 0, 0]
        note = f"The intercept, {number_text(value, 4)}, is not drawn."
        leave_out(np.arange(1), "" if np.isnan(value) else note)
    if isinstance(model := fit.model, Multinomial) and model.logits.intercept:
        leave_out(np.arange(1, fit.terms, len(model.logits.names)), "Intercepts are not drawn.")
    if fit.details.get("l1_ratio"):
        zeros = columns[coef[columns] == 0]
        leave_out(zeros, f"The penalty set {len(zeros):,} to zero.")
    if fit.has_errors and len(large := _crowding(fit, columns, tiers)):
        spans = [np.arange(span.start, span.stop) + shift for span in large.values()]
        note = f"The levels of {listing(large, 4)} are not drawn: ask for them with keep."
        leave_out(np.concatenate(spans), note)
    return columns, notes


def _crowding(fit: Estimates, columns: Array, tiers: Array) -> dict[str, range]:
    """The categories for which there is no room, if smaller ones go first."""
    is_wanted = np.isin(np.arange(fit.terms), columns) & (tiers == _LEVEL)
    room, large = _USUAL_TERMS - int((tiers[columns] != _LEVEL).sum()), {}
    for group in sorted(term_groups(fit.model), key=lambda group: len(group.positions)):
        count = int(is_wanted[fit.shown][group.positions.start : group.positions.stop].sum())
        if count > max(room, 1):
            large[group.label] = group.positions
        room -= count
    return large


def by_merit(fit: Estimates) -> tuple[Array, str]:
    """The place of each term, from the best, and words for the best.

    A slope's size depends on its units, so how much penalty it withstands counts for more.
    """
    coef, steps = np.nan_to_num(fit.coef[0, 0]), np.zeros(fit.terms, int)
    if fit.has_errors:
        sizes, measure = np.nan_to_num(abs(fit.t[0, 0])), "most significant"
    else:
        sizes = abs(coef) * (fit.arrays["spread"][0] if "spread" in fit.arrays else 1)
        if "coef" in fit.paths and fit.details["l1_ratio"]:
            steps = np.count_nonzero(np.nan_to_num(fit.paths["coef"][0, 0]), axis=0)
        measure = "that withstand the most penalty" if steps[1:].any() else "largest"
    places = np.empty(fit.terms, int)
    places[np.lexsort((-sizes, -steps, coef == 0))] = np.arange(fit.terms)
    return places, measure
