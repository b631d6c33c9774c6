"""One row gives what the same row gives as columns, and takes no pass."""

import json
import pickle
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from deployed import MODELS, assert_close, awkward, fitted, random_fits, sample
from scipy import sparse
from typer.testing import CliRunner

import fastreg
from fastreg.cli import app
from fastreg.results import base

NEW = awkward()
ROWS = NEW.to_pylist()


@pytest.fixture
def passes(monkeypatch):
    """Has an entry for each call that took the general path."""
    calls, collect = [], base.collect
    monkeypatch.setattr(base, "collect", lambda *given: calls.append(1) or collect(*given))
    return calls


def outcome(fit, row, **options):
    try:
        return fit.predict(row, **options)
    except fastreg.FastregError as error:
        return type(error), str(error)


def assert_same_as_general(fit, row, **options):
    found = outcome(fit, row, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "for_one_row", lambda *_: None)
        expected = outcome(fit, row, **options)
    if isinstance(expected, tuple) or isinstance(found, tuple):
        assert found == expected
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-11, strict=True, err_msg=str(row))


def check_each_row(fit, passes):
    expected = fit.predict(NEW, unseen="nan")
    passes.clear()
    for row, value in zip(ROWS, expected, strict=True):
        if np.isfinite(value).all():
            fit.predict(row)
    assert not passes
    found = np.concatenate([fit.predict(row, unseen="nan") for row in ROWS])
    assert_close(found, expected, fit.formula)
    return expected


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_model(name, passes):
    lacking = np.isnan(check_each_row(fitted(name), passes))
    for row in np.flatnonzero(lacking.reshape(len(ROWS), -1).any(axis=1))[:12]:
        assert_same_as_general(fitted(name), ROWS[row])


def test_classes(passes):
    fit = fastreg.glm("mode ~ ns(x, df=2) + h + log(z)", sample(), family="multinomial")
    assert check_each_row(fit, passes).shape == (len(ROWS), 3)


def test_random_formulas(passes):
    for fit in random_fits(1, 25):
        check_each_row(fit, passes)


ODD = [None, np.nan, np.inf, "7", "north", b"north", "2024-02-30", 7, 2.5, True, 2**70, [], [[1.0]]]
ODD += [[1, 2], np.float32(0.1), np.array(3.0), Decimal("2"), date(2024, 1, 5), pd.NA, pd.NaT]
ODD += ["2024-01-05", "2024-01-05T10:00+02:00", datetime(2024, 1, 5, tzinfo=UTC), ["2024-01-05"]]


@pytest.mark.parametrize("unseen", ["raise", "nan"])
@pytest.mark.parametrize("column", "xkbghd")
def test_values_of_every_type(column, unseen):
    fit = fastreg.ols("y ~ x + C(k) + b + g + I(lower(h) == 'lo') + d", sample())
    row = sample(1).to_pylist()[0]
    for value in ODD:
        assert_same_as_general(fit, {**row, column: value}, unseen=unseen)
    del row[column]
    assert_same_as_general(fit, row, unseen=unseen)


def test_every_way_to_pass_a_row(passes):
    fit, table = fastreg.ols("y ~ x + C(k) + b + g + d", sample()), sample(2)
    expected, table = fit.predict(table)[:1], table[:1]
    frame = table.to_pandas(date_as_object=False)
    arrays = {name: np.array(values) for name, values in table.to_pydict().items()}
    ways = [
        table,
        table.to_batches()[0],
        table.to_pydict(),
        frame,
        frame.iloc[0],
        pl.from_arrow(table),
    ]
    ways += [
        arrays,
        {name: array[0] for name, array in arrays.items()},
        frame.astype({"g": "category"}),
    ]
    passes.clear()
    for way in [*ways, table.to_pylist()]:
        assert_close(fit.predict(way), expected)
    assert not passes
    assert_same_as_general(fit, frame.astype({"x": "category"}))
    assert_same_as_general(fit, pd.concat([frame, frame[["x"]]], axis=1))
    assert_same_as_general(fit, table.append_column("x", pa.array([1.0])))


def test_arrays_targets_and_fallbacks(passes):
    random = np.random.default_rng(0)
    data = {"X": random.normal(size=(40, 3)), "Y": random.normal(size=(40, 2)), "g": [1, 2] * 20}
    fits, pooled = fastreg.ols("Y ~ X + C(g)", data), fastreg.ols("Y ~ X", data)
    for level in (1, 3):
        passes.clear()
        assert_same_as_general(fits, {"X": data["X"][:1], "g": level}, fallback=pooled, threads=1)
        assert len(passes) == 1
    row = {"X": data["X"][:1], "g": 3}
    for options in (
        {"fallback": [fits]},
        {"fallback": fits["Y[0]"]},
        {"unseen": "x"},
        {"thread": 1},
    ):
        assert_same_as_general(fits, row, **options)
    assert_same_as_general(pooled, {"X": data["X"][0]})


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_row_of_a_sparse_matrix(passes, tmp_path, is_loaded):
    matrix = sparse.random_array((60, 9), density=0.3, format="csr", random_state=0)
    fit = fastreg.ridge("y ~ X", {"X": matrix, "y": np.sin(range(60))}, alpha=0.1)
    if is_loaded:
        fit.save(tmp_path / "fit")
        fit = fastreg.load(tmp_path / "fit")
    expected = fit.predict({"X": matrix})
    assert_close(np.concatenate([fit.predict({"X": matrix[[r]]}) for r in range(60)]), expected)
    assert len(passes) == 1
    assert_same_as_general(fit, {"X": matrix[:1].toarray()})
    with pytest.raises(fastreg.OptionError, match="'X', which is an array"):
        fit.to_sql()


def test_a_fit_that_has_predicted_pickles():
    fit = fitted("logit")
    assert pickle.loads(pickle.dumps((fit.predict(ROWS[0]), fit)[1])).predict(
        ROWS[0]
    ) == fit.predict(ROWS[0])


def test_a_saved_model_that_failed_warns_each_time(tmp_path):
    with pytest.warns(fastreg.ConvergenceWarning):
        fit = fastreg.glm("y ~ x", {"x": [0, 1, 2, 3], "y": [0, 0, 1, 1]}, family="binomial")
    fit.save(tmp_path / "fit.json")
    loaded = fastreg.load(tmp_path / "fit.json")
    for _ in range(2):
        with pytest.warns(fastreg.ConvergenceWarning):
            loaded.predict({"x": 1.0})


def test_typed_values_reach_a_computed_group(tmp_path):
    (fits := fastreg.ols("y ~ x", sample(), by="month(d)")).save(model := str(tmp_path / "m.json"))
    given = ["predict", model, "--at", "x=1", "--at", "d=2024-01-05", "--json"]
    found = json.loads(CliRunner().invoke(app, given, catch_exceptions=False).stdout)
    assert_close(found["prediction"], fits[1].predict({"x": 1}))
