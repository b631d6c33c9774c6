"""Peak resident memory of the command, each time in a fresh process."""

from dataclasses import replace
from typing import Any

from .. import ours
from ..case import Case, Prepare, Target
from ..data import PANEL, Table, scratch, sized
from .nls import CURVE, START

_UNDER = Target("under 500 MB", plus=500e6, measure="peak")
_BOUND = "--memory=100MB"


def _flat(name: str, title: str, table: Table, fit: Prepare, *targets: Target) -> list[Case]:
    name = f"memory-{name}"
    flat = Target(
        "flat: within 1.1x of a tenth of the rows", 1.1, ["fastreg"], name, measure="peak"
    )
    tenfold = replace(table, rows=10 * table.rows)
    return [
        Case(name, title, table, fit, targets=targets, slow=True),
        Case(f"{name}-10x", title, tenfold, fit, targets=[*targets, flat], slow=True),
    ]


def _iterative(name: str, title: str, table: Table, *arguments: str, **given: Any) -> list[Case]:
    """By default it keeps its columns if they fit with ease, and under a bound it reads again."""
    fit, bounded = (ours.command("parquet", *arguments, *more, **given) for more in ([], [_BOUND]))
    tenfold = replace(table, rows=10 * table.rows)
    return [
        Case(f"memory-{name}", title, table, fit, slow=True),
        Case(f"memory-{name}-10x", title, tenfold, fit, slow=True),
        *_flat(f"{name}-bounded", f"{title}, with {_BOUND}", table, bounded, _UNDER),
    ]


def _predict(table: Table) -> object:
    model = scratch("model.json")
    ours.command("parquet", "ols", "--save", model)(table.small())()
    return ours.command(
        "parquet", "predict", "--out", scratch("p.parquet"), formula=model, quiet=True
    )(table)


_PARQUET = ours.command("parquet")
_GROUPS = Table("shuffled", sized(2_000_000), 5, sized(100_000, 100))
# Three copies of each group's state, of (terms + 2)² numbers, and its key.
_ALLOWED = _GROUPS.groups * (3 * (_GROUPS.width + 3) ** 2 * 8 + 8)
_PER_GROUP = Target(
    "3 states a group above the base", 1, ["fastreg"], "memory-ungrouped", _ALLOWED, "peak"
)
_STARTS = [f"--start={name}={value}" for name, value in START.items()]
_TEXT = Table("text", PANEL.rows, 5, sized(1000, 100))
CASES = [
    *_flat("plain", "Parquet", PANEL, _PARQUET, _UNDER),
    *_flat(
        "one-row-group",
        "Parquet, one row group",
        Table("floats", sized(800_000), row_group=1 << 26),
        _PARQUET,
        _UNDER,
    ),
    *_flat("delimited", "CSV", Table("prices", sized(1_080_000)), ours.command("csv"), _UNDER),
    *_flat("text", "Parquet, two text columns", _TEXT, ours.command("parquet", formula="y ~ .")),
    *_flat(
        "cluster", "Parquet, clustered errors", PANEL, ours.command("parquet", "ols", "--cluster=g")
    ),
    *_flat("predict", "Predictions to Parquet", PANEL, _predict),
    *_flat(
        "report",
        "Parquet, with a report",
        PANEL,
        ours.command("parquet", "ols", "--report", scratch("r.html")),
    ),
    *_iterative("logistic", "Logistic", PANEL, "glm", target="hit"),
    *_iterative("curve", "A curve", Table("curves", PANEL.rows, 1), "nls", *_STARTS, formula=CURVE),
    Case("memory-ungrouped", "Parquet, the base for groups", _GROUPS, _PARQUET, slow=True),
    *_flat(
        "by",
        f"Parquet, {_GROUPS.groups:,} groups",
        _GROUPS,
        ours.command("parquet", "ols", "--by=g", "--out", scratch("by.parquet"), quiet=True),
        _PER_GROUP,
    ),
]
