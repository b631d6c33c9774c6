"""Two one-thread Dask workers on this machine."""

import atexit
import os
from functools import cache
from pathlib import Path
from typing import Any

import fastreg

from .. import peers
from ..case import Case, Peer, Prepare, faster, within
from ..data import PANEL_10X, Table, scratch, sized

_COPIES = 12  # Enough for a job of about 10 s.


@cache
def _client() -> Any:
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **local)
    atexit.register(cluster.close)
    return Client(cluster, set_as_default=False)


def _repeated(table: Table) -> list[str]:
    """Hard links to one file, so that a long job needs no more disk or page cache."""
    links = [Path(scratch(f"link-{table.rows}-{i}.parquet")) for i in range(_COPIES)]
    for link in links:
        link.unlink(missing_ok=True)
        os.link(table["parquet"], link)
    return list(map(str, links))


def _fit(cluster: bool, long: bool) -> Prepare:
    def prepare(table: Table) -> Any:
        data = _repeated(table) if long else table["parquet"]
        options = {"client": _client()} if cluster else {"threads": 2}
        return lambda: fastreg.ols(table.formula(), data, **options).coef

    return prepare


def _dask_ml(table: Table) -> Any:
    import dask.dataframe as dd
    from dask_ml.linear_model import LinearRegression

    client, path = _client(), table["parquet"]

    def run() -> Any:
        with client.as_current():
            frame = dd.read_parquet(path, [*table.names, "y"], split_row_groups=True)
            rows = client.persist(frame.to_dask_array(lengths=True))
            model = LinearRegression(solver="lbfgs", C=1e12, tol=1e-8)
            return peers.coefficients(model.fit(rows[:, :-1], rows[:, -1]))

    return run


_DASK_ML = Peer("dask-ml", _dask_ml, slow=True, tolerance=1e-4, note="iterates, by L-BFGS")
_LONG = {"table": PANEL_10X, "slow": True, "repeats": _COPIES}
CASES = [
    Case("dask-threads", "A long job on two threads", ours=_fit(False, True), **_LONG),
    Case(
        "dask-workers",
        "A long job on two workers",
        ours=_fit(True, True),
        targets=[within(1.3, "dask-threads")],
        **_LONG,
    ),
    Case(
        "dask-ml",
        "Parquet on two workers",
        Table("floats", sized(4_000_000)),
        _fit(True, False),
        [_DASK_ML],
        targets=[faster(10)],
    ),
]
