"""Parsing one chunk: straight to the final types if pyarrow can, and by way of text if not."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from ...columns import Array, Block, either, nulls_in, numbers_of, to_arrow
from ...errors import DataError
from ...spelled import values_name
from ..guesses import Reread
from ..scan import CsvOptions
from .chunks import Chunk, CutInQuotes, check_quotes
from .classify import Classifier
from .dialect import Dialect
from .evidence import Evidence
from .fields import Fields, among, distinct
from .labels import SeenLabels, normalised
from .reading import (
    GAP_MARKS,
    TEXT,
    Reading,
    convert,
    may_be_rounded,
    unrounded,
    without_marked_numbers,
    worded_marks,
)

_CODED_TEXT = pa.dictionary(pa.int32(), pa.string())
_SMALL_BYTES = 1 << 20
_AMBIGUOUS_NA = (
    "could be a label or a gap, and nothing else in the file shows which. "
    "Pass na=['NA'] if it is a gap, or na=[] if it is a label"
)
_QUOTED_MARK = (
    "is in quotes, unlike a gap. Pass types={{{name!r}: 'text'}} if it is a label, "
    "or pass it in na= if it is not"
)


class QuotedMark(Reread):
    """A word such as "None" is among labels that were taken for numbers."""


@dataclass(frozen=True)
class Parser:
    dialect: Dialect
    options: CsvOptions
    columns: dict[str, Reading]
    values: dict[str, Reading]
    """For the columns of text that are computed with as well."""
    copies: dict[str, Reading]
    """The columns that are on their way to an output."""
    text_gaps: dict[str, frozenset[str]]
    """For each column of text, the marks that are gaps when not quoted."""
    table: int
    seen: SeenLabels
    notes: dict[str, str] | None
    """As in `Guesses`."""
    last_resort: Classifier | None = field(default=None, compare=False)
    """For data that cannot be read again, so that a chunk may settle a spelling for itself."""

    @cached_property
    def _readings(self) -> dict[int, tuple[str, Reading]]:
        wanted = {**self.copies, **self.columns}
        return {self.dialect.positions[name]: (name, wanted[name]) for name in wanted}

    @cached_property
    def _decimal(self) -> str:
        """Arrow takes one mark for all columns. Those that have the other go by way of text."""
        marks = Counter(r.spelling.decimal for _, r in self._readings.values() if r.spelling)
        points = marks["."] + (0 if self.dialect.records.delimiter == ";" else marks[None])
        return "," if marks[","] > points else "."

    @cached_property
    def _types(self) -> dict[int, pa.DataType]:
        types = {at: self._type(name, reading) for at, (name, reading) in self._readings.items()}
        # Whatever follows a trailing separator must be empty.
        spare = range(self.dialect.header_width, len(self.dialect.names))
        return {**types, **dict.fromkeys(spare, pa.null())} or {0: pa.binary()}

    def _type(self, name: str, reading: Reading) -> pa.DataType:
        if reading == TEXT:
            return _CODED_TEXT if name in self.columns else pa.string()
        has_mark = reading.spelling is not None and reading.type == pa.float64()
        mark = (reading.spelling.decimal or ".") if reading.spelling and has_mark else self._decimal
        if reading.is_plain and mark == self._decimal:
            return reading.type
        return _CODED_TEXT if reading.repeats else pa.string()

    @cached_property
    def _conversion(self) -> dict[str, object]:
        return {
            "null_values": [*GAP_MARKS, *(self.options.na or ())],
            "true_values": ["True", "TRUE", "true"],
            "false_values": ["False", "FALSE", "false"],
            "decimal_point": self._decimal,
        }

    def block(self, chunk: Chunk) -> Block:
        try:
            fields, arrays = self._parse(Fields.of(chunk))
        except CutInQuotes:
            error = DataError(f"{chunk.file.name} has line breaks in quotes, and was cut at one.")
            raise Reread(error, None, table=self.table) from None
        rows = len(arrays[0])
        if fields.has_quotes and self.dialect.records.count_lines(fields.data) > rows:
            check_quotes(chunk, fields.data)
        if not rows:
            return Block(0, {}, None, chunk.place(0))
        parsed = dict(zip((name for name, _ in self._readings.values()), arrays, strict=False))
        stored = {name: self._column(fields, name, parsed[name]) for name in self.columns}
        copies = {name: self._copy(fields, name, parsed[name], stored) for name in self.copies}
        for name, reading in self.values.items():
            stored[values_name(name)] = self._values(fields, name, parsed[name], reading)
        return Block(rows, stored, None, chunk.place(rows), copies)

    def _parse(self, fields: Fields) -> tuple[Fields, list[pa.Array]]:
        try:
            arrays = fields.parse(self._types, self._conversion)
            if self._is_untidy(fields, arrays):
                fields = fields.tidied()
                arrays = fields.parse(self._types, self._conversion)
        except pa.ArrowInvalid:
            fields, arrays = fields.as_written(list(self._types), pa.string())
            for position, array in zip(self._types, arrays, strict=True):
                if position >= self.dialect.header_width:
                    _check_empty(fields, position, array)
        return fields, arrays

    def _is_untidy(self, fields: Fields, arrays: list[pa.Array]) -> bool:
        records = self.dialect.records
        if _may_be_blank(arrays) and records.may_have_blank_rows(fields.data):
            return True
        # Padding before a quote leaves the quote in the label.
        labels = (array.dictionary.buffers()[2] for array in arrays if array.type == _CODED_TEXT)
        has_quote = any(text is not None and b'"' in text.to_pybytes() for text in labels)
        return has_quote and records.pads_quotes(fields.data)

    def _column(self, fields: Fields, name: str, array: pa.Array) -> pa.Array:
        if self.columns[name] == TEXT:
            return self._labels(fields, name, array)
        return self._values(fields, name, array, self.columns[name])

    def _copy(
        self, fields: Fields, name: str, array: pa.Array, stored: dict[str, pa.Array]
    ) -> pa.Array:
        reading = self.copies[name]
        if reading != TEXT and self.notes is not None:  # Only the ends of the data are shown.
            return stored[name]
        array = fields.text(name) if name in stored else array
        if reading != TEXT:
            return stored.get(name, self._values(fields, name, array, reading))
        texts = _empty_as_null(array)
        # As codes, an id such as 007 is not cast to the type in which the model reads it.
        return texts if self.columns.get(name, TEXT) == TEXT else texts.dictionary_encode()

    def _values(self, fields: Fields, name: str, array: pa.Array, reading: Reading) -> pa.Array:
        values, bad = array, None
        if array.type in (pa.string(), _CODED_TEXT):
            values, bad = convert(array, reading, self.options)
        if bad is not None:
            values = self._surprise(fields, name, array, bad, reading)
        if reading.is_label and values.null_count:
            self._check_gaps_are_bare(fields, name)
        values = without_marked_numbers(values, reading, self.options)
        is_rounded = reading.is_in_full and values.type == pa.float64() and may_be_rounded(values)
        if is_rounded and reading.spelling:
            return unrounded(values, fields.text(name), reading.spelling)
        return values

    def _check_gaps_are_bare(self, fields: Fields, name: str) -> None:
        if (row := fields.quoted(name, worded_marks(self.options))) is not None:
            error = fields.error(name, row, fields.text(name)[row].as_py(), _QUOTED_MARK)
            raise QuotedMark(error, name, table=self.table)

    def _surprise(
        self, fields: Fields, name: str, texts: pa.Array, row: int, reading: Reading
    ) -> pa.Array:
        evidence = [value := texts[row].as_py().strip(), *distinct(texts)]
        if self.last_resort and not reading.is_label:
            local = replace(self.last_resort.classify(name, evidence, False), words=reading.words)
            if local.doubt and local.spelling:
                reading = local
            elif local.refines(reading):
                values, bad = convert(texts, local, self.options)
                if bad is None:
                    return values
                row, value, reading = bad, texts[bad].as_py().strip(), local
        error = fields.error(name, row, value, reading.complaint(value))
        if self.notes is None or not self.last_resort:
            raise Reread(error, name, evidence, self.table)
        self.notes.setdefault(name, f"{error} Such values are counted as missing.")
        return convert(texts, reading, self.options)[0]

    def _labels(self, fields: Fields, name: str, array: pa.Array) -> pa.Array:
        coded = array if array.type == _CODED_TEXT else array.dictionary_encode()
        labels, codes = normalised(coded.dictionary), numbers_of(coded.indices).values
        self.seen.add(name, labels)

        def rows_of(marks: Collection[str], unquoted: bool) -> Array | None:
            found = among(labels, marks)
            if not found.any():
                return None
            written = coded.dictionary.filter(to_arrow(found)).to_pylist()
            if unquoted and any(f'"{value}"'.encode() in fields.data for value in written):
                return fields.bare(name, written)
            return found[codes]

        marks = self.text_gaps[name]
        gaps = either(rows_of(["", *(self.options.na or ())], False), rows_of(marks, True))
        if self.options.na is None and "NA" not in marks:
            unclear = rows_of(["NA"], True)
            if unclear is not None and unclear.any():
                self._check_na_is_gap(fields, name, int(unclear.argmax()))
                gaps = either(gaps, unclear)
        return pa.DictionaryArray.from_arrays(to_arrow(codes, gaps), labels, safe=False)

    def _check_na_is_gap(self, fields: Fields, name: str, row: int) -> None:
        if self.notes is not None and name in self.notes:
            return
        is_final = self.last_resort is not None or self.notes is not None
        if is_final and "NA" in Evidence(fields, self.options).marks_among_numbers:
            return
        error = fields.error(name, row, "NA", _AMBIGUOUS_NA)
        if self.notes is None:
            raise Reread(error, name, ["NA"], self.table)
        self.notes[name] = f"{error} It is counted as missing."


def _empty_as_null(texts: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    return pc.if_else(to_arrow(among(texts, [""])), pa.nulls(len(texts), texts.type), texts)


def _check_empty(fields: Fields, position: int, texts: pa.Array) -> None:
    for row, text in enumerate(texts.to_pylist()):
        if text.strip():
            raise fields.ragged(row, position + 1, text)


def _may_be_blank(arrays: list[pa.Array]) -> bool:
    """False if every row has a number, so that none can be bare separators."""
    blank = np.ones(len(arrays[0]), bool)
    for array in arrays:
        if pa.types.is_primitive(array.type):
            blank &= False if (gaps := nulls_in(array)) is None else gaps
            if not blank.any():
                return False
    return True


@dataclass(frozen=True)
class Parsed:
    parser: Parser
    chunk: Chunk

    @property
    def is_small(self) -> bool:
        return self.chunk.size < _SMALL_BYTES

    def blocks(self, threads: int) -> Iterator[Block]:
        yield self.parser.block(self.chunk)
