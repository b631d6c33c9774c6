"""Finding the delimiter and the header in the first lines of a file."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ...errors import DataError, FileError
from ..scan import Scan
from .records import Records, records_for

_DELIMITERS = ",;\t|"
_MOST_RECORDS = 150
_BOM = b"\xef\xbb\xbf"
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Dialect:
    records: Records
    names: tuple[str | None, ...]
    """One for each field of a row. None marks the empty field after a trailing separator."""
    preamble: bytes
    """Everything before the first row."""
    pads_quotes: bool


class _Record(NamedTuple):
    cells: list[str]
    end_line: int


def not_utf8(file: str, line: int, value: bytes = b"") -> DataError:
    shown = f" ({value.decode(errors='backslashreplace')})" if value else ""
    return DataError(
        f"The text at line {line} of {file} is not UTF-8{shown}. "
        "Name its encoding, as in encoding='cp1252' or encoding='utf-16'."
    )


def _split(lines: list[str], delimiter: str, skip: int) -> Iterator[_Record]:
    reader = csv.reader(lines[skip:], delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield _Record(cells, skip + reader.line_num)
    except csv.Error:  # A field too long for this reader. The lines so far must do.
        return


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _filled(cells: list[str]) -> int:
    """The count of cells up to the last that is not empty."""
    return max(i for i, cell in enumerate(cells) if cell) + 1


def _merit(record: _Record, width: int, wanted: set[str]) -> tuple[int, bool, bool, int, int]:
    """A header holds the columns that were asked for, is as wide as the rows, and comes early."""
    cells = record.cells
    named = [cell for cell in cells if cell]
    fits = width > 1 and abs(len(cells) - width) <= 1 and (len(named) > 1 or not cells[0])
    fits = fits and 2 * len(named) >= width
    found = len(wanted.intersection(map(_fold, named)))
    worded = not all(_NUMBER.fullmatch(cell) for cell in named)
    return (
        found,
        fits and worded,
        fits and _filled(cells) >= width - 1,
        -record.end_line,
        len(cells),
    )


def _choose(lines: list[str], scan: Scan, wanted: set[str]) -> tuple[str, list[_Record]]:
    """The delimiter, and the records from the header on."""
    declared = _DECLARATION.fullmatch(lines[0]) if lines else None
    skip = max(scan.skip or 0, bool(declared))
    given = scan.delimiter or (declared and declared[1])
    present = [d for d in _DELIMITERS if any(d in line for line in lines[skip:])]
    best: tuple[tuple[int, ...], str, list[_Record]] = ((), ",", [])
    for delimiter in given or present or ",":
        records = list(islice(_split(lines, delimiter, skip), _MOST_RECORDS))
        widths = Counter(len(record.cells) for record in records[len(records) // 2 :])
        for position, record in enumerate(
            records[: 1 if scan.names or scan.skip is not None else None]
        ):
            width = widths.most_common(1)[0][0]
            merit = (
                (len(record.cells) == len(scan.names),)
                if scan.names
                else _merit(record, width, wanted)
            )
            if merit > best[0]:
                best = (merit, delimiter, records[position:])
            if wanted and merit[:3] == (len(wanted), True, True):
                break
    return best[1], best[2]


def _respelled(names: list[str], wanted: Collection[str]) -> list[str]:
    """A name that differs from a wanted one only in case takes its spelling. An exact match wins."""
    taken, folded = set(names), [_fold(name) for name in names]
    for name in wanted:
        if name not in taken and _fold(name) in folded:
            matches = [i for i, fold in enumerate(folded) if fold == _fold(name)]
            if len(matches) == 1 and names[matches[0]] not in wanted:
                names[matches[0]] = name
    return names


def _fields(header: list[str], rows: list[_Record]) -> list[str | None]:
    """The header, fitted to rows of which it, or they, or both end in a separator."""
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else len(header)
    used = max([_filled(header), *(_filled(row.cells) for row in rows if len(row.cells) == width)])
    if used > len(header) or width < _filled(header):
        width = len(header)  # The rows are ragged, and parsing will say where.
    names = [name or f"Unnamed: {i}" for i, name in enumerate(header[: min(used, width)])]
    return [*names, *[None] * (width - len(names))]


def find_dialect(head: bytes, file: str, scan: Scan, wanted: Collection[str]) -> Dialect:
    """`head` is some whole lines from the start of the file."""
    if head[:2] in (b"\xff\xfe", b"\xfe\xff") or b"\0" in head[:200]:
        raise not_utf8(file, 1)
    bom = _BOM * head.startswith(_BOM)
    raw = head[len(bom) :].splitlines(keepends=True)[: (scan.skip or 0) + 4 * _MOST_RECORDS]
    lines = [line.decode(errors="replace") for line in raw]
    delimiter, records = _choose(lines, scan, set(map(_fold, wanted)))
    if not records:
        raise FileError(f"{file} is empty" + (" after the lines skipped." if scan.skip else "."))
    if scan.names:
        header, rows = list(scan.names), records
        end = max(scan.skip or 0, bool(_DECLARATION.fullmatch(lines[0])))
    else:
        header, rows, end = records[0].cells, records[1:], records[0].end_line
        if "\ufffd" in "".join(header) and "\ufffd".encode() not in raw[end - 1]:
            raise not_utf8(file, end, raw[end - 1].strip()[:80])
    preamble = bom + b"".join(raw[:end])
    body = head[len(preamble) :]
    splitter = records_for(delimiter, b"\r" if head.count(b"\r") > 2 * head.count(b"\n") else b"\n")
    names = _fields(_respelled(header, wanted), rows)
    return Dialect(splitter, tuple(names), preamble, splitter.pads_quotes(body))
