"""The weighted Gram of a block, in float64 or in double-double.

`patches` lists the corners (row, column) of the 4 x 4 patches to compute, in a cache-friendly
order. `sums` holds their running totals in that order, and is emptied into the packed Gram often
enough that its own rounding stays negligible.
"""

import math
from typing import Any

from .. import layout
from .jit import helper, inline, kernel
from .products import PATCH, SIDE, add_square, add_triangle, add_two_rows, exact_square
from .simd import LANES, lane_sum, load, splat, store
from .tile import LINE, fetch_ahead, find_streams, pack, padded, remainders
from .twofold import add, multiply, two_sum

Array = Any
_TILES_BETWEEN_FLUSHES = 32
_PREFETCH_LIMIT = 1 << 19

row_start = inline(layout.row_start)


@helper
def _flush(patches: Array, sums: Array, width: int, terms: int, total: Array) -> None:
    """Move `sums` into the packed `total`."""
    size = len(sums) // len(patches)
    for patch in range(len(patches)):
        top, left = patches[patch, 0], patches[patch, 1]
        for i in range(top, min(top + SIDE, width)):
            first = row_start(i, terms)
            for j in range(left, min(left + SIDE, i + 1)):
                if j < terms or j == i:
                    cell, at = patch * size + (i - top) * SIDE + j - left, first + min(j, terms)
                    low = sums[cell + PATCH] if size > PATCH else 0.0
                    total[0, at], total[1, at] = add(total[0, at], total[1, at], sums[cell], low)
        for cell in range(patch * size, (patch + 1) * size, LANES):
            store(sums, cell, splat(0.0))


@inline
def _flush_is_due(start: int, step: int, rows: int) -> bool:
    return start + step >= rows or (start // step + 1) % _TILES_BETWEEN_FLUSHES == 0


@kernel
def rounded_gram(
    table: Array,
    status: Array,
    weights: Array,
    origin: Array,
    terms: int,
    patches: Array,
    tile: Array,
    pitch: int,
    sums: Array,
    streams: Array,
    total: Array,
) -> None:
    """Add sum_r w_r (z_r - origin)(z_r - origin)' to `total`, and flag unusable rows."""
    rows, width, step = len(status), len(table), pitch - LANES
    found, row_bytes = find_streams(table, streams)
    # The next tile's memory is fetched a little after each patch, to hide behind the arithmetic.
    quota = row_bytes * step // (LINE * len(patches)) + 1
    streams = streams[: found if row_bytes * step <= _PREFETCH_LIMIT else 0]
    for start in range(0, rows, step):
        count = min(step, rows - start)
        pack(table, status, weights, start, count, origin, tile, pitch)
        cursor = (0, 0)
        for patch in range(len(patches)):
            cursor = fetch_ahead(streams, start + step, step, cursor, quota)
            i, j, at = patches[patch, 0], patches[patch, 1], patch * PATCH
            if width - i <= 2:
                add_two_rows(tile, i, tile, j, pitch, count, sums, at)
            elif i == j:
                add_triangle(tile, i, tile, j, pitch, count, sums, at)
            else:
                add_square(tile, i, tile, j, pitch, count, sums, at)
        if _flush_is_due(start, step, rows):
            _flush(patches, sums, width, terms, total)


@helper
def _shift_exactly(origin: Array, count: int, tile: Array, low: Array, pitch: int) -> None:
    for j in range(1, len(origin)):
        if origin[j] != 0.0:
            for r in range(0, count, LANES):
                at = j * pitch + r
                high, error = two_sum(load(tile, at), load(tile, r) * splat(-origin[j]))
                high, error = two_sum(high, error + load(low, at))
                store(tile, at, high)
                store(low, at, error)


@helper
def _mark_bounds(width: int, count: int, tile: Array, low: Array, pitch: int) -> bool:
    """Note each column's norm for `exact_square`; return whether any low part is not zero."""
    residue = splat(0.0)
    for j in range(width):
        squares = splat(0.0)
        for at in range(j * pitch, j * pitch + count, LANES):
            squares = squares + load(tile, at) * load(tile, at)
            residue = residue + load(low, at) * load(low, at)
        tile[(j + 1) * pitch - 1] = 2.0 * math.sqrt(lane_sum(squares))
    return bool(lane_sum(residue) > 0.0)


@helper
def _weigh_exactly(
    weights: Array, width: int, count: int, tiles: Array, pitch: int, size: int
) -> None:
    """Write tiles 0 and 1 (high and low parts) times the weights to tiles 2 and 3."""
    for r in range(padded(count)):
        tiles[2 * size + r] = weights[r] if r < count and tiles[r] != 0.0 else 0.0
        tiles[3 * size + r] = 0.0
    for j in range(1, width):
        for r in range(0, count, LANES):
            at = j * pitch + r
            weight = load(tiles, 2 * size + r)
            high, low = multiply(load(tiles, at), load(tiles, size + at), weight, splat(0.0))
            store(tiles, 2 * size + at, high)
            store(tiles, 3 * size + at, low)


@kernel
def exact_gram(
    table: Array,
    status: Array,
    weights: Array,
    origin: Array,
    terms: int,
    patches: Array,
    tiles: Array,
    pitch: int,
    sums: Array,
    zeros: Array,
    scratch: Array,
    total: Array,
) -> None:
    """As `rounded_gram`, but no value, shift, weighting or product is rounded to float64."""
    rows, width, step, size = len(status), len(table), pitch - LANES, len(tiles) // 4
    right, right_low = tiles[:size], tiles[size : 2 * size]
    first = 2 * size if len(weights) else 0
    left, left_low = tiles[first : first + size], tiles[first + size : first + 2 * size]
    for start in range(0, rows, step):
        count = min(step, rows - start)
        pack(table, status, weights[:0], start, count, zeros, right, pitch)
        for at in range(0, size, LANES):
            store(right_low, at, splat(0.0))
        remainders(table, start, count, right, right_low, pitch)
        _shift_exactly(origin, count, right, right_low, pitch)
        left_is_split = right_is_split = _mark_bounds(width, count, right, right_low, pitch)
        if len(weights):
            _weigh_exactly(weights[start:], width, count, tiles, pitch, size)
            left_is_split = _mark_bounds(width, count, left, left_low, pitch)
        for patch in range(len(patches)):
            i, j = patches[patch, 0], patches[patch, 1]
            exact_square(left, i, right, j, pitch, count, scratch)
            if left_is_split:
                add_square(left_low, i, right, j, pitch, count, scratch, PATCH)
            if right_is_split:
                add_square(left, i, right_low, j, pitch, count, scratch, PATCH)
            for cell in range(0, PATCH, LANES):
                at = 2 * PATCH * patch + cell
                part, part_low = load(scratch, cell), load(scratch, PATCH + cell)
                high, low = add(load(sums, at), load(sums, at + PATCH), part, part_low)
                store(sums, at, high)
                store(sums, at + PATCH, low)
        if _flush_is_due(start, step, rows):
            _flush(patches, sums, width, terms, total)
