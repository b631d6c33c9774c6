"""Positions in a packed Gram."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from fastreg_kernels.layout import row_start

from ..columns import Array

_MOST_TERMS_KEPT = 128


def padded_length(pairs: int) -> int:
    """Kernels add up to eight pairs at once, which beats three or more added one by one."""
    return pairs if pairs % 8 <= 2 else pairs + -pairs % 8


def padded_pairs(pairs: Array) -> Array:
    spare = np.zeros((padded_length(len(pairs)) - len(pairs), 2), np.int64)
    return np.concatenate([pairs, spare])


@dataclass(frozen=True)
class Packing:
    terms: int
    """The constant is one of them."""
    targets: int

    @property
    def width(self) -> int:
        return self.terms + self.targets

    @cached_property
    def length(self) -> int:
        return padded_length(row_start(self.width, self.terms))

    @cached_property
    def starts(self) -> Array:
        return row_start(np.arange(self.width), self.terms)

    @cached_property
    def diagonal(self) -> Array:
        return self.starts + np.minimum(np.arange(self.width), self.terms)

    @cached_property
    def edges(self) -> Array:
        """Of each column's square, and then of each term's sum."""
        return np.concatenate([self.diagonal, self.starts[: self.terms]])

    @cached_property
    def pairs(self) -> Array:
        """The two columns behind each entry."""
        lengths = self.diagonal - self.starts + 1
        rows = np.repeat(np.arange(self.width), lengths)
        columns = np.arange(len(rows)) - self.starts[rows]
        return padded_pairs(np.stack([rows, np.where(columns < self.terms, columns, rows)], axis=1))

    @property
    def square(self) -> Array:
        """Of the products among the terms, as a symmetric matrix. Only a small one is kept."""
        return (_square if self.terms <= _MOST_TERMS_KEPT else _square.__wrapped__)(self)

    def position(self, a: Array, b: Array) -> Array:
        """Where the product of columns a and b is. Of two targets, only a square is kept."""
        return self.starts[np.maximum(a, b)] + np.minimum(np.minimum(a, b), self.terms)

    def lower(self, packed: Array, xp: Array) -> Array:
        """The products among the terms, as the lower triangle of a matrix."""
        square = xp.zeros((self.terms, self.terms))
        square[xp.tri(self.terms, dtype=bool)] = packed[: row_start(self.terms, self.terms)]
        return square

    def symmetric(self, packed: Array, xp: Array) -> Array:
        lower = self.lower(packed, xp)
        return xp.where(xp.tri(self.terms, dtype=bool), lower, lower.T)

    def target_rows(self, packed: Array) -> Array:
        """For each target, its products with the terms and then its square."""
        rows = packed[..., row_start(self.terms, self.terms) : row_start(self.width, self.terms)]
        return rows.reshape((*packed.shape[:-1], self.targets, self.terms + 1))


@lru_cache(maxsize=64)
def _square(shape: Packing) -> Array:
    steps = np.arange(shape.terms)
    return shape.position(steps[:, None], steps)


packing = lru_cache(maxsize=64)(Packing)
