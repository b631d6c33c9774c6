"""Parquet files of every type and writer agree with reading them whole."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from saving import ROWS, assert_fits, assert_says, refusal, sample

import fastreg
from fastreg.sources import Request, Uses, reading

CLEAN = sample()
DAY = timedelta(days=1)


def as_number(value):
    if isinstance(value, datetime):
        return (value.replace(tzinfo=None) - datetime(1970, 1, 1)) / DAY
    if isinstance(value, date):
        return (value - date(1970, 1, 1)).days
    if isinstance(value, time):
        return as_number(datetime.combine(date(1970, 1, 1), value))
    return (
        value / DAY if isinstance(value, timedelta) else np.nan if value is None else float(value)
    )


def whole_column(column):
    """As floats, or None for a column that holds no numbers."""
    kind = column.type
    if pa.types.is_timestamp(kind):  # Some lie outside the years that Python has.
        ticks = column.cast(pa.int64()).to_numpy().astype(float)
        return ticks / {"ms": 864e5, "us": 864e8, "ns": 864e11}[kind.unit]
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return np.array([as_number(value) for value in column.to_pylist()])
    return None


def test_public_files_agree_with_reading_them_whole(shared, backend, blocks_of):
    blocks_of(997)
    paths, checked = sorted((shared / "parquet").glob("*.parquet")), 0
    for path in paths:
        table = pq.read_table(path, coerce_int96_timestamp_unit="us")
        for name in table.column_names[:16] if backend == "cuda" else table.column_names:
            if (values := whole_column(table[name])) is None:
                continue
            formula, checked = f"`{name}` ~ 1", checked + 1
            if np.isnan(values).all():
                assert "no usable rows" in refusal(formula, path)
                continue
            fit = fastreg.ols(formula, path, where=f"not is_null(`{name}`)")
            present = values[~np.isnan(values)]
            assert fit.n == len(present), (path.name, name)
            scale = np.abs(present).max()
            np.testing.assert_allclose(
                present - fit.coef[0], fit.residuals(path)[~np.isnan(values)], atol=1e-12 * scale
            )
            assert fit.coef[0] == pytest.approx(present.mean(), abs=1e-12 * scale), (
                path.name,
                name,
            )
    assert len(paths) >= 17
    assert checked > 50


def test_text_in_public_files(shared):
    for name, formula in [
        ("alltypes_tiny_pages", "double_col ~ date_string_col + bool_col"),
        ("alltypes_dictionary", "id ~ string_col"),
        ("delta_encoding_optional_column", "c_birth_year ~ c_salutation"),
        ("hadoop_lz4_compressed", "v11 ~ c1"),
    ]:
        path = shared / "parquet" / f"{name}.parquet"
        fit, expected = (fastreg.ols(formula, data) for data in (path, pq.read_table(path)))
        assert (fit.names, fit.n) == (expected.names, expected.n)
        np.testing.assert_allclose(fit.coef, expected.coef, atol=1e-9)


STEPS = [0, 1, None, 3, 7]
TYPED = [
    *((kind, lambda i: i) for kind in ("int8", "uint8", "int16", "uint32", "int64", "uint64")),
    *((kind, lambda i: i / 4) for kind in ("float16", "float32", "float64")),
    *(
        (kind, lambda i: Decimal(i) / 10)
        for kind in (pa.decimal32(5, 2), pa.decimal128(20, 3), pa.decimal256(50, 20))
    ),
    *((kind, lambda i: date(2024, 1, 1 + i)) for kind in ("date32", "date64")),
    *((pa.timestamp(unit), lambda i: datetime(2024, 1, 1, i)) for unit in ("s", "ms", "us", "ns")),
    (pa.timestamp("us", "UTC"), lambda i: datetime(2024, 1, 1, i)),
    *((kind, lambda i: time(i)) for kind in (pa.time32("ms"), pa.time64("us"))),
    (pa.duration("ms"), lambda i: timedelta(hours=i)),
]


@pytest.mark.parametrize(("kind", "make"), TYPED, ids=[str(kind) for kind, _ in TYPED])
def test_every_numeric_type(tmp_path, backend, kind, make):
    values = [None if step is None else make(step) for step in STEPS]
    y = [1, 3, 9, 2, 6]
    table = pa.table({"y": y, "x": pa.array(values, kind)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)
    expected = {"y": y, "x": [None if value is None else as_number(value) for value in values]}
    for data in (tmp_path / "a.parquet", table):
        assert_fits(fastreg.ols("y ~ x", data), expected)


def test_types_widen_between_files(tmp_path, backend):
    parts = [
        {
            "y": pa.array([1, 3], "int8"),
            "x": pa.array([0, 1], "int32"),
            "g": ["a", "b"],
            "k": [1, 2],
        },
        {
            "k": [1.0, 2.5],
            "g": pa.array(["c", "a"]).dictionary_encode(),
            "x": [0.1, 1e10],
            "y": [2.5, 4],
        },
        {"y": [1.0], "x": pa.nulls(1), "g": pa.nulls(1), "k": pa.nulls(1)},
        {
            "y": pa.array([7, 8], "float32"),
            "x": [Decimal("2.5"), Decimal(9)],
            "g": pa.array(["b", "c"], "large_string"),
            "k": pa.array([2, 1], "uint8"),
        },
    ]
    for number, part in enumerate(parts):
        pq.write_table(pa.table(part), tmp_path / f"{number}.parquet")
    y, x = [1, 3, 2.5, 4, 1, 7, 8], [0, 1, 0.1, 1e10, None, 2.5, 9]
    assert_fits(fastreg.ols("y ~ x", tmp_path), {"y": y, "x": x})
    assert_fits(fastreg.ols("y ~ g", tmp_path), {"y": y, "g": [*"abca", None, *"bc"]})
    fit = fastreg.ols("y ~ C(k)", tmp_path)
    np.testing.assert_allclose(fit.coef, [11.5 / 3, 5 - 11.5 / 3, 4 - 11.5 / 3])
    fit.predict_to(tmp_path, out := tmp_path / "_out.parquet", keep=["g", "k"])
    assert pq.read_table(out, columns=["g", "k"]).to_pydict() == {
        "g": [*"abca", None, *"bc"],
        "k": [1, 2, 1, 2.5, None, 2, 1],
    }


def test_units_of_time_may_differ_between_files(tmp_path, backend):
    for day, kind in enumerate(["date32", pa.timestamp("ms"), pa.timestamp("ns")], 1):
        t = pa.array([date(2024, 1, day)]).cast(kind)
        pq.write_table(pa.table({"t": t, "y": [2.0 * day]}), tmp_path / f"{day}.parquet")
    assert fastreg.ols("y ~ t", tmp_path).coef[1] == pytest.approx(2)


def test_files_that_disagree(tmp_path):
    pq.write_table(pa.table({"y": [1], "x": [1], "g": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"y": [1], "g": ["u"]}), tmp_path / "b.parquet")
    assert_says(refusal("y ~ x", tmp_path), "b.parquet", "no column 'x'")
    assert_says(refusal("y ~ g", tmp_path), "'g'", "a.parquet", "b.parquet", "int64", "string")
    assert fastreg.ols("y ~ 1", tmp_path).n == 2


def test_columns_that_are_not_used_do_not_matter(tmp_path):
    others = {"a.b": [{"p": 1, "q": [2]}] * ROWS, "x.y": [[1]] * ROWS}
    table = pa.table({**others, **CLEAN}).append_column("a.b", [[0] * ROWS])
    pq.write_table(table, path := tmp_path / "a.parquet")
    assert_fits(fastreg.ols("y ~ x + g", path), CLEAN)
    assert_says(refusal("y ~ `x.y`", path), "x.y")
    assert_says(refusal("y ~ `a.b`", path), "2 columns named 'a.b'")


@pytest.mark.parametrize("keep_footers", [True, False])
def test_many_files_and_row_groups(tmp_path, blocks_of, monkeypatch, keep_footers):
    blocks_of(50)
    monkeypatch.setattr("fastreg.sources.parquet._MOST_CHUNKS_IN_FOOTERS", 9999 * keep_footers)
    order = np.argsort(CLEAN["g"], kind="stable")[::-1]  # The reference level comes last.
    table = pa.table(CLEAN).take(order)
    for number, start in enumerate(range(0, ROWS, 290)):
        options = {"row_group_size": 70, "use_dictionary": bool(number % 2)}
        pq.write_table(table.slice(start, 290), tmp_path / f"{number:02}.parquet", **options)
    fit = fastreg.ols("y ~ .", tmp_path)
    assert_fits(fit, CLEAN)
    np.testing.assert_allclose(fit.predict(tmp_path), fit.predict(table))


def test_what_pandas_stores(tmp_path):
    pd = pytest.importorskip("pandas")
    order = ["west", "unused", "east", "north"]
    frame = pd.DataFrame({**CLEAN, "g": pd.Categorical(CLEAN["g"], order, ordered=True)})
    frame.sample(frac=1, random_state=0).to_parquet(tmp_path / "a.parquet", row_group_size=500)
    frame.set_index(pd.Index(np.arange(ROWS) ** 2, name="id")).to_parquet(tmp_path / "b.parquet")
    for name in ("a.parquet", "b.parquet"):
        assert fastreg.ols("y ~ .", tmp_path / name).names == [
            "Intercept",
            "x",
            "g[east]",
            "g[north]",
        ]


def test_a_bad_value_is_placed_in_its_file(tmp_path, blocks_of):
    blocks_of(50)
    x = np.where(np.arange(ROWS) == 2500, np.inf, CLEAN["x"])
    pq.write_table(pa.table(CLEAN), tmp_path / "a.parquet")
    pq.write_table(pa.table({**CLEAN, "x": x}), tmp_path / "b.parquet", row_group_size=70)
    assert_says(refusal("y ~ x", tmp_path), "'x'", "row 2501", "b.parquet")


def test_damage(tmp_path):
    options = {"write_page_checksum": True, "compression": "none", "use_dictionary": False}
    pq.write_table(pa.table(CLEAN), path := tmp_path / "a.parquet", **options)
    data = bytearray(path.read_bytes())
    for size in (0, 3, 9000, len(data) - 1):
        path.write_bytes(data[:size])
        assert_says(refusal("y ~ x", path), "a.parquet", "truncated")
    data[1000] ^= 1
    path.write_bytes(data)
    assert_says(refusal("y ~ x", path), "a.parquet", "checksum")


def test_a_huge_row_group_is_read_a_few_pages_at_a_time(tmp_path):
    x = np.random.default_rng(0).normal(size=4_000_000)
    pq.write_table(pa.table({"x": x}), tmp_path / "a.parquet", row_group_size=len(x))
    before = pa.total_allocated_bytes()
    (partition,) = reading(tmp_path, Uses(), lambda source: source).partitions(Request(("x",)))
    held = [pa.total_allocated_bytes() - before for _ in partition.blocks(1)]
    assert len(held) > 50
    assert max(held) < x.nbytes / 4
