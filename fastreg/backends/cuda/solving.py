"""The stages of `wide.solve`. A narrow system, or a batch of them, takes one launch."""

from typing import Any

import cupy
import cupyx
import numpy as np

from ...columns import Array
from ..base import System, Tolerances
from ..solved import Solved
from .launching import (
    MOST_BLOCKS,
    MULTIPROCESSORS,
    THREADS,
    blocks_for,
    dense,
    launch,
    most_shared_bytes,
    resident,
)

_SHARED_PAIRS, _MOST_THREADS, _SMALLEST_TEAM = 3000, 512, 8
_SCRATCH_PAIRS = 1 << 24


def eliminate(system: System, tolerances: Tolerances) -> Solved:
    packing = system.grams.packing
    count = len(system.grams.packed if system.keys is None else system.keys)
    solved = Solved.empty(count, packing.terms, packing.targets, cupy)
    solved.buffer[:3].fill(0)
    _launch(_arguments(system, tolerances), packing.width * (packing.terms + 4), solved)
    return solved


def prepare(system: System, tolerances: Tolerances) -> tuple[Array, Array]:
    packing = system.grams.packing
    gram, rank_tolerances = cupy.empty((2, packing.length)), cupy.empty(packing.terms)
    args = (*_arguments(system, tolerances), gram, rank_tolerances)
    launch(("prepare", "solve"), blocks_for(packing.length), *args)
    return gram, rank_tolerances


def conclude(
    system: System, tolerances: Tolerances, gram: Array, coef_low: Array, solved: Solved
) -> None:
    _conclude(_arguments(system, tolerances), dense(coef_low), solved)


def unrefined(system: System, tolerances: Tolerances, most: float) -> Solved | None:
    """One wide system by a float64 factor, unless an inflation or a cancellation is above `most`.

    The general route gives the same, but its many array steps would take longer than the factor.
    """
    packing, args = system.grams.packing, _arguments(system, tolerances)
    terms, matrix = packing.terms, cupy.empty((packing.width, packing.terms))
    launch(("unpack", "solve"), blocks_for(matrix.size), *args, matrix)
    solved, is_doubtful = Solved.empty(1, terms, packing.targets, cupy), cupy.zeros(1, np.uint64)
    solved.buffer[:3].fill(0)
    coef_low = cupy.zeros((packing.targets, terms))
    if (root := inverse_root(matrix[:terms])) is None:
        return None
    projections = matrix[terms:] @ root.T
    solved.inverse_cholesky[0], solved.coef[0] = root, projections @ root
    judged = (dense(projections), most, is_doubtful, solved.buffer)
    launch(("judge", "solve"), blocks_for(32 * packing.width), *args, *judged)
    _conclude(args, coef_low, solved)
    return None if is_doubtful.item() else solved


def inverse_root(matrix: Array) -> Array | None:
    from cupyx.scipy.linalg import solve_triangular

    try:
        with cupyx.errstate(linalg="raise"):  # By default a failure goes unreported.
            factor = cupy.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
    # An identity is its own transpose, and in Fortran's order it is solved in place.
    return dense(solve_triangular(factor, cupy.eye(len(matrix)).T, lower=True, overwrite_b=True))


def _conclude(system: tuple[Any, ...], coef_low: Array, solved: Solved) -> None:
    _, terms, targets = solved.shape
    measures = cupy.empty((terms, 2))
    launch(("measure_root", "solve"), blocks_for(32 * terms), *system, solved.buffer, measures)
    _launch(system, 3 * (terms + targets), solved, (coef_low, measures))


def _launch(
    system: tuple[Any, ...], room: int, solved: Solved, factored: tuple[Array, Array] = (None, None)
) -> None:
    """Each system needs `room` pairs. Few systems get large teams, and many get small ones."""
    (count, terms, targets), team = solved.shape, _SMALLEST_TEAM
    useful = _SMALLEST_TEAM * (terms + targets)
    while team < _MOST_THREADS and (
        THREADS // team * room > _SHARED_PAIRS or (count <= MULTIPROCESSORS and team < useful)
    ):
        team *= 2
    threads = max(team, 32 if count == 1 else THREADS)
    blocks, scratch = min(blocks_for(count * team, threads), MOST_BLOCKS), None
    shared_bytes = 16 * threads // team * room
    if shared_bytes > most_shared_bytes():
        shared_bytes = 0
        blocks = min(blocks, max(1, _SCRATCH_PAIRS // room))
        scratch = cupy.empty((blocks, room, 2))
    args = (*system, count, team, room, scratch, *factored, solved.buffer)
    launch(("solve", "solve"), blocks, *args, threads=threads, shared_bytes=shared_bytes)


def _arguments(system: System, tolerances: Tolerances) -> tuple[Any, ...]:
    packing, packed, origin, squares = system.grams
    excluded = None if system.excluded is None else dense(system.excluded, bool).view(np.uint8)
    limits = resident(np.concatenate([tolerances[1:], tolerances.stored]))
    grams = (dense(packed), dense(origin), dense(squares), dense(system.keys, np.int64))
    sizes = (packed.shape[-1], packing.terms, packing.width, int(system.intercept))
    return (*grams, dense(system.ridge), excluded, limits, *sizes)
