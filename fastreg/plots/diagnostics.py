"""Predictions against the truth, and residuals."""

import numpy as np

from .. import backends
from ..columns import Array
from ..fitted.estimates import Estimates
from ..text import number_text
from . import canvas
from .canvas import BLUE, GREY, INK, RED, Axes, Figure
from .gather import Evidence
from .sample import Points

_MOST_IN_A_SERIES, _FEWEST_FOR_MEANS = 150, 100


def draw_actual(fit: Estimates, evidence: Evidence) -> Figure:
    figure = canvas.new_figure(fit, "Predicted against actual")
    axes, target, entries = canvas.new_axes(figure), evidence.variables.target, []
    for part, colour, name in canvas.sides(evidence):
        x, y = target.shown(part.sample.observed), target.shown(part.sample.fitted)
        entries.append((canvas.dots(axes, x, y, part.sample, colour, evidence.fitted.sample), name))
    ends = [*axes.get_xlim(), *axes.get_ylim()]
    ends = [min(ends), max(ends)]
    (line,) = axes.plot(ends, ends, color=INK, linewidth=1, linestyle="--")
    axes.set(xlim=ends, ylim=ends)
    name = canvas.shortened(fit.model.target_label, 30)
    canvas.label(axes, f"actual {name}", f"predicted {name}")
    canvas.tidy_dates(axes)
    canvas.legend(axes, [*entries, (line, "perfect prediction")])
    canvas.footnote(
        figure, [canvas.sampling_of_sides(evidence), canvas.weighting(evidence.fitted.sample)]
    )
    return figure


def draw_series(fit: Estimates, evidence: Evidence) -> Figure:
    part, clock = evidence.held_out or evidence.fitted, evidence.variables.clock
    noun = "held-out rows" if evidence.held_out else "fitted rows"
    figure = canvas.new_figure(fit, f"Actual and predicted, over the {noun}")
    axes, target = canvas.new_axes(figure), evidence.variables.target
    points = part.sample.at_random(_MOST_IN_A_SERIES)
    if clock and not np.isnan(points.columns[clock.node]).any():
        points = points[np.argsort(points.columns[clock.node], kind="stable")]
        x, along = clock.shown(points.columns[clock.node]), clock.label
    else:
        x, along = np.arange(1, len(points) + 1), f"{noun} shown, in the data's order"
        axes.locator_params("x", integer=True)
    style = {"marker": "o", "markersize": 4 if len(points) <= 60 else 2.2, "linewidth": 1.1}
    (actual,) = axes.plot(x, target.shown(points.observed), color=BLUE, **style)
    (predicted,) = axes.plot(x, target.shown(points.fitted), color=RED, **style)
    canvas.label(axes, along, fit.model.target_label)
    canvas.tidy_dates(axes)
    canvas.legend(axes, [(actual, "actual"), (predicted, "predicted")])
    canvas.footnote(figure, [canvas.sampling((points, part, noun))])
    return figure


def _residuals_of(fit: Estimates, points: Points) -> Array:
    """Times the root of the weight, so that all have one variance. For a GLM, Pearson's."""
    with np.errstate(all="ignore"):
        variance = np.maximum(fit.model.variance(points.linear, backends.host()), 1e-300)
        return (points.observed - points.fitted) * np.sqrt(points.precision / variance)


def _residual_name(fit: Estimates, points: Points) -> str:
    if not fit.model.is_least_squares:
        return "Pearson residual"
    return "residual" if (points.precision == 1).all() else "residual × √weight"


def draw_residuals(fit: Estimates, evidence: Evidence) -> Figure:
    figure = canvas.new_figure(fit, "Residuals against fitted values")
    axes, target, part = canvas.new_axes(figure), evidence.variables.target, evidence.fitted
    points, residuals = part.sample, _residuals_of(fit, part.sample)
    axes.axhline(0, color=GREY, linewidth=1)
    dots = canvas.dots(axes, target.shown(points.fitted), residuals, points, BLUE, points)
    entries, notes = [(dots, "fitted rows")], [canvas.sampling((points, part, "rows"))]
    if len(points) >= _FEWEST_FOR_MEANS:
        x, y = canvas.running_means(points.fitted, residuals, points.count)
        entries.append((axes.plot(target.shown(x), y, color=RED, linewidth=1.8)[0], "local mean"))
    if len(points) < part.rows and not fit.model.is_binary:
        marks, note = _outliers(axes, fit, evidence, 1.3 * abs(residuals).max())
        entries.append((marks, f"the {len(part.outliers)} largest errors of all"))
        notes.append(note)
    name = canvas.shortened(fit.model.target_label, 36)
    canvas.label(axes, f"fitted {name}", _residual_name(fit, points))
    canvas.tidy_dates(axes)
    canvas.legend(axes, entries)
    canvas.footnote(figure, [*notes, canvas.weighting(points)])
    return figure


def _outliers(axes: Axes, fit: Estimates, evidence: Evidence, edge: float) -> tuple[object, str]:
    """A sample would hide these rows. Any past `edge` is put on it, to keep the rest legible."""
    worst = evidence.fitted.outliers
    x, y = evidence.variables.target.shown(worst.fitted), _residuals_of(fit, worst)
    edge, style = edge or np.inf, {"color": INK, "markersize": 4, "markeredgewidth": 0.9}
    (marks,) = axes.plot(x[abs(y) <= edge], y[abs(y) <= edge], "x", **style)
    for sign, arrow in ((1, "^"), (-1, "v")):
        beyond = sign * y > edge
        axes.plot(x[beyond], np.full(beyond.sum(), sign * edge), arrow, **style)
    if abs(furthest := y[abs(y).argmax()]) <= edge:
        return marks, ""
    note = f"Triangles are errors beyond the axis, as far as {number_text(furthest, 3)}."
    return (marks if len(marks.get_xdata()) else axes.lines[-2]), note


def draw_qq(fit: Estimates, evidence: Evidence) -> Figure:
    from scipy.special import ndtri

    figure = canvas.new_figure(fit, "Normal Q-Q plot of the residuals")
    axes, points = canvas.new_axes(figure), evidence.fitted.sample
    points = points[np.argsort(_residuals_of(fit, points), kind="stable")]
    residuals, counts = _residuals_of(fit, points), points.count
    normal = ndtri((np.cumsum(counts) - counts / 2) / counts.sum())
    (dots,) = axes.plot(normal, residuals, "o", color=BLUE, alpha=0.8, markeredgewidth=0)
    dots.set_markersize(6 if len(points) <= 30 else 4 if len(points) <= 300 else 3)
    quartiles, ends = ndtri([0.25, 0.75]), normal[[0, -1]]
    low, high = np.interp(quartiles, normal, residuals)
    heights = (low + high) / 2 + ends * (high - low) / np.ptp(quartiles)
    (line,) = axes.plot(ends, heights, color=RED, linewidth=1.4)
    canvas.label(axes, "standard normal quantile", _residual_name(fit, points))
    canvas.legend(axes, [(dots, "fitted rows"), (line, "line through the quartiles")])
    canvas.footnote(figure, [canvas.sampling((points, evidence.fitted, "rows"))])
    return figure
