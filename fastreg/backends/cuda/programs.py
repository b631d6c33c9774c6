"""Row programs on the card."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cupy
import numpy as np

from fastreg_kernels import cuda as kernels
from fastreg_kernels.layout import KIND
from fastreg_kernels.operations import CONSTANTS, HEADER, OUTPUTS

from ...columns import Array
from .. import unfused
from ..base import Backend, CellSums, Grams, Operands, column_table
from ..packing import Packing
from ..program import Code, Program
from .launching import MULTIPROCESSORS, Table, blocks_for, dense, launch, resident
from .sorting import Runs

# As in programs.cu.
_WARP, _PITCH, _ADDERS = 32, 36, 32
_SLOTS_WITH_NO_GRAM, _SLOTS_BESIDE_A_GRAM = 32, 16
# These are whole rounds, whether a multiprocessor holds 12, 16 or 24 blocks.
_MOST_BLOCKS, _SHORTEST_STRETCH = 48 * MULTIPROCESSORS, 128
_MOST_SPARE_VALUES = 1 << 24
# Below this, the tensor cores sum a Gram in little more time than a gradient takes.
WIDTH_FOR_GRADIENTS = 512
# Compiling takes a second or two, once for each program, and makes passes several times quicker.
_VALUES_TO_UNROLL, _MOST_UNROLLED_WORDS = 1 << 26, 400
_MODULE = ("programs", kernels.KINDS[-1])


def _tags(operands: Operands, keys: int) -> Array | None:
    memo = {} if operands.memo is None else operands.memo
    if "tags" not in memo:
        memo["tags"] = Runs.of(operands.keys, operands.status, keys, 1).tags
    return memo["tags"]


def _arguments(code: Code, operands: Operands, keys: Array, needs_z: bool) -> tuple[Any, ...]:
    """Those with which both kernels begin."""
    coef, origin = dense(operands.coef), dense(operands.origin)
    columns = operands.columns if needs_z else ()
    table = Table.of([*columns, *operands.inputs])
    width = 1 + sum(column.width for column in columns) if needs_z else 0
    rows = (table.on_device, width, len(operands.status), operands.status, keys)
    pitches = [0 if array is None else array.shape[1] for array in (coef, origin)]
    return (resident(code.words), code.registers, *rows, coef, pitches[0], origin, pitches[1])


def _blocks(code: Code, rows: int) -> int:
    most = min(_MOST_BLOCKS, _MOST_SPARE_VALUES // (code.registers * _PITCH))
    return min(most, blocks_for(rows, _SHORTEST_STRETCH))


def _spare(code: Code, blocks: int) -> Array | None:
    """Room for the registers, if shared memory has too little."""
    is_needed = code.registers > _SLOTS_WITH_NO_GRAM
    return cupy.empty((blocks, code.registers, _PITCH)) if is_needed else None


def evaluate(backend: Backend, program: Program, operands: Operands) -> Array:
    code, rows = program.code, len(operands.status)
    out, blocks = cupy.empty((len(program.outputs), rows)), _blocks(code, rows)
    given = _arguments(code, operands, dense(operands.keys, np.int64), code.has_eta)
    launch(("evaluate", *_MODULE, 0), blocks, *given, _spare(code, blocks), out, threads=_WARP)
    return out


def _unrolled(code: Code, operands: Operands, needs_z: bool, has_gram: bool) -> str:
    """The definitions that make a kernel for this program alone, if the data repays compiling."""
    columns = operands.columns if needs_z else ()
    width = sum(column.width for column in columns)
    is_much = len(operands.status) * (width + code.inputs) >= _VALUES_TO_UNROLL
    if not is_much or len(code.words) > _MOST_UNROLLED_WORDS:
        return ""
    found = column_table([*columns, *operands.inputs], lambda _: 0)[1:, KIND].tolist()
    z_kind = found[0] if len(set(found[:width])) == 1 else kernels.KINDS[-1]
    constants, outputs = code.words[[CONSTANTS, OUTPUTS]]
    lists = np.split(code.words[HEADER:].view(np.uint64), [constants, constants + outputs])
    names = ("CONSTANTS", "OUTPUTS", "INSTRUCTIONS", "INPUT_KINDS")
    values = {
        name: ", ".join(f"(i64){word}ULL" for word in words)
        for name, words in zip(names, [*lists, found[width : width + code.inputs]], strict=True)
    }
    groups = blocks_for(width if has_gram else min(width, _WARP), 8)
    values.update(REGISTERS=str(code.registers), Z_KIND=str(z_kind), Z_GROUPS=str(groups))
    return "".join(f"#define {name} {value}\n" for name, value in values.items())


@lru_cache(maxsize=64)
def _places(packing: Packing, length: int, side: int) -> Array:
    """In a square: where each entry of a packed Gram is, or -1; and then each column's square."""
    places, used = np.full(length + packing.width, -1), packing.diagonal[-1] + 1
    places[:used] = packing.pairs[:used] @ (side, 1)
    places[length:] = places[packing.diagonal]
    return places


