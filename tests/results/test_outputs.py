import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import D, frame
from scipy import sparse

import fastreg
from fastreg.errors import warn


@pytest.mark.parametrize("suffix", ["parquet", "csv", "csv.gz"])
def test_predict_to_keeps_order_and_rows(backend, blocks_of, tmp_path, suffix):
    data = frame(100).assign(id=range(100))
    fit = fastreg.ols("y ~ a + g", data)
    data.loc[[0, 57], "a"] = np.nan
    data.to_parquet(tmp_path / "in.parquet", row_group_size=30)
    blocks_of(8)
    out = tmp_path / f"out.{suffix}"
    assert fit.predict_to(tmp_path / "in.parquet", out, ["id", "g"], "prediction", threads=3) == 100
    written = pd.read_parquet(out) if suffix == "parquet" else pd.read_csv(out)
    assert list(written) == ["id", "g", "prediction", "lower", "upper"]
    assert (written[["id", "g"]] == data[["id", "g"]]).all(axis=None)
    assert_allclose(written.iloc[:, 2:], fit.predict_interval(data).to_pandas(), rtol=1e-14)
    assert written.prediction.isna().sum() == 2


def test_predict_to_with_no_rows(tmp_path):
    fit, data = fastreg.ols("y ~ a", frame()), frame()[:0]
    assert (
        fit.predict_to(data, tmp_path / "out.parquet", keep="firm") == len(fit.predict(data)) == 0
    )
    assert pq.read_schema(tmp_path / "out.parquet").names == ["firm", "prediction"]


def test_a_failure_leaves_the_earlier_output_whole(blocks_of, tmp_path):
    fit, out = fastreg.ols("y ~ x", D), tmp_path / "out.csv"
    out.write_text("earlier")
    blocks_of(2)

    def interrupted():
        yield from [D] * 20
        raise KeyboardInterrupt

    for data, error in (
        ({"x": [*range(50), np.inf]}, fastreg.DataError),
        (interrupted(), KeyboardInterrupt),
    ):
        with pytest.raises(error):
            fit.predict_to(data, out)
        assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]
        assert out.read_text() == "earlier"


def test_an_output_never_overwrites_an_input(tmp_path):
    frame().to_csv(path := tmp_path / "data.csv", index=False)
    (link := tmp_path / "link.csv").symlink_to(path)
    fit, before = fastreg.ols("y ~ a", path), path.read_bytes()
    other = fastreg.ols("y ~ a", frame())
    for write in (
        fit.save,
        fit.table_to,
        lambda out: other.predict_to(str(tmp_path / "d*.csv"), out),
    ):
        for out in (path, link):
            with pytest.raises(fastreg.FileError, match="one of the inputs"):
                write(out)
    assert path.read_bytes() == before


def test_guarding_text_warns_once_and_parquet_keeps_it(tmp_path, blocks_of):
    blocks_of(2)
    fit = fastreg.ols("y ~ x", D)
    data = {"x": range(6), "phone": ["+1 555", "a", "+44 20"] * 2, "code": ["-5", "+7", "'-1"] * 2}
    with pytest.warns(fastreg.FastregWarning, match="in 'phone' was.*Parquet") as caught:
        fit.predict_to(data, tmp_path / "out.csv", keep=["phone", "code"])
    assert len(caught) == 1
    assert pd.read_csv(tmp_path / "out.csv").code.tolist() == data["code"]
    fit.predict_to(data, tmp_path / "out.parquet", keep="phone")
    assert pq.read_table(tmp_path / "out.parquet")["phone"].to_pylist() == data["phone"]


@pytest.mark.parametrize("path", [None, 3, "a\0.csv", "a" * 300 + ".csv"], ids=range(4))
def test_an_output_that_cannot_be_named(path):
    fit = fastreg.ols("y ~ x", D)
    for write in (fit.save, fit.table_to, lambda out: fit.predict_to(D, out)):
        with pytest.raises(fastreg.FastregError, match="needs a path|too long"):
            write(path)


