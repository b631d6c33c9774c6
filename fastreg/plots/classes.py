"""How well a logistic model ranks rows, and how far its probabilities can be believed."""

from collections.abc import Iterator

import numpy as np

from .. import backends
from ..columns import Array
from ..fitted.estimates import Estimates
from ..statistics.roc import RocHistogram
from . import canvas
from .canvas import GREY, Axes, Figure
from .gather import Evidence, Part

_MOST_SLICES, _FEWEST_ROWS_IN_A_SLICE = 20, 20


def _ranked(ranking: RocHistogram) -> tuple[Array, Array, Array]:
    """Rising values of the linear predictor, and the weight of events and of others at each."""
    if ranking.bins is None:
        _, linear, events, others = np.concatenate(ranking.rows, axis=1)
        distinct, tie = np.unique(linear, return_inverse=True)
        return distinct, np.bincount(tie, events), np.bincount(tie, others)
    used = np.flatnonzero(ranking.bins.any(axis=0))
    # The inverse of the map by which a ranking finds a row's bin, at the middle of each.
    squashed = (used + 0.5) * (2 / ranking.bins.shape[1]) - 1
    return 4 * squashed / (1 - abs(squashed)), ranking.bins[0, used], ranking.bins[1, used]


def _counting(evidence: Evidence) -> Iterator[str]:
    sides = canvas.sides(evidence)
    if binned := [f"{p.rows:,} {name}" for p, _, name in sides if p.ranking.bins is not None]:
        yield f"All {' and '.join(binned)} are counted, in fine bins."
    if (evidence.fitted.sample.precision != 1).any():
        yield "Fitted rows count by their weights."


def _diagonal(axes: Axes, high: float) -> object:
    axes.set(xlim=(-0.02 * high, 1.02 * high), ylim=(-0.02 * high, 1.02 * high))
    return axes.plot([0, high], [0, high], color=GREY, linewidth=1, linestyle="--", zorder=1)[0]


def draw_roc(fit: Estimates, evidence: Evidence) -> Figure:
    figure = canvas.new_figure(fit, "ROC curve")
    axes, entries, notes = canvas.new_axes(figure), [], list(_counting(evidence))
    for part, colour, name in canvas.sides(evidence):
        _, events, others = _ranked(part.ranking)
        if not (events.any() and others.any()):
            notes.append(f"The {name} are all of one class, so they have no curve.")
            continue
        x, y = (np.cumsum(np.append(0, w[::-1])) / w.sum() for w in (others, events))
        (line,) = axes.plot(x, y, color=colour, linewidth=2.6 if part is evidence.fitted else 1.4)
        entries.append((line, f"{name}, AUC {part.ranking.auc()[0][0]:.3f}"))
    canvas.legend(axes, [*entries, (_diagonal(axes, 1), "chance")])
    canvas.label(axes, "false positive rate", "true positive rate")
    canvas.footnote(figure, notes)
    return figure


def _slices(fit: Estimates, part: Part) -> tuple[Array, Array, Array]:
    """For slices of about equal weight: the mean probability, the share of events, the weight."""
    linear, events, others = _ranked(part.ranking)
    count = int(np.clip(np.sqrt(part.n / _FEWEST_ROWS_IN_A_SLICE) * 2, 2, _MOST_SLICES))
    weights = events + others
    middles = (np.cumsum(weights) - weights / 2) / weights.sum()
    slices = np.unique((middles * count).astype(int), return_inverse=True)[1]
    totals = np.bincount(slices, weights)
    expected = np.bincount(slices, weights * fit.model.mean(linear, backends.host()))
    return expected / totals, np.bincount(slices, events) / totals, totals


def _wilson(share: Array, n: Array) -> tuple[Array, Array]:
    pull = 1.959964**2 / n
    middle, reach = share + pull / 2, np.sqrt(pull * abs(share * (1 - share)) + pull**2 / 4)
    return (middle - reach) / (1 + pull), (middle + reach) / (1 + pull)


def draw_calibration(fit: Estimates, evidence: Evidence) -> Figure:
    figure = canvas.new_figure(fit, "Calibration")
    axes, entries, high = canvas.new_axes(figure), [], 0.0
    for part, colour, name in canvas.sides(evidence):
        expected, share, weight = _slices(fit, part)
        lower, upper = _wilson(share, weight)
        axes.vlines(expected, lower, upper, colour, linewidth=1, alpha=0.7)
        entries.append((axes.plot(expected, share, "o-", color=colour, markersize=4)[0], name))
        high = max(high, upper.max(), expected.max())
    canvas.legend(axes, [*entries, (_diagonal(axes, min(1.05 * high, 1)), "perfect")])
    canvas.label(axes, "predicted probability", "observed share of events")
    note = "Each point is a slice of the rows by probability, with a 95% interval for its share."
    canvas.footnote(figure, [note, *_counting(evidence)])
    return figure
