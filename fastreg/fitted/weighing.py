"""Which new rows a score or an average takes, and how much each counts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..design.selection import bind
from ..formula.nodes import Node
from ..passes.job import Job, Needs
from .predictor import Predictor


def select_rows(
    job: Job, predictors: Sequence[Predictor], where: Node | None, weights: str | None
) -> None:
    """Those that pass `where`; with `weights` and the first fit's `freq`, if the data has them."""
    fitted = predictors[0].estimates.selection
    named = {"freq": fitted.freq, "weights": weights}
    present: dict[str, Any] = {k: c for k, c in named.items() if fitted.can_read(c, job.schema)}
    chosen = bind(replace(predictors[0].selection, where=where, **present), job.schema)
    for predictor in predictors:
        own = predictor.selection
        predictor.selection = replace(chosen, by=own.by, computed=own.computed + chosen.computed)
    if extra := [column for column in chosen.columns if column not in job.request.columns]:
        job.reads(Needs.of(job.schema, [*job.request.columns, *extra]))
