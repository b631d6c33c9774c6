"""A first look at data: its shape, ends, types, gaps, ranges and correlations, in one pass."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from .backends import Backend, Grams, WeightedColumns
from .backends.packing import packing
from .columns import Array, Block, Labels, Numbers, to_arrow
from .design.frame import ModelFrame
from .design.selection import Selection
from .errors import LimitError
from .formula.nodes import Node, name
from .passes.job import Job, Needs, run
from .passes.resources import Resources
from .results.description import END_ROWS, MOST_DISTINCT, Description
from .results.tables import correlation_table, table_of
from .sources import Uses
from .text import python_values

__all__ = ["Description", "describe"]

_MOST_NUMERIC = 4000


@dataclass
class _Pairs:
    """For columns i and j, over the rows that have both: the count, and i's mean and scatter."""

    n: Array
    centre: Array
    """By column. Means are kept as offsets from it, for their precision."""
    mean: Array
    scatter: Array
    cross: Array

    @classmethod
    def of(cls, columns: list[Numbers], rows: int, backend: Backend) -> tuple["_Pairs", Array]:
        """Also returns, by column, the counts of infinite values and the least and greatest."""
        xp, width = backend.xp, len(columns)
        values = backend.widen(columns, rows, xp.zeros(width + 1))[1:]
        for j, column in enumerate(columns):
            if column.missing is not None:
                values[j] = xp.where(column.missing, np.nan, values[j])
        present = xp.isfinite(values)
        centre = xp.where(
            present.any(axis=1), values[xp.arange(width), present.argmax(axis=1)], 0.0
        )
        is_whole = bool(present.all())
        lows, highs = (
            values if is_whole else xp.where(xp.isnan(values), end, values)
            for end in (np.inf, -np.inf)
        )
        extremes = xp.stack(
            [xp.isinf(values).sum(axis=1) * 1.0, lows.min(axis=1), highs.max(axis=1)]
        )
        values = backend.widen(columns, rows, xp.concatenate([xp.zeros(1), centre]))[1:]
        if is_whole:
            gram = _gram(values, backend)
            n, sums, squares = (
                np.broadcast_to(a, (width, width))
                for a in (gram[0, 0], gram[1:, :1], np.diag(gram)[1:, None])
            )
        else:
            values = xp.where(present, values, 0.0)
            gram = _gram(xp.concatenate([values, values * values, present * 1.0]), backend)
            sums, squares, n = np.split(gram[1:, 1 + 2 * width :], 3)
        mean = sums / np.maximum(n, 1)
        cross = gram[1 : width + 1, 1 : width + 1] - mean * sums.T
        return cls(n, backend.to_host(centre), mean, squares - mean * sums, cross), backend.to_host(
            extremes
        )

    def __add__(self, other: "_Pairs") -> "_Pairs":
        centre = np.where(np.diag(self.n) > 0, self.centre, other.centre)
        gap = (other.centre - centre)[:, None] + other.mean - self.mean
        share = other.n / np.maximum(self.n + other.n, 1)
        scatter = self.scatter + other.scatter + gap * gap * self.n * share
        cross = self.cross + other.cross + gap * gap.T * self.n * share
        return _Pairs(self.n + other.n, centre, self.mean + gap * share, scatter, cross)


def _gram(values: Array, backend: Backend) -> Array:
    xp, shape, steps = backend.xp, packing(len(values) + 1, 0), np.arange(len(values) + 1)
    total, sample = (
        xp.zeros((2, shape.length)),
        WeightedColumns([Numbers(values.T)], xp.zeros(values.shape[1], np.uint8)),
    )
    origin = xp.eye(1, shape.width)
    backend.add_grams(sample, None, Grams(shape, total[None], origin, 0 * origin))
    return backend.to_host(total[0])[shape.position(steps[:, None], steps)]


@dataclass
class _Glance:
    """What one block shows."""

    rows: int
    ends: tuple[pa.Table, pa.Table]
    nulls: dict[str, int]
    labels: dict[str, set[Any]]
    pairs: _Pairs | None
    extremes: Array | None


@dataclass(frozen=True)
class _Look:
    numeric: Sequence[Node]

    def __call__(self, block: Block, backend: Backend) -> _Glance:
        evaluator, pairs, extremes = ModelFrame(block, Selection(), backend).evaluator, None, None
        if self.numeric:
            columns = [evaluator.column(node) for node in self.numeric]
            numbers = [
                c if isinstance(c, Numbers) else Numbers(backend.xp.full(block.rows, np.nan))
                for c in columns
            ]
            with np.errstate(all="ignore"):
                pairs, extremes = _Pairs.of(numbers, block.rows, backend)
        labelled = {n: c for n, c in block.columns.items() if isinstance(c, Labels)}
        nulls = {n: int(evaluator.gaps(c).sum()) for n, c in labelled.items()}
        nulls.update({n: a.null_count for n, a in block.verbatim.items() if n not in block.columns})
        labels = {n: _distinct(block.stored[n]) for n in labelled}
        ends = (
            _rows_at(block, backend, slice(END_ROWS)),
            _rows_at(block, backend, slice(-END_ROWS, None)),
        )
        return _Glance(block.rows, ends, nulls, labels, pairs, extremes)


def _distinct(labels: pa.Array) -> set[Any]:
    return set(python_values(labels.drop_null().unique()[: MOST_DISTINCT + 1])) - {None}


