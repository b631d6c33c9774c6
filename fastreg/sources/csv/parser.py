"""Parsing one chunk with pyarrow: straight to the final types if it can, and by way of text if not."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from ...columns import Block, numbers_of, text_array, to_arrow
from ...errors import DataError
from ...formula.nodes import name as name_node
from ..base import Request, Reread
from ..scan import Scan
from .chunks import Chunk, not_utf8_in, unclosed_quote
from .dialect import Dialect
from .reading import GAP_MARKS, TEXT, Classifier, Reading, complaint, convert
from .records import count

_CODED_TEXT = pa.dictionary(pa.int32(), pa.string())
_MOST_EVIDENCE = 5000
_SMALL_BYTES = 1 << 20
_AMBIGUOUS_NA = (
    "could be a label or a gap, and nothing else in the file shows which. "
    "Pass na=['NA'] if it is a gap, or na=[] if it is a label"
)


@dataclass(frozen=True)
class Text:
    """The fields of a chunk, by position."""

    chunk: Chunk
    dialect: Dialect
    data: bytes

    def parse(
        self, types: dict[int, pa.DataType], on_ragged: Any = None, **conversion: Any
    ) -> list[pa.Array]:
        names = [str(position) for position in range(len(self.dialect.names))]
        table = csv.read_csv(
            # A leading line break keeps Arrow from calling an empty chunk an empty file.
            pa.BufferReader(self.data or b"\n"),
            csv.ReadOptions(use_threads=False, block_size=len(self.data) + 2, column_names=names),
            csv.ParseOptions(
                delimiter=self.dialect.records.delimiter, invalid_row_handler=on_ragged
            ),
            csv.ConvertOptions(
                column_types={names[position]: kind for position, kind in types.items()},
                include_columns=[names[position] for position in types],
                **conversion,
            ),
        )
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]

    def tidied(self) -> "Text":
        return replace(self, data=self.dialect.records.tidied(self.data))

    def strings(self, positions: Sequence[int]) -> list[pa.Array]:
        """The fields as written. Says what is wrong if even that cannot be done."""
        types, ragged = dict.fromkeys(positions, pa.string()), []
        try:
            return self.parse(types, lambda row: ragged.append(row) or "error")  # type: ignore[func-returns-value]
        except (pa.ArrowInvalid, UnicodeError) as error:
            self.check_quotes()
            if not ragged:
                raise not_utf8_in(self.chunk, self.data) or DataError(
                    f"Cannot read {self.chunk.file.name}: {error}"
                ) from None
        row = ragged[0]
        raise DataError(
            f"There are {row.actual_columns} fields at {self.place(row.number - 1)}, where "
            f"{row.expected_columns} are expected: {row.text[:80]!r}. Mend the row, or pass "
            "delimiter= or skip= if the header was misread."
        )

    def bare(self, position: int, values: Collection[str]) -> Any:
        """Whether each row's field is one of `values`, and not in quotes."""
        options = {"strings_can_be_null": True, "quoted_strings_can_be_null": False}
        (column,) = self.parse({position: pa.binary()}, null_values=list(values), **options)
        return numbers_of(column.is_null()).values

    def check_quotes(self) -> None:
        records = self.dialect.records
        if (quote := records.runaway_quote(self.data)) is not None:
            line = self.chunk.first_line() + self.data.count(records.newline, 0, quote)
            raise unclosed_quote(self.chunk.file.name, line)

    def place(self, row: int) -> str:
        offset = next(islice(self.dialect.records.line_offsets(self.data), row, None), row)
        return f"line {self.chunk.first_line() + offset} of {self.chunk.file.name}"

    def error(self, name: str, row: int, value: str, advice: str) -> DataError:
        advice = advice.format(name=name, column=name_node(name))
        return DataError(f"{value[:60]!r} in column {name!r} at {self.place(row)} {advice}.")


def distinct(texts: pa.Array, most: int = _MOST_EVIDENCE) -> set[str]:
    values = texts.to_pylist() if len(texts) <= most else texts.unique()[:most].to_pylist()
    return {value.strip() for value in values}


