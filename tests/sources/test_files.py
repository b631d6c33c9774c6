"""Paths, globs, folders, Arrow files, the copy kept for later passes, and what a fit imports."""

import io
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from saving import ROWS, assert_fits, assert_says, every_route, refusal, sample, saved, text_of

import fastreg
from fastreg.columns import to_arrow
from fastreg.sources import Request, Uses, reading
from fastreg.sources.csv.parser import Parser

__all__ = ["saved"]
CLEAN = sample()
TABLE = pa.table(CLEAN)


def write(path, table=TABLE):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        path.write_text(text_of(table.to_pydict()))
    elif path.suffix in (".arrow", ".arrows"):
        new = pa.ipc.new_file if path.suffix == ".arrow" else pa.ipc.new_stream
        with new(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write_table(table, 700)
    else:
        pq.write_table(table, path, row_group_size=400)
    return path


formats = pytest.mark.parametrize("suffix", [".parquet", ".csv", ".arrow", ".arrows"])


@formats
def test_ways_to_name_files(tmp_path, monkeypatch, blocks_of, suffix):
    blocks_of(150)
    paths = [
        write(tmp_path / "d [1]" / f"{i}{suffix}", TABLE.slice(1000 * i, 1000)) for i in range(3)
    ]
    monkeypatch.chdir(tmp_path)
    expected = fastreg.ols("y ~ .", CLEAN).predict(CLEAN)
    names = ["d [1]", tmp_path / "d [1]", "*", f"*/*{suffix}", "**", paths, set(paths)]
    for data in [*names, iter(paths[::-1]), fastreg.scan(paths), paths[0].parent.as_uri()]:
        np.testing.assert_allclose(fastreg.ols("y ~ .", CLEAN).predict(data), expected)


@formats
def test_formats_agree_on_every_backend(tmp_path, blocks_of, backend, suffix):
    blocks_of(500)
    path = write(tmp_path / f"a{suffix}")
    assert_fits(fastreg.ols("y ~ .", path), CLEAN)
    held, expected = (fastreg.ols("y ~ .", data, test=0.3, cov="hc1") for data in (path, CLEAN))
    np.testing.assert_allclose([*held.se, held.test.mse], [*expected.se, expected.test.mse])


def test_a_list_may_mix_formats_and_lack_suffixes(tmp_path):
    names = ["a.csv", "b.parquet", "c.arrow"]
    paths = [write(tmp_path / name, TABLE.slice(1000 * i, 1000)) for i, name in enumerate(names)]
    assert_fits(fastreg.ols("y ~ .", paths), CLEAN)
    assert_says(refusal("y ~ .", tmp_path), "'arrow', 'csv', 'parquet'", "glob")
    assert_fits(fastreg.ols("y ~ .", [path.rename(path.with_suffix("")) for path in paths]), CLEAN)


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".snappy.parquet"])
def test_a_folder_as_spark_writes_it(tmp_path, backend, suffix):
    columns = {**CLEAN, "year": [2020 + i % 3 for i in range(ROWS)]}
    columns["g"] = [{"east": "a b/c", "west": None}.get(label, label) for label in CLEAN["g"]]
    for folder, label in [
        ("a%20b%2Fc", "a b/c"),
        ("north", "north"),
        ("__HIVE_DEFAULT_PARTITION__", None),
    ]:
        for year in (2020, 2021, 2022):
            rows = [
                i for i in range(ROWS) if (columns["g"][i], columns["year"][i]) == (label, year)
            ]
            order = ["y", "x"][:: 1 if year % 2 else -1]
            write(
                tmp_path / f"g={folder}/year={year}/part-0{suffix}", TABLE.take(rows).select(order)
            )
    write(
        tmp_path / f"g=north/year=2020/part-1{suffix}", pa.table({"other": pa.array([], pa.int8())})
    )
    write(tmp_path / f"_temporary/0/part-9{suffix}")
    (tmp_path / "g=south").mkdir()
    for name in ("_SUCCESS", "g=south/_SUCCESS", f"g=north/year=2020/part-2{suffix}"):
        (tmp_path / name).touch()
    for name in (
        "._SUCCESS.crc",
        f"g=north/year=2020/.part-0{suffix}.crc",
        "README.md",
        "_metadata",
    ):
        (tmp_path / name).write_text("not data")
    for data in (tmp_path, tmp_path / "g=*", tmp_path / "**" / f"*{suffix}"):
        assert_fits(fastreg.ols("y ~ x + g + year", data), columns)
    assert set(fastreg.ols("y ~ .", tmp_path).names) == {"Intercept", "x", "g[north]", "year"}


