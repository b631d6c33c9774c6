"""The innermost loops of a Gram: 4 x 4 dot products between tile columns, held in registers."""

from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.core import cgutils

from .jit import intrinsic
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
)

SIDE = 4
PATCH = SIDE * SIDE
# Half of the vector registers accumulate; the rest hold operands.
_ACCUMULATORS = 2 * LANES

Cell = tuple[int, int]
_SQUARE = [(i, j) for i in range(SIDE) for j in range(SIDE)]


def _emit_sweeps(
    builder: Any,
    left: Any,
    right: Any,
    pitch: Any,
    count: Any,
    states: dict[Cell, list[Any]],
    step: Callable[..., list[Any]],
) -> list[list[Any]]:
    """Run `step(a, b, *state)` down the rows for each cell; return the final states by cell."""
    slots = {
        cell: [cgutils.alloca_once_value(builder, value) for value in state]
        for cell, state in states.items()
    }
    cells, size = list(slots), len(states[0, 0])
    at_once = _ACCUMULATORS // size
    for group in (cells[i : i + at_once] for i in range(0, len(cells), at_once)):
        with cgutils.for_range_slice(builder, INDEX(0), count, INDEX(LANES)) as (row, _):
            offsets = [builder.add(row, builder.mul(pitch, INDEX(i))) for i in range(SIDE)]
            a = [emit_load(builder, builder.gep(left, [offset])) for offset in offsets]
            b = [emit_load(builder, builder.gep(right, [offset])) for offset in offsets]
            for i, j in group:
                state = step(a[i], b[j], *map(builder.load, slots[i, j]))
                for slot, value in zip(slots[i, j], state, strict=True):
                    builder.store(value, slot)
    return [
        [builder.load(slot) for slot in slots[cell]] if cell in slots else [ZERO] * size
        for cell in _SQUARE
    ]


def _emit_patch(builder: Any, out: Any, vectors: Sequence[Any], accumulate: bool) -> None:
    for first in range(0, len(vectors), LANES):
        pointer = builder.gep(out, [INDEX(first)])
        totals = emit_totals(builder, vectors[first : first + LANES])
        if accumulate:
            totals = builder.fadd(totals, emit_load(builder, pointer))
        emit_store(builder, pointer, totals)


def _rounded(cells: Sequence[Cell]) -> Callable[..., Any]:
    def define(
        _: Any, left: Any, i: Any, right: Any, j: Any, pitch: Any, count: Any, out: Any, at: Any
    ) -> Any:
        """Add to `out[at:]` the products of `left`'s columns from i with `right`'s from j."""

        def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
            a = emit_pointer(context, builder, left, args[0], builder.mul(args[1], args[4]))
            b = emit_pointer(context, builder, right, args[2], builder.mul(args[3], args[4]))
            sums = _emit_sweeps(
                builder,
                a,
                b,
                args[4],
                args[5],
                {cell: [ZERO] for cell in cells},
                lambda x, y, total: [emit_math(builder, "fmuladd", x, y, total)],
            )
            patch = emit_pointer(context, builder, out, args[6], args[7])
            _emit_patch(builder, patch, [state[0] for state in sums], accumulate=True)

        number = types.int64
        return types.void(left, number, right, number, number, number, out, number), emit

    return intrinsic(define)


def _exact(cells: Sequence[Cell]) -> Callable[..., Any]:
    def define(
        _: Any, left: Any, i: Any, right: Any, j: Any, pitch: Any, count: Any, out: Any
    ) -> Any:
        """Write the products in double-double to `out`: PATCH high parts, then PATCH low parts.

        Each column must hold twice its norm in the last place of its pitch. A sum that starts at
        4 |a| |b| stays within a factor of two of itself, so the difference between successive sums
        is exact, and a second fma recovers what the first rounded away: half the work of two-sums.
        """

        def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
            a = emit_pointer(context, builder, left, args[0], builder.mul(args[1], args[4]))
            b = emit_pointer(context, builder, right, args[2], builder.mul(args[3], args[4]))

            def bound(columns: Any, k: int) -> Any:
                last = builder.sub(builder.mul(args[4], INDEX(k + 1)), INDEX(1))
                return builder.load(builder.gep(columns, [last]))

            def start(cell: Cell) -> Any:
                return emit_splat(builder, builder.fmul(bound(a, cell[0]), bound(b, cell[1])))

            def step(x: Any, y: Any, high: Any, low: Any) -> list[Any]:
                total = emit_math(builder, "fma", x, y, high)
                lost = emit_math(builder, "fma", x, y, builder.fsub(high, total))
                return [total, builder.fadd(low, lost)]

            states = {cell: [start(cell), ZERO] for cell in cells}
            sums = _emit_sweeps(builder, a, b, args[4], args[5], states, step)
            # These are all multiples of one small power of two, so their lanes add up exactly.
            highs = [
                builder.fsub(state[0], start(cell)) if cell in cells else ZERO
                for state, cell in zip(sums, _SQUARE, strict=True)
            ]
            patch = emit_pointer(context, builder, out, args[6], INDEX(0))
            _emit_patch(builder, patch, highs + [state[1] for state in sums], accumulate=False)

        number = types.int64
        return types.void(left, number, right, number, number, number, out), emit

    return intrinsic(define)


_SHAPES = (_SQUARE, [(i, j) for i, j in _SQUARE if j <= i], _SQUARE[: 2 * SIDE])
add_square, add_triangle, add_two_rows = map(_rounded, _SHAPES)
exact_square, exact_triangle, exact_two_rows = map(_exact, _SHAPES)
