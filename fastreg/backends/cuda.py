"""The CUDA backend: it sizes the launches, and hands wide products to cuBLAS."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from functools import cache
from itertools import pairwise, starmap
from math import isqrt, prod
from typing import Any, NamedTuple

import cupy
import cupyx
import numpy as np

from fastreg_kernels import cuda as kernels
from fastreg_kernels.layout import KIND, STRIDE

from ..columns import Array, Block, Numbers, as_column
from ..errors import DataError
from .base import Sample, Solved, column_table
from .transfer import gpu

# Launch shapes depend on the data's shape alone, never on the card, so neither do the sums.
_THREADS, _MOST_BLOCKS = 256, 1584
_NARROW_THREADS, _NARROW_ROWS = 128, 2048
_WIDEN_ROWS, _EXACT_PATCH, _EXACT_ROWS = 32, 16, 256
_WIDE_VALUES, _WIDE_ROWS, _PANEL_COLUMNS, _PANELS = 1 << 26, 1 << 16, 128, 8
_STRETCH_ROWS, _MOST_CARRIES = 256, 1 << 24
_SOLVE_SCRATCH = 1 << 25
# Besides its columns, a block needs about this much for each row: status, weights, codes, sorting.
_WORKING_BYTES_A_ROW = 96
# cudaErrorInsufficientDriver, which no driver at all also gives, and cudaErrorNoDevice.
_NO_DEVICE = (35, 100)

_compiling = threading.Lock()


class _Table(NamedTuple):
    on_device: Array
    on_host: Array

    @classmethod
    def of(cls, columns: Sequence[Numbers]) -> "_Table":
        table = column_table(columns, lambda array: int(array.data.ptr))
        return cls(cupy.asarray(table), table)


@cache
def _kernel(device: int, name: str, *module: Any) -> Any:
    kernel = cupy.RawKernel(kernels.source(*module), name, options=kernels.OPTIONS)
    with _compiling:  # Threads that start together then find it in CuPy's cache.
        kernel.compile()
    return kernel


def _launch(kernel: tuple[Any, ...], blocks: int, *args: Any, threads: int = _THREADS) -> None:
    """`kernel` is its name, its module and any variant. CuPy passes an int as 64 bits."""
    if blocks:
        _kernel(cupy.cuda.runtime.getDevice(), *kernel)((blocks,), (threads,), args)


def _blocks(threads: int, size: int = _THREADS) -> int:
    return -(-threads // size)


def _dense(array: Array | None, dtype: type = np.float64) -> Array:
    """A launch ignores strides and checks no types."""
    return None if array is None else cupy.ascontiguousarray(array, dtype)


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


def adopt(array: Any) -> Array:
    """A view that any stream may read at once."""
    try:
        with cupy.cuda.Device(int(array.__dlpack_device__()[1])) as device:
            # DLPack orders the producer's stream before ours, which the array interface may not.
            view = array if isinstance(array, cupy.ndarray) else cupy.from_dlpack(array)
            device.synchronize()
            if any(place % view.itemsize for place in (view.data.ptr, *view.strides)):
                raise BufferError("its values are not aligned in memory")
            if view.dtype.name == "bfloat16":
                view = view.astype(np.float32)
                device.synchronize()
    except (BufferError, ImportError, RuntimeError, TypeError, ValueError) as error:
        raise DataError(f"An array on the GPU cannot be read in place: {error}") from None
    return view


def _bytes_to_load(block: Block) -> int:
    """The columns that cross the bus, the widened tile and its copy, and the working arrays."""
    arrays = block.stored.values()
    crossing = sum(array.nbytes for array in arrays if not isinstance(array, cupy.ndarray))
    width = sum(getattr(column, "width", 1) for column in block.columns.values())
    width = width or sum(prod(getattr(array, "shape", ())[1:]) for array in arrays)
    tile = 8 * min(max(width * block.rows, crossing // 8), _WIDE_VALUES)
    return int(crossing + 2 * tile + _WORKING_BYTES_A_ROW * block.rows)


def _widen(
    table: _Table, rows: range, sample: Sample | None, origin: Array | None, out: Array | None
) -> None:
    """With no `out`, this only flags the sample's unusable rows."""
    width = len(table.on_host)
    is_row_major = int(width > 2 and table.on_host[width // 2, STRIDE] > 8)
    status, weights = (sample.status, _dense(sample.weights)) if sample else (None, None)
    args = (width, rows.start, len(rows), is_row_major, status, weights, _dense(origin), out)
    _launch(("widen", "gram"), _blocks(len(rows), _WIDEN_ROWS), table.on_device, *args)


def _add_partials(
    partials: Array, rows: range, squares: Array | None, terms: int, total: Array
) -> None:
    args = (*partials.shape, rows.start, rows.stop, squares, terms, total.shape[1], total)
    _launch(("add_partials", "gram"), _blocks(len(rows) * (terms + 1)), partials, *args)


def _narrow_gram(table: _Table, sample: Sample, origin: Array, terms: int, total: Array) -> None:
    width, rows, kinds = len(origin), len(sample.status), set(table.on_host[1:, KIND].tolist())
    groups, blocks = _blocks(width, 8), min(_blocks(rows, _NARROW_ROWS), _MOST_BLOCKS)
    reader = kernels.READERS[min(kinds.pop(), 2) if len(kinds) == 1 else 2]
    partials = cupy.empty((blocks, 1, 8 * groups, 8 * groups))
    args = (table.on_device, width, rows, sample.status, sample.weights, origin, partials)
    _launch(("narrow_gram", "narrow", groups, reader), blocks, *args, threads=_NARROW_THREADS)
    _add_partials(partials, range(width), None, terms, total)


def _wide_gram(table: _Table, sample: Sample, origin: Array, terms: int, total: Array) -> None:
    """Panels of the lower triangle by gemm, which unlike syrk is quick on tall matrices."""
    width, rows = len(origin), len(sample.status)
    # Round sizes keep the operands aligned, and leave none of cuBLAS's own tiles half empty.
    step = min(_WIDE_ROWS, _blocks(_WIDE_VALUES // width, _WIDEN_ROWS) * _WIDEN_ROWS)
    height = _PANEL_COLUMNS * max(terms // (_PANEL_COLUMNS * _PANELS), 1)
    edges = sorted({*range(0, terms + 1, height), width})
    room = cupy.empty(width * min(step, rows))
    for start in range(0, rows, step):
        count = min(step, rows - start)
        tile = room[: width * count].reshape(width, count)
        _widen(table, range(start, start + count), sample, origin, tile)
        squares = (tile[terms:] * tile[terms:]).sum(axis=1)
        for panel in starmap(range, pairwise(edges)):
            product = _dense(tile[panel.start : panel.stop] @ tile[: min(panel.stop, terms)].T)
            _add_partials(product[None, None], panel, squares, terms, total)


def _exact_gram(table: _Table, sample: Sample, origin: Array, terms: int, total: Array) -> None:
    width, rows = len(origin), len(sample.status)
    patches = _blocks(width, _EXACT_PATCH) ** 2
    slices = max(1, min(_blocks(rows, _EXACT_ROWS), _MOST_BLOCKS // patches))
    _widen(table, range(rows), sample, None, None)
    partials = cupy.empty((slices, 2, width, width))
    args = (width, terms, rows, slices, sample.status, sample.weights, origin, partials)
    _launch(("exact_gram", "gram"), slices * patches, table.on_device, *args)
    _add_partials(partials, range(width), None, terms, total)


class Cuda:
    name = "cuda"
    xp = cupy

    def __init__(self, device: int | None, threads: int = 1) -> None:
        self._gpu = gpu(cupy.cuda.runtime.getDevice() if device is None else device)
        self.threads = threads
        self._gpu.measure()

    def with_threads(self, threads: int) -> "Cuda":
        other = copy(self)
        other.threads = threads
        return other

    def memory(self) -> int:
        return self._gpu.total_bytes

    def active(self) -> AbstractContextManager[object]:
        return self._gpu.active()

    @contextmanager
    def loaded(self, block: Block) -> Iterator[Block]:
        with self._gpu.reserving(_bytes_to_load(block)), self.active():
            yield block if block.columns else block.with_columns(self._upload(block))

    def _upload(self, block: Block) -> dict[str, Any]:
        columns = {name: as_column(stored) for name, stored in block.stored.items()}
        places = [
            (column, part)
            for column in columns.values()
            for part in ("values" if isinstance(column, Numbers) else "codes", "missing")
            if isinstance(getattr(column, part), np.ndarray)
        ]
        if places:
            copies = self._gpu.lane.upload([getattr(*place) for place in places])
            for place, array in zip(places, copies, strict=True):
                setattr(*place, array)
        return columns

    def finish(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def to_device(self, array: Array) -> Array:
        return cupy.asarray(array)

    def to_host(self, array: Array) -> Array:
        return cupy.asnumpy(array)

    def widen(self, columns: Sequence[Numbers], rows: int, origin: Array) -> Array:
        out = cupy.empty((len(origin), rows))
        _widen(_Table.of(columns), range(rows), None, origin, out)
        return out

    def gram(self, sample: Sample, origin: Array, terms: int, exact: bool, total: Array) -> None:
        is_narrow = 1 < len(origin) <= 8 * kernels.MOST_GROUPS
        method = _exact_gram if exact else _narrow_gram if is_narrow else _wide_gram
        sample = sample._replace(weights=_dense(sample.weights))
        method(_Table.of(sample.columns), sample, _dense(origin), terms, total)

    def cell_sums(
        self, sample: Sample, cells: Array, pairs: Array, sums: Array, origins: Array | None = None
    ) -> None:
        table, rows, count = _Table.of(sample.columns), len(sample.status), len(pairs)
        _widen(table, range(rows), sample, None, None)
        cells = cupy.where(sample.status == 0, _dense(cells, np.int64), -1)
        order = _dense(cupy.argsort(cells, kind="stable"), np.int64)
        block, cells = (table.on_device, len(table.on_host), rows), cells.take(order)
        if origins is not None:
            _launch(("set_origins", "cells"), _blocks(rows), *block, order, cells, origins)
        # One thread adds up a stretch and one a cell's carries, so neither may be long.
        stretch = max(_STRETCH_ROWS, isqrt(rows) // 4, _blocks(rows * count, _MOST_CARRIES))
        carries = cupy.empty((_blocks(rows, stretch), 2, count))
        blocks, wanted = _blocks(len(carries) * count), _dense(cupy.asarray(pairs), np.int64)
        args = (stretch, order, cells, _dense(sample.weights), origins, wanted, count)
        _launch(("sum_runs", "cells"), blocks, *block, *args, sums, carries)
        _launch(("add_carries", "cells"), blocks, rows, stretch, cells, count, carries, sums)

    def merge(
        self, total: Array, part: Array, index: Array, origins: tuple[Array, Array, int] | None
    ) -> None:
        part, index, sizes = _dense(part), _dense(index, np.int64), (len(index), total.shape[2])
        _launch(("add_cells", "algebra"), _blocks(prod(sizes)), part, index, *sizes, total)
        if origins is not None:
            total_origin, part_origin, terms = origins
            width = part_origin.shape[1]
            args = (_dense(part_origin), index, *sizes, width, terms, _dense(total_origin), total)
            blocks = _blocks(len(index) * width * (terms + 1))
            _launch(("add_shifts", "algebra"), blocks, part, *args)

    def multiply_add(self, total: Array, left: Array, right: Array) -> None:
        batch, _, rows, columns = total.shape
        args = (_dense(left), _dense(right), batch, rows, left.shape[3], columns, total)
        _launch(("multiply_add", "algebra"), _blocks(batch * rows * columns), *args)

    def solve(self, grams: Array, noise: Array, targets: int) -> Solved:
        keys, terms = noise.shape
        each = 2 * (terms + 2) * (terms + 1)
        blocks = min(keys, 4 * _MOST_BLOCKS, max(1, _SOLVE_SCRATCH // each))
        solved, scratch = Solved.empty(keys, terms, targets, cupy), cupy.empty((blocks, each))
        args = (_dense(grams), _dense(noise), keys, grams.shape[2], terms, targets, scratch)
        threads = min(32 * _blocks(terms + 1, 32), _THREADS)
        _launch(("solve", "algebra"), blocks, *args, *solved, threads=threads)
        return solved

    def inverse_root(self, matrix: Array) -> Array | None:
        from cupyx.scipy.linalg import solve_triangular

        try:
            with cupyx.errstate(linalg="raise"):  # By default a failure goes unreported.
                factor = cupy.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return None
        # An identity is its own transpose, and in Fortran's order it is solved in place.
        return _dense(
            solve_triangular(factor, cupy.eye(len(matrix)).T, lower=True, overwrite_b=True)
        )

    def linear_predictor(
        self, columns: Sequence[Numbers], rows: int, origins: Array, coef: Array, keys: Array | None
    ) -> Array:
        _, targets, width = coef.shape
        table, out = _Table.of(columns).on_device, cupy.empty((targets, rows))
        args = (width, rows, targets, _dense(keys, np.int64), _dense(origins), _dense(coef), out)
        _launch(("linear_predictor", "predict"), _blocks(targets * rows), table, *args)
        return out

    def error_sums(self, sample: Sample, centre: float) -> Array:
        table, rows = _Table.of(sample.columns).on_device, len(sample.status)
        partials = cupy.empty((min(_blocks(rows, 8 * _THREADS), _MOST_BLOCKS), 5))
        args = (rows, sample.status, _dense(sample.weights), float(centre), partials)
        _launch(("error_sums", "predict"), len(partials), table, *args)
        return self.to_host(partials).sum(axis=0)
