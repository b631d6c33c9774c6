"""`solve`, against exact arithmetic and LAPACK."""

import numpy as np
import pytest
from arithmetic import as_parts, draw, packed_pairs, products, shifted

from fastreg.backends import Grams, System, Tolerances
from fastreg.backends.packing import packing
from fastreg.backends.solved import DEFICIENT, IMPRECISE, OUT_OF_RANGE, Solved


def grams_of(on, values, targets, origins=None, is_rounded=False):
    keys, _, columns = values.shape
    shape = packing(columns + 1 - targets, targets)
    origins = np.column_stack([np.ones(keys), values[:, 0] if origins is None else origins])
    packed, pairs = np.zeros((keys, 2, shape.length)), packed_pairs(shape.width, shape.terms)
    for gram, rows, origin in zip(packed, values, origins, strict=True):
        if rows.dtype.kind == "i":
            z = np.column_stack([np.ones(len(rows)), rows - origin[1:]])
            gram[0, : len(pairs)] = (z.T @ z)[*pairs.T]
        else:
            gram[:, : len(pairs)] = as_parts(products(shifted(rows, origin), pairs)[0])
    squares = on.to_device(packed[:, 0, shape.diagonal].copy()) if is_rounded else None
    return Grams(shape, on.to_device(packed), on.to_device(origins), squares)


def solve(on, grams, intercept=True, stored=0.0, **options):
    stored = np.full(grams.packing.terms, stored)
    limits = Tolerances(stored, 1e-12, 2.0**-48, 1e3, 1e5, 1e-280, 1e300)
    options = {name: on.to_device(value) for name, value in options.items()}
    solved = on.solve(System(grams, intercept, **options), limits)
    return Solved(on.to_host(solved.buffer), solved.shape)


def with_constant(values):
    return np.column_stack([np.ones(len(values)), values])


def check_solve(on, values, targets):
    solved = solve(on, grams_of(on, values, targets))
    terms = values.shape[2] + 1 - targets
    assert not solved.verdicts[[IMPRECISE, DEFICIENT]].any()
    assert (solved.weight == values.shape[1]).all()
    for key, rows in enumerate(values):
        x, y = np.split(with_constant(rows), [terms], axis=1)
        coef, origin = np.linalg.lstsq(x, y)[0], np.array([0, *rows[0]])
        centred, fitted = x - origin[:terms], x @ coef
        expected = {
            "coef": coef.T,
            "rss": ((y - fitted) ** 2).sum(axis=0),
            "explained": ((fitted - y.mean(axis=0)) ** 2).sum(axis=0),
            "level": fitted[0] - y[0],
            "lengths": np.sqrt(np.linalg.inv(x.T @ x).diagonal()),
            "origin": [1, *rows[0]],
            "inverse_cholesky": np.linalg.inv(np.linalg.cholesky(centred.T @ centred)),
        }
        for name, value in expected.items():
            np.testing.assert_allclose(getattr(solved, name)[key], value, 1e-11, 1e-11, name)


@pytest.mark.parametrize(
    ("keys", "terms", "targets"), [(1, 1, 1), (3, 4, 3), (19, 2, 1), (1, 34, 2)]
)
def test_every_field(on, rng, keys, terms, targets):
    check_solve(on, draw(rng, (keys, 50, terms + targets - 1)), targets)


def test_every_field_of_wide_systems(on, rng):
    check_solve(on, rng.integers(-9, 9, (2, 500, 171)), 2)


