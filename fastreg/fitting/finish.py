"""What follows any fit: robust errors and held-out metrics from one more pass, and the result."""

from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from ..covariance.cluster import ClusterRobust
from ..covariance.heteroscedastic import Heteroscedastic, Meat
from ..design.frame import Selection
from ..errors import listing, warn
from ..fitted.classification import scorer
from ..fitted.estimates import Estimates
from ..fitted.predictor import Predictor, for_test_rows
from ..fitted.scoring import Scores
from ..passes.job import Job
from ..passes.runner import Together
from ..results.fit import Fit
from ..results.fits import Fits
from ..solvers.least_squares import precisely
from .options import key_schema


def needs_second_pass(cov: str, selection: Selection) -> bool:
    return cov != "classical" or selection.test is not None


def second_pass(job: Job, parts: Sequence[Estimates], cov: str, exact: bool) -> None:
    """Fill in each part's robust covariance and held-out metrics."""
    selection = parts[0].selection
    if not needs_second_pass(cov, selection):
        return
    singles = [fit for part in parts for fit in part.each_target()]
    scorers = [scorer(for_test_rows(fit)) for fit in singles if selection.test is not None]

    def attempt(exact: bool) -> tuple[list[Meat], list[Scores]]:
        robust = [_sandwich(fit, cov, job, exact) for fit in singles if cov != "classical"]
        reducers: list[Any] = [*robust, *scorers]
        states = job.reduce(Together(reducers), "Residuals")
        with job.backend.active():
            found = [r.finish(s, job.backend) for r, s in zip(reducers, states, strict=True)]
        return found[: len(robust)], found[len(robust) :]

    meats, scores = precisely(attempt, exact)
    first = 0
    for part in parts:
        mine = slice(first, first := first + part.coef.shape[1])
        if meats:
            _add_meat(part, meats[mine])
        for name in scores[0] if scores else ():
            part.stats[f"test {name}"] = np.column_stack([found[name] for found in scores[mine]])
        if scores and not part.stats["test n"].any():
            warn("test= held out no usable rows.")


def _sandwich(fit: Estimates, cov: str, job: Job, exact: bool) -> Heteroscedastic | ClusterRobust:
    predictor = Predictor(fit, fit.selection)
    if clusters := key_schema(fit.selection.clusters, job.schema):
        return ClusterRobust(predictor, clusters)
    return Heteroscedastic(predictor, cov, exact)


def _add_meat(fit: Estimates, meats: Sequence[Meat]) -> None:
    """The targets of one part have the same rows, and so the same leverages and clusters."""
    fit.meat, fit.lone = np.stack([meat.matrix for meat in meats], axis=1), meats[0].lone
    fit.meat[fit.statistic("df_resid") <= 0] = np.nan
    fit.stats.update(meats[0].stats)
    problems = list(_variance_problems(fit, any(meat.was_negative for meat in meats)))
    fit.details["notes"] = [*fit.details.get("notes", ()), *problems]
    for problem in problems:
        warn(problem)


def _variance_problems(fit: Estimates, was_negative: bool) -> Iterator[str]:
    assert fit.meat is not None
    if (lonely := fit.stats.get("clusters", np.array(2)) == 1).any():
        where = f" in {lonely.sum():,} of the groups" if fit.selection.by else ""
        yield f"Clustered errors need two clusters or more, so the standard errors are NaN{where}."
    if was_negative:
        yield (
            "Clustering two ways gave negative variances, as it can with few clusters. "
            "The covariance's negative eigenvalues were set to 0."
        )
    is_finite = np.isfinite(fit.meat).all(axis=(2, 3))[..., None]
    is_exact = fit.is_rounding(fit.statistic("rss"))[..., None]  # The summary says so.
    lost = fit.named(np.isnan(fit.se) & is_finite & ~is_exact) == 1
    if lost.any():
        names = listing(np.array(fit.form.names, object)[lost.any(axis=(0, 1))])
        where = f" in {lost.any(axis=2).sum():,} of the models" if fit.level.size > 1 else ""
        if fit.lone is not None:
            cause = "a row of leverage 1 decides them, and leaves no residual to judge it by"
        elif fit.selection.clusters:
            cause = "the clusters show none of their variance, as when a term has only one cluster"
        else:
            cause = "the rows that decide them are fitted exactly"
        yield f"The standard errors of {names} are NaN{where}: {cause}."


def result(parts: Sequence[Estimates], inputs: Sequence[str] = ()) -> Any:
    """A `Fits` for groups or several targets, and otherwise a `Fit`."""
    is_batch = bool(parts[0].selection.by) or len(parts) > 1 or len(parts[0].form.targets) > 1
    return (Fits if is_batch else Fit)(parts, inputs)


def stamp(parts: Sequence[Estimates], backend: str, began: float, **details: Any) -> None:
    for part in parts:
        part.details.update(details, backend=backend, seconds=perf_counter() - began)
