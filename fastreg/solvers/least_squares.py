"""Solving batches of normal equations, and judging whether their sums were precise enough."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..backends import Backend, Grams, System, Tolerances
from ..backends.solved import Solved
from ..columns import Array
from ..statistics.equations import GramBatch
from .directions import Directions

Result = TypeVar("Result")

# Past these, sums in plain float64 would leave fewer than about twelve digits.
MOST_INFLATION, MOST_CANCELLATION = 1e3, 1e5
# A column this near to a combination of others, next to its spread, is that combination.
_SPREAD_NOISE = 1e-12
# The root of the relative error of double-double sums.
SUM_NOISE = 2.0**-48


class Imprecise(Exception):
    """The sums must be taken again in double-double."""


def precisely(attempt: Callable[[bool], Result], exact: bool) -> Result:
    """Make an attempt, and if its sums prove imprecise make another with exact ones."""
    try:
        return attempt(exact)
    except Imprecise:
        pass  # Leaving the handler first frees the sums that its traceback holds.
    return attempt(True)


@dataclass
class Solution:
    """By key and then by target. `inverse_cholesky` is in the coordinates of `origin`."""

    is_precise: bool
    coef: Array
    level: Array
    """The fitted value at the origin, less the target's origin."""
    origin: Array
    """Of the terms and then of the targets."""
    inverse_cholesky: Array
    rss: Array
    explained: Array
    null: Directions | None = None
    """For each dropped term, the combination of the terms that is zero, over its noise."""

    def arrays(self) -> tuple[Array, ...]:
        return self.coef, self.level, self.origin, self.inverse_cholesky, self.rss, self.explained


def solve(
    equations: GramBatch, backend: Backend, move: Callable[[Array], Array] | None = None
) -> Solution:
    """The solution's arrays go through `move`, which by default brings them to the host."""
    move = move or backend.to_host
    if not equations.intercept:
        equations = equations.about_zero(backend)
    grams = Grams(equations.packing, equations.gram, equations.origin, equations.float64_squares)
    limits = Tolerances(
        equations.noise, _SPREAD_NOISE, SUM_NOISE, MOST_INFLATION, MOST_CANCELLATION, 1e-280, 1e300
    )
    solved = backend.solve(System(grams, equations.intercept), limits)
    solved = Solved(move(solved.buffer), solved.shape)
    verdicts = backend.to_host(solved.verdicts)
    null = _take_null_space(solved.inverse_cholesky, True, backend) if verdicts[1] else None
    arrays = (
        solved.coef,
        solved.level,
        solved.origin,
        solved.inverse_cholesky,
        solved.rss,
        solved.explained,
    )
    return Solution(not verdicts[0], *arrays, null)


def _take_null_space(
    inverse_cholesky: Array, intercept: bool, backend: Backend
) -> Directions | None:
    """Move the dropped terms' rows out, which leaves R with R'R the inverse Gram."""
    if not intercept:
        inverse_cholesky[:, 0] = 0.0
    dropped = backend.to_host(inverse_cholesky.diagonal(axis1=1, axis2=2) < 0)
    if not dropped.any():
        return None
    keys, terms = np.nonzero(dropped)
    rows = (keys, terms)
    if not isinstance(inverse_cholesky, np.ndarray):
        rows = (backend.to_device(keys.copy()), backend.to_device(terms.copy()))
    vectors = -backend.to_host(inverse_cholesky[rows])
    inverse_cholesky[rows] = 0.0
    return Directions(keys, vectors, terms)
