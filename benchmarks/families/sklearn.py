"""Our estimators beside the ones that they replace."""

from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from .. import floors, ours, peers
from ..case import Case, Peer, Prepare, faster, within
from ..data import PANEL, Table
from .glm import approximate

_OURS, _PACKAGES = "fastreg.sklearn", ("sklearn", "sklearnex")


def _swapped(name: str, model: str, source: str, **options: Any) -> Case:
    if model in ("Lasso", "ElasticNet"):  # intelex has neither.
        rivals = [peers.estimator("sklearn", model, source=source, precompute=True, **options)]
    else:
        rivals = [peers.estimator(p, model, source=source, **options) for p in _PACKAGES]
    rivals = [approximate(peer) if "tol" in options else peer for peer in rivals]
    fit = peers.fitting(_OURS, model, source=source, **options)
    return Case(f"sklearn-{name}", f"{model}, {source}", PANEL, fit, rivals, floors.memory)


def _small(name: str, model: str, **options: Any) -> Case:
    case = _swapped(f"small-{name}", model, "arrays", **options)
    ahead = replace(faster(1, "scikit-learn"), is_goal=name == "logistic")
    return replace(case, table=Table("panel", 100, 5), targets=[ahead])


def _in_parts(module: str, name: str) -> Prepare:
    def prepare(table: Table) -> Any:
        make = getattr(import_module(module), name)
        parts = list(zip(*(np.array_split(values, 20) for values in table.xy()), strict=True))

        def run() -> Any:
            model = make()
            for x, y in parts:
                model.partial_fit(x, y)
            return peers.coefficients(model)

        return run

    return prepare


_LINEAR = _swapped("linear", "LinearRegression", "arrays")
_INCREMENTAL = Peer(
    "intelex partial_fit", _in_parts("sklearnex.linear_model", "IncrementalLinearRegression")
)
CASES = [
    Case(
        "sklearn-function",
        "The function, arrays",
        PANEL,
        ours.function("arrays"),
        floor=floors.memory,
    ),
    replace(
        _LINEAR, peers=[peers.INTELEX, peers.CHOLESKY], targets=[within(1.1, "sklearn-function")]
    ),
    _swapped("ridge", "Ridge", "pandas"),
    _swapped("lasso", "Lasso", "polars", alpha=0.01, tol=1e-6),
    _swapped("elastic-net", "ElasticNet", "arrays", alpha=0.01, tol=1e-6),
    _swapped("logistic", "LogisticRegression", "arrays", target="hit", tol=1e-6),
    Case(
        "sklearn-partial-fit",
        "partial_fit in 20 parts",
        PANEL,
        _in_parts(_OURS, "LinearRegression"),
        [_INCREMENTAL],
        floors.memory,
    ),
    _small("linear", "LinearRegression"),
    _small("ridge", "Ridge"),
    _small("lasso", "Lasso", alpha=0.01, tol=1e-6),
    _small("elastic-net", "ElasticNet", alpha=0.01, tol=1e-6),
    _small("logistic", "LogisticRegression", target="hit", tol=1e-6),
]
