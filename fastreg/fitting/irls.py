"""Iteratively reweighted least squares, with step halving, for all groups at once."""

from dataclasses import dataclass, replace

import numpy as np

from ..backends import Backend, Sample
from ..columns import Array, Numbers
from ..design.rows import Rows
from ..engine.arrange import Arrangement, solve_keys
from ..engine.index import Codes
from ..engine.job import Job
from ..engine.solve import Equations, Solution
from ..engine.sums import COUNT, LOSS, Sums
from ..models.estimates import Estimates
from ..models.forms import Linear
from ..models.predictor import Predictor
from .newton import Step
from .shrinkage import penalised

_MOST_PASSES = 100
_LEAST_VARIANCE = 1e-100
# Errors come from the last point visited, so that point must itself be this near the solution.
_STEP_IN_ETA, _SQUARED_STEP_IN_ERRORS = 4e-8, 1e-15
# Along a direction of separation the weights die away, while the steps stay long.
_VANISHED_WEIGHT = 1e-10


@dataclass(frozen=True)
class Reweight:
    is_first: bool
    """With no coefficients yet, each row starts from a mean near its own target."""

    def __call__(self, predictor: Predictor, rows: Rows, codes: Codes) -> tuple[Sample, Array]:
        form, xp = predictor.form, rows.xp
        assert isinstance(form, Linear) and form.family is not None
        eta = predictor.linear(rows, codes)[0]
        y = form.family.observed(rows, form.targets[0])
        point = form.family.first_guess(y, xp) if self.is_first else eta
        response, weights, loss = form.family.working(y, point, xp)
        xp.maximum(weights, _LEAST_VARIANCE, out=weights)
        response /= weights
        if self.is_first:
            response += point - eta
        if rows.weights is not None:
            weights *= rows.weights
            loss *= rows.weights
        columns = [*rows.numbers(form.coding.design.features[1:]), Numbers(response)]
        return Sample(columns, rows.status, weights), loss


@dataclass
class Yardstick:
    """The design with no reweighting, against which steps and the loss of weight are measured."""

    xx: Array
    """By key, about the fit's origin."""
    penalty: Array | None
    """By key and term, the weight of each squared coefficient in the deviance."""


