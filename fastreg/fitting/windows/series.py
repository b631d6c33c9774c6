"""Putting rows into series, and finding the window of each."""

from typing import Any

import numpy as np

from ...backends import Backend
from ...backends.windows import Windows
from ...columns import Array
from ...design.spans import Span
from .plan import Plan
from .rows import Rows
from .times import before

_DIGIT = 16


def stable_order(keys: Array, xp: Any) -> Array:
    """NumPy sorts 16-bit integers by counting, several times faster than longer ones."""
    if (
        keys.dtype.kind == "f"
        or (extent := int(keys.max()) - (low := int(keys.min()))) >> 2 * _DIGIT
    ):
        return xp.argsort(keys, kind="stable")
    keys = keys - low if low else keys
    order = xp.argsort(keys.astype(np.uint16), kind="stable")
    if extent >> _DIGIT:
        order = order[xp.argsort((keys >> _DIGIT).astype(np.uint16)[order], kind="stable")]
    return order


def starts_of(rows: Rows, xp: Any) -> Array:
    """Where each run of one code begins, and then the count of rows."""
    ends = xp.asarray([0, len(rows)])
    if rows.codes is None:
        return ends
    changes = xp.flatnonzero(rows.codes[1:] != rows.codes[:-1]) + 1
    return xp.concatenate([ends[:1], changes, ends[1:]])


def grouped(rows: Rows, groups: int, backend: Backend) -> tuple[Rows, Array]:
    """With each group's rows together, in the order that they had; and their `starts_of`."""
    xp, codes = backend.xp, rows.codes
    if codes is None or int(xp.count_nonzero(codes[1:] != codes[:-1])) < groups:
        starts = starts_of(rows, xp)
        if codes is None or len(xp.unique(codes[starts[:-1]])) == len(starts) - 1:
            return rows, starts
    rows = rows.take(stable_order(codes, xp), backend)
    return rows, starts_of(rows, xp)


def steps_back(rows: Rows, starts: Array, xp: Any, or_level: bool = False) -> Array:
    """The positions of the rows that are earlier than the one before them in their series."""
    if rows.times is None:
        return starts[:0]
    later, earlier = rows.times[1:], rows.times[:-1]
    is_back = later <= earlier if or_level else later < earlier
    is_back[starts[1:-1] - 1] = False
    return xp.flatnonzero(is_back) + 1


def windows_of(plan: Plan, rows: Rows, starts: Array, backend: Backend) -> Windows:
    xp, window, first, stop, clock = backend.xp, plan.options.window, None, None, None
    length = int((starts[1:] - starts[:-1]).max())
    if plan.options.shares_ties:
        stop = _ends_of_ties(rows.times, starts, xp)
    if isinstance(window, Span) and plan.order:
        bounds = before(rows.times, window, plan.order.type, backend)
        first = first_after(bounds, rows.times, starts, xp)
        length = int(((xp.arange(1, len(rows) + 1) if stop is None else stop) - first).max())
    elif isinstance(window, int):
        length = min(length, window)
    if isinstance(plan.options.half_life, Span):
        clock = _clock(rows.times, xp)
    given = (rows.columns, rows.status, rows.weights, rows.counts, plan.design.formula.intercept)
    return Windows(*given, starts, length, first, stop, plan.min_rows, plan.rate, clock)


def _ends_of_ties(times: Array, starts: Array, xp: Any) -> Array | None:
    is_last = xp.concatenate([times[1:] != times[:-1], xp.ones(1, bool)])
    is_last[starts[1:] - 1] = True
    if bool(is_last.all()):
        return None
    return (xp.flatnonzero(is_last) + 1)[is_last.cumsum() - is_last]


def first_after(bounds: Array, times: Array, starts: Array, xp: Any) -> Array:
    """For each row, the first of its series whose time is after the row's bound."""
    series = len(starts) - 1
    if series > 1:
        times, bounds, extent = _from_zero(times, bounds, series, xp)
        shifts = xp.zeros(len(times), np.int64)
        shifts[starts[1:-1]] = extent
        shifts = shifts.cumsum()
        times += shifts
        bounds += shifts
    return xp.searchsorted(times, bounds, side="right")


def _from_zero(times: Array, bounds: Array, series: int, xp: Any) -> tuple[Array, Array, int]:
    """Integers that compare as these do, below an extent that all the series can be apart by."""
    if times.dtype.kind == "i":
        low, high = int(times.min()) - 1, int(times.max())
        if (high - low + 1) * series < 2**63 and low > -(2**63):
            return times - low, bounds.clip(low, None) - low, high - low + 1
    distinct = xp.unique(times)
    ranks = (xp.searchsorted(distinct, values, side="right") for values in (times, bounds))
    return next(ranks), next(ranks), len(distinct) + 1


def _clock(times: Array, xp: Any) -> Array:
    clock = xp.zeros((len(times), 2))
    if times.dtype.kind == "f":
        clock[:, 0] = times
    else:
        clock[:, 0], clock[:, 1] = times & -2048, times & 2047
    return clock
