"""Numbers, names and tables as text for a terminal or a page."""

import html
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

Cells = Sequence[Sequence[str]]

# Controls, line separators, marks that reverse the writing, and stand-ins for undecodable bytes.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_TAIL = re.compile(r"\..*|e[-+].*")


def printable(text: str) -> str:
    """With control characters spelled out, so that a label cannot act on the terminal."""
    return _ACTIVE.sub(lambda found: repr(found[0])[1:-1], text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def number_text(value: float, digits: int = 6) -> str:
    return "NaN" if math.isnan(value) else f"{value:.{digits}g}"


def count_text(value: float) -> str:
    return f"{int(value):,}" if math.isfinite(value) and value == int(value) else number_text(value)


def p_text(value: float) -> str:
    return "<1e-300" if value < 1e-300 else number_text(value, 3)


def cell_text(value: Any, digits: int = 6) -> str:
    if value is None:
        return "null"
    return number_text(value, digits) if isinstance(value, float) else str(value)


def width_of(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text
    )


def aligned(rows: Cells, left: int = 1) -> str:
    """Columns of text, of which the first `left` are flush left and the rest flush right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]

    def padded(position: int, cell: str) -> str:
        gap = " " * (widths[position] - width_of(cell))
        return cell + gap if position < left else gap + cell

    return "\n".join("  ".join(padded(*item) for item in enumerate(row)).rstrip() for row in rows)


def on_points(numbers: Sequence[str], *heading: str) -> list[str]:
    """Padded so that, flush right, their points line up under the middle of any heading."""
    tails = [len(found[0]) if (found := _TAIL.search(text)) else 0 for text in numbers]
    longest = max(tails, default=0)
    padded = [text + " " * (longest - tail) for text, tail in zip(numbers, tails, strict=True)]
    width = max(map(len, padded), default=0)
    return [*(text + " " * ((width - width_of(text)) // 2) for text in heading), *padded]


def clipped(text: str, width: int) -> str:
    if width_of(text := printable(text)) <= width:
        return text
    while width_of(text := text[: min(len(text), width) - 1]) >= width:
        pass
    return text + "…"


def panels(rows: Cells, width: int, labels: int = 1) -> list[Cells]:
    """The columns, shared among tables that fit the width. Each repeats the first `labels`."""
    columns = [[clipped(cell, width // 3) for cell in column] for column in zip(*rows, strict=True)]
    widths = [max(map(width_of, column)) + 2 for column in columns]
    parts, used = list[list[list[str]]](), width
    for column, own in zip(columns[labels:], widths[labels:], strict=True):
        if not parts or used + own > width:
            parts.append(columns[:labels])
            used = sum(widths[:labels]) - 2
        parts[-1].append(column)
        used += own
    return [list(zip(*part, strict=True)) for part in parts]


def table_cells(table: pa.Table, most: int, digits: int = 6) -> list[list[str]]:
    columns = [
        [cell_text(value, digits) for value in python_values(column[:most])]
        for column in table.columns
    ]
    rows = [table.column_names, *map(list, zip(*columns, strict=True))]
    if table.num_rows > most:
        rows.append([f"({table.num_rows - most:,} more)", *[""] * (table.num_columns - 1)])
    return rows


def table_text(table: pa.Table, most: int = 60, digits: int = 6) -> str:
    return aligned(table_cells(table, most, digits))


def html_table(rows: Cells) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        # The spaces that line up decimals must be kept, and be as wide as a digit.
        right = "right;white-space:pre;font-family:monospace,monospace;padding-left:1em"
        sides = ["left", *[right] * (len(cells) - 1)]
        parts = (
            f'<{tag} style="text-align:{s}">{escape(c)}</{tag}>'
            for s, c in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(parts)}</tr>"

    body = "".join(line(row, "td") for row in rows[1:])
    return f"<table><thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"


def escape(text: str) -> str:
    """Notebooks would typeset what lies between two dollar signs, unless each stands alone."""
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def time_text(ticks: int, unit: Any) -> str:
    return str(np.datetime64(ticks, unit)).replace("T", " ").removesuffix(" 00:00:00")


def python_values(array: pa.Array | pa.ChunkedArray) -> list[Any]:
    """As Python objects, or as text if a time is past what those can hold."""
    try:
        return list(array.to_pylist())
    except (OverflowError, ValueError):
        return [_value_text(value) if value.is_valid else None for value in array]


def _value_text(value: pa.Scalar) -> str:
    value = value.value if pa.types.is_dictionary(value.type) else value
    try:
        return str(value.as_py())
    except (OverflowError, ValueError):
        if not (pa.types.is_timestamp(value.type) or pa.types.is_date(value.type)):
            return "(out of range)"
    unit = getattr(value.type, "unit", "D" if value.type == pa.date32() else "ms")
    return time_text(value.value, unit)


@dataclass(repr=False)
class Summary:
    """It prints as text, and in a notebook as HTML."""

    title: str
    cells: Cells
    lines: list[str]
    sections: Sequence[tuple[str, Cells]] = ()
    """Further tables, each with its title."""

    def __repr__(self) -> str:
        parts = [printable(self.title), aligned(self.cells), "\n".join(map(printable, self.lines))]
        parts += [f"{printable(title)}\n{aligned(cells)}" for title, cells in self.sections]
        return "\n\n".join(filter(None, parts))

    def html(self) -> str:
        def titled(title: str, cells: Cells) -> str:
            return f"<p><b>{escape(title)}</b></p>{html_table(cells)}"

        lines = "<br>".join(escape(line).replace("   ", " &emsp; ") for line in self.lines)
        sections = "".join(titled(*section) for section in self.sections)
        return f"<div>{titled(self.title, self.cells)}<p>{lines}</p>{sections}</div>"

    _repr_html_ = html


def plain(value: Any) -> Any:
    """Values that strict JSON can hold. NaN and infinity become None."""
    if isinstance(value, pa.Table):
        value = dict(zip(value.column_names, map(python_values, value.columns), strict=True))
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if hasattr(value, "to_dict"):
        return plain(value.to_dict())
    return value if value is None or isinstance(value, str | int) else str(value)
