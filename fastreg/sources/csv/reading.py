"""Deciding from a column's distinct values how to read it, and reading text that way."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import datetime, time

import numpy as np
import pyarrow as pa

from ...columns import numbers_of, text_array, to_arrow
from ..scan import Scan
from . import dates, numbers
from .numbers import Spelling

GAP_MARKS = (
    "",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "NaN",
    "nan",
    "NaT",
    "null",
    "NULL",
    "None",
    ".",
    "\\N",
)
_FOLDED_MARKS = frozenset(mark.lower() for mark in GAP_MARKS)
# Whole numbers this large may differ by less than float64's noise, so they stay integers.
_LONG = 10**12


@dataclass(frozen=True)
class Reading:
    type: pa.DataType
    spelling: Spelling | None = None
    date_form: str | None = None
    is_plain: bool = True
    """Whether Arrow's own conversion reads the values seen so far."""
    is_label: bool = False
    """Whether to refuse numbers, such as 007, that would not be the same label afterwards."""
    doubt: tuple[str, str] | None = None
    """A value that cannot be read without being told how, and what to say about it."""


TEXT = Reading(pa.string())


def without_gaps(values: Collection[str], scan: Scan) -> set[str]:
    return {value for value in values if value.lower() not in _FOLDED_MARKS}.difference(
        scan.na or ()
    )


def is_mostly_numbers(values: Collection[str]) -> bool:
    return 2 * len(set.union(*numbers.readings(values))) > len(values)


@dataclass(frozen=True)
class Classifier:
    scan: Scan
    delimiter: str
    decimal_elsewhere: Callable[[], str | None]

    def classify(self, name: str, samples: Collection[str], is_label: bool) -> Reading:
        values, declared = without_gaps(samples, self.scan), self.scan.types.get(name)
        reading = self._declared(values, declared) if declared else self._inferred(values)
        if not is_label or declared or reading is TEXT:
            return reading
        reading = replace(reading, is_label=True)
        if reading.spelling:
            whole = all(re.fullmatch(r"-?[0-9]+", value) for value in values)
            reading = replace(reading, type=pa.int64() if whole else pa.float64(), is_plain=False)
        fails = (
            reading.doubt or convert(text_array(list(samples)), reading, self.scan)[1] is not None
        )
        return TEXT if fails else reading

    def _declared(self, values: set[str], declared: str) -> Reading:
        if declared in ("text", "boolean"):
            return TEXT if declared == "text" else Reading(pa.bool_())
        if declared == "date":
            return self._dates(values)
        reading = self._numbers(values, declared == "percent")
        return replace(reading, type=pa.int64()) if declared == "integer" else reading

    def _inferred(self, values: set[str]) -> Reading:
        def most(test: Callable[[str], object]) -> bool:
            return 2 * sum(1 for value in values if test(value)) > len(values)

        form = self.scan.date_format
        if form and most(lambda value: dates.parse(value, form)):
            return self._dates(values)
        if all(map(numbers.PLAIN.fullmatch, values)) or is_mostly_numbers(values):
            return self._numbers(values, False)
        if self.scan.thousands and 2 * len(self._given_spelling().accepts(values)) > len(values):
            return self._numbers(values, False)
        if all(value.lower() in ("true", "false") for value in values):
            return Reading(pa.bool_())
        if most(dates.looks_like_date):
            return self._dates(values)
        if 2 * len(set.union(*numbers.readings(values, percent=True))) > len(values):
            value = min(value for value in values if "%" in value)
            advice = "is a percentage. Pass types={{{name!r}: 'percent'}} to read it as a fraction"
            return Reading(pa.float64(), doubt=(value, advice + _AS_LABELS))
        if numbers.looks_like_quantities(values):
            value = min(v for v in values if not numbers.PLAIN.fullmatch(v))
            advice = "looks like a number, but cannot be read as one. Save it as a plain number"
            return Reading(pa.float64(), doubt=(value, advice + _AS_LABELS))
        return TEXT

    def _given_spelling(self) -> Spelling:
        decimal = self.scan.decimal or {".": ",", ",": "."}.get(self.scan.thousands or "")
        return Spelling(decimal, self.scan.thousands)

    def _numbers(self, values: set[str], percent: bool) -> Reading:
        decimal, doubt = self._given_spelling().decimal, None
        plain = all(map(numbers.PLAIN.fullmatch, values))
        if decimal is None and plain and self.delimiter == ",":
            decimal = "." if any("." in value for value in values) else None
        elif decimal is None:
            decimal = numbers.decimal_shown(values) or self.decimal_elsewhere()
            # Where semicolons divide the fields, 1.234 is as likely to be a thousand and more.
            marks = ".," if self.delimiter == ";" else ","
            both = set.intersection(*numbers.readings(values, percent))
            unclear = sorted(value for value in both if any(mark in value for mark in marks))
            if decimal is None and unclear:
                doubt = (
                    unclear[0],
                    "could be a decimal or a grouped number. Pass decimal='.' or decimal=','",
                )
            elif decimal is None and any("." in value for value in values):
                decimal = "."
        spelling = Spelling(decimal, self.scan.thousands, numbers.currency_of(values), percent)
        if decimal == ",":
            plain = all(
                numbers.PLAIN.fullmatch(v.replace(".", "_").replace(",", ".")) for v in values
            )
        whole = all(map(numbers.WHOLE.fullmatch, values))
        is_long = whole and _LONG <= max((abs(int(value)) for value in values), default=0) < 2**63
        # Reading as integers makes the first point or comma a surprise, and so a second look.
        is_wary = decimal is None and self.delimiter == ";"
        kind = pa.int64() if (is_long or (is_wary and whole)) and not percent else pa.float64()
        return Reading(kind, spelling, is_plain=plain and not percent, doubt=doubt)

    def _dates(self, values: set[str]) -> Reading:
        given = self.scan.date_format
        if given and any(dates.parse(value, given) for value in values):
            forms = [given]
        else:
            forms = dates.best_forms(values) if values else [dates.ISO]
        if not forms:
            advice = "looks like a date, in a form that is not known. Pass date_format="
            return Reading(pa.date32(), doubt=(min(values), advice + _AS_LABELS))
        reading = Reading(dates.arrow_type(values, forms[0]), None, forms[0], forms[0] == dates.ISO)
        if len(forms) == 1:
            return reading
        value = min(v for v in values if dates.parse(v, forms[0]) != dates.parse(v, forms[1]))
        options = " or ".join(f"date_format={form!r}" for form in forms[:2])
        return replace(
            reading, doubt=(value, f"could have the day or the month first. Pass {options}")
        )


