"""Solving batches of normal equations, and judging whether their sums were precise enough."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ..backends import Backend, Solved, bookkeeping
from ..columns import Array
from ..machine import interruptibly
from ..statistics.equations import GramBatch
from .directions import Directions
from .wide import column_squares, solve_wide

Result = TypeVar("Result")

# Past these, sums in plain float64 would leave fewer than about twelve digits.
MOST_INFLATION, MOST_CANCELLATION = 1e3, 1e5
# A column this near to a combination of others, next to its spread, is that combination.
_SPREAD_NOISE = 1e-12
# The root of the relative error of double-double sums.
SUM_NOISE = 2.0**-48
_WIDEST_BY_ELIMINATION = 160
_TERMS_TO_TAKE_LONG = 400
_SMALL_ROOT = 1 << 17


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
    packing, terms, move = equations.packing, equations.packing.terms, move or backend.to_host
    if not equations.intercept:
        equations = equations.about_zero(backend)
        equations.gram[:, :, 0] = 0.0  # A constant of no length is dropped like any such term.
    xp, here = bookkeeping(equations.origin.size, backend)
    edges = here(equations.gram[:, 0].take(backend.to_device(packing.edges), axis=1))
    squares, sums, origin = edges[:, : packing.width], edges[:, -terms:], here(equations.origin)
    with np.errstate(all="ignore"):
        lengths = xp.sqrt(abs(squares))
        spread = full = lengths[:, :terms]
        if equations.intercept:
            spread, full = _spreads(spread, sums, origin[:, :terms], xp)
        # How long a residual each column's own imprecision could leave.
        noise = here(equations.noise) * full + _SPREAD_NOISE * spread
        noise += SUM_NOISE * lengths[:, :terms]
        solved = _solve(equations, backend.to_device(noise), backend)
        slopes, (rss, explained) = here(solved.coef)[:, 0], here(solved.squares).swapaxes(0, 1)
        inverse_cholesky = (
            here(solved.inverse_cholesky)
            if solved.inverse_cholesky.size <= _SMALL_ROOT
            else solved.inverse_cholesky
        )
        null = _take_null_space(inverse_cholesky, equations.intercept, backend)
        reach = lengths[:, terms:] + (abs(slopes) * lengths[:, None, :terms]).sum(axis=2)
        rss = xp.where(rss > (SUM_NOISE * reach) ** 2, rss, 0.0)
        is_precise = equations.float64_squares is None or _is_precise(
            here(equations.float64_squares), here(column_squares(inverse_cholesky)), squares, rss
        )
    level, coef = slopes[:, :, 0].copy(), slopes.copy()
    if equations.intercept:
        coef[:, :, 0] = here(_intercepts(solved.coef, origin, xp, backend))
    solution = Solution(
        is_precise, *map(move, (coef, level, origin, inverse_cholesky, rss, explained))
    )
    solution.null = null
    return solution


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


def _spreads(lengths: Array, sums: Array, origin: Array, xp: Any) -> tuple[Array, Array]:
    """Each column's length about its mean, and a bound on its length about zero."""
    root_weight = lengths[:, :1]
    offset = sums / xp.maximum(root_weight, 1e-300)
    spread = xp.sqrt(xp.maximum(lengths**2 - offset**2, 0.0))
    return spread, spread + abs(offset + root_weight * origin)


def _solve(equations: GramBatch, noise: Array, backend: Backend) -> Solved:
    packing, gram = equations.packing, equations.gram
    if packing.terms <= _WIDEST_BY_ELIMINATION:
        return backend.solve(gram, noise, packing.targets)

    is_rough = [False] * len(gram)
    if equations.float64_squares is not None:
        is_rough = (equations.float64_squares[:, 0] > 0).tolist()

    def each() -> list[Solved]:
        return [
            solve_wide(packing, gram[key], noise[key], is_rough[key], backend)
            or backend.solve(gram[key : key + 1], noise[key : key + 1], packing.targets)
            for key in range(len(gram))
        ]

    is_long = backend.xp is np and len(gram) * packing.terms > _TERMS_TO_TAKE_LONG
    solved = interruptibly(each) if is_long else each()
    if len(solved) == 1:
        return solved[0]
    return Solved(*(backend.xp.concatenate(parts) for parts in zip(*solved, strict=True)))


def _is_precise(float64_squares: Array, inverse: Array, squares: Array, rss: Array) -> bool:
    terms = inverse.shape[1]
    # A term dropped on the evidence of rounded sums may have been dropped wrongly.
    doubtful = (inverse == 0) & (squares[:, :terms] > 0) & (float64_squares[:, :1] > 0)
    inflated = float64_squares[:, :terms] * inverse > MOST_INFLATION
    return not bool(
        (doubtful | inflated).any() | (float64_squares[:, terms:] > MOST_CANCELLATION * rss).any()
    )


def _intercepts(coef: Array, origin: Array, xp: Any, backend: Backend) -> Array:
    """level + origin_y - slopes . origin_x, which cancels too much to be done in float64."""
    keys, _, targets, terms = coef.shape
    total, point = xp.zeros((keys, 2, targets, 1)), xp.zeros((keys, 2, terms, 1))
    total[:, 0, :, 0] = origin[:, terms:]
    point[:, 0, :, 0] = -origin[:, :terms]
    point[:, 0, 0, 0] = 1.0
    total = backend.to_device(total)
    backend.multiply_add(total, coef, backend.to_device(point))
    return total[:, 0, :, 0]
