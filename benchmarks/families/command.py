"""The command line, timed as a whole process."""

import os
from tempfile import TemporaryDirectory
from typing import Any

from .. import floors, ours, peers
from ..case import Case, Target, faster
from ..data import PANEL, Table

_SMALL = Table("floats", 200, 3)
_PANDAS = """import pandas
from sklearn.linear_model import {model}
frame = pandas.read_{source}(path)
fit = {model}({options}).fit(frame[names], frame[{target!r}])
answer = *fit.intercept_.ravel(), *fit.coef_.ravel()"""
_POLARS = """import polars, polars_ds
model = polars_ds.lin_reg(*names, target="y", add_bias=True)
*slopes, intercept = polars.scan_parquet(path).select(model).collect().item()
answer = intercept, *slopes"""


def _script(source: str, model: str, options: str = "", target: str = "y", **peer: Any) -> Any:
    code = _PANDAS.format(source=source, model=model, options=options, target=target)
    return peers.script("pandas + scikit-learn", source, code, **peer)


def _first_run(table: Table) -> Any:
    def run() -> Any:
        with TemporaryDirectory() as empty:
            done = ours.command("csv", env={**os.environ, "NUMBA_CACHE_DIR": empty})(table)()
        assert "compil" in done.messages.lower(), "The first run did not say that it compiles."
        return done

    table["csv"]
    return run


_ITERATES = {"slow": True, "tolerance": 1e-3, "note": "stops at its own tolerance"}
CASES = [
    Case(
        "command-small",
        "The command on a small CSV file",
        _SMALL,
        ours.command("csv"),
        [_script("csv", "LinearRegression")],
        targets=[faster(2)],
        headline=True,
    ),
    Case(
        "command-first-run",
        "The first run, which compiles",
        _SMALL,
        _first_run,
        targets=[Target("under 15 s", plus=15)],
        slow=True,
    ),
    Case(
        "command-ols",
        "The command, Parquet",
        PANEL,
        ours.command("parquet"),
        [peers.script("polars-ds", "parquet", _POLARS)],
        floors.parquet,
    ),
    Case(
        "command-lasso",
        "The command, lasso",
        PANEL,
        ours.command("parquet", "lasso", "--alpha=0.01", "--no-standardize"),
        [_script("parquet", "Lasso", "0.01, precompute=True", **_ITERATES)],
        floors.parquet,
    ),
    Case(
        "command-logistic",
        "The command, logistic",
        PANEL,
        ours.command("parquet", "glm", target="hit"),
        [_script("parquet", "LogisticRegression", "C=1e15, tol=1e-6", "hit", **_ITERATES)],
        floors.parquet,
    ),
]
