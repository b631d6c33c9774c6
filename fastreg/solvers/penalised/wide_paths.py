"""A path of alphas for a model with very many terms."""

from contextlib import suppress

import numpy as np

from ...columns import Array
from .objective import Objective, Terms
from .orthantwise import Orthantwise, Search
from .paths import Chooser, Optimum, Path
from .penalty import Penalty
from .preconditioner import Preconditioner

_ON_PATH, _FINAL = 1e-4, 1e-9
_MOST_PASSES, _PASSES_TO_FIRST_LOOK, _SLOW_PASSES = 5000, 4, 40


class InTurn:
    """For one group. Each alpha starts from the last, and the folds share their passes."""

    def __init__(
        self,
        objective: Objective,
        terms: Terms,
        penalty: Penalty,
        start: Array,
        blocks: list[Array],
        is_quadratic: bool,
        keeps_coef: bool,
    ) -> None:
        """`blocks` are the terms whose Hessian to use: at first, and if that proves slow."""
        self._objective, self._terms, self._penalty, self._start = objective, terms, penalty, start
        self._blocks, self._is_quadratic, self._keeps_coef = blocks, is_quadratic, keeps_coef

    def at(self, alphas: Array) -> Optimum:
        self._begin(1)
        return self._final(alphas[0])

    def along(self, alphas: Array, choose: Chooser) -> tuple[Path, Optimum]:
        self._begin(self._terms.weight.shape[1])
        whole, losses, kept, nonzero = self._solvers[0], [], [], []
        for alpha in alphas[0]:
            losses.append(self._solve(alpha, _ON_PATH)[1:])
            kept.append(whole.coef.astype(np.float64 if self._keeps_coef else np.float32))
            nonzero.append(np.count_nonzero(whole.coef[1:]))
            (best,), may_improve = choose(np.array(losses)[None])
            if not may_improve:
                break
        self._start = kept[best].reshape(self._start.shape).astype(float)
        self._begin(1)
        solution = self._final(alphas[0, best])
        kept[best], nonzero[best] = solution.coef[0, 0], np.count_nonzero(solution.coef[0, 0, 1:])
        path = (np.array(kept)[None] if self._keeps_coef else None, np.array([nonzero]))
        return Path(*path, np.array(losses)[None]), solution

    def _begin(self, count: int) -> None:
        terms, classes = self._terms, self._start.shape[1]
        reach, is_positive = terms.reach[0], terms.is_penalised & self._penalty.positive
        given = (np.tile(reach, classes), terms.mass[0], np.tile(is_positive, classes))
        self._solvers = [
            Orthantwise(self._start.ravel(), np.tile(usable, classes), *given)
            for usable in terms.usable[0, :count]
        ]
        self._held, self._held_losses = np.arange(count) - 1, np.zeros(count)
        self._looked_at: Array | None = None
        self._is_shortest = False
        """With no penalty, steps along the gradients themselves end at the shortest solution."""
        for solver in self._solvers:
            solver.is_quadratic = self._is_quadratic

    def _final(self, alpha: float) -> Optimum:
        self._is_shortest = not alpha and self._penalty.is_smooth
        self._solve(alpha, _FINAL)
        (solver,) = self._solvers
        coef, pull = (values.reshape(self._start.shape) for values in (solver.coef, solver.pull))
        return Optimum(coef, np.array([solver.converged]), pull)

    def _solve(self, alpha: float, tolerance: float) -> Array:
        """Returns each problem's held-out loss."""
        count, classes = len(self._solvers), self._start.shape[1]
        both = self._terms.penalties(self._penalty, np.full((1, count), alpha), np.arange(count))
        searches = [
            solver.search(
                np.tile(l1, classes), np.tile(l2, classes), tolerance, tolerance == _FINAL
            )
            for solver, l1, l2 in zip(self._solvers, both[0][0], both[1][0], strict=True)
        ]
        trials, due = np.zeros((1, count, *self._start.shape[1:])), _PASSES_TO_FIRST_LOOK
        replies: dict[int, tuple[float, Array] | None] = dict.fromkeys(range(count))
        self._look()
        for passes in range(1, _MOST_PASSES):
            with np.errstate(all="ignore"):
                active = _resumed(searches, replies, trials[0])
            if not active.any():
                break
            found = self._objective.evaluate(trials, self._held, active[None])
            self._held_losses[active] = found.held_loss[0, active]
            replies = {b: (found.loss[0, b], found.pull[0, b].ravel()) for b in active.nonzero()[0]}
            if passes == due:
                self._look(is_slow=passes >= _SLOW_PASSES)
                due += max(_PASSES_TO_FIRST_LOOK, passes // 2)
        return self._held_losses.copy()

    def _look(self, is_slow: bool = False) -> None:
        """Take the curvature again, if it may have changed much."""
        coef = np.array([solver.coef for solver in self._solvers]).reshape(
            1, -1, *self._start.shape[1:]
        )
        if is_slow and self._blocks[1:] and not self._is_shortest:
            self._blocks = self._blocks[1:]
        elif self._looked_at is not None:
            move = abs((coef[0, 0] - self._looked_at) * self._terms.reach[0]).max()
            if self._is_quadratic or move < 0.5:
                return
        self._looked_at = coef[0, 0]
        found = self._objective.curvature(coef, self._held, self._blocks[0])
        for solver, curvature in zip(self._solvers, found, strict=True):
            solver.preconditioner = Preconditioner(
                curvature.evened() if self._is_shortest else curvature
            )


def _resumed(
    searches: list[Search], replies: dict[int, tuple[float, Array] | None], trials: Array
) -> Array:
    """Write the next point of each search that goes on, and say which those are."""
    active = np.zeros(len(searches), bool)
    for number, reply in replies.items():
        with suppress(StopIteration):
            trial = searches[number].send(reply)  # type: ignore[arg-type]
            trials[number], active[number] = trial.reshape(trials.shape[1:]), True
    return active
