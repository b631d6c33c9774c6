"""The CPU backend: it sizes the tiles, and hands memory and threads to the numba kernels."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from fastreg_kernels.cpu import algebra, tile

from ... import machine, tuning
from ...columns import Array, Block, Numbers
from ...runs import on_host
from .. import wide
from ..graphs import Graphs
from . import grams, predictors, programs, solving, sparse, splines, windows
from .tiles import NO_NUMBERS, pitch_for, table_of


class Cpu:
    name = "cpu"
    xp: Any = np
    sizes, shares_host_memory = tuning.CPU, True
    add_grams, cell_sums = grams.add_grams, grams.cell_sums
    linear_predictor, squared_norms = predictors.linear_predictor, predictors.squared_norms
    error_sums = predictors.error_sums
    piecewise = splines.piecewise
    solve, eliminate, inverse_root = wide.solve, solving.eliminate, solving.inverse_root
    prepare, conclude = solving.prepare, solving.conclude
    evaluate, add_totals, linearise = programs.evaluate, programs.add_totals, programs.linearise
    gradient, width_for_gradients = programs.gradient, programs.WIDTH_FOR_GRADIENTS
    fit_windows, add_gradients = windows.fit_windows, sparse.add_gradients
    sparse_predictor, add_sparse_products = sparse.sparse_predictor, sparse.add_sparse_products

    def __init__(self, threads: int = 1, memory: int | None = None) -> None:
        self.threads, self._bound = threads, memory

    @property
    def graphs(self) -> Graphs:
        from . import graphs  # SciPy's sparse arrays are slow to import.

        return graphs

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
        table, pitch = table_of(columns), pitch_for(rows, 1 << 60)
        out = np.empty(len(table) * pitch)
        tile.widen(table, rows, origin, out, pitch)
        return out.reshape(-1, pitch)[:, :rows]

    def merge(
        self, total: Array, part: Array, index: Array, origins: tuple[Array, Array, int] | None
    ) -> None:
        total_origin, part_origin, terms = origins or (NO_NUMBERS, NO_NUMBERS, 0)
        work = np.zeros((4, part_origin.shape[1]))
        algebra.merge(total, total_origin, part, part_origin, index, terms, work)

    def multiply_add(self, total: Array, left: Array, right: Array) -> None:
        algebra.multiply_add(total, np.ascontiguousarray(left), np.ascontiguousarray(right))
