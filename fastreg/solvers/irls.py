"""Iteratively reweighted least squares, with backtracking, for all groups at once.

Newton's steps stay long while their gain vanishes in two cases: separation, and a far row that is
already fitted perfectly. They differ in whether the other rows determine every term, which one
more look finds out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ..backends import Backend
from ..columns import Array
from ..design.contrasts import Contrasts
from ..statistics.arrange import Arrangement
from ..statistics.cross_products import CrossProducts
from ..statistics.equations import GramBatch
from .directions import Directions
from .least_squares import Solution, solve_in_batches
from .precision import Precision
from .products import Products

_MOST_PASSES = 100
# Errors come from the last point visited, so that point must itself be this near the solution.
_STEP_IN_ETA, _SQUARED_STEP_IN_ERRORS, _ROUNDING = 4e-8, 1e-15, 1e-14
# Shares of a typical row's variance: along a step that calls for a look, and of a perfect fit.
_VANISHED_WEIGHT, _SATURATED = 1e-11, 1e-9
_LONG_STEP_IN_ETA, _FAR_START = 1e-2, 0.1
# How many times its unweighted error marks a term as having lost its weight, or as unbounded.
_UNBOUNDED_ERROR = 1e4


class Way(Enum):
    NEWTON = auto()
    START = auto()
    """With no coefficients yet, each row starts from a mean between its target and the value."""
    UNSATURATED = auto()
    """Without the rows whose target is at an end of its range, and is fitted within the value."""
    UNSATURATED_PLAIN = auto()
    """The same rows, with their own weights."""


class Reweight(NamedTuple):
    way: Way = Way.NEWTON
    values: Array = 0.0
    """By key."""


# For coefficients by key, the keys that are active, and whether to be exact: the Gram of the terms
# and the working response, and the total "loss".
Sweep = Callable[[Array, Reweight, Array, bool], CrossProducts]
# The keys that were examined; the directions in which some of them separate; and the solution for
# the other rows, to whose keys those directions refer.
Separation = tuple[Array, Directions, Solution]


@dataclass
class UnweightedGram:
    """What the rows say with no reweighting, by key. Steps are measured against it."""

    counts: Array
    xx: Array
    """About the fit's origin."""
    centres: Array
    """The mean of the target."""
    levels: Array
    """An intercept that is about right with no slopes."""
    penalty: Array | None
    """By term, the weight of each squared coefficient in the deviance."""
    excluded: Array | None
    """By term, whether it is left out of the model."""
    pivots: Array | None
    """With no penalty, the diagonal of the inverse Cholesky factor."""


