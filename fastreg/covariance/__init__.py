"""Robust covariances, each from one more pass over the scores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..design.selection import Selection, key_schema
from ..errors import listing, warn
from ..fitted.derived import quadratic_form
from ..fitted.estimates import Estimates
from ..fitted.predictor import Predictor
from ..schema import Schema
from .cluster import ByCluster, ClusterRobust
from .hac import SeriallyRobust, check_time
from .heteroscedastic import Heteroscedastic
from .scores import Meat

KINDS = ("classical", "hc0", "hc1", "hc2", "hc3", "hac")


def check_columns(selection: Selection, schema: Schema) -> None:
    key_schema(selection.labels, schema)
    if selection.time is not None:
        check_time(selection.time, schema[selection.time], selection.lags)


def sandwich(fit: Estimates, kind: str, schema: Schema, exact: bool) -> Heteroscedastic | ByCluster:
    """The reducer for a fit of one target. Its `finish` gives the `Meat`."""
    selection, scored = fit.selection, fit
    if fit.proxy is not None:
        names = ("n", "deviance", "df_resid", "blur")
        scored = replace(
            fit.proxy.estimates, stats={**fit.stats, **{n: fit.statistic(n) for n in names}}
        )
    predictor = Predictor(scored, selection)
    if clusters := key_schema(selection.clusters, schema):
        return ClusterRobust(predictor, clusters, fit.terms)
    if selection.time is not None:
        columns = key_schema(selection.labels, schema)
        return SeriallyRobust(predictor, columns, schema[selection.time])
    return Heteroscedastic(predictor, kind, exact, fit.terms)


def attach(fit: Estimates, meats: Sequence[Meat]) -> None:
    """The targets of one part have the same rows, and so the same leverages and clusters."""
    matrices = np.stack([meat.matrix for meat in meats], axis=1)
    own = slice(fit.terms)
    lone = meats[0].lone
    matrices[fit.statistic("df_resid") <= 0] = np.nan
    fit.meat = matrices[..., own, own].copy()
    fit.lone = lone and replace(lone, vectors=lone.vectors[:, own])
    fit.stats.update(meats[0].stats)
    if fit.proxy is not None and (gaps := fit.proxy.gaps) is not None and gaps.size:  # Hansen's J.
        others = matrices[..., fit.terms :, fit.terms :]
        value, rank = quadratic_form(others, gaps[:, None, :, None], fit.statistic("floor"))
        fit.stats["overidentified"] = np.where(
            rank == fit.stats["df_overidentified"], value, np.nan
        )
    problems = list(_variance_problems(fit, any(meat.was_negative for meat in meats)))
    fit.details["notes"] = [*fit.details.get("notes", ()), *problems]
    for problem in problems:
        warn(problem)


def _variance_problems(fit: Estimates, was_negative: bool) -> Iterator[str]:
    assert fit.meat is not None
    if (lonely := fit.stats.get("clusters", np.array(2)) == 1).any():
        where = fit.selection.among("in", lonely)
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
        elif fit.selection.time is not None:
            cause = "the times show none of their variance, as when a term has only one time"
        else:
            cause = "the rows that decide them are fitted exactly"
        yield f"The standard errors of {names} are NaN{where}: {cause}."