def test_bytes_that_are_not_text_need_parquet(tmp_path):
    data = pa.table({"x": [1], "id": [b"\xff"]})
    with pytest.raises(fastreg.OptionError, match="Parquet"):
        fastreg.ols("y ~ x", D).predict_to(data, tmp_path / "out.csv", keep="id")


def test_control_characters_never_reach_a_terminal(tmp_path):
    evil = "a\x1b[2J\x9b\u202e\u2066\x07"
    data = {"y": [1, 3, 2, 6, 4, 9], "x": range(6), "g": [evil, "b"] * 3, evil: [5, 1, 2, 8, 3, 3]}
    fits, fit = fastreg.ols("y ~ x", data, by="g"), fastreg.ols("y ~ . + I(2*x)", data)
    shown = [fit, fits, fits[evil], fits.score(data), fastreg.describe(data)]
    shown += [fastreg.moments(f"y ~ `{evil}`", data), fastreg.lasso("y ~ .", data, alpha=0.1)]
    (tmp_path / f"{evil}\n.csv").write_text("x\n1\n")
    for formula, given in [("y ~ x", tmp_path), (f"y ~ x {evil}", data), ("y ~ z", data)]:
        with pytest.raises(fastreg.FastregError) as caught:
            fastreg.ols(formula, given)
        assert ("\n" in str(caught.value)) == (evil in formula)
        shown.append(caught.value)
    with pytest.warns(fastreg.FastregWarning) as warned:
        warn(evil)
    texts = [text(item) for item in [*shown, warned[0].message] for text in (str, repr)]
    assert [text for text in texts if not text.replace("\n", "").isprintable()] == []


def test_text_stays_text(tmp_path):
    labels = ["=1+1", "@cmd", "-5", "<b>$x$\x1b[31m"]
    data = {"+y": [1, 2, 3, 4] * 2, "=g": labels * 2}
    fit = fastreg.ols("`+y` ~ `=g`", data)
    with pytest.warns(fastreg.FastregWarning, match="'=g'.*Parquet"):
        fit.predict_to(data, tmp_path / "out.csv", keep=["=g"])
    written = pd.read_csv(tmp_path / "out.csv")
    assert written["'=g"][:4].tolist() == ["'=1+1", "'@cmd", "-5", labels[3]]
    assert "\x1b" not in str(fit)
    assert "&lt;b&gt;" in fit._repr_html_()
    assert "$x$" not in fit._repr_html_()


def test_a_very_wide_fit_is_saved_and_asked_for_names(tmp_path):
    """Anything that goes with the square of the terms would take 90 GB."""
    rng, width = np.random.default_rng(0), 300_000
    matrix = sparse.random_array((50, width), density=1e-5, random_state=rng, format="csr")
    data = {"X": matrix, "price": rng.normal(size=50), "y": rng.normal(size=50)}
    fit = fastreg.lasso("y ~ X + price", data, alpha=0.1)
    fit.save(tmp_path / "m.json")
    assert_array_equal(fastreg.load(tmp_path / "m.json").predict(data), fit.predict(data))
    assert fit.vcov.shape == (width + 2, width + 2)
    assert np.isnan(fit.vcov[5, 7])
    for typed, meant in ("prize", "price"), ("x[123456]", "X[123456]"), ("X[123456", "X[123456]"):
        with pytest.raises(fastreg.TermError, match=re.escape(f"Did you mean {meant!r}")):
            fit[typed]


def test_describe_shows_a_sparse_row_by_its_entries():
    shown = str(fastreg.describe({"X": sparse.csr_array([[0, 2.5, 1], [0, 0, 0]])}))
    assert "{1: 2.5, 2: 1}" in shown


def test_load_takes_a_path():
    with pytest.raises(fastreg.OptionError, match="not NoneType"):
        fastreg.load(None)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:300], "damaged"),
        (lambda text: text.replace('"data": "', '"data": "A', 1), "damaged"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "version 3.*Upgrade"),
        (lambda text: "x,y\n1,2", "not a model"),
        (lambda text: "{}", "not a model"),
    ],
)
def test_bad_files(tmp_path, damage, message):
    fastreg.ols("y ~ x", D).save(path := tmp_path / "m.json")
    path.write_text(json.dumps(json.loads(text := path.read_text()), indent=2, sort_keys=True))
    assert_allclose(fastreg.load(path).coef, [0.9, 1.4])
    path.write_text(damage(text))
    with pytest.raises(fastreg.FileError, match=message):
        fastreg.load(path)


