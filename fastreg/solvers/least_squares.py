"""Solving batches of normal equations. Each function raises `Imprecise` if the sums will not do."""

from collections.abc import Callable

import numpy as np

from .. import tuning
from ..backends import Backend, Grams, System
from ..backends.solved import DEFICIENT, IMPRECISE, Solved
from ..columns import Array
from ..machine import check_fits, in_parallel
from ..statistics.equations import GramBatch
from ..statistics.normal_equations import NormalEquations
from .directions import Directions
from .precision import Imprecise, tolerances


class Solution(Solved):
    """Its `inverse_cholesky` has a row of zeros for each dropped term."""

    null: Directions | None = None
    """For each dropped term, the combination of the terms that is zero, over its tolerance."""

    @property
    def kept(self) -> Array:
        """By key and term, on the host."""
        return np.einsum("kii->ki", self.inverse_cholesky) != 0


def solve(
    batch: GramBatch, backend: Backend, ridge: Array | None = None, excluded: Array | None = None
) -> Solution:
    """On the host."""
    solved = backend.solve(batch.system(backend, ridge, excluded), tolerances(batch.stored_error))
    return judged(solved, backend, backend.to_host)


def solve_all(normal: NormalEquations) -> Solution:
    """For every key, in order. A large solution stays on the backend."""
    contrasts, backend = normal.contrasts, normal.backend
    intercept = contrasts.design.formula.intercept
    if not (normal.is_whole and intercept):
        return solve_in_batches(normal.equations, normal.codes, contrasts.size, backend, stays=True)
    grams: Grams = normal.states[0].gram.grams
    keys = None if normal.order is None else backend.to_device(normal.order)
    solved = backend.solve(System(grams, True, keys), tolerances(contrasts.stored_error))
    return judged(solved, backend, _when_small(solved, backend))


def solve_in_batches(
    equations: Callable[[Array], GramBatch],
    keys: Array,
    terms: int,
    backend: Backend,
    excluded: Array | None = None,
    stays: bool = False,
) -> Solution:
    """For each of `keys`, laying out only a few of their equations at a time."""
    what = f"Solving for {terms + 1:,} terms" + (
        f" in {len(keys):,} groups" if keys[1:].size else ""
    )
    check_fits(8 * (terms + 1) ** 2 * (len(keys) + 4), backend.memory(), what, "Use fewer of them.")
    size = max(1, min(backend.sizes.batch_values, backend.memory() >> 9) // (terms + 1) ** 2)

    def solved(start: int, on: Backend) -> Solved:
        batch = equations(keys[start : start + size])
        system = batch.system(
            on, None, None if excluded is None else excluded[start : start + size]
        )
        return on.solve(system, tolerances(batch.stored_error))

    whole = solved(0, backend)
    if len(keys) > size:
        first, whole = whole, Solved.empty(len(keys), *whole.shape[1:], backend.xp)
        alone = backend.with_threads(1)

        def store(start: int) -> Array:
            with alone.active():
                part = solved(start, alone) if start else first
                whole.put(start, part)
                return alone.to_host(part.verdicts).copy()

        backend.finish()
        threads = min(backend.threads, backend.sizes.threads_to_launch)
        verdicts = in_parallel(store, range(0, len(keys), size), threads)
        whole.verdicts[...] = backend.to_device(np.max(verdicts, axis=0))
    return judged(whole, backend, _when_small(whole, backend) if stays else backend.to_host)


def _when_small(solved: Solved, backend: Backend) -> Callable[[Array], Array]:
    """What brings a solution to the host if that costs no more than its verdicts alone would."""
    return backend.to_host if solved.buffer.size <= 4 * tuning.FEW_VALUES else backend.to_device


def judged(solved: Solved, backend: Backend, move: Callable[[Array], Array]) -> Solution:
    buffer = move(solved.buffer)
    solution = Solution(buffer, solved.shape)
    verdicts = solution.verdicts = backend.to_host(solution.verdicts)
    if verdicts[IMPRECISE]:
        raise Imprecise
    if verdicts[DEFICIENT]:
        solution.null = _take_null_space(solution.inverse_cholesky, backend)
    return solution


def _take_null_space(inverse_cholesky: Array, backend: Backend) -> Directions:
    dropped = inverse_cholesky.diagonal(axis1=1, axis2=2) < 0
    vectors = -backend.to_host(inverse_cholesky[rows := dropped.nonzero()])
    inverse_cholesky[rows] = 0.0
    keys, terms = map(backend.to_host, rows)
    return Directions(keys, vectors, terms)
