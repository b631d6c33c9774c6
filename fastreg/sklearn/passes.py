"""The reads of X: gathering its sums, and applying coefficients to it."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy import sparse

from .. import backends
from ..backends import Backend, Workload
from ..columns import Array, numbers_of
from ..design.selection import Selection
from ..fitting.course import fit
from ..fitting.linear import OnePass
from ..passes.resources import Resources
from ..statistics.accumulate import Gathered
from ..statistics.cross_products import CrossProducts
from ..statistics.normal_equations import NormalEquations, Settled
from .inputs import Features, Training, check_finite, formula, is_on_device

Result = TypeVar("Result")


def equations_of(sums: CrossProducts, backend: Backend) -> NormalEquations:
    assert sums.design is not None
    return Settled(Gathered(sums), Selection(), backend, is_checked=True).equations(sums.design)[0]


def summarise(
    training: Training,
    intercept: bool,
    threads: int,
    estimate: Callable[[NormalEquations], Result] | None = None,
) -> tuple[CrossProducts, Result | None]:
    """The sums, on the host, and the estimate from them.

    They are as precise as `estimate` needs. Without one, they are exact.
    """
    found: list[Result | None] = [None]

    def solve(normal: NormalEquations) -> tuple[()]:
        found.append(estimate(normal) if estimate else None)
        return ()

    solver = solve if estimate else None
    estimator = OnePass((formula(intercept),), training.selection, "classical", solver, True)
    with training.explained():
        return fit(estimator, training.columns(), Resources(threads=threads)).sums, found[-1]


def backend_of(values: Array) -> Backend:
    """The backend that already holds an array."""
    if not is_on_device(values):
        return backends.host()
    return backends.choose("cuda", Workload(0, 0, device=values.device.id), 1)[0]


def linear_predictor(features: Features, coef: Array, intercept: Array) -> Array:
    """X coef' + intercept, where X is. One dimension of `coef` gives one dimension of result."""
    slopes = coef.toarray() if sparse.issparse(coef) else np.asarray(coef)
    whole = np.empty((1, len(slopes) if slopes.ndim == 2 else 1, slopes.shape[-1] + 1))
    whole[0, :, 0], whole[0, :, 1:] = intercept, slopes
    kind = np.float32 if features.float_type == slopes.dtype == np.float32 else np.float64
    backend = backend_of(features.first)
    with backend.active():
        if features.is_sparse:
            values = (features.first @ whole[0, :, 1:].T).T + whole[0, :, :1]
        else:
            columns = [numbers_of(column) for column in features.columns.values()]
            origin, weights = backend.xp.zeros(whole.shape[::2]), backend.to_device(whole)
            values = backend.linear_predictor(columns, features.rows, origin, weights, None)
        # A NaN or an infinity in a row of X spoils its result, whatever the coefficients.
        if not bool(backend.xp.isfinite(values[np.isfinite(whole[0, :, 0]).argmax()]).all()):
            check_finite(features.columns)
        return backend.xp.ascontiguousarray(values.T if slopes.ndim == 2 else values[0], kind)
