"""Iteratively reweighted least squares, with backtracking, for all groups at once.

Newton's steps stay long while their gain vanishes in two cases: separation, and a far row that is
already fitted perfectly. They differ in whether the other rows determine every term, which one
more look finds out.
"""

from collections.abc import Callable

import numpy as np

from .. import backends, tuning
from ..backends import Backend
from ..backends.fetching import together
from ..backends.solved import Solved
from ..columns import Array
from ..design.contrasts import Contrasts
from ..statistics.arrange import Arrangement
from ..statistics.cross_products import CrossProducts
from ..statistics.equations import GramBatch
from .directions import Directions
from .least_squares import Solution, judged, solve_in_batches
from .precision import Precision, tolerances
from .products import Products
from .quasi_newton import polished
from .sweeps import Reweight, Steps, Sweep, UnweightedGram, Way

_MOST_PASSES = 100
# Errors come from the last point visited, so that point must itself be this near the solution.
_STEP_IN_ETA, _SQUARED_STEP_IN_ERRORS, _ROUNDING = 4e-8, 1e-15, 1e-14
# Shares of a typical row's variance: along a step that calls for a look, and of a perfect fit.
_VANISHED_WEIGHT, _SATURATED = 1e-11, 1e-9
_LONG_STEP_IN_ETA, _ROUGH_STEP_IN_ETA, _FAR_START = 1e-2, 2e-3, 0.1
# How many times its unweighted error marks a term as having lost its weight, or as unbounded.
_UNBOUNDED_ERROR = 1e4
# Steps take the observed curvature while they are short enough to trust it, and until the next one
# should be the last. They go back to it if the expected information shortens them only slowly.
# The first is just over 1, the step of a level with no claims, which would otherwise only creep.
_FIRST_CURVED_STEP, _LAST_CURVED_STEP, _SLOW_RATE = 1.01, 2e-4, 0.05

Keys = Array | slice
_ALL = slice(None)
# The keys that were examined; the directions in which some of them separate; and the solution for
# the other rows, to whose keys those directions refer.
Separation = tuple[Array, Directions, Solution]


