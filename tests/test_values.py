"""A value means the same in every type that stores it, and in every role."""

import tracemalloc
import uuid
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import fastreg

LONG = 10**17
D = {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]}


def chosen(where, **columns):
    """The positions of the rows that a condition selects."""
    rows = np.arange(len(next(iter(columns.values()))))
    try:
        fits = fastreg.ols("row ~ 1", {**columns, "row": rows, "at": rows}, where=where, by="at")
    except fastreg.DataError as error:
        if "left out all" in str(error):
            return []
        raise
    return list(fits)


def reloaded(result, tmp_path):
    result.save(tmp_path / "saved.json")
    return fastreg.load(tmp_path / "saved.json")


def coded(values, kind=None):
    return pa.array(values, kind).dictionary_encode()


SIZES = ["low", "medium", "high"]
SIZE = pd.Categorical(["high", "low", None, "medium"], SIZES, ordered=True)


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("size >= 'medium'", [0, 3]), ("'medium' > size", [1]), ("not size > 'low'", [1]),
        ("'low' < size < 'high'", [3]), ("size == 'high'", [0]), ("size > before", [0]),
        ("size <= text", [1, 3]), ("lower(size) >= 'medium'", [0, 3]),
    ],
)  # fmt: skip
def test_labels_compare_in_their_declared_order(backend, where, rows):
    before = pd.Categorical(["medium", "low", "low", "high"], SIZES, ordered=True)
    assert chosen(where, size=SIZE, before=before, text=["low", "high", "low", "high"]) == rows


def test_a_model_keeps_the_order_that_it_was_fitted_with(backend, tmp_path):
    fit = fastreg.ols("y ~ I(size >= 'medium')", {"size": SIZE, "y": [5, 1, 9, 7]})
    assert fit.names == ["Intercept", "I(size >= 'medium')[True]"]
    fit = reloaded(fit, tmp_path)
    assert_allclose(fit.predict({"size": [*SIZES, None]}), [1, 6, 6, np.nan])
    with pytest.raises(fastreg.DataError, match="'huge' in 'size' has no place"):
        fit.predict({"size": ["low", "huge"]})


def test_what_a_declared_order_cannot_decide():
    with pytest.raises(fastreg.FormulaError, match="Did you mean 'medium'"):
        chosen("size > 'medum'", size=SIZE)
    with pytest.raises(fastreg.FormulaError, match="different orders"):
        chosen("size > other", size=SIZE, other=SIZE.reorder_categories(SIZES[::-1]))


@pytest.mark.parametrize(
    ("values", "where", "rows"),
    [
        ([9, 10, None, 100], "k >= 10", [1, 3]), ([9, 10, None, 100], "k > 9.5", [1, 3]),
        ([9, 10, None, 100], "k < '10'", [0]), ([9, 10, None, 100], "k in ['9', 100]", [0, 3]),
        ([9, 10, None, 100], "k % 2 == 0", [1, 3]), ([9, 10, 8, 100], "k > j", [1, 3]),
        ([9, 10, 8, 100], "k >= coded_j", [0, 1, 3]), ([0.5, 10.0, 2.0, None], "k <= 2", [0, 2]),
        ([True, False, None, True], "k", [0, 3]), ([True, False, None, True], "k == False", [1]),
        ([True, False, None, True], "k == 'true'", [0, 3]),
        ([datetime(2024, 1, day) for day in (1, 2, 3, 2)], "k == '2024-01-02'", [1, 3]),
        ([date(2024, 1, day) for day in (1, 2, 3, 2)], "k < '2024-01-02T12:00'", [0, 1, 3]),
        ([0.5, np.nan, None, 2.0], "is_null(k)", [1, 2]),
        ([Decimal(LONG + i) for i in range(4)], f"k > {LONG + 1}", [2, 3]),
    ],
)  # fmt: skip
def test_categoricals_compare_as_their_values(backend, values, where, rows):
    assert chosen(where, k=coded(values), j=[9] * 4, coded_j=coded([9] * 4)) == rows


@pytest.mark.parametrize("store", [pa.array, coded])
@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("g <= 6", [0, 2]), ("g == 6", [2]), ("g in [1, '12']", [0, 1]), ("g <= '6'", [0, 1, 2]),
        ("h == 9", [0]), ("h != 9", [1, 2]), ("h not in [9, 10.5]", [2]),
        ("h != 'other' and h >= 10", [1]), ("h == 'other' or 10 < h", [1, 2]),
    ],
)  # fmt: skip
def test_text_beside_a_number_is_the_number_that_it_spells(backend, store, where, rows):
    g, h = store(["01", "12", "06", None]), store(["9", "10.5", "other", None])
    assert chosen(where, g=g, h=h) == rows


