"""The least-squares fit of the target to each predictor alone, from sums that merge."""

from dataclasses import dataclass

import numpy as np

from ..backends import Backend, WeightedColumns, host
from ..backends.packing import packing
from ..columns import Array
from ..fitted.student import critical_value
from ..statistics.gram import GramTable

Band = tuple[Array, Array, Array]


class Lines:
    """A Gram with the target as its only term, which omits the products among the predictors."""

    def __init__(self, sample: WeightedColumns, backend: Backend) -> None:
        """The first column is the target, and some row is usable."""
        self._gram = GramTable(packing(2, len(sample.columns) - 1), 1, True, backend.xp)
        backend.add_grams(sample, None, self._gram.grams)
        self._gram.move(backend.to_host)

    def merge(self, other: "Lines") -> None:
        self._gram.add(other._gram, np.arange(1), host())

    def _about_means(self, column: int) -> tuple[Array, Array, float]:
        """Of the target and the column: their means, their squares and their product."""
        layout, packed, origin, _ = self._gram.grams
        gram, both = packed[0, 0], [1, column + 1]
        sums = gram[layout.starts[both]]
        shifts, product = sums / gram[0], gram[layout.starts[column + 1] + 1]
        squares = gram[layout.diagonal[both]] - sums * shifts
        return origin[0, both] + shifts, squares, product - sums[1] * shifts[0]

    def correlation(self, column: int) -> float:
        _, squares, product = self._about_means(column)
        with np.errstate(all="ignore"):
            return float(product / np.sqrt(squares).prod())

    def band(self, column: int, x: Array, n: float) -> Band:
        means, squares, product = self._about_means(column)
        with np.errstate(all="ignore"):
            slope, gaps = product / squares[1], x - means[1]
            leverage = 1 / self._gram.weight[0] + gaps**2 / squares[1]
            return _band(means[0] + slope * gaps, leverage, squares[0] - slope * product, n - 2)


@dataclass(frozen=True)
class Levels:
    """By level, the sums of w, w d and w d^2, where d is the target less `centre`."""

    centre: float
    sums: Array

    @classmethod
    def of(cls, codes: Array, size: int, y: Array, weights: Array, centre: float) -> "Levels":
        weighted = weights * (gaps := y - centre)
        parts = (weights, weighted, weighted * gaps)
        return cls(centre, np.stack([np.bincount(codes, part, size) for part in parts]))

    def __add__(self, other: "Levels") -> "Levels":
        return Levels(self.centre, self.sums + other.sums)

    def commonest(self, most: int) -> Array:
        """Codes, in the order of the levels."""
        codes = np.argsort(-self.sums[0], kind="stable")[:most]
        return np.sort(codes[self.sums[0, codes] > 0])

    def __len__(self) -> int:
        return int(np.count_nonzero(self.sums[0]))

    def band(self, n: float) -> Band:
        weights, linear, squares = self.sums
        with np.errstate(all="ignore"):
            rss = np.nansum(squares - linear**2 / weights)
            return _band(self.centre + linear / weights, 1 / weights, rss, n - len(self))


def _band(mean: Array, leverage: Array, rss: float, df: float) -> Band:
    reach = critical_value(df, 0.95) * np.sqrt(leverage * np.maximum(rss, 0) / df)
    return mean, mean - reach, mean + reach
