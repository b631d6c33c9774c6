"""The values of one row, as Python's own. Whatever needs thought is left to the general path."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ...columns import is_text
from ...sources.arrays import library_of
from ...spelled import is_spelled
from ...values import clock_of
from ..expressions import SECONDS_IN_A_DAY, Column, Dot, Unsupported

_EXACT, _EPOCH = 2**53, datetime.fromtimestamp(0, UTC)
_PLAIN_EPOCH = _EPOCH.replace(tzinfo=None)
_NUMPY_SCALARS = frozenset(
    [np.float64, np.bool_, np.str_, *(np.dtype(c).type for c in "bhilqBHILQ")]
)
_ARROW_SCALARS = {pa.DoubleScalar, pa.BooleanScalar, pa.Date32Scalar, pa.TimestampScalar}
_ARROW_SCALARS |= {pa.Int8Scalar, pa.Int16Scalar, pa.Int32Scalar, pa.Int64Scalar}
_ARROW_SCALARS |= {pa.StringScalar, pa.LargeStringScalar}
_POLARS_TYPES = frozenset(["Float64", "Boolean", "String", "Categorical", "Enum", "Date"])
_POLARS_TYPES |= {"Int8", "Int16", "Int32", "Int64"}


class Unusual(Exception):
    """The row has to go the way of whole columns, which also has the words for any error."""


def row_of(data: Any, columns: Sequence[str]) -> Mapping[str, Any] | None:
    """The values by name, if `data` may be one row. Each may be in a list or an array."""
    if type(data) is dict:
        return data
    if type(data) is list:
        return data[0] if len(data) == 1 and type(data[0]) is dict else None
    if library := library_of(data, "DataFrame"):
        if library not in ("pandas", "polars") or len(data) != 1:
            return None
        return _of_pandas(data, columns) if library == "pandas" else _of_polars(data, columns)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return {c: _of_scalar(data.column(c)[0]) for c in columns} if data.num_rows == 1 else None
    if library_of(data, "Series") == "pandas":
        is_plain = isinstance(data.dtype, np.dtype) and data.dtype.kind in "Ofib"
        return dict(zip(data.index.tolist(), data.tolist(), strict=True)) if is_plain else None
    return None


def _of_pandas(frame: Any, columns: Sequence[str]) -> dict[str, Any]:
    # As for a fit: the public route makes a Series of each column, which takes far longer.
    array_at, place_of, row = getattr(frame, "_get_column_array", None), frame.columns.get_loc, {}
    for column in columns:
        if array_at is None or type(place := place_of(column)) is not int:
            raise Unusual
        array = array_at(place)
        row[column] = array if type(array) is np.ndarray else _of_extension(array)
    return row


def _of_extension(array: Any) -> Any:
    """A categorical is not a number, even if it holds them."""
    if (name := type(array).__name__) == "ArrowStringArray":
        return _of_scalar(array.__arrow_array__()[0])
    if name in ("StringArray", "DatetimeArray"):
        return array[0]
    if name == "Categorical" and type(label := array[0]) is str:
        return label
    raise Unusual


def _of_polars(frame: Any, columns: Sequence[str]) -> dict[str, Any]:
    row = {}
    for column in columns:
        series = frame.get_column(column, default=None)
        is_plain = series is not None and type(series.dtype).__name__ in _POLARS_TYPES
        if not is_plain or (value := series.item()) is None:
            raise Unusual
        row[column] = value
    return row


def _of_scalar(scalar: pa.Scalar) -> Any:
    """A null has a type, which may not suit the model."""
    if type(scalar) not in _ARROW_SCALARS or (value := scalar.as_py()) is None:
        raise Unusual
    return value


def _inner(value: Any) -> Any:
    """The Python value in a NumPy scalar, or in a list or an array of one."""
    if (kind := type(value)) in _NUMPY_SCALARS:
        return value.item()
    if kind is np.ndarray and value.shape == (1,):
        only = value.item() if value.dtype.type in _NUMPY_SCALARS else value[0]
    elif kind in (list, tuple) and len(value) == 1:
        only = value[0]
    else:
        raise Unusual
    if isinstance(only, list | tuple | np.ndarray):
        raise Unusual
    return only


def _number(value: Any) -> float:
    if (kind := type(value)) is float:
        if value - value == 0 or value != value:
            return float(value)
    elif (kind is int or kind is bool) and -_EXACT < value < _EXACT:
        return float(value)
    return math.nan if value is None else _number(_inner(value))


def _truth(value: Any) -> float:
    if (number := _number(value)) not in (0, 1) and number == number:
        raise Unusual
    return number


def _whole_level(value: Any) -> float:
    return value if type(value) is int and -(2**63) <= value < 2**63 else _number(value)


def _label(value: Any) -> Any:
    if type(value) is str:
        if not value.isascii():
            value.encode()
        return value
    is_gap = value is None or (type(value) is float and value != value)
    return math.nan if is_gap else _label(_inner(value))


def _text_level(value: Any) -> Any:
    """A text file's codes are labels, which users type as numbers."""
    return str(value) if type(value) is int and -_EXACT < value < _EXACT else _label(value)


