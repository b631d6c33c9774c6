"""Columns of one type travel together, whatever else is among them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import fastreg
from fastreg.runs import in_runs, on_host
from fastreg.sources import Request, in_memory

ROWS = 600


def table():
    rng = np.random.default_rng(0)
    a, b, c, y = rng.normal(size=(4, ROWS))
    i, j = rng.integers(-99, 99, (2, ROWS), np.int16)
    columns = {"a": a, "i": i, "y": y, "f": c.astype("f4") ** 2, "j": j, "c": c}
    gaps = np.isin(np.arange(ROWS), [3, 250, 251])
    return pa.table({**columns, "b": pa.array(b, mask=gaps), "t": a > b})


def parquet(data, folder):
    pq.write_table(data, folder / "a.parquet", row_group_size=100)
    return folder


def files(data, folder):
    for start in range(0, len(data), 20):
        pq.write_table(data[start : start + 20], folder / f"{start:03}.parquet")
    return folder


def arrow(data, folder):
    feather.write_feather(data, folder / "a.arrow", chunksize=170)
    return folder


FORMS = {
    "parquet": parquet,
    "files": files,
    "whole files": lambda data, folder: files(data.drop_null(), folder),
    "arrow": arrow,
    "table": lambda data, _: data,
    "chunks": lambda data, _: pa.concat_tables([data[:99], data[99:]]),
    "batches": lambda data, _: iter(data.to_batches(130)),
    "polars": lambda data, _: pl.from_arrow(data),
    "pandas": lambda data, _: data.to_pandas(),
}


@pytest.mark.parametrize("rows", [64, 1000])
@pytest.mark.parametrize("form", FORMS)
def test_mixed_types_and_gaps_in_some_blocks(backend, blocks_of, tmp_path, form, rows):
    blocks_of(rows)
    data, names = table()[2:], ["c", "j", "i", "a", "b", "f", "t"]
    fit = fastreg.ols("y ~ " + " + ".join(names), FORMS[form](data, tmp_path))
    whole = data.drop_null()
    design = np.column_stack([np.ones(len(whole)), *(whole[name] for name in names)])
    np.testing.assert_allclose(fit.coef, np.linalg.lstsq(design, whole["y"])[0], rtol=1e-9)
    assert fit.n == len(whole)


def test_neighbours_in_a_run_are_one_array():
    data = {name: np.arange(5.0) + at for at, name in enumerate("abcd")} | {"g": list("vwxyz")}
    (part,) = in_memory(data).partitions(Request(tuple(data)))
    spans = in_runs(on_host(part.block), tuple("bcdgab"))
    assert spans[1] == "g"
    for span, names in zip(spans[::2], ("bcd", "ab"), strict=True):
        np.testing.assert_array_equal(span.values.T, [data[name] for name in names])


def test_signatures_differ_when_names_or_fields_do():
    x, levels = np.zeros(3), ["a", "b"]
    tables = [
        {"x": x},
        {"x": x, "z": x},
        {"z": x},
        {"x": x.astype("f4")},
        {"x": x[:, None]},
        {"x": np.zeros((3, 2))},
        {"x": levels},
        {"x": pd.Categorical(levels, levels, ordered=True)},
        {"x": pd.Categorical(levels, levels[::-1], ordered=True)},
        pd.DataFrame({"x": x}).set_index("x"),
    ]
    assert len({in_memory(data).signature(["x"]) for data in tables}) == len(tables)
    assert in_memory({"x": x}).signature("x") == in_memory({"x": np.ones(7)}).signature("x")
