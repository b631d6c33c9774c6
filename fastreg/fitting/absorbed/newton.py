"""Newton's method for a GLM with absorbed effects, with one projection to a step."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial, reduce

import numpy as np

from ... import backends
from ...backends import Operands
from ...backends.program import ONE, Program, input_, maximum
from ...columns import Array, Numbers
from ...design.frame import ModelFrame
from ...design.index import Codes
from ...errors import ConvergenceWarning, listing, warn
from ...fitted.estimates import Estimates
from ...fitted.predictor import Predictor
from ...fitted.small_groups import counts_to_fit
from ...models.families import Family
from ...models.glm import Glm
from ...passes.job import Job
from ...solvers.absorbed.laplacian import reciprocal
from ...solvers.absorbed.within import Within
from ...solvers.directions import Directions
from ...solvers.least_squares import Solution, solve
from ...solvers.precision import Imprecise, Precision, check_inflation
from ...solvers.products import Products
from ..glm.end import conclude
from ..glm.measuring import measure_rows
from ..glm.null import NullFit
from ..glm.plan import event_notes
from ..glm.start import Targets
from ..glm.theta import ThetaSearch
from .census import Census
from .projection import (
    Absorbed,
    Response,
    Summed,
    combined,
    demeaning,
    projected,
    residual_mixtures,
    summed,
)

_MOST_PASSES = 200
# Of Newton's decrement, as a share of the information. Where it falls fast, one more step is exact.
_NEAR, _SETTLED, _FAST = 1e-16, 1e-22, 1e-5
# Under separation eta keeps moving by about 1 at each step, while the decrement vanishes.
_VANISHED, _STRIDE, _STILL = 1e-14, 0.1, 1e-3
# Below this share the effects' solver may lose sight of a link between levels. A steady drift then
# halts at once, where on its way to a finite value it would slow down over several steps.
_FAINT, _STEADY, _HALTED = 1e-9, 0.1, 0.25
# Tolerances go with the working response, which one wild row could swamp. So a row has this much
# information for each unit of its score, and Pearson's sum counts only up to a multiple of it.
_LEAST_INFORMATION, _MOST_NOISE = 1e-8, 10.0


@lru_cache(maxsize=32)
def _program(family: Family, is_start: bool, is_weighted: bool, is_counted: bool) -> Program:
    """The inputs are y, eta, any weights and counts, at the start a typical y, and any theta."""
    y, eta = input_(0), input_(1)
    precision = input_(2) if is_weighted else ONE
    count = input_(2 + is_weighted) if is_counted else ONE
    point = family.start(y, input_(2 + is_weighted + is_counted)) if is_start else eta
    score, weight = family.score(y, point), precision * count
    least = 0.0 if family.link.has_units else _LEAST_INFORMATION
    information = maximum(family.information(point), least * abs(score) + 1e-305)
    if not is_start:
        return Program([score / information, weight * information, weight * family.loss(y, eta)])
    constants = [weight * family.least_loss(y), count * family.constant(y, precision)]
    return Program([score / information + (point - eta), weight * information, *constants])


@dataclass
class _Working:
    typical: list[Array] | None = None
    """At the start: for each effect, the mean outcome of each level."""

    def __call__(self, predictor: Predictor, frame: ModelFrame, codes: Codes) -> Response:
        model, backend, is_start = predictor.model, frame.backend, self.typical is not None
        assert isinstance(model, Glm)
        given = [frame.precision, frame.counts]
        flags = (is_start, *(values is not None for values in given))
        program = _program(model.family_given(input_(2 + sum(flags))), *flags)
        if self.typical is not None:
            means = (
                predictor.on(backend, f"typical {e}", t.copy).take(codes.effects[e])
                for e, t in enumerate(self.typical)
            )
            given.append(reduce(backend.xp.minimum, means))
        inputs = [model.target(frame), Numbers(predictor.linear(frame, codes)[0])]
        inputs += [Numbers(values) for values in given if values is not None]
        inputs += model.thetas_of(codes.keys, frame.count, backend)
        outputs = backend.evaluate(program, Operands((), inputs, frame.status))
        names = ("least_loss", "constant") if is_start else ("loss",)
        return Response(outputs[:1], outputs[1], dict(zip(names, outputs[2:], strict=True)))


class _Progress:
    """By key, whether Newton's method goes on, and whether it has met separation."""

    def __init__(self, is_active: Array) -> None:
        self.is_active, self.is_separated = is_active, np.zeros(len(is_active), bool)
        self._share, self._stride, self._shift = np.full((3, len(is_active)), np.nan)
        self._is_steady = np.zeros(len(is_active), bool)

    def note(self, share: Array, reach: Array, shift: Array) -> None:
        """Of a step: its decrement's share, and how far its terms and its effects move eta."""
        stride = np.maximum(reach, shift)
        drifts = (share < _VANISHED) & (stride > _STRIDE) & (stride > self._stride / 2)
        halts = self._is_steady & (shift < _HALTED * self._shift)
        is_steady = abs(shift - self._shift) < _STEADY * shift
        self._is_steady = is_steady & (share < _FAINT) & (shift > _STRIDE)
        self.is_separated |= self.is_active & (drifts | halts)
        is_fast = share < _FAST * self._share
        is_stalled = share >= self._share  # On the rounding of eta.
        is_settled = (share < _SETTLED) | ((share < _NEAR) & (is_fast | is_stalled))
        self.is_active &= ~(self.is_separated | (is_settled & (stride < _STILL)))
        self._share, self._stride, self._shift = share, stride, shift


