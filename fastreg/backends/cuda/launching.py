"""Compiling kernels and launching them."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np

from fastreg_kernels import cuda as kernels
from fastreg_kernels.layout import KIND, STRIDE

from ...columns import Array, Numbers
from ..base import column_table

THREADS = 256
# Launch shapes depend on the data's shape alone, never on the card, so neither do the sums. This
# many blocks are whole rounds of an H100's 132 multiprocessors.
_MOST_BLOCKS = 1584
_TEAM, _TEAM_ROWS = 8, 4

_compiling = threading.Lock()


class Table(NamedTuple):
    on_device: Array
    on_host: Array
    kind: str
    """The variant of a kernel that reads these columns."""

    @classmethod
    def of(cls, columns: Sequence[Numbers]) -> "Table":
        table = column_table(columns, lambda array: array.data.ptr)
        kinds = set(table[1:, KIND].tolist())
        kind = kernels.KINDS[min(kinds.pop(), 2) if len(kinds) == 1 else 2]
        return cls(cupy.asarray(table), table, kind)

    @property
    def width(self) -> int:
        return len(self.on_host)

    @property
    def is_row_major(self) -> int:
        return int(self.width > 2 and self.on_host[self.width // 2, STRIDE] > 8)

    def teams(self, rows: int) -> tuple[int, int]:
        """For work along rows: how many threads share one, and the blocks to launch."""
        team = _TEAM if self.is_row_major and self.width > _TEAM else 1
        return team, blocks_for(rows * team, THREADS * _TEAM_ROWS)


@cache
def _kernel(device: int, name: str, *module: Any) -> Any:
    kernel = cupy.RawKernel(kernels.source(*module), name, options=kernels.OPTIONS)
    with _compiling:  # Threads that start together then find it in CuPy's cache.
        kernel.compile()
    return kernel


def launch(kernel: tuple[Any, ...], blocks: int, *args: Any, threads: int = THREADS) -> None:
    """`kernel` is its name, its module and any variant. CuPy passes an int as 64 bits."""
    if blocks:
        _kernel(cupy.cuda.runtime.getDevice(), *kernel)((blocks,), (threads,), args)


def blocks_for(threads: int, size: int = THREADS) -> int:
    return -(-threads // size)


def slices_for(rows: int, fewest_rows: int, blocks_each: int = 1) -> int:
    """Into how many slices to share the rows, so that the card is full."""
    return max(1, min(blocks_for(rows, fewest_rows), _MOST_BLOCKS // blocks_each))


def dense(array: Array | None, dtype: type = np.float64) -> Array:
    """A launch ignores strides and checks no types."""
    return None if array is None else cupy.ascontiguousarray(array, dtype)


def screen(table: Table, status: Array) -> None:
    """Flag the rows that hold NaN or infinity."""
    team, blocks = table.teams(len(status))
    args = (table.on_device, table.width, len(status), team, status)
    launch(("screen", "gram", table.kind), blocks, *args)
