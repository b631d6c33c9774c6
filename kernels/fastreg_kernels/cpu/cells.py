"""Double-double sums of products of columns, kept apart by cell: a group, a level or a cluster.

A `table` is cells, pairs, origins and sums: w_r z_ra z_rb is added to sums[cell_r, :, k] for each
pair k = (a, b). Unless `origins` is empty, z is shifted by its cell's. `room` is the tile's pitch,
and two arrays of zeros.
"""

from typing import Any

from .jit import helper, inline, kernel
from .scatter import ROWS_AHEAD, add_columns, add_products, add_to_few, empty_few
from .selection import owns, report_faults, take
from .simd import (
    LANES,
    LINE,
    address_of,
    gather,
    item,
    items,
    lane_sum,
    load,
    negative,
    prefetch,
    set_item,
    splat,
    store,
    take_room,
)
from .tile import fetch_ahead, find_streams, pack, padded, remainders
from .twofold import multiply, two_sum

Array = Any
FEW_CELLS = 32
_ROWS_BETWEEN_EMPTYINGS = 1024
# A column's operands are a vector each of high and low parts, and then those times the weights.
_OPERANDS, _WEIGHTED = 4 * LANES, 2 * LANES


def work_sizes(width: int, pitch: int, pairs: int, cells: int) -> tuple[int, int]:
    """Of the float64 and the int64 array in `room`."""
    few = 2 * (pairs + 8) * (1 + min(cells, FEW_CELLS))
    floats = (2 * width + 1) * (pitch + _OPERANDS) + few + 64
    return floats, 2 * (pitch + ROWS_AHEAD) + 3 * pairs + 64


@helper
def lay_out(block: Any, table: Any, room: Any) -> Any:
    """The work areas for `add_rows`, and whether the pairs are plain sums of columns."""
    (_, pairs, origins, _), (pitch, floats, integers) = table, room
    width, size, are_sums = len(block[0]), len(pairs), len(origins) == 0
    tile, floats = take_room(floats, (width + 1) * pitch)
    low, floats = take_room(floats, width * pitch)
    spread, floats = take_room(floats, _OPERANDS * width)
    zeros, floats = take_room(floats, width)
    in_tile, integers = take_room(integers, size)  # Whole vectors read the zeros after it.
    in_spread, integers = take_room(integers, 2 * size)
    places, targets = take_room(integers, pitch + ROWS_AHEAD)
    for k in range(size):
        a, b = item(pairs, 2 * k), item(pairs, 2 * k + 1)
        are_sums &= a == 0
        set_item(in_tile, k, b * pitch)
        set_item(in_spread, 2 * k, _OPERANDS * a + (_WEIGHTED if len(block[2]) else 0))
        set_item(in_spread, 2 * k + 1, _OPERANDS * b)
    few = take_room(floats, 0)[1]
    areas = (tile, low, pitch, zeros, spread)
    return areas, (in_tile, in_spread, places, targets), few, are_sums


