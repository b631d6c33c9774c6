"""Generalised linear models with absorbed effects."""

from dataclasses import dataclass, replace

import numpy as np

from ...columns import Numbers
from ...design.contrasts import Contrasts
from ...design.frame import ModelFrame
from ...design.selection import Selection
from ...errors import FormulaError, OptionError
from ...models.glm import Glm
from ...passes.job import Job
from ...solvers.precision import Precision
from ..course import Estimated
from ..first_pass import first_pass
from ..glm.fit import Reweighted
from ..glm.plan import GlmPlan, ordered_classes
from ..glm.theta import ThetaSearch
from ..linear import check_terms
from .census import take_census
from .linear import check_errors
from .newton import Newton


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
        if self.family.has_edge:
            raise OptionError(
                f"With the {self.family.link.name} link, the {self.family.name} family cannot "
                "absorb effects, which would stop at the edge of its range. Use its default link."
            )
        precision = Precision.of(job)
        classes = plan.classes
        if classes:
            classes = ordered_classes(classes, first_pass(job, plan.inspect, False).classes)
        model = Glm(
            Contrasts(plan.design, ()), self.family, plan.offset, plan.offset_fields, classes
        )
        census = take_census(job, plan.inspect.accumulate, precision.exact, _Tally(model))
        model = replace(
            model,
            contrasts=Contrasts(plan.design, census.normal.contrasts.levels),
            thetas=np.full(len(census.stats["n"]), np.inf) if self.family.lacks_theta else None,
        )
        newton = Newton(job, census, model, precision)
        newton.run()
        search = ThetaSearch(model) if self.family.lacks_theta else None
        while search and search.improve(newton.measure, newton.is_fitted):
            if newton.progress.is_separated.any():  # It has gone too far to be told again.
                newton = Newton(job, census, model, precision)
                newton.run()
            else:
                newton.resume()
        fit = newton.finished(search, is_robust=self.cov != "classical")
        return Estimated([[fit]], census.normal.states[0], precision)


@dataclass
class _Tally:
    model: Glm

    def __call__(self, frame: ModelFrame) -> list[Numbers]:
        (y,), (lowest, highest) = self.model.observed(frame), self.model.family.limits
        return [Numbers(y > lowest), Numbers(y < highest), Numbers(y)]
