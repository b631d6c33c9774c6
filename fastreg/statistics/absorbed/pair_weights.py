"""The weight of the rows that each level of one effect shares with each of another's."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from ...backends import Backend
from ...backends.graphs import Matrix
from ...columns import Array
from ...passes.reducers import State

Shape = tuple[int, int]

NARROW = 64
"""An effect with so few levels can be treated as columns."""
_MOST_DENSE_CELLS, _FEWEST_TO_COMPRESS = 1 << 23, 6 << 20


class PairWeights(State):
    """A table while most of its cells may be in use, and otherwise a list of pairs."""

    def __init__(self) -> None:
        self._table, self._compressed = np.zeros((0, 0)), None
        self._pending: list[tuple[Array, Array, Array | None]] = []
        self._waiting = self._seen = self._cells = 0

    @property
    def nbytes(self) -> int:
        return 8 * self._cells + 12 * self._entries + 16 * self._waiting

    def add(
        self, first: Array, second: Array, weights: Array | None, shape: Shape, backend: Backend
    ) -> None:
        self._seen += len(first)
        if self._suits_table(shape):
            self._make_room(shape, backend)
            return backend.graphs.add_pairs(self._table, first, second, weights)
        pairs = _runs(first, second, backend.xp) if weights is None else (first, second, weights)
        self._pending.append(pairs)
        self._waiting += len(pairs[0])
        if self._waiting > max(_FEWEST_TO_COMPRESS, self._entries):
            self._compress(shape, backend)

    def add_at(
        self, other: "PairWeights", own: Shape, codes: list[Array], shape: Shape, backend: Backend
    ) -> None:
        """`codes` says where the levels of `other`, whose shape is `own`, go."""
        found = backend.graphs.sparse.csr_array(other.matrix(own, backend)).tocoo()
        self._seen += other._seen - len(found.data)
        first, second = (backend.to_device(places.astype(np.int32)) for places in codes)
        self.add(first.take(found.row), second.take(found.col), found.data, shape, backend)

    def move(self, transfer: Callable[[Array], Array]) -> None:
        if self._compressed is not None and transfer(one := self._compressed.data[:1]) is not one:
            found, self._compressed = self._compressed.tocoo(), None
            self._pending.append((found.row.astype(np.int32), found.col, found.data))
            self._waiting += len(found.data)
        self._table = transfer(self._table)
        self._pending = [
            (transfer(first), transfer(second), None if weights is None else transfer(weights))
            for first, second, weights in self._pending
        ]

    def matrix(self, shape: Shape, backend: Backend) -> Matrix:
        """On the host, the entries of a level on its longer side lie together."""
        if not self._suits_table(shape):
            return self._compress(shape, backend)
        self._make_room(shape, backend)
        table = self._table[: shape[0], : shape[1]]
        if self._pending or self._entries:
            table += self._listed(shape, backend).toarray()
        return table

    @property
    def _entries(self) -> int:
        return 0 if self._compressed is None else int(self._compressed.nnz)

    def _suits_table(self, shape: Shape) -> bool:
        cells = prod(shape)
        return cells <= 3 * self._seen + (1 << 18) and (
            min(shape) <= NARROW or cells <= _MOST_DENSE_CELLS
        )

    def _make_room(self, shape: Shape, backend: Backend) -> None:
        old, self._cells = self._table, prod(shape)
        if shape[0] > old.shape[0] or shape[1] > old.shape[1]:
            room, long = list(shape), int(shape[1] > shape[0])
            if old.size:
                room[long] += int(room[long] * backend.sizes.spare_room)
            self._table = backend.xp.zeros(tuple(room), order="F" if long else "C")
            if (used := old[: shape[0], : shape[1]]).size:
                self._table[: used.shape[0], : used.shape[1]] = used
                backend.finish()  # Once freed, it may be reused by another thread's stream.

    def _compress(self, shape: Shape, backend: Backend) -> Matrix:
        total = self._listed(shape, backend)
        if self._cells:
            table = _kind(shape, backend)(self._table[: shape[0], : shape[1]])
            table.resize(shape)
            backend.finish()
            total, self._table, self._cells = total + table, np.zeros((0, 0)), 0
        self._compressed = total
        return total

    def _listed(self, shape: Shape, backend: Backend) -> Matrix:
        """It takes all that is not in the table."""
        xp, kind, parts, old = backend.xp, _kind(shape, backend), self._pending, self._compressed
        if old is not None and not parts and old.shape == shape:
            self._compressed = None
            return old
        if parts:
            ends = tuple(xp.concatenate([part[side] for part in parts]) for side in (0, 1))
            each = [xp.broadcast_to(xp.ones(1) if w is None else w, a.shape) for a, _, w in parts]
            total = kind((xp.concatenate(each), ends), shape)
        else:
            total = kind(shape)
        if self._entries:
            (grown := kind(old)).resize(shape)
            total = total + grown
        backend.finish()
        self._pending, self._waiting, self._compressed = [], 0, None
        return total


def _kind(shape: Shape, backend: Backend) -> Any:
    sparse = backend.graphs.sparse
    return sparse.csr_array if shape[0] >= shape[1] else sparse.csc_array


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
