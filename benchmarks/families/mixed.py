"""What one more feature costs, next to a plain fit of the same rows."""

from dataclasses import replace
from typing import Any

import numpy as np

import fastreg

from .. import floors, ours
from ..case import Case, Prepare, goal, within
from ..data import PANEL, Table
from .groups import by_key

_TABLE = replace(PANEL, recipe="mixed")
_ALPHAS = np.geomspace(1e3, 1e-1, 100)


def _iterator(table: Table) -> Any:
    batches = table["arrow"].to_batches(1 << 16)
    return lambda: fastreg.ols(table.formula(), (batch for batch in batches)).coef


def _case(name: str, title: str, fit: Prepare, times: float) -> Case:
    return Case(f"mixed-{name}", title, _TABLE, fit, targets=[goal(within(times, "mixed-plain"))])


def _flags(kind: str, title: str, **options: Any) -> Case:
    return Case(f"mixed-{kind}", title, Table(kind, 5000, 200), ours.function("pandas"), **options)


_WITH_CATEGORY = _TABLE.formula() + " + kind"
CASES = [
    Case(
        "mixed-plain",
        "pandas, plain",
        _TABLE,
        ours.function("pandas"),
        floor=floors.memory,
    ),
    _case(
        "category", "A category of 3 levels", ours.function("pandas", "ols", _WITH_CATEGORY), 1.5
    ),
    _case("groups", "3 groups in mixed order", ours.function("pandas", answer=by_key, by="g"), 2.5),
    _case(
        "folds", "Ridge, 5 dealt folds", ours.function("pandas", "ridge", alpha=_ALPHAS, cv=5), 3
    ),
    _case(
        "fold-column",
        "Ridge, a shuffled column of 5 folds",
        ours.function("pandas", "ridge", alpha=_ALPHAS, cv="fold"),
        3,
    ),
    _case("iterator", "A generator of Arrow batches", _iterator, 1.5),
    _case("clusters", "Clustered errors", ours.function("pandas", cluster="firm"), 3.5),
    _flags("bits", "Zeros and ones as int8"),
    _flags("booleans", "Booleans", targets=[goal(within(1.5, "mixed-bits"))]),
]
