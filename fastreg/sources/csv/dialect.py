"""Finding the delimiter and the header in the first lines of a file."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from ...errors import DataError, FileError
from ..scan import CsvOptions
from .numbers import PLAIN
from .records import Records, records_for, single_spaced

_DELIMITERS = ",;\t|"
_MOST_RECORDS, _MOST_CELLS = 150, 50_000
_BOM = b"\xef\xbb\xbf"
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_YEAR = re.compile(r"(19|20)\d\d")
_NOT_A_SEPARATOR = re.compile(r'"[^"]*"|(?<=\d),(?=\d)')
_AS_NUMPY_WRITES = re.compile(r"-?\d\.\d{18}e[-+]\d+")


@dataclass(frozen=True)
class Dialect:
    records: Records
    encoding: str
    names: tuple[str | None, ...]
    """One for each field of a row. None marks the empty field after a trailing separator."""
    header_width: int
    preamble: bytes
    """Everything before the first row."""
    pads_quotes: bool
    is_aligned: bool
    """Whether any run of spaces is one separator."""
    header_is_like_a_row: bool

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names) if name is not None}

    @property
    def first_line(self) -> int:
        return self.preamble.count(self.records.newline) + 1


class _Record(NamedTuple):
    cells: list[str]
    end_line: int

    @property
    def filled(self) -> int:
        """The count of cells up to the last that is not empty."""
        count = len(self.cells)
        while count and not self.cells[count - 1]:
            count -= 1
        return count

    @property
    def numbers(self) -> int:
        return sum(1 for cell in self.cells if _NUMBER.fullmatch(cell))


class _Merit(NamedTuple):
    """A header holds the columns that were asked for, is as wide as the rows, and comes early."""

    found: int
    is_worded: bool
    is_full: bool
    is_exact: bool
    earliness: int
    width: int


def not_utf8(place: str, value: bytes = b"") -> DataError:
    shown = f" ({value.strip()[:60].decode(errors='backslashreplace')})" if value else ""
    return DataError(
        f"The text {place} is not UTF-8{shown}. "
        "Name its encoding, as in encoding='cp1252' or encoding='utf-16'."
    )


def unclosed_quote(place: str, text: bytes) -> DataError:
    value = text[:40].splitlines()[0].decode(errors="replace")
    return DataError(
        f"The quote that opens {value!r} {place} is never closed. "
        'Close it, and write any quote inside the value as "".'
    )


def _split(lines: list[str], delimiter: str, skip: int) -> Iterator[_Record]:
    reader = csv.reader(lines[skip:], delimiter=delimiter, skipinitialspace=delimiter != " ")
    try:
        for cells in reader:
            if delimiter == " " and cells[:1] == ["#"]:  # NumPy's header is a comment.
                del cells[0]
            if any(cells := list(map(str.strip, cells))):
                yield _Record(cells, skip + reader.line_num)
    except csv.Error:  # A field too long for this reader. The lines so far must do.
        return


def _sample(lines: list[str], delimiter: str, skip: int) -> list[_Record]:
    records, cells = [], 0
    for record in islice(_split(lines, delimiter, skip), _MOST_RECORDS):
        records.append(record)
        if (cells := cells + len(record.cells)) > _MOST_CELLS:
            break
    return records


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _usual_width(rows: list[_Record]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def _merit(record: _Record, width: int, wanted: set[str]) -> _Merit:
    cells, named = record.cells, [cell for cell in record.cells if cell]
    is_title = (len(named) == 1 and bool(cells[0])) or 2 * len(named) < width
    fits = width > 1 and abs(len(cells) - width) <= 1 and not is_title
    found = len(wanted.intersection(map(_fold, named)))
    is_worded, is_full = record.numbers < len(named), record.filled >= width - 1
    is_exact = found > 0 and record.filled >= width
    return _Merit(
        found, fits and is_worded, fits and is_full, is_exact, -record.end_line, len(cells)
    )


def _headers(records: list[_Record], wanted: set[str]) -> Iterator[tuple[_Merit, list[_Record]]]:
    """Each record that could be the header, with those that follow it."""
    width, is_among_rows = _usual_width(records[len(records) // 2 :]), False
    for position, record in enumerate(records):
        merit = _merit(record, width, wanted)
        # To take a row for the header would lose the rows above it.
        if not is_among_rows or (merit.found and not record.numbers):
            yield merit, records[position:]
        if merit[:4] == (len(wanted), True, True, bool(wanted)):
            return
        is_among_rows |= merit.is_full and 2 * record.numbers >= record.filled


def _choose(
    lines: list[str], skip: int, delimiters: str, options: CsvOptions, wanted: set[str]
) -> tuple[str, list[_Record]]:
    """The delimiter, and the records from the header on."""
    choices: list[tuple[tuple[int, ...], str, list[_Record]]] = [((), ",", [])]
    for delimiter in delimiters:
        if not (records := _sample(lines, delimiter, skip)):
            continue
        if options.names:  # A comma may also be a decimal mark, so it loses a tie.
            width = len(options.names)
            fits = records[0].filled <= width <= len(records[0].cells)
            choices.append(((fits, delimiter != ","), delimiter, records))
        else:
            headers = islice(_headers(records, wanted), None if options.skip is None else 1)
            choices += [(merit, delimiter, rest) for merit, rest in headers]
    return max(choices, key=lambda choice: choice[0])[1:]


def _may_be_spaced(lines: list[str]) -> bool:
    """Whether the rows hold numbers between spaces, and no other separator."""
    filled = [line for line in lines if line.strip()][:_MOST_RECORDS]
    rows = filled[len(filled) // 2 :][:20]
    if not rows or not set(filled[0].strip()) & set(' "'):
        return False
    bare: list[str] = []
    for row in rows:
        bare.append(_NOT_A_SEPARATOR.sub("_", row).strip())
        if " " not in bare[-1] or set(bare[-1]) & set(_DELIMITERS):
            return False
    return any(PLAIN.fullmatch(cell.replace("_", ".")) for row in bare for cell in row.split())


def _candidates(lines: list[str], is_spaced: bool) -> str:
    present = "".join(d for d in _DELIMITERS if any(d in line for line in lines))
    if not is_spaced:
        return present or ","
    # Unless quotes show where its cells end, it could be one column whose cells hold spaces.
    is_quoted = any(line.startswith('"') for line in lines[1:])
    return (present if is_quoted else present or ",") + " "


def _uncommented(header: list[str], rows: list[_Record], wanted: set[str]) -> list[str]:
    """NumPy puts "# " before its header, but a name such as "# of rooms" keeps it."""
    first = header[0].removeprefix("# ")
    is_comment = _fold(first) in wanted or (rows and _AS_NUMPY_WRITES.fullmatch(rows[0].cells[0]))
    return [first, *header[1:]] if is_comment and _fold(header[0]) not in wanted else header


def _lacks_a_name(header: list[str], rows: list[_Record]) -> bool:
    longer = [row for row in rows if len(row.cells) == len(header) + 1]
    return len(longer) == len(rows) and 2 * sum(bool(row.cells[-1]) for row in rows) > len(rows)


def _has_row_names(rows: list[_Record], lines: list[str], delimiter: str) -> bool:
    """R's `write.table` gives each row a name of its own, with nothing above it in the header."""
    names = {row.cells[0] for row in rows}
    are_quoted, are_counts = lines[rows[0].end_line - 1][0] == '"', all(map(str.isdigit, names))
    if delimiter == ",":  # The extra field could be the end of a number with a decimal comma.
        return len(names) == len(rows) and are_quoted and are_counts
    return len(names) == len(rows) and (are_quoted or (are_counts and delimiter == " "))