_AS_LABELS = ", or use C({column}) or types={{{name!r}: 'text'}} to make the column a category"


def complaint(reading: Reading) -> str:
    """What to say about a value that `convert` refuses."""
    if reading.doubt:
        return reading.doubt[1]
    if reading.is_label:
        return "is unlike the labels before it. Pass types={{{name!r}: 'text'}}"
    noun = "a date" if reading.date_form else "true or false"
    if reading.spelling:
        noun = "a whole number" if reading.type == pa.int64() else "a number"
    hint = " (see date_format=)" if reading.date_form else ""
    return f"is not {noun} like the others{hint}. Pass it in na= if it marks a gap{_AS_LABELS}"


def convert(texts: pa.Array, reading: Reading, scan: Scan) -> tuple[pa.Array, int | None]:
    """The values that the texts stand for, or else the first row that cannot be read."""
    import pyarrow.compute as pc

    texts = pc.utf8_trim_whitespace(texts)
    gaps = pc.is_in(pc.ascii_lower(texts), text_array(list(_FOLDED_MARKS)))
    gaps = pc.or_(gaps, pc.is_in(texts, text_array(scan.na or ())))
    texts = pc.if_else(gaps, pa.nulls(len(texts), texts.type), texts)
    values = _numbers(texts, reading) if reading.spelling else _one_by_one(texts, reading)
    if values.null_count == texts.null_count:
        return values, None
    return values, int(np.argmax(numbers_of(pc.xor(values.is_null(), gaps)).values))


def _numbers(texts: pa.Array, reading: Reading) -> pa.Array:
    import pyarrow.compute as pc

    spelling, nulls = reading.spelling, pa.nulls(len(texts), texts.type)
    assert spelling is not None
    readable = pc.match_substring_regex(texts, spelling.pattern)
    if reading.is_label:
        readable = pc.and_not(readable, pc.match_substring_regex(texts, numbers.FRAGILE))
    texts = spelling.plain(pc.if_else(readable, texts, nulls))
    if reading.type == pa.int64():
        texts = pc.replace_substring_regex(texts, r"\.0*$", "")
        fits = pc.match_substring_regex(texts, r"^-?(?:[0-9]{1,18}|(?:[0-8][0-9]|9[01])[0-9]{17})$")
        return pc.if_else(fits, texts, nulls).cast(pa.int64())
    values = texts.cast(pa.float64())
    return pc.divide(values, to_arrow(np.full(len(values), 100.0))) if spelling.percent else values


def _one_by_one(texts: pa.Array, reading: Reading) -> pa.Array:
    def parse(text: str) -> object:
        if reading.date_form is None:
            return {"true": True, "false": False, "1": True, "0": False}.get(text.lower())
        moment: datetime | None = dates.parse(text, reading.date_form)
        if moment and reading.type == pa.date32():
            return moment.date() if moment.time() == time() else None
        return moment

    coded = texts.dictionary_encode()
    distinct = pa.array([parse(text) for text in coded.dictionary.to_pylist()], reading.type)
    return distinct.take(coded.indices)