@dataclass(frozen=True)
class Parser:
    dialect: Dialect
    scan: Scan
    request: Request
    readings: dict[str, Reading]
    text_gaps: frozenset[str]
    """The marks that, when not quoted, are gaps in text columns."""
    last_resort: Classifier | None = field(default=None, compare=False)
    """For data that cannot be read again, so that a chunk may settle a spelling for itself."""

    @cached_property
    def _positions(self) -> list[int]:
        return [self.dialect.names.index(name) for name in self.readings] or [0]

    @cached_property
    def _decimal(self) -> str:
        marks = Counter(r.spelling.decimal for r in self.readings.values() if r.spelling)
        return (
            ","
            if marks[","] > marks["."] + marks[None] * (self.dialect.records.delimiter != ";")
            else "."
        )

    @cached_property
    def _types(self) -> dict[int, pa.DataType]:
        types = {}
        for position, (name, reading) in zip(self._positions, self.readings.items(), strict=False):
            decimal = reading.spelling and reading.spelling.decimal
            agrees = (
                not reading.spelling
                or reading.type == pa.int64()
                or (decimal or ".") == self._decimal
            )
            types[position] = reading.type if reading.is_plain and agrees else pa.string()
            if reading == TEXT and name in self.request.columns:
                types[position] = _CODED_TEXT
        return types or {0: pa.binary()}

    @cached_property
    def _conversion(self) -> dict[str, Any]:
        return {
            "null_values": [*GAP_MARKS, *(self.scan.na or ())],
            "true_values": ["True", "TRUE", "true"],
            "false_values": ["False", "FALSE", "false"],
            "decimal_point": self._decimal,
        }

    def block(self, chunk: Chunk) -> Block:
        text = Text(chunk, self.dialect, chunk.read())
        text = text.tidied() if self.dialect.pads_quotes else text
        try:
            arrays = text.parse(self._types, **self._conversion)
            if _may_be_blank(arrays) and self.dialect.records.may_have_blank_rows(text.data):
                text = text.tidied()
                arrays = text.parse(self._types, **self._conversion)
        except pa.ArrowInvalid:
            text = text.tidied()
            arrays = text.strings(self._positions)
        rows = len(arrays[0])
        if b'"' in text.data and count(text.data, self.dialect.records.newline) > rows:
            text.check_quotes()
        named = {
            name: self._finish(text, name, a)
            for name, a in zip(self.readings, arrays, strict=False)
        }
        return self.request.block(rows, named, None, chunk.place(rows))

    def _finish(self, text: Text, name: str, array: pa.Array) -> pa.Array:
        reading = self.readings[name]
        if reading == TEXT:
            return self._labels(text, name, array) if name in self.request.columns else array
        if array.type != pa.string():
            return array
        values, bad = convert(array, reading, self.scan)
        if bad is None:
            return values
        evidence = [array[bad].as_py().strip(), *distinct(array)]
        if self.last_resort and not reading.is_label:
            local = self.last_resort.classify(name, evidence, False)
            if (
                _refines(local, reading)
                and (outcome := convert(array, local, self.scan))[1] is None
            ):
                return outcome[0]
        raise Reread(text.error(name, bad, evidence[0], complaint(reading)), name, evidence)

    def _labels(self, text: Text, name: str, array: pa.Array) -> pa.Array:
        import pyarrow.compute as pc

        coded = array if array.type == _CODED_TEXT else array.dictionary_encode()
        labels = pc.utf8_trim_whitespace(coded.dictionary)
        if not pc.all(pc.string_is_ascii(labels), min_count=0).as_py():
            labels = text_array([unicodedata.normalize("NFC", x) for x in labels.to_pylist()])
        codes = numbers_of(coded.indices).values

        def among(marks: Collection[str]) -> Any:
            return numbers_of(pc.is_in(labels, text_array(list(marks)))).values.astype(bool)

        def unquoted(marks: Collection[str]) -> Any:
            found = np.flatnonzero(among(marks))
            written = coded.dictionary.take(to_arrow(found)).to_pylist()
            if any(f'"{value}"'.encode() in text.data for value in written):
                return text.bare(self.dialect.names.index(name), written)
            return np.isin(codes, found) if len(found) else np.zeros(len(codes), bool)

        gaps = among(["", *(self.scan.na or ())])[codes] | unquoted(self.text_gaps)
        if (
            self.scan.na is None
            and "NA" not in self.text_gaps
            and (unclear := unquoted(["NA"])).any()
        ):
            raise Reread(text.error(name, int(unclear.argmax()), "NA", _AMBIGUOUS_NA), name, ["NA"])
        return pa.DictionaryArray.from_arrays(
            to_arrow(codes, gaps if gaps.any() else None), labels, safe=False
        )


def _refines(local: Reading, first: Reading) -> bool:
    """Whether `local` reads every value that `first` did in the same way."""
    if local.doubt or local.date_form != first.date_form or local == TEXT:
        return False
    if local.spelling and first.spelling:
        return (
            first.spelling.decimal in (None, local.spelling.decimal)
            and local.spelling.currency == first.spelling.currency
        )
    return bool(local.date_form)


def _may_be_blank(arrays: list[pa.Array]) -> bool:
    """False if some column of numbers has no gap, and so no row can be bare separators."""
    return all(a.null_count or not pa.types.is_primitive(a.type) for a in arrays)


@dataclass(frozen=True)
class Parsed:
    parser: Parser
    chunk: Chunk

    @property
    def is_small(self) -> bool:
        return self.chunk.size < _SMALL_BYTES

    def blocks(self, threads: int) -> Iterator[Block]:
        yield self.parser.block(self.chunk)
