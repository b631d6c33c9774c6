"""Levenberg-Marquardt with scaling and bounds, for all groups at once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..backends import Backend, Sample
from ..columns import Array, Numbers
from ..design.rows import Rows
from ..engine.arrange import solve_keys
from ..engine.index import Codes
from ..engine.job import Job
from ..engine.packing import packing
from ..engine.solve import Equations, Solution
from ..engine.sums import COUNT
from ..models.curve import Curve
from ..models.estimates import Estimates
from ..models.predictor import Predictor
from .newton import Step
from .shrinkage import penalised

_RELATIVE_STEP = 1e-8
FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-3, 1e-40, 1e20
_ROUNDING = 2.0**-52
# A step that leaves a parameter this share of its influence has run onto a plateau.
_VANISHED = 1e-6


def linearise(predictor: Predictor, rows: Rows, codes: Codes) -> tuple[Sample, None]:
    curve, parameters = predictor.form, predictor.parameters(rows.backend)
    assert isinstance(curve, Curve)
    residuals = rows.evaluator.array(curve.target) - curve.values(rows, codes, parameters)
    columns = [*curve.basis(rows, codes, parameters).columns, Numbers(residuals)]
    return Sample(columns, rows.status, rows.weights), None


class Marquardt:
    """Arrays by key and term, where term 0 is not used.

    `fit.stats` holds `n`, and the target's `squares`.
    """

    def __init__(self, job: Job, fit: Estimates, bounds: tuple[Array, Array], exact: bool) -> None:
        self.job, self.fit, self.bounds, self.exact = job, fit, bounds, exact
        self.predictor = Predictor(fit, fit.selection, "nan")
        self.counts, self.squares = fit.stats["n"][:, 0], fit.stats["squares"][:, 0]
        self.packing, self.passes = packing(fit.coef.shape[2], 1), 0

    def start(
        self, theta: Array, damping: float = FIRST_DAMPING, active: Array | None = None
    ) -> None:
        keys, terms = theta.shape
        self.theta, self.trial = np.clip(theta, *self.bounds), np.clip(theta, *self.bounds)
        self.rss, self.promised = np.full((2, keys), np.inf)
        self.damping, self.growth = np.full(keys, damping), np.full(keys, 2.0)
        self.scale, self.root = np.zeros((keys, terms)), np.zeros((keys, terms, terms))
        self.gram, self.rough = (
            np.zeros((keys, 2, self.packing.length)),
            np.zeros((keys, terms + 1)),
        )
        self.converged = np.zeros(keys, bool)
        self.active = self.counts > 0 if active is None else active & (self.counts > 0)

    def run(self, most_passes: int) -> None:
        for _ in range(most_passes):
            if not self.active.any():
                return
            self._evaluate()
            self._propose()

    def project(self, linear: Sequence[int]) -> Array:
        """Solve for the terms in which the curve is linear. Returns the RSS that should follow."""
        self._evaluate()
        keys, rss = np.flatnonzero(self.active), self.rss.copy()
        if len(keys) and linear:
            free = np.zeros((len(keys), self.theta.shape[1]), bool)
            free[:, linear] = True
            before, step = self.theta[keys], self._solve(keys, free, None).coef[:, 0]
            self.theta[keys] = np.clip(before + step, *self.bounds)
            with np.errstate(all="ignore"):
                rss[keys] -= self._gain(keys, self.theta[keys] - before)
        return np.where(np.isfinite(self.theta).all(axis=1) & np.isfinite(rss), rss, np.inf)

    def _take_pass(self, keys: Array) -> tuple[Array, Array, Array]:
        """At the trial: the Grams about zero, their rough squares, and whether all is finite."""
        fit = replace(self.fit, coef=self.trial[:, None], level=self.trial[:, :1])
        self.passes += 1
        step = Step(self.predictor.using(fit), linearise, self.exact, self.active)
        sums, backend = self.job.reduce(step, f"Iteration {self.passes}"), self.job.backend
        with backend.active(), np.errstate(all="ignore"):
            found = sums.equations(keys, backend)
            found = found.about(backend.xp.zeros(found.origin.shape), backend)
            gram, counts = backend.to_host(found.gram), sums.tally(COUNT, backend)[keys]
            rough = found.origin if found.rough is None else found.rough
            is_whole = counts >= self.counts[keys] * (1 - 1e-12)
            return gram, backend.to_host(rough), is_whole & (abs(gram[:, 0]).max(axis=1) < 1e290)

    def _evaluate(self) -> None:
        """Take a pass at the trial, and move there where it is no worse."""
        keys, diagonal = np.flatnonzero(self.active), self.packing.diagonal
        gram, rough, good = self._take_pass(keys)
        with np.errstate(all="ignore"):
            rss, influence, before = (
                gram[:, 0, diagonal[-1]],
                gram[:, 0, diagonal[:-1]],
                self.rss[keys],
            )
            noise = 1e-13 * before + 8 * _ROUNDING * np.sqrt(before * self.squares[keys])
            good &= rss <= before + np.nan_to_num(noise)
            good &= (influence >= _VANISHED * self.gram[keys[:, None], 0, diagonal[:-1]]).all(
                axis=1
            )
            promised = self.promised[keys]
            quality = np.where(promised > noise, (before - rss) / promised, 1.0)
        self._adapt(keys, good, np.where(np.isfinite(before), quality, 0.5))
        moved = keys[good]
        self.theta[moved], self.rss[moved] = self.trial[moved], np.maximum(rss[good], 0)
        self.gram[moved], self.rough[moved] = gram[good], rough[good]
        self.scale[moved] = np.maximum(self.scale[moved], influence[good])
        self.active[keys] = np.isfinite(self.rss[keys]) & (self.damping[keys] < _MOST_DAMPING)

    def _adapt(self, keys: Array, good: Array, quality: Array) -> None:
        """Nielsen's rule, but quicker to let go where the linear model proves very good."""
        quality = np.clip(np.nan_to_num(quality), 0, 1)
        relief = np.where(quality > 0.95, 0.03, np.maximum(1 / 3, 1 - (2 * quality - 1) ** 3))
        self.damping[keys] = np.maximum(
            self.damping[keys] * np.where(good, relief, self.growth[keys]), _LEAST_DAMPING
        )
        self.growth[keys] = np.where(good, 2.0, 2 * self.growth[keys])

    def _propose(self) -> None:
        keys = np.flatnonzero(self.active)
        if not len(keys):
            return
        step = self._solve(
            keys, self._free(keys), self.damping[keys, None] * self.scale[keys]
        ).coef[:, 0]
        self.trial[keys] = np.clip(self.theta[keys] + step, *self.bounds)
        self.promised[keys] = self._gain(keys, self.trial[keys] - self.theta[keys])
        # A damped step is shorter than the true one, so only a short one calls for a closer look.
        close = keys[self._is_short(keys, step, self.promised[keys])]
        if len(close):
            self._finish(close)

    def _finish(self, keys: Array) -> None:
        free = self._free(keys)
        solution = self._solve(keys, free, None)
        step = solution.coef[:, 0]
        done = self._is_short(keys, step, solution.explained[:, 0]) & solution.is_precise
        self.exact |= not solution.is_precise
        keys, step, root = keys[done], step[done], solution.root[done]
        self.root[keys] = root if free[:, 1:].all() else self.errors_root(keys)
        self.theta[keys] = np.clip(self.theta[keys] + step, *self.bounds)
        self.converged[keys], self.active[keys] = True, False

    def errors_root(self, keys: Array) -> Array:
        free = np.ones((len(keys), self.theta.shape[1]), bool)
        return self._solve(keys, free, None).root if len(keys) else self.root[keys]

    def _is_short(self, keys: Array, step: Array, gain: Array) -> Array:
        """Whether a step is tiny beside each parameter or its error, or is lost in rounding."""
        squares, variance = (
            self.gram[keys][:, 0, self.packing.diagonal[:-1]],
            self.rss[keys] / self.counts[keys],
        )
        with np.errstate(all="ignore"):
            size = abs(self.theta[keys]) + np.sqrt(variance[:, None] / squares)
        is_tiny = ~(abs(step) > _RELATIVE_STEP * size)[:, 1:].any(axis=1)
        return is_tiny | (gain <= (4 * _ROUNDING) ** 2 * self.squares[keys] + 1e-17 * variance)

    def _gradient(self, keys: Array) -> Array:
        return self.packing.target_rows(self.gram[keys, 0])[:, 0, :-1]

    def _free(self, keys: Array) -> Array:
        """A parameter stays put while it presses against a bound."""
        theta, gradient = self.theta[keys], self._gradient(keys)
        return ~(
            ((theta <= self.bounds[0]) & (gradient < 0))
            | ((theta >= self.bounds[1]) & (gradient > 0))
        )

    def _gain(self, keys: Array, step: Array) -> Array:
        """The fall in RSS that the linear model promises."""
        terms = np.arange(self.packing.terms)
        xx = self.gram[keys, 0][:, self.packing.position(terms[:, None], terms)]
        with np.errstate(all="ignore"):
            return ((2 * self._gradient(keys) - np.einsum("kij,kj->ki", xx, step)) * step).sum(
                axis=1
            )

    def _solve(self, keys: Array, free: Array, damping: Array | None) -> Solution:
        backend: Backend = self.job.backend
        pairs, noise = self.packing.pairs, np.full(self.packing.terms, _ROUNDING)

        def equations(rows: Array) -> Equations:
            gram, rough = self.gram[keys[rows]], self.rough[keys[rows]]
            if not free[rows, 1:].all():
                kept = np.pad(free[rows], ((0, 0), (0, 1)), constant_values=True)
                gram = gram * (kept[:, pairs[:, 0]] & kept[:, pairs[:, 1]])[:, None]
            origin = backend.xp.zeros(rough.shape)
            judged = backend.to_device(rough) if damping is None and rough.any() else None
            system = Equations(self.packing, backend.to_device(gram), origin, judged, noise, False)
            return system if damping is None else penalised(system, damping[rows], backend)

        with backend.active():
            return solve_keys(equations, np.arange(len(keys)), self.packing.width, backend)
