"""A table of orders, with the mixed types, skew and gaps of a real one, in every source."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv as pc
import pyarrow.parquet as pq


def orders(rows: int) -> pa.Table:
    """In order of day. Stores and customers grow with the rows, and regions do not."""
    rng = np.random.default_rng(rows)
    store = rng.permutation(np.arange(rows) % max(rows // 600, 3))
    customer = (rows // 12 * rng.random(rows) ** 2).astype(np.int64)
    region = (7 * rng.random(rows) ** 1.5).astype(np.int32)
    day = np.arange(rows) * min(rows // 100, 730) // rows
    luck, grant, z, u, v = rng.standard_normal((5, rows))
    x = luck / 2 + grant + np.sin(store) / 2
    age, price, dose = rng.integers(18, 90, rows), rng.lognormal(3, 0.6, rows), rng.random(rows) * 9
    eta = 0.4 * x - 0.2 * z + 0.1 * u + (age - 50) / 99 + np.cos(region) / 3 + np.sin(store) / 5
    response = 10 + np.sin(store) - 8 * np.exp(-(0.5 + np.cos(store) / 9) * dose)
    return pa.table(
        {
            "y": 40 + eta + np.sin(customer) + luck,
            "y2": eta - v + rng.standard_normal(rows),
            "x": x,
            "z": pa.array(z, mask=rng.random(rows) < 0.01),
            "u": u.astype(np.float32),
            "v": 1e4 + v,
            "grant": grant,
            "age": age.astype(np.int16),
            "price": price.round(2),
            "member": rng.random(rows) < 0.3,
            "w": rng.integers(1, 4, rows),
            "region": pa.array([f"Region {k}" for k in range(7)]).take(region),
            "store": 1000 + 7 * store,
            "customer": pa.array([f"C{k:08}" for k in range(rows // 12)]).take(customer),
            "day": np.datetime64("2023-01-01") + day,
            "hit": (rng.logistic(size=rows) < eta - 0.5).astype(np.int8),
            "visits": rng.negative_binomial(3, 3 / (3 + np.exp(eta + 0.5))),
            "amount": rng.gamma(2, np.exp(eta + 3)),
            "cost": rng.gamma(rng.poisson(np.exp(eta / 2)), np.exp(eta / 2)),
            "choice": np.digitize(eta + rng.logistic(size=rows), [-1, 0, 1]),
            "dose": dose,
            "response": response + rng.normal(0, 0.2, rows),
        }
    )


class Sources:
    def __init__(self, rows: int, folder: Path) -> None:
        table, self.rows, self.folder = orders(rows), rows, folder
        self.parquet, self.csv = (str(folder / f"{rows}.{end}") for end in ("parquet", "csv"))
        pq.write_table(table, self.parquet)
        pc.write_csv(table, self.csv)
        self.pandas = table.to_pandas(date_as_object=False)
        self.polars = pl.from_arrow(table)
        self.arrays = {name: table[name].to_numpy() for name in table.column_names}
        design = pd.get_dummies(self.pandas[["x", "u", "age", "region"]], drop_first=True)
        self.design = {"pandas": design.astype(float), "arrays": design.to_numpy(float)}
        self._batches = table.to_batches(20_000)

    @property
    def stream(self) -> Any:
        return iter(self._batches)

    def loader(self, source: str, columns: Sequence[str]) -> Callable[[], pd.DataFrame]:
        """How a user of other libraries gets these columns into pandas."""
        columns, dates = list(columns), [name for name in columns if name == "day"]
        return {
            "pandas": lambda: self.pandas[columns],
            "polars": lambda: self.polars.select(columns).to_pandas(),
            "arrays": lambda: pd.DataFrame({name: self.arrays[name] for name in columns}),
            "stream": lambda: pa.Table.from_batches(self.stream).select(columns).to_pandas(),
            "parquet": lambda: pd.read_parquet(self.parquet, columns=columns),
            "csv": lambda: pd.read_csv(
                self.csv, engine="pyarrow", usecols=columns, parse_dates=dates
            ),
        }[source]
