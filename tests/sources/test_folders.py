"""Which files a folder or a glob takes in, locally and remotely, and the columns in their paths."""

import gzip
import os
import re
import zipfile
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from pyarrow import fs
from reference import D
from saving import assert_says, refusal

import fastreg

TEXT = b"x,y\n0,1\n1,3\n2,2\n3,6\n"


def put(root, *names):
    """Each file holds D, as Parquet if its name says so."""
    for name in names:
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if ".parquet" in path.name:
            pq.write_table(pa.table(D), path)
        else:
            path.write_bytes(gzip.compress(TEXT) if ".gz" in name else TEXT)


def files_read(data):
    return fastreg.ols("y ~ x", data).n / 4


@pytest.fixture(params=["local", "remote"])
def at(request, tmp_path, monkeypatch):
    """Turns a path in the test's folder into data."""
    monkeypatch.chdir(tmp_path)
    store = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    return lambda path: fastreg.scan(path, filesystem=store if request.param == "remote" else None)


@pytest.mark.parametrize(
    "names",
    [
        ["a.parquet", "b.parquet.gzip", "c.parquet.gz", "d.parquet.snappy", "e.parquet.1"],
        ["a.csv", "b.CSV", "c.csv.gzip", "d.csv.gz"],
        ["000000_0", "000001_0.gz", "b.txt"],
    ],
)
def test_every_file_is_read_or_is_plainly_not_data(tmp_path, at, names):
    put(tmp_path / "d", *names)
    others = ["README", "readme.txt", "notes.md", "x.metadata.json", "fit.png", "~$b.xlsx", "a.crc"]
    for name in others:
        (tmp_path / "d" / name).write_text("{}")
    for name in ("model.json", "sums"):
        fastreg.moments("y ~ x", D).save(tmp_path / "d" / name)
    assert [files_read(at(path)) for path in ("d", "d/", "d/*", "d/**")] == [len(names)] * 4


@pytest.mark.parametrize("other", ["part-00001", "b.txt", "sub/b.dat", "a.csv.bak", "b.gz"])
def test_a_file_that_may_be_data_is_named_with_ways_out(tmp_path, at, other):
    put(tmp_path / "d", "a.csv", "sub/c.csv", other)
    assert f"d/{other}" in (message := refusal("y ~ x", at("d")))
    assert [files_read(at(glob)) for glob in re.findall(r"'(d/\*[^']*)'", message)] == [2, 3]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("b.xlsx", "pandas.read_excel"),
        ("b.dta", "pandas.read_stata"),
        ("b.dta.gz", "pandas.read_stata"),
        ("b.sas7bdat", "pandas.read_sas"),
        ("b.sav", "pandas.read_spss"),
        ("b.RDS", "pyreadr.read_r"),
        ("b.json", "pandas.read_json"),
        ("b.csv.zip", "Unpack"),
    ],
)
def test_other_formats_are_named(tmp_path, at, name, advice):
    put(tmp_path / "d", "a.csv", name)
    for path in ("d", "d/*", f"d/{name}"):
        assert_says(refusal("y ~ x", at(path)), name, advice)
    assert files_read(at(re.search(r"'(d/.*)'", refusal("y ~ x", at("d")))[1])) == 1


@pytest.mark.parametrize("version", [114, 118])
@pytest.mark.parametrize("name", ["a.dta", "a", "a.csv"])
def test_stata_files_under_any_name(tmp_path, name, version):
    pd.DataFrame(D).to_stata(path := tmp_path / name, version=version)
    assert_says(refusal("y ~ x", path), "Stata", "pandas.read_stata")
    assert_allclose(fastreg.ols("y ~ x", pd.read_stata(path)).coef, [0.9, 1.4])


def test_files_that_belie_their_names(tmp_path):
    with zipfile.ZipFile(tmp_path / "book.csv", "w") as book:
        book.writestr("[Content_Types].xml", "")
    assert "pandas.read_excel" in refusal("y ~ x", tmp_path / "book.csv")
    put(tmp_path, "a.parquet")
    (path := tmp_path / "a.parquet.gz").write_bytes(gzip.compress(b"PAR1"))
    assert "Unpack" in refusal("y ~ x", path)
    assert files_read((tmp_path / "a.parquet").rename(tmp_path / "a.csv")) == 1
    (path := tmp_path / "text").write_bytes(b"PAR1,x,y\n0,0,1\n0,1,3\n0,2,2\n0,3,6\n")
    assert files_read(path) == files_read(path.rename(tmp_path / os.fsdecode(b"\xff.csv"))) == 1


