"""A GLM's working weights and response, for the passes of IRLS."""

from abc import ABC, abstractmethod
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from ...backends.program import ETA, ONE, Expr, Program, constant, input_, maximum, parameter, where
from ...columns import Array
from ...design.frame import ModelFrame
from ...design.index import Codes, Index
from ...design.selection import Selection
from ...design.terms import Runs
from ...fitted.estimates import Estimates
from ...models.families import Family
from ...models.glm import Glm
from ...models.multinomial import ClassLogits
from ...passes.job import Job
from ...passes.reducers import Reducer
from ...solvers.products import Products
from ...solvers.sweeps import Reweight, Way
from ...statistics.arrange import Arrangement
from ...statistics.cross_products import CrossProducts
from ..iteration import Alike, Columns, Iterations, Reader, Sums
from .measuring import Outputs, Row
from .null import NullFit

_LEAST_INFORMATION = 1e-100
# For a row that is out of range at the start, so that the first step can still be taken.
INVALID_LOSS = 1e200


class _Layout(NamedTuple):
    """The inputs are the target, any weight, any offset, and any sum of categories' effects."""

    is_weighted: bool
    has_offset: bool
    has_levels: bool
    width: int
    """The count of coefficients. The parameters after them are the value, and any theta."""

    def row(self) -> Row:
        first, eta = 1 + self.is_weighted, ETA
        for number in range(first, first + self.has_offset + self.has_levels):
            eta += input_(number)
        weight = input_(1) if self.is_weighted else ONE
        offset = input_(first) if self.has_offset else constant(0)
        return Row(input_(0), weight, eta, offset, parameter(self.width))


@lru_cache(maxsize=64)
def _totals(outputs: Outputs, family: Family, layout: _Layout) -> Program:
    return Program(outputs(family, layout.row()))


@lru_cache(maxsize=2)
def _plain(is_weighted: bool) -> Program:
    return Program([0, input_(1) if is_weighted else ONE, input_(0)])


def _scores(family: Family, row: Row) -> list[Expr]:
    return [row.weight * family.score(row.y, row.eta)]


@lru_cache(maxsize=64)
def _program(family: Family, way: Way, layout: _Layout) -> Program:
    y, weight, eta, _, given = layout.row()
    point = family.start(y, given) if way is Way.START else eta
    score, loss, information = (
        family.score(y, point),
        family.loss(y, eta),
        family.information(point),
    )
    if way is Way.CURVED:
        information = where(given, family.curvature(y, eta), information)
    information = ONE if way is Way.UNSATURATED_PLAIN else floored(information, score)
    response, working = score / information, weight * information
    if way is Way.START:
        response, loss = response + (point - eta), where(loss < INVALID_LOSS, loss, INVALID_LOSS)
    elif way in (Way.UNSATURATED, Way.UNSATURATED_PLAIN):
        working = where((abs(score) <= given) * family.is_extreme(y), 0, working)
    return Program([weight * loss, working, response])


def floored(information: Expr, score: Expr) -> Expr:
    """It keeps the response finite, and gives no weight to a far row that is fitted."""
    return maximum(information, _LEAST_INFORMATION * abs(score) + 1e-305)


class _Columns:
    def __init__(self, model: Glm | ClassLogits) -> None:
        self._model, self._features = model, Runs(model.contrasts.design.features[1:])

    def __call__(self, frame: ModelFrame, codes: Codes) -> Columns:
        inputs = self._model.row_inputs(frame)
        return Columns(frame.read(self._features), inputs, self._model.entries(frame, codes))