def test_folder_columns_alone_and_kept(tmp_path):
    for store, day, y in [("007", "2024-01-01", [1.0, 3.0]), ("010", "2024-01-03", [6.0])]:
        write(
            tmp_path / "run=1" / f"store={store}" / f"day={day}" / "0.parquet", pa.table({"y": y})
        )
    fit = fastreg.ols("y ~ day", tmp_path / "run=1")
    assert fit.coef[1] == pytest.approx(2)
    assert fastreg.ols("y ~ . - day", tmp_path / "run=1").names == ["Intercept", "store"]
    fit.predict_to(tmp_path / "run=1", tmp_path / "out.parquet", keep=["store", "day"])
    out = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert (out["store"], out["day"][2]) == (["007", "007", "010"], date(2024, 1, 3))
    np.testing.assert_allclose(out["prediction"], [2, 2, 6])


def test_a_glob_takes_what_a_shell_would(tmp_path):
    write(tmp_path / "_old.csv", TABLE.slice(0, 1000))
    write(tmp_path / "new.csv", TABLE.slice(1000))
    (tmp_path / "_SUCCESS").write_text("{}")
    assert_fits(fastreg.ols("y ~ .", tmp_path / "*"), CLEAN)


def test_files_that_cannot_be_used(tmp_path):
    write(tmp_path / "sales.csv")
    assert_says(refusal("y ~ x", tmp_path / "sale.csv"), "no file", "sale.csv", "'sales.csv'")
    assert_says(refusal("y ~ x", tmp_path / "*.parquet"), "No file matches", "*.parquet")
    assert_says(refusal("y ~ x", fastreg.scan([])), "empty")
    assert_says(refusal("y ~ x", [tmp_path / "sales.csv", CLEAN]), "paths or tables")
    (tmp_path / "book.xlsx").write_bytes(b"PK")
    assert_says(refusal("y ~ x", tmp_path / "book.xlsx"), "book.xlsx", "CSV")
    (tmp_path / "more.csv.zip").write_bytes(b"PK")
    assert_says(refusal("y ~ x", tmp_path), "book.xlsx")
    (tmp_path / "book.xlsx").unlink()
    assert_says(refusal("y ~ x", tmp_path), "more.csv.zip")
    (tmp_path / "nothing").mkdir()
    assert_says(refusal("y ~ x", tmp_path / "nothing"), "no Parquet, CSV or Arrow files")
    path = write(tmp_path / "delta" / "0.parquet")
    assert_says(refusal("y ~ x", fastreg.scan(path, decimal=",")), "'decimal'", "0.parquet")
    write(tmp_path / "delta" / "_delta_log" / "0.checkpoint.parquet")
    assert_says(refusal("y ~ x", tmp_path / "delta"), "Delta")


@pytest.mark.parametrize("suffix", [".arrow", ".arrows"])
def test_faults_in_arrow_files(tmp_path, blocks_of, monkeypatch, suffix):
    blocks_of(150)
    monkeypatch.setattr("fastreg.sources.ipc._BYTES_IN_A_PARTITION", 1)
    x = np.where(np.arange(ROWS) == 2500, np.inf, CLEAN["x"])
    path = write(tmp_path / f"a{suffix}", pa.table({**CLEAN, "x": x}))
    assert_says(refusal("y ~ x", path), "row 2501", path.name)
    path.write_bytes(path.read_bytes()[:9000])
    assert_says(refusal("y ~ x", path), "Cannot read", path.name)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    writer = threading.Thread(target=path.write_text, args=[text_of(CLEAN)])
    writer.start()
    assert_fits(fastreg.ols("y ~ .", path, cov="hc1"), CLEAN)
    writer.join()


@formats
def test_partitions_pickle_and_work_from_another_folder(tmp_path, monkeypatch, blocks_of, suffix):
    blocks_of(150)
    write(tmp_path / "k=1" / f"a{suffix}")
    monkeypatch.chdir(tmp_path)
    source = reading("k=1", Uses(("x",)), lambda source: source)
    sent = pickle.dumps(list(source.partitions(Request(("x", "g", "k"), block_rows=150))))
    monkeypatch.chdir(tmp_path / "k=1")
    blocks = [block for partition in pickle.loads(sent) for block in partition.blocks(1)]
    assert [x for block in blocks for x in to_arrow(block.all_stored()["x"]).tolist()] == CLEAN["x"]


@formats
@pytest.mark.parametrize("change", ["rewrite", "truncate", "remove"])
@pytest.mark.parametrize("when", ["during", "between"])
def test_a_file_that_changes_is_an_error(tmp_path, blocks_of, suffix, change, when):
    blocks_of(150)
    path = write(tmp_path / f"a{suffix}")
    source = reading(path, Uses(("x",)), lambda source: source)

    def blocks():
        parts = source.partitions(Request(("x",), block_rows=150))
        return (block for part in parts for block in part.blocks(1))

    rest = blocks()
    next(rest)
    if when == "between":
        assert sum(block.rows for block in rest) > 0
        rest = None
    data, modified = path.read_bytes(), path.stat().st_mtime_ns
    path.write_bytes(data if change == "rewrite" else data[:999])
    os.utime(path, ns=(modified, modified + 1000))
    if change == "remove":
        path.unlink()
    with pytest.raises(fastreg.FastregError, match=f"{path.name}( changed|: No such file)"):
        list(rest or blocks())


