"""The kernels that work along rows: widening, screening, choosing an origin and predicting."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import cupy
import numpy as np

from fastreg_kernels.layout import ADDRESS, STRIDE

from ...columns import Array, Numbers
from ..base import WeightedColumns
from .launching import (
    MOST_BLOCKS,
    MULTIPROCESSORS,
    TEAM,
    THREADS,
    Table,
    blocks_for,
    dense,
    launch,
    slices_for,
)

_WIDEN_ROWS, _TRANSPOSED_ROWS = 32, 128


class Rows(NamedTuple):
    """`WeightedColumns`, as kernels take them."""

    table: Table
    length: int
    status: Array
    weights: Array | None

    @classmethod
    def of(cls, rows: WeightedColumns) -> "Rows":
        return cls(Table.of(rows.columns), len(rows.status), rows.status, dense(rows.weights))

    def screen(self, only_if: Array | None = None) -> None:
        """Flag the rows that hold NaN or infinity. `only_if` is a flag on the device."""
        table, (team, blocks) = self.table, self.table.teams(self.length)
        args = (table.on_device, table.width, self.length, team, self.status, only_if)
        launch(("screen", "rows", table.kind), blocks if table.width > 1 else 0, *args)

    def choose_origin(self, origin: Array, is_exact: bool) -> None:
        """Unless there is one already. For exact sums it screens the rows too."""
        table, (team, blocks) = self.table, self.table.teams(self.length)
        if not is_exact:  # Only a few rows are read, and a team reads them sooner.
            team, blocks = TEAM, min(blocks, MULTIPROCESSORS)
        blocks = min(blocks, MOST_BLOCKS)
        args = (self.length, team, self.status, int(is_exact), origin, cupy.zeros(2, np.uint64))
        launch(("choose_origin", "rows", table.kind), blocks, table.on_device, table.width, *args)

    @contextmanager
    def transposed(self, chosen: slice) -> Iterator["Rows"]:
        """Some rows, copied so that each one's values are together, as they are stored."""
        table, status = self.table, self.status[chosen]
        rows, width = len(status), table.width - 1
        copy, moved = cupy.empty((rows, width), np.int64), table.on_host.copy()
        args = (table.on_device, table.width, chosen.start, rows, copy)
        blocks = blocks_for(rows, _TRANSPOSED_ROWS)
        launch(("transpose", "rows", table.kind), blocks, *args, threads=_TRANSPOSED_ROWS)
        moved[1:, ADDRESS], moved[1:, STRIDE] = copy.data.ptr + 8 * np.arange(width), 8 * width
        weights = None if self.weights is None else self.weights[chosen]
        yield Rows(Table.upload(moved), rows, status, weights)


def widen(columns: Sequence[Numbers], rows: int, origin: Array) -> Array:
    table, out = Table.of(columns), cupy.empty((len(origin), rows))
    args = (table.on_device, table.width, rows, table.is_row_major, dense(origin), out)
    launch(("widen", "rows", table.kind), blocks_for(rows, _WIDEN_ROWS), *args)
    return out


def linear_predictor(
    columns: Sequence[Numbers], rows: int, origins: Array, coef: Array, keys: Array | None
) -> Array:
    _, targets, width = coef.shape
    table, out = Table.of(columns), cupy.empty((targets, rows))
    team, blocks = table.teams(rows)
    shape = (table.on_device, width, rows, team, targets)
    args = (*shape, dense(keys, np.int64), dense(origins), dense(coef), out)
    launch(("linear_predictor", "predict", table.kind), blocks * targets, *args)
    return out


def squared_norms(
    columns: Sequence[Numbers], rows: int, origins: Array, coef: Array, keys: Array | None
) -> Array:
    _, targets, width = coef.shape
    table, out = Table.of(columns), cupy.empty(rows)
    shape, rest = (table.on_device, width, rows), (dense(origins), dense(coef), out)
    if keys is None:
        launch(("squared_norms", "predict", table.kind), blocks_for(rows), *shape, targets, *rest)
    else:
        team, blocks = table.teams(rows)
        args = (*shape, team, targets, dense(keys, np.int64), *rest)
        launch(("keyed_norms", "predict", table.kind), blocks, *args)
    return out


def error_sums(rows: WeightedColumns, centre: float) -> Array:
    table, count, status, weights = Rows.of(rows)
    partials = cupy.empty((slices_for(count, 8 * THREADS), 5))
    args = (table.on_device, count, status, weights, float(centre), partials)
    launch(("error_sums", "predict", table.kind), len(partials), *args)
    return partials.get().sum(axis=0)
