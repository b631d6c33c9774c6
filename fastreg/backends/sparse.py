"""A backend's primitives, for columns among which some are sparse matrices."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np

from ..columns import Array, Numbers
from ..sparse import Sparse, side_by_side
from . import unfused
from .base import Backend, CellSums, Grams, Operands, WeightedColumns, rows_of
from .packing import packing
from .program import ETA, Expr, Program, input_

_VALUES_AT_ONCE = 1 << 21
# A product that is added alone and exactly takes as long as so many in a dense Gram.
_COST_OF_A_PRODUCT = 40


class Split(NamedTuple):
    dense: list[Numbers]
    matrix: Sparse
    places: Array
    """On the host: where the constant, the dense columns and then the matrix's stood."""

    @classmethod
    def of(cls, columns: Sequence[Numbers], spelt_out: Array, backend: Backend) -> "Split":
        """Sparse columns at the places `spelt_out` join the dense ones."""
        kinds = [is_sparse(column) for column in columns]
        is_thin = np.repeat([False, *kinds], [1, *(column.width for column in columns)])
        matrix = side_by_side([column.values for column in columns if is_sparse(column)])
        dense = [column for column in columns if not is_sparse(column)]
        first, rest = np.flatnonzero(~is_thin), np.flatnonzero(is_thin)
        if len(spelt_out) and (is_moved := np.isin(rest, spelt_out)).any():
            dense.append(Numbers(matrix.chosen(is_moved, backend.to_device).dense()))
            matrix = matrix.chosen(~is_moved, backend.to_device)
            first, rest = np.append(first, rest[is_moved]), rest[~is_moved]
        return cls(dense, matrix, np.concatenate([first, rest]))

    @property
    def dense_places(self) -> Array:
        return self.places[: len(self.places) - self.matrix.width]

    @property
    def sparse_places(self) -> Array:
        return self.places[len(self.dense_places) :]

    @property
    def is_thin(self) -> bool:
        """Whether its products are quicker to add one by one."""
        entries = len(self.dense_places) + len(self.matrix.columns) / max(len(self.matrix), 1)
        return _COST_OF_A_PRODUCT * entries**2 < len(self.places) ** 2


def is_sparse(column: Numbers) -> bool:
    return type(column.values) is Sparse


def _any_sparse(columns: Sequence[Numbers]) -> bool:
    return any(map(is_sparse, columns))


def _densified(columns: Sequence[Numbers]) -> list[Numbers]:
    return [Numbers(c.values.dense()) if is_sparse(c) else c for c in columns]


def with_sparse(backend: Backend) -> Backend:
    """It is a layer of its own, so that dense data pays for no test of its columns."""
    return backend if isinstance(backend, _WithSparse) else cast(Backend, _WithSparse(backend))


