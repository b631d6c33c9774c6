"""What `describe` returns, and how it is shown."""

import shutil
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ..sparse import width_in
from ..text import (
    Cells,
    aligned,
    count_text,
    escape,
    html_table,
    number_text,
    panels,
    plain,
    printable,
    python_values,
    table_cells,
    time_text,
)

END_ROWS, MOST_DISTINCT = 5, 10_000
_MOST_SHOWN, _MOST_LISTED, _MOST_DAYS, _NARROWEST = 12, 200, 1e12, 40


@dataclass(frozen=True, repr=False)
class Description:
    shape: tuple[int, int]
    head: pa.Table
    tail: pa.Table
    columns: pa.Table
    """A row for each: column, type, missing, infinite, distinct, mean, std, min and max.

    Times count in days since 1970. `distinct` is for labels, and stops counting at 10,001.
    """
    correlations: pa.Table
    notes: tuple[str, ...] = ()
    """What in a CSV file a fit would refuse or warn of, such as a word among numbers."""

    @property
    def n(self) -> int:
        return self.shape[0]

    def table(self) -> pa.Table:
        return self.columns

    def corr(self) -> pa.Table:
        """Pearson's correlations, each over the rows in which both columns are finite."""
        return self.correlations

    def to_dict(self) -> dict[str, Any]:
        tables = {
            "columns": self.columns,
            "head": _readable(self.head),
            "tail": _readable(self.tail),
            "corr": self.correlations,
        }
        return dict(plain({"n": self.n, "shape": self.shape, **tables, "notes": self.notes}))

    def _sections(self) -> list[tuple[str, Cells]]:
        some = list(range(min(self.head.num_columns, _MOST_SHOWN)))
        head, tail = (_readable(end.select(some)) for end in (self.head, self.tail))
        rows, later = table_cells(head, END_ROWS), min(END_ROWS, self.n - head.num_rows)
        if self.n > 2 * END_ROWS:
            rows.append(["..."] * len(some))
        rows += table_cells(tail, END_ROWS)[1:][END_ROWS - later :]
        summary = [["column", "type", "missing", "distinct", "mean", "std", "min", "max"]]
        summary += [_summary_row(row) for row in self.columns[:_MOST_LISTED].to_pylist()]
        sections: list[tuple[str, Cells]] = [
            (f"{self.shape[0]:,} rows, {self.shape[1]:,} columns", rows),
            ("Columns" + _first_of(self.columns.num_rows, _MOST_LISTED), summary),
        ]
        shown = self.correlations.select(
            range(min(self.correlations.num_columns, _MOST_SHOWN + 1))
        )[:_MOST_SHOWN]
        matrix = [
            [v if isinstance(v, str) else f"{v:.3f}" for v in row]
            for row in zip(*(c.to_pylist() for c in shown.columns), strict=True)
        ]
        title = "Correlations" + _first_of(self.correlations.num_rows, _MOST_SHOWN)
        if len(matrix) > 1:
            sections.append((title, [["", *shown.column_names[1:]], *matrix]))
        return sections

    def __repr__(self) -> str:
        width = max(shutil.get_terminal_size().columns, _NARROWEST)
        (title, rows), *others = self._sections()
        first, *_ = panels(rows, width, labels=0) or [rows]
        title += _first_of(self.head.num_columns, len(first[0]))
        parts = [f"{title}\n{aligned(first)}"]
        for title, cells in others:
            parts.append(f"{title}\n" + "\n\n".join(map(aligned, panels(cells, width))))
        if self.notes:  # A terminal wraps prose by itself.
            parts.append("\n".join(["Notes", *map(printable, self.notes)]))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        parts = [f"<p><b>{title}</b></p>{html_table(cells)}" for title, cells in self._sections()]
        return "".join([*parts, *(f"<p>{escape(note)}</p>" for note in self.notes)])


def _first_of(count: int, shown: int) -> str:
    return f" (the first {shown})" if count > shown else ""


def _summary_row(row: dict[str, Any]) -> list[str]:
    def shown(statistic: str) -> str:
        value, is_time = row[statistic], row["type"].startswith(("date", "timestamp"))
        if is_time and statistic != "std" and abs(value) < _MOST_DAYS:
            return time_text(round(value * 86_400), "s")
        return "" if np.isnan(value) else number_text(value)

    missing, distinct = count_text(row["missing"]), ""
    if row["infinite"]:
        missing += f" (+{row['infinite']:,} infinite)"
    if (count := row["distinct"]) is not None:
        distinct = f">{MOST_DISTINCT:,}" if count > MOST_DISTINCT else count_text(count)
    statistics = map(shown, ("mean", "std", "min", "max"))
    return [row["column"], row["type"], missing, distinct, *statistics]


def _readable(table: pa.Table) -> pa.Table:
    """With text for each column that Python's objects cannot hold."""
    for position, column in enumerate(table.columns):
        if width_in(column.type) is not None:
            texts = pa.array(map(_entries_text, column.to_pylist()), pa.string())
            table = table.set_column(position, table.column_names[position], texts)
        try:
            column.to_pylist()
        except (OverflowError, ValueError):
            texts = pa.array(python_values(column), pa.string())
            table = table.set_column(position, table.column_names[position], texts)
    return table


def _entries_text(row: list[dict[str, Any]]) -> str:
    return "{" + ", ".join(f"{e['column']}: {number_text(e['value'])}" for e in row) + "}"
