"""Parquet files. Each thread decodes its own row groups, a few pages at a time."""

import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...columns import Array, Block, RowPlace, is_text
from ...errors import FileError, SchemaError
from ...machine import in_parallel
from ...schema import Field, LazySchema, field_of, labelled
from ..base import SMALL_VALUES, Request
from ..batches import Unpacking
from ..extensions import UUID_MARK, as_plain, is_marked, is_ordered
from ..frames import index_columns
from ..memory import stored_field
from ..storage import File, FileSource, naming
from .row_groups import chunks_of, is_bounded

# Smaller than a page, so that pages are read straight into place. It also bounds the memory
# of a huge row group, which mapping the file would not.
_BUFFER_BYTES = 1 << 14
# Each request to a remote store is slow, so this much of a partition is fetched at a time.
_REMOTE_BYTES, _FEWEST_REMOTE_BYTES = 32 << 20, 1 << 20
_BLOCKS_IN_A_PARTITION, _FEWEST_VALUES_IN_A_SHARE = 2, 1 << 22
# A parsed footer takes about a kilobyte for each column of each row group. Those that do not fit
# are read again when their turn comes.
_MOST_CHUNKS_IN_FOOTERS = 1 << 15
_MOST_LAYOUTS_TO_COMPARE = 16
# Reading fewer rows than this, between two row groups that are wanted, beats starting again.
_FEWEST_ROWS_TO_SKIP = 1 << 13


def reader_of(
    stream: pa.NativeFile, footer: pq.FileMetaData | None = None, **options: object
) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    # Nanoseconds would wrap dates outside the years 1677 to 2262.
    reader.open(stream, metadata=footer, coerce_int96_timestamp_unit="us", **options)
    return reader


@dataclass(frozen=True)
class Leaves:
    """The columns to read, by their positions in the file."""

    request: Request
    all: tuple[int, ...]
    labels: tuple[int, ...]
    """The text that is only told apart, and so may be read as codes."""
    unpacking: Unpacking


