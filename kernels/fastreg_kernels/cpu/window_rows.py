"""Reading rows for windows: their ages, an origin from among them, and staging them for sums."""

from typing import Any, NamedTuple

from numba import types

from ..layout import ADDRESS, FLOAT64, KIND, STRIDE, TICKS
from .jit import helper, inline, intrinsic
from .simd import (
    INDEX,
    LANES,
    LINE,
    VECTOR,
    emit_load,
    emit_pointer,
    emit_transpose,
    item,
    load,
    negative,
    prefetch,
    set_item,
    splat,
    store,
    vector,
    where_above,
)
from .stored import is_long, read_scalar, read_shifted
from .tile import padded
from .twofold import add, two_sum

Array = Any
WEIGHT, DISCOUNTED, COUNT, USED = range(4)
# An origin serves for this many half-lives, either side of the present.
FRESH = 32.0
STAGED_ROWS = 32


class Rows(NamedTuple):
    """An array that does not apply is empty."""

    table: Array
    status: Array
    usable: Array
    """The positions of the usable rows, and then the count of all rows."""
    weights: Array
    counts: Array
    clock: Array
    """Each time as two floats that add up to it. Without it, time is the position."""
    rate: float
    """Half-lives in a unit of time."""
    intercept: bool


class Room(NamedTuple):
    origin: Array
    constant: Array
    """1 for the first column, and 0 for the others."""
    staged: Array
    moves: Array
    slots: Array
    """For each staged row, where the Gram that has it goes."""
    mark: Array
    sums: Array
    """Running Grams, one after another."""


@inline
def count_below(ascending: Array, bound: int) -> int:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if item(ascending, middle) < bound else (low, middle)
    return low


@inline
def age(rows: Rows, row: int, now: int) -> float:
    """In half-lives."""
    clock = rows.clock
    if not clock.size:
        return (now - row) * rows.rate
    high = item(clock, 2 * now) - item(clock, 2 * row)
    return float((high + (item(clock, 2 * now + 1) - item(clock, 2 * row + 1))) * rows.rate)


@inline
def discount(rows: Rows, row: int, now: int) -> float:
    return float(2.0 ** -age(rows, row, now)) if rows.rate else 1.0


@helper
def _read(kind: int, address: int, ticks: int, origin: float) -> float:
    return float(read_shifted(kind, address, ticks, origin))


@inline
def value(table: Array, j: int, row: int, origin: float) -> float:
    kind, address = item(table, 4 * j + KIND), item(table, 4 * j + ADDRESS)
    address += row * item(table, 4 * j + STRIDE)
    if kind == FLOAT64:
        return float(read_scalar(FLOAT64, address) - origin)
    return _read(kind, address, item(table, 4 * j + TICKS), origin)


@helper
def choose_origin(rows: Rows, first: int, stop: int, origin: Array) -> tuple[int, int]:
    """The median of the last three usable rows, or else the last one's values, or else 0.

    Returns the earliest of those rows (`stop` if none), and how far the origin may serve: an origin
    that one outlier could have set is given up at the next usable row.
    """
    a, b, c, reach = stop - 3, stop - 2, stop - 1, stop
    if rows.usable.size:
        k = count_below(rows.usable, stop)
        a = item(rows.usable, k - 3) if k > 2 else -1
        b = item(rows.usable, k - 2) if k > 1 else -1
        c, reach = item(rows.usable, k - 1) if k else -1, item(rows.usable, k)
    if a < first or age(rows, a, stop - 1) > FRESH:
        a = b = c
    else:
        reach = len(rows.status)
    for j in range(1, len(rows.table)):
        middle = 0.0
        if rows.intercept and c >= first:
            x, y = value(rows.table, j, a, 0.0), value(rows.table, j, b, 0.0)
            middle = max(min(x, y), min(max(x, y), value(rows.table, j, c, 0.0)))
        set_item(origin, j, middle)
    return (a if c >= first else stop), reach


@intrinsic
def _read_rows(_: Any, addresses: Any, offset: Any) -> Any:
    """LANES rows of as many float64 columns, as a vector for each row."""
    result = types.UniTuple(vector, LANES)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        places = (
            emit_pointer(context, builder, addresses, args[0], INDEX(c)) for c in range(LANES)
        )
        starts = [builder.add(builder.load(place), args[1]) for place in places]
        columns = [emit_load(builder, builder.inttoptr(at, VECTOR.as_pointer())) for at in starts]
        return context.make_tuple(builder, result, emit_transpose(builder, columns))

    return result(addresses, types.int64), emit


@inline
def _stage_floats(table: Array, j: int, first: int, count: int, exact: bool, room: Room) -> int:
    """A vector's worth of columns from j, if they are plain float64. Returns the rows it did."""
    width, record, done = len(table), LANES + 2 * padded(len(table)), count & -LANES
    for c in range(max(j, 1), min(j + LANES, width)):
        if item(table, 4 * c + KIND) != FLOAT64 or item(table, 4 * c + STRIDE) != 8:
            return 0
    for c in range(LANES):  # Where there is no column, any will do.
        set_item(room.slots, c, item(table, 4 * min(max(j + c, 1), width - 1) + ADDRESS))
        for ahead in range(8 * (first + STAGED_ROWS), 8 * (first + STAGED_ROWS + done), LINE):
            prefetch(item(room.slots, c) + ahead)
    move, constant = negative(load(room.origin, j)), load(room.constant, j)
    for r in range(0, done, LANES):
        lines = _read_rows(room.slots, 8 * (first + r))
        for k in range(LANES):
            at = (r + k) * record + LANES + j
            z, low = two_sum(where_above(constant, splat(0.0), constant, lines[k]), move)
            store(room.staged, at, z)
            if exact:
                store(room.staged, at + padded(width), low)
    return done


@helper
def stage(rows: Rows, first: int, count: int, now: int, exact: bool, room: Room) -> None:
    """For each row: its tallies; its values less the origin; and their low parts if `exact`, or
    else their products with any weight. A row that is not usable is all zeros."""
    table, staged, width = rows.table, room.staged, len(rows.table)
    pitch, record = padded(width), LANES + 2 * padded(width)
    for group in range(0, width, LANES):
        done = _stage_floats(table, group, first, count, exact, room)
        for j in range(group, min(group + LANES, width) if done < count else 0):
            origin, is_rounded = item(room.origin, j), is_long(item(table, 4 * j + KIND))
            for r in range(done, count):
                high = value(table, j, first + r, 0.0 if exact else origin) if j else 1.0
                if exact:
                    rest = value(table, j, first + r, high) if is_rounded else 0.0
                    high, low = add(high, rest, -origin, 0.0)
                    set_item(staged, r * record + LANES + pitch + j, low)
                set_item(staged, r * record + LANES + j, high)
    for r in range(count):
        row, at = first + r, r * record
        store(staged, at, splat(1.0))
        if item(rows.status, row):
            for j in range(at, at + record, LANES):
                store(staged, j, splat(0.0))
        elif rows.weights.size or rows.rate:
            share = discount(rows, row, now)
            times = item(rows.counts, row) if rows.counts.size else 1.0
            weight = share * item(rows.weights, row) if rows.weights.size else share
            set_item(staged, at + WEIGHT, weight)
            set_item(staged, at + DISCOUNTED, share * times)
            set_item(staged, at + COUNT, times)
            for j in range(at + LANES, at + LANES + (0 if exact else pitch), LANES):
                store(staged, j + pitch, load(staged, j) * splat(weight))
