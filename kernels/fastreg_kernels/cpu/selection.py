"""Copying chosen rows of a block, and dividing keys among threads.

A `share` is a mask and a shift: key k belongs to the thread whose mask has bit (k >> shift) % 64.
So each sum has one owner, who adds its rows in order, however many threads there are.
"""

from typing import Any

from ..layout import ADDRESS, FLOAT64, KIND, STRIDE, TICKS
from .jit import helper, inline
from .simd import address_of, item, set_item
from .stored import ITEM_BYTES, read_scalar
from .tile import field, is_beside

Array = Any
_ROWS_IN_CACHE = 32


@inline
def owns(share: tuple[int, int], key: int) -> int:
    return (share[0] >> ((key >> share[1]) & 63)) & 1


@helper
def take(block: Any, order: Array, count: int, copy: Any, values: Array) -> None:
    """Make `copy` a block of the first `count` rows in `order`, with its columns in `values`.

    They must all be in use, and the status of `copy` all zeros.
    """
    (table, _, weights), (listed, status, chosen), j = block, copy, 1
    for r in range(count if len(weights) else 0):
        set_item(chosen, r, item(weights, item(order, r)))
    while j < len(table):
        first, j = j, j + 1
        while j < len(table) and is_beside(table, j, first):
            j += 1
        step = _ROWS_IN_CACHE if j > first + 1 else count + 1
        for start in range(0, count, step):
            for c in range(first, j):
                address, kind, at = (
                    field(table, c, ADDRESS),
                    field(table, c, KIND),
                    (c - 1) * len(status),
                )
                # Eight bytes are copied as they are, since a long integer must not be rounded.
                read, kind = (FLOAT64, kind) if ITEM_BYTES[kind] == 8 else (kind, FLOAT64)
                apart, stop = field(table, c, STRIDE), min(start + step, count)
                if read == FLOAT64:
                    for r in range(start, stop):
                        value = read_scalar(FLOAT64, address + item(order, r) * apart)
                        set_item(values, at + r, value)
                else:
                    for r in range(start, stop):
                        value = read_scalar(read, address + item(order, r) * apart)
                        set_item(values, at + r, value)
                listed[c, ADDRESS], listed[c, STRIDE] = address_of(values, at), 8
                listed[c, KIND], listed[c, TICKS] = kind, field(table, c, TICKS)


@helper
def report_faults(found: Array, order: Array, count: int, status: Array) -> None:
    """Move to `status` the flags that were set in a copy of some rows."""
    faults = 0
    for r in range(count):
        faults |= item(found, r)
    for r in range(count if faults else 0):
        set_item(status, item(order, r), item(found, r))
        set_item(found, r, 0)
