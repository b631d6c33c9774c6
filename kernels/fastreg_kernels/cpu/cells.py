"""Double-double sums of products of columns, kept apart by cell: a group, a level or a cluster.

Products are formed down the columns, a vector of rows at a time. Neighbouring rows belong to
different cells, so the products are then transposed, and each row adds a vector of pairs at a time.
"""

from typing import Any

from ..layout import FLOAT64
from .jit import helper, inline, kernel
from .selection import owns, report_faults, take
from .simd import (
    LANES,
    LINE,
    address_of,
    gather,
    gather_transposed,
    item,
    items,
    load,
    prefetch,
    set_item,
    splat,
    store,
    take_room,
)
from .stored import read_scalar, read_vector, write
from .tile import clear, fetch_ahead, find_streams, pack, padded, remainders
from .twofold import add, multiply, two_sum

Array = Any
ROWS_AHEAD = 16
FEW_CELLS, _VALUES_IN_CACHE = 32, 1 << 14


@inline
def _add(
    at: int, gap: int, total: Any, total_low: Any, part: Any, part_low: Any, is_lazy: bool
) -> None:
    """A lazy sum leaves its parts unbalanced, so that the next need not wait so long for it."""
    high, error = two_sum(total, part)
    low = error + (total_low + part_low)
    if not is_lazy:
        rounded = high + low
        high, low = rounded, low - (rounded - high)
    write(at, high)
    write(at + gap, low)


@inline
def _add_lanes(
    values: Array, start: int, low: int, offsets: Array, targets: Any, sums: Array
) -> None:
    """Add values[start + offsets[k] + r] to pair k of the cell whose address is targets[r].

    Low parts lie `low` further on, unless that is 0.
    """
    count, gap, is_lazy = len(offsets), 8 * sums.shape[2], len(sums) <= FEW_CELLS
    for k in range(0, count & -LANES, LANES):
        lows = parts = gather_transposed(values, start, offsets, k)
        if low:
            lows = gather_transposed(values, start + low, offsets, k)
        for r in range(LANES):
            at, part_low = targets[r] + 8 * k, lows[r] if low else splat(-0.0)
            total, total_low = read_vector(FLOAT64, at), read_vector(FLOAT64, at + gap)
            _add(at, gap, total, total_low, parts[r], part_low, is_lazy)
    for k in range(count & -LANES, count):
        first = start + item(offsets, k)
        for r in range(LANES):
            at, one_low = targets[r] + 8 * k, item(values, first + r + low) if low else -0.0
            old, old_low = read_scalar(FLOAT64, at), read_scalar(FLOAT64, at + gap)
            _add(at, gap, old, old_low, item(values, first + r), one_low, is_lazy)


@helper
def _balance(sums: Array) -> None:
    """Finish what `_add` put off, which it does only with few cells."""
    length = sums.shape[2]
    for cell in range(len(sums) if len(sums) <= FEW_CELLS else 0):
        for at in range(2 * length * cell, 2 * length * cell + length):
            high, low = add(item(sums, at), 0.0, item(sums, at + length), 0.0)
            set_item(sums, at, high)
            set_item(sums, at + length, low)


@inline
def _fetch(array: Array, start: int, count: int) -> None:
    first = address_of(array, start)
    for address in range(first & -LINE, first + 8 * count, LINE):
        prefetch(address)


@inline
def _find_origins(
    tile: Array, pitch: int, first: int, cells: Array, origins: Array, places: Array
) -> None:
    """Write where each lane's origin is. A cell with none takes the first row that it sees."""
    width = origins.shape[1]
    for r in range(LANES):
        # A row not in use reads some cell's origin, and is never added.
        at = max(item(cells, first + r), 0) * width
        set_item(places, r, at)
        if item(origins, at) == 0.0 and item(cells, first + r) >= 0:
            for j in range(width):
                set_item(origins, at + j, item(tile, j * pitch + first + r))


