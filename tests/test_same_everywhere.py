"""A random table gives the same rows, keys and coefficients from every source.

The reference is plain Python. For a long run, set FASTREG_DRAWS to the count of tables.
"""

import csv
import operator
import os
import random
from collections import defaultdict
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from urllib.parse import quote
from uuid import UUID
from zoneinfo import ZoneInfo

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import fastreg

DRAWS = int(os.environ.get("FASTREG_DRAWS", 4))
BERLIN, SIZES = ZoneInfo("Europe/Berlin"), ["low", "medium", "high"]
SPRING = datetime(2024, 3, 30)

# Each column's type, some values that are easily confused, and how to read one from its text.
COLUMNS = {
    "hash": (pa.int64(), [-(2**63) + 1, -(2**62) - 1, -(2**62), 3, 2**62 + 1, 2**62 + 2], int),
    "uhash": (pa.uint64(), [1, 2**63, 2**63 + 1, 2**64 - 2, 2**64 - 1], int),
    "id": (pa.decimal128(38, 0), [Decimal(10**20 + k) for k in range(5)], Decimal),
    "price": (pa.decimal128(9, 2), [Decimal(k) / 100 for k in (-5, 10, 30, 200, 1999)], Decimal),
    "month": (pa.int8(), [1, 2, 6, 10, 12], Decimal),
    "rate": (pa.float64(), [-0.5, 0.1, 0.3, 2.0, 1e-7], float),
    "flag": (pa.bool_(), [False, True], lambda text: text.lower() == "true"),
    "town": (pa.string(), ["Köln", "köln", "a, b", 'say "x"', "x/y=z", "東京"], str),
    "code": (pa.string(), ["007", "7", "A1", "B2", "C3", "D4"], str),
    "size": (pa.string(), SIZES, str),
    "uid": (pa.string(), [str(UUID(int=2**127 + 171 * k)) for k in range(3)], str),
    "day": (pa.date32(), [date(1969, 12, 31), date(2024, 2, 29), date(2024, 3, 1)], None),
    "time": (pa.timestamp("us"), [SPRING + timedelta(hours=h) for h in (0, 6, 24, 25)], None),
    "zoned": (
        pa.timestamp("us", "Europe/Berlin"),
        [(SPRING + timedelta(hours=h)).replace(tzinfo=BERLIN) for h in (0, 23, 24, 48)],
        None,
    ),
}
READERS = {name: read or datetime.fromisoformat for name, (_, _, read) in COLUMNS.items()}
READERS["day"] = lambda text: datetime.fromisoformat(text).date()
TESTS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt,
    "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip


def draw_parts(rng):
    """Lists of rows. Some columns have gaps, and in one part may have nothing else."""
    count = rng.randint(60, 120)
    rows = [{"row": n, "x": rng.gauss(0, 1), "y": rng.gauss(0, 1)} for n in range(count)]
    edges = [0, *sorted(rng.sample(range(15, count, 15), 2)), count]
    parts = [rows[a:b] for a, b in pairwise(edges)]
    for name, (_, values, _) in COLUMNS.items():
        gaps, blank = rng.choice([0, 0, 0.15]), rng.choice([min(parts, key=len), *[None] * 5])
        for part in parts:
            for row in part:
                row[name] = None if part is blank or rng.random() < gaps else rng.choice(values)
    return parts


def as_table(rows, rng):
    """Each part picks its own way to store a column."""
    columns = {name: pa.array([row[name] for row in rows]) for name in ("row", "x", "y")}
    columns |= {n: pa.array([row[n] for row in rows], kind) for n, (kind, _, _) in COLUMNS.items()}
    codes = pa.array([row["size"] and SIZES.index(row["size"]) for row in rows], pa.int8())
    columns["size"] = pa.DictionaryArray.from_arrays(codes, SIZES, ordered=True)
    if rng:
        uids = [row["uid"] and UUID(row["uid"]).bytes for row in rows]
        choices = {
            "uid": [pa.array(uids, pa.binary(16)).cast(pa.uuid())],
            "town": [columns["town"].dictionary_encode(), columns["town"].cast(pa.large_string())],
            "month": [columns["month"].cast(kind) for kind in (pa.uint64(), pa.float32())],
            "hash": [columns["hash"].cast(pa.decimal128(20, 0))],
            "price": [columns["price"].cast(pa.decimal256(50, 20))],
            "day": [columns["day"].cast(pa.timestamp("ms"))],
            "time": [columns["time"].cast(pa.timestamp("ns"))],
        }
        columns |= {name: rng.choice([columns[name], *more]) for name, more in choices.items()}
        blank = [name for name, values in columns.items() if values.null_count == len(rows)]
        columns |= {name: pa.nulls(len(rows)) for name in blank if rng.random() < 0.5}
    return pa.table(columns)


