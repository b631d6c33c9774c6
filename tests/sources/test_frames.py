"""Arrays, frames, queries and iterables."""

import io
import tracemalloc
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from saving import ROWS, assert_fits, assert_says, refusal, sample

import fastreg

CLEAN = sample()
GAPS = {
    "y": CLEAN["y"],
    "x": [None if i % 17 == 3 else x for i, x in enumerate(CLEAN["x"])],
    "g": [None if i % 23 == 5 else g for i, g in enumerate(CLEAN["g"])],
}
D = {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]}
ORDER = ["west", "unused", "east", "north"]
IN_ORDER = ["Intercept", "x", "g[east]", "g[north]"]


@pytest.fixture(autouse=True)
def _several_blocks(blocks_of):
    blocks_of(700)


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.fixture
def pl():
    return pytest.importorskip("polars")


def check_round_trip(make, tmp_path):
    """A fit, and a copy of the columns beside its predictions."""
    fit = fastreg.ols("y ~ x + g", make())
    assert_fits(fit, GAPS)
    for name in ("out.csv", "out.parquet"):
        assert fit.predict_to(make(), tmp_path / name, keep=["g"]) == ROWS
    out = pq.read_table(tmp_path / "out.parquet")
    assert out["g"].to_pylist() == GAPS["g"]
    np.testing.assert_allclose(out["prediction"].to_numpy(), fit.predict(GAPS))


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", ">f8", "g", "i1", "u1", ">i2", "u4", "i8", "u8", "O"]
)
def test_every_numpy_type(backend, dtype):
    data = {name: np.array(values, dtype) for name, values in D.items()}
    np.testing.assert_allclose(fastreg.ols("y ~ x", data).coef, [0.9, 1.4])