def test_a_word_is_neither_above_nor_below_a_number(backend):
    data = {"h": ["9", "10", "other", "11"], "y": D["y"]}
    with pytest.raises(fastreg.DataError, match="'other' in 'h' is not a number"):
        fastreg.ols("y ~ 1", data, where="h >= 10")
    assert_allclose(fastreg.ols("y ~ I(h >= 10)", data, where="h != 'other'").coef, [1, 3.5])


IDS = {
    "decimal128": lambda ids: pa.array(map(Decimal, ids), pa.decimal128(38, 0)),
    "decimal256": lambda ids: pa.array(map(Decimal, ids), pa.decimal256(60, 20)),
    "int64": np.int64,
    "uint64": np.uint64,
}


@pytest.mark.parametrize("store", IDS.values(), ids=IDS)
def test_long_ids_stay_apart_in_every_role(backend, blocks_of, tmp_path, store):
    blocks_of(50)
    small = np.arange(120) % 30
    x, y = np.random.default_rng(0).normal(size=(2, 120)) + small
    ids = [LONG + int(k) for k in small]
    data, plain = ({"id": k, "x": x, "y": y} for k in (store(ids), small))
    fits = reloaded(fastreg.ols("y ~ x", data, by="id"), tmp_path)
    expected = fastreg.ols("y ~ x", plain, by="id")
    assert list(fits) == ids[:30]
    for key in (LONG + 7, Decimal(LONG + 7), np.uint64(LONG + 7), str(LONG + 7)):
        assert_allclose(fits[key].coef, expected[7].coef)
    fit = reloaded(fastreg.ols(f"y ~ x + C(id, ref={LONG + 1})", data), tmp_path)
    assert fit.names[2:4] == [f"id[{LONG}]", f"id[{LONG + 2}]"]
    for other in IDS.values():
        new = {**data, "id": other(ids)}
        assert_allclose(fits.predict(new), expected.predict(plain))
        assert_allclose(fit.predict(new), fastreg.ols("y ~ x + C(id)", plain).predict(plain))
    clustered = [fastreg.ols("y ~ x", d, cluster="id").se for d in (data, plain)]
    assert_allclose(*clustered)
    assert len(fastreg.ols("y ~ C(id + 1)", data).names) == 30
    assert fastreg.ols("y ~ C(id % 3)", data).names[1:] == ["id % 3[1]", "id % 3[2]"]
    assert len(fastreg.glm("I(y > x) ~ C(id)", data, alpha=1.0).names) == 30


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (IDS["decimal128"]([LONG, LONG + 1]), np.int64([LONG + 1, LONG + 2])),
        (np.int64([-1, 5]), np.uint64([5, 2**64 - 1])),
        (np.int64([LONG + 1, 2]), np.float64([2, 2.5])),
        (np.float32([0.1, 0.2]), np.float64([0.2, 0.3])),
        (pa.array([Decimal("0.10"), Decimal("0.20")]), np.float64([0.2, 0.25])),
        (np.array(["2024-01-01", "2024-01-02"], "M8[D]"),
         np.array(["2024-01-02T00", "2024-01-02T06"], "M8[s]")),
        (np.array(["1500-01-01", "2024-01-02"], "M8[s]"),
         np.array(["2024-01-02T00", "2024-01-02T06"], "M8[ns]")),
        (coded([6, 7]), pa.array(["7", "007"])),
    ],
)  # fmt: skip
@pytest.mark.parametrize("step", [1, -1])
def test_parts_of_different_types_join_just_their_equal_values(
    backend, tmp_path, first, second, step
):
    parts = [{"k": first, "y": [1, 2]}, {"k": second, "y": [4, 8]}][::step]
    added = sum(reloaded(fastreg.moments("y ~ 1", part, by="k"), tmp_path) for part in parts)
    levels = sum(fastreg.moments("y ~ 0 + C(k)", part) for part in parts)
    for fit in (
        reloaded(added, tmp_path).fit(),
        reloaded(levels, tmp_path).fit(),
        fastreg.ols("y ~ 1", iter(parts), by="k"),
        fastreg.ols("y ~ 0 + C(k)", iter(parts)),
    ):
        assert_allclose(np.sort(fit.coef.ravel()), [1, 3, 8])
        assert_allclose([*fit.predict({"k": first}), *fit.predict({"k": second})], [1, 3, 3, 8])
    fit = fastreg.glm("y ~ 0 + C(k)", iter(parts), family="poisson")
    assert_allclose(np.sort(np.exp(fit.coef)), [1, 3, 8])


