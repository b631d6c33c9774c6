"""Cutting a file into chunks of whole records, for threads to parse."""

import csv
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from ...columns import Array
from ...errors import DataError, LimitError
from ..storage import File, naming
from .dialect import Dialect, unclosed_quote
from .records import count

CHUNK_BYTES = 4 << 20
_REMOTE_FACTOR, _WIDEST_FACTOR = 2, 8
LONGEST_LINE = 64 << 20
_PEEK_BYTES = 4096

Reader = Callable[[int], bytes]


class CutInQuotes(Exception):
    """A range ends inside a quoted field, so the file has to be cut in order."""


def too_long(line: int, file: File) -> LimitError:
    return LimitError(
        f"Line {line} of {file.name} is over {LONGEST_LINE >> 20} MB long, which is the limit. "
        "Check that the file is CSV, and that its lines all end in the same way."
    )


class _Pipe(io.RawIOBase):
    """Reads in steps, because one long read goes on waiting after Ctrl-C."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        pieces = []
        while size and (piece := self._stream.read1(size)):
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)


@contextmanager
def open_text(file: File, encoding: str) -> Iterator[Reader]:
    """Yields a function that reads so many more bytes of the file's contents, as UTF-8."""
    with ExitStack() as stack:
        if file.size is not None:
            stream = stack.enter_context(file.reading())
        elif file.path == "-":
            stream = pa.PythonFile(_Pipe(sys.stdin.buffer), "r")
        else:
            with naming(file.name):
                stream = pa.PythonFile(_Pipe(stack.enter_context(open(file.path, "rb"))), "r")
        stream = pa.CompressedInputStream(stream, file.codec) if file.codec else stream
        yield partial(_read, file, encoding, pa.transcoding_input_stream(stream, encoding, "utf-8"))


def _read(file: File, encoding: str, stream: pa.NativeFile, size: int) -> bytes:
    try:
        with naming(file.name):
            return bytes(stream.read(size))
    except UnicodeError as error:
        raise DataError(f"{file.name} is not in encoding={encoding!r}: {error}.") from None


@dataclass(frozen=True)
class Cut:
    """A chunk that was read in its turn."""

    file: File
    dialect: Dialect
    data: bytes
    line: int

    @property
    def size(self) -> int:
        return len(self.data)

    def read(self) -> bytes:
        return self.data

    def first_line(self) -> int:
        return self.line

    def place(self, rows: int) -> Callable[[int], str]:
        """It holds no text, because a copy of the parsed columns may outlive the chunk."""
        records = self.dialect.records
        if self.file.size is not None:
            return partial(_place_in_cut, self.file, self.dialect, self.line)
        if records.count_lines(self.data) == rows:
            return partial(_place_in_pipe, self.file, self.line, range(rows))
        offsets = np.fromiter(records.line_offsets(self.data), np.int32)
        return partial(_place_in_pipe, self.file, self.line, offsets)


@dataclass(frozen=True)
class Range:
    """The lines that start within some bytes of a plain file. Any thread or machine can read it.

    It supposes that its first line starts a record, which is so if no earlier range ends inside
    quotes. Whatever parses a range checks its end.
    """

    file: File
    dialect: Dialect
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def read(self) -> bytes:
        with self.file.reading() as stream:
            begin, end = self._line_start(stream, self.start), self._line_start(stream, self.stop)
            data: bytes = stream.read_at(end - begin, begin) if end > begin else b""
        return data

    def first_line(self) -> int:
        with self.file.reading() as stream:
            return self._line_at(stream, self._line_start(stream, self.start))

    def place(self, rows: int) -> Callable[[int], str]:
        return partial(place_in, self)

    def _line_start(self, stream: pa.NativeFile, position: int) -> int:
        if position == len(self.dialect.preamble):
            return position
        size, at, step = self.file.size or 0, position, _PEEK_BYTES
        while at < size and (piece := stream.read_at(step, at - 1)):
            if (found := piece.find(self.dialect.records.newline)) >= 0:
                return at + int(found)
            at, step = at + len(piece), min(4 * step, CHUNK_BYTES)
            if at - position > LONGEST_LINE:
                raise too_long(self._line_at(stream, position), self.file)
        return size

    def _line_at(self, stream: pa.NativeFile, position: int) -> int:
        starts = range(0, position, CHUNK_BYTES)
        pieces = (stream.read_at(min(CHUNK_BYTES, position - at), at) for at in starts)
        return 1 + sum(count(piece, self.dialect.records.newline) for piece in pieces)


