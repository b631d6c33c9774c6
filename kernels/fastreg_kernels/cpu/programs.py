"""Row programs on a block: their outputs, their totals, and the Grams that they weight.

`rows` holds the column tables of z and of the inputs, the status, and the keys (none for one key).
`model` holds the coefficients, the origins, and whether each key is active (none if all are).
`room` is zeros, from which `work` is cut: a tile, the registers, 1 for each row in use, and zeros.
"""

from typing import Any

from ..layout import ADDRESS, KIND, STRIDE, TICKS
from ..operations import OUTPUTS
from .gram import add_patches, flush
from .interpreter import eta_register, interpret, output_register, set_constants, spread
from .jit import helper, inline, kernel
from .products import PATCH, SIDE
from .simd import (
    LANES,
    LINE,
    fma,
    item,
    lane_sum,
    load,
    set_item,
    splat,
    square_root,
    store,
    take_room,
    where_above,
)
from .stored import read_shifted
from .tile import fill, find_streams, padded
from .twofold import add

Array = Any
# Fewer rows of one key do not repay a tile of their own.
SHORTEST_RUN = 8
# A tile's rows are a multiple of this.
ROWS_AT_ONCE = 4 * LANES
_TILES_BETWEEN_FLUSHES = 32
_KEYS_TOGETHER = 16
_MIXED, _NONE = -1, -2


def room_size(columns: int, registers: int, pitch: int, patches: int) -> int:
    return (columns + SIDE + registers + 1) * pitch + PATCH * patches + registers + 64


@inline
def lay_out(code: Array, room: Array, columns: int, registers: int, pitch: int) -> Any:
    """`work`, and the room that is left."""
    tile, room = take_room(room, ((columns + SIDE - 1) & -SIDE) * pitch)
    values, room = take_room(room, registers * pitch)
    used, room = take_room(room, pitch)
    zeros, room = take_room(room, registers)
    set_constants(code, values, pitch)
    return (tile, values, used, zeros), room


@inline
def _kept(value: Any, used: Array, r: int) -> Any:
    """0 in the rows not in use, even in place of NaN."""
    return where_above(load(used, r), splat(0.0), value, splat(0.0))


@inline
def _add_to(sums: Array, at: int, value: float) -> None:
    sums[0, at], sums[1, at] = add(sums[0, at], sums[1, at], value, 0.0)


@inline
def _next_run(status: Array, keys: Array, active: Array, start: int) -> tuple[int, int]:
    """The key of the rows in use from `start`, or _NONE if they are not wanted; and their end."""
    rows = len(status)
    if not len(keys):
        return (_NONE if len(active) and not active[0] else 0), rows
    while start < rows and item(status, start):
        start += 1
    if start == rows:
        return _NONE, rows
    key = keys[start]
    while start < rows and (item(keys, start) == key or item(status, start)):
        start += 1
    return (_NONE if len(active) and not active[key] else key), start


@helper
def find_eta(tile: Array, width: int, pitch: int, count: int, coef: Array, eta: Array) -> None:
    """Four vectors at a time, so that no sum waits for its last term."""
    for r in range(0, count, ROWS_AT_ONCE):
        a = b = c = d = splat(0.0)
        for j in range(1, width):
            slope, at = splat(item(coef, j)), j * pitch + r
            a, b = fma(load(tile, at), slope, a), fma(load(tile, at + LANES), slope, b)
            c = fma(load(tile, at + 2 * LANES), slope, c)
            d = fma(load(tile, at + 3 * LANES), slope, d)
        level = splat(coef[0])
        store(eta, r, a + level)
        store(eta, r + LANES, b + level)
        store(eta, r + 2 * LANES, c + level)
        store(eta, r + 3 * LANES, d + level)


@inline
def _run_tile(
    code: Array, rows: Any, model: Any, key: int, start: int, count: int, work: Any, ahead: Any
) -> None:
    """Run the program on rows of one key. It leaves z - origin in the tile."""
    (table, inputs, status, keys), (coef, origin, _) = rows, model
    (tile, registers, used, zeros), pitch = work, len(work[2])
    if len(table):
        spread(tile, 0, count, 1.0)
        fill(table, len(status), start, count, origin[key], tile, pitch)
        eta = registers[eta_register(code) * pitch :]
        find_eta(tile, len(table), pitch, count, coef[key], eta)
    fill(inputs, len(status), start, count, zeros, registers, pitch)
    interpret(code, coef, key, keys, registers, pitch, count, ahead, start + count)
    store(used, padded(count) - LANES, splat(0.0))
    for r in range(count):
        set_item(used, r, 1.0 if item(status, start + r) == 0 else 0.0)


@inline
def _add_totals(code: Array, work: Any, count: int, totals: Array) -> None:
    _, registers, used, _ = work
    for k in range(totals.shape[1]):
        first, sums = output_register(code, k) * len(used), splat(0.0)
        for r in range(0, count, LANES):
            sums = sums + _kept(load(registers, first + r), used, r)
        _add_to(totals, k, lane_sum(sums))


