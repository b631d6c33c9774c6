"""Levenberg-Marquardt with scaling and bounds, for all groups at once."""

from collections.abc import Callable, Sequence

import numpy as np

from .. import backends
from ..backends import Backend, Grams, System, bookkeeping
from ..backends.packing import packing
from ..columns import Array
from ..statistics.cross_products import CrossProducts
from .directions import Directions
from .least_squares import Solution, judged
from .precision import Precision, tolerances

# For parameters by key, the keys that are active, and whether to be exact: the Gram, about zero,
# of the Jacobian and the residual.
Sweep = Callable[[Array, Array, bool], CrossProducts]

_RELATIVE_STEP = 1e-8
FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-3, 1e-40, 1e20
_ROUNDING = 2.0**-52
# A step that leaves a parameter this share of its influence has run onto a plateau.
_VANISHED = 1e-6
# One that gains less than this share of its promise has left the region where the model holds.
_LEAST_QUALITY = 0.1
# A gain within this many roundings of the RSS is measured by the gradients instead.
_BLURRED = 1e3


class Marquardt:
    """Arrays by key and term, where term 0 is not used. For many keys they are on the backend.

    `squares` are the target's, about zero. The public arrays are on the host.
    """

    def __init__(
        self,
        sweep: Sweep,
        counts: Array,
        squares: Array,
        bounds: tuple[Array, Array],
        precision: Precision,
        backend: Backend,
    ) -> None:
        self.sweep, self.counts, self.bounds, self.precision = sweep, counts, bounds, precision
        self.packing, self.passes = packing(len(bounds[0]), 1), 0
        self.xp, self._here = bookkeeping(len(counts) * self.packing.width, backend)
        self._on_host = backend.to_host
        self._solver = backend if self.xp is backend.xp else backends.host()
        self._counts, self._squares = self._here(counts), self._here(squares)
        self._lower, self._upper = map(self._here, bounds)
        self._is_pinned, self._is_bounded = self._lower == self._upper, np.isfinite(bounds).any()
        self._diagonal = self._here(self.packing.diagonal[:-1])
        self._origin = self.xp.zeros((len(counts), self.packing.width))
        self._tolerances = tolerances(np.full(self.packing.terms, _ROUNDING))

    @property
    def theta(self) -> Array:
        return self._on_host(self._theta)

    @property
    def rss(self) -> Array:
        return self._on_host(self._rss)

    @property
    def converged(self) -> Array:
        return self._on_host(self._converged)

    def factors(self) -> tuple[Array, Directions | None]:
        """The inverse Cholesky factors, and the Jacobians' null spaces, at the last points."""
        with np.errstate(all="ignore"):
            is_whole = self._converged & self._has_factor
            keys, null = self.xp.flatnonzero(~is_whole & self.xp.isfinite(self._rss)), None
            if len(keys):
                solution = self._solve(keys, self._held(keys, at_bounds=False), None)
                self._factors[keys], null = solution.inverse_cholesky, solution.null
        null = null and null.chosen(self.bounds[0][null.terms] < self.bounds[1][null.terms])
        return self._on_host(self._factors), null and null.renumbered(self._on_host(keys))

    def start(self, theta: Array, damping: float = FIRST_DAMPING) -> None:
        """`theta` has a row for each key, or one for all."""
        xp, keys, terms = self.xp, len(self.counts), theta.shape[1]
        with np.errstate(all="ignore"):
            self._theta, self._trial, self._scale = xp.zeros((3, keys, terms))
            self._theta[:] = self._trial[:] = self._clipped(self._here(theta))
            self._rss, self._promised = xp.full((2, keys), np.inf)
            self._damping, self._growth = xp.full(keys, damping), xp.full(keys, 2.0)
            self._factors = xp.zeros((keys, terms, terms))
            self._gram = xp.zeros((keys, 2, self.packing.length))
            self._converged, self._has_factor = xp.zeros((2, keys), bool)
            self._active = self._counts > 0

    def run(self, most_passes: int) -> None:
        for _ in range(most_passes):
            if not self._evaluate():
                return
            with np.errstate(all="ignore"):
                self._propose()

    def refactor(self) -> None:
        """Take the Jacobian at the solution itself. Null spaces and leverages need its digits."""
        converged = self._converged
        self.start(self.theta)
        self._evaluate()
        self._converged = converged

    def project(self, linear: Sequence[int]) -> Array:
        """Solve for the terms in which the curve is linear. Returns the RSS that should follow."""
        self._evaluate()
        with np.errstate(all="ignore"):
            xp, theta = self.xp, self._theta
            keys, rss = xp.flatnonzero(self._active), self._rss.copy()
            if len(keys) and linear:
                held = xp.ones((len(keys), theta.shape[1]), bool)
                held[:, linear] = False
                before, step = theta[keys], self._solve(keys, held, None).coef[:, 0]
                theta[keys] = self._clipped(before + step)
                rss[keys] -= self._gain(keys, theta[keys] - before)
            is_finite = xp.isfinite(theta).all(axis=1) & xp.isfinite(rss)
            return self._on_host(xp.where(is_finite, rss, np.inf))

    def _clipped(self, theta: Array) -> Array:
        return self.xp.minimum(self.xp.maximum(theta, self._lower), self._upper)

    def _evaluate(self) -> bool:
        """Take a pass at the trial, if any key is still active."""
        if not len(keys := self.xp.flatnonzero(self._active)):
            return False
        self.precision.judged(lambda: self._take_pass(keys))
        return True

    def _take_pass(self, keys: Array) -> None:
        self.passes += 1
        sums = self.sweep(self._trial, self._active, self.precision.exact)
        _, packed, _, rounded = sums.gram.grams
        with np.errstate(all="ignore"):
            gram, loss = (packed := self._here(packed))[keys], self._here(sums.totals.get("loss"))
            is_finite = abs(gram[:, 0]).max(axis=1) + loss[keys] < 1e290
            good, quality = self._appraise(keys, gram, is_finite)
            if rounded is not None and good.any() and (rounded := self._here(rounded)).any():
                rows = keys[good]
                held = self._is_pinned[None].repeat(len(rows), axis=0)
                self._solved(Grams(self.packing, packed, self._origin, rounded), rows, held, None)
            self._accept(keys, gram, good, quality)

    def _appraise(self, keys: Array, gram: Array, good: Array) -> tuple[Array, Array]:
        """Whether the trial is enough of a gain, and what share of its promise it gained."""
        xp, before, promised = self.xp, self._rss[keys], self._promised[keys]
        rss, influence = gram[:, 0, self.packing.diagonal[-1]], gram[:, 0, self._diagonal]
        noise = 1e-13 * before + 8 * _ROUNDING * xp.sqrt(before) * self._reach(keys)
        owed = _LEAST_QUALITY * xp.maximum(xp.nan_to_num(promised), 0)
        good &= rss <= before + xp.nan_to_num(noise) - owed
        good &= (influence >= _VANISHED * self._influence(keys)).all(axis=1)
        gained = before - rss
        # Where large residuals bend the surface, undamped steps circle the minimum for ever, too
        # near for the RSS to tell. The trapezoid rule on the gradients has no such cancellation.
        if (is_blurred := xp.isfinite(before) & (promised <= _BLURRED * noise)).any():
            slopes = self._gradient(keys) + self.packing.target_rows(gram[:, 0])[:, 0, :-1]
            by_slopes = (slopes * (self._trial[keys] - self._theta[keys])).sum(axis=1)
            gained = xp.where(is_blurred, by_slopes, gained)
        quality = xp.where(promised > 0, gained / promised, 1.0)
        return good, xp.where(xp.isfinite(before), quality, 0.5)

    def _accept(self, keys: Array, gram: Array, good: Array, quality: Array) -> None:
        xp = self.xp
        rss, influence = gram[:, 0, self.packing.diagonal[-1]], gram[:, 0, self._diagonal]
        self._adapt(keys, good, quality)
        rows = slice(None) if good.all() else xp.flatnonzero(good)
        moved = keys[rows]
        self._theta[moved], self._rss[moved] = self._trial[moved], xp.maximum(rss[rows], 0)
        self._gram[moved] = gram[rows]
        self._scale[moved] = xp.maximum(self._scale[moved], influence[rows])
        self._active[keys] = xp.isfinite(self._rss[keys]) & (self._damping[keys] < _MOST_DAMPING)

    def _adapt(self, keys: Array, good: Array, quality: Array) -> None:
        """Nielsen's rule, but quicker to let go where the linear model proves very good."""
        xp, growth = self.xp, self._growth[keys]
        centred = 2 * xp.clip(xp.nan_to_num(quality), 0, 1) - 1
        relief = xp.where(centred > 0.9, 0.03, xp.maximum(1 / 3, 1 - centred * centred**2))
        damping = self._damping[keys] * xp.where(good, relief, growth)
        self._damping[keys] = xp.maximum(damping, _LEAST_DAMPING)
        self._growth[keys] = xp.where(good, 2.0, 2 * growth)

    def _propose(self) -> None:
        keys = self.xp.flatnonzero(self._active)
        if not len(keys):
            return
        theta, damping = self._theta[keys], self._damping[keys][:, None] * self._scale[keys]
        step = self._solve(keys, self._held(keys), damping).coef[:, 0]
        trial = self._trial[keys] = self._clipped(theta + step)
        promised = self._promised[keys] = self._gain(keys, trial - theta)
        # A damped step is shorter than the true one, so only a short one calls for a closer look.
        close = keys[self._is_short(keys, step, promised)]
        if len(close):
            self._finish(close)

    def _finish(self, keys: Array) -> None:
        solution = self._solve(keys, self._held(keys), None)
        step = solution.coef[:, 0]
        done = self._is_short(keys, step, solution.explained[:, 0])
        keys, step, inverse_cholesky = keys[done], step[done], solution.inverse_cholesky[done]
        is_kept = inverse_cholesky.diagonal(axis1=1, axis2=2) != 0
        self._factors[keys], self._has_factor[keys] = (
            inverse_cholesky,
            (is_kept | self._is_pinned)[:, 1:].all(axis=1),
        )
        self._theta[keys] = self._clipped(self._theta[keys] + step)
        self._converged[keys], self._active[keys] = True, False

    def _influence(self, keys: Array) -> Array:
        """The squared length of each column of the Jacobian."""
        return self._gram[keys[:, None], 0, self._diagonal]

    def _reach(self, keys: Array) -> Array:
        """The length of what is rounded in the residuals: the target, or parts that cancel."""
        parts = abs(self._theta[keys]) * self.xp.sqrt(abs(self._influence(keys)))
        return self.xp.maximum(self.xp.sqrt(self._squares[keys]), parts[:, 1:].max(axis=1))

    def _is_short(self, keys: Array, step: Array, gain: Array) -> Array:
        """Whether a step is tiny beside each parameter or its error, or is lost in rounding."""
        variance = self._rss[keys] / self._counts[keys]
        size = abs(self._theta[keys]) + self.xp.sqrt(variance[:, None] / self._influence(keys))
        is_tiny = ~(abs(step) > _RELATIVE_STEP * size)[:, 1:].any(axis=1)
        return is_tiny | (gain <= (4 * _ROUNDING * self._reach(keys)) ** 2 + 1e-17 * variance)

    def _gradient(self, keys: Array) -> Array:
        return self.packing.target_rows(self._gram[:, 0])[keys, 0, :-1]

    def _held(self, keys: Array, at_bounds: bool = True) -> Array | None:
        """The pinned parameters, and those that press against a bound. None with no bounds."""
        if not self._is_bounded:
            return None
        theta, gradient = self._theta[keys], self._gradient(keys)
        is_low, is_high = theta <= self._lower, theta >= self._upper
        presses = (is_low & (gradient < 0)) | (is_high & (gradient > 0))
        return (presses & at_bounds) | self._is_pinned

    def _gain(self, keys: Array, step: Array) -> Array:
        """The fall in RSS that the linear model promises."""
        xx = self._gram[keys, 0][:, self._here(self.packing.square)]
        return ((2 * self._gradient(keys) - np.einsum("kij,kj->ki", xx, step)) * step).sum(axis=1)

    def _solve(self, keys: Array, held: Array | None, damping: Array | None) -> Solution:
        """From the last accepted sums, which have been judged."""
        return self._solved(
            Grams(self.packing, self._gram, self._origin, None), keys, held, damping
        )

    def _solved(
        self, grams: Grams, keys: Array, held: Array | None, damping: Array | None
    ) -> Solution:
        solved = self._solver.solve(System(grams, False, keys, damping, held), self._tolerances)
        return judged(solved, self._solver, self._here)