def _seconds(is_date: bool, zone: str | None, value: Any) -> float:
    if type(value) is np.datetime64:
        if (coarse := value.astype("M8[us]")) != value:
            raise Unusual
        value = coarse.item()
    elif type(value) is str:
        value = datetime.fromisoformat(value)
        value = value.replace(tzinfo=clock_of(zone)) if zone and not value.tzinfo else value
    if type(value) is date and is_date:
        return float((value - _EPOCH.date()).days * SECONDS_IN_A_DAY)
    if not isinstance(value, datetime):
        return math.nan if value is None else _seconds(is_date, zone, _inner(value))
    if (
        value != value
        or (value.tzinfo is None) != (zone is None)
        or getattr(value, "nanosecond", False)
    ):
        raise Unusual
    return datetime.__sub__(value, _EPOCH if zone else _PLAIN_EPOCH).total_seconds()


def _of_array(place: int, width: int, value: Any) -> float:
    if type(value) is not np.ndarray or value.shape != (1, width):
        raise Unusual
    return _number(value[0, place])


def _of_whole_row(dot: Dot) -> Callable[[Any], float]:
    weights, centre, shape = dot.weights, dot.origin, (1, dot.field.width)
    at_zero = -float(weights @ centre)

    def product(value: Any) -> float:
        is_sparse = type(value) is not np.ndarray
        if is_sparse and library_of(value, "csr_matrix", "csr_array") != "scipy":
            raise Unusual
        if value.shape != shape or value.dtype != np.float64 or is_sparse != dot.field.is_sparse:
            raise Unusual
        if is_sparse:
            found = float(np.vdot(weights[value.indices], value.data)) + at_zero
        else:
            found = float(np.vdot(weights, value[0] - centre))
        if not math.isfinite(found):
            raise Unusual
        return found

    return product


def reader(column: Column) -> Callable[[Any], Any]:
    """From what was passed for the column to a float or a label. Either's gap is NaN."""
    field = column.field
    if is_spelled(field) or (column.op == "level" and pa.types.is_decimal(field.type)):
        raise Unsupported
    if isinstance(column, Dot):
        return _of_whole_row(column)
    if column.place is not None:
        return partial(_of_array, column.place, field.width or 0)
    if column.op == "seconds":
        return partial(_seconds, pa.types.is_date(field.type), getattr(field.type, "tz", None))
    if column.op == "level":
        return _text_level if is_text(field.type) else _whole_level
    return {"number": _number, "truth": _truth, "label": _label}[column.op]


def part_of_time(part: str, zone: str | None) -> Callable[[float], float]:
    clock = clock_of(zone)

    def of_seconds(seconds: float) -> float:
        if seconds != seconds:
            return seconds
        moment = (_EPOCH + timedelta(seconds=seconds)).astimezone(clock)
        if part == "quarter":
            return float((moment.month + 2) // 3)
        return float(moment.weekday() if part == "weekday" else getattr(moment, part))

    return of_seconds
