"""A plan is kept between calls, and must never outlive the columns that it was made for."""

import cProfile
import pstats

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import D

import fastreg

X, Y = D["x"], D["y"]


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame])
def test_the_same_formula_follows_the_columns(make):
    def names(formula="y ~ x", **columns):
        return fastreg.ols(formula, make({"y": Y, **columns})).names[1:]

    assert names(x=X) == ["x"]
    assert names(x=X > 1) == ["x[True]"]
    assert names(x=np.array(["p", "p", "q", "q"])) == ["x[q]"]
    assert names(x=np.array(["p", "r", "r", "r"])) == ["x[r]"]
    assert names("y ~ .", x=X) == ["x"]
    assert names("y ~ .", x=X, z=X**2) == ["x", "z"]
    assert names("y ~ .", z=X**2, x=X > 0) == ["z", "x[True]"]
    with pytest.raises(fastreg.SchemaError, match="no column 'x'"):
        names(z=X)


def test_a_column_takes_the_place_of_a_constant():
    assert_allclose(fastreg.ols("y ~ I(pi * x)", D).coef[1], 1.4 / np.pi)
    assert_allclose(fastreg.ols("y ~ I(pi * x)", {**D, "pi": np.full(4, 2.0)}).coef[1], 0.7)


def test_the_width_and_the_type_of_an_array_are_part_of_the_plan():
    wide = np.column_stack([X, X**2])
    assert [len(fastreg.ols("y ~ X", {"X": x, "y": Y}).coef) for x in (wide, X, wide)] == [3, 2, 3]
    near = np.column_stack([X + 1, (X + 1) * (1 + 2e-8 * (X == 1))])
    fits = [fastreg.ols("y ~ X", {"X": near.astype(kind), "y": Y}) for kind in ("f8", "f4", "f8")]
    assert [fit.aliased for fit in fits] == [[], ["X[1]"], []]


def test_a_result_shares_nothing_that_a_user_can_change():
    first = fastreg.ols("y ~ x", D)
    first.names.append("spoilt")
    first.coef[:] = 0
    again = fastreg.ols("y ~ x", D)
    assert again.names == first.names == ["Intercept", "x"]
    assert_allclose([first.coef, again.coef], [[0.9, 1.4]] * 2)


@pytest.mark.parametrize("columns", [5, 30])
def test_a_small_fit_makes_few_calls(monkeypatch, columns):
    monkeypatch.delenv("FASTREG_BACKEND")
    values = np.random.default_rng(0).normal(size=(100, columns + 1))
    data, profile = {"X": values[:, 1:], "y": values[:, 0]}, cProfile.Profile()
    fastreg.ols("y ~ X", data)
    profile.runcall(fastreg.ols, "y ~ X", data)
    assert pstats.Stats(profile).total_calls <= 300
