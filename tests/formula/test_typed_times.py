from datetime import date, datetime

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg


def test_a_typed_date_is_on_the_fitted_columns_clock():
    t = pd.date_range("2024-01-01", periods=4, tz="Europe/Berlin")
    for formula, expected in [("y ~ t", 2.3), ("y ~ C(t)", 3)]:
        fit = fastreg.ols(formula, {"t": t, "y": [1, 3, 2, 6]})
        assert_allclose(fit.predict({"t": ["2024-01-02", "2024-01-01T23:00Z"]}), [expected] * 2)


def test_a_kept_time_is_not_cut_to_a_date(tmp_path):
    fit = fastreg.ols("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
    pieces = [{"x": [1], "t": [date(2024, 1, 1)]}, {"x": [2], "t": [datetime(2024, 1, 1, 12)]}]
    with pytest.raises(fastreg.DataError, match="changes its type"):
        fit.predict_to(pieces, tmp_path / "out.parquet", keep=["t"])
