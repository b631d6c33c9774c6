"""Deciding from a column's distinct values how to read it."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

import pyarrow as pa

from ...columns import text_array
from ..scan import CsvOptions
from . import dates, numbers
from .numbers import Spelling
from .reading import AS_LABELS, TEXT, Reading, convert, is_mostly_numbers, without_gaps

# Whole numbers this large may differ by less than float64's noise, so they stay integers.
_LONG = 10**12
_FEW = 100
_UNCLEAR_MARK = "could be a decimal or a grouped number. Pass decimal='.' or decimal=','"
_PERCENTAGE = "is a percentage. Pass types={{{name!r}: 'percent'}} to read it as a fraction"
_QUANTITY = "looks like a number, but cannot be read as one. Save it as a plain number"
_UNKNOWN_DATE = (
    "looks like a date, in a form that is not known. Pass its strptime format in date_format= "
    "(names of months must be in English)"
)
_EXPONENT = re.compile(r"[0-9.][eE][-+]?[0-9]")


def _most(values: Collection[str], chosen: Iterable[object]) -> bool:
    return 2 * sum(map(bool, chosen)) > len(values)


@dataclass(frozen=True)
class Classifier:
    options: CsvOptions
    delimiter: str
    decimal_elsewhere: Callable[[], str | None]

    def classify(self, name: str, samples: Collection[str], is_label: bool) -> Reading:
        values = without_gaps(samples, self.options)
        if declared := self.options.types.get(name):
            return self._declared(values, declared)
        reading = self._inferred(values)
        return self._as_labels(reading, values) if is_label else reading

    def unread(self, values: Collection[str], reading: Reading) -> str | None:
        """One of the values that cannot be read in this way, if any cannot."""
        listed = sorted(values)
        row = convert(text_array(listed), reading, self.options)[1] if listed else None
        return None if row is None else listed[row]

    def _as_labels(self, reading: Reading, values: set[str]) -> Reading:
        """Labels stay text unless every one of them comes through as a number, date or truth."""
        if reading == TEXT or reading.doubt or not values:
            return TEXT
        reading = replace(reading, is_label=True, is_in_full=False, repeats=len(values) < _FEW)
        if reading.spelling:
            zeros = rf"\{reading.spelling.decimal or '.'}0*$"
            is_whole = any(map(numbers.WHOLE.fullmatch, values)) and all(
                numbers.WHOLE.fullmatch(re.sub(zeros, "", value)) for value in values
            )
            reading = replace(
                reading, type=pa.int64() if is_whole else pa.float64(), is_plain=False
            )
        styles = numbers.styles(min(values)) if reading.spelling else []
        choices = (replace(reading, style=style) for style in (*styles, None))
        return next((each for each in choices if self.unread(values, each) is None), TEXT)

    def _declared(self, values: set[str], declared: str) -> Reading:
        if declared in ("text", "boolean"):
            return TEXT if declared == "text" else Reading(pa.bool_())
        if declared == "date":
            return self._dates(values)
        reading = self._numbers(values, declared == "percent")
        return replace(reading, type=pa.int64()) if declared == "integer" else reading

    def _inferred(self, values: set[str]) -> Reading:
        form = self.options.date_format
        if form and _most(values, (dates.parse(value, form) for value in values)):
            return self._dates(values)
        if numbers.are_plain(values) or is_mostly_numbers(values):
            return self._numbers(values, False)
        if self.options.thousands and _most(values, self._given_spelling().accepts(values)):
            return self._numbers(values, False)
        if all(value.lower() in ("true", "false") for value in values):
            return Reading(pa.bool_())
        if _most(values, map(dates.looks_like_date, values)):
            return self._dates(values)
        if _most(values, percentages := set.union(*numbers.readings(values, percent=True))):
            value = min(value for value in percentages if "%" in value)
            return Reading(pa.float64(), doubt=(value, _PERCENTAGE + AS_LABELS))
        if unread := numbers.unread_quantity(values):
            return Reading(pa.float64(), doubt=(unread, _QUANTITY + AS_LABELS))
        return TEXT

    def _given_spelling(self) -> Spelling:
        thousands = self.options.thousands
        return Spelling(
            self.options.decimal or {".": ",", ",": "."}.get(thousands or ""), thousands
        )

    def _numbers(self, values: set[str], percent: bool) -> Reading:
        is_plain = numbers.are_plain(values)
        decimal, unclear = self._decimal(values, is_plain)
        if decimal == ",":
            is_plain = numbers.are_plain(v.replace(".", "_").replace(",", ".") for v in values)
        spelling = Spelling(decimal, self.options.thousands, numbers.currency_of(values), percent)
        is_whole = not percent and all(map(numbers.WHOLE.fullmatch, values))
        is_long = is_whole and _LONG <= max(map(abs, map(int, values)), default=0) < 2**63
        # Reading as integers makes the first point or comma a surprise, and so a second look.
        is_wary = is_whole and bool(values) and decimal is None and self.delimiter == ";"
        return Reading(
            pa.int64() if is_long or is_wary else pa.float64(),
            spelling,
            is_plain=is_plain and not percent and (bool(values) or self.delimiter != ";"),
            is_in_full=not percent and not _EXPONENT.search(" ".join(values)),
            doubt=(unclear, _UNCLEAR_MARK) if unclear else None,
        )

    def _decimal(self, values: set[str], is_plain: bool) -> tuple[str | None, str | None]:
        """The decimal mark if it is known, or else a value that could be read in two ways."""
        if given := self._given_spelling().decimal:
            return given, None
        if not (is_plain and self.delimiter == ","):
            if shown := numbers.decimal_shown(values) or self.decimal_elsewhere():
                return shown, None
            # Where semicolons divide the fields, 1.234 is as likely to be a thousand and more.
            marks = "[.,]" if self.delimiter == ";" else ","
            either_way = set.intersection(*numbers.readings(values, percent=True))
            if unclear := [value for value in either_way if re.search(marks, value)]:
                return None, min(unclear)
        return "." if any("." in value for value in values) else None, None

    def _dates(self, values: set[str]) -> Reading:
        given = self.options.date_format
        if given and (not values or any(dates.parse(value, given) for value in values)):
            forms = [given]
        else:
            forms = dates.best_forms(values) if values else [dates.ISO]
        if not forms:
            return Reading(pa.date32(), doubt=(min(values), _UNKNOWN_DATE + AS_LABELS))
        kind, is_plain = dates.arrow_type(values, forms[0]), forms[0] == dates.ISO
        doubt, has_offsets = _date_doubt(values, forms), is_plain and dates.has_offsets(values)
        return Reading(kind, None, tuple(forms), is_plain, has_offsets=has_offsets, doubt=doubt)


def _date_doubt(values: set[str], forms: list[str]) -> tuple[str, str] | None:
    for value in sorted(values) if len(forms) > 1 else ():
        if len({dates.parse(value, form) for form in forms}) > 1:
            options = " or ".join(f"date_format={form!r}" for form in forms)
            return value, f"could be more than one date. Pass {options}"
    return None
