"""Row programs on the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastreg_kernels.cpu import programs
from fastreg_kernels.cpu.gradient import add_gradient
from fastreg_kernels.cpu.simd import LANES
from fastreg_kernels.layout import TICKS

from ... import machine
from ...columns import Array
from .. import unfused
from ..base import Backend, CellSums, Grams, Operands
from ..program import Code, Program
from .tiles import NO_CODES, NO_NUMBERS, patches_for, table_of, tile_rows

_NO_TABLE = np.empty((0, 4), np.int64)
_ALL_ACTIVE, _NO_TOTALS = np.empty(0, bool), np.empty((1, 2, 0))
# From here a pass with no Gram costs so much less that a few more of them pay.
WIDTH_FOR_GRADIENTS = 12
# Wider Grams are shared out among threads by their patches.
_WIDEST_FUSED = 256
_VALUES_IN_CACHE, _FEWEST_TILE_ROWS, _MOST_TILE_ROWS = 4096, 32, 256
_KEYS_TO_JUDGE, _ROWS_FOR_A_THREAD = 4096, 1 << 14


def _arguments(code: Code, operands: Operands, needs_z: bool) -> tuple[Any, Any, Any]:
    """The kernels' `code`, `rows` and `model`."""
    columns, inputs, status, keys, coef, origin, active, memo = operands
    memo = {} if memo is None else memo
    if needs_z and "table" not in memo:
        memo["table"] = table_of(columns)
    tables = (memo["table"] if needs_z else _NO_TABLE, table_of(inputs)[: code.inputs + 1])
    keys = NO_CODES if keys is None else np.ascontiguousarray(keys, np.int64)
    coef = NO_NUMBERS if coef is None else np.ascontiguousarray(coef)
    origin = NO_NUMBERS if origin is None else np.ascontiguousarray(origin)
    model = (coef, origin, _ALL_ACTIVE if active is None else active)
    return code.words, (*tables, status, keys), model


def plan_for(code: Code, rows: int, width: int, patches: int = 0, tile: int = 0) -> Any:
    tile = tile or _VALUES_IN_CACHE // (width + code.registers)
    tile = min(max(tile, _FEWEST_TILE_ROWS), _MOST_TILE_ROWS, rows or 1)
    pitch = tile + -tile % programs.ROWS_AT_ONCE + LANES
    room = np.zeros(programs.room_size(width, code.registers, pitch, patches))
    return room, code.registers, pitch, np.empty((width, 2), np.int64), np.empty(pitch, np.int64)


def _run(program: Program, operands: Operands, totals: Array, outputs: int) -> Array:
    code, count = program.code, len(operands.status)
    words, rows, model = _arguments(code, operands, code.has_eta)
    out = np.empty((outputs, count + LANES))
    programs.evaluate(words, rows, model, plan_for(code, count, len(rows[0])), totals, out)
    return out[:, :count]


def evaluate(backend: Backend, program: Program, operands: Operands) -> Array:
    return _run(program, operands, _NO_TOTALS, len(program.outputs))


def add_totals(backend: Backend, program: Program, operands: Operands, totals: Array) -> None:
    _run(program, operands, totals, 0)


def gradient(backend: Backend, program: Program, operands: Operands) -> Array:
    code = program.code
    words, rows, (coef, origin, _) = _arguments(code, operands, True)
    ticks = rows[0][:, TICKS]
    shifts, sums = origin[0, 1 : len(ticks)], np.zeros(len(ticks))
    stored = coef[:1, : len(ticks)] / ticks
    stored[0, 0] -= coef[0, 1 : len(ticks)] @ shifts
    plan = plan_for(code, len(operands.status), len(ticks), tile=_MOST_TILE_ROWS)
    add_gradient(words, rows, stored, plan, sums)
    sums[1:] = sums[1:] / ticks[1:] - sums[0] * shifts
    return sums


def _is_in_runs(keys: Array) -> bool:
    first = keys[:_KEYS_TO_JUDGE]
    return bool(np.count_nonzero(first[1:] != first[:-1]) * programs.SHORTEST_RUN <= len(first))


def linearise(
    backend: Backend,
    program: Program,
    operands: Operands,
    totals: Array,
    grams: Grams,
    tables: Sequence[CellSums] = (),
) -> None:
    (packing, packed, _, squares), keys, rows = grams, operands.keys, len(operands.status)
    code, width, terms = program.code, packing.width, packing.terms
    is_fusable = squares is not None and not tables and width <= _WIDEST_FUSED
    if not (is_fusable and (keys is None or _is_in_runs(keys))):
        return unfused.linearise(backend, _run, program, operands, totals, grams, tables)
    given = _arguments(code, operands, code.has_eta or bool(operands.columns))
    shares = 1 if keys is None else max(1, min(backend.threads, rows // _ROWS_FOR_A_THREAD))
    patches, state = patches_for(width, terms), (packed, squares, terms)

    def add(share: int) -> None:
        plan = plan_for(code, rows, width, len(patches), tile_rows(width, terms))
        programs.linearise(*given, plan, patches, (share, shares), totals, state)

    machine.in_parallel(add, range(shares), shares)
