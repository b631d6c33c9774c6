"""The coefficients of moving windows, over time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import Array, ticks_of, to_arrow
from ..errors import DataError, OptionError
from ..fitted.student import critical_value
from ..fitting.windows import Plan
from ..schema import domain_of
from ..values import labels_of
from . import canvas
from .canvas import COLOURS, GREY, Figure

_USUAL_GROUPS, _MOST_TERMS, _MOST_POINTS = 4, 8, 4000


def draw(
    plan: Plan,
    arrays: Mapping[str, Array],
    keys: pa.Table | None,
    groups: list[int],
    terms: list[str],
    level: float,
) -> Figure:
    """A panel for each of the `terms`, and a line for each of the `groups`, given by code."""
    if len(groups) > len(COLOURS):
        raise OptionError(f"A plot can tell {len(COLOURS)} groups apart, and this has more.")
    codes = arrays["codes"] if "codes" in arrays else np.zeros(len(arrays["n"]), np.int8)
    fitted = np.flatnonzero(np.bincount(codes[~np.isnan(arrays["coef"]).all(axis=1)]))
    notes = _notes(len(fitted) if not groups else 0, len(terms), "se" in arrays, level)
    groups, terms = groups or fitted[:_USUAL_GROUPS].tolist(), terms[:_MOST_TERMS]
    if not np.isin(groups, fitted).any():
        raise DataError("No window has a fit, so there is nothing to draw.")
    figure = canvas.new_figure(None, f"Coefficients, {plan.title}", 8.0, 1.3 + 1.7 * len(terms))
    panels = [canvas.new_axes(figure, (len(terms), 1, k + 1)) for k in range(len(terms))]
    lines = []
    for group, colour in zip(groups, COLOURS, strict=False):
        rows, x = _points(plan, arrays, np.flatnonzero(codes == group))
        if len(x) > _MOST_POINTS:
            chosen = np.linspace(0, len(x) - 1, _MOST_POINTS).astype(int)
            rows, x = rows[chosen], x[chosen]
            notes[f"Each line has at most {_MOST_POINTS:,} evenly spaced windows."] = None
        for axes, term in zip(panels, terms, strict=True):
            line = _trace(axes, x, arrays, rows, plan.names.index(term), level, colour)
        lines.append(line)
    _finish(plan, panels, terms)
    if keys is not None:
        labels = [labels_of(c.combine_chunks()) for c in keys.take(to_arrow(np.array(groups)))]
        entries = zip(lines, map(", ".join, zip(*labels, strict=True)), strict=True)
        canvas.legend(panels[0], list(entries), ", ".join(keys.column_names))
    canvas.footnote(figure, list(notes))
    return figure


def _notes(groups: int, terms: int, has_errors: bool, level: float) -> dict[str, None]:
    bands = f"Bands are {100 * level:g}% intervals, each for its own window."
    notes = [bands if has_errors else "For bands, ask for 'se' in stats."]
    if groups > _USUAL_GROUPS:
        notes.append(f"Showing {_USUAL_GROUPS} of {groups:,} groups.")
    if terms > _MOST_TERMS:
        notes.append(f"Showing {_MOST_TERMS} of {terms:,} terms.")
    return dict.fromkeys(notes)


def _points(plan: Plan, arrays: Mapping[str, Array], rows: Array) -> tuple[Array, Array]:
    """A group's rows in order, and their places along the axis."""
    if plan.order is None:
        return rows, np.arange(1, len(rows) + 1)
    rows, kind = rows[np.argsort(arrays["times"][rows], kind="stable")], plan.order.type
    times = arrays["times"][rows]
    if kind == pa.uint64():
        return rows, times.view(np.uint64) ^ np.uint64(2**63)
    return rows, times / ticks_of(kind) if plan.order.kind == "time" else times


def _trace(
    axes: Any, x: Array, arrays: Mapping[str, Array], rows: Array, j: int, level: float, colour: str
) -> Any:
    coef = arrays["coef"][rows, j]
    if "se" in arrays:
        df = arrays["n"][rows] - (~np.isnan(arrays["coef"][rows])).sum(axis=1)
        reach = critical_value(df, level) * arrays["se"][rows, j]
        axes.fill_between(x, coef - reach, coef + reach, color=colour, alpha=0.2, linewidth=0)
    known = np.pad(~np.isnan(coef), 1)
    alone = known[1:-1] & ~known[:-2] & ~known[2:]  # A line would not show these.
    axes.plot(x[alone], coef[alone], ".", color=colour, markersize=3)
    return axes.plot(x, coef, color=colour, linewidth=1.3)[0]


def _finish(plan: Plan, panels: list[Any], terms: list[str]) -> None:
    kind, name = plan.order.type if plan.order else pa.int64(), plan.options.order or "row"
    is_date = domain_of(kind) == "moment"
    if not (is_date or domain_of(kind) == "number"):
        name += " (days)"
    limits = [axes.dataLim.intervalx for axes in panels if np.isfinite(axes.dataLim.x0)]
    for axes, term in zip(panels, terms, strict=True):
        _ignore_spikes(axes)
        if np.ptp(limits or [0]):
            axes.set_xlim(np.min(limits), np.max(limits))
        if is_date:
            axes.xaxis_date("UTC")
            canvas.tidy_dates(axes)
        axes.axhline(0, color=GREY, linewidth=0.8)
        axes.tick_params(labelbottom=axes is panels[-1])
        axes.xaxis.offsetText.set_visible(axes is panels[-1])
        canvas.label(axes, name if axes is panels[-1] else "", term, 20)
    panels[0].figure.align_ylabels(panels)


def _ignore_spikes(axes: Any) -> None:
    """The first windows of a series may have so few rows that they would flatten the rest."""
    drawn = [line.get_ydata() for line in axes.lines]
    drawn += [path.vertices[:, 1] for band in axes.collections for path in band.get_paths()]
    values = np.concatenate(drawn)
    if np.isfinite(values).any():
        lowest, low, high, highest = np.quantile(values[np.isfinite(values)], [0, 0.02, 0.98, 1])
        if room := high - low:
            axes.set_ylim(
                max(lowest, low - room) - room / 20, min(highest, high + room) + room / 20
            )
