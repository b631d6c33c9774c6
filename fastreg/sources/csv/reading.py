"""One way to read a column, and reading text that way."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pyarrow as pa

from ...columns import either, numbers_of, text_array, to_arrow
from ..scan import CsvOptions
from . import dates, numbers
from .numbers import Spelling

GAP_MARKS = (
    *("", ".", "\\N", "NA", "N/A", "n/a", "#N/A", "<NA>"),
    *("NaN", "nan", "NaT", "null", "NULL", "None"),
)
AS_LABELS = ", or use C({column}) or types={{{name!r}: 'text'}} to make the column a category"
AS_NUMBERS = ", or types={{{name!r}: 'number'}} if equal numbers are one label"
_NO_CENTURY = (
    "could be in either of two centuries. Pass the earliest year that a date may have, "
    "as in first_year=1930 or first_year=2000"
)
_LONG_TYPES = (pa.int64(), pa.uint64(), pa.decimal128(38, 0), pa.decimal256(76, 0))
_FOLDED_MARKS = frozenset(mark.lower() for mark in GAP_MARKS)
_TRUTHS = {"true": 1, "false": 0, "1": 1, "0": 0}
_FITS_INT64 = r"^-?(?:[0-9]{1,18}|(?:[0-8][0-9]|9[01])[0-9]{17})$"


@dataclass(frozen=True)
class Reading:
    type: pa.DataType
    spelling: Spelling | None = None
    date_forms: tuple[str, ...] = ()
    """Formats that read all dates so far alike. A date on which they differ is refused."""
    is_plain: bool = True
    """Whether Arrow's own conversion reads the values seen so far."""
    is_label: bool = False
    """Whether to refuse numbers, such as 007, that would not be the same label afterwards."""
    style: str | None = None
    """For labels, a pattern that keeps 250.10 from joining 250.1."""
    repeats: bool = field(default=False, compare=False)
    """Whether there are so few distinct values that it pays to convert each only once."""
    is_in_full: bool = False
    """Whether the numbers so far have no exponent, so that long ones may be ids."""
    has_offsets: bool = False
    """Whether times have offsets from UTC, which do not say what zone they are in."""
    words: tuple[str, ...] = ()
    """Words that conditions test for. They have no value, and are no surprise."""
    doubt: tuple[str, str] | None = None
    """A value that cannot be read without being told how, and what to say about it."""

    def refines(self, first: "Reading") -> bool:
        """Whether this reads every value that `first` did in the same way."""
        if self.doubt:
            return False
        if self.spelling and first.spelling:
            is_same_mark = first.spelling.decimal in (None, self.spelling.decimal)
            return is_same_mark and self.spelling.currency == first.spelling.currency
        return bool(set(self.date_forms) & set(first.date_forms))

    def complaint(self, value: str) -> str:
        """What to say about a value that `convert` refuses."""
        if self.doubt:
            return self.doubt[1]
        if self.is_label:
            advice = "is unlike the labels before it. Pass types={{{name!r}: 'text'}}"
            return advice + (AS_NUMBERS if self.spelling and numbers.are_plain([value]) else "")
        if any(dates.lacks_century(value, form) for form in self.date_forms):
            return _NO_CENTURY
        if self.date_forms and dates.looks_like_date(value):
            return "is not read as the dates before it are. Pass date_format=" + AS_LABELS
        if self.type == pa.float64() and any(numbers.readings([value])):
            advice = "is not spelled as the other numbers are. Mend it, pass decimal= or thousands="
            return advice + AS_LABELS
        noun = "a date" if self.date_forms else "true or false"
        if self.spelling:
            noun = "a whole number" if self.type == pa.int64() else "a number"
        return f"is not {noun} like the others. Pass it in na= if it marks a gap{AS_LABELS}"


TEXT = Reading(pa.string())
NOTHING = Reading(pa.null())


def without_gaps(values: Collection[str], options: CsvOptions) -> set[str]:
    present = {value for value in values if value.lower() not in _FOLDED_MARKS}
    return present.difference(options.na or ())


def worded_marks(options: CsvOptions) -> list[str]:
    """The marks for gaps that are labels if they are quoted."""
    return [mark for mark in GAP_MARKS if mark and mark not in (options.na or ())]


def is_mostly_numbers(values: Collection[str]) -> bool:
    """A spreadsheet's error, such as #DIV/0!, stands where a number should."""
    spelled = set.union(*numbers.readings(values))
    failed = sum(1 for value in values if numbers.SHEET_ERROR.fullmatch(value))
    return bool(spelled) and 2 * len(spelled) > len(values) - failed


