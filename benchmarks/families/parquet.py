"""Least squares from Parquet."""

from dataclasses import replace
from typing import Any

import numpy as np

import fastreg

from .. import experts, floors, ours, peers
from ..case import HAS_AVX512, Case, Peer, faster, goal, near_floor, within
from ..data import PANEL, Table, sized

_EXPERT = experts.on_parquet(lambda _, sums: experts.solved(sums))
_FAST = [peers.polars_ds("parquet"), _EXPERT, peers.partial_fit("parquet"), peers.duckdb("parquet")]
_SLOW = peers.pandas_sklearn("parquet")
_TARGETS = [goal(faster(3 if HAS_AVX512 else 2.5)), faster(30, _SLOW.name), near_floor(1.5)]


def _subsets(table: Table) -> list[list[str]]:
    """50 different models, with the widest first."""
    names = table.names
    return [names, *((2 * names)[i % 20 :][: 3 + i // 4] for i in range(49))]


def _many(table: Table) -> Any:
    formulas, path = ["y ~ " + " + ".join(names) for names in _subsets(table)], table["parquet"]
    return lambda: [value for fit in fastreg.ols(formulas, path) for value in fit.coef]


def _many_in_polars(table: Table) -> Any:
    import polars_ds as pds

    models = [
        pds.lin_reg(*names, target="y", add_bias=True).alias(str(i))
        for i, names in enumerate(_subsets(table))
    ]

    def run() -> Any:
        fits = peers.scan(table, "parquet").select(models).collect().row(0)
        return [value for *slopes, intercept in fits for value in (intercept, *slopes)]

    return run


def _many_from_gram(table: Table, sums: Any) -> Any:
    terms = [[0, *(1 + table.names.index(n) for n in names), -1] for names in _subsets(table)]
    return np.hstack([experts.solved(sums[np.ix_(chosen, chosen)]) for chosen in terms])


def _day_in_its_folder(table: Table) -> Any:
    folder = f"{table['lake']}/day={_DAY}"
    return lambda: fastreg.ols(table.formula(), folder).coef


def _day_of_a_lake(table: Table) -> Any:
    lake = table["lake"]
    return lambda: fastreg.ols(table.formula(), lake, where=f"day == '{_DAY}'").coef


_DAY, _LAKE = "2024-01-02", Table("floats", sized(200_000), 10, files=60)
_FIT = ours.function("parquet")
_FLOATS = Table("floats", sized(8_000_000))
_ALL = [*_FAST, _SLOW]
CASES = [
    Case(
        "parquet-floats",
        "Parquet, random floats",
        _FLOATS,
        _FIT,
        _ALL,
        floors.parquet,
        _TARGETS,
        headline=True,
    ),
    Case(
        "parquet-prices",
        "Parquet, dictionaries of integers and prices",
        replace(_FLOATS, recipe="prices"),
        _FIT,
        _ALL,
        floors.parquet,
        _TARGETS,
    ),
    Case(
        "parquet-widest",
        "Parquet, the widest of the 50 models",
        PANEL,
        _FIT,
        _FAST[:2],
        floors.parquet,
    ),
    Case(
        "parquet-50-models",
        "Parquet, 50 formulas",
        PANEL,
        _many,
        [Peer("polars-ds", _many_in_polars, slow=True), experts.on_parquet(_many_from_gram)],
        floors.parquet,
        [within(1.5, "parquet-widest")],
    ),
    Case("parquet-day", "Parquet, one day's folder", _LAKE, _day_in_its_folder),
    Case(
        "parquet-day-of-60",
        "Parquet, one day of 60 by where=",
        _LAKE,
        _day_of_a_lake,
        targets=[within(2, "parquet-day")],
    ),
    Case(
        "parquet-moments",
        "Parquet, moments and then a fit",
        PANEL,
        ours.function("parquet", "moments", answer=lambda m: m.fit().coef),
        _FAST[:2],
        floors.parquet,
    ),
]
