"""Directions in which the data says nothing, for a batch of models."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..columns import Array
from ..design.split import uniform


@dataclass(frozen=True, eq=False)
class Directions:
    """Any count of vectors for each key, on the host, in the order of the keys."""

    keys: Array
    vectors: Array
    terms: Array
    """In a null space, the term that was dropped for each."""

    @classmethod
    def joined(cls, parts: Sequence["Directions | None"]) -> "Directions | None":
        if not (present := [part for part in parts if part is not None]):
            return None
        columns = zip(*((part.keys, part.vectors, part.terms) for part in present), strict=True)
        whole = cls(*map(np.concatenate, columns))
        return whole.chosen(np.argsort(whole.keys, kind="stable"))

    def chosen(self, rows: Array | slice) -> "Directions | None":
        keys = self.keys[rows]
        return Directions(keys, self.vectors[rows], self.terms[rows]) if len(keys) else None

    def of_key(self, key: int) -> "Directions | None":
        first, last = np.searchsorted(self.keys, [key, key + 1])
        found = self.chosen(slice(first, last))
        return found and Directions(found.keys - key, found.vectors, found.terms)

    def with_unit_pivots(self) -> Array:
        """Of a null space: each dropped term less its regression on the kept ones."""
        return self.vectors / np.take_along_axis(self.vectors, self.terms[:, None], axis=1)

    def mixture(self, count: int) -> Array:
        """One vector for each of `count` keys, which stands for all of that key's.

        The shares have no pattern, so what is orthogonal to it is orthogonal to each.
        """
        keys, starts, sizes = np.unique(self.keys, return_index=True, return_counts=True)
        places = np.arange(len(self.keys)) - starts.repeat(sizes)
        shares = (0.5 + uniform(0, places)) / np.sqrt(sizes).repeat(sizes)
        mixed = np.zeros((count, self.vectors.shape[1]))
        mixed[keys] = np.add.reduceat(self.vectors * shares[:, None], starts)
        return mixed
