"""Seeded tables, made on demand in memory or as cached files."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as pc
import pyarrow.parquet as pq

from .recipes import RECIPES

SIZE = os.environ.get("FASTREG_BENCH_SIZE", "full")
FOLDER = Path(os.environ.get("FASTREG_BENCH_DATA") or Path(tempfile.gettempdir(), "fastreg-bench"))
_CHUNK = 1 << 18


def sized(full: int, least: int = 2000) -> int:
    """A full-size count, cut down for a quick or tiny run."""
    return max(full // {"full": 1, "quick": 20, "tiny": 2000}[SIZE], min(least, full))


@dataclass(frozen=True)
class Table:
    recipe: str
    rows: int
    width: int = 20
    groups: int = 0
    order: str = "C"
    """The layout of the array X."""
    used: int | None = None
    """How many of the predictors the model uses, if not all."""
    row_group: int = _CHUNK
    codec: str = "snappy"
    files: int = 1
    quoting: str = "needed"

    @property
    def names(self) -> list[str]:
        return [f"x{j}" for j in range(self.used or self.width)]

    def formula(self, source: str = "", target: str = "y") -> str:
        return f"{target} ~ " + ("X" if source == "arrays" else " + ".join(self.names))

    def small(self) -> "Table":
        rows = min(self.rows, max(2000, 4 * self.width))
        return replace(self, rows=rows, groups=min(self.groups, 20), files=min(self.files, 2))

    def __getitem__(self, source: str) -> Any:
        """The table as "arrow", "arrays", "pandas" or "polars", or a "parquet" or "csv" path."""
        asked.append(source)
        return _made(self, source)

    def xy(self, target: str = "y") -> tuple[Any, Any]:
        return self["arrays"]["X"], self["arrays"][target]

    def paths(self, source: str) -> list[Path]:
        path = Path(self[source])
        return sorted(path.iterdir()) if path.is_dir() else [path]

    def chunks(self, step: int = _CHUNK) -> Iterator[pa.Table]:
        for start in range(0, self.rows, step):
            index = np.arange(start, min(start + step, self.rows))
            rng = np.random.default_rng([self.width, start])
            yield pa.table(RECIPES[self.recipe](rng, index, self))


@cache
def _made(table: Table, source: str) -> Any:
    return _MAKERS[source](table)


forget = _made.cache_clear
asked: list[str] = []
"""The sources used since this was last cleared."""


def bytes_read(table: Table) -> int:
    """The size of the files asked for, less any unused predictors, or of the columns in memory."""
    for source in {"parquet", "csv"}.intersection(asked):
        size = sum(path.stat().st_size for path in table.paths(source))
        return size * (len(table.names) + 1) // (table.width + 1)
    sample = next(table.chunks(3))
    used = sample.column_names if table.recipe.endswith("targets") else [*table.names, "y"]
    return table.rows * sum(sample[name].type.bit_width for name in used) // 8


def _arrays(table: Table) -> dict[str, Any]:
    whole = pa.concat_tables(table.chunks())
    others = [name for name in whole.column_names if not name.startswith("x")]
    predictors = np.stack([whole[name].to_numpy() for name in table.names]).T
    arrays = {name: whole[name].to_numpy().copy() for name in others}
    return {"X": np.asarray(predictors, order=table.order), **arrays}


def _polars(table: Table) -> Any:
    import polars as pl

    return pl.from_arrow(table["arrow"], rechunk=True)


def _cached(table: Table, suffix: str, write: Callable[[Table, Path], None]) -> str:
    """The name depends on a sample of the rows, so that a changed recipe makes a new file."""
    sample = next(table.chunks(3)).to_pydict()
    digest = sha256(repr((astuple(table), sample)).encode()).hexdigest()[:8]
    path = FOLDER / f"{table.recipe}-{table.rows}x{table.width}-{digest}{suffix}"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            write(table, Path(scratch, path.name))
            shutil.move(Path(scratch, path.name), path)
        os.sync()  # Writing back in the background would slow the first contender.
    return str(path)


def _write_parquet(table: Table, path: Path) -> None:
    if table.files > 1:
        path.mkdir()
        for i, chunk in enumerate(table.chunks(-(-table.rows // table.files))):
            pq.write_table(chunk, path / f"part-{i:05}.parquet", compression=table.codec)
        return
    huge = table.row_group > _CHUNK
    chunks = [pa.concat_tables(table.chunks())] if huge else table.chunks()
    with pq.ParquetWriter(path, next(table.chunks(3)).schema, compression=table.codec) as writer:
        for chunk in chunks:
            writer.write_table(chunk, table.row_group)


def _write_lake(table: Table, path: Path) -> None:
    """A folder for each of `files` days. They share one day's rows, since only one is read."""
    for day in np.datetime64("2024-01-01") + np.arange(table.files):
        (folder := path / f"day={day}").mkdir(parents=True)
        if written := next(path.glob("*/*"), None):
            shutil.copy(written, folder)
        else:
            _write_parquet(replace(table, files=1), folder / "part.parquet")


def _write_csv(table: Table, path: Path) -> None:
    options = pc.WriteOptions(quoting_style=table.quoting)
    with pc.CSVWriter(path, next(table.chunks(3)).schema, write_options=options) as writer:
        for chunk in table.chunks():
            writer.write_table(chunk)


def scratch(name: str) -> str:
    """A path for a contender's output."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    return str(FOLDER / f"output-{name}")


_MAKERS: dict[str, Callable[[Table], Any]] = {
    "arrow": lambda table: pa.concat_tables(table.chunks()),
    "arrays": _arrays,
    "pandas": lambda table: table["arrow"].to_pandas(),
    "polars": _polars,
    "parquet": lambda table: _cached(table, ".parquet", _write_parquet),
    "lake": lambda table: _cached(table, ".lake", _write_lake),
    "csv": lambda table: _cached(table, ".csv", _write_csv),
}

PANEL = Table("panel", sized(2_000_000), groups=sized(10_000, 50))
PANEL_10X = replace(PANEL, rows=10 * PANEL.rows)
