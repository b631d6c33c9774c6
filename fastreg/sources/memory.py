"""Data that is already in memory: mappings of arrays, and data frames."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import RowPlace, Stored, arrow_dtype, to_arrow, without_views
from ..errors import DataError, SchemaError
from ..schema import Field, LazySchema, field_of, labelled, merged_order
from .arrays import Foreign, as_stored, is_on_device, is_scalar, origin
from .base import SMALL_VALUES, Ready, Request, Source
from .extensions import plain

# Nothing is decoded, so blocks may be longer than a file's, which spreads their fixed cost.
_HOST_VALUES, _DEVICE_VALUES = 1 << 22, 1 << 30
_ARROW = (pa.Array, pa.ChunkedArray)


@cache
def _numpy_field(dtype: np.dtype[Any], width: int | None) -> Field:
    kind = pa.from_numpy_dtype(arrow_dtype(dtype))
    return field_of(kind) if width is None else Field(kind, "number", width)


def stored_field(stored: Stored) -> Field:
    if not isinstance(stored, _ARROW):
        return _numpy_field(stored.dtype, stored.shape[1] if stored.ndim == 2 else None)
    field = field_of(stored.type)
    if pa.types.is_dictionary(stored.type) and stored.type.ordered:
        chunks = stored.chunks if isinstance(stored, pa.ChunkedArray) else [stored]
        orders = dict.fromkeys(tuple(chunk.dictionary.to_pylist()) for chunk in chunks)
        return replace(field, order=merged_order(orders))
    return field


def _piece(stored: Stored, start: int, rows: int) -> Stored:
    if len(stored) == 1 < start + rows:  # One value stands for every row.
        is_arrow = isinstance(stored, _ARROW)
        piece = pa.repeat(stored[0], rows) if is_arrow else stored.repeat(rows, axis=0)
    else:
        piece = stored[start : start + rows]
    if isinstance(piece, pa.ChunkedArray):
        return piece.chunk(0) if piece.num_chunks == 1 else _joined(piece.chunks)
    # An Arrow array carries the unit of a time to the keys and levels that are made from it.
    return piece if isinstance(piece, pa.Array) or piece.dtype.kind not in "mM" else to_arrow(piece)


def _joined(chunks: list[pa.Array]) -> pa.Array:
    chunks = [without_views(chunk) for chunk in chunks]
    if not pa.types.is_dictionary(kind := chunks[0].type):
        return pa.concat_arrays(chunks)
    # The union of the dictionaries may need wider codes than any one of them.
    wide = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    return pa.concat_arrays([_without_null_entry(chunk).cast(wide) for chunk in chunks])


def _without_null_entry(coded: pa.DictionaryArray) -> pa.DictionaryArray:
    """Arrow cannot join dictionaries that hold a null."""
    return coded.dictionary_decode().dictionary_encode() if coded.dictionary.null_count else coded


class MemorySource(Source):
    """Converts a column only when it is first asked about."""

    in_memory = True

    def __init__(
        self,
        names: list[str],
        fetch: Callable[[str], Foreign],
        rows: int | None = None,
        index: Collection[str] = (),
    ) -> None:
        self._names, self._fetch, self.rows, self._index = names, fetch, rows, index
        self._stored: dict[str, Stored] = {}
        self._scalars: set[str] = set()
        self._prepared: Request | None = None
        self.schema = LazySchema(names, self._field)

    def column(self, name: str) -> Stored:
        if name not in self._stored:
            value = self._fetch(name)
            stored = self._stored[name] = as_stored(name, value)
            if len(stored) == 1 and is_scalar(value):
                self._scalars.add(name)
            if is_on_device(stored):
                if self.device not in (None, stored.device.id):
                    raise DataError(f"Column {name!r} is on another GPU than the other columns.")
                self.device = stored.device.id
        return self._stored[name]

    def _field(self, name: str) -> Field:
        return labelled(stored_field(self.column(name)), name, self._index)

    def prepare(self, request: Request) -> None:
        if request is self._prepared:
            return
        names = request.stored or (self._names[:1] if self.rows is None else [])
        lengths = {name: len(self.column(name)) for name in names}
        columns = {name: rows for name, rows in lengths.items() if name not in self._scalars}
        if len(set(columns.values())) > 1:
            shortest, *_, longest = sorted(columns, key=columns.__getitem__)
            raise DataError(
                f"Column {shortest!r} has {columns[shortest]:,} rows, "
                f"but {longest!r} has {columns[longest]:,}."
            )
        self.rows = next(iter(columns.values()), 1 if lengths else self.rows or 0)
        self._prepared = request

    def partitions(self, request: Request, first_row: int = 0) -> Iterator[Ready]:
        self.prepare(request)
        total, stored = self.rows or 0, {name: self.column(name) for name in request.stored}
        width = sum(self.schema[name].width or 1 for name in stored) or 1
        is_small = total * width <= SMALL_VALUES and total <= request.block_rows
        step = request.block_rows if is_small else self._block_rows(total, width, request)
        is_there = self.device is not None and total <= step  # One launch, and nothing to decode.
        for start in range(0, total, step):
            rows = min(step, total - start)
            pieces = {name: _piece(column, start, rows) for name, column in stored.items()}
            first = first_row + start
            yield Ready(request.block(rows, pieces, first, RowPlace(first)), is_small or is_there)

    def _block_rows(self, total: int, width: int, request: Request) -> int:
        """Blocks of one size, in a count that shares out evenly among the threads."""
        if self.device is not None:
            return max(request.block_rows, _DEVICE_VALUES // max(width, 8))
        # Array steps on a block are quickest in a cache, until many threads queue for the GIL.
        blocks = min(max(request.threads // 4, 1), 4) if request.is_iterated else 4
        longest = blocks * request.block_rows
        most = max(request.block_rows, min(_HOST_VALUES // width, longest))
        count = -(-total // most)
        # A share much shorter than a block would cost more in Python than it saves.
        shares = min(request.threads, max(2, 4 * total // request.block_rows))
        count += -count % shares if total * width >= SMALL_VALUES else 0
        return -(-total // count)


class _Columns(MemorySource):
    """Arrays that came separately, and are paired by position."""

    def __init__(self, columns: Mapping[Any, Foreign]) -> None:
        keys = {str(key): key for key in columns}
        self._row_labels: dict[str, Foreign] = {}

        def fetch(name: str) -> Foreign:
            value = columns[keys[name]]
            if type(value) is not np.ndarray and origin(value, "Series", "DataFrame") == "pandas":
                self._row_labels[name] = value.index
            return value

        super().__init__(list(keys), fetch)

    def prepare(self, request: Request) -> None:
        super().prepare(request)
        names = [name for name in request.stored if name in self._row_labels]
        for first, second in pairwise(names):
            if not self._row_labels[first].equals(self._row_labels[second]):
                raise DataError(
                    f"{first!r} and {second!r} have different pandas indexes, so their rows may "
                    "not belong together. Align them, as pandas.DataFrame(...) does, or pass "
                    ".to_numpy() to pair them by position."
                )


def from_frame(
    names: list[str], fetch: Callable[[int], Foreign], rows: int, index: Collection[str] = ()
) -> MemorySource:
    positions = {name: position for position, name in enumerate(names)}

    def column(name: str) -> Foreign:
        if len(positions) < len(names) and names.count(name) > 1:
            raise SchemaError(f"The data has {names.count(name)} columns named {name!r}.")
        return fetch(positions[name])

    return MemorySource(list(positions), column, rows, index)


def from_pandas(frame: Foreign) -> MemorySource:
    """A named index can be used by its name, as it could once saved to Parquet."""
    labels = list(frame.columns)
    names = [str(label) for label in labels]
    index = [name for name in frame.index.names if isinstance(name, str) and name not in names]

    def fetch(position: int) -> Foreign:
        if position < len(labels):
            return frame[labels[position]]
        return frame.index.get_level_values(index[position - len(labels)])

    return from_frame(names + index, fetch, len(frame), index)


def index_columns(schema: pa.Schema) -> tuple[str, ...]:
    """The columns in which pandas stored its index."""
    stored = (schema.pandas_metadata or {}).get("index_columns", ())
    return tuple(name for name in stored if isinstance(name, str))


def from_arrow(schema: pa.Schema, fetch: Callable[[int], Stored], rows: int) -> MemorySource:
    def column(position: int) -> Stored:
        return plain(fetch(position), schema.field(position))

    return from_frame(schema.names, column, rows, index_columns(schema))


def in_memory(data: Foreign) -> MemorySource | None:
    """The source for a mapping, a frame or a table; None for anything else."""
    if isinstance(data, dict | Mapping):
        return _Columns(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return from_arrow(data.schema, data.column, data.num_rows)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _Columns({name: data[name] for name in data.dtype.names})
    if (library := origin(data, "DataFrame")) == "pandas":
        return from_pandas(data)
    if library == "polars":
        return from_frame(data.columns, data.to_series, data.height)
    if origin(data, "Series") == "pandas":  # One row of a frame.
        return _Columns(data.to_dict())
    return None
