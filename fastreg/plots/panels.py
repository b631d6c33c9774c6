"""The target against each predictor alone."""

import warnings

import numpy as np

from ..columns import Array
from ..design.selection import Selection
from ..errors import FastregError, FastregWarning
from ..fitted.estimates import Estimates
from ..fitting import course
from ..fitting.glm.fit import Reweighted
from ..formula.nodes import name
from ..models.families import family_named
from ..models.glm import Glm
from ..passes.resources import Resources
from . import canvas
from .canvas import BLUE, RED, Axes, Figure
from .classes import wilson
from .curves import fitted_band, grid_over
from .gather import Evidence
from .relations import has_shares, shares, strips
from .sample import Points
from .variables import Category, Number

_MOST_LEVELS, _MOST_DOTS = 10, 1500


def draw_predictors(fit: Estimates, evidence: Evidence) -> Figure:
    variables, target = evidence.variables, canvas.shortened(fit.model.target_label, 24)
    down, across, width, height = canvas.panel_grid(len(variables.predictors))
    figure = canvas.new_figure(fit, f"{target} against each predictor alone", width, height)
    points, first = evidence.fitted.sample.at_random(_MOST_DOTS), None
    for place, variable in enumerate(variables.predictors):
        axes = canvas.new_axes(figure, (down, across, place + 1), first)
        if isinstance(variable, Number):
            remark = _number(axes, fit, evidence, points, variable)
        else:
            remark = _category(axes, fit, evidence, points, variable)
        canvas.label(
            axes, canvas.shortened(variable.label, 22) + remark, "" if place % across else target
        )
        axes.tick_params(labelleft=not place % across)
        canvas.tidy_dates(axes)
        if fit.model.is_binary:
            axes.set_ylim(-0.06, 1.06)
        first = first or axes
    canvas.footnote(figure, [*_notes(fit, evidence, points), _cut_tail(figure, fit, points)])
    return figure


def _cut_tail(figure: Figure, fit: Estimates, points: Points) -> str:
    """A few large claims would press all the means of a skewed target flat."""
    if fit.model.is_least_squares or fit.model.is_binary or points.observed.min() < 0:
        return ""
    top = max(np.quantile(points.observed, 0.9), 1.5 * np.quantile(points.fitted, 0.99))
    if points.observed.max() <= 3 * top or top <= 0:
        return ""
    figure.axes[0].set_ylim(-0.04 * top, top)
    return f"{np.count_nonzero(points.observed > top):,} dots are above the axis."


def _notes(fit: Estimates, evidence: Evidence, points: Points) -> list[str]:
    variables, part = evidence.variables, evidence.fitted
    kind = "least-squares fit" if fit.model.is_least_squares else "fit of the model's family"
    has_curves = any(_is_curved(fit, number) for number in variables.numbers)
    is_sampled = has_curves and len(part.sample) < part.rows
    return [
        f"Each panel has its own {kind}, with a 95% band.",
        f"Curves are fitted to {len(part.sample):,} rows." if is_sampled else "",
        canvas.sampling((points, part, "rows")),
        "Diamonds are local shares." if has_shares(fit, points) and bool(variables.numbers) else "",
        canvas.weighting(points),
        f"Another {variables.left_out:,} predictors are not shown." if variables.left_out else "",
    ]


def _is_curved(fit: Estimates, number: Number) -> bool:
    return bool(number.knots) or not fit.model.is_least_squares


def _number(axes: Axes, fit: Estimates, evidence: Evidence, points: Points, number: Number) -> str:
    target, x = evidence.variables.target, points.columns[number.node]
    is_log = canvas.scale_x(axes, x, bool(evidence.choices.logx) and number.suits_log(x))
    column, grid = 1 + evidence.variables.numbers.index(number), grid_over(x, is_log)
    canvas.dots(axes, number.shown(x), target.shown(points.observed), points, BLUE, points)
    if _is_curved(fit, number):
        band = _curve(fit, evidence.fitted.sample, number, grid)
    else:
        band = np.array(evidence.lines.band(column, grid, evidence.fitted.n))
    canvas.band(axes, number.shown(grid), target.shown(band), RED)
    if has_shares(fit, points):
        shares(axes, evidence.fitted.sample, number)
    if not (number.is_date or is_log):
        axes.locator_params("x", nbins=4)
    r = evidence.lines.correlation(column)
    return "" if np.isnan(r) else f"  (r = {round(r, 2) + 0:.2f})"


def _curve(fit: Estimates, points: Points, number: Number, grid: Array) -> Array:
    """On this predictor alone, in the model's family, and as a spline if the model has it so."""
    model = fit.model
    family = model.family if isinstance(model, Glm) else family_named("gaussian", "identity")
    term = "log(x)" if number.is_logged and points.columns[number.node].min() > 0 else "x"
    formula = f"y ~ ns({term}, df={number.knots - 1})" if number.knots else f"y ~ {term}"
    data = {"x": points.columns[number.node], "y": points.observed}
    data |= {"precision": points.precision, "count": points.count}
    alone = Reweighted(
        (formula,), Selection("precision", "count"), "classical", family, None, 0.0, True
    )
    with warnings.catch_warnings(action="ignore", category=FastregWarning):
        try:
            found = course.fit(alone, data, Resources("cpu", 1)).fits[0][0]
        except FastregError:  # A sample may have too little in it for a curve.
            return np.full((3, len(grid)), np.nan)
    return fitted_band(found, [(Number(name("x"), None), grid)])


def _category(
    axes: Axes, fit: Estimates, evidence: Evidence, points: Points, category: Category
) -> str:
    levels, model = evidence.levels[category.factor], fit.model
    chosen = levels.commonest(_MOST_LEVELS)
    band = np.array(levels.band(evidence.fitted.n))[:, chosen]
    if model.is_binary:
        band[1:] = wilson(band[0], levels.sums[0, chosen])
    band = np.clip(band, *model.family.limits) if isinstance(model, Glm) else band
    strips(axes, points, category, chosen, band, evidence.variables.target, 28)
    return f"  ({len(chosen)} of {len(levels):,})" if len(chosen) < len(levels) else ""
