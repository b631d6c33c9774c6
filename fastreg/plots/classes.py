"""How well a GLM ranks rows, and how far its means can be believed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .. import backends
from ..columns import Array
from ..fitted.estimates import Estimates
from ..models.glm import Glm
from ..models.multinomial import Multinomial
from ..values import labels_of
from . import canvas
from .canvas import COLOURS, GREY, Axes, Figure
from .gather import Evidence, Part

_MOST_SLICES, _FEWEST_ROWS_IN_A_SLICE = 20, 20


class _Line(NamedTuple):
    name: str
    colour: str
    part: Part
    key: int

    def ranked(self) -> tuple[Array, Array, Array]:
        """Rising values of the linear predictor, and the weight of events and of others at each."""
        histogram = self.part.histogram
        if histogram.bins is None:
            rows = np.concatenate(histogram.rows, axis=1)
            _, linear, events, others = rows[:, rows[0] == self.key]
            distinct, tie = np.unique(linear, return_inverse=True)
            return distinct, np.bincount(tie, events), np.bincount(tie, others)
        bins = histogram.bins.reshape(2, histogram.keys, -1)[:, self.key]
        used = np.flatnonzero(bins.any(axis=0))
        # The inverse of the map by which a histogram finds a row's bin, at the middle of each.
        squashed = (used + 0.5) * (2 / bins.shape[1]) - 1
        return 4 * squashed / (1 - abs(squashed)), bins[0, used], bins[1, used]


def _lines(fit: Estimates, evidence: Evidence) -> tuple[list[_Line], str, list[str]]:
    """One for each side of the split, or for each class; a title for their legend; and notes."""
    sides, notes = list(canvas.sides(evidence)), list(_counting(evidence))
    if not isinstance(fit.model, Multinomial):
        return [_Line(name, colour, part, 0) for part, colour, name in sides], "", notes
    (part, _, rows), classes = sides[-1], labels_of(fit.model.classes)
    pairs = enumerate(zip(classes, COLOURS, strict=False))
    lines = [_Line(label, colour, part, key) for key, (label, colour) in pairs]
    notes = [f"Each class is set against the rest, in the {rows}.", few_classes(classes), *notes]
    return lines, fit.model.targets[0].label, notes


def few_classes(classes: list[str]) -> str:
    note = f"The first {len(COLOURS)} of {len(classes):,} classes are drawn."
    return note if len(classes) > len(COLOURS) else ""


def _counting(evidence: Evidence) -> Iterator[str]:
    sides = canvas.sides(evidence)
    if binned := [f"{p.rows:,} {name}" for p, _, name in sides if p.histogram.bins is not None]:
        yield f"All {' and '.join(binned)} are counted, in fine bins."
    if (evidence.fitted.sample.precision != 1).any():
        yield "Rows count by their weights."


def _diagonal(axes: Axes, high: float) -> object:
    axes.set(xlim=(-0.02 * high, 1.02 * high), ylim=(-0.02 * high, 1.02 * high))
    return axes.plot([0, high], [0, high], color=GREY, linewidth=1, linestyle="--", zorder=1)[0]


def draw_roc(fit: Estimates, evidence: Evidence) -> Figure:
    figure = canvas.new_figure(fit, "ROC curve")
    axes, entries, (lines, title, notes) = canvas.new_axes(figure), [], _lines(fit, evidence)
    areas = {id(part): part.histogram.auc()[0] for part, _, _ in canvas.sides(evidence)}
    for line in lines:
        _, events, others = line.ranked()
        if not (events.any() and others.any()):
            alike = (
                f"{line.name!r} is in all the rows or none"
                if title
                else f"The {line.name} are all of one class"
            )
            notes.append(f"{alike}, so there is no curve.")
            continue
        x, y = (np.cumsum(np.append(0, w[::-1])) / w.sum() for w in (others, events))
        width = 2.6 if line.part is evidence.fitted and not title else 1.4
        (drawn,) = axes.plot(x, y, color=line.colour, linewidth=width)
        name = canvas.shortened(line.name, 9) if title else line.name
        entries.append((drawn, f"{name}, AUC {areas[id(line.part)][line.key]:.3f}"))
    canvas.legend(axes, [*entries, (_diagonal(axes, 1), "chance")], title)
    canvas.label(axes, "false positive rate", "true positive rate")
    canvas.footnote(figure, notes)
    return figure


def _slices(fit: Estimates, line: _Line) -> tuple[Array, Array, Array]:
    """For slices of about equal weight: the mean prediction, the mean target, the weight."""
    linear, events, others = line.ranked()
    count = int(np.clip(np.sqrt(line.part.n / _FEWEST_ROWS_IN_A_SLICE) * 2, 2, _MOST_SLICES))
    weights = events + others
    middles = (np.cumsum(weights) - weights / 2) / weights.sum()
    slices = np.unique((middles * count).astype(int), return_inverse=True)[1]
    totals = np.bincount(slices, weights)
    is_glm = isinstance(fit.model, Glm)
    means = fit.model.mean(linear, backends.host()) if is_glm else expit(linear)
    expected = np.bincount(slices, weights * means)
    return expected / totals, np.bincount(slices, events) / totals, totals


def wilson(share: Array, n: Array) -> tuple[Array, Array]:
    pull = 1.959964**2 / n
    middle, reach = share + pull / 2, np.sqrt(pull * abs(share * (1 - share)) + pull**2 / 4)
    return np.maximum(middle - reach, 0) / (1 + pull), np.minimum((middle + reach) / (1 + pull), 1)


def _has_shares(fit: Estimates) -> bool:
    return fit.model.is_binary or isinstance(fit.model, Multinomial)


def _bounds(fit: Estimates, expected: Array, mean: Array, weight: Array) -> Array:
    """For a slice's mean. Beyond shares, they come from the family's variance at the prediction."""
    if _has_shares(fit):
        return np.array(wilson(mean, weight))
    variance = fit.model.variance(np.log(expected), backends.host()) / weight
    reach = 1.959964 * np.sqrt(fit.statistic("dispersion").item() * variance)
    assert isinstance(fit.model, Glm)
    return np.maximum([mean - reach, mean + reach], fit.model.family.limits[0])


def draw_calibration(fit: Estimates, evidence: Evidence) -> Figure:
    figure = canvas.new_figure(fit, "Calibration")
    axes, entries, high = canvas.new_axes(figure), [], 0.0
    lines, title, notes = _lines(fit, evidence)
    for line in lines:
        (expected, mean, weight), (name, colour, *_) = _slices(fit, line), line
        lower, upper = _bounds(fit, expected, mean, weight)
        axes.vlines(expected, lower, upper, colour, linewidth=1, alpha=0.7)
        entries.append((axes.plot(expected, mean, "o-", color=colour, markersize=4)[0], name))
        high = max(high, 1.05 * np.nanmax([upper, mean, expected]))
    target = canvas.shortened(fit.model.target_label, 26)
    if _has_shares(fit):
        high = min(high, 1)
        canvas.label(axes, "predicted probability", "observed share of events")
    else:
        canvas.label(axes, f"predicted {target}", f"observed mean {target}")
    canvas.legend(axes, [*entries, (_diagonal(axes, high), "perfect")], title)
    note = "Each point is a slice of the rows by prediction, with a 95% interval for its mean."
    canvas.footnote(figure, [note, *notes])
    return figure
