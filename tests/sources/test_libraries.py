"""What pandas, Polars, DuckDB, Dask and Arrow each mean by their own types."""

import subprocess
import sys
import uuid
from decimal import Decimal

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from pyarrow import feather

import fastreg

STATES = ["well", "unused", "ill"]
HEALTH = pd.DataFrame(
    {
        "x": [0, 0, 0, 0, 1, 1, 1, 1],
        "state": pd.Categorical.from_codes([2, 0, 0, 0, 2, 2, 2, 0], STATES, ordered=True),
    }
)


def unmarked_enum():
    """As Polars wrote an Enum before it marked them as ordered."""
    table = pa.table(HEALTH.assign(state=HEALTH.state.cat.as_unordered()))
    field = table.field("state").with_metadata({"_PL_ENUM_VALUES2": "4;well6;unused3;ill"})
    return pa.table(table.columns, schema=pa.schema([table.field("x"), field]))


def written(write, path):
    write(path)
    return path


ORDERED = {
    "Dask from Parquet": lambda path: dd.read_parquet(written(HEALTH.to_parquet, path)),
    "Dask": lambda path: dd.from_pandas(HEALTH, 3),
    "DuckDB": lambda path: duckdb.from_arrow(pa.table(HEALTH)).project(
        "x, state::enum('well', 'unused', 'ill') as state"
    ),
    "dataset": lambda path: ds.dataset(written(HEALTH.to_parquet, path)),
    "Polars": lambda path: pl.from_pandas(HEALTH).cast({"state": pl.Enum(STATES)}),
    "LazyFrame": lambda path: ORDERED["Polars"](path).lazy(),
    "Polars' Parquet": lambda path: written(ORDERED["Polars"](path).write_parquet, path),
    "older Polars' table": lambda path: unmarked_enum(),
    "older Polars' Parquet": lambda path: written(
        lambda to: pq.write_table(unmarked_enum(), to), path
    ),
}


@pytest.mark.parametrize("make", ORDERED.values(), ids=ORDERED)
def test_a_declared_order_survives(tmp_path, make):
    data = make(tmp_path / "a.parquet")
    assert_allclose(fastreg.glm("state ~ x", data).coef, [-np.log(3), np.log(9)])
    assert fastreg.ols("x ~ state", data).names == ["Intercept", "state[ill]"]
    assert fastreg.ols("x ~ 1", data, where="state > 'unused'").coef == [0.75]


@pytest.mark.parametrize("read", [str, dd.read_parquet])
def test_parts_may_each_declare_some_of_the_order(tmp_path, read):
    for name, levels in [("a", ["low", "high"]), ("b", ["low", "medium", "high"])]:
        size = pd.Categorical(levels, levels, ordered=True)
        pd.DataFrame({"size": size, "y": 1.0}).to_parquet(tmp_path / f"{name}.parquet")
    names = fastreg.ols("y ~ size", read(tmp_path)).names
    assert names == ["Intercept", "size[medium]", "size[high]"]


def test_dask_is_asked_what_its_unknown_categories_hold(tmp_path):
    pd.DataFrame({"k": pd.Categorical([10, 2]), "y": [1, 2]}).to_parquet(tmp_path / "a.parquet")
    assert fastreg.ols("y ~ k", dd.read_parquet(tmp_path)).names == ["Intercept", "k[10]"]


MONTHS = pd.DataFrame(
    {
        "p": pd.PeriodIndex(["2024-01", "2024-02", None, "2024-03"], freq="M"),
        "y": [0, 31, 5, 60],
    }
)


def test_a_period_is_its_start_everywhere(tmp_path):
    MONTHS.to_parquet(parquet := tmp_path / "a.parquet")
    feather.write_feather(MONTHS, ipc := tmp_path / "a.feather")
    table = pa.table(MONTHS)
    for data in (MONTHS, parquet, ipc, table, table.to_batches(2), ds.dataset(parquet)):
        assert_allclose(fastreg.ols("y ~ p", data).coef, [-19723, 1])
        assert fastreg.ols("y ~ 1", data, where="p >= '2024-02-01'").n == 2
    assert_allclose(fastreg.ols("y ~ p", parquet).predict({"p": MONTHS.p[1]}), [31])
    # Until pandas has told Arrow of its type, a period is read as an integer.
    code = f"import fastreg; print(fastreg.ols('y ~ p', {str(parquet)!r}).coef[1])"
    assert float(subprocess.check_output([sys.executable, "-c", code])) == pytest.approx(1)


def test_periods_of_different_lengths_in_one_folder(tmp_path):
    for name, period in [("a", pd.Period("2024-01", "M")), ("b", pd.Period("2024-01-05", "D"))]:
        table = pa.table(pd.DataFrame({"p": [period], "y": period.start_time.day}))
        pq.write_table(table, tmp_path / f"{name}.parquet")
    code = f"import fastreg; print(fastreg.ols('y ~ p', {str(tmp_path)!r}).coef[1])"
    assert float(subprocess.check_output([sys.executable, "-c", code])) == pytest.approx(1)


def test_a_uuid_is_its_text_everywhere(backend, tmp_path):
    ids = [uuid.UUID(int=(2**120 + 171) * n) for n in (1, 2, 1)]
    keys = pa.array([None, *(u.bytes for u in ids)], pa.binary(16)).cast(pa.uuid())
    table = pa.table({"k": keys, "y": [0, 1, 5, 3]})
    pq.write_table(table, arrows := tmp_path / "arrow.parquet")
    query = duckdb.from_arrow(table)
    query.write_parquet(str(ducks := tmp_path / "duck.parquet"))
    first = fastreg.ols("y ~ 1", table, by="k")
    for data in (table, table.to_batches(3), arrows, ducks, query):
        fits = fastreg.ols("y ~ 1", data, by="k")
        assert list(fits) == [str(ids[0]), str(ids[1]), None]
        assert_allclose(first.predict(data), [0, 2, 5, 2])
        assert fastreg.ols("y ~ k", data, where=f"k != '{ids[1]}'").coef == [2]
        fits.predict_to(data, tmp_path / "out.csv", keep=["k"])
        assert str(ids[1]) in (tmp_path / "out.csv").read_text()


