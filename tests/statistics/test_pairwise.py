"""Values too large to square spoil no other column of a description, and no count."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg


@pytest.mark.parametrize("x", [[1e200, 1, np.nan, 2], [-1.7e308, 1, 1.7e308, 2]])
def test_a_huge_value_keeps_its_row(backend, x):
    y = np.array([1.0, 2, 3, 5])
    columns = fastreg.describe({"x": np.array(x), "y": y}).columns.to_pydict()
    assert columns["missing"] == [np.isnan(x).sum(), 0]
    assert_allclose([columns["mean"][1], columns["std"][1]], [y.mean(), y.std(ddof=1)])
    assert_allclose(columns["mean"][0], np.nanmean(x), atol=1)
    assert not np.isfinite(columns["std"][0])
