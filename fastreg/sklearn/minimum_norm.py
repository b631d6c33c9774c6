"""Of the many answers to a rank-deficient problem, the one with the shortest slopes."""

import numpy as np

from ..backends import Backend
from ..columns import Array
from ..engine.packing import packing
from ..engine.solve import Equations, Solution, solve
from ..fitting.linear import Imprecise


def shortest_solution(equations: Equations, backend: Backend) -> tuple[Array, int]:
    """Coefficients by target and term, and the rank of the terms other than the constant."""
    solution = solve(equations, backend)
    if not solution.is_precise:
        raise Imprecise
    kept = _kept(solution)
    coef = solution.coef[0]
    if not kept.all():
        coef = shortened(coef, _null_space(equations, kept, backend))
    return coef, int(np.count_nonzero(kept)) - 1


def null_space(equations: Equations, backend: Backend) -> Array:
    """Rows of coefficients that predict zero, and that span all such."""
    return _null_space(equations, _kept(solve(equations, backend)), backend)


def shortened(coef: Array, null: Array) -> Array:
    """The intercept moves with the slopes, but does not count towards their length."""
    # Subtracting a combination of the rows keeps the fit even if the combination is imprecise.
    shares = np.linalg.lstsq(null[:, 1:].T, coef[:, 1:].T)[0]
    return coef - shares.T @ null


def singular_values(equations: Equations, backend: Backend) -> Array:
    """Of the weighted terms, centred if there is an intercept, without the zeros.

    They come from the factor, because the Gram's eigenvalues would lose the small ones.
    """
    solution = solve(equations, backend)
    kept = _kept(solution)
    slopes = np.flatnonzero(kept)[1:]
    makeup = np.eye(len(kept))[slopes]
    makeup[:, ~kept] = -_null_space(equations, kept, backend)[:, slopes].T
    factor = np.linalg.solve(solution.root[0][np.ix_(slopes, slopes)].T, makeup)
    return np.linalg.svd(factor, compute_uv=False)


def _kept(solution: Solution) -> Array:
    """The constant keeps its place even in a model with no intercept."""
    kept = solution.root[0].diagonal() != 0
    kept[0] = True
    return kept


def _null_space(equations: Equations, kept: Array, backend: Backend) -> Array:
    """Each dropped term less its regression on the kept ones.

    Taking the dropped terms as targets gives their weights in double-double. The product of the
    inverse factor with the Gram would lose twice as many digits as the kept terms' condition.
    """
    terms, dropped = np.flatnonzero(kept), np.flatnonzero(~kept)
    null = np.zeros((len(dropped), len(kept)))
    if len(dropped):
        order, shape = np.concatenate([terms, dropped]), packing(len(terms), len(dropped))
        places = equations.packing.position(*order[shape.pairs.T])
        gram = equations.gram.take(backend.to_device(places), axis=2)
        origin = equations.origin.take(backend.to_device(order), axis=1)
        turned = Equations(shape, gram, origin, None, equations.noise[terms], equations.intercept)
        null[:, terms] = -solve(turned, backend).coef[0]
        null[np.arange(len(dropped)), dropped] = 1.0
    return null