class Irls:
    """`theta` holds the coefficients about the origin of the sweep's sums."""

    def __init__(
        self,
        sweep: Sweep,
        contrasts: Contrasts,
        unweighted: UnweightedGram,
        precision: Precision,
        backend: Backend,
    ) -> None:
        self.sweep, self.unweighted, self.precision, self.backend = (
            sweep,
            unweighted,
            precision,
            backend,
        )
        self._contrasts, self._dummies, self.passes = contrasts, _dummies(contrasts), 0
        self._wanted = (
            np.ones(unweighted.xx.shape[:2], bool)
            if unweighted.excluded is None
            else ~unweighted.excluded
        )
        self._wanted[:, 0] = contrasts.design.formula.intercept
        self._reset()

    def _reset(self) -> None:
        keys, terms = self._wanted.shape
        self.theta, self.step, self._cautious_step = np.zeros((3, keys, terms))
        self.inverse_cholesky = np.zeros((keys, terms, terms))
        self.separations: list[Separation] = []
        self.separated, self._has_stopped = np.zeros((2, keys), bool)
        self.objective, self.loss, self._gain = np.full((3, keys), np.inf)
        self.pearson = np.full(keys, np.nan)
        self.variance = np.zeros(keys)
        """Of a typical row, at the first pass."""
        self.converged, self.is_one_valued, self._is_bold, self._is_suspect = np.zeros(
            (4, keys), bool
        )
        self._retreats, self._failed_leaps, self._wait = np.zeros((3, keys), int)
        self.active = self.unweighted.counts > 0

    @property
    def _mass(self) -> Array:
        return self.variance * self.unweighted.xx[:, 0, 0]

    def run(self, start: Array | None = None, examines: bool = True) -> None:
        if start is not None:
            self.step = start * self._wanted
            while self.active.any() and self.passes < _MOST_PASSES / 2:
                self._take_pass(Reweight())
                # A start that is far off is worse than none: it has wild rare levels, or has
                # missed a far row.
                if self._retreats.any() or not (self._gain <= _FAR_START * self._mass).all():
                    start = None
                    break
        if start is None or self.active.any():
            self._reset()
            # The first step must beat this, or a far row's mean would take long to come down.
            self.step[:, 0] = self.unweighted.levels
            self._take_pass(Reweight(Way.START, self.unweighted.centres))
            if not examines:
                self._wanted &= _kept(self.inverse_cholesky)
        while self.passes < _MOST_PASSES:
            if self.active.any():
                self._take_pass(Reweight())
            if examines and self._is_suspect.any():
                if not self.active.any() or self.passes >= _MOST_PASSES:
                    self._examine(np.flatnonzero(self._is_suspect))
            elif not self.active.any():
                break
        is_done = self.converged | self.separated
        self.theta[is_done] += self.step[is_done]

    def refactor(self) -> None:
        """Take the factor at the solution itself. 1 - leverage needs all its digits."""
        if (converged := self.converged.copy()).any():
            self.active, self.step[converged] = converged.copy(), 0.0
            self._take_pass(Reweight())
            self.converged = converged

    def _sweep(self, theta: Array, reweight: Reweight, keys: Array, exact: bool) -> CrossProducts:
        self.passes += 1
        return self.sweep(theta, reweight, keys, exact)

    def _take_pass(self, reweight: Reweight) -> None:
        def attempt() -> None:
            trial = self.theta + self.step
            sums = self._sweep(trial, reweight, self.active, self.precision.exact)
            with np.errstate(all="ignore"):
                self._advance(trial, sums, is_first=reweight.way is Way.START)

        self.precision.judged(attempt)

    def _advance(self, trial: Array, sums: CrossProducts, is_first: bool) -> None:
        """Move the groups whose trial is no worse, and shorten the others' steps."""
        backend, penalty = self.backend, self.unweighted.penalty
        objective = loss = backend.to_host(sums.total("loss", backend))
        if penalty is not None:
            objective = loss + (penalty * trial**2).sum(axis=1) / 2
        keys = np.flatnonzero(good := self._is_no_worse(objective, sums))
        if len(keys):
            solution, gain = self._solve(keys, sums, trial)
            self.theta[keys], self.loss[keys] = trial[keys], loss[keys]
            self.objective[keys], self.pearson[keys] = objective[keys], solution.rss[:, 0] + gain
            if (is_new := self.variance[keys] == 0).any():
                first = keys[is_new]
                self.variance[first] = solution.weight[is_new, 0] / self.unweighted.xx[first, 0, 0]
            self.step[keys], self.inverse_cholesky[keys] = (
                _step_of(solution),
                solution.inverse_cholesky,
            )
            self._retreats[keys], self._is_bold[keys] = 0, False
            if not is_first:
                self._judge(keys, gain)
        if (rejected := self.active & ~good).any():
            self._retreat(rejected)

    def _is_no_worse(self, objective: Array, sums: CrossProducts) -> Array:
        is_finite = np.isfinite(self.backend.to_host(sums.gram.packed.used[:, 0].sum(axis=1)))
        limit = self.objective + 1e-12 * (abs(self.objective) + self._mass)
        return self.active & is_finite & np.isfinite(objective) & (objective <= limit)

    def _retreat(self, rejected: Array) -> None:
        leapt, keys = rejected & self._is_bold, np.flatnonzero(rejected & ~self._is_bold)
        self._failed_leaps += leapt
        self.step[leapt], self._wait[leapt] = (
            self._cautious_step[leapt],
            2 ** self._failed_leaps[leapt],
        )
        self._is_bold[leapt] = False
        self._retreats[keys] += 1
        # A level whose weight has vanished asks for a step of any length.
        asked, held = (
            abs(a[keys][:, self._dummies]).max(1, initial=0) for a in (self.step, self.theta)
        )
        share = np.minimum(0.5 ** np.minimum(self._retreats[keys], 3), (held + 4) / asked)
        self.step[keys] *= share[:, None]

    def _judge(self, keys: Array, gain: Array) -> None:
        """Settle which groups have converged, and set aside those that may never."""
        xx, step = self.unweighted.xx[keys], self.step[keys]
        weight, length = xx[:, 0, 0], np.einsum("ki,kij,kj->k", step, xx, step)
        unit, variance = weight / self.unweighted.counts[keys], self.variance[keys]
        moves = self._moves(keys, step, xx)
        is_long = length > _LONG_STEP_IN_ETA**2 * unit
        if len(self._dummies):
            is_long |= (moves[:, self._dummies] > _LONG_STEP_IN_ETA).any(axis=1)
        is_stalled = (gain > 0.9 * self._gain[keys]) & (length <= 1e-12 * weight)
        # Nearly redundant terms take steps that cancel in eta, and that never get short.
        is_idle = gain <= _SQUARED_STEP_IN_ERRORS * unit * variance
        is_settled = is_stalled | (is_idle & (length <= _STEP_IN_ETA**2 * weight))
        lost_rank = (self._wanted[keys] & ~_kept(self.inverse_cholesky[keys])).any(axis=1)
        converged = ((moves.max(axis=1) <= _STEP_IN_ETA) | (is_settled & ~is_long)) & ~lost_rank
        is_suspect = lost_rank | (is_long & (gain < _VANISHED_WEIGHT * variance * length))
        is_suspect &= ~converged & (self._wait[keys] <= 0)
        # One long step can leave a term with no weight at all, and so with no further step.
        self._has_stopped[keys] = False
        if self.unweighted.pivots is not None and converged.any():
            is_vague = np.einsum("kii->ki", self.inverse_cholesky)[keys] > self._unbounded_pivots(
                keys
            )
            self._has_stopped[keys] = has_stopped = converged & is_vague.any(axis=1)
            converged, is_suspect = converged & ~has_stopped, is_suspect | has_stopped
        self._wait[keys] -= 1
        self._gain[keys], self.converged[keys], self._is_suspect[keys] = gain, converged, is_suspect
        self.active[keys] = ~(converged | is_suspect)

    def _unbounded_pivots(self, keys: Array) -> Array:
        assert self.unweighted.pivots is not None
        return _UNBOUNDED_ERROR * self.unweighted.pivots[keys] / np.sqrt(self.variance[keys, None])

    def _moves(self, keys: Array, step: Array, xx: Array) -> Array:
        """How far each term's step moves eta. A dummy's counts in full, however few its rows."""
        sizes = np.sqrt(np.einsum("kii->ki", xx) / xx[:, :1, 0])
        sizes[:, self._dummies] = 1.0
        return abs(step) * sizes * (abs(step) > _ROUNDING * abs(self.theta[keys]))

    def _examine(self, keys: Array) -> None:
        """Without the rows that are fitted perfectly: are all terms determined, and where?"""
        backend, limits = self.backend, _SATURATED * self.variance
        plain, weighted = (
            self._sweep(self.theta, Reweight(way, limits), self._is_suspect, True)
            for way in (Way.UNSATURATED_PLAIN, Way.UNSATURATED)
        )
        with np.errstate(all="ignore"):
            design = self._solve(keys, plain, self.theta)[0]
            leap = _step_of(solution := self._solve(keys, weighted, self.theta)[0])
            xx = Products.of(
                Arrangement(plain, self._contrasts, backend).equations(keys), backend
            ).xx
            distance = np.nan_to_num(self._moves(keys, leap, xx)).max(axis=1)
            moves = self._moves(keys, self.step[keys], self.unweighted.xx[keys])
        is_level = moves[:, 1:].max(axis=1, initial=0) < 1e-6 * moves[:, 0]
        self.is_one_valued[keys] = is_level & (xx[:, 0, 0] == 0)
        null = self._null_space(keys, design)
        is_short_of_rank = (self._wanted[keys] & ~_kept(solution.inverse_cholesky)).any(axis=1)
        is_free = np.isin(np.arange(len(keys)), null.keys if null else ())
        separated = is_free & (distance <= _LONG_STEP_IN_ETA**2)
        has_stopped = self._has_stopped[keys] & ~is_free
        converged = has_stopped | (~is_short_of_rank & (distance <= _STEP_IN_ETA))
        if null := null and null.chosen(separated[null.keys]):
            self._separate(keys, null, design, solution.inverse_cholesky)
        self.separated[keys], self.converged[keys] = separated, converged
        self._is_suspect[keys] = False
        self.active[keys] = self._is_bold[keys] = ~(separated | converged)
        self._cautious_step[keys] = self.step[keys]
        self.step[keys[~has_stopped]] = leap[~has_stopped]

    def _null_space(self, keys: Array, design: Solution) -> Directions | None:
        """What the rows behind this solution leave undetermined, beyond what all the rows do."""
        if (null := design.null) is None:
            return None
        is_new = self._wanted[keys[null.keys], null.terms]
        if self.unweighted.penalty is not None:
            # It holds every slope, and so the intercept too unless the target has one value.
            is_new &= self.is_one_valued[keys[null.keys]]
        return null.chosen(is_new)

    def _separate(
        self, keys: Array, null: Directions, design: Solution, inverse_cholesky: Array
    ) -> None:
        """The factor becomes that of the other rows, with a vast error along each null vector."""
        self.separations.append((keys, null, design))
        if self.unweighted.pivots is not None:
            scales = self._unbounded_pivots(keys)[null.keys, null.terms, None]
            inverse_cholesky[null.keys, null.terms] = null.with_unit_pivots() * scales
            rows = np.unique(null.keys)
            self.inverse_cholesky[keys[rows]] = np.tril(inverse_cholesky[rows])

    def _solve(self, keys: Array, sums: CrossProducts, theta: Array) -> tuple[Solution, Array]:
        """The Newton step from `theta`, and the fall in deviance that it promises."""
        backend, penalty, excluded = self.backend, self.unweighted.penalty, self.unweighted.excluded
        arrangement = Arrangement(sums, self._contrasts, backend)

        def equations(chosen: Array) -> GramBatch:
            found = arrangement.equations(None if len(chosen) == len(theta) else chosen)
            if penalty is None:
                return found
            return found.penalised(penalty[chosen], backend, -penalty[chosen] * theta[chosen])

        excluded = None if excluded is None else excluded[keys]
        solution = solve_in_batches(equations, keys, theta.shape[1], backend, excluded)
        totals = backend.to_host(sums.gram.packed.used[:, 0, int(sums.gram.packing.starts[-1])])
        of_level = (solution.inverse_cholesky[:, 0, 0] * totals[keys]) ** 2
        return solution, solution.explained[:, 0] + of_level


def _kept(inverse_cholesky: Array) -> Array:
    return np.einsum("kii->ki", inverse_cholesky) != 0


def _step_of(solution: Solution) -> Array:
    return np.concatenate([solution.level, solution.coef[:, 0, 1:]], axis=1)


def _dummies(contrasts: Contrasts) -> Array:
    spans = [span for piece, span in contrasts.categorical if not piece.feature]
    return np.concatenate([np.arange(0), *map(np.array, spans)])
