"""Double-double arithmetic, on scalars or vectors. A number is a high part and a low part."""

from typing import Any

from .jit import inline
from .simd import Vector, fma, negative, splat

Pair = tuple[Any, Any]


@inline
def two_sum(a: Any, b: Any) -> Pair:
    """a + b, exactly."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@inline
def add(a: Any, a_low: Any, b: Any, b_low: Any) -> Pair:
    total, error = two_sum(a, b)
    error = error + (a_low + b_low)
    high = total + error
    return high, error - (high - total)


@inline
def multiply(a: Any, a_low: Any, b: Any, b_low: Any) -> Pair:
    product = a * b
    return product, fma(a, b_low, fma(a_low, b, fma(a, b, negative(product))))


@inline
def add_product(total: Any, total_low: Any, a: Any, a_low: Any, b: Any, b_low: Any) -> Pair:
    product, product_low = multiply(a, a_low, b, b_low)
    return add(total, total_low, product, product_low)


@inline
def reciprocal(a: Vector, a_low: Vector) -> Pair:
    guess = splat(1.0) / a
    return guess, guess * (fma(negative(a), guess, splat(1.0)) - a_low * guess)
