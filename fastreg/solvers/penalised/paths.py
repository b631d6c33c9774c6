"""The losses along a path of alphas, for all the rows and for each fold, and the chosen fit."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ...columns import Array
from .objective import Evaluation, Objective, Terms
from .penalty import Penalty
from .proximal_newton import ProximalNewton

# Moves, as `Terms.reach` measures them: for a start, a step of a path, and the fit that is given.
_ROUGH, _ON_PATH, FINAL = 2e-2, 1e-6, 1e-10
_STEPS_TO_AN_ANCHOR = 7


class Path(NamedTuple):
    """By group and alpha."""

    coef: Array | None
    nonzero: Array
    held_losses: Array
    """By fold, on the last axis."""


class Optimum(NamedTuple):
    """By group."""

    coef: Array
    converged: Array
    pull: Array


# From held-out losses so far: by group, the step to choose; and whether later ones could be better.
Chooser = Callable[[Array], tuple[Array, bool]]


class PathSolver(Protocol):
    def at(self, alphas: Array) -> Optimum: ...

    def along(self, alphas: Array, choose: Chooser) -> tuple[Path, Optimum]: ...


class AllAtOnce:
    """With few terms, every alpha and fold of every group is solved in the same passes."""

    def __init__(self, objective: Objective, terms: Terms, penalty: Penalty, start: Array) -> None:
        self._given, self._terms, self._start = (objective, terms, penalty), terms, start

    def _solved(
        self, alphas: Array, sets: Array, start: Array, hessians: Array | None, tolerance: float
    ) -> ProximalNewton:
        return ProximalNewton(*self._given, alphas, sets).run(start, hessians, tolerance)

    def at(self, alphas: Array, start: Array | None = None) -> Optimum:
        start = self._start[:, 0] if start is None else start
        found = self._solved(alphas[:, None], np.zeros(1, int), start[:, None], None, FINAL)
        return Optimum(found.coef, (found.converged | found.separated)[:, 0], found.pull)

    def along(self, alphas: Array, choose: Chooser) -> tuple[Path, Optimum]:
        (groups, steps), rows = alphas.shape, np.arange(len(alphas))
        whole = self._solved(alphas, np.zeros(steps, int), *self._interpolated(alphas), _ON_PATH)
        losses = self._held_losses(alphas, whole).reshape(groups, steps, -1)
        best = choose(losses)[0]
        solution = self.at(alphas[rows, best], whole.coef[rows, best])
        whole.coef[rows, best] = solution.coef[:, 0]
        return Path(whole.coef, np.count_nonzero(whole.coef[..., 1:], axis=2), losses), solution

    def _held_losses(self, alphas: Array, whole: ProximalNewton) -> Array:
        """Each fold starts from the whole, whose gradient less the fold's own is the others'."""
        objective, weight = self._given[0], self._terms.weight
        folds = weight.shape[1] - 1
        sets = np.tile(np.arange(1, folds + 1), alphas.shape[1])
        last = whole.coef - whole.step * whole.converged[..., None]
        known = (alphas, last, whole.loss, whole.pull, whole.hessians)
        alphas, start, loss, pull, hessians = (values.repeat(folds, axis=1) for values in known)
        hessians *= (weight[:, sets] / np.maximum(weight[:, :1], 1e-300))[..., None, None]
        active, first = (weight[:, sets] > 0) & np.isfinite(loss), None
        if (start == start * self._terms.usable[:, sets]).all():
            own = objective.held_out(start[:, :, None], sets - 1, active)
            first = Evaluation(loss - own.loss, own.loss, pull[:, :, None] - own.pull)
        found = ProximalNewton(*self._given, alphas, sets).run(start, hessians, _ON_PATH, first)
        losses = objective.held_out(found.coef[:, :, None], sets - 1, active).loss
        return np.where(found.converged | found.separated, losses, np.inf)

    def _interpolated(self, alphas: Array) -> tuple[Array, Array]:
        """Starts and Hessians for a path, from rough fits at a few of its steps."""
        steps = alphas.shape[1]
        stride = _STEPS_TO_AN_ANCHOR if steps > 4 * _STEPS_TO_AN_ANCHOR else 1
        anchors = np.unique(np.append(np.arange(0, steps, stride), steps - 1))
        sets = np.zeros(len(anchors), int)
        found = self._solved(alphas[:, anchors], sets, self._start, None, _ROUGH)
        places = np.interp(np.arange(steps), anchors, np.arange(len(anchors)))
        low, high, share = np.floor(places).astype(int), np.ceil(places).astype(int), places % 1
        coef, hessians = found.coef, found.hessians
        return (
            coef[:, low] + share[:, None] * (coef[:, high] - coef[:, low]),
            hessians[:, low] + share[:, None, None] * (hessians[:, high] - hessians[:, low]),
        )
