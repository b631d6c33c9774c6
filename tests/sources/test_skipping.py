"""`where=` leaves folders and row groups unread, and nothing but the time shows it."""

import datetime as dt
from contextlib import contextmanager
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import fastreg
from fastreg.sources import Uses
from fastreg.sources.storage import File

ROWS, GROUP = 480, 20
LONG = "a label that is longer than a writer keeps, é"
HOUR = 3600 * 10**9
# For each column: its type, some values in order, and what to compare them with.
COLUMNS = {
    "i": (pa.int8(), [-128, -3, 0, 1, 7, 127], ["-128", "-3", "0.5", "7", "300", "1e30"]),
    "u": (
        pa.uint64(),
        [0, 5, 2**53, 2**53 + 1, 2**63, 2**64 - 1],
        ["-1", "5", str(2**53), str(2**53 + 1), str(2**63), str(2**64 - 1)],
    ),
    "v": (pa.uint32(), [0, 1, 2**31 - 1, 2**31, 2**32 - 1], ["1", str(2**31), "-1", "3e9"]),
    "f": (pa.float32(), [-np.inf, -0.0, 0.0, 0.1, np.nan, 0.3, np.inf], ["0", "0.1", "0.3", "-1"]),
    "e": (pa.float64(), [-1e300, 0.1, np.nan, 2.0**53, 1e300], ["0.1", str(2**53 + 1), "1e301"]),
    "d": (
        pa.decimal128(30, 2),
        [Decimal(t) for t in ("-300.01", "-0.01", "0.10", "1.28", "2.56", "1" + "0" * 22 + ".01")],
        ["-0.01", "0.1", "1.28", "1.285", "1" + "0" * 22 + ".01", "1" + "0" * 22],
    ),
    "p": (pa.decimal128(9, 2), [Decimal(t) for t in ("-2.50", "0.10", "3")], ["-2.5", "0.1", "1"]),
    "span": (pa.duration("s"), [-86400, 0, 43200, 86400], ["0.5", "1", "-1"]),
    "clock": (pa.time32("s"), [0, 21600, 43200, 86399], ["0.25", "0.5", "0.9"]),
    "b": (pa.bool_(), [False, True], ["True", "False", "1"]),
    "day": (
        pa.date32(),
        [dt.date(1960, 1, 1), dt.date(2024, 1, 1), dt.date(2024, 1, 2), 2**31 - 1],
        ["'2024-01-01'", "'2024-01-01T12:00'", "'1970-01-01'", "19724"],
    ),
    "t": (
        pa.timestamp("ns", "Asia/Tokyo"),
        [(19723 * 24 + hours) * HOUR + late for hours in (-9, 0, 15) for late in (0, 1)],
        ["'2024-01-01'", "'2024-01-01T00:00Z'", "'2024-01-02'", "'2024-01-01T09:00'"],
    ),
    "s": (pa.timestamp("s"), [0, 86399, 86400], ["'1970-01-02'", "'1970-01-01T23:59:59'", "1"]),
    "w": (
        pa.string(),
        ["", "B", "a", LONG, LONG + "a", LONG + "é", "z", "É", "é"],
        ["''", "'a'", "'b'", f"'{LONG}'", f"'{LONG}a'", "'é'"],
    ),
    "code": (pa.string(), ["007", "10", "7", "9"], ["7", "'7'", "9.5", "'007'", "10"]),
    "c": (pa.dictionary(pa.int8(), pa.string()), ["p", "q", "r"], ["'p'", "'q'", "'r'"]),
    "o": (pa.dictionary(pa.int8(), pa.string(), True), ["lo", "mid", "hi"], ["'mid'", "'hi'"]),
}
FOLDERS = {
    "month": (["01", "02", "10", "__HIVE_DEFAULT_PARTITION__"], ["1", "'01'", "2", "10", "5"]),
    "date": (["2024-01-01", "2024-01-02", "2024-02-01"], ["'2024-01-02'", "'2024-01-15'"]),
}
ODD = ["b", "not b", "lower(w) == 'é'", "i % 2 == 1", "i > v", "month > i", "1 > 2", "I(i > 0)"]


