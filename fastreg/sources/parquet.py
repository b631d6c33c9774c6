"""A Parquet file. Each thread decodes its own row groups, a few pages at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..columns import Block, RowPlace, is_text
from ..errors import FileError, SchemaError
from ..schema import Field, LazySchema, field_of, is_row_label
from .base import SMALL_VALUES, Request, Source
from .files import File
from .memory import index_columns, stored_field

# Smaller than a page, so that pages are read straight into place. It also bounds the memory
# of a huge row group, which mapping the file would not.
_BUFFER_BYTES = 1 << 16
# Each request to a remote store is slow, so a row group up to this size is fetched all at once.
_MOST_PREFETCHED_BYTES = 192 << 20
_REMOTE_BUFFER_BYTES = 8 << 20
_BLOCKS_IN_A_PARTITION = 2


def _reader(stream: pa.NativeFile, metadata: Any, **options: Any) -> Any:
    reader = pq.ParquetReader()
    # Nanoseconds would wrap dates outside the years 1677 to 2262.
    reader.open(stream, metadata=metadata, coerce_int96_timestamp_unit="us", **options)
    return reader


@dataclass(frozen=True)
class RowGroups:
    file: File
    metadata: Any
    groups: range
    first_row: int
    rows: int
    start: int
    leaves: tuple[int, ...]
    dictionaries: tuple[int, ...]
    request: Request

    @property
    def is_small(self) -> bool:
        return self.rows * len(self.leaves) <= SMALL_VALUES

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "metadata": None}  # Workers read the footer for themselves.

    def blocks(self, threads: int) -> Iterator[Block]:
        done = 0
        with self.file.reading(), self.file.open() as stream:
            try:
                for batch in self._batches(stream, threads):
                    arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
                    place = RowPlace(self.first_row + done, self.file.name)
                    yield self.request.block(batch.num_rows, arrays, self.start + done, place)
                    done += batch.num_rows
            except (OSError, pa.ArrowException):
                self.file.check_unchanged()
                raise
            self.file.check_unchanged()
        if done != self.rows:
            raise FileError(f"{self.file.name} is damaged: it has fewer rows than its footer says.")

    def _batches(self, stream: pa.NativeFile, threads: int) -> Iterator[pa.RecordBatch]:
        remote = self.file.filesystem is not None
        at_once = remote and 8 * self.rows * len(self.leaves) <= _MOST_PREFETCHED_BYTES
        reader = _reader(
            stream,
            self.metadata,
            read_dictionary=self.dictionaries or None,
            pre_buffer=at_once,
            buffer_size=0 if at_once else _REMOTE_BUFFER_BYTES if remote else _BUFFER_BYTES,
            page_checksum_verification=True,
        )
        # Arrow's own pool spreads the columns, which serves when row groups are too few.
        spread = threads > 1 and self.request.threads >= pa.cpu_count() and not self.is_small
        batches = reader.iter_batches(self.request.block_rows, self.groups, self.leaves, spread)
        return iter(batches)


class ParquetFile(Source):
    def __init__(self, file: File) -> None:
        self.file = file
        with file.reading(), file.open() as stream:
            reader = _reader(stream, None)
            self._metadata, self.arrow = reader.metadata, reader.schema_arrow
            self._owners = [path[0] for path in reader.column_paths]
        self.rows = self._metadata.num_rows
        self.schema = LazySchema(self.arrow.names, self._field)

    def _field(self, name: str) -> Field:
        if len(positions := self.arrow.get_all_field_indices(name)) > 1:
            raise SchemaError(f"{self.file.name} has {len(positions)} columns named {name!r}.")
        kind = self.arrow.field(name).type
        if is_row_label(name) or name in _index_columns(
            self.arrow.metadata and self.arrow.metadata.get(b"pandas")
        ):
            return replace(field_of(kind), role="row label")
        if pa.types.is_dictionary(kind) and kind.ordered:
            for partition in self.partitions(Request((name,), block_rows=1024)):
                return stored_field(next(partition.blocks(1)).stored[name])
        return field_of(kind)

    def partitions(self, request: Request, start: int = 0) -> Iterator[RowGroups]:
        wanted, metadata = set(request.stored), self._metadata
        leaves = tuple(leaf for leaf, name in enumerate(self._owners) if name in wanted)
        coded = set(request.columns).difference(request.verbatim)
        dictionaries = tuple(
            leaf
            for leaf in leaves
            if self._owners[leaf] in coded
            and _suits_dictionary(self.arrow.field(self._owners[leaf]).type, metadata, leaf)
        )
        first = first_row = rows = 0
        for group in range(metadata.num_row_groups):
            rows += metadata.row_group(group).num_rows
            is_last = group == metadata.num_row_groups - 1
            if rows >= _BLOCKS_IN_A_PARTITION * request.block_rows or (is_last and rows):
                groups = range(first, group + 1)
                yield RowGroups(
                    self.file,
                    metadata,
                    groups,
                    first_row,
                    rows,
                    start + first_row,
                    leaves,
                    dictionaries,
                    request,
                )
                first, first_row, rows = group + 1, first_row + rows, 0


def _suits_dictionary(kind: pa.DataType, metadata: Any, leaf: int) -> bool:
    """Whether text repeats enough to be read as codes. Otherwise Arrow would hash every value."""
    if not is_text(kind) or pa.types.is_fixed_size_binary(kind) or not metadata.num_row_groups:
        return False
    chunk = metadata.row_group(0).column(leaf)
    return bool(
        chunk.has_dictionary_page and chunk.total_uncompressed_size < 4 * chunk.num_values + 4096
    )


@lru_cache(maxsize=8)
def _index_columns(pandas_metadata: bytes | None) -> tuple[str, ...]:
    return index_columns(pa.schema([], {b"pandas": pandas_metadata})) if pandas_metadata else ()
