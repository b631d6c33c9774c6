"""What a stored value means, whatever type holds it. Levels, keys and conditions all ask here.

A number means its exact value, a float the shortest decimal that spells it, a boolean 0 or 1, and
a time its count of days. Two values are equal only if they mean the same.
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from .columns import TICKS_PER_DAY, is_text, text_array, ticks_of, to_arrow, without_views
from .errors import DataError, listing
from .schema import common_type, domain_of, field_of

# A float only for infinity.
Number = int | Fraction | float
Meaning = Number | str | bytes | None

_NUMERAL = re.compile(r"\s*[-+]?(?:[0-9]{1,99}\.?|\.[0-9])[0-9]{0,99}(?:[eE][-+]?[0-9]{1,3})?\s*")
_TRUTHS = {"false": 0, "true": 1}
_PAST_MICROSECONDS = re.compile(r"[.,][0-9]{6}([0-9]{1,3})")
_MOST_DIGITS = 76


def _meaning_of_float(value: float) -> Number | None:
    if not math.isfinite(value):
        return None if math.isnan(value) else value
    return int(value) if value.is_integer() else Fraction(repr(value))


def number_in(text: str) -> Number | None:
    """The number that a label spells, if any."""
    return Fraction(text) if _NUMERAL.fullmatch(text) else _TRUTHS.get(text.lower())


def days_in(text: str, zone: str | None = None) -> Fraction | None:
    """An ISO date or time in days since 1970-01-01 UTC. With no offset, it is on `zone`'s clock."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    elapsed = moment.replace(tzinfo=moment.tzinfo or clock_of(zone)) - datetime.fromtimestamp(
        0, UTC
    )
    nanoseconds = 1000 * (elapsed // timedelta(microseconds=1))
    if finer := _PAST_MICROSECONDS.search(text):
        nanoseconds += int(finer[1].ljust(3, "0"))
    return Fraction(nanoseconds, TICKS_PER_DAY["ns"])


def clock_of(zone: str | None) -> tzinfo | None:
    if zone is None:
        return UTC
    if zone.startswith(("+", "-")):
        return datetime.strptime(zone, "%z").tzinfo
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(zone)
    except (KeyError, ValueError):
        raise DataError(f"The time zone {zone!r} is not known on this machine.") from None


def meanings(values: pa.Array) -> list[Any]:
    """The `Meaning` of each value, and None for a gap."""
    kind = values.type
    if pa.types.is_temporal(kind):
        ticks, day = values.view(f"int{kind.bit_width}").to_pylist(), ticks_of(kind)
        return [None if tick is None else Fraction(tick, day) for tick in ticks]
    if pa.types.is_floating(kind):
        return [None if v is None else _meaning_of_float(v) for v in _floats(values)]
    return [Fraction(v) if isinstance(v, Decimal) else v for v in values.to_pylist()]


def _floats(values: pa.Array) -> list[float | None]:
    """For a float32, its own shortest spelling, and not that of the float64 that it equals."""
    if values.type == pa.float64():
        return list(values.to_pylist())
    narrow = (v if v is None or v.is_integer() else np.float32(v) for v in values.to_pylist())
    return [None if value is None else float(str(value)) for value in narrow]


def label_of(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**64:
        return str(int(value))
    if isinstance(value, Decimal):
        digits = f"{value:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return str(value).removesuffix(" 00:00:00") if hasattr(value, "hour") else str(value)


def labels_of(values: pa.Array) -> list[str]:
    try:
        listed = _floats(values) if pa.types.is_floating(values.type) else values.to_pylist()
    except OverflowError:  # Python's dates end with the year 9999.
        listed = values.cast(pa.string()).to_pylist()
    return [label_of(value) for value in listed]


def key_type(kind: pa.DataType) -> pa.DataType:
    """The type in which a column's distinct values are kept."""
    if is_text(kind):
        return pa.large_binary() if "binary" in str(kind) else pa.large_string()
    if pa.types.is_integer(kind):
        return kind if kind == pa.uint64() else pa.int64()
    if pa.types.is_decimal(kind):
        return _decimal_type(kind.precision, kind.scale)
    if pa.types.is_time32(kind):
        return pa.time64("us")
    keeps_type = pa.types.is_temporal(kind) or kind in (pa.bool_(), pa.float32())
    return kind if keeps_type else pa.float64()


def _decimal_type(digits: int, scale: int) -> pa.DataType:
    return pa.decimal128(38, scale) if digits <= 38 else pa.decimal256(_MOST_DIGITS, scale)


def convert(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """`values` as another type, with null for each that has no equal in it."""
    if values.type == kind:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    values = without_views(values)
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if _casts_exactly(values, kind):
            return values.cast(kind)
    coded = values.cast(key_type(values.type)).dictionary_encode()
    if is_text(kind) and not is_text(values.type):
        pairs = zip(labels_of(coded.dictionary), meanings(coded.dictionary), strict=True)
        distinct = [None if meaning is None else label for label, meaning in pairs]
    else:
        distinct = meanings(coded.dictionary)
    return _array_of(distinct, kind).take(coded.indices)


def _casts_exactly(values: pa.Array, kind: pa.DataType) -> bool:
    """Whether Arrow's cast either keeps each meaning or fails, where it might round or truncate."""
    source, types = values.type, pa.types
    if is_text(source):
        return is_text(kind) or (types.is_integer(kind) and _are_digits(values))
    if types.is_temporal(source):
        return domain_of(source) == domain_of(kind) and not types.is_date(kind)
    if types.is_integer(source):
        return domain_of(kind) in ("number", "text") and not types.is_boolean(kind)
    return bool(types.is_integer(kind) or (types.is_decimal(source) and types.is_decimal(kind)))


def _are_digits(texts: pa.Array) -> bool:
    import pyarrow.compute as pc

    return bool(pc.all(pc.ascii_is_decimal(texts)).as_py())


def count_lost(values: pa.Array, converted: pa.Array) -> int:
    """How many values `convert` found no equal for."""
    if converted.null_count == values.null_count:
        return 0
    return int(converted.null_count - values.is_null(nan_is_null=True).true_count)


def cast_unchanged(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """As Arrow's cast, but it also raises where that would drop a time of day or some digits."""
    if not (pa.types.is_temporal(values.type) or pa.types.is_decimal(values.type)):
        return values.cast(kind)
    if count_lost(values, converted := convert(values, kind)):
        raise pa.ArrowInvalid(f"{kind} cannot hold some values of {values.type}")
    return converted


def _array_of(values: Sequence[Meaning], kind: pa.DataType) -> pa.Array:
    """Meanings in a type, with null for each that has no equal in it. Text is read as that type."""
    stored = [None if value is None else _stored(value, kind) for value in values]
    if pa.types.is_temporal(kind):
        return pa.array(stored, f"int{kind.bit_width}").view(kind)
    return pa.array(stored, kind)


def _stored(value: Number | str | bytes, kind: pa.DataType) -> object:
    if is_text(kind):
        return _as_text(value, kind)
    if not isinstance(value, str | bytes):
        return _as_number(value, kind)
    text = label_of(value)
    is_moment = domain_of(kind) == "moment"
    number = days_in(text, getattr(kind, "tz", None)) if is_moment else number_in(text)
    return None if number is None else _as_number(number, kind)


def _as_text(value: Number | str | bytes, kind: pa.DataType) -> str | bytes | None:
    if not isinstance(value, bytes):
        return str(value)
    with suppress(UnicodeDecodeError):
        return value if "binary" in str(kind) else value.decode()
    return None


def _as_number(value: Number, kind: pa.DataType) -> object:
    if pa.types.is_floating(kind):
        return _as_float(value, kind)
    if isinstance(value, float) or pa.types.is_null(kind):
        return None
    if pa.types.is_boolean(kind):
        return bool(value) if value in (0, 1) else None
    if pa.types.is_decimal(kind):
        units = value * Fraction(10) ** kind.scale
        fits = units.denominator == 1 and abs(units) < 10**kind.precision
        return Decimal(f"{units}e{-kind.scale}") if fits else None
    count = value * ticks_of(kind) if pa.types.is_temporal(kind) else value
    lowest = 0 if pa.types.is_unsigned_integer(kind) else -(1 << kind.bit_width - 1)
    fits = count.denominator == 1 and lowest <= count < lowest + (1 << kind.bit_width)
    return int(count) if fits else None


def _as_float(value: Number, kind: pa.DataType) -> float | None:
    with suppress(OverflowError), np.errstate(over="ignore"):
        nearest = np.dtype(f"f{kind.byte_width}").type(float(value))
        if value in (_meaning_of_float(float(nearest)), _meaning_of_float(float(str(nearest)))):
            return float(nearest)
    return None


def exact_array(numbers: Sequence[Number | None]) -> pa.Array:
    """Numbers in the plainest type that holds them all, or else as the nearest floats."""
    for kind in (pa.int64(), pa.uint64(), _decimal_for(numbers)):
        if (values := _array_of(numbers, kind)).null_count == numbers.count(None):
            return values
    return pa.array([None if n is None else nearest_float(n) for n in numbers], pa.float64())


def nearest_float(number: Number) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _decimal_for(numbers: Sequence[Number | None]) -> pa.DataType:
    finite = [number for number in numbers if isinstance(number, int | Fraction)]
    unit = math.lcm(*{number.denominator for number in finite})
    scale = next((n for n in range(_MOST_DIGITS) if 10**n % unit == 0), 0)
    return _decimal_type(len(str(max((abs(int(n)) for n in finite), default=0))) + scale, scale)


def spelled_numbers(labels: pa.Array) -> pa.Array:
    """The number that each label spells, and null for a word."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if _are_digits(labels):
            return labels.cast(pa.int64())
    coded = labels.dictionary_encode()
    numbers = exact_array([number_in(text) for text in labels_of(coded.dictionary)])
    return numbers.take(coded.indices)


def in_one_type(arrays: Sequence[pa.Array]) -> list[pa.Array]:
    """The same values, in a type that holds them all and keeps them apart."""
    if all(array.type == arrays[0].type for array in arrays):
        return list(arrays)
    filled = [a for a in arrays if a.is_null(nan_is_null=True).false_count] or arrays[-1:]
    for kind in _types_to_try(filled):
        converted = [convert(array, kind) for array in arrays]
        if not any(map(count_lost, arrays, converted)):
            return converted
    kinds = listing(dict.fromkeys(array.type for array in filled))
    raise DataError(
        f"Parts of the data hold a column as {kinds}, and no one type holds all of its values "
        "exactly. Give it the same type in every part."
    )


def _types_to_try(arrays: Sequence[pa.Array]) -> Iterator[pa.DataType]:
    kinds = [key_type(array.type) for array in arrays]
    domains = set(map(domain_of, kinds))
    if "text" in domains:
        yield pa.large_binary() if pa.large_binary() in kinds else pa.large_string()
    elif len(domains) == 1:
        yield from dict.fromkeys([key_type(reduce(common_type, kinds)), *kinds])
        if domains == {"number"}:
            yield _decimal_for([number for array in arrays for number in meanings(array)])


def as_given(value: object) -> pa.Array:
    """One value that a user typed, as an array. Raises if it is of no type that a column has."""
    if isinstance(value, UUID | date) and value == value:
        value = str(value)  # Text with no zone is then read on the column's own clock.
    if isinstance(value, int) and not isinstance(value, bool):
        return exact_array([value])
    if isinstance(value, np.datetime64 | np.timedelta64):
        return to_arrow(np.array([value]))
    given = pa.array([value], from_pandas=True)
    if field_of(given.type).kind == "other":
        raise TypeError(f"No column holds a {type(value).__name__}.")
    return given


def first_cast(texts: Sequence[str], kinds: Sequence[pa.DataType]) -> pa.Array | None:
    """As the first of these types that Arrow can read them all as."""
    for kind in kinds:
        with suppress(pa.ArrowInvalid):
            return text_array(texts).cast(kind)
    return None
