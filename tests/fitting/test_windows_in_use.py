"""Windows from files and to files, their tables and plots, the command, and what is refused."""

import json
import tracemalloc
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from pyarrow import csv
from typer.testing import CliRunner

import fastreg
from fastreg import DataError, FileError, FormulaError, LimitError, OptionError, SchemaError
from fastreg.cli import app

BY_DAY = {"order": "day", "by": "stock"}


def prices(days=60, stocks=("007", "b", "c")):
    """Two rows for each stock and day, in order of day."""
    count, random = 2 * days * len(stocks), np.random.default_rng(0)
    x = random.normal(size=count)
    dates = np.arange(19000, 19000 + days).astype("M8[D]").repeat(2 * len(stocks))
    y = pa.array(x + random.normal(size=count), mask=random.random(count) < 0.05)
    return pa.table({"day": dates, "stock": list(stocks) * 2 * days, "x": x, "y": y})


def saved(table, path):
    if path.suffix == ".csv":
        csv.write_csv(table, path)
    else:
        pq.write_table(table, path, row_group_size=50)
    return path


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("key", ["day", "stock"])
@pytest.mark.parametrize("window", [20, "10d", None])
def test_a_file_is_written_as_its_table_would_be(backend, blocks_of, tmp_path, suffix, key, window):
    table = prices().sort_by(key)
    options = {"window": window, "min_rows": 5, "stats": ["se", "forecast"], **BY_DAY}
    wanted = fastreg.rolling("y ~ x", table, **options).table()
    blocks_of(11)
    path, out = saved(table, tmp_path / f"in.{suffix}"), tmp_path / "out.parquet"
    assert fastreg.rolling("y ~ x", path, out=out, **options) == len(table)
    found = pq.read_table(out)
    assert found.column_names == [
        "stock", "day", "n", "Intercept", "x", "Intercept_se", "x_se", "forecast"
    ]  # fmt: skip
    for name in ("stock", "n"):
        assert found[name].to_pylist() == wanted[name].to_pylist()
    assert found["day"].cast(pa.date32()) == table["day"]
    for name in found.column_names[3:]:
        assert found[name].null_count == wanted[name].null_count > 0
        assert_allclose(found[name], wanted[name], 1e-9)


