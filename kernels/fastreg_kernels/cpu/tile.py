"""Packing rows of a block into a *tile*: float64, a column after another, small enough to cache.

Column j starts at j * pitch. Column 0 holds each row's scale: 0 for a row not in use, otherwise 1
or the root of its weight. Rows are padded with zeros to a whole number of vectors.
"""

import math
from typing import Any

from ..layout import ADDRESS, FLOAT64, INFINITE, KIND, MISSING, STRIDE, TICKS
from .jit import helper, inline, kernel
from .simd import LANES, LINE, Vector, item, items, lane_sum, load, prefetch, set_item, splat, store
from .stored import ITEM_BYTES, is_long, read_shifted, read_transposed, read_vector

Array = Any
_EXACT_INTEGERS = 2.0**52


@inline
def padded(count: int) -> int:
    return (count + LANES - 1) & -LANES


@inline
def field(table: Array, j: int, name: int) -> int:
    """table[j, name], which compiles and runs sooner."""
    return int(item(table, 4 * j + name))


@inline
def clear(array: Array) -> None:
    for i in range(len(array)):
        set_item(array, i, 0.0)


@inline
def _converts_plainly(table: Array, j: int, origin: Array) -> bool:
    """Whether column j may be widened first and shifted afterwards."""
    fits = abs(origin[j]) < _EXACT_INTEGERS or not is_long(field(table, j, KIND))
    return bool(fits and field(table, j, TICKS) == 1)


@inline
def _adjacent(table: Array, j: int, origin: Array) -> int:
    """How many columns from j, up to LANES, lie side by side in each row of one array."""
    width, size = 1, ITEM_BYTES[field(table, j, KIND)]
    while (
        width < LANES
        and j + width < len(table)
        and field(table, j + width, ADDRESS) == field(table, j, ADDRESS) + width * size
        and field(table, j + width, STRIDE) == field(table, j, STRIDE)
        and field(table, j + width, KIND) == field(table, j, KIND)
        and _converts_plainly(table, j + width, origin)
    ):
        width += 1
    return width


@inline
def _fill_column(
    kind: int, address: int, size: int, count: int, origin: float, tile: Array, at: int
) -> Vector:
    """Two vectors at a time, or the sum of the values, which it returns, would set the pace."""
    checksum, shift = splat(0.0), splat(origin)
    for r in range(0, count, 2 * LANES):
        second = min(r + LANES, count - LANES)
        a = (read_vector(kind, address + r * size) - shift) * load(tile, r)
        b = (read_vector(kind, address + second * size) - shift) * load(tile, second)
        store(tile, at + r, a)
        store(tile, at + second, b)
        checksum = checksum + (a + b)
    return checksum


@inline
def _fill_columns(
    kind: int, address: int, stride: int, count: int, width: int, tile: Array, at: int, pitch: int
) -> Vector:
    """Up to LANES that lie side by side. Their origins are passed in the start of the first."""
    checksum, origins = splat(0.0), items(tile, at)
    for r in range(0, count, LANES):
        columns = read_transposed(kind, address + r * stride, stride)
        scale, subtotal = load(tile, r), splat(-0.0)
        for c in range(LANES):
            if c < width:
                values = (columns[c] - splat(origins[c])) * scale
                store(tile, at + c * pitch + r, values)
                subtotal = subtotal + values
        checksum = checksum + subtotal
    return checksum


@helper
def fill(
    table: Array, rows: int, start: int, count: int, origin: Array, tile: Array, pitch: int
) -> bool:
    """Write scale * (value - origin) for `count` of the block's `rows`. True if all are finite."""
    checksum, rest, j = splat(0.0), 0.0, 1
    while j < len(table):
        kind, stride, at = field(table, j, KIND), field(table, j, STRIDE), j * pitch
        address, size = field(table, j, ADDRESS) + start * stride, ITEM_BYTES[kind]
        width, done, part = 1, 0, splat(0.0)
        # The commonest cases are spelt out, so that their loops need test nothing.
        if stride == size and _converts_plainly(table, j, origin):
            done = count & -LANES
            if kind == FLOAT64:
                part = _fill_column(FLOAT64, address, 8, done, origin[j], tile, at)
            else:
                part = _fill_column(kind, address, size, done, origin[j], tile, at)
        elif stride > size and _converts_plainly(table, j, origin):
            width = _adjacent(table, j, origin)
            # A read is LANES wide, so for the array's last rows it would pass the end.
            unsafe = 0 if width == LANES else ((LANES - width) * size + stride - 1) // stride
            done = max(0, min(count, rows - unsafe - start)) & -LANES
            for c in range(width):
                set_item(tile, at + c, item(origin, j + c))
            if kind == FLOAT64 and width == LANES:
                part = _fill_columns(FLOAT64, address, stride, done, LANES, tile, at, pitch)
            else:
                part = _fill_columns(kind, address, stride, done, width, tile, at, pitch)
        checksum = checksum + part
        for c in range(j, j + width):
            for r in range(done, padded(count)):
                value = 0.0
                if r < count:
                    at = field(table, c, ADDRESS) + (start + r) * stride
                    value = read_shifted(kind, at, field(table, c, TICKS), origin[c]) * tile[r]
                tile[c * pitch + r] = value
                rest += value
        j += width
    return math.isfinite(lane_sum(checksum) + rest)


