"""A first look at data: its shape, ends, types, gaps, ranges and correlations, in one pass."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from .backends import Backend
from .columns import Block, Labels, Numbers, to_arrow
from .design.frame import ModelFrame
from .design.selection import Selection
from .errors import LimitError
from .formula.nodes import Node, name
from .passes.job import Job, Needs, run
from .passes.resources import Resources
from .results.description import END_ROWS, MOST_DISTINCT, Description
from .results.tables import correlation_table, table_of
from .schema import Schema
from .sources import Uses
from .statistics.descriptive.pairwise import PairwiseMoments
from .text import python_values

__all__ = ["Description", "describe"]

_MOST_NUMERIC = 4000


@dataclass
class _Glance:
    """What some rows show."""

    rows: int
    nulls: Counter[str]
    labels: dict[str, set[Any]]
    moments: PairwiseMoments | None

    def add(self, other: "_Glance") -> None:
        self.rows += other.rows
        self.nulls.update(other.nulls)
        for column, labels in other.labels.items():
            if len(known := self.labels.setdefault(column, set())) <= MOST_DISTINCT:
                known |= labels
        if self.moments and other.moments:
            with np.errstate(all="ignore"):
                self.moments += other.moments
        else:
            self.moments = self.moments or other.moments


def _look(
    numeric: Sequence[Node], block: Block, backend: Backend
) -> tuple[_Glance, pa.Table, pa.Table]:
    """With the block's first and last rows."""
    evaluator, moments = ModelFrame(block, Selection(), backend).evaluator, None
    if numeric:
        numbers = [
            column if isinstance(column, Numbers) else Numbers(backend.xp.full(block.rows, np.nan))
            for column in map(evaluator.column, numeric)
        ]
        with np.errstate(all="ignore"):
            moments = PairwiseMoments.of(numbers, block.rows, backend)
    labelled = {n: c for n, c in block.columns.items() if isinstance(c, Labels)}
    nulls = {n: int(evaluator.gaps(c).sum()) for n, c in labelled.items()}
    nulls.update({n: a.null_count for n, a in block.verbatim.items() if n not in block.columns})
    labels = {n: _distinct(block.stored[n]) for n in labelled}
    head = _rows_at(block, backend, slice(END_ROWS))
    tail = _rows_at(block, backend, slice(-END_ROWS, None))
    return _Glance(block.rows, Counter(nulls), labels, moments), head, tail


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
    total = _Glance(0, Counter(), {}, None)
    heads, tails = list[pa.Table](), deque[pa.Table](maxlen=END_ROWS)
    for glance, head, tail in job.map(partial(_look, numeric), "Describing"):
        total.add(glance)
        if len(heads) < END_ROWS:
            heads.append(head)
        tails.append(tail)
    empty = pa.table([pa.nulls(0, field.type) for field in schema.values()], list(schema))
    head, tail = (
        pa.concat_tables(list(ends) or [empty], promote_options="permissive")
        for ends in (heads, tails)
    )
    with np.errstate(all="ignore"):
        columns = _columns(total, numeric, schema)
        correlations = _correlations(total, numeric, schema)
    shape = (total.rows, columns.num_rows)
    return Description(shape, head[:END_ROWS], tail[-END_ROWS:], columns, correlations)


def _columns(total: _Glance, numeric: list[Node], schema: Schema) -> pa.Table:
    owners = [column for column, field in schema.items() for _ in range(field.width or 1)]
    labels = [
        column if field.width is None else f"{column}[{j}]"
        for column, field in schema.items()
        for j in range(field.width or 1)
    ]
    values = np.full((6, len(numeric) + 1), np.nan)  # The last stands for those not numeric.
    if total.moments:
        values[:, :-1] = total.moments.by_column(total.rows)
    position = {node.label: j for j, node in enumerate(numeric)}
    missing, infinite, *statistics = values[:, [position.get(label, -1) for label in labels]]
    nulls = np.array([total.nulls[column] for column in owners], float)
    counts = {column: min(len(seen), MOST_DISTINCT + 1) for column, seen in total.labels.items()}
    distinct = np.array([counts.get(column, -1) for column in owners], int)
    columns = {
        "column": labels,
        "type": [str(schema[column].type) for column in owners],
        "missing": np.where(np.isnan(missing), nulls, missing).astype(int),
        "infinite": np.nan_to_num(infinite).astype(int),
        "distinct": to_arrow(distinct, distinct < 0),
        **dict(zip(("mean", "std", "min", "max"), statistics, strict=True)),
    }
    return table_of(columns)


def _correlations(total: _Glance, numeric: list[Node], schema: Schema) -> pa.Table:
    moments = total.moments
    matrix = moments.correlations() if moments else np.full((len(numeric),) * 2, np.nan)
    shown = [j for j, node in enumerate(numeric) if schema[node.names()[0]].role != "row label"]
    return correlation_table([numeric[j].label for j in shown], matrix[np.ix_(shown, shown)])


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
