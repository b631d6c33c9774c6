"""A GLM's working weights and response, for the passes of IRLS."""

from functools import lru_cache

import numpy as np

from ..backends.program import ETA, ONE, Expr, Program, input_, maximum, minimum, parameter, where
from ..columns import Array, Numbers
from ..design.frame import ModelFrame
from ..design.index import Codes, Index
from ..design.selection import Selection
from ..design.terms import Runs
from ..models.families import Family
from ..models.glm import Glm
from ..passes.job import Job
from ..solvers.irls import Reweight, Way
from ..statistics.cross_products import CrossProducts
from .iteration import Columns, Iterations, Reader

_LEAST_INFORMATION = 1e-100


def _row(is_weighted: bool, offsets: int) -> tuple[Expr, Expr, Expr]:
    """The target, the weight and eta. The inputs are the target, any weight, and the offsets."""
    eta: Expr = ETA
    for number in range(offsets):
        eta += input_(1 + is_weighted + number)
    return input_(0), input_(1) if is_weighted else ONE, eta


@lru_cache(maxsize=64)
def _scores(family: Family, is_weighted: bool, offsets: int) -> Program:
    y, weight, eta = _row(is_weighted, offsets)
    return Program([weight * family.score(y, eta)])


@lru_cache(maxsize=64)
def _program(family: Family, way: Way, is_weighted: bool, offsets: int, width: int) -> Program:
    """Parameter `width` is the way's value."""
    (y, weight, eta), given = _row(is_weighted, offsets), parameter(width)
    point = family.start(y, given) if way is Way.START else eta
    score, loss = family.score(y, point), family.loss(y, eta)
    # It keeps the response finite, and gives no weight to a far row that is fitted.
    information = maximum(family.information(point), _LEAST_INFORMATION * abs(score) + 1e-305)
    if way is Way.UNSATURATED_PLAIN:
        information = ONE
    response, working = score / information, weight * information
    if way is Way.START:
        response, loss = response + (point - eta), minimum(loss, 1e200)
    elif way is not Way.NEWTON:
        working = where((abs(score) <= given) * family.is_extreme(y), 0, working)
    return Program([weight * loss, working, response])


class _Columns:
    def __init__(self, model: Glm) -> None:
        self._model, self._features = model, Runs(model.contrasts.design.features[1:])

    def __call__(self, frame: ModelFrame, codes: Codes) -> Columns:
        model = self._model
        inputs = [model.target(frame), *([] if frame.weights is None else [Numbers(frame.weights)])]
        if model.offset is not None:
            inputs += frame.numbers([(model.offset,)])
        return Columns(frame.read(self._features), inputs, model.entries(frame, codes))


class Reweighting:
    """The sweep that `Irls` calls. `origin` is by key and term."""

    def __init__(
        self,
        job: Job,
        model: Glm,
        selection: Selection,
        index: Index,
        origin: Array,
        screened: Runs | None,
    ) -> None:
        self._model = model
        self.contrasts = contrasts = model.contrasts
        design, (self._terms, self._features) = contrasts.design, contrasts.dense
        self._width, self._is_weighted = (
            len(design.features),
            bool(selection.weights or selection.freq),
        )
        self._offsets = (model.offset is not None) + bool(contrasts.sparse)
        placed = self._by_feature(origin)
        placed[:, 0] = 1.0
        computed = sum(
            len(term) > 1 or term[0].op not in ("name", "index") for term in design.dense[1:]
        )
        arrays = (
            computed + len(design.factors) + 2 * len(contrasts.sparse) + len(selection.reserved)
        )
        reader = Reader(_Columns(model), selection, index, screened)
        self.iterations = Iterations(job, reader, design, placed, 1 + 8 * (arrays + self._offsets))

    def __call__(
        self, theta: Array, reweight: Reweight, active: Array, exact: bool
    ) -> CrossProducts:
        coef, way = self._by_feature(theta), reweight.way
        coef[:, -1] = reweight.values
        program = _program(self._model.family, way, self._is_weighted, self._offsets, self._width)
        effects = theta if self._model.contrasts.sparse else None
        return self.iterations.sweep(program, coef, active, exact, effects)

    @property
    def favours_gradients(self) -> bool:
        return self.iterations.favours_gradients and not self.contrasts.sparse

    def gradient(self, theta: Array) -> Array:
        """Minus that of the loss, by term, for one key."""
        program = _scores(self._model.family, self._is_weighted, self._offsets)
        found = np.zeros(len(theta))
        sums = self.iterations.gradient(program, self._by_feature(theta[None]))
        found[self._terms] = sums[self._features]
        return found

    def _by_feature(self, by_term: Array) -> Array:
        """With one more column, of zeros."""
        placed = np.zeros((len(by_term), self._width + 1))
        placed[:, self._features] = by_term[:, self._terms]
        return placed
