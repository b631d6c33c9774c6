"""The mergeable moments behind every model and metric: by key, a Gram about its own origin."""

from collections.abc import Iterable
from typing import Any

from ..backends import Backend, Grams
from ..backends.packing import Packing
from ..columns import Array
from ..machine import check_fits
from ..passes.reducers import State
from .keyed import KeyedTable


class GramTable(State):
    def __init__(self, packing: Packing, keys: int, exact: bool, xp: Any) -> None:
        self.packing, self.keys, by_column = packing, keys, (packing.width,)
        self.packed = KeyedTable((keys,), (2, packing.length), xp)
        self.origin = KeyedTable((keys,), by_column, xp)
        self.float64_squares = None if exact else KeyedTable((keys,), by_column, xp)

    def parts(self) -> Iterable[KeyedTable]:
        return filter(None, (self.packed, self.origin, self.float64_squares))

    @property
    def grams(self) -> Grams:
        squares = self.float64_squares and self.float64_squares.used
        return Grams(self.packing, self.packed.used, self.origin.used, squares)

    @property
    def weight(self) -> Array:
        """By key."""
        return self.packed.used[:, 0, 0]

    def reserve(self, keys: int, backend: Backend) -> None:
        if keys != self.keys:
            shape, advice = self.packing, "Fit fewer groups or terms at a time."
            each = 8 * (2 * shape.length + shape.width + shape.width**2)
            check_fits(keys * each, backend.memory(), f"{keys:,} groups or more", advice)
            self.keys = keys
            for table in self.parts():
                table.reserve((keys,), backend)

    def add(self, other: "GramTable", keys: Array, backend: Backend) -> None:
        """`keys` says where those of `other` go, on the host."""
        xp, keys, origin = backend.xp, backend.to_device(keys), self.origin.used
        theirs = other.origin.used
        origin[keys] = xp.where(origin[keys, :1] == 0, theirs, origin[keys])
        origins = (origin, theirs, self.packing.terms)
        backend.merge(self.packed.used, other.packed.used, keys, origins)
        if other.float64_squares is not None:
            if self.float64_squares is None:
                self.float64_squares = KeyedTable((self.keys,), self.origin.entry, xp)
            self.float64_squares.used[keys] += other.float64_squares.used
