"""A state that is too large to copy is filled in order, by all the threads."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from reference import frame

import fastreg
from fastreg.statistics.cross_products import CrossProducts


@pytest.fixture
def merges(monkeypatch):
    found, merge = [], CrossProducts.merge
    monkeypatch.setattr(CrossProducts, "merge", lambda *args: found.append(merge(*args)))
    return found


@pytest.mark.parametrize("limit", [0, 1500])
@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        ("ols", "y ~ a + h", {"by": "year", "cov": "hc1", "test": 0.1}),
        ("ols", "y ~ a + b", {"cluster": ["firm", "g"]}),
        ("glm", "k ~ a", {"by": "year", "family": "poisson"}),
    ],
)
def test_ordered_passes_agree_with_copied_ones(
    backend, blocks_of, monkeypatch, merges, tmp_path, limit, model, formula, options
):
    data = frame(240).sort_values("year")
    pq.write_table(pa.Table.from_pandas(data), path := tmp_path / "d.parquet", row_group_size=20)
    blocks_of(20)
    copied = getattr(fastreg, model)(formula, path, threads=2, **options)
    count = len(merges)
    monkeypatch.setattr("fastreg.tuning.KEYED_COPY_BYTES", limit)
    ordered = getattr(fastreg, model)(formula, path, threads=2, **options)
    assert_allclose([ordered.coef, ordered.se], [copied.coef, copied.se], rtol=1e-7)
    assert np.array_equal(ordered.n, copied.n)
    if not limit and "by" in options:
        assert len(merges) == count > 0


def test_errors_come_in_the_order_of_the_rows(blocks_of, monkeypatch):
    data = frame(240)
    data.loc[[130, 200], "a"] = np.inf
    blocks_of(20)
    monkeypatch.setattr("fastreg.tuning.KEYED_COPY_BYTES", 0)
    with pytest.raises(fastreg.DataError, match="row 131"):
        fastreg.ols("y ~ a", data, by="firm", threads=3)


def test_a_small_file_is_mapped_whole_in_little_memory(backend, tmp_path):
    x = np.arange(3000.0)
    pq.write_table(pa.table({"x": x, "y": 1 + 2 * x}), path := tmp_path / "d.parquet")
    assert_allclose(fastreg.ols("y ~ x", path).predict(path, memory="100kB"), 1 + 2 * x)
    assert fastreg.describe(path, memory="100kB").shape == (3000, 2)