def test_series_must_share_their_index():
    x, y = pd.Series([0, 1, 2, 3]), pd.Series([1, 3, 2, 6])
    turned, fit = y[::-1], fastreg.ols("y ~ x", {"x": x, "y": y, "unused": y[::-1]})
    for call in (
        lambda: fastreg.ols("y ~ x", {"x": x, "y": turned}),
        lambda: fastreg.ols("y ~ X", {"X": x.to_frame(), "y": turned}),
        lambda: fastreg.ols("y ~ x", iter([{"x": x, "y": y}, {"x": x, "y": turned}])),
        lambda: fastreg.ols("x ~ y + z", {"x": x, "y": y, "z": x * y}).predict(
            {"y": turned, "z": x}
        ),
        lambda: fit.score({"x": x, "y": turned}),
        lambda: fastreg.metrics.regression(y, turned),
    ):
        with pytest.raises(fastreg.DataError, match="different pandas indexes"):
            call()
    assert_allclose(fastreg.ols("y ~ x", pd.DataFrame({"x": x, "y": turned})).coef, [0.9, 1.4])
    assert_allclose(fastreg.ols("y ~ x", {"x": x, "y": turned.to_numpy()}).coef, [5.1, -1.4])


@pytest.mark.parametrize("last", ["z", None])
def test_chunks_whose_dictionaries_together_outgrow_their_codes(backend, tmp_path, last):
    labels = [[f"{letter}{n:02}" for n in range(99)] + [last] for letter in "ab"]
    codes = pa.array(range(100), pa.int8())
    g = pa.chunked_array([pa.DictionaryArray.from_arrays(codes, part) for part in labels])
    table = pa.table({"g": g, "y": np.arange(200.0)})
    fits = fastreg.ols("y ~ 1", table, by="g")
    assert (len(fits), fits["b07"].coef[0], fits[last].coef[0]) == (199, 107, 149)
    fits.predict_to(table, tmp_path / "out.parquet", keep=["g"])
    assert pq.read_table(tmp_path / "out.parquet")["g"].to_pylist() == labels[0] + labels[1]


def test_polars_integers_of_128_bits():
    frame = pl.DataFrame({"id": pl.Series([10**30, 10**30 + 1], dtype=pl.Int128), "y": [1, 2]})
    assert list(fastreg.ols("y ~ 1", frame, by="id")) == [10**30, 10**30 + 1]


def test_an_older_polars_is_refused_by_name(monkeypatch):
    frame = pl.DataFrame({"y": [1, 2]})
    monkeypatch.setattr(pl, "__version__", "1.33.1")
    assert fastreg.ols("y ~ 1", frame).n == 2
    with pytest.raises(fastreg.SchemaError, match="Polars 1.34 or later, and this is 1.33.1"):
        fastreg.ols("y ~ 1", frame.lazy())
    monkeypatch.setattr(pl, "__version__", "1.9.0")
    with pytest.raises(fastreg.SchemaError, match="or later, and this is 1.9.0"):
        fastreg.ols("y ~ 1", frame)
    assert fastreg.ols("y ~ 1", frame.to_arrow()).n == 2


LOADS = []


def load_part(number):
    LOADS.append(number)
    x = np.arange(20.0) + number
    return pd.DataFrame({"k": np.arange(20), "x": x, "y": 2 * x})


def lazy_frame():
    LOADS.clear()
    empty = pd.DataFrame({"k": 0, "x": 0.0, "y": 0.0}, range(0))
    return dd.from_map(load_part, range(16), meta=empty)


@pytest.mark.parametrize("cov", ["classical", "hc1"])
@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame,
        lambda frame: frame.shuffle("k"),
        lambda frame: frame.shuffle("k", shuffle_method="tasks"),
        lambda frame: frame.assign(x=frame.x - frame.x.mean()),
        lambda frame: frame.merge(frame.groupby("k").y.sum().to_frame("z").reset_index(), on="k"),
    ],
)
def test_each_dask_partition_is_loaded_once(change, cov):
    fit = fastreg.ols("y ~ x", change(lazy_frame()), cov=cov, threads=2)
    assert (fit.n, fit.coef[1]) == (320, pytest.approx(2))
    assert sorted(LOADS) == list(range(16))


def test_a_dask_frame_joined_to_a_small_table_still_streams():
    small = dd.from_pandas(pd.DataFrame({"k": np.arange(20), "z": np.inf}), 1)
    with pytest.raises(fastreg.DataError, match="infinite"):
        fastreg.ols("y ~ x + z", lazy_frame().merge(small, on="k"), threads=1)
    assert len(LOADS) < 8


def test_a_dask_frame_with_a_decimal_that_has_no_whole_digits(tmp_path):
    shares = [Decimal(f"0.{k}0") for k in (1, 3, 2, 6)]
    pd.DataFrame({"p": shares, "x": range(4), "y": [1, 3, 2, 6]}).to_parquet(tmp_path / "d.parquet")
    frame = dd.read_parquet(tmp_path / "d.parquet", dtype_backend="pyarrow")
    assert fastreg.ols("y ~ x", frame).coef == pytest.approx([0.9, 1.4])
    assert fastreg.ols("y ~ p - 1", frame).coef == pytest.approx([10])