def test_describe(backend, blocks_of):
    data = frame(90).assign(
        when=pd.date_range("2024-01-01", periods=90), a=lambda d: d.a + 1e8, nested=[[1]] * 90
    )
    data.loc[:40, "b"], data.loc[30:50, "c"], data.loc[5, "g"] = np.nan, np.nan, None
    blocks_of(20)
    found = fastreg.describe(data)
    columns, numbers = found.table().to_pandas().set_index("column"), data.select_dtypes("number")
    assert found.shape == data.shape
    assert (found.head["y"].to_pylist(), found.tail["y"].to_pylist()) == (
        list(data.y[:5]),
        list(data.y[-5:]),
    )
    assert columns.missing.tolist() == data.isna().sum().tolist()
    assert columns.distinct["g"] == 3
    expected = numbers.describe().T[["mean", "std", "min", "max"]]
    assert_allclose(columns.loc[expected.index, expected.columns], expected, rtol=1e-9)
    correlations = (
        found.corr().to_pandas().set_index("column").loc[numbers.columns, numbers.columns]
    )
    assert_allclose(correlations, numbers.assign(a=data.a - 1e8).corr(), atol=1e-12)
    assert "2024-03-30" in str(found)
    assert fastreg.describe(data[:0]).shape == (0, data.shape[1])


def test_dates_can_be_typed_as_text():
    fit = fastreg.ols("y ~ t", {"t": np.arange(4).astype("datetime64[D]"), "y": [1, 3, 5, 7]})
    assert_allclose(fit.predict({"t": "1970-01-11"}), [21])
    assert_allclose(fit.predict({"t": ["1970-01-02T12:00", "1970-01-02T12:00+12:00"]}), [4, 3])
    with pytest.raises(fastreg.FastregError, match="date like"):
        fit.predict({"t": "soon"})


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize(
    "formula", ["y ~ log(income)", "log(income) ~ y", "y ~ C(floor(log(income)))"]
)
def test_a_model_scores_its_own_file(backend, either_path, tmp_path, formula, by):
    data = pd.DataFrame({"income": [1, 0, 2, 8, -3, 9, 0], "y": [1, 5, 2, 4, 4, 3, 0], "g": 1})
    data.to_parquet(path := tmp_path / "d.parquet")
    fit, good = fastreg.ols(formula, path, where="income > 0", by=by), data.income > 0
    assert_array_equal(np.isnan(fit.residuals(path)), ~good)
    assert_array_equal(np.isnan(fit.predict(path)), ~good & formula.startswith("y"))
    whole, chosen = fit.score(path), fit.score(path, where="income > 0")
    assert np.ravel([whole.n, whole.n_skipped, chosen.n, chosen.n_skipped]).tolist() == [4, 3, 4, 0]
    assert_allclose([whole.mse, chosen.mse], [fit.rss / 4] * 2)
    with pytest.raises(fastreg.DataError, match="'income' is infinite at row 1"):
        fit.score({"income": [np.inf], "y": 1, "g": 1})


def test_an_unknown_keyword_is_named():
    fit = fastreg.ols("y ~ x", D)
    for method in (fit.predict, fit.score, fit.predict_interval, fit.residuals):
        with pytest.raises(fastreg.OptionError, match="no keyword 'thread' .* mean 'threads'"):
            method(D, thread=1)


def test_an_unseen_held_out_level_is_not_a_gap(backend):
    data = {"g": list("aabbc"), "y": [1.0, 2, 3, 4, 5], "late": [0, 0, 0, 1, 1]}
    assert fastreg.ols("y ~ g", data, test="late == 1", missing="raise").test.n_skipped == 1
    data["y"][3] = np.nan
    with pytest.raises(fastreg.DataError, match="'y' has no value at row 4"):
        fastreg.ols("y ~ g", data, test="late == 1", missing="raise")
