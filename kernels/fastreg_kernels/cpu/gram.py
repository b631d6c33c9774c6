"""The weighted Gram of some rows, in float64 or in double-double.

A `block` is a column table, the status and the weights, which may be empty. `grams` holds packed,
origin and float64_squares by key, of which the last may be empty, and then the count of terms.

`patches` lists the corners (row, column) of the 4 x 4 patches to compute, in a cache-friendly
order. `sums` holds their running totals in that order, and is emptied into the packed Gram often
enough that its own rounding stays negligible.
"""

import math
from typing import Any

from . import cells
from .algebra import row_start
from .jit import helper, inline, kernel
from .products import (
    BAND,
    EXACT_BAND,
    PATCH,
    SIDE,
    add_band,
    add_square,
    add_triangle,
    add_two_rows,
    exact_band,
)
from .simd import LANES, LINE, item, lane_sum, load, magnitude, set_item, splat, store, take_room
from .tile import clear, fetch_ahead, find_streams, pack, padded, remainders
from .twofold import add, multiply, two_sum

Array = Any
ORIGIN_ROWS = 31
_TILES_BETWEEN_FLUSHES, _TILES_IN_CACHE = 32, 6
_PREFETCH_LIMIT = 1 << 19


@helper
def _choose_origin(
    block: Any, start: int, stop: int, most: int, is_exact: bool, origin: Array, work: Any
) -> None:
    """The medians of up to `most` of the first usable rows, if there are any."""
    (table, status, weights), tile, pitch, found = block, work[0], work[1], 0
    while start < stop and not found:
        count = min(pitch - LANES, stop - start, 4 * most + 4)
        clear(origin)
        pack(table, status, weights[:0], start, count, origin, tile, pitch)
        for j in range(len(origin)):
            found, first = 0, j * pitch
            least, greatest = math.inf, -math.inf
            for r in range(count):
                if item(status, start + r) == 0:
                    value = item(tile, first + r)
                    least, greatest = min(least, value), max(greatest, value)
                    if found < most:
                        for at in range(first, first + found):  # An insertion with no branches.
                            other = item(tile, at)
                            set_item(tile, at, min(value, other))
                            value = max(value, other)
                        set_item(tile, first + found, value)
                    found += 1
                    if found == ORIGIN_ROWS:
                        break
            median = item(tile, first + min(found, most) // 2) if found else 0.0
            # Double-double has digits to spare, and a shift that rounds would double its work.
            set_item(origin, j, 0.0 if is_exact and greatest - least > abs(median) / 4 else median)
        start += count


@helper
def flush(
    patches: Array, sums: Array, width: int, terms: int, total: Array, float64_squares: Array
) -> None:
    """Move `sums` into one key's packed `total`, and its `float64_squares` unless that is empty."""
    size, length = len(sums) // len(patches), total.shape[1]
    for patch in range(len(patches)):
        top, left = item(patches, 2 * patch), item(patches, 2 * patch + 1)
        for i in range(top, min(top + SIDE, width)):
            first, row = row_start(i, terms), patch * size + (i - top) * SIDE - left
            for j in range(left, min(left + SIDE, i + 1)):
                if j < terms or j == i:
                    at = first + min(j, terms)
                    rest = item(sums, row + j + PATCH) if size > PATCH else 0.0
                    old, old_low = item(total, at), item(total, length + at)
                    high, low = add(old, old_low, item(sums, row + j), rest)
                    set_item(total, at, high)
                    set_item(total, length + at, low)
            if top == left and len(float64_squares):
                set_item(float64_squares, i, item(float64_squares, i) + item(sums, row + i))
        for cell in range(patch * size, (patch + 1) * size, LANES):
            store(sums, cell, splat(0.0))


@inline
def add_patches(
    tile: Array,
    pitch: int,
    count: int,
    width: int,
    patches: Array,
    sums: Array,
    streams: Array,
    next_row: int,
    quota: int,
) -> None:
    """Add a tile's products to `sums`.

    After each patch `quota` lines of `count` rows from `next_row` are fetched, to hide behind the
    arithmetic.
    """
    cursor, patch = (0, 0), 0
    while patch < len(patches):
        i, j, at = item(patches, 2 * patch), item(patches, 2 * patch + 1), patch * PATCH
        third = 2 * min(patch + 2, len(patches) - 1)
        is_tall = (item(patches, third) == i + 2 * SIDE) & (item(patches, third + 1) == j)
        if is_tall and i != j and i + 3 * SIDE <= width + 1:  # Three patches make whole bands.
            for row in range(0, 3 * SIDE, BAND):
                cursor = fetch_ahead(streams, next_row, count, cursor, (quota * BAND + 3) // SIDE)
                add_band(tile, i + row, tile, j, pitch, count, sums, at + SIDE * row)
            patch += 3
            continue
        cursor = fetch_ahead(streams, next_row, count, cursor, quota)
        if width - i <= 2:
            add_two_rows(tile, i, tile, j, pitch, count, sums, at)
        elif i == j:
            add_triangle(tile, i, tile, i, pitch, count, sums, at)
        else:
            add_square(tile, i, tile, j, pitch, count, sums, at)
        patch += 1


@helper
def _shift_exactly(origin: Array, count: int, is_split: bool, tiles: Array, pitch: int) -> bool:
    """Shift tile 0, with its low parts in tile 1, and note each column's norm for `exact_band`.

    Returns whether any low part is not zero. If the tile was not split, tile 1 was all zeros.
    """
    size, residue = len(tiles) // 4, splat(0.0)
    for j in range(len(origin)):
        squares, shift = splat(0.0), -item(origin, j) if j else 0.0
        for at in range(j * pitch, j * pitch + count, LANES):
            high = load(tiles, at)
            if shift != 0.0 or is_split:
                high, error = two_sum(high, load(tiles, at - j * pitch) * splat(shift))
                high, error = two_sum(high, error + load(tiles, size + at))
                store(tiles, at, high)
                store(tiles, size + at, error)
                residue = residue + magnitude(error)
            squares = squares + high * high
        set_item(tiles, (j + 1) * pitch - 1, 2.0 * math.sqrt(lane_sum(squares)))
    return bool(lane_sum(residue) != 0.0)


@helper
def _weigh_exactly(
    weights: Array, start: int, count: int, width: int, tiles: Array, pitch: int
) -> bool:
    """Write tiles 0 and 1 times the weights to tiles 2 and 3. Otherwise as `_shift_exactly`."""
    size, residue = len(tiles) // 4, splat(0.0)
    for r in range(padded(count)):
        weight = item(weights, start + r) if item(tiles, r) != 0.0 else 0.0
        set_item(tiles, 2 * size + r, weight)
    for j in range(width):
        squares = splat(0.0)
        for at in range(j * pitch, j * pitch + count, LANES):
            weight = load(tiles, 2 * size + at - j * pitch)
            high, low = multiply(load(tiles, at), load(tiles, size + at), weight, splat(0.0))
            store(tiles, 2 * size + at, high)
            store(tiles, 3 * size + at, low)
            squares, residue = squares + high * high, residue + magnitude(low)
        set_item(tiles, 2 * size + (j + 1) * pitch - 1, 2.0 * math.sqrt(lane_sum(squares)))
    return bool(lane_sum(residue) != 0.0)


@helper
def _add_exactly(
    block: Any, start: int, count: int, origin: Array, work: Any, next_row: int, quota: int
) -> None:
    """As `pack` and `add_patches`, but no value, shift, weighting or product is rounded."""
    (table, status, weights), (tiles, pitch, patches, sums, spare, streams) = block, work
    width, size, cursor = len(table), len(tiles) // 4, (0, 0)
    zeros, low, part = spare[PATCH:], tiles[size : 2 * size], spare
    pack(table, status, weights[:0], start, count, zeros, tiles, pitch)
    was_split = remainders(table, start, count, tiles, low, pitch)
    left_is_split = is_split = _shift_exactly(origin, count, was_split, tiles, pitch)
    columns, left = size // pitch, 0
    if len(weights):
        left = 2 * columns
        left_is_split = _weigh_exactly(weights, start, count, width, tiles, pitch)
    for patch in range(len(patches)):
        cursor = fetch_ahead(streams, next_row, count, cursor, quota)
        i, j = item(patches, 2 * patch), item(patches, 2 * patch + 1)
        # Each side's low parts, if it has any, times the other's high parts.
        for side in range(1 - left_is_split, 1 + is_split):
            a, b = left + i + (1 - side) * columns, j + side * columns
            add_square(tiles, a, tiles, b, pitch, count, part, 0)
        for row in range(0, min(SIDE, width - i), EXACT_BAND):
            high, rest = exact_band(tiles, left + i + row, j, pitch, count)
            at, rest = 2 * PATCH * patch + SIDE * row, rest + load(part, SIDE * row)
            total, total_low = add(load(sums, at), load(sums, at + PATCH), high, rest)
            store(sums, at, total)
            store(sums, at + PATCH, total_low)
        for cell in range(0, PATCH, LANES):
            store(part, cell, splat(0.0))
    if is_split:
        clear(low)


def work_size(width: int, pitch: int, patches: int, is_exact: bool) -> int:
    """Of the room for `lay_out`."""
    tile = (width + SIDE) * pitch
    return (4 * tile + 2 * PATCH * patches if is_exact else tile + PATCH * patches) + width + 64


@helper
def lay_out(table: Array, plan: Any, room: Array, is_exact: bool) -> tuple[Any, int]:
    """The work areas for `add_rows`, and the bytes to prefetch for each row.

    `plan` holds the pitch, the patches and room for the streams.
    """
    pitch, patches, streams = plan
    clear(room)
    tile = ((len(table) + SIDE - 1) & -SIDE) * pitch
    tiles, room = take_room(room, 4 * tile if is_exact else tile)
    sums, spare = take_room(room, (1 + is_exact) * PATCH * len(patches))
    found, row_bytes = find_streams(table, streams)
    streams = streams[: found if row_bytes * pitch <= _PREFETCH_LIMIT else 0]
    return (tiles, pitch, patches, sums, spare, streams), row_bytes


@helper
def add_rows(
    block: Any, span: Any, key: int, grams: Any, work: Any, ahead: Any, rounded: Any, exact: Any
) -> None:
    """Add a span of rows to one key's Gram, and flag the unusable ones.

    `span` is the start, the stop, and how many rows an origin may be the median of. `ahead` is how
    far on to prefetch, and the bytes in a row. One of `rounded` and `exact` is None, which spares
    compiling its code.
    """
    (table, status, weights), (start, stop, most), terms = block, span, grams[3]
    tile, pitch, patches, sums, _, streams = work
    origin, step = grams[1][key], pitch - LANES
    if item(origin, 0) == 0.0:
        _choose_origin(block, start, stop, most, exact is not None, origin, work)
    for first in range(start, stop if len(patches) else 0, step):
        count, squares = min(step, stop - first), origin[:0]
        quota = ahead[1] * count // (LINE * len(patches)) + 1
        if rounded is not None:
            pack(table, status, weights, first, count, origin, tile, pitch)
            row, squares = first + ahead[0], grams[2][key]
            add_patches(tile, pitch, count, len(table), patches, sums, streams, row, quota)
        if exact is not None:
            _add_exactly(block, first, count, origin, work, first + ahead[0], quota)
        if first + step >= stop or ((first - start) // step + 1) % _TILES_BETWEEN_FLUSHES == 0:
            flush(patches, sums, len(table), terms, grams[0][key], squares)


@kernel
def add_gram(
    block: Any, grams: Any, plan: Any, room: Array, rounded: Any, exact: Any, table: Any, own: Any
) -> None:
    """Add all the rows to the first key. With no patches, only choose its origin.

    A `table` of `cells`, with its `own` room, takes each stretch of rows while it is in the cache.
    """
    work, row_bytes = lay_out(block[0], plan, room, exact is not None)
    rows, ahead = len(block[1]), (plan[0] - LANES, row_bytes)
    stretch = rows + 1
    if table is not None:
        stretch, beside = _TILES_IN_CACHE * ahead[0], cells.lay_out(block, table, own)
    for start in range(0, rows, stretch):
        span = (start, min(start + stretch, rows), ORIGIN_ROWS)
        add_rows(block, span, 0, grams, work, ahead, rounded, exact)
        if table is not None:
            cells.add_rows(block, table, start, span[1], beside, (plan[2][:0], 0))
