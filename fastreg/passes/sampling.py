"""Taking some of a block's rows to the host, as a table."""

from collections.abc import Sequence

import pyarrow as pa

from ..columns import Array, Labels, rows_at, to_arrow
from ..design.frame import ModelFrame
from ..design.selection import DEALT_FOLD
from ..formula.nodes import name
from ..sparse import Sparse
from ..values import in_one_type


def taken(rows: ModelFrame, positions: Array) -> pa.Table:
    """The block's columns at these positions, which are on the backend."""
    names = [column for column in rows.block.columns if column != DEALT_FOLD]
    return pa.table([_column(rows, column, positions) for column in names], names)


def _column(rows: ModelFrame, label: str, positions: Array) -> pa.Array:
    to_host, (whole, kind) = rows.backend.to_host, rows.key(name(label))
    column = rows_at(whole, positions, to_host)
    missing = None if column.missing is None else to_host(column.missing)
    if isinstance(column, Labels):
        if column.codes is None:
            return column.dictionary
        return column.dictionary.take(to_arrow(to_host(column.codes), missing))
    if isinstance(matrix := column.values, Sparse):
        parts = (matrix.starts, matrix.columns, matrix.values)
        return to_arrow(Sparse(*map(to_host, parts), matrix.width))
    values = to_host(column.values)
    if values.ndim == 2:
        return to_arrow(values)  # Only complete rows of an array are ever wanted.
    return to_arrow(values, missing).view(kind)


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """Parts of the data may hold a column in different types."""
    names = tables[0].column_names
    return pa.table([_joined([t[name].combine_chunks() for t in tables]) for name in names], names)


def _joined(arrays: list[pa.Array]) -> pa.Array:
    if pa.types.is_fixed_size_list(kind := arrays[0].type):
        flat = _joined([array.flatten() for array in arrays])
        return pa.FixedSizeListArray.from_arrays(flat, kind.list_size)
    return pa.concat_arrays(in_one_type(arrays))
