"""Parsing one chunk: straight to the final types if pyarrow can, and by way of text if not."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from ...columns import Array, Block, either, nulls_in, numbers_of, text_array, to_arrow
from ...errors import DataError
from ..base import Reread
from ..scan import CsvOptions
from .chunks import Chunk, CutInQuotes, check_quotes
from .classify import Classifier
from .dialect import Dialect
from .evidence import Evidence
from .fields import Fields, distinct
from .reading import GAP_MARKS, TEXT, Reading, convert, without_marked_numbers

_CODED_TEXT = pa.dictionary(pa.int32(), pa.string())
# No-break spaces look like spaces, and those of no width like nothing.
_INVISIBLE = str.maketrans("\u00a0\u202f", "  ", "\u200b\ufeff")
_SMALL_BYTES = 1 << 20
_AMBIGUOUS_NA = (
    "could be a label or a gap, and nothing else in the file shows which. "
    "Pass na=['NA'] if it is a gap, or na=[] if it is a label"
)


@dataclass(frozen=True)
class Parser:
    dialect: Dialect
    options: CsvOptions
    columns: dict[str, Reading]
    copies: dict[str, Reading]
    """The columns that are on their way to an output."""
    text_gaps: frozenset[str]
    """The marks that, when not quoted, are gaps in text columns."""
    table: int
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
        return reading.type if reading.is_plain and mark == self._decimal else pa.string()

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
        if b'"' in fields.data and self.dialect.records.count_lines(fields.data) > rows:
            check_quotes(chunk, fields.data)
        if not rows:
            return Block(0, {}, None, chunk.place(0))
        parsed = dict(zip((name for name, _ in self._readings.values()), arrays, strict=False))
        stored = {name: self._column(fields, name, parsed[name]) for name in self.columns}
        copies = {name: self._copy(fields, name, parsed[name], stored) for name in self.copies}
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
        reading, array = self.copies[name], fields.text(name) if name in stored else array
        if reading != TEXT:
            values = self._values(fields, name, array, reading)
            return stored.get(name, values)
        texts = _empty_as_null(array)
        # As codes, an id such as 007 is not cast to the type in which the model reads it.
        return texts if self.columns.get(name, TEXT) == TEXT else texts.dictionary_encode()

    def _values(self, fields: Fields, name: str, array: pa.Array, reading: Reading) -> pa.Array:
        values, bad = array, None
        if array.type == pa.string():
            values, bad = convert(array, reading, self.options)
        if bad is not None:
            values = self._surprise(fields, name, array, bad, reading)
        return without_marked_numbers(values, reading, self.options)

    def _surprise(
        self, fields: Fields, name: str, texts: pa.Array, row: int, reading: Reading
    ) -> pa.Array:
        evidence = [value := texts[row].as_py().strip(), *distinct(texts)]
        if self.last_resort and not reading.is_label:
            local = self.last_resort.classify(name, evidence, False)
            if local.doubt and local.spelling:
                reading = local
            elif local.refines(reading):
                values, bad = convert(texts, local, self.options)
                if bad is None:
                    return values
                row, value, reading = bad, texts[bad].as_py().strip(), local
        error = fields.error(name, row, value, reading.complaint(value))
        raise Reread(error, name, evidence, self.table)

    def _labels(self, fields: Fields, name: str, array: pa.Array) -> pa.Array:
        coded = array if array.type == _CODED_TEXT else array.dictionary_encode()
        labels, codes = _normalised(coded.dictionary), numbers_of(coded.indices).values

        def rows_of(marks: Collection[str], unquoted: bool) -> Array | None:
            found = _among(labels, marks)
            if not found.any():
                return None
            written = coded.dictionary.filter(to_arrow(found)).to_pylist()
            if unquoted and any(f'"{value}"'.encode() in fields.data for value in written):
                return fields.bare(name, written)
            return found[codes]

        gaps = either(rows_of(["", *(self.options.na or ())], False), rows_of(self.text_gaps, True))
        if self.options.na is None and "NA" not in self.text_gaps:
            unclear = rows_of(["NA"], True)
            if unclear is not None and unclear.any():
                self._check_na_is_gap(fields, name, int(unclear.argmax()))
                gaps = either(gaps, unclear)
        return pa.DictionaryArray.from_arrays(to_arrow(codes, gaps), labels, safe=False)

    def _check_na_is_gap(self, fields: Fields, name: str, row: int) -> None:
        if not (self.last_resort and "NA" in Evidence(fields, self.options).marks_among_numbers):
            raise Reread(fields.error(name, row, "NA", _AMBIGUOUS_NA), name, ["NA"], self.table)


def _normalised(labels: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    # Fixed-width exports pad with NULs as well as spaces.
    labels = pc.utf8_trim_whitespace(pc.utf8_rtrim(labels, "\0 "))
    if numbers_of(pc.string_is_ascii(labels)).values.all():
        return labels
    spaced = (label.translate(_INVISIBLE).strip() for label in labels.to_pylist())
    return text_array([unicodedata.normalize("NFC", label) for label in spaced])


def _among(labels: pa.Array, marks: Collection[str]) -> Array:
    import pyarrow.compute as pc

    return numbers_of(pc.is_in(labels, text_array(list(marks)))).values.astype(bool)


def _empty_as_null(texts: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    return pc.if_else(to_arrow(_among(texts, [""])), pa.nulls(len(texts), texts.type), texts)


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