def as_text(name, value):
    return "" if value is None else f"{value:02}" if name == "month" else str(value)


def write_csv(rows, path):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows({name: as_text(name, v) for name, v in row.items()} for row in rows)


def write_folders(rows, name, root):
    groups = defaultdict(list)
    for row in rows:
        groups[quote(as_text(name, row[name]), safe="") or "__HIVE_DEFAULT_PARTITION__"].append(row)
    for text, group in groups.items():
        (folder := root / f"{name}={text}").mkdir(parents=True)
        pq.write_table(as_table(group, None).drop_columns(name), folder / "0.parquet")


def draw_sources(parts, rng, root):
    """By name, what makes the data, and the columns of which it holds nothing but the text."""
    rows = [row for part in parts for row in part]
    table, pieces = as_table(rows, None), [as_table(part, rng) for part in parts]
    for folder in ("parquet", "csv"):
        (root / folder).mkdir()
    for number, (part, piece) in enumerate(zip(parts, pieces, strict=True)):
        pq.write_table(piece, root / "parquet" / f"{number}.parquet", row_group_size=25)
        write_csv(part, root / "csv" / f"{number}.csv")
    write_csv(rows, root / "whole.csv")
    write_folders(rows, split := rng.choice(list(COLUMNS)), root / "folders")
    frame = table.to_pandas(types_mapper={t: pd.ArrowDtype(t) for t in table.schema.types}.get)
    frame["size"] = table["size"].to_pandas()
    objects = table.to_pandas(integer_object_nulls=True)
    enum = f"size::enum{tuple(SIZES)} as size, uid::uuid as uid"
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("set TimeZone = 'Europe/Berlin'")
    polars = pl.from_arrow(table).cast({"size": pl.Enum(SIZES)})
    return {
        "CSV": (lambda: root / "whole.csv", COLUMNS),
        "CSV parts": (lambda: root / "csv", COLUMNS),
        "Parquet": (lambda: root / "parquet", ()),
        f"folders of {split}": (lambda: root / "folders", [split]),
        "pandas": (lambda: objects, ()),
        "Polars": (lambda: polars, ()),
        "LazyFrame": (polars.lazy, ()),
        "DuckDB": (lambda: connection.from_arrow(table).project(f"* replace ({enum})"), ()),
        "Arrow pieces": (lambda: iter(pieces), ()),
        "Dask": (lambda: dd.from_pandas(frame, 3), ()),
    }


def spelled(value):
    """As it is typed in a condition. A zone is left out, to be taken from the column."""
    if isinstance(value, datetime):
        value = value.replace(tzinfo=None)
    return f"'{value}'" if isinstance(value, str | date) else str(value)


def draw_comparison(rng, name):
    """Its text, and a function of a value that is not missing."""
    values, (op, test) = COLUMNS[name][1], rng.choice(list(TESTS.items()))
    value, some, form = rng.choice(values), rng.sample(values, 2), rng.randrange(3)
    if form == 0:
        return f"{name} in [{', '.join(map(spelled, some))}]", some.__contains__
    if form == 1 and name in ("hash", "uhash", "id", "month"):
        step = rng.randint(2, 5)
        return f"({name} + 1) % {step} {op} 1", lambda v: test((v + 1) % step, 1)
    if form == 1 and name == "town":
        return f"lower(town) {op} 'köln'", lambda v: test(v.lower(), "köln")
    rank = SIZES.index if name == "size" else lambda v: v
    if rng.random() < 0.3:
        return f"{spelled(value)} {op} {name}", lambda v: test(rank(value), rank(v))
    return f"{name} {op} {spelled(value)}", lambda v: test(rank(v), rank(value))


def draw_condition(rng, names, depth=0):
    """Its text, and a function of a row that gives 0, 1, or 0.5 for unknown."""
    form = rng.randrange(6) if depth < 2 else 5
    if form < 2:
        (a, first), (b, second) = (draw_condition(rng, names, depth + 1) for _ in "ab")
        word, join = [("and", min), ("or", max)][form]
        return f"({a} {word} {b})", lambda row: join(first(row), second(row))
    if form == 2:
        text, holds = draw_condition(rng, names, depth + 1)
        return f"(not {text})", lambda row: 1 - holds(row)
    name = rng.choice(names)
    if rng.random() < 0.1:
        return f"is_null({name})", lambda row: row[name] is None
    text, test = draw_comparison(rng, name)
    return text, lambda row: 0.5 if row[name] is None else test(row[name])


