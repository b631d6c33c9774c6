"""Copying chosen rows of a block, and dividing keys among threads.

A `share` is a mask and a shift: key k belongs to the thread whose mask has bit (k >> shift) % 64.
So each sum has one owner, who adds its rows in order, however many threads there are.
"""

from typing import Any

from ..layout import ADDRESS, FLOAT64, KIND, STRIDE, TICKS
from .jit import helper, inline
from .simd import address_of, item, set_item
from .stored import ITEM_BYTES, read_scalar, read_word, write
from .tile import field, is_beside

Array = Any
_ROWS_IN_CACHE = 32


@inline
def owns(share: tuple[int, int], key: int) -> int:
    return (share[0] >> ((key >> share[1]) & 63)) & 1


@inline
def _gather(kind: int, source: int, stride: int, order: Array, span: Any, target: int) -> None:
    for r in range(span[0], span[1]):
        write(target + 8 * r, read_scalar(kind, source + item(order, r) * stride))


@helper
def take(block: Any, order: Array, count: int, copy: Any, values: Array, inverse: Any) -> None:
    """Make `copy` a block of the first `count` rows in `order`, with its columns in `values`.

    They must all be in use, and the status of `copy` all zeros. `inverse` is a first row and the
    place of each from there on, if that is known: a column is best read in its own order.
    """
    (table, _, weights), (listed, status, chosen), (row, places), j = block, copy, inverse, 1
    for r in range(count if len(weights) else 0):
        set_item(chosen, r, item(weights, item(order, r)))
    while j < len(table):
        first, j = j, j + 1
        while j < len(table) and is_beside(table, j, first):
            j += 1
        step = _ROWS_IN_CACHE if j > first + 1 else count + 1
        for start in range(0, count, step):
            span = (start, min(start + step, count))
            for c in range(first, j):
                source, stride = field(table, c, ADDRESS), field(table, c, STRIDE)
                kind, target = field(table, c, KIND), address_of(values, (c - 1) * len(status))
                # Eight bytes are copied as they are, since a long integer must not be rounded.
                if ITEM_BYTES[kind] != 8:
                    _gather(kind, source, stride, order, span, target)
                    kind = FLOAT64
                elif stride != 8 or j > first + 1 or not len(places):
                    _gather(FLOAT64, source, stride, order, span, target)
                else:
                    for r in range(len(places)):
                        write(target + 8 * item(places, r), read_word(source + 8 * (row + r)))
                listed[c, ADDRESS], listed[c, STRIDE] = target, 8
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
