"""The stages of `wide.solve`. A narrow system, or a batch of them, takes one launch."""

from typing import Any

import cupy
import cupyx
import numpy as np

from ...columns import Array
from ..base import System, Tolerances
from ..solved import Solved
from .launching import MOST_BLOCKS, MULTIPROCESSORS, THREADS, blocks_for, dense, launch, resident

_SHARED_PAIRS, _MOST_THREADS, _SMALLEST_TEAM = 3000, 512, 8
_SCRATCH_PAIRS = 1 << 24


def eliminate(system: System, tolerances: Tolerances) -> Solved:
    packing = system.grams.packing
    count = len(system.grams.packed if system.keys is None else system.keys)
    solved = Solved.empty(count, packing.terms, packing.targets, cupy)
    solved.buffer[:3].fill(0)
    _launch(system, tolerances, packing.width * (packing.terms + 4), None, solved)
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
    _launch(system, tolerances, 3 * system.grams.packing.width, dense(coef_low), solved)


def inverse_root(matrix: Array) -> Array | None:
    from cupyx.scipy.linalg import solve_triangular

    try:
        with cupyx.errstate(linalg="raise"):  # By default a failure goes unreported.
            factor = cupy.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
    # An identity is its own transpose, and in Fortran's order it is solved in place.
    return dense(solve_triangular(factor, cupy.eye(len(matrix)).T, lower=True, overwrite_b=True))


def _launch(
    system: System, tolerances: Tolerances, room: int, coef_low: Array | None, solved: Solved
) -> None:
    """Each system needs `room` pairs. Few systems get large teams, and many get small ones."""
    count, team = solved.shape[0], _SMALLEST_TEAM
    useful = _SMALLEST_TEAM * system.grams.packing.width
    while team < _MOST_THREADS and (
        THREADS // team * room > _SHARED_PAIRS or (count <= MULTIPROCESSORS and team < useful)
    ):
        team *= 2
    threads = max(team, 32 if count == 1 else THREADS)
    blocks, scratch = min(blocks_for(count * team, threads), MOST_BLOCKS), None
    if room > _SHARED_PAIRS:
        blocks = min(blocks, max(1, _SCRATCH_PAIRS // room))
        scratch = cupy.empty((blocks, room, 2))
    args = (*_arguments(system, tolerances), count, team, room, scratch, coef_low, solved.buffer)
    launch(("solve", "solve"), blocks, *args, threads=threads)


def _arguments(system: System, tolerances: Tolerances) -> tuple[Any, ...]:
    packing, packed, origin, squares = system.grams
    excluded = None if system.excluded is None else dense(system.excluded, bool).view(np.uint8)
    limits = resident(np.concatenate([tolerances[1:], tolerances.stored]))
    grams = (dense(packed), dense(origin), dense(squares), dense(system.keys, np.int64))
    sizes = (packed.shape[-1], packing.terms, packing.width, int(system.intercept))
    return (*grams, dense(system.ridge), excluded, limits, *sizes)
