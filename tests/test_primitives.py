"""Every primitive of every backend, against exact arithmetic on Python's integers and fractions."""

from fractions import Fraction

import numpy as np
import pytest

from fastreg import backends
from fastreg.backends import WeightedColumns, Workload
from fastreg.columns import Block, Numbers
from fastreg_kernels.layout import INFINITE, MISSING, SKIPPED, STORED_TYPES

LAYOUTS = ("separate", "row-major", "column-major", "strided", "reversed")
ROUNDED, EXACT = 1e-14, 1e-27
NANOSECONDS_A_DAY = 86_400 * 10**9

fractions = np.frompyfunc(Fraction, 1, 1)


def exactly(values):
    return fractions(np.asarray(values).astype(object))


@pytest.fixture
def on(backend):
    chosen = backends.choose(backend, Workload(1, 1), 1)[0]
    with chosen.active():
        yield chosen


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw(rng, shape, kind="f8"):
    """Integers span their whole type. Floats have full mantissas."""
    if kind == "?":
        return rng.random(shape) < 0.5
    if kind[0] == "f":
        return rng.normal(3, 1, shape).astype(kind)
    return rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind, endpoint=True)


def laid_out(on, values, layout="separate"):
    if layout == "separate":
        return [Numbers(on.to_device(column.copy())) for column in values.T]
    if layout == "strided":
        return [Numbers(on.to_device(values.repeat(2, 0).repeat(3, 1))[::2, 1::3])]
    if layout == "reversed":
        return [Numbers(on.to_device(values[::-1, ::-1].copy())[::-1, ::-1])]
    return [Numbers(on.to_device(values.copy("C" if layout == "row-major" else "F")))]


def sample_of(on, columns, status, weights=None):
    weights = None if weights is None else on.to_device(weights)
    return WeightedColumns(columns, on.to_device(np.array(status, np.uint8)), weights)


def shifted(values, origin):
    return np.column_stack([np.ones(len(values), object), exactly(values) - exactly(origin[1:])])


def packed_pairs(width, terms):
    return np.array([(i, j) for i in range(width) for j in range(i + 1) if j < terms or j == i])


def products(z, pairs, weights=None):
    """The exact sums for these pairs, and the scale of each one's rounding error."""
    weights = np.ones(len(z)) if weights is None else weights
    whole = np.frompyfunc(lambda value: value.numerator, 1, 1)  # Integers are far quicker.
    unit = int(np.lcm.reduce([1, *{Fraction(v).denominator for v in z.flat}], dtype=object))
    z, w = whole(z * unit), whole(exactly(weights) * 2**60)
    sums = np.array([Fraction((w * z[:, a]).dot(z[:, b]), unit**2 << 60) for a, b in pairs])
    norms = np.sqrt(weights @ (z / unit).astype(float) ** 2)
    return sums, norms[pairs[:, 0]] * norms[pairs[:, 1]]


def assert_sums(parts, expected, scale, tolerance):
    """`parts` holds high and low parts along its first axis."""
    error = abs(exactly(parts[0]) + exactly(parts[1]) - expected).astype(float)
    assert (error <= tolerance * scale).all(), np.max(error / np.maximum(scale, 1e-300))


def as_parts(values):
    high = values.astype(float)
    return np.stack([high, (values - exactly(high)).astype(float)])


def gram_of(on, sample, origin, terms, exact):
    total = on.xp.zeros((2, len(packed_pairs(len(origin), terms))))
    on.gram(sample, on.to_device(origin), terms, exact, total)
    return on.to_host(total)


