"""Files with one delimiter, and what has been learnt about reading their columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from ...errors import DataError, SchemaError
from ...schema import Field, LazySchema, Schema, field_of, labelled
from ..base import Hints, Request, Reread
from ..scan import CsvOptions
from ..storage import File
from .chunks import Cut, in_order
from .classify import Classifier
from .dialect import Dialect
from .evidence import Evidence
from .fields import MOST_EVIDENCE, Fields, distinct
from .parser import Parser
from .reading import AS_LABELS, NOTHING, TEXT, Reading, without_gaps

# The first look at a file can be brief, since any surprise brings a second.
_FIRST_VALUES, _FEWEST_FIRST_ROWS, _MOST_FIRST_ROWS = 20_000, 25, 300
_ENOUGH_VALUES = 4 * MOST_EVIDENCE


@dataclass
class Head:
    """The first rows of a file."""

    cut: Cut
    options: CsvOptions

    @cached_property
    def evidence(self) -> Evidence:
        rows = _FIRST_VALUES // len(self.cut.dialect.names)
        rows = min(max(rows, _FEWEST_FIRST_ROWS), _MOST_FIRST_ROWS)
        is_pipe = self.cut.file.size is None
        return Evidence(Fields.of(self.cut), self.options, None if is_pipe else rows)


class Table:
    def __init__(self, number: int, delimiter: str, options: CsvOptions, hints: Hints) -> None:
        self.number, self._options, self._hints = number, options, hints
        self._classifier = Classifier(options, delimiter, self._decimal_elsewhere)
        self._parts: list[tuple[File, Dialect]] = []
        self._heads: dict[tuple[str | None, ...], Head] = {}
        self._is_repeatable, self._in_order = True, False
        self._samples: dict[str, set[str]] = {}
        self._surveyed: set[str] = set()
        self._learnt_decimal: str | None = None
        self._learnt_gaps: set[str] = set()
        self._readings: dict[tuple[str, bool], Reading] = {}
        self._schemas: dict[tuple[str | None, ...], Schema] = {}
        self._last_parser: tuple[Request, Parser] | None = None

    def add(self, file: File, dialect: Dialect, sample: bytes = b"") -> None:
        """`sample` is the first rows, of which one set serves all files with the same columns."""
        self._parts.append((file, dialect))
        self._is_repeatable &= file.size is not None
        if dialect.names not in self._heads:
            cut = Cut(file, dialect, sample, dialect.first_line)
            self._heads[dialect.names] = Head(cut, self._options)

    def schema(self, dialect: Dialect) -> Schema:
        if (schema := self._schemas.get(dialect.names)) is None:
            schema = self._schemas[dialect.names] = LazySchema(dialect.positions, self._field)
        return schema

    def has_ranges(self, file: File, dialect: Dialect) -> bool:
        """Whether the file can be read from any point, and not only from its start."""
        return not (self._in_order or file.codec or dialect.encoding != "utf-8")

    def parser(self, request: Request, dialect: Dialect) -> Parser:
        last = self._last_parser
        if not (last and last[0] is request and last[1].dialect is dialect):
            last = self._last_parser = (request, self._new_parser(request, dialect))
        return last[1]

    def learn(self, lesson: Reread) -> bool:
        """Take a longer look at a column, and return whether it will now be read differently."""
        self._last_parser = None
        if lesson.column is None:
            is_new, self._in_order = not self._in_order, True
            return is_new
        name = lesson.column
        if list(lesson.values) == ["NA"]:
            return self._find_na_evidence(name)
        before = {key: reading for key, reading in self._readings.items() if key[0] == name}
        self._survey(name, lambda: len(self._samples[name]) >= _ENOUGH_VALUES)
        self._samples[name].update(lesson.values)
        if spelling := self._classify(name, False).spelling:
            self._learnt_decimal = self._learnt_decimal or spelling.decimal
        self._readings, self._schemas = {}, {}
        return any(self._reading(*key) != reading for key, reading in before.items())

    def review(self, name: str, labels: pa.Array) -> None:
        is_label = name in self._hints.labels
        if is_label or name in self._hints.text or self._reading(name, False) != TEXT:
            return
        words, values = without_gaps(self._samples[name], self._options), distinct(labels)
        if self._classifier.classify(name, words | values, False) != TEXT:
            advice = "is among what are mostly numbers or dates. Pass it in na= if it marks a gap"
            error = self._locate(name, max(words), advice + AS_LABELS)
            raise Reread(error, name, list(values), self.number)

    def _new_parser(self, request: Request, dialect: Dialect) -> Parser:
        columns = {
            name: self._reading(name, name in self._hints.labels) for name in request.columns
        }
        copies = {name: self._reading(name, True) for name in request.verbatim}
        for name, reading in (*columns.items(), *copies.items()):
            if reading.doubt:
                raise self._locate(name, *reading.doubt)
        gaps = self._text_gaps([name for name, reading in columns.items() if reading == TEXT])
        last_resort = None
        if not self._is_repeatable:
            decimal = _Known(self._decimal_elsewhere())
            last_resort = Classifier(self._options, dialect.records.delimiter, decimal)
        return Parser(dialect, self._options, columns, copies, gaps, self.number, last_resort)

    def _field(self, name: str) -> Field:
        field = field_of(self._reading(name, name in self._hints.labels).type)
        is_spacer = name.startswith("Unnamed: ") and self._is_blank(name)
        return replace(field, role="row label") if is_spacer else labelled(field, name)

    def _reading(self, name: str, is_label: bool) -> Reading:
        if (name, is_label) not in self._readings:
            self._check_unique(name)
            reading = self._classify(name, is_label)
            if self._is_unsettled(name, reading):
                self._survey(
                    name, lambda: not self._is_unsettled(name, self._classify(name, False))
                )
                reading = self._classify(name, is_label)
            self._readings[name, is_label] = reading
        return self._readings[name, is_label]

    def _classify(self, name: str, is_label: bool) -> Reading:
        if name in self._hints.text:
            return TEXT
        is_open = is_label or name in self._options.types or not self._is_repeatable
        if not is_open and self._is_blank(name):
            return NOTHING
        return self._classifier.classify(name, self._sample(name), is_label)

    def _sample(self, name: str) -> set[str]:
        if name not in self._samples:
            self._samples[name] = self._head_with(name).evidence.values(name)
        return self._samples[name]

    def _is_blank(self, name: str) -> bool:
        return not any(without_gaps([value], self._options) for value in self._sample(name))

    def _is_unsettled(self, name: str, reading: Reading) -> bool:
        return name not in self._hints.text and (bool(reading.doubt) or self._is_blank(name))

    def _head_with(self, name: str) -> Head:
        return next(head for head in self._heads.values() if name in head.cut.dialect.positions)

    def _check_unique(self, name: str) -> None:
        for names, head in self._heads.items():
            if len(head.cut.dialect.positions) < len(names) and names.count(name) > 1:
                raise SchemaError(
                    f"The header at line {head.cut.line - 1} of {head.cut.file.name} has "
                    f"{names.count(name)} columns named {name!r}. "
                    "Rename them, or pass names= and skip=."
                )

    def _decimal_elsewhere(self) -> str | None:
        return next(iter(self._heads.values())).evidence.decimal or self._learnt_decimal

    def _all_fields(self, name: str) -> Iterator[Fields]:
        """Every chunk that has the column and can be looked at ahead of the pass."""
        for file, dialect in self._parts:
            if name in dialect.positions and file.size is not None:
                yield from map(Fields.of, in_order(file, dialect))
            elif name in dialect.positions:
                yield self._heads[dialect.names].evidence.fields

    def _survey(self, name: str, is_done: Callable[[], bool]) -> None:
        """Gather more of a column's distinct values, from as far into the files as need be.

        A sparse file may have many columns that start blank, so one read serves them all.
        """
        if name in self._surveyed:
            return
        names = self._head_with(name).cut.dialect.positions if self._is_blank(name) else {}
        blank = [other for other in names if other != name and self._is_blank(other)]
        for fields in self._all_fields(name):
            known = len(self._sample(name))
            self._gather(fields, [name, *blank])
            blank = [other for other in blank if self._is_blank(other)]
            if len(self._samples[name]) > known and is_done():
                return
            if len(self._samples[name]) > _ENOUGH_VALUES:  # They settle nothing, so a few will do.
                self._samples[name] = set(sorted(self._samples[name])[::100])
        self._surveyed.update([name, *blank] if len(self._heads) == 1 else [name])

    def _gather(self, fields: Fields, names: list[str]) -> None:
        positions = fields.chunk.dialect.positions
        names = [name for name in names if name in positions]
        _, columns = fields.as_written([positions[name] for name in names], pa.binary())
        for name, column in zip(names, columns, strict=True):
            self._samples[name].update(distinct(column))

    def _locate(self, name: str, value: str, advice: str) -> DataError:
        for fields in self._all_fields(name):
            for row, cell in enumerate(fields.text(name).to_pylist()):
                if cell.strip() == value:
                    return fields.error(name, row, value, advice)
        return self._head_with(name).evidence.fields.error(name, 0, value, advice)

    def _text_gaps(self, texts: list[str]) -> frozenset[str]:
        if not texts or self._options.na is not None:
            return frozenset()
        evidence = self._head_with(texts[0]).evidence
        gaps = {"\\N", *self._learnt_gaps, *evidence.marks_among_numbers}
        if "NA" not in gaps and any(map(evidence.quotes_labels, texts)):
            gaps.add("NA")
        return frozenset(gaps)

    def _find_na_evidence(self, name: str) -> bool:
        if "NA" in self._learnt_gaps:
            return False
        is_quoted = self._head_with(name).evidence.quotes_labels(name)
        for fields in self._all_fields(name):
            if is_quoted is None or b"NA" in fields.data:
                evidence = Evidence(fields, self._options)
                is_quoted = evidence.quotes_labels(name) if is_quoted is None else is_quoted
                if is_quoted or "NA" in evidence.marks_among_numbers:
                    self._learnt_gaps.add("NA")
                    return True
        return False


@dataclass(frozen=True)
class _Known:
    """Unlike a method of the table, this can be sent to a worker."""

    decimal: str | None

    def __call__(self) -> str | None:
        return self.decimal
