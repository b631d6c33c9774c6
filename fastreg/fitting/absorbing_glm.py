"""Generalised linear models with absorbed effects: Newton's method, one projection to a step."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce

import numpy as np

from .. import backends
from ..backends import Operands
from ..backends.program import ONE, Program, input_, maximum
from ..columns import Array, Numbers
from ..design.contrasts import Contrasts
from ..design.frame import ModelFrame
from ..design.index import Codes
from ..design.selection import Selection
from ..errors import ConvergenceWarning, FormulaError, OptionError, listing, warn
from ..fitted.estimates import Estimates
from ..fitted.predictor import Predictor
from ..fitted.small_groups import counts_to_fit
from ..models.families import Family
from ..models.glm import Glm
from ..passes.job import Job
from ..solvers.directions import Directions
from ..solvers.laplacian import reciprocal
from ..solvers.least_squares import Solution, solve
from ..solvers.precision import Imprecise, Precision
from ..solvers.within import Within
from .absorbing import check_errors
from .census import Census, take_census
from .course import Estimated
from .first_pass import first_pass
from .glm import GlmPlan, Reweighted, event_notes, ordered_classes
from .linear import check_terms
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
_LEAST_INFORMATION = 1e-100


@dataclass
class AbsorbingGlm(Reweighted):
    has_effects = True

    def estimate(self, job: Job, selection: Selection, plan: GlmPlan) -> Estimated:
        check_errors(self.cov)
        check_terms(plan.design, job)
        if plan.design.formula.endogenous:
            raise FormulaError("Only ols takes instruments.")
        if self.alpha:
            raise OptionError("A penalised fit cannot absorb effects.")
        precision = Precision.of(job)
        classes = plan.classes and ordered_classes(
            plan.classes, first_pass(job, plan.inspect, False).classes
        )
        model = Glm(
            Contrasts(plan.design, ()), self.family, plan.offset, plan.offset_fields, classes
        )
        census = take_census(job, plan.inspect.accumulate, precision.exact, _Tally(model))
        model = replace(model, contrasts=Contrasts(plan.design, census.normal.contrasts.levels))
        newton = _Newton(job, census, model, precision)
        newton.run()
        return Estimated(
            [[newton.finished(self.cov != "classical")]], census.normal.states[0], precision
        )


@dataclass
class _Tally:
    model: Glm

    def __call__(self, frame: ModelFrame) -> list[Numbers]:
        (y,), (lowest, highest) = self.model.observed(frame), self.model.family.limits
        return [Numbers(y > lowest), Numbers(y < highest), Numbers(y)]


@lru_cache(maxsize=32)
def _program(family: Family, is_start: bool, is_weighted: bool, is_counted: bool) -> Program:
    """The inputs are y, eta, any weights and counts, and at the start a typical y."""
    y, eta = input_(0), input_(1)
    precision = input_(2) if is_weighted else ONE
    count = input_(2 + is_weighted) if is_counted else ONE
    point = family.start(y, input_(2 + is_weighted + is_counted)) if is_start else eta
    score, weight = family.score(y, point), precision * count
    information = maximum(family.information(point), _LEAST_INFORMATION * abs(score) + 1e-305)
    if not is_start:
        return Program([score / information, weight * information, weight * family.loss(y, eta)])
    constants = [weight * family.least_loss(y), count * family.constant(y, precision), weight]
    return Program([score / information + (point - eta), weight * information, *constants])


@dataclass
class _Working:
    typical: list[Array] | None = None
    """At the start: for each effect, the mean outcome of each level."""

    def __call__(self, predictor: Predictor, frame: ModelFrame, codes: Codes) -> Response:
        model, backend, is_start = predictor.model, frame.backend, self.typical is not None
        assert isinstance(model, Glm)
        given = [frame.precision, frame.counts]
        program = _program(model.family, is_start, *(values is not None for values in given))
        if self.typical is not None:
            means = (
                predictor.on(backend, f"typical {e}", t.copy).take(codes.effects[e])
                for e, t in enumerate(self.typical)
            )
            given.append(reduce(backend.xp.minimum, means))
        inputs = [model.target(frame), Numbers(predictor.linear(frame, codes)[0])]
        inputs += [Numbers(values) for values in given if values is not None]
        outputs = backend.evaluate(program, Operands((), inputs, frame.status))
        names = ("least_loss", "constant", "weight") if is_start else ("loss",)
        return Response(outputs[:1], outputs[1], dict(zip(names, outputs[2:], strict=True)))


class _Newton:
    """`fit` holds the point. `step`, and `shifts` for the effects, are what last led to it."""

    def __init__(self, job: Job, census: Census, model: Glm, precision: Precision) -> None:
        normal, keys, terms = census.normal, census.graph.keys, model.contrasts.size
        self.job, self.census, self.model, self.precision = job, census, model, precision
        origin, dense = np.zeros((keys, terms + 1)), model.dense_terms
        origin[:, dense] = job.backend.to_host(normal.equations().means(job.backend))[:, dense]
        self.theta = np.zeros((keys, 1, terms))
        arrays = {"coef": self.theta, "level": self.theta[..., 0], "origin": origin}
        selection = normal.settled.selection
        self.fit = Estimates(
            model,
            "glm",
            selection,
            normal.keys,
            arrays,
            census.stats,
            normal.seen(),
            effects=census.effects,
        )
        self.is_active = counts_to_fit(census.stats["n"][:, 0], census.normal.settled.selection) > 0
        self.is_separated, self.passes = np.zeros(keys, bool), 0
        self.totals = {"loss": np.full((keys, 1), np.inf)}
        self._earlier: Within | None = None

    def run(self) -> None:
        working = _Working([s[:, 3] * reciprocal(s[:, 0]) for s in self.census.sums])
        self._plan_step(working, self._pass(working))
        information, last = self.found.batch.gram[:, 0, 0], np.zeros(len(self.theta))
        self._move(1.0 * self.is_active)
        while self.is_active.any() and self.passes < _MOST_PASSES:
            best, sums = self.totals["loss"], self._pass(working := _Working())
            slack = 1e-11 * (abs(best) + information[:, None])
            if (is_worse := ~(self.totals["loss"] < best + slack)[:, 0] & self.is_active).any():
                self.totals["loss"] = best
                self._move(-0.5 * is_worse, kept=np.where(is_worse, 0.5, 1.0))
                continue
            self._plan_step(working, sums)
            scale = np.maximum(information, self.found.batch.gram[:, 0, 0] + self.pearson[:, 0])
            share, stride = self.decrement * reciprocal(scale), self._stride()
            self._move(1.0 * self.is_active)
            self.is_separated |= self.is_active & (share < _VANISHED) & (stride > _STRIDE)
            is_settled = (share < _SETTLED) | (share < np.minimum(_NEAR, _FAST * last))
            self.is_active &= ~(self.is_separated | (is_settled & (stride < _STILL)))
            last = share

    def _pass(self, working: _Working) -> Summed:
        fit, is_refined = self.fit, self._earlier is not None
        fit = demeaning(fit, self._earlier) if self._earlier else fit
        sums = summed(self.job, fit, working, self.precision.exact or is_refined)
        self.passes += 1
        for (name,) in sums.totals.tables:
            self.totals[name] = self.job.backend.to_host(sums.totals.get(name))[:, None].copy()
        return sums

    def _plan_step(self, working: _Working, sums: Summed) -> None:
        fit, terms = self.fit, self.fit.terms
        self.found = found = projected(sums, fit, self.job.backend, self._earlier)
        try:
            self.solution: Solution = solve(found.batch, backends.host())
        except Imprecise:  # From now on the terms are summed less this projection.
            projections = [np.pad(z[:, :-1], ((0, 0), (0, 1))) for z in found.projections]
            self._earlier = replace(found, centres=fit.origin, projections=projections)
            return self._plan_step(working, self._pass(working))
        self.step, centres = self.solution.coef.copy(), found.centres
        self.shifts = combined(found, residual_mixtures(self.step, np.arange(terms + 1), terms + 1))
        offsets = (centres - fit.origin)[:, 1:terms]
        self.step[:, 0, 0] = centres[:, terms] - (self.step[:, 0, 1:] * offsets).sum(axis=1)
        absorbed = found.absorbed[:, terms:] + found.batch.gram[:, 0, :1] * centres[:, terms:] ** 2
        self.decrement = (absorbed + self.solution.explained)[:, 0]
        self.pearson = self.solution.rss + self.decrement[:, None]

    def _move(self, lengths: Array, kept: Array | None = None) -> None:
        """By so much of the step, by key. What is `kept` of it is what a retreat would undo."""
        self.theta += lengths[:, None, None] * self.step
        for effect, shift in zip(self.fit.effects, self.shifts, strict=True):
            effect.values += lengths[effect.owners, None] * shift
            shift *= 1.0 if kept is None else kept[effect.owners, None]
        self.step *= 1.0 if kept is None else kept[:, None, None]

    def _reach(self) -> Array:
        """By key and term, about how far the step moves eta."""
        return abs(self.step[:, 0]) * self._spreads

    @cached_property
    def _spreads(self) -> Array:
        batch = self.census.normal.equations().centred(self.job.backend).on_host(self.job.backend)
        squares = batch.gram[:, 0, batch.packing.diagonal[: self.fit.terms]]
        return np.sqrt(squares * reciprocal(squares[:, :1])) * (np.arange(self.fit.terms) > 0)

    def _stride(self) -> Array:
        stride, graph = self._reach().max(axis=1), self.found.schur.graph
        if self.decrement.min() < _VANISHED * 1e6 * self.found.batch.gram[:, 0, 0].max():
            graph.normalise(self.shifts)
            for effect, shift in zip(self.fit.effects, self.shifts, strict=True):
                np.maximum.at(stride, effect.owners, abs(shift[:, 0]) * (effect.counts > 0))
        return stride

    def finished(self, is_robust: bool) -> Estimates:
        fit, totals, found = self.fit, self.totals, self.found
        fit.arrays.update(
            coef=self.theta.copy(),
            level=self.theta[..., 0].copy(),
            inverse_cholesky=self.solution.inverse_cholesky,
        )
        # The factor is about the last weights' means.
        fit.arrays["level"] += (fit.coef * (found.centres - fit.origin)[:, None, :-1])[..., 1:].sum(
            axis=2
        )
        fit.origin[:, :-1], fit.null = found.centres[:, :-1], self.solution.null
        moving = (self._reach() > _STILL) & self.is_separated[:, None]
        if len(keys := np.flatnonzero(moving.any(axis=1))):
            last = fit.terms - 1 - moving[keys, ::-1].argmax(axis=1)
            fit.unbounded = Directions(keys, moving[keys] * 1.0, last)
        with np.errstate(all="ignore"):
            fit.stats.update(
                deviance=np.maximum(2 * (totals["loss"] - totals["least_loss"]), 0),
                pearson=self.pearson,
                loglik=self.model.family.loglik(totals),
                converged=1.0 * ~(self.is_active | moving.any(axis=1))[:, None],
                separated=1.0 * moving.any(axis=1, keepdims=True),
            )
        fit.details.update(
            iterations=self.passes, notes=[*event_notes(self.model), *self._problems(moving)]
        )
        values = [effect.values for effect in fit.effects]
        Absorbed(self.census, found, is_robust).give(fit, values, np.arange(fit.terms + 1))
        for effect in fit.effects if self.is_separated.any() else ():
            effect.components = None
        return fit

    def _problems(self, moving: Array) -> list[str]:
        problems, names = [], np.array(self.model.names, object)
        if self.is_separated.any():
            blamed = (
                listing(names[moving[:, 1:].any(axis=0)])
                if moving.any()
                else "the effects together"
            )
            problems.append(
                f"Separation: {blamed} can predict some outcomes perfectly, so there is no finite "
                "estimate. The other coefficients are those of the remaining rows."
            )
        if self.is_active.any():
            problems.append(f"The fit did not converge in {self.passes} passes.")
        for problem in problems:
            warn(problem, ConvergenceWarning)
        return problems