def check_gram(on, values, exact, layout="separate", targets=1, weights=None):
    origin = np.concatenate([[1.0], values[len(values) // 2].astype(float)])
    terms = len(origin) - targets
    sample = sample_of(on, laid_out(on, values, layout), np.zeros(len(values)), weights)
    expected = products(shifted(values, origin), packed_pairs(len(origin), terms), weights)
    assert_sums(gram_of(on, sample, origin, terms, exact), *expected, EXACT if exact else ROUNDED)
    assert not on.to_host(sample.status).any()


def spoiled(rng, rows, columns):
    """Values and weights, the status that a kernel is given, and the one that it must leave."""
    values, weights = draw(rng, (rows, columns)), rng.uniform(0.5, 2, rows)
    before = np.zeros(rows, np.uint8)
    values[[0, 33], [0, -1]] = np.nan
    values[[5, rows - 1], [-1, 0]] = np.inf, -np.inf
    values[8, [0, -1]] = np.inf, np.nan
    values[[12, 13], 0], before[12:16] = (np.nan, np.inf), (SKIPPED, MISSING, SKIPPED, INFINITE)
    after = before.copy()
    after[[0, 33, 8]], after[[5, rows - 1]] = MISSING, INFINITE
    weights[[0, 12, 13, 14]] = np.nan, np.inf, -1.0, np.nan
    return values, weights, before, after


paths = pytest.mark.parametrize("exact", [False, True], ids=["rounded", "exact"])


class TestWiden:
    @pytest.mark.parametrize("layout", LAYOUTS)
    @pytest.mark.parametrize("kind", [*STORED_TYPES, "?"])
    def test_every_type_in_every_layout(self, on, rng, kind, layout):
        values, origin = draw(rng, (37, 11), kind), np.arange(12.0)
        found = on.to_host(on.widen(laid_out(on, values, layout), 37, on.to_device(origin)))
        np.testing.assert_allclose(found, shifted(values, origin).astype(float).T, rtol=3e-16)

    @pytest.mark.parametrize("shape", [(0, 2), (1, 1), (31, 31), (32, 32), (65, 70)])
    def test_ragged_sizes(self, on, rng, shape):
        values, zeros = draw(rng, shape), on.xp.zeros(shape[1] + 1)
        found = on.to_host(on.widen(laid_out(on, values, "row-major"), shape[0], zeros))
        np.testing.assert_array_equal(found, np.vstack([np.ones(shape[0]), values.T]))

    @pytest.mark.parametrize(("kind", "base"), [("i8", 2**62), ("i8", -(2**62)), ("u8", 2**63)])
    def test_long_integers_lose_their_origin_before_they_are_rounded(self, on, kind, base):
        column = Numbers(on.to_device(np.array([base + k for k in range(-9, 9)], kind)))
        found = on.widen([column], 18, on.to_device(np.array([1.0, base])))
        assert on.to_host(found)[1].tolist() == list(range(-9, 9))

    def test_times_count_in_days(self, on):
        ticks, origin = 19_000 * NANOSECONDS_A_DAY + np.arange(20) * 7, np.array([1.0, 19_000.0])
        column = Numbers(on.to_device(ticks), None, NANOSECONDS_A_DAY)
        found = on.to_host(on.widen([column], 20, on.to_device(origin)))[1]
        np.testing.assert_allclose(found, np.arange(20) * 7 / NANOSECONDS_A_DAY, rtol=3e-16)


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
        total, origin = on.xp.full((2, len(pairs)), 0.25), np.zeros(columns + 1)
        total[0] = 2.0**70
        for status in (np.zeros(9), np.full(9, SKIPPED)):
            sample = sample_of(on, laid_out(on, values), status)
            on.gram(sample, on.to_device(origin), 1, exact, total)
        expected = products(shifted(values, origin), pairs)[0] + 2**70 + Fraction(1, 4)
        assert_sums(on.to_host(total), expected, 1.0, 0.0)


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


@pytest.mark.large
def test_threads_share_cells_without_changing_their_bits(on, rng):
    sample = sample_of(on, laid_out(on, draw(rng, (50_000, 3))), np.zeros(50_000))
    cells, found = on.to_device(rng.integers(0, 99, 50_000)), []
    for threads in (1, 3):
        sums, origins = on.xp.zeros((99, 2, 10)), on.xp.zeros((99, 4))
        on.with_threads(threads).cell_sums(sample, cells, packed_pairs(4, 3), sums, origins)
        found.append(on.to_host(sums))
    assert found[0][:, 0, 0].sum() == 50_000 and np.array_equal(*found)


class TestCellSums:
    def check(self, on, values, cells, sample, weights, kept, origins=None):
        width, count = values.shape[1] + 1, cells.max() + 2
        pairs = packed_pairs(width, width - 1)
        sums, held = on.xp.zeros((count, 2, len(pairs))), None
        if origins is not None:
            held = on.to_device(origins.copy())
        on.cell_sums(sample, on.to_device(cells), pairs, sums, held)
        for cell, found in enumerate(on.to_host(sums)):
            rows, origin = np.flatnonzero(kept & (cells == cell)), np.zeros(width)
            if origins is not None:
                is_new = len(rows) and not origins[cell, 0]
                origin = np.array([1, *values[rows[0]]], float) if is_new else origins[cell]
                np.testing.assert_array_equal(on.to_host(held[cell]), origin)
            chosen = None if weights is None else weights[rows]
            assert_sums(found, *products(shifted(values[rows], origin), pairs, chosen), EXACT)

    @pytest.mark.parametrize("kind", STORED_TYPES)
    def test_every_type(self, on, rng, kind):
        values, cells = draw(rng, (30, 3), kind), rng.integers(0, 4, 30)
        sample = sample_of(on, laid_out(on, values, "row-major"), np.zeros(30))
        self.check(on, values, cells, sample, None, np.ones(30, bool))

    @pytest.mark.parametrize("sizes", [[1], [256, 256], [255, 514, 1], [3, 1100], [2] * 140])
    @pytest.mark.parametrize("has_origins", [False, True])
    def test_runs_of_every_length(self, on, rng, sizes, has_origins):
        cells = rng.permutation(np.arange(len(sizes)).repeat(sizes))
        values = draw(rng, (len(cells), 2)) + 1e6 * cells[:, None]
        sample = sample_of(on, laid_out(on, values), np.zeros(len(cells)))
        origins = np.zeros((len(sizes) + 1, 3)) if has_origins else None
        self.check(on, values, cells, sample, None, np.ones(len(cells), bool), origins)

    def test_unusable_rows_weights_and_origins_already_chosen(self, on, rng):
        values, weights, before, after = spoiled(rng, 70, 4)
        cells, origins = np.where(before, -1, np.arange(70) % 3), np.zeros((4, 5))
        origins[1] = 1.0, 2.5, -7.0, 0.1, 1e3
        sample = sample_of(on, laid_out(on, values), before, weights)
        self.check(on, values, cells, sample, weights, after == 0, origins)
        np.testing.assert_array_equal(on.to_host(sample.status), after)

    def test_with_no_columns_it_adds_up_weights_of_either_sign(self, on):
        sample, sums = sample_of(on, [], [0, 0, 2, 0], np.arange(-2.0, 2)), on.xp.ones((2, 2, 1))
        on.cell_sums(sample, on.to_device(np.array([1, 0, 0, 1])), np.array([[0, 0]]), sums)
        assert on.to_host(sums).sum(axis=1).tolist() == [[1.0], [1.0]]


class TestAlgebra:
    @pytest.mark.parametrize(("terms", "targets"), [(1, 1), (4, 0), (9, 3), (20, 1)])
    @pytest.mark.parametrize("moves", [False, True])
    def test_merging_gives_the_sums_of_all_the_rows(self, on, rng, terms, targets, moves):
        width, index = terms + targets, np.array([2, 0])
        pairs, values = packed_pairs(width, terms), draw(rng, (5, 6, width - 1))
        origins = np.column_stack([np.ones(5), values[:, 0] * moves])
        grams = [
            as_parts(products(shifted(*one), pairs)[0]) for one in zip(values, origins, strict=True)
        ]
        total, part = on.to_device(np.array(grams[:3])), on.to_device(np.array(grams[3:]))
        given = (on.to_device(origins[:3]), on.to_device(origins[3:]), terms)
        on.merge(total, part, on.to_device(index), given if moves else None)
        for key, blocks in enumerate([[0, 4], [1], [2, 3]]):
            expected = products(shifted(np.vstack(values[blocks]), origins[key]), pairs)
            assert_sums(on.to_host(total[key]), *expected, EXACT)

    @pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (3, 2, 9, 17), (2, 19, 3, 8), (0, 2, 2, 2)])
    def test_multiply_add(self, on, rng, sizes):
        batch, rows, inner, columns = sizes
        shapes = [(batch, rows, columns), (batch, rows, inner), (batch, columns, inner)]
        total, left, right = (exactly(draw(rng, shape)) / 3 for shape in shapes)
        given = [on.to_device(as_parts(a).swapaxes(0, 1).copy()) for a in (total, left, right)]
        on.multiply_add(given[0], given[1], given[2].swapaxes(2, 3))
        expected = total + left @ right.swapaxes(1, 2)
        assert_sums(on.to_host(given[0]).swapaxes(0, 1), expected, inner + 1.0, 1e-29)

    def solved(self, on, values, targets):
        keys, _, columns = values.shape
        terms, zeros = columns + 1 - targets, np.zeros(columns + 1)
        pairs = packed_pairs(columns + 1, terms)
        grams = np.array([as_parts(products(shifted(v, zeros), pairs)[0]) for v in values])
        noise = on.xp.full((keys, terms), 1e-9)
        return [on.to_host(part) for part in on.solve(on.to_device(grams), noise, targets)]

    @pytest.mark.parametrize(("keys", "terms", "targets"), [(1, 1, 1), (3, 4, 3), (1, 34, 2)])
    def test_solve(self, on, rng, keys, terms, targets):
        values = draw(rng, (keys, 50, terms + targets - 1))
        for rows, coef, root, squares in zip(
            values, *self.solved(on, values, targets), strict=True
        ):
            x, y = np.split(shifted(rows, np.zeros(terms + targets)), [terms], axis=1)
            residuals = y - x @ (exactly(coef[0]) + exactly(coef[1])).T
            assert abs(x.T @ residuals).max() < 1e-24  # The normal equations hold.
            x, y, residuals = (a.astype(float) for a in (x, y, residuals))
            np.testing.assert_allclose(root, np.linalg.inv(np.linalg.cholesky(x.T @ x)), atol=1e-11)
            explained = ((y - residuals - y.mean(axis=0)) ** 2).sum(axis=0)
            np.testing.assert_allclose(squares, [(residuals**2).sum(axis=0), explained], atol=1e-11)

    def test_solve_drops_the_later_of_dependent_terms(self, on, rng):
        a, b, c, y = rng.integers(-9, 9, (4, 30))
        coef, root, *_ = self.solved(on, np.column_stack([a, 0 * a, b, a - b, c, y])[None], 1)
        expected = np.linalg.lstsq(np.column_stack([np.ones(30), a, b, c]), y)[0]
        np.testing.assert_allclose(coef[0, 0, 0, [0, 1, 3, 5]], expected, rtol=1e-12)
        assert not coef[0, :, 0, [2, 4]].any()
        # A dropped term's row holds its null vector, over minus the noise.
        assert (root[0].diagonal() < 0).tolist() == [False, False, True, False, True, False]
        np.testing.assert_allclose(root[0, 4] / root[0, 4, 4], [0, -1, 0, 1, 1, 0], atol=1e-12)

    def test_inverse_root_reads_only_the_lower_triangle(self, on, rng):
        x = draw(rng, (40, 9))
        root = on.to_host(on.inverse_root(on.to_device(np.tril(x.T @ x))))
        np.testing.assert_allclose(root, np.linalg.inv(np.linalg.cholesky(x.T @ x)), atol=1e-13)

    def test_inverse_root_reports_a_matrix_that_is_not_positive_definite(self, on):
        assert on.inverse_root(on.to_device(np.array([[1.0, 0], [2, 1]]))) is None


@pytest.mark.parametrize("keys", [1, 3], ids=["one model", "by key"])
@pytest.mark.parametrize(
    ("kind", "layout", "rows", "columns"),
    [
        *((kind, "separate", 9, 3) for kind in STORED_TYPES),
        *(("f8", layout, 1030, 3) for layout in LAYOUTS),
        *((kind, "row-major", 131, 19) for kind in ("f8", "f4", "i8")),
    ],
)
def test_linear_predictor(on, rng, keys, kind, layout, rows, columns):
    values, coef = draw(rng, (rows, columns), kind), draw(rng, (keys, 2, columns + 1))
    if kind in ("i8", "u8"):
        values = values % 1000 + 2**62
    origins, codes = np.column_stack([np.ones(keys), values[:keys]]), np.arange(rows) % keys
    given = (on.to_device(origins), on.to_device(coef), on.to_device(codes) if keys > 1 else None)
    found = on.to_host(on.linear_predictor(laid_out(on, values, layout), rows, *given))
    z = np.vstack([shifted(values[[r]], origins[codes[r]]) for r in range(rows)]).astype(float)
    terms = coef[codes] * z[:, None, :]
    assert (abs(found.T - terms.sum(axis=2)) <= ROUNDED * abs(terms).sum(axis=2)).all()


class TestErrorSums:
    def expected(self, values, weights, centre):
        truth, prediction = exactly(values).T
        errors, deviations = truth - prediction, truth - Fraction(centre)
        parts = (np.ones(len(values), object), abs(errors), errors**2, deviations, deviations**2)
        return [float(part.dot(exactly(weights))) for part in parts]

    @pytest.mark.parametrize(
        ("kind", "rows"), [*((kind, 20) for kind in STORED_TYPES), ("f8", 1), ("f8", 4100)]
    )
    def test_every_type_and_size(self, on, rng, kind, rows):
        values, centre = draw(rng, (rows, 2), kind), 0.5
        if kind in ("i8", "u8"):
            values, centre = values % 1000 + 2**62, 2.0**62
        found = on.error_sums(sample_of(on, laid_out(on, values), np.zeros(rows)), centre)
        np.testing.assert_allclose(found, self.expected(values, np.ones(rows), centre), ROUNDED)

    def test_unusable_rows_and_weights(self, on, rng):
        values, weights, before, after = spoiled(rng, 300, 2)
        sample, kept = sample_of(on, laid_out(on, values), before, weights), after == 0
        found = on.error_sums(sample, 1.0)
        np.testing.assert_allclose(found, self.expected(values[kept], weights[kept], 1.0), ROUNDED)
        np.testing.assert_array_equal(on.to_host(sample.status), after)


on_cuda = pytest.mark.parametrize(
    "backend", [pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True
)


@on_cuda
def test_the_widest_grams_go_to_cublas(on, rng, monkeypatch):
    for name, limit in {"MEDIUM_COLUMNS": 0, "WIDE_ROWS": 24, "PANEL_COLUMNS": 16}.items():
        monkeypatch.setattr(f"fastreg.backends.cuda.grams._{name}", limit)
    for layout in ("separate", "row-major"):
        check_gram(on, draw(rng, (50, 45)), False, layout, 20, rng.uniform(0.5, 2, 50))
    TestGram().test_unusable_rows_are_flagged_and_left_out(on, rng, False, 44, True)


@on_cuda
def test_work_beyond_the_largest_launch_is_shared_out(on, rng, monkeypatch):
    limits = {"launching._MOST_BLOCKS": 2, "grams._NARROW_ROWS": 64, "grams._SLICES_FOR_A_WARP": 2}
    for name, limit in {**limits, "_MOST_CARRIES": 10, "_MOST_SOLVERS": 8}.items():
        monkeypatch.setattr(f"fastreg.backends.cuda.{name}", limit)
    for shape, exact in [((700, 2), False), ((700, 2), True), ((550, 40), False)]:
        check_gram(on, draw(rng, shape), exact, weights=rng.uniform(0.5, 2, shape[0]))
    TestCellSums().test_runs_of_every_length(on, rng, [3, 1100], True)
    TestAlgebra().test_solve(on, rng, 19, 2, 1)
    TestErrorSums().test_every_type_and_size(on, rng, "f8", 4100)


def test_loading_keeps_each_columns_type_and_gaps(on, rng):
    matrix = draw(rng, (50, 6), "f4")
    stored = {kind: draw(rng, 50, kind) for kind in (*STORED_TYPES, "?")}
    stored.update(c=matrix, f=np.asfortranarray(matrix), part=matrix[::-1, 1::2], one=matrix[:, 2])
    masked = np.ma.masked_greater(draw(rng, 50), 3)
    with on.loaded(Block(50, {**stored, "masked": masked}, 0, str)) as block:
        for name, values in stored.items():
            np.testing.assert_array_equal(
                on.to_host(block.columns[name].values), values, strict=True
            )
        np.testing.assert_array_equal(on.to_host(block.columns["masked"].missing), masked.mask)


@pytest.mark.parametrize("width", [1, 2, 8, 9, 17, 70])
@pytest.mark.parametrize("is_shifted", [False, True])
def test_cell_sums_of_any_pairs(on, rng, width, is_shifted):
    """One integer in the middle needs a low part, which the tiles around it must not inherit."""
    values, cells = rng.integers(-99, 99, (700, width - 1)), rng.integers(0, 3, 700)
    values[300] += 2**60
    pairs, weights = rng.integers(0, width, (27, 2)), rng.integers(1, 9, 700) / 4
    origins = np.column_stack([np.ones(3), rng.integers(-9, 9, (3, width - 1)) * is_shifted])
    sample, sums = sample_of(on, laid_out(on, values), [0] * 700, weights), on.xp.zeros((3, 2, 27))
    on.cell_sums(
        sample, on.to_device(cells), pairs, sums, on.to_device(origins) if is_shifted else None
    )
    for cell, found in enumerate(on.to_host(sums)):
        z = shifted(values[cells == cell], origins[cell])
        assert_sums(found, *products(z, pairs, weights[cells == cell]), EXACT)
