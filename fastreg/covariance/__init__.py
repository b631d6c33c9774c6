"""Robust covariances, each from one more pass over the scores."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..design.selection import key_schema
from ..errors import listing, warn
from ..fitted.estimates import Estimates
from ..fitted.predictor import Predictor
from ..schema import Schema
from .cluster import ClusterRobust
from .heteroscedastic import Heteroscedastic
from .scores import Meat

KINDS = ("classical", "hc0", "hc1", "hc2", "hc3")


def sandwich(
    fit: Estimates, kind: str, schema: Schema, exact: bool
) -> Heteroscedastic | ClusterRobust:
    """The reducer for a fit of one target. Its `finish` gives the `Meat`."""
    predictor = Predictor(fit, fit.selection)
    if clusters := key_schema(fit.selection.clusters, schema):
        return ClusterRobust(predictor, clusters)
    return Heteroscedastic(predictor, kind, exact)


def attach(fit: Estimates, meats: Sequence[Meat]) -> None:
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
        names = listing(np.array(fit.model.names, object)[lost.any(axis=(0, 1))])
        where = f" in {lost.any(axis=2).sum():,} of the models" if fit.shape != (1, 1) else ""
        if fit.lone is not None:
            cause = "a row of leverage 1 decides them, and leaves no residual to judge it by"
        elif fit.selection.clusters:
            cause = "the clusters show none of their variance, as when a term has only one cluster"
        else:
            cause = "the rows that decide them are fitted exactly"
        yield f"The standard errors of {names} are NaN{where}: {cause}."
