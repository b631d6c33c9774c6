"""Awkward inputs, on which nothing was tuned."""

from dataclasses import replace
from typing import Any

import numpy as np

from .. import floors, ours, peers
from ..case import Case, Peer, Target, faster, goal, near_floor, within
from ..data import Table, sized
from .groups import grouped

_ROWS = sized(1_000_000)


def _case(name: str, title: str, source: str, table: Table, *rivals: Peer, **options: Any) -> Case:
    usual = [peers.INTELEX] if source == "arrays" else [peers.polars_ds(source)]
    fit, floor = ours.function(source), floors.FOR_SOURCE[source]
    return Case(f"untuned-{name}", title, table, fit, rivals or usual, floor, **options)


def _arrays(recipe: str, title: str, *rivals: Peer, width: int = 20, **options: Any) -> Case:
    name = recipe if width == 20 else f"{recipe}-{width}"
    return _case(name, title, "arrays", Table(recipe, _ROWS, width), *rivals, **options)


def _predictions(table: Table, coef: Any) -> Any:
    return coef[0] + table["arrays"]["X"][:1000] @ np.nan_to_num(coef[1:])


def _cold(case: Case) -> Case:
    rivals = [replace(peer, prepare=floors.cold(peer.prepare)) for peer in case.peers]
    return replace(
        case, ours=floors.cold(case.ours), floor=floors.cold(floors.parquet), peers=rivals
    )


_SINGLE = replace(peers.INTELEX, tolerance=1e-3, note="sums in float32")
_SQUARED = replace(peers.INTELEX, tolerance=1e-4, note="loses digits to float64 normal equations")
_BENIGN = [within(5, "untuned-floats")]
_AHEAD = goal(faster(1, "intelex"))
_FLIGHTS = Table("flights", sized(336_776), 4)
_FLOATS = Table("floats", _ROWS)
CASES = [
    _case(
        "100-rows",
        "100 rows, arrays",
        "arrays",
        Table("floats", 100, 5),
        peers.INTELEX,
        peers.estimator("sklearn"),
        targets=[goal(Target("at most 300 Python calls", plus=300, measure="calls"))],
    ),
    _case(
        "100-rows-frame",
        "100 rows, Polars",
        "polars",
        Table("floats", 100, 5),
        targets=[goal(faster(1, "polars-ds"))],
        headline=True,
    ),
    _case(
        "100m-rows",
        "100M rows, Parquet",
        "parquet",
        Table("prices", sized(100_000_000), 2),
        replace(peers.polars_ds("parquet"), slow=True),
        peers.duckdb("parquet"),
    ),
    _case("1-column", "One column, pandas", "pandas", Table("floats", sized(10_000_000), 1)),
    _case(
        "2000-columns",
        "2,000 columns, Parquet",
        "parquet",
        Table("floats", sized(10_000, 2500), 2000),
        replace(peers.partial_fit("parquet"), slow=True),
    ),
    _arrays("floats", "Benign, arrays"),
    _arrays("float32", "float32, arrays", _SINGLE),
    _arrays("int8", "Small integers, arrays"),
    _arrays("heavy", "Heavy tails, arrays"),
    _arrays("trending", "Sorted columns, arrays"),
    _arrays("correlated", "Correlated columns, arrays", targets=[_AHEAD]),
    _arrays("collinear", "Ill-conditioned, arrays", _SQUARED, targets=_BENIGN),
    _arrays(
        "redundant", "A redundant column, arrays", targets=[*_BENIGN, _AHEAD], view=_predictions
    ),
    _arrays("perfect", "A nearly perfect fit, arrays", targets=_BENIGN),
    _arrays("floats", "Benign, arrays", width=32),
    _arrays(
        "collinear",
        "Ill-conditioned, arrays",
        _SQUARED,
        width=32,
        targets=[within(5, "untuned-floats-32")],
    ),
    _case("nulls", "Nulls, Polars", "polars", Table("gaps", _ROWS)),
    grouped("untuned-skewed", "skewed", 2_000_000, 20_000),
    _case(
        "small-files",
        "Many small Parquet files",
        "parquet",
        Table("floats", sized(1_000_000, 10_000), 5, files=sized(5000, 50)),
        peers.polars_ds("parquet"),
        peers.duckdb("parquet"),
        targets=[goal(near_floor(1.1))],
    ),
    _case(
        "one-row-group",
        "One huge row group",
        "parquet",
        Table("floats", 10 * sized(800_000), row_group=1 << 26),
    ),
    _case(
        "3-of-500",
        "3 columns of 500, Parquet",
        "parquet",
        Table("floats", sized(300_000), 500, used=3, row_group=1 << 16),
        peers.polars_ds("parquet"),
        replace(peers.duckdb("parquet"), slow=False),
    ),
    _case("zstd", "Parquet with zstd", "parquet", replace(_FLOATS, codec="zstd")),
    _cold(_case("cold", "Parquet, cold page cache", "parquet", _FLOATS)),
    _case(
        "quoted", "CSV with every field quoted", "csv", Table("prices", _ROWS, quoting="all_valid")
    ),
    _case(
        "flights",
        "New York flights, CSV",
        "csv",
        _FLIGHTS,
        peers.polars_ds("csv"),
        replace(peers.duckdb("csv"), slow=False),
        headline=True,
    ),
    _case("flights-frame", "New York flights, Polars", "polars", _FLIGHTS),
]
