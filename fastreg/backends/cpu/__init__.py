"""The CPU backend: it sizes the tiles, and hands memory and threads to the numba kernels."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from fastreg_kernels.cpu import algebra, gram, predict, tile
from fastreg_kernels.cpu.cells import ROUTE, ROWS_AHEAD, cell_sums
from fastreg_kernels.cpu.products import PATCH, SIDE
from fastreg_kernels.cpu.simd import LANES

from ... import machine, tuning
from ...columns import Array, Block, Numbers
from ...runs import on_host
from .. import interim
from ..base import CellSums, WeightedColumns, column_table
from ..wide import Factored
from . import programs

_NO_WEIGHTS = np.empty(0)
_NO_ORIGINS = np.empty((0, 0))
_PANEL_COLUMNS = 96
_CELLS_TO_SHARE = 64
_VALUES_IN_CACHE = 2048
_PATCHES_FOR_A_THREAD, _PRODUCTS_FOR_A_THREAD = 256, 1 << 20


def _address(array: Array) -> int:
    return int(array.ctypes.data)


def _aligned(size: int) -> Array:
    """Zeros that start on a cache line."""
    padded = np.zeros(size + 8)
    skip = -_address(padded) % 64 // 8
    return padded[skip : skip + size]


def _pitch(rows: int, wanted: int) -> int:
    """The spare vector holds a column's norm, and keeps columns out of each other's cache sets."""
    return min(wanted, -(-max(rows, 1) // LANES) * LANES) + LANES


def _tile_rows(width: int, terms: int) -> int:
    rows = 512 if width <= 8 else 256 if width <= 128 else 128 if width <= 512 else 64
    if terms > 128:  # Long dot products repay the totals at the end of each.
        rows = 512
    return rows if LANES == 8 else rows * 3 // 4  # Cores with narrower vectors have less cache.


@lru_cache(maxsize=16)
def _patches(width: int, terms: int) -> Array:
    """The patches of a packed Gram, by panels of columns that stay in the second-level cache."""
    tops = np.arange(0, width, SIDE, dtype=np.int32)
    pieces = []
    for first in range(0, terms, _PANEL_COLUMNS):
        lefts = np.arange(first, min(first + _PANEL_COLUMNS, terms), SIDE, dtype=np.int32)
        grid = np.stack(np.meshgrid(tops, lefts, indexing="ij"), axis=-1)
        pieces.append(grid[grid[..., 1] <= grid[..., 0]])
    pieces.append(np.repeat(tops[tops >= terms, None], 2, axis=1))
    return np.concatenate(pieces)


def _weights(sample: WeightedColumns) -> Array:
    if sample.weights is None:
        return _NO_WEIGHTS
    return np.require(sample.weights, np.float64, ["C", "A", "W"])


class Cpu:
    name = "cpu"
    xp: Any = np
    sizes = tuning.CPU
    add_grams, solve, squared_norms = interim.add_grams, interim.solve, interim.squared_norms
    evaluate, add_totals, linearise = programs.evaluate, programs.add_totals, programs.linearise

    def __init__(self, threads: int = 1, memory: int | None = None) -> None:
        self.threads, self._bound = threads, memory

    def with_threads(self, threads: int) -> "Cpu":
        return Cpu(threads, self._bound)

    def memory(self) -> int:
        return min(machine.memory(), self._bound) if self._bound else machine.memory()

    def active(self) -> AbstractContextManager[object]:
        return nullcontext()

    def loaded(self, block: Block) -> AbstractContextManager[Block]:
        return nullcontext(block if block.columns else block.with_columns(on_host(block)))

    def finish(self) -> None:
        """Kernels return only when they are done."""

    def to_device(self, array: Array) -> Array:
        return array

    def to_host(self, array: Array) -> Array:
        return array

    def distinct(self, values: Array) -> None:
        """They are on the host."""

    def widen(self, columns: Sequence[Numbers], rows: int, origin: Array) -> Array:
        table, pitch = column_table(columns, _address), _pitch(rows, 1 << 60)
        out = np.empty(len(table) * pitch)
        tile.widen(table, rows, origin, out, pitch)
        return out.reshape(-1, pitch)[:, :rows]

    def gram(
        self, sample: WeightedColumns, origin: Array, terms: int, exact: bool, total: Array
    ) -> None:
        table, weights = column_table(sample.columns, _address), _weights(sample)
        width, pitch = len(table), _pitch(len(sample.status), _tile_rows(len(table), terms))
        size = -(-width // SIDE) * SIDE * pitch

        def run(patches: Array) -> None:
            inputs = (table, sample.status, weights, origin, terms, patches)
            if exact:
                tiles, sums = _aligned(4 * size), _aligned(2 * PATCH * len(patches))
                zeros, scratch = np.zeros(width), np.empty(2 * PATCH)
                gram.exact_gram(*inputs, tiles, pitch, sums, zeros, scratch, total)
            else:
                sums, streams = _aligned(PATCH * len(patches)), np.empty((width, 2), np.int64)
                gram.rounded_gram(*inputs, _aligned(size), pitch, sums, streams, total)

        patches = _patches(width, terms)
        shares = min(self.threads, len(patches) // _PATCHES_FOR_A_THREAD)
        machine.in_parallel(
            run, np.array_split(patches, shares) if shares > 1 else [patches], shares
        )

    def cell_sums(
        self, sample: WeightedColumns, target: CellSums, origins: Array | None = None
    ) -> None:
        cells, pairs, sums = target
        table, weights = column_table(sample.columns, _address), _weights(sample)
        rows = len(sample.status)
        # Each share reads every row, and only the adding is divided.
        shares = min(self.threads, max(2, rows * len(pairs) // _PRODUCTS_FOR_A_THREAD))
        shares = shares if len(sums) >= _CELLS_TO_SHARE and rows >= 1 << 14 else 1
        span = -(-len(table) // LANES) * LANES
        pitch = _pitch(rows, 256 if span <= 64 else 64)

        def run(share: int) -> None:
            cell_sums(
                table,
                sample.status,
                weights,
                cells,
                pairs,
                _NO_ORIGINS if origins is None else origins,
                (share, shares),
                _aligned(2 * span * pitch),
                pitch,
                _aligned(4 * span * pitch),
                np.zeros((2, span + LANES)),
                np.empty(2 * (len(pairs) // LANES) * ROUTE, np.int64),
                np.empty((span, 2), np.int64),
                np.zeros((2, pitch + ROWS_AHEAD), np.int64),
                sums.reshape(-1),
            )

        machine.in_parallel(run, range(shares), shares)

    def merge(
        self, total: Array, part: Array, index: Array, origins: tuple[Array, Array, int] | None
    ) -> None:
        total_origin, part_origin, terms = origins or (_NO_ORIGINS, _NO_ORIGINS, 0)
        work = np.zeros((4, part_origin.shape[1]))
        algebra.merge(total, total_origin, part, part_origin, index, terms, work)

    def multiply_add(self, total: Array, left: Array, right: Array) -> None:
        algebra.multiply_add(total, np.ascontiguousarray(left), np.ascontiguousarray(right))

    def eliminate(self, grams: Array, noise: Array, targets: int) -> Factored:
        keys, terms = noise.shape
        high, low = np.empty((2, terms + 1, (terms + LANES) & -LANES))
        solved = Factored.empty(keys, terms, targets, np)
        algebra.solve(grams, noise, high, low, np.empty((2, terms)), *solved)
        return solved

    def inverse_root(self, matrix: Array) -> Array | None:
        from scipy.linalg import lapack

        # LAPACK sees the transpose, so its upper triangle is our lower one.
        factor, failed = lapack.dpotrf(matrix.T, lower=False, overwrite_a=True)
        return None if failed else lapack.dtrtri(factor, lower=False, overwrite_c=True)[0].T

    def linear_predictor(
        self, columns: Sequence[Numbers], rows: int, origins: Array, coef: Array, keys: Array | None
    ) -> Array:
        table = column_table(columns, _address)
        pitch = _pitch(rows, max(32, _VALUES_IN_CACHE // len(table) & -LANES))
        out = np.empty((coef.shape[1], rows + LANES))
        if keys is None:
            work, streams = _aligned(len(table) * pitch), np.empty((len(table), 2), np.int64)
            predict.linear_predictor(table, rows, origins[0], coef[0], work, pitch, streams, out)
        else:
            work, zeros = _aligned(2 * len(table) * pitch), np.zeros(len(table))
            predict.keyed_predictor(table, keys, origins, coef, work, pitch, zeros, out)
        return out[:, :rows]

    def error_sums(self, rows: WeightedColumns, centre: float) -> Array:
        table, pitch = column_table(rows.columns, _address), _pitch(len(rows.status), 512)
        tiles, sums = _aligned(6 * pitch), np.zeros(5)
        weights = _weights(rows)
        predict.error_sums(table, rows.status, weights, centre, tiles, pitch, np.zeros(3), sums)
        return sums
