"""CSV files as people save them. pyarrow parses; this package decides what to tell it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from ...errors import FileError
from ...machine import in_parallel
from ...schema import Schema
from ..base import Hints, Request, Reread, Source
from ..files import File
from ..scan import Scan
from .chunks import cuts, open_text, read_text
from .dialect import find_dialect
from .parser import Parsed
from .table import Table

# A pipe gets no second look, so the first is longer.
_HEAD_BYTES, _PIPE_HEAD_BYTES, _MOST_HEAD_BYTES = 1 << 16, 4 << 20, 64 << 20
_HEAD_LINES = 50
_USUAL_COMPRESSION = 3


class CsvFile(Source):
    is_counted = is_cheap = False

    def __init__(self, file: File, table: Table, has_rows: bool, pipe: Any = None) -> None:
        self.file, self.table, self._pipe = file, table, pipe
        self.is_repeatable = file.size is not None
        if file.size is not None:
            size = file.size * (_USUAL_COMPRESSION if file.codec else 1)
            self.rows = max(1, round(size / table.bytes_in_a_row)) if has_rows else 0

    @property
    def schema(self) -> Schema:  # type: ignore[override]
        return self.table.schema

    def partitions(self, request: Request, start: int = 0) -> Iterator[Parsed]:
        table, parser = self.table, self.table.parser(request)
        if self._pipe is None:
            chunks = table.chunks(self.file)
        else:
            stream, head = self._pipe
            pending = head[len(table.dialect.preamble) :]
            chunks = cuts(self.file, table.dialect.records, stream, pending, table.first_line)
        return (Parsed(parser, chunk) for chunk in chunks)

    def learn(self, lesson: Reread) -> bool:
        return self.table.learn(lesson)

    def review(self, column: str, labels: pa.Array) -> None:
        self.table.review(column, labels)


def _read_head(file: File, stream: pa.NativeFile, skip: int) -> tuple[bytes, bytes]:
    """The bytes taken from the stream, and the whole lines among them."""
    head, size = b"", _HEAD_BYTES if file.size is not None else _PIPE_HEAD_BYTES
    while len(more := read_text(file, stream, size)) == size:
        head, size = head + more, 2 * size
        lines = max(head.count(b"\n"), head.count(b"\r"))
        if lines > _HEAD_LINES + skip or len(head) > _MOST_HEAD_BYTES:
            return head, head[: (head.rfind(b"\n") if b"\n" in head else head.rfind(b"\r")) + 1]
    head += more
    ended = head.endswith((b"\n", b"\r"))
    return head, head + (b"" if ended else b"\r" if b"\r" in head and b"\n" not in head else b"\n")


def open_csv(
    files: Sequence[File], scan: Scan, hints: Hints, cleanup: ExitStack, threads: int
) -> list[CsvFile]:
    tables: list[Table] = []

    def start(file: File) -> bytes:
        if file.size is None or not tables:
            return b""
        with file.reading(), open_text(file, scan.encoding) as stream:
            return read_text(file, stream, len(tables[0].dialect.preamble) + 256)

    def member(file: File, first_bytes: bytes) -> CsvFile:
        for table in tables[:8]:
            preamble = table.dialect.preamble
            if (
                first_bytes
                and table.is_repeatable
                and first_bytes.startswith(preamble)
                and preamble[-1:] in b"\r\n"
            ):
                table.files.append(file)
                return CsvFile(file, table, len(first_bytes) > len(preamble))
        with file.reading(), ExitStack() as opened:
            stream = open_text(file, scan.encoding)
            if file.path != "-":
                (cleanup if file.size is None else opened).enter_context(stream)
            head, lines = _read_head(file, stream, scan.skip or 0)
        if not head.strip():
            raise FileError(f"{file.name} is empty.")
        dialect = find_dialect(lines, file.name, scan, [*hints.names, *scan.types])
        tables.append(Table(file, lines, dialect, scan, hints))
        pipe = (stream, head) if file.size is None else None
        return CsvFile(file, tables[-1], len(head) > len(dialect.preamble), pipe)

    first = member(files[0], b"")
    return [first, *map(member, files[1:], in_parallel(start, files[1:], threads))]
