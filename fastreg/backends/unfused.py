"""`linearise` in two reads, for what a backend's fused kernel does not take."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from ..columns import Array, Numbers
from .base import Backend, CellSums, Grams, Operands, WeightedColumns
from .program import Program

# Adds the first outputs to the totals, and returns so many of the last.
Evaluate = Callable[[Program, Operands, Array, int], Array]


@lru_cache(maxsize=32)
def _guarded(program: Program, totals: int) -> Program:
    """`add_grams` drops a row with NaN or infinity, so the first total must show it."""
    first, *others = program.expressions
    for later in program.expressions[totals:]:
        first = first + later * 0.0
    return Program([first, *others])


def linearise(
    backend: Backend,
    run: Evaluate,
    program: Program,
    operands: Operands,
    totals: Array,
    grams: Grams,
    tables: Sequence[CellSums],
) -> None:
    count, status, keys = totals.shape[2], operands.status, operands.keys
    values = run(_guarded(program, count), operands, totals, len(program.outputs) - count)
    if operands.active is None:
        status = status.copy()
    elif keys is None:
        status = status | ~operands.active[0]
    else:
        status = status | ~operands.active.take(keys * (status == 0))
    rows = WeightedColumns([*operands.columns, Numbers(values[1:].T)], status, values[0])
    backend.add_grams(rows, keys, grams, tables)
