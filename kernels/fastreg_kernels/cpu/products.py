"""The innermost loops of a Gram: dot products between tile columns, held in registers.

Each takes some columns from i by SIDE columns from j, and gives their products a row after another.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from numba import types
from numba.core import cgutils

from .jit import inline, intrinsic
from .simd import (
    INDEX,
    LANES,
    ZERO,
    emit_load,
    emit_math,
    emit_pointer,
    emit_splat,
    emit_store,
    emit_totals,
    vector,
)

SIDE = 4
PATCH = SIDE * SIDE
# These rows take three quarters of the vector registers, and leave the rest for operands.
BAND = 3 * LANES // SIDE
EXACT_BAND = LANES // SIDE

Cell = tuple[int, int]


def _rows(count: int) -> list[Cell]:
    return [(i, j) for i in range(count) for j in range(SIDE)]


def _emit_sweep(
    builder: Any,
    corners: Sequence[Any],
    pitch: Any,
    count: Any,
    states: dict[Cell, list[Any]],
    step: Callable[..., list[Any]],
    vectors: int = 1,
) -> dict[Cell, list[Any]]:
    """Run `step(a, b, *state)` down the rows for each cell, so many vectors at a time."""
    slots = {
        cell: [cgutils.alloca_once_value(builder, value) for value in state]
        for cell, state in states.items()
    }

    def advance(row: Any) -> None:
        @cache
        def column(side: int, k: int) -> Any:
            offset = builder.add(row, builder.mul(pitch, INDEX(k)))
            return emit_load(builder, builder.gep(corners[side], [offset]))

        # Down the columns, only one right-hand vector needs a register at a time.
        for i, j in sorted(slots, key=lambda cell: cell[::-1]):
            state = step(column(0, i), column(1, j), *map(builder.load, slots[i, j]))
            for slot, value in zip(slots[i, j], state, strict=True):
                builder.store(value, slot)

    with cgutils.for_range_slice(builder, INDEX(0), count, INDEX(vectors * LANES)) as (row, _):
        advance(row)
        for ahead in range(LANES, vectors * LANES, LANES):
            following = builder.add(row, INDEX(ahead))
            with builder.if_then(builder.icmp_signed("<", following, count), likely=True):
                advance(following)
    return {cell: list(map(builder.load, own)) for cell, own in slots.items()}


def _rounded(cells: Sequence[Cell]) -> Callable[..., Any]:
    def define(
        _: Any, left: Any, i: Any, right: Any, j: Any, pitch: Any, count: Any, out: Any, at: Any
    ) -> Any:
        """Add to `out[at:]` the products of `left`'s columns from i with `right`'s from j."""

        def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
            def step(x: Any, y: Any, total: Any) -> list[Any]:
                return [emit_math(builder, "fmuladd", x, y, total)]

            a = emit_pointer(context, builder, left, args[0], builder.mul(args[1], args[4]))
            b = emit_pointer(context, builder, right, args[2], builder.mul(args[3], args[4]))
            sums = _emit_sweep(builder, (a, b), args[4], args[5], {c: [ZERO] for c in cells}, step)
            vectors = [sums.get(cell, [ZERO])[0] for cell in _rows(cells[-1][0] + 1)]
            for first in range(0, len(vectors), LANES):
                place = builder.add(args[7], INDEX(first))
                pointer = emit_pointer(context, builder, out, args[6], place)
                totals = emit_totals(builder, vectors[first : first + LANES])
                emit_store(builder, pointer, builder.fadd(totals, emit_load(builder, pointer)))

        number = types.int64
        return types.void(left, number, right, number, number, number, out, number), emit

    return intrinsic(define)


add_band, add_two_rows = _rounded(_rows(BAND)), _rounded(_rows(2))
add_triangle = _rounded([(i, j) for i, j in _rows(SIDE) if j <= i])
_add_square = _rounded(_rows(SIDE))


@inline
def add_square(
    left: Any, i: int, right: Any, j: int, pitch: int, count: int, out: Any, at: int
) -> None:
    if BAND >= SIDE:
        _add_square(left, i, right, j, pitch, count, out, at)
    else:
        for row in range(0, SIDE, 2):
            add_two_rows(left, i + row, right, j, pitch, count, out, at + SIDE * row)


@intrinsic
def exact_band(_: Any, tile: Any, i: Any, j: Any, pitch: Any, count: Any) -> Any:
    """The high and the low parts of the products.

    Each column must hold twice its norm in the last place of its pitch. A sum that starts at
    4 |a| |b| stays within a factor of two of itself, so the difference between successive sums is
    exact, and a second fma recovers what the first rounded away. That is half the work of two-sums.
    """
    result = types.UniTuple(vector, 2)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        a, b = (
            emit_pointer(context, builder, tile, args[0], builder.mul(k, args[3]))
            for k in args[1:3]
        )

        def bound(columns: Any, k: int) -> Any:
            last = builder.sub(builder.mul(args[3], INDEX(k + 1)), INDEX(1))
            return builder.load(builder.gep(columns, [last]), align=8)

        def start(cell: Cell) -> Any:
            return emit_splat(builder, builder.fmul(bound(a, cell[0]), bound(b, cell[1])))

        def step(x: Any, y: Any, high: Any, low: Any) -> list[Any]:
            total = emit_math(builder, "fma", x, y, high)
            lost = emit_math(builder, "fma", x, y, builder.fsub(high, total))
            return [total, builder.fadd(low, lost)]

        # A step needs the old sum beside the new, so two at a time spare moving them back.
        states = {cell: [start(cell), ZERO] for cell in _rows(EXACT_BAND)}
        sums = _emit_sweep(builder, (a, b), args[3], args[4], states, step, vectors=2)
        # These are all multiples of one small power of two, so their lanes add up exactly.
        highs = [builder.fsub(high, start(cell)) for cell, (high, _) in sums.items()]
        parts = (highs, [low for _, low in sums.values()])
        return context.make_tuple(builder, result, [emit_totals(builder, p) for p in parts])

    return result(tile, *[types.int64] * 4), emit
