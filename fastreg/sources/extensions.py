"""Arrow columns whose type does not say what they mean, as plain ones that do."""

import json

import numpy as np
import pyarrow as pa

from ..columns import numbers_of, to_arrow
from ..errors import SchemaError

_NAME, _DETAILS = b"ARROW:extension:name", b"ARROW:extension:metadata"
UUID_MARK = {_NAME: b"arrow.uuid"}
# Older versions of Polars do not mark an Enum as ordered, but do leave one of these.
_ENUM_MARKS = (b"_PL_ENUM_VALUES", b"_PL_ENUM_VALUES2")


def as_plain(values: pa.Array | pa.ChunkedArray, field: pa.Field) -> pa.Array | pa.ChunkedArray:
    """A UUID is its text, as in CSV and DuckDB, and a period is its start, as in a frame."""
    is_extension, marks = isinstance(values.type, pa.BaseExtensionType), field.metadata or {}
    name = values.type.extension_name.encode() if is_extension else marks.get(_NAME)
    is_enum = is_ordered(field) and not values.type.ordered
    if not (is_enum or name in (b"arrow.uuid", b"pandas.period")):
        return values
    if isinstance(values, pa.ChunkedArray):
        chunks = values.chunks or [values.combine_chunks()]
        return pa.chunked_array([as_plain(chunk, field) for chunk in chunks])
    if is_enum:
        return as_ordered(values)
    storage = values.storage if is_extension else values
    if name == b"arrow.uuid":
        return _uuid_text(storage)
    details = values.type.__arrow_ext_serialize__() if is_extension else marks[_DETAILS]
    return _period_starts(storage, json.loads(details)["freq"], field.name)


def is_marked(field: pa.Field) -> bool:
    """Whether `as_plain` may change the column."""
    if (marks := field.metadata) and not marks.keys().isdisjoint((_NAME, *_ENUM_MARKS)):
        return True
    return isinstance(field.type, pa.BaseExtensionType)


def is_ordered(field: pa.Field) -> bool:
    if not pa.types.is_dictionary(field.type):
        return False
    return field.type.ordered or any(mark in (field.metadata or ()) for mark in _ENUM_MARKS)


def as_ordered(coded: pa.DictionaryArray) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(coded.indices, coded.dictionary, ordered=True, safe=False)


def _uuid_text(uuids: pa.Array) -> pa.Array:
    if not len(uuids):
        return pa.nulls(0, pa.large_string())
    data = uuids.buffers()[1].slice(16 * uuids.offset, 16 * len(uuids))
    digits = np.frombuffer(data.hex().lower(), np.uint8).reshape(-1, 32)
    text = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).ravel()
    valid = uuids.is_valid().buffers()[1] if uuids.null_count else None
    buffers = [valid, pa.py_buffer(36 * np.arange(len(uuids) + 1)), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_string(), len(uuids), buffers)


def _period_starts(ordinals: pa.Array, frequency: str, name: str) -> pa.Array:
    try:
        import pandas as pd

        counts = numbers_of(ordinals.fill_null(pd.NaT.value)).values.astype(np.int64)
        periods = pd.arrays.PeriodArray(counts, dtype=pd.PeriodDtype(frequency))
        return to_arrow(np.asarray(periods.to_timestamp()))
    except (ImportError, ValueError, TypeError) as error:
        raise SchemaError(
            f"Column {name!r} holds pandas' periods of {frequency!r}, and pandas is needed to read "
            f"them: {error}"
        ) from None
