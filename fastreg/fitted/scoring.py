"""Metrics of a model's predictions: those of regression, and for a GLM or classes some more."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..backends import Backend, Operands
from ..backends.program import ONE, Program, expm1, input_, where
from ..columns import Array, Block, Numbers
from ..design.frame import ModelFrame
from ..design.index import Codes, Index
from ..models.families import Family
from ..models.glm import Glm
from ..models.multinomial import ClassLogits, softmax_of_inputs
from ..passes.reducers import State
from ..statistics.descriptive.prediction_errors import PredictionErrors, Scores
from ..statistics.descriptive.roc import RocHistogram
from .predictor import Predictor

_Prepared = tuple[ModelFrame, Codes, Array]

_GLM_TOTALS = ("loss", "least_loss", "trials", "correct")
_LARGEST_LOSS = 1e250


@dataclass
class Scored(State):
    errors: PredictionErrors
    roc: RocHistogram

    def parts(self) -> Iterable[State]:
        return self.errors, self.roc


@lru_cache(maxsize=32)
def _glm_totals(family: Family, is_weighted: bool) -> Program:
    y, eta, weight = input_(0), input_(1), input_(2) if is_weighted else ONE
    # Cut short of infinity, which would spoil the other totals too.
    loss = family.loss(y, eta)
    outputs = (
        where(loss < _LARGEST_LOSS, loss, _LARGEST_LOSS),
        family.least_loss(y),
        1,
        where(eta > family.link.even, y, 1 - y),
    )
    return Program([weight * output for output in outputs])


@lru_cache(maxsize=16)
def _class_totals(classes: int, is_weighted: bool) -> tuple[Program, Program]:
    """Also the error: what the row's own class lacks of a probability of 1."""
    _, loss, is_correct = softmax_of_inputs(classes)
    weight = input_(classes) if is_weighted else ONE
    return Program([weight * loss, 0, weight, weight * is_correct]), Program([-expm1(-loss)])


def _add_classes(
    errors: PredictionErrors, model: ClassLogits, frame: ModelFrame, keys: Array | None, eta: Array
) -> None:
    backend, inputs = frame.backend, [*map(Numbers, eta), *model.row_inputs(frame)]
    totals, error = _class_totals(model.outputs, frame.weights is not None)
    operands = Operands((), inputs, frame.status, keys)
    backend.add_totals(totals, operands, errors.totals.table(_GLM_TOTALS, backend).used)
    lacking = backend.evaluate(error, operands._replace(keys=None))[0]
    errors.add_errors(frame, backend.xp.ones(frame.count), lacking, keys, backend)


def _predicted(predictor: Predictor, block: Block, backend: Backend) -> _Prepared:
    frame, codes = predictor.frame(block, backend)
    return frame, codes, predictor.linear(frame, codes)


@dataclass(frozen=True)
class Scorer:
    """For a predictor of one target. `finish` gives an array by key for each metric."""

    predictor: Predictor
    fallbacks: Sequence[Predictor] = ()
    """Each for the rows that those before it cannot predict."""
    is_pooled: bool = False
    """Whether all the groups count as one."""

    def start(self, backend: Backend) -> Scored:
        index = Index.settled(None, None) if self.is_pooled else self.predictor.index
        return Scored(PredictionErrors(index, backend.xp), RocHistogram(index.key_count))

    def prepare(self, block: Block, backend: Backend) -> _Prepared:
        return _predicted(self.predictor, block, backend)

    def add(self, state: Scored, prepared: _Prepared, backend: Backend) -> None:
        frame, keys = prepared[0], None if self.is_pooled else prepared[1].keys
        dropped = self._add_rows(state, self.predictor, prepared, keys)
        if dropped is not None and keys is not None:  # A key that is not known is now negative.
            keys = self.predictor.index.encode(frame, backend).keys
        for fallback in self.fallbacks:
            if dropped is not None and keys is not None:
                dropped = dropped & (keys >= 0)
            if dropped is None or not bool(dropped.any()):
                return
            prepared = _predicted(fallback, frame.only(dropped), backend)
            frame, keys = prepared[0], None if keys is None else keys[dropped]
            dropped = self._add_rows(state, fallback, prepared, keys)
        if dropped is not None:
            state.errors.totals.count("dropped", dropped, None, keys, backend)

    def _add_rows(
        self, state: Scored, predictor: Predictor, prepared: _Prepared, keys: Array | None
    ) -> Array | None:
        """Under these keys, which need not be the predictor's. Returns the rows that were not."""
        (frame, codes, eta), errors = prepared, state.errors
        model, backend = predictor.model, frame.backend
        if keys is None and model.is_least_squares and model.contrasts:  # It cannot overflow.
            (truth,) = frame.numbers([(target := model.targets[0],)])
            if target.op not in ("name", "index"):
                predictor.observed(frame)  # The transform may have no value in some rows.
            errors.compare(frame, truth, Numbers(predictor.mean(eta, frame, codes)[0]), backend)
        elif isinstance(model, ClassLogits):
            _add_classes(errors, model, frame, keys, eta)
        else:
            y = predictor.observed(frame)
            errors.add_errors(
                frame, y[0], predictor.residuals(y, eta, frame, codes)[0], keys, backend
            )
            if isinstance(model, Glm):
                self._add_glm(state, model, frame, keys, codes.keys, y[0], eta[0])
        return frame.dropped()

    def _add_glm(
        self,
        state: Scored,
        model: Glm,
        frame: ModelFrame,
        keys: Array | None,
        own_keys: Array | None,
        y: Array,
        eta: Array,
    ) -> None:
        backend, xp, weights = frame.backend, frame.xp, frame.weights
        inputs = [Numbers(values) for values in (y, eta, weights) if values is not None]
        program = _glm_totals(model.family_given(input_(len(inputs))), weights is not None)
        inputs += model.thetas_of(own_keys, frame.count, backend)
        totals = state.errors.totals
        operands = Operands((), inputs, frame.status, keys)
        backend.add_totals(program, operands, totals.table(_GLM_TOTALS, backend).used)
        if model.is_binary:
            owners = xp.zeros(frame.count) if keys is None else keys.astype(np.float64)
            events, others = (share if weights is None else share * weights for share in (y, 1 - y))
            state.roc.add(
                [backend.to_host(xp.stack([owners, eta, events, others])[:, frame.usable()])]
            )

    def finish(self, state: Scored, backend: Backend) -> Scores:
        scores, model = state.errors.scores(backend), self.predictor.model
        if not isinstance(model, Glm | ClassLogits):
            return scores
        loss, least, trials, correct = (
            backend.to_host(state.errors.total(name, backend)) for name in _GLM_TOTALS
        )
        scores["deviance"] = np.where(
            loss < 1e-50 * _LARGEST_LOSS, np.maximum(2 * (loss - least), 0), np.inf
        )
        if isinstance(model, ClassLogits):
            del scores["r2"]
        if model.is_binary or isinstance(model, ClassLogits):
            with np.errstate(all="ignore"):
                scores.update(accuracy=correct / trials, log_loss=loss / trials)
        if model.is_binary:
            scores["auc"], scores["auc_error"] = state.roc.auc()
        return scores
