"""Summaries of one column that are the same however its rows are split or ordered."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, Self

import numpy as np

from ... import tuning
from ...backends import Backend, WeightedColumns
from ...backends.packing import packing
from ...columns import Array, Numbers
from ...passes.reducers import State
from ..gram import GramTable


class Extremes(State):
    """Each summary takes finite values, with their counts or None."""

    low, high = math.inf, -math.inf

    def add(self, values: Array, counts: Array | None, backend: Backend) -> None:
        self._widen(float(values.min()), float(values.max()))

    def merge(self, other: Self, backend: Backend) -> None:
        self._widen(other.low, other.high)

    def answer(self, shares: Any, backend: Backend) -> Sequence[float] | None:
        """None if there were no rows."""
        return (self.low, self.high) if self.low <= self.high else None

    def _widen(self, low: float, high: float) -> None:
        self.low, self.high = min(self.low, low + 0.0), max(self.high, high + 0.0)


class Quantiles(Extremes):
    """A count for each distinct value; or, if they are many, for each value cut to fewer bits.

    The fewest bits are dropped that leave few enough values. That depends on their set alone, and
    can only grow with it, so every way of merging ends in the same counts.
    """

    def __init__(self) -> None:
        self.values, self.counts, self.dropped_bits = np.empty(0), np.empty(0), 0
        self.least_count = 1.0

    def add(self, values: Array, counts: Array | None, backend: Backend) -> None:
        super().add(values, counts, backend)
        xp, bits = backend.xp, self.dropped_bits
        if counts is None and bits >= 32:  # Short integers sort twice as fast.
            keys = (values.view(np.int64) >> bits).astype(np.int32)
            keys, counts = map(backend.to_host, xp.unique(keys, return_counts=True))
            return self._join((keys.astype(np.int64) << bits).view(np.float64), counts, bits)
        if counts is None:
            values = xp.sort(values)
        else:
            order = xp.argsort(values)
            values, counts = values[order], counts[order]
            self.least_count = min(self.least_count, float(counts.min()))
        values, counts, bits = _few(values, counts, bits, xp)
        return self._join(backend.to_host(values), backend.to_host(counts), bits)

    def merge(self, other: Self, backend: Backend) -> None:
        super().merge(other, backend)
        self.least_count = min(self.least_count, other.least_count)
        if len(other.values):
            self._join(other.values, other.counts, other.dropped_bits)

    @property
    def nbytes(self) -> int:
        return int(2 * self.values.nbytes)

    def answer(self, shares: Sequence[float], backend: Backend) -> Sequence[float] | None:
        """R's default, type 7, with each row repeated by its count. The least counts once."""
        if not len(self.values):
            return None
        ends = np.cumsum(self.counts / self.least_count)
        values = np.r_[self.low, self.values[1:-1], self.high]
        inner = [_mean_from((ends[-1] - 1) * share, values, ends) for share in shares[1:-1]]
        return [self.low, *inner, self.high]

    def _join(self, values: Array, counts: Array, dropped_bits: int) -> None:
        values, counts = np.concatenate([self.values, values]), np.r_[self.counts, counts]
        order, bits = np.argsort(values, kind="stable"), max(self.dropped_bits, dropped_bits)
        self.values, self.counts, self.dropped_bits = _few(values[order], counts[order], bits, np)


def _mean_from(place: float, values: Array, ends: Array) -> float:
    """Of the sorted rows, from `place` to one row further. It spans two values at most."""
    first = min(int(np.searchsorted(ends, place, "right")), len(ends) - 1)
    low, high, part = values[first], values[first + 1 :][:1], place + 1 - ends[first]
    return float((1 - part) * low + part * high[0] if part > 0 and len(high) else low)


def _few(values: Array, counts: Array | None, bits: int, xp: Any) -> tuple[Array, Array, int]:
    """Of sorted values: the distinct ones, their counts, and how many bits were dropped."""
    cut, starts = _runs(values, bits, xp)
    if len(starts) > (tuning.ROUNDED_VALUES if bits else tuning.EXACT_VALUES):
        too_few, bits = bits, 63
        while bits - too_few > 1:
            middle = (too_few + bits) // 2
            is_enough = _count_runs(values, middle, xp) <= tuning.ROUNDED_VALUES
            too_few, bits = (too_few, middle) if is_enough else (middle, bits)
        cut, starts = _runs(values, bits, xp)
    edges = xp.concatenate([starts, xp.full(1, len(values))])
    if counts is not None:
        edges = xp.concatenate([xp.zeros(1), xp.cumsum(counts)])[edges]
    return cut[starts] + 0.0, xp.diff(edges).astype(np.float64), bits


def _cut(values: Array, bits: int) -> Array:
    """Towards 0, which keeps their order, and leaves round numbers as they are."""
    return (values.view(np.int64) & np.int64(-(1 << bits))).view(np.float64) if bits else values


def _count_runs(values: Array, bits: int, xp: Any) -> int:
    cut = _cut(values, bits)
    return 1 + int(xp.count_nonzero(cut[1:] != cut[:-1]))


def _runs(values: Array, bits: int, xp: Any) -> tuple[Array, Array]:
    cut = _cut(values, bits)
    return cut, xp.flatnonzero(xp.concatenate([xp.ones(1, bool), cut[1:] != cut[:-1]]))


class MeanAndSpread(State):
    """From sums in double-double, whose errors are far below the last bit of the answer."""

    def __init__(self, xp: Any) -> None:
        self.gram = GramTable(packing(2, 0), 1, True, xp)

    def parts(self) -> Iterable[State]:
        return (self.gram,)

    def add(self, values: Array, counts: Array | None, backend: Backend) -> None:
        status = backend.xp.zeros(len(values), np.uint8)
        backend.add_grams(WeightedColumns([Numbers(values)], status, counts), None, self.gram.grams)

    def merge(self, other: Self, backend: Backend) -> None:
        self.gram.add(other.gram, np.arange(1), backend)

    def answer(self, shares: None, backend: Backend) -> Sequence[float] | None:
        """The standard deviation is about n - 1, as in R, and is 0 for one row."""
        sums = backend.to_host(self.gram.packed.used)[0, :, :3].T.tolist()
        if not np.isfinite(sums).all():
            return math.inf, math.inf
        count, total, squares = (Fraction(high) + Fraction(low) for high, low in sums)
        if not count:
            return None
        origin = Fraction(float(backend.to_host(self.gram.origin.used)[0, 1]))
        scatter = max(squares - total * total / count, Fraction(0))
        return float(origin + total / count), math.sqrt(scatter / (count - 1)) if count > 1 else 0.0
