"""The statistics in Parquet footers, as what is known of a column in each row group."""

import json
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...columns import Array, is_endless, is_text, to_arrow
from ..skipping import Bounds, Extent

_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}
# Arrow before 4.0, which ordered decimals and NaN wrongly.
_UNTRUSTED_WRITER = "parquet-cpp version"
# Writers cut long text short, to this many bytes or more, and need not say so.
_SHORTEST_CUT = 16


class Chunk(NamedTuple):
    """A column in a row group. None stands for what the footer does not say."""

    rows: int
    nulls: int | None = None
    low: Any = None
    high: Any = None
    """As Parquet stores them."""


def is_bounded(kind: pa.DataType, stored: pq.ColumnSchema) -> bool:
    """Whether the column's statistics are in the order, and the unit, of values of this type."""
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        unit = json.loads(stored.logical_type.to_json()).get("timeUnit")
        return bool(_UNITS.get(unit) == kind.unit)
    if is_text(kind):
        return bool(stored.physical_type == "BYTE_ARRAY")
    tests = (pa.types.is_integer, pa.types.is_decimal, pa.types.is_duration)
    plain = (pa.bool_(), pa.float32(), pa.float64(), pa.date32())
    return kind in plain or any(test(kind) for test in tests)


def chunks_of(footer: pq.FileMetaData, leaf: int) -> list[Chunk]:
    is_trusted = not (footer.created_by or "").startswith(_UNTRUSTED_WRITER)
    chunks = []
    for group in map(footer.row_group, range(footer.num_row_groups)):
        if not is_trusted or (found := group.column(leaf).statistics) is None:
            chunks.append(Chunk(group.num_rows))
            continue
        ends = (found.min_raw, found.max_raw) if found.has_min_max else ()
        chunks.append(Chunk(group.num_rows, found.null_count, *ends))
    return chunks


def extent_of(field: pa.Field, chunks: Sequence[Chunk]) -> Extent:
    is_coded = pa.types.is_dictionary(field.type)
    kind = field.type.value_type if is_coded else field.type
    lows, highs = [chunk.low for chunk in chunks], [chunk.high for chunk in chunks]
    if is_text(kind):
        highs = [end + b"\xff" if len(end or b"") >= _SHORTEST_CUT else end for end in highs]
    low, high = _values(lows, kind), _values(highs, kind)
    is_known = np.array([None not in pair for pair in zip(lows, highs, strict=True)], bool)
    is_known &= low <= high  # Neither is NaN.
    if pa.types.is_temporal(kind):
        is_known &= ~(is_endless(low) | is_endless(high))
    # No writer counts NaN, and Arrow before 6.0 did not count the nulls among codes.
    may_have_gaps = np.array([chunk.nulls != 0 for chunk in chunks], bool)
    may_have_gaps |= is_coded or pa.types.is_floating(kind)
    may_have_values = np.array([chunk.nulls != chunk.rows for chunk in chunks], bool)
    is_constant = is_known & (low == high) & ~may_have_gaps
    form = pa.large_binary() if is_text(kind) else kind  # A cut may fall inside a character.
    least, most = _array(low, is_known, form), _array(high, is_known, form)
    bounds = Bounds(least, most, may_have_values, may_have_gaps)
    return Extent(is_constant, {field.name: _array(low, is_constant, kind)}, bounds)


def _values(ends: list[Any], kind: pa.DataType) -> Array:
    """In NumPy, in an order that is the column's own."""
    if is_text(kind):
        return np.array([end or b"" for end in ends], object)
    numbers = [end or 0 for end in ends]
    if pa.types.is_decimal(kind):
        units = [int.from_bytes(n, signed=True) if isinstance(n, bytes) else n for n in numbers]
        return np.array(units, object)
    if pa.types.is_floating(kind) or kind == pa.bool_():
        return np.array(numbers, bool if kind == pa.bool_() else f"f{kind.byte_width}")
    sign = "u" if pa.types.is_unsigned_integer(kind) else "i"
    return np.array(numbers, np.int64).astype(f"{sign}{kind.byte_width}")


def _array(values: Array, is_present: Array, kind: pa.DataType) -> pa.Array:
    if values.dtype != object:
        return to_arrow(values, ~is_present).view(kind)
    valid = to_arrow(is_present).buffers()[1]
    if pa.types.is_decimal(kind):
        size = kind.byte_width
        data = b"".join((n % 256**size).to_bytes(size, "little") for n in values * is_present)
        return pa.Array.from_buffers(kind, len(values), [valid, pa.py_buffer(data)])
    texts = np.where(is_present, values, np.array(b"", object))
    offsets = np.fromiter(accumulate(map(len, texts), initial=0), np.int64)
    kind = pa.large_string() if "string" in str(kind) else pa.large_binary()
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(b"".join(texts))]
    return pa.Array.from_buffers(kind, len(values), buffers)