def test_parts_that_no_type_can_join():
    days = {"k": [date(2024, 1, 1)], "y": [1]}
    with pytest.raises(fastreg.SchemaError, match="duration"):
        fastreg.ols("y ~ k", [days, {"k": np.array([1], "m8[s]"), "y": [1]}])
    parts = [fastreg.moments("y ~ 1", part, by="k") for part in (days, {"k": [19723], "y": [1]})]
    with pytest.raises(fastreg.DataError, match="no one type"):
        sum(parts)


def test_a_level_is_matched_only_by_its_equal(backend):
    fit = fastreg.ols("y ~ 0 + C(k)", {"k": [date(2024, 1, 1), date(2024, 1, 2)], "y": [1, 2]})
    times = np.array(["2024-01-02T00", "2024-01-02T06"], "M8[ms]")
    assert_allclose(fit.predict({"k": times}, unseen="nan"), [2, np.nan])
    fit = fastreg.ols("y ~ 0 + C(k)", {"k": [0.1, float(LONG)], "y": [1, 2]})
    new = pa.array(map(Decimal, ["0.1", LONG, LONG + 1]), pa.decimal128(38, 2))
    assert_allclose(fit.predict({"k": new}, unseen="nan"), [1, 2, np.nan])


CONDITIONS = [
    "id % 4 == 0", "abs(id) % 100 < 80", "id % 7 in [1, 2]", "(id + 1) % 2 == 0", "id % -3 == -1",
    "id * id % 5 == 1", "-id % 3 == 1", "id % k == 1", "id > other", "id - other == 1",
    "id == other + 1", "id >= -1", "id > 0.5", "id < 10**30", "id**2 % 3 == 0",
]  # fmt: skip


@pytest.mark.parametrize("kind", [pa.int64(), pa.uint64(), pa.decimal128(38, 0)], ids=str)
def test_arithmetic_on_long_integers_is_exact(backend, kind):
    random = np.random.default_rng(0)
    ids = random.integers(-(2**63) + 2, 2**63 - 2, 60).tolist()
    shift = {"i": 0, "u": 2**63, "d": 10**30}[str(kind)[0]]
    ids = [value + shift for value in ids] + [-(2**63) + shift + 1]
    rows = [{"id": v, "other": v - n % 2, "k": 2 + n % 3} for n, v in enumerate(ids)]
    columns = {c: pa.array([row[c] for row in rows] + [None], kind) for c in rows[0]}
    listed = [f"id in {[*ids[:9], ids[20] + 1, -1, 0.5]}", f"id == {ids[3]}", f"id <= {ids[3]}"]
    for where in CONDITIONS + listed:
        assert chosen(where, **columns) == [n for n, r in enumerate(rows) if eval(where, r)], where
    expected = [n for n, value in enumerate(ids) if value // 10 % 2]
    assert chosen("floor(id / 10) % 2 == 1", **columns) == expected


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("a == 0.1", [0]), ("a + 0.2 == 0.3", [0]), ("a % 0.05 == 0", [0, 1]),
        ("a / 3 == 0.1", [1]), ("2 in [k, 7]", [0]), ("f in []", []),
        ("a in [0.3, 1]", [1]), ("a == 1.000000000000000001", [2]), ("a > 1", [2]),
        (f"big == {LONG + 1}", []), (f"big < {LONG + 1}", [0, 1, 2]), (f"big in [{LONG + 1}]", []),
        ("a == f", [0, 1]), ("id == big", [0]), ("big < id", [1, 2]), ("k % 0 == 0", []),
        ("id % k == 0", [0]), ("id < 1e999", [0, 1, 2]),
    ],
)  # fmt: skip
def test_decimals_and_floats_in_conditions(backend, where, rows):
    a = pa.array(map(Decimal, ["0.1", "0.3", "1.000000000000000001"]), pa.decimal128(30, 18))
    columns = {"f": [0.1, 0.3, 2], "id": LONG + np.arange(3), "big": [1e17] * 3, "k": [2, 0, 4]}
    assert chosen(where, a=a, **columns) == rows