def in_runs(random, kind, values):
    """Values that rise slowly or hold still, with gaps here and there and in whole row groups."""
    steps = np.sort(random.integers(0, len(values), ROWS))
    missing = (random.random(ROWS // GROUP) < 0.1).repeat(GROUP) | (random.random(ROWS) < 0.01)
    steps = pa.array(np.roll(steps, random.integers(ROWS)), pa.int8(), mask=missing)
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(steps, values, ordered=kind.ordered)
    return pa.array(values, kind).take(steps)


def table_of(seed):
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(2, ROWS))
    x[random.random(ROWS) < 0.03] = np.nan
    columns = {"x": x, "y": y + np.nan_to_num(x), "g": random.integers(0, 2, ROWS)}
    columns["k"] = random.integers(1, 4, ROWS)
    return pa.table(columns | {n: in_runs(random, *c[:2]) for n, c in COLUMNS.items()})


def by_polars(table, path):
    pytest.importorskip("polars").from_arrow(table).write_parquet(path, row_group_size=GROUP)


def by_duckdb(table, path):
    """It has no small row groups, so each is a file."""
    path.mkdir()
    for first in range(0, ROWS, 2 * GROUP):
        rows = pytest.importorskip("duckdb").from_arrow(table.slice(first, 2 * GROUP))
        rows.write_parquet(str(path / f"{first:03}.parquet"))


WRITERS = {
    "parquet": lambda table, path: pq.write_table(table, path, GROUP),
    "no statistics": lambda table, path: pq.write_table(table, path, GROUP, write_statistics=False),
    "polars": by_polars,
    "csv": pa.csv.write_csv,
    "arrow": pa.feather.write_feather,
}


def write_lake(folder, table, form="parquet", files=1):
    places = [f"month={m}/date={d}" for m in FOLDERS["month"][0] for d in FOLDERS["date"][0]]
    size = ROWS // len(places) // files
    suffix = form if form in ("csv", "arrow") else "parquet"
    for number in range(len(places) * files):
        (home := folder / places[number // files]).mkdir(parents=True, exist_ok=True)
        WRITERS[form](table.slice(number * size, size), home / f"{number:03}.{suffix}")
    return str(folder)


def condition(random, names, depth=2):
    if depth and random.random() < 0.6:
        left, right = (condition(random, names, depth - 1) for _ in range(2))
        return random.choice([f"({left}) and ({right})", f"({left}) or ({right})", f"not ({left})"])
    name = random.choice(names)
    first, second = random.choice((COLUMNS | FOLDERS)[name][-1], 2)
    sign = random.choice(["==", "!=", "<", "<=", ">", ">="])
    tests = [f"{name} {sign} {first}"] * 3 + [f"{first} {sign} {name}", f"is_null({name})"]
    return random.choice([*tests, f"{name} in ({first}, {second})"])


@contextmanager
def reading_everything():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Uses, "where", None)
        yield


CALLS = [
    lambda data, **k: fastreg.ols("y ~ x", data, **k),
    lambda data, **k: fastreg.ols("y ~ x", data, test=0.3, seed=2, **k),
    lambda data, **k: fastreg.ols("y ~ x", data, by="g", freq="k", cov="hc1", **k),
    lambda data, **k: fastreg.ridge("y ~ x", data, alpha=[0.1, 5, 50], cv=3, test=0.2, **k),
    lambda data, **k: fastreg.glm("g ~ x", data, alpha=1.0, test=0.25, **k),
    lambda data, **k: fastreg.ols("y ~ x", data, missing="raise", **k),
]


def outcome(call, data, **keywords):
    """What the user sees, and the count of rows read."""
    try:
        fit = call(data, **keywords)
    except (fastreg.FastregError, fastreg.FastregWarning) as error:
        return str(error), 0
    seen = [fit.n, fit.n_dropped, fit.coef, fit.se]
    seen += [fit.test.n, fit.test.mse] if fit.test else []
    seen += [fit.path["mse"].to_numpy()] if fit._first.paths else []
    return np.concatenate([np.ravel(values) for values in seen]), fit.to_dict()["rows_read"]


def assert_unchanged(data, conditions, calls=CALLS, **keywords):
    """Returns the share of the conditions for which less was read."""
    saved = []
    for number, where in enumerate(map(str, conditions)):
        call = calls[number % len(calls)]
        found, read = outcome(call, data, where=where, **keywords)
        with reading_everything():
            expected, everything = outcome(call, data, where=where, **keywords)
        if isinstance(expected, str) or isinstance(found, str):
            assert found == expected, where
        else:
            assert_allclose(found, expected, rtol=1e-6, atol=1e-9, err_msg=where)
        saved.append(read < everything)
    return np.mean(saved)


@pytest.fixture(autouse=True)
def _skip_any_row_group(monkeypatch):
    monkeypatch.setattr("fastreg.sources.parquet._FEWEST_ROWS_TO_SKIP", 0)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "write"),
    [
        *((name, write) for name in COLUMNS for write in (WRITERS["parquet"], by_polars)),
        *((name, by_duckdb) for name in "upfw"),
    ],
)
def test_every_comparison_of_every_type(tmp_path, name, write):
    table = table_of(0).select(["x", "y", name])
    write(table, path := tmp_path / "a.parquet")
    items = COLUMNS[name][2]
    tests = [f"{name} {sign} {item}" for sign in ("==", "<", "<=") for item in items]
    tests += [f"{name} in ({items[0]}, {items[-1]})", f"is_null({name})"]
    saved = assert_unchanged(path, tests + [f"not ({test})" for test in tests], CALLS[:1])
    # Older versions of Polars give each row group the range of the whole dictionary.
    is_old = write is by_polars and pytest.importorskip("polars").__version__ < "2"
    assert saved > 0.1 or (is_old and name == "o")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("form", "files"), [*((form, 1) for form in WRITERS), ("parquet", 8), ("csv", 2)]
)
def test_random_conditions_on_a_lake(tmp_path, form, files):
    random, table, names = np.random.default_rng(files), table_of(1), [*COLUMNS, *[*FOLDERS] * 5]
    if form == "csv":
        table, names = table.select([*"xygkivb"]), [*"ivb", *[*FOLDERS] * 2]
    lake = write_lake(tmp_path, table, form, files)
    odd = [] if form == "csv" else ODD
    conditions = [*(condition(random, names) for _ in range(30 // files)), *odd]
    conditions += ["month == 2 and date > '2024-01-01'"] * len(CALLS)
    assert assert_unchanged(lake, conditions) > 0.05


def test_random_conditions_in_small_blocks(tmp_path, backend, blocks_of):
    blocks_of(32)
    random, lake = np.random.default_rng(2), write_lake(tmp_path, table_of(2))
    conditions = [condition(random, [*COLUMNS, *FOLDERS], 1) for _ in range(12)]
    assert assert_unchanged(lake, conditions, threads=3) > 0.3


def test_random_conditions_on_a_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    random, lake = np.random.default_rng(3), write_lake(tmp_path, table_of(3))
    conditions = [condition(random, [*COLUMNS, *FOLDERS], 1) for _ in range(12)]
    options = {"processes": False, "dashboard_address": None, "set_as_default": False}
    with distributed.Client(n_workers=1, threads_per_worker=2, **options) as client:
        assert assert_unchanged(lake, conditions, client=client) > 0.3


@pytest.fixture
def opened(monkeypatch):
    names, original = set(), File.open
    monkeypatch.setattr(File, "open", lambda file: names.add(file.name) or original(file))
    return names


def write_days(folder, days=6, change=lambda day, columns: columns):
    random = np.random.default_rng(0)
    for day in range(days):
        (home := folder / f"day={day}").mkdir()
        columns = dict(zip("xy", random.normal(size=(2, 30)), strict=True))
        pq.write_table(pa.table(change(day, columns)), home / "a.parquet", 10)
    return str(folder)


def test_other_days_are_not_even_opened(tmp_path, opened):
    fit = fastreg.ols("y ~ x", lake := write_days(tmp_path), where="day == 2 and x > -9")
    assert sorted(name[-11] for name in opened) == ["0", "2", "5"]
    assert fit.to_dict()["rows_read"] == 30
    assert_allclose(fit.coef, fastreg.ols("y ~ x", tmp_path / "day=2").coef)
    opened.clear()
    assert fit.score(lake, where="day == 3") == fit.score(tmp_path / "day=3")
    assert len(opened) == 3


def test_folders_on_another_filesystem(tmp_path, opened):
    store = pa.fs.SubTreeFileSystem(write_days(tmp_path), pa.fs.LocalFileSystem())
    fit = fastreg.ols("y ~ x", fastreg.scan("day=*", filesystem=store), where="day == 2", cov="hc1")
    assert (fit.n, len(opened)) == (30, 3)


def test_times_as_spark_stores_them_have_no_order(tmp_path):
    table, path = table_of(0).select(["x", "y", "s"]), tmp_path / "a.parquet"
    pq.write_table(table, path, GROUP, use_deprecated_int96_timestamps=True)
    assert_unchanged(path, ["s < '1970-01-02'", "s >= '1970-01-02'"])


def test_a_folder_that_is_also_stored_goes_by_the_files(tmp_path):
    lake = write_days(tmp_path, change=lambda day, columns: columns | {"day": [5 - day] * 30})
    fit = fastreg.ols("y ~ x", lake, where="day == 2")
    assert_allclose(fit.coef, fastreg.ols("y ~ x", tmp_path / "day=3").coef)


def test_a_dot_and_keys_are_those_of_the_whole_lake(tmp_path):
    def change(day, columns):
        columns["z"] = pa.array(np.arange(30) % 2, pa.int64() if day == 5 else pa.int8())
        return columns if day else dict(reversed(columns.items()))

    lake = write_days(tmp_path, change=change)
    assert fastreg.ols("y ~ .", lake, where="day == 2").names == ["Intercept", "z", "x", "day"]
    assert fastreg.ols("y ~ x", lake, where="day == 2", by="z").keys["z"].type == pa.int64()


def test_a_message_counts_the_rows_that_were_skipped(tmp_path):
    x = np.where(np.arange(100) == 77, np.inf, 1.0)
    table = pa.table({"t": np.arange(100), "x": x, "y": x})
    pq.write_table(table, path := tmp_path / "a.parquet", 10)
    with pytest.raises(fastreg.DataError, match=r"row 78 \(index 77\) of .*a.parquet"):
        fastreg.ols("y ~ x", path, where="t < 5 or t > 74")
    with pytest.raises(fastreg.DataError, match="where='t > 100' left out all the rows"):
        fastreg.ols("y ~ x", path, where="t > 100")


def test_a_short_stretch_between_wanted_groups_is_read_through(tmp_path, monkeypatch):
    monkeypatch.setattr("fastreg.sources.parquet._FEWEST_ROWS_TO_SKIP", 25)
    pq.write_table(pa.table({"y": np.arange(100)}), path := tmp_path / "a.parquet", 10)
    fit = fastreg.ols("y ~ 1", path, where="y in (15, 45, 85)")
    assert (fit.n, fit.to_dict()["rows_read"]) == (3, 50)
