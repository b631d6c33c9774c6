"""CSV files as people save them. pyarrow parses; this package decides what to tell it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from ...columns import Block
from ...errors import DataError, SchemaError, listing, nearest
from ...machine import in_parallel
from ...schema import Schema
from ..base import Partition, Request
from ..guesses import Guesses
from ..scan import CsvOptions
from ..storage import File, FileSource
from .chunks import (
    LONGEST_LINE,
    Chunk,
    Reader,
    chunk_bytes,
    cuts,
    in_order,
    open_text,
    ranges,
    too_long,
)
from .dialect import Dialect, find_dialect, newline_of
from .parser import Parsed, Parser
from .table import Table

# A pipe gets no second look, so the first is longer.
HEAD_BYTES, PIPE_HEAD_BYTES = 1 << 16, 4 << 20
_MOST_HEAD_BYTES, _HEAD_LINES = 16 << 20, 50
_USUAL_COMPRESSION = 3


@dataclass(frozen=True)
class WholeFile:
    parser: Parser
    file: File
    step: int
    is_small = False

    def blocks(self, threads: int) -> Iterator[Block]:
        return map(self.parser.block, in_order(self.file, self.parser.dialect, self.step))


class CsvFile(FileSource):
    is_counted = is_cheap = False

    def __init__(self, file: File, table: Table, dialect: Dialect, bytes_in_a_row: float) -> None:
        """`bytes_in_a_row` is 0 for a file that has only a header."""
        self.file, self.table, self.dialect = file, table, dialect
        self.bytes_in_a_row, self.is_repeatable = bytes_in_a_row, file.size is not None
        if file.size is not None:
            size = file.size * (_USUAL_COMPRESSION if file.codec else 1)
            self.rows = max(1, round(size / bytes_in_a_row)) if bytes_in_a_row else 0

    @property
    def schema(self) -> Schema:  # type: ignore[override]
        return self.table.schema(self.dialect)

    def partitions(self, request: Request, start: int = 0) -> Iterable[Partition]:
        parser = self.table.parser(request, self.dialect)
        step = chunk_bytes(self.file, self.dialect, len(request.columns))
        if request.whole_files and self.is_repeatable and not self._has_ranges:
            return [WholeFile(parser, self.file, step)]
        return (Parsed(parser, chunk) for chunk in self._chunks(step))

    @property
    def _has_ranges(self) -> bool:
        return self.table.has_ranges(self.file, self.dialect)

    def _chunks(self, step: int) -> Iterator[Chunk]:
        return (ranges if self._has_ranges else in_order)(self.file, self.dialect, step)


class CsvPipe(CsvFile):
    def resume(self, read: Reader, pending: bytes) -> None:
        """Say how to get the rows, of which `pending` has been read already."""
        self._rest: tuple[Reader, bytes] | None = (read, pending)

    def _chunks(self, step: int) -> Iterator[Chunk]:
        rest, self._rest = self._rest, None
        if rest is None:
            raise DataError(f"{self.file.name} can be read only once. Save it to a file.")
        return cuts(self.file, self.dialect, *rest, step)


class _Opener:
    def __init__(self, options: CsvOptions, guesses: Guesses) -> None:
        self._options, self._guesses = options, guesses
        self._tables: dict[str, Table] = {}
        self._wanted = dict.fromkeys([*guesses.uses.names, *options.types])
        self._spellings = self._wanted.copy()

    def open(self, file: File) -> CsvFile | None:
        """None for a file with nothing in it."""
        with ExitStack() as opened:
            owner = self._guesses.cleanup if file.size is None else opened
            read = owner.enter_context(open_text(file, self._options.encoding))
            head, lines = self._read_head(
                file, read, PIPE_HEAD_BYTES if file.size is None else HEAD_BYTES
            )
        dialect = find_dialect(lines, file.name, self._options, self._wanted, self._spellings)
        if dialect is None:
            return None
        self._check_header(file, dialect)
        self._check_types(file, dialect)
        self._spellings.update(dict.fromkeys(dialect.positions))
        records, skip = dialect.records, len(dialect.preamble)
        sample = lines[skip : skip + records.last_end(lines[skip:])]
        table = self._table(records.delimiter)
        table.add(file, dialect, sample)
        row_bytes = max(1, len(sample)) / max(1, sample.count(records.newline))
        if file.size is not None:
            return CsvFile(file, table, dialect, row_bytes if len(head) > skip else 0)
        pipe = CsvPipe(file, table, dialect, row_bytes)
        pipe.resume(read, head[skip:])
        return pipe

    def _table(self, delimiter: str) -> Table:
        if delimiter not in self._tables:
            self._tables[delimiter] = Table(delimiter, self._options, self._guesses)
            self._guesses.tables.append(self._tables[delimiter])
        return self._tables[delimiter]

    def _read_head(self, file: File, read: Reader, size: int) -> tuple[bytes, bytes]:
        """The bytes taken from the file, and the whole lines among them."""
        head, skip = bytearray(), self._options.skip or 0
        newline, lines, end = b"\n", 0, 0
        while len(more := read(size)) == size:
            head += more
            size = min(2 * size, _MOST_HEAD_BYTES // 2)
            if b"\n" in more or b"\r" in more:
                newline = newline_of(head)
                lines, end = head.count(newline), head.rfind(newline) + 1
            if len(head) - end > LONGEST_LINE:
                raise too_long(lines + 1, file)
            if lines > skip + _HEAD_LINES or (end > _MOST_HEAD_BYTES and lines > skip + 1):
                return bytes(head), bytes(head[:end])
        whole = bytes(head + more)
        return whole, whole if whole.endswith((b"\n", b"\r")) else whole + newline_of(whole)

    def _check_header(self, file: File, dialect: Dialect) -> None:
        if not dialect.header_is_like_a_row or self._wanted.keys() & dialect.positions:
            return
        line, names = dialect.first_line - 1, [name for name in dialect.names if name is not None]
        skip = f" and skip={line - 1}" if line > 1 else ""
        message = (
            f"There seems to be no header: line {line} of {file.name} holds {listing(names, 3)}. "
            f"Pass names= with a name for each of its {len(names)} columns{skip}."
        )
        if self._guesses.notes is not None:
            self._guesses.notes.setdefault("", message)
        elif self._wanted:
            raise SchemaError(f"The data has no column {next(iter(self._wanted))!r}. {message}")

    def _check_types(self, file: File, dialect: Dialect) -> None:
        for name in self._options.types:
            if name not in dialect.positions and not self._tables:
                advice = nearest(name, dialect.positions)
                raise SchemaError(f"types= names {name!r}, which {file.name} lacks. {advice}")


def _rows_after(model: CsvFile, file: File) -> bool | None:
    """Whether any row follows the header, if the file starts just as `model` does."""
    dialect = model.dialect
    if file.size is None or not (model.rows and dialect.preamble.endswith((b"\n", b"\r"))):
        return None
    with open_text(file, dialect.encoding) as read:
        start = read(len(dialect.preamble) + 1)
    return len(start) > len(dialect.preamble) if start.startswith(dialect.preamble) else None


def open_csv(
    files: Sequence[File], options: CsvOptions, guesses: Guesses, threads: int
) -> list[CsvFile | None]:
    """None stands for an empty file. One that starts as the first does needs no closer look."""
    opener, model = _Opener(options, guesses), None
    members: list[CsvFile | None] = []
    for file in files:
        members.append(model := opener.open(file))
        if model and model.rows != 0:
            break
    if model and (rest := files[len(members) :]):
        found = in_parallel(partial(_rows_after, model), rest, threads)
        for file, has_rows in zip(rest, found, strict=True):
            members.append(opener.open(file) if has_rows is None else _like(model, file, has_rows))
    return members


def _like(model: CsvFile, file: File, has_rows: bool) -> CsvFile:
    model.table.add(file, model.dialect)
    return CsvFile(file, model.table, model.dialect, model.bytes_in_a_row if has_rows else 0)
