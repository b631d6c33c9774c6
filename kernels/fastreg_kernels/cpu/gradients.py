"""A program's totals and gradients for many sets of coefficients, from one read of each tile."""

from typing import Any

from ..operations import INPUTS, OUTPUTS
from .interpreter import interpret, output_register, spread
from .jit import helper, inline, kernel
from .programs import find_eta, lay_out
from .simd import LANES, fma, item, lane_sum, load, set_item, splat, store
from .sparse import add_dots, add_multiples
from .tile import fill, find_streams, padded

Array = Any


@inline
def _taken(registers: Array, first: int, count: int, out: Array) -> float:
    """Copy a register, with zeros to fill its last vector. Returns its total."""
    for r in range(0, count, LANES):
        store(out, r, load(registers, first + r))
    for r in range(count, padded(count)):
        set_item(out, r, 0.0)
    total = splat(0.0)
    for r in range(0, count, LANES):
        total = total + load(out, r)
    return lane_sum(total)  # type: ignore[no-any-return]


@helper
def _add_dense(tile: Array, width: int, pitch: int, count: int, scores: Array, out: Array) -> None:
    """Four columns at a time, from the first after the constant."""
    for j in range(1, width, 4):
        a = b = c = d = splat(0.0)
        at = j * pitch
        for r in range(0, count, LANES):
            s = load(scores, r)
            a, b = fma(load(tile, at + r), s, a), fma(load(tile, at + pitch + r), s, b)
            c = fma(load(tile, at + 2 * pitch + r), s, c)
            d = fma(load(tile, at + 3 * pitch + r), s, d)
        found = (lane_sum(a), lane_sum(b), lane_sum(c), lane_sum(d))
        for k in range(4):
            if j + k < width:
                set_item(out, j + k, item(out, j + k) + found[k])


@kernel
def add_gradients(
    code: Array, rows: Any, model: Any, plan: Any, totals: Array, sums: Array
) -> None:
    """As `Backend.add_gradients`. `back` is the matrix again, or with `squares` its squares."""
    (
        (table, inputs, matrix, back, runs, length),
        (coef, origin, held, active, takes_held, squares),
    ) = rows, model
    room, size, pitch, streams, no_keys = plan
    width, classes, is_sparse = len(table), coef.shape[2], len(matrix[1]) > 0
    tile, registers, scores, zeros = lay_out(code, room, width + 3, size, pitch)[0]
    found, row_bytes = find_streams(table, streams)
    step, counted = pitch - LANES, totals.shape[3]
    spread(tile, 0, pitch, 1.0)
    for run in range(len(runs)):
        key, fold = runs[run, 2], runs[run, 3]
        for start in range(runs[run, 0], runs[run, 1], step):
            count, is_filled = min(step, runs[run, 1] - start), False
            for b in range(len(held)):
                if not active[key, b] or (takes_held and held[b] != fold):
                    continue
                ahead = (streams[: 0 if is_filled else found], row_bytes)
                if not is_filled or squares:
                    fill(table, length, start, count, origin[key], tile, pitch)
                    fill(inputs, length, start, count, zeros, registers, pitch)
                    is_filled = True
                for c in range(classes if code[INPUTS] >= len(inputs) else 0):
                    eta = registers[(len(inputs) + c) * pitch :]
                    find_eta(tile, width, pitch, count, coef[key, b, c], eta)
                    if is_sparse:
                        add_dots(matrix, start, count, coef[key, b, c, width:], eta)
                interpret(code, origin, key, no_keys, registers, pitch, count, ahead, start + count)
                is_held = int(held[b] == fold and not takes_held)
                for k in range(counted):
                    first = output_register(code, k) * pitch
                    totals[key, b, is_held, k] += _taken(registers, first, count, scores)
                for at in range(pitch, width * pitch if squares else 0):
                    set_item(tile, at, item(tile, at) * item(tile, at))
                for c in range(0 if is_held else code[OUTPUTS] - counted):
                    first, out = output_register(code, counted + c) * pitch, sums[key, b, c]
                    out[0] += _taken(registers, first, count, scores)
                    _add_dense(tile, width, pitch, count, scores, out)
                    if is_sparse:
                        add_multiples(back, start, count, scores, out[width:])
