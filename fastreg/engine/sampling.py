"""Taking some of a block's rows to the host, as a table."""

from collections.abc import Sequence

import pyarrow as pa

from ..columns import Array, Labels, to_arrow
from ..design.rows import DEALT_FOLD, Rows
from ..formula.nodes import name


def taken(rows: Rows, positions: Array) -> pa.Table:
    """The block's columns at these positions, which are on the backend."""
    names = [column for column in rows.block.columns if column != DEALT_FOLD]
    return pa.table([_column(rows, column, positions) for column in names], names)


def _column(rows: Rows, label: str, positions: Array) -> pa.Array:
    to_host, (column, kind) = rows.backend.to_host, rows.key(name(label))
    missing = None if column.missing is None else to_host(column.missing[positions])
    if isinstance(column, Labels):
        codes = positions if column.codes is None else column.codes[positions]
        values = column.dictionary
        values = values.cast(pa.large_string()) if values.type == pa.string_view() else values
        return values.take(to_arrow(to_host(codes), missing))
    values = to_host(column.values[positions])
    if values.ndim == 2:
        return to_arrow(values)  # Only complete rows of an array are ever wanted.
    values = to_arrow(values, missing)
    return values.view(pa.time64("us") if pa.types.is_time32(kind) else kind)


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive").combine_chunks()
