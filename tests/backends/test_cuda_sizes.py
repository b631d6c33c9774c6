"""The CUDA paths that only large data takes, with their limits lowered."""

from importlib import import_module

import numpy as np
import pytest
import test_cell_sums
import test_grams
import test_predictors
import test_solve
from arithmetic import draw, laid_out, sample_of, spoiled
from device import counted

from fastreg import backends
from fastreg.backends import System, Tolerances, Workload
from fastreg.backends.solved import IMPRECISE
from fastreg.columns import Numbers

pytestmark = pytest.mark.parametrize(
    "backend", [pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True
)


def limits_for(terms):
    return Tolerances(np.zeros(terms), 1e-12, 2.0**-48, 1e3, 1e5, 1e-280, 1e300)


@pytest.fixture
def lower(on, monkeypatch):
    def limit(module, **limits):
        for name, value in limits.items():
            monkeypatch.setattr(f"fastreg.backends.cuda.{module}.{name}", value)

    return limit


def test_work_beyond_the_largest_launch_is_shared_out(on, rng, lower):
    for module in ("launching", "reading", "solving"):
        lower(module, MOST_BLOCKS=2)
    lower("sums", _NARROW_ROWS=64, _SLICES_FOR_A_WARP=2)
    for rows, exact in [(700, False), (2100, True)]:
        test_grams.check_gram(on, draw(rng, (rows, 2)), exact, weights=rng.uniform(0.5, 2, rows))
    test_solve.test_every_field(on, rng, 70, 2, 1)
    test_predictors.TestErrorSums().test_every_type_and_size(on, rng, "f8", 4100)


@test_grams.paths
@pytest.mark.parametrize("first", [0, 127, 300, 699])
def test_the_origin_comes_from_the_first_rows_in_use_whichever_block_has_them(
    on, rng, lower, exact, first
):
    lower("reading", MULTIPROCESSORS=2, MOST_BLOCKS=2)
    values = draw(rng, (700, 9)) + 1e6 + 100 * np.arange(700)[:, None]
    values[:first, 4] = np.nan
    sample = sample_of(on, laid_out(on, values, "row-major"), np.zeros(700))
    origin = on.to_host(test_grams.check_keyed(on, values, None, sample, exact).origin)
    assert (origin < values[min(first + 16, 699)].max() + 1).all()


@pytest.mark.parametrize("count", [3, 9])
def test_systems_too_large_for_shared_memory_use_scratch(on, rng, lower, count):
    lower("solving", _SHARED_PAIRS=10, _SCRATCH_PAIRS=100, most_shared_bytes=lambda: 160)
    test_solve.check_solve(on, rng.integers(-9, 9, (count, 20, 4)), 2)


@pytest.mark.parametrize(("columns", "targets"), [(3, 1), (20, 2), (45, 1), (170, 3)])
def test_long_runs_are_rounded_and_short_ones_exact(on, rng, lower, columns, targets):
    lower("sums", _ROUNDED_ROWS=32, _PIECES_FOR_A_THREAD=2, MOST_PARTIAL_SUMS=1)
    keys = rng.permutation(np.repeat([0, 1, 2, 3], [9, 307, 30, 150]))
    values = rng.integers(-99, 99, (len(keys), columns)) + 1000.0 * keys[:, None]
    values[[3, 50], [0, -1]] = np.nan
    weights, terms = rng.choice([0.25, 1, 4], len(keys)), columns + 1 - targets
    grams = test_grams.empty_grams(on, np.zeros((5, columns + 1)), terms, False)
    sample = sample_of(on, laid_out(on, values, "row-major"), 0 * keys, weights)
    on.add_grams(sample, on.to_device(keys), grams)
    pairs, sums = grams.packing.pairs, test_grams.sums_in(on, grams).sum(axis=1)
    origins, squares = on.to_host(grams.origin), on.to_host(grams.float64_squares)
    for key in range(5):
        rows = (keys == key) & ~np.isnan(values).any(axis=1)
        z = np.column_stack([np.ones(rows.sum()), values[rows] - origins[key, 1:]])
        expected = (z.T * weights[rows]) @ z
        np.testing.assert_array_equal(sums[key], expected[*pairs[: sums.shape[1]].T])
        np.testing.assert_array_equal(squares[key], expected.diagonal() * (key % 2))


def test_long_runs_of_exact_sums_are_added_in_levels(on, rng, lower):
    lower("sums", _PIECES_FOR_A_THREAD=3)
    test_grams.TestKeysAndOrigins().test_runs_of_every_length(on, rng, True, [255, 514, 1], False)
    test_cell_sums.test_runs_of_every_length(on, rng, [3, 1100, 32, 31, 64])


@pytest.mark.parametrize("layout", ["separate", "row-major"])
@pytest.mark.parametrize("columns", [50, 100, 170])
def test_wide_rows_are_flagged_wherever_their_faults_are(on, rng, layout, columns):
    values, _, before, after = spoiled(rng, 75, columns)
    values = np.round(8 * values)
    given = laid_out(on, values, layout)
    if layout == "separate":
        given[1] = Numbers(on.to_device(values[:, 1].astype(np.int16)))
    sample = sample_of(on, given, before)
    found = test_grams.gram_of(on, sample, np.zeros(columns + 1), columns, False)
    np.testing.assert_array_equal(on.to_host(sample.status), after)
    z = np.column_stack([np.ones(75), values])[after == 0]
    np.testing.assert_array_equal(found.sum(axis=0), (z.T @ z)[np.tri(columns + 1, dtype=bool)])


@test_grams.paths
def test_shuffled_keys_in_separate_columns_are_read_from_a_copy_in_rows(on, rng, lower, exact):
    lower("sums", _CACHED_VALUES=0, MOST_PARTIAL_SUMS=2500)
    values, weights, before, after = spoiled(rng, 300, 26)
    keys, columns = np.where(before, -1, rng.integers(0, 5, 300)), laid_out(on, values)
    values = values.astype(object)
    for j, kind in enumerate(("i8", "f4", "i2", "u1"), 1):
        values[:, j] = column = draw(rng, 300, kind)
        columns[j] = Numbers(on.to_device(column))
    sample = sample_of(on, columns, before, weights)
    test_grams.check_keyed(on, values, keys, sample, exact, weights)
    np.testing.assert_array_equal(on.to_host(sample.status), after)
    pairs = np.array([(0, j) for j in range(27)])
    test_cell_sums.check_cells(on, values, keys, sample_of(on, columns, before), pairs)


@pytest.mark.parametrize("fault", ["none", "inflated", "cancels"])
def test_a_wide_system_takes_the_shortcut_only_if_it_needs_no_refinement(on, rng, fault):
    values = 1000 * rng.integers(-9, 9, (1, 400, 165))
    if fault != "none":
        values[0, :, -1 if fault == "cancels" else 7] = values[0, :, 3] + rng.integers(-9, 9, 400)
    system = System(test_solve.grams_of(on, values, 1), True)
    found = import_module("fastreg.backends.cuda.solving").unrefined(system, limits_for(165), 1e4)
    assert (found is not None) == (fault == "none")


@pytest.mark.parametrize("columns", [50, 170])
def test_cards_with_little_shared_memory_take_shorter_stages(
    stand_in, backend, monkeypatch, request, rng, columns
):
    launching = import_module("fastreg.backends.cuda.launching")
    monkeypatch.setattr(stand_in.RawKernel, "architecture", 860)
    monkeypatch.setattr(stand_in.card, "shared_bytes", 64 << 10)
    for cached in (launching._kernel, launching._most_shared_bytes):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    on = backends.choose("cuda", Workload(1, 1), 1)[0]
    test_wide_rows_are_flagged_wherever_their_faults_are(on, rng, "row-major", columns)


def test_a_dropped_term_is_doubted_where_only_some_columns_were_rounded(on, rng):
    a, y = rng.integers(-9, 9, (2, 30))
    grams = test_solve.grams_of(on, np.column_stack([a, a, y])[None], 1, is_rounded=True)
    grams.float64_squares[0, 0] = 0.0
    assert test_solve.solve(on, grams).verdicts[IMPRECISE]


@pytest.mark.parametrize(("rows", "cells"), [(1, 1), (4097, 255), (9000, 256), (5000, 70_000)])
def test_rows_are_sorted_by_cell_and_keep_their_order(on, rng, rows, cells):
    codes, status = rng.integers(0, cells, rows), (rng.random(rows) < 0.1).astype(np.uint8)
    given = on.to_device(np.where(status, rng.integers(-9, 9, rows) << 40, codes))
    runs = import_module("fastreg.backends.cuda.sorting").Runs.of(
        given, on.to_device(status), cells, 32
    )
    codes[status > 0] = cells
    order = np.argsort(codes, kind="stable")
    np.testing.assert_array_equal(on.to_host(runs.tags), codes[order] << 32 | order)
    np.testing.assert_array_equal(
        on.to_host(runs.bounds), codes[order].searchsorted(range(cells + 1))
    )


@test_grams.paths
@pytest.mark.parametrize("columns", [3, 39, 100])
def test_a_gram_and_its_solve_take_four_launches_and_no_wait(
    stand_in, backend, rng, exact, columns
):
    on = backends.choose("cuda", Workload(1, 1), 1)[0]
    sample = sample_of(on, laid_out(on, draw(rng, (120, columns)), "row-major"), np.zeros(120))
    fresh = [test_grams.empty_grams(on, np.zeros((1, columns + 1)), columns, exact) for _ in "12"]

    def fit():
        on.add_grams(sample, None, grams := fresh.pop())
        on.solve(System(grams, True), limits_for(columns))

    counts = counted(stand_in, fit)
    assert (counts.launches, counts.uploads, counts.downloads, counts.waits) == (4, 0, 0, 0)
