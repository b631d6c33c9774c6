"""The one keyed table: an array with an entry for each group, level or cluster, which grows."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from ..backends import Backend
from ..columns import Array
from ..passes.reducers import State

Counts = tuple[int, ...]


class KeyedTable(State):
    """`array` has an axis for each kind of code, with room to spare, and then those of an entry."""

    def __init__(self, counts: Counts, entry: Counts, xp: Any) -> None:
        self.counts, self.entry, self.array = counts, entry, xp.zeros(counts + entry)
        self.used = self.array

    def __getstate__(self) -> dict[str, Any]:
        """Without the spare room."""
        used = self.used.copy()
        return {**vars(self), "array": used, "used": used}

    @property
    def nbytes(self) -> int:
        return 8 * prod(self.counts + self.entry)

    @property
    def by_cell(self) -> Array:
        """With one axis, on which `cells` gives the places."""
        return self.array.reshape(prod(self.array.shape[: len(self.counts)]), *self.entry)

    def cells(self, codes: Sequence[Array | None]) -> Array:
        """For a code on each axis. None is code 0."""
        cells = None
        for code, size in zip(codes, self.array.shape, strict=False):
            if code is not None:
                cells = code if cells is None else cells * size + code
        return cells

    def reserve(self, counts: Counts, backend: Backend) -> None:
        if counts == self.counts:
            return
        room = self.array.shape[: len(counts)]
        if any(count > has for count, has in zip(counts, room, strict=True)):
            larger = backend.xp.zeros(self._room_for(counts, room, backend) + self.entry)
            larger[tuple(map(slice, self.counts))] = self.used
            backend.finish()  # Once freed, the old array may be reused by another thread's stream.
            self.array = larger
        self.counts, self.used = counts, self.array[tuple(map(slice, counts))]

    def add(self, other: "KeyedTable", codes: Sequence[Array], backend: Backend) -> None:
        """Add double-double entries. `codes` says where those of `other` go, on the host."""
        if not other.nbytes:
            return
        cells = np.ravel_multi_index(np.ix_(*codes), self.array.shape[: len(codes)]).ravel()
        part = backend.xp.ascontiguousarray(other.used).reshape(len(cells), *self.entry)
        backend.merge(self.by_cell, part, backend.to_device(cells), None)

    def move(self, transfer: Callable[[Array], Array]) -> None:
        if (moved := transfer(self.used)) is not self.used:
            self.array = self.used = moved if moved.flags.c_contiguous else moved.copy()

    def _room_for(self, counts: Counts, room: Counts, backend: Backend) -> Counts:
        if len(counts) > 1:
            return tuple(
                n + has // 2 if n > has else has for n, has in zip(counts, room, strict=True)
            )
        # Zeros take no memory until they are written, so generous room is cheap.
        affordable = backend.memory() // (64 * prod(self.entry))
        return (min(4 * counts[0], max(affordable, counts[0] + room[0] // 4)),)
