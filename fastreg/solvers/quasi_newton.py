"""Polishing a good start with passes that sum only the gradient.

Nothing rests on the result: it is only a start, from which Newton's method and its checks go on.
"""

from collections.abc import Callable

import numpy as np

from ..columns import Array

_MOST_PASSES = 8
# With steps that shrink more slowly than this, full passes are the cheaper way.
_SLOWEST_RATE = 0.3


def polished(
    theta: Array, inverse: Array, gradient: Callable[[Array], Array], sizes: Array, tolerance: float
) -> Array:
    """By BFGS from an `inverse` Hessian that is about right, until the next step should be within
    `tolerance` for every term, on the scale of `sizes`. The `gradient` points downhill."""
    step = inverse @ (slope := gradient(theta))
    for _ in range(_MOST_PASSES):
        if not np.isfinite(step).all():
            break
        change = slope - (slope := gradient(theta + step))
        curvature, bent = step @ change, inverse @ change
        half = np.outer(step, step * (1 + change @ bent / curvature) / 2 - bent) / curvature
        inverse = inverse + half + half.T
        following = inverse @ slope
        before, length = (float(abs(values * sizes).max()) for values in (step, following))
        if not (curvature > 0 and length <= _SLOWEST_RATE * before):
            break
        theta, step = theta + step, following
        if length * length <= tolerance * before:
            return theta + step
    return theta
