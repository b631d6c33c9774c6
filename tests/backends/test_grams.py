"""`add_grams`, against exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from arithmetic import (
    EXACT,
    LAYOUTS,
    NANOSECONDS_A_DAY,
    ROUNDED,
    assert_sums,
    draw,
    exactly,
    laid_out,
    packed_pairs,
    products,
    sample_of,
    shifted,
    spoiled,
)

from fastreg.backends import CellSums, Grams
from fastreg.backends.packing import packing
from fastreg.columns import Numbers
from fastreg_kernels.layout import MISSING, SKIPPED, STORED_TYPES

paths = pytest.mark.parametrize("exact", [False, True], ids=["rounded", "exact"])

pytestmark = pytest.mark.sweep


def empty_grams(on, origins, terms, exact):
    keys, width = origins.shape
    shape, squares = packing(terms, width - terms), None if exact else on.xp.zeros((keys, width))
    return Grams(shape, on.xp.zeros((keys, 2, shape.length)), on.to_device(origins.copy()), squares)


def sums_in(on, grams):
    shape = grams.packing
    return on.to_host(grams.packed)[..., : len(packed_pairs(shape.width, shape.terms))]


def gram_of(on, sample, origin, terms, exact):
    grams = empty_grams(on, np.array([[1.0, *origin[1:]]]), terms, exact)
    on.add_grams(sample, None, grams)
    return sums_in(on, grams)[0]


def check_gram(on, values, exact, layout="separate", targets=1, weights=None):
    origin = np.concatenate([[1.0], values[len(values) // 2].astype(float)])
    terms = len(origin) - targets
    sample = sample_of(on, laid_out(on, values, layout), np.zeros(len(values)), weights)
    expected = products(shifted(values, origin), packed_pairs(len(origin), terms), weights)
    assert_sums(gram_of(on, sample, origin, terms, exact), *expected, EXACT if exact else ROUNDED)
    assert not on.to_host(sample.status).any()


@paths
class TestGram:
    @pytest.mark.parametrize("kind", [*STORED_TYPES, "?"])
    def test_every_type(self, on, rng, exact, kind):
        check_gram(on, draw(rng, (21, 3), kind), exact)

    @pytest.mark.parametrize("columns", [9, 41])
    @pytest.mark.parametrize("layout", LAYOUTS)
    def test_every_layout(self, on, rng, exact, layout, columns):
        check_gram(on, draw(rng, (19, columns)), exact, layout)

    @pytest.mark.parametrize("rows", [1, 3, 32, 129, 513, 2051])
    def test_ragged_rows(self, on, rng, exact, rows):
        check_gram(on, draw(rng, (rows, 2)), exact)

    @pytest.mark.parametrize("columns", [1, 7, 8, 15, 16, 23, 24, 31, 32, 39, 40])
    def test_ragged_columns_with_weights(self, on, rng, exact, columns):
        check_gram(on, draw(rng, (35, columns)), exact, weights=rng.uniform(0.5, 2, 35))

    @pytest.mark.parametrize(("columns", "targets"), [(5, 0), (5, 5), (38, 20), (45, 0), (45, 30)])
    def test_several_targets(self, on, rng, exact, columns, targets):
        check_gram(on, draw(rng, (10, columns)), exact, "row-major", targets)

    def test_mixed_types_and_times(self, on, rng, exact):
        parts = [draw(rng, 30, kind) for kind in STORED_TYPES]
        ticks = 19_000 * NANOSECONDS_A_DAY + rng.integers(0, 10**12, 30)
        columns = [Numbers(on.to_device(part)) for part in parts]
        columns.append(Numbers(on.to_device(ticks), None, NANOSECONDS_A_DAY))
        values = np.column_stack([*map(exactly, parts), exactly(ticks) / NANOSECONDS_A_DAY])
        origin = np.array([1.0, *np.zeros(len(parts)), 19_000])
        found = gram_of(on, sample_of(on, columns, np.zeros(30)), origin, 11, exact)
        expected = products(shifted(values, origin), packed_pairs(12, 11))
        # A day is no power of two of its ticks, so 106 bits of the date leave 85 of the spread.
        assert_sums(found, *expected, 1e-24 if exact else ROUNDED)

    @pytest.mark.parametrize("columns", [3, 20, 44])
    @pytest.mark.parametrize("is_weighted", [False, True])
    def test_unusable_rows_are_flagged_and_left_out(self, on, rng, exact, columns, is_weighted):
        values, weights, before, after = spoiled(rng, 40, columns)
        given = laid_out(on, values, "row-major" if is_weighted else "separate")
        sample = sample_of(on, given, before, weights if is_weighted else None)
        origin, kept = np.ones(columns + 1), after == 0
        found = gram_of(on, sample, origin, columns, exact)
        np.testing.assert_array_equal(on.to_host(sample.status), after)
        z, pairs = shifted(values[kept], origin), packed_pairs(columns + 1, columns)
        expected = products(z, pairs, weights[kept] if is_weighted else None)
        assert_sums(found, *expected, EXACT if exact else ROUNDED)

    @pytest.mark.parametrize("columns", [0, 2, 42])
    def test_it_adds_to_the_total_without_rounding_it(self, on, rng, exact, columns):
        values, pairs = rng.integers(-9, 9, (9, columns)), packed_pairs(columns + 1, 1)
        origin = np.eye(1, columns + 1)[0]
        grams = empty_grams(on, origin[None], 1, exact)
        grams.packed[0, 0], grams.packed[0, 1] = 2.0**70, 0.25
        for status in (np.zeros(9), np.full(9, SKIPPED)):
            sample = sample_of(on, laid_out(on, values), status)
            on.add_grams(sample, None, grams)
        expected = products(shifted(values, origin), pairs)[0] + 2**70 + Fraction(1, 4)
        assert_sums(sums_in(on, grams)[0], expected, 1.0, 0.0)


@pytest.mark.parametrize(
    ("rows", "columns", "kind"),
    [
        *((30, 127, "f4"), (30, 128, "f8"), (6, 270, "i1"), (1100, 40, "i2")),
        *(
            pytest.param(9001, columns, kind, marks=pytest.mark.large)
            for columns, kind in [(99, "f8"), (300, "f4"), (700, "i8"), (2200, "f4")]
        ),
    ],
)
def test_wide_grams_in_several_panels_or_tiles(on, rng, rows, columns, kind):
    values = rng.integers(-99, 99, (rows, columns)).astype(kind)
    sample = sample_of(on, laid_out(on, values, "row-major"), np.zeros(rows))
    found = gram_of(on, sample, np.zeros(columns + 1), columns - 1, False)
    z = np.column_stack([np.ones(rows), values])
    expected = (z.T @ z)[*packed_pairs(columns + 1, columns - 1).T]
    np.testing.assert_array_equal(found.sum(axis=0), expected)


@paths
@pytest.mark.large
def test_threads_share_a_wide_gram_without_changing_its_bits(on, rng, exact):
    sample = sample_of(on, laid_out(on, draw(rng, (600, 200)), "row-major"), np.zeros(600))
    one, three = (gram_of(on.with_threads(n), sample, np.ones(201), 199, exact) for n in (1, 3))
    assert one[0].all() and np.array_equal(one, three)


def check_keyed(on, values, keys, sample, exact, weights=None, origins=None, targets=1):
    """`keys` is None for one key. The last key has no rows."""
    codes = np.zeros(len(values), int) if keys is None else keys
    width, count = values.shape[1] + 1, codes.max() + 1 + (keys is not None)
    origins = np.zeros((count, width)) if origins is None else origins
    grams, terms = empty_grams(on, origins, width - targets, exact), width - targets
    on.add_grams(sample, None if keys is None else on.to_device(keys), grams)
    pairs, kept = packed_pairs(width, terms), on.to_host(sample.status) == 0
    for key, found in enumerate(sums_in(on, grams)):
        rows, origin = np.flatnonzero(kept & (codes == key)), on.to_host(grams.origin[key])
        own = values[rows].astype(float)
        if origins[key, 0] or not len(rows):
            np.testing.assert_array_equal(origin, origins[key])
        else:
            may_be_zero = exact & (origin[1:] == 0) & (np.ptp(own, axis=0) > 0)
            assert origin[0] == 1 and ((own == origin[1:]).any(axis=0) | may_be_zero).all()
        chosen = None if weights is None else weights[rows]
        expected, scale = products(shifted(values[rows], origin), pairs, chosen)
        rounded = np.zeros(width) if exact else on.to_host(grams.float64_squares[key])
        squares = scale[pairs[:, 0] == pairs[:, 1]]
        assert (rounded <= squares * (1 + 1e-9)).all()
        if keys is None and not exact:
            np.testing.assert_allclose(rounded, squares, rtol=1e-9)
        assert_sums(found, expected, scale, ROUNDED if rounded.any() else EXACT)
    return grams


@paths
class TestKeysAndOrigins:
    @pytest.mark.parametrize("kind", STORED_TYPES)
    def test_every_type(self, on, rng, exact, kind):
        values, keys = draw(rng, (30, 3), kind), rng.integers(0, 4, 30)
        sample = sample_of(on, laid_out(on, values, "row-major"), np.zeros(30))
        check_keyed(on, values, keys, sample, exact)

    @pytest.mark.parametrize("sizes", [[1], [256, 256], [255, 514, 1], [3, 1100], [2] * 140])
    @pytest.mark.parametrize("is_sorted", [False, True])
    def test_runs_of_every_length(self, on, rng, exact, sizes, is_sorted):
        keys = np.arange(len(sizes)).repeat(sizes)
        keys = keys if is_sorted else rng.permutation(keys)
        values = draw(rng, (len(keys), 2)) + 1e6 * keys[:, None]
        values[:, 0] = 0.1 * keys
        check_keyed(on, values, keys, sample_of(on, laid_out(on, values), 0 * keys), exact)

    @pytest.mark.parametrize(("columns", "targets"), [(0, 0), (7, 1), (8, 3), (17, 0), (35, 9)])
    def test_every_width(self, on, rng, exact, columns, targets):
        values, keys = draw(rng, (150, columns)), rng.choice(3, 150, p=[0.8, 0.17, 0.03])
        sample = sample_of(on, laid_out(on, values, "row-major") if columns else [], 0 * keys)
        check_keyed(on, values, keys, sample, exact, targets=targets)

    @pytest.mark.parametrize("rows", [70, 700])
    def test_unusable_rows_weights_and_origins_already_chosen(self, on, rng, exact, rows):
        values, weights, before, after = spoiled(rng, rows, 4)
        keys, origins = np.where(before, -1, np.arange(rows) % 3), np.zeros((4, 5))
        origins[1] = 1.0, 2.5, -7.0, 0.1, 1e3
        sample = sample_of(on, laid_out(on, values), before, weights)
        check_keyed(on, values, keys, sample, exact, weights, origins)
        np.testing.assert_array_equal(on.to_host(sample.status), after)

    @pytest.mark.parametrize("unusable", [0, 30, 1500, 1599, 1600])
    def test_the_origin_comes_from_usable_rows(self, on, rng, exact, unusable):
        values, status = draw(rng, (1600, 3)), np.zeros(1600)
        values[:, 1], values[:unusable], status[:unusable:2] = 0.1, 1e9, SKIPPED
        values[1:unusable:2, 2] = np.nan
        check_keyed(on, values, None, sample_of(on, laid_out(on, values), status), exact)

    def test_an_outlier_in_the_first_row_is_not_the_origin(self, on, rng, exact):
        values = draw(rng, (99, 2))
        values[0] = 1e12
        sample = sample_of(on, laid_out(on, values), np.zeros(99))
        assert on.to_host(check_keyed(on, values, None, sample, exact).origin).max() < 9

    @pytest.mark.parametrize("count", [None, 3])
    def test_tables_beside_the_gram_are_exact_and_about_zero(self, on, rng, exact, count):
        values, weights, before, after = spoiled(rng, 900, 5)
        values += 1e3
        keys = None if count is None else on.to_device(rng.integers(0, count, 900))
        pairs = [np.array([(0, j) for j in range(6)]), np.array([[0, 0]]), np.array([[4, 2]])]
        cells = [np.where(before, -1, rng.integers(0, n, 900)) for n in (3, 40, 2)]
        tables = [
            CellSums(on.to_device(c), p, on.xp.zeros((c.max() + 1, 2, len(p))))
            for c, p in zip(cells, pairs, strict=True)
        ]
        sample = sample_of(on, laid_out(on, values), before, weights)
        on.add_grams(sample, keys, empty_grams(on, np.zeros((count or 1, 6)), 5, exact), tables)
        for table, codes in zip(tables, cells, strict=True):
            for cell, found in enumerate(on.to_host(table.sums)):
                rows = (after == 0) & (codes == cell)
                z = shifted(values[rows], np.zeros(6))
                assert_sums(found, *products(z, table.pairs, weights[rows]), EXACT)


@paths
@pytest.mark.large
@pytest.mark.parametrize("count", [3, 99, 9000])
def test_threads_share_keys_without_changing_their_bits(on, rng, exact, count):
    sample = sample_of(on, laid_out(on, draw(rng, (150_000, 3))), np.zeros(150_000))
    keys, found = on.to_device(rng.integers(0, count, 150_000)), []
    for threads in (1, 3):
        grams = empty_grams(on, np.zeros((count, 4)), 3, exact)
        on.with_threads(threads).add_grams(sample, keys, grams)
        found.append(sums_in(on, grams))
    assert found[0][:, 0, 0].sum() == 150_000 and np.array_equal(*found)


def awkward(on, rng, rows, layout):
    """Whole numbers of mixed types, one of them long, with gaps. Also their columns."""
    values = rng.integers(-99, 99, (rows, 6)).astype(float)
    values[rng.choice(rows, 9), rng.integers(0, 6, 9)] = np.nan
    long, short = 2**60 + rng.integers(0, 999, rows), draw(rng, rows, "i1")
    columns = [*laid_out(on, values, layout), *(Numbers(on.to_device(c)) for c in (long, short))]
    return np.column_stack([values.astype(object), long.astype(object), short]), columns


@paths
@pytest.mark.large
@pytest.mark.parametrize("layout", ["separate", "row-major", "reversed"])
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_long_runs_beside_short_ones(on, rng, exact, layout, is_sorted, is_weighted):
    """A sample of the keys is unlikely to meet the rare ones, which are also the highest."""
    keys = rng.choice(3, 2600, p=[0.6, 0.3, 0.1])
    keys = np.sort(keys) if is_sorted else keys
    keys[[100, 101, 1500, 2599]] = 3, 3, 4, 5
    values, columns = awkward(on, rng, 2600, layout)
    status = np.where(rng.random(2600) < 0.02, SKIPPED, 0)
    weights = rng.uniform(0.5, 2, 2600) if is_weighted else None
    sample = sample_of(on, columns, status, weights)
    grams = check_keyed(on, values, np.where(status, -7, keys), sample, exact, weights)
    has_gap = np.isnan(values.astype(float)).any(axis=1)
    np.testing.assert_array_equal(on.to_host(sample.status), np.maximum(status, has_gap * MISSING))
    if not exact and on.name == "cpu":  # Small groups are too often ill-conditioned for float64.
        assert grams.float64_squares.any(axis=1).tolist() == [True] * 3 + [False] * 4


@paths
@pytest.mark.large
@pytest.mark.parametrize("count", [3, 50])
@pytest.mark.parametrize("width", [7, 9])
def test_a_table_of_every_columns_sums_beside_a_long_gram(on, rng, exact, count, width):
    values, columns = awkward(on, rng, 2600, "separate")
    values, columns = values[:, : width - 1], columns[: width - 1]
    values[:, 0] = draw(rng, 2600)
    columns[0] = Numbers(on.to_device(values[:, 0].astype(float)))
    cells, pairs = rng.integers(0, count, 2600), np.array([(0, j) for j in range(width)])
    table = CellSums(on.to_device(cells), pairs, on.xp.zeros((count, 2, width)))
    sample = sample_of(on, columns, 0 * cells)
    grams = empty_grams(on, np.zeros((1, width)), width - 1, exact)
    on.add_grams(sample, None, grams, [table])
    kept = ~np.isnan(values.astype(float)).any(axis=1)
    z = shifted(values[kept], on.to_host(grams.origin[0]))
    expected = products(z, packed_pairs(width, width - 1))
    assert_sums(sums_in(on, grams)[0], *expected, EXACT if exact else ROUNDED)
    for cell, found in enumerate(on.to_host(table.sums)):
        z = shifted(values[kept & (cells == cell)], np.zeros(width))
        assert_sums(found, *products(z, pairs), EXACT)


@paths
@pytest.mark.large
@pytest.mark.parametrize(("count", "columns"), [(5, 40), (300, 40), (2000, 3)])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_threads_share_runs_without_changing_their_bits(on, rng, exact, count, columns, is_sorted):
    rows = 900_000 // columns
    values, keys, found = draw(rng, (rows, columns)), rng.integers(0, count, rows), []
    values[::997, 1] = np.nan
    for threads in (1, 3):
        sample = sample_of(on, laid_out(on, values), 0 * keys)
        grams = empty_grams(on, np.zeros((count, columns + 1)), columns, exact)
        on.with_threads(threads).add_grams(
            sample, on.to_device(np.sort(keys) if is_sorted else keys), grams
        )
        found.append(sums_in(on, grams))
        assert np.flatnonzero(on.to_host(sample.status)).tolist() == list(range(0, rows, 997))
    assert found[0][:, 0, 0].sum() == rows - len(values[::997]) and np.array_equal(*found)