class Passes(ABC):
    """Over the rows of a fit that has its origin. Coefficients go by key and term."""

    def __init__(
        self, job: Job, blank: Estimates, selection: Selection, screened: Runs | None
    ) -> None:
        model = blank.model
        assert isinstance(model, Glm | ClassLogits)
        self.backend, self.contrasts, contrasts = job.backend, model.contrasts, model.contrasts
        design, (self._terms, self._features) = contrasts.design, contrasts.dense
        self.is_weighted = bool(selection.weights or selection.freq)
        self.origin = self.by_feature(blank.origin, 1)
        self.origin[:, 0] = 1.0
        computed = sum(
            len(term) > 1 or term[0].op not in ("name", "index") for term in design.dense[1:]
        )
        arrays = (
            computed + len(design.factors) + 3 * len(contrasts.sparse) + len(selection.reserved)
        )
        index = Index.settled(contrasts, blank.keys)
        self.reader = Reader(_Columns(model), selection, index, screened)
        self.iterations = Iterations(job, self.reader, design, self.origin, 9 + 8 * arrays)

    @abstractmethod
    def gradient(self, theta: Array) -> Array:
        """Minus that of the loss, by term, for one key."""

    @property
    def favours_gradients(self) -> bool:
        return self.iterations.favours_gradients and not self.contrasts.sparse

    def plain(self) -> Products:
        """The sums of the terms and the target, with no working weights."""
        program, everyone = _plain(self.is_weighted), np.ones(len(self.origin), bool)
        sums = self.iterations.sweep(program, 0 * self.origin, everyone, False)
        return Products.of(
            Arrangement(sums, self.contrasts, self.backend).equations(), self.backend
        )

    def by_feature(self, by_term: Array, spare: int) -> Array:
        """With so many more columns, of zeros."""
        placed = np.zeros((*by_term.shape[:-1], len(self.contrasts.design.features) + spare))
        placed[..., self._features] = by_term[..., self._terms]
        return placed

    def by_term(self, by_feature: Array) -> Array:
        placed = np.zeros((*by_feature.shape[:-1], self.contrasts.size))
        placed[..., self._terms] = by_feature[..., self._features]
        return placed


class Reweighting(Passes):
    """The sweep that `Irls` calls."""

    null: NullFit | None = None
    """If each pass reads the data again, this takes its steps in the same reads."""

    def __init__(
        self, job: Job, blank: Estimates, selection: Selection, screened: Runs | None
    ) -> None:
        super().__init__(job, blank, selection, screened)
        assert isinstance(blank.model, Glm)
        self.model = model = blank.model
        width = len(self.contrasts.design.features)
        self._layout = _Layout(
            self.is_weighted, model.offset is not None, bool(self.contrasts.sparse), width
        )
        self._family = model.family_given(parameter(width + 1))

    def __call__(
        self, theta: Array, reweight: Reweight, active: Array, exact: bool
    ) -> CrossProducts:
        program, passes = _program(self._family, reweight.way, self._layout), self.iterations
        coef, effects = self._coef(theta, reweight.values), theta if self.contrasts.sparse else None
        if (null := self.null) is None or passes.is_kept or not null.is_active.any():
            return passes.sweep(program, coef, active, exact, effects)
        step = passes.step(program, coef, active, exact, effects)
        sums, totals = passes.reduce(Alike([step, self._totals(theta, null.outputs, null.levels)]))
        null.update(totals.by_output(self.backend))
        return cast(CrossProducts, sums)

    def measure(self, theta: Array, outputs: Outputs, values: Array) -> Array:
        """Given the coefficients, a `Measure`."""
        return self.iterations.reduce(self._totals(theta, outputs, values)).by_output(self.backend)

    def gradient(self, theta: Array) -> Array:
        program = _totals(_scores, self.model.for_keys(slice(1)).family, self._layout)
        return self.by_term(self.iterations.gradient(program, self._coef(theta[None], 0.0)))

    def _totals(self, theta: Array, outputs: Outputs, values: Array) -> Reducer[Sums]:
        program = _totals(outputs, self._family, self._layout)
        effects = theta if self.contrasts.sparse and program.code.has_eta else None
        return self.iterations.totals(program, self._coef(theta, values), effects)

    def _coef(self, theta: Array, values: Array) -> Array:
        thetas = self.model.thetas
        coef = self.by_feature(theta, 1 if thetas is None else 2)
        coef[:, self._layout.width] = values
        if thetas is not None:
            coef[:, -1] = thetas
        return coef
