"""What the primitive for windows takes and gives."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..columns import Array, Numbers

# Each thread keeps a few Grams of its own.
MOST_COLUMNS_ON_A_GPU = 32


class Windows(NamedTuple):
    """Series, one after another and each in order, and a window of its series for each row."""

    columns: Sequence[Numbers]
    """The terms after the constant, and then the target."""
    status: Array
    """It is final."""
    weights: Array | None
    counts: Array | None
    intercept: bool
    starts: Array
    """Where each series begins, and then the count of rows."""
    length: int
    """The most rows in a window. Unless `first` is given, each has as many as it can."""
    first: Array | None = None
    stop: Array | None = None
    """The end of each window, if that may be beyond its own row. Rows up to there share it."""
    min_rows: int = 1
    rate: float = 0.0
    """A row's weight halves so many times in a unit of time."""
    clock: Array | None = None
    """By row, two floats that add up to its time. Without it, time is the position."""
    seeds: Array | None = None
    """By series, the sums of rows that came before it, and are in all of its windows. Their layout
    is the backend's own. Zeros stand for no rows, and so do no columns."""

    def usable(self, xp: Any) -> Array | None:
        """The positions of the usable rows, and then the count of all. None if all are usable."""
        if not bool(self.status.any()):
            return None
        return xp.flatnonzero(xp.concatenate([self.status == 0, xp.ones(1, bool)]))

    def levels(self, leaf: int, shortest: int) -> list[int]:
        """The count of nodes in each level of a tree of sums, unless the windows are too short."""
        height = (self.length // leaf).bit_length() if self.length >= shortest else 0
        return [len(self.status) // leaf >> level for level in range(height)]

    def padded_seeds(self, size: int, xp: Any) -> Array | None:
        if self.seeds is None or self.seeds.shape[1]:
            return self.seeds
        return xp.zeros((len(self.seeds), size))


class WindowFits(NamedTuple):
    """By row, or by row and term. What is not wanted is None."""

    coef: Array
    n: Array
    se: Array | None = None
    r2: Array | None = None
    forecast: Array | None = None

    @classmethod
    def blank(
        cls, rows: int, terms: int, stats: Collection[str], is_covered: bool, xp: Any
    ) -> "WindowFits":
        """With `is_covered`, every row has a window, and so will be written."""

        def unknown(*shape: int, value: float = np.nan) -> Array:
            return xp.empty(shape) if is_covered else xp.full(shape, value)

        return cls(
            unknown(rows, terms),
            unknown(rows, value=0.0),
            unknown(rows, terms) if "se" in stats else None,
            unknown(rows) if "r2" in stats else None,
            xp.full(rows, np.nan) if "forecast" in stats else None,
        )