def _sum_outputs(
    code: Code, operands: Operands, totals: Array, out: Array, grams: Grams | None, groups: int
) -> None:
    if not (rows := len(operands.status)):
        return
    stretch = _WARP * blocks_for(rows, _WARP * _blocks(code, rows))
    blocks, (keys, _, count) = blocks_for(rows, stretch), totals.shape
    gram: tuple[Any, ...] = (None, 0, None, 0)
    if grams:
        gram = (grams.packed, grams.packed.shape[2], grams.float64_squares, grams.packing.width)
    size, tags = count + gram[1] + gram[3], _tags(operands, keys)
    active = None if operands.active is None else operands.active.view(np.uint8)
    sums = (keys, active, stretch, cupy.empty((blocks, 2, size)), totals, count, *gram)
    needs_z = code.has_eta or bool(grams and operands.columns)
    places = resident(_places(grams.packing, gram[1], 8 * groups)) if grams else None
    module = (*_MODULE, groups, _unrolled(code, operands, needs_z, grams is not None))
    outputs = (None if grams else _spare(code, blocks), out, 0 if out is None else len(out))
    args = (*_arguments(code, operands, tags, needs_z), *outputs, *sums, places)
    launch(("sum_outputs", *module), blocks, *args, threads=_WARP)
    blocks = (min(blocks - 1, 1) if tags is None else blocks - 1) * blocks_for(size, _WARP)
    launch(("add_continued", *module), blocks, tags, rows, *sums, threads=_ADDERS * _WARP)


def _run(program: Program, operands: Operands, totals: Array, outputs: int) -> Array:
    out = cupy.empty((outputs, len(operands.status)))
    _sum_outputs(program.code, operands, totals, out, None, 0)
    return out


def add_totals(backend: Backend, program: Program, operands: Operands, totals: Array) -> None:
    _sum_outputs(program.code, operands, totals, None, None, 0)


def gradient(backend: Backend, program: Program, operands: Operands) -> Array:
    assert operands.origin is not None
    scores = cupy.where(operands.status == 0, evaluate(backend, program, operands)[0], 0.0)
    total, origin, sums = scores.sum(), operands.origin[0], []
    for column in operands.columns:
        sums.append((scores @ column.values).ravel() / column.ticks)
    found = cupy.concatenate([total[None], *sums])
    found[1:] -= total * origin[1 : len(found)]
    return found


def linearise(
    backend: Backend,
    program: Program,
    operands: Operands,
    totals: Array,
    grams: Grams,
    tables: Sequence[CellSums] = (),
) -> None:
    code, width = program.code, grams.packing.width
    slots = code.registers + sum(column.width for column in operands.columns)
    groups = blocks_for(max(width, slots - _SLOTS_BESIDE_A_GRAM), 8)
    if tables or grams.float64_squares is None or groups > kernels.GROUPS["programs"][-1]:
        unfused.linearise(backend, _run, program, operands, totals, grams, tables)
    else:
        _sum_outputs(code, operands, totals, None, grams, groups)
