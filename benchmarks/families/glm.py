"""Logistic and Poisson regression."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .. import floors, ours, peers
from ..case import Case, Peer, faster, goal
from ..data import PANEL, Table, sized

_TARGET = {"binomial": "hit", "poisson": "visits"}


def approximate(peer: Peer) -> Peer:
    return replace(peer, tolerance=1e-3, note="iterates to a tolerance of 1e-6")


def loss(family: str) -> Callable[[Table, Any], float]:
    def mean_loss(table: Table, coef: Any) -> float:
        x, y = table.xy(_TARGET[family])
        eta = coef[0] + x @ coef[1:]
        return float(
            np.mean((np.exp(eta) if family == "poisson" else np.logaddexp(0, eta)) - y * eta)
        )

    return mean_loss


def _peers(family: str) -> list[Peer]:
    shared = {"target": _TARGET[family], "tol": 1e-6}
    if family == "binomial":
        name, options = "LogisticRegression", shared | {"C": np.inf}
        intelex = [
            peers.estimator("sklearnex", name, solver=s, **shared, C=1e15)
            for s in ("lbfgs", "newton-cg")
        ]
    else:
        name, options, intelex = "PoissonRegressor", shared | {"alpha": 0}, []
    stock = [
        peers.estimator("sklearn", name, solver=s, **options) for s in ("lbfgs", "newton-cholesky")
    ]
    glum = peers.fitting(
        "glum",
        "GeneralizedLinearRegressor",
        _TARGET[family],
        family=family,
        alpha=0,
        gradient_tol=1e-6,
    )
    return [approximate(peer) for peer in (*stock, *intelex, Peer("glum", glum, slow=True))]


CASES = [
    Case(
        f"glm-{family}-{table.width}",
        f"{title} regression, arrays",
        table,
        ours.function("arrays", "glm", target=_TARGET[family], family=family),
        _peers(family),
        floors.memory,
        [goal(faster(4 if table is PANEL else 2))],
        objective=loss(family),
        headline=table is PANEL and family == "binomial",
    )
    for table in (PANEL, Table("panel", sized(500_000), 100))
    for family, title in (("binomial", "Logistic"), ("poisson", "Poisson"))
]
