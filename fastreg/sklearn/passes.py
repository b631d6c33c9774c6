"""The reads of X: gathering its sums, and applying coefficients to it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from .. import backends
from ..backends import Backend, Workload
from ..columns import Array, Block, RowPlace, numbers_of
from ..design.index import Index
from ..design.plan import Design
from ..fitting.linear import gather, plan_for, prepare, starts_exact
from ..passes.job import Job, Resources, run
from ..solvers.least_squares import precisely
from ..sources import Uses
from ..statistics.accumulate import Accumulate, Gathered, new_sums
from ..statistics.cross_products import CrossProducts
from ..statistics.normal_equations import NormalEquations, check_sums, pool
from .inputs import Features, Training, check_finite, formula, is_on_device

Result = TypeVar("Result")

# Below this, setting up a job takes longer than the sums themselves.
_PRODUCTS_TO_REPAY_A_JOB = 1 << 16


@lru_cache(maxsize=16)
def _planned(intercept: bool, columns: tuple[tuple[str, np.dtype[Any], Any], ...]) -> Design:
    empty = {name: np.empty((0, *width), kind) for name, kind, width in columns}
    return run(empty, Uses(), Resources(), lambda job: plan_for(formula(intercept), job, []))


def _design(training: Training, intercept: bool) -> Design:
    """Kept by the columns' types and widths, since planning takes longer than a small fit."""
    columns = {**training.features.columns, "y": training.y}
    return _planned(intercept, tuple((n, c.dtype, c.shape[1:]) for n, c in columns.items()))


def _is_tiny(training: Training, design: Design) -> bool:
    return (
        training.features.rows * len(design.dense) ** 2 <= _PRODUCTS_TO_REPAY_A_JOB
        and all(type(column) is np.ndarray for column in training.columns().values())
        and backends.requested(None) != "cuda"
    )


def _gather_block(training: Training, design: Design, backend: Backend) -> CrossProducts:
    """Exact sums of the rows as one block."""
    accumulate = Accumulate([design], training.selection, None, True, complete_rows=True)
    state = accumulate.start(backend)
    with backend.loaded(Block(training.features.rows, training.columns(), 0, RowPlace(0))) as block:
        accumulate.update(state, block, backend)
    check_sums([state.common], training.selection, None, backend)
    return state.common


def normal(sums: CrossProducts, backend: Backend) -> NormalEquations:
    assert sums.design is not None
    return pool(Gathered(sums), 0, sums.design, backend)[0]


def summarise(
    training: Training,
    intercept: bool,
    threads: int,
    estimate: Callable[[NormalEquations], Result] | None = None,
) -> tuple[CrossProducts, Result | None]:
    """The sums, on the host, and the estimate from them.

    They are as precise as `estimate` needs. Without one, they are exact.
    """

    design = _design(training, intercept)

    def finish(sums: CrossProducts, backend: Backend) -> tuple[CrossProducts, Result | None]:
        with backend.active():
            found = estimate(normal(sums, backend)) if estimate else None
            sums.move(backend.to_host)
        return sums, found

    def work(job: Job) -> tuple[CrossProducts, Result | None]:
        selection = training.selection
        prepare(job, selection, design.fields, 1)

        def attempt(exact: bool) -> tuple[CrossProducts, Result | None]:
            sums = gather(job, [design], selection, exact, complete_rows=True)[0][0].common
            return finish(sums, job.backend)

        return precisely(attempt, starts_exact(job)) if estimate else attempt(True)

    with training.explained():
        if _is_tiny(training, design):
            return finish(_gather_block(training, design, backends.host()), backends.host())
        return run(training.data(), Uses(), Resources(threads=threads), work)


def added(earlier: CrossProducts, later: CrossProducts) -> CrossProducts:
    """Both stay as they are, so a batch that cannot be solved leaves no trace."""
    assert later.design is not None
    total = new_sums(later.design, Index.empty((), None), True, backends.host())
    for sums in (earlier, later):
        total.merge(sums, backends.host())
    return total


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
            values = whole[0, :, 1:] @ features.first.T + whole[0, :, :1]
        else:
            columns = [numbers_of(column) for column in features.columns.values()]
            origin, weights = backend.xp.zeros(whole.shape[::2]), backend.to_device(whole)
            values = backend.linear_predictor(columns, features.rows, origin, weights, None)
        # A NaN or an infinity in a row of X spoils its result, whatever the coefficients.
        if not bool(backend.xp.isfinite(values[0]).all()):
            check_finite(features.columns)
        return backend.xp.ascontiguousarray(values.T if slopes.ndim == 2 else values[0], kind)