def convert(texts: pa.Array, reading: Reading, options: CsvOptions) -> tuple[pa.Array, int | None]:
    """The values that the texts stand for, or else the first row that cannot be read."""
    import pyarrow.compute as pc

    if pa.types.is_dictionary(texts.type):
        values, bad = convert(texts.dictionary, reading, options)
        row = None if bad is None else int(np.argmax(numbers_of(texts.indices).values == bad))
        return values.take(texts.indices), row
    texts = pc.utf8_trim_whitespace(texts)
    gaps = pc.is_in(pc.ascii_lower(texts), text_array(list(_FOLDED_MARKS)))
    gaps = pc.or_(gaps, pc.is_in(texts, text_array([*(options.na or ()), *reading.words])))
    texts = pc.if_else(gaps, pa.nulls(len(texts), texts.type), texts)
    if reading.spelling:
        values = _numbers(texts, reading, reading.spelling)
    elif reading.date_forms:
        forms, first_year = reading.date_forms, options.first_year
        values = _each_distinct(texts, lambda x: dates.ticks(x, forms, reading.type, first_year))
        values = values.cast(f"int{reading.type.bit_width}").view(reading.type)
    elif reading.type == pa.bool_():
        values = _each_distinct(texts, lambda text: _TRUTHS.get(text.lower())).cast(pa.bool_())
    else:
        values = pa.nulls(len(texts))
    if values.null_count == texts.null_count:
        return values, None
    return values, int(np.argmax(numbers_of(pc.xor(values.is_null(), gaps)).values))


def _numbers(texts: pa.Array, reading: Reading, spelling: Spelling) -> pa.Array:
    import pyarrow.compute as pc

    with suppress(pa.ArrowInvalid):  # Arrow's own conversion is far quicker than the patterns.
        if reading.type == pa.int64():
            if (whole := texts.cast(pa.int64())).cast(pa.string()).equals(texts):
                return whole
        elif reading.is_plain and spelling.decimal == ".":
            return texts.cast(pa.float64())
    nulls = pa.nulls(len(texts), texts.type)
    readable = pc.match_substring_regex(texts, spelling.pattern)
    if reading.is_label:
        readable = pc.and_not(readable, pc.match_substring_regex(texts, numbers.FRAGILE))
    texts = spelling.plain(pc.if_else(readable, texts, nulls))
    if reading.style:
        texts = pc.if_else(pc.match_substring_regex(texts, reading.style), texts, nulls)
    if reading.type == pa.int64():
        texts = pc.replace_substring_regex(texts, r"\.0*$", "")
        fits = pc.match_substring_regex(texts, _FITS_INT64)
        return pc.if_else(fits, texts, nulls).cast(pa.int64())
    if reading.is_label:
        is_long = pc.match_substring_regex(texts, numbers.TOO_LONG_FOR_A_FLOAT)
        if reading.style:
            is_long = pc.or_(is_long, pc.match_substring_regex(texts, numbers.TOO_FINE_FOR_A_FLOAT))
        texts = pc.if_else(is_long, nulls, texts)
    values = texts.cast(pa.float64())
    return pc.divide(values, to_arrow(np.full(len(values), 100.0))) if spelling.percent else values


def may_be_rounded(values: pa.Array) -> bool:
    """Whether any float is too large to tell one whole number from the next."""
    floats = numbers_of(values).values
    if floats.min() > -(2.0**53) and floats.max() < 2.0**53:  # Quicker, but foiled by NaN.
        return False
    return bool(max(np.fmax.reduce(floats), -np.fmin.reduce(floats)) >= 2.0**53)


def unrounded(floats: pa.Array, texts: pa.Array, spelling: Spelling) -> pa.Array:
    """The numbers in a type that holds every digit, unless some have an exponent."""
    import pyarrow.compute as pc

    nulls = pa.nulls(len(texts), texts.type)
    texts = pc.if_else(floats.is_null(), nulls, pc.utf8_trim_whitespace(texts))
    if not pc.all(pc.ascii_is_decimal(texts)).as_py():
        texts = pc.replace_substring_regex(spelling.plain(texts), r"\.0*$", "")
    if pc.all(pc.match_substring_regex(texts, "^-?[0-9]{1,76}$")).as_py():
        for kind in _LONG_TYPES:
            with suppress(pa.ArrowInvalid):
                return texts.cast(kind)
    places = pc.max(pc.utf8_length(pc.replace_substring_regex(texts, r"^[^.]*\.?", ""))).as_py()
    if not pc.any(pc.match_substring_regex(texts, "[a-zA-Z]")).as_py():
        with suppress(ValueError):  # More digits than any decimal has.
            return texts.cast(pa.decimal256(76, places))
    return floats


def _each_distinct(texts: pa.Array, parse: Callable[[str], int | None]) -> pa.Array:
    coded = texts.dictionary_encode()
    parsed = [parse(text) for text in coded.dictionary.to_pylist()]
    unread = np.array([value is None for value in parsed], bool)
    values = to_arrow(np.array([value or 0 for value in parsed], np.int64), unread)
    return values.take(coded.indices)


def without_marked_numbers(values: pa.Array, reading: Reading, options: CsvOptions) -> pa.Array:
    """With na=-999, that number is a gap however it is padded or spelled."""
    if not (options.na and reading.spelling and (marks := _numeric_marks(options.na))):
        return values
    column = numbers_of(values)
    return to_arrow(column.values, either(column.missing, np.isin(column.values, marks)))


@lru_cache(maxsize=8)
def _numeric_marks(marks: tuple[str, ...]) -> list[float]:
    return [float(mark) for mark in marks if numbers.PLAIN.fullmatch(mark)]
