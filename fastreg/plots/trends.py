"""The least-squares fit of the target to each predictor alone, from sums that merge."""

from dataclasses import dataclass

import numpy as np

from ..backends import Backend, Grams, WeightedColumns
from ..backends.packing import packing
from ..columns import Array

Band = tuple[Array, Array, Array]


@dataclass(frozen=True)
class Lines:
    """Weighted sums about the means. Entry 0 of each array is the target's."""

    weight: float
    means: Array
    squares: Array
    products: Array
    """With the target."""

    @classmethod
    def of(cls, sample: WeightedColumns, backend: Backend) -> "Lines":
        """The first column is the target, and some row is usable."""
        # With the target as the only term, the Gram omits the products among the predictors.
        layout = packing(2, len(sample.columns) - 1)
        total, origin = backend.xp.zeros((2, layout.length)), backend.xp.zeros(layout.width)
        backend.add_grams(sample, None, Grams(layout, total[None], origin[None], None))
        gram, starts = backend.to_host(total)[0], layout.starts[1:]
        sums, shifts = gram[starts], gram[starts] / gram[0]
        squares, products = gram[layout.diagonal[1:]], gram[starts + 1]
        means = backend.to_host(origin)[1:] + shifts
        return cls(gram[0], means, squares - sums * shifts, products - sums * shifts[0])

    def __add__(self, other: "Lines") -> "Lines":
        weight, gaps = self.weight + other.weight, other.means - self.means
        between = gaps * (self.weight * other.weight / weight)
        return Lines(
            weight,
            self.means + gaps * (other.weight / weight),
            self.squares + other.squares + between * gaps,
            self.products + other.products + between * gaps[0],
        )

    def correlation(self, column: int) -> float:
        with np.errstate(all="ignore"):
            return float(self.products[column] / np.sqrt(self.squares[[0, column]]).prod())

    def band(self, column: int, x: Array, n: float) -> Band:
        with np.errstate(all="ignore"):
            slope, gaps = self.products[column] / self.squares[column], x - self.means[column]
            rss = self.squares[0] - slope * self.products[column]
            leverage = 1 / self.weight + gaps**2 / self.squares[column]
            return _band(self.means[0] + slope * gaps, leverage, rss, n - 2)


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
    from scipy.special import stdtrit

    reach = stdtrit(df, 0.975) * np.sqrt(leverage * np.maximum(rss, 0) / df)
    return mean, mean - reach, mean + reach
