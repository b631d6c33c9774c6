"""The CUDA backend."""

from contextlib import AbstractContextManager
from copy import copy
from functools import cache
from itertools import pairwise, starmap
from math import prod

import cupy
import numpy as np

from ... import tuning
from ...columns import Array, Block, Numbers
from .. import wide
from ..base import System, Tolerances
from ..solved import Solved
from . import graphs, programs, reading, solving, sparse, sums, windows
from .launching import blocks_for, dense, launch, resident
from .loading import loaded
from .transfer import gpu

_ROWS_FOR_EACH_IN_A_RANGE = 16
_TIMED_SIDE = 1024
# cudaErrorInsufficientDriver, which no driver at all also gives, and cudaErrorNoDevice.
_NO_DEVICE = (35, 100)


def probe() -> str | None:
    """Why there is no GPU to use, if there is none. Raises if there is one that does not work."""
    try:
        if not cupy.cuda.runtime.getDeviceCount():
            return "there is no GPU"
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status in _NO_DEVICE:
            return "there is no GPU, or no driver new enough for this CuPy"
        raise
    backend = Cuda(None)
    with backend.active():
        rows = backend.widen([Numbers(cupy.arange(3))], 3, cupy.zeros(2))
        if backend.to_host(rows @ rows.T).tolist() != [[3, 3], [3, 5]]:
            raise RuntimeError("a test product came out wrong")
    return None


def float64_rate() -> float:
    """The multiply-adds that the current card does in a second."""
    return _measured_rate(cupy.cuda.runtime.getDevice())


@cache
def _measured_rate(device: int) -> float:
    """Cards differ two hundredfold, and none of their properties says by how much."""
    matrix, marks = cupy.ones((_TIMED_SIDE, _TIMED_SIDE)), [cupy.cuda.Event() for _ in range(3)]
    for mark in marks:  # The first product only loads its kernel.
        matrix @ matrix
        mark.record()
    marks[-1].synchronize()
    milliseconds = min(starmap(cupy.cuda.get_elapsed_time, pairwise(marks)))
    return float(1e3 * _TIMED_SIDE**3 / milliseconds)


def describe() -> str:
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
    return f"{card['name'].decode()}, {card['totalGlobalMem'] / 1e9:.0f} GB"


class Cuda:
    name = "cuda"
    xp, graphs = cupy, graphs
    sizes, shares_host_memory = tuning.CUDA, False
    add_grams, cell_sums = staticmethod(sums.add_grams), staticmethod(sums.cell_sums)
    eliminate, inverse_root = staticmethod(solving.eliminate), staticmethod(solving.inverse_root)
    prepare, conclude = staticmethod(solving.prepare), staticmethod(solving.conclude)
    widen, error_sums = staticmethod(reading.widen), staticmethod(reading.error_sums)
    linear_predictor = staticmethod(reading.linear_predictor)
    squared_norms = staticmethod(reading.squared_norms)
    evaluate, add_totals, linearise = programs.evaluate, programs.add_totals, programs.linearise
    gradient, width_for_gradients = programs.gradient, programs.WIDTH_FOR_GRADIENTS
    fit_windows, add_gradients = staticmethod(windows.fit_windows), sparse.add_gradients
    sparse_predictor, add_sparse_products = sparse.sparse_predictor, None

    def __init__(self, device: int | None, threads: int = 1, memory: int | None = None) -> None:
        self._gpu = gpu(cupy.cuda.runtime.getDevice() if device is None else device)
        self.threads, self._bound = threads, memory
        self._gpu.measure()

    def with_threads(self, threads: int) -> "Cuda":
        other = copy(self)
        other.threads = threads
        return other

    def memory(self) -> int:
        return min(self._gpu.total_bytes, self._bound) if self._bound else self._gpu.total_bytes

    def active(self) -> AbstractContextManager[object]:
        return self._gpu.active()

    def loaded(self, block: Block) -> AbstractContextManager[Block]:
        return loaded(block, self._gpu)

    def finish(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def to_device(self, array: Array) -> Array:
        return cupy.asarray(array)

    def to_host(self, array: Array) -> Array:
        if isinstance(array, cupy.ndarray):
            return self._gpu.download(array, self.threads)
        return array

    def distinct(self, values: Array) -> tuple[Array, Array]:
        if values.dtype.kind == "i":
            low, high = cupy.stack([values.min(), values.max()]).tolist()
            if high - low < len(values) // _ROWS_FOR_EACH_IN_A_RANGE:  # It spares a sort.
                listed = (np.arange(high - low + 1) + low).astype(values.dtype, copy=False)
                return listed, values.astype(np.int64, copy=False) - low if low else values
        listed, places = cupy.unique(values, return_inverse=True)
        return self.to_host(listed), places

    def solve(self, system: System, tolerances: Tolerances) -> Solved:
        return wide.solve(self, system, tolerances, solving.unrefined)

    def piecewise(self, x: Array, breaks: Array, coef: Array) -> Array:
        out = cupy.empty((coef.shape[1], len(x)))
        pieces = (resident(breaks), len(breaks), resident(coef), *coef.shape[1:])
        launch(("piecewise", "piecewise"), blocks_for(len(x)), dense(x), len(x), *pieces, out)
        return out

    def merge(
        self, total: Array, part: Array, index: Array, origins: tuple[Array, Array, int] | None
    ) -> None:
        part, index, sizes = dense(part), dense(index, np.int64), (len(index), total.shape[2])
        launch(("add_cells", "algebra"), blocks_for(prod(sizes)), part, index, *sizes, total)
        if origins is not None:
            total_origin, part_origin, terms = origins
            width = part_origin.shape[1]
            args = (dense(part_origin), index, *sizes, width, terms, dense(total_origin), total)
            blocks = blocks_for(len(index) * width * (terms + 1))
            launch(("add_shifts", "algebra"), blocks, part, *args)

    def multiply_add(self, total: Array, left: Array, right: Array) -> None:
        batch, _, rows, columns = total.shape
        args = (dense(left), dense(right), batch, rows, left.shape[3], columns, total)
        launch(("multiply_add", "algebra"), blocks_for(batch * rows * columns), *args)