@helper
def _run_mixed_tile(
    code: Array, rows: Any, model: Any, start: int, count: int, work: Any, chosen: Array, ahead: Any
) -> None:
    """As `_run_tile`, but with no z left in the tile. Each row's key goes to `chosen`."""
    (table, inputs, status, keys), (coef, origin, active) = rows, model
    (_, registers, used, zeros), pitch, is_any_used = work, len(work[2]), False
    for r in range(count):
        key = chosen[r] = 0 if status[start + r] else keys[start + r]
        used[r] = status[start + r] == 0 and (not len(active) or active[key])
        is_any_used |= used[r] != 0.0
        if len(table) and used[r]:
            eta = 0.0
            for j in range(1, len(table)):
                at = table[j, ADDRESS] + (start + r) * table[j, STRIDE]
                value = read_shifted(table[j, KIND], at, table[j, TICKS], origin[key, j])
                eta = fma(value, coef[key, j], eta)
            registers[eta_register(code) * pitch + r] = eta + coef[key, 0]
    if is_any_used:
        fill(inputs, len(status), start, count, zeros, registers, pitch)
        interpret(code, coef, _MIXED, chosen, registers, pitch, count, ahead, start + count)


@kernel
def evaluate(code: Array, rows: Any, model: Any, plan: Any, totals: Array, out: Array) -> None:
    """Add the first outputs to `totals`, and write the last to the padded rows of `out`.

    Either may be empty. `plan` holds the room, the count of registers, the pitch, room for the
    streams and room for a tile's keys.
    """
    (table, _, status, keys), (room, size, pitch, streams, chosen) = rows, plan
    work, step, start = lay_out(code, room, len(table), size, pitch)[0], pitch - LANES, 0
    registers, used = work[1], work[2]
    found, row_bytes = find_streams(table, streams)
    ahead = (streams[:found], row_bytes)
    while start < len(status):
        key, stop = _next_run(status, keys, model[2], start)
        if len(keys) and stop - start < SHORTEST_RUN:
            key, stop = _MIXED, min(start + step, len(status))
        for first in range(start, stop, step):
            count = min(step, stop - first)
            if key == _MIXED:
                _run_mixed_tile(code, rows, model, first, count, work, chosen, ahead)
                for r in range(count):
                    for k in range(totals.shape[2] if used[r] else 0):
                        value = item(registers, output_register(code, k) * pitch + r)
                        _add_to(totals[chosen[r]], k, value)
            elif key != _NONE:
                _run_tile(code, rows, model, key, first, count, work, ahead)
                _add_totals(code, work, count, totals[key])
            for k in range(len(out)):
                source = output_register(code, code[OUTPUTS] - len(out) + k) * pitch
                for r in range(0, count, LANES):
                    store(out, k * out.shape[1] + first + r, load(registers, source + r))
        start = stop


@inline
def _weigh(code: Array, first: int, width: int, work: Any, count: int) -> None:
    """Scale the tile by the root of output `first`, and append the later outputs to it."""
    (tile, registers, used, _), pitch = work, len(work[2])
    weights = output_register(code, first) * pitch
    for r in range(0, count, LANES):
        scale = is_used = load(used, r)
        if weights:  # Register 0 holds 1.
            scale = square_root(_kept(load(registers, weights + r), used, r))
        store(tile, r, scale)
        for at in range(pitch + r, width * pitch, pitch):
            store(tile, at, where_above(is_used, splat(0.0), load(tile, at) * scale, splat(0.0)))
    for k in range(first + 1, code[OUTPUTS]):
        source, target = output_register(code, k) * pitch, (width + k - first - 1) * pitch
        for r in range(0, count, LANES):
            store(tile, target + r, _kept(load(registers, source + r) * load(tile, r), used, r))


@kernel
def linearise(
    code: Array,
    rows: Any,
    model: Any,
    plan: Any,
    patches: Array,
    share: Any,
    totals: Array,
    grams: Any,
) -> None:
    """Each run of one key takes its own tiles. Of so many shares of the keys, one is taken.

    `grams` holds packed, float64_squares and the count of terms.
    """
    (table, _, status, keys), (room, size, pitch, streams, _) = rows, plan
    (packed, squares, terms), step, start = grams, pitch - LANES, 0
    width = squares.shape[1]
    work, room = lay_out(code, room, width, size, pitch)
    sums = take_room(room, PATCH * len(patches))[0]
    found, row_bytes = find_streams(table, streams)
    streams, quota = streams[:found], row_bytes * step // (LINE * len(patches)) + 1
    while start < len(status):
        key, stop = _next_run(status, keys, model[2], start)
        is_mine = key != _NONE and key // _KEYS_TOGETHER % share[1] == share[0]
        for first in range(start, stop if is_mine else start, step):
            count = min(step, stop - first)
            _run_tile(code, rows, model, key, first, count, work, (streams[:0], 0))
            _add_totals(code, work, count, totals[key])
            _weigh(code, totals.shape[2], max(len(table), 1), work, count)
            add_patches(work[0], pitch, count, width, patches, sums, streams, first + count, quota)
            if first + step >= stop or (first // step + 1) % _TILES_BETWEEN_FLUSHES == 0:
                flush(patches, sums, width, terms, packed[key], squares[key])
        start = stop
