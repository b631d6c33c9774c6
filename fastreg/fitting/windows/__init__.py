"""Least squares in a window that moves along each group's rows."""

from collections.abc import Callable
from copy import copy
from typing import Any

from ...backends.windows import MOST_COLUMNS_ON_A_GPU
from ...passes.job import Job, Needs, Result, run
from ...passes.resources import Resources
from .plan import Options, Plan
from .stream import Batch, Kept, LateTie, Stream

__all__ = ["Batch", "Kept", "LateTie", "Options", "Plan", "Stream", "run_windows"]


def run_windows(
    options: Options, data: Any, resources: Resources, work: Callable[[Plan, Job], Result]
) -> Result:
    def planned(job: Job) -> Result:
        plan = Plan.of(options, job.schema)
        is_wide = len(plan.stored_error) >= MOST_COLUMNS_ON_A_GPU
        if is_wide and resources.backend == "auto" and job.source.device is None:
            job.resources = copy(resources)
            job.resources.backend = "cpu"
        job.reads(Needs.of(job.schema, plan.columns, options.keep))
        return work(plan, job)

    return run(data, options.uses(), resources, planned)
