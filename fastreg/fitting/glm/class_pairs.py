"""The passes of a multinomial model, whose Newton step is least squares over pairs of classes.

For classes k and l a row has the weight p_k p_l, the response y_k / p_k - y_l / p_l, and its terms
with a plus under k and a minus under l. No weight is negative, so no sum cancels; each pair is an
ordinary weighted Gram; and under separation it is pairs, not rows, that are fitted perfectly.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

import numpy as np

from ...backends import Backend, Operands, Problems, SortedRows
from ...backends.packing import packing
from ...backends.program import ONE, Program, equal, input_, parameter, where
from ...columns import Array, Numbers
from ...design.index import Index
from ...design.selection import Selection
from ...design.terms import Runs
from ...models.jacobian import effects
from ...models.multinomial import ClassLogits, on_rows, softmax, softmax_of_inputs
from ...passes.job import Job
from ...passes.reducers import States
from ...solvers.sweeps import Reweight, Way
from ...statistics.arrange import Arrangement
from ...statistics.cross_products import CrossProducts
from ...statistics.equations import GramBatch
from ..iteration import Columns, Reader, Rows, Step, Sums
from .reweighting import Passes, floored
from .start import Start

_TOTAL = Program([input_(0)])


@lru_cache(maxsize=16)
def _fitted(classes: int, is_weighted: bool) -> Program:
    probabilities, loss, _ = softmax_of_inputs(classes)
    return Program([*probabilities, (input_(classes) if is_weighted else ONE) * loss])


@lru_cache(maxsize=16)
def _scores(classes: int, is_weighted: bool) -> Program:
    """The inputs are the row's status, its class, any weight, and the log odds."""
    y, first, weight = input_(1), 2 + is_weighted, input_(2) if is_weighted else ONE
    probabilities = softmax([input_(first + k) for k in range(classes - 1)], y)[0]
    weight = where(input_(0), 0, weight)
    return Program([weight * (equal(y, k) - probabilities[k]) for k in range(1, classes)])


@lru_cache(maxsize=16)
def _pair(way: Way, is_weighted: bool, width: int) -> Program:
    """Parameter `width` is the way's value."""
    is_first, is_second, first, second = map(input_, range(4))
    score = is_second * first - is_first * second
    information = ONE if way is Way.UNSATURATED_PLAIN else floored(first * second, score)
    working = (input_(4) if is_weighted else ONE) * information
    if way in (Way.UNSATURATED, Way.UNSATURATED_PLAIN):
        limit = parameter(width)
        is_saturated = (first + is_first <= limit) + (second + is_second <= limit)
        working = where(is_saturated, 0, working)
    return Program([0.0, working, score / information])


@dataclass
class _Pairs:
    """`coef` is by key, class and feature, and `theta` by key, class and term."""

    prepare: Reader
    step: Step
    coef: Array
    theta: Array
    origin: Array

    @property
    def _classes(self) -> range:
        return range(self.coef.shape[1] + 1)

    def start(self, backend: Backend) -> States[CrossProducts]:
        return States(self.step.start(backend) for _ in combinations(self._classes, 2))

    def add(self, state: States[CrossProducts], rows: Rows, backend: Backend) -> None:
        design, (y, *weights), _ = rows.columns
        program = _fitted(len(self._classes), bool(weights))
        *fitted, loss = map(
            Numbers, on_rows(program, backend, self._eta(rows, backend), y, *weights)
        )
        operands = Operands((), [loss], rows.status, rows.codes.keys, memo=rows.memo)
        backend.add_totals(_TOTAL, operands, state[0].totals.table(("loss",), backend).used)
        marks = [Numbers(y.values == k) for k in self._classes]
        for sums, (a, b) in zip(state, combinations(self._classes, 2), strict=True):
            columns = Columns(design, [marks[a], marks[b], fitted[a], fitted[b], *weights])
            self.step.add(sums, rows._replace(columns=columns), backend)

    def _eta(self, rows: Rows, backend: Backend) -> Array:
        (design, _, entries), keys = rows.columns, rows.codes.keys
        origin, coef, theta = map(backend.to_device, (self.origin, self.coef, self.theta))
        eta = backend.linear_predictor(design, len(rows.status), origin, coef, keys)
        if entries:
            with np.errstate(all="ignore"):
                eta += effects(entries, theta, keys)
        return eta


@dataclass
class _Gradient:
    prepare: Reader
    problems: Problems

    def start(self, backend: Backend) -> Sums:
        return Sums(backend.xp.zeros(self.problems.coef.shape))

    def add(self, state: Sums, rows: Rows, backend: Backend) -> None:
        (design, inputs, _), count = rows.columns, len(rows.status)
        program = _scores(self.problems.coef.shape[2] + 1, bool(inputs[1:]))
        runs, totals = np.array([[0, count, 0, 0]]), backend.xp.zeros((1, 1, 2, 0))
        whole = SortedRows(design, None, [Numbers(rows.status), *inputs], runs, count, {})
        backend.add_gradients(program, whole, self.problems, totals, state.sums)


