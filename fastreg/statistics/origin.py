"""Choosing the point about which sums of products are taken."""

from collections.abc import Sequence

import numpy as np

from ..backends import Backend, WeightedColumns
from ..columns import Array, Numbers

_ROWS = 31
_MOST_VALUES = 1 << 20


def rows_of(columns: Sequence[Numbers], rows: slice | Array) -> list[Numbers]:
    return [Numbers(column.values[rows], None, column.ticks) for column in columns]


def _first_usable(sample: WeightedColumns, width: int, backend: Backend) -> Array:
    """Some of the first usable rows, on the host, by column. There may be none."""
    start, count, zeros = 0, _ROWS, backend.xp.zeros(width)
    while True:
        window = slice(start, start + count)
        status = backend.to_host(sample.status[window])
        columns = rows_of(sample.columns, window) if start else sample.columns
        values = backend.to_host(backend.widen(columns, len(status), zeros))
        if np.count_nonzero(status) or not np.isfinite(values).all():
            values = values[:, np.isfinite(values).all(axis=0) & (status == 0)]
        start, count = start + count, max(_ROWS, min(16 * count, _MOST_VALUES // width))
        if values.size or start >= len(sample.status):
            return values[:, :_ROWS]


def choose_origin(sample: WeightedColumns, exact: bool, backend: Backend) -> Array:
    """The medians of the first usable rows, after a 1; all zeros if no row is usable.

    A median is one of the values, so a constant column becomes exactly zero.
    """
    width = 1 + sum(column.width for column in sample.columns)
    values = np.sort(_first_usable(sample, width, backend), axis=1)
    if not values.size:
        return backend.xp.zeros(width)
    median = values[:, values.shape[1] // 2]
    if exact:
        # Double-double has digits to spare, and a shift that rounds would double its work.
        with np.errstate(over="ignore"):
            median = median * (values[:, -1] - values[:, 0] <= abs(median) / 4)
    return backend.to_device(median)