@helper
def _add_tile(
    block: Any, start: int, count: int, table: Any, work: Any, streams: Array, quota: int
) -> None:
    """`work` has the cells of the tile's rows. Operands are spread as high, low, weighted high and
    weighted low parts: a vector of each for each column."""
    (columns, status, weights), (pairs, origins, sums) = block, table
    tile, low, pitch, zeros, spread, cells, targets, unused, offsets = work
    width, size, cursor = len(columns), len(pairs), (0, 0)
    in_tile, in_spread, places = offsets[:size], offsets[size : 2 * size], offsets[2 * size :]
    are_sums, weighted = item(places, LANES), 2 * LANES if len(weights) else 0
    pack(columns, status, weights[:0], start, count, zeros, tile, pitch)
    is_split = remainders(columns, start, count, tile, low, pitch)
    for r in range(padded(count)):
        is_used, target = item(tile, r) != 0.0, address_of(sums, item(cells, r) * 2 * sums.shape[2])
        set_item(targets, r, target if is_used else address_of(unused, 0))
        set_item(cells, r, item(cells, r) if is_used else -1)
    for r in range(count if weighted else 0):
        weight = item(weights, start + r)
        set_item(tile, pitch * width + r, weight if item(tile, r) != 0.0 else 0.0)
    for first in range(0, count, LANES):
        cursor = fetch_ahead(streams, start + count, count, cursor, quota)
        if sums.size > _VALUES_IN_CACHE:
            for r in range(first + ROWS_AHEAD, first + ROWS_AHEAD + LANES):
                _fetch(sums, item(cells, r) * 2 * sums.shape[2], sums.shape[2] + size)
                if len(origins):
                    _fetch(origins, item(cells, r) * width, width)
        if are_sums and not (weighted or is_split):
            _add_lanes(tile, first, 0, in_tile, items(targets, first), sums)
            continue
        if len(origins):
            _find_origins(tile, pitch, first, cells, origins, places)
        for j in range(width):
            high, rest = load(tile, j * pitch + first), splat(0.0)
            if j and len(origins):
                high, rest = two_sum(high, splat(0.0) - gather(origins, j, places, 0))
            if is_split:
                high, rest = two_sum(high, rest + load(low, j * pitch + first))
            store(spread, 4 * LANES * j, high)
            store(spread, 4 * LANES * j + LANES, rest)
            if weighted:
                high, rest = multiply(high, rest, load(tile, pitch * width + first), splat(0.0))
                store(spread, 4 * LANES * j + weighted, high)
                store(spread, 4 * LANES * j + weighted + LANES, rest)
        for k in range(0 if are_sums else size):
            a, b = 4 * LANES * item(pairs, 2 * k) + weighted, 4 * LANES * item(pairs, 2 * k + 1)
            high, rest = multiply(
                load(spread, a), load(spread, a + LANES), load(spread, b), load(spread, b + LANES)
            )
            store(spread, item(in_spread, k), high)
            store(spread, item(in_spread, k) + LANES, rest)
        _add_lanes(spread, 0, LANES, in_spread, items(targets, first), sums)
    _balance(sums)


def work_sizes(width: int, pitch: int, pairs: int) -> tuple[int, int]:
    """Of the float64 room and the int64 room for `cell_sums`."""
    floats = (3 * width + 1) * (pitch + 2 * LANES) + 2 * (LANES + 1) * pairs + 80
    return floats, 3 * pitch + 2 * pairs + ROWS_AHEAD + 64


@kernel
def cell_sums(
    block: Any,
    cells: Array,
    table: Any,
    share: tuple[int, int],
    done: Array,
    copy: Any,
    streams: Array,
    room: Array,
    integers: Array,
) -> None:
    """Add w_r z_ra z_rb to `sums[cell_r, :, k]` for each pair k = (a, b).

    `table` is pairs, origins and sums. Unless `origins` is empty, z is shifted by its cell's.
    Unless `done` is empty, only this `share`'s rows that have a 0 there are added, through `copy`.
    """
    (columns, status, weights), pairs, pitch = block, table[0], len(copy[1])
    width, size, step = len(columns), len(pairs), pitch - LANES
    clear(room)
    tile, room = take_room(room, (width + 1) * pitch)
    low, room = take_room(room, width * pitch)
    values, room = take_room(room, (width - 1) * pitch)
    spread, room = take_room(room, LANES * (4 * width + 2 * size))
    zeros, unused = take_room(room, width)
    targets, integers = take_room(integers, pitch)
    own, integers = take_room(integers, pitch + ROWS_AHEAD)
    order, offsets = take_room(integers, pitch)
    are_sums = len(table[1]) == 0
    for k in range(size):
        are_sums &= item(pairs, 2 * k) == 0
    for k in range(size):
        column = item(pairs, 2 * k + 1)
        operand = LANES * (4 * column + (2 if len(weights) else 0))
        set_item(offsets, k, column * pitch)
        set_item(offsets, size + k, operand if are_sums else LANES * (4 * width + 2 * k))
    set_item(offsets, 2 * size + LANES, are_sums)
    found, row_bytes = find_streams(columns, streams)
    work, start = (tile, low, pitch, zeros, spread, own, targets, unused, offsets), 0
    while start < len(status):
        count = 0
        if len(done):
            while start < len(status) and count < step:
                set_item(order, count, start)
                count += (item(done, start) == 0) & owns(share, item(cells, start))
                start += 1
            for r in range(count):
                set_item(own, r, item(cells, item(order, r)))
            take(block, order, count, copy, values)
            _add_tile(copy, 0, count, table, work, streams[:0], 0)
            report_faults(copy[1], order, count, status)
        else:
            count = min(step, len(status) - start)
            for r in range(min(count + ROWS_AHEAD, len(status) - start)):
                set_item(own, r, item(cells, start + r))
            quota = row_bytes * LANES // LINE + 1
            _add_tile(block, start, count, table, work, streams[:found], quota)
            start += count
