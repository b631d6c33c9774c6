"""Figures, their style, and putting the user's words on them as plain text."""

import io
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import dates, figure, ticker
from matplotlib.backends.backend_agg import FigureCanvasAgg

from ..columns import Array
from ..fitted.estimates import Estimates
from ..text import printable
from .gather import Evidence, Part
from .sample import Points

Axes = Any

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#7A5C00", "#000000")
BLUE, ORANGE, RED, GREY, INK = COLOURS[0], COLOURS[1], COLOURS[5], "#8A9099", "#30343A"
_PLAIN = {"parse_math": False, "usetex": False}
_DOTS_PER_INCH = 130


class Figure(figure.Figure):  # type: ignore[misc]
    """Shows in a notebook without pyplot, and knows the files that it must not overwrite."""

    inputs: Sequence[str] = ()

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        # savefig would draw everything twice.
        FigureCanvasAgg(self).print_png(picture, pil_kwargs={"compress_level": 3})
        return picture.getvalue()


def new_figure(
    fit: Estimates | None, title: str, width: float = 6.4, height: float = 4.6
) -> Figure:
    made = Figure((width, height), dpi=_DOTS_PER_INCH, facecolor="white", layout="constrained")
    made.get_layout_engine().set(w_pad=0.08, h_pad=0.07)
    group = f", for {fit.group_label}" if fit and fit.group_label else ""
    text = shortened(title + group, int(8.5 * width))
    made.suptitle(text, x=0.015, ha="left", fontsize=11, color=INK, fontweight="bold", **_PLAIN)
    return made


def new_axes(on: Figure, place: tuple[int, int, int] = (1, 1, 1), same_y: Axes = None) -> Axes:
    axes = on.add_subplot(*place, sharey=same_y, axisbelow=True, facecolor="white")
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(color=GREY, labelcolor=INK, labelsize=9, length=3)
    axes.grid(color="#E9EBEE", linewidth=0.7)
    return axes


def panel_grid(count: int) -> tuple[int, int, float, float]:
    """How many go down and across, and the figure's width and height."""
    across = count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
    down = -(-count // across)
    return down, across, 12.4 if across > 2 else 6.4, max(3.6, 2.4 * down + 0.8)


def scale_x(axes: Axes, values: Array, wants_log: bool) -> bool:
    """A dose of 0 gets a short linear stretch, at the left of the logarithmic one."""
    if wants_log and values.min() > 0:
        axes.set_xscale("log")
    elif wants_log:
        least = values[values > 0].min()
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(least)), linscale=0.6)
    if wants_log:
        decades = np.ptp(np.log10(values[values > 0]))
        if decades < 2 and values.min() > 0:
            axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    return wants_log


def is_log(axes: Axes) -> bool:
    return bool(axes.get_xscale() != "linear")


def band(axes: Axes, x: Array, rows: Array, colour: str) -> Any:
    """`rows` are a curve and its bounds."""
    (line,) = axes.plot(x, rows[0], color=colour, linewidth=1.8, zorder=2.5)
    if np.isnan(rows[1]).all():
        return line
    return axes.fill_between(x, rows[1], rows[2], color=colour, alpha=0.2, linewidth=0), line


