"""Many small penalised problems at once: every group, fold and alpha shares each pass.

A step minimises the penalty plus a quadratic model of the loss. A gradient costs a fraction of a
Hessian, so a problem keeps the one that it was given, with BFGS's corrections, while that serves.
"""

import numpy as np

from ...columns import Array
from .objective import Evaluation, Objective, Terms, cost
from .partialling import partialled
from .penalty import Penalty
from .squares import descended

# Where its link has an edge, a problem whose steps keep failing is pressed against that.
_MOST_PASSES, _MOST_RETREATS, _MOST_FAILURES = 100, 12, 20
# These are moves, as `Terms.reach` measures them.
_FAR, _STALLED = 0.05, 1e-7
# With steps that shrink more slowly than this, a new Hessian is the cheaper way.
_SLOWEST_RATE, _FASTEST_RATE = 0.2, 0.01
# Shares of the mass: a change in the loss that is rounding, and a gain that has vanished.
_ROUNDING, _VANISHED = 1e-12, 1e-11


class ProximalNewton:
    """Arrays go by group and problem, and then by term."""

    def __init__(
        self, objective: Objective, terms: Terms, penalty: Penalty, alphas: Array, sets: Array
    ) -> None:
        self._objective, self._terms, self._penalty, self._sets = objective, terms, penalty, sets
        self._alphas, (self._l1, self._l2) = alphas, terms.penalties(penalty, alphas, sets)
        self.converged, self.separated = np.zeros((2, *alphas.shape), bool)
        self.loss, self._value, self._move = np.full((3, *alphas.shape), np.inf)
        self.pull, self.step = np.zeros((2, *self._l1.shape))

    def run(
        self,
        start: Array,
        hessians: Array | None,
        tolerance: float,
        known: Evaluation | None = None,
    ) -> "ProximalNewton":
        """`coef` ends within about `tolerance`, and one `step` past the last loss and pull.

        If the start's evaluation is `known`, that saves a pass.
        """
        usable = self._terms.usable[:, self._sets]
        self.coef, active = start * usable, self._terms.weight[:, self._sets] > 0
        active &= np.isfinite(self._alphas) & np.isfinite(self.coef).all(axis=2)
        self.hessians = np.zeros(usable.shape + usable.shape[2:]) if hessians is None else hessians
        curved, retreats = active & (hessians is None), np.zeros(active.shape, int)
        failures = retreats.copy()
        with np.errstate(all="ignore"):
            for _ in range(_MOST_PASSES):
                if not active.any():
                    break
                good, known = self._try(active, curved & active, known), None
                retreats = np.where(good, 0, retreats + 1)
                self.step[active & ~good] *= np.where(retreats > 1, 0.1, 0.3)[active & ~good, None]
                if good.any():
                    curved[good] = self._advance(good.nonzero(), curved[good], tolerance)
                curved |= ~good
                active &= ~(self.converged | self.separated)
                failures += active & ~good
                active &= (
                    (retreats < _MOST_RETREATS)
                    & (failures * self._terms.has_edge < _MOST_FAILURES)
                    & np.isfinite(self._value)
                )
        self.coef[self.converged] += self.step[self.converged]
        return self

    def _try(self, active: Array, curved: Array, known: Evaluation | None) -> Array:
        """Move the problems whose step makes them no worse, and say which they are."""
        trial = self.coef + self.step
        found = known or self._objective.evaluate(trial[:, :, None], self._sets - 1, active, curved)
        pull, value = found.pull[:, :, 0], found.loss + cost(trial, self._l1, self._l2)
        slack = _ROUNDING * (abs(self._value) + self._terms.mass[:, None])
        good = active & np.isfinite(value + pull.sum(axis=2)) & (value <= self._value + slack)
        if (kept := good & ~curved & np.isfinite(self._value)).any():
            change = self.pull[kept] - pull[kept]
            self.hessians[kept] += _bfgs(self.hessians[kept], self.step[kept], change)
        if found.hessians is not None:
            self.hessians[good & curved] = found.hessians[good[curved], 0]
        self.coef[good], self.pull[good], self._value[good] = trial[good], pull[good], value[good]
        self.loss[good] = found.loss[good]
        return good

    def _advance(self, at: tuple[Array, Array], is_exact: Array, tolerance: float) -> Array:
        """Find and judge the next steps. Returns which call for a new Hessian."""
        terms, coef, l1, l2 = self._terms, self.coef[at], self._l1[at], self._l2[at]
        step = self._solved(at)
        moves = abs(step) * (abs(step) > 1e-14 * abs(coef)) * terms.reach[at[0]]
        move, before = moves.max(axis=1), self._move[at]
        gain = (self.pull[at] * step).sum(axis=1) + cost(coef, l1, l2) - cost(coef + step, l1, l2)
        is_slow, is_idle = move > _SLOWEST_RATE * before, gain < _VANISHED * terms.mass[at[0]]
        # Nearly redundant terms take steps that cancel in eta, and that never get short.
        is_still = np.einsum("ki,kij,kj->k", step, self.hessians[at], step) < (
            (1e-3 * _STALLED) ** 2 * terms.mass[at[0]]
        )
        is_stalled = is_exact & is_slow & ((move < _STALLED) | (is_still & (move < _FAR / 10)))
        # The error after a step is about as much smaller as that step was than the last.
        rate = np.where(np.isfinite(before), np.clip(2 * move / before, _FASTEST_RATE, 1), 1)
        self.converged[at] = (move * rate <= tolerance) | is_stalled
        is_settled = moves[:, terms.is_penalised].max(axis=1, initial=0) <= max(tolerance, _STALLED)
        self.separated[at] = is_idle & is_settled & (move > _FAR)
        self.step[at], self._move[at] = step, move
        return is_slow | (move > _FAR)

    def _solved(self, at: tuple[Array, Array]) -> Array:
        terms, sets = self._terms, (at[0], self._sets[at[1]])
        usable, shrunk = terms.usable[sets], terms.is_penalised
        scale = np.where(shrunk, terms.scale[sets], 1.0)
        factors = usable / np.where(usable, scale, 1.0)
        hessians = self.hessians[at] * factors[:, :, None] * factors[:, None, :]
        guard = self._l2[at] * ~shrunk
        np.einsum("kii->ki", hessians)[...] += guard * usable
        pull = (self.pull[at] - guard * self.coef[at]) * factors
        gram, pull, others = partialled(hessians, pull[:, None], shrunk)
        l1, l2 = self._penalty.strengths(self._alphas[at], terms.weight[sets])
        coef, step = (self.coef[at] * scale)[:, shrunk], np.zeros(usable.shape)
        if self._penalty.is_smooth:
            ridge = l2[:, None] + 1e-14 * np.einsum("kii->ki", gram) + 1e-300
            np.einsum("kii->ki", gram)[...] += ridge
            moved = np.linalg.solve(gram, (pull[:, 0] - l2[:, None] * coef)[..., None])[..., 0]
        else:
            # Rounding leaves the Hessian of redundant terms indefinite, and gives a level whose
            # rows are fitted perfectly no curvature at all. This only shortens their steps.
            least = terms.mass[at[0], None] * (terms.reach[at[0]] * factors)[:, shrunk] ** 2
            squares = np.einsum("kii->ki", gram)
            squares += np.where(squares > 0, 1e-11 * squares, 1e-14 * least)
            given = (gram, pull + coef[:, None] @ gram, l1[:, None, None], l2[:, None, None])
            moved = descended(*given, self._penalty.positive, coef[:, None])[0][:, 0, 0] - coef
        step[:, shrunk], step[:, ~shrunk] = moved, others(moved[:, None, None])[:, 0, 0]
        # A coefficient that is to be 0 must be so exactly.
        is_zeroed = np.zeros(usable.shape, bool)
        is_zeroed[:, shrunk] = moved == -coef
        return np.where(is_zeroed, -self.coef[at], step * factors)


def _bfgs(hessians: Array, step: Array, change: Array) -> Array:
    """What to add so that they give this change in the gradient, unless that is rounding."""
    expected = np.einsum("kij,kj->ki", hessians, step)
    seen, supposed = (np.einsum("ki,ki->k", side, step)[:, None] for side in (change, expected))
    is_sound = (seen > 0.1 * supposed) & (seen < 10 * supposed)
    gained, lost = (
        np.where(is_sound, side / np.sqrt(length), 0.0)
        for side, length in ((change, seen), (expected, supposed))
    )
    return gained[:, :, None] * gained[:, None] - lost[:, :, None] * lost[:, None]
