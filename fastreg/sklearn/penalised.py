"""Penalised fits for the estimators, and how far one is from its minimum."""

from typing import Any, NamedTuple

import numpy as np

from ..columns import Array
from ..fitted.estimates import Estimates
from ..fitting.course import Estimator, fit
from ..fitting.penalised.gradients import ByGradients
from ..fitting.penalised.request import Request
from ..passes.resources import Resources
from ..solvers.penalised.penalty import Penalty
from .inputs import Training, formula


def request_for(l1_ratio: float | None, alpha: Any, positive: bool = False, **grid: Any) -> Request:
    penalty = Penalty(None if l1_ratio is None else float(l1_ratio), False, bool(positive))
    method = "ridge" if l1_ratio is None else "elastic_net"
    return Request(method, penalty, alpha, reports_all=True, **grid)


def by_gradients(
    training: Training,
    intercept: bool,
    request: Request,
    threads: int,
    is_verbose: bool = False,
    **model: Any,
) -> list[Estimates]:
    estimator = ByGradients(
        (formula(intercept),), training.selection, "classical", request, **model
    )
    return estimates(estimator, training, threads, is_verbose)


def estimates(
    estimator: Estimator[Any], training: Training, threads: int, is_verbose: bool = False
) -> list[Estimates]:
    """The parts that share out the targets."""
    resources = Resources(threads=threads, progress=is_verbose)
    with training.explained():
        return fit(estimator, training.columns(), resources).fits[0]


class Minimum(NamedTuple):
    """Of an elastic net, by target. Its size goes with the features, and not their square."""

    penalty: Penalty
    alpha: float
    slopes: Array
    pulls: Array
    """X' times the weighted residuals."""
    rss: Array
    weight: float

    @classmethod
    def of(cls, parts: list[Estimates], penalty: Penalty) -> "Minimum":
        coef, pulls = (np.concatenate([p.arrays[n][0] for p in parts]) for n in ("coef", "pull"))
        rss, first = np.concatenate([part.stats["rss"][0] for part in parts]), parts[0]
        alpha, weight = first.stats["alpha"][0, 0], first.arrays["weight"][0]
        return cls(penalty, alpha, coef[:, 1:], pulls[:, 1:], rss, weight)

    def dual_gap(self) -> Array:
        """The dual point is the residual, scaled down if it must be to be feasible."""
        penalty, alpha, slopes, pulls, rss, weight = self
        (l1, l2), along = penalty.strengths(alpha, weight), (pulls * slopes).sum(axis=1)
        reach = np.maximum(pulls, 0) if penalty.positive else abs(pulls)
        cost = l1 * abs(slopes).sum(axis=1) + l2 * (slopes**2).sum(axis=1) / 2
        if l2:
            gaps = cost - along + (np.maximum(reach - l1, 0) ** 2).sum(axis=1) / (2 * l2)
        else:
            scale = l1 / np.maximum(reach.max(axis=1), l1) if l1 else 1.0
            gaps = cost - scale * along + (1 - scale) ** 2 * rss / 2
        return (gaps[0] if len(gaps) == 1 else gaps) / weight
