"""Generalised linear models."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .. import experts, floors, ours, peers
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
    newton = _newton(_TARGET[family], _logistic if family == "binomial" else _poisson)
    return [*map(approximate, (*stock, *intelex, Peer("glum", glum, slow=True))), newton]


def _six_digits(peer: Peer) -> Peer:
    return replace(peer, tolerance=2e-6, note="iterates to the tolerance that gives 6 digits")


def _logistic(y: Any, eta: Any) -> tuple[Any, Any]:
    mean = 1 / (1 + np.exp(-eta))
    return y - mean, mean * (1 - mean)


def _poisson(y: Any, eta: Any) -> tuple[Any, Any]:
    return y - (mean := np.exp(eta)), mean


def _tweedie(power: float, y: Any, eta: Any) -> tuple[Any, Any]:
    seen, fitted = y * np.exp((1 - power) * eta), np.exp((2 - power) * eta)
    return seen - fitted, (power - 1) * seen + (2 - power) * fitted


def _newton(target: str, slopes: Any) -> Peer:
    def work(x: Any, y: Any) -> Any:
        return experts.newton(x, y, 0 if slopes is _logistic else np.log(y.mean()), slopes)

    return _six_digits(experts.numpy(work, target=target))


def _amounts(family: str, target: str, power: float) -> Case:
    shared: dict[str, Any] = {"target": target, "alpha": 0}
    stock = [
        peers.estimator("sklearn", "TweedieRegressor", solver=s, tol=tol, power=power, **shared)
        if power < 2
        else peers.estimator("sklearn", "GammaRegressor", solver=s, tol=tol, **shared)
        for s, tol in (("lbfgs", 1e-6), ("newton-cholesky", 1e-6))
    ]
    glum = peers.fitting(
        "glum",
        "GeneralizedLinearRegressor",
        family=f"tweedie({power})" if power < 2 else family,
        gradient_tol=1e-5,
        **shared,
    )
    others = [*stock, Peer("glum", glum, slow=True), _newton(target, partial(_tweedie, power))]
    return Case(
        f"glm-{family}",
        f"{family.capitalize()} regression, arrays",
        _OUTCOMES,
        ours.function("arrays", "glm", target=target, family=family),
        list(map(_six_digits, others)),
        floors.memory,
        [goal(faster(4))],
    )


def _against_the_first(table: Table, coef: Any) -> Any:
    return coef if len(coef) < 5 else coef[1:] - coef[0]


_OUTCOMES = Table("outcomes", sized(2_000_000))
_CLASSES = [
    peers.estimator(package, "LogisticRegression", target="kind", solver=solver, tol=tol, C=C)
    for package, solver, tol, C in (
        ("sklearn", "lbfgs", 1e-8, np.inf),
        ("sklearn", "newton-cholesky", 1e-7, np.inf),
        ("sklearnex", "lbfgs", 1e-6, 1e15),
    )
]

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
CASES += [
    _amounts("gamma", "amount", 2),
    _amounts("tweedie", "cost", 1.5),
    Case(
        "glm-multinomial",
        "Multinomial regression of 5 classes, arrays",
        replace(_OUTCOMES, rows=sized(1_000_000)),
        ours.function("arrays", "glm", target="kind", family="multinomial"),
        list(map(_six_digits, _CLASSES)),
        floors.memory,
        [goal(faster(2))],
        view=_against_the_first,
    ),
]
