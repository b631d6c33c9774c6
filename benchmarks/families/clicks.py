"""Penalised GLMs, and sparse features. Each peer's tolerance is the one that gives it 6 digits."""

from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline

import fastreg

from .. import glmnet, ours, peers
from ..case import Case, Peer, Prepare, Target, faster, goal
from ..data import SIZE, Table, sized


def _peer(name: str, prepare: Prepare, slow: bool = False) -> Peer:
    return Peer(name, prepare, slow, 1e-6, "iterates to 6 digits")


def _one_hot(table: Table, names: list[str], drops_first: bool) -> Any:
    """As the formula codes them, or else as `OneHotEncoder` does."""
    blocks = []
    for name in names:
        codes = np.unique(table["arrow"][name], return_inverse=True)[1].astype(np.int32)
        ones = (np.ones(len(codes)), codes, np.arange(len(codes) + 1, dtype=np.int32))
        blocks.append(sparse.csr_array(ones)[:, int(drops_first) :])
    return sparse.hstack(blocks, "csr")


def _encoded(
    module: str, name: str, target: str, drops_first: bool = False, **given: Any
) -> Prepare:
    def prepare(table: Table) -> Any:
        model, x = getattr(import_module(module), name), _one_hot(table, table.names, drops_first)
        y = table["arrow"][target].to_numpy()
        return lambda: peers.coefficients(model(**given).fit(x, y))

    return prepare


def _stock(name: str, target: str, solver: str, slow: bool = False, **given: Any) -> Peer:
    if SIZE != "full":  # Each `tol` was found for the full table.
        given["tol"] /= 100
    fit = _encoded("sklearn.linear_model", name, target, solver=solver, max_iter=10_000, **given)
    peer = _peer(f"scikit-learn {solver}", fit, slow)
    is_short = solver in ("lbfgs", "liblinear")
    return replace(peer, tolerance=1e-4, note="cannot reach 6 digits") if is_short else peer


def _swapped(name: str, target: str, columns: int, tolerances: dict[str, float]) -> Case:
    return Case(
        f"clicks-one-hot-{name.removesuffix('Regression').lower()}-{columns}",
        f"{name}, {columns:,} one-hot columns",
        Table("one-hot", sized(100_000), 10, sized(columns, 400)),
        _encoded("fastreg.sklearn", name, target),
        [_stock(name, target, solver, tol=tol) for solver, tol in tolerances.items()],
        targets=[goal(faster(2))],
    )


_CLICKS = Table("clicks", sized(5_000_000), 6, sized(500_000, 2000))
_BY_LEVEL = "hit ~ " + " + ".join(f"C({name})" for name in _CLICKS.names)
_UNDER = goal(Target("under 2 GB", plus=2e9, measure="peak"))


def _by_level(name: str, table: Table) -> dict[str, Any]:
    """Both penalties are scikit-learn's with C = 0.5."""
    alpha = 2.0 if name == "ridge" else 2 / table.rows
    return {"alpha": alpha, "family": "binomial", "standardize": False}


def _fitted_by_level(name: str) -> Prepare:
    return lambda table: ours.function("arrow", name, _BY_LEVEL, **_by_level(name, table))(table)


def _command_by_level(name: str) -> Prepare:
    def prepare(table: Table) -> Any:
        options = [
            "--family=binomial",
            "--no-standardize",
            f"--alpha={_by_level(name, table)['alpha']}",
        ]
        return ours.command("parquet", name, *options, formula=_BY_LEVEL, quiet=True)(table)

    return prepare


def _glmnet_ridge(table: Table) -> Any:
    options = f"alpha=0, lambda={2 / table.rows}, standardize=FALSE"
    call = f'coef(glmnet(x, y, family="binomial", {options}, control=list(thresh=1e-14)))'
    x, y = _one_hot(table, table.names, True), table["arrow"]["hit"].to_numpy()
    return glmnet.serving(call, x=x, y=y)


def _levels(name: str, *rivals: Peer) -> list[Case]:
    title, fit = f"Logistic {name}, {_CLICKS.groups:,} levels", _fitted_by_level(name)
    command = _command_by_level(name)
    return [
        Case(
            f"clicks-levels-{name}",
            title,
            _CLICKS,
            fit,
            rivals,
            None,
            [goal(faster(2))],
            True,
        ),
        Case(
            f"clicks-levels-{name}-command",
            f"{title}, Parquet",
            _CLICKS,
            command,
            [],
            None,
            [_UNDER],
            True,
        ),
    ]


