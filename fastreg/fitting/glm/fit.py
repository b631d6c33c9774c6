"""Fitting a generalised linear model: its first pass, its start, and what IRLS leaves."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from ...backends.program import Expr
from ...columns import Array
from ...design.contrasts import Contrasts
from ...design.selection import Selection
from ...design.terms import Runs
from ...errors import ConvergenceWarning, FormulaError, listing, warn
from ...fitted.estimability import contrast_of, separation, unbounded_terms
from ...fitted.estimates import Estimates
from ...formula.nodes import Node
from ...formula.terms import expand
from ...models.families import Family
from ...models.glm import Glm
from ...models.linear import LinearModel
from ...passes.job import Job
from ...schema import Schema
from ...solvers.controls import Controls
from ...solvers.irls import Irls
from ...solvers.precision import Precision
from ...solvers.products import Products
from ...solvers.sweeps import Steps, UnweightedGram, dummies_of
from ...sources import Uses
from ..course import Estimated, Estimator
from ..first_pass import FirstPass, evaluated, first_pass, for_sample
from ..linear import check_terms
from .end import conclude
from .measuring import Outputs, Row
from .null import NullFit
from .plan import GlmPlan, event_notes, offset_of, ordered_classes, parse_offset, plan_glm
from .reweighting import Passes, Reweighting
from .start import Start
from .theta import ThetaSearch

Sweep = TypeVar("Sweep", bound=Passes)

# What a pass spends on a row besides its Gram, in the time of one of a solve's terms³ products.
_PRODUCTS_FOR_A_ROW = 300


def _is_mostly_solving(gram: UnweightedGram) -> bool:
    """With very many levels a sample saves nothing, since its solves are as long as the whole's."""
    terms = gram.xx.shape[1]
    dense = terms - len(gram.dummies)
    return bool(terms**3 > gram.counts[0] * (_PRODUCTS_FOR_A_ROW + dense**2))


@dataclass
class Iterated(Estimator[GlmPlan], Generic[Sweep]):
    """The course that models of one outcome share with the multinomial, which has no family."""

    family: Family | None
    offset: str | None
    alpha: float
    standardize: bool

    passes, has_effects = 8, False

    @property
    def key(self) -> Hashable:
        return super().key, self.family, self.offset

    def uses(self, *others: Node | None) -> Uses:
        return super().uses(None if self.offset is None else parse_offset(self.offset))

    def plan(self, schema: Schema, selection: Selection) -> tuple[GlmPlan, Iterable[str]]:
        offset, added = offset_of(self.offset, schema)
        formula = expand(self.formulas[0], schema, [*selection.reserved, *added], self.has_effects)
        if len(formula.targets) > 1:
            raise FormulaError("A GLM has one target. For several, give a list of formulas.")
        found = plan_glm(formula, schema, selection, self.family, offset, added)
        return found, [*found.design.fields, *added]

    def estimate(self, job: Job, selection: Selection, plan: GlmPlan) -> Estimated:
        check_terms(plan.design, job)
        checking = Precision.of(job)

        def attempt() -> Start:
            found = first_pass(job, plan.inspect, checking.exact)
            return Start.of(found, self._model(plan, found), self.alpha, self.standardize)

        start = checking.judged(attempt)
        screened = plan.inspect.accumulate.design.runs if start.found.has_gaps else None
        precision = Precision.of_reweighting(job, self.cov != "classical")
        sweep, irls = self._solver(job, start, selection, screened, precision)
        fit = self._solved(start, sweep, irls, self._warm_start(job, start, sweep, irls))
        return Estimated([[fit]], start.found.normal.states[0], irls.precision)

    @abstractmethod
    def _model(self, plan: GlmPlan, found: FirstPass) -> LinearModel: ...

    @abstractmethod
    def _solver(
        self,
        job: Job,
        start: Start,
        selection: Selection,
        screened: Runs | None,
        precision: Precision,
    ) -> tuple[Sweep, Irls]: ...

    @abstractmethod
    def _solved(self, start: Start, sweep: Sweep, irls: Irls, begin: Array | None) -> Estimates: ...

    def _run_roughly(self, sweep: Sweep, irls: Irls) -> None:
        irls.run(is_rough=True)

    def _warm_start(self, job: Job, start: Start, passes: Sweep, whole: Irls) -> Array | None:
        """The fit to the sample, if that settles every term; polished, if that is cheap."""
        if (sample := start.found.sample) is None or _is_mostly_solving(whole.unweighted):
            return None
        selection = for_sample(start.blank.selection)
        count = evaluated(sample, [], selection)[1].total_count() if selection.freq else len(sample)
        precision, share = replace(whole.precision), count / start.targets.counts[0]
        sweep, irls = self._solver(
            job.on(sample), start.of_sample(count), selection, None, precision
        )
        self._run_roughly(sweep, irls)
        if not irls.converged.all():
            return None
        whole.precision = irls.precision
        theta, (factor,) = irls.theta, irls.inverse_cholesky * share**0.5
        sums = Products(*(part / share for part in sweep.plain().parts()))
        with np.errstate(all="ignore"):
            controls = Controls(start.products, sums, factor)
            if isinstance(sweep, Reweighting) and sweep.model.classes is None:
                (product,) = sweep.measure(theta, _score_times_target, np.zeros(1))[0] / share
                theta = theta + controls.step(product)
        if not passes.favours_gradients:
            return theta
        return whole.polished(theta, controls.inverse, passes.gradient)