def read_back(name, key):
    return None if key is None or key != key else READERS[name](str(key))


def matrix(rows, *names):
    return np.array([[1.0, *(row[name] for name in names)] for row in rows])


def grouped(rows, name):
    groups = defaultdict(list)
    for row in rows:
        groups[row[name]].append(row)
    return groups


def check_key(data, where, rows, name, _):
    fits = fastreg.ols("y ~ 1", data(), where=where, by=[name, "row"])
    found = sorted((number, read_back(name, key)) for key, number in fits)
    assert found == [(row["row"], row[name]) for row in rows]
    fits, groups = fastreg.ols("y ~ 1", data(), where=where, by=name), grouped(rows, name)
    assert len(fits) == len(groups)
    for key in fits:
        assert_allclose(fits[key].coef, [matrix(groups[read_back(name, key)], "y")[:, 1].mean()])


def check_level(data, where, rows, name, _):
    if not (rows := [row for row in rows if row[name] is not None]):
        return
    fit, groups = fastreg.ols(f"y ~ 0 + C({name})", data(), where=where), grouped(rows, name)
    assert (fit.n, len(fit.names)) == (len(rows), len(groups))
    for term, coef in zip(fit.names, fit.coef, strict=True):
        level = read_back(name, term[len(name) + 1 : -1])
        assert_allclose(coef, matrix(groups[level], "y")[:, 1].mean())


def check_cluster(data, where, rows, name, _):
    rows = [row for row in rows if row[name] is not None]
    if len(groups := grouped(rows, name)) < 3 or len(rows) < 8:
        return
    x, y = matrix(rows, "x"), matrix(rows, "y")[:, 1]
    coef, bread = np.linalg.lstsq(x, y)[0], np.linalg.inv(x.T @ x)
    scores = np.array(
        [matrix(g, "x").T @ (matrix(g, "y")[:, 1] - matrix(g, "x") @ coef) for g in groups.values()]
    )
    scale = len(groups) / (len(groups) - 1) * (len(rows) - 1) / (len(rows) - 2)
    fit = fastreg.ols("y ~ x", data(), where=where, cluster=name)
    assert_allclose(fit.coef, coef)
    assert_allclose(fit.se**2, np.diag(scale * bread @ scores.T @ scores @ bread))


def check_term(data, where, rows, name, root):
    """The condition as a term, in a model that is saved and then copies a column."""
    fastreg.ols(f"y ~ 0 + I(1*({where}))", data()).save(root / "fit.json")
    fit = fastreg.load(root / "fit.json")
    assert_allclose(fit.coef, [matrix(rows, "y")[:, 1].mean()])
    fit.predict_to(data(), root / "out.parquet", keep=["row", name])
    kept = [row for row in pq.read_table(root / "out.parquet").to_pylist() if row["prediction"]]
    found = sorted((int(row["row"]), read_back(name, row[name])) for row in kept)
    assert found == [(row["row"], row[name]) for row in rows]


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::fastreg.FastregWarning")
@pytest.mark.parametrize("seed", range(DRAWS))
def test_every_source_gives_the_reference(request, blocks_of, tmp_path, seed):
    rng = random.Random(seed)
    if seed % 2:
        blocks_of(32)
    if seed % 4 == 3:
        request.getfixturevalue("cupy")
    parts = draw_parts(rng)
    for source, (data, as_text) in draw_sources(parts, rng, tmp_path).items():
        # Text declares no order, and has offsets but no zone.
        names = [name for name in COLUMNS if name not in {"size", "zoned"} & set(as_text)]
        for check in (check_key, check_level, check_cluster, check_term):
            name, rows = rng.choice([*COLUMNS, *as_text]), []
            while len(rows) < 3:
                # The column that has a role is often in the condition too.
                where, holds = draw_condition(rng, names + [name] * 10 * (name in names))
                rows = [row for part in parts for row in part if holds(row) == 1]
            try:
                check(data, where, rows, name, tmp_path)
            except Exception as error:
                error.add_note(f"{check.__name__} of {name!r} from {source}, where {where}")
                raise
