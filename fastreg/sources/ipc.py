"""An Arrow IPC file, or an IPC stream saved as a file."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from ..columns import Block, RowPlace
from .base import Request
from .batches import Unpacking
from .extensions import is_ordered
from .frames import from_arrow
from .storage import File, FileSource

_BYTES_IN_A_PARTITION = 32 << 20


def _open(
    stream: pa.NativeFile, fields: list[int] | None = None
) -> pa.ipc.RecordBatchFileReader | pa.RecordBatchReader:
    is_file = stream.read_at(6, 0) == b"ARROW1"
    stream.seek(0)
    options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream, options=options)


@dataclass(frozen=True)
class Batches:
    file: File
    numbers: range | None
    """None for a stream, which can only be read from its start."""
    fields: list[int]
    request: Request
    is_small = False

    def blocks(self, threads: int) -> Iterator[Block]:
        earlier, done = self.numbers.start if self.numbers else 0, 0
        with self.file.reading() as stream:
            reader = _open(stream, self.fields)
            unpacking = Unpacking(list(reader.schema), self.request)
            for batch in reader if self.numbers is None else map(reader.get_batch, self.numbers):
                # Kernels trust the buffers, and this file may be damaged.
                batch.validate(full=True)
                for first in range(0, batch.num_rows, self.request.block_rows):
                    piece = batch.slice(first, self.request.block_rows)
                    place = _Place(self.file, earlier, done + first)
                    yield unpacking.block(piece, None, place)
                done += batch.num_rows


@dataclass(frozen=True)
class _Place:
    file: File
    batches_before: int
    rows_before: int

    def __call__(self, row: int) -> str:
        with self.file.reading() as stream:
            reader = _open(stream, [0])
            earlier = sum(reader.get_batch(i).num_rows for i in range(self.batches_before))
        return RowPlace(earlier + self.rows_before, self.file.name)(row)


class IpcFile(FileSource):
    is_counted = False

    def __init__(self, file: File) -> None:
        self.file = file
        with file.reading() as stream:
            reader = _open(stream)
            is_file = isinstance(reader, pa.ipc.RecordBatchFileReader)
            self._count: int | None = reader.num_record_batches if is_file else None
            self._arrow = arrow = reader.schema
        self.rows = 0 if self._count == 0 else 1 + (file.size or 0) // (8 * max(1, len(arrow)))
        self.schema = from_arrow(arrow, self._sample, 0).schema

    def _sample(self, position: int) -> pa.Array:
        """Enough of a column to show its type, and the order of its levels."""
        field = self._arrow.field(position)
        if is_ordered(field):
            for partition in self.partitions(Request((field.name,))):
                for block in partition.blocks(1):
                    return block.stored[field.name]
        return pa.nulls(0, field.type)

    def partitions(self, request: Request, start: int = 0) -> Iterator[Batches]:
        fields = sorted(self._arrow.get_field_index(name) for name in request.stored) or [0]
        if self._count is None:
            yield Batches(self.file, None, fields, request)
            return
        step = max(1, _BYTES_IN_A_PARTITION * self._count // (self.file.size or 1))
        for first in range(0, self._count, step):
            yield Batches(self.file, range(first, min(first + step, self._count)), fields, request)