@helper
def _screen(width: int, start: int, count: int, status: Array, tile: Array, pitch: int) -> None:
    """Zero each row that holds NaN or infinity, and record which in its status."""
    for first in range(0, count, LANES):
        scale = load(tile, first)
        for j in range(1, width):
            scale = scale + load(tile, j * pitch + first) * splat(0.0)
        store(tile, first, scale)
    for r in range(count):
        if math.isnan(tile[r]):
            fault = INFINITE
            tile[r] = 0.0
            for j in range(1, width):
                if math.isnan(tile[j * pitch + r]):
                    fault = MISSING
                tile[j * pitch + r] = 0.0
            if status[start + r] == 0:
                status[start + r] = fault


@helper
def pack(
    table: Array,
    status: Array,
    weights: Array,
    start: int,
    count: int,
    origin: Array,
    tile: Array,
    pitch: int,
) -> None:
    """Fill a tile with the usable rows, scaled by the roots of `weights` unless that is empty."""
    flags = status[start : start + count]
    if len(weights):
        chosen = weights[start : start + count]
        for r in range(count):
            tile[r] = math.sqrt(chosen[r] if flags[r] == 0 else 0.0)
    else:
        for r in range(count):
            tile[r] = flags[r] == 0
    for r in range(count, padded(count)):
        tile[r] = 0.0
    if not fill(table, len(status), start, count, origin, tile, pitch):
        _screen(len(table), start, count, status, tile, pitch)


@helper
def remainders(table: Array, start: int, count: int, tile: Array, low: Array, pitch: int) -> bool:
    """For a tile filled with no shift, write to `low` what widening rounded away, if anything.

    Only the columns of 64-bit integers are written, so the others must be zero already.
    """
    is_rounded = False
    for j in range(1, len(table)):
        kind, ticks, squares = field(table, j, KIND), field(table, j, TICKS), splat(0.0)
        if not is_long(kind):
            continue
        for r in range(j * pitch, j * pitch + padded(count), LANES):
            store(low, r, splat(0.0))
            squares = squares + load(tile, r) * load(tile, r)
        if ticks != 1 or lane_sum(squares) >= _EXACT_INTEGERS**2:
            is_rounded = True
            for r in range(count):
                at = field(table, j, ADDRESS) + (start + r) * field(table, j, STRIDE)
                low[j * pitch + r] = read_shifted(kind, at, ticks, tile[j * pitch + r]) * tile[r]
    return is_rounded


@inline
def fetch_ahead(streams: Array, row: int, count: int, cursor: Any, lines: int) -> Any:
    """Prefetch `lines` more cache lines of `count` rows from `row`; return the new cursor.

    `streams` holds an address and a stride for each run of memory that the block reads.
    """
    stream, offset = cursor
    while lines > 0 and stream < len(streams):
        stride = item(streams, 2 * stream + 1)
        first = item(streams, 2 * stream) + row * stride
        stop = min(offset + lines * LINE, count * stride)
        while offset < stop:
            prefetch(first + offset)
            offset += LINE
            lines -= 1
        if offset >= count * stride:
            stream, offset = stream + 1, 0
    return stream, offset


@inline
def is_beside(table: Array, j: int, first: int) -> bool:
    """Whether column j lies in the same rows of memory as column `first`."""
    return 0 < field(table, j, ADDRESS) - field(table, first, ADDRESS) < field(table, first, STRIDE)


@helper
def find_streams(table: Array, streams: Array) -> tuple[int, int]:
    """List the runs of memory worth prefetching; return their count and the bytes in a row."""
    found = row_bytes = 0
    j = 1
    while j < len(table):
        first, stride, size = j, field(table, j, STRIDE), ITEM_BYTES[field(table, j, KIND)]
        j += 1
        while j < len(table) and is_beside(table, j, first):
            j += 1
        if 0 < stride <= max(LINE, 2 * (j - first) * size):
            streams[found, 0], streams[found, 1] = field(table, first, ADDRESS), stride
            found += 1
            row_bytes += stride
    return found, row_bytes


@kernel
def widen(table: Array, rows: int, origin: Array, out: Array, pitch: int) -> None:
    """Write every column minus its origin to `out`, as one tile."""
    for r in range(pitch):
        out[r] = 1.0
    fill(table, rows, 0, rows, origin, out, pitch)
