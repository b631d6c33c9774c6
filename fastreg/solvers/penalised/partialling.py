"""Taking the unpenalised terms out of batches of float64 equations."""

from collections.abc import Callable

import numpy as np

from ...columns import Array

# Of a term's square: less than this is left of one that others make up, and this is added to each.
_REDUNDANT, _JITTER = 1e-12, 1e-15

# From the penalised coefficients, by problem, target, step and term, to the others.
Others = Callable[[Array], Array]


def partialled(gram: Array, products: Array, shrunk: Array) -> tuple[Array, Array, Others]:
    """The equations of the penalised terms, once the others have explained all that they can."""
    free, kept = np.flatnonzero(~shrunk), np.flatnonzero(shrunk)
    block, cross = gram[:, free[:, None], free], gram[:, free[:, None], kept]
    squares = np.einsum("kii->ki", block)
    squares += np.where(squares > 0, _JITTER * len(free) * squares, 1.0)
    sides = np.concatenate([cross, products[..., free].swapaxes(1, 2)], axis=2)
    solved = sides / block if len(free) == 1 else np.linalg.solve(block, sides)
    slopes, alone = solved[..., : len(kept)], solved[..., len(kept) :].swapaxes(1, 2)
    left = gram[:, kept[:, None], kept] - cross.swapaxes(1, 2) @ slopes
    is_left = np.einsum("kii->ki", left) > 0.01 * _REDUNDANT * gram[:, kept, kept]
    if not is_left.all():
        left *= is_left[:, None] & is_left[:, :, None]
    pulls = (products[..., kept] - alone @ cross) * is_left[:, None]
    return left, pulls, lambda coef: alone[:, :, None] - coef @ slopes.swapaxes(1, 2)[:, None]


def pivots(gram: Array, usable: Array) -> Array:
    """What the earlier terms leave of each one's square, by Cholesky's method."""
    factor, found = gram * (usable[:, None] & usable[:, :, None]), np.empty(usable.shape)
    for j in range(gram.shape[1]):
        column = factor[:, j:, j] - (factor[:, j:, :j] @ factor[:, j, :j, None])[..., 0]
        found[:, j], is_kept = column[:, 0], column[:, :1] > _REDUNDANT * abs(gram[:, j, j, None])
        factor[:, j:, j] = column / np.sqrt(np.where(is_kept, column[:, :1], np.inf))
    return found


def redundant(gram: Array, usable: Array) -> Array:
    """By problem, the terms that are not usable, or that the earlier ones make up."""
    return pivots(gram, usable) <= _REDUNDANT * abs(np.einsum("kii->ki", gram))