def unaligned(x):
    copy = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[:] = x
    return copy


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "layout",
    [
        np.ascontiguousarray,
        np.asfortranarray,
        lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
        lambda x: np.repeat(np.repeat(x, 2, 0), 3, 1)[::2, ::3],
        lambda x: x.astype(">f8"),
        unaligned,
        np.matrix,
        np.ma.masked_invalid,
        lambda x: pa.FixedSizeListArray.from_arrays(pa.array(x.ravel()), 2),
        lambda x: x.tolist(),
    ],
)
def test_layouts(backend, layout):
    x = np.column_stack([CLEAN["x"], np.arange(ROWS) % 7])
    given = layout(x)
    if isinstance(given, np.ndarray):
        given.flags.writeable = False
    fit = fastreg.ols("y ~ X", {"X": given, "y": CLEAN["y"]})
    assert_fits(fit, {"y": CLEAN["y"], "X[0]": x[:, 0], "X[1]": x[:, 1]})


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", ">f8", "i2"])
def test_arrays_are_not_copied_whole(dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 99, (200_000, 8)).astype(dtype)
    data = {"X": x[:, 1:], "y": x[:, 0]}
    fastreg.ols("y ~ X", data)
    tracemalloc.start()
    fastreg.ols("y ~ X", data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


def test_masked_values_are_gaps(backend):
    x = np.ma.array(
        [[0, 9], [1, 9], [5, 9], [2, 9], [3, 9]], mask=[[0, 1], [0, 0], [1, 0], [0, 0], [0, 0]]
    )
    y = np.array([1, 3, 99, 2, 6])
    g = np.ma.array(list("aabbb"), mask=x.mask[:, 0])
    t = np.ma.array(x.data[:, 0].astype("M8[D]"), mask=x.mask[:, 0])
    for formula, data in [("y ~ x", {"x": x[:, 0]}), ("y ~ X[0]", {"X": x}), ("y ~ t", {"t": t})]:
        np.testing.assert_allclose(fastreg.ols(formula, {**data, "y": y}).coef, [0.9, 1.4])
    np.testing.assert_allclose(fastreg.ols("y ~ g", {"g": g, "y": y}).coef, [2, 2])


@pytest.mark.parametrize(
    "dtype", ["M8[D]", "M8[h]", "M8[ns]", ">M8[s]", "m8[D]", "m8[ms]", "M8[10s]"]
)
def test_numpy_times_count_in_days(backend, dtype):
    days = np.array([0, 1, "NaT", 2, 3], dtype.lstrip(">")[0] + "8[D]").astype(dtype)
    fit = fastreg.ols("y ~ t", {"t": days, "y": [1, 3, 99, 2, 6]})
    np.testing.assert_allclose(fit.coef, [0.9, 1.4])


def test_numpy_times_as_levels():
    days = np.array(["2024-01-01", "2024-01-02"] * 2, "M8[ns]")
    assert "2024-01-02" in fastreg.ols("y ~ C(t)", {"t": days, "y": D["y"]}).names[1]


@pytest.mark.parametrize("dtype", ["U", "O", "T"])
def test_numpy_text(dtype):
    assert_fits(fastreg.ols("y ~ .", {**CLEAN, "g": np.array(CLEAN["g"], dtype)}), CLEAN)


def test_lists_records_and_scalars():
    fit = fastreg.ols("y ~ .", {**GAPS, "g": [label or np.nan for label in GAPS["g"]]})
    assert_fits(fit, GAPS)
    assert_fits(fastreg.ols("y ~ .", np.rec.fromarrays(CLEAN.values(), names=list(CLEAN))), CLEAN)
    expected = fit.predict({"x": [1, 2], "g": ["west", "west"]})
    np.testing.assert_allclose(fit.predict({"x": (1, Decimal(2)), "g": "west"}), expected)
    np.testing.assert_allclose(fit.predict({"x": 1, "g": "west"}), expected[:1])
    rows = [{"x": 1, "g": None}, {"x": None, "g": "west"}, {"x": 2, "g": "west"}]
    np.testing.assert_allclose(fit.predict(rows), [np.nan, np.nan, expected[1]])


def test_what_cannot_be_used():
    assert_says(refusal("y ~ x", {"x": [1, 2], "y": [1, 2, 3]}), "'x' has 2 rows", "'y' has 3")
    assert_says(refusal("y ~ x", {"x": [1], "y": [1, 2, 3]}), "'x' has 1 row", "'y' has 3")
    for x in (
        np.zeros(4, complex),
        np.zeros((4, 1, 1)),
        [1, "a", 2, 3],
        [[1], [2, 3], [], []],
        object(),
    ):
        assert_says(refusal("y ~ x", {**D, "x": x}), "'x'")
        assert fastreg.ols("y ~ 1", {**D, "x": x}).n == 4
    for data in (np.zeros((4, 2)), None, 5, io.StringIO("x,y"), [1, 2], pa.chunked_array([[1]])):
        assert_says(
            refusal("y ~ x", data),
            "table" if isinstance(data, list | pa.ChunkedArray) else "as data",
        )
    assert_says(refusal("y ~ x", []), "no rows")
    assert_says(refusal("y ~ x", pa.table([[1], [2], [3]], ["y", "x", "x"])), "2 columns named 'x'")


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ("float64", object),
        ("Float64", "string[python]"),
        ("float64[pyarrow]", "string[pyarrow]"),
        (object, "str"),
        ("Sparse[float64]", "category"),
    ],
)
def test_pandas_types(pd, tmp_path, backend, numbers, text):
    frame = pd.DataFrame(GAPS, index=np.arange(ROWS)[::-1])
    frame = frame.assign(x=frame.x.astype(numbers), g=frame.g.astype(text).where(frame.g.notna()))
    frame["unused"] = [object()] * ROWS
    check_round_trip(lambda: frame, tmp_path)


def test_pandas_nullable_integers_and_booleans(pd):
    frame = pd.DataFrame({"x": [0, 1, None, 2, 3], "y": [1, 3, 9, 2, 6]}, dtype="Int32")
    frame["b"] = frame.x > 1
    np.testing.assert_allclose(fastreg.ols("y ~ x", frame).coef, [0.9, 1.4])
    np.testing.assert_allclose(fastreg.ols("y ~ b", frame).coef, [2, 2])
    np.testing.assert_allclose(
        fastreg.ols("y ~ X", {"X": frame[["x"]], "y": frame.y}).coef, [0.9, 1.4]
    )


def test_pandas_categories(pd):
    frame = pd.DataFrame({**CLEAN, "g": pd.Categorical(CLEAN["g"], ORDER, ordered=True)})
    assert fastreg.ols("y ~ .", frame).names == IN_ORDER
    assert_fits(fastreg.ols("y ~ .", frame.assign(g=frame.g.cat.as_unordered())), CLEAN)
    small = pd.DataFrame(
        {"y": D["y"], "bin": pd.cut(D["x"], [-1, 1, 10]), "k": pd.Categorical([5, 5, 10, 10])}
    )
    for name, level in [("bin", "(1, 10]"), ("k", "10")]:
        fit = fastreg.ols(f"y ~ {name}", small)
        assert fit.names[1] == f"{name}[{level}]"
        np.testing.assert_allclose(fit.predict(small), [2, 2, 4, 4])


