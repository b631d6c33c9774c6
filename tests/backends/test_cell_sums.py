"""`cell_sums`, against exact arithmetic."""

import numpy as np
import pytest
from arithmetic import (
    EXACT,
    assert_sums,
    draw,
    laid_out,
    packed_pairs,
    products,
    sample_of,
    shifted,
    spoiled,
)

from fastreg.backends import CellSums
from fastreg_kernels.layout import STORED_TYPES


def check_cells(on, values, cells, sample, pairs=None, weights=None):
    width = values.shape[1] + 1
    pairs = packed_pairs(width, width - 1) if pairs is None else pairs
    sums = on.xp.zeros((cells.max() + 2, 2, len(pairs)))
    on.cell_sums(sample, CellSums(on.to_device(cells), pairs, sums))
    for cell, found in enumerate(on.to_host(sums)):
        rows = (on.to_host(sample.status) == 0) & (cells == cell)
        z, chosen = shifted(values[rows], np.zeros(width)), weights
        assert_sums(found, *products(z, pairs, None if chosen is None else chosen[rows]), EXACT)


@pytest.mark.parametrize("kind", STORED_TYPES)
def test_every_type(on, rng, kind):
    values, cells = draw(rng, (30, 3), kind), rng.integers(0, 4, 30)
    check_cells(on, values, cells, sample_of(on, laid_out(on, values, "row-major"), 0 * cells))


@pytest.mark.parametrize("sizes", [[1], [256, 256], [255, 514, 1], [3, 1100], [2] * 140])
def test_runs_of_every_length(on, rng, sizes):
    cells = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    values = draw(rng, (len(cells), 2)) + 1e6 * cells[:, None]
    check_cells(on, values, cells, sample_of(on, laid_out(on, values), 0 * cells))


def test_unusable_rows_and_weights(on, rng):
    values, weights, before, after = spoiled(rng, 70, 4)
    sample = sample_of(on, laid_out(on, values), before, weights)
    check_cells(on, values, np.where(before, -1, np.arange(70) % 3), sample, weights=weights)
    np.testing.assert_array_equal(on.to_host(sample.status), after)


def test_with_no_columns_it_adds_up_weights_of_either_sign(on):
    sample, sums = sample_of(on, [], [0, 0, 2, 0], np.arange(-2.0, 2)), on.xp.ones((2, 2, 1))
    on.cell_sums(sample, CellSums(on.to_device(np.array([1, 0, 0, 1])), np.array([[0, 0]]), sums))
    assert on.to_host(sums).sum(axis=1).tolist() == [[1.0], [1.0]]


@pytest.mark.parametrize("width", [1, 2, 8, 9, 17, 70])
@pytest.mark.parametrize("are_sums", [False, True], ids=["any pairs", "sums"])
def test_a_low_part_in_one_tile_is_not_inherited_by_the_next(on, rng, width, are_sums):
    values, cells = rng.integers(-99, 99, (700, width - 1)), rng.integers(0, 3, 700)
    values[300] += 2**60
    pairs, weights = rng.integers(0, width, (27, 2)), rng.integers(1, 9, 700) / 4
    pairs = np.array([(0, j) for j in range(width)]) if are_sums else pairs
    sample = sample_of(on, laid_out(on, values), 0 * cells, weights)
    check_cells(on, values, cells, sample, pairs, weights)


@pytest.mark.large
@pytest.mark.parametrize("count", [3, 99, 9000])
def test_threads_share_cells_without_changing_their_bits(on, rng, count):
    sample = sample_of(on, laid_out(on, draw(rng, (150_000, 3))), np.zeros(150_000))
    cells, found = on.to_device(rng.integers(0, count, 150_000)), []
    for threads in (1, 3):
        sums = on.xp.zeros((count, 2, 10))
        on.with_threads(threads).cell_sums(sample, CellSums(cells, packed_pairs(4, 3), sums))
        found.append(on.to_host(sums))
    assert found[0][:, 0, 0].sum() == 150_000 and np.array_equal(*found)