@inline
def _find_origins(tile: Array, pitch: int, first: int, origins: Array, places: Array) -> None:
    """A cell with no origin takes the first row that it sees."""
    width, later = origins.shape[1], items(places, first + ROWS_AHEAD)
    for line in range(0, width + 7, LINE // 8):
        for r in range(LANES):
            prefetch(address_of(origins, later[r] + min(line, width - 1)))
    if lane_sum(gather(origins, 0, places, first)) < LANES:
        for r in range(first, first + LANES):
            if item(origins, item(places, r)) == 0.0 and item(tile, r) != 0.0:
                for j in range(width):
                    set_item(origins, item(places, r) + j, item(tile, j * pitch + r))


@inline
def _spread(
    areas: Any, width: int, first: int, origins: Array, places: Array, is_split: bool, weigh: bool
) -> None:
    """Write the operands of a vector of rows. Their weights follow the tile's last column."""
    tile, low, pitch, _, spread = areas
    for j in range(width):
        high, rest, at = load(tile, j * pitch + first), splat(0.0), _OPERANDS * j
        if j and len(origins):
            high, rest = two_sum(high, negative(gather(origins, j, places, first)))
        if is_split:
            high, rest = two_sum(high, rest + load(low, j * pitch + first))
        store(spread, at, high)
        store(spread, at + LANES, rest)
        if weigh:
            high, rest = multiply(high, rest, load(tile, pitch * width + first), splat(0.0))
            store(spread, at + _WEIGHTED, high)
            store(spread, at + _WEIGHTED + LANES, rest)


@helper
def add_rows(block: Any, table: Any, start: int, stop: int, work: Any, ahead: Any) -> None:
    """`ahead` is the streams to prefetch and the bytes in a row.

    Rows not in use go to the first cell of `few`, which nothing reads.
    """
    (columns, status, weights), (cells, pairs, origins, sums) = block, table
    areas, (in_tile, in_spread, places, targets), few, are_sums = work
    (tile, low, pitch, zeros, spread), width, gap = areas, len(columns), 8 * sums.shape[2]
    scales, unused, waiting = pitch * width if len(weights) else 0, address_of(few, 0), 0
    for row in range(start, stop, pitch - LANES):
        count, cursor = min(pitch - LANES, stop - row), (0, 0)
        pack(columns, status, weights[:0], row, count, zeros, tile, pitch)
        is_split = remainders(columns, row, count, tile, low, pitch)
        for r in range(count if scales else 0):
            weight = item(weights, row + r)
            set_item(tile, scales + r, weight if item(status, row + r) == 0 else 0.0)
        are_few = are_sums and len(sums) <= FEW_CELLS and not (scales or is_split)
        base, apart, known = address_of(sums, 0), 2 * gap, min(count + ROWS_AHEAD, stop - row)
        if are_few:
            apart, waiting = 16 * padded(len(pairs)), waiting + count
            base, known = unused + apart, count
        for r in range(known):
            cell = item(cells, row + r)
            set_item(targets, r, base + cell * apart if item(status, row + r) == 0 else unused)
        for r in range(known, padded(count)):
            set_item(targets, r, unused)
        for r in range(known if len(origins) else 0):
            set_item(places, r, item(cells, row + r) * width * (item(status, row + r) == 0))
        for first in range(0, count, LANES):
            cursor = fetch_ahead(ahead[0], row + count, count, cursor, ahead[1] * LANES // LINE + 1)
            if are_few:
                add_to_few(tile, in_tile, targets, first)
            elif are_sums and not is_split:
                add_columns(tile, in_tile, scales, targets, first, gap)
            else:
                if len(origins):
                    _find_origins(tile, pitch, first, origins, places)
                _spread(areas, width, first, origins, places, is_split, scales > 0)
                add_products(spread, in_spread, targets, first, gap)
        if waiting and (waiting >= _ROWS_BETWEEN_EMPTYINGS or row + count == stop):
            empty_few(few, len(pairs), sums)
            waiting = 0


@kernel
def add_all(block: Any, table: Any, room: Any, streams: Array) -> None:
    found, row_bytes = find_streams(block[0], streams)
    work = lay_out(block, table, room)
    add_rows(block, table, 0, len(block[1]), work, (streams[:found], row_bytes))


@kernel
def add_share(
    block: Any,
    table: Any,
    room: Any,
    share: tuple[int, int],
    done: Array,
    copy: Any,
    values: Array,
    order: Array,
    own: Array,
) -> None:
    """Add the rows of this `share` that have a 0 in `done`, by way of `copy`."""
    work, cells, start = lay_out(block, table, room), table[0], 0
    while start < len(done):
        count = 0
        while start < len(done) and count < len(order) - LANES:
            stop = min(len(done), start + len(order) - count)
            for r in range(start, stop):
                set_item(order, count, r)
                count += (item(done, r) == 0) & owns(share, item(cells, r))
            start = stop
        for r in range(count):
            set_item(own, r, item(cells, item(order, r)))
        take(block, order, count, copy, values, (0, order[:0]))
        add_rows(copy, (own, table[1], table[2], table[3]), 0, count, work, (copy[0][:0], 0))
        report_faults(copy[1], order, count, block[1])
