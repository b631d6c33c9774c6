"""The weight of the rows that each level of one effect shares with each of another's."""

from math import prod
from typing import Any

import numpy as np

from .. import backends
from ..backends import Backend
from ..columns import Array

Matrix = Any
"""A NumPy array, or a SciPy one. The entries of a level on its longer side lie together."""
Shape = tuple[int, int]

NARROW = 64
"""An effect with so few levels can be treated as columns."""
_MOST_DENSE_CELLS, _FEWEST_TO_COMPRESS = 1 << 23, 6 << 20


class PairWeights:
    """On the host: a table while most of its cells may be in use, and otherwise a list of pairs."""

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
        from fastreg_kernels.cpu import graphs

        self._seen += len(first)
        is_table = self._suits_table(shape)
        if weights is None and not is_table:
            first, second, weights = _runs(first, second, backend.xp)
        first, second = backend.to_host(first), backend.to_host(second)
        weights = None if weights is None else backend.to_host(weights)
        if is_table:
            self._make_room(shape)
            down, across = (step // 8 for step in self._table.strides)
            given = np.empty(0) if weights is None else weights
            return graphs.add_pairs(first, second, given, self._table.ravel("K"), down, across)
        self._pending.append((first, second, weights))
        self._waiting += len(first)
        if self._waiting > max(_FEWEST_TO_COMPRESS, self._entries):
            self._compress(shape)

    def absorb(
        self, other: "PairWeights", own: Shape, codes: tuple[Array, Array], shape: Shape
    ) -> None:
        """`codes` says where the levels of `other`, whose shape is `own`, go."""
        from scipy import sparse

        found = sparse.coo_array(other.matrix(own))
        self._seen += other._seen - found.nnz
        ends = (
            places[levels].astype(np.int32)
            for places, levels in zip(codes, found.coords, strict=True)
        )
        self.add(next(ends), next(ends), found.data, shape, backends.host())

    def matrix(self, shape: Shape) -> Matrix:
        if not self._suits_table(shape):
            return self._compress(shape)
        self._make_room(shape)
        table = self._table[: shape[0], : shape[1]]
        if self._pending or self._entries:
            table += self._listed(shape).toarray()
            self._compressed = None
        return table

    @property
    def _entries(self) -> int:
        return 0 if self._compressed is None else int(self._compressed.nnz)

    def _suits_table(self, shape: Shape) -> bool:
        cells = prod(shape)
        return cells <= 3 * self._seen + (1 << 18) and (
            min(shape) <= NARROW or cells <= _MOST_DENSE_CELLS
        )

    def _make_room(self, shape: Shape) -> None:
        old, self._cells = self._table, prod(shape)
        if shape[0] > old.shape[0] or shape[1] > old.shape[1]:
            room, long = list(shape), int(shape[1] > shape[0])
            room[long] *= 4 if old.size else 1  # Zeros take no memory until they are written.
            self._table, used = np.zeros(room, order="F" if long else "C"), tuple(map(slice, shape))
            self._table[tuple(map(slice, old[used].shape))] = old[used]

    def _compress(self, shape: Shape) -> Matrix:
        total = self._listed(shape)
        if self._cells:
            table = type(total)(self._table[: shape[0], : shape[1]])
            table.resize(shape)
            total, self._table, self._cells = total + table, np.zeros((0, 0)), 0
        self._compressed = total
        return total

    def _listed(self, shape: Shape) -> Matrix:
        """All that is not in the table. It takes the pending pairs."""
        from scipy import sparse

        kind = sparse.csr_array if shape[0] >= shape[1] else sparse.csc_array
        parts, self._pending, self._waiting, total = self._pending, [], 0, kind(shape)
        if parts:
            ends = tuple(np.concatenate([part[side] for part in parts]) for side in (0, 1))
            weights = np.concatenate(
                [np.broadcast_to(1.0 if w is None else w, a.shape) for a, _, w in parts]
            )
            total = kind((weights, ends), shape)
        if self._entries:
            (old := kind(self._compressed)).resize(shape)
            total = total + old
        return total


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
