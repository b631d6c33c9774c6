"""The primitives of absorbed effects, against dense arithmetic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fastreg.solvers.absorbed.laplacian import approximate_cholesky


def drawn(shape, count, seed=0):
    """Entries with repeats and whole weights, so that sums are exact; and their table."""
    rng = np.random.default_rng(seed)
    rows, columns = (rng.integers(0, side, count).astype(np.int32) for side in shape)
    weights, table = rng.integers(0, 4, count) * 1.0, np.zeros(shape)
    np.add.at(table, (rows, columns), weights)
    return (weights, rows, columns), table


def matrix_of(on, entries, shape):
    weights, *ends = map(on.to_device, entries)
    return on.graphs.sparse.csr_array((weights, tuple(ends)), shape)


@pytest.mark.parametrize(("shape", "count"), [((30, 7), 0), ((30, 7), 60), ((2, 40), 900)])
def test_sparse_arithmetic(on, monkeypatch, shape, count):
    if not on.shares_host_memory:
        monkeypatch.setattr(on.graphs.sparse, "_LONGEST_ROW", 3)
        monkeypatch.setattr(on.graphs.sparse, "_PRODUCTS_AT_ONCE", 1000)
    (entries, table), module = drawn(shape, count), on.graphs.sparse
    matrix, square = matrix_of(on, entries, shape), table.T @ table
    product, values = matrix.T @ matrix, np.arange(8.0 * shape[1]).reshape(-1, 8)
    checks = [
        (product, square),
        (module.triu(product, 1, "csr") - product, -np.tril(square)),
        (module.hstack([matrix, matrix[:, ::3]], "csr"), np.hstack([table, table[:, ::3]])),
        (module.csr_array(on.to_device(table)), table),
    ]
    for found, expected in checks:
        assert_array_equal(on.to_host(found.toarray()), expected)
    assert_array_equal(on.to_host(product.diagonal()), square.diagonal())
    assert_array_equal(on.to_host(matrix @ on.to_device(values)), table @ values)
    out, scales = on.xp.ones(values.shape), np.arange(shape[0]) / 4
    on.graphs.round_trip(matrix, on.to_device(scales), 1)(on.to_device(values), out)
    assert_array_equal(on.to_host(out), 1 - table.T * scales @ table @ values)


@pytest.mark.parametrize("order", "CF")
def test_pairs_are_added_to_a_table(on, order):
    (weights, *ends), expected = drawn((9, 5), 100)
    table, ends = on.xp.zeros((12, 5), order=order), list(map(on.to_device, ends))
    for _ in range(2):
        on.graphs.add_pairs(table, *ends, on.to_device(weights))
    assert_array_equal(on.to_host(table), np.pad(2 * expected, ((0, 3), (0, 0))))


def test_roots_are_the_first_columns_of_components(on):
    entries, table = drawn(shape := (300, 200), 500)
    found = on.graphs.roots(matrix_of(on, entries, shape))
    labels = connected_components(
        sparse.block_array([[None, table.T], [sparse.coo_array(table), None]])
    )[1]
    firsts = np.unique(labels, return_index=True)[1][labels]
    assert_array_equal(on.to_host(found[1]), firsts[:200])
    assert_array_equal(on.to_host(found[0]), np.where(table.any(axis=1), firsts[200:], -1))


def test_substitution_inverts_the_factor(on):
    (weights, rows, columns), _ = drawn((60, 60), 300)
    edges = [
        on.to_device(part[(rows < columns) & (weights > 0)]) for part in (rows, columns, weights)
    ]
    factor, lower = approximate_cholesky(*edges, 60, 0, on), np.eye(60)
    lower[factor.rows, np.arange(60).repeat(np.diff(factor.starts))] = -factor.shares
    values, out = np.random.default_rng(0).normal(size=(60, 8)), on.xp.empty((60, 8))
    on.graphs.substitution(factor)(on.to_device(values), out)
    forward = np.linalg.solve(lower, values[factor.order]) * factor.inverse_pivots[:, None]
    assert_allclose(on.to_host(out)[factor.order], np.linalg.solve(lower.T, forward), 1e-10, 1e-13)
