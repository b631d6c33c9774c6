"""A copy of the columns in use, for data that is slow or impossible to read again."""

import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, Self

import pyarrow as pa

from ..columns import Block, to_arrow
from ..errors import FileError
from .base import SMALL_VALUES, Partition, Ready, Request, Source

MEMORY_BUDGET = 256 << 20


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
    is_small = False

    def __reduce__(self) -> tuple[object, ...]:
        return Ready, (next(self.blocks(1)),)  # Other processes cannot open the file.

    def blocks(self, threads: int) -> Iterator[Block]:
        batch = pa.ipc.open_stream(self.read(self.offset, self.size)).read_next_batch()
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        yield Block(batch.num_rows, arrays, self.start, self.place)


class Spool(Source):
    """In memory up to a budget, and beyond it in a temporary Arrow file that has no name."""

    def __init__(self, source: Source, budget: int) -> None:
        self._budget = min(budget, MEMORY_BUDGET)
        self._source, self.schema, self.device = source, source.schema, source.device
        self._partitions: list[Partition] = []
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        if self._file is not None:
            with suppress(OSError):  # On a full disk, it tries again to write what did not fit.
                self._file.close()

    def fill(self, blocks: Iterable[Block]) -> None:
        rows = held = 0
        for block in blocks:
            block.start, rows = rows, rows + block.rows
            held += sum(array.nbytes for array in block.stored.values())
            if held <= self._budget or not block.stored or self.device is not None:
                is_small = block.rows * len(block.stored) <= SMALL_VALUES
                self._partitions.append(Ready(block, is_small))
            else:
                self._partitions.append(self._spill(block))
        self.rows = rows

    def partitions(self, request: Request) -> list[Partition]:
        return self._partitions

    def review(self, column: str, labels: pa.Array) -> None:
        self._source.review(column, labels)

    def _spill(self, block: Block) -> _Spilled:
        batch = pa.record_batch([to_arrow(a) for a in block.stored.values()], list(block.stored))
        with needing_room():
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            offset = self._file.tell()
            with pa.ipc.new_stream(self._file, batch.schema) as writer:
                writer.write_batch(batch)
            self._file.flush()
        return _Spilled(
            self._read, offset, self._file.tell() - offset, block.start or 0, block.place
        )

    def _read(self, offset: int, size: int) -> bytes:
        assert self._file is not None
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)
