"""The pass that sums the values and gradients of scenarios over the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...backends import Backend, CellSums, Operands, WeightedColumns
from ...backends.packing import padded_pairs
from ...backends.program import Program, input_
from ...columns import Array, Block, Numbers
from ...passes.reducers import State
from ...sparse import Sparse
from ..predictor import Predictor
from .responses import response_of
from .scenarios import Multiple, Rows, Scenario

_FACTOR, _ONE_PAIR = Program([input_(0)]), np.array([[0, 1]])


@dataclass
class Sums(State):
    weight: Array
    values: Array
    """By scenario and key."""
    gradients: Array
    """By scenario, class, key and term, for as many scenarios as need one."""

    def merge(self, other: "Sums", backend: Backend) -> None:
        self.weight += other.weight
        self.values += other.values
        self.gradients += other.gradients

    def move(self, transfer: Callable[[Array], Array]) -> None:
        vars(self).update({name: transfer(array) for name, array in vars(self).items()})

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes + self.gradients.nbytes)


@dataclass(frozen=True)
class Averaging:
    """A row for which a scenario has no finite value leaves that sum not finite."""

    predictor: Predictor
    scenarios: Sequence[Scenario]
    with_gradients: int
    """How many of the scenarios, from the first, need a gradient."""
    outcome: int

    def start(self, backend: Backend) -> Sums:
        keys, classes, terms = self.predictor.estimates.coef.shape
        shapes = keys, (len(self.scenarios), keys), (self.with_gradients, classes, keys, terms)
        return Sums(*map(backend.xp.zeros, shapes))

    def prepare(self, block: Block, backend: Backend) -> Rows | None:
        """Only the usable rows, since each is worked on many times."""
        frame, codes = self.predictor.frame(block, backend)
        eta = self.predictor.linear(frame, codes)
        frame.dropped()
        if bool((usable := frame.usable()).all()):
            response = response_of(self.predictor.model, eta, self.outcome, backend)
            return Rows(self.predictor, frame, codes, response)
        return self.prepare(frame.only(usable), backend) if bool(usable.any()) else None

    def add(self, state: Sums, rows: Rows | None, backend: Backend) -> None:
        if rows is None:
            return
        summing = _Summing(rows, len(state.weight))
        state.weight += summing.total(backend.xp.ones(rows.frame.count))
        with np.errstate(all="ignore"):
            for number, scenario in enumerate(self.scenarios):
                values, parts = scenario(rows)
                state.values[number] += summing.total(values)
                for part in parts if number < self.with_gradients else ():
                    for gradient, factor in zip(state.gradients[number], part.factors, strict=True):
                        summing.add(gradient, factor, part)


class _Summing:
    """Weighted sums over the rows of a block, by key."""

    def __init__(self, rows: Rows, key_count: int) -> None:
        frame, self.keys, self.key_count = rows.frame, rows.codes.keys, key_count
        self.backend, self.xp, self.weights = frame.backend, frame.xp, frame.weights

    def total(self, values: Array) -> Array:
        return self._products(values, [])[:, 0]

    def add(self, gradient: Array, factor: Array, part: Multiple) -> None:
        """To an array by key and term."""
        (_, jacobian, has_constant), xp = part, self.xp
        sums, first = self._products(factor, jacobian.columns), int(not has_constant)
        places = xp.arange(sums.shape[1]) if jacobian.positions is None else jacobian.positions
        gradient[:, places[first:]] += sums[:, first:]
        starts = 0 if self.keys is None else self.keys.astype(np.int64) * gradient.shape[1]
        for terms, values in jacobian.entries:
            column = xp.where(terms < 0, 0.0, factor if values is None else factor * values)
            cells = starts + xp.maximum(terms, 0)
            sums = self._by_cell([Numbers(column)], cells, gradient.size, _ONE_PAIR)
            gradient += sums.reshape(gradient.shape)

    def _products(self, factor: Array, columns: list[Numbers]) -> Array:
        """Of a factor with 1, and with each column."""
        xp, width = self.xp, 1 + sum(column.width for column in columns)
        if self.keys is not None or any(type(column.values) is Sparse for column in columns):
            keys = xp.zeros(len(factor), np.int64) if self.keys is None else self.keys
            pairs = padded_pairs(np.array([(0, 1), *((1, j) for j in range(2, width + 1))]))
            sums = self._by_cell([Numbers(factor), *columns], keys, self.key_count, pairs)
            return sums[:, :width]
        factor = factor if self.weights is None else factor * self.weights
        if not columns:
            return factor.sum().reshape(1, 1)
        status, zeros = xp.zeros(len(factor), np.uint8), xp.zeros((1, width))
        operands = Operands(columns, [Numbers(factor)], status, None, zeros, zeros)
        return self.backend.gradient(_FACTOR, operands)[None]

    def _by_cell(self, columns: list[Numbers], cells: Array, count: int, pairs: Array) -> Array:
        status, sums = self.xp.zeros(len(cells), np.uint8), self.xp.zeros((count, 2, len(pairs)))
        rows = WeightedColumns(columns, status, self.weights)
        self.backend.cell_sums(rows, CellSums(cells, pairs, sums))
        if bool(status.any()):
            sums[cells[status != 0]] = np.nan
        return sums[:, 0]
