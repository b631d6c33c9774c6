"""A saved model reads a CSV column in the roles that it had in the fit."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from saving import ROWS, every_route, sample, saved, text_of

import fastreg
from fastreg.passes.resources import Resources
from fastreg.plots.gather import gather

__all__ = ["saved"]
MONTH = 1 + np.arange(ROWS) % 12
GRADE = np.array(["9", "10", "11", "other", "9"] * (ROWS // 5))
ARRAYS = {**sample(), "month": MONTH, "grade": GRADE}
PADDED = [f"{month:02}" for month in MONTH]
TEXT = text_of({**ARRAYS, "month": PADDED})


def reloaded(fit, tmp_path):
    fit.save(tmp_path / "model.json")
    return fastreg.load(tmp_path / "model.json")


@every_route
@pytest.mark.parametrize(
    ("formula", "roles"),
    [
        ("y ~ x + I(month <= 6)", {"cluster": "month"}),
        ("y ~ C(month) + I(month <= 6):x", {}),
        ("y ~ month:x", {"by": "month"}),
        ("y ~ x + I(grade == 'other')", {}),
    ],
)
def test_predictions(saved, tmp_path, formula, roles):
    fit = reloaded(fastreg.ols(formula, saved(TEXT), **roles), tmp_path)
    expected = fastreg.ols(formula, ARRAYS, **roles)
    fit.predict_to(saved(TEXT), tmp_path / "out.parquet", keep="month")
    out = pq.read_table(tmp_path / "out.parquet").to_pydict()
    np.testing.assert_allclose(out["prediction"], expected.predict(ARRAYS))
    assert out["month"] == PADDED
    np.testing.assert_allclose(fit.score(saved(TEXT)).mse, expected.score(ARRAYS).mse)


CONDITIONS = {"month <= 6": MONTH <= 6, "grade != 'other'": GRADE != "other"}


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + C(month) + C(grade)"])
@pytest.mark.parametrize("where", CONDITIONS)
def test_the_rows_that_are_plotted(saved, tmp_path, formula, where):
    fit = reloaded(fastreg.ols(formula, saved(TEXT), where=where), tmp_path)
    evidence = gather(fit._first, saved(TEXT), Resources(), print)
    assert evidence.fitted.rows == CONDITIONS[where].sum()


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + C(month) + C(grade)"])
@pytest.mark.parametrize("where", CONDITIONS)
def test_the_rows_that_are_scored(saved, tmp_path, formula, where):
    fit = reloaded(fastreg.ols(formula, saved(TEXT)), tmp_path)
    assert fit.score(saved(TEXT), where=where).n == CONDITIONS[where].sum()


@pytest.mark.parametrize(
    ("formula", "roles"),
    [("y ~ month:x", {"by": ["g", "month"]}), ("y ~ C(month) + I(month <= 6):x", {})],
)
def test_codes_that_were_also_numbers_may_come_as_numbers(backend, saved, tmp_path, formula, roles):
    fit = reloaded(fastreg.ols(formula, saved(TEXT), **roles), tmp_path)
    expected = fastreg.ols(formula, ARRAYS, **roles).predict_interval(ARRAYS).to_pandas()
    np.testing.assert_allclose(fit.predict(ARRAYS), expected.prediction)
    np.testing.assert_allclose(fit.predict_interval(ARRAYS).to_pandas(), expected)
