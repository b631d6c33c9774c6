"""The reducers of a penalised fit: gradients of many problems, and Hessians of some."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...backends import Backend, Grams, Operands, Problems, SortedRows, WeightedColumns
from ...backends.packing import packing
from ...backends.program import Program
from ...backends.sparse import with_sparse
from ...columns import Array, Numbers
from ...passes.reducers import State
from .rows import Sorter


class Gradients(NamedTuple):
    program: Program
    problems: Problems
    totals: int
    squares: bool = False
    view: Callable[[SortedRows], SortedRows] | None = None

    def start(self, backend: Backend) -> list[Array]:
        shape, has_scores = self.problems.coef.shape, len(self.program.outputs) > self.totals
        zeros = backend.xp.zeros
        return [zeros((*shape[:2], 2, self.totals)), zeros(shape if has_scores else (0,) * 4)]

    def add(self, arrays: list[Array], rows: SortedRows, backend: Backend) -> None:
        rows = self.view(rows) if self.view else rows
        totals, sums = arrays
        backend.add_gradients(self.program, rows, self.problems, totals, sums, self.squares)


class Hessians(NamedTuple):
    """Packed, by problem, class and group; of the dense terms, and of some of the matrix's."""

    program: Program
    problems: Problems
    chosen: Array
    """The columns of the matrix."""
    view: Callable[[SortedRows], SortedRows] | None = None

    @property
    def width(self) -> int:
        return int(self.problems.origin.shape[1] + len(self.chosen))

    def start(self, backend: Backend) -> list[Array]:
        groups, count, classes, _ = self.problems.coef.shape
        return [backend.xp.zeros((count, classes, groups, 2, packing(self.width, 0).length))]

    def add(self, arrays: list[Array], rows: SortedRows, backend: Backend) -> None:
        rows, backend, xp = self.view(rows) if self.view else rows, with_sparse(backend), backend.xp
        (coef, dense, held, active, _), lengths = self.problems, np.diff(rows.runs[:, :2])[:, 0]
        keys = backend.to_device(rows.runs[:, 2].repeat(lengths)) if len(coef) > 1 else None
        origin, columns = xp.zeros((len(coef), self.width)), self._columns(rows, backend)
        origin[:, : dense.shape[1]] = backend.to_device(dense)
        for number, packed in enumerate(arrays[0]):
            is_out = (rows.runs[:, 3] == held[number]) | ~active[rows.runs[:, 2], number]
            status = backend.to_device(is_out.repeat(lengths).view(np.uint8))
            weights = self._weights(rows, backend.to_device(coef[:, number]), keys, status, backend)
            for of_class, weight in zip(packed, weights, strict=True):
                grams = Grams(packing(self.width, 0), of_class, origin, xp.zeros(origin.shape))
                backend.add_grams(WeightedColumns(columns, status, weight, True), keys, grams)

    def _columns(self, rows: SortedRows, backend: Backend) -> list[Numbers]:
        if rows.matrix is None or not len(self.chosen):
            return list(rows.columns)
        if len(self.chosen) == rows.matrix.width:
            return [*rows.columns, Numbers(rows.matrix)]
        is_kept = np.isin(np.arange(rows.matrix.width), self.chosen)
        return [*rows.columns, Numbers(rows.matrix.chosen(is_kept, backend.to_device))]

    def _weights(
        self, rows: SortedRows, coef: Array, keys: Array | None, status: Array, backend: Backend
    ) -> Array:
        origin = backend.to_device(self.problems.origin)
        dense = backend.xp.ascontiguousarray(coef[..., : origin.shape[1]])
        etas = backend.linear_predictor(rows.columns, rows.length, origin, dense, keys)
        if rows.matrix is not None:
            etas += backend.sparse_predictor(rows.matrix, coef[..., origin.shape[1] :], keys)
        inputs = [*rows.inputs, *map(Numbers, etas)]
        return backend.evaluate(self.program, Operands((), inputs, status))


@dataclass
class _Arrays(State):
    arrays: list[list[Array]]

    def merge(self, other: "_Arrays", backend: Backend) -> None:
        for mine, theirs in zip(self.arrays, other.arrays, strict=True):
            for total, part in zip(mine, theirs, strict=True):
                total += part

    def move(self, transfer: Callable[[Array], Array]) -> None:
        self.arrays = [list(map(transfer, arrays)) for arrays in self.arrays]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for arrays in self.arrays for array in arrays)


@dataclass
class Summing:
    """One pass, for several kinds of sum."""

    prepare: Sorter
    kinds: Sequence[Gradients | Hessians]

    def start(self, backend: Backend) -> _Arrays:
        return _Arrays([kind.start(backend) for kind in self.kinds])

    def add(self, state: _Arrays, rows: SortedRows, backend: Backend) -> None:
        with np.errstate(all="ignore"):
            for kind, arrays in zip(self.kinds if rows.length else (), state.arrays, strict=False):
                kind.add(arrays, rows, backend)