def test_pandas_times_index_and_rows(pd):
    days = pd.date_range("1970-01-01", periods=4, name="day")
    frame = pd.DataFrame({**D, "zoned": days.tz_localize("UTC").tz_convert("Asia/Tokyo")}, days)
    frame["period"], frame["span"] = days.to_period("D"), days - days[0]
    for name in ("day", "zoned", "period", "span"):
        np.testing.assert_allclose(fastreg.ols(f"y ~ {name}", frame).coef, [0.9, 1.4])
    fit = fastreg.ols("y ~ .", frame[["x", "y"]])
    assert fit.names == ["Intercept", "x"]
    np.testing.assert_allclose(fit.predict(frame.iloc[1]), [2.3])
    numbered = pd.DataFrame(np.column_stack(list(D.values())))
    np.testing.assert_allclose(fastreg.ols("`1` ~ `0`", numbered).coef, [0.9, 1.4])


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("text", ["String", "Categorical", "Enum"])
def test_polars(pl, tmp_path, backend, text, lazy):
    kind = pl.Enum(sorted(ORDER)) if text == "Enum" else getattr(pl, text)
    frame = pl.DataFrame(GAPS).with_columns(pl.col("g").cast(kind), unused=pl.lit([[1]]))
    frame = pl.concat([frame[:1000], frame[1000:]], rechunk=False)
    check_round_trip(frame.lazy if lazy else lambda: frame, tmp_path)


def test_polars_order_and_types(pl, tmp_path):
    frame = pl.DataFrame(CLEAN).with_columns(pl.col("g").cast(pl.Enum(ORDER)))
    frame.write_ipc(tmp_path / "a.arrow")
    for data in (frame, frame.lazy(), frame.iter_slices(999), tmp_path / "a.arrow"):
        assert fastreg.ols("y ~ .", data).names == IN_ORDER
    small = pl.DataFrame(D)
    for kind in (pl.Date, pl.Decimal(9, 2), pl.UInt8):
        fit = fastreg.ols("y ~ x", small.with_columns(pl.col("x").cast(kind)))
        np.testing.assert_allclose(fit.coef, [0.9, 1.4])
    objects = small.with_columns(x=pl.Series(D["x"], dtype=pl.Object))
    np.testing.assert_allclose(fastreg.ols("y ~ x", objects).coef, [0.9, 1.4])
    fit = fastreg.ols("y ~ X", {"X": small.select("x"), "y": small["y"]})
    np.testing.assert_allclose(fit.coef, [0.9, 1.4])


def test_queries_compute_only_the_columns_used(pl, tmp_path, backend):
    duckdb = pytest.importorskip("duckdb")
    connection = duckdb.connect()
    connection.register("t", pa.table(GAPS))
    query = "select y, x, g::enum('east', 'north', 'west') as g, (g || '!')::int as bad from t"
    check_round_trip(lambda: connection.sql(query), tmp_path)
    assert_fits(fastreg.ols("y ~ .", connection.sql("from t"), cov="hc1"), GAPS)
    lazy = pl.LazyFrame(GAPS).with_columns(bad=pl.col("g").cast(pl.Int64))
    assert_fits(fastreg.ols("y ~ x + g", lazy), GAPS)


def test_a_failed_fit_leaves_the_connection_free():
    connection = pytest.importorskip("duckdb").connect()
    query = connection.sql(
        "select i as y, if(i = 5, 'inf'::double, i) as x from range(9000000) t(i)"
    )
    with pytest.raises(fastreg.FastregError, match="infinite") as held:
        fastreg.ols("y ~ x", query)
    assert connection.sql("select 7").fetchall() == [(7,)], held


class Exporter:
    def __arrow_c_stream__(self, requested_schema=None):
        return pa.table(GAPS).to_reader(400).__arrow_c_stream__(requested_schema)


