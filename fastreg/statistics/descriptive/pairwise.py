"""Moments of each pair of columns over the rows that have both, for `describe`.

A `GramTable` drops a row for all its columns. A key for each pair would take five times the memory.
"""

from dataclasses import dataclass

import numpy as np

from ...backends import Backend, Grams, WeightedColumns
from ...backends.packing import packing
from ...columns import Array, Numbers

# No difference from such a centre overflows.
_LARGEST_CENTRE = 1e290


@dataclass
class PairwiseMoments:
    """On the host. The first four are by column, and the others by columns i and j."""

    infinite: Array
    lowest: Array
    highest: Array
    centre: Array
    n: Array
    mean: Array
    """Of column i, as is the scatter. It is kept as an offset from the centre, for precision."""
    scatter: Array
    cross: Array

    @classmethod
    def of(cls, columns: list[Numbers], rows: int, backend: Backend) -> "PairwiseMoments":
        xp, width = backend.xp, len(columns)
        values = backend.widen(columns, rows, xp.zeros(width + 1))[1:]
        for j, column in enumerate(columns):
            if column.missing is not None:
                values[j] = xp.where(column.missing, np.nan, values[j])
        present = xp.isfinite(values)
        is_whole = bool(present.all())
        first = values[xp.arange(width), present.argmax(axis=1)]
        centre = xp.where(abs(first) < _LARGEST_CENTRE, first, 0.0)
        lows, highs = (
            values if is_whole else xp.where(xp.isnan(values), end, values)
            for end in (np.inf, -np.inf)
        )
        infinite = xp.isinf(values).sum(axis=1) * 1.0
        by_column = xp.stack([infinite, lows.min(axis=1), highs.max(axis=1), centre])
        values = backend.widen(columns, rows, xp.concatenate([xp.zeros(1), centre]))[1:]
        n, sums, squares, products = (
            _whole_sums(values, backend) if is_whole else _sums_by_pair(values, present, backend)
        )
        mean = sums / np.maximum(n, 1)
        scatter, cross = squares - mean * sums, products - mean * sums.T
        infinite, lowest, highest, centre = backend.to_host(by_column)
        return cls(infinite, lowest, highest, centre, n, mean, scatter, cross)

    def __add__(self, other: "PairwiseMoments") -> "PairwiseMoments":
        centre = np.where(np.diag(self.n) > 0, self.centre, other.centre)
        gap = (other.centre - centre)[:, None] + other.mean - self.mean
        share = other.n / np.maximum(self.n + other.n, 1)
        return PairwiseMoments(
            infinite=self.infinite + other.infinite,
            lowest=np.minimum(self.lowest, other.lowest),
            highest=np.maximum(self.highest, other.highest),
            centre=centre,
            n=self.n + other.n,
            mean=self.mean + gap * share,
            scatter=self.scatter + other.scatter + gap * gap * self.n * share,
            cross=self.cross + other.cross + gap * gap.T * self.n * share,
        )

    def by_column(self, rows: int) -> list[Array]:
        """The counts of gaps and of infinities; the mean, standard deviation, least and most."""
        n = np.diag(self.n)
        mean = np.where(n > 0, self.centre + np.diag(self.mean), np.nan)
        variance = np.maximum(np.diag(self.scatter), 0) / np.where(n > 1, n - 1, np.nan)
        ends = np.where(n + self.infinite > 0, [self.lowest, self.highest], np.nan)
        return [rows - n - self.infinite, self.infinite, mean, np.sqrt(variance), *ends]

    def correlations(self) -> Array:
        roots = np.sqrt(np.where(self.scatter > 0, self.scatter, np.nan))
        return self.cross / (roots * roots.T)


def _whole_sums(values: Array, backend: Backend) -> tuple[Array, Array, Array, Array]:
    """By i and j: the count, the sums of column i and of its squares, and the products."""
    gram = _gram(values, backend)
    products = gram[1:, 1:]
    parts = (gram[0, 0], gram[1:, :1], np.diag(products)[:, None])
    n, sums, squares = (np.broadcast_to(part, products.shape) for part in parts)
    return n, sums, squares, products


def _sums_by_pair(
    values: Array, present: Array, backend: Backend
) -> tuple[Array, Array, Array, Array]:
    """As `_whole_sums`, from the products of the values and their squares with `present`."""
    xp, width = backend.xp, len(values)
    values = xp.where(present, values, 0.0)
    squared = values * values
    # A square that overflows would drop its row from every column.
    overflows = xp.isinf(squared.max(axis=1))
    squared[overflows] = 0.0
    gram = _gram(xp.concatenate([values, squared, present * 1.0]), backend)
    sums, squares, n = np.split(gram[1:, 1 + 2 * width :], 3)
    squares[backend.to_host(overflows)] = np.nan
    return n, sums, squares, gram[1 : width + 1, 1 : width + 1]


def _gram(values: Array, backend: Backend) -> Array:
    """About zero and in float64, with the constant first."""
    xp, shape = backend.xp, packing(len(values) + 1, 0)
    packed, origin = xp.zeros((1, 2, shape.length)), xp.eye(1, shape.width)
    rows = WeightedColumns([Numbers(values.T)], xp.zeros(values.shape[1], np.uint8))
    backend.add_grams(rows, None, Grams(shape, packed, origin, 0 * origin))
    return backend.to_host(packed[0, 0])[shape.square]
