"""Cutting a file into chunks of whole records, for threads to parse."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from ...errors import DataError
from ..base import Reread
from ..files import File
from .dialect import not_utf8
from .records import Records, count

CHUNK_BYTES = 2 << 20
_REMOTE_CHUNK_BYTES = 16 << 20
_LONGEST_RECORD = 64 << 20
_PEEK_BYTES = 4096


def open_text(file: File, encoding: str) -> pa.NativeFile:
    """The file's contents as a stream of UTF-8."""
    if file.size is None:
        pipe: Any = sys.stdin.buffer if file.path == "-" else open(file.path, "rb")  # noqa: SIM115
        stream = pa.PythonFile(pipe, "r")
    else:
        stream = file.open()
    stream = pa.CompressedInputStream(stream, file.codec) if file.codec else stream
    return pa.transcoding_input_stream(stream, encoding, "utf-8")


def unclosed_quote(file: str, line: int) -> DataError:
    return DataError(f"A quote that opens at line {line} of {file} is never closed.")


@dataclass(frozen=True)
class Lines:
    """Says where a row is, given the line on which its chunk starts."""

    file: str
    first: int
    offsets: list[int] | None = None

    def __call__(self, row: int) -> str:
        return f"line {self.first + (row if self.offsets is None else self.offsets[row])} of {self.file}"


@dataclass(frozen=True)
class Cut:
    """A chunk that was read in its turn."""

    file: File
    records: Records
    data: bytes
    line: int

    @property
    def size(self) -> int:
        return len(self.data)

    def read(self) -> bytes:
        return self.data

    def first_line(self) -> int:
        return self.line

    def place(self, rows: int) -> Lines:
        """It holds no text, because a copy of the parsed columns may outlive the chunk."""
        if (
            count(self.data, self.records.newline) + (self.data[-1:] != self.records.newline)
            == rows
        ):
            return Lines(self.file.name, self.line)
        return Lines(
            self.file.name,
            self.line,
            list(self.records.line_offsets(self.records.tidied(self.data))),
        )


@dataclass(frozen=True)
class Range:
    """The lines that start within some bytes of a plain file. Any thread or machine can read it.

    It supposes that its first line starts a record, which is so if no earlier range ends inside
    quotes. Each range checks its own end.
    """

    file: File
    records: Records
    start: int
    stop: int
    is_first: bool

    @property
    def size(self) -> int:
        return self.stop - self.start

    def _line_start(self, stream: pa.NativeFile, position: int) -> int:
        while position < (self.file.size or 0) and (
            piece := stream.read_at(_PEEK_BYTES, position - 1)
        ):
            if (found := piece.find(self.records.newline)) >= 0:
                return position + found
            position += len(piece)
        return self.file.size or 0

    def _begin(self, stream: pa.NativeFile) -> int:
        return self.start if self.is_first else self._line_start(stream, self.start)

    def read(self) -> bytes:
        with self.file.reading(), self.file.open() as stream:
            begin, end = self._begin(stream), self._line_start(stream, self.stop)
            data: bytes = stream.read_at(end - begin, begin) if end > begin else b""
            self.file.check_unchanged()
        if (quote := self.records.open_quote(data, len(data))) is not None:
            line = self.first_line() + data.count(self.records.newline, 0, quote)
            raise Reread(unclosed_quote(self.file.name, line), None)
        return data

    def first_line(self) -> int:
        with self.file.reading(), self.file.open() as stream:
            begin = self._begin(stream)
            pieces = (
                stream.read_at(min(CHUNK_BYTES, begin - at), at)
                for at in range(0, begin, CHUNK_BYTES)
            )
            return 1 + sum(count(piece, self.records.newline) for piece in pieces)

    def place(self, rows: int) -> "Range":
        return self

    def __call__(self, row: int) -> str:
        offsets = self.records.line_offsets(self.records.tidied(self.read()))
        return Lines(self.file.name, self.first_line())(next(islice(offsets, row, None), row))


Chunk = Cut | Range


def not_utf8_in(chunk: Chunk, data: bytes) -> DataError | None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        newline = chunk.records.newline
        line = chunk.first_line() + data.count(newline, 0, error.start)
        text = data[data.rfind(newline, 0, error.start) + 1 :].partition(newline)[0]
        return not_utf8(chunk.file.name, line, text.strip()[:80])
    return None


def ranges(file: File, records: Records, first: int) -> Iterator[Range]:
    size, step = file.size or 0, _REMOTE_CHUNK_BYTES if file.filesystem else CHUNK_BYTES
    for start in range(first, size, step):
        yield Range(file, records, start, min(start + step, size), start == first)


def cuts(
    file: File, records: Records, stream: pa.NativeFile, pending: bytes, line: int
) -> Iterator[Cut]:
    """The chunks of `pending` and then of the rest of the stream."""
    while True:
        more = read_text(file, stream, max(CHUNK_BYTES, len(pending)))
        pending += more
        end = records.last_end(pending) if more else len(pending)
        if not more or len(pending) - end > _LONGEST_RECORD:
            if (quote := records.runaway_quote(pending)) is not None:
                raise unclosed_quote(file.name, line + pending.count(records.newline, 0, quote))
            if more:
                raise DataError(
                    f"Line {line} of {file.name} is longer than {_LONGEST_RECORD >> 20} MB."
                )
        if end:
            yield Cut(file, records, data := pending[:end], line)
            pending, line = pending[end:], line + count(data, records.newline)
        if not more:
            return


def read_text(file: File, stream: pa.NativeFile, size: int) -> bytes:
    try:
        with file.reading():
            return bytes(stream.read(size))
    except UnicodeError as error:
        raise DataError(f"{file.name} is not in the encoding given: {error}.") from None
