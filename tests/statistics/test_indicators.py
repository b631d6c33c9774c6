"""A boolean that stands alone is summed as a column, and must still behave as a category."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import frame

import fastreg

pytestmark = pytest.mark.usefixtures("backend", "either_path")
FORMULA = "y ~ p + a + q + g + r"


def twins(rows=90):
    """With booleans, and with the same as text."""
    data, random = frame(rows), np.random.default_rng(1)
    p, q, r = random.random((3, rows)) < [[0.5], [0.2], [0.9]]
    data = data.assign(p=p, q=q | (data.h == "p"), r=r, y=(data.y * p).round().clip(0))
    data = data.astype(dict.fromkeys("pqr", "boolean"))
    data.loc[[4, 30], "r"] = None
    return data, data.astype(dict.fromkeys("pqr", "string"))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("ols", {}),
        ("ols", {"weights": "w", "cov": "hc3"}),
        ("ols", {"cluster": "firm", "test": 0.2}),
        ("ols", {"by": "h"}),
        ("ols", {"where": "h == 'p'"}),
        ("lasso", {"by": "h", "alpha": 0.1}),
        ("ridge", {"cv": 3}),
        ("glm", {"family": "poisson", "alpha": 1.0}),
    ],
)
def test_as_the_same_levels_in_text(model, options):
    booleans, text = twins()
    ours, expected = (getattr(fastreg, model)(FORMULA, d, **options) for d in (booleans, text))
    assert ours.names == expected.names
    for name in ("coef", "se", "n", "n_dropped", "deviance"):
        assert_allclose(getattr(ours, name), getattr(expected, name), rtol=1e-7, atol=1e-10)
    wanted = expected.predict(text, unseen="nan")
    numbers = booleans.astype(dict.fromkeys("pqr", "Int64"))
    for new in (booleans, numbers):
        assert_allclose(ours.predict(new, unseen="nan"), wanted, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("value", [False, True])
def test_a_level_that_no_row_has_is_no_term(value):
    data = frame(30).assign(p=value)
    fit = fastreg.ols("y ~ p + a", data)
    assert fit.names == ["Intercept", "a"] and "Only one level in 'p'" in repr(fit)
    with pytest.raises(fastreg.DataError, match="levels that the model was not fitted on"):
        fit.predict(data.assign(p=not value))


def test_moments_serve_any_coding():
    data = twins()[0].dropna()
    found = fastreg.moments("y ~ p + a", data).fit("y ~ 0 + p")
    assert_allclose(found.coef, data.groupby("p").y.mean(), atol=1e-12)


def test_many_booleans_are_one_gram():
    flags = np.random.default_rng(0).random((400, 30)) < 0.3
    data = pd.DataFrame(flags).add_prefix("b").assign(y=flags @ np.arange(30) + 2)
    fit = fastreg.ols("y ~ .", data)
    assert_allclose(fit.coef, [2, *range(30)], atol=1e-9)
    assert not fit._first.model.contrasts.design.tables
