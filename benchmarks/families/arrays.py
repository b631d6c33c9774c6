"""Least squares on NumPy arrays."""

from typing import Any

import numpy as np

from .. import floors, ours, peers
from ..case import HAS_AVX512, Case, Peer, faster, goal
from ..data import Table, sized

_BARE = "NumPy products"


def _products(table: Table) -> Any:
    """Only X.T @ X and X.T @ y are timed: the means and the solve are free."""
    x, y = table.xy()

    def solve(xx: Any, xy: Any) -> Any:
        means = x.mean(0)
        slopes = np.linalg.solve(xx - len(y) * np.outer(means, means), xy - y.sum() * means)
        return np.append(y.mean() - means @ slopes, slopes)

    def run() -> Any:
        products = x.T @ x, x.T @ y
        return lambda: solve(*products)

    return run


def _case(rows: int, width: int, order: str) -> Case:
    narrow = [goal(faster(5 if HAS_AVX512 else 3, "intelex")), faster(2, _BARE)]
    wide = [faster(2, "intelex"), goal(faster(1, _BARE))]
    layout = {"C": "row", "F": "column"}[order]
    return Case(
        f"arrays-{width}-{layout}",
        f"Least squares, {layout}-major arrays",
        Table("floats", sized(rows, max(2000, 2 * width)), width, order=order),
        ours.function("arrays"),
        [peers.INTELEX, Peer(_BARE, _products)],
        floors.memory,
        narrow if width <= 64 else wide,
        headline=(width, order) in ((20, "C"), (256, "C")),
    )


_NARROW = {3: 8_000_000, 8: 4_000_000, 20: 2_000_000, 64: 600_000}
CASES = [
    *(_case(rows, width, order) for width, rows in _NARROW.items() for order in "CF"),
    _case(200_000, 256, "C"),
    _case(50_000, 1000, "F"),
    _case(30_000, 2000, "C"),
]
