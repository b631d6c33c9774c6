"""The model's own curve through the data."""

from typing import Any

import numpy as np

from ..columns import Array
from ..errors import OptionError
from ..fitted.estimates import Estimates
from ..models.curve import Curve
from ..models.multinomial import Multinomial
from ..values import labels_of
from . import canvas
from .canvas import BLUE, COLOURS, GREY, INK, RED, Axes, Figure
from .classes import few_classes
from .curves import fitted_band, grid_over, values_at
from .gather import Evidence
from .sample import Points, joined, lottery
from .variables import Category, Number

_MOST_LEVELS = 24
_FEWEST_ROWS_FOR_SHARES = 100

Entries = list[tuple[Any, str]]


def draw_fit(fit: Estimates, evidence: Evidence) -> Figure:
    variables, fitted = evidence.variables, evidence.fitted
    figure = canvas.new_figure(fit, " ".join(fit.model.text.split()))
    axes, notes = canvas.new_axes(figure), [canvas.sampling_of_sides(evidence)]
    number = next(iter(variables.numbers), None)
    category = next((c for c in variables.categories if c.node.op == "name"), None)
    if number:
        x = _everything(evidence).columns[number.node]
        if canvas.scale_x(axes, x, wants_log(fit, number, x, evidence.choices.logx)):
            notes.append("The axis is linear next to 0." if x.min() == 0 else "")
    elif evidence.choices.logx:
        raise OptionError("logx= needs a number along the axis, and this model has none.")
    if number and isinstance(fit.model, Multinomial):
        return _chance_of_each_class(axes, fit, evidence, number, notes[1:])
    if number and category:
        notes += _line_for_each_level(axes, fit, evidence, number, category)
    elif number:
        _one_line(axes, fit, evidence, number)
    elif category:
        notes = _mean_for_each_level(axes, fit, evidence, category)
    driver = number or category
    assert driver is not None
    canvas.label(axes, driver.label, fit.model.target_label)
    canvas.tidy_dates(axes)
    penalised = "" if fit.has_errors else "A penalised fit has no valid band."
    canvas.footnote(figure, [*notes, canvas.weighting(fitted.sample), penalised])
    return figure


def wants_log(fit: Estimates, number: Number, x: Array, logx: bool | None) -> bool:
    """Unless the user says, it is for doses: values that would crowd at one end of a curve."""
    if logx and not number.suits_log(x):
        raise OptionError(f"logx= needs numbers from 0 up, and {number.label!r} has others.")
    if logx is not None or not number.suits_log(x):
        return bool(logx)
    doses = np.unique(x[x > 0])
    is_spread = doses[-1] >= 100 * doses[0] and np.median(doses) <= doses[-1] / 10
    return bool(is_spread and (number.is_logged or isinstance(fit.model, Curve)))


def _everything(evidence: Evidence) -> Points:
    return joined([part.sample for part, _, _ in canvas.sides(evidence)])


def _one_line(axes: Axes, fit: Estimates, evidence: Evidence, number: Number) -> None:
    target, points, entries = evidence.variables.target, evidence.fitted.sample, Entries()
    for part, colour, name in canvas.sides(evidence):
        x, y = number.shown(part.sample.columns[number.node]), target.shown(part.sample.observed)
        dots = canvas.dots(axes, x, y, part.sample, colour, points)
        entries.append((dots, name if evidence.held_out else "data"))
    if has_shares(fit, points):
        entries.append((shares(axes, points, number), "local share"))
    grid = grid_over(_everything(evidence).columns[number.node], canvas.is_log(axes))
    band = fitted_band(fit, [(number, grid)])
    handle = canvas.band(axes, number.shown(grid), target.shown(band), RED)
    has_band = not np.isnan(band[1]).all()
    canvas.legend(axes, [*entries, (handle, "fit and 95% band" if has_band else "fit")])


def has_shares(fit: Estimates, points: Points) -> bool:
    return fit.model.is_binary and len(points) >= _FEWEST_ROWS_FOR_SHARES


def shares(axes: Axes, points: Points, number: Number) -> Any:
    """Two rows of dots at 0 and 1 say little of how the chance of an event changes."""
    x, y = canvas.running_means(points.columns[number.node], points.observed, points.weight)
    return axes.plot(number.shown(x), y, "D", color=INK, markersize=3.5, zorder=3)[0]


