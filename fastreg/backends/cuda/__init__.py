"""The CUDA backend."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from copy import copy
from math import isqrt, prod

import cupy
import cupyx
import numpy as np

from ... import tuning
from ...columns import Array, Block, Numbers
from .. import interim
from ..base import CellSums, WeightedColumns
from ..interim import Factored
from . import programs
from .grams import add_gram, widen
from .launching import THREADS, Table, blocks_for, dense, launch, screen, slices_for
from .loading import loaded
from .transfer import gpu

_ROWS_FOR_EACH_IN_A_RANGE = 16
_STRETCH_ROWS, _MOST_CARRIES = 256, 1 << 24
_SOLVE_SCRATCH, _MOST_SOLVERS = 1 << 25, 1 << 14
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


def describe() -> str:
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
    return f"{card['name'].decode()}, {card['totalGlobalMem'] / 1e9:.0f} GB"


class Cuda:
    name = "cuda"
    xp = cupy
    sizes, shares_host_memory = tuning.CUDA, False
    add_grams, solve, squared_norms = interim.add_grams, interim.solve, interim.squared_norms
    evaluate, add_totals, linearise = programs.evaluate, programs.add_totals, programs.linearise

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
            low, high = int(values.min()), int(values.max())
            if high - low < len(values) // _ROWS_FOR_EACH_IN_A_RANGE:  # It spares a sort.
                listed = (np.arange(high - low + 1) + low).astype(values.dtype, copy=False)
                return listed, values.astype(np.int64, copy=False) - low if low else values
        listed, places = cupy.unique(values, return_inverse=True)
        return self.to_host(listed), places

    def widen(self, columns: Sequence[Numbers], rows: int, origin: Array) -> Array:
        out = cupy.empty((len(origin), rows))
        widen(Table.of(columns), range(rows), None, origin, out)
        return out

    def gram(
        self, sample: WeightedColumns, origin: Array, terms: int, exact: bool, total: Array
    ) -> None:
        add_gram(sample, origin, terms, exact, total)

    def cell_sums(
        self, sample: WeightedColumns, target: CellSums, origins: Array | None = None
    ) -> None:
        cells, pairs, sums = target
        table, rows, count = Table.of(sample.columns), len(sample.status), len(pairs)
        module, tags = ("cells", table.kind), cupy.empty(rows, np.int64)
        screen(table, sample.status)
        args = (rows, sample.status, dense(cells, np.int64), tags)
        launch(("tag_rows", *module), blocks_for(rows), *args)
        if (tags[1:] < tags[:-1]).any():
            tags.sort()
        block = (table.on_device, table.width, rows)
        if origins is not None:
            launch(("set_origins", *module), blocks_for(rows), *block, tags, origins)
        # One thread adds up a stretch and one a cell's carries, so neither may be long.
        stretch = max(_STRETCH_ROWS, isqrt(rows) // 8, blocks_for(rows * count, _MOST_CARRIES))
        carries = cupy.empty((blocks_for(rows, stretch), 2, count))
        blocks, wanted = blocks_for(len(carries) * count), dense(cupy.asarray(pairs), np.int64)
        runs = (stretch, tags, dense(sample.weights), origins, wanted, count, sums, carries)
        launch(("sum_runs", *module), blocks, *block, *runs)
        launch(("add_carries", *module), blocks, rows, stretch, tags, count, carries, sums)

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

    def eliminate(self, grams: Array, noise: Array, targets: int) -> Factored:
        keys, terms = noise.shape
        each = 2 * (terms + targets) * (terms + 3)
        blocks = min(keys, _MOST_SOLVERS, max(1, _SOLVE_SCRATCH // each))
        solved, scratch = Factored.empty(keys, terms, targets, cupy), cupy.empty((blocks, each))
        args = (dense(grams), dense(noise), keys, grams.shape[2], terms, targets, scratch)
        threads = min(32 * blocks_for(terms + targets, 8), 1024)
        launch(("solve", "algebra"), blocks, *args, *solved, threads=threads)
        return solved

    def inverse_root(self, matrix: Array) -> Array | None:
        from cupyx.scipy.linalg import solve_triangular

        try:
            with cupyx.errstate(linalg="raise"):  # By default a failure goes unreported.
                factor = cupy.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return None
        # An identity is its own transpose, and in Fortran's order it is solved in place.
        return dense(
            solve_triangular(factor, cupy.eye(len(matrix)).T, lower=True, overwrite_b=True)
        )

    def linear_predictor(
        self, columns: Sequence[Numbers], rows: int, origins: Array, coef: Array, keys: Array | None
    ) -> Array:
        _, targets, width = coef.shape
        table, out = Table.of(columns), cupy.empty((targets, rows))
        team, blocks = table.teams(rows)
        shape = (table.on_device, width, rows, team, targets)
        args = (*shape, dense(keys, np.int64), dense(origins), dense(coef), out)
        launch(("linear_predictor", "predict", table.kind), blocks * targets, *args)
        return out

    def error_sums(self, rows: WeightedColumns, centre: float) -> Array:
        table, count = Table.of(rows.columns), len(rows.status)
        partials = cupy.empty((slices_for(count, 8 * THREADS), 5))
        args = (count, rows.status, dense(rows.weights), float(centre), partials)
        launch(("error_sums", "predict", table.kind), len(partials), table.on_device, *args)
        return self.to_host(partials).sum(axis=0)