def test_python_integers_of_any_length():
    for ids in ([2**63 + 1, 2**63 + 2, 1], [10**30, 10**30 + 1, None], [LONG, LONG + 1, np.nan]):
        assert chosen(f"id == {ids[1]}", id=ids) == [1]


@pytest.mark.parametrize("kind", [pa.int64(), pa.float64(), pa.string()], ids=str)
def test_a_long_list_is_a_set(backend, kind):
    ids = pa.array(np.arange(20_000)).cast(kind)
    where = f"id in {ids[::5][:3000].to_pylist()}"
    data = {"id": ids, "y": np.arange(20_000)}
    fastreg.ols("y ~ 1", data, where=f"id in {ids[:2].to_pylist()}")
    tracemalloc.start()
    fit = fastreg.ols("y ~ 1", data, where=where)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (fit.n, fit.coef[0]) == (3000, pytest.approx(7497.5))
    assert peak < 20e6


def test_a_long_run_of_alternatives_keeps_none_of_them():
    data = {"id": np.arange(20_000), "y": np.arange(20_000)}
    fastreg.ols("y ~ 1", data, where="id == 1 or id == 2")
    tracemalloc.start()
    fit = fastreg.ols("y ~ 1", data, where=" or ".join(f"id == {k}" for k in range(500)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (fit.n, peak < 20e6) == (500, True)


def test_keys_as_users_type_them():
    ids = [uuid.UUID(int=n << 100) for n in (1, 2)]
    berlin = pd.date_range("2024-01-01", periods=2, tz="Europe/Berlin")
    for column, typed in [
        (np.uint64([1, 2**64 - 1]), [2**64 - 1, np.uint64(2**64 - 1)]),
        (pa.array([u.bytes for u in ids], pa.binary(16)).cast(pa.uuid()), [ids[1], str(ids[1])]),
        (berlin, [berlin[1], berlin[1].tz_convert("UTC"), "2024-01-02", date(2024, 1, 2)]),
        (np.float32([0.5, 0.1]), [0.1, np.float32(0.1), float(np.float32(0.1))]),
        ([Decimal("1.00"), Decimal("1.10")], [1.1, Decimal("1.1")]),
        ([1.5, None], [None, np.nan]),
    ]:
        fits = fastreg.ols("y ~ 1", {"k": column, "y": [1, 2]}, by="k")
        assert [fits[key].coef[0] for key in typed] == [2] * len(typed)
        assert sorted(fits[key].coef[0] for key in fits) == [1, 2]
        for absent in (-1, 2**200, "other", object(), [1], (1, 2), 0.3):
            with pytest.raises(KeyError):
                fits[absent]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "+05:30"])
def test_a_quoted_time_is_on_its_columns_clock(backend, tmp_path, zone):
    t = pd.date_range("2024-01-01", periods=4, tz=zone)
    for where, rows in [
        ("t >= '2024-01-02'", [1, 2, 3]),
        ("'2024-01-02' >= t", [0, 1]),
        ("t in ['2024-01-01', '2024-01-03']", [0, 2]),
        ("t == '2024-01-02' + 1", [2]),
        ("t - '2024-01-02' > 0", [2, 3]),
        (f"t == '{t[1].tz_convert('UTC')}'", [1]),
    ]:
        assert chosen(where, t=t) == rows, where
    fit = reloaded(fastreg.ols("y ~ I(t - '2024-01-01')", {**D, "t": t}), tmp_path)
    assert fit.names[1] == "I(t - '2024-01-01')"
    assert_allclose(fit.predict({"t": t.tz_convert("UTC")}), [0.9, 2.3, 3.7, 5.1])
    assert_allclose(fit.coef, [0.9, 1.4])
    assert "01-01" in fastreg.ols("y ~ C(t, ref='2024-01-02')", {**D, "t": t}).names[1]
    with pytest.raises(fastreg.FormulaError, match="Write its offset"):
        chosen("t - '2024-01-02' > u - t + '2024-01-02'", t=t, u=t.tz_convert("Asia/Tokyo"))


def test_nanoseconds_count(backend):
    t = np.datetime64("2024-01-01", "ns") + np.arange(3)
    assert chosen("t > '2024-01-01T00:00:00.000000001'", t=t) == [2]
    assert chosen("t < '9999-01-01' and t != '20240101'", t=t) == [1, 2]


