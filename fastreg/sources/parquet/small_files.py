"""Many small Parquet files. Opening one costs as much as decoding it, so that is done only once.

They are taken to have the columns of the first, and each is checked as it is read.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

import pyarrow as pa

from ...columns import Block, RowPlace
from ..base import Request
from ..guesses import Unlike
from ..joining import MOST_FILES, Places
from ..storage import File, FileSource, naming
from . import Layout, Leaves, ParquetFile, damaged, open_parquet, reader_of

_SMALL_BYTES, _FEW_ROWS, _MANY_FILES = 1 << 17, 1 << 12, 64


@dataclass(frozen=True)
class _Files:
    files: Sequence[File]
    layout: Layout
    leaves: Leaves
    is_small = False

    def blocks(self, threads: int) -> Iterator[Block]:
        pending: list[tuple[pa.RecordBatch, RowPlace]] = []
        rows = 0
        for file in self.files:
            for batch, place in self._batches(file):
                pending.append((batch, place))
                if (rows := rows + batch.num_rows) >= self.leaves.request.block_rows:
                    yield from self._joined(pending)
                    pending, rows = [], 0
        if pending:
            yield from self._joined(pending)

    def _batches(self, file: File) -> Iterator[tuple[pa.RecordBatch, RowPlace]]:
        with naming(file.name):
            stream, leaves = pa.BufferReader(file.contents()), self.leaves
            reader = reader_of(stream, pre_buffer=False, page_checksum_verification=True)
            if not self.layout.describes(reader):
                raise Unlike
            row, footer = 0, reader.metadata
            groups = range(footer.num_row_groups)
            for batch in reader.iter_batches(leaves.request.block_rows, groups, leaves.all, False):
                yield batch, RowPlace(row, file.name)
                row += batch.num_rows
        if row != sum(footer.row_group(group).num_rows for group in groups):
            raise damaged(file)

    def _joined(self, pending: list[tuple[pa.RecordBatch, RowPlace]]) -> list[Block]:
        block, batches = self.leaves.unpacking.block, [batch for batch, _ in pending]
        try:
            whole = pa.concat_batches(batches)
        except pa.ArrowException:  # Their labels may be too many for the type of their codes.
            return [block(batch, None, place) for batch, place in pending]
        starts = list(accumulate(map(len, batches[:-1]), initial=0))
        return [block(whole, None, Places(starts, [place for _, place in pending]))]


class SmallFiles(FileSource):
    """Neighbours in one folder. `file` is the first of them."""

    is_counted = is_cheap = False

    def __init__(self, files: Sequence[File], model: ParquetFile) -> None:
        self.file, self.schema = files[0], model.schema
        self._files, self._layout = files, model.layout
        share = sum(file.size or 0 for file in files) / (model.file.size or 1)
        self.rows = 1 + int(share * (model.rows or 0))

    def partitions(self, request: Request, start: int = 0) -> list[_Files]:
        return [_Files(self._files, self._layout, self._layout.leaves(request))]


def skim(files: Sequence[File]) -> list[FileSource] | None:
    """None unless they are many, local and small, and a sample of them are alike."""
    if len(files) < _MANY_FILES or not all(map(_is_small, files)):
        return None
    model, *others = open_parquet([files[0], files[len(files) // 2], files[-1]], 0)
    is_alike = all(other.layout is model.layout for other in others)
    if not (is_alike and 0 < (model.rows or 0) <= _FEW_ROWS):
        return None
    folders = [list(alike) for _, alike in groupby(files, _folder_of)]
    return [
        SmallFiles(folder[first : first + MOST_FILES], model)
        for folder in folders
        for first in range(0, len(folder), MOST_FILES)
    ]


def _is_small(file: File) -> bool:
    return file.size is not None and file.size <= _SMALL_BYTES and not file.is_remote


def _folder_of(file: File) -> str:
    return file.name.replace(os.sep, "/").rpartition("/")[0]
