"""Wide systems: a float64 Cholesky factor, refined against the double-double sums if need be."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from fastreg_kernels.layout import LEAST_NOISE

from ..columns import Array
from ..machine import interruptibly
from .base import Backend, System, Tolerances
from .packing import Packing
from .solved import Solved

# The factor's own error, and so that of standard errors, is about 1e-16 times the inflation.
_UNREFINED_INFLATION, _MOST_INFLATION = 1e4, 1e6
# Beyond this many terms elimination in double-double takes minutes, so more error is let pass.
_MANY_TERMS, _MOST_INFLATION_FOR_MANY = 3000, 1e9
_RIDGE = 1e-12
# A bound on the relative error of a null vector that comes from the float64 factor.
_NULL_NOISE = 1e-9
_REFINEMENTS, _PROBES = 3, 4
WIDEST_BY_ELIMINATION = 160
_MOST_UNINTERRUPTED = 400


class Stages(Backend, Protocol):
    """What a backend supplies for `solve`. The last two take a system with one key."""

    def inverse_root(self, matrix: Array) -> Array | None:
        """The inverse Cholesky factor, from the lower triangle. None if there is none."""

    def eliminate(self, system: System, tolerances: Tolerances) -> Solved:
        """All of `solve`, by elimination in double-double."""

    def prepare(self, system: System, tolerances: Tolerances) -> tuple[Array, Array]:
        """The Gram with the system's changes made, and each term's rank tolerance."""

    def conclude(
        self, system: System, tolerances: Tolerances, gram: Array, coef_low: Array, solved: Solved
    ) -> None:
        """Complete `solved` from its inverse_cholesky, rss, explained and coef about the origin."""


Shortcut = Callable[[System, Tolerances, float], Solved | None]
"""Solves for one key, unless an inflation or a cancellation is above the limit."""


def solve(
    backend: Stages, system: System, tolerances: Tolerances, shortcut: Shortcut | None = None
) -> Solved:
    xp, packing = backend.xp, system.grams.packing
    if packing.terms <= WIDEST_BY_ELIMINATION:
        return backend.eliminate(system, tolerances)
    keys = xp.arange(len(system.grams.packed)) if system.keys is None else system.keys
    options = (keys, system.ridge, system.excluded)

    def solve_one(i: int) -> Solved:
        own = (None if option is None else option[i : i + 1] for option in options)
        one = System(system.grams, system.intercept, *own)
        if shortcut and (solved := shortcut(one, tolerances, _UNREFINED_INFLATION)):
            return solved
        work = partial(_solve_one, one, tolerances, backend)
        return interruptibly(work) if xp is np and packing.terms > _MOST_UNINTERRUPTED else work()

    if len(keys) == 1:
        return solve_one(0)
    solved = Solved.empty(len(keys), packing.terms, packing.targets, xp)
    solved.verdicts[...] = 0.0
    for i in range(len(keys)):
        part = solve_one(i)
        solved.verdicts[...] += part.verdicts
        solved.put(i, part)
    return solved


def _solve_one(system: System, tolerances: Tolerances, backend: Stages) -> Solved:
    packing, squares = system.grams.packing, system.grams.float64_squares
    gram, noise = backend.prepare(system, tolerances)
    is_rough = squares is not None and bool(squares[system.keys].any())
    if (found := _by_cholesky(packing, gram, noise, is_rough, backend)) is None:
        return backend.eliminate(system, tolerances)
    solved = Solved.empty(1, packing.terms, packing.targets, backend.xp)
    coef, solved.inverse_cholesky[0], solved.rss[0], solved.explained[0] = found
    solved.coef[0], solved.verdicts[...] = coef[0], 0.0
    backend.conclude(system, tolerances, gram, coef[1], solved)
    return solved


def column_squares(matrices: Array) -> Array:
    """NumPy's einsum makes no copy, but CuPy's is slow both to plan and to run."""
    if isinstance(matrices, np.ndarray):
        return np.einsum("...ij,...ij->...j", matrices, matrices)
    return (matrices * matrices).sum(axis=-2)


def _by_cholesky(
    packing: Packing, gram: Array, noise: Array, is_rough: bool, backend: Stages
) -> tuple[Array, Array, Array, Array] | None:
    """coef in double-double, inverse_cholesky, rss and explained. None if not precise enough."""
    xp, terms = backend.xp, packing.terms
    squares = gram[0].take(backend.to_device(packing.diagonal[:terms]))
    if (found := _factor_independent(packing, gram[0], squares, backend)) is None:
        return None
    inverse_cholesky, inflation, aside, suspects = found
    rows = packing.target_rows(gram)
    projections = rows[0, :, :terms] @ inverse_cholesky.T
    coef = xp.zeros((2, *projections.shape))
    coef[0] = projections @ inverse_cholesky
    projections *= projections
    rss = rows[0, :, terms] - projections.sum(axis=1)
    cancels = bool((rows[0, :, terms] > _UNREFINED_INFLATION * rss).any())
    null = xp.zeros((0, terms))
    if len(suspects) or inflation > _UNREFINED_INFLATION or cancels:
        matrix = xp.stack([packing.symmetric(part, xp) for part in gram])
        if len(suspects):
            null = -(matrix[0, suspects] @ inverse_cholesky.T) @ inverse_cholesky
            null[xp.arange(len(suspects)), suspects] = 1.0
        floors = null**2 @ noise**2
        # With rounded sums the verdict on the suspects is not final, so it is not worth checking.
        if not (is_rough or _are_redundant(suspects, floors, matrix, inverse_cholesky, backend)):
            return None
        coef, rss = _refine(
            matrix, inverse_cholesky, rows[:, :, :terms], rows[:, :, terms], backend
        )
    if aside.any():
        dropped = xp.flatnonzero(aside)
        inverse_cholesky[dropped, dropped] = -(LEAST_NOISE**-0.5)
    if len(suspects):
        inverse_cholesky[suspects] = (
            -null / xp.sqrt(null**2 @ (noise**2 + _NULL_NOISE**2 * squares))[:, None]
        )
    return coef, inverse_cholesky, rss, projections[:, 1:].sum(axis=1)


def _factor_independent(
    packing: Packing, packed: Array, squares: Array, backend: Stages
) -> tuple[Array, float, Array, Array] | None:
    """As `_factor`, and then which columns it set aside, and the places of those that are not zero.

    None if the others still have too much inflation.
    """
    limit = _MOST_INFLATION_FOR_MANY if packing.terms > _MANY_TERMS else _MOST_INFLATION
    aside, suspects = ~(squares > 0), np.arange(0)
    root, inflation = _factor(packing, packed, squares, aside, 0.0, backend)
    if inflation > limit:
        # A slight ridge lets the factor finish, and shows which columns the earlier ones explain.
        root, _ = _factor(packing, packed, squares, aside, _RIDGE, backend)
        if root is None:
            return None
        # Where many columns explain one, its pivot holds the ridge of them all.
        is_all_ridge = np.einsum("ij,ij,j->i", root, root, squares) > 0.01 / _RIDGE
        aside = aside | is_all_ridge | (root.diagonal() ** 2 * squares > limit)
        root, inflation = _factor(packing, packed, squares, aside, 0.0, backend)
        suspects = backend.xp.flatnonzero(aside & (squares > 0))
    return None if root is None or inflation > limit else (root, inflation, aside, suspects)


def _factor(
    packing: Packing, packed: Array, squares: Array, aside: Array, ridge: float, backend: Stages
) -> tuple[Array | None, float]:
    """The inverse root without the columns set `aside`, and the largest variance inflation."""
    xp = backend.xp
    matrix, left_out = packing.lower(packed, xp), xp.flatnonzero(aside) if aside.any() else None
    if left_out is not None:
        matrix[left_out] = matrix[:, left_out] = 0.0
    if ridge or left_out is not None:
        steps = xp.arange(packing.terms)
        matrix[steps, steps] = xp.where(aside, 1.0, squares * (1 + ridge))
    if (inverse_cholesky := backend.inverse_root(matrix)) is None:
        return None, np.inf
    if left_out is not None:
        inverse_cholesky[left_out, left_out] = 0.0
    inflation = float((column_squares(inverse_cholesky) * squares).max())
    return inverse_cholesky, inflation if inflation == inflation else np.inf


def _are_redundant(
    suspects: Array, floors: Array, matrix: Array, inverse_cholesky: Array, backend: Backend
) -> bool:
    """Whether the kept columns explain the suspects to within the squared noise in `floors`.

    A few random mixtures stand for them all, since refining thousands would take minutes.
    """
    if not len(suspects):
        return True
    xp, products = backend.xp, matrix[:, suspects]
    random = np.random.default_rng(0).standard_normal((_PROBES, len(suspects)))
    mixing = xp.zeros((2, *random.shape))
    mixing[0] = backend.to_device(random) / xp.sqrt(floors)
    mixed, squares = xp.zeros((2, _PROBES, len(inverse_cholesky))), xp.zeros((2, _PROBES, _PROBES))
    backend.multiply_add(mixed[None], mixing[None], products[None])
    backend.multiply_add(squares[None], mixed[:, :, suspects][None], mixing.swapaxes(1, 2)[None])
    probes = xp.arange(_PROBES)
    residuals = _refine(matrix, inverse_cholesky, mixed, squares[:, probes, probes], backend)[1]
    return bool((backend.to_host(residuals) <= (random**2).sum(axis=1)).all())


def _refine(
    matrix: Array, inverse_cholesky: Array, products: Array, squares: Array, backend: Backend
) -> tuple[Array, Array]:
    """Regress columns, given by their products and squares, on the terms that are kept.

    Returns the coefficients in double-double, and the residual sums of squares.
    """
    xp, count = backend.xp, products.shape[1]
    coef, residual = xp.zeros(products.shape), products.copy()
    for _ in range(_REFINEMENTS):
        step = xp.zeros(products.shape)
        step[0] = (residual[0] @ inverse_cholesky.T) @ inverse_cholesky
        backend.multiply_add(residual[None], -step[None], matrix[None])
        backend.merge(coef.reshape(1, 2, -1), step.reshape(1, 2, -1), xp.arange(1), None)
    # y'y - b'(X'y + residual) is off only by the square of the error in b.
    rss = xp.ascontiguousarray(squares.T).reshape(count, 2, 1, 1)
    for vector in (products, residual):
        backend.multiply_add(
            rss, -coef.swapaxes(0, 1)[:, :, None, :], vector.swapaxes(0, 1)[..., None]
        )
    return coef, rss[:, 0, 0, 0]
