"""The peers that several families share. Each imports its package only when it is to run."""

from importlib import import_module
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as pc
import pyarrow.parquet as pq

from .case import Peer, Prepare
from .data import Table
from .measure import in_process

_LABELS = {"sklearn": "scikit-learn", "sklearnex": "intelex"}


def coefficients(model: Any) -> Any:
    if np.size(model.intercept_) > 1:
        return np.column_stack([model.intercept_, model.coef_])
    return np.append(model.intercept_, model.coef_)


def fitting(
    module: str, name: str, target: str = "y", source: str = "arrays", **given: Any
) -> Prepare:
    """An estimator in scikit-learn's manner, ours included."""

    def prepare(table: Table) -> Any:
        model, data = getattr(import_module(module), name), table[source]
        x, y = data["X" if source == "arrays" else table.names], data[target]
        return lambda: coefficients(model(**given).fit(x, y))

    return prepare


def estimator(package: str, name: str = "LinearRegression", **given: Any) -> Peer:
    label = _LABELS[package] + (f" {given['solver']}" if "solver" in given else "")
    return Peer(label, fitting(f"{package}.linear_model", name, **given))


INTELEX = estimator("sklearnex")
CHOLESKY = estimator("sklearn", "Ridge", alpha=0, solver="cholesky")


def scan(table: Table, source: str) -> Any:
    import polars as pl

    if source == "polars":
        return table[source].lazy()
    if source == "pandas":
        return pl.from_pandas(table[source]).lazy()
    return (pl.scan_csv if source == "csv" else pl.scan_parquet)(table[source])


def lin_reg(table: Table) -> Any:
    import polars_ds as pds

    # By default it gives up on columns with large means.
    return pds.lin_reg(*table.names, target="y", add_bias=True, singular_x_tol=0)


def polars_ds(source: str) -> Peer:
    def prepare(table: Table) -> Any:
        model, _ = lin_reg(table), table[source]
        return lambda: np.roll(scan(table, source).select(model).collect().item().to_numpy(), 1)

    return Peer("polars-ds", prepare)


def polars_ols(table: Table, **options: Any) -> Any:
    import_module("polars_ols")  # Adds `least_squares` to expressions.
    column = import_module("polars").col
    options |= {"add_intercept": True, "mode": "coefficients", "solve_method": "chol"}
    return column("y").least_squares.ols(*map(column, table.names), **options)


def duckdb(source: str) -> Peer:
    """Streamed sums of products in SQL, solved by NumPy."""

    def prepare(table: Table) -> Any:
        connection = import_module("duckdb").connect(config={"autoinstall_known_extensions": False})
        columns = [f"{name}::double" for name in ["1", *table.names, "y"]]
        sums = ", ".join(f"sum({a} * {b})" for a, b in combinations_with_replacement(columns, 2))
        whole = " and ".join(f"{column} is not null" for column in columns)
        files = table[source] + ("/*.parquet" if table.files > 1 else "")
        query = f"select {sums} from read_{source}(?) where {whole}"

        def run() -> Any:
            gram = np.zeros((len(columns),) * 2)
            gram[np.triu_indices_from(gram)] = connection.execute(query, [files]).fetchone()
            gram += np.triu(gram, 1).T
            return np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])

        return run

    return Peer("DuckDB", prepare, slow=True)


def partial_fit(source: str) -> Peer:
    def prepare(table: Table) -> Any:
        from sklearnex.linear_model import IncrementalLinearRegression

        path, columns = table[source], [*table.names, "y"]

        def run() -> Any:
            if source == "csv":  # The streaming reader would parse on one thread.
                batches = pc.read_csv(path, pc.ReadOptions(block_size=1 << 23)).to_batches()
            else:
                batches = pq.ParquetFile(path, pre_buffer=False).iter_batches(columns=columns)
            model = IncrementalLinearRegression()
            for batch in batches:
                x = np.asarray(batch.select(table.names).to_tensor(row_major=False))
                model.partial_fit(x, batch["y"].cast(pa.float64()).to_numpy(), check_input=False)
            return coefficients(model)

        return run

    return Peer("intelex partial_fit", prepare)


def pandas_sklearn(source: str) -> Peer:
    def prepare(table: Table) -> Any:
        import pandas as pd
        from sklearn.linear_model import LinearRegression

        read, path = getattr(pd, f"read_{source}"), table[source]

        def run() -> Any:
            frame = read(path, engine="pyarrow")
            return coefficients(LinearRegression().fit(frame[table.names], frame["y"]))

        return run

    return Peer("pandas + scikit-learn", prepare, slow=True)


def script(name: str, source: str, code: str, **options: Any) -> Peer:
    """A whole process. The code is given `path` and `names`, and sets `answer`."""

    def prepare(table: Table) -> Any:
        for word in code.replace(".", " ").split():
            if word in ("pandas", "polars", "polars_ds", "scipy", "sklearn"):
                import_module(word)  # So that an absent peer is skipped.
        given = f"path, names = {str(Path(table[source]))!r}, {table.names!r}"
        arguments = ["-c", f"{given}\n{code}\nprint(*answer)"]
        return lambda: in_process(arguments, lambda out: np.array(out.split(), float))

    return Peer(name, prepare, **options)
