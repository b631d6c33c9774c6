"""Steps on long contiguous vectors. BLAS would leave its threads spinning beside the next pass."""

from typing import Any

from .jit import kernel
from .simd import LANES, fma, lane_sum, load, splat

Array = Any


@kernel
def dot(left: Array, right: Array) -> float:
    whole, a, b = len(left) & -(2 * LANES), splat(0.0), splat(0.0)
    for i in range(0, whole, 2 * LANES):
        a = fma(load(left, i), load(right, i), a)
        b = fma(load(left, i + LANES), load(right, i + LANES), b)
    total = lane_sum(a + b)
    for i in range(whole, len(left)):
        total += left[i] * right[i]
    return total  # type: ignore[no-any-return]


@kernel
def add_multiple(total: Array, factor: float, vector: Array) -> None:
    for i in range(len(total)):
        total[i] += factor * vector[i]
