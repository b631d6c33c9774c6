"""Double-double sums of products of columns, kept apart by cell: a group, a level or a cluster.

Products are formed down the columns, a vector of rows at a time. Neighbouring rows belong to
different cells, so the products are then transposed, and each row adds a vector of pairs at a time.

A `table` is cells, pairs, origins and sums: w_r z_ra z_rb is added to sums[cell_r, :, k] for each
pair k = (a, b). Unless `origins` is empty, z is shifted by its cell's. `room` is the tile's pitch,
and two arrays of zeros.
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
from .tile import fetch_ahead, find_streams, pack, padded, remainders
from .twofold import add, multiply, two_sum

Array = Any
FEW_CELLS = 32
_ROWS_AHEAD, _ROWS_TO_GATHER = 16, 1024
# A column's operands are a vector each of high and low parts, and then those times the weights.
_OPERANDS, _WEIGHTED = 4 * LANES, 2 * LANES


def work_sizes(width: int, pitch: int, pairs: int, cells: int) -> tuple[int, int]:
    """Of the float64 and the int64 array in `room`."""
    vectors = 2 * (pairs + LANES) * (LANES + 1 + min(cells, FEW_CELLS))
    floats = (2 * width + 1) * (pitch + _OPERANDS) + vectors + 64
    return floats, 2 * (pitch + _ROWS_AHEAD + pairs) + 64


@helper
def lay_out(block: Any, table: Any, room: Any) -> Any:
    """The work areas for `add_rows`, and whether the pairs are plain sums of columns."""
    (_, pairs, origins, _), (pitch, floats, integers) = table, room
    width, size, are_sums = len(block[0]), len(pairs), len(origins) == 0
    tile, floats = take_room(floats, (width + 1) * pitch)
    low, floats = take_room(floats, width * pitch)
    spread, floats = take_room(floats, _OPERANDS * width + 2 * LANES * size)
    zeros, floats = take_room(floats, width)
    in_tile, integers = take_room(integers, size)  # Whole vectors read the zeros after it.
    in_spread, integers = take_room(integers, size)
    places, targets = take_room(integers, pitch + _ROWS_AHEAD)
    for k in range(size):
        are_sums &= item(pairs, 2 * k) == 0
    for k in range(size):
        column = item(pairs, 2 * k + 1)
        operand = _OPERANDS * column + (_WEIGHTED if len(block[2]) else 0)
        set_item(in_tile, k, column * pitch)
        set_item(in_spread, k, operand if are_sums else _OPERANDS * width + 2 * LANES * k)
    nearby = take_room(floats, 0)[1]
    return (
        (tile, low, pitch, zeros, spread),
        (in_tile, in_spread, places, targets),
        nearby,
        are_sums,
    )


@inline
def _add_nearby(tile: Array, count: int, offsets: Array, targets: Array) -> None:
    """Add a tile's columns to a few aligned cells, whose parts are left unbalanced until later."""
    gap = 8 * padded(len(offsets))
    for first in range(0, count, LANES):
        lanes = items(targets, first)
        for k in range(0, len(offsets), LANES):
            parts = gather_transposed(tile, first, offsets, k)
            for r in range(LANES):
                at = lanes[r] + 8 * k
                high, error = two_sum(read_vector(FLOAT64, at), parts[r])
                write(at, high)
                write(at + gap, read_vector(FLOAT64, at + gap) + error)


@helper
def _move_nearby(nearby: Array, size: int, sums: Array) -> None:
    length, gap = sums.shape[2], padded(size)
    for cell in range(len(sums)):
        for k in range(size):
            at, own = 2 * length * cell + k, 2 * gap * (cell + 1) + k
            total, total_low = item(sums, at), item(sums, at + length)
            total, total_low = add(total, total_low, item(nearby, own), item(nearby, own + gap))
            set_item(sums, at, total)
            set_item(sums, at + length, total_low)
            set_item(nearby, own, 0.0)
            set_item(nearby, own + gap, 0.0)


@inline
def _add_lanes(spread: Array, offsets: Array, targets: Array, first: int, gap: int) -> None:
    """Add lane r of the parts at offsets[k] to pair k of the cell at address targets[first + r]."""
    lanes, later, count = items(targets, first), items(targets, first + _ROWS_AHEAD), len(offsets)
    for k in range(0, count & -LANES, LANES):
        highs = gather_transposed(spread, 0, offsets, k)
        lows = gather_transposed(spread, LANES, offsets, k)
        for r in range(LANES):
            for line in range(0, 16 * LANES, LINE):
                prefetch(later[r] + 16 * k + line)
            at = lanes[r] + 8 * k
            total, total_low = read_vector(FLOAT64, at), read_vector(FLOAT64, at + gap)
            total, total_low = add(total, total_low, highs[r], lows[r])
            write(at, total)
            write(at + gap, total_low)
    for r in range(first, first + LANES):
        ahead = item(targets, r + _ROWS_AHEAD)
        for line in range((ahead + 16 * (count & -LANES)) & -LINE, ahead + gap + 8 * count, LINE):
            prefetch(line)
        for k in range(count & -LANES, count):
            at, source = item(targets, r) + 8 * k, item(offsets, k) + r - first
            old, old_low = read_scalar(FLOAT64, at), read_scalar(FLOAT64, at + gap)
            old, old_low = add(old, old_low, item(spread, source), item(spread, source + LANES))
            write(at, old)
            write(at + gap, old_low)


