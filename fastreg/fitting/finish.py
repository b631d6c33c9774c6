"""What follows any fit: robust errors and held-out metrics from one more pass, and the result."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from ..design.rows import Selection
from ..engine.job import Job
from ..engine.runner import Together
from ..errors import warn
from ..models.classification import scorer
from ..models.estimates import Estimates
from ..models.predictor import for_test_rows
from ..models.robust import sandwich
from ..results.fit import Fit
from ..results.fits import Fits
from .options import key_schema


def needs_second_pass(cov: str, selection: Selection) -> bool:
    return cov != "classical" or selection.test is not None


def second_pass(job: Job, parts: Sequence[Estimates], cov: str, exact: bool) -> None:
    """Fill in each part's robust covariance and held-out metrics."""
    selection = parts[0].selection
    if not needs_second_pass(cov, selection):
        return
    clusters = key_schema(selection.clusters, job.schema)
    singles = [(part, fit) for part in parts for fit in part.each_target()]
    robust: list[Any] = [
        sandwich(fit, cov, clusters, exact) for _, fit in singles if cov != "classical"
    ]
    scorers = [scorer(for_test_rows(fit)) for _, fit in singles if selection.test is not None]
    reducers = [*robust, *scorers]
    states = job.reduce(Together(reducers), "Residuals")
    with job.backend.active():
        outcomes: list[Any] = [
            r.finish(state, job.backend) for r, state in zip(reducers, states, strict=True)
        ]
    for part in parts:
        mine = [i for i, (owner, _) in enumerate(singles) if owner is part]
        stats: list[dict[str, Any]] = [{} for _ in mine]
        if robust:
            part.meat = np.stack([outcomes[i][0] for i in mine], axis=1)
            part.meat[part.statistic("df_resid") <= 0] = np.nan
            stats = [outcomes[i][1] for i in mine]
        for found, i in zip(stats, mine, strict=True):
            scores = outcomes[len(robust) + i] if scorers else {}
            found.update({f"test {name}": values[:, None] for name, values in scores.items()})
        part.stats.update({name: np.hstack([found[name] for found in stats]) for name in stats[0]})
        if scorers and not part.stats["test n"].any():
            warn("test= held out no usable rows.")


def result(parts: Sequence[Estimates], inputs: Sequence[str] = ()) -> Any:
    """A `Fits` for groups or several targets, and otherwise a `Fit`."""
    is_batch = bool(parts[0].selection.by) or len(parts) > 1 or len(parts[0].form.targets) > 1
    return (Fits if is_batch else Fit)(parts, inputs)


def stamp(parts: Sequence[Estimates], backend: str, began: float, **details: Any) -> None:
    for part in parts:
        part.details.update(details, backend=backend, seconds=perf_counter() - began)
