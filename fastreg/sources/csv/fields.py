"""The fields of a chunk, as pyarrow parses them, and what is wrong when it cannot."""

import codecs
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyarrow import csv

from ...columns import Array, nulls_in, numbers_of, text_array
from ...errors import DataError
from ...formula.nodes import name as name_node
from .chunks import Chunk, CutInQuotes, Range, check_quotes, place_in
from .dialect import not_utf8
from .records import single_spaced

MOST_EVIDENCE = 5000
_BYTES_IN_CACHE, _BYTES_FOR_A_COLUMN = 1 << 19, 1 << 13


@dataclass(frozen=True)
class Fields:
    chunk: Chunk
    data: bytes
    has_quotes: bool

    @classmethod
    def of(cls, chunk: Chunk) -> "Fields":
        data = chunk.read()
        has_quotes, records = b'"' in data, chunk.dialect.records
        may_be_cut = has_quotes and isinstance(chunk, Range)
        if may_be_cut and records.open_quote(data, len(data)) is not None:
            raise CutInQuotes
        fields = cls(chunk, single_spaced(data) if chunk.dialect.is_aligned else data, has_quotes)
        return fields.tidied() if chunk.dialect.pads_quotes else fields

    def tidied(self) -> "Fields":
        return replace(self, data=self.chunk.dialect.records.tidied(self.data))

    def parse(
        self,
        types: dict[int, pa.DataType],
        conversion: dict[str, object] | None = None,
        on_ragged: Callable[[csv.InvalidRow], str] | None = None,
    ) -> list[pa.Array]:
        """The columns at some positions."""
        dialect = self.chunk.dialect
        names = list(map(str, range(len(dialect.names))))
        # Arrow would call an empty chunk an empty file, and drop a BOM that starts one.
        data = b"\n" + self.data if self.data[:3] in (b"", codecs.BOM_UTF8) else self.data
        convert = csv.ConvertOptions(
            column_types={names[position]: kind for position, kind in types.items()},
            include_columns=[names[position] for position in types],
            **(conversion or {}),
        )

        def read(block_size: int) -> list[pa.Array]:
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(use_threads=False, block_size=block_size, column_names=names),
                csv.ParseOptions(
                    delimiter=dialect.records.delimiter,
                    quote_char='"' if self.has_quotes else False,
                    invalid_row_handler=on_ragged,
                ),
                convert,
            )
            return [_whole(column) for column in table.combine_chunks().columns]

        # Arrow can be far faster on blocks that stay in cache, but it cuts them at any line break.
        if on_ragged is None and not self.has_quotes:
            with suppress(pa.ArrowInvalid):  # A line may be longer than a block.
                return read(max(_BYTES_IN_CACHE, _BYTES_FOR_A_COLUMN * len(names)))
        return read(len(data) + 1)

    def as_written(
        self, positions: Sequence[int], kind: pa.DataType
    ) -> tuple["Fields", list[pa.Array]]:
        """Columns as text or bytes, and the tidied fields that they come from."""
        records, types = self.chunk.dialect.records, dict.fromkeys(positions, kind)
        is_untidy = records.may_have_blank_rows(self.data) or records.pads_quotes(self.data)
        fields = self.tidied() if is_untidy else self
        try:
            return fields, fields.parse(types)
        except pa.ArrowInvalid as error:
            check_quotes(self.chunk, fields.data)
            fault = fields._ragged_row() or fields._not_utf8(positions)
            raise fault or DataError(f"Cannot read {self.chunk.file.name}: {error}") from None

    def text(self, name: str) -> pa.Array:
        return self.as_written([self.chunk.dialect.positions[name]], pa.string())[1][0]

    def bare(self, name: str, values: Collection[str]) -> Array:
        """Whether each row's field is one of `values`, and not in quotes."""
        nulls: dict[str, object] = {
            "null_values": list(values),
            "strings_can_be_null": True,
            "quoted_strings_can_be_null": False,
        }
        (column,) = self.parse({self.chunk.dialect.positions[name]: pa.binary()}, nulls)
        found = nulls_in(column)
        return np.zeros(len(column), bool) if found is None else found

    def quoted(self, name: str, values: Collection[str]) -> int | None:
        """The first row whose field is one of `values`, in quotes."""
        if not self.has_quotes:
            return None
        if not (present := [value for value in values if f'"{value}"'.encode() in self.data]):
            return None
        fields, (texts,) = self.as_written([self.chunk.dialect.positions[name]], pa.string())
        found = among(texts, present) & ~fields.bare(name, present)
        return int(found.argmax()) if found.any() else None

    def error(self, name: str, row: int, value: str, advice: str) -> DataError:
        advice = advice.format(name=name, column=name_node(name))
        place = place_in(self.chunk, row)
        return DataError(f"{value[:60]!r} in column {name!r} at {place} {advice}.")

    def ragged(self, row: int, found: int, text: str) -> DataError:
        counted = "is 1 field" if found == 1 else f"are {found} fields"
        expected = min(self.chunk.dialect.header_width, len(self.chunk.dialect.names))
        if found == expected:
            expected = len(self.chunk.dialect.names)
        return DataError(
            f"There {counted} instead of {expected} at {place_in(self.chunk, row)}: {text[:80]!r}. "
            "Mend the row, or pass delimiter=, skip= or names= if the header was misread."
        )

    def _ragged_row(self) -> DataError | None:
        rows: list[csv.InvalidRow] = []

        def note(row: csv.InvalidRow) -> str:
            rows.append(row)
            return "error"

        # Arrow decodes the row before it reports it.
        readable = replace(self, data=self.data.decode(errors="replace").encode())
        try:
            readable.parse({0: pa.binary()}, on_ragged=note)
        except pa.ArrowInvalid:
            for row in rows:
                return self.ragged(row.number - 1, row.actual_columns, row.text)
        return None

    def _not_utf8(self, positions: Sequence[int]) -> DataError | None:
        columns = self.parse(dict.fromkeys(positions, pa.binary()))
        for row, cells in enumerate(zip(*(column.to_pylist() for column in columns), strict=True)):
            for position, cell in zip(positions, cells, strict=True):
                if cell.decode(errors="ignore").encode() != cell:
                    name = self.chunk.dialect.names[position]
                    return not_utf8(f"in column {name!r} at {place_in(self.chunk, row)}", cell)
        return None


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks else pa.nulls(0, column.type)


def among(texts: pa.Array, marks: Collection[str]) -> Array:
    import pyarrow.compute as pc

    return numbers_of(pc.is_in(texts, text_array(list(marks)))).values.astype(bool)


def distinct(column: pa.Array) -> set[str]:
    """Some thousands of a column's values, trimmed."""
    few = column if len(column) <= MOST_EVIDENCE else column.unique()[:MOST_EVIDENCE]
    values = set(few.to_pylist())
    if pa.types.is_binary(column.type):
        return {value.decode(errors="replace").strip() for value in values}
    return {value.strip() for value in values}
