"""Row programs on the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastreg_kernels.cpu import programs
from fastreg_kernels.cpu.products import PATCH, SIDE
from fastreg_kernels.cpu.simd import LANES

from ...columns import Array
from .. import unfused
from ..base import Backend, CellSums, Grams, Operands
from ..program import Code, Program
from .tiles import aligned, patches_for, table_of, tile_rows

_NO_TABLE, _NO_KEYS, _ALL_ACTIVE = (
    np.empty((0, 4), np.int64),
    np.empty(0, np.int64),
    np.empty(0, bool),
)
_NO_ROWS, _NO_TOTALS = np.empty((0, 0)), np.empty((0, 2, 0))
_WIDEST_FUSED = 256
_VALUES_IN_CACHE, _LONGEST_TILE = 3072, 256
_KEYS_TO_JUDGE = 4096


def _arguments(code: Code, operands: Operands, needs_z: bool) -> tuple[Any, Any]:
    """The kernels' `rows` and `model`."""
    columns, inputs, status, keys, coef, origin, active = operands[:7]
    table = table_of(columns) if needs_z else _NO_TABLE
    rows = (
        table,
        table_of(inputs)[: code.inputs + 1],
        status,
        _NO_KEYS if keys is None else keys,
    )
    coef = _NO_ROWS if coef is None else np.ascontiguousarray(coef)
    origin = _NO_ROWS if origin is None else np.ascontiguousarray(origin)
    return rows, (coef, origin, _ALL_ACTIVE if active is None else active)


def _memory(code: Code, columns: int, rows: int, wanted: int) -> tuple[Array, int]:
    """Room for a tile and the registers, and their pitch. ETA takes four vectors at a time."""
    pitch = -(-min(wanted, max(rows, 1)) // (4 * LANES)) * 4 * LANES + LANES
    return aligned((1 + columns + code.registers) * pitch + code.inputs + 1), pitch


def _run(program: Program, operands: Operands, totals: Array, outputs: int) -> Array:
    code, count = program.code, len(operands.status)
    rows, model = _arguments(code, operands, code.has_eta)
    width = len(rows[0])
    memory, pitch = _memory(
        code, width, count, min(_LONGEST_TILE, _VALUES_IN_CACHE // (width + code.registers) + 1)
    )
    indices, out = np.zeros(pitch + 2 * width, np.int64), np.empty((outputs, count + LANES))
    programs.evaluate(code.words, rows, model, memory, pitch, indices, totals, out)
    return out[:, :count]


def evaluate(backend: Backend, program: Program, operands: Operands) -> Array:
    return _run(program, operands, _NO_TOTALS, len(program.outputs))


def add_totals(backend: Backend, program: Program, operands: Operands, totals: Array) -> None:
    _run(program, operands, totals, 0)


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
    width, terms, keys = grams.packing.width, grams.packing.terms, operands.keys
    is_fusable = grams.float64_squares is not None and not tables and width <= _WIDEST_FUSED
    if not (is_fusable and (keys is None or _is_in_runs(keys))):
        return unfused.linearise(backend, _run, program, operands, totals, grams, tables)
    code, patches = program.code, patches_for(width, terms)
    rows, model = _arguments(code, operands, code.has_eta or bool(operands.columns))
    memory, pitch = _memory(
        code, -(-width // SIDE) * SIDE, len(operands.status), tile_rows(width, terms)
    )
    streams, sums = np.empty((width, 2), np.int64), aligned(PATCH * len(patches))
    programs.linearise(
        code.words,
        rows,
        model,
        memory,
        pitch,
        streams,
        terms,
        patches,
        sums,
        totals,
        grams.packed,
        grams.float64_squares,
    )
