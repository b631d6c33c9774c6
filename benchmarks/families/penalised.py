"""Ridge, lasso and elastic net."""

from dataclasses import replace
from typing import Any

import numpy as np

import fastreg

from .. import experts, floors, ours, peers
from ..case import Case, faster, goal
from ..data import Table, sized

_TABLE = Table("floats", sized(2_000_000))
_ALPHAS = {"lasso": np.geomspace(0.25, 2.5e-4, 100), "ridge": np.geomspace(1e3, 1e-1, 100)}
_ITERATES = {"tolerance": 1e-4, "note": "stops at its own tolerance"}


def _descended(sums: Any, alphas: Any = _ALPHAS["lasso"], l1_ratio: float = 1) -> Any:
    """scikit-learn's descent, on a square root of the Gram in place of the rows."""
    from sklearn.linear_model import enet_path

    root = np.linalg.cholesky(experts.centred(sums) * (len(sums) - 1)).T
    x, y = np.asfortranarray(root[:, :-1]), root[:, -1].copy()
    path = enet_path(x, y, l1_ratio=l1_ratio, alphas=alphas, tol=1e-8, check_input=False)
    return experts.with_intercept(sums, path[1])


def _shrunk(sums: Any) -> Any:
    scatter = experts.centred(sums) * sums[0, 0]
    values, vectors = np.linalg.eigh(scatter[:-1, :-1])
    turned = (scatter[-1, :-1] @ vectors)[:, None] / (values[:, None] + _ALPHAS["ridge"])
    return experts.with_intercept(sums, vectors @ turned)


def _from_folds(path: Any) -> Any:
    def work(x: Any, y: Any) -> Any:
        folds = list(map(experts.gram, np.array_split(x, 5), np.array_split(y, 5)))
        whole, error = sum(folds), 0
        for fold in folds:
            signed = np.vstack([path(whole - fold), -np.ones(100)])
            error = error + (signed * (fold @ signed)).sum(axis=0)
        return path(whole)[:, np.argmin(error)]

    return experts.numpy(work, **_ITERATES)


def _elastic_net(x: Any, y: Any) -> Any:
    return _descended(experts.gram(x, y), np.array([0.01]), 0.5)[:, 0]


def _cross_validated(name: str) -> Any:
    def prepare(table: Table) -> Any:
        # Consecutive folds, as scikit-learn makes them.
        data = table["arrays"] | {"fold": np.arange(table.rows) * 5 // table.rows}
        fit, alphas = getattr(fastreg, name), _ALPHAS[name]
        return lambda: fit("y ~ X", data, alpha=alphas, cv="fold", standardize=False).coef

    return prepare


def _elastic_objective(table: Table, coef: Any) -> float:
    (x, y), slopes = table.xy(), coef[1:]
    penalty = 0.01 * (abs(slopes).sum() / 2 + slopes @ slopes / 4)
    return float(np.mean((y - coef[0] - x @ slopes) ** 2) / 2 + penalty)


_LASSO_CV = peers.estimator(
    "sklearn", "LassoCV", alphas=_ALPHAS["lasso"], cv=5, precompute=True, tol=1e-8
)
_TWICE = goal(faster(2))
CASES = [
    Case(
        "penalised-lasso-cv",
        "Lasso, 100 alphas and 5 folds",
        _TABLE,
        _cross_validated("lasso"),
        [_from_folds(_descended), replace(_LASSO_CV, slow=True, **_ITERATES)],
        floors.memory,
        [_TWICE, faster(100, _LASSO_CV.name)],
        headline=True,
    ),
    Case(
        "penalised-ridge-cv",
        "Ridge, 100 alphas and 5 folds",
        _TABLE,
        _cross_validated("ridge"),
        [_from_folds(_shrunk)],
        floors.memory,
        [_TWICE],
    ),
    Case(
        "penalised-elastic-net",
        "Elastic net, pandas",
        _TABLE,
        ours.function("pandas", "elastic_net", alpha=0.01, standardize=False),
        [
            experts.numpy(_elastic_net, **_ITERATES),
            replace(
                peers.estimator(
                    "sklearn", "ElasticNet", source="pandas", alpha=0.01, precompute=True
                ),
                **_ITERATES,
            ),
        ],
        floors.memory,
        objective=_elastic_objective,
    ),
]
