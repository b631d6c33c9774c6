"""Rows as windows need them: read from a block, and then joined, cut and put in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ... import machine
from ...backends import Backend
from ...columns import Array, Block, Column, Numbers, either, ticks_of
from ...design.frame import ModelFrame
from ...design.terms import term_label
from ...errors import DataError
from ...formula.nodes import name
from ...passes.sampling import column_at
from ...statistics.checks import out_of_range
from .plan import Plan

_LEAST_VALUE, _MOST_VALUE = 1e-140, 1.001e130
_ROWS_FOR_THREADS = 1 << 17


@dataclass
class Rows:
    columns: list[Numbers]
    """Each term after the constant, and then the target."""
    status: Array
    weights: Array | None
    counts: Array | None
    times: Array | None
    """int64 or float64."""
    codes: Array | None = None
    places: Array | None = None
    """Where each row's results go, or -1 for a row that is only history. None for its position."""

    def __len__(self) -> int:
        return len(self.status)

    def __getitem__(self, chosen: Array | slice) -> "Rows":
        return self._rebuilt([None if a is None else a[chosen] for a in self._arrays()])

    def take(self, order: Array, backend: Backend) -> "Rows":
        """In another order, with the places that they had."""
        threads = _threads_for(len(order), backend)
        arrays = machine.in_parallel(
            lambda array: None if array is None else array[order], self._arrays(), threads
        )
        return self._rebuilt([*arrays[:-1], order if self.places is None else arrays[-1]])

    @classmethod
    def joined(cls, parts: Sequence["Rows"], xp: Any) -> "Rows":
        columns = [_joined(same, xp) for same in zip(*(p.columns for p in parts), strict=True)]
        others = zip(*(part._arrays()[len(columns) :] for part in parts), strict=True)
        return cls(columns, *(None if a[0] is None else xp.concatenate(a) for a in others))

    def _arrays(self) -> list[Array | None]:
        others = (self.status, self.weights, self.counts, self.times, self.codes, self.places)
        return [*(column.values for column in self.columns), *others]

    def _rebuilt(self, arrays: Sequence[Array]) -> "Rows":
        columns = [Numbers(a, None, c.ticks) for a, c in zip(arrays, self.columns, strict=False)]
        return Rows(columns, *arrays[len(columns) :])


def _threads_for(rows: int, backend: Backend) -> int:
    return min(backend.threads, backend.sizes.threads_for_arrays) if rows > _ROWS_FOR_THREADS else 1


