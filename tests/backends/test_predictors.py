"""Linear predictors, and the sums that judge them."""

from fractions import Fraction

import numpy as np
import pytest
from arithmetic import (
    LAYOUTS,
    ROUNDED,
    draw,
    exactly,
    laid_out,
    sample_of,
    shifted,
    spoiled,
)

from fastreg_kernels.layout import STORED_TYPES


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
    norms = on.to_host(on.squared_norms(laid_out(on, values, layout), rows, *given))
    scale = (abs(terms).sum(axis=2) ** 2).sum(axis=1)
    assert (abs(norms - (terms.sum(axis=2) ** 2).sum(axis=1)) <= ROUNDED * scale).all()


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


@pytest.mark.parametrize("layout", ["separate", "row-major", "column-major"])
@pytest.mark.parametrize("columns", [0, 1, 4, 8, 9, 14])
def test_one_long_predictor_of_float64(on, rng, layout, columns):
    values, (origin, coef) = draw(rng, (2051, columns)), draw(rng, (2, columns + 1))
    values[np.arange(columns), np.arange(columns)] = np.inf
    given = (on.to_device(origin[None]), on.to_device(coef[None, None]), None)
    found = on.linear_predictor(laid_out(on, values, layout) if columns else [], 2051, *given)
    expected = coef[0] + (values - origin[1:]) @ coef[1:]
    np.testing.assert_allclose(on.to_host(found)[0], expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("columns", [1, 6, 7])
def test_squared_norms_of_a_triangle_with_a_dropped_term(on, rng, columns):
    values, root = draw(rng, (99, columns)), np.tril(draw(rng, (columns + 1, columns + 1)))
    root[1], origin = 0.0, on.xp.zeros((1, columns + 1))
    found = on.squared_norms(laid_out(on, values), 99, origin, on.to_device(root[None]), None)
    expected = ((np.column_stack([np.ones(99), values]) @ root.T) ** 2).sum(axis=1)
    np.testing.assert_allclose(on.to_host(found), expected, rtol=ROUNDED)