_GRID = np.geomspace(0.07, 7e-5, 100)


def _path(table: Table) -> Any:
    data = table["arrays"] | {"fold": np.arange(table.rows) % 5}

    def run() -> Any:
        fit = fastreg.lasso("hit ~ X", data, family="binomial", alpha=_GRID, cv="fold")
        return np.append(fit.path["deviance"], fit.coef)

    return run


def _glmnet_path(table: Table) -> Any:
    options = 'family="binomial", foldid=fold, lambda=grid, control=list(thresh=1e-12)'
    call = (
        f'with(list(m=cv.glmnet(x, y, {options})), c(m$cvm, as.numeric(coef(m, s="lambda.min"))))'
    )
    x, y = table.xy("hit")
    return glmnet.serving(call, x=x, y=y, fold=1.0 + np.arange(len(y)) % 5, grid=_GRID)


_POLICIES = Table("policies", sized(2_000_000), 20, sized(2000, 400))
_PRICED = {"gamma": ("severity", {}), "tweedie": ("cost", {"power": 1.5})}
_KNOTS, _RIDGE = [30.0, 42.0, 55.0, 67.0], 100.0
_SPLINE = f"ns(age, knots={_KNOTS})"


def _pricing(family: str) -> Prepare:
    target, options = _PRICED[family]
    formula = f"{target} ~ X + {_SPLINE} + C(region) + C(model)"
    return ours.function(
        "arrays", "ridge", formula, family=family, alpha=_RIDGE, standardize=False, **options
    )


def _pricing_columns(table: Table) -> Any:
    """Peers are given the spline's columns, which we compute while timed."""
    data = table["arrays"]
    ends = [data["age"].min(), data["age"].max()]
    cubic = BSpline(np.sort([*ends * 4, *_KNOTS]), np.eye(len(_KNOTS) + 4)[:, 1:], 3)
    straight = np.linalg.qr(cubic(ends, nu=2).T, "complete")[0][:, 2:]
    return np.column_stack([data["X"], cubic(data["age"]) @ straight])


def _glum(family: str) -> Peer:
    def prepare(table: Table) -> Any:
        import pandas as pd
        from glum import GeneralizedLinearRegressor, TweedieDistribution

        data, (target, options) = table["arrays"], _PRICED[family]
        x = pd.DataFrame(_pricing_columns(table)).rename(columns=str)
        x = x.assign(**{name: pd.Categorical(data[name]) for name in ("region", "model")})
        given = {"family": TweedieDistribution(options.get("power", 2)), "link": "log"}
        given |= {"alpha": _RIDGE / table.rows, "drop_first": True, "gradient_tol": 1e-6}
        return lambda: peers.coefficients(GeneralizedLinearRegressor(**given).fit(x, data[target]))

    return _peer("glum", prepare, slow=True)


# It penalises the intercept, so that is given a vast feature.
_SCALED = {"drops_first": True, "C": 0.5, "l1_ratio": 1, "intercept_scaling": 1e4, "tol": 1e-6}
_LIBLINEAR = _stock("LogisticRegression", "hit", "liblinear", True, **_SCALED)
CASES = [
    *(
        Case(
            f"clicks-{family}",
            f"{family.capitalize()} ridge, a spline and 2,050 levels",
            _POLICIES,
            _pricing(family),
            [_glum(family)],
            targets=[goal(faster(3))],
            headline=family == "tweedie",
        )
        for family in _PRICED
    ),
    Case(
        "clicks-lasso-cv",
        "Logistic lasso, 100 alphas and 5 folds",
        Table("panel", sized(500_000)),
        _path,
        [_peer("cv.glmnet", _glmnet_path, slow=True)],
        targets=[goal(faster(5))],
        headline=True,
    ),
    *(_swapped("Ridge", "y", n, {"sparse_cg": 1e-6, "lsqr": 5e-7}) for n in (1000, 4000)),
    *(
        _swapped("LogisticRegression", "hit", n, {"newton-cg": 1e-9, "lbfgs": 1e-10})
        for n in (1000, 4000)
    ),
    *_levels(
        "ridge",
        _stock("LogisticRegression", "hit", "newton-cg", True, drops_first=True, C=0.5, tol=1e-11),
        _peer("glmnet", _glmnet_ridge, slow=True),
    ),
    # glmnet's lasso does not finish a twentieth of this in a minute.
    *_levels("lasso", _LIBLINEAR),
]