class Newton:
    """`fit` holds the point. `step`, and `shifts` for the effects, are what last led to it."""

    def __init__(self, job: Job, census: Census, model: Glm, precision: Precision) -> None:
        self.job, self.census, self.model, self.precision = job, census, model, precision
        self.fit = fit = census.blank(model, "glm")
        self.theta = fit.coef
        fit.arrays["level"] = self.theta[..., 0]
        batch = census.normal.equations()
        means = job.backend.to_host(batch.means(job.backend))
        fit.origin[:, model.dense_terms] = means[:, model.dense_terms]
        counts = counts_to_fit(census.stats["n"][:, 0], fit.selection)
        self.targets = Targets.of(
            Products.of(batch, job.backend), job.backend.to_host(batch.origin), counts
        )
        self.measure, self._units = partial(measure_rows, job, fit), self.targets.units(model)
        if model.family.link.has_units:  # A first step that leaves the range comes back to here.
            self.theta[:, 0, 0] = self.targets.levels(model)
        self.progress, self.passes = _Progress(counts > 0), 0
        self.totals = {"loss": np.full((fit.key_count, 1), np.inf)}
        self._earlier: Within | None = None
        self._aliased: Array | None = None
        """By key and term. The first step decides, since the weights do not change the rank."""

    def run(self) -> None:
        start = _Working([s[:, 3] * reciprocal(s[:, 0]) for s in self.census.sums])
        self._plan_step(start, self._pass(start))
        self._aliased, self.fit.null = ~self.solution.kept, self.solution.null
        self._first_information = self._information
        self._move(1.0 * self.progress.is_active)
        self._iterate()

    @property
    def is_fitted(self) -> Array:
        return (self.targets.counts > 0) & ~self.progress.is_active

    def resume(self) -> None:
        """After theta has changed."""
        self.totals["loss"] = np.full(self.totals["loss"].shape, np.inf)
        self.progress = _Progress(self.targets.counts > 0)
        self._iterate()

    def _iterate(self) -> None:
        progress, limit = self.progress, self.passes + _MOST_PASSES
        information = self._first_information * self._units**2
        while progress.is_active.any() and self.passes < limit:
            best = self.totals["loss"]
            sums = self._pass(_Working())
            slack = 1e-11 * (abs(best) + information[:, None])
            is_worse = progress.is_active & ~(self.totals["loss"] < best + slack)[:, 0]
            if is_worse.any():
                self.totals["loss"] = best
                self._retreat(is_worse)
                continue
            self._plan_step(_Working(), sums)
            present = self._information * self._units**2
            noise = np.minimum(self.pearson[:, 0], _MOST_NOISE * present)
            scale = np.maximum(information, present + noise)
            share = self.decrement * reciprocal(scale)
            reach, shift = self._strides(is_near=share.min() < _FAINT)
            self._move(1.0 * progress.is_active)
            progress.note(share, reach / self._units, shift / self._units)

    @property
    def _information(self) -> Array:
        return self.found.batch.gram[:, 0, 0]

    def _pass(self, working: _Working) -> Summed:
        fit = demeaning(self.fit, self._earlier) if self._earlier else self.fit
        sums = summed(self.job, fit, working, self.precision.exact or self._earlier is not None)
        self.passes += 1
        for (name,) in sums.totals.tables:
            self.totals[name] = self.job.backend.to_host(sums.totals.get(name))[:, None].copy()
        return sums

    def _plan_step(self, working: _Working, sums: Summed) -> None:
        try:
            self._solve(sums)
            self._check_projection()
        except Imprecise:  # From now on the terms are summed less this projection.
            projections = [np.pad(z[:, :-1], ((0, 0), (0, 1))) for z in self.found.projections]
            self._earlier = replace(self.found, centres=self.fit.origin, projections=projections)
            self._solve(self._pass(working))
        found, terms = self.found, self.fit.terms
        self.step = self.solution.coef.copy()
        self.shifts = combined(found, residual_mixtures(self.step, np.arange(terms + 1), terms + 1))
        mean = found.centres[:, terms]
        self.step[:, 0, 0] = mean - self._to_centres(self.step)[:, 0]
        absorbed = found.absorbed[:, terms] + self._information * mean**2
        self.decrement = absorbed + self.solution.explained[:, 0]
        self.pearson = self.solution.rss + self.decrement[:, None]

    def _solve(self, sums: Summed) -> None:
        self.found = projected(sums, self.fit, self.job.backend, self._earlier)
        self.solution: Solution = solve(self.found.batch, backends.host(), None, self._aliased)

    def _check_projection(self) -> None:
        """An earlier projection had other weights, and what it leaves to absorb is rounded."""
        if self._earlier is None or self._aliased is None:
            return
        if (self.solution.kept == self._aliased).any():
            raise Imprecise
        absorbed = self.found.absorbed[:, : self.fit.terms]
        check_inflation(absorbed * self.solution.lengths**2, 1.0)

    def _to_centres(self, coef: Array) -> Array:
        """What the slopes add between the origin and the means under the last weights."""
        offsets = (self.found.centres - self.fit.origin)[:, None, 1:-1]
        return (coef[..., 1:] * offsets).sum(axis=2)

    def _move(self, lengths: Array) -> None:
        """By so much of the step, by key."""
        self.theta += lengths[:, None, None] * self.step
        for effect, shift in zip(self.fit.effects, self.shifts, strict=True):
            effect.values += lengths[effect.owners, None] * shift

    def _retreat(self, is_worse: Array) -> None:
        self._move(-0.5 * is_worse)
        self.step[is_worse] /= 2
        for effect, shift in zip(self.fit.effects, self.shifts, strict=True):
            shift[is_worse[effect.owners]] /= 2

    @cached_property
    def _scatter(self) -> Array:
        """Of the terms, with weights that average 1. A sum, since a few rows may separate."""
        backend, terms = self.job.backend, self.fit.terms
        gram = self.census.normal.equations().centred(backend).on_host(backend).products()
        scale = self.census.stats["n"] * reciprocal(gram[:, 0, :1])
        scatter = gram[:, :terms, :terms] * scale[..., None]
        scatter[:, 0] = scatter[:, :, 0] = 0.0
        return scatter

    def _strides(self, is_near: bool) -> tuple[Array, Array]:
        """By key: the length of the terms' move in eta, and the largest shift of a level."""
        step, largest = self.step[:, 0], np.zeros(len(self.step))
        reach = np.sqrt(abs(np.einsum("ki,kij,kj->k", step, self._scatter, step)))
        if is_near:
            self.found.schur.graph.normalise(self.shifts)
            for effect, shift in zip(self.fit.effects, self.shifts, strict=True):
                np.maximum.at(largest, effect.owners, abs(shift[:, 0]) * (effect.counts > 0))
        return reach, largest

    def finished(self, search: ThetaSearch | None, is_robust: bool) -> Estimates:
        fit, is_separated = self.fit, self.progress.is_separated
        # The factor is about the last weights' means.
        level = self.theta[..., 0] + self._to_centres(self.theta)
        factor = self.solution.inverse_cholesky
        fit.arrays.update(coef=self.theta.copy(), level=level, inverse_cholesky=factor)
        fit.origin[:, :-1] = self.found.centres[:, :-1]
        reaches = abs(self.step[:, 0]) * np.sqrt(abs(np.einsum("kii->ki", self._scatter)))
        moving = (reaches > _STILL * self._units[:, None]) & is_separated[:, None]
        fit.unbounded = _directions(moving)
        fit.stats.update(self._stats(moving.any(axis=1)))
        notes = [*event_notes(self.model), *self._problems(moving)]
        null = NullFit(self.model, self.targets)
        notes += conclude(fit, self.targets, self.totals, self.measure, null, search)
        fit.details.update(iterations=self.passes, notes=notes)
        values = [effect.values for effect in fit.effects]
        Absorbed(self.census, self.found, is_robust).give(fit, values, np.arange(fit.terms + 1))
        for effect in fit.effects:
            if effect.components is not None:
                effect.components = np.where(is_separated[effect.owners], -1, effect.components)
        return fit

    def _stats(self, is_unbounded: Array) -> dict[str, Array]:
        return {
            "pearson": self.pearson,
            "converged": 1.0 * ~(self.progress.is_active | is_unbounded)[:, None],
            "separated": 1.0 * is_unbounded[:, None],
        }

    def _problems(self, moving: Array) -> list[str]:
        problems, names = [], np.array(self.model.names, object)
        if self.progress.is_separated.any():
            blamed = listing(names[moving[:, 1:].any(axis=0)]) or "the effects together"
            problems.append(
                f"Separation: {blamed} can predict some outcomes perfectly, so there is no finite "
                "estimate. The other coefficients are those of the remaining rows."
            )
        if self.progress.is_active.any():
            problems.append(f"The fit did not converge in {self.passes} passes.")
        for problem in problems:
            warn(problem, ConvergenceWarning)
        return problems


def _directions(moving: Array) -> Directions | None:
    """One for each key in which some terms are still moving."""
    keys = np.flatnonzero(moving.any(axis=1))
    last = moving.shape[1] - 1 - moving[keys, ::-1].argmax(axis=1)
    return Directions(keys, moving[keys] * 1.0, last) if len(keys) else None