def _rows_at(block: Block, backend: Backend, part: slice) -> pa.Table:
    arrays = [to_arrow(backend.to_host(a[part])) for a in block.verbatim.values()]
    plain_arrays = [a.dictionary_decode() if pa.types.is_dictionary(a.type) else a for a in arrays]
    return pa.table(plain_arrays, list(block.verbatim))


def _numeric_columns(job: Job) -> list[Node]:
    nodes = []
    for column, field in job.schema.items():
        if field.kind in ("number", "time", "boolean"):
            indexed = [Node("index", (name(column),), j) for j in range(field.width or 0)]
            nodes += indexed if field.width is not None else [name(column)]
    if len(nodes) > _MOST_NUMERIC:
        raise LimitError(
            f"describe takes up to {_MOST_NUMERIC:,} numeric columns, not {len(nodes):,}."
        )
    return nodes


def _describe(job: Job) -> Description:
    numeric, schema = _numeric_columns(job), job.schema
    read = [column for column in schema if schema[column].kind != "other"]
    job.reads(Needs.of(schema, read, list(schema)))
    empty = pa.table([pa.nulls(0, field.type) for field in schema.values()], list(schema))
    total, heads, tails = None, list[pa.Table](), deque[pa.Table](maxlen=END_ROWS)
    for glance in job.map(_Look(numeric), "Describing"):
        heads += [glance.ends[0]] * (len(heads) < END_ROWS)
        tails.append(glance.ends[1])
        total = glance if total is None else _combined(total, glance)
    head, tail = (
        pa.concat_tables(list(ends) or [empty], promote_options="permissive")
        for ends in (heads, tails)
    )
    columns, correlations = _tables(total, numeric, job)
    return Description(
        (total.rows if total else 0, columns.num_rows),
        head[:END_ROWS],
        tail[-END_ROWS:],
        columns,
        correlations,
    )


def _combined(total: _Glance, glance: _Glance) -> _Glance:
    total.rows += glance.rows
    for column, count in glance.nulls.items():
        total.nulls[column] = total.nulls.get(column, 0) + count
    for column, labels in glance.labels.items():
        if len(known := total.labels.setdefault(column, set())) <= MOST_DISTINCT:
            known |= labels
    if total.pairs and glance.pairs and total.extremes is not None and glance.extremes is not None:
        with np.errstate(all="ignore"):
            total.pairs += glance.pairs
        both = zip((np.add, np.minimum, np.maximum), total.extremes, glance.extremes, strict=True)
        total.extremes = np.array([combine(a, b) for combine, a, b in both])
    return total


def _tables(total: _Glance | None, numeric: list[Node], job: Job) -> tuple[pa.Table, pa.Table]:
    position = {node.label: j for j, node in enumerate(numeric)}
    owners = [
        (c, c if f.width is None else f"{c}[{j}]")
        for c, f in job.schema.items()
        for j in range(f.width or 1)
    ]
    values, matrix = np.full((6, len(numeric) + 1), np.nan), np.full((len(numeric),) * 2, np.nan)
    if total and (pairs := total.pairs) and total.extremes is not None:
        n, (infinite, lowest, highest) = np.diag(pairs.n), total.extremes
        with np.errstate(all="ignore"):
            spread = np.sqrt(np.maximum(np.diag(pairs.scatter), 0) / np.where(n > 1, n - 1, np.nan))
            mean = np.where(n > 0, pairs.centre + np.diag(pairs.mean), np.nan)
            roots = np.sqrt(np.where(pairs.scatter > 0, pairs.scatter, np.nan))
            matrix = pairs.cross / (roots * roots.T)
        values[:, :-1] = [
            total.rows - n - infinite,
            infinite,
            mean,
            spread,
            *np.where(n + infinite > 0, [lowest, highest], np.nan),
        ]
    missing, infinite, *statistics = values[:, [position.get(label, -1) for _, label in owners]]
    nulls = np.array([total.nulls.get(column, 0) if total else 0 for column, _ in owners], float)
    distinct = np.array(
        [
            min(len(total.labels[c]), MOST_DISTINCT + 1) if total and c in total.labels else -1
            for c, _ in owners
        ],
        int,
    )
    columns = {
        "column": [label for _, label in owners],
        "type": [str(job.schema[column].type) for column, _ in owners],
        "missing": np.where(np.isnan(missing), nulls, missing).astype(int),
        "infinite": np.nan_to_num(infinite).astype(int),
        "distinct": to_arrow(distinct, distinct < 0),
        **dict(zip(("mean", "std", "min", "max"), statistics, strict=True)),
    }
    shown = [j for j, node in enumerate(numeric) if job.schema[node.names()[0]].role != "row label"]
    return table_of(columns), correlation_table(
        [numeric[j].label for j in shown], matrix[np.ix_(shown, shown)]
    )


def describe(
    data: Any,
    *,
    backend: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
    client: Any = None,
) -> Description:
    """The shape, first and last rows, types, gaps, means, spreads, ranges and correlations.

    No value is refused. A CSV column that a fit would refuse is shown as text, with a note.
    """
    notes: dict[str, str] = {}
    resources = Resources(backend, threads, progress, client, memory)
    found = run(data, Uses(), resources, _describe, notes)
    return replace(found, notes=tuple(notes[column] for column in sorted(notes)))
