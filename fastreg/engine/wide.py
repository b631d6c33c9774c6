"""Wide systems: a float64 Cholesky factor, refined against the double-double sums if need be."""

from typing import Any

import numpy as np

from ..backends import Backend, Solved
from ..columns import Array
from .packing import Packing

# The factor's own error, and so that of standard errors, is about 1e-16 times the inflation.
_UNREFINED_INFLATION, _MOST_INFLATION = 1e4, 1e6
# Beyond this many terms elimination in double-double takes minutes, so more error is let pass.
_MANY_TERMS, _MOST_INFLATION_FOR_MANY = 3000, 1e9
_RIDGE = 1e-12
_REFINEMENTS = 3


def solve_wide(
    packing: Packing, gram: Array, noise: Array, is_rough: bool, backend: Backend
) -> Solved | None:
    """As `Backend.solve` for one key, or None where only that is precise enough."""
    xp, terms = backend.xp, packing.terms
    limit = _MOST_INFLATION_FOR_MANY if terms > _MANY_TERMS else _MOST_INFLATION
    squares = gram[0].take(backend.to_device(packing.diagonal[:terms]))
    aside = ~(squares > 0)
    root, inflation = _factor(packing, gram[0], squares, aside, 0.0, backend)
    if inflation > limit:
        # A slight ridge lets the factor finish, and shows which columns the earlier ones explain.
        root, _ = _factor(packing, gram[0], squares, aside, _RIDGE, backend)
        if root is not None:
            aside = aside | (root.diagonal() ** 2 * squares > limit)
            root, inflation = _factor(packing, gram[0], squares, aside, 0.0, backend)
    if root is None or inflation > limit:
        return None
    rows = packing.target_rows(gram)
    projections = rows[0, :, :terms] @ root.T
    coef = xp.stack([projections @ root, xp.zeros(projections.shape)])
    rss = rows[0, :, terms] - (projections**2).sum(axis=1)
    suspects = xp.flatnonzero(aside & (squares > 0))
    cancels = bool((rows[0, :, terms] > _UNREFINED_INFLATION * rss).any())
    if len(suspects) or inflation > _UNREFINED_INFLATION or cancels:
        matrix = xp.stack([packing.symmetric(part, xp) for part in gram])
        # With rounded sums the verdict on the suspects is not final, so it is not worth checking.
        if not (is_rough or _are_redundant(suspects, matrix, root, noise, backend)):
            return None
        coef, rss = _refine(matrix, root, rows[:, :, :terms], rows[:, :, terms], True, backend)
    explained = (projections[:, 1:] ** 2).sum(axis=1)
    return Solved(coef[None], root[None], xp.stack([rss, explained])[None])


def _factor(
    packing: Packing, packed: Array, squares: Array, aside: Array, ridge: float, backend: Backend
) -> tuple[Array | None, float]:
    """The inverse root without the columns set `aside`, and the largest variance inflation."""
    xp = backend.xp
    matrix, left_out = packing.lower(packed, xp), xp.flatnonzero(aside)
    matrix[left_out] = matrix[:, left_out] = 0.0
    steps = xp.arange(packing.terms)
    matrix[steps, steps] = xp.where(aside, 1.0, squares * (1 + ridge))
    if (root := backend.inverse_root(matrix)) is None:
        return None, np.inf
    root[left_out, left_out] = 0.0
    inflation = float((np.einsum("ij,ij->j", root, root) * squares).max())
    return root, inflation if inflation == inflation else np.inf


def _are_redundant(
    suspects: Array, matrix: Array, root: Array, noise: Array, backend: Backend
) -> bool:
    if not len(suspects):
        return True
    earlier = backend.xp.arange(len(root))[None, :] < suspects[:, None]
    products, squares = matrix[:, suspects], matrix[:, suspects, suspects]
    weights, residuals = _refine(matrix, root, products, squares, earlier, backend)
    floors = ((weights[0] * noise) ** 2).sum(axis=1) + noise[suspects] ** 2
    return bool((residuals <= floors).all())


def _refine(
    matrix: Array, root: Array, products: Array, squares: Array, allowed: Any, backend: Backend
) -> tuple[Array, Array]:
    """Regress columns, given by their products and squares, on the `allowed` terms.

    Returns the coefficients in double-double, and the residual sums of squares.
    """
    xp, count = backend.xp, products.shape[1]
    coef, residual = xp.zeros(products.shape), products.copy()
    for _ in range(_REFINEMENTS):
        step = xp.zeros(products.shape)
        step[0] = ((residual[0] @ root.T) * allowed) @ root
        backend.multiply_add(residual[None], -step[None], matrix[None])
        backend.merge(coef.reshape(1, 2, -1), step.reshape(1, 2, -1), xp.arange(1), None)
    # y'y - b'(X'y + residual) is off only by the square of the error in b.
    rss = xp.ascontiguousarray(squares.T).reshape(count, 2, 1, 1)
    for vector in (products, residual):
        backend.multiply_add(
            rss, -coef.swapaxes(0, 1)[:, :, None, :], vector.swapaxes(0, 1)[..., None]
        )
    return coef, rss[:, 0, 0, 0]
