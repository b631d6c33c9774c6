"""Gaps, transforms, filters and categories."""

from dataclasses import replace
from typing import Any

import numpy as np

from .. import experts, floors, ours, peers
from ..case import Case, Peer, faster, within
from ..data import PANEL, Table, sized

_TEXT = Table("text", PANEL.rows, groups=sized(1000, 100))
_FRAME = replace(_TEXT, width=10)
_TRANSFORMS = ["log(x0 + 10)", "sqrt(x1 + 10)", "x2^2", "x3:x4", *PANEL.names[4:]]
_SPLINE = "y ~ bs(x0, df=6) + " + " + ".join(PANEL.names[1:])
_ROWS_TO_COMPARE = 100
_EXACT: dict[str, Any] = {"tolerance": 1e-5, "note": "has exact quantiles"}
_TWICE = [within(2, "formulas-plain")]


def _transformed(table: Table) -> Any:
    import polars as pl

    x, model = [pl.col(name) for name in table.names], peers.lin_reg(table)
    made = (x[0] + 10).log(), (x[1] + 10).sqrt(), x[2] ** 2, x[3] * x[4]
    query = peers.scan(table, "parquet").with_columns(made).select(model)
    return lambda: np.roll(query.collect().item().to_numpy(), 1)


def _weighted(table: Table) -> Any:
    import polars as pl

    model = peers.polars_ols(table, sample_weights=pl.col("w"))
    query = peers.scan(table, "polars").filter(pl.col("x0") > -1).select(model)
    return lambda: np.roll(list(query.collect().item().values()), 1)


def _weighted_in_numpy(x: Any, y: Any, weights: Any) -> Any:
    root = np.sqrt(weights * (x[:, 0] > -1))
    blocks = zip(*(np.array_split(a, 1 + len(y) // 8192) for a in (x, y * root, root)), strict=True)
    return experts.solved(sum(experts.gram(rows * r[:, None], t, r) for rows, t, r in blocks))


def _categories(table: Table) -> Any:
    return table["pandas"].astype({"region": "category", "store": "category"})


def _fit_frame(table: Table) -> Any:
    import fastreg

    frame = _categories(table)
    return lambda: fastreg.ols("y ~ .", frame).coef[1 : table.width + 1]


def _sums_by_level(table: Table) -> Any:
    """The normal equations from sums by level. The stores' dummies stand for the intercept."""

    def run() -> Any:
        region, store = (frame[name].cat.codes.to_numpy(np.intp) for name in ("region", "store"))
        a, b = ([np.bincount(codes, column) for column in z] for codes in (region, store))
        a, b, levels = np.array(a)[:, 1:], np.array(b), len(b[0])
        pairs = np.bincount(region * levels + store, minlength=50 * levels).reshape(-1, levels)
        left, right, pairs = np.diag(pairs.sum(1)[1:]), np.diag(pairs.sum(0)), pairs[1:]
        sums = np.block([[left, pairs, a.T], [pairs.T, right, b.T], [a, b, z @ z.T]])
        return experts.solved(sums)[-table.width :]

    frame = _categories(table)
    z = np.ascontiguousarray(frame[[*table.names, "y"]].to_numpy().T)
    return run


def _glum(table: Table) -> Any:
    from glum import GeneralizedLinearRegressor

    frame = _categories(table)
    x, y = frame.drop(columns="y"), frame["y"]
    model = GeneralizedLinearRegressor(alpha=0, drop_first=True, solver="irls-ls")
    return lambda: model.fit(x, y).coef_[: table.width]


def _pyfixest(table: Table) -> Any:
    from pyfixest import feols

    frame, formula = _categories(table), table.formula() + " | region + store"
    options = {"lean": True, "copy_data": False, "store_data": False, "fixef_rm": "none"}
    return lambda: feols(formula, frame, "iid", **options).coef().to_numpy()


def _formulaic(table: Table) -> Any:
    from formulaic import model_matrix

    def fit() -> Any:
        y, x = (side.view(np.ndarray) for side in model_matrix(_SPLINE, frame, output="numpy"))
        return x[:_ROWS_TO_COMPARE] @ np.linalg.solve(x.T @ x, x.T @ y[:, 0])

    frame = table["pandas"]
    return fit


def _spline_in_scipy(x: Any, y: Any) -> Any:
    from scipy.interpolate import BSpline

    knots = np.quantile(x[:, 0], [0, 0.25, 0.5, 0.75, 1]).repeat([4, 1, 1, 1, 4])
    basis, rest = BSpline.design_matrix(x[:, 0], knots, 3).toarray(), x[:, 1:]
    products = [[a.T @ b for b in (basis, rest, y[:, None])] for a in (basis, rest)]
    coef = np.linalg.solve((sums := np.block(products))[:, :-1], sums[:, -1])
    return np.hstack([basis[:_ROWS_TO_COMPARE], rest[:_ROWS_TO_COMPARE]]) @ coef


def _fit_spline(table: Table) -> Any:
    import fastreg

    def fit() -> Any:
        found = fastreg.ols(_SPLINE, frame)
        return lambda: found.predict(frame[:_ROWS_TO_COMPARE])

    frame = table["pandas"]
    return fit


_ABSORBED = Peer(
    "pyfixest",
    _pyfixest,
    slow=True,
    tolerance=1e-5,
    note="absorbs the categories by iteration, and does not estimate them",
)
_POLARS = peers.polars_ds("parquet")
CASES = [
    Case(
        "formulas-plain",
        "Parquet, plain",
        PANEL,
        ours.function("parquet"),
        [_POLARS],
        floors.parquet,
    ),
    Case(
        "formulas-transforms",
        "Parquet, four transforms",
        PANEL,
        ours.function("parquet", formula="y ~ " + " + ".join(_TRANSFORMS)),
        [Peer("polars-ds", _transformed)],
        floors.parquet,
        _TWICE,
    ),
    Case(
        "formulas-spline",
        "pandas, a spline of 6 columns with learnt knots",
        replace(PANEL, rows=sized(2_000_000, 20_000)),
        _fit_spline,
        [
            Peer("formulaic", _formulaic, slow=True, **_EXACT),
            experts.numpy(_spline_in_scipy, **_EXACT),
        ],
        floors.memory,
    ),
    Case(
        "formulas-where",
        "Polars, weights and a filter",
        PANEL,
        ours.function("polars", weights="w", where="x0 > -1"),
        [Peer("polars-ols", _weighted), experts.numpy(_weighted_in_numpy, "w")],
        floors.memory,
    ),
    Case(
        "formulas-gaps",
        "Parquet, a null in 10% of rows",
        Table("gaps", PANEL.rows),
        ours.function("parquet"),
        [_POLARS],
        floors.parquet,
        _TWICE,
    ),
    Case(
        "formulas-text",
        "Parquet, two text columns",
        _TEXT,
        ours.function("parquet", formula="y ~ ."),
        [],
        floors.parquet_with("y", "region", "store"),
        _TWICE,
    ),
    Case(
        "formulas-categories",
        "pandas, categories of 50 and 1,000 levels",
        _FRAME,
        _fit_frame,
        [
            Peer("glum", _glum, slow=True, tolerance=1e-5, note="iterates"),
            _ABSORBED,
            Peer(experts.NUMPY, _sums_by_level),
        ],
        floors.memory,
        [faster(10, "glum", "pyfixest"), faster(2)],
        headline=True,
    ),
]
