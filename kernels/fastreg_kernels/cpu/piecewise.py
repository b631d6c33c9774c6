"""Piecewise polynomials, such as the columns of a spline."""

from typing import Any

from .jit import inline, kernel
from .simd import LANES, fma, gather_transposed, item, load, set_item, splat, store, where_above

Array = Any
TILE_ROWS, POWERS_AT_ONCE = 256, 4


@inline
def _place(x: Array, start: int, breaks: Array, size: int, steps: Array, offsets: Array) -> None:
    """For a tile of rows: where each one's piece begins in `coef`, and how far into it it is."""
    for r in range(TILE_ROWS):
        set_item(steps, r, item(x, min(start + r, len(x) - 1)))
    for r in range(0, TILE_ROWS, LANES):
        values, origin, offset = load(steps, r), splat(item(breaks, 0)), splat(0.0)
        for k in range(len(breaks)):
            edge = splat(item(breaks, k))
            origin = where_above(edge, values, origin, edge)
            offset = where_above(edge, values, offset, splat(float((k + 1) * size)))
        store(steps, r, values - origin)
        store(steps, TILE_ROWS + r, offset)
    for r in range(TILE_ROWS):
        set_item(offsets, r, int(item(steps, TILE_ROWS + r)))


@kernel
def evaluate(
    x: Array, breaks: Array, coef: Array, steps: Array, offsets: Array, out: Array
) -> None:
    """`coef` has a spare piece, and powers in whole groups. `out` has room for whole tiles."""
    _, columns, powers = coef.shape
    for start in range(0, len(x), TILE_ROWS):
        _place(x, start, breaks, columns * powers, steps, offsets)
        for j in range(columns):
            at = j * out.shape[1] + start
            for power in range(powers - POWERS_AT_ONCE, -1, -POWERS_AT_ONCE):
                for r in range(0, TILE_ROWS, LANES):
                    step, c = (
                        load(steps, r),
                        gather_transposed(coef, j * powers + power, offsets, r),
                    )
                    is_highest = power == powers - POWERS_AT_ONCE
                    value = c[3] if is_highest else fma(load(out, at + r), step, c[3])
                    store(out, at + r, fma(fma(fma(value, step, c[2]), step, c[1]), step, c[0]))