@pytest.mark.parametrize(
    ("glob", "count"),
    [
        ("**/sales.parquet", 3),
        ("a/**/sales.parquet", 2),
        ("*/sales.parquet", 1),
        ("**/b/*.parquet", 2),
        ("*.parquet", 5),
        ("run[1].parquet", 1),
        ("run[12].parquet", 2),
        ("c [1]/*.parquet", 1),
        ("*/", 4),
        ("a/*", 3),
        ("a/_temporary/*", 1),
        ("*/*.log", 1),
    ],
)
def test_one_glob_serves_local_and_remote_paths(tmp_path, at, glob, count):
    put(
        tmp_path, "sales.parquet", "run1.parquet", "run2.parquet", "_old.parquet", "c [1]/0.parquet"
    )
    put(tmp_path, "a/sales.parquet", "a/b/sales.parquet", "a/b/presales.parquet", "a/rows.log")
    put(tmp_path, "a/_temporary/sales.parquet", ".cache/sales.parquet")
    pq.write_table(pa.table({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3]}), tmp_path / "run[1].parquet")
    assert files_read(at(glob)) == count
    assert (fastreg.ols("y ~ x", at(glob)).coef[1] == pytest.approx(1)) == (
        glob == "run[1].parquet"
    )


@pytest.mark.parametrize(
    ("sign", "kind"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("metadata/00001-9c12d441-03fe.gz.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
        ("data/year=2024/ducklake-01977ee2-4b2a-7c3f-9d1e-0123456789ab.parquet", "DuckLake"),
    ],
)
def test_versioned_tables_are_refused_from_any_level(tmp_path, at, sign, kind):
    put(tmp_path / "lake/t", sign, "data/year=2024/0.parquet")
    put(tmp_path / "lake/plain", "0.parquet", "metadata/x.metadata.json")
    for path in (
        "lake",
        "lake/t",
        "lake/t/data/year=2024",
        "lake/t/data/*/*.parquet",
        "**/*.parquet",
    ):
        assert_says(refusal("y ~ x", at(path)), kind, "deleted rows")
    # The table's own library lists its live files by name.
    assert files_read(at("lake/t/data/year=2024/0.parquet")) == files_read(at("lake/plain")) == 1


def test_a_file_that_two_paths_lead_to_counts_once(tmp_path):
    put(tmp_path, "year=2023/a.csv", "year=2024/a.csv")
    (tmp_path / "latest").symlink_to("year=2024")
    (tmp_path / "current.csv").symlink_to("year=2024/a.csv")
    (tmp_path / "year=2023/loop").symlink_to("..")
    (tmp_path / "year=2023/b.csv").hardlink_to(tmp_path / "year=2023/a.csv")
    for data in (tmp_path, tmp_path / "**/*.csv", [tmp_path / "current.csv", tmp_path]):
        fits = fastreg.ols("y ~ x", data, by="year")
        assert (fits.keys["year"].to_pylist(), fits.n.tolist()) == ([2023, 2024], [4, 4])
    assert files_read([tmp_path / "current.csv"] * 2) == 2
    (tmp_path / "year=2024/b.csv").hardlink_to(tmp_path / "year=2023/a.csv")
    assert_says(refusal("y ~ x", tmp_path), "year=2023/a.csv", "year=2024/b.csv", "one file")


def test_links_to_nothing_and_pipes_are_named(tmp_path):
    put(tmp_path, "a.csv")
    (other := tmp_path / "b.csv").symlink_to("gone.csv")
    assert "b.csv: No such file" in refusal("y ~ x", tmp_path)
    other.unlink()
    os.mkfifo(other)
    assert "b.csv" in refusal("y ~ x", tmp_path)


@pytest.mark.parametrize(
    ("data", "refused", "allowed"),
    [
        ("d", ["d/p.csv", "d/sub/p.parquet", "link/p.csv"], ["p.csv", "d/_p.csv"]),
        ("d/*.csv", ["d/p.csv", "link/p.csv"], ["d/p.parquet", "d/sub/p.csv"]),
        ("d/**/*.csv", ["d/sub/p.csv"], ["d/p.tsv"]),
        ("d/a.csv", [], ["d/p.csv"]),
    ],
)
def test_an_output_never_joins_the_inputs(tmp_path, monkeypatch, data, refused, allowed):
    monkeypatch.chdir(tmp_path)
    put(tmp_path, "d/a.csv", "d/sub/b.csv")
    (tmp_path / "link").symlink_to("d")
    fit, other = fastreg.ols("y ~ x", data), fastreg.ols("y ~ x", D)
    for out in refused:
        for write in (fit.table_to, lambda out: other.predict_to(data, out)):
            with pytest.raises(fastreg.FileError, match="next read"):
                write(out)
        assert not os.path.exists(out)
    for out in allowed:
        assert fit.predict_to(data, out) == fit.n
    fit.save("d/model.json")
    assert fastreg.ols("y ~ x", data).n == fit.n


def keys_of(root, values, suffix=".parquet", **options):
    put(root, *(f"k={value}/0{suffix}" for value in values))
    return fastreg.ols("y ~ x", fastreg.scan(root, **options), by="k").keys["k"].to_pylist()


@pytest.mark.parametrize("code", ["007", "7", "1.10", "1.5", "12E4", "0x1F", "+5", "2024-01-01"])
def test_a_key_does_not_depend_on_its_neighbours(tmp_path, backend, code):
    put(tmp_path, f"0/store={code}/a.csv", "0/store=A1/a.csv", f"1/store={code}/a.csv")
    first, second = (fastreg.moments("y ~ x", tmp_path / day, by="store") for day in "01")
    for fits in ((first + second).fit(), (second + first).fit()):
        assert dict(zip(fits.keys["store"].to_pylist(), fits.n, strict=True)) == {code: 8, "A1": 4}


@pytest.mark.filterwarnings("ignore:.*the clusters show none of their variance")  # All are alike.
def test_padded_numbers_are_still_numbers_in_terms_and_conditions(tmp_path, backend):
    put(tmp_path, *(f"month={month:02}/a.parquet" for month in range(1, 13)))
    assert fastreg.ols("y ~ x + month", tmp_path).names == ["Intercept", "x", "month"]
    for role in ({}, {"by": "month"}, {"cluster": "month"}):
        assert np.sum(fastreg.ols("y ~ x", tmp_path, where="month <= 6", **role).n) == 24
    fits = fastreg.ols("y ~ x", tmp_path, where="month > 8", by="month")
    assert fits.keys["month"].to_pylist() == ["09", "10", "11", "12"]
    assert fastreg.ols("y ~ x", tmp_path / "month=1*", where="month != 'other'").n == 12
    put(tmp_path, "month=other/a.parquet")
    assert fastreg.ols("y ~ x + month", tmp_path, where="month != 'other'").n == 48


MIDNIGHT = datetime(2023, 12, 31, 23, tzinfo=UTC)


@pytest.mark.parametrize(
    ("values", "keys"),
    [
        (["1", "NULL"], [1, None]),
        (["1.5", "nan"], [1.5, None]),
        (["1", "1.0", "2.5"], [1, 2.5]),
        (["2024-01-01", "null"], [date(2024, 1, 1), None]),
        (["NA", "NULL"], ["NA", None]),
        (["NULL", "__HIVE_DEFAULT_PARTITION__"], ["NULL", None]),
        (["true", "False"], [False, True]),
        ([2**63 + 1, 2**63 + 2], [2**63 + 1, 2**63 + 2]),
        (["%E4", "%F6"], [r"\xe4", r"\xf6"]),
        # As DuckDB, Polars, pyarrow and Dask write one moment.
        (
            [
                "2023-12-31%2023%3A00%3A00%2B00",
                "2024-01-01%2000%3A00%3A00.000000+01%3A00",
                "2023-12-31%2023%3A00%3A00.000000Z",
                "2024-01-01 00:00:00+01:00",
            ],
            [MIDNIGHT],
        ),
        (["2023-12-31%2023%3A00%3A00.000000000Z"], [MIDNIGHT]),
    ],
)
def test_values_are_read_as_their_writers_mean_them(tmp_path, values, keys):
    assert keys_of(tmp_path, values) == keys


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
@pytest.mark.parametrize(
    ("values", "options", "keys"),
    [
        (["7", "NULL"], {"types": {"k": "text"}}, ["7", "NULL"]),
        (["007", "7", "NULL"], {"types": {"k": "integer"}}, [7, None]),
        (["1.10", "2"], {"types": {"k": "number"}}, [1.1, 2]),
        (["5%25"], {"types": {"k": "percent"}}, [0.05]),
        (["0", "1"], {"types": {"k": "boolean"}}, [False, True]),
        (["20240301"], {"types": {"k": "date"}, "date_format": "%Y%m%d"}, [date(2024, 3, 1)]),
    ],
)
def test_types_apply_to_folder_columns(tmp_path, suffix, values, options, keys):
    found = keys_of(tmp_path, values, suffix, **options)
    assert (found, type(found[0])) == (keys, type(keys[0]))


def test_types_that_do_not_fit_the_folders(tmp_path):
    with pytest.raises(fastreg.DataError, match="k=A1 cannot be read as 'integer'"):
        keys_of(tmp_path, ["1", "A1"], types={"k": "integer"})
    assert "Only CSV" in refusal("y ~ x", fastreg.scan(tmp_path, types={"x": "text"}))
    put(tmp_path, "both/x=0/a.csv")
    data = fastreg.scan(tmp_path / "both", types={"x": "text"})
    assert fastreg.ols("y ~ x", data).names == ["Intercept", "x[1]", "x[2]", "x[3]"]
