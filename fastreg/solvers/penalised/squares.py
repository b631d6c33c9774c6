"""Penalised least squares on the host, for batches of problems.

Paths are solved in float64. The steps that float64 leaves in doubt are then solved exactly.
"""

import numpy as np

from ... import backends
from ...columns import Array
from ...machine import interruptibly
from ...statistics.equations import GramBatch
from ..precision import check_inflation
from ..products import Products, spreads
from .active_set import ActiveSet
from .partialling import Others, partialled, pivots, redundant
from .penalty import Penalty

_LONG_DESCENT, _VALUES_IN_A_BATCH = 1 << 22, 1 << 20
# Of a step that is left in float64. A ridge's default grid stays within its limit.
_MOST_DESCENT_INFLATION, _MOST_RIDGE_INFLATION = 1e6, 1e9


class Problem:
    """The slopes' equations, centred and scaled. Coefficients are about `equations.origin`."""

    def __init__(self, equations: GramBatch, penalty: Penalty, shrunk: Array | None = None) -> None:
        """`shrunk` says which terms are penalised, if not all the slopes."""
        host, intercept = backends.host(), equations.intercept
        centred = equations.centred(host)
        spread, varies = spreads(equations, centred, host)
        self.penalty, self.equations = penalty, centred if intercept else equations.about_zero(host)
        self.sums = products = Products.of(self.equations, host)
        self.weight, self.total = products.weight, products.total(intercept)
        self.usable = varies if intercept else np.einsum("kii->ki", products.xx) > 0
        self.usable[:, 0] = False
        self.spread, self.scale = spread, spread if penalty.standardize else np.ones(spread.shape)
        sums, factors = products.xx[:, 0, 1:], (self.usable / self.scale)[:, 1:]
        self.means = intercept * sums / self.weight
        self.target_means = intercept * products.xy[..., 0] / self.weight
        gram = products.xx[:, 1:, 1:] - self.means[:, :, None] * sums[:, None, :]
        self.gram = gram * factors[:, :, None] * factors[:, None, :]
        pulls = products.xy[..., 1:] - self.target_means[..., None] * sums[:, None]
        self.products = pulls * factors[:, None]
        self.shrunk = np.arange(len(spread.T)) > 0 if shrunk is None else shrunk
        self.lost = np.zeros(spread.shape, bool)
        """The unpenalised terms that are redundant."""
        self._others: Others | None = None
        if not self.shrunk[1:].all():
            self._partial_out(~self.shrunk[1:])

    def _partial_out(self, free: Array) -> None:
        whole, squares = self.gram, np.einsum("kii->ki", self.gram)
        block, usable = whole[:, free][:, :, free], self.usable[:, 1:][:, free]
        self.gram, self.products, self._others = partialled(whole, self.products, ~free)
        left = np.empty(squares.shape)
        left[:, free], left[:, ~free] = pivots(block, usable), np.einsum("kii->ki", self.gram)
        self._inflation = (squares / np.maximum(left, 1e-14 * squares + 1e-300)).max(axis=1)
        if (rounded := self.equations.float64_squares) is not None:
            check_inflation(self._inflation[rounded.any(axis=1)], 1.0)
        self.lost[:, 1:][:, free] = redundant(block, usable) & (self.sums.xx[:, :1, 0] > 0)

    def alphas(self, count: int, span: float) -> Array:
        """By problem and target: a falling grid, from a penalty that leaves little or nothing."""
        if self.penalty.l1_ratio:
            pulls = self.products if self.penalty.positive else abs(self.products)
            # A little more, so that rounding lets no term in at the first step.
            strongest = pulls.max(axis=2, initial=0) * (1 + 1e-15)
            largest = strongest / (self.weight * self.penalty.l1_ratio)
        else:
            size = self._largest_square()
            size = size if self.penalty.l1_ratio is None else size / self.weight
            largest, span = np.broadcast_to(1e2 * size, self.target_means.shape), 1e-10
        return np.where(largest > 0, largest, 1.0)[..., None] * np.geomspace(1, span, count)

    def path(self, alphas: Array) -> tuple[Array, Array]:
        """Coefficients by problem, target, step and term, and whether each path converged."""
        l1, l2 = self.penalty.strengths(alphas, self.weight[..., None])
        slopes, doubtful = self._shrink(l2) if self.penalty.is_smooth else self._descend(l1, l2)
        if self._others is not None:
            some, slopes = slopes, np.empty((*l1.shape, len(self.shrunk) - 1))
            slopes[..., self.shrunk[1:]], slopes[..., ~self.shrunk[1:]] = some, self._others(some)
            doubtful |= self._inflation[:, None, None] > _MOST_DESCENT_INFLATION
        slopes /= self.scale[:, None, None, 1:]
        level = self.target_means[..., None] - (slopes @ self.means[:, None, :, None])[..., 0]
        coef = np.concatenate([level[..., None], slopes], axis=3)
        converged = ~doubtful
        places = np.empty((0, 3), int) if converged.all() else np.argwhere(doubtful)
        size = max(1, _VALUES_IN_A_BATCH // coef.shape[3] ** 2)
        for start in range(0, len(places), size):
            at = tuple(places[start : start + size].T)
            coef[at], converged[at] = self._settle(at[0], at[1], l1[at], l2[at], coef[at])
        return coef, converged.all(axis=2)

    def pulls(self, coef: Array) -> Array:
        """By problem, target and term: X' times the weighted residuals of these coefficients."""
        return self.sums.xy - coef @ self.sums.xx

    def _largest_square(self) -> Array:
        return np.einsum("kii->ki", self.gram).max(axis=1, initial=0)[:, None]

    def _settle(
        self, keys: Array, targets: Array, l1: Array, l2: Array, guess: Array
    ) -> tuple[Array, Array]:
        usable = self.usable[keys]
        scale = self.scale[keys] * usable * self.shrunk
        exact = ActiveSet(
            self.equations, keys, targets, l1[:, None] * scale, l2[:, None] * scale**2
        )
        if self.penalty.is_smooth:
            return exact.unconstrained(usable), np.ones(len(keys), bool)
        return exact.search(guess, usable, self.shrunk & self.penalty.positive)

    def _shrink(self, l2: Array) -> tuple[Array, Array]:
        """The scaled slopes, and which steps are in doubt."""
        values, vectors = np.linalg.eigh(self.gram)
        values = np.maximum(values, 0)[:, None, None] + l2[..., None]
        least = self._largest_square()[..., None] / _MOST_RIDGE_INFLATION
        doubtful = values.min(axis=3, initial=np.inf) <= least
        values[doubtful] = np.inf
        rotated = (self.products @ vectors)[:, :, None] / values
        return rotated @ vectors.swapaxes(1, 2)[:, None], doubtful

    def _descend(self, l1: Array, l2: Array) -> tuple[Array, Array]:
        coef, inflation = descended(self.gram, self.products, l1, l2, self.penalty.positive)
        if (rounded := self.equations.float64_squares) is not None:
            check_inflation(inflation[rounded.any(axis=1)], 1.0)
        return coef, inflation > _MOST_DESCENT_INFLATION


def descended(
    gram: Array, products: Array, l1: Array, l2: Array, positive: bool, start: Array = 0.0
) -> tuple[Array, Array]:
    """The coefficients and the inflation of each step, as the kernel `descend` gives them."""
    from fastreg_kernels.cpu.descent import descend

    terms = gram.shape[1]
    coef, inflation = np.zeros((*l1.shape, terms)), np.empty(l1.shape)
    coef[:, :, 0] = start
    gram, products, l1, l2 = map(np.ascontiguousarray, (gram, products, l1, l2))
    scratch = (np.empty(terms), np.empty(terms, np.int64), np.empty((terms + 1, terms)))

    def run() -> None:
        descend(gram, products, l1, l2, positive, *scratch, coef, inflation)

    interruptibly(run) if coef.size * terms > _LONG_DESCENT else run()
    return coef, inflation
