"""Compiling kernels and launching them."""

import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import cupy
import numpy as np

from fastreg_kernels import cuda as kernels
from fastreg_kernels.layout import KIND, STRIDE

from ...columns import Array, Numbers
from ..base import column_table

THREADS = 256
# Launch shapes depend on the data's shape alone, never on the card, so neither do the sums. They
# are chosen to be whole rounds of an H100's multiprocessors.
MULTIPROCESSORS = 132
MOST_BLOCKS = 12 * MULTIPROCESSORS
TEAM, _TEAM_ROWS = 8, 4
_STATIC_SHARED_BYTES = 12 << 10

_compiling = threading.Lock()
# In the default pool, a small array that is kept could stop a large free block from being released.
_kept = cupy.cuda.MemoryPool()


def resident(array: Array) -> Array:
    """A flat copy on the device, which must not be changed. It is uploaded once for each stream."""
    stream = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream().ptr
    return _uploaded(stream, array.dtype, array.tobytes())


@lru_cache(maxsize=256)
def _uploaded(stream: tuple[int, int], dtype: np.dtype[Any], content: bytes) -> Array:
    with cupy.cuda.using_allocator(_kept.malloc):
        return cupy.asarray(np.frombuffer(content, dtype))


class Table(NamedTuple):
    on_device: Array
    on_host: Array
    width: int
    kind: str
    """The variant of a kernel that reads these columns."""
    is_row_major: int

    @classmethod
    def of(cls, columns: Sequence[Numbers]) -> "Table":
        return cls.upload(column_table(columns, lambda array: array.data.ptr))

    @classmethod
    def upload(cls, table: Array) -> "Table":
        width, kinds = len(table), set(table[1:, KIND].tolist())
        kind = kernels.KINDS[min(kinds.pop(), 2) if len(kinds) == 1 else 2]
        is_row_major = int(width > 2 and table[width // 2, STRIDE] > 8)
        return cls(resident(table), table, width, kind, is_row_major)

    def teams(self, rows: int) -> tuple[int, int]:
        """For work along rows: how many threads share one, and the blocks to launch."""
        team = TEAM if self.is_row_major and self.width > TEAM // 2 else 1
        return team, blocks_for(rows * team, THREADS * _TEAM_ROWS)


def most_shared_bytes() -> int:
    """The dynamic shared memory that a block may have on the current card."""
    return _most_shared_bytes(cupy.cuda.runtime.getDevice())


@cache
def _most_shared_bytes(device: int) -> int:
    most = cupy.cuda.Device(device).attributes["MaxSharedMemoryPerBlockOptin"]
    return int(most - _STATIC_SHARED_BYTES)


@cache
def _kernel(device: int, shares: bool, name: str, *module: Any) -> Any:
    kernel = cupy.RawKernel(kernels.source(*module), name, options=kernels.OPTIONS)
    with _compiling:  # Threads that start together then find it in CuPy's cache.
        kernel.compile()
    if shares:
        kernel.max_dynamic_shared_size_bytes = _most_shared_bytes(device)
    return kernel


def launch(
    kernel: tuple[Any, ...], blocks: int, *args: Any, threads: int = THREADS, shared_bytes: int = 0
) -> None:
    """`kernel` is its name, its module and any variant. CuPy passes an int as 64 bits."""
    if blocks:
        compiled = _kernel(cupy.cuda.runtime.getDevice(), shared_bytes > 0, *kernel)
        compiled((blocks,), (threads,), args, shared_mem=shared_bytes)


def blocks_for(threads: int, size: int = THREADS) -> int:
    return -(-threads // size)


def slices_for(rows: int, fewest_rows: int) -> int:
    """Into how many slices to share the rows, so that the card is full."""
    return max(1, min(blocks_for(rows, fewest_rows), MOST_BLOCKS))


def dense(array: Array | None, dtype: type = np.float64) -> Array:
    """A launch ignores strides and checks no types."""
    return None if array is None else cupy.ascontiguousarray(array, dtype)
