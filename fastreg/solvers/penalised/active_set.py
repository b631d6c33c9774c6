"""Penalised least squares in double-double, for the problems that float64 cannot settle.

Each problem minimises b'Gb / 2 - c'b + sum_j l1_j |b_j| + sum_j l2_j b_j^2 / 2. Once the signs are
known that is one linear solve, so the method corrects a guess at the signs, a term at a time.
"""

import numpy as np

from ... import backends
from ...backends.packing import packing
from ...columns import Array
from ...statistics.equations import GramBatch
from ..least_squares import Solution, solve

# Penalties are rounded to float64, so pulls that differ by less than this are a tie.
_TIE = 1e-12


class ActiveSet:
    """Arrays go by problem and term. A problem is one target of one key of the host `equations`."""

    def __init__(
        self, equations: GramBatch, keys: Array, targets: Array, l1: Array, l2: Array
    ) -> None:
        self.equations, self.keys, self.l1, self.l2 = equations, keys, l1, l2
        self.targets, self.host = equations.packing.terms + targets, backends.host()

    def unconstrained(self, usable: Array) -> Array:
        """The coefficients where no sign matters, as for a ridge."""
        problems, signs = np.arange(len(self.keys)), usable * 1.0
        order = _active_first(signs)
        return _spread(self._solve(problems, order, signs).coef[:, 0], order, signs.shape[1])

    def search(self, coef: Array, usable: Array, positive: Array) -> tuple[Array, Array]:
        """From a guess: the coefficients, and whether each problem was solved."""
        coef, barred, signs = coef.copy(), ~usable, np.sign(coef)
        signs[:, 0], live = 0.0, np.arange(len(coef))
        for _ in range(3 * coef.shape[1] + 10):
            order = _active_first(signs[live])
            solution = self._solve(live, order, signs[live])
            step, longest = self._direction(live, order, solution, coef[live], signs[live])
            with np.errstate(all="ignore"):
                hits = np.where(signs[live] * step < 0, -coef[live] / step, np.inf)
            blocker, share = hits.argmin(axis=1), hits.min(axis=1)
            coef[live] += np.minimum(share, longest)[:, None] * step
            blocked = share < longest
            leaving = (live[blocked], blocker[blocked])
            coef[leaving] = signs[leaving] = 0.0
            barred[leaving] |= share[blocked] == 0  # It would only come in and go out again.
            pulls = self._gradient(live, order, solution, signs[live])
            excess = self._excess(live, np.where(positive, pulls, abs(pulls)), solution.rss)
            excess[barred[live] | (signs[live] != 0) | blocked[:, None]] = 0.0
            entrant, enters = excess.argmax(axis=1), excess.max(axis=1) > 0
            signs[live[enters], entrant[enters]] = np.sign(pulls[enters, entrant[enters]])
            if not len(live := live[blocked | enters]):
                break
        return coef, ~np.isin(np.arange(len(coef)), live)

    def _products(self, problems: Array, rows: Array, columns: Array) -> Array:
        """By problem and part, the sums for these pairs of columns."""
        places = self.equations.packing.position(rows, columns)
        keys = self.keys[problems].reshape(-1, *[1] * (places.ndim - 1))
        return np.ascontiguousarray(np.moveaxis(self.equations.gram[keys, :, places], -1, 1))

    def _solve(self, problems: Array, order: Array, signs: Array) -> Solution:
        """For the terms in `order`, of which those with no sign are held at zero."""
        whole, shape = self.equations, packing(order.shape[1], 1)
        columns = np.column_stack([order, self.targets[problems]])
        gram = self._products(problems, *(columns[:, side] for side in shape.pairs.T))
        float64_squares = (
            None
            if whole.float64_squares is None
            else whole.float64_squares[self.keys[problems, None], columns]
        )
        origin, noise = np.zeros(columns.shape), np.zeros(shape.terms)
        l1, l2, signs = (
            np.take_along_axis(values, order, 1)
            for values in (self.l1[problems], self.l2[problems], signs)
        )
        is_held = (signs == 0) & (order > 0)
        part = GramBatch(shape, gram, origin, float64_squares, noise, whole.intercept)
        part = part.without(is_held, self.host).penalised(l2 + is_held, self.host, -l1 * signs)
        return solve(part, self.host)

    def _direction(
        self, problems: Array, order: Array, solution: Solution, coef: Array, signs: Array
    ) -> tuple[Array, Array]:
        """Towards the solution; or, if the terms are redundant, along a line that keeps the fit."""
        step = _spread(solution.coef[:, 0], order, coef.shape[1]) - coef
        longest, null = np.ones(len(coef)), solution.null
        if null is not None:
            stuck, first = np.unique(null.keys, return_index=True)
            line = _spread(null.vectors[first], order[stuck], coef.shape[1])
            costs = self.l1[problems[stuck]] * signs[stuck] * line
            is_tie = abs(costs.sum(axis=1)) <= _TIE * abs(costs).sum(axis=1)
            # In a tie the later term gives way, as in least squares.
            later = signs[stuck, order[stuck, null.terms[first]]]
            step[stuck] = -np.where(is_tie, later, np.sign(costs.sum(axis=1)))[:, None] * line
            longest[stuck] = np.inf
        return step, longest

    def _gradient(self, problems: Array, order: Array, solution: Solution, signs: Array) -> Array:
        """c - Gb at the solution, which is refined once since its rounding alone can hide this."""
        terms, slopes = np.arange(signs.shape[1]), solution.coef[:, 0]
        rows = self._products(problems, order[:, :, None], terms)
        total = self._products(problems, self.targets[problems, None, None], terms)

        def subtract(coef: Array) -> Array:
            self.host.multiply_add(total, np.stack([-coef, 0 * coef], 1)[:, :, None], rows)
            return total[:, 0, 0]

        balance = self.l1[problems] * signs + self.l2[problems] * _spread(slopes, order, len(terms))
        left = np.take_along_axis(subtract(slopes) - balance, order, 1)
        left *= (np.take_along_axis(signs, order, 1) != 0) | (order == 0)
        root = solution.inverse_cholesky
        return subtract(np.einsum("kij,ki->kj", root, np.einsum("kij,kj->ki", root, left)))

    def _excess(self, problems: Array, pulls: Array, rss: Array) -> Array:
        """By how much each term's pull beats its penalty, for a column of length 1."""
        shape = self.equations.packing
        squares = self.equations.gram[self.keys[problems, None], 0, shape.diagonal[: shape.terms]]
        lengths = np.sqrt(np.maximum(squares, 1e-300))
        return (pulls - (1 + _TIE) * self.l1[problems]) / lengths - _TIE * np.sqrt(rss)


def _active_first(signs: Array) -> Array:
    """By problem: the constant, the terms that have a sign, and others to make up the count."""
    is_idle = signs == 0
    is_idle[:, 0] = False
    return np.argsort(is_idle, axis=1, kind="stable")[:, : (~is_idle).sum(axis=1).max()]


def _spread(values: Array, order: Array, terms: int) -> Array:
    placed = np.zeros((len(values), terms))
    np.put_along_axis(placed, order, values, 1)
    return placed