class Irls:
    """Works on `fit`, whose coefficients about the origin are `theta`."""

    def __init__(self, job: Job, fit: Estimates, yardstick: Yardstick, exact: bool) -> None:
        self.job, self.fit, self.yardstick, self.exact = job, fit, yardstick, exact
        self.predictor = Predictor(fit, fit.selection, "nan")
        keys, _, terms = fit.coef.shape
        self.theta, self.step = np.zeros((2, keys, terms))
        self.root = np.zeros((keys, terms, terms))
        self.objective, self.loss, self.gain = np.full((3, keys), np.inf)
        self.converged, self.separated = np.zeros((2, keys), bool)
        self.active, self.passes = fit.stats["n"][:, 0] > 0, 0

    def run(self, start: Array | None) -> None:
        if start is not None:
            self.step = start.copy()
            self._take_pass(Reweight(False))
        # A start that is no good, or that gives a value to a redundant term, is thrown away.
        if start is None or (start != 0)[np.einsum("kii->ki", self.root) == 0].any():
            self.theta[:] = self.step[:] = self.converged[:] = 0
            self.active, self.objective[:] = self.fit.stats["n"][:, 0] > 0, np.inf
            self._take_pass(Reweight(True))
            self.objective[:] = np.inf
        while self.active.any() and self.passes < _MOST_PASSES:
            self._take_pass(Reweight(False))
        self.theta[self.converged] += self.step[self.converged]

    def _take_pass(self, reweight: Reweight) -> None:
        trial = self.theta + self.step
        fit = replace(self.fit, coef=trial[:, None], level=trial[:, :1])
        self.passes += 1
        step = Step(self.predictor.using(fit), reweight, self.exact, self.active)
        sums, backend = self.job.reduce(step, f"Iteration {self.passes}"), self.job.backend
        with backend.active(), np.errstate(all="ignore"):
            keys = self._accept(trial, sums, backend)
            if len(keys):
                self._advance(keys, sums, reweight.is_first, backend)

    def _accept(self, trial: Array, sums: Sums, backend: Backend) -> Array:
        """Move the groups whose trial is no worse, and halve the others' steps."""
        loss, penalty = sums.tally(LOSS, backend), self.yardstick.penalty
        objective = loss if penalty is None else loss + (penalty * trial**2).sum(axis=1) / 2
        is_whole = sums.tally(COUNT, backend) >= self.fit.stats["n"][:, 0] * (1 - 1e-12)
        is_finite = backend.to_host(backend.xp.isfinite(sums.gram[:, 0].sum(axis=1)))
        noise = 1e-12 * (abs(self.objective) + self.yardstick.xx[:, 0, 0])
        good = (
            self.active
            & is_whole
            & is_finite
            & (objective <= self.objective + noise)
            & np.isfinite(objective)
        )
        self.theta[good], self.objective[good], self.loss[good] = (
            trial[good],
            objective[good],
            loss[good],
        )
        self.step[self.active & ~good] /= 2
        return np.flatnonzero(good)

    def _advance(self, keys: Array, sums: Sums, is_first: bool, backend: Backend) -> None:
        solution, gain = self._solve(keys, sums, backend)
        step = np.concatenate([solution.level, solution.coef[:, 0, 1:]], axis=1)
        self.step[keys], self.root[keys] = step, solution.root
        self.exact |= not solution.is_precise
        if is_first:
            return
        xx = self.yardstick.xx[keys]
        weight, length = xx[:, 0, 0], np.einsum("ki,kij,kj->k", step, xx, step)
        sizes = np.sqrt(np.einsum("kii->ki", xx) / weight[:, None])
        sizes[:, _sparse_terms(self.fit)] = np.maximum(sizes[:, _sparse_terms(self.fit)], 1)
        unit = weight / self.fit.stats["n"][keys, 0]
        is_short = (abs(step) * sizes).max(axis=1) <= _STEP_IN_ETA
        is_stalled = (gain > 0.9 * self.gain[keys]) & (length <= 1e-12 * weight)
        is_done = is_short | is_stalled | (gain <= _SQUARED_STEP_IN_ERRORS * unit)
        separated = (gain < _VANISHED_WEIGHT * length) & (length > 1e-4 * unit)
        if self.yardstick.penalty is not None:  # It holds all but the intercept.
            separated &= (abs(step) * sizes)[:, 1:].max(axis=1, initial=0) < 1e-6 * abs(step[:, 0])
        self.gain[keys], self.separated[keys] = gain, separated
        self.converged[keys] = is_done & ~separated & solution.is_precise
        self.active[keys] = ~(self.converged[keys] | separated)

    def _solve(self, keys: Array, sums: Sums, backend: Backend) -> tuple[Solution, Array]:
        """The Newton step about the fit's origin, and the fall in deviance that it promises."""
        assert self.fit.form.coding is not None
        arrangement, penalty = (
            Arrangement(sums, self.fit.form.coding, backend),
            self.yardstick.penalty,
        )

        def equations(chosen: Array) -> Equations:
            moved = arrangement.equations(chosen).about(
                backend.to_device(self.fit.origin[chosen]), backend
            )
            if penalty is None:
                return moved
            return penalised(moved, penalty[chosen], backend, -penalty[chosen] * self.theta[chosen])

        solution = solve_keys(equations, keys, self.theta.shape[1] + 1, backend)
        shifted = solution.root[:, 0, 0] ** 2
        totals = backend.to_host(
            sums.gram[:, 0, sums.packing.starts[-1]] + sums.gram[:, 0, 0] * sums.origin[:, -1]
        )
        return solution, solution.explained[:, 0] + shifted * totals[keys] ** 2


def _sparse_terms(fit: Estimates) -> Array:
    """The plain dummies, whose steps count in full however few rows they have."""
    assert fit.form.coding is not None
    spans = [span for piece, span in fit.form.coding.sparse if not piece.feature]
    return np.concatenate([np.arange(0), *map(np.array, spans)])
