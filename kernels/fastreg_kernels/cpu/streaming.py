"""out[r] = coef[0] + sum_j coef[j] (z_rj - origin[j]), straight from columns of float64.

With one product for each value, copying it to a tile would take longer than reading it does.
"""

from typing import Any

from ..layout import ADDRESS, FLOAT64, STRIDE
from .jit import inline, kernel
from .simd import LANES, fma, item, lane_sum, load, set_item, splat, store, where_above
from .stored import read_scalar, read_vector
from .tile import field

Array = Any
_ROWS_IN_CACHE, _STREAMS = 2048, 4


@inline
def _add_columns(
    table: Array, j: int, count: int, origin: Array, coef: Array, start: int, stop: int, out: Array
) -> None:
    whole = stop & -LANES
    for r in range(start, whole, LANES):
        total = load(out, r)
        for c in range(j, j + count):
            value = read_vector(FLOAT64, field(table, c, ADDRESS) + 8 * r)
            total = fma(value - splat(item(origin, c)), splat(item(coef, c)), total)
        store(out, r, total)
    for r in range(whole, stop):
        for c in range(j, j + count):
            one = read_scalar(FLOAT64, field(table, c, ADDRESS) + 8 * r) - item(origin, c)
            set_item(out, r, fma(one, item(coef, c), item(out, r)))


@kernel
def down_columns(table: Array, rows: int, origin: Array, coef: Array, out: Array) -> None:
    """Each column is contiguous."""
    for start in range(0, rows, _ROWS_IN_CACHE):
        stop = min(start + _ROWS_IN_CACHE, rows)
        for r in range(start, stop):
            set_item(out, r, 0.0)
        for j in range(1, len(table), _STREAMS):
            if j + _STREAMS <= len(table):
                _add_columns(table, j, _STREAMS, origin, coef, start, stop, out)
            else:
                _add_columns(table, j, len(table) - j, origin, coef, start, stop, out)
        for r in range(start, stop):
            set_item(out, r, item(out, r) + item(coef, 0))


@kernel
def along_rows(table: Array, rows: int, origin: Array, coef: Array, out: Array) -> None:
    """Each row is contiguous, and at least a vector long. Its last vector may overlap another."""
    first, stride, last = field(table, 1, ADDRESS) - 8, field(table, 1, STRIDE), len(table) - LANES
    for lane in range(LANES):
        set_item(out, lane, lane >= (1 - len(table)) % LANES)
    is_new, zero = load(out, 0), splat(0.0)
    for r in range(0, rows, 2):
        one, other = first + r * stride, first + min(r + 1, rows - 1) * stride
        shift, slopes = load(origin, last), load(coef, last)
        a = where_above(is_new, zero, (read_vector(FLOAT64, one + 8 * last) - shift) * slopes, zero)
        b = where_above(
            is_new, zero, (read_vector(FLOAT64, other + 8 * last) - shift) * slopes, zero
        )
        for j in range(1, last, LANES):
            shift, slopes = load(origin, j), load(coef, j)
            a = fma(read_vector(FLOAT64, one + 8 * j) - shift, slopes, a)
            b = fma(read_vector(FLOAT64, other + 8 * j) - shift, slopes, b)
        set_item(out, r, lane_sum(a) + item(coef, 0))
        set_item(out, r + 1, lane_sum(b) + item(coef, 0))
