"""Least squares from a CSV file of about 1 GB."""

from dataclasses import replace

from .. import floors, ours, peers
from ..case import Case, faster, near_floor
from ..data import Table, sized

_PEERS = [
    replace(peer("csv"), slow=True)
    for peer in (peers.polars_ds, peers.partial_fit, peers.duckdb, peers.pandas_sklearn)
]
_TARGETS = [faster(1), faster(1.25, "polars-ds")]
_TABLES = {"long": Table("floats", sized(2_450_000)), "short": Table("prices", sized(10_800_000))}
CASES = [
    Case(
        f"csv-{kind}",
        f"CSV, {kind} numbers",
        table,
        ours.function("csv"),
        _PEERS,
        floors.csv,
        [*_TARGETS, replace(near_floor(1.05), is_goal=kind == "long")],
        headline=kind == "long",
    )
    for kind, table in _TABLES.items()
]
