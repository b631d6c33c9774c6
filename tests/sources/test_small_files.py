"""Many small Parquet files, of which only a few are opened before the pass."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import fastreg
from fastreg.sources import Request, Uses, reading

FILES, ROWS = 70, 6


@pytest.fixture
def parts():
    rng = np.random.default_rng(0)
    x, g = rng.integers(0, 99, FILES * ROWS, np.int32), rng.choice(list("abc"), FILES * ROWS)
    table = pa.table({"x": x, "g": g, "y": x + (g == "b") + rng.normal(size=len(x))})
    return [table[start : start + ROWS] for start in range(0, len(table), ROWS)]


def written(parts, folder):
    for number, part in enumerate(parts):
        (home := folder / f"k={number // 30}").mkdir(exist_ok=True)
        pq.write_table(part, home / f"{number:02}.parquet", row_group_size=4)
    return folder


def together(parts):
    keyed = [p.append_column("k", [[n // 30] * len(p)]) for n, p in enumerate(parts) if len(p)]
    return pa.concat_tables(keyed, promote_options="permissive")


CHANGES = {
    "none": lambda part: part,
    "wider": lambda part: part.set_column(0, "x", [part["x"].to_numpy() + 0.5]),
    "gaps": lambda part: part.set_column(0, "x", pa.nulls(ROWS, pa.int32())),
    "reordered": lambda part: part.select(["y", "g", "x"]),
    "empty": lambda part: pa.table({"other": pa.nulls(0, pa.int8())}),
}


@pytest.mark.sweep
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("options", [{}, {"cov": "hc3"}, {"test": 0.3}], ids=str)
def test_results_equal_those_of_one_table(tmp_path, either_path, parts, change, options):
    parts[50] = CHANGES[change](parts[50])
    fit = fastreg.ols("y ~ x + g + k", written(parts, tmp_path), **options)
    whole = fastreg.ols("y ~ x + g + k", together(parts), **options)
    assert (fit.n, fit.n_dropped) == (whole.n, whole.n_dropped)
    assert_allclose([fit.coef, fit.se], [whole.coef, whole.se], rtol=1e-8)
    assert_allclose(fit.predict(tmp_path), whole.predict(together(parts)), rtol=1e-8)


def test_a_fault_is_placed_in_its_file(tmp_path, parts):
    parts[41] = parts[41].set_column(2, "y", [[0, 0, 0, 0, np.inf, 0]])
    with pytest.raises(fastreg.DataError, match=r"row 5 \(index 4\) of .*41.parquet"):
        fastreg.ols("y ~ x", written(parts, tmp_path))
    parts[41] = parts[41].drop_columns("x")
    with pytest.raises(fastreg.SchemaError, match=r"41.parquet has no column 'x'"):
        fastreg.ols("y ~ x", written(parts, tmp_path))
    (tmp_path / "k=1" / "41.parquet").write_bytes(b"PAR1\x15 and no more")
    with pytest.raises(fastreg.FileError, match=r"41.parquet.*truncated"):
        fastreg.ols("y ~ x", tmp_path)


def test_a_column_that_the_sample_leaves_without_a_type(tmp_path, parts):
    kept = parts[5:9]
    parts = [part.set_column(1, "g", pa.nulls(ROWS)) for part in parts]
    parts[5:9] = kept
    options = {"where": "g != 'a'"}
    fit = fastreg.ols("y ~ x", written(parts, tmp_path), **options)
    assert_allclose(fit.coef, fastreg.ols("y ~ x", pa.concat_tables(kept), **options).coef)


def test_a_file_that_changes_before_its_turn(tmp_path, parts):
    def work(source):
        assert not source.is_counted
        pq.write_table(parts[0][:2], tmp_path / "k=2" / "66.parquet")
        return [list(part.blocks(1)) for part in source.partitions(Request(("x",)))]

    with pytest.raises(fastreg.FileError, match=r"66.parquet changed"):
        reading(written(parts, tmp_path), Uses(), work)