Chunk = Cut | Range


def place_in(chunk: Chunk, row: int) -> str:
    offsets = chunk.dialect.records.line_offsets(chunk.read())
    return f"line {chunk.first_line() + next(islice(offsets, row, None), row)} of {chunk.file.name}"


def _place_in_cut(file: File, dialect: Dialect, line: int, row: int) -> str:
    """Where a row is, counting from the one that starts on `line`."""
    for cut in in_order(file, dialect):
        if cut.line + count(cut.data, dialect.records.newline) >= line:
            for offset in dialect.records.line_offsets(cut.data):
                if cut.line + offset >= line and (row := row - 1) < 0:
                    return f"line {cut.line + offset} of {file.name}"
    return file.name


def _place_in_pipe(file: File, line: int, offsets: range | Array, row: int) -> str:
    return f"line {line + offsets[row]} of {file.name}"


def check_quotes(chunk: Chunk, data: bytes) -> None:
    """Raise if a quote swallows the rows after it."""
    records, names = chunk.dialect.records, chunk.dialect.names
    if (quote := records.runaway_quote(data)) is None:
        return
    before = data[records.last_end(data[:quote]) : quote].decode(errors="replace")
    position = len(next(csv.reader([before[-100_000:] + "_"], delimiter=records.delimiter))) - 1
    column = f"in column {names[position]!r} " if position < len(names) else ""
    line = chunk.first_line() + data.count(records.newline, 0, quote)
    raise unclosed_quote(f"{column}at line {line} of {chunk.file.name}", data[quote:])


def chunk_bytes(file: File, dialect: Dialect, columns_used: int) -> int:
    """More where requests are slow, and where a wide model would get too few rows in a block."""
    factor = min(columns_used * len(dialect.names) >> 16, _WIDEST_FACTOR)
    return CHUNK_BYTES * max(factor, _REMOTE_FACTOR if file.is_remote else 1)


def ranges(file: File, dialect: Dialect, step: int) -> Iterator[Range]:
    size = file.size or 0
    for start in range(len(dialect.preamble), size, step):
        yield Range(file, dialect, start, min(start + step, size))


def in_order(file: File, dialect: Dialect, step: int = 0) -> Iterator[Cut]:
    with open_text(file, dialect.encoding) as read:
        read(len(dialect.preamble))
        yield from cuts(file, dialect, read, b"", step or CHUNK_BYTES)


def cuts(file: File, dialect: Dialect, read: Reader, pending: bytes, step: int) -> Iterator[Cut]:
    """The chunks of `pending`, which follows the header, and then of the rest of the file."""
    records, line = dialect.records, dialect.first_line
    unbroken: list[bytes] = []  # Not joined until the line ends, as it may never do.
    while more := read(max(step, min(len(pending), LONGEST_LINE - len(pending)))):
        unbroken.append(more)
        if records.newline in more or records.newline in pending:
            pending, unbroken = b"".join([pending, *unbroken]), []
            if end := records.last_end(pending):
                yield Cut(file, dialect, data := pending[:end], line)
                pending, line = pending[end:], line + count(data, records.newline)
        if len(pending) + sum(map(len, unbroken)) > LONGEST_LINE:
            if records.newline in pending:
                check_quotes(Cut(file, dialect, pending, line), pending[:step])
            raise too_long(line, file)
    if pending := b"".join([pending, *unbroken]):
        check_quotes(last := Cut(file, dialect, pending, line), pending)
        yield last
