"""The graph of absorbed levels on the CPU."""

from itertools import pairwise

import numpy as np
from scipy import sparse as sparse

from fastreg_kernels.cpu import graphs

from ...columns import Array
from ...machine import in_parallel
from ..graphs import LaplacianFactor, Matrix, Operator, is_table


def compressed(matrix: Matrix) -> tuple[Array, Array, Array]:
    """By rows, as kernels take it. A table keeps its zeros."""
    if is_table(matrix):
        rows, columns = matrix.shape
        places = np.tile(np.arange(columns, dtype=np.int32), rows)
        return np.arange(rows + 1) * columns, places, matrix.ravel()
    matrix = matrix.tocsr()
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data


def add_pairs(table: Array, first: Array, second: Array, weights: Array | None) -> None:
    down, across = (step // 8 for step in table.strides)
    given = np.empty(0) if weights is None else weights
    graphs.add_pairs(first, second, given, table.ravel("K"), down, across)


def roots(matrix: Matrix) -> tuple[Array, Array]:
    rows, columns = np.empty(matrix.shape[0], np.int64), np.arange(matrix.shape[1])
    graphs.join(compressed(matrix), rows, columns)
    return rows, columns


def product(matrix: Matrix) -> Operator:
    rows = compressed(matrix)
    return lambda values, out: graphs.add_product(rows, values, out)


def round_trip(matrix: Matrix, scales: Array, threads: int) -> Operator:
    starts, columns, weights = compressed(matrix)
    shares = min(threads, len(weights) // (16 * matrix.shape[1] + (1 << 18))) or 1
    edges = np.linspace(0, len(scales), shares + 1).astype(int)

    def subtract(values: Array, out: Array) -> None:
        def share(span: tuple[int, int]) -> Array:
            part, rows = np.zeros(values.shape), (starts[span[0] :], columns, weights)
            graphs.subtract_round_trip(rows, scales[slice(*span)], values, part)
            return part

        for part in in_parallel(share, list(pairwise(edges)), shares):
            out += part

    return subtract


def substitution(factor: LaplacianFactor) -> Operator:
    starts, rows, shares, inverse_pivots, order = factor
    columns = (starts, order.astype(np.int32).take(rows), shares)

    def substitute(values: Array, out: Array) -> None:
        out[...] = values
        graphs.substitute(columns, inverse_pivots, order, out)

    return substitute
