"""A penalty's path: the coefficients and the cross-validated error at each alpha."""

import numpy as np

from ..columns import Array
from ..fitted.choosing import names_at
from ..fitted.estimates import Estimates
from ..text import number_text
from . import canvas
from .canvas import BLUE, COLOURS, GREY, RED, Axes, Figure
from .choices import Choices
from .coefficients import by_merit

_MOST_GREY = 300


def draw_path(fit: Estimates, choices: Choices) -> Figure:
    path = {name: values[0, 0] for name, values in fit.paths.items()}
    figure = canvas.new_figure(fit, "Coefficients and error along the penalty's path", 10, 4.2)
    left, right = (canvas.new_axes(figure, (1, 2, place)) for place in (1, 2))
    alphas, best = path["alpha"], fit.stats["alpha"].item()
    for axes in (left, right):
        _alpha_scale(axes, alphas)
        mark = axes.axvline(best, color=RED, linewidth=1.2, linestyle="--")
    entries = [(mark, f"chosen: {number_text(best, 3)}")]
    notes = ["The band is one standard error."]
    if fit.details.get("rule") == "1se":
        least = alphas[np.nanargmin(path["mse"])]
        mark = right.axvline(least, color=GREY, linewidth=1.2, linestyle=":")
        entries.append((mark, f"least error: {number_text(least, 3)}"))
        notes.append("The chosen alpha is the largest whose error is within one of the least.")
    if "coef" in path:
        notes += _coefficient_paths(left, fit, choices)
    else:
        left.plot(alphas, path["nonzero"], color=BLUE)
        canvas.label(left, "alpha", "terms that are not zero")
        notes.append("So wide a model keeps only the chosen alpha's coefficients.")
    mse, reach = path["mse"], path["mse_se"]
    band = right.fill_between(alphas, mse - reach, mse + reach, color=BLUE, alpha=0.2, linewidth=0)
    (line,) = right.plot(alphas, mse, color=BLUE, marker="o" if len(alphas) < 30 else "")
    canvas.legend(right, [((band, line), "mean"), *entries])
    error = "MSE" if fit.model.is_least_squares else "mean deviance"
    canvas.label(right, "alpha", f"cross-validated {error}")
    canvas.footnote(figure, notes)
    return figure


def _alpha_scale(axes: Axes, alphas: Array) -> None:
    if (alphas > 0).all():
        axes.set_xscale("log")
    elif alphas.any():
        axes.set_xscale("symlog", linthresh=alphas[alphas > 0].min())


def _coefficient_paths(axes: Axes, fit: Estimates, choices: Choices) -> list[str]:
    alphas, coef = fit.paths["alpha"][0, 0], fit.paths["coef"][0, 0]
    columns, (places, measure) = choices.columns(fit.model), by_merit(fit)
    columns = columns[columns > 0]
    order = columns[np.argsort(places[columns])]
    named, others = np.sort(order[: len(COLOURS)]), order[len(COLOURS) :][:_MOST_GREY]
    has_spread = "spread" in fit.arrays  # A file of format 1 has none.
    spread = fit.arrays["spread"][0] if has_spread else np.ones(fit.terms)
    # One broken line draws hundreds of terms as quickly as one.
    slopes = (coef[:, others] * spread[others]).T
    broken = np.pad(slopes, ((0, 0), (0, 1)), constant_values=np.nan).ravel()
    axes.plot(np.tile(np.append(alphas, np.nan), len(others)), broken, color=GREY, linewidth=0.6)
    lines = [
        axes.plot(alphas, coef[:, j] * spread[j], color=colour, linewidth=1.6)[0]
        for j, colour in zip(named, COLOURS, strict=False)
    ]
    names = names_at(fit.model, (named - fit.shown.start).tolist())
    canvas.legend(axes, list(zip(lines, names, strict=True)), "term")
    canvas.label(axes, "alpha", "standardised coefficient" if has_spread else "coefficient")
    rest = "others" if len(named) + len(others) == len(order) else f"next {len(others)}"
    few = f"Of {len(order):,} terms, the {len(named)} {measure} are named. The {rest} are grey."
    return [
        "Each coefficient is per standard deviation of its term." if has_spread else "",
        few if len(others) else "",
    ]
