"""Putting rows in order of their cells, with no wait."""

from typing import NamedTuple

import cupy
import numpy as np

from ...columns import Array
from .launching import blocks_for, dense, launch

_TILE_ROWS, _MOST_BITS = 4096, 8


class Runs(NamedTuple):
    """As in common.cuh, and in the order in which kernels take them."""

    tags: Array | None
    bounds: Array | None
    cells: int
    rows: int
    stretch: int

    @classmethod
    def of(cls, codes: Array | None, status: Array, cells: int, stretch: int) -> "Runs":
        """Of the rows that are in use. With no codes, all the rows are one run as they stand."""
        rows = len(status)
        if codes is None:
            return cls(None, None, 0, rows, stretch)
        tags = _sorted(dense(codes, np.int64), status, cells)
        bounds = cupy.empty(cells + 1, np.int64)
        launch(("find_bounds", "sorting"), blocks_for(cells + 1), tags, cells, rows, bounds)
        return cls(tags, bounds, cells, rows, stretch)

    @property
    def pieces(self) -> int:
        return blocks_for(self.rows, self.stretch)


def _sorted(codes: Array, status: Array, cells: int) -> Array:
    rows, tiles, needed = len(status), blocks_for(len(status), _TILE_ROWS), (cells | 1).bit_length()
    bits, tags = blocks_for(needed, blocks_for(needed, _MOST_BITS)), None
    for shift in range(0, needed, bits):
        counts, moved = cupy.empty(tiles << bits, np.int64), cupy.empty(rows, np.int64)
        args = (tags, codes, status, cells, rows, shift, bits)
        launch(("count_digits", "sorting"), tiles, *args, counts)
        launch(("move_tags", "sorting"), tiles, *args, counts.cumsum(), tags := moved)
    return tags
