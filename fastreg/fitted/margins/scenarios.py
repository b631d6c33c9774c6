"""What margins average: a model's mean or slope for each row, as it is or with a level changed.

Each comes with its gradient by the coefficients. With mu the mean and z a row of the design, the
slope by a variable is mu'(eta) deta, and its gradient is mu''(eta) deta z + mu'(eta) dz.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np

from fastreg_kernels.layout import MISSING

from ...backends import Backend
from ...columns import Array, Block, Labels, Numbers, is_text
from ...design.frame import ModelFrame
from ...design.index import Codes
from ...design.plan import Piece
from ...design.selection import Selection
from ...formula.evaluate import Evaluator
from ...formula.nodes import Node
from ...models.base import Model
from ...models.jacobian import Jacobian
from ...spelled import values_name
from ..predictor import Predictor
from .responses import Response, response_of

Substitutes = Sequence[tuple[Piece, range, Node]]
"""Pieces of a design and their columns, each with what to take in place of its feature."""


@dataclass
class Rows:
    predictor: Predictor
    frame: ModelFrame
    codes: Codes
    response: Response

    @cached_property
    def jacobian(self) -> Jacobian:
        return self.predictor.jacobian(self.frame, self.codes)

    def bent(self, along: Array) -> list["Multiple"]:
        """The part of a slope's gradient that comes from the change in mu'."""
        bend = self.response.bend(along)
        return [] if bend is None else [Multiple(bend, self.jacobian)]

    def levels_with(self, factor: int, level: int) -> list[Array]:
        levels = list(self.codes.levels)
        levels[factor] = self.frame.xp.full_like(levels[factor], level)
        return levels


class Multiple(NamedTuple):
    """A part of a gradient: each row of a Jacobian, times a factor for each class."""

    factors: Array
    jacobian: Jacobian
    has_constant: bool = True


Found = tuple[Array, list[Multiple]]


class Scenario(Protocol):
    def __call__(self, rows: Rows) -> Found:
        """A value for each row, and the parts of its gradient."""


@dataclass(frozen=True)
class SlopeByEta:
    """It serves every variable that is only a plain term."""

    number: int
    """Of the class."""

    def __call__(self, rows: Rows) -> Found:
        slopes = rows.response.slopes
        along = rows.frame.xp.eye(len(slopes))[:, self.number : self.number + 1]
        return slopes[self.number], rows.bent(along)


@dataclass(frozen=True, eq=False)
class SlopeThroughTerms:
    pieces: Substitutes
    """Those that hold the variable, each with its feature's derivative."""
    offset: Node | None

    def __call__(self, rows: Rows) -> Found:
        frame, fit, slopes = rows.frame, rows.predictor.estimates, rows.response.slopes
        change = _of_pieces(rows, self.pieces, rows.codes.levels)
        along = change.times(
            rows.predictor.on(
                frame.backend, "slopes", lambda: fit.coef * (np.arange(fit.terms) > 0)
            )
        )
        if self.offset is not None:
            along += frame.evaluator.array(self.offset)
        return (slopes * along).sum(axis=0), [Multiple(slopes, change, False), *rows.bent(along)]


def _of_pieces(rows: Rows, pieces: Substitutes, levels: Sequence[Array]) -> Jacobian:
    """Only these pieces' columns, with the values of the given nodes in place of their features."""
    frame, contrasts = rows.frame, rows.predictor.model.contrasts
    assert contrasts is not None
    columns, positions, entries = [], [0], []
    for piece, span, node in pieces:
        values = frame.evaluator.array(node)
        if piece.factors:
            terms = contrasts.columns_of(piece, span, dict(enumerate(levels)), frame.xp)
            entries.append((terms, values))
        else:
            columns.append(Numbers(values))
            positions.append(span.start)
    shape = rows.predictor.estimates.key_count, contrasts.size
    origin = rows.predictor.on(frame.backend, "zeros", partial(np.zeros, shape))
    places = frame.backend.to_device(np.array(positions))
    return Jacobian(frame.backend, frame.count, rows.codes.keys, columns, origin, places, entries)


@dataclass(frozen=True, eq=False)
class TermsAtLevel:
    """Its gradient is the mean of a category's own columns, with every row at one level."""

    pieces: Substitutes
    factor: int
    level: int

    def __call__(self, rows: Rows) -> Found:
        own = _of_pieces(rows, self.pieces, rows.levels_with(self.factor, self.level))
        return rows.response.slopes[0], [Multiple(rows.response.slopes, own, False)]


@dataclass(frozen=True, eq=False)
class SlopeOfCurve:
    slope: Model
    """The curve's derivative by the variable, which is another curve."""

    def __call__(self, rows: Rows) -> Found:
        backend = rows.frame.backend
        given = _scratch(rows.frame.block, backend), rows.codes, rows.predictor.parameters(backend)
        gradient = Multiple(rows.response.slopes, self.slope.jacobian(*given), False)
        return self.slope.linear(*given)[0], [gradient]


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
        there = response_of(predictor.model, eta, outcome := rows.response.outcome, backend)
        return there.means[outcome], [Multiple(there.slopes, predictor.jacobian(frame, codes))]

    def _with_codes(self, rows: Rows) -> tuple[ModelFrame, Codes]:
        return rows.frame, rows.codes._replace(levels=rows.levels_with(self.factor, self.level))

    def _with_column(self, rows: Rows) -> tuple[ModelFrame, Codes]:
        block, backend, index = rows.frame.block, rows.frame.backend, rows.predictor.index
        node, level = index.factors[self.factor].values, index.levels[self.factor].values()
        column = str(node.value)
        labels = Labels(backend.xp.zeros(block.rows, np.int32), level[self.level :][:1])
        values = Evaluator({column: labels}, block.rows, backend).numbers(node)
        changed = {column: labels if is_text(level.type) else values}
        if values_name(column) in block.columns:
            changed[values_name(column)] = values
        frame = _scratch(block.with_columns({**block.columns, **changed}), backend)
        levels = replace(index, keys=None).encode(frame, backend).levels
        for codes in levels:
            frame.flag(codes < 0, MISSING)
        return frame, rows.codes._replace(levels=[backend.xp.maximum(c, 0) for c in levels])


def _scratch(block: Block, backend: Backend) -> ModelFrame:
    """A frame whose faults do not change which rows count."""
    return ModelFrame(block, Selection(), backend)
