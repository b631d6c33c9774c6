"""SQL gives in each database what `predict` gives."""

import json
import sqlite3
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from deployed import (
    ENGINES,
    MODELS,
    assert_close,
    awkward,
    fitted,
    in_duckdb,
    in_sqlite,
    random_fits,
    sample,
)
from scipy.special import ndtr
from typer.testing import CliRunner

import fastreg
from fastreg.cli import app
from fastreg.deploying.sql.words import number

NEW = awkward()


def check(fit, rows, engines=ENGINES):
    expected, sql = fit.predict(rows, unseen="nan"), fit.to_sql()
    assert np.isfinite(expected).any()
    for engine in engines:
        assert_close(engine(sql, rows), expected, f"{engine.__name__}: {fit.formula}")
    return expected


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_model(name):
    assert np.isnan(check(fitted(name), NEW)).any()


def test_random_formulas():
    for fit in random_fits(0, 25):
        check(fit, NEW)


def test_one_group_needs_no_key_and_a_gap_is_a_key():
    fits = fastreg.ols("y ~ x", NEW, by=["h", "b"])
    assert np.isfinite(check(fits, NEW)[np.array(NEW["h"].is_null())]).any()
    check(fits["lo", True], NEW.select(["x"]))


def test_a_target_is_chosen():
    fits = fastreg.ols("y + log(cost) ~ x + g", sample(), by="b")
    expected = fits.predict(NEW, unseen="nan")[:, 1]
    assert_close(in_sqlite(fits.to_sql("log(cost)"), NEW), expected)
    with pytest.raises(fastreg.OptionError, match="Choose a target from 'y', 'log"):
        fits.to_sql()


@pytest.mark.parametrize("options", [{}, {"by": "b"}, {"alpha": 1.0}])
def test_each_class_has_its_probability(options):
    fit = fastreg.glm("mode ~ x + h + k + abs(k)", sample(), family="multinomial", **options)
    expected = fit.predict(NEW, unseen="nan")
    for column, (label, engine) in enumerate(zip(fit.classes, 2 * ENGINES, strict=False)):
        assert_close(engine(fit.to_sql(label), NEW), expected[:, column])
    with pytest.raises(fastreg.OptionError, match="from 'bus', 'car', 'foot'"):
        fit.to_sql()


def test_a_lasso_reads_only_the_columns_that_it_kept():
    fit = fastreg.lasso("y ~ x + m + g + b", sample(), alpha=0.06)
    zeros = {name for name, coef in zip(fit.names, fit.coef, strict=True) if not coef}
    assert {"m", "b[True]"} < zeros and len(zeros) < len(fit.names) - 2
    rows = NEW.drop_columns(["m", "b"])
    expected = fit.predict({**rows.to_pydict(), "m": 0, "b": True}, unseen="nan")
    for engine in ENGINES:
        assert_close(engine(fit.to_sql(), rows), expected)


def test_names_are_quoted():
    names = ['a"b', "select", "two words", "it's {0}", "-- x\ny"]
    data = sample().select(["x", "z", "g", "k", "m", "y"]).rename_columns([*names, "y"])
    check(fastreg.ols("y ~ .", data), data)


def test_a_table_makes_a_missing_column_an_error_in_sqlite():
    fit, rows = fastreg.ols("y ~ x", sample()), NEW.select(["z"])
    assert np.isnan(in_sqlite(fit.to_sql(), rows)).all()  # It reads "x" as text.
    assert_close(in_sqlite(fit.to_sql(table="rows"), NEW), fit.predict(NEW))
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        in_sqlite(fit.to_sql(table="rows"), rows)


def test_overflow_is_null_and_integers_do_not_wrap():
    fit = fastreg.ols("y ~ x^2 + k:m + cosh(z)", sample())
    whole = pa.array([2_000_000_000] * 3, pa.int32())
    rows = pa.table({"x": [1e200, 1.0, 1.0], "z": [1.0, 900.0, 1.0], "k": whole, "m": whole})
    assert np.isnan(check(fit, rows)).tolist() == [True, True, False]


def test_values_far_from_zero_keep_their_digits():
    x = 1e12 + np.arange(50.0)
    data = pa.table({"x": x, "y": 0.37 * (x - 1e12) + np.sin(x)})
    check(fastreg.ols("y ~ x", data), data)


