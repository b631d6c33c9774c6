"""A multinomial logit: for each class but the first, its log odds against the first."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa

from fastreg_kernels.layout import MISSING

from ..backends import Backend, Operands
from ..backends.program import Expr, Program, constant, equal, exp, input_, log, maximum, where
from ..columns import Array, Numbers
from ..design.encoders import Encoder
from ..design.frame import ModelFrame
from ..design.index import Codes, Index
from ..values import labels_of
from .base import Model, Parameters, Stats
from .jacobian import Jacobian
from .linear import LinearModel


def softmax(log_odds: list[Expr], y: Expr) -> tuple[list[Expr], Expr, Expr]:
    """The probabilities, the loss, and whether the first of the likeliest classes is y."""
    etas, classes = [constant(0), *log_odds], len(log_odds) + 1
    highest, own, likeliest = reduce(maximum, etas), etas[0], constant(classes - 1)
    odds = [exp(eta - highest) for eta in etas]
    for k in range(1, classes):
        own = where(equal(y, k), etas[k], own)
        likeliest = where(equal(etas[-1 - k], highest), classes - 1 - k, likeliest)
    total = reduce(add, odds)
    return [part * (1 / total) for part in odds], log(total) + (highest - own), equal(y, likeliest)


def softmax_of_inputs(classes: int) -> tuple[list[Expr], Expr, Expr]:
    """They are the log odds, and then the row's class."""
    return softmax(list(map(input_, range(classes - 1))), input_(classes - 1))


@lru_cache(maxsize=16)
def _probabilities(classes: int) -> Program:
    return Program(softmax_of_inputs(classes)[0])


def on_rows(program: Program, backend: Backend, eta: Array, *others: Numbers) -> Array:
    """A program whose inputs are each row of `eta`, and then the others."""
    inputs, status = [*map(Numbers, eta), *others], backend.xp.zeros(eta.shape[1], np.uint8)
    return backend.evaluate(program, Operands((), inputs, status))


@dataclass(frozen=True, eq=False)
class ClassLogits(LinearModel):
    """As it is applied to rows. Coefficients and eta go by class, where others go by target."""

    classes: pa.Array = field()
    is_least_squares = estimates_dispersion = False

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def target_label(self) -> str:
        return f"{self.targets[0].label} = {' | '.join(labels_of(self.classes))}"

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder.of(self.classes)

    def target(self, frame: ModelFrame) -> Numbers:
        """Each row's class. One that the fit never saw counts as a gap."""
        codes = self._encoder.encode(*frame.labels(self.targets[0]), None, frame.backend, False)
        frame.flag(codes < 0, MISSING)
        return Numbers(codes)

    def row_inputs(self, frame: ModelFrame) -> list[Numbers]:
        return [self.target(frame), *([] if frame.weights is None else [Numbers(frame.weights)])]

    def observed(self, frame: ModelFrame) -> Array:
        """By class and row, 1 or 0."""
        return 1.0 * (self.target(frame).values == frame.xp.arange(self.outputs)[:, None])

    def mean(self, eta: Array, backend: Backend) -> Array:
        return on_rows(_probabilities(self.outputs), backend, eta)


@dataclass(frozen=True, eq=False)
class Multinomial(Model):
    """As its errors and tests see it: all the classes' coefficients in one list, about zero."""

    logits: ClassLogits
    title, scale, ratio = "Multinomial logistic regression", "log odds", "odds ratio"
    intercept = is_least_squares = estimates_dispersion = False

    def __post_init__(self) -> None:
        logits = self.logits
        vars(self).update(text=logits.text, targets=logits.targets, fields=logits.fields)

    @property
    def classes(self) -> pa.Array:
        return self.logits.classes

    @cached_property
    def names(self) -> list[str]:
        labels = labels_of(self.classes)[1:]
        return [f"{label}:{term}" for label in labels for term in self.logits.names]

    @property
    def inputs(self) -> list[str]:
        return self.logits.inputs

    @property
    def target_label(self) -> str:
        return self.logits.target_label

    def by_class(self, flat: Array, xp: Any = np) -> Array:
        """With an axis for the classes, before one for the design's terms, constant and all."""
        first = not self.logits.intercept
        placed = xp.zeros((*flat.shape[:-1], len(self.classes) - 1, self.logits.contrasts.size))
        named = placed[..., first:]
        named[...] = flat[..., 1:].reshape(named.shape)
        return placed

    def flat(self, by_class: Array) -> Array:
        """The other way, on the host."""
        named = by_class[..., not self.logits.intercept :]
        named = named.reshape(*named.shape[:-2], named.shape[-2] * named.shape[-1])
        return np.concatenate([np.zeros((*named.shape[:-1], 1), named.dtype), named], axis=-1)

    def linear(self, frame: ModelFrame, codes: Codes, parameters: Parameters) -> Array:
        """A row has many scores. So the Jacobian holds them all, and `score` is 1."""
        return frame.xp.zeros((1, frame.count))

    def observed(self, frame: ModelFrame) -> Array:
        return frame.xp.ones((1, frame.count))

    def jacobian(self, frame: ModelFrame, codes: Codes, parameters: Parameters) -> Jacobian:
        logits, backend, xp = self.logits, frame.backend, frame.xp
        levels = Index.settled(logits.contrasts, None).encode(frame, backend).levels
        for found in levels:
            frame.flag(found < 0, MISSING)
        codes, coef = (
            codes._replace(levels=[xp.maximum(found, 0) for found in levels]),
            parameters.coef,
        )
        own = Parameters(
            self.by_class(coef[:, 0], xp), xp.zeros((len(coef), logits.contrasts.size))
        )
        with np.errstate(all="ignore"):
            errors = logits.observed(frame) - logits.mean(logits.linear(frame, codes, own), backend)
            terms, columns = logits.jacobian(frame, codes, own).dense(), []
            for error in errors[1:]:
                columns += [Numbers(error)] if logits.intercept else []
                columns += [Numbers((terms * error).T)] if len(terms) else []
        return Jacobian(backend, frame.count, codes.keys, columns, parameters.origin)

    def dispersion(self, stats: Stats, df_resid: Array) -> Array:
        return np.array(1.0)