@inline
def _find_origins(tile: Array, pitch: int, first: int, origins: Array, places: Array) -> None:
    """A cell with no origin takes the first row that it sees."""
    width = origins.shape[1]
    for r in range(first, first + LANES):
        ahead = address_of(origins, item(places, r + _ROWS_AHEAD))
        for line in range(ahead & -LINE, ahead + 8 * width, LINE):
            prefetch(line)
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
            high, rest = two_sum(high, splat(0.0) - gather(origins, j, places, first))
        if is_split:
            high, rest = two_sum(high, rest + load(low, j * pitch + first))
        store(spread, at, high)
        store(spread, at + LANES, rest)
        if weigh:
            high, rest = multiply(high, rest, load(tile, pitch * width + first), splat(0.0))
            store(spread, at + _WEIGHTED, high)
            store(spread, at + _WEIGHTED + LANES, rest)


@inline
def _multiply(spread: Array, pairs: Array, weighted: int, products: int) -> None:
    for k in range(len(pairs)):
        a, b = _OPERANDS * item(pairs, 2 * k) + weighted, _OPERANDS * item(pairs, 2 * k + 1)
        high, low = multiply(
            load(spread, a), load(spread, a + LANES), load(spread, b), load(spread, b + LANES)
        )
        store(spread, products + 2 * LANES * k, high)
        store(spread, products + 2 * LANES * k + LANES, low)


@helper
def add_rows(
    block: Any, table: Any, start: int, stop: int, work: Any, streams: Array, row_bytes: int
) -> None:
    """Rows not in use go to the first cell of `nearby`, which nothing reads."""
    (columns, status, weights), (cells, pairs, origins, sums) = block, table
    areas, (in_tile, in_spread, places, targets), nearby, are_sums = work
    (tile, low, pitch, zeros, spread), width, gap = areas, len(columns), 8 * sums.shape[2]
    weighted, unused, waiting = _WEIGHTED if len(weights) else 0, address_of(nearby, 0), 0
    for row in range(start, stop, pitch - LANES):
        count, cursor = min(pitch - LANES, stop - row), (0, 0)
        pack(columns, status, weights[:0], row, count, zeros, tile, pitch)
        is_split = remainders(columns, row, count, tile, low, pitch)
        is_nearby = are_sums and len(sums) <= FEW_CELLS and not (weighted or is_split)
        base, apart, known = address_of(sums, 0), 2 * gap, min(count + _ROWS_AHEAD, stop - row)
        if is_nearby:
            apart, waiting = 16 * padded(len(pairs)), waiting + count
            base = unused + apart
        for r in range(known):
            is_used, cell = item(status, row + r) == 0, item(cells, row + r)
            set_item(targets, r, base + cell * apart if is_used else unused)
            set_item(places, r, cell * width if is_used else 0)
        for r in range(known, padded(count)):
            set_item(targets, r, unused)
        for r in range(count if weighted else 0):
            weight = item(weights, row + r)
            set_item(tile, pitch * width + r, weight if item(status, row + r) == 0 else 0.0)
        if is_nearby:
            fetch_ahead(streams, row + count, count, cursor, count * row_bytes)
            _add_nearby(tile, count, in_tile, targets)
        for first in range(0, 0 if is_nearby else count, LANES):
            cursor = fetch_ahead(streams, row + count, count, cursor, row_bytes * LANES // LINE + 1)
            if len(origins):
                _find_origins(tile, pitch, first, origins, places)
            _spread(areas, width, first, origins, places, is_split, weighted > 0)
            if not are_sums:
                _multiply(spread, pairs, weighted, _OPERANDS * width)
            _add_lanes(spread, in_spread, targets, first, gap)
        if waiting and (waiting >= _ROWS_TO_GATHER or row + count == stop):
            _move_nearby(nearby, len(pairs), sums)
            waiting = 0


@kernel
def add_all(block: Any, table: Any, room: Any, streams: Array) -> None:
    found, row_bytes = find_streams(block[0], streams)
    work = lay_out(block, table, room)
    add_rows(block, table, 0, len(block[1]), work, streams[:found], row_bytes)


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
        take(block, order, count, copy, values)
        add_rows(copy, (own, table[1], table[2], table[3]), 0, count, work, copy[0][:0], 0)
        report_faults(copy[1], order, count, block[1])