def _too_few_names(header: list[str], line: int, file: str) -> DataError:
    names = repr(["", *header]) if len(header) < 20 else f"['', {header[0]!r}, ...]"
    return DataError(
        f"The rows have {len(header) + 1} fields, but the header at line {line} of {file} has "
        f"{len(header)}. If the first is the row's name, pass names={names} and skip={line}. "
        "If not, mend the header, or put quotes round values that hold the separator."
    )


def _is_like_a_row(header: list[str], rows: list[_Record]) -> bool:
    """Whether it has a number or nothing wherever the next row has a number. Years are names."""
    below = rows[0].cells if rows else header
    above = [a for a, b in zip(header, below, strict=False) if _NUMBER.fullmatch(b)]
    are_years = all(_YEAR.fullmatch(cell) for cell in above if cell)
    return not are_years and all(_NUMBER.fullmatch(cell) for cell in above if cell)


def _is_one_column_of_decimal_commas(records: list[_Record]) -> bool:
    header, *rows = records
    split = [row for row in rows if len(row.cells) > 1]
    are_numbers = all(len(row.cells) == row.numbers == 2 for row in split)
    return len(header.cells) == 1 and bool(split) and are_numbers


def _respelled(header: list[str], wanted: Collection[str]) -> list[str]:
    """A name that differs from a wanted one only in case takes its spelling, if none matches."""
    taken, exact = set(header), set(wanted)
    spellings = {_fold(name): name for name in reversed(list(wanted)) if name not in taken}
    folded = [_fold(name) for name in header]
    copies = Counter(folded)
    return [
        spellings.get(fold, name) if copies[fold] == 1 and name not in exact else name
        for name, fold in zip(header, folded, strict=True)
    ]


