"""What the rows of a chunk show about the habits of the program that wrote them."""

from functools import cached_property

import pyarrow as pa

from ..scan import CsvOptions
from . import numbers
from .fields import Fields, distinct
from .reading import GAP_MARKS, is_mostly_numbers, without_gaps

# Arrow takes only so many marks for gaps, which is how quotes are looked for.
_ENOUGH_LABELS = 100


class Evidence:
    def __init__(self, fields: Fields, options: CsvOptions, most_rows: int | None = None) -> None:
        self._options, self._most_rows = options, most_rows
        # Bytes, so that a column which is not UTF-8 matters only if it is used.
        positions = range(len(fields.chunk.dialect.names))
        self.fields, self._columns = fields.as_written(positions, pa.binary())

    def values(self, name: str) -> set[str]:
        return distinct(self._columns[self.fields.chunk.dialect.positions[name]][: self._most_rows])

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark, if some columns prove one and none proves the other."""
        samples = map(self.values, self.fields.chunk.dialect.positions)
        shown = {numbers.decimal_shown(without_gaps(values, self._options)) for values in samples}
        shown.discard(None)
        return shown.pop() if len(shown) == 1 else None

    @cached_property
    def marks_among_numbers(self) -> frozenset[str]:
        marks: set[str] = set()
        if any(mark.encode() in self.fields.data for mark in GAP_MARKS if len(mark) > 1):
            for values in map(distinct, self._columns):
                found = values.intersection(GAP_MARKS)
                if found - marks and is_mostly_numbers(without_gaps(values, self._options)):
                    marks |= found
        return frozenset(marks.difference(("", ".")))

    @cached_property
    def has_bare_numbers(self) -> bool:
        for name in self.fields.chunk.dialect.positions:
            found = sorted(filter(numbers.PLAIN.fullmatch, self.values(name)))[:_ENOUGH_LABELS]
            if found and self.fields.bare(name, found).any():
                return True
        return False

    def quotes_labels(self, name: str) -> bool | None:
        """Whether the labels that have no need of quotes all have them. None if there are none."""
        dialect = self.fields.chunk.dialect
        if name not in dialect.positions:
            return None
        special = {dialect.records.delimiter, *'"\r\n'}
        labels = set(self.fields.text(name).to_pylist()).difference(GAP_MARKS)
        needless = sorted(label for label in labels if special.isdisjoint(label))[:_ENOUGH_LABELS]
        return not self.fields.bare(name, needless).any() if needless else None