def arrow_objects():
    import pyarrow.dataset as ds

    table = pa.table(GAPS)
    pieces = [pa.table({**table[a:b].to_pydict()}) for a, b in [(0, 5), (5, 1001), (1001, ROWS)]]
    coded = [piece.set_column(2, "g", piece["g"].dictionary_encode()) for piece in pieces]
    return {
        "table": lambda: table,
        "sliced": lambda: pa.concat_tables([table[:3], table]).combine_chunks()[3:],
        "chunked dictionaries": lambda: pa.concat_tables(coded),
        "views": lambda: table.set_column(2, "g", table["g"].cast(pa.string_view())),
        "batch": lambda: table.to_batches()[0],
        "reader": lambda: table.to_reader(999),
        "batches": lambda: table.to_batches(999),
        "dataset": lambda: ds.dataset(pieces),
        "scanner": lambda: ds.dataset(table).scanner(),
        "stream": Exporter,
        "columns": lambda: dict(zip(table.column_names, table.columns, strict=True)),
    }


@pytest.mark.parametrize("name", arrow_objects())
def test_arrow_objects(tmp_path, backend, name):
    check_round_trip(arrow_objects()[name], tmp_path)


def test_an_empty_stream_gives_no_predictions():
    empty = pa.RecordBatchReader.from_batches(pa.table(D).schema, [])
    assert fastreg.ols("y ~ x", D).predict(empty).shape == (0,)


@pytest.mark.parametrize("cov", ["classical", "hc1"])
@pytest.mark.parametrize("wrap", [dict, pa.table])
def test_a_generator_may_reuse_its_buffer(backend, wrap, cov):
    x = [None] * 200 + CLEAN["x"][200:]

    def pieces():
        buffer = np.empty((2, 100))
        for at in range(0, ROWS, 100):
            buffer[:] = np.array([CLEAN["y"][at : at + 100], x[at : at + 100]], float)
            yield wrap({"y": buffer[0], "x": buffer[1]})

    assert_fits(fastreg.ols("y ~ x", pieces(), cov=cov), {"y": CLEAN["y"], "x": x})


def test_pieces_whose_types_are_guessed_one_by_one(pd, backend):
    g = [None if i < 200 or 500 <= i < 600 else g for i, g in enumerate(CLEAN["g"])]
    columns = {"y": CLEAN["y"], "x": [1] * 300 + CLEAN["x"][300:], "g": g}
    text = pd.DataFrame(columns, dtype=object).to_csv(index=False)
    assert_fits(fastreg.ols("y ~ .", pd.read_csv(io.StringIO(text), chunksize=100)), columns)


def test_pieces_of_different_kinds(pd, backend):
    pieces = [
        {},
        pd.DataFrame(),
        {"x": [], "y": []},
        {"x": [None], "y": [1]},
        {"x": [0], "y": [None]},
    ]
    pieces += [{"x": [0], "y": [1]}, pd.DataFrame({"y": [3.0], "x": [1], "z": 0}), pa.table(D)[2:]]
    fit = fastreg.ols("y ~ x", pieces)
    np.testing.assert_allclose([*fit.coef, fit.n_dropped], [0.9, 1.4, 2])


def test_blocks_that_meet_levels_in_another_order(backend):
    blocks = [{"g": ["b", "c"], "y": [2, 3]}, {"g": ["a", "b"], "y": [1, 2]}]
    for pieces in (blocks, blocks[::-1]):
        np.testing.assert_allclose(fastreg.ols("y ~ g", iter(pieces)).coef, [1, 1, 2])


def test_pieces_that_disagree():
    assert_says(refusal("y ~ x", [D, {"y": [1]}]), "Piece 2", "no column 'x'")
    assert_says(refusal("y ~ x", [D, {"y": [1], "x": [date(2024, 1, 1)]}]), "piece 2", "'x'")
    assert_says(refusal("y ~ x", [D, {"y": [1, 2], "x": [1, np.inf]}]), "row 6", "'x'")


def test_a_piece_is_not_excused_by_an_earlier_one_of_gaps():
    kinds = ["a", "b"], np.full(2, np.nan), np.ones(2)
    pieces = [{"y": np.ones(2), "g": g} for g in kinds]
    assert_says(refusal("y ~ g", pieces), "piece 3", "'g'")


def test_a_kept_column_that_starts_with_gaps(tmp_path):
    pieces = [{"x": [0], "g": [None]}, {"x": [1], "g": ["a"]}, {"x": [2], "g": [np.nan]}]
    fastreg.ols("y ~ x", D).predict_to(iter(pieces), tmp_path / "out.parquet", keep=["g"])
    assert pq.read_table(tmp_path / "out.parquet")["g"].to_pylist() == [None, "a", None]