class Irls:
    """`theta` holds the coefficients about the origin of the sweep's sums."""

    def __init__(
        self,
        sweep: Sweep,
        contrasts: Contrasts | None,
        unweighted: UnweightedGram,
        precision: Precision,
        backend: Backend,
        steps: Steps = Steps.EXACT,
    ) -> None:
        """With no `contrasts`, the sweep's Grams are the equations, and have no intercept."""
        self.sweep, self.unweighted, self.precision, self.backend = (
            sweep,
            unweighted,
            precision,
            backend,
        )
        self._contrasts, self._dummies, self.passes = contrasts, unweighted.dummies, 0
        self._steps, self._units = steps, unweighted.units
        self._wanted = (
            np.ones(unweighted.xx.shape[:2], bool)
            if unweighted.excluded is None
            else ~unweighted.excluded
        )
        self._wanted[:, 0] = contrasts is not None and contrasts.design.formula.intercept
        # Of a squared step. If it no longer shrinks, that is rounding; but scaled steps are uneven.
        self._near = 1e-12 if steps in (Steps.EXACT, Steps.CURVED) else 1e-14
        self._sizes = self._sizes_in(unweighted.xx, _ALL)
        self._reset()

    def _reset(self) -> None:
        keys, terms = self._wanted.shape
        self.theta, self.step, self._cautious_step, self._last_theta, self._last_step = np.zeros(
            (5, keys, terms)
        )
        self.inverse_cholesky = np.zeros((keys, terms, terms))
        self.separations: list[Separation] = []
        self.separated, self._has_stopped, self._is_curved = np.zeros((3, keys), bool)
        self.objective, self.loss, self._gain, self._stride = np.full((4, keys), np.inf)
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
        return self.variance * self.unweighted.xx[:, 0, 0] * self._units**2

    def run(self, start: Array | None = None, is_rough: bool = False) -> None:
        """A rough fit will only serve as a start. It stops early, and examines nothing."""
        self._tolerance = _ROUGH_STEP_IN_ETA if is_rough else _STEP_IN_ETA
        self._may_curve, limit = (
            self._steps is Steps.CURVED and not is_rough,
            self.passes + _MOST_PASSES,
        )
        if start is not None:
            self._reset()
            self.step = start * self._wanted
            while self.active.any() and self.passes < limit - _MOST_PASSES / 2:
                self._take_pass(self._newton)
                # A start that is far off is worse than none: it has wild rare levels, or has
                # missed a far row.
                if self._retreats.any() or not (self._gain <= _FAR_START * self._mass).all():
                    start = None
                    break
        if start is None or self.active.any():
            self._reset()
            # The first step must beat this, or a far row's mean would take long to come down.
            self.step[...] = self.unweighted.starts
            self._take_pass(Reweight(Way.START, self.unweighted.centres))
            if is_rough:
                self._wanted &= _kept(self.inverse_cholesky)
        while self.passes < limit:
            self._may_curve &= self.passes < limit - 5  # Even a failure leaves the usual errors.
            if np.count_nonzero(self.active):
                self._take_pass(self._newton)
            if np.count_nonzero(self.active) and self.passes < limit:
                continue
            if is_rough or not np.count_nonzero(self._is_suspect):
                break
            self._examine(np.flatnonzero(self._is_suspect))
        is_done = (self.converged | self.separated) & (self._steps is not Steps.BOUNDED)
        self.theta[is_done] += self.step[is_done]
        if self.unweighted.penalty is None:  # Where there is little noise, that step still counts.
            gain = np.where(is_done & self.converged, self._gain, 0.0)
            self.loss, self.pearson = self.loss - gain / 2, np.maximum(self.pearson - gain, 0)

    @property
    def _newton(self) -> Reweight:
        if self._may_curve and np.count_nonzero(self._is_curved & self.active):
            return Reweight(Way.CURVED, 1.0 * self._is_curved)
        self._is_curved[:] = False
        return Reweight()

    def polished(self, start: Array, inverse: Array, gradient: Callable[[Array], Array]) -> Array:
        """For one key: a start from which one pass should do, given a rough inverse Hessian."""
        penalty = 0.0 if self.unweighted.penalty is None else self.unweighted.penalty[0]

        def slope(theta: Array) -> Array:
            self.passes += 1
            return gradient(theta) - penalty * theta

        with np.errstate(all="ignore"):
            return polished(start[0], inverse, slope, self._sizes[0], _STEP_IN_ETA / 2)[None]

    def stats(self) -> dict[str, Array]:
        found = {"pearson": self.pearson, "converged": self.converged, "separated": self.separated}
        return {name: 1.0 * values[:, None] for name, values in found.items()}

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
        loss, totals, early = self._fetch(sums, trial)
        objective, penalty = loss, self.unweighted.penalty
        if penalty is not None:
            objective = loss + (penalty * trial * trial).sum(axis=1) / 2
        limit = self.objective + 1e-12 * (abs(self.objective) + self._mass)
        good = self.active & np.isfinite(objective) & (objective <= limit)
        keys, rejected = good.nonzero()[0], self.active ^ good
        has_rejected = np.count_nonzero(rejected) > 0
        if len(keys):
            if early is None or has_rejected:
                solution = self._solve(keys, sums, trial)
            else:
                solution = judged(early, backends.host(), np.asarray)
            at = _ALL if len(keys) == len(good) else keys
            gain = solution.explained[:, 0] + (solution.inverse_cholesky[:, 0, 0] * totals[at]) ** 2
            self.theta[at], self.loss[at], self.objective[at] = trial[at], loss[at], objective[at]
            self._take_step(at, solution, gain)
            if not is_first:
                self._judge(at, solution, gain)
        if has_rejected:
            self._retreat(rejected)

    def _fetch(self, sums: CrossProducts, trial: Array) -> tuple[Array, Array, Solved | None]:
        """On the host: the loss, NaN if any sum is not finite; and the working response's total.

        A few active keys are solved before their loss is known, so that one wait brings it all.
        """
        backend, packed, keys = self.backend, sums.gram.packed.used[:, 0], self.active.nonzero()[0]
        found = [sums.total("loss", backend), packed.sum(axis=1)]
        found.append(packed[:, int(sums.gram.packing.starts[-1])])
        if is_early := len(keys) * trial.shape[1] ** 2 <= 4 * tuning.FEW_VALUES:
            batch = self._equations(sums, trial)(keys)
            system = batch.system(backend, None, self._excluded(keys))
            found.append(backend.solve(system, tolerances(batch.stored_error)).buffer)
        loss, whole, totals, *rest = together(found, backend)
        early = Solved(rest[0], (len(keys), trial.shape[1], 1)) if is_early else None
        return loss + 0 * whole, totals, early

    def _take_step(self, keys: Keys, solution: Solution, gain: Array) -> None:
        """`gain` is the fall in deviance that the step promises."""
        self.step[keys], self.step[keys, :1] = solution.coef[:, 0], solution.level
        self.inverse_cholesky[keys] = solution.inverse_cholesky
        self.pearson[keys] = solution.rss[:, 0] + gain
        self._retreats[keys], self._is_bold[keys] = 0, False
        if np.count_nonzero(is_new := self.variance[keys] == 0):
            found = solution.weight[:, 0] / self.unweighted.xx[keys, 0, 0]
            self.variance[keys] = np.where(is_new, found, self.variance[keys])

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
        share = np.minimum(
            0.5 ** np.minimum(self._retreats[keys], 3), (held + 4 * self._units[keys]) / asked
        )
        # Unlike Newton's, the first step need not lead downhill at all.
        is_hopeless = (self._retreats[keys] > 2) & np.isinf(self._gain[keys])
        self.step[keys] *= np.where(is_hopeless, 0.0, share)[:, None]

    def _judge(self, keys: Keys, solution: Solution, gain: Array) -> None:
        """Settle which groups have converged, and set aside those that may never."""
        xx, step, squares = self.unweighted.xx[keys], self.step[keys], self._units[keys] ** 2
        weight, length = xx[:, 0, 0], np.einsum("ki,kij,kj->k", step, xx, step) / squares
        variance, is_decided = self.variance[keys] * squares, np.bool_(False)
        moves = self._moves(keys, step, self._sizes[keys])
        pivots = solution.inverse_cholesky.diagonal(0, 1, 2)
        lost_rank = np.bool_(False)
        if solution.null:
            lost_rank = (self._wanted[keys] & (pivots == 0)).any(axis=1)
        stride = moves.max(axis=1)
        converged, is_near = stride <= self._tolerance, length <= self._near * weight
        is_suspect = gain < _VANISHED_WEIGHT * variance * length
        if np.count_nonzero(converged | is_near | is_suspect | lost_rank):  # Seldom, and late.
            unit = weight / self.unweighted.counts[keys]
            is_long = length > _LONG_STEP_IN_ETA**2 * unit
            if len(self._dummies):
                is_long |= (moves[:, self._dummies] > _LONG_STEP_IN_ETA).any(axis=1)
            is_stalled = is_near & (gain > 0.9 * self._gain[keys])
            # Nearly redundant terms take steps that cancel in eta, and that never get short.
            is_idle = gain <= _SQUARED_STEP_IN_ERRORS * unit * variance
            is_settled = is_stalled | (is_idle & (length <= _STEP_IN_ETA**2 * weight))
            converged = (converged | (is_settled & ~is_long)) & ~lost_rank
            is_suspect = (lost_rank | (is_long & is_suspect)) & ~converged & (self._wait[keys] <= 0)
            # One long step can leave a term with no weight at all, and so with no further step.
            if self.unweighted.pivots is not None:
                is_vague = pivots > self._unbounded_pivots(keys)
                self._has_stopped[keys] = has_stopped = converged & is_vague.any(axis=1)
                converged, is_suspect = converged & ~has_stopped, is_suspect | has_stopped
            # Errors need the expected information, so only a pass that has it can be the last.
            is_decided, may_end = converged | is_suspect, ~self._is_curved[keys]
            self.converged[keys], self._is_suspect[keys] = converged & may_end, is_suspect & may_end
            self.active[keys] = ~(is_decided & may_end)
        if self._steps is not Steps.EXACT:
            self._hasten(keys, stride, ~is_decided & (stride < _FIRST_CURVED_STEP))
        self._wait[keys] -= 1
        self._gain[keys] = gain

    def _hasten(self, keys: Keys, stride: Array, is_near: Array) -> None:
        """Steps by the expected information alone may creep, or swing from side to side."""
        is_slow = ~self._is_curved[keys] & (stride > _SLOW_RATE * self._stride[keys])
        self._stride[keys] = stride
        if self._steps is Steps.CURVED:
            is_wanted = is_near & (is_slow | (stride > _LAST_CURVED_STEP))
            self._is_curved[keys] = is_wanted & self._may_curve
            return
        theta, step = self.theta[keys], self.step[keys]
        taken, change = theta - self._last_theta[keys], self._last_step[keys] - step
        self._last_theta[keys], self._last_step[keys] = theta, step
        # Barzilai and Borwein's length.
        pulled = np.einsum("kij,kj->ki", self.unweighted.xx[keys], taken)
        lengths = (pulled * taken).sum(axis=1) / (pulled * change).sum(axis=1)
        is_scaled = is_near & is_slow & (lengths > 0)
        self.step[keys] *= np.where(is_scaled, np.clip(lengths, 0.05, 10), 1.0)[:, None]

    def _unbounded_pivots(self, keys: Keys) -> Array:
        assert self.unweighted.pivots is not None
        return _UNBOUNDED_ERROR * self.unweighted.pivots[keys] / np.sqrt(self.variance[keys, None])

    def _sizes_in(self, xx: Array, keys: Keys) -> Array:
        """A dummy counts in full, however few its rows."""
        sizes = np.sqrt(abs(xx.diagonal(0, 1, 2)) / np.maximum(xx[:, :1, 0], 1e-300))
        sizes[:, self._dummies] = 1.0
        return sizes / self._units[keys, None]

    def _moves(self, keys: Keys, step: Array, sizes: Array) -> Array:
        """How far each term's step moves eta."""
        step = abs(step)
        return step * sizes * (step > _ROUNDING * abs(self.theta[keys]))

    def _examine(self, keys: Array) -> None:
        """Without the rows that are fitted perfectly: are all terms determined, and where?"""
        backend, limits = self.backend, _SATURATED * self.variance * self._units
        plain, weighted = (
            self._sweep(self.theta, Reweight(way, limits), self._is_suspect, True)
            for way in (Way.UNSATURATED_PLAIN, Way.UNSATURATED)
        )
        with np.errstate(all="ignore"):
            design = self._solve(keys, plain, self.theta)
            leap = _step_of(solution := self._solve(keys, weighted, self.theta))
            xx = Products.of(
                Arrangement(plain, self._contrasts, backend).equations(keys), backend
            ).xx
            distance = np.nan_to_num(self._moves(keys, leap, self._sizes_in(xx, keys))).max(axis=1)
            moves = self._moves(keys, self.step[keys], self._sizes[keys])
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

    def _solve(self, keys: Array, sums: CrossProducts, theta: Array) -> Solution:
        """The Newton step from `theta`."""
        equations, excluded = self._equations(sums, theta), self._excluded(keys)
        return solve_in_batches(equations, keys, theta.shape[1], self.backend, excluded)

    def _equations(self, sums: CrossProducts, theta: Array) -> Callable[[Array], GramBatch]:
        backend, penalty = self.backend, self.unweighted.penalty
        arrangement = Arrangement(sums, self._contrasts, backend)

        def equations(keys: Array) -> GramBatch:
            at = _ALL if len(keys) == len(theta) else keys
            found = arrangement.equations(None if at is _ALL else keys)
            if penalty is None:
                return found
            return found.penalised(penalty[at], backend, -penalty[at] * theta[at])

        return equations

    def _excluded(self, keys: Array) -> Array | None:
        return None if self.unweighted.excluded is None else self.unweighted.excluded[keys]


def _kept(inverse_cholesky: Array) -> Array:
    return inverse_cholesky.diagonal(0, 1, 2) != 0


def _step_of(solution: Solution) -> Array:
    return np.concatenate([solution.level, solution.coef[:, 0, 1:]], axis=1)
