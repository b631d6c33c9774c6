"""Averages over rows of a model's mean or slope, as the rows are or with a level changed.

Each comes with its gradient by the coefficients. With mu the mean and z a row of the design, the
slope by a variable is mu'(eta) deta, and its gradient is mu''(eta) deta z + mu'(eta) dz.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from fastreg_kernels.layout import MISSING

from ..backends import Backend, CellSums, WeightedColumns
from ..backends.packing import padded_pairs
from ..codes import values_name
from ..columns import Array, Block, Labels, Numbers, is_text
from ..design.frame import ModelFrame
from ..design.index import Codes
from ..design.plan import Piece
from ..design.selection import Selection
from ..formula.evaluate import Evaluator
from ..formula.nodes import Node
from ..models.base import Model
from ..models.glm import Glm, applied
from ..models.jacobian import Jacobian
from ..passes.reducers import State
from .predictor import Predictor

_ONE_PAIR = np.array([[0, 1]])


@dataclass
class Rows:
    predictor: Predictor
    frame: ModelFrame
    codes: Codes
    eta: Array

    @cached_property
    def jacobian(self) -> Jacobian:
        return self.predictor.jacobian(self.frame, self.codes)

    @cached_property
    def slope(self) -> Array:
        """Of the mean, by eta."""
        model, backend = self.predictor.model, self.frame.backend
        if isinstance(model, Glm):
            return applied(model.family.link.slope, backend, self.eta)
        return backend.xp.ones(self.frame.count)

    @cached_property
    def curvature(self) -> Array | None:
        model = self.predictor.model
        if not isinstance(model, Glm):
            return None
        return applied(model.family.link.curvature, self.frame.backend, self.eta)


class Multiple(NamedTuple):
    """A part of a gradient: each row of a Jacobian, times a factor."""

    factor: Array
    jacobian: Jacobian
    has_constant: bool = True


Found = tuple[Array, list[Multiple]]


class Scenario(Protocol):
    def __call__(self, rows: Rows) -> Found:
        """A value for each row, and the parts of its gradient."""


@dataclass(frozen=True)
class SlopeByEta:
    """It serves every variable that is only a plain term."""

    def __call__(self, rows: Rows) -> Found:
        bend = rows.curvature
        return rows.slope, [] if bend is None else [Multiple(bend, rows.jacobian)]


@dataclass(frozen=True, eq=False)
class SlopeThroughTerms:
    pieces: Sequence[tuple[Piece, range, Node]]
    """Those that hold the variable, each with its feature's derivative."""
    offset: Node | None

    def __call__(self, rows: Rows) -> Found:
        frame, fit, change = rows.frame, rows.predictor.estimates, self._change(rows)
        slopes = rows.predictor.on(
            frame.backend, "slopes", lambda: fit.coef * (np.arange(fit.terms) > 0)
        )
        along = change.times(slopes)[0]
        if self.offset is not None:
            along += frame.evaluator.array(self.offset)
        parts = [Multiple(rows.slope, change, False)]
        if rows.curvature is not None:
            parts.append(Multiple(rows.curvature * along, rows.jacobian))
        return rows.slope * along, parts

    def _change(self, rows: Rows) -> Jacobian:
        frame, contrasts = rows.frame, rows.predictor.model.contrasts
        assert contrasts is not None
        columns, positions, entries, levels = [], [0], [], dict(enumerate(rows.codes.levels))
        for piece, span, slope in self.pieces:
            values = frame.evaluator.array(slope)
            if piece.factors:
                entries.append((contrasts.columns_of(piece, span, levels, frame.xp), values))
            else:
                columns.append(Numbers(values))
                positions.append(span.start)
        origin = frame.xp.zeros(rows.jacobian.origin.shape)
        places = frame.backend.to_device(np.array(positions))
        return Jacobian(
            frame.backend, frame.count, rows.codes.keys, columns, origin, places, entries
        )


@dataclass(frozen=True, eq=False)
class SlopeOfCurve:
    slope: Model
    """The curve's derivative by the variable, which is another curve."""

    def __call__(self, rows: Rows) -> Found:
        frame = rows.frame
        given = _scratch(frame.block, frame), rows.codes, rows.predictor.parameters(frame.backend)
        ones = frame.xp.ones(frame.count)
        return self.slope.linear(*given)[0], [Multiple(ones, self.slope.jacobian(*given), False)]