@dataclass
class Reweighted(Iterated[Reweighting]):
    family: Family

    def _model(self, plan: GlmPlan, found: FirstPass) -> Glm:
        contrasts = Contrasts.of(plan.design, found.normal.contrasts.levels)
        classes = plan.classes and ordered_classes(plan.classes, found.classes)
        thetas = np.full(len(found.normal.codes), np.inf) if self.family.lacks_theta else None
        return Glm(contrasts, self.family, plan.offset, plan.offset_fields, classes, thetas)

    def _solver(
        self,
        job: Job,
        start: Start,
        selection: Selection,
        screened: Runs | None,
        precision: Precision,
    ) -> tuple[Reweighting, Irls]:
        sweep, targets = Reweighting(job, start.blank, selection, screened), start.targets
        model, starts = sweep.model, np.zeros(start.products.xx.shape[:2])
        starts[:, 0] = targets.levels(model) if model.intercept else 0.0
        steps = (starts, targets.units(model), dummies_of(model.contrasts))
        design = (start.penalty, start.excluded, start.pivots)
        unweighted = UnweightedGram(
            targets.counts, start.products.xx, targets.centres, *steps, *design
        )
        kind = _steps(self.family)
        return sweep, Irls(sweep, model.contrasts, unweighted, precision, job.backend, kind)

    def _run_roughly(self, sweep: Reweighting, irls: Irls) -> None:
        irls.run(is_rough=True)
        measure = partial(sweep.measure, irls.theta)
        if self.family.lacks_theta and ThetaSearch(sweep.model).improve(measure, irls.converged):
            irls.run(irls.theta, is_rough=True)

    def _solved(
        self, start: Start, sweep: Reweighting, irls: Irls, begin: Array | None
    ) -> Estimates:
        fit, model, search = start.blank, sweep.model, None
        null = NullFit(model, start.targets)
        sweep.null = None if self.family.lacks_theta else null
        irls.run(begin)

        def measure(outputs: Outputs, values: Array) -> Array:
            return sweep.measure(irls.theta, outputs, values)

        if self.family.lacks_theta:
            search, is_varied = ThetaSearch(model), start.targets.centres > 0
            while search.improve(measure, is_varied & (irls.converged | irls.separated)):
                irls.run(None if irls.separated.any() else irls.theta)
            null = NullFit(model, start.targets)
        if self.cov in ("hc2", "hc3"):
            irls.refactor()
        normal = start.found.normal
        totals = {n: normal.backend.to_host(normal.total(n)) for n in ("least_loss", "constant")}
        totals["loss"] = np.where(np.isfinite(irls.loss), irls.loss, np.nan)[:, None]
        fit.stats.update(irls.stats())
        self._take_solution(fit, irls)
        problems = problems_of(fit, irls)
        problems += conclude(fit, start.targets, totals, measure, null, search)
        fit.details.update(iterations=irls.passes, notes=event_notes(model) + problems)
        return fit

    def _take_solution(self, fit: Estimates, irls: Irls) -> None:
        theta, coef = irls.theta, irls.theta[:, None].copy()
        coef[:, 0, 0] = (theta * contrast_of(fit.origin, theta.shape[1])).sum(axis=1)
        fit.arrays.update(coef=coef, level=theta[:, :1].copy())
        if self.alpha:
            fit.stats["alpha"] = np.full((len(coef), 1), self.alpha)
        else:
            fit.arrays["inverse_cholesky"] = irls.inverse_cholesky
        if (null := fit.null) is not None:  # Its tolerance must go with the working weights.
            variance = np.where(irls.variance > 0, irls.variance, 1.0)
            fit.null = replace(null, vectors=null.vectors / np.sqrt(variance[null.keys, None]))
        fit.unbounded = separation(irls.separations)


def _steps(family: Family) -> Steps:
    if family.is_canonical:
        return Steps.EXACT
    return (
        Steps.CURVED if family.has_curvature else Steps.BOUNDED if family.has_edge else Steps.SCALED
    )


def _score_times_target(family: Family, row: Row) -> list[Expr]:
    return [row.weight * family.score(row.y, row.eta) * row.y]


def problems_of(fit: Estimates, irls: Irls) -> list[str]:
    """Of which it warns."""
    problems, separated = [], irls.separated
    if separated.any():
        key, where = int(separated.argmax()), fit.selection.among("in", separated)
        blamed = np.flatnonzero(unbounded_terms(fit)[key, 1:]) + 1 - fit.shown.start
        problems.append(
            f"Separation{where}: {listing(fit.model.names[j] for j in blamed)} can predict some "
            "outcomes perfectly, so there is no finite estimate. Drop or merge those terms, or add "
            "a ridge penalty with alpha=."
            if len(blamed) and not irls.is_one_valued[key]
            else f"Separation{where}: the target has only one value, so the intercept is infinite."
        )
    if (stopped := (irls.unweighted.counts > 0) & ~irls.converged & ~separated).any():
        among = fit.selection.among("for", stopped)
        problems.append(f"The fit did not converge in {irls.passes} passes{among}.")
    for problem in problems:
        warn(problem, ConvergenceWarning)
    return problems
