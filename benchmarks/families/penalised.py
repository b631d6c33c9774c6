"""Ridge, lasso and elastic net."""

from dataclasses import replace
from typing import Any

import numpy as np

import fastreg

from .. import floors, ours, peers
from ..case import Case, faster
from ..data import Table, sized

_TABLE = Table("floats", sized(2_000_000))
_ALPHAS = {"lasso": np.geomspace(0.25, 2.5e-4, 100), "ridge": np.geomspace(1e3, 1e-1, 100)}
_ITERATES = {"tolerance": 1e-4, "note": "stops at its own tolerance"}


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
_RIDGE_CV = replace(
    peers.estimator("sklearn", "RidgeCV", alphas=_ALPHAS["ridge"]),
    slow=True,
    tolerance=100 / _TABLE.rows,
    note="leaves one row out at a time, its fast way, and so may choose a neighbouring alpha",
)
CASES = [
    Case(
        "penalised-lasso-cv",
        "Lasso, 100 alphas and 5 folds",
        _TABLE,
        _cross_validated("lasso"),
        [replace(_LASSO_CV, slow=True, **_ITERATES)],
        floors.memory,
        [faster(100)],
        headline=True,
    ),
    Case(
        "penalised-ridge-cv",
        "Ridge, 100 alphas and 5 folds",
        _TABLE,
        _cross_validated("ridge"),
        [_RIDGE_CV],
        floors.memory,
        [faster(100)],
    ),
    Case(
        "penalised-elastic-net",
        "Elastic net, pandas",
        _TABLE,
        ours.function("pandas", "elastic_net", alpha=0.01, standardize=False),
        [
            replace(
                peers.estimator(
                    "sklearn", "ElasticNet", source="pandas", alpha=0.01, precompute=True
                ),
                **_ITERATES,
            )
        ],
        floors.memory,
        objective=_elastic_objective,
    ),
]