class _WithSparse:
    def __init__(self, plain: Backend) -> None:
        self._plain = plain

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)

    def with_threads(self, threads: int) -> Backend:
        return with_sparse(self._plain.with_threads(threads))

    def widen(self, columns: Sequence[Numbers], rows: int, origin: Array) -> Array:
        return self._plain.widen(_densified(columns), rows, origin)

    def add_grams(
        self,
        rows: WeightedColumns,
        keys: Array | None,
        grams: Grams,
        tables: Sequence[CellSums] = (),
    ) -> None:
        if not _any_sparse(rows.columns):
            return self._plain.add_grams(rows, keys, grams, tables)
        plain, paired = self._plain, [place for table in tables for place in _squared(table)]
        shifted = np.concatenate([self._shifted(grams.origin), _full(rows.columns, plain), paired])
        split = Split.of(rows.columns, shifted, plain)
        if split.is_thin and plain.add_sparse_products is not None:
            self._choose_origins(split, rows, keys, grams)
            sums: list[Grams | CellSums] = [grams, *tables]
            for into in sums:
                plain.add_sparse_products(split, rows, keys, into)
            return None
        for part, dense in _in_dense_parts(rows):
            own = [table._replace(cells=table.cells[part]) for table in tables]
            plain.add_grams(dense, None if keys is None else keys[part], grams, own)
        return None

    def cell_sums(self, rows: WeightedColumns, table: CellSums, /) -> None:
        if not _any_sparse(rows.columns):
            self._plain.cell_sums(rows, table)
        elif self._plain.add_sparse_products is not None:
            split = Split.of(rows.columns, _squared(table), self._plain)
            self._plain.add_sparse_products(split, rows, None, table)
        else:
            for part, dense in _in_dense_parts(rows):
                self._plain.cell_sums(dense, table._replace(cells=table.cells[part]))

    def _shifted(self, origins: Array) -> Array:
        return np.flatnonzero(self._plain.to_host(origins.any(axis=0)))

    def _choose_origins(
        self, split: Split, rows: WeightedColumns, keys: Array | None, grams: Grams
    ) -> None:
        """Those of the dense columns, as the plain sums would. Sparse ones stay about 0."""
        if not (is_new := grams.origin[:, 0] == 0).any():
            return
        shape, count = packing(len(split.dense_places), 0), len(is_new)
        found = Grams(
            shape, np.zeros((count, 2, shape.length)), np.zeros((count, shape.width)), None
        )
        self._plain.add_grams(
            rows._replace(columns=split.dense, status=rows.status.copy()), keys, found
        )
        grams.origin[np.ix_(is_new, split.dense_places)] = found.origin[is_new]

    def linear_predictor(
        self, columns: Sequence[Numbers], rows: int, origins: Array, coef: Array, keys: Array | None
    ) -> Array:
        plain = self._plain
        if not _any_sparse(columns):
            return plain.linear_predictor(columns, rows, origins, coef, keys)
        split = Split.of(columns, self._shifted(origins), plain)
        first, rest = map(plain.to_device, (split.dense_places, split.sparse_places))
        slopes, dense = coef.take(rest, axis=2), coef.take(first, axis=2)
        out = plain.sparse_predictor(split.matrix, slopes, keys)
        out += plain.linear_predictor(split.dense, rows, origins.take(first, axis=1), dense, keys)
        return out

    def squared_norms(
        self, columns: Sequence[Numbers], rows: int, origins: Array, coef: Array, keys: Array | None
    ) -> Array:
        if not _any_sparse(columns):
            return self._plain.squared_norms(columns, rows, origins, coef, keys)
        step, total = max(1, _VALUES_AT_ONCE // rows), 0.0
        for first in range(0, coef.shape[1], step):
            part = self.linear_predictor(columns, rows, origins, coef[:, first:][:, :step], keys)
            with np.errstate(all="ignore"):
                total = total + (part * part).sum(axis=0)
        return total

    def evaluate(self, program: Program, operands: Operands) -> Array:
        return self._plain.evaluate(*self._with_eta(program, operands))

    def add_totals(self, program: Program, operands: Operands, totals: Array) -> None:
        self._plain.add_totals(*self._with_eta(program, operands), totals)

    width_for_gradients = 1 << 62
    """Grams cost little beside a read."""

    def linearise(
        self,
        program: Program,
        operands: Operands,
        totals: Array,
        grams: Grams,
        tables: Sequence[CellSums] = (),
    ) -> None:
        if not _any_sparse(operands.columns):
            return self._plain.linearise(program, operands, totals, grams, tables)

        def run(program: Program, operands: Operands, totals: Array, outputs: int) -> Array:
            given = self._with_eta(program, operands)
            self._plain.add_totals(*given, totals)
            return self._plain.evaluate(*given)[-outputs:]

        return unfused.linearise(cast(Backend, self), run, program, operands, totals, grams, tables)

    def _with_eta(self, program: Program, operands: Operands) -> tuple[Program, Operands]:
        """With eta as one more input, and no columns."""
        columns, inputs, status, keys, coef, origin, *_ = operands
        if not _any_sparse(columns):
            return program, operands
        assert coef is not None and origin is not None
        width = 1 + sum(column.width for column in columns)
        owners = None if keys is None else keys * (status == 0)
        eta = self.linear_predictor(
            columns, len(status), origin[:, :width], coef[:, None, :width], owners
        )
        changed = operands._replace(columns=(), inputs=[*inputs, Numbers(eta[0])], memo=None)
        return _reading_eta(program, sum(column.width for column in inputs)), changed


def _squared(table: CellSums) -> Array:
    """The columns that a table pairs with themselves, and so perhaps with any other."""
    return np.unique(table.pairs[table.pairs[:, 0] == table.pairs[:, 1], 0])


def _full(columns: Sequence[Numbers], backend: Backend) -> Array:
    """The places of the sparse columns that have no zero. They may be far from it."""
    found, first = [np.arange(0)], 1
    for column in columns:
        if is_sparse(column) and column.values.values is not None and len(column.values.columns):
            counts = backend.xp.bincount(column.values.columns)
            found.append(first + np.flatnonzero(backend.to_host(counts == len(column.values))))
        first += column.width
    return np.concatenate(found)


def _in_dense_parts(rows: WeightedColumns) -> Iterator[tuple[slice, WeightedColumns]]:
    step = max(256, _VALUES_AT_ONCE // sum(column.width for column in rows.columns))
    for part in (slice(first, first + step) for first in range(0, len(rows.status), step)):
        weights = None if rows.weights is None else rows.weights[part]
        columns = _densified(rows_of(rows.columns, part))
        yield part, WeightedColumns(columns, rows.status[part], weights, rows.is_screened)


@lru_cache(maxsize=32)
def _reading_eta(program: Program, number: int) -> Program:
    done: dict[int, Expr] = {}

    def rewritten(expr: Expr) -> Expr:
        if id(expr) not in done:
            args = tuple(map(rewritten, expr.args))
            done[id(expr)] = input_(number) if expr.op == ETA.op else replace(expr, args=args)
        return done[id(expr)]

    return Program(list(map(rewritten, program.expressions)))
