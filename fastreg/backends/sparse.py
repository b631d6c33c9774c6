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
    def of(cls, columns: Sequence[Numbers]) -> "Split":
        kinds = [is_sparse(column) for column in columns]
        places = np.repeat([False, *kinds], [1, *(column.width for column in columns)])
        matrix = side_by_side([column.values for column in columns if is_sparse(column)])
        dense = [column for column in columns if not is_sparse(column)]
        return cls(dense, matrix, np.concatenate([np.flatnonzero(~places), np.flatnonzero(places)]))

    @property
    def dense_places(self) -> Array:
        return self.places[: -self.matrix.width]

    @property
    def sparse_places(self) -> Array:
        return self.places[-self.matrix.width :]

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
        plain, split = self._plain, Split.of(rows.columns)
        is_shifted = bool(grams.origin.take(plain.to_device(split.sparse_places), axis=1).any())
        if split.is_thin and not is_shifted and self._added(split, rows, keys, grams):
            grams.origin[:, 0] = 1.0  # Exact sums may be about zero.
            for table in tables:
                self._added(split, rows, None, table)
            return None
        for part, dense in _in_dense_parts(rows):
            own = [table._replace(cells=table.cells[part]) for table in tables]
            plain.add_grams(dense, None if keys is None else keys[part], grams, own)
        return None

    def cell_sums(self, rows: WeightedColumns, table: CellSums, /) -> None:
        if not _any_sparse(rows.columns):
            self._plain.cell_sums(rows, table)
        elif not self._added(Split.of(rows.columns), rows, None, table):
            for part, dense in _in_dense_parts(rows):
                self._plain.cell_sums(dense, table._replace(cells=table.cells[part]))

    def _added(self, split: Split, rows: WeightedColumns, keys: Any, into: Any) -> bool:
        return self._plain.add_sparse_products(split, rows.status, rows.weights, keys, into)

    def linear_predictor(
        self, columns: Sequence[Numbers], rows: int, origins: Array, coef: Array, keys: Array | None
    ) -> Array:
        plain = self._plain
        if not _any_sparse(columns):
            return plain.linear_predictor(columns, rows, origins, coef, keys)
        split = Split.of(columns)
        first, rest = map(plain.to_device, (split.dense_places, split.sparse_places))
        slopes, dense = coef.take(rest, axis=2), coef.take(first, axis=2)
        dense[..., 0] -= (slopes * origins.take(rest, axis=1)[:, None]).sum(axis=2)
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
