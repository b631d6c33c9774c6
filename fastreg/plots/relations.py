"""The target against what predicts it: the model's own curve, and each predictor alone."""

from typing import Any

import numpy as np

from ..columns import Array
from ..fitted.estimates import Estimates
from . import canvas
from .canvas import BLUE, COLOURS, GREY, INK, RED, Axes, Figure
from .curves import fitted_band, grid_over
from .gather import Evidence
from .sample import Points, joined, lottery
from .trends import Band
from .variables import Category, Number

_MOST_LEVELS, _MOST_LEVELS_IN_A_PANEL, _MOST_DOTS_IN_A_PANEL = 24, 10, 1500
_FEWEST_ROWS_FOR_SHARES = 100

Entries = list[tuple[Any, str]]


def draw_fit(fit: Estimates, evidence: Evidence) -> Figure:
    variables, fitted = evidence.variables, evidence.fitted
    figure = canvas.new_figure(fit, " ".join(fit.model.text.split()))
    axes, notes = canvas.new_axes(figure), [canvas.sampling_of_sides(evidence)]
    number = next(iter(variables.numbers), None)
    category = next((c for c in variables.categories if c.node.op == "name"), None)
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
    penalised = "A penalised fit has no valid band." * (not fit.has_errors)
    canvas.footnote(figure, [*notes, canvas.weighting(fitted.sample), penalised])
    return figure


def _everything(evidence: Evidence) -> Points:
    return joined([part.sample for part, _, _ in canvas.sides(evidence)])


def _one_line(axes: Axes, fit: Estimates, evidence: Evidence, number: Number) -> None:
    target, points, entries = evidence.variables.target, evidence.fitted.sample, Entries()
    for part, colour, name in canvas.sides(evidence):
        x, y = number.shown(part.sample.columns[number.node]), target.shown(part.sample.observed)
        dots = canvas.dots(axes, x, y, part.sample, colour, points)
        entries.append((dots, name if evidence.held_out else "data"))
    if _has_shares(fit, points):
        entries.append((_shares(axes, points, number), "local share"))
    grid = grid_over(_everything(evidence).columns[number.node])
    band = fitted_band(fit, [(number, grid)])
    handle = _band(axes, number.shown(grid), band, target, RED)
    has_band = not np.isnan(band[1]).all()
    canvas.legend(axes, [*entries, (handle, "fit and 95% band" if has_band else "fit")])


def _has_shares(fit: Estimates, points: Points) -> bool:
    return fit.model.is_binary and len(points) >= _FEWEST_ROWS_FOR_SHARES


def _shares(axes: Axes, points: Points, number: Number) -> Any:
    """Two rows of dots at 0 and 1 say little of how the chance of an event changes."""
    x, y = canvas.running_means(points.columns[number.node], points.observed, points.weight)
    return axes.plot(number.shown(x), y, "D", color=INK, markersize=3.5, zorder=3)[0]


def _line_for_each_level(
    axes: Axes, fit: Estimates, evidence: Evidence, number: Number, category: Category
) -> list[str]:
    target, levels = evidence.variables.target, evidence.levels[category.factor]
    points, chosen, entries = _everything(evidence), levels.commonest(len(COLOURS)), Entries()
    x, codes, names = points.columns[number.node], points.columns[category.node], category.names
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
    for code, colour in zip(chosen, COLOURS, strict=False):
        scatter(rows := codes == code, colour)
        grid = grid_over(x[rows] if len(np.unique(x[rows])) > 1 else x)
        band = fitted_band(fit, [(number, grid), (category, np.full(len(grid), code))])
        entries.append((_band(axes, number.shown(grid), band, target, colour), names[code]))
    canvas.legend(axes, [*entries, *rest], category.label or " ")
    return [
        "Bands are 95% intervals for the mean." * (fit.has_errors),
        "Hollow dots were held out." * bool(is_held.any()),
        _few_levels(len(chosen), len(levels)),
    ]


def _mean_for_each_level(
    axes: Axes, fit: Estimates, evidence: Evidence, category: Category
) -> list[str]:
    levels, target = evidence.levels[category.factor], evidence.variables.target
    chosen = levels.commonest(_MOST_LEVELS)
    band = fitted_band(fit, [(category, chosen)])
    dots, means = _strips(axes, evidence.fitted.sample, category, chosen, band, target, 64)
    name = "fit" if np.isnan(band[1]).all() else "fit and 95% interval"
    canvas.legend(axes, [(dots, "data"), (means, name)])
    sampled = canvas.sampling((evidence.fitted.sample, evidence.fitted, "fitted rows"))
    return [sampled, _few_levels(len(chosen), len(levels))]


