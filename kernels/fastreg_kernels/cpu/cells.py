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
    Vector,
    address_of,
    fma,
    gather,
    gather_transposed,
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
from .stored import read_scalar, read_transposed, read_vector, write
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
    floats = (2 * width + 1) * (pitch + _OPERANDS) + vectors + 80
    return floats, 2 * (pitch + _ROWS_AHEAD) + 3 * pairs + 64


@helper
def lay_out(block: Any, table: Any, room: Any) -> Any:
    """The work areas for `add_rows`, and whether the pairs are plain sums of columns."""
    (_, pairs, origins, _), (pitch, floats, integers) = table, room
    width, size, are_sums = len(block[0]), len(pairs), len(origins) == 0
    tile, floats = take_room(floats, (width + 1) * pitch)
    low, floats = take_room(floats, width * pitch)
    spread, floats = take_room(floats, _OPERANDS * width)
    products, floats = take_room(floats, 2 * LANES * size)
    zeros, floats = take_room(floats, width)
    in_tile, integers = take_room(integers, size)  # Whole vectors read the zeros after it.
    in_spread, integers = take_room(integers, 2 * size)
    places, targets = take_room(integers, pitch + _ROWS_AHEAD)
    for k in range(size):
        a, b = item(pairs, 2 * k), item(pairs, 2 * k + 1)
        are_sums &= a == 0
        set_item(in_tile, k, b * pitch)
        set_item(in_spread, 2 * k, _OPERANDS * a + (_WEIGHTED if len(block[2]) else 0))
        set_item(in_spread, 2 * k + 1, _OPERANDS * b)
    nearby = take_room(floats, 0)[1]
    return (
        (tile, low, pitch, zeros, spread, products),
        (in_tile, in_spread, places, targets),
        nearby,
        are_sums,
    )


@inline
def _two_sum(a: Vector, b: Vector, minus_one: Vector) -> tuple[Vector, Vector]:
    """Half of it runs in the units that multiply, as the compiler cannot tell what -1 is."""
    total = a + b
    part = fma(a, minus_one, total)
    return total, fma(fma(part, minus_one, total), minus_one, a) + fma(part, minus_one, b)


@inline
def _add_nearby(tile: Array, count: int, offsets: Array, targets: Array) -> None:
    """Add a tile's columns to a few aligned cells, whose parts are left unbalanced until later."""
    gap, minus_one = 8 * padded(len(offsets)), splat(-1.0 * (count > 0))
    for first in range(0, count, LANES):
        lanes = items(targets, first)
        for k in range(0, len(offsets), LANES):
            parts = gather_transposed(tile, first, offsets, k)
            for r in range(LANES):
                at = lanes[r] + 8 * k
                high, error = _two_sum(read_vector(FLOAT64, at), parts[r], minus_one)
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
def _add_lanes(products: Array, count: int, targets: Array, first: int, gap: int) -> None:
    """Add lane r of each pair's product to the cell at address targets[first + r]."""
    lanes, later, whole = items(targets, first), items(targets, first + _ROWS_AHEAD), count & -LANES
    for k in range(0, whole, LANES):
        source = address_of(products, 2 * LANES * k)
        highs = read_transposed(FLOAT64, source, 16 * LANES)
        lows = read_transposed(FLOAT64, source + 8 * LANES, 16 * LANES)
        for r in range(LANES):
            for line in range(0, 16 * LANES, LINE):
                prefetch(later[r] + 16 * k + line)
            at = lanes[r] + 8 * k
            total, total_low = read_vector(FLOAT64, at), read_vector(FLOAT64, at + gap)
            total, error = _two_sum(total, highs[r], splat(-1.0 * (gap > 0)))
            error = error + (total_low + lows[r])
            write(at, total + error)
            write(at + gap, error - ((total + error) - total))
    for r in range(LANES):
        prefetch(later[r] + 16 * whole)
        prefetch(later[r] + gap + 8 * count - 8)
    for k in range(whole, count):
        for r in range(LANES):
            at, source = lanes[r] + 8 * k, 2 * LANES * k + r
            old, old_low = read_scalar(FLOAT64, at), read_scalar(FLOAT64, at + gap)
            old, old_low = add(old, old_low, item(products, source), item(products, source + LANES))
            write(at, old)
            write(at + gap, old_low)


@inline
def _find_origins(tile: Array, pitch: int, first: int, origins: Array, places: Array) -> None:
    """A cell with no origin takes the first row that it sees."""
    width, later = origins.shape[1], items(places, first + _ROWS_AHEAD)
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
    tile, low, pitch, _, spread, _ = areas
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


@inline
def _multiply(spread: Array, offsets: Array, products: Array) -> None:
    for k in range(0, len(offsets), 2):
        a, b = item(offsets, k), item(offsets, k + 1)
        high, low = multiply(
            load(spread, a), load(spread, a + LANES), load(spread, b), load(spread, b + LANES)
        )
        store(products, LANES * k, high)
        store(products, LANES * k + LANES, low)


@inline
def _weigh(tile: Array, first: int, offsets: Array, weights: Vector, products: Array) -> None:
    """The products, where each pair has the constant in it and no value has a low part."""
    for k in range(len(offsets)):
        values = load(tile, item(offsets, k) + first)
        high = values * weights
        store(products, 2 * LANES * k, high)
        store(products, 2 * LANES * k + LANES, fma(values, weights, negative(high)))


@helper
def add_rows(
    block: Any, table: Any, start: int, stop: int, work: Any, streams: Array, row_bytes: int
) -> None:
    """Rows not in use go to the first cell of `nearby`, which nothing reads."""
    (columns, status, weights), (cells, pairs, origins, sums) = block, table
    areas, (in_tile, in_spread, places, targets), nearby, are_sums = work
    (tile, low, pitch, zeros, spread, products), width, gap = areas, len(columns), 8 * sums.shape[2]
    scales, unused, waiting = pitch * width if len(weights) else 0, address_of(nearby, 0), 0
    for row in range(start, stop, pitch - LANES):
        count, cursor = min(pitch - LANES, stop - row), (0, 0)
        pack(columns, status, weights[:0], row, count, zeros, tile, pitch)
        is_split = remainders(columns, row, count, tile, low, pitch)
        is_nearby = are_sums and len(sums) <= FEW_CELLS and not (scales or is_split)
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
        for r in range(count if scales else 0):
            weight = item(weights, row + r)
            set_item(tile, scales + r, weight if item(status, row + r) == 0 else 0.0)
        if is_nearby:
            fetch_ahead(streams, row + count, count, cursor, count * row_bytes)
            _add_nearby(tile, count, in_tile, targets)
        for first in range(0, 0 if is_nearby else count, LANES):
            cursor = fetch_ahead(streams, row + count, count, cursor, row_bytes * LANES // LINE + 1)
            if are_sums and not is_split:
                _weigh(tile, first, in_tile, load(tile, scales + first), products)
            else:
                if len(origins):
                    _find_origins(tile, pitch, first, origins, places)
                _spread(areas, width, first, origins, places, is_split, scales > 0)
                _multiply(spread, in_spread, products)
            _add_lanes(products, len(pairs), targets, first, gap)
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
        take(block, order, count, copy, values, (0, order[:0]))
        add_rows(copy, (own, table[1], table[2], table[3]), 0, count, work, copy[0][:0], 0)
        report_faults(copy[1], order, count, block[1])
