"""The CUDA backend: it sizes the launches, and hands wide products to cuBLAS."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from functools import cache
from typing import Any

import cupy
import cupyx
import numpy as np

from fastreg_kernels import cuda as kernels
from fastreg_kernels.layout import KIND, STRIDE

from ..columns import Array, Block, Numbers, as_column
from .base import Sample, Solved, column_table
from .transfer import gpu

# Launch shapes depend on the data's shape alone, never on the card, so neither do the sums.
_THREADS, _MOST_BLOCKS = 256, 1584
_NARROW_THREADS, _NARROW_ROWS = 128, 2048
_WIDEN_ROWS, _EXACT_PATCH, _EXACT_ROWS = 32, 16, 256
_WIDE_VALUES, _WIDE_ROWS, _PANEL_COLUMNS, _MOST_PANELS = 1 << 26, 1 << 16, 128, 8
_STRETCH_ROWS, _MOST_CARRIES = 256, 1 << 24
_SOLVE_SCRATCH = 1 << 25
# Besides its columns, a block needs about this much for each row: status, weights, codes, sorting.
_WORKING_BYTES_A_ROW = 96
_NO_DEVICE = (
    35,
    100,
)  # cudaErrorInsufficientDriver, which no driver at all also gives; cudaErrorNoDevice.


@cache
def _kernel(device: int, name: str, *module: Any) -> Any:
    return cupy.RawKernel(kernels.source(*module), name, options=kernels.OPTIONS)


def _address(array: Array) -> int:
    return int(array.data.ptr)


def _blocks(threads: int, size: int = _THREADS) -> int:
    return -(-threads // size)


def _dense(array: Array | None, dtype: type = np.float64) -> Array | None:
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
    # DLPack orders the producer's stream before ours, which the array interface may not.
    return array if isinstance(array, cupy.ndarray) else cupy.from_dlpack(array)


class Cuda:
    name = "cuda"
    xp = cupy

    def __init__(self, device: int | None, threads: int = 1) -> None:
        self._gpu = gpu(cupy.cuda.runtime.getDevice() if device is None else device)
        self.threads = threads
        if device is not None:  # The data may still be being written, on a stream of its owner's.
            self._gpu.device.synchronize()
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
        size = sum(a.nbytes for a in block.stored.values() if not isinstance(a, cupy.ndarray))
        with self._gpu.reserving(3 * size + _WORKING_BYTES_A_ROW * block.rows), self.active():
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
        self._gpu.lane.stream.synchronize()

    def to_device(self, array: Array) -> Array:
        return cupy.asarray(array)

    def to_host(self, array: Array) -> Array:
        return cupy.asnumpy(array)

    def _launch(
        self, kernel: tuple[Any, ...], blocks: int, *args: Any, threads: int = _THREADS
    ) -> None:
        if blocks:
            _kernel(self._gpu.device.id, *kernel)((blocks,), (threads,), args)

    def _table(self, columns: Sequence[Numbers]) -> tuple[Array, Array]:
        """On the device, and on the host."""
        table = column_table(columns, _address)
        return cupy.asarray(table), table

    def _widen(
        self,
        tables: tuple[Array, Array],
        rows: range,
        sample: Sample | None,
        origin: Array | None,
        out: Array | None,
    ) -> None:
        table, known = tables
        is_row_major = int(len(known) > 2 and known[len(known) // 2, STRIDE] > 8)
        status, weights = (sample.status, _dense(sample.weights)) if sample else (None, None)
        args = (
            table,
            len(known),
            rows.start,
            len(rows),
            is_row_major,
            status,
            weights,
            _dense(origin),
            out,
        )
        self._launch(("widen", "gram"), _blocks(len(rows), _WIDEN_ROWS), *args)

    def widen(self, columns: Sequence[Numbers], rows: int, origin: Array) -> Array:
        out = cupy.empty((len(origin), rows))
        self._widen(self._table(columns), range(rows), None, origin, out)
        return out

    def gram(self, sample: Sample, origin: Array, terms: int, exact: bool, total: Array) -> None:
        sample, tables = (
            sample._replace(weights=_dense(sample.weights)),
            self._table(sample.columns),
        )
        is_narrow = len(origin) <= 8 * kernels.MOST_GROUPS
        method = self._exact_gram if exact else self._narrow_gram if is_narrow else self._wide_gram
        method(tables, sample, _dense(origin), terms, total)

    def _add_partials(
        self, partials: Array, rows: range, squares: Array | None, terms: int, total: Array
    ) -> None:
        args = (
            partials,
            *partials.shape,
            rows.start,
            rows.stop,
            squares,
            terms,
            total.shape[1],
            total,
        )
        self._launch(("add_partials", "gram"), _blocks(len(rows) * (terms + 1)), *args)

    def _narrow_gram(
        self, tables: tuple[Array, Array], sample: Sample, origin: Array, terms: int, total: Array
    ) -> None:
        width, rows, kinds = len(origin), len(sample.status), set(tables[1][1:, KIND].tolist())
        groups, blocks = _blocks(width, 8), min(_blocks(rows, _NARROW_ROWS), _MOST_BLOCKS)
        reader = kernels.READERS[min(kinds.pop(), 2) if len(kinds) == 1 else 2]
        partials = cupy.empty((blocks, 1, 8 * groups, 8 * groups))
        args = (tables[0], width, rows, sample.status, sample.weights, origin, partials)
        self._launch(
            ("narrow_gram", "narrow", groups, reader), blocks, *args, threads=_NARROW_THREADS
        )
        self._add_partials(partials, range(width), None, terms, total)

    def _wide_gram(
        self, tables: tuple[Array, Array], sample: Sample, origin: Array, terms: int, total: Array
    ) -> None:
        """Panels of the lower triangle by gemm, which unlike syrk is quick on tall matrices."""
        width, rows = len(origin), len(sample.status)
        step = min(_WIDE_ROWS, _WIDE_VALUES // width)
        height = _blocks(width, min(max(terms // _PANEL_COLUMNS, 1), _MOST_PANELS))
        for start in range(0, rows, step):
            tile = cupy.empty((width, min(step, rows - start)))
            self._widen(tables, range(start, start + tile.shape[1]), sample, origin, tile)
            squares = (tile[terms:] * tile[terms:]).sum(axis=1)
            for panel in (range(top, min(top + height, width)) for top in range(0, width, height)):
                product = _dense(tile[panel.start : panel.stop] @ tile[: min(panel.stop, terms)].T)
                self._add_partials(product[None, None], panel, squares, terms, total)  # type: ignore[index]

    def _exact_gram(
        self, tables: tuple[Array, Array], sample: Sample, origin: Array, terms: int, total: Array
    ) -> None:
        width, rows = len(origin), len(sample.status)
        patches = _blocks(width, _EXACT_PATCH) ** 2
        slices = max(1, min(_blocks(rows, _EXACT_ROWS), _MOST_BLOCKS // patches))
        self._widen(tables, range(rows), sample, None, None)
        partials = cupy.empty((slices, 2, width, width))
        args = (
            tables[0],
            width,
            terms,
            rows,
            slices,
            sample.status,
            sample.weights,
            origin,
            partials,
        )
        self._launch(("exact_gram", "gram"), slices * patches, *args)
        self._add_partials(partials, range(width), None, terms, total)

    def cell_sums(
        self, sample: Sample, cells: Array, pairs: Array, sums: Array, origins: Array | None = None
    ) -> None:
        tables, rows, count = self._table(sample.columns), len(sample.status), len(pairs)
        self._widen(tables, range(rows), sample, None, None)
        cells = cupy.where(sample.status == 0, cells, -1)
        order = _dense(cupy.argsort(cells), np.int64)
        sorted_rows = (order, _dense(cells.take(order), np.int64))
        block = (tables[0], len(tables[1]), rows)
        if origins is not None:
            self._launch(("set_origins", "cells"), _blocks(rows), *block, *sorted_rows, origins)
        stretch = max(_STRETCH_ROWS, _blocks(rows * count, _MOST_CARRIES))
        carries = cupy.empty((_blocks(rows, stretch), 2, count))
        blocks, wanted = _blocks(len(carries) * count), _dense(cupy.asarray(pairs), np.int64)
        args = (_dense(sample.weights), origins, wanted, count, sums, carries)
        self._launch(("sum_runs", "cells"), blocks, *block, stretch, *sorted_rows, *args)
        self._launch(
            ("add_carries", "cells"), blocks, rows, stretch, sorted_rows[1], count, carries, sums
        )

    def merge(
        self, total: Array, part: Array, index: Array, origins: tuple[Array, Array, int] | None
    ) -> None:
        part, index, sizes = _dense(part), _dense(index, np.int64), (len(index), total.shape[2])
        self._launch(
            ("add_cells", "algebra"), _blocks(sizes[0] * sizes[1]), part, index, *sizes, total
        )
        if origins is not None:
            total_origin, part_origin, terms = origins
            width = part_origin.shape[1]
            args = (
                part,
                _dense(part_origin),
                index,
                *sizes,
                width,
                terms,
                _dense(total_origin),
                total,
            )
            self._launch(("add_shifts", "algebra"), _blocks(sizes[0] * width * (terms + 1)), *args)

    def multiply_add(self, total: Array, left: Array, right: Array) -> None:
        batch, _, rows, columns = total.shape
        args = (_dense(left), _dense(right), batch, rows, left.shape[3], columns, total)
        self._launch(("multiply_add", "algebra"), _blocks(batch * rows * columns), *args)

    def solve(self, grams: Array, noise: Array, targets: int) -> Solved:
        keys, terms = noise.shape
        each = 2 * (terms + 2) * (terms + 1)
        blocks = min(keys, 4 * _MOST_BLOCKS, max(1, _SOLVE_SCRATCH // each))
        solved = Solved.empty(keys, terms, targets, cupy)
        args = (
            _dense(grams),
            _dense(noise),
            keys,
            grams.shape[2],
            terms,
            targets,
            cupy.empty((blocks, each)),
        )
        threads = min(32 * _blocks(terms + 1, 32), _THREADS)
        self._launch(("solve", "algebra"), blocks, *args, *solved, threads=threads)
        return solved

    def inverse_root(self, matrix: Array) -> Array | None:
        from cupyx.scipy.linalg import solve_triangular

        try:
            with cupyx.errstate(linalg="raise"):  # By default a failure goes unreported.
                factor = cupy.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return None
        return _dense(solve_triangular(factor, cupy.eye(len(matrix)), lower=True, overwrite_b=True))

    def linear_predictor(
        self, columns: Sequence[Numbers], rows: int, origins: Array, coef: Array, keys: Array | None
    ) -> Array:
        _, targets, width = coef.shape
        out = cupy.empty((targets, rows))
        args = (width, rows, targets, _dense(keys, np.int64), _dense(origins), _dense(coef), out)
        self._launch(
            ("linear_predictor", "predict"), _blocks(targets * rows), self._table(columns)[0], *args
        )
        return out

    def error_sums(self, sample: Sample, centre: float) -> Array:
        rows = len(sample.status)
        partials = cupy.empty((min(_blocks(rows, 8 * _THREADS), _MOST_BLOCKS), 5))
        args = (rows, sample.status, _dense(sample.weights), float(centre), partials)
        self._launch(
            ("error_sums", "predict"), len(partials), self._table(sample.columns)[0], *args
        )
        return self.to_host(partials).sum(axis=0)
