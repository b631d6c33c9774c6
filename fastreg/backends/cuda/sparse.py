"""Sparse matrices, and the gradients of many problems, on the card.

Sums by column are the products of a transposed matrix, so that their order is fixed.
"""

from dataclasses import replace
from typing import NamedTuple

import cupy
import numpy as np

from ...columns import Array, Numbers
from ...sparse import Sparse, side_by_side
from ..base import Backend, Operands, Problems, SortedRows
from ..program import Program
from .launching import blocks_for, dense, launch

_LONGEST_PIECE, _VALUES_AT_ONCE = 1024, 1 << 24


def sparse_predictor(backend: Backend, matrix: Sparse, coef: Array, keys: Array | None) -> Array:
    out = cupy.zeros((coef.shape[1], len(matrix)))
    if out.size and len(matrix.columns):
        team = min(32, 1 << (len(matrix.columns) // (4 * len(matrix))).bit_length())
        parts = (dense(matrix.starts, np.int64), dense(matrix.columns, np.int32))
        args = (*parts, dense(matrix.values), *matrix.shape, team, len(out), dense(keys, np.int64))
        kernel = ("add_sparse_predictors", "sparse")
        launch(kernel, blocks_for(out.size * team), *args, dense(coef), out)
    return out


class _ByColumn(NamedTuple):
    """A transposed matrix whose long rows are cut up, and the matrix that adds up the pieces."""

    pieces: Sparse
    joins: Sparse

    @classmethod
    def of(cls, matrix: Sparse, groups: Array, count: int) -> "_ByColumn":
        cells = groups.take(matrix.owners()) * matrix.width + matrix.columns
        whole = matrix.transposed(cells, count * matrix.width)
        cuts = cupy.arange(0, len(cells) + 1, _LONGEST_PIECE)
        starts = cupy.unique(cupy.concatenate([whole.starts, cuts]))
        pieces = cupy.arange(len(starts) - 1, dtype=np.int32)
        joins = Sparse(cupy.searchsorted(starts, whole.starts), pieces, None, len(pieces))
        return cls(replace(whole, starts=starts), joins)

    def sums(self, factors: Array, count: int, backend: Backend, squares: bool = False) -> Array:
        """By group, row of `factors`, and column."""
        pieces = self.pieces
        if squares and pieces.values is not None:
            pieces = replace(pieces, values=pieces.values**2)
        parts = sparse_predictor(backend, pieces, factors[None], None)
        joined = sparse_predictor(backend, self.joins, parts[None], None)
        return joined.reshape(len(factors), count, -1).swapaxes(0, 1)


class _Layout(NamedTuple):
    keys: Array
    folds: Array
    """Both by row."""
    groups: Array
    """The keys that have rows, on the host."""
    terms: _ByColumn
    ones: _ByColumn

    @classmethod
    def of(cls, rows: SortedRows, origin: Array, backend: Backend) -> "_Layout":
        runs, width = cupy.asarray(rows.runs), origin.shape[1]
        owners = cupy.searchsorted(dense(runs[:, 1], np.int64), cupy.arange(1, rows.length + 1))
        keys, folds = runs[:, 2].take(owners), runs[:, 3].take(owners)
        groups, numbers = np.unique(rows.runs[:, 2], return_inverse=True)
        local = cupy.asarray(numbers).take(owners)
        values = dense(backend.widen(rows.columns, rows.length, cupy.zeros(width)).T)
        values[:, 1:] -= origin.take(keys, axis=0)[:, 1:]
        slots = cupy.tile(cupy.arange(width, dtype=np.int32), (rows.length, 1))
        parts = [Sparse.of_slots(slots, values, width), *filter(None, [rows.matrix])]
        ones = Sparse.of_slots(slots[:, :1], None, 1)
        both = (_ByColumn.of(m, local, len(groups)) for m in (side_by_side(parts), ones))
        return cls(keys, folds, groups, *both)


def add_gradients(
    backend: Backend,
    program: Program,
    rows: SortedRows,
    problems: Problems,
    totals: Array,
    sums: Array,
    squares: bool = False,
) -> None:
    coef, origin, held, active = map(cupy.asarray, problems[:4])
    if "layout" not in rows.memo:
        rows.memo["layout"] = _Layout.of(rows, origin, backend)
    layout, counted = rows.memo["layout"], totals.shape[3]
    groups, count = cupy.asarray(layout.groups), len(layout.groups)
    step = max(1, _VALUES_AT_ONCE // (rows.length * coef.shape[2]))
    for some in (slice(i, i + step) for i in range(0, len(held), step)):
        values = _outputs(program, rows, layout, coef[:, some], origin, backend)
        is_active = active[:, some].take(layout.keys, axis=0).T
        is_held, size = held[some, None] == layout.folds, len(is_active)
        if problems.takes_held:
            is_active, is_held = is_active & is_held, is_held & False
        for side, wanted in enumerate((is_active & ~is_held, is_active & is_held)):
            if counted:
                kept = cupy.where(wanted, values[:counted], 0.0).reshape(-1, rows.length)
                found = layout.ones.sums(kept, count, backend).reshape(count, counted, size)
                totals[groups, some, side] += found.swapaxes(1, 2)
        if len(values) > counted:
            scores = cupy.where(is_active & ~is_held, values[counted:], 0.0).swapaxes(0, 1)
            found = layout.terms.sums(scores.reshape(-1, rows.length), count, backend, squares)
            sums[groups, some] += found.reshape(count, size, *sums.shape[2:])


def _outputs(
    program: Program,
    rows: SortedRows,
    layout: _Layout,
    coef: Array,
    origin: Array,
    backend: Backend,
) -> Array:
    """By output, problem and row."""
    (keys, size, classes, terms), width = coef.shape, origin.shape[1]
    flat, owners = coef.reshape(keys, -1, terms), layout.keys if keys > 1 else None
    eta = backend.linear_predictor(
        rows.columns, rows.length, origin, dense(flat[..., :width]), owners
    )
    if rows.matrix:
        eta += sparse_predictor(backend, rows.matrix, flat[..., width:], owners)
    inputs = [Numbers(cupy.tile(n.values, size), None, n.ticks) for n in rows.inputs]
    inputs += [Numbers(eta[c::classes].ravel()) for c in range(classes)]
    status = cupy.zeros(size * rows.length, np.uint8)
    return backend.evaluate(program, Operands((), inputs, status)).reshape(-1, size, rows.length)
