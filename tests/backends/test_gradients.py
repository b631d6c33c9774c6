"""The gradients of many problems, and the products of a sparse matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastreg.backends import Problems, SortedRows
from fastreg.backends.program import Program, exp, input_
from fastreg.columns import Numbers
from fastreg.sparse import Sparse, side_by_side


def matrix_of(values, on, is_ones=False):
    rows = sparse.csr_array(values)
    parts = (rows.indptr.astype(np.int64), rows.indices.astype(np.int32), rows.data)
    starts, columns, data = map(on.to_device, parts)
    return Sparse(starts, columns, None if is_ones else data, values.shape[1])


def thin(rng, rows, width):
    return rng.normal(size=(rows, width)) * (rng.random((rows, width)) < 0.2)


@pytest.mark.parametrize("rows, dense, width", [(5, 0, 3), (1300, 6, 0), (1300, 3, 9)])
@pytest.mark.parametrize("squares, is_ones", [(False, True), (True, False)])
def test_gradients_are_those_of_each_problems_own_rows(
    on, rng, rows, dense, width, squares, is_ones
):
    x, wide, y = rng.normal(size=(rows, dense)), thin(rng, rows, width), rng.normal(size=rows)
    wide, edges = (wide != 0) * 1.0 if is_ones else wide, [0, 1, rows // 10 + 2, rows]
    runs = np.column_stack([edges[:-1], edges[1:], [0, 2, 2], [1, 0, 1]])
    keys, folds = runs[:, 2:].repeat(np.diff(edges), axis=0).T
    coef, origin = (
        rng.normal(size=(3, 4, 2, 1 + dense + width)) / 4,
        rng.normal(size=(3, 1 + dense)),
    )
    problems = Problems(coef, origin, np.array([-1, 0, 1, -1]), np.arange(12).reshape(3, 4) != 11)
    program = Program([exp(input_(1)) * input_(0), input_(2) - input_(0), input_(1) * input_(2)])
    columns = [Numbers(on.to_device(x))] if dense else []
    matrix = matrix_of(wide, on, is_ones) if width else None
    given = SortedRows(columns, matrix, [Numbers(on.to_device(y))], runs, rows, {})
    totals, sums = on.xp.ones((3, 4, 2, 1)), on.xp.ones(coef.shape)
    on.with_threads(2).add_gradients(program, given, problems, totals, sums, squares)

    z = np.column_stack([np.ones(rows), x - origin[keys, 1:], wide])
    first, second = np.einsum("rbct,rt->cbr", coef[keys], z)
    mine = (keys == np.arange(3)[:, None, None]) * problems.active[..., None]
    is_held = problems.held[:, None] == folds
    losses = [(mine * side * np.exp(first) * y).sum(axis=2) for side in (~is_held, is_held)]
    assert_allclose(on.to_host(totals)[..., 0] - 1, np.stack(losses, axis=2), atol=1e-11)
    scores = np.array([second - y, first * second])
    wanted = np.einsum("kbr,cbr,rt->kbct", mine * ~is_held, scores, z ** (1 + squares))
    assert_allclose(on.to_host(sums) - 1, wanted, atol=1e-10)
    on.add_gradients(program, given, problems._replace(takes_held=True), totals, sums, squares)
    assert_allclose(on.to_host(totals)[:, :, 0, 0] - 1, sum(losses), atol=1e-11)


def test_a_sparse_matrix_is_cut_and_joined_as_a_dense_one_is(on, rng):
    left, right, order = thin(rng, 30, 7), (thin(rng, 30, 4) != 0) * 1.0, rng.integers(0, 30, 40)
    left[[0, 1, 29]] = 0
    whole, joined = (
        np.hstack([left, right]),
        side_by_side([matrix_of(left, on), matrix_of(right, on, True)]),
    )
    for index in (slice(3, 30), (slice(None), slice(2, 9))):
        assert_array_equal(on.to_host(joined[index].dense()), whole[index])
    assert_array_equal(on.to_host(joined[on.to_device(order)].dense()), whole[order])
    assert_array_equal(on.to_host(joined[:, 8]), whole[:, 8])
    coef, keys = rng.normal(size=(2, 3, 11)), rng.integers(0, 2, 30)
    found = on.sparse_predictor(joined, on.to_device(coef), on.to_device(keys))
    assert_allclose(on.to_host(found), np.einsum("rqt,rt->qr", coef[keys], whole), atol=1e-14)
