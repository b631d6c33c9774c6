"""A cheap stand-in for the Hessian of a very wide problem."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from ...columns import Array
from .objective import Curvature

Solve = Callable[[Array], Array]
# Shares of a square. Exact steps among nearly redundant terms would overshoot their kinks by far.
_DAMPING, _JITTER = 0.03, 1e-11


class Preconditioner:
    """Arrays go by class and term, flat."""

    def __init__(self, curvature: Curvature) -> None:
        self._curvature, (classes, terms) = curvature, curvature.diagonal.shape
        self.blocks = curvature.block + terms * np.arange(classes)[:, None]
        self._factors: list[tuple[Array, Array]] = []
        self._added: Array = None

    def smooth(self, usable: Array, l2: Array) -> Solve:
        """For all the terms, with a ridge."""
        curvature, shape = self._curvature, self._curvature.diagonal.shape
        solve, categories = self._among(usable, slice(None), l2, l2, _JITTER), curvature.categories
        categories = categories._replace(is_level=categories.is_level & usable[: shape[1]])
        along = curvature.along_categories + categories.sums(l2.reshape(shape))
        inverse = np.divide(1, along, out=np.zeros(along.shape), where=along > 0)
        has_levels = bool(categories.is_level.any())

        def corrected(slope: Array) -> Array:
            step = solve(slope).reshape(shape)
            if has_levels:
                step += categories.spread(categories.sums(slope.reshape(shape)) * inverse)
            if len(step) > 1:  # Classes matter only by their differences, so they sum to 0.
                step -= step.mean(axis=0)
            return step.ravel()

        return corrected

    def kinked(
        self, is_free: Array, free: Array, ridge: Array, l2: Array, has_kink: Array
    ) -> Solve:
        """For the `free` terms, whose diagonal is raised by `ridge`."""
        damping = np.where(has_kink[self.blocks], _DAMPING, _JITTER)
        return self._among(is_free, free, ridge, l2, damping)

    def _among(
        self, is_free: Array, free: Array | slice, ridge: Array, l2: Array, damping: Array
    ) -> Solve:
        diagonal = self._curvature.diagonal
        hessians = self._curvature.among_block
        blocks = self.blocks
        raised = l2[blocks] + damping * np.einsum("cii->ci", hessians) + 1e-300
        if not np.array_equal(added := np.where(is_free[blocks], raised, 0.0), self._added):
            self._added, self._factors = added, list(map(_factor, blocks, hessians, added))
        inverse = is_free[free] / np.maximum(diagonal.ravel()[free] + ridge, 1e-300)
        factors = [
            (terms if isinstance(free, slice) else np.searchsorted(free, terms), factor)
            for terms, factor in self._factors
            if len(terms)
        ]

        def solve(slope: Array) -> Array:
            step = slope * inverse
            for places, factor in factors:
                step[places] = linalg.lapack.dpotrs(factor, slope[places])[0]
            return step

        return solve


def _factor(block: Array, hessian: Array, added: Array) -> tuple[Array, Array]:
    """The terms that have something `added`, and their Cholesky factor; or none, if it fails."""
    matrix = hessian[np.ix_(added > 0, added > 0)]
    np.einsum("ii->i", matrix)[...] += added[added > 0]
    if len(matrix):
        matrix, failure = linalg.lapack.dpotrf(matrix.T, overwrite_a=True)
        if not failure:
            return block[added > 0], matrix
    return block[:0], matrix
