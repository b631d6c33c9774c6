"""What some files' columns hold: in the first rows, and as far beyond as a question needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from ...errors import DataError, SchemaError
from ..scan import CsvOptions
from ..storage import File
from .chunks import Cut, in_order
from .dialect import Dialect
from .evidence import Evidence
from .fields import MOST_EVIDENCE, Fields, distinct
from .reading import without_gaps

# The first look at a file can be brief, since any surprise brings a second.
_FIRST_VALUES, _FEWEST_FIRST_ROWS, _MOST_FIRST_ROWS = 20_000, 25, 300
_ENOUGH_VALUES = 4 * MOST_EVIDENCE


@dataclass
class _Head:
    """The first rows of a file."""

    cut: Cut
    options: CsvOptions

    @cached_property
    def evidence(self) -> Evidence:
        rows = _FIRST_VALUES // len(self.cut.dialect.names)
        rows = min(max(rows, _FEWEST_FIRST_ROWS), _MOST_FIRST_ROWS)
        is_pipe = self.cut.file.size is None
        return Evidence(Fields.of(self.cut), self.options, None if is_pipe else rows)


class Samples:
    def __init__(self, options: CsvOptions) -> None:
        self._options = options
        self._parts: list[tuple[File, Dialect]] = []
        self._heads: dict[tuple[str | None, ...], _Head] = {}
        self._values: dict[str, set[str]] = {}
        self._surveyed: set[str] = set()

    def add(self, file: File, dialect: Dialect, sample: bytes) -> None:
        self._parts.append((file, dialect))
        if dialect.names not in self._heads:
            cut = Cut(file, dialect, sample, dialect.first_line)
            self._heads[dialect.names] = _Head(cut, self._options)

    def head(self, name: str | None = None) -> Evidence:
        """The first rows of the first file, or of the first that has a column."""
        heads = self._heads.values()
        return next(h for h in heads if name is None or name in h.cut.dialect.positions).evidence

    def values(self, name: str) -> set[str]:
        """The distinct values that have been seen."""
        if name not in self._values:
            self._values[name] = self.head(name).values(name)
        return self._values[name]

    def present(self, name: str) -> set[str]:
        return without_gaps(self.values(name), self._options)

    def is_blank(self, name: str) -> bool:
        return not any(without_gaps([value], self._options) for value in self.values(name))

    def check_unique(self, name: str) -> None:
        for names, head in self._heads.items():
            if len(head.cut.dialect.positions) < len(names) and names.count(name) > 1:
                raise SchemaError(
                    f"The header at line {head.cut.line - 1} of {head.cut.file.name} has "
                    f"{names.count(name)} columns named {name!r}. Rename them, or pass names= "
                    f"with a name for each column and skip={head.cut.line - 1}."
                )

    def chunks(self, name: str) -> Iterator[Fields]:
        """Every chunk that has the column and can be looked at ahead of the pass."""
        for file, dialect in self._parts:
            if name in dialect.positions and file.size is not None:
                yield from map(Fields.of, in_order(file, dialect))
            elif name in dialect.positions:
                yield self._heads[dialect.names].evidence.fields

    def survey(self, name: str, is_done: Callable[[], bool] | None = None) -> None:
        """Gather more of a column's distinct values: until `is_done`, or else some thousands.

        A sparse file may have many columns that start blank, so one read serves them all.
        """
        if name in self._surveyed:
            return
        names = self.head(name).fields.chunk.dialect.positions if self.is_blank(name) else {}
        blank = [other for other in names if other != name and self.is_blank(other)]
        for fields in self.chunks(name):
            known = len(self.values(name))
            self._gather(fields, [name, *blank])
            blank = [other for other in blank if self.is_blank(other)]
            count = len(self._values[name])
            if count > known and (is_done() if is_done else count >= _ENOUGH_VALUES):
                return
            if count > _ENOUGH_VALUES:  # They settle nothing, so a few will do.
                self._values[name] = set(sorted(self._values[name])[::100])
        self._surveyed.update([name, *blank] if len(self._heads) == 1 else [name])

    def error(self, name: str, value: str, advice: str) -> DataError:
        """About the first place at which a column has a value."""
        for fields in self.chunks(name):
            for row, cell in enumerate(fields.text(name).to_pylist()):
                if cell.strip() == value:
                    return fields.error(name, row, value, advice)
        return self.head(name).fields.error(name, 0, value, advice)

    def shows_na_is_gap(self, name: str) -> bool:
        """Whether the column quotes its labels, or any column has NA among numbers."""
        is_quoted = self.head(name).quotes_labels(name)
        for fields in self.chunks(name):
            if is_quoted is None or b"NA" in fields.data:
                evidence = Evidence(fields, self._options)
                is_quoted = evidence.quotes_labels(name) if is_quoted is None else is_quoted
                if is_quoted or "NA" in evidence.marks_among_numbers:
                    return True
        return False

    def _gather(self, fields: Fields, names: list[str]) -> None:
        positions = fields.chunk.dialect.positions
        names = [name for name in names if name in positions]
        _, columns = fields.as_written([positions[name] for name in names], pa.binary())
        for name, column in zip(names, columns, strict=True):
            self._values[name].update(distinct(column))