@dataclass(frozen=True)
class RowGroups:
    file: File
    footer: pq.FileMetaData | None
    groups: range
    rows: range
    start: int
    """The count of rows in earlier files."""
    leaves: Leaves

    @property
    def is_small(self) -> bool:
        return len(self.rows) * len(self.leaves.all) <= SMALL_VALUES

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "footer": None}  # Workers read it for themselves.

    def blocks(self, threads: int) -> Iterator[Block]:
        row, unpacking = self.rows.start, self.leaves.unpacking
        with self.file.reading() as stream:
            for batch in self._batches(stream, threads):
                yield unpacking.block(batch, self.start + row, RowPlace(row, self.file.name))
                row += batch.num_rows
        if row != self.rows.stop:
            raise damaged(self.file)

    def _batches(self, stream: pa.NativeFile, threads: int) -> Iterator[pa.RecordBatch]:
        footer, leaves, request = self.footer, self.leaves, self.leaves.request
        if footer is None and (leaves.labels or self.file.is_remote):
            footer = reader_of(stream).metadata
        coded = [leaf for leaf in leaves.labels if _repeats(footer, self.groups.start, leaf)]
        buffer_size = self._remote_buffer(footer) if self.file.is_remote else _BUFFER_BYTES
        reader = reader_of(
            stream,
            footer,
            read_dictionary=coded or None,
            pre_buffer=not buffer_size,
            buffer_size=buffer_size,
            page_checksum_verification=True,
        )
        # Arrow's own pool spreads the columns, which serves when row groups are too few.
        spread = threads > 1 and request.threads >= pa.cpu_count() and not self.is_small
        yield from reader.iter_batches(request.block_rows, self.groups, leaves.all, spread)

    def _remote_buffer(self, footer: pq.FileMetaData) -> int:
        """The bytes to fetch at a time for each column, or 0 to fetch everything at once."""
        groups, leaves = map(footer.row_group, self.groups), self.leaves.all
        size = sum(group.column(leaf).total_compressed_size for group in groups for leaf in leaves)
        if size <= _REMOTE_BYTES:
            return 0
        return max(_REMOTE_BYTES // len(leaves), _FEWEST_REMOTE_BYTES)


def _repeats(footer: pq.FileMetaData, group: int, leaf: int) -> bool:
    """Whether text repeats enough to be read as codes. Otherwise Arrow would hash every value."""
    chunk = footer.row_group(group).column(leaf)
    is_compact = chunk.total_uncompressed_size < 4 * chunk.num_values + 4096
    return bool(chunk.has_dictionary_page and is_compact)


class Layout:
    """What files with the same columns have in common. `file` is the first of them."""

    def __init__(self, file: File, reader: pq.ParquetReader, tested: Collection[str]) -> None:
        self._file, self.arrow = file, _arrow_schema(reader)
        self._owners = [path[0] for path in reader.column_paths]
        self._may_hold_uuids = pa.binary(16) in self.arrow.types
        self._leaves: Leaves | None = None
        self.schema = LazySchema(self.arrow.names, self._field)
        # Each file declares the order of its own levels.
        self.is_shared = not any(map(is_ordered, self.arrow))
        self.bounded = dict(self._bounded(tested, reader.metadata))
        """The leaves of the columns that a condition tests, if their statistics are of use."""

    def _bounded(
        self, names: Collection[str], footer: pq.FileMetaData
    ) -> Iterator[tuple[str, int]]:
        for name in names:
            if self._owners.count(name) == 1 and not is_marked(field := self.arrow.field(name)):
                kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
                if is_bounded(kind, footer.schema.column(leaf := self._owners.index(name))):
                    yield name, leaf

    def describes(self, reader: pq.ParquetReader) -> bool:
        other = _arrow_schema(reader) if self._may_hold_uuids else reader.schema_arrow
        # Arrow leaves the marks out when it compares schemas.
        return bool(self.arrow.equals(other)) and all(
            other.field(at).equals(field, check_metadata=True) for at, field in self._marked
        )

    @cached_property
    def _marked(self) -> list[tuple[int, pa.Field]]:
        return [(at, field) for at, field in enumerate(self.arrow) if is_marked(field)]

    @cached_property
    def _index(self) -> tuple[str, ...]:
        return index_columns(self.arrow)

    def _field(self, name: str) -> Field:
        if len(positions := self.arrow.get_all_field_indices(name)) > 1:
            raise SchemaError(f"{self._file.name} has {len(positions)} columns named {name!r}.")
        stored = self.arrow.field(name)
        kind = as_plain(pa.nulls(0, stored.type), stored).type if is_marked(stored) else stored.type
        field = field_of(kind)
        field = replace(field, order=self._order(name)) if is_ordered(stored) else field
        return labelled(field, name, self._index)

    def _order(self, name: str) -> tuple[object, ...] | None:
        with self._file.reading() as stream:
            reader = reader_of(stream, buffer_size=_BUFFER_BYTES)
            groups, leaves = range(reader.num_row_groups), [self._owners.index(name)]
            for batch in reader.iter_batches(1024, groups, leaves, False):
                if order := stored_field(as_plain(batch.column(0), self.arrow.field(name))).order:
                    return order
        return None

    def leaves(self, request: Request) -> Leaves:
        if self._leaves is None or self._leaves.request is not request:
            wanted, coded = set(request.stored), set(request.columns).difference(request.verbatim)
            leaves = tuple(leaf for leaf, name in enumerate(self._owners) if name in wanted)
            fields = {leaf: self.arrow.field(self._owners[leaf]) for leaf in leaves}
            labels = [leaf for leaf, f in fields.items() if f.name in coded and _can_code(f.type)]
            in_batch = list({field.name: field for field in fields.values()}.values())
            self._leaves = Leaves(request, leaves, tuple(labels), Unpacking(in_batch, request))
        return self._leaves


def _arrow_schema(reader: pq.ParquetReader) -> pa.Schema:
    """Arrow's reader takes a UUID for mere bytes, unless Arrow wrote it."""
    schema = reader.schema_arrow
    if pa.binary(16) in schema.types:
        for leaf, path in enumerate(reader.column_paths):
            if len(path) == 1 and reader.metadata.schema.column(leaf).logical_type.type == "UUID":
                for at in schema.get_all_field_indices(path[0]):
                    schema = schema.set(at, schema.field(at).with_metadata(UUID_MARK))
    return schema


def _can_code(kind: pa.DataType) -> bool:
    return is_text(kind) and not pa.types.is_fixed_size_binary(kind)


class ParquetFile(FileSource):
    def __init__(self, file: File, layout: Layout, footer: pq.FileMetaData, keep: bool) -> None:
        self.file, self.layout, self.schema = file, layout, layout.schema
        self.groups = [footer.row_group(i).num_rows for i in range(footer.num_row_groups)]
        self._footer = footer if keep else None
        self.rows = sum(self.groups)
        self.chunks = {name: chunks_of(footer, leaf) for name, leaf in layout.bounded.items()}
        self._wanted: Sequence[int] = range(len(self.groups))

    @property
    def rows_wanted(self) -> int:
        return sum(self.groups[group] for group in self._wanted)

    def want(self, chosen: Array) -> None:
        """Say which of the row groups must be read."""
        found = np.flatnonzero(chosen).tolist()
        self._wanted = wanted = found[:1]
        for last, group in pairwise(found):
            is_near = sum(self.groups[last + 1 : group]) < _FEWEST_ROWS_TO_SKIP
            wanted += range(last + 1 if is_near else group, group + 1)

    def partitions(self, request: Request, start: int = 0) -> Iterator[RowGroups]:
        fewest = _FEWEST_VALUES_IN_A_SHARE // max(len(request.stored), 1)
        share = max(self.rows_wanted // (2 * request.threads), fewest)
        spans = list(self._spans(min(_BLOCKS_IN_A_PARTITION * request.block_rows, share)))
        footer, leaves = self._footer, self.layout.leaves(request)
        if footer is None and len(spans) > 1:
            with self.file.reading() as stream:
                footer = reader_of(stream).metadata
        return (RowGroups(self.file, footer, *span, start, leaves) for span in spans)

    def _spans(self, enough: int) -> Iterator[tuple[range, range]]:
        """Runs of row groups, and their rows."""
        starts, first = list(accumulate(self.groups, initial=0)), None
        for group, following in pairwise([*self._wanted, None]):
            assert group is not None
            first = group if first is None else first
            rows = range(starts[first], starts[group + 1])
            if len(rows) >= enough or following != group + 1:
                if rows:
                    yield range(first, group + 1), rows
                first = None


def damaged(file: File) -> FileError:
    return FileError(f"{file.name} is damaged: its rows do not match its footer.")


def open_parquet(
    files: Sequence[File], threads: int, tested: Collection[str] = ()
) -> list[ParquetFile]:
    """The statistics of the `tested` columns are kept."""
    layouts: list[Layout] = []
    lock = threading.Lock()  # Or files that are opened at once would each make a layout.

    def layout_of(file: File, reader: pq.ParquetReader) -> Layout:
        for layout in layouts[:_MOST_LAYOUTS_TO_COMPARE]:
            if layout.describes(reader):
                return layout
        layout = Layout(file, reader, tested)
        layouts.extend([layout] if layout.is_shared else [])
        return layout

    def member(file: File) -> ParquetFile:
        with naming(file.name), file.open() as stream:
            reader = reader_of(stream)
            with lock:
                layout, footer = layout_of(file, reader), reader.metadata
        chunks = len(files) * footer.num_row_groups * footer.num_columns
        return ParquetFile(
            file, layout, footer, len(files) == 1 or chunks < _MOST_CHUNKS_IN_FOOTERS
        )

    return in_parallel(member, files, threads)