@pytest.fixture
def spilled(monkeypatch):
    """The temporary files that fits open, with room in memory for only a few blocks."""
    files, original = [], tempfile.TemporaryFile

    def noted(*args, **keywords):
        files.append(original(*args, **keywords))
        return files[-1]

    monkeypatch.setattr("fastreg.sources.cache.MEMORY_BUDGET", 10_000)
    monkeypatch.setattr(tempfile, "TemporaryFile", noted)
    return files


@every_route
def test_several_passes_parse_once_spill_and_clean_up(saved, spilled, monkeypatch):
    parsed, original = [], Parser.block

    def counted(self, chunk):
        parsed.append(block := original(self, chunk))
        return block

    monkeypatch.setattr(Parser, "block", counted)
    fit = fastreg.ols("y ~ .", saved(text_of(CLEAN)), cov="hc1")
    np.testing.assert_allclose(fit.se, fastreg.ols("y ~ .", CLEAN, cov="hc1").se)
    assert sum(block.rows for block in parsed) == ROWS
    assert [file.closed for file in spilled] == [True]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
def test_no_room_for_the_copy(saved, monkeypatch):
    monkeypatch.setattr("fastreg.sources.cache.MEMORY_BUDGET", 0)
    with open("/dev/full", "r+b", buffering=1 << 20) as full:
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda: full)
        assert_says(refusal("y ~ .", saved(text_of(CLEAN)), cov="hc1"), "No space", "TMPDIR")


@pytest.mark.parametrize("last", ["1,oops,east", "1,inf,east"])
def test_the_copy_is_removed_after_an_error(saved, spilled, last):
    assert_says(refusal("y ~ .", saved(text_of(CLEAN) + last), cov="hc1"), f"line {ROWS + 2}")
    assert spilled
    assert all(file.closed for file in spilled)


def test_pieces_of_every_kind_spill(spilled, backend):
    x = np.ma.masked_greater(np.column_stack([CLEAN["x"], np.arange(ROWS) % 5]), 2.5)
    days = np.datetime64("2024-01-01") + np.arange(ROWS) % 50
    data = {"y": np.array(CLEAN["y"], ">f4"), "X": x, "g": np.array(CLEAN["g"]), "t": days}
    pieces = ({name: data[name][at : at + 500] for name in data} for at in range(0, ROWS, 500))
    fit, expected = (fastreg.ols("y ~ .", given, cov="hc3") for given in (pieces, data))
    np.testing.assert_allclose(fit.se, expected.se)
    assert [file.closed for file in spilled] == [True]


def test_a_clean_fit_imports_no_more_than_it_needs(tmp_path):
    paths = [str(write(tmp_path / f"a{suffix}")) for suffix in (".csv", ".parquet", ".arrow")]
    script = """if True:
        import sys, fastreg
        for formula in ("y ~ x", "y ~ x + g"):
            for path in sys.argv[1:]:
                assert fastreg.ols(formula, path).n == 3000
            print(*[name for name in ("pandas", "pyarrow.compute") if name in sys.modules], ".")
    """
    done = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True)
    numeric, text = done.stdout.splitlines()
    assert numeric == ".", done.stderr
    assert "pandas" not in text


def test_standard_input_stays_open(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text_of(CLEAN).encode())))
    assert_fits(fastreg.ols("y ~ .", "-"), CLEAN)
    assert not sys.stdin.closed


@pytest.mark.parametrize("is_mixed", [False, True])
def test_tiny_files_are_joined_with_their_order_and_places_kept(backend, tmp_path, is_mixed):
    random = np.random.default_rng(0)
    x, y, g = random.normal(size=450), random.normal(size=450), random.choice(list("abcde"), 450)
    for part, rows in enumerate(np.arange(450).reshape(-1, 3)):
        (folder := tmp_path / f"half={part // 75}").mkdir(exist_ok=True)
        k = rows.astype(np.int16 if is_mixed and part == 70 else np.int64)
        pq.write_table(
            pa.table({"x": x[rows], "y": y[rows], "g": g[rows], "k": k}),
            folder / f"{part:03}.parquet",
        )
    whole = {"x": x, "y": y, "g": g, "k": np.arange(450), "half": np.arange(450) // 225}
    fit, expected = (fastreg.ols("y ~ x + g + k + half", d, test=0.2) for d in (tmp_path, whole))
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-12)
    np.testing.assert_allclose(fit.predict(tmp_path), expected.predict(whole), atol=1e-12)
    with pytest.raises(fastreg.DataError, match=r"row 2 \(index 1\) of .*100.parquet"):
        fastreg.ols("y ~ I(1 / (k - 301))", tmp_path)