@pytest.mark.parametrize(("window", "is_by_time"), [(50, True), ("50i", False), (None, True)])
def test_memory_does_not_grow_with_the_rows(blocks_of, tmp_path, window, is_by_time):
    def peak(rows):
        t, path = np.arange(rows), tmp_path / "in.parquet"
        data = {"g": t % 10 if is_by_time else t * 10 // rows, "t": t // 20, "y": t % 7}
        pq.write_table(pa.table(data), path, row_group_size=10_000)
        options = {"window": window, "order": "t", "by": "g", "threads": 1}
        tracemalloc.start()
        try:
            fastreg.rolling("y ~ 1", path, out=tmp_path / "out.csv", **options)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    blocks_of(10_000)
    peak(50_000)
    assert peak(600_000) < 1.2 * peak(150_000)


@pytest.mark.parametrize("rows", [1, 1000])
def test_a_file_out_of_order_is_an_error_that_names_the_row(backend, blocks_of, tmp_path, rows):
    order = np.arange(360)
    order[[201, 207, 300, 306]] = 207, 201, 306, 300
    path = saved(prices().take(order), tmp_path / "in.parquet")
    blocks_of(rows)
    with pytest.raises(
        DataError, match=r"'day' at row 208 \(index 207\) of .*in.parquet goes back"
    ):
        fastreg.rolling("y ~ x", path, window=5, out=tmp_path / "out.csv", **BY_DAY)
    assert [file.name for file in tmp_path.iterdir()] == ["in.parquet"]


def test_a_time_that_comes_back_late_is_never_left_out_of_its_window(blocks_of, tmp_path):
    table = pa.table({"g": [0, *[1] * 40, 0], "t": [0, *range(40), 0], "y": np.arange(42.0)})
    path, options = saved(table, tmp_path / "in.parquet"), {"window": "3i", "order": "t", "by": "g"}
    blocks_of(2)
    assert fastreg.rolling("y ~ 1", path, **options).coef[[0, -1], 0].tolist() == [20.5, 20.5]
    with pytest.raises(DataError, match="row 42 .* repeats a time"):
        fastreg.rolling("y ~ 1", path, out=tmp_path / "out.csv", **options)


def test_a_row_with_no_time_is_in_no_window(backend):
    data = {"t": [1, None, 2, 3], "y": [1.0, 100, 3, 5]}
    found = fastreg.rolling("y ~ 1", data, window=2, order="t", stats="forecast")
    assert_allclose(found.coef[:, 0], [np.nan, np.nan, 2, 4])
    assert_allclose(found.forecast, [np.nan, np.nan, np.nan, 2])
    assert found.n.tolist() == [1, 0, 2, 2]
    with pytest.raises(DataError, match="'t' has no value at row 2"):
        fastreg.rolling("y ~ 1", data, order="t", missing="raise")


def test_a_null_term_is_not_forecast_from_the_bytes_under_it(backend):
    data = {"x": pa.array([0, 1, 2, 3], mask=np.arange(4) == 3), "y": [1.0, 3, 2, 6]}
    assert_allclose(fastreg.rolling("y ~ x", data, stats="forecast").forecast[2:], [5, np.nan])


def test_the_order_is_left_out_of_a_dot_and_names_never_clash():
    data = {"t": [0, 1, 2, 3], "n": [1.0, 0, 4, 2], "y": [1.0, 3, 2, 6]}
    assert fastreg.rolling("y ~ .", data, order="t").names == ["Intercept", "n"]
    table = fastreg.rolling("y ~ t + n", data, order="t").table()
    assert table.column_names == ["t", "n", "Intercept", "t_coef", "n_coef"]


@pytest.mark.parametrize(
    ("first", "later"), [("M8[D]", "M8[ns]"), ("M8[us]", "M8[D]"), ("i4", "f8")]
)
def test_later_pieces_may_hold_the_order_in_another_type(blocks_of, first, later):
    days = np.arange(4) if first == "i4" else np.arange(4).astype("M8[D]")
    pieces = [
        {"t": days[:2].astype(first), "y": [1, 3]},
        {"t": days[2:].astype(later), "y": [2, 6]},
    ]
    options = {"order": "t", "window": "2i" if first == "i4" else "2d", "keep": []}
    blocks_of(2)
    assert_allclose(fastreg.rolling("y ~ 1", pieces, **options).coef[:, 0], [1, 2, 2.5, 4])
    if later != "M8[D]":
        pieces[1]["t"][1] += 0.5 if first == "i4" else np.timedelta64(1, "h")
        with pytest.raises(DataError, match="cannot hold its value at row 4"):
            fastreg.rolling("y ~ 1", pieces, **options)


def test_a_timedelta_is_a_span():
    counts = [
        fastreg.rolling("y ~ x", prices(), window=window, **BY_DAY).n.tolist()
        for window in ("3d", timedelta(3), timedelta(hours=49))
    ]
    assert counts[0] == counts[1] == counts[2] and max(counts[0]) == 6


@pytest.mark.parametrize(
    ("formula", "options", "error", "message"),
    [
        ("y ~ x + stock", {}, FormulaError, "'stock' would be coded as categories"),
        ("y + x ~ 1", {}, FormulaError, "one target"),
        ("y ~ x | stock", {}, FormulaError, "absorb|\\|"),
        (["y ~ x"], {}, FormulaError, "not list"),
        ("y ~ x", {"client": object()}, OptionError, "no client="),
        ("y ~ x", {"test": 0.2}, OptionError, "no test="),
        ("y ~ x", {"cov": "hc1"}, OptionError, "no cov="),
        ("y ~ x", {"min_periods": 3}, OptionError, "Did you mean 'min_rows'"),
        ("y ~ x", {"window": 0}, OptionError, "above 0"),
        ("y ~ x", {"window": 2.5}, OptionError, "count of rows"),
        ("y ~ x", {"window": "0d", **BY_DAY}, OptionError, "above 0"),
        ("y ~ x", {"window": "3 days", **BY_DAY}, OptionError, "such as"),
        ("y ~ x", {"window": "3d"}, OptionError, "order= must name"),
        ("y ~ x", {"window": "3d", "order": "x"}, SchemaError, "does not suit"),
        ("y ~ x", {"window": 5, "min_rows": 6}, OptionError, "never"),
        ("y ~ x", {"window": "3d", "half_life": 2, **BY_DAY}, OptionError, "must be a span too"),
        ("y ~ x", {"half_life": "1mo", **BY_DAY}, OptionError, "in days"),
        ("y ~ x", {"half_life": -1}, OptionError, "above 0"),
        ("y ~ x", {"order": "stock"}, SchemaError, "numbers or times"),
        ("y ~ x", {"stats": "p"}, OptionError, "'se', 'r2', 'forecast'"),
        ("y ~ x", {"keep": "sock"}, SchemaError, "Did you mean 'stock'"),
        ("y ~ x", {"out": "betas.txt"}, OptionError, "format"),
        ("y ~ x", {"where": "x > 99"}, DataError, "no usable rows"),
        ("y ~ log(x)", {}, DataError, r"log\(x\) is nan at row 2 "),
        ("y ~ x", {"weights": "x"}, DataError, "negative weight"),
        ("y ~ I(x*1e200)", {}, DataError, "too large to square"),
        ("y ~ I(x*1e-200)", {}, DataError, "too small to square"),
    ],
)
def test_what_has_no_meaning_is_refused(formula, options, error, message):
    with pytest.raises(error, match=message):
        fastreg.rolling(formula, prices(), **options)


def test_windows_that_would_not_fit_in_memory_are_refused(blocks_of):
    blocks_of(10_000)
    pieces = ({"y": np.ones(10_000)} for _ in range(50))
    with pytest.raises(LimitError, match="shorter window"):
        fastreg.rolling("y ~ 1", pieces, window=10**6, memory="20MB")


def test_an_input_is_not_overwritten(tmp_path):
    path = saved(prices(), tmp_path / "in.parquet")
    with pytest.raises(FileError, match="one of the inputs"):
        fastreg.rolling("y ~ x", path, out=path)


def test_a_gpu_refuses_more_predictors_than_a_thread_can_hold(cupy):
    with pytest.raises(LimitError, match="up to 30"):
        fastreg.rolling("y ~ X", {"X": np.eye(31), "y": np.ones(31)})


def test_a_statistic_that_was_not_asked_for_says_how_to_get_it():
    found = fastreg.rolling("y ~ x", prices(), window=20, min_rows=9, **BY_DAY)
    assert not hasattr(found, "se") and "360 rows in 3 groups" in str(found)
    with pytest.raises(OptionError, match=r"stats=\['r2'\]"):
        _ = found.r2


def test_the_plot_has_each_groups_path_in_order_and_its_band():
    pytest.importorskip("matplotlib")
    table = prices().take(np.random.default_rng(0).permutation(360))
    found = fastreg.rolling("y ~ x", table, window="20d", min_rows=30, stats="se", **BY_DAY)
    (axes,) = found.plot("b", terms="x").axes
    mine = found.table().filter(pa.compute.field("stock") == "b").sort_by("day")
    assert_allclose(axes.lines[1].get_xydata().T, [mine["day"].cast(pa.int32()), mine["x"]])
    rows = table.filter(pa.compute.field("stock") == "b").sort_by("day")[-40:]
    band = axes.collections[0].get_paths()[-1].vertices
    last = band[band[:, 0] == 19059, 1]
    bounds = fastreg.ols("y ~ x", rows).conf_int().to_pylist()[1]
    assert_allclose([last.min(), last.max()], [bounds["lower"], bounds["upper"]])
    assert [text.get_text() for text in found.plot().axes[0].get_legend().texts] == [
        *dict.fromkeys(table["stock"].to_pylist())
    ]
    with pytest.raises(OptionError, match="no group 'z'"):
        found.plot("z")


def test_the_command(tmp_path):
    path, out = saved(prices(), tmp_path / "in.csv"), tmp_path / "out.parquet"
    wanted = fastreg.rolling("y ~ x", path, window="9d", half_life="3d", stats="r2", **BY_DAY)

    def run(*options):
        given = ["--window", "9d", "--half-life", "3d", "--order", "day", "--by", "stock"]
        return CliRunner().invoke(app, ["rolling", "y ~ x", str(path), *given, *map(str, options)])

    assert "half-life of 3d" in run().stdout
    printed = json.loads(run("--json", "--stats", "r2,se").stdout)
    assert_allclose(np.array(printed["r2"], float), wanted.r2)
    assert "Wrote 360 rows" in run("--out", out, "--keep", "y").stdout
    assert pq.read_table(out).column_names == ["y", "n", "Intercept", "x"]
    assert_allclose(pq.read_table(out)["x"], wanted.coef[:, 1])
    refused = run("--scheduler", "unused")
    assert refused.exit_code == 1 and "no --scheduler" in refused.stderr


def test_folders_come_in_the_order_of_their_numbers(tmp_path):
    random, day = np.random.default_rng(0), np.arange(120)
    table = pa.table(
        {"day": day, "month": day // 10 + 1, "x": random.random(120), "y": random.random(120)}
    )
    pq.write_to_dataset(table, tmp_path, partition_cols=["month"])
    fits = (fastreg.rolling("y ~ x", data, window=15, order="day") for data in (tmp_path, table))
    assert_allclose(*(fit.coef for fit in fits), 1e-9)
