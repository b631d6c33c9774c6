"""Sparse matrices: by compressed rows in a block, and as lists of entries in Arrow."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow as pa

Array = Any
_WIDTH = "entry of a sparse row of "


@dataclass(eq=False)
class Sparse:
    """On the host or the device. Each row's columns ascend, and none is repeated."""

    starts: Array
    """int64, from 0: where each row's entries begin, and where the last one's end."""
    columns: Array
    """int32."""
    values: Array | None
    """float64. None if all are 1, which spares kernels two thirds of their reading."""
    width: int

    ndim, dtype = 2, np.dtype(np.float64)

    @classmethod
    def of_slots(cls, columns: Array, values: Array | None, width: int) -> "Sparse":
        """From arrays by row and slot. A negative column is no entry."""
        xp, (rows, slots) = _module(columns), columns.shape
        flat = None if values is None else values.ravel()
        whole = cls(slots * xp.arange(rows + 1), columns.ravel(), flat, width)
        return whole._only(whole.columns >= 0) if rows and int(columns.min()) < 0 else whole

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def nbytes(self) -> int:
        return sum(a.nbytes for a in (self.starts, self.columns, self.values) if a is not None)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: Any) -> Any:
        """Some rows; or, after `:,` a range of columns, or one column as a dense array."""
        if not isinstance(index, tuple):
            return self._between(index) if isinstance(index, slice) else self._rows(index)
        if not isinstance(part := index[1], slice):
            one = self._transposed._between(slice(part, part + 1))
            return one.dense()[0]
        if part.indices(self.width)[:2] == (0, self.width):
            return self
        kept = self._only((self.columns >= part.start) & (self.columns < part.stop))
        return replace(kept, columns=kept.columns - part.start, width=part.stop - part.start)

    def owners(self) -> Array:
        """The row of each entry."""
        xp, count = _module(self.starts), len(self.columns)
        return xp.bincount(self.starts[1:], minlength=count + 1)[:count].cumsum()

    def dense(self) -> Array:
        out = _module(self.starts).zeros(self.shape)
        if len(self.columns):
            out[self.owners(), self.columns] = 1.0 if self.values is None else self.values
        return out

    def rows_with(self, entries: Array) -> Array:
        """Whether each row has any of these."""
        return _module(self.starts).diff(self._only(entries).starts) > 0

    def faults(self) -> Array | None:
        """By row: NaN if it holds one, infinity if it holds that, and else 0. None if all are 0."""
        xp = _module(self.starts)
        if self.values is None or bool(xp.isfinite(self.values).all()):
            return None
        infinite = xp.where(self.rows_with(xp.isinf(self.values)), np.inf, 0.0)
        return xp.where(self.rows_with(xp.isnan(self.values)), np.nan, infinite)

    def chosen(self, is_kept: Array, to_device: Callable[[Array], Array]) -> "Sparse":
        """Some columns, given whether to keep each, on the host."""
        places = to_device(np.where(is_kept, is_kept.cumsum() - 1, -1).astype(np.int32))
        moved = replace(self, columns=places.take(self.columns), width=int(is_kept.sum()))
        return moved._only(moved.columns >= 0)

    def transposed(self, cells: Array | None = None, count: int = 0) -> "Sparse":
        """A row for each column; or for each of `count` cells, given that of each entry."""
        xp = _module(self.starts)
        cells, count = (self.columns, self.width) if cells is None else (cells, count)
        order = xp.argsort(cells, kind="stable")
        starts = xp.searchsorted(cells[order], xp.arange(count + 1))
        values = None if self.values is None else self.values[order]
        return Sparse(starts, self.owners()[order].astype(np.int32), values, len(self))

    @cached_property
    def _transposed(self) -> "Sparse":
        return self.transposed()

    def _between(self, rows: slice) -> "Sparse":
        first, stop, _ = rows.indices(len(self))
        starts = self.starts[first : stop + 1]
        return self._of(starts - starts[0], slice(int(starts[0]), int(starts[-1])))

    def _rows(self, positions: Array) -> "Sparse":
        firsts, starts = self.starts[positions], self.starts[positions + 1]
        starts = _from_zero(starts - firsts)
        xp, count = _module(starts), int(starts[-1])
        owners = xp.bincount(starts, minlength=count + 1)[:count].cumsum() - 1
        return self._of(starts, (firsts - starts[:-1]).take(owners) + xp.arange(count))

    def _only(self, entries: Array) -> "Sparse":
        return self._of(_from_zero(entries).take(self.starts), entries)

    def _of(self, starts: Array, entries: Any) -> "Sparse":
        values = None if self.values is None else self.values[entries]
        return Sparse(starts, self.columns[entries], values, self.width)


def _module(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["cupy"]


def _from_zero(counts: Array) -> Array:
    totals = _module(counts).zeros(len(counts) + 1, np.int64)
    totals[1:] = counts.cumsum()
    return totals


def side_by_side(matrices: Sequence[Sparse]) -> Sparse:
    return reduce(_joined, matrices)


def _joined(left: Sparse, right: Sparse) -> Sparse:
    xp, count = _module(left.starts), len(left.columns) + len(right.columns)
    columns = xp.empty(count, np.int32)
    values = None if left.values is None and right.values is None else xp.ones(count)
    for part, before, shift in ((left, right.starts, 0), (right, left.starts[1:], left.width)):
        places = xp.arange(len(part.columns)) + before.take(part.owners())
        columns[places] = part.columns + shift
        if values is not None and part.values is not None:
            values[places] = part.values
    return Sparse(left.starts + right.starts, columns, values, left.width + right.width)


def as_lists(parts: Sequence[pa.Array], width: int) -> pa.Array:
    """The form in which sources hold a matrix, so that Arrow slices, joins and spools it."""
    starts, columns, values = parts
    entries = pa.StructArray.from_arrays([columns, values], ["column", "value"])
    kind = pa.large_list(pa.field(f"{_WIDTH}{width}", entries.type))
    buffers = [None, starts.buffers()[1]]
    return pa.Array.from_buffers(kind, len(starts) - 1, buffers, children=[entries])


def width_in(kind: pa.DataType) -> int | None:
    """If it is the type of `as_lists`."""
    if pa.types.is_large_list(kind) and kind.value_field.name.startswith(_WIDTH):
        return int(kind.value_field.name.removeprefix(_WIDTH))
    return None
