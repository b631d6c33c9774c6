"""The least that a fit could cost: a bare read or decode of the same bytes, on every core."""

import mmap
import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as pc
import pyarrow.parquet as pq

from fastreg.machine import cores, in_parallel

from .case import Prepare
from .data import Table


def memory(table: Table) -> Any:
    """A bitwise OR over X and y."""
    flat = [array.ravel("K") for array in table.xy()]
    words = [a[: len(a) // 8 * 8].view(np.uint64) for a in flat]
    threads = cores() if flat[0].nbytes > 1 << 22 else 1
    parts = [part for array in words for part in np.array_split(array, threads)]
    return lambda: in_parallel(np.bitwise_or.reduce, parts, threads)


def batches(
    path: Path, columns: list[str], groups: Any = None, metadata: Any = None
) -> Iterator[Any]:
    with pq.ParquetFile(path, metadata=metadata, pre_buffer=False, buffer_size=1 << 14) as file:
        yield from file.iter_batches(1 << 14, groups, columns, use_threads=False)


def parquet_with(*others: str) -> Prepare:
    """A thread for each row group, or for each file where there are many."""

    def prepare(table: Table) -> Any:
        paths, columns = table.paths("parquet"), [*table.names, *others]

        def decode(piece: tuple[Path, Any, Any]) -> int:
            return sum(len(batch) for batch in batches(piece[0], columns, *piece[1:]))

        def run() -> Any:
            if len(paths) > 1:
                return in_parallel(decode, [(path, None, None) for path in paths], cores())
            footer = pq.read_metadata(paths[0])
            pieces = [(paths[0], [group], footer) for group in range(footer.num_row_groups)]
            return in_parallel(decode, pieces, cores())

        return run

    return prepare


parquet = parquet_with("y")


def csv(table: Table) -> Any:
    """Ranges of 8 MiB that end at line ends, each parsed on its own thread in cached blocks."""
    path, schema = table["csv"], next(table.chunks(3)).schema
    read = pc.ReadOptions(use_threads=False, column_names=schema.names, block_size=1 << 19)
    # Arrow's leanest options: its own marks for nulls, and looking for quotes, cost time.
    parse = pc.ParseOptions(quote_char='"' if table.quoting != "needed" else False)
    convert = pc.ConvertOptions(
        column_types=schema, include_columns=[*table.names, "y"], null_values=[""]
    )

    def run() -> Any:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text:
            edges = [text.find(b"\n", at) + 1 for at in range(0, len(text), 8 << 20)]
        with pa.memory_map(path) as mapped:
            whole = mapped.read_buffer()
            ranges = [whole[a:b] for a, b in pairwise([*edges, len(whole)]) if a < b]
            return in_parallel(lambda r: len(pc.read_csv(r, read, parse, convert)), ranges, cores())

    return run


def cold(prepare: Prepare) -> Prepare:
    """Drops the Parquet file from the page cache at the start of each round."""

    def prepare_cold(table: Table) -> Any:
        run, path = prepare(table), table["parquet"]

        def run_cold() -> Any:
            with open(path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return run()

        return run_cold

    return prepare_cold


FOR_SOURCE = {"arrays": memory, "pandas": memory, "polars": memory, "parquet": parquet, "csv": csv}