def _chance_of_each_class(
    axes: Axes, fit: Estimates, evidence: Evidence, number: Number, notes: list[str]
) -> Figure:
    assert isinstance(fit.model, Multinomial)
    classes, points, entries = labels_of(fit.model.classes), evidence.fitted.sample, Entries()
    grid = grid_over(x := points.columns[number.node], canvas.is_log(axes))
    chances = values_at(fit, [(number, grid)], "mean", len(classes))
    for code, (label, colour) in enumerate(zip(classes, COLOURS, strict=False)):
        middles, share = canvas.running_means(x, points.observed == code, points.weight)
        axes.plot(number.shown(middles), share, "D", color=colour, markersize=3.5)
        entries.append((axes.plot(number.shown(grid), chances[code], color=colour)[0], label))
    axes.set_ylim(-0.03, 1.03)
    canvas.legend(axes, entries, fit.model.targets[0].label)
    canvas.label(axes, number.label, "probability")
    canvas.tidy_dates(axes)
    local = f"Diamonds are local shares among {len(points):,} fitted rows."
    canvas.footnote(figure := axes.figure, [*notes, local, few_classes(classes)])
    return figure  # type: ignore[no-any-return]


def _line_for_each_level(
    axes: Axes, fit: Estimates, evidence: Evidence, number: Number, category: Category
) -> list[str]:
    target, levels = evidence.variables.target, evidence.levels[category.factor]
    points, chosen, entries = _everything(evidence), levels.commonest(len(COLOURS)), Entries()
    x, codes = points.columns[number.node], points.columns[category.node]
    is_held = np.arange(len(points)) >= len(evidence.fitted.sample)

    def scatter(rows: Array, colour: str) -> Any:
        def draw(part: Array) -> Any:
            y = target.shown(points.observed[part])
            return canvas.dots(axes, number.shown(x[part]), y, points[part], colour, points)

        if (rows & is_held).any():
            draw(rows & is_held).set(facecolor="none", edgecolor=colour, linewidth=0.8)
        return draw(rows & ~is_held)

    others = ~np.isin(codes, chosen)
    rest = [(scatter(others, GREY), "others")] if others.any() else []
    for code, level, colour in zip(chosen, category.names(chosen), COLOURS, strict=False):
        scatter(rows := codes == code, colour)
        grid = grid_over(x[rows] if len(np.unique(x[rows])) > 1 else x, canvas.is_log(axes))
        band = fitted_band(fit, [(number, grid), (category, np.full(len(grid), code))])
        entries.append((canvas.band(axes, number.shown(grid), target.shown(band), colour), level))
    canvas.legend(axes, [*entries, *rest], category.label or " ")
    return [
        "Bands are 95% intervals for the mean." if fit.has_errors else "",
        "Hollow dots were held out." if is_held.any() else "",
        _few_levels(len(chosen), len(levels)),
    ]


def _mean_for_each_level(
    axes: Axes, fit: Estimates, evidence: Evidence, category: Category
) -> list[str]:
    levels, target = evidence.levels[category.factor], evidence.variables.target
    chosen = levels.commonest(_MOST_LEVELS)
    band = fitted_band(fit, [(category, chosen)])
    dots, means = strips(axes, evidence.fitted.sample, category, chosen, band, target, 64)
    name = "fit" if np.isnan(band[1]).all() else "fit and 95% interval"
    canvas.legend(axes, [(dots, "data"), (means, name)])
    sampled = canvas.sampling((evidence.fitted.sample, evidence.fitted, "fitted rows"))
    return [sampled, _few_levels(len(chosen), len(levels))]


def strips(
    axes: Axes,
    points: Points,
    category: Category,
    chosen: Array,
    band: Array,
    target: Number,
    room: int,
) -> tuple[Any, Any]:
    """A strip of dots for each chosen level, and a mean with its interval on it."""
    shown = points[np.isin(points.columns[category.node], chosen)]
    jitter = (lottery(~shown.position) - 0.5) * 0.5
    x = np.searchsorted(chosen, shown.columns[category.node]) + jitter
    dots = canvas.dots(axes, x, target.shown(shown.observed), shown, BLUE, points)
    places, (mean, lower, upper) = np.arange(len(chosen)), map(target.shown, band)
    axes.vlines(places, lower, upper, RED, linewidth=2, zorder=3)
    # Wider than the strip, so that a crowd of dots cannot hide it.
    means = axes.hlines(mean, places - 0.36, places + 0.36, RED, linewidth=2, zorder=3)
    canvas.name_levels(axes, category.names(chosen), room)
    return dots, means


def _few_levels(shown: int, total: int) -> str:
    return f"The {shown} commonest of {total:,} levels are drawn." if shown < total else ""
