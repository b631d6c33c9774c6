"""What absorbed effects use of `scipy.sparse`, with every sum in a fixed order.

cuSPARSE does not promise one. Here each is a sum along a row, so a transpose is a sorted copy.
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from operator import add
from typing import Any, NamedTuple

import cupy
import numpy as np

from ...columns import Array
from .launching import blocks_for, dense, launch

# A thread adds up a row, so longer ones are cut into pieces.
_LONGEST_ROW = 256
_PRODUCTS_AT_ONCE = 1 << 26

Shape = tuple[int, int]


class Entries(NamedTuple):
    data: Array
    row: Array
    col: Array
    shape: Shape

    def only(self, chosen: Array) -> "Entries":
        places = cupy.flatnonzero(chosen)
        return Entries(*(part.take(places) for part in self[:3]), self.shape)  # type: ignore[call-arg]

    def summed(self) -> "CsrMatrix":
        """Entries in one place are added in their order."""
        rows, width = self.shape
        if not len(self.data):
            return CsrMatrix((self.data, self.col, cupy.zeros(rows + 1, np.int64)), self.shape)
        cells = self.row.astype(np.int64) * width + self.col
        order = cupy.argsort(cells)  # CuPy's sort is stable.
        cells, is_first = cells.take(order), cupy.ones(len(cells) + 1, bool)
        is_first[1:-1] = cells[1:] != cells[:-1]
        starts = cupy.flatnonzero(is_first)
        runs = CsrMatrix((None, order, starts), (len(starts) - 1, len(order)))
        cells = cells.take(starts[:-1])
        indptr = cupy.searchsorted(cells, cupy.arange(rows + 1) * width)
        return CsrMatrix((runs @ self.data, cells % width, indptr), self.shape)


class CsrMatrix:
    """A matrix by compressed rows. With no `data`, every entry is 1."""

    def __init__(self, parts: tuple[Array, Array, Array], shape: Shape) -> None:
        self.data, self.indices = dense(parts[0]), dense(parts[1], np.int32)
        self.indptr, self.shape = dense(parts[2], np.int64), shape

    @property
    def nnz(self) -> int:
        return len(self.indices)

    @cached_property
    def T(self) -> "CsrMatrix":
        data, row, col, shape = self.tocoo()
        return Entries(data, col, row, (shape[1], shape[0])).summed()

    def tocsr(self) -> "CsrMatrix":
        return self

    def tocoo(self) -> Entries:
        return Entries(self.data, _owners(self.indptr, self.nnz), self.indices, self.shape)

    def toarray(self) -> Array:
        table, entries = cupy.zeros(self.shape), self.tocoo()
        table[entries.row, entries.col] = entries.data
        return table

    def diagonal(self) -> Array:
        ones = self.tocoo().row == self.indices
        return self._with(cupy.where(ones, self.data, 0.0)).sum(axis=1)

    def sum(self, axis: int) -> Array:
        return (self if axis else self.T) @ cupy.ones(self.shape[axis])

    def resize(self, shape: Shape) -> None:
        """It may only grow."""
        more = cupy.full(shape[0] - self.shape[0], self.nnz, np.int64)
        parts = (self.data, self.indices, cupy.concatenate([self.indptr, more]))
        self.__dict__ = vars(CsrMatrix(parts, shape))

    def __getitem__(self, index: tuple[slice, slice]) -> "CsrMatrix":
        """Only `[:, ::step]`."""
        step = index[1].step
        data, row, col, (rows, width) = self.tocoo().only(self.indices % step == 0)
        return Entries(data, row, col // step, (rows, blocks_for(width, step))).summed()

    def __neg__(self) -> "CsrMatrix":
        return self._with(-self.data)

    def __add__(self, other: "CsrMatrix") -> "CsrMatrix":
        if not (self.nnz and other.nnz):
            return self if self.nnz else other
        return _joined([self.tocoo(), other.tocoo()], self.shape)

    def __sub__(self, other: "CsrMatrix") -> "CsrMatrix":
        return self + -other

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, CsrMatrix):
            return self._times_sparse(other)
        out = cupy.zeros((self.shape[0], *other.shape[1:]))
        self.add_product(dense(other), out)
        return out

    def add_product(self, values: Array, out: Array) -> None:
        if self._cut is None:
            self.add_rows(0, self.shape[0], values, out)
        else:
            pieces, joins = self._cut
            joins.add_product(pieces @ values, out)

    def add_rows(self, first: int, stop: int, values: Array, out: Array) -> None:
        """Of the product. `out` may be `values`, if these rows read none of each other."""
        width = out.shape[1] if out.ndim > 1 else 1
        args = (self.indptr, self.indices, self.data, first, stop, width, values, out)
        launch(("add_row_products", "graphs"), blocks_for((stop - first) * width), *args)

    @cached_property
    def _cut(self) -> tuple["CsrMatrix", "CsrMatrix"] | None:
        """Pieces of the rows, and the matrix that adds them up."""
        if self.nnz <= _LONGEST_ROW or int(cupy.diff(self.indptr).max()) <= _LONGEST_ROW:
            return None
        cuts = cupy.arange(0, self.nnz, _LONGEST_ROW)
        starts = cupy.unique(cupy.concatenate([self.indptr, cuts]))
        count = len(starts) - 1
        joins = (None, cupy.arange(count), cupy.searchsorted(starts, self.indptr))
        pieces = CsrMatrix((self.data, self.indices, starts), (count, self.shape[1]))
        return pieces, CsrMatrix(joins, (self.shape[0], count))

    def _with(self, data: Array) -> "CsrMatrix":
        return CsrMatrix((data, self.indices, self.indptr), self.shape)

    def _times_sparse(self, other: "CsrMatrix") -> "CsrMatrix":
        """Each entry here meets a row of `other`, and their products are sorted and summed."""
        data, row, col, _ = self.tocoo()
        starts, shape = cupy.zeros(self.nnz + 1, np.int64), (self.shape[0], other.shape[1])
        starts[1:] = cupy.diff(other.indptr).take(col).cumsum()
        marks = cupy.arange(0, int(starts[-1]), _PRODUCTS_AT_ONCE)

        def part(first: int, stop: int) -> CsrMatrix:
            own = starts[first : stop + 1] - starts[first]
            owners = _owners(own, count := int(own[-1]))
            offsets = other.indptr.take(col[first:stop]) - own[:-1]
            theirs, mine = offsets.take(owners) + cupy.arange(count), owners + first
            products = data.take(mine) * other.data.take(theirs)
            return Entries(products, row.take(mine), other.indices.take(theirs), shape).summed()

        edges = pairwise([*cupy.searchsorted(starts, marks).tolist(), self.nnz])
        return reduce(add, (part(*span) for span in edges), csr_array(shape))


def _owners(starts: Array, count: int) -> Array:
    return cupy.searchsorted(starts[1:], cupy.arange(count), "right")


def _joined(parts: Sequence[Entries], shape: Shape) -> CsrMatrix:
    data, row, col = (cupy.concatenate([part[field] for part in parts]) for field in range(3))
    return Entries(data, row, col, shape).summed()


def csr_array(given: Any, shape: Any = None) -> CsrMatrix:
    """From `CsrMatrix`, a table, a shape, or data and its two coordinates."""
    if isinstance(given, CsrMatrix):
        return given._with(given.data)
    if isinstance(given, cupy.ndarray):
        row, col = cupy.nonzero(given)
        starts = cupy.searchsorted(row, cupy.arange(len(given) + 1))
        return CsrMatrix((given[row, col], col, starts), given.shape)
    if shape is None:
        return Entries(cupy.zeros(0), *cupy.zeros((2, 0), np.int64), given).summed()  # type: ignore[call-arg]
    return Entries(given[0], *given[1], shape).summed()  # type: ignore[call-arg]


# Products by columns take a transposed copy anyway.
csc_array = csr_array


def diags_array(values: Array, format: str = "csr") -> CsrMatrix:
    places = cupy.arange(len(values) + 1)
    return CsrMatrix((values, places[:-1], places), (len(values), len(values)))


def triu(matrix: CsrMatrix, k: int, format: str) -> CsrMatrix:
    entries = matrix.tocoo()
    data, row, col, shape = entries.only(entries.col >= entries.row + k)
    return CsrMatrix((data, col, cupy.searchsorted(row, cupy.arange(shape[0] + 1))), shape)


def hstack(matrices: Sequence[CsrMatrix], format: str) -> CsrMatrix:
    *lefts, width = accumulate((matrix.shape[1] for matrix in matrices), initial=0)
    pairs = zip(map(CsrMatrix.tocoo, matrices), lefts, strict=True)
    parts = [entries._replace(col=entries.col + left) for entries, left in pairs]
    return _joined(parts, (matrices[0].shape[0], width))
