"""Handing batches of normal equations to the kernels that solve them."""

from typing import Any

import numpy as np

from fastreg_kernels.cpu import solving
from fastreg_kernels.cpu.simd import LANES

from ... import machine
from ...columns import Array
from ..base import Backend, System, Tolerances
from ..solved import Solved
from .tiles import NO_CODES, NO_NUMBERS

_NO_FLAGS = np.empty((0, 0), bool)
# Past this, several systems at once no longer fit in a cache.
_WIDEST_IN_LANES = 32
# Fewer would not repay compiling a second kernel.
_FEWEST_IN_LANES = 8
# About a millisecond, counted as (terms + 8)^2 (terms + targets) for each system.
_STEPS_FOR_A_TASK = 1 << 22


def _arguments(system: System, tolerances: Tolerances) -> tuple[Any, Any, Any, Any]:
    (packing, packed, origin, squares), intercept, keys, ridge, excluded = system
    dense = np.ascontiguousarray
    arrays = (
        dense(packed),
        dense(origin),
        NO_NUMBERS if squares is None else dense(squares),
        NO_CODES if keys is None else dense(keys, np.int64),
        NO_NUMBERS if ridge is None else dense(ridge, np.float64),
        _NO_FLAGS if excluded is None else dense(excluded),
    )
    shape = (packing.terms, packing.targets, packed.shape[2])
    return (*arrays, intercept), shape, dense(tolerances.stored, np.float64), tolerances[1:]


def eliminate(backend: Backend, system: System, tolerances: Tolerances) -> Solved:
    given = _arguments(system, tolerances)
    terms, targets, _ = shape = given[1]
    count = len(system.grams.packed if system.keys is None else system.keys)
    solved = Solved.empty(count, terms, targets, np)
    solved.buffer[:3] = 0.0
    lanes = LANES if count >= _FEWEST_IN_LANES and terms <= _WIDEST_IN_LANES else 1
    solve = solving.solve_in_lanes if lanes > 1 else solving.solve_singly
    step = LANES * (1 + _STEPS_FOR_A_TASK // (LANES * (terms + 8) ** 2 * (terms + targets)))

    def run(first: int) -> None:
        room = np.empty(lanes * solving.work_size(shape))
        solve(given, (first, min(first + step, count), count), room, solved.buffer)

    if count <= step:
        run(0)
    else:
        machine.in_parallel(run, range(0, count, step), backend.threads)
    return solved


def prepare(backend: Backend, system: System, tolerances: Tolerances) -> tuple[Array, Array]:
    packing = system.grams.packing
    gram, facts = np.empty(system.grams.packed[0].size), np.empty(packing.width * solving.FACTS)
    unused = Solved.empty(1, packing.terms, packing.targets, np).buffer
    solving.prepare(*_arguments(system, tolerances), (gram, facts, unused))
    return gram.reshape(2, -1), facts[solving.TOLERANCE :: solving.FACTS][: packing.terms]


def conclude(
    backend: Backend,
    system: System,
    tolerances: Tolerances,
    gram: Array,
    coef_low: Array,
    solved: Solved,
) -> None:
    work = (gram.ravel(), np.empty(system.grams.packing.width * solving.FACTS), solved.buffer)
    solving.conclude(*_arguments(system, tolerances), work, coef_low.ravel())


def inverse_root(backend: Backend, matrix: Array) -> Array | None:
    from scipy.linalg import lapack

    # LAPACK sees the transpose, so its upper triangle is our lower one.
    factor, failed = lapack.dpotrf(matrix.T, lower=False, overwrite_a=True)
    return None if failed else lapack.dtrtri(factor, lower=False, overwrite_c=True)[0].T
