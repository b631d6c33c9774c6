"""The graph of absorbed levels on the card."""

from itertools import pairwise

import cupy
import numpy as np

from ...columns import Array
from ..graphs import LaplacianFactor, Matrix, Operator
from . import matrices
from .launching import blocks_for, launch
from .matrices import CsrMatrix, Entries, csr_array

sparse = matrices


def add_pairs(table: Array, first: Array, second: Array, weights: Array | None) -> None:
    weights = cupy.ones(len(first)) if weights is None else weights
    data, row, col, _ = Entries(weights, first, second, table.shape).summed().tocoo()
    table[row, col] += data


def roots(matrix: Matrix) -> tuple[Array, Array]:
    matrix, (rows, columns) = csr_array(matrix), matrix.shape
    parents, found = cupy.arange(columns, dtype=np.int32), cupy.empty(rows + columns, np.int32)
    args = (matrix.indptr, matrix.indices, matrix.data, rows, parents)
    launch(("join_columns", "graphs"), blocks_for(rows), *args)
    launch(("find_roots", "graphs"), blocks_for(len(found)), *args, columns, found)
    return found[:rows], found[rows:]


def product(matrix: CsrMatrix) -> Operator:
    return matrix.add_product


def round_trip(matrix: CsrMatrix, scales: Array, threads: int) -> Operator:
    negated = -scales[:, None]

    def subtract(values: Array, out: Array) -> None:
        means = matrix @ values
        means *= negated
        matrix.T.add_product(means, out)

    return subtract


def substitution(factor: LaplacianFactor) -> Operator:
    """The levels go in waves, none of which waits on one of its own.

    They were eliminated in a random order, so there are few waves: 86 for a ring of 400,000.
    """
    from fastreg_kernels.cpu.graphs import number_waves

    size = len(factor.order)
    number_waves(factor.starts, factor.rows, waves := np.zeros(size, np.int32))
    spans = list(pairwise([0, *np.bincount(waves).cumsum().tolist()]))
    by_wave = cupy.argsort(cupy.asarray(waves))
    starts, rows, shares, inverse_pivots, order = map(cupy.asarray, factor)
    data, row, col, shape = CsrMatrix((shares, rows, starts), (size, size)).tocoo()
    places, order = cupy.argsort(by_wave), order.take(by_wave)
    upper = Entries(data, places.take(row), places.take(col), shape).summed()
    inverse_pivots, back = inverse_pivots.take(by_wave)[:, None], cupy.argsort(order)

    def substitute(values: Array, out: Array) -> None:
        solved = values.take(order, axis=0)
        for span in spans[1:]:
            upper.T.add_rows(*span, solved, solved)
        solved *= inverse_pivots
        for span in spans[-2::-1]:
            upper.add_rows(*span, solved, solved)
        out[...] = solved.take(back, axis=0)

    return substitute
