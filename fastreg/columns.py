"""Blocks of rows, and the two forms that their columns take: numbers and labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from .sparse import Sparse, as_lists, width_in

# A NumPy array on the host or a CuPy array on the device.
Array = Any
# A column as its source holds it: one of those, or an Arrow array.
Stored = Any

TICKS_PER_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}

_NUMPY_TYPES = {
    pa.from_numpy_dtype(name).id: np.dtype(name)
    for name in ("f8", "f4", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1")
}
RUN_TYPES = frozenset(np.dtype(code) for code in "?fdbhiqBHIQ")
"""Those that kernels read as they are."""
_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
_TEXT_TYPES = {
    *_VIEWS,
    *(kind.id for kind in (pa.string(), pa.binary(), pa.binary(1), *_VIEWS.values())),
}


@dataclass(slots=True)
class Numbers:
    """A column in its stored type, or several side by side. A float NaN is missing too."""

    values: Array
    missing: Array | None = None
    ticks: int = 1
    """Stored units in a day, for a time."""
    time: pa.DataType | None = None
    """The type of a time."""
    has_infinite: bool = False
    """Whether some date is the highest or lowest integer, as databases store infinity."""
    decimals: pa.Array | None = None
    """On the host, the exact values of which `values` are the nearest floats."""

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
Either = TypeVar("Either", bound=Column)


def rows_at(column: Either, positions: Array, to_host: Callable[[Array], Array]) -> Either:
    """Some rows of a column. The positions are where the column is."""

    def part(values: pa.Array) -> pa.Array:
        return values.take(to_arrow(to_host(positions)))

    missing = None if column.missing is None else column.missing[positions]
    if isinstance(column, Numbers):
        decimals = None if column.decimals is None else part(column.decimals)
        whole = column.values  # `take` is far quicker for rows, but would copy any other layout.
        is_by_rows = type(whole) is not Sparse and whole.flags.c_contiguous
        values = whole.take(positions, axis=0) if is_by_rows else whole[positions]
        return replace(column, values=values, missing=missing, decimals=decimals)
    if column.codes is None:
        return replace(column, dictionary=part(column.dictionary), missing=missing)
    return replace(column, codes=column.codes[positions], missing=missing)


class Run(NamedTuple):
    """Columns of one type of number with no nulls, which are handled together."""

    names: tuple[str, ...]
    dtype: np.dtype[Any]
    parts: Sequence[Any]
    """The bytes of each column and no more, as any contiguous buffer."""


def run_type(kind: pa.DataType) -> np.dtype[Any] | None:
    """The type of a run that could hold such a column."""
    dtype = _NUMPY_TYPES.get(kind.id)
    return dtype if dtype in RUN_TYPES else None


@dataclass(slots=True)
class Block:
    rows: int
    stored: dict[str, Stored]
    """The columns that are in no run."""
    start: int | None
    """The position of the first row in the whole input, where that is known."""
    place: Callable[[int], str]
    """Says where a row of the block is, for a message."""
    verbatim: dict[str, Stored] = field(default_factory=dict)
    """Columns on their way to an output."""
    columns: Mapping[str, Column] = field(default_factory=dict)
    """All the columns, once a backend has loaded them."""
    runs: Sequence[Run] = ()

    def with_columns(self, columns: Mapping[str, Column]) -> "Block":
        return Block(
            self.rows, self.stored, self.start, self.place, self.verbatim, columns, self.runs
        )

    def all_stored(self) -> dict[str, Stored]:
        """With the runs taken apart."""
        return self.stored | {
            name: np.frombuffer(part, run.dtype)
            for run in self.runs
            for name, part in zip(run.names, run.parts, strict=True)
        }


@dataclass(frozen=True, slots=True)
class RowPlace:
    first: int
    file: str | None = None

    def __call__(self, row: int) -> str:
        index = self.first + row
        return f"row {index + 1} (index {index})" + (f" of {self.file}" if self.file else "")


def as_column(stored: Stored) -> Column:
    """A view of a stored column, with no copy for the types that kernels read."""
    if isinstance(stored, pa.Array):
        return _from_arrow(stored)
    dtype = stored.dtype
    if dtype.kind in "mM" or is_masked(stored):
        return _from_arrow(to_arrow(stored))
    if dtype.kind == "f" and dtype.itemsize not in (4, 8):
        return Numbers(stored.astype(np.float32 if dtype.itemsize == 2 else np.float64))
    return Numbers(stored if dtype.isnative else stored.astype(dtype.newbyteorder()))


def is_masked(array: object) -> bool:
    # The first test spares ordinary arrays the import of numpy.ma.
    return type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray)


def nulls_in(array: pa.Array) -> Array | None:
    """Which rows are null, or None if none is."""
    if not array.null_count:
        return None
    if pa.types.is_null(array.type):
        return np.ones(len(array), bool)
    return ~_bits(array.buffers()[0], array)


def _bits(buffer: pa.Buffer, array: pa.Array) -> Array:
    packed = np.frombuffer(buffer, np.uint8)[array.offset // 8 :]
    skip = array.offset % 8
    return np.unpackbits(packed, count=skip + len(array), bitorder="little")[skip:].view(bool)


def _from_arrow(array: pa.Array) -> Column:
    # Array.to_numpy() would import pandas, and copy any column that has a null.
    kind = array.type
    if not len(array) or pa.types.is_null(kind):
        return Numbers(np.full(len(array), np.nan))
    dtype, missing = _NUMPY_TYPES.get(kind.id), nulls_in(array)
    if dtype is None:
        return _convert(array, missing)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    return Numbers(values.astype(np.float32) if dtype.char == "e" else values, missing)


def ticks_of(kind: pa.DataType) -> int:
    if pa.types.is_date(kind):
        return 1 if pa.types.is_date32(kind) else TICKS_PER_DAY["ms"]
    return TICKS_PER_DAY[kind.unit]


def _convert(array: pa.Array, missing: Array | None) -> Column:
    kind = array.type
    if pa.types.is_boolean(kind):
        return Numbers(_bits(array.buffers()[1], array), missing)
    if pa.types.is_dictionary(kind):
        return _from_dictionary(array, missing)
    if pa.types.is_decimal(kind):
        return Numbers(_nearest_floats(array), missing, decimals=array)
    if pa.types.is_time32(kind):
        return _from_arrow(array.cast(pa.time64("us")))
    if pa.types.is_temporal(kind):
        return _from_times(array, missing)
    if pa.types.is_fixed_size_list(kind):
        return _from_lists(array, missing)
    if (width := width_in(kind)) is not None:
        return Numbers(_from_entries(array, width))
    return Labels(None, without_views(array), missing)


def _from_entries(array: pa.Array, width: int) -> Sparse:
    starts = np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset)
    if starts[0] == starts[-1]:
        return Sparse(starts - starts[0], np.empty(0, np.int32), None, width)
    entries = array.values.slice(starts[0], starts[-1] - starts[0])
    columns, values = (numbers_of(entries.field(part)).values for part in range(2))
    is_ones = values[0] == 1 and bool((values == 1).all())
    given = None if is_ones else values.astype(np.float64, copy=False)
    return Sparse(starts - starts[0], columns, given, width)


def _from_times(array: pa.Array, missing: Array | None) -> Numbers:
    kind, size = array.type, array.type.byte_width
    values = np.frombuffer(array.buffers()[1], f"i{size}", len(array), array.offset * size)
    column, highest = Numbers(values, missing, ticks_of(kind), kind), np.iinfo(values.dtype).max
    if values.max() == highest or values.min() <= -highest:
        ends = is_endless(values)
        column.has_infinite = bool((ends if missing is None else ends & ~missing).any())
    return column


def is_endless(ticks: Array) -> Array:
    highest = np.iinfo(ticks.dtype).max
    return (ticks == highest) | (ticks <= -highest)


def decimal_units(array: pa.Array) -> Array | None:
    """Decimals as counts of their last place, if all fit in 64 bits. A null may have any count."""
    size = array.type.byte_width
    words = max(size // 8, 1)
    data = np.frombuffer(
        array.buffers()[1], f"i{min(size, 8)}", len(array) * words, array.offset * size
    ).reshape(-1, words)
    fits = either((data[:, 1:] == data[:, :1] >> 63).all(axis=1), nulls_in(array))
    return data[:, 0].astype(np.int64) if np.all(fits) else None


def _nearest_floats(array: pa.Array) -> Array:
    """Arrow's own cast can miss them."""
    units, scale = decimal_units(array), array.type.scale
    if units is not None and 0 <= scale <= 22 and units.min() > -(2**53) and units.max() < 2**53:
        return units / 10.0**scale  # Both are exact, so there is one rounding.
    return numbers_of(array.cast(pa.string()).cast(pa.float64())).values


