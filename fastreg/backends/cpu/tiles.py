"""The sizes of tiles, and the forms in which kernels take their inputs."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fastreg_kernels.cpu.products import SIDE
from fastreg_kernels.cpu.simd import LANES

from ...columns import Array, Numbers
from ..base import WeightedColumns, column_table

# Kernels take an empty array for None, which would need another compile.
NO_CODES, NO_WEIGHTS, NO_NUMBERS = np.empty(0, np.int64), np.empty(0), np.empty((0, 0))
_PANEL_PATCHES = 24


def address(array: Array) -> int:
    return array.__array_interface__["data"][0]  # type: ignore[no-any-return]


def aligned(size: int) -> Array:
    """Zeros that start on a cache line."""
    padded = np.zeros(size + 8)
    skip = -address(padded) % 64 // 8
    return padded[skip : skip + size]


def pitch_for(rows: int, wanted: int) -> int:
    """The spare vector holds a column's norm, and keeps columns out of each other's cache sets."""
    return ((wanted if wanted < rows else rows or 1) + LANES - 1 & -LANES) + LANES


def tile_rows(width: int, terms: int) -> int:
    if terms > 128 or width <= 8:  # Long dot products repay the totals at the end of each.
        rows = 512
    else:
        rows = 256 if width <= 128 else 128 if width <= 512 else 64
    if LANES == 8:
        return rows
    return 128 if 8 < width <= 24 else rows * 3 // 4  # Narrower vectors come with less cache.


@lru_cache(maxsize=16)
def patches_for(width: int, terms: int) -> Array:
    """The patches of a packed Gram, down each column of a panel of rows that stays in the cache."""
    tops, pieces = np.arange(0, width, SIDE, dtype=np.int32), []
    for first in range(0, len(tops), _PANEL_PATCHES):
        grid = np.stack(np.meshgrid(tops[first:][:_PANEL_PATCHES], tops[tops < terms]), axis=-1)
        pieces.append(grid[grid[..., 1] <= grid[..., 0]])
    pieces.append(np.repeat(tops[tops >= terms, None], 2, axis=1))
    return np.concatenate(pieces)


def table_of(columns: Sequence[Numbers]) -> Array:
    return column_table(columns, address)


def as_codes(codes: Array | None) -> Array:
    return NO_CODES if codes is None else np.require(codes, np.int64, ["C", "A", "W"])


def weights_of(rows: WeightedColumns) -> Array:
    if rows.weights is None:
        return NO_WEIGHTS
    return np.require(rows.weights, np.float64, ["C", "A", "W"])
