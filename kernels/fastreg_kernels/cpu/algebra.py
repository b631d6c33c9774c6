"""Double-double algebra on batches of small matrices: merging and multiplying."""

from typing import Any

from .. import layout
from .jit import helper, inline, kernel
from .simd import LANES, load, splat, store
from .twofold import add_product, two_sum

Array = Any

row_start = inline(layout.row_start)


@helper
def _add_multiple(
    total: Array, total_low: Array, a: float, a_low: float, row: Array, row_low: Array
) -> None:
    """total += a * row."""
    whole = len(row) & -LANES
    for i in range(0, whole, LANES):
        high, low = add_product(
            load(total, i),
            load(total_low, i),
            splat(a),
            splat(a_low),
            load(row, i),
            load(row_low, i),
        )
        store(total, i, high)
        store(total_low, i, low)
    for i in range(whole, len(row)):
        total[i], total_low[i] = add_product(total[i], total_low[i], a, a_low, row[i], row_low[i])


@kernel
def multiply_add(total: Array, left: Array, right: Array) -> None:
    """total[b] += left[b] @ right[b]. Each has the axes batch, part, row and column."""
    for b in range(len(total)):
        for k in range(left.shape[3]):
            for i in range(left.shape[2]):
                a, a_low = left[b, 0, i, k], left[b, 1, i, k]
                if a != 0.0:
                    _add_multiple(
                        total[b, 0, i], total[b, 1, i], a, a_low, right[b, 0, k], right[b, 1, k]
                    )


@helper
def _add_shift(total: Array, part: Array, terms: int, work: Array) -> None:
    """Add what moving every row by d adds to a Gram: d h' + h d', where h = sums + weight d / 2."""
    d, d_low, h, h_low = work[0], work[1], work[2], work[3]
    for i in range(len(d)):
        at = row_start(i, terms)
        h[i], h_low[i] = add_product(
            part[0, at], part[1, at], d[i], d_low[i], part[0, 0] / 2, part[1, 0] / 2
        )
    for i in range(len(d)):
        at, count = row_start(i, terms), min(i + 1, terms)
        high, low = total[0, at:], total[1, at:]
        _add_multiple(high, low, d[i], d_low[i], h[:count], h_low[:count])
        _add_multiple(high, low, h[i], h_low[i], d[:count], d_low[:count])
        if i >= terms:
            high[terms], low[terms] = add_product(
                high[terms], low[terms], 2 * d[i], 2 * d_low[i], h[i], h_low[i]
            )


@kernel
def merge(
    total: Array,
    total_origin: Array,
    part: Array,
    part_origin: Array,
    index: Array,
    terms: int,
    work: Array,
) -> None:
    """total[index[k]] += part[k], moved from its own origin to the total's, if it has origins."""
    for k in range(len(index)):
        to = index[k]
        _add_multiple(total[to, 0], total[to, 1], 1.0, 0.0, part[k, 0], part[k, 1])
        moved = False
        for j in range(1, part_origin.shape[1]):
            work[0, j], work[1, j] = two_sum(part_origin[k, j], -total_origin[to, j])
            moved |= work[0, j] != 0.0
        if moved:
            _add_shift(total[to], part[k], terms, work)