def test_literals_are_read_exactly():
    random = np.random.default_rng(0)
    values = random.normal(size=1500) * 10.0 ** random.integers(-30, 30, 1500)
    values = [*values.tolist(), *(float(f"{value:.6g}") for value in values[:400]), 1e22, 3.0]
    with sqlite3.connect(":memory:") as connection:
        found = connection.execute("SELECT " + ", ".join(map(number, values))).fetchone()
    assert list(found) == values and set(map(type, found)) == {float}


def test_the_tails_of_a_probit():
    fit = fastreg.glm("won ~ x", sample(), family="binomial", link="probit")
    eta = np.linspace(-12, 9, 85)
    rows = pa.table({"x": (eta - fit.coef[0]) / fit.coef[1]})
    for engine in ENGINES:
        np.testing.assert_allclose(engine(fit.to_sql(), rows), ndtr(eta), rtol=1e-12)


def test_levels_of_other_types():
    codes = np.arange(60) % 3
    data = pa.table(
        {
            "id": 2**60 + codes,
            "f": np.float32([0.1, 0.2, 0.3, 0.4])[np.arange(60) % 4],
            "grade": pa.DictionaryArray.from_arrays(np.arange(60) % 5, list("edcba"), ordered=True),
            "price": [Decimal(row % 7) / 10 for row in range(60)],
            "y": np.sin(np.arange(60)),
        }
    )
    check(fastreg.ols("y ~ C(id) + C(f) + I(grade < 'c')", data), data.drop_columns("price"))
    check(fastreg.ols("y ~ I(f == 0.1) + C(price)", data), data, [in_duckdb])


def test_times_with_a_zone():
    start = datetime(2024, 3, 29, tzinfo=UTC)
    times = [start + timedelta(minutes=97 * row) for row in range(80)]
    for zone in ("Europe/Paris", "-03:30"):
        data = pa.table({"t": pa.array(times, pa.timestamp("us", zone)), "y": np.sin(range(80))})
        check(fastreg.ols("y ~ t + I(t >= '2024-03-31T12:00') + hour(t)", data), data, [in_duckdb])
    check(fastreg.ols("y ~ hour(t, tz='Asia/Kolkata')", sample()), NEW, [in_duckdb])


def test_wide_models_are_within_the_engines_depth():
    random = np.random.default_rng(0)
    data = pa.table({f"x{j}": random.normal(size=12) for j in range(1100)} | {"y": np.arange(12.0)})
    check(fastreg.ridge("y ~ .", data, alpha=1.0), data)
    steps = "".join(f"ifelse(m > {19 - step}, {step**2}, " for step in range(25))
    check(fastreg.ols(f"y ~ {steps}0{')' * 25}", sample()), NEW)


def test_what_is_refused():
    y = np.arange(60_000.0)
    with pytest.raises(fastreg.LimitError, match=r"the limit is 50,000"):
        fastreg.ols("y ~ 1", {"y": y, "g": y}, by="g").to_sql()
    y = y[:6]
    refusals = {
        "'X', which is an array": {"X": np.sin(y[:, None] * [1, 2])},
        "null character": {"g": list("a\0a\0a\0")},
        "cannot tell 'x' from 'X'": {"x": np.sin(y), "X": np.cos(y)},
        "'span', which holds duration": {"span": np.arange(6).astype("m8[s]")},
    }
    for words, columns in refusals.items():
        with pytest.raises(fastreg.OptionError, match=words):
            fastreg.ols("y ~ .", {**columns, "y": y}).to_sql()


def test_the_command_writes_the_sql_of_a_saved_model(tmp_path):
    fit = fastreg.ols("y ~ g", {"g": ["a\tb", "c\x1b", "c\x1b"], "y": [1.0, 2, 3]})
    fit.save(model := str(tmp_path / "model.json"))

    def run(*options):
        return CliRunner().invoke(app, ["sql", model, *options], catch_exceptions=False)

    assert run().stdout == fit.to_sql() + "\n"
    assert json.loads(run("--json", "--table", "t").stdout) == {"sql": fit.to_sql(table="t")}
    assert run("--out", str(tmp_path / "model.sql")).exit_code == 0
    assert (tmp_path / "model.sql").read_text() == fit.to_sql() + "\n"
    assert run("--out", model).exit_code != 0
