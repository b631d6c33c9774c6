"""Row programs on a block: their outputs, their totals, and the Grams that they weight.

`rows` holds the column tables of z and of the inputs, the status, and the keys (none for one key).
`model` holds the coefficients, the origins, and whether each key is active (none if all are).
"""

from typing import Any

from ..layout import ADDRESS, KIND, STRIDE, TICKS
from ..operations import OUTPUTS
from .elementary import Lanes
from .gram import flush
from .interpreter import eta_register, interpret, output_register, set_constants, spread
from .jit import helper, inline, intrinsic, kernel
from .products import PATCH, SIDE, add_square, add_triangle, add_two_rows
from .simd import LANES, LINE, emit_math, fma, item, lane_sum, load, splat, store, vector
from .stored import read_shifted
from .tile import fetch_ahead, fill, find_streams, padded
from .twofold import add

Array = Any
# Fewer rows of one key do not repay a tile of their own.
SHORTEST_RUN = 8
_TILES_BETWEEN_FLUSHES = 32
_MIXED, _NONE = -1, -2


@intrinsic
def _kept(_: Any, value: Any, is_used: Any) -> Any:
    """0 where `is_used` is 0, even in place of NaN."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return Lanes(builder, args[1]).equals(0.0).choose(0.0, Lanes(builder, args[0])).value

    return vector(vector, vector), emit


@intrinsic
def _root(_: Any, value: Any) -> Any:
    return vector(vector), lambda _, builder, __, args: emit_math(builder, "sqrt", *args)


@helper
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


@inline
def _mark_used(status: Array, start: int, count: int, used: Array) -> None:
    store(used, padded(count) - LANES, splat(0.0))
    flags = status[start : start + count]
    for r in range(count):
        used[r] = flags[r] == 0


@helper
def _add_terms(tile: Array, width: int, pitch: int, count: int, coef: Array, eta: Array) -> None:
    """Four vectors at a time, so that no sum waits for its last term."""
    for r in range(0, count, 4 * LANES):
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


@helper
def _run_tile(
    code: Array, rows: Any, model: Any, key: int, start: int, count: int, work: Any, pitch: int
) -> None:
    """Run the program on rows of one key. It leaves z - origin in the tile."""
    (table, inputs, status, keys), (coef, origin, _) = rows, model
    tile, registers, used, zeros = work
    if len(table):
        spread(tile, 0, count, 1.0)
        fill(table, len(status), start, count, origin[key], tile, pitch)
        eta = registers[eta_register(code) * pitch :]
        _add_terms(tile, len(table), pitch, count, coef[key], eta)
    fill(inputs, len(status), start, count, zeros, registers, pitch)
    interpret(code, coef, key, keys, registers, pitch, count)
    _mark_used(status, start, count, used)


@helper
def _add_totals(code: Array, work: Any, pitch: int, count: int, totals: Array) -> None:
    _, registers, used, _ = work
    for k in range(totals.shape[1]):
        first, sums = output_register(code, k) * pitch, splat(0.0)
        for r in range(0, count, LANES):
            sums = sums + _kept(load(registers, first + r), load(used, r))
        totals[0, k], totals[1, k] = add(totals[0, k], totals[1, k], lane_sum(sums), 0.0)


@helper
def _run_mixed_tile(
    code: Array,
    rows: Any,
    model: Any,
    start: int,
    count: int,
    work: Any,
    pitch: int,
    chosen: Array,
    totals: Array,
) -> None:
    (table, inputs, status, keys), (coef, origin, active) = rows, model
    _, registers, used, zeros = work
    for r in range(count):
        key = chosen[r] = 0 if status[start + r] else keys[start + r]
        used[r] = status[start + r] == 0 and (not len(active) or active[key])
    for r in range(count if len(table) else 0):
        key, eta = chosen[r], 0.0
        for j in range(1, len(table) if used[r] else 0):
            at = table[j, ADDRESS] + (start + r) * table[j, STRIDE]
            value = read_shifted(table[j, KIND], at, table[j, TICKS], origin[key, j])
            eta = fma(value, coef[key, j], eta)
        registers[eta_register(code) * pitch + r] = eta + coef[key, 0]
    fill(inputs, len(status), start, count, zeros, registers, pitch)
    interpret(code, coef, _MIXED + 0 * start, chosen, registers, pitch, count)
    for k in range(totals.shape[2]):
        first = output_register(code, k) * pitch
        for r in range(count):
            if used[r]:
                total = totals[chosen[r]]
                total[0, k], total[1, k] = add(total[0, k], total[1, k], registers[first + r], 0.0)


@inline
def _copy_outputs(
    code: Array, registers: Array, pitch: int, start: int, count: int, out: Array
) -> None:
    """The last outputs, as many as `out` has rows. Those are padded."""
    for k in range(len(out)):
        first = output_register(code, code[OUTPUTS] - len(out) + k) * pitch
        for r in range(0, count, LANES):
            store(out, k * out.shape[1] + start + r, load(registers, first + r))


@inline
def _carve(memory: Array, columns: int, pitch: int, inputs: int) -> Any:
    """A tile of so many columns, the registers, whether each row is in use, and zeros."""
    tile, rest = memory[pitch : (1 + columns) * pitch], memory[(1 + columns) * pitch :]
    return tile, rest, memory[:pitch], memory[len(memory) - inputs :]


@kernel
def evaluate(
    code: Array,
    rows: Any,
    model: Any,
    memory: Array,
    pitch: int,
    indices: Array,
    totals: Array,
    out: Array,
) -> None:
    """Add the first outputs to `totals` and write the last to `out`. Either may be empty."""
    table, inputs, status, keys = rows
    work, step, start = _carve(memory, len(table), pitch, len(inputs)), pitch - LANES, 0
    streams = indices[pitch:].reshape(-1, 2)
    streams = streams[: find_streams(table, streams)[0]]
    set_constants(code, work[1], pitch)
    while start < len(status):
        key, stop = _next_run(status, keys, model[2], start)
        if len(keys) and stop - start < SHORTEST_RUN:
            key, stop = _MIXED, min(start + step, len(status))
        for first in range(start, stop, step):
            count = min(step, stop - first)
            if key == _MIXED:
                _run_mixed_tile(code, rows, model, first, count, work, pitch, indices, totals)
            elif key != _NONE:
                _run_tile(code, rows, model, key, first, count, work, pitch)
                if len(totals):
                    _add_totals(code, work, pitch, count, totals[key])
            _copy_outputs(code, work[1], pitch, first, count, out)
        start = stop


@helper
def _weigh(code: Array, first: int, width: int, work: Any, pitch: int, count: int) -> None:
    """Scale the tile by the root of output `first`, and append the later outputs to it."""
    tile, registers, used, _ = work
    weights = output_register(code, first) * pitch
    for r in range(0, count, LANES):
        store(tile, r, _root(_kept(load(registers, weights + r), load(used, r))))
    for r in range(0, count, LANES):
        scale, is_used = load(tile, r), load(used, r)
        for at in range(pitch + r, width * pitch, pitch):
            store(tile, at, _kept(load(tile, at) * scale, is_used))
    for k in range(first + 1, code[OUTPUTS]):
        source, target = output_register(code, k) * pitch, (width + k - first - 1) * pitch
        for r in range(0, count, LANES):
            value = load(registers, source + r) * load(tile, r)
            store(tile, target + r, _kept(value, load(used, r)))


@kernel
def linearise(
    code: Array,
    rows: Any,
    model: Any,
    memory: Array,
    pitch: int,
    streams: Array,
    terms: int,
    patches: Array,
    sums: Array,
    totals: Array,
    packed: Array,
    float64_squares: Array,
) -> None:
    """Each run of one key takes its own tiles."""
    table, inputs, status, keys = rows
    width, step, start = float64_squares.shape[1], pitch - LANES, 0
    work = _carve(memory, (width + SIDE - 1) & -SIDE, pitch, len(inputs))
    tile = work[0]
    found, row_bytes = find_streams(table, streams)
    streams, quota = streams[:found], row_bytes * step // (LINE * len(patches)) + 1
    set_constants(code, work[1], pitch)
    while start < len(status):
        key, stop = _next_run(status, keys, model[2], start)
        for first in range(start, stop if key >= 0 else start, step):
            count = min(step, stop - first)
            _run_tile(code, rows, model, key, first, count, work, pitch)
            _add_totals(code, work, pitch, count, totals[key])
            _weigh(code, totals.shape[2], max(len(table), 1), work, pitch, count)
            cursor = (0, 0)
            for patch in range(len(patches)):
                cursor = fetch_ahead(streams, first + count, count, cursor, quota)
                i, j, at = patches[patch, 0], patches[patch, 1], patch * PATCH
                if width - i <= 2:
                    add_two_rows(tile, i, tile, j, pitch, count, sums, at)
                elif i == j:
                    add_triangle(tile, i, tile, j, pitch, count, sums, at)
                else:
                    add_square(tile, i, tile, j, pitch, count, sums, at)
            if first + step >= stop or (first // step + 1) % _TILES_BETWEEN_FLUSHES == 0:
                flush(patches, sums, width, terms, packed[key], float64_squares[key])
        start = stop
