"""The theta of a negative binomial model, by maximum likelihood at given coefficients.

Its score is uncorrelated with theirs, so finding each in turn takes few rounds.
"""

import numpy as np

from ...backends.program import Operand, log1p
from ...columns import Array
from ...models.families import Family
from ...models.glm import Glm
from ...models.special import digamma_gaps
from .measuring import Measure, Row

_MOST_ROUNDS, _MOST_STEPS = 30, 25
# In log theta.
_LONGEST_STEP, _LAST_STEP, _SETTLED = 2.0, 1e-2, 2e-8
# Beyond so many times the larger means, the likelihood is linear in 1 / theta; and beyond the
# second, its slope is rounding.
_NEARLY_POISSON, _POISSON = 100.0, 1e8


def _slopes(family: Family, row: Row) -> list[Operand]:
    """The likelihood's derivatives by theta; twice that by 1 / theta at 0; mean² and mean³."""
    y, theta, mean = row.y, row.value, family.link.mean(row.eta)
    (digamma, trigamma), share = digamma_gaps(theta, y), 1 / (theta + mean)
    first = digamma - log1p(mean / theta) + (mean - y) * share
    second = trigamma + (mean / theta - (mean - y) * share) * share
    parts = (first, second, (y - mean) * (y - mean) - y, mean * mean, mean * mean * mean)
    return [row.weight * part for part in parts]


class ThetaSearch:
    """It changes the model's `thetas` in place. Infinity stands for Poisson's variance."""

    def __init__(self, model: Glm) -> None:
        assert model.thetas is not None
        self.thetas, thetas, self._rounds = model.thetas, model.thetas, 0
        self.errors, self._sizes = np.full((2, len(thetas)), np.nan)
        self.is_found, self.is_moving, self._is_at_boundary = np.zeros((3, len(thetas)), bool)

    def improve(self, measure: Measure, is_fitted: Array) -> bool:
        """Returns whether the coefficients must be found again."""
        is_active, self._rounds = is_fitted & ~self._is_at_boundary, self._rounds + 1
        found, is_searched = self.thetas.copy(), is_active.copy()
        self.is_found = is_fitted
        found[is_active & np.isinf(found)] = 1.0
        for _ in range(_MOST_STEPS):
            if not is_active.any():
                break
            is_active &= self._step(measure, found, is_active)
        with np.errstate(all="ignore"):
            # A theta that is very large is known only roughly, and hardly matters.
            tolerance = _SETTLED * np.fmax(1, self._sizes)
            self.is_moving = is_searched & (abs(np.log(found / self.thetas)) > tolerance)
        if not self.is_moving.any() or self._rounds > _MOST_ROUNDS:
            return False
        self.thetas[...] = found
        return True

    def _step(self, measure: Measure, thetas: Array, is_active: Array) -> Array:
        """Newton's, in log theta. Returns the keys that need another."""
        first, second, excess, squares, cubes = measure(_slopes, np.where(is_active, thetas, 1.0))
        with np.errstate(all="ignore"):
            bend = -(thetas * second + first)
            step = np.nan_to_num(np.where(bend > 0, first / bend, np.sign(first)))
            step = np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
            size = thetas / np.maximum(cubes / squares, 1e-3)
            self._sizes = np.where(is_active & np.isfinite(size), size, self._sizes)
            is_rising = (step > 0) & (excess <= 0) & (size > _NEARLY_POISSON)
            self._is_at_boundary |= is_active & (is_rising | (size > _POISSON))
            errors = np.where(self._is_at_boundary, np.nan, (-second) ** -0.5)
        self.errors[is_active] = errors[is_active]
        thetas[is_active] *= np.exp(step[is_active])
        thetas[self._is_at_boundary] = np.inf
        return (abs(step) > _LAST_STEP) & ~self._is_at_boundary