def draw_predictors(fit: Estimates, evidence: Evidence) -> Figure:
    variables, count = evidence.variables, len(evidence.variables.predictors)
    across = count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
    down, name = -(-count // across), fit.model.target_label
    title = f"{canvas.shortened(name, 24)} against each predictor alone"
    figure = canvas.new_figure(fit, title, 12.4 if across > 2 else 6.4, max(3.6, 2.4 * down + 0.8))
    points, first = evidence.fitted.sample.at_random(_MOST_DOTS_IN_A_PANEL), None
    for place, variable in enumerate(variables.predictors):
        axes = canvas.new_axes(figure, (down, across, place + 1), first)
        if isinstance(variable, Number):
            remark = _simple_line(axes, evidence, points, variable)
            if _has_shares(fit, points):
                _shares(axes, evidence.fitted.sample, variable)
                axes.set_ylim(-0.06, 1.06)
        else:
            remark = _simple_means(axes, evidence, points, variable)
        side = "" if place % across else canvas.shortened(name, 24)
        canvas.label(axes, canvas.shortened(variable.label, 22) + remark, side)
        axes.tick_params(labelleft=not place % across)
        canvas.tidy_dates(axes)
        first = first or axes
    notes = [
        "Each panel has its own least-squares fit to all the fitted rows, with a 95% band.",
        canvas.sampling((points, evidence.fitted, "rows")),
        "Diamonds are local shares." * (_has_shares(fit, points) and bool(variables.numbers)),
        canvas.weighting(points),
        f"Another {variables.left_out:,} predictors are not shown." * bool(variables.left_out),
    ]
    canvas.footnote(figure, notes)
    return figure


def _simple_line(axes: Axes, evidence: Evidence, points: Points, number: Number) -> str:
    target, x = evidence.variables.target, points.columns[number.node]
    column, grid = 1 + evidence.variables.numbers.index(number), np.linspace(x.min(), x.max(), 50)
    canvas.dots(axes, number.shown(x), target.shown(points.observed), points, BLUE, points)
    band = evidence.lines.band(column, grid, evidence.fitted.n)
    _band(axes, number.shown(grid), band, target, RED)
    if not number.is_date:
        axes.locator_params("x", nbins=4)
    r = evidence.lines.correlation(column)
    return "" if np.isnan(r) else f"  (r = {round(r, 2) + 0:.2f})"


def _simple_means(axes: Axes, evidence: Evidence, points: Points, category: Category) -> str:
    levels = evidence.levels[category.factor]
    chosen = levels.commonest(_MOST_LEVELS_IN_A_PANEL)
    band = np.array(levels.band(evidence.fitted.n))[:, chosen]
    _strips(axes, points, category, chosen, band, evidence.variables.target, 28)
    return f"  ({len(chosen)} of {len(levels):,})" * (len(chosen) < len(levels))


def _band(axes: Axes, x: Array, band: Band, target: Number, colour: str) -> Any:
    mean, lower, upper = map(target.shown, band)
    (line,) = axes.plot(x, mean, color=colour, linewidth=1.8, zorder=2.5)
    if np.isnan(band[1]).all():
        return line
    return axes.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0), line


def _strips(
    axes: Axes,
    points: Points,
    category: Category,
    chosen: Array,
    band: Array,
    target: Number,
    room: int,
) -> tuple[Any, Any]:
    """A strip of dots for each chosen level, and a mean with its interval on it."""
    shown, names = points[np.isin(points.columns[category.node], chosen)], category.names
    jitter = (lottery(~shown.position) - 0.5) * 0.5
    x = np.searchsorted(chosen, shown.columns[category.node]) + jitter
    dots = canvas.dots(axes, x, target.shown(shown.observed), shown, BLUE, points)
    places, (mean, lower, upper) = np.arange(len(chosen)), map(target.shown, band)
    axes.vlines(places, lower, upper, RED, linewidth=2, zorder=3)
    # Wider than the strip, so that a crowd of dots cannot hide it.
    means = axes.hlines(mean, places - 0.36, places + 0.36, RED, linewidth=2, zorder=3)
    canvas.name_levels(axes, [names[code] for code in chosen], room)
    return dots, means


def _few_levels(shown: int, total: int) -> str:
    return f"The {shown} commonest of {total:,} levels are drawn." * (shown < total)
