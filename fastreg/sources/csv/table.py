"""Files that start with the same header, and what has been learnt about reading their columns."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from ...errors import DataError, SchemaError
from ...schema import Field, LazySchema, field_of, is_row_label
from ..base import Hints, Request, Reread
from ..files import File
from ..scan import Scan
from . import numbers
from .chunks import Chunk, Cut, cuts, open_text, ranges, read_text
from .dialect import Dialect
from .parser import Parser, Text, distinct
from .reading import GAP_MARKS, TEXT, Classifier, Reading, is_mostly_numbers, without_gaps

_ENOUGH_VALUES = 5000


class Table:
    def __init__(self, file: File, head: bytes, dialect: Dialect, scan: Scan, hints: Hints) -> None:
        self.dialect, self.scan, self.hints = (
            dialect,
            replace(scan, path=None, filesystem=None),
            hints,
        )
        self.files = [file]
        self.is_repeatable = file.size is not None
        records, body = dialect.records, head[len(dialect.preamble) :]
        self.first_line = dialect.preamble.count(records.newline) + 1
        sample = body[: records.last_end(body)]
        self._head = Text(Cut(file, records, sample, self.first_line), dialect, sample)
        self._in_order = False
        self._samples: dict[str, set[str]] = {}
        self._readings: dict[str, Reading] = {}
        self._learnt_gaps: set[str] = set()
        self._classifier = Classifier(self.scan, records.delimiter, lambda: self._decimal_elsewhere)
        self.schema = self._new_schema()
        if unknown := [name for name in scan.types if name not in self.schema]:
            raise SchemaError(
                f"types= names the column {unknown[0]!r}, which {file.name} does not have."
            )
        self.bytes_in_a_row = max(1.0, len(sample) / max(1, sample.count(records.newline)))

    def chunks(self, file: File) -> Iterator[Chunk]:
        records, skip = self.dialect.records, len(self.dialect.preamble)
        if not (self._in_order or file.codec or self.scan.encoding != "utf-8"):
            yield from ranges(file, records, skip)
            return
        with file.reading(), open_text(file, self.scan.encoding) as stream:
            read_text(file, stream, skip)
            yield from cuts(file, records, stream, b"", self.first_line)
            file.check_unchanged()

    def parser(self, request: Request) -> Parser:
        readings = {name: self.reading(name) for name in request.stored}
        for name, reading in readings.items():
            if reading.doubt:
                raise self._locate(name, *reading.doubt)
        texts = [name for name in request.columns if readings[name] == TEXT]
        gaps = self._text_gaps(texts) if texts and self.scan.na is None else frozenset()
        last_resort = None if self.is_repeatable else self._classifier
        return Parser(self.dialect, self.scan, request, readings, gaps, last_resort)

    def reading(self, name: str) -> Reading:
        if name not in self._readings:
            if (copies := self.dialect.names.count(name)) > 1:
                raise SchemaError(
                    f"The header at line {self.first_line - 1} of {self.files[0].name} has {copies} "
                    f"columns named {name!r}. Rename them, or pass names= and skip=."
                )
            self._samples[name] = set(self._head_values[self.dialect.names.index(name)])
            if not self._is_settled(name):
                self._survey(name, lambda: self._is_settled(name))
            self._readings[name] = self._classify(name)
        return self._readings[name]

    def learn(self, lesson: Reread) -> bool:
        if lesson.column is None:  # A range ended inside quotes.
            changed, self._in_order = not self._in_order, True
            return changed
        name = lesson.column
        if not self.is_repeatable or name not in self._readings:
            return False
        before = self._readings[name]
        if before == TEXT and list(lesson.values) == ["NA"]:
            return self._find_na_evidence(name)
        self._survey(name, lambda: False)
        self._samples[name].update(lesson.values)
        self._readings[name] = self._classify(name)
        self.schema = self._new_schema()
        return self._readings[name] != before

    def review(self, name: str, labels: pa.Array) -> None:
        if self.reading(name) == TEXT and labels.type in (pa.string(), pa.large_string()):
            values = distinct(labels)
            self._samples[name].update(values)
            if self._classify(name) != TEXT:
                error = DataError(
                    f"Column {name!r} of {self.files[0].name} starts with words, but holds mostly "
                    f"numbers or dates. Pass na= for the words, or types={{{name!r}: 'text'}}."
                )
                raise Reread(error, name, list(values))

    def _new_schema(self) -> LazySchema:
        return LazySchema([name for name in self.dialect.names if name is not None], self._field)

    def _field(self, name: str) -> Field:
        field = field_of(self.reading(name).type)
        return replace(field, role="row label") if is_row_label(name) else field

    def _classify(self, name: str) -> Reading:
        if name in self.hints.text:
            return TEXT
        return self._classifier.classify(name, self._samples[name], name in self.hints.labels)

    def _is_settled(self, name: str) -> bool:
        if name in self.hints.text or not without_gaps(self._samples[name], self.scan):
            return name in self.hints.text
        self._readings[name] = self._classify(name)
        return self._readings[name].doubt is None

    @cached_property
    def _head_values(self) -> list[set[str]]:
        self._head = self._head.tidied() if self._is_untidy else self._head
        return self._values_in(self._head)

    @property
    def _is_untidy(self) -> bool:
        data, records = self._head.data, self.dialect.records
        blank = records.newline + b" " in records.newline + data or b"\x1a" in data
        return blank or self.dialect.pads_quotes or records.may_have_blank_rows(data)

    def _values_in(self, text: Text) -> list[set[str]]:
        # Bytes, so that a column which is not UTF-8 matters only if it is used.
        positions = range(len(self.dialect.names))
        try:
            columns = text.parse(dict.fromkeys(positions, pa.binary()))
        except pa.ArrowInvalid:
            columns = [column.view(pa.binary()) for column in text.tidied().strings(positions)]
        most = 300 if self.is_repeatable and text is self._head else _ENOUGH_VALUES
        columns = [
            c[:most] if most < _ENOUGH_VALUES or len(c) <= most else c.unique()[:most]
            for c in columns
        ]
        return [{v.decode(errors="replace").strip() for v in set(c.to_pylist())} for c in columns]

    @cached_property
    def _decimal_elsewhere(self) -> str | None:
        shown = {
            numbers.decimal_shown(without_gaps(values, self.scan)) for values in self._head_values
        }
        return shown.pop() if len(shown := shown - {None}) == 1 else None

    def _texts(self) -> Iterator[Text]:
        if not self.is_repeatable:
            yield self._head
            return
        in_order, self._in_order = self._in_order, True
        try:
            for file in self.files:
                for chunk in self.chunks(file):
                    text = Text(chunk, self.dialect, chunk.read())
                    yield text.tidied() if self.dialect.pads_quotes else text
        finally:
            self._in_order = in_order

    def _column(self, text: Text, name: str) -> tuple[Text, pa.Array]:
        position = self.dialect.names.index(name)
        try:
            return text, text.parse({position: pa.string()})[0]
        except pa.ArrowInvalid:
            return (text := text.tidied()), text.strings([position])[0]

    def _survey(self, name: str, is_done: Callable[[], bool]) -> None:
        """Gather more of a column's distinct values, from as far into the files as need be."""
        samples = self._samples[name]
        for text in self._texts():
            known = len(samples)
            samples.update(distinct(self._column(text, name)[1]))
            if len(samples) > known and (is_done() or len(samples) >= 4 * _ENOUGH_VALUES):
                return

    def _locate(self, name: str, value: str, advice: str) -> DataError:
        for text in self._texts():
            text = text.tidied()
            for row, cell in enumerate(self._column(text, name)[1].to_pylist()):
                if cell.strip() == value:
                    return text.error(name, row, value, advice)
        return self._head.error(name, 0, value, advice)

    def _text_gaps(self, texts: list[str]) -> frozenset[str]:
        gaps = {"\\N"} | self._learnt_gaps | self._marks_among_numbers(self._head_values)
        if "NA" not in gaps and any(self._quotes_labels(self._head, name) for name in texts):
            gaps.add("NA")
        return frozenset(gaps)

    def _marks_among_numbers(self, columns: list[set[str]]) -> set[str]:
        marks: set[str] = set()
        for values in columns:
            found = values.intersection(GAP_MARKS[1:])
            if found - marks and is_mostly_numbers(without_gaps(values, self.scan)):
                marks |= found
        return marks

    def _quotes_labels(self, text: Text, name: str) -> bool:
        """Whether the column's labels are all in quotes, even those that have no need of them."""
        if b'"' not in text.data:
            return False
        text, column = self._column(text, name)
        labels = set(column.to_pylist()).difference(GAP_MARKS)
        needless = [
            x for x in labels if not any(c in x for c in f'{self.dialect.records.delimiter}"\r\n')
        ]
        return bool(needless) and not text.bare(self.dialect.names.index(name), needless).any()

    def _find_na_evidence(self, name: str) -> bool:
        if "NA" in self._learnt_gaps:
            return False
        for text in self._texts():
            among_numbers = b"NA" in text.data and "NA" in self._marks_among_numbers(
                self._values_in(text)
            )
            if among_numbers or self._quotes_labels(text, name):
                self._learnt_gaps.add("NA")
                return True
        return False