@pytest.mark.parametrize("keys", [1, 9])
def test_an_intercept_that_cancels_keeps_its_digits(on, keys):
    """y = 1 + x / 3 exactly, so that float64 in the slope would leave 1 with four digits."""
    x = 3 * (10**12 + np.arange(20))
    values = np.tile(np.column_stack([x, 1 + x // 3]), (keys, 1, 1))
    solved = solve(on, grams_of(on, values, 1))
    np.testing.assert_allclose(solved.coef, np.tile([1, 1 / 3], (keys, 1, 1)), rtol=2e-16)
    assert not solved.rss.any()


@pytest.mark.parametrize(("keys", "extra"), [(1, 0), (9, 0), (1, 165)])
def test_the_later_of_dependent_terms_is_dropped(on, rng, keys, extra):
    a, b, c, y, *others = rng.integers(-9, 9, (4 + extra, 400))
    values = np.tile(np.column_stack([a, 0 * a, b, a - b, c, *others, y]), (keys, 1, 1))
    solved = solve(on, grams_of(on, values, 1))
    coef, root = solved.coef[-1, 0], solved.inverse_cholesky[-1]
    expected = np.linalg.lstsq(with_constant(np.column_stack([a, b, c, *others])), y)[0]
    np.testing.assert_allclose(np.delete(coef, [2, 4]), expected, atol=1e-12)
    assert not coef[[2, 4]].any() and not solved.lengths[-1, [2, 4]].any()
    assert np.flatnonzero(root.diagonal() < 0).tolist() == [2, 4]
    np.testing.assert_allclose(root[4, :6] / root[4, 4], [0, -1, 0, 1, 1, 0], atol=1e-12)
    assert solved.verdicts[DEFICIENT] and not solved.verdicts[IMPRECISE]


def test_a_term_is_dropped_within_the_error_of_its_stored_values(on, rng):
    a, y = draw(rng, (2, 40))
    grams = grams_of(on, np.column_stack([a, a.astype("f4"), y])[None], 1)
    assert [solve(on, grams, stored=e).verdicts[DEFICIENT] > 0 for e in (0, 1e-7)] == [False, True]


@pytest.mark.parametrize(("keys", "terms"), [(1, 4), (11, 4), (2, 165)])
@pytest.mark.parametrize("intercept", [False, True])
def test_chosen_keys_with_a_ridge_and_excluded_terms(on, rng, keys, terms, intercept):
    values, order = rng.integers(-9, 9, (keys + 2, 400, terms)), rng.permutation(keys + 2)[:keys]
    ridge, excluded = rng.uniform(0, 99, (keys, terms)), rng.random((keys, terms)) < 0.3
    ridge[:, 0], ridge[excluded] = 0, 0
    grams = grams_of(on, values, 1, None if intercept else 0 * values[:, 0])
    solved = solve(on, grams, intercept, keys=order, ridge=ridge, excluded=excluded)
    for found, rows, extra, out in zip(solved.coef, values[order], ridge, excluded, strict=True):
        kept, expected = np.array([intercept, *~out[1:]]), np.zeros(terms)
        x = with_constant(rows[:, :-1])[:, kept]
        expected[kept] = np.linalg.solve(x.T @ x + np.diag(extra[kept]), x.T @ rows[:, -1])
        np.testing.assert_allclose(found[0], expected, atol=1e-13)
    assert intercept or not solved.inverse_cholesky[:, 0].any()


@pytest.mark.parametrize("keys", [1, 9])
@pytest.mark.parametrize("fault", ["none", "inflated", "dropped", "cancels"])
def test_rounded_sums_are_judged(on, rng, keys, fault):
    values = draw(rng, (keys, 30, 3))
    a, b, y = values[-1].T
    if fault == "cancels":
        y[:] = a + 1e-4 * y
    elif fault != "none":
        b[:] = a + 1e-3 * b * (fault == "inflated")
    for is_rounded in (False, True):
        verdicts = solve(on, grams_of(on, values, 1, is_rounded=is_rounded)).verdicts
        assert (verdicts[IMPRECISE] > 0) == (is_rounded and fault != "none")


@pytest.mark.parametrize(("square", "is_out"), [(9.0, 0), (1e-290, 1), (1e301, 1), (np.nan, 1)])
def test_squares_out_of_range_are_reported(on, rng, square, is_out):
    grams = grams_of(on, draw(rng, (2, 9, 2)), 1)
    grams.packed[1, 0, int(grams.packing.diagonal[2])] = square
    assert (solve(on, grams).verdicts[OUT_OF_RANGE] > 0) == is_out
