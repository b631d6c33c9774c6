"""Plots that need no data: the coefficients, and a penalty's path."""

import numpy as np

from ..columns import Array
from ..fitted.estimates import Estimates
from ..text import number_text
from . import canvas
from .canvas import BLUE, COLOURS, GREY, INK, RED, Axes, Figure

_MOST_TERMS = 30


def draw_coefficients(fit: Estimates) -> Figure:
    coef, se = fit.reported[0, 0], fit.named(fit.se)[0, 0]
    chosen, notes = _terms_to_show(fit, coef, se)
    coef, reach = coef[chosen], fit.critical_value(0.95).item() * se[chosen]
    title = "Coefficients" + ", with 95% intervals" * bool(np.isfinite(reach).any())
    figure = canvas.new_figure(fit, title, height=1.5 + 0.26 * max(len(chosen), 3))
    axes, places = canvas.new_axes(figure), np.arange(len(chosen))
    axes.axvline(0, color=GREY, linewidth=1)
    axes.hlines(places, coef - reach, coef + reach, BLUE, linewidth=2)
    axes.plot(coef, places, "o", color=BLUE, markersize=5)
    canvas.name_ticks(axes.yaxis, [fit.model.names[j] for j in chosen], 26)
    # Terms have different units, so some are too small to read off the axis.
    values = axes.twinx()
    canvas.name_ticks(values.yaxis, list(map(_estimate_text, coef, reach)), 40)
    values.tick_params(length=0, labelsize=8.5, labelcolor=INK)
    values.spines[:].set_visible(False)
    for side in (axes, values):
        side.set_ylim(len(chosen) - 0.4, -0.6)
    axes.locator_params("x", nbins=5)
    scale = f" ({fit.model.scale})" if fit.model.scale else ""
    canvas.label(axes, f"coefficient{scale}", "")
    canvas.footnote(
        figure, [*notes, "A penalised fit has no valid intervals." * (not fit.has_errors)]
    )
    return figure


def _terms_to_show(fit: Estimates, coef: Array, se: Array) -> tuple[Array, list[str]]:
    first = int(fit.model.intercept and len(coef) > 1)
    notes = [f"The intercept, {number_text(coef[0], 4)}, is not drawn."] * first
    notes = [] if np.isnan(coef[0]) else notes
    if not fit.has_errors and len(coef) > 1:
        order, measure = _by_merit(fit)
    else:
        with np.errstate(all="ignore"):
            sizes = np.nan_to_num(abs(coef / se))[first:]
        order, measure = np.argsort(-sizes, kind="stable"), "most significant"
    if len(order) > _MOST_TERMS:
        notes.append(f"Of {len(order):,} terms, the {_MOST_TERMS} {measure} are drawn.")
    return first + np.sort(order[:_MOST_TERMS]), notes


def _by_merit(fit: Estimates) -> tuple[Array, str]:
    """A penalised fit's slopes, best first, and words for the best.

    A slope's size depends on its units, so how much penalty it withstands counts for more.
    """
    slopes = fit.coef[0, 0, 1:]
    steps = np.zeros(len(slopes), int)
    if fit.paths and fit.details["l1_ratio"]:
        steps = np.count_nonzero(fit.paths["coef"][0, 0, :, 1:], axis=0)
    order = np.lexsort((-abs(slopes), -steps, slopes == 0))
    return order, "that withstand the most penalty" if steps.any() else "largest"


def _estimate_text(coef: float, reach: float) -> str:
    if np.isnan(coef):
        return "no estimate"
    return number_text(coef, 4) + f" ± {number_text(reach, 3)}" * bool(np.isfinite(reach))


def draw_path(fit: Estimates) -> Figure:
    path = {name: values[0, 0] for name, values in fit.paths.items()}
    figure = canvas.new_figure(fit, "Coefficients and error along the penalty's path", 10, 4.2)
    left, right = (canvas.new_axes(figure, (1, 2, place)) for place in (1, 2))
    alphas, best = path["alpha"], fit.stats["alpha"].item()
    for axes in (left, right):
        _alpha_scale(axes, alphas)
        mark = axes.axvline(best, color=RED, linewidth=1.2, linestyle="--")
    note = _coefficient_paths(left, fit, alphas, path["coef"][:, 1:])
    mse, reach = path["mse"], path["mse_se"]
    band = right.fill_between(alphas, mse - reach, mse + reach, color=BLUE, alpha=0.2, linewidth=0)
    (line,) = right.plot(alphas, mse, color=BLUE, marker="o" if len(alphas) < 30 else "")
    chosen = f"chosen: {number_text(best, 3)}"
    canvas.legend(right, [((band, line), "mean ± one standard error"), (mark, chosen)])
    canvas.label(left, "alpha", "coefficient")
    canvas.label(right, "alpha", "cross-validated MSE")
    canvas.footnote(figure, [note])
    return figure


def _alpha_scale(axes: Axes, alphas: Array) -> None:
    if (alphas > 0).all():
        axes.set_xscale("log")
    elif alphas.any():
        axes.set_xscale("symlog", linthresh=alphas[alphas > 0].min())


def _coefficient_paths(axes: Axes, fit: Estimates, alphas: Array, slopes: Array) -> str:
    names = fit.model.names[int(fit.model.intercept) :]
    order, measure = _by_merit(fit)
    named, others = np.sort(order[: len(COLOURS)]), order[len(COLOURS) :]
    # One broken line draws thousands of terms as quickly as one.
    broken = np.pad(slopes[:, others].T, ((0, 0), (0, 1)), constant_values=np.nan).ravel()
    axes.plot(np.tile(np.append(alphas, np.nan), len(others)), broken, color=GREY, linewidth=0.6)
    entries = [
        (axes.plot(alphas, slopes[:, j], color=colour, linewidth=1.6)[0], names[j])
        for j, colour in zip(named, COLOURS, strict=False)
    ]
    canvas.legend(axes, entries, "term")
    note = f"Of {len(order):,} terms, the {len(named)} {measure} are named. The others are grey."
    return note * bool(len(others))
