"""Grams by key, where keys have enough rows to be summed a run at a time.

Rows that are not, because their run has fewer than `least`, get a 0 in `done` and are left for
`cells.add_share`. The arguments are otherwise as in `gram` and `selection`.
"""

from typing import Any

from .gram import ORIGIN_ROWS, add_rows, lay_out
from .jit import inline, kernel
from .selection import owns, report_faults, take
from .simd import LANES, item, set_item

Array = Any
_WINDOW, _ROWS_BETWEEN_WINDOWS = 61, 1021


@kernel
def survey(keys: Array, status: Array) -> tuple[int, float]:
    """From a sample: the count of keys up to the highest, and the mean length of a run."""
    highest, rows, changes = 0, 0, 0
    for start in range(0, len(keys), _ROWS_BETWEEN_WINDOWS):
        last = -1
        for r in range(start, min(start + _WINDOW, len(keys))):
            if item(status, r) == 0:
                key = item(keys, r)
                rows, changes = rows + (last >= 0), changes + ((last >= 0) & (key != last))
                highest, last = max(highest, key), key
    return highest + 1, rows / changes if changes else float(len(keys))


@inline
def _span(start: int, stop: int) -> tuple[int, int, int]:
    """A median of many rows would cost a short run more than its sums do."""
    return start, stop, min(ORIGIN_ROWS, (stop - start) // 32 * 2 + 3)


@kernel
def add_sorted(
    block: Any,
    grams: Any,
    plan: Any,
    room: Array,
    rounded: Any,
    exact: Any,
    keys: Array,
    share: tuple[int, int],
    least: int,
    done: Array,
    status: Array,
) -> int:
    """Take the runs as they lie. Returns how many rows are left.

    `status` is a copy of the block's, so that no other thread's flags can move the end of a run.
    """
    work, row_bytes = lay_out(block[0], plan, room, exact is not None)
    ahead, start, left = (plan[0] - LANES, row_bytes), 0, 0
    while start < len(keys):
        key, stop = item(keys, start), start + 1
        if item(status, start) == 0:
            while stop < len(keys) and (item(keys, stop) == key or item(status, stop) != 0):
                stop += 1
            if owns(share, key) and stop - start >= least:
                add_rows(block, _span(start, stop), key, grams, work, ahead, rounded, exact)
            elif owns(share, key):
                left += stop - start
                for r in range(start, stop):
                    set_item(done, r, item(status, r))
        start = stop
    return left


@inline
def _sort(
    keys: Array, status: Array, start: int, share: Any, starts: Array, order: Array, places: Array
) -> int:
    """Sort as many rows from `start` as there are `places`, and return how many are this share's.

    Writes where each key's rows begin. Keys too high for a place in `starts` have its last but one,
    and rows that are not wanted have the last.
    """
    high, total = len(starts) - 2, 0
    for key in range(len(starts)):
        set_item(starts, key, 0)
    for r in range(len(places)):
        key = item(keys, start + r)
        is_wanted = (item(status, start + r) == 0) & (owns(share, key) != 0)
        key = min(key, high) if is_wanted else high + 1
        earlier = item(starts, key)
        set_item(starts, key, earlier + 1)
        set_item(places, r, earlier << 32 | key)
    for key in range(len(starts)):
        size = item(starts, key)
        set_item(starts, key, total)
        total += size
    for r in range(len(places)):
        place = item(starts, item(places, r) & 0xFFFFFFFF) + (item(places, r) >> 32)
        set_item(places, r, place)
        set_item(order, place, start + r)
    return int(item(starts, high + 1))


@kernel
def add_mixed(
    block: Any,
    grams: Any,
    plan: Any,
    room: Array,
    rounded: Any,
    exact: Any,
    keys: Array,
    share: tuple[int, int],
    least: int,
    done: Array,
    copy: Any,
    values: Array,
    order: Array,
    starts: Array,
) -> int:
    """Sort each stretch of half the length of `order` into `copy`. Otherwise as `add_sorted`."""
    work, row_bytes = lay_out(block[0], plan, room, exact is not None)
    status, stretch, left = block[1], len(order) // 2, 0
    for first in range(0, len(keys), stretch):
        places = order[stretch : stretch + min(stretch, len(keys) - first)]
        count = _sort(keys, status, first, share, starts, order, places)
        take(block, order, count, copy, values, (first, places))
        ahead = (first + stretch, row_bytes)
        for key in range(len(starts) - 1):
            start, stop = item(starts, key), item(starts, key + 1)
            if stop - start >= least and key < len(starts) - 2:
                add_rows(copy, _span(start, stop), key, grams, work, ahead, rounded, exact)
            else:
                left += stop - start
                for r in range(start, stop):
                    set_item(done, item(order, r), 0)
        report_faults(copy[1], order, count, status)
    return left
