"""What a first read leaves for later passes: the columns in use, or just where each part starts."""

import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO

import pyarrow as pa

from ..columns import Block, Labels, to_arrow
from ..errors import FileError
from ..runs import Columns
from .base import Partition, Ready, Request, Source

MEMORY_BUDGET = 256 << 20
"""The most to hold of columns that can be spilled."""


@contextmanager
def needing_room() -> Iterator[None]:
    """Around the writing of a temporary file."""
    try:
        yield
    except OSError as error:
        if isinstance(error, FileError):
            raise
        folder = f" in {tempfile.tempdir}" if tempfile.tempdir else ""
        raise FileError(
            f"Cannot keep a temporary file{folder}: {error.strerror or error}. "
            "Set TMPDIR to a folder with room."
        ) from None


@dataclass(frozen=True)
class _Spilled:
    read: Callable[[int, int], bytes]
    offset: int
    size: int
    start: int
    place: Callable[[int], str]
    copied: int
    """How many of the first columns are on their way to an output."""
    is_small = False

    def __reduce__(self) -> tuple[object, ...]:
        return Ready, (next(self.blocks(1)),)  # Other processes cannot open the file.

    def blocks(self, threads: int) -> Iterator[Block]:
        batch = pa.ipc.open_stream(self.read(self.offset, self.size)).read_next_batch()
        arrays = list(zip(batch.schema.names, batch.columns, strict=True))
        stored, verbatim = dict(arrays[self.copied :]), dict(arrays[: self.copied])
        yield Block(batch.num_rows, stored, self.start, self.place, verbatim)


@dataclass(frozen=True)
class Placed:
    """A partition that is read again each time, now that its first row is known."""

    partition: Partition
    start: int
    is_small = False

    def blocks(self, threads: int) -> Iterator[Block]:
        start = self.start
        for block in self.partition.blocks(threads):
            yield replace(block, start=start)
            start += block.rows


class Cache(Source):
    """Stands for a source, for the columns of one request. Its rows are counted."""

    rows: int

    def __init__(self, source: Source) -> None:
        self.schema, self.device, self.inputs = source.schema, source.device, source.inputs
        self.rows, self._has_positions = 0, source.is_counted
        self._partitions: list[Partition] = []
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def partitions(self, request: Request) -> list[Partition]:
        return self._partitions

    def place(self, partitions: Iterable[Partition], counts: Iterable[int]) -> None:
        """Keep no rows, but only the position of each partition."""
        for partition, rows in zip(partitions, counts, strict=True):
            self._partitions.append(Placed(partition, self.rows))
            self.rows += rows

    def keep(self, blocks: Iterable[Block], budget: int) -> bool:
        """Hold blocks up to `budget` bytes, and the rest in a temporary Arrow file with no name.

        Loaded blocks are of use only where they are, so this returns False if they do not fit.
        """
        for block in blocks:
            block.start = block.start if self._has_positions else self.rows
            self.rows += block.rows
            budget -= _bytes_in(block)
            if budget >= 0 or not (block.stored or block.runs) or self.device is not None:
                self._partitions.append(Ready(_only_loaded(block), not self._partitions))
            elif block.columns:
                return False
            else:
                self._partitions.append(self._spill(block))
        return True

    def close(self) -> None:
        if self._file is not None:
            with suppress(OSError):  # On a full disk, it tries again to write what did not fit.
                self._file.close()

    def _spill(self, block: Block) -> _Spilled:
        stored = [*block.verbatim.items(), *block.all_stored().items()]
        batch = pa.record_batch([to_arrow(array) for _, array in stored], [n for n, _ in stored])
        with needing_room():
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            offset = self._file.tell()
            with pa.ipc.new_stream(self._file, batch.schema) as writer:
                writer.write_batch(batch)
            self._file.flush()
        size, copied = self._file.tell() - offset, len(block.verbatim)
        return _Spilled(self._read, offset, size, block.start or 0, block.place, copied)

    def _read(self, offset: int, size: int) -> bytes:
        assert self._file is not None
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)


def _only_loaded(block: Block) -> Block:
    """Once columns are loaded, only the types of the stored arrays are still needed."""
    if not block.columns:
        return block
    types = {n: pa.nulls(0, a.type) for n, a in block.stored.items() if isinstance(a, pa.Array)}
    return Block(block.rows, types, block.start, block.place, {}, block.columns)


def _bytes_in(block: Block) -> int:
    if not (columns := block.columns):
        in_runs = sum(len(run.names) * run.dtype.itemsize for run in block.runs) * block.rows
        return in_runs + sum(a.nbytes for a in (*block.stored.values(), *block.verbatim.values()))
    arrays = list(columns.arrays) if isinstance(columns, Columns) else []
    for column in (columns.apart if isinstance(columns, Columns) else columns).values():
        if isinstance(column, Labels):
            arrays += column.codes, column.dictionary
        else:
            arrays += column.values, column.decimals
    return sum(array.nbytes for array in arrays if array is not None)