@pytest.mark.parametrize("kind", [pa.date32(), pa.timestamp("us"), pa.timestamp("ns")], ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_an_infinite_date_is_infinite(backend, kind, sign):
    ticks = pa.array(np.arange(4).astype("M8[D]")).cast(kind).view(f"int{kind.bit_width}")
    end = pa.array([sign * (2 ** (kind.bit_width - 1) - 1)], ticks.type)
    data = {"t": pa.concat_arrays([ticks, end]).view(kind), "y": [*D["y"], 0]}
    for formula, by in [("t", None), ("C(t)", None), ("I(t - '1970-01-02')", None), ("1", "t")]:
        with pytest.raises(fastreg.DataError, match="'t' is infinite at row 5"):
            fastreg.ols(f"y ~ {formula}", data, by=by)
    finite = "'0001-01-01' < t < '9999-01-01'"
    assert_allclose(fastreg.ols("y ~ t", data, where=finite).coef, [0.9, 1.4])
    assert len(fastreg.ols("y ~ 1", data, where=finite, by="t")) == 4


@pytest.mark.parametrize("unit", ["M8[ns]", "m8[s]"])
@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
def test_an_estimator_refuses_nat(unit, wrap):
    from fastreg.sklearn import LinearRegression

    good, bad = (wrap(np.array([[0], [1], [2], [last]], unit)) for last in (3, "NaT"))
    with pytest.raises(fastreg.DataError, match="NaN"):
        LinearRegression().fit(bad, D["y"])
    with pytest.raises(fastreg.DataError, match="NaN"):
        LinearRegression().fit(good, D["y"]).predict(bad)


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
def test_an_estimator_reads_times_in_the_unit_that_it_was_fitted_in(wrap):
    from fastreg.sklearn import LinearRegression

    seconds = np.arange(4).astype("M8[s]")[:, None]
    fitted = LinearRegression().fit(wrap(seconds), D["y"])
    assert_allclose(fitted.coef_, [1.4])
    assert_allclose(fitted.predict(wrap(seconds.astype("M8[ns]"))), [0.9, 2.3, 3.7, 5.1])


@pytest.mark.parametrize("fit", ["glm", "nls"])
@pytest.mark.parametrize("blank", [pa.null(), pa.string()], ids=str)
def test_a_part_with_no_labels(backend, tmp_path, fit, blank):
    y = np.arange(40) % 5 + 1.0
    whole = pa.table({"y": y, "g": ["a", "b"] * 15 + [None] * 10})
    pq.write_table(whole[:30], tmp_path / "a.parquet")
    pq.write_table(pa.table({"y": y[30:], "g": pa.nulls(10, blank)}), tmp_path / "b.parquet")

    def coef(data):
        if fit == "glm":
            return fastreg.glm("y ~ g", data, family="poisson").coef
        return fastreg.nls("y ~ a + b*(g == 'b')", data, start=["a", "b"]).coef

    assert_allclose(coef(tmp_path), coef(whole), atol=1e-9)


def test_long_sums_whose_signs_keep_changing():
    random = np.random.default_rng(0)
    data = {f"x{j}": random.normal(size=20) for j in range(800)} | {"y": random.normal(size=20)}
    terms = " ".join(f"+ x{j} - x{j}" for j in range(400))
    assert fastreg.ols(f"y ~ x799 {terms} + x5", data).names == ["Intercept", "x799", "x5"]
    total = " ".join(f"{'+-'[j % 2]} x{j}" for j in range(800))
    column = sum((-1) ** j * data[f"x{j}"] for j in range(800))
    assert_allclose(
        fastreg.ols(f"y ~ I({total})", data).coef, fastreg.ols("y ~ x", {**data, "x": column}).coef
    )
    deep = "x0"
    for _ in range(50):
        deep = f"({deep}" + " + x1 - x2" * 8 + ")"
    with pytest.raises(fastreg.FormulaError, match="nests more than"):
        fastreg.ols(f"y ~ I({deep})", data)


@pytest.mark.parametrize(("join", "count"), [(":", 15), ("*", 15), ("*", 12)])
def test_a_product_of_many_booleans_is_refused_before_it_is_planned(monkeypatch, join, count):
    data = {f"b{j}": np.arange(4) >= j % 2 for j in range(count)}
    product = f"y ~ I({'*'.join(data)})"
    monkeypatch.delattr("fastreg.design.plan._scopes")
    with pytest.raises(fastreg.LimitError, match="limit"):
        fastreg.ols(f"y ~ {join.join(data)}", {**data, "y": D["y"]})
    assert_allclose(fastreg.ols(product, {**data, "y": D["y"]}).coef, [1, 8 / 3])
