"""Robust errors, metrics, prediction, summaries and reports."""

from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastreg

from .. import experts, floors, ours, peers
from ..case import Case, Peer, Target, faster, goal, near_floor
from ..data import PANEL, PANEL_10X, Table, scratch

_REQUESTS = Table("panel", 2000, 3, groups=20)
_SE = attrgetter("se")
_FOUR = attrgetter("mae", "mse", "rmse", "r2")


def _statsmodels(clustered: bool) -> Peer:
    def prepare(table: Table) -> Any:
        from statsmodels.api import OLS, add_constant

        x, y = table.xy()
        model = y, add_constant(x)
        groups = {"groups": table["arrays"]["g"]} if clustered else None
        kind = "cluster" if clustered else "HC1"
        return lambda: OLS(*model, hasconst=True).fit("qr", kind, groups).bse

    return Peer("statsmodels", prepare, slow=True)


def _pyfixest(clustered: bool) -> Peer:
    def prepare(table: Table) -> Any:
        from pyfixest import feols

        given = table.formula(), table["pandas"], {"CRV1": "g"} if clustered else "HC1"
        return lambda: feols(*given, lean=True, copy_data=False, store_data=False).se().to_numpy()

    return Peer("pyfixest", prepare, slow=True)


def _sandwich(x: Any, y: Any, clusters: Any = None) -> Any:
    sums, (n, p) = experts.gram(x, y), x.shape
    coef, bread = experts.solved(sums), np.linalg.inv(sums[:-1, :-1])
    residual = y - x @ coef[1:] - coef[0]
    if clusters is None:
        blocks = zip(*(np.array_split(a, 1 + n // 8192) for a in (x, residual)), strict=True)
        meat = sum(experts.gram(rows * e[:, None], e, e) for rows, e in blocks)[:-1, :-1] * n
    else:
        members = experts.indicators(clusters, residual)
        scores = np.column_stack([np.bincount(clusters, residual), members @ x])
        meat = scores.T @ scores * (n - 1) * len(scores) / (len(scores) - 1)
    return np.sqrt(np.diag(bread @ meat @ bread) / (n - p - 1))


def _polars_ds(table: Table) -> Any:
    import polars_ds as pds

    frame = table["polars"]
    report = pds.lin_reg_report(*table.names, target="y", add_bias=True, std_err="hc1")
    return lambda: np.roll(frame.select(report).to_series().struct[2].to_numpy(), 1)


def _pair(table: Table) -> tuple[Any, Any]:
    x, y = table.xy()
    return y, 1 + x[:, 0]


def _metrics(table: Table) -> Any:
    pair = _pair(table)
    return lambda: _FOUR(fastreg.metrics.regression(*pair))


def _four_in_sklearn(truth: Any, guess: Any) -> Any:
    from sklearn.metrics import mean_absolute_error, mean_squared_error, r2_score

    mse = mean_squared_error(truth, guess)
    return mean_absolute_error(truth, guess), mse, mse**0.5, r2_score(truth, guess)


def _numpy_metrics(table: Table) -> Any:
    def run() -> Any:
        error = truth - guess
        mse, variance = error @ error / len(error), truth @ truth / len(error) - truth.mean() ** 2
        return np.abs(error, out=error).mean(), mse, mse**0.5, 1 - mse / variance

    truth, guess = _pair(table)
    return run


def _sklearn_metrics(table: Table) -> Any:
    pair = _pair(table)
    return lambda: _four_in_sklearn(*pair)


def _fitted(table: Table, source: str = "parquet") -> Any:
    return fastreg.ols(table.formula(source), table.small()[source])


def _predicted(table: Table) -> Any:
    import polars as pl

    intercept, *slopes = _fitted(table).coef
    products = (b * pl.col(name) for b, name in zip(slopes, table.names, strict=True))
    return sum(products, pl.lit(intercept)).alias("prediction")


def _written(path: str) -> Any:
    return lambda: pq.read_table(path)["prediction"].to_numpy()


def _predict_to(table: Table) -> Any:
    fit, path, out = _fitted(table), table["parquet"], scratch("ours.parquet")
    return lambda: fit.predict_to(path, out) and _written(out)


def _sink(table: Table) -> Any:
    query, out = peers.scan(table, "parquet").select(_predicted(table)), scratch("polars.parquet")
    return lambda: query.sink_parquet(out, compression="snappy") or _written(out)


def _read_and_write(table: Table) -> Any:
    decode = floors.parquet_with()(table)
    column = pa.table({"prediction": np.random.default_rng(0).standard_normal(table.rows)})
    return lambda: (
        decode(),
        pq.write_table(column, scratch("floor.parquet"), use_dictionary=False),
    )


def _predict(table: Table) -> Any:
    fit, data = _fitted(table, "arrays"), table["arrays"]
    return lambda: fit.predict(data)


def _row_by_row(table: Table) -> Any:
    """Each row is a dict of its own, as a service gets it."""
    arrays, rows = table["arrays"], table.rows
    x, codes = arrays["X"], np.arange(rows)
    data = {"age": x[:, 0], "price": np.exp(x[:, 1]), "visits": x[:, 2], "member": codes % 3 == 0}
    data |= {"region": np.array([f"r{k}" for k in range(50)])[codes % 50], "hour": codes % 23}
    formula = "y ~ ns(age, df=5) + log(price) + visits*member + region + C(hour)"
    fit = fastreg.glm(formula, {**data, "y": np.sin(codes) > 0}, family="binomial")
    requests = pa.table(data).to_pylist()
    return lambda: [fit.predict(row)[0] for row in requests]


def _multiply(table: Table) -> Any:
    coef, x = _fitted(table, "arrays").coef, table["arrays"]["X"]
    return lambda: x @ coef[1:] + coef[0]


def _score(table: Table) -> Any:
    fit, frame = _fitted(table), table["polars"]
    return lambda: _FOUR(fit.score(frame))


def _score_in_polars(table: Table) -> Any:
    import polars as pl

    y, error = pl.col("y"), pl.col("error")
    mse = (error * error).mean()
    errors = table["polars"].lazy().select(y, error=y - _predicted(table))
    query = errors.select(a=error.abs().mean(), b=mse, c=mse.sqrt(), d=1 - mse / y.var(0))
    return lambda: query.collect().row(0)


def _describe(table: Table) -> Any:
    frame = table["polars"]
    return lambda: fastreg.describe(frame).columns["std"].to_numpy()


def _describe_in_polars(table: Table) -> Any:
    frame = table["polars"]
    return lambda: (frame.corr(), frame.describe(None).row(3)[1:])[1]


def _report(table: Table) -> Any:
    path = table["parquet"]
    return lambda: fastreg.ols(table.formula(), path).report(scratch("report.html"), path)


def _sized(table: Table, suffix: str) -> list[Case]:
    fit = f"inference-fit{suffix}"
    linear = [Target("linear in rows", 11, ["fastreg"], "inference-fit")] if suffix else []
    report = Target("within 4x of the fit plus 3 s", 4, ["fastreg"], fit, plus=3)
    pair = Table("floats", table.rows, 1)
    return [
        Case(fit, "Parquet, plain", table, ours.function("parquet"), [], floors.parquet, linear),
        Case(
            f"inference-predict-to{suffix}",
            "Predictions, Parquet to Parquet",
            table,
            _predict_to,
            [Peer("Polars", _sink)],
            _read_and_write,
            [near_floor(1.5)],
        ),
        Case(
            f"inference-report{suffix}",
            "A fit and its report",
            table,
            _report,
            [],
            floors.parquet,
            [report],
            slow=True,
        ),
        Case(
            f"inference-metrics{suffix}",
            "Four metrics, arrays",
            pair,
            _metrics,
            [Peer("scikit-learn", _sklearn_metrics), Peer(experts.NUMPY, _numpy_metrics)],
            floors.memory,
            [faster(10, "scikit-learn")],
        ),
    ]


def _robust(name: str, title: str, source: str, **option: str) -> Case:
    rivals = [peer("cluster" in option) for peer in (_statsmodels, _pyfixest)]
    targets = [faster(20, *(peer.name for peer in rivals))]
    rivals.append(experts.numpy(_sandwich, *["g"] if "cluster" in option else []))
    rivals += [] if "cluster" in option else [Peer("polars-ds", _polars_ds, slow=True)]
    fit = ours.function(source, answer=_SE, **option)
    return Case(
        name, title, PANEL, fit, rivals, floors.memory, targets, headline="cluster" in option
    )


def _tenfold(case: Case) -> Case:
    """The peers' copies of this table would not fit in memory."""
    text = "20x statsmodels and pyfixest, taking ten times their time on a tenth of the rows"
    target = Target(text, 10 / 20, case.targets[0].against, case.name, speedup=20)
    return replace(
        case,
        name=f"{case.name}-10x",
        table=PANEL_10X,
        peers=[],
        floor=None,
        targets=[target],
        headline=False,
    )


_ROBUST = [
    _robust("inference-hc1", "HC1 errors, pandas", "pandas", cov="hc1"),
    _robust("inference-cluster", "Clustered errors, pandas", "pandas", cluster="g"),
]
CASES = [
    *_ROBUST,
    Case(
        "inference-predict",
        "Predictions, arrays",
        PANEL,
        _predict,
        [Peer(experts.NUMPY, _multiply)],
        floors.memory,
        [goal(faster(0.8, experts.NUMPY))],
    ),
    Case(
        "inference-one-row",
        "Predictions a row at a time, with a spline, categories and a link",
        _REQUESTS,
        _row_by_row,
        targets=[goal(Target("under 50 µs a row", plus=50e-6 * _REQUESTS.rows))],
    ),
    Case(
        "inference-score",
        "Scoring, Polars",
        PANEL,
        _score,
        [Peer("Polars", _score_in_polars)],
        floors.memory,
    ),
    Case(
        "inference-describe",
        "Summaries and correlations, Polars",
        PANEL,
        _describe,
        [Peer("Polars", _describe_in_polars)],
        floors.memory,
    ),
    *_sized(PANEL, ""),
    *map(_tenfold, _ROBUST),
    *_sized(PANEL_10X, "-10x"),
]