def _from_lists(array: pa.Array, missing: Array | None) -> Numbers:
    width = array.type.list_size
    flat = numbers_of(array.values.slice(array.offset * width, len(array) * width))
    values = flat.values if flat.missing is None else np.where(flat.missing, np.nan, flat.values)
    return Numbers(values.reshape(len(array), width), missing, flat.ticks)


def _from_dictionary(array: pa.Array, missing: Array | None) -> Labels:
    dictionary, codes = without_views(array.dictionary), numbers_of(array.indices).values
    if not len(dictionary):
        return Labels(None, pa.nulls(len(array), dictionary.type), np.ones(len(array), bool))
    if missing is not None:
        codes = codes * ~missing  # Arrow leaves the code of a null undefined.
    if (null_entries := nulls_in(dictionary)) is not None:
        missing = either(missing, null_entries[codes])
    if pa.types.is_floating(dictionary.type):
        missing = either(missing, np.isnan(numbers_of(dictionary).values)[codes])
    return Labels(codes, dictionary, missing)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The same type, unless it is a string view, which few of Arrow's functions take."""
    return _VIEWS.get(kind.id, kind)


def without_views(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(kind := array.type) and kind.value_type.id in _VIEWS:
        labels = without_views(array.dictionary)
        return pa.DictionaryArray.from_arrays(
            array.indices, labels, ordered=kind.ordered, safe=False
        )
    return array.cast(plain_type(kind)) if kind.id in _VIEWS else array


def numbers_of(stored: Stored) -> Numbers:
    column = as_column(stored)
    assert isinstance(column, Numbers)
    return column


def either(left: Array | None, right: Array | None) -> Array | None:
    if left is None or right is None:
        return right if left is None else left
    return left | right


def to_arrow(values: Stored, missing: Array | None = None) -> pa.Array:
    """A host array as Arrow, without the import of pandas that `pa.array` makes."""
    if isinstance(values, pa.Array):
        return values
    if type(values) is Sparse:
        entries = np.ones(len(values.columns)) if values.values is None else values.values
        return as_lists(list(map(to_arrow, (values.starts, values.columns, entries))), values.width)
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(to_arrow(values.ravel()), values.shape[1])
    if is_masked(values):
        return to_arrow(values.data, either(missing, np.ma.getmaskarray(values)))
    if values.dtype.kind in "mM":
        return _times_to_arrow(values, missing)
    if values.dtype.kind not in "fiub":
        return pa.array(values, mask=missing)
    valid = None if missing is None else pa.py_buffer(np.packbits(~missing, bitorder="little"))
    values = np.ascontiguousarray(values, arrow_dtype(values.dtype))
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [valid, pa.py_buffer(data)])


