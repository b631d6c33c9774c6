"""Taking some of a block's rows to the host, as a table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..backends import host
from ..columns import Array, Block, Labels, rows_at, to_arrow
from ..design.frame import ModelFrame
from ..design.selection import DEALT_FOLD, Selection, resolved
from ..formula.nodes import name
from ..schema import field_of
from ..sparse import Sparse
from ..values import in_one_type


def taken(rows: ModelFrame, positions: Array) -> pa.Table:
    """The block's columns and groups at these positions, which are on the backend."""
    names = [column for column in rows.block.columns if column != DEALT_FOLD]
    names += [column for column in rows.selection.by if column not in names]
    return pa.table([column_at(rows, column, positions) for column in names], names)


def column_at(rows: ModelFrame, label: str, positions: Array) -> pa.Array:
    to_host, (whole, kind) = rows.backend.to_host, rows.key(name(label))
    column = rows_at(whole, positions, to_host)
    missing = None if column.missing is None else to_host(column.missing)
    if isinstance(column, Labels):
        if column.codes is None:
            return column.dictionary
        return column.dictionary.take(to_arrow(to_host(column.codes), missing))
    if isinstance(matrix := column.values, Sparse):
        starts, columns, entries = map(to_host, (matrix.starts, matrix.columns, matrix.values))
        return to_arrow(Sparse(starts, columns, entries, matrix.width))
    values = to_host(column.values)
    if values.ndim == 2:
        return to_arrow(values)  # Only complete rows of an array are ever wanted.
    return to_arrow(values, missing).view(kind)


def regrouped(keys: pa.Table, held: Selection, by: tuple[str, ...]) -> tuple[pa.Table, Selection]:
    """Keys by some of their columns, or by expressions in them."""
    computed = {each.name for each in held.computed}
    schema = {c.name: field_of(c.type) for c in keys.schema if c.name not in computed}
    selection = resolved(replace(held, by=by, weights=None, freq=None), schema, {})
    stored = {column: keys[column].combine_chunks() for column in keys.column_names}
    with host().loaded(Block(len(keys), stored, 0, str)) as block:
        rows = ModelFrame(block, Selection(computed=selection.computed), host())
        columns = [stored.get(c) or column_at(rows, c, np.arange(len(keys))) for c in by]
    return pa.table(columns, list(by)), replace(held, by=by, computed=selection.computed)


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """Parts of the data may hold a column in different types."""
    names = tables[0].column_names
    return pa.table([_joined([t[name].combine_chunks() for t in tables]) for name in names], names)


def _joined(arrays: list[pa.Array]) -> pa.Array:
    if pa.types.is_fixed_size_list(kind := arrays[0].type):
        flat = _joined([array.flatten() for array in arrays])
        return pa.FixedSizeListArray.from_arrays(flat, kind.list_size)
    return pa.concat_arrays(in_one_type(arrays))