class PairReweighting(Passes):
    """The sweep that `Irls` calls. Term 0 is not used, and then each class has the design's terms.

    A ridge is on each coefficient's distance from its mean over all the classes. That is not a
    diagonal, so it is part of these sums.
    """

    def __init__(self, job: Job, start: Start, selection: Selection, screened: Runs | None) -> None:
        super().__init__(job, start.blank, selection, screened)
        assert isinstance(start.blank.model, ClassLogits)
        self._classes, self._penalty = start.blank.model.outputs, start.penalty
        self._index = Index.settled(None, start.blank.keys)
        self._shape = packing(1 + (self._classes - 1) * self.contrasts.size, 1)

    def __call__(
        self, theta: Array, reweight: Reweight, active: Array, exact: bool
    ) -> CrossProducts:
        given, backend = np.zeros(self.origin.shape), self.backend
        given[:, -1] = reweight.values
        program = _pair(reweight.way, self.is_weighted, given.shape[1] - 1)
        step = self.iterations.step(program, given, active, exact)
        pairs = self.iterations.reduce(_Pairs(self.reader, step, *self._logits(theta)))
        sums = CrossProducts(self._shape, self._index, None, exact, backend.xp)
        sums.gram.origin.used[:, 0], sums.totals = 1.0, pairs[0].totals
        self._join([Arrangement(p, self.contrasts, backend).equations() for p in pairs], sums)
        if self._penalty is not None:
            self._penalise(sums, theta)
        return sums

    def gradient(self, theta: Array) -> Array:
        """Minus that of the loss and the ridge, for one key."""
        coef, _, origin = self._logits(theta[None])
        problems = Problems(coef[:, None], origin, np.full(1, -1), np.ones((1, 1), bool))
        found = self.backend.to_host(self.iterations.reduce(_Gradient(self.reader, problems)).sums)
        pull = 0.0 if self._penalty is None else self._pull(theta[None])[0]
        return np.append(0.0, self.by_term(found[0, 0]) - pull)

    def ridge(self, theta: Array) -> Array:
        """By key, what the penalty adds to the loss."""
        if self._penalty is None:
            return np.zeros(len(theta))
        return (self._pull(theta) * self._by_class(theta)).sum(axis=(1, 2)) / 2

    def _by_class(self, theta: Array) -> Array:
        return theta[:, 1:].reshape(len(theta), self._classes - 1, -1)

    def _logits(self, theta: Array) -> list[Array]:
        theta = self._by_class(theta)
        return self.iterations.moved(self.by_feature(theta, 0), theta, self.origin[:, :-1])

    def _pull(self, theta: Array) -> Array:
        assert self._penalty is not None
        theta = self._by_class(theta)
        return self._penalty[:, None] * (theta - theta.sum(axis=1, keepdims=True) / self._classes)

    def _columns(self, k: int) -> Array:
        return 1 + (k - 1) * self.contrasts.size + np.arange(self.contrasts.size)

    def _join(self, pairs: list[GramBatch], sums: CrossProducts) -> None:
        backend, xp, move = self.backend, self.backend.xp, self.backend.to_device
        (shape, gram, _, squares), own = sums.gram.grams, pairs[0].packing
        keys, square = xp.arange(len(gram)), move(own.square)
        responses, signs = slice(int(own.starts[-1]), int(own.diagonal[-1])), xp.ones(own.length)
        signs[responses] = -1.0
        totals = xp.zeros((self._classes, *pairs[0].gram.shape))
        rounded = xp.zeros((self._classes, len(gram), own.width))
        for pair, (a, b) in zip(pairs, combinations(range(self._classes), 2), strict=True):
            for k, part in ((a, pair.gram * signs), (b, pair.gram)):
                backend.merge(totals[k], part, keys, None)
                rounded[k] += 0.0 if pair.float64_squares is None else pair.float64_squares
            if a:
                places = shape.position(self._columns(b)[:, None], self._columns(a))
                gram[:, :, move(places)] = -pair.gram[:, :, square]
        for k in range(1, self._classes):
            columns = self._columns(k)
            gram[:, :, move(shape.position(columns[:, None], columns))] = totals[k][:, :, square]
            gram[:, :, move(shape.starts[-1] + columns)] = totals[k][:, :, responses]
            if squares is not None:
                squares[:, move(columns)] = rounded[k][:, :-1]
        gram[:, 0, 0] = totals[:, :, 0, 0].mean(axis=0)
        gram[:, 0, int(shape.diagonal[-1])] = totals[:, :, 0, responses.stop].sum(axis=0) / 2

    def _penalise(self, sums: CrossProducts, theta: Array) -> None:
        assert self._penalty is not None
        backend, (shape, gram, _, _) = self.backend, sums.gram.grams
        extra, others = np.zeros(gram.shape), self._classes - 1
        columns = np.arange(1, shape.terms).reshape(others, -1)
        shares = (np.eye(others) - 1 / self._classes)[:, :, None]
        extra[:, 0, shape.position(columns[:, None], columns)] = (
            shares * self._penalty[:, None, None]
        )
        extra[:, 0, shape.starts[-1] + columns] = -self._pull(theta)
        backend.merge(gram, backend.to_device(extra), backend.xp.arange(len(gram)), None)
        sums.totals.table(("loss",), backend).used[:, 0, 0] += backend.to_device(self.ridge(theta))