def take(values: pa.Array, positions: Array) -> pa.Array:
    return values.take(to_arrow(positions))


def arrow_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The nearest type that Arrow has."""
    if dtype.kind not in "mM":
        return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")
    unit = np.datetime_data(dtype)[0]
    if unit not in TICKS_PER_DAY:
        is_date = dtype.kind == "M" and unit in ("Y", "M", "W", "D")
        unit = "D" if is_date else "ns" if unit in ("ps", "fs", "as") else "s"
    return np.dtype(f"{dtype.kind}8[{unit}]")


def _times_to_arrow(values: Array, missing: Array | None) -> pa.Array:
    values = values.astype(arrow_dtype(values.dtype), copy=False)
    kind, gaps = pa.from_numpy_dtype(values.dtype), np.isnat(values)
    ticks = values.view(np.int64).astype(f"i{kind.byte_width}", copy=False)
    return to_arrow(ticks, either(missing, gaps if gaps.any() else None)).view(kind)


def text_array(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def lowered(labels: pa.Array) -> pa.Array:
    """Text in lower case. Of bytes, only the ASCII letters have a case."""
    import pyarrow.compute as pc

    if pa.types.is_string(labels.type) or pa.types.is_large_string(labels.type):
        return pc.utf8_lower(labels)
    if not is_text(labels.type):
        return labels
    as_text = labels.cast(pa.large_binary()).view(pa.large_string())
    return pc.ascii_lower(as_text).view(pa.large_binary())


def is_text(kind: pa.DataType) -> bool:
    return kind.id in _TEXT_TYPES
