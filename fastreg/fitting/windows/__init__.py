"""Least squares in a window that moves along each group's rows."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

from ...backends.windows import MOST_COLUMNS_ON_A_GPU
from ...errors import warn
from ...formula.learnt import advice_to_fix, is_learnt, learners_in
from ...passes.job import Job, Needs, Result, run
from ...passes.resources import Resources
from ..learning import learn, planned_ahead
from .plan import Options, Plan
from .stream import Batch, Kept, LateTie, Stream

__all__ = ["Batch", "Kept", "LateTie", "Options", "Plan", "Stream", "run_windows"]


def run_windows(
    options: Options, data: Any, resources: Resources, work: Callable[[Plan, Job], Result]
) -> Result:
    def planned(job: Job) -> Result:
        planner = partial(Plan.of, options)
        _, plan, must_learn = planned_ahead(job.schema, options.selection, planner)
        is_wide = len(plan.stored_error) >= MOST_COLUMNS_ON_A_GPU
        if is_wide and resources.backend == "auto" and job.source.device is None:
            job.resources = copy(resources)
            job.resources.backend = "cpu"
        passes = 2 if must_learn and not job.source.is_repeatable else 1
        copied = [column for column in options.keep if column not in plan.computed_keep]
        job.reads(Needs.of(job.schema, plan.columns, copied), passes)
        if must_learn:
            _, plan = learn(job, options.selection, planner)
            _warn_of_hindsight(plan)
        job.computed = plan.selection.computed
        return work(plan, job)

    return run(data, options.uses(), resources, planned)


def _warn_of_hindsight(plan: Plan) -> None:
    """With an intercept, centring or scaling a term by itself changes no forecast."""
    if "forecast" not in plan.options.stats:
        return
    formula = plan.design.formula
    alone = [term[0] for term in formula.terms if formula.intercept and not term[1:]]
    harmless = {node for node in alone if node.calls("center", "scale")}
    nodes = [n for term in formula.terms for n in term if term[1:] or n not in harmless]
    nodes += [*formula.targets, *filter(None, [plan.selection.where])]
    if learners := [node for node in learners_in(nodes) if is_learnt(node)]:
        warn(
            f"{learners[0]} learns from all the rows, so forecasts draw on later ones. "
            + advice_to_fix(learners[0])
        )