def shortened(text: str, most: int) -> str:
    """Cut in the middle, because long names often differ only at the end."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


def label(axes: Axes, x: str, y: str, most: int = 40) -> None:
    axes.set_xlabel(shortened(x, most), fontsize=10, color=INK, **_PLAIN)
    axes.set_ylabel(shortened(y, most), fontsize=10, color=INK, **_PLAIN)


def name_ticks(axis: Any, names: Sequence[str], most: int, **style: Any) -> None:
    axis.set_ticks(range(len(names)), [shortened(name, most) for name in names], **style, **_PLAIN)


def name_levels(axes: Axes, names: Sequence[str], room: int) -> None:
    """`room` is how many letters fit side by side along the axis."""
    fits = max(map(len, names)) * len(names) <= room
    slanted = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    name_ticks(axes.xaxis, names, room if fits else 14, **({} if fits else slanted))
    axes.set_xlim(-0.6, len(names) - 0.4)
    axes.grid(False, axis="x")


def tidy_dates(axes: Axes) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        if isinstance(axis.get_major_locator(), dates.AutoDateLocator):
            axis.set_major_locator(locator := dates.AutoDateLocator("UTC", 3, 7))
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, "UTC"))


def legend(axes: Axes, entries: Sequence[tuple[Any, str]], title: str = "") -> None:
    """Above the axes, where it hides no point; or, with a title, beside them."""
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
    above = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": len(entries), "borderpad": 0}
    # The names go in afterwards, because matplotlib hides one that starts with an underscore.
    box = axes.legend(
        [handle for handle, _ in entries],
        ["-"] * len(entries),
        frameon=False,
        fontsize=9,
        columnspacing=1.2,
        handletextpad=0.5,
        handlelength=1.6,
        scatteryoffsets=[0.5],
        **(beside if title else {**above, "borderaxespad": 0.3}),
    )
    if title:
        box.set_title("-", {"size": 9, "weight": "bold"})
    texts = [*box.get_texts(), box.get_title()]
    for text, name in zip(texts, [*(name for _, name in entries), title], strict=True):
        text.set(text=shortened(name, 20 if title else 44), color=INK, **_PLAIN)
    for handle in box.legend_handles:
        if hasattr(handle, "set_sizes"):
            handle.set(sizes=[24], alpha=0.9)


def footnote(on: Figure, sentences: Sequence[str]) -> None:
    if text := printable(" ".join(filter(None, sentences))):
        wrapped = textwrap.fill(text, int(15.5 * on.get_figwidth()))
        on.supxlabel(wrapped, x=0.015, ha="left", fontsize=8, color="#5C636D", **_PLAIN)


def dots(axes: Axes, x: Array, y: Array, points: Points, colour: str, among: Points) -> Any:
    """Smaller and fainter the more they are `among`. A dot's area grows with its weight."""
    crowd = np.log10(max(len(among), 1))
    size = np.interp(crowd, [1, 2.3, 3.6], [38, 20, 7])
    alpha = np.interp(crowd, [1, 3.6], [0.9, 0.35])
    if np.ptp(among.weight) > 0:
        size = size * np.clip(points.weight / np.mean(among.weight), 0.2, 6)
    return axes.scatter(x, y, size, colour, alpha=alpha, linewidths=0)


def sampling(*shown: tuple[Points, Part, str]) -> str:
    """Each entry has some points, the part that they come from, and a name for its rows."""
    shares = [
        f"{len(points):,} of the {part.rows:,} {noun}"
        for points, part, noun in shown
        if len(points) < part.rows
    ]
    return f"Showing a random sample of {' and '.join(shares)}." if shares else ""


def sides(evidence: Evidence) -> Iterator[tuple[Part, str, str]]:
    """Each side of the split that has rows, with its colour and name."""
    yield evidence.fitted, BLUE, "fitted rows"
    if evidence.held_out:
        yield evidence.held_out, ORANGE, "held-out rows"


def sampling_of_sides(evidence: Evidence) -> str:
    return sampling(*((part.sample, part, name) for part, _, name in sides(evidence)))


def weighting(shown: Points) -> str:
    return "Larger dots have more weight." if np.ptp(shown.weight) > 0 else ""


def running_means(x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """The means of both in up to 20 slices of x, each with about as many rows."""
    edges = np.quantile(x, np.linspace(0, 1, int(np.clip(len(x) ** 0.5 / 2.5, 2, 20)) + 1)[1:-1])
    slices = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    totals = np.bincount(slices, weights)
    return np.bincount(slices, weights * x) / totals, np.bincount(slices, weights * y) / totals
