"""Sparse matrices, and the gradients of many problems, on the CPU."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastreg_kernels.cpu import gradients, sparse

from ... import machine
from ...columns import Array
from ...sparse import Sparse
from ..base import Backend, CellSums, Grams, Problems, SortedRows, WeightedColumns
from ..program import Program
from ..sparse import Split
from .programs import plan_for
from .tiles import NO_CODES, NO_NUMBERS, NO_WEIGHTS, as_codes, table_of, weights_of

_NO_LOOKUP = np.empty((0, 0), np.int64)
_NO_MATRIX = Sparse(np.zeros(1, np.int64), np.empty(0, np.int32), None, 0)
_ROWS_FOR_A_THREAD = 1 << 15


def _parts(matrix: Sparse) -> tuple[Array, ...]:
    """All as read-only, or numba would compile each kernel for every mixture."""
    values = NO_WEIGHTS if matrix.values is None else matrix.values
    views = tuple(array.view() for array in (matrix.starts, matrix.columns, values))
    for view in views:
        view.flags.writeable = False
    return views


def sparse_predictor(backend: Backend, matrix: Sparse, coef: Array, keys: Array | None) -> Array:
    out = np.zeros((coef.shape[1], len(matrix)))
    sparse.add_predictors(_parts(matrix), np.require(coef, None, ["C", "W"]), as_codes(keys), out)
    return out


def add_sparse_products(
    backend: Backend,
    split: Split,
    rows: WeightedColumns,
    keys: Array | None,
    into: Grams | CellSums,
) -> None:
    matrix, count = split.matrix, len(split.dense_places)
    status, weights = rows.status, weights_of(rows)
    dense = np.ascontiguousarray(backend.widen(split.dense, len(status), np.zeros(count)))
    longest = count + int(np.diff(matrix.starts).max(initial=0))
    room = (np.empty(longest, np.int64), np.empty(longest), np.empty(longest))
    if isinstance(into, Grams):
        layout = (into.packing.starts, into.packing.terms, _NO_LOOKUP)
        given: tuple[Any, ...] = (as_codes(keys), into.origin, layout, room, into.packed)
    else:
        layout = (NO_CODES, 0, _lookup(split, into.pairs))
        given = (as_codes(into.cells), NO_NUMBERS, layout, room, into.sums)
    sparse.add_products((dense, _parts(matrix), status, weights), split.places, *given)


def _lookup(split: Split, pairs: Array) -> Array:
    """By dense column and any column, the first place of their pair. The others are padding."""
    numbers = np.argsort(split.places)
    lookup = np.full((len(split.dense_places), len(numbers)), -1)
    earlier, later = np.sort(numbers[pairs[::-1]], axis=1).T
    lookup[earlier, split.places[later]] = np.arange(len(pairs))[::-1]
    return lookup


def add_gradients(
    backend: Backend,
    program: Program,
    rows: SortedRows,
    problems: Problems,
    totals: Array,
    sums: Array,
    squares: bool = False,
) -> None:
    code, memo, matrix = program.code, rows.memo, rows.matrix or _NO_MATRIX
    if "parts" not in memo:
        memo.update(
            parts=_parts(matrix), table=table_of(rows.columns), inputs=table_of(rows.inputs)
        )
    table, back, (coef, origin, held, active, takes_held) = memo["table"], memo["parts"], problems
    if squares and matrix.values is not None:
        back = _parts(replace(matrix, values=matrix.values**2))
    given = (table, memo["inputs"][: code.inputs + 1], memo["parts"], back, rows.runs, rows.length)
    shares = max(1, min(backend.threads, len(held), rows.length * len(held) // _ROWS_FOR_A_THREAD))

    def add(share: int) -> None:
        mine = active & (np.arange(len(held)) % shares == share) if shares > 1 else active
        plan = plan_for(code, rows.length, len(table) + 3)
        gradients.add_gradients(
            code.words, given, (coef, origin, held, mine, takes_held, squares), plan, totals, sums
        )

    machine.in_parallel(add, range(shares), shares)
