"""What a penalised fit minimises, as programs whose last inputs are the etas of the classes.

The inputs before them are the target, any weight and any offset.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import add
from typing import Literal

from ..backends.program import ONE, Expr, Program, equal, exp, input_, log, maximum, where
from .families import Family

Kind = Literal["gradient", "curvature", "weight", "summary"]


class Loss(ABC):
    classes: int

    @abstractmethod
    def loss(self, y: Expr, etas: list[Expr]) -> Expr: ...

    @abstractmethod
    def scores(self, y: Expr, etas: list[Expr]) -> list[Expr]: ...

    @abstractmethod
    def curvatures(self, y: Expr, etas: list[Expr]) -> list[Expr]: ...

    def pearson(self, y: Expr, etas: list[Expr]) -> Expr:
        return ONE


@dataclass(frozen=True)
class OneOutcome(Loss):
    family: Family
    classes = 1

    def loss(self, y: Expr, etas: list[Expr]) -> Expr:
        return self.family.loss(y, etas[0])

    def scores(self, y: Expr, etas: list[Expr]) -> list[Expr]:
        return [self.family.score(y, etas[0])]

    def curvatures(self, y: Expr, etas: list[Expr]) -> list[Expr]:
        return [self.family.curvature(y, etas[0])]

    def pearson(self, y: Expr, etas: list[Expr]) -> Expr:
        score = self.family.score(y, etas[0])
        return score * score / maximum(self.family.information(etas[0]), 1e-305)


@dataclass(frozen=True)
class Softmax(Loss):
    """The target is the number of a class. Every class has coefficients."""

    classes: int

    def _parts(self, etas: list[Expr]) -> tuple[list[Expr], list[Expr], Expr]:
        """The etas less the largest, their exponentials, and the sum of those."""
        top = reduce(maximum, etas)
        below = [eta - top for eta in etas]
        odds = list(map(exp, below))
        return below, odds, reduce(add, odds)

    def loss(self, y: Expr, etas: list[Expr]) -> Expr:
        below, _, total = self._parts(etas)
        return log(total) - reduce(add, (where(equal(y, k), e, 0) for k, e in enumerate(below)))

    def scores(self, y: Expr, etas: list[Expr]) -> list[Expr]:
        _, odds, total = self._parts(etas)
        return [equal(y, k) - part * (1 / total) for k, part in enumerate(odds)]

    def curvatures(self, y: Expr, etas: list[Expr]) -> list[Expr]:
        _, odds, total = self._parts(etas)
        return [part * (1 / total) * (1 - part * (1 / total)) for part in odds]


@lru_cache(maxsize=64)
def program_of(loss: Loss, kind: Kind, is_weighted: bool, has_offset: bool) -> Program:
    y, weight, first = input_(0), input_(1) if is_weighted else ONE, 1 + is_weighted + has_offset
    etas = [input_(first + number) for number in range(loss.classes)]
    etas = [eta + input_(first - 1) for eta in etas] if has_offset else etas
    if kind == "weight":
        return Program([weight])
    if kind == "curvature":
        outputs = loss.curvatures(y, etas)
    elif kind == "gradient":
        outputs = [loss.loss(y, etas), *loss.scores(y, etas)]
    else:
        outputs = [loss.loss(y, etas), loss.pearson(y, etas), loss.curvatures(y, etas)[0]]
    return Program([weight * output for output in outputs])
