"""The columns of a mapping, a table or a data frame, each by its library's quickest route."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ..columns import Stored
from ..errors import SchemaError
from .arrays import Foreign, library_of, numpy_view, require_polars
from .extensions import as_plain
from .memory import MemorySource

_POLARS_NUMBERS = frozenset(f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64))
_POLARS_NUMBERS |= {"Float32", "Float64"}


def in_memory(data: Foreign) -> MemorySource | None:
    """The source for a mapping, a frame or a table; None for anything else."""
    if type(data) is dict:
        return _from_mapping(data)
    if (library := library_of(data, "DataFrame")) == "pandas":
        return from_pandas(data)
    if library == "polars":
        return _from_polars(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return from_arrow(data.schema, data.column, data.num_rows)
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _from_mapping({name: data[name] for name in data.dtype.names})
    if library_of(data, "Series") == "pandas":  # One row of a frame.
        return _from_mapping(data.to_dict())
    return None


def _from_mapping(columns: Mapping[Foreign, Foreign]) -> MemorySource:
    return MemorySource({str(key): key for key in columns}, columns.__getitem__)


def _from_frame(
    names: Sequence[str], fetch: Callable[[int], Foreign], rows: int, index: tuple[str, ...] = ()
) -> MemorySource:
    positions = {name: position for position, name in enumerate(names)}
    if len(positions) < len(names):
        fetch = partial(_unless_repeated, names, fetch)
    return MemorySource(positions, fetch, rows, index)


def _unless_repeated(names: Sequence[str], fetch: Callable[[int], Foreign], at: int) -> Foreign:
    if (count := names.count(names[at])) > 1:
        raise SchemaError(f"The data has {count} columns named {names[at]!r}.")
    return fetch(at)


def from_pandas(frame: Foreign) -> MemorySource:
    """A named index can be used by its name, as it could once saved to Parquet."""
    names = list(map(str, frame.columns.tolist()))
    index = tuple([n for n in frame.index.names if isinstance(n, str) and n not in names])
    # The private route makes no Series, which would cost more than the rest of a small fit's input.
    column = getattr(frame, "_get_column_array", None) or (lambda at: frame.iloc[:, at])
    width = len(names)

    def fetch(at: int) -> Foreign:
        return column(at) if at < width else frame.index.get_level_values(index[at - width])

    return _from_frame([*names, *index], fetch if index else column, len(frame.index), index)


def _from_polars(frame: Foreign) -> MemorySource:
    require_polars()
    kinds = frame.dtypes

    def fetch(position: int) -> Foreign:
        series = frame.to_series(position)
        if type(kinds[position]).__name__ not in _POLARS_NUMBERS:
            return series
        try:
            return series.to_numpy(allow_copy=False)
        except RuntimeError:  # It has nulls, or is in several pieces.
            return series

    return _from_frame(frame.columns, fetch, frame.height)


def index_columns(schema: pa.Schema) -> tuple[str, ...]:
    """The columns in which pandas stored its index."""
    if (described := schema.pandas_metadata) is None:
        return ()
    return tuple(name for name in described.get("index_columns", ()) if isinstance(name, str))


def from_arrow(schema: pa.Schema, fetch: Callable[[int], Stored], rows: int) -> MemorySource:
    def column(position: int) -> Stored:
        values, field = fetch(position), schema.field(position)
        view = None if field.metadata else numpy_view(values)
        return as_plain(values, field) if view is None else view

    return _from_frame(schema.names, column, rows, index_columns(schema))
