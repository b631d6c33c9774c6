"""Data that is already in memory: mappings of arrays, and data frames."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import RowPlace, to_arrow
from ..errors import DataError, SchemaError
from ..schema import Field, LazySchema, field_of, is_row_label
from .base import SMALL_VALUES, Ready, Request, Source

_DLPACK_CUDA = (2, 13)  # Device memory, and managed memory.
# Nothing is decoded, so blocks may be longer than a file's, which spreads their fixed cost.
_HOST_VALUES, _DEVICE_VALUES = 1 << 22, 1 << 30


def as_stored(name: str, value: Any) -> Any:
    """A NumPy, CuPy or Arrow array. Arrays of numbers are not copied."""
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return value
    if type(value).__module__.startswith("pandas") and getattr(value, "ndim", 0):
        native = value.ndim == 2 or (isinstance(value.dtype, np.dtype) and value.dtype.kind != "O")
        return _from_numpy(name, value.to_numpy()) if native else _from_objects(name, value)
    if hasattr(value, "__arrow_c_stream__"):
        return pa.chunked_array(value)
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack_device__"):
        value = value.detach() if getattr(value, "requires_grad", False) else value
        if value.__dlpack_device__()[0] not in _DLPACK_CUDA:
            return _from_numpy(name, np.from_dlpack(value))
        from ..backends import adopt

        return _checked(name, adopt(value))
    if isinstance(value, list | tuple) and any(v is None or isinstance(v, str) for v in value):
        return _from_objects(name, value)
    try:
        return _from_numpy(name, value if np.ma.isMaskedArray(value) else np.asarray(value))
    except ValueError as error:
        raise SchemaError(f"Column {name!r} is not an array: {error}") from None


def _from_numpy(name: str, array: Any) -> Any:
    if array.dtype.kind in "OUST":
        if array.ndim == 2:
            try:
                return array.astype(np.float64)
            except (TypeError, ValueError):
                raise SchemaError(
                    f"{name!r} has several columns, so it must hold numbers."
                ) from None
        return _from_objects(
            name, np.atleast_1d(array.astype(object) if array.dtype.kind == "T" else array)
        )
    if array.dtype.kind in "mM" and array.ndim < 2:
        unit = np.datetime_data(array.dtype)[0]
        return (
            np.atleast_1d(array)
            if unit in ("s", "ms", "us", "ns")
            else to_arrow(np.atleast_1d(array))
        )
    return _checked(name, array)


def _checked(name: str, array: Any) -> Any:
    if array.dtype.kind not in "fiub" or array.ndim > 2:
        raise SchemaError(
            f"Column {name!r} is a {array.ndim}-D array of {array.dtype}, which cannot be used."
        )
    return array if array.ndim else array.reshape(1)


def _from_objects(name: str, values: Any) -> Any:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise SchemaError(f"Column {name!r} mixes kinds of value: {error}") from None


@cache
def _numpy_field(dtype: np.dtype[Any], width: int | None) -> Field:
    kind = pa.float64() if dtype.itemsize > 8 else pa.from_numpy_dtype(dtype.newbyteorder("="))
    return field_of(kind) if width is None else Field(kind, "number", width)


def stored_field(stored: Any) -> Field:
    if not isinstance(stored, pa.Array | pa.ChunkedArray):
        return _numpy_field(stored.dtype, stored.shape[1] if stored.ndim == 2 else None)
    field = field_of(stored.type)
    if pa.types.is_dictionary(stored.type) and stored.type.ordered:
        chunks = stored.chunks if isinstance(stored, pa.ChunkedArray) else [stored]
        levels = (level for chunk in chunks for level in chunk.dictionary.to_pylist())
        return replace(field, order=tuple(dict.fromkeys(levels)))
    return field


def _piece(stored: Any, start: int, rows: int) -> Any:
    if len(stored) == 1 < start + rows:  # One value stands for every row.
        if isinstance(stored, pa.Array | pa.ChunkedArray):
            return _piece(stored.take(to_arrow(np.zeros(rows, np.int32))), 0, rows)
        return stored.repeat(rows, axis=0)
    piece = stored[start : start + rows]
    if isinstance(piece, pa.ChunkedArray):
        return piece.chunk(0) if piece.num_chunks == 1 else piece.combine_chunks()
    return piece


class MemorySource(Source):
    """Converts a column only when it is first asked about."""

    in_memory = True

    def __init__(
        self,
        names: list[str],
        fetch: Callable[[str], Any],
        rows: int | None = None,
        labels: tuple[str, ...] = (),
    ) -> None:
        self._names, self._fetch, self.rows, self._labels = names, fetch, rows, labels
        self._stored: dict[str, Any] = {}
        self._scalars: set[str] = set()
        self.schema = LazySchema(names, self._field)

    def _column(self, name: str) -> Any:
        if name not in self._stored:
            value = self._fetch(name)
            stored = self._stored[name] = as_stored(name, value)
            if len(stored) == 1 and (
                isinstance(value, str | bytes)
                or not hasattr(value, "__len__")
                or getattr(value, "ndim", 1) == 0
            ):
                self._scalars.add(name)
            if hasattr(stored, "__cuda_array_interface__"):
                if self.device not in (None, stored.device.id):
                    raise DataError(f"Column {name!r} is on another GPU than the other columns.")
                self.device = stored.device.id
        return self._stored[name]

    def _field(self, name: str) -> Field:
        field = stored_field(self._column(name))
        return (
            replace(field, role="row label")
            if is_row_label(name) or name in self._labels
            else field
        )

    def prepare(self, request: Request) -> None:
        names = request.stored or self._names[: self.rows is None]
        lengths = {name: len(self._column(name)) for name in names}
        columns = {name: rows for name, rows in lengths.items() if name not in self._scalars}
        if len(set(columns.values())) > 1:
            shortest, longest = (
                min(columns, key=columns.__getitem__),
                max(columns, key=columns.__getitem__),
            )
            raise DataError(
                f"Column {shortest!r} has {columns[shortest]:,} rows, "
                f"but {longest!r} has {columns[longest]:,}."
            )
        self.rows = next(iter(columns.values()), 1 if lengths else self.rows or 0)

    def partitions(self, request: Request, first_row: int = 0) -> Iterator[Ready]:
        self.prepare(request)
        total, stored = self.rows or 0, {name: self._stored[name] for name in request.stored}
        width = sum(self.schema[name].width or 1 for name in stored) or 1
        is_small = total * width <= SMALL_VALUES and total <= request.block_rows
        step = request.block_rows if is_small else self._block_rows(total, width, request)
        for start in range(0, total, step):
            rows = min(step, total - start)
            pieces = {name: _piece(column, start, rows) for name, column in stored.items()}
            first = first_row + start
            yield Ready(request.block(rows, pieces, first, RowPlace(first)), is_small)

    def _block_rows(self, total: int, width: int, request: Request) -> int:
        """Blocks of one size, in a count that shares out evenly among the threads."""
        if self.device is not None:
            return max(request.block_rows, _DEVICE_VALUES // max(width, 8))
        most = max(request.block_rows, min(_HOST_VALUES // width, 4 * request.block_rows))
        count = -(-total // most)
        count += -count % request.threads if total * width >= SMALL_VALUES else 0
        return -(-total // count)


def from_mapping(columns: Mapping[Any, Any]) -> MemorySource:
    keys = {str(key): key for key in columns}
    return MemorySource(list(keys), lambda name: columns[keys[name]])


def from_frame(
    names: list[str], fetch: Callable[[int], Any], rows: int, labels: tuple[str, ...] = ()
) -> MemorySource:
    positions = {name: position for position, name in enumerate(names)}

    def column(name: str) -> Any:
        if len(positions) < len(names) and names.count(name) > 1:
            raise SchemaError(f"The data has {names.count(name)} columns named {name!r}.")
        return fetch(positions[name])

    return MemorySource(list(positions), column, rows, labels)


def index_columns(schema: pa.Schema) -> tuple[str, ...]:
    """The columns in which pandas stored its index."""
    stored = (schema.pandas_metadata or {}).get("index_columns", ())
    return tuple(name for name in stored if isinstance(name, str))


def in_memory(data: Any) -> MemorySource | None:
    """The source for a mapping, a frame or a table; None for anything else."""
    if isinstance(data, Mapping):
        return from_mapping(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return from_frame(data.schema.names, data.column, data.num_rows, index_columns(data.schema))
    if isinstance(data, np.ndarray) and data.dtype.names:
        return from_mapping({name: data[name] for name in data.dtype.names})
    libraries = {
        kind.__module__.partition(".")[0]
        for kind in type(data).__mro__
        if kind.__name__ == "DataFrame"
    }
    if "pandas" in libraries:
        labels = list(data.columns)
        return from_frame([str(label) for label in labels], lambda i: data[labels[i]], len(data))
    if "polars" in libraries:
        return from_frame(data.columns, data.to_series, data.height)
    return None
