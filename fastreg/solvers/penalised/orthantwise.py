"""One penalised problem with very many terms, from gradients alone: orthant-wise L-BFGS.

While no sign changes the objective is smooth, so each step is a quasi-Newton one among the terms
that are free to move, cut off where a coefficient reaches 0. Where the loss is nearly quadratic,
the best point on a step's line needs no further pass, which makes the method conjugate gradients.
"""

from collections import deque
from collections.abc import Generator

import numpy as np

from fastreg_kernels.cpu.vectors import add_multiple, dot

from ...columns import Array
from .objective import cost
from .preconditioner import Preconditioner, Solve

_PAIRS, _MOST_RETREATS, _ROUNDING = 8, 20, 1e-11
# These are moves, as `Terms.reach` measures them.
_LONGEST, _QUADRATIC = 8.0, 0.1
# Slow directions hide behind a short step, so several in a row must be short, unless they
# have been shrinking quickly.
_SHORT_STEPS, _QUICK, _FASTEST_RATE = 3, 0.3, 0.05
_ALL = slice(None)

# It yields the coefficients to try, and is sent their loss and their pull.
Search = Generator[Array, tuple[float, Array], None]


class Orthantwise:
    """Arrays go by class and term, flat. What it learns of the loss serves for later alphas too."""

    preconditioner: Preconditioner
    _l2: Array

    def __init__(
        self, start: Array, usable: Array, reach: Array, mass: float, is_positive: Array
    ) -> None:
        self.coef, self._usable, self._reach, self._mass = start * usable, usable, reach, mass
        self._is_positive = is_positive
        self._pairs = deque[tuple[Array, Array]](maxlen=_PAIRS)
        self.loss, self.converged, self.is_quadratic = np.nan, False, False

    def search(self, l1: Array, l2: Array, tolerance: float, is_final: bool) -> Search:
        """A final one may end with a step past its last `loss` and `pull`."""
        for step, change in self._pairs:
            change += (l2 - self._l2) * step
        self._l1, self._l2, self.converged, short, idle = l1, l2, False, 0, 0
        self._solved_with: Preconditioner | None = None
        self._has_kink = (l1 > 0) | self._is_positive
        self._is_smooth = not self._has_kink.any()
        moves = (1e-300, 1e-300)
        if np.isnan(self.loss):
            self.loss, self.pull = yield self.coef
        while np.isfinite(self.loss):
            signs, slope, step = self._direction()
            move = float(abs(step * self._reach).max())
            short = short + 1 if move <= tolerance else 0
            rate, moves = max(move / moves[1], moves[1] / moves[0], _FASTEST_RATE), (moves[1], move)
            is_near = rate < _QUICK and move * (rate if is_final else 1) <= tolerance
            if is_near or short >= _SHORT_STEPS or move <= 1e-3 * tolerance:
                trial, self.converged = self.coef + step * is_final, True
                self.coef = np.where(trial * signs < 0, 0.0, trial)
                return
            # With no penalty, separation keeps the steps long while their gain vanishes.
            is_idle = move > _QUADRATIC and dot(slope, step) < _ROUNDING * self._mass
            if (idle := (idle + 1) * is_idle) > _MOST_RETREATS:
                return
            if move > _LONGEST and not self.is_quadratic and self.preconditioner.blocks.size:
                # A level with little curvature asks for a step of any length.
                whole, block = step, self.preconditioner.blocks
                step = np.clip(step * self._reach, -_LONGEST, _LONGEST) / self._reach
                step[block] = whole[block]
            if not (yield from self._along(signs, slope, step, move)):
                self.converged = move <= 1e3 * tolerance
                if not self._pairs or self.converged:
                    return
                self._pairs.clear()
                self.loss, self.pull = yield self.coef  # They may have been inferred.

    def _direction(self) -> tuple[Array, Array, Array]:
        """The orthant, minus the objective's gradient in it, and the step."""
        coef, l2, preconditioner = self.coef, self._l2, self.preconditioner
        slope = self.pull - l2 * coef
        if self._is_smooth:
            if self._solved_with is not preconditioner:
                self._solved_with = preconditioner
                self._solve = preconditioner.smooth(self._usable, l2)
            return 0.0, slope, self._two_loops(slope, _ALL, self._solve)
        signs = np.sign(np.where(coef == 0, slope, coef)) * self._has_kink
        signs[self._is_positive] = 1.0
        slope -= self._l1 * signs
        is_free = self._usable & ((coef != 0) | (slope * signs > 0) | ~self._has_kink)
        free, step = np.flatnonzero(is_free), np.zeros(len(coef))
        # Among redundant terms the objective is linear. Coleman and Li's damping of those that are
        # heading for 0 makes the step end about where the first of them gets there.
        nearness = np.maximum(-slope[free] * signs[free], 0) / (abs(coef[free]) + 1e-300)
        ridge = l2[free] + nearness / 2
        solve = preconditioner.kinked(is_free, free, ridge, l2, self._has_kink)
        if len(free):
            step[free] = self._two_loops(slope[free], free, solve, nearness / 2)
        return signs, slope, step

    def _two_loops(
        self, slope: Array, free: Array | slice, solve: Solve, damping: Array = None
    ) -> Array:
        left, used = slope.copy(), []
        for whole_step, whole_change in reversed(self._pairs):
            step, change = whole_step[free], whole_change[free]
            change = change if damping is None else change + damping * step
            if (curvature := dot(step, change)) > 0:
                add_multiple(left, -(share := dot(step, left) / curvature), change)
                used.append((step, change, curvature, share))
        found = solve(left)
        if used:
            _, change, curvature, _ = used[0]
            found *= curvature / dot(change, solve(change))
        for step, change, curvature, share in reversed(used):
            add_multiple(found, share - dot(change, found) / curvature, step)
        return found

    def _along(
        self, signs: Array, slope: Array, step: Array, move: float
    ) -> Generator[Array, tuple[float, Array], bool]:
        """Move to a better point on the line, if there is one."""
        coef, l1, l2 = self.coef, self._l1, self._l2
        for _ in range(_MOST_RETREATS):
            trial = coef + step
            if not self._is_smooth:
                trial[trial * signs < 0] = 0.0
            taken = trial - coef
            if (promised := dot(slope, taken)) > 0:
                loss, pull = yield trial
                change = self.pull - pull
                bend, whole_change = dot(taken, change), change + l2 * taken
                curvature, gain = dot(taken, whole_change), self.loss - loss
                # Near the solution the loss changes by less than its rounding, but gradients tell.
                if abs(gain) < _ROUNDING * (abs(loss) + self._mass):
                    gain = promised - curvature / 2
                else:
                    gain += cost(coef, l1, l2) - cost(trial, l1, l2)
                if np.isfinite(gain + curvature):
                    share = promised / curvature if curvature > 0 else 1.0
                    is_quadratic = self.is_quadratic or (
                        move * max(share, 1) < _QUADRATIC
                        and abs(gain - promised + curvature / 2) * max(share, 1) ** 3
                        <= 1e-3 * curvature
                    )
                    if is_quadratic and share < 20 and self._keeps_signs(signs, taken, share):
                        loss = self.loss - share * (dot(self.pull, taken) - share * bend / 2)
                        trial, pull, gain = coef + share * taken, self.pull - share * change, 1e300
                    if gain >= 1e-4 * promised:
                        self._pairs.append((taken, whole_change))
                        self.coef, self.loss, self.pull = trial, loss, pull
                        return True
            step, move = step * 0.3, move * 0.3
        return False

    def _keeps_signs(self, signs: Array, taken: Array, share: float) -> bool:
        if self._is_smooth:
            return True
        # A coefficient that has just reached 0 should stay there.
        return not ((self.coef + max(share, 1) * taken) * signs <= 0)[taken * signs != 0].any()