@dataclass(frozen=True)
class MeanAtLevel:
    factor: int
    level: int
    sets_column: bool = False
    """Whether other terms read the category's column, and so must change with it."""

    def __call__(self, rows: Rows) -> Found:
        predictor, backend = rows.predictor, rows.frame.backend
        frame, codes = self._with_column(rows) if self.sets_column else self._with_codes(rows)
        eta = predictor.model.linear(frame, codes, predictor.parameters(backend))
        if codes.effects:
            eta += predictor.absorbed(frame, codes)
        if self.sets_column:
            eta[:, ~frame.usable()] = np.nan
        there = Rows(predictor, frame, codes, eta[0])
        return predictor.model.mean(eta, backend)[0], [Multiple(there.slope, there.jacobian)]

    def _with_codes(self, rows: Rows) -> tuple[ModelFrame, Codes]:
        levels = list(rows.codes.levels)
        levels[self.factor] = rows.frame.xp.full_like(levels[self.factor], self.level)
        return rows.frame, rows.codes._replace(levels=levels)

    def _with_column(self, rows: Rows) -> tuple[ModelFrame, Codes]:
        block, backend, index = rows.frame.block, rows.frame.backend, rows.predictor.index
        node, level = index.factors[self.factor].values, index.levels[self.factor].values()
        column = str(node.value)
        labels = Labels(backend.xp.zeros(block.rows, np.int32), level[self.level :][:1])
        values = Evaluator({column: labels}, block.rows, backend).numbers(node)
        changed = {column: labels if is_text(level.type) else values}
        if values_name(column) in block.columns:
            changed[values_name(column)] = values
        frame = _scratch(block.with_columns({**block.columns, **changed}), rows.frame)
        levels = replace(index, keys=None).encode(frame, backend).levels
        for codes in levels:
            frame.flag(codes < 0, MISSING)
        return frame, rows.codes._replace(levels=[backend.xp.maximum(c, 0) for c in levels])


def _scratch(block: Block, frame: ModelFrame) -> ModelFrame:
    """A frame whose faults do not change which rows count."""
    scratch = ModelFrame(block, Selection(), frame.backend)
    scratch.status |= frame.status
    return scratch


@dataclass
class Sums(State):
    weight: Array
    values: Array
    """By scenario and key."""
    gradients: Array
    """By scenario, key and term. It has no terms if gradients are not wanted."""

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
    """A row for which a scenario has no finite value makes that average NaN."""

    predictor: Predictor
    scenarios: Sequence[Scenario]
    with_gradients: bool

    def start(self, backend: Backend) -> Sums:
        shape, zeros = (len(self.scenarios), self.predictor.index.key_count), backend.xp.zeros
        terms = self.predictor.estimates.terms if self.with_gradients else 0
        return Sums(zeros(shape[1]), zeros(shape), zeros((*shape, terms)))

    def prepare(self, block: Block, backend: Backend) -> Rows:
        frame, codes = self.predictor.frame(block, backend)
        eta = self.predictor.linear(frame, codes)
        frame.dropped()
        return Rows(self.predictor, frame, codes, eta[0])

    def add(self, state: Sums, rows: Rows, backend: Backend) -> None:
        summing = _Summing(rows.frame, rows.codes.keys, len(state.weight))
        state.weight += summing.by_key([], [(0, 0)])[:, 0]
        with np.errstate(all="ignore"):
            for number, scenario in enumerate(self.scenarios):
                values, parts = scenario(rows)
                state.values[number] += summing.by_key([Numbers(values)], [(0, 1)])[:, 0]
                for part in parts if self.with_gradients else ():
                    summing.add(state.gradients[number], part)


class _Summing:
    """Weighted sums over the usable rows of a block."""

    def __init__(self, frame: ModelFrame, keys: Array | None, count: int) -> None:
        self.backend, self.xp, self.count = frame.backend, frame.xp, count
        self.status, self.weights = frame.status.copy(), frame.weights
        self.keys = self.xp.zeros(frame.count, np.int64) if keys is None else keys

    def by_key(self, columns: list[Numbers], pairs: list[tuple[int, int]]) -> Array:
        padded, status = padded_pairs(np.array(pairs)), self.status.copy()
        sums = self._sums(columns, status, CellSums(self.keys, padded, None), self.count)
        if bool((is_undefined := (status != 0) & (self.status == 0)).any()):
            sums[self.keys[is_undefined]] = np.nan
        return sums[:, : len(pairs)]

    def add(self, gradient: Array, part: Multiple) -> None:
        """To an array by key and term."""
        factor, jacobian, has_constant = part
        width, first = sum(column.width for column in jacobian.columns), int(not has_constant)
        places = self.xp.arange(width + 1) if jacobian.positions is None else jacobian.positions
        if pairs := [(0, 1), *((1, j + 2) for j in range(width))][first:]:
            gradient[:, places[first:]] += self.by_key([Numbers(factor), *jacobian.columns], pairs)
        for terms, values in jacobian.entries:
            cells = self.keys.astype(np.int64) * gradient.shape[1] + self.xp.maximum(terms, 0)
            column = Numbers(factor if values is None else factor * values)
            status = self.status | (terms < 0).view(np.uint8)
            sums = self._sums([column], status, CellSums(cells, _ONE_PAIR, None), gradient.size)
            gradient += sums.reshape(gradient.shape)

    def _sums(self, columns: list[Numbers], status: Array, table: CellSums, cells: int) -> Array:
        table = table._replace(sums=self.xp.zeros((cells, 2, len(table.pairs))))
        self.backend.cell_sums(WeightedColumns(columns, status, self.weights), table)
        return table.sums[:, 0]