def _fields(header: list[str], rows: list[_Record]) -> list[str | None]:
    """The header, fitted to rows of which it, or they, or both end in a separator."""
    width, named = _usual_width(rows) if rows else len(header), _Record(header, 0).filled
    filled = [row.filled for row in rows if len(row.cells) == width]
    if 2 * sum(count > len(header) for count in filled) > len(filled) or width < named:
        width = len(header)  # The rows are ragged, and parsing will say where.
    names = [name or f"Unnamed: {i}" for i, name in enumerate(header[: max([named, *filled])])]
    return [*names[:width], *[None] * (width - len(names))]


def _check_text(head: bytes, file: str) -> None:
    if head.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PAR1\x15", b"PK\x03\x04")):
        raise FileError(f"{file} is compressed or binary, and has no suffix that says how.")
    if head[:2] in (b"\xff\xfe", b"\xfe\xff") or head[:200].count(0) > 3:
        raise not_utf8(f"at line 1 of {file}")


def _check_header(
    header: list[str], lines: list[bytes], first_line: int, records: Records, file: str
) -> None:
    """`lines` end with the header's own."""
    text = b"".join(lines)
    if lines and "\ufffd" in "".join(header) and "\ufffd".encode() not in text:
        raise not_utf8(f"at line {first_line + len(lines) - 1} of {file}", lines[-1])
    if (quote := records.runaway_quote(text)) is not None:
        line = first_line + text.count(records.newline, 0, quote)
        raise unclosed_quote(f"at line {line} of {file}", text[quote:])


def find_dialect(
    head: bytes, file: str, options: CsvOptions, wanted: Collection[str], known: Collection[str]
) -> Dialect | None:
    """The dialect of some whole lines from the start of a file, or None if they hold nothing.

    The header is the line that holds the `wanted` names. It takes the spellings of `known` ones.
    """
    _check_text(head, file)
    bom, skip = _BOM if head.startswith(_BOM) else b"", options.skip or 0
    raw = head[len(bom) :].splitlines(keepends=True)[: skip + 4 * _MOST_RECORDS]
    lines = [line.decode(errors="replace") for line in raw]
    declared = _DECLARATION.fullmatch(lines[0]) if lines else None
    given, skip = options.delimiter or (declared and declared[1]), max(skip, bool(declared))
    is_spaced = not given and _may_be_spaced(lines[skip:])
    if is_spaced:
        lines = [single_spaced(line).decode(errors="replace") for line in raw]
    folded, candidates = set(map(_fold, wanted)), given or _candidates(lines[skip:], is_spaced)
    delimiter, records = _choose(lines, skip, candidates, options, folded)
    if not records:
        return None
    if options.names:
        records = [_Record(list(options.names), skip), *records]
    if not given and delimiter == "," and _is_one_column_of_decimal_commas(records):
        delimiter, records = ";", records[:1]
    (header, end), *rows = records
    header = _uncommented(header, rows, folded)
    is_like_a_row = not options.names and _is_like_a_row(header, rows)
    if not (options.names or is_like_a_row) and _lacks_a_name(header, rows):
        if not _has_row_names(rows, lines, delimiter):
            raise _too_few_names(header, end, file)
        header = ["", *header]
    preamble, names = bom + b"".join(raw[:end]), _fields(_respelled(header, known), rows)
    splitter = records_for(delimiter, newline_of(head), len(names) == 1)
    _check_header(header, raw[skip:end], skip + 1, splitter, file)
    pads_quotes = splitter.pads_quotes(head[len(preamble) :][: 1 << 16])
    habits = (pads_quotes, is_spaced and delimiter == " ", is_like_a_row)
    return Dialect(splitter, options.encoding, tuple(names), len(header), preamble, *habits)


def newline_of(head: bytes | bytearray) -> bytes:
    """A carriage return ends lines only where most of them come without a line feed."""
    if b"\r" not in head:
        return b"\n"
    returns = head.count(b"\r") - head.count(b"\r\n") - head.count(b"\r\r\n")
    return b"\r" if 2 * returns > head.count(b"\n") else b"\n"
