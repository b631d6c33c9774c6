"""Blocks of rows, and the two forms that their columns take: numbers and labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

# A NumPy array on the host or a CuPy array on the device.
Array = Any

TICKS_PER_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}

_NUMPY_TYPES = {
    pa.from_numpy_dtype(name).id: np.dtype(name)
    for name in ("f8", "f4", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1")
}


@dataclass(slots=True)
class Numbers:
    """A column in its stored type, or several side by side. A float NaN is missing too."""

    values: Array
    missing: Array | None = None
    ticks: int = 1
    """Stored units in a day, for a time."""

    @property
    def width(self) -> int:
        return 1 if self.values.ndim == 1 else int(self.values.shape[1])


@dataclass(slots=True)
class Labels:
    """Codes into a `dictionary` on the host. With no codes, it has an entry for each row."""

    codes: Array | None
    dictionary: pa.Array
    missing: Array | None = None


Column = Numbers | Labels


@dataclass(slots=True)
class Block:
    rows: int
    stored: dict[str, Any]
    """The columns as their source holds them: Arrow, NumPy or CuPy arrays."""
    start: int | None
    """The position of the first row in the whole input, where that is known."""
    place: Callable[[int], str]
    """Says where a row of the block is, for a message."""
    verbatim: dict[str, Any] = field(default_factory=dict)
    """Columns on their way to an output."""
    columns: dict[str, Column] = field(default_factory=dict)
    """The columns that a backend has loaded."""

    def with_columns(self, columns: dict[str, Column]) -> "Block":
        return Block(self.rows, self.stored, self.start, self.place, self.verbatim, columns)


@dataclass(frozen=True, slots=True)
class RowPlace:
    first: int
    file: str | None = None

    def __call__(self, row: int) -> str:
        index = self.first + row
        return f"row {index + 1} (index {index})" + (f" of {self.file}" if self.file else "")


def as_column(stored: Any) -> Column:
    """A view of a stored column, with no copy for the types that kernels read."""
    if isinstance(stored, pa.Array):
        return _from_arrow(stored)
    if type(stored) is not np.ndarray and hasattr(stored, "_mask"):
        column = as_column(stored.data)
        column.missing = np.ma.getmaskarray(stored)
        return column
    dtype = stored.dtype
    if dtype.kind in "mM":
        return _from_arrow(to_arrow(stored))
    if dtype.kind == "f" and dtype.itemsize not in (4, 8):
        return Numbers(stored.astype(np.float32 if dtype.itemsize == 2 else np.float64))
    return Numbers(stored if dtype.isnative else stored.astype(dtype.newbyteorder()))


def _bits(buffer: pa.Buffer, array: pa.Array) -> Array:
    packed = np.frombuffer(buffer, np.uint8)[array.offset // 8 :]
    skip = array.offset % 8
    return np.unpackbits(packed, count=skip + len(array), bitorder="little")[skip:].view(bool)


def _from_arrow(array: pa.Array) -> Column:
    # Array.to_numpy() would import pandas, and copy any column that has a null.
    kind, buffers = array.type, array.buffers()
    if not len(array) or kind.id == pa.null().id:
        return Numbers(np.full(len(array), np.nan))
    missing = ~_bits(buffers[0], array) if array.null_count else None
    dtype, ticks = _NUMPY_TYPES.get(kind.id), 1
    if dtype is None:
        if not (pa.types.is_temporal(kind) and kind != pa.time32("s") and kind != pa.time32("ms")):
            return _convert(array, missing)
        dtype = np.dtype(f"i{kind.byte_width}")
        ticks = 1 if kind == pa.date32() else TICKS_PER_DAY[getattr(kind, "unit", "ms")]
    values = np.frombuffer(buffers[1], dtype, len(array), array.offset * dtype.itemsize)
    return Numbers(values.astype(np.float32) if dtype.char == "e" else values, missing, ticks)


def _convert(array: pa.Array, missing: Array | None) -> Column:
    kind = array.type
    if pa.types.is_boolean(kind):
        return Numbers(_bits(array.buffers()[1], array), missing)
    if pa.types.is_dictionary(kind):
        return _from_dictionary(array, missing)
    if pa.types.is_decimal(kind):
        # By way of text, because the direct cast can miss the nearest float.
        return _from_arrow(array.cast(pa.string()).cast(pa.float64()))
    if pa.types.is_time32(kind):
        return _from_arrow(array.cast(pa.time64("us")))
    if pa.types.is_fixed_size_list(kind):
        flat = numbers_of(
            array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size)
        )
        shape = (len(array), kind.list_size)
        values = (
            flat.values if flat.missing is None else np.where(flat.missing, np.nan, flat.values)
        )
        return Numbers(values.reshape(shape), missing, flat.ticks)
    return Labels(None, array, missing)


def _from_dictionary(array: pa.Array, missing: Array | None) -> Column:
    dictionary, codes = array.dictionary, numbers_of(array.indices).values
    if not len(dictionary):
        return Labels(None, pa.nulls(len(array), dictionary.type), np.ones(len(array), bool))
    if missing is not None:
        codes = codes * ~missing  # Arrow leaves the code of a null undefined.
    if dictionary.null_count:
        missing = either(missing, ~_bits(dictionary.buffers()[0], dictionary)[codes])
    return Labels(codes, dictionary, missing)


def numbers_of(stored: Any) -> Numbers:
    column = as_column(stored)
    assert isinstance(column, Numbers)
    return column


def either(left: Array | None, right: Array | None) -> Array | None:
    if left is None or right is None:
        return right if left is None else left
    return left | right


def to_arrow(values: Any, missing: Array | None = None) -> pa.Array:
    """A host array as Arrow, without the import of pandas that `pa.array` makes."""
    if isinstance(values, pa.Array):
        return values
    if values.dtype.kind in "mM" or type(values) is not np.ndarray:
        coarse = (
            values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] not in TICKS_PER_DAY
        )
        if coarse and values.dtype != "M8[D]":
            values = values.astype(f"{values.dtype.char}8[s]")
        return pa.array(values, mask=missing)
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(to_arrow(values.ravel()), values.shape[1])
    valid = None if missing is None else pa.py_buffer(np.packbits(~missing, bitorder="little"))
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [valid, pa.py_buffer(data)])


def text_array(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def is_text(kind: pa.DataType) -> bool:
    return kind.id in _TEXT_TYPES


_TEXT_TYPES = {
    kind.id
    for kind in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
        pa.binary(),
        pa.large_binary(),
        pa.binary_view(),
        pa.binary(1),
    )
}
