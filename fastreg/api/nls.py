"""Nonlinear least squares."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from ..columns import Array
from ..errors import OptionError, nearest
from ..fitting.curve import Nonlinear
from ..passes.resources import Resources
from ..results.fit import Fit
from ..results.fits import Fits
from .options import Names, covariance, one_formula, select
from .results import results_of

Start = Mapping[str, float | None] | Sequence[str]
Bounds = Mapping[str, tuple[float | None, float | None]]


def nls(
    formula: str,
    data: Any,
    *,
    start: Start,
    bounds: Bounds | None = None,
    weights: str | None = None,
    freq: str | None = None,
    where: str | None = None,
    missing: str = "drop",
    cov: str = "classical",
    cluster: Names = None,
    time: str | None = None,
    unit: str | None = None,
    lags: int | str | None = None,
    test: float | str | None = None,
    seed: int = 0,
    by: Names = None,
    min_rows: int | None = None,
    backend: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
    client: Any = None,
) -> Fit | Fits:
    """Fit a curve, such as "y ~ a + b*exp(-r*t)", by Levenberg-Marquardt.

    Args:
        start: Every parameter, with its start value. Values that are None, or all of them if this
            is a list of names, are searched for, in a way that `seed` decides.
        bounds: For some parameters, the lowest and the highest value. Either may be None.

    The other keywords are those of `ols`.
    """
    selection = select(
        weights, freq, where, missing, by, cluster, test, seed, time, unit, lags, min_rows
    )
    kind, (names, given) = covariance(cov, selection), _start_values(start)
    limits = _limits(bounds or {}, names, given)
    given = np.where(limits[0] == limits[1], limits[0], given)
    estimator = Nonlinear(one_formula(formula), selection, kind, tuple(names), given, limits)
    return results_of(estimator, data, Resources(backend, threads, progress, client, memory))[0]


def _start_values(start: Start) -> tuple[list[str], Array]:
    given = [start] if isinstance(start, str) else start or ()
    values = given if isinstance(given, Mapping) else dict.fromkeys(given)
    if not values or not all(isinstance(name, str) for name in values):
        raise OptionError(
            "start must name the parameters, as in start={'a': 1} or start=['a', 'b']."
        )
    for name, value in values.items():
        if not (value is None or (isinstance(value, Real) and np.isfinite(float(value)))):
            raise OptionError(f"The start of {name!r} must be a finite number, not {value!r}.")
    return list(values), np.array([0.0, *values.values()], float)


def _limits(bounds: Bounds, names: list[str], given: Array) -> tuple[Array, Array]:
    lower, upper = np.full(len(given), -np.inf), np.full(len(given), np.inf)
    if not isinstance(bounds, Mapping):
        raise OptionError("bounds maps parameters to pairs, as in bounds={'r': (0, None)}.")
    for name, pair in bounds.items():
        if name not in names:
            raise OptionError(
                f"bounds names {name!r}, which is not a parameter. {nearest(str(name), names)}"
            )
        j = names.index(name) + 1
        try:
            low, high = pair
            lower[j], upper[j] = -np.inf if low is None else low, np.inf if high is None else high
        except (TypeError, ValueError):
            raise OptionError(
                f"The bounds of {name!r} must be two numbers, not {pair!r}."
            ) from None
        if not lower[j] <= upper[j] or given[j] < lower[j] or given[j] > upper[j]:
            raise OptionError(
                f"The bounds {pair!r} of {name!r} must be in order, and hold its start."
            )
    return lower, upper