def _joined(parts: Sequence[Numbers], xp: Any) -> Numbers:
    """A column may be stored differently from block to block. Integers keep all their digits."""
    ticks, arrays = max(part.ticks for part in parts), [part.values for part in parts]
    if any(part.ticks != ticks for part in parts):
        if any(array.dtype.kind == "f" for array in arrays):
            return Numbers(xp.concatenate([part.values / part.ticks for part in parts]))
        arrays = [part.values.astype(np.int64) * (ticks // part.ticks) for part in parts]
    return Numbers(xp.concatenate(arrays), None, ticks)


class Piece(NamedTuple):
    """A block, read."""

    rows: Rows
    keys: list[tuple[Column, pa.DataType]]
    placed: Array | None
    """Which rows are in a series: those that `where` selects, and that have a time. None if all."""
    lacks_terms: Array | None
    kept: dict[str, Any]
    place: Callable[[int], str]


def read(plan: Plan, block: Block, backend: Backend) -> Piece:
    frame, xp = ModelFrame(block, plan.selection, backend), backend.xp
    columns = [
        column for read in map(frame.read, (plan.predictors, plan.target)) for column in read
    ]
    columns = [single for column in columns for single in _singles(column)]
    (times, undated), keys = _times(plan, frame), frame.keys(plan.selection.by)
    _screen(plan, frame, columns)
    columns = [_untyped_if_null(column, xp) for column in columns]
    lacks_terms = reduce(either, [column.missing for column in columns[:-1]], None)
    unplaced = either(undated, None if frame.selected is None else ~frame.selected)
    groups = {key: column_at(frame, key, xp.arange(block.rows)) for key in plan.computed_keep}
    return Piece(
        Rows(columns, frame.status, frame.weights, frame.counts, times),
        keys,
        None if unplaced is None else ~unplaced,
        lacks_terms,
        block.verbatim | groups,
        block.place,
    )


def _singles(column: Numbers) -> list[Numbers]:
    if column.values.ndim == 1:
        return [column]
    return [replace(column, values=column.values[:, j]) for j in range(column.width)]


def _untyped_if_null(column: Numbers, xp: Any) -> Numbers:
    """A block of nulls must not make floats of the integers in the blocks that it joins."""
    values = column.values
    is_suspect = values.dtype.kind == "f" and np.isnan(float(values[0]))
    if is_suspect and bool((gaps := xp.isnan(values)).all()):
        return Numbers(xp.zeros(len(values), bool), gaps)
    return column


def _times(plan: Plan, frame: ModelFrame) -> tuple[Array | None, Array | None]:
    """In the units of the column's field; and which rows have none, if any."""
    if plan.order is None:
        return None, None
    node, kind = name(str(plan.options.order)), plan.order.type
    column = frame.evaluator.column(node)
    assert isinstance(column, Numbers)
    values, gaps = column.values, column.missing
    if values.dtype.kind == "f" or column.has_infinite or gaps is not None:
        frame.labels(node)
        gaps = frame.evaluator.gaps(column)
        gaps = gaps if bool(gaps.any()) else None
        values = values if gaps is None else frame.xp.where(gaps, 0, values)
    if plan.order.kind != "time" and not pa.types.is_integer(kind):
        return values.astype(np.float64, copy=False), gaps
    ticks = column.ticks if column.time is None else ticks_of(kind)
    if values.dtype.kind == "f" or column.ticks > ticks:  # A stream's types are its first piece's.
        whole = values // (unit := column.ticks // ticks)
        if bool((is_finer := whole * unit != values).any()):
            raise DataError(
                f"Column {node.label!r} began as {kind}, which cannot hold its value at "
                f"{frame.block.place(int(is_finer.argmax()))}. Give every piece the same type."
            )
        values = whole
    values = values.astype(np.int64, copy=False)
    if kind == pa.uint64():  # Only their order and their distances matter.
        return values ^ np.int64(-(2**63)), gaps
    return values * (ticks // column.ticks) if ticks > column.ticks else values, gaps


def _screen(plan: Plan, frame: ModelFrame, columns: Sequence[Numbers]) -> None:
    """Settle each row's status, and refuse what `ols` would."""
    xp, backend, weights = frame.xp, frame.backend, frame.weights
    labels = [repr(term_label(term)) for term in (*plan.predictors.terms, *plan.target.terms)]
    pairs = zip([*labels, "the weights"], [*(c.values for c in columns), weights], strict=True)
    floats = [(label, a) for label, a in pairs if a is not None and a.dtype.kind == "f"]

    def length(values: Array) -> float:
        with np.errstate(all="ignore"):
            return float(xp.sqrt(xp.einsum("i,i", values, values)))

    sizes = machine.in_parallel(length, [a for _, a in floats], _threads_for(frame.count, backend))
    if not np.isfinite(sizes).all():
        zeros = xp.zeros((1, 1 + len(columns)))
        result = backend.linear_predictor(columns, frame.count, zeros, zeros[None], None)
        frame.screen(columns, result[0])
    frame.dropped()
    for (label, values), size in zip(floats, sizes, strict=True):
        if not _LEAST_VALUE < size < _MOST_VALUE:
            size = float(xp.where(frame.usable(), abs(values), 0).max())
            if size and not _LEAST_VALUE < size < _MOST_VALUE:
                raise out_of_range(label, size < 1)
