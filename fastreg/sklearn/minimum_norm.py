"""Of the many answers to a rank-deficient problem, the one with the shortest slopes."""

import numpy as np

from ..backends import Backend
from ..columns import Array
from ..solvers.directions import Directions
from ..solvers.least_squares import solve
from ..statistics.equations import GramBatch


def shortest_solution(
    equations: GramBatch, backend: Backend, ridge: Array | None = None
) -> tuple[Array, int]:
    """Coefficients by target and term, and the rank of the terms other than the constant."""
    solution = solve(equations, backend, ridge)
    rank = int(np.count_nonzero(solution.inverse_cholesky[0].diagonal()[1:]))
    return shortened(solution.coef[0], solution.null, solution.origin[0]), rank


def shortened(coef: Array, null: Directions | None, origin: Array) -> Array:
    """The intercept moves with the slopes, but does not count towards their length."""
    if null is None:
        return coef
    lines = null.with_unit_pivots()
    lines[:, 0] -= lines[:, 1:] @ origin[1 : lines.shape[1]]
    # Subtracting a combination of the rows keeps the fit even if the combination is imprecise.
    shares = np.linalg.lstsq(lines[:, 1:].T, coef[:, 1:].T)[0]
    return coef - shares.T @ lines


def singular_values(equations: GramBatch, backend: Backend) -> Array:
    """Of the weighted terms, centred if there is an intercept, without the zeros.

    They come from the factor, because the Gram's eigenvalues would lose the small ones.
    """
    solution = solve(equations, backend)
    slopes = np.flatnonzero(solution.inverse_cholesky[0].diagonal()[1:]) + 1
    makeup = np.eye(equations.packing.terms)[slopes]
    if solution.null is not None:
        makeup[:, solution.null.terms] = -solution.null.with_unit_pivots()[:, slopes].T
    factor = np.linalg.solve(solution.inverse_cholesky[0][np.ix_(slopes, slopes)].T, makeup)
    return np.linalg.svd(factor, compute_uv=False)
