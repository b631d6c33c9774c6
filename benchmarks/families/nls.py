"""Nonlinear least squares."""

from typing import Any

import numpy as np

from .. import experts, floors, ours
from ..case import Case, Peer, faster, goal
from ..data import Table, sized
from .groups import by_key

CURVE, START = "y ~ a - b*exp(-r*x0)", {"a": 9.0, "b": 7.0, "r": 0.3}
_CURVES = sized(20_000, 40)


def _curve(t: Any, a: Any, b: Any, r: Any) -> Any:
    return a - b * np.exp(-r * t)


def _jacobian(t: Any, a: float, b: float, r: float) -> Any:
    decay = np.exp(-r * t)
    return np.array([np.ones_like(t), -decay, b * t * decay])


def _rows(table: Table) -> list[Any]:
    """The times and the targets, with a row for each curve."""
    return [values.reshape(table.groups or 1, -1) for values in table.xy()]


def _curve_fit(table: Table) -> Any:
    from scipy.optimize import curve_fit

    curves, start = list(zip(*_rows(table), strict=True)), list(START.values())
    options = {"jac": _jacobian, "col_deriv": True, "check_finite": False}
    return lambda: np.squeeze([curve_fit(_curve, t, y, start, **options)[0] for t, y in curves])


def _gauss_newton(table: Table) -> Any:
    """Undamped, since the start is near, and in batches that stay in the cache."""

    def normal_equations(t: Any, y: Any, theta: Any) -> Any:
        a, b, r = theta.T[..., None]
        decay = np.exp(-r * t)
        columns = np.stack([np.ones_like(t), -decay, b * t * decay, y - a + b * decay], axis=1)
        return columns @ columns.mT

    def fit(t: Any, y: Any) -> Any:
        theta = np.tile(list(START.values()), (len(t), 1))
        blocks = [slice(first, first + 16_384) for first in range(0, t.shape[1], 16_384)]
        while True:
            sums = sum(normal_equations(t[:, rows], y[:, rows], theta) for rows in blocks)
            theta += (step := experts.solved(sums))
            if abs(step).max() < 1e-5:
                return theta

    batches = [np.array_split(rows, 1 + table.groups // 400) for rows in _rows(table)]
    return lambda: np.squeeze(np.vstack(list(map(fit, *batches))))


def _rss(table: Table, coef: Any) -> float:
    t, y = _rows(table)
    return float(((y - _curve(t, *np.atleast_2d(coef).T[..., None])) ** 2).sum())


_PEERS = [
    Peer("curve_fit", _curve_fit, slow=True, tolerance=1e-5, note="stops at its default tolerance"),
    Peer(experts.NUMPY, _gauss_newton, tolerance=1e-5, note="stops at 6 digits"),
]
CASES = [
    Case(
        "nls-one",
        "An asymptotic curve",
        Table("curves", sized(5_000_000), 1),
        ours.function("pandas", "nls", CURVE, start=START),
        _PEERS,
        floors.memory,
        [faster(5, "curve_fit"), faster(2)],
        objective=_rss,
    ),
    Case(
        "nls-many",
        f"{_CURVES:,} curves of 50 points",
        Table("curves", 50 * _CURVES, 1, _CURVES),
        ours.function("polars", "nls", CURVE, by_key, start=START, by="g"),
        _PEERS,
        floors.memory,
        [goal(faster(30, "curve_fit")), faster(2)],
        objective=_rss,
        headline=True,
    ),
]
