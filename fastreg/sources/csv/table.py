"""Files with one delimiter, and what has been learnt about reading their columns."""

from dataclasses import dataclass, replace
from itertools import groupby

import pyarrow as pa

from ...errors import warn
from ...schema import Field, LazySchema, Schema, field_of, labelled
from ...spelled import spelled
from ..base import Request
from ..guesses import Guesses, Reread
from ..scan import CsvOptions
from ..storage import File
from . import dates, numbers
from .classify import Classifier
from .dialect import Dialect
from .fields import distinct
from .labels import SeenLabels, near_matches, two_spellings
from .parser import Parser, QuotedMark
from .reading import (
    AS_LABELS,
    AS_NUMBERS,
    GAP_MARKS,
    NOTHING,
    TEXT,
    Reading,
    is_mostly_numbers,
    worded_marks,
)
from .samples import Samples

_KEEP_APART = ". Pass types={{{name!r}: 'text'}} to keep such codes apart" + AS_NUMBERS
_AMONG_VALUES = (
    "is among what are mostly numbers or dates. Pass it in na= if it marks a gap" + AS_LABELS
)


class Table:
    def __init__(self, delimiter: str, options: CsvOptions, guesses: Guesses) -> None:
        self._number, self._options = len(guesses.tables), options
        self._uses, self._notes = guesses.uses, guesses.notes
        self._classifier = Classifier(options, delimiter, self._decimal_elsewhere)
        self._samples, self._seen = Samples(options), SeenLabels()
        self._is_repeatable, self._in_order = True, False
        self._learnt_decimal: str | None = None
        self._learnt_gaps: set[str] = set()
        self._learnt_texts: set[str] = set()
        self._readings: dict[tuple[str, bool], Reading] = {}
        self._schemas: dict[tuple[str | None, ...], Schema] = {}
        self._last_parser: tuple[Request, Parser] | None = None

    def add(self, file: File, dialect: Dialect, sample: bytes = b"") -> None:
        """`sample` is the first rows, of which one set serves all files with the same columns."""
        self._samples.add(file, dialect, sample)
        self._is_repeatable &= file.size is not None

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
            if is_new := "NA" not in self._learnt_gaps and self._samples.shows_na_is_gap(name):
                self._learnt_gaps.add("NA")
            return is_new
        before = {key: reading for key, reading in self._readings.items() if key[0] == name}
        if isinstance(lesson, QuotedMark):
            self._learnt_texts.add(name)
        else:
            self._samples.survey(name)
            self._samples.values(name).update(lesson.values)
        if spelling := self._classify(name, False).spelling:
            self._learnt_decimal = self._learnt_decimal or spelling.decimal
        self._readings, self._schemas = {}, {}
        return any(self._reading(*key) != reading for key, reading in before.items())

    def review(self) -> None:
        uses, notes = self._uses, self._notes
        for name, labels in self._seen.news():
            is_settled = name in uses.labels or name in uses.text or name in (notes or ())
            if is_settled or self._forms(name) != (TEXT, None):
                continue
            words, values = self._samples.present(name), distinct(labels)
            if words and self._classifier.classify(name, words | values, False) != TEXT:
                error = self._samples.error(name, max(words), _AMONG_VALUES)
                if notes is None:
                    raise Reread(error, name, list(values), self._number)
                notes[name] = str(error)

    def report(self) -> None:
        """Labels that are declared or known to be text are taken as they are."""
        uses, gaps = self._uses, {*GAP_MARKS, *(self._options.na or ())}
        for name, seen in self._seen.columns():
            labels, is_lowered = set(seen) - gaps, name in uses.lowered
            if name in self._options.types or (name in uses.text and not is_lowered):
                continue
            if message := near_matches(name, set(map(str.lower, labels)) if is_lowered else labels):
                if self._notes is None:
                    warn(message)
                else:
                    self._notes.setdefault(name, message)

    def _new_parser(self, request: Request, dialect: Dialect) -> Parser:
        forms = {name: self._forms(name) for name in request.columns}
        columns = {name: stored for name, (stored, _) in forms.items()}
        values = {name: reading for name, (_, reading) in forms.items() if reading}
        copies = {name: self._reading(name, True) for name in request.verbatim}
        for name, reading in (*columns.items(), *values.items(), *copies.items()):
            if reading.doubt:
                raise self._samples.error(name, *reading.doubt)
        gaps = self._text_gaps([name for name, reading in columns.items() if reading == TEXT])
        last_resort = None
        if not self._is_repeatable:
            decimal = _Known(self._decimal_elsewhere())
            last_resort = Classifier(self._options, dialect.records.delimiter, decimal)
        shared = (self._number, self._seen, self._notes)
        return Parser(dialect, self._options, columns, values, copies, gaps, *shared, last_resort)

    def _field(self, name: str) -> Field:
        stored, values = self._forms(name)
        field = spelled(field_of(values.type)) if values else field_of(stored.type)
        field = replace(field, lacks_zone=(values or stored).has_offsets)
        is_spacer = name.startswith("Unnamed: ") and self._samples.is_blank(name)
        return replace(field, role="row label") if is_spacer else labelled(field, name)

    def _forms(self, name: str) -> tuple[Reading, Reading | None]:
        """How to read a column, and how to read its values too if that leaves them as text."""
        stored = self._reading(name, self._uses.tells_apart(name))
        if stored != TEXT or name not in self._uses.mixed:
            return stored, None
        values = self._reading(name, False)
        return TEXT, None if values == TEXT else replace(values, words=self._words(name))

    def _is_known_text(self, name: str) -> bool:
        return name in self._uses.text or name in self._learnt_texts or bool(self._words(name))

    def _words(self, name: str) -> tuple[str, ...]:
        """The quoted text in conditions that shows a column to hold labels as well as values."""
        if not (quoted := self._uses.words_for(name)):
            return ()
        words = {word for word in quoted if word.lower() not in ("true", "false")}
        words = words.difference(*numbers.readings(words))
        return tuple(sorted(word for word in words if not dates.looks_like_date(word)))

    def _reading(self, name: str, is_label: bool) -> Reading:
        if (name, is_label) not in self._readings:
            self._samples.check_unique(name)
            is_text = is_label and self._is_known_text(name)
            self._readings[name, is_label] = TEXT if is_text else self._settled(name, is_label)
        return self._readings[name, is_label]

    def _settled(self, name: str, is_label: bool) -> Reading:
        def is_open(reading: Reading) -> bool:
            return bool(reading.doubt) or self._samples.is_blank(name)

        if is_open(reading := self._classify(name, is_label)):
            self._samples.survey(name, lambda: not is_open(self._classify(name, False)))
            reading = self._classify(name, is_label)
        if self._notes is not None:
            return self._forgiven(name, reading, self._notes)
        return self._kept_apart(name, reading) if reading.is_label else reading

    def _classify(self, name: str, is_label: bool) -> Reading:
        is_typed = is_label or name in self._options.types or not self._is_repeatable
        if not is_typed and self._samples.is_blank(name):
            return NOTHING
        return self._classifier.classify(name, self._samples.values(name), is_label)

    def _forgiven(self, name: str, reading: Reading, notes: dict[str, str]) -> Reading:
        """Text, and a note, for a column that would be refused."""
        if reading == TEXT or name in self._learnt_texts:
            return TEXT
        values = self._samples.values(name)
        value = reading.doubt[0] if reading.doubt else self._classifier.unread(values, reading)
        if value is None:
            return reading
        notes[name] = str(self._samples.error(name, value, reading.complaint(value)))
        self._learnt_texts.add(name)
        return TEXT

    def _kept_apart(self, name: str, reading: Reading) -> Reading:
        """For labels that read as values: text or a doubt, if some would be lost that way."""
        if not self._uses.tells_apart(name):  # A copy of what a model takes as numbers.
            return replace(reading, style=None)
        head = self._samples.head(name)
        if head.fields.quoted(name, worded_marks(self._options)) is not None:
            return TEXT
        if not reading.spelling:
            return reading
        if reading.style and reading.type != pa.float64():
            return reading
        is_quoted = head.fields.has_quotes and head.quotes_labels(name)
        # Quotes make text of decimals, unless they come from a program that quotes everything.
        is_meant = is_quoted and (not reading.style or head.has_bare_numbers)
        if is_meant and reading.type == pa.float64():
            return TEXT
        if reading.style:
            return reading
        # Programs differ, so 1 in one file and 1.0 in another are the same label.
        for _, chunks in groupby(self._samples.chunks(name), lambda fields: fields.chunk.file):
            texts = (fields.text(name) for fields in chunks)
            if pair := two_spellings(texts, reading, self._options):
                doubt = (pair[1], f"is the same number as {pair[0]!r}{_KEEP_APART}")
                return TEXT if is_quoted else replace(reading, doubt=doubt)
        return reading

    def _decimal_elsewhere(self) -> str | None:
        return self._samples.head().decimal or self._learnt_decimal

    def _text_gaps(self, texts: list[str]) -> dict[str, frozenset[str]]:
        if not texts or self._options.na is not None:
            return dict.fromkeys(texts, frozenset())
        head = self._samples.head(texts[0])
        gaps = {"\\N", *self._learnt_gaps, *head.marks_among_numbers}
        if "NA" not in gaps and any(map(head.quotes_labels, texts)):
            gaps.add("NA")
        # Codes such as 007 have the gaps that they would have as numbers.
        codes = [name for name in texts if is_mostly_numbers(self._samples.present(name))]
        return dict.fromkeys(texts, frozenset(gaps)) | dict.fromkeys(codes, frozenset(GAP_MARKS))


@dataclass(frozen=True)
class _Known:
    """Unlike a method of the table, this can be sent to a worker."""

    decimal: str | None

    def __call__(self) -> str | None:
        return self.decimal
