"""All that absorbing effects needs of the rows: sums by level, and weights by pair of levels."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from math import prod
from typing import Any

import numpy as np

from ..backends import Backend, CellSums, WeightedColumns
from ..backends.packing import padded_pairs
from ..columns import Array
from ..machine import check_fits
from ..passes.reducers import State
from .keyed import KeyedTable

Matrix = Any
"""A NumPy array, or a SciPy one that is compressed along its longer side."""
Shape = tuple[int, int]

NARROW = 64
"""An effect with so few levels is dense enough to be treated as columns."""
_MOST_DENSE_CELLS, _FEWEST_TO_COMPRESS = 1 << 23, 1 << 22
_ADVICE = "Absorb fewer effects, or raise memory=."


class PairWeights:
    """The weight of the rows that each level of one effect shares with each of another's."""

    def __init__(self) -> None:
        self._total: Matrix = None
        self._pending: list[tuple[Array, Array, Array | None]] = []
        self._waiting = self._seen = 0

    @property
    def nbytes(self) -> int:
        return 12 * (0 if self._total is None else int(self._total.size)) + 16 * self._waiting

    def add(self, first: Array, second: Array, weights: Array | None, shape: Shape) -> None:
        self._pending.append((first, second, weights))
        self._waiting, self._seen = self._waiting + len(first), self._seen + len(first)
        if self._waiting > max(_FEWEST_TO_COMPRESS, 0 if self._total is None else self._total.size):
            self.matrix(shape)

    def matrix(self, shape: Shape) -> Matrix:
        from scipy import sparse

        is_dense = prod(shape) <= 3 * self._seen + 1024 and (
            min(shape) <= NARROW or prod(shape) <= _MOST_DENSE_CELLS
        )
        if not self._pending:
            self._pending.append((np.empty(0, np.int32), np.empty(0, np.int32), None))
        first, second = (np.concatenate([part[side] for part in self._pending]) for side in (0, 1))
        weights = np.concatenate(
            [np.broadcast_to(1.0 if w is None else w, a.shape) for a, _, w in self._pending]
        )
        self._pending, self._waiting, old = [], 0, self._total
        new = sparse.coo_array((weights, (first, second)), shape)
        if is_dense:
            self._total = new.toarray()
            if old is not None:
                self._total[: old.shape[0], : old.shape[1]] += (
                    old.toarray() if sparse.issparse(old) else old
                )
            return self._total
        self._total = new.tocsr() if shape[0] >= shape[1] else new.tocsc()
        if old is not None:
            old = type(self._total)(old)
            old.resize(shape)
            self._total = self._total + old
        return self._total

    def absorb(
        self, other: "PairWeights", own: Shape, codes: tuple[Array, Array], shape: Shape
    ) -> None:
        from scipy import sparse

        found = sparse.coo_array(other.matrix(own))
        self.add(
            codes[0][found.row].astype(np.int32),
            codes[1][found.col].astype(np.int32),
            found.data,
            shape,
        )


class LevelSums(State):
    """For each effect, by level, the sums of w z about zero, with the weight first."""

    is_keyed = True

    def __init__(self, effects: int, width: int, xp: Any) -> None:
        self.width, self._pairs = width, padded_pairs(np.array([(0, j) for j in range(width)]))
        self.tables = [KeyedTable((0,), (2, len(self._pairs)), xp) for _ in range(effects)]
        self.links = {pair: PairWeights() for pair in combinations(range(effects), 2)}

    def parts(self) -> Iterable[KeyedTable]:
        return self.tables

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(link.nbytes for link in self.links.values())

    def reserve(self, sizes: Sequence[int], backend: Backend) -> None:
        needed = 48 * len(self._pairs) * sum(sizes) + 3 * sum(
            link.nbytes for link in self.links.values()
        )
        check_fits(
            needed, backend.memory(), f"{sum(sizes):,} absorbed levels and their pairs", _ADVICE
        )
        for table, size in zip(self.tables, sizes, strict=True):
            table.reserve((size,), backend)

    def add(self, rows: WeightedColumns, codes: Sequence[Array], backend: Backend) -> None:
        """The status of the rows is final."""
        if not all(table.nbytes for table in self.tables):  # No row is usable.
            return
        for table, cells in zip(self.tables, codes, strict=True):
            backend.cell_sums(rows, CellSums(cells, self._pairs, table.used))
        if not self.links:
            return
        used = backend.xp.flatnonzero(rows.status == 0) if int(rows.status.max()) else slice(None)
        narrowed = [cells[used].astype(np.int32) for cells in codes]
        weights = None if rows.weights is None else rows.weights[used].astype(np.float64)
        for (i, j), link in self.links.items():
            runs = (
                (narrowed[i], narrowed[j], weights)
                if weights is not None
                else _runs(narrowed[i], narrowed[j], backend.xp)
            )
            first, second, total = (
                None if part is None else backend.to_host(part) for part in runs
            )
            link.add(first, second, total, self._shape(i, j))

    def absorb(self, other: "LevelSums", codes: Sequence[Array], backend: Backend) -> None:
        """`codes` says where the levels of `other` go, on the host. There is room for them."""
        for mine, theirs, places in zip(self.tables, other.tables, codes, strict=True):
            mine.add(theirs, [places[: theirs.counts[0]]], backend)
        for (i, j), link in self.links.items():
            link.absorb(
                other.links[i, j], other._shape(i, j), (codes[i], codes[j]), self._shape(i, j)
            )

    def sums(self, backend: Backend) -> list[Array]:
        """On the host, rounded."""
        return [backend.to_host(table.used[:, 0, : self.width]) for table in self.tables]

    def matrices(self) -> dict[Shape, Matrix]:
        return {(i, j): link.matrix(self._shape(i, j)) for (i, j), link in self.links.items()}

    def _shape(self, i: int, j: int) -> Shape:
        return self.tables[i].counts[0], self.tables[j].counts[0]


def _runs(first: Array, second: Array, xp: Any) -> tuple[Array, Array, Array | None]:
    """In a sorted panel most rows repeat the pair before them."""
    is_last = xp.ones(len(first), bool)
    is_last[:-1] = (first[1:] != first[:-1]) | (second[1:] != second[:-1])
    if 2 * int(xp.count_nonzero(is_last)) >= len(first):
        return first, second, None
    ends = xp.flatnonzero(is_last)
    lengths = ends + 1.0
    lengths[1:] -= ends[:-1] + 1
    return first[ends], second[ends], lengths
