"""Levenberg-Marquardt with scaling and bounds, for all groups at once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .. import backends
from ..backends import Backend, Grams, System, bookkeeping
from ..backends.downloads import together
from ..backends.packing import packing
from ..backends.solved import IMPRECISE, Solved
from ..columns import Array
from ..statistics.cross_products import CrossProducts
from .directions import Directions
from .least_squares import Solution, judged
from .precision import Imprecise, Precision, tolerances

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
_ALL = slice(None)


class _Points(NamedTuple):
    """Where some keys stand. The key is the last axis, so that array steps run along it."""

    counts: Array
    length: Array
    """Of the target, about zero."""
    theta: Array
    """By term, as are the next four. Term 0 is not used."""
    trial: Array
    gradient: Array
    influence: Array
    """The squared length of each column of the Jacobian."""
    scale: Array
    """The greatest influence so far."""
    rss: Array
    reach: Array
    """The length of what is rounded in the residuals: the target, or parts that cancel."""
    promised: Array
    """The fall in RSS that the linear model promises for the trial."""
    damping: Array
    growth: Array
    active: Array
    converged: Array


class Marquardt:
    """Its arrays go by key. For many keys they are on the backend, and otherwise on the host.

    A pass works on all the keys in hand with masks, and so needs only one wait. Finished keys are
    set down once they are a quarter of those in hand. `squares` are the target's, about zero.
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
        self.sweep, self.bounds, self.precision, self._backend = sweep, bounds, precision, backend
        self.packing = shape = packing(len(bounds[0]), 1)
        self.xp, self.here = bookkeeping(len(counts) * shape.width, backend)
        self._solver = backend if self.xp is backend.xp else backends.host()
        self._is_on_host = self._solver.shares_host_memory
        """If not, to pick out some keys would be a wait."""
        self.on_host, self.has_full_rank = backend.to_host, False
        self.passes, self.counts, self._squares = 0, self.here(counts), self.here(squares)
        self._is_bounded = bool(np.isfinite(bounds).any())
        self._lower, self._upper = (self.here(bound[:, None].copy()) for bound in bounds)
        self._edges = self.here(np.r_[shape.diagonal, shape.starts[-1] : shape.diagonal[-1]])
        self._origin = self.xp.zeros((len(counts), shape.width))
        self._tolerances = tolerances(np.full(shape.terms, _ROUNDING))

    @property
    def theta(self) -> Array:
        return self._all.theta.T

    @property
    def rss(self) -> Array:
        return self._all.rss

    @property
    def converged(self) -> Array:
        return self._all.converged

    def factors(self) -> tuple[Array, Directions | None]:
        """The inverse Cholesky factors, and the Jacobians' null spaces, at the last points."""

        def attempt() -> Solution:
            if self._is_rounded and self.precision.exact:
                self.refactor()
            grams, rounded = self._all_grams, None
            if self._is_rounded:
                rounded = grams[:, 0].take(self._edges[: self.packing.width], axis=1)
            pinned = (self._lower == self._upper).T.repeat(len(grams), axis=0)
            return judged(self._solve(grams, pinned, rounded=rounded), self._solver, self.here)

        solution = self.precision.judged(attempt)
        self.has_full_rank = not solution.null
        if null := solution.null:
            is_fitted = np.isfinite(self.on_host(self.rss))[null.keys]
            null = null.chosen(is_fitted & np.less(*self.bounds)[null.terms])
        return solution.inverse_cholesky, null

    def start(self, theta: Array, damping: float = FIRST_DAMPING) -> None:
        """`theta` has a row for each key, or one for all."""
        xp, keys, terms = self.xp, len(self.counts), theta.shape[1]
        by_term = xp.zeros((5, terms, keys))
        by_term[:2] = self._clipped(self.here(theta).T)
        by_key = [xp.full(keys, value) for value in (np.inf, 0.0, 0.0, damping, 2.0)]
        flags = (self.counts > 0, xp.zeros(keys, bool))
        self._all = _Points._make([self.counts, xp.sqrt(self._squares), *by_term, *by_key, *flags])
        self._all_grams = xp.zeros((keys, 2, self.packing.length))
        self._coef, self._active = xp.empty((keys, terms)), xp.zeros(keys, bool)
        self._keys: Array | None = None
        """Those in hand, unless that is all of them."""
        self._points, self._grams, self._remaining = self._all, self._all_grams, keys
        self._is_rounded = False

    def run(self, most_passes: int) -> None:
        for _ in range(most_passes):
            if not self._remaining:
                break
            if 4 * self._remaining <= 3 * len(self._grams):
                self._set_down_finished()
            self.precision.judged(lambda: self._take_pass(proposes=True))
        self._store()

    def refactor(self) -> None:
        """Take the Jacobian at the solution itself. Null spaces and leverages need its digits."""
        converged = self.converged
        self._stay_at(self.theta)
        self._all = self._all._replace(converged=converged)

    def project(self, theta: Array, linear: Sequence[int]) -> tuple[Array, Array]:
        """Solve for the terms in which the curve is linear. On the host: theta, and its RSS."""
        self._stay_at(theta)
        xp, points, rss = self.xp, self._all, self.rss
        held = xp.ones(self._coef.shape, bool)
        held[:, linear] = False
        with np.errstate(all="ignore"):
            theta = self._clipped(points.theta + self._solve(self._grams, held).coef[:, 0].T)
            rss = rss - self._gain(points, self._grams, theta - points.theta)
            rss = xp.where(xp.isfinite(theta).all(axis=0) & xp.isfinite(rss), rss, np.inf)
        return self.on_host(theta).T, self.on_host(rss)

    def _stay_at(self, theta: Array) -> None:
        self.start(theta)
        self._take_pass(proposes=False)
        self._store()

    def _store(self) -> None:
        if self._keys is None:
            self._all, self._all_grams = self._points, self._grams
            return
        for whole, part in zip(self._all[2:], self._points[2:], strict=True):
            whole[..., self._keys] = part
        self._all_grams[self._keys] = self._grams

    def _set_down_finished(self) -> None:
        self._store()
        self._active[...] = False
        kept = self.xp.flatnonzero(self._points.active)
        self._keys = kept if self._keys is None else self._keys.take(kept)
        self._points = _Points(*(values.take(kept, axis=-1) for values in self._points))
        self._grams = self._grams.take(kept, axis=0)

    def _take_pass(self, proposes: bool) -> None:
        """Nothing is kept if the sums prove too imprecise for the step."""
        xp, (grams, loss, rounded), remaining = self.xp, self._sums_at_trial(), 0
        with np.errstate(all="ignore"):
            points, good = self._accept(self._points, grams, loss)
            if self._is_on_host:
                grams[~good] = self._grams[~good]
            else:
                grams = xp.where(good[:, None, None], grams, self._grams)
            if proposes:
                rounded = None if rounded is None else xp.where(good[:, None], rounded, 0.0)
                points, is_imprecise = self._propose(points, grams, rounded)
                # One number tells both, in one download.
                remaining = int(xp.where(is_imprecise, -1, xp.count_nonzero(points.active)))
        if remaining < 0:
            raise Imprecise
        self._points, self._grams, self._remaining = points, grams, remaining
        self._is_rounded |= rounded is not None

    def _sums_at_trial(self) -> tuple[Array, Array, Array | None]:
        """For the keys in hand: the Grams, the loss, and any float64 squares."""
        keys, points = _ALL if self._keys is None else self._keys, self._points
        self._coef[keys], self._active[keys] = points.trial.T, points.active
        self.passes += 1
        sums = self.sweep(self._coef, self._active, self.precision.exact)
        _, packed, _, rounded = sums.gram.grams
        found = [packed, sums.total("loss", self._backend), *([] if rounded is None else [rounded])]
        packed, loss, *rest = together(found, self._backend) if self._is_on_host else found
        return packed[keys], loss[keys], rest[0][keys] if rest else None

    def _accept(self, old: _Points, grams: Array, loss: Array) -> tuple[_Points, Array]:
        """Move the keys whose trial is enough of a gain. Also returns which those are."""
        xp, terms = self.xp, self.packing.terms
        edges = grams.reshape(len(grams), -1).take(self._edges, axis=1).T.copy()
        influence, rss, gradient = edges[:terms], edges[terms], edges[terms + 1 :]
        noise = 1e-13 * old.rss + 8 * _ROUNDING * xp.sqrt(old.rss) * old.reach
        is_worse = rss > old.rss + noise - _LEAST_QUALITY * xp.fmax(old.promised, 0.0)
        is_sound = ((influence >= _VANISHED * old.influence) & (influence < 1e290)).all(axis=0)
        good = old.active & is_sound & (rss + loss < 1e290) & ~is_worse
        # Where large residuals bend the surface, undamped steps circle the minimum for ever, too
        # near for the RSS to tell. The trapezoid rule on the gradients has no such cancellation.
        by_slopes = ((old.gradient + gradient) * (old.trial - old.theta)).sum(axis=0)
        gained = xp.where(old.promised <= _BLURRED * noise, by_slopes, old.rss - rss)
        quality = xp.where(old.promised > 0, gained / old.promised, 1.0)
        damping = self._adapted(old, good, xp.where(old.rss < np.inf, quality, 0.5))
        theta, rss = (
            xp.where(good, old.trial, old.theta),
            xp.where(good, xp.fmax(rss, 0.0), old.rss),
        )
        influence = xp.where(good, influence, old.influence)
        return old._replace(
            theta=theta,
            gradient=xp.where(good, gradient, old.gradient),
            influence=influence,
            scale=xp.maximum(old.scale, influence),
            rss=rss,
            reach=xp.maximum(old.length, (abs(theta[1:]) * xp.sqrt(influence[1:])).max(axis=0)),
            damping=damping,
            growth=xp.where(good, 2.0, 2 * old.growth),
            active=old.active & (rss < np.inf) & (damping < _MOST_DAMPING),
        ), good

    def _adapted(self, old: _Points, good: Array, quality: Array) -> Array:
        """The damping by Nielsen's rule, but quicker to let go where the model proves very good."""
        xp = self.xp
        centred = 2 * xp.fmax(quality, 0.0) - 1
        relief = xp.where(centred > 0.9, 0.03, xp.maximum(1 / 3, 1 - centred * centred**2))
        damping = xp.maximum(old.damping * xp.where(good, relief, old.growth), _LEAST_DAMPING)
        return xp.where(old.active, damping, old.damping)

    def _propose(self, points: _Points, grams: Array, rounded: Array) -> tuple[_Points, Array]:
        """The next trials, or the last steps; and whether the sums are too imprecise for them."""
        xp, held, ridge = self.xp, self._held(points), points.damping * points.scale
        damped = self._solve(grams, held, ridge.T, rounded)
        step = xp.ascontiguousarray(damped.coef[:, 0].T)
        trial = self._clipped(points.theta + step)
        if self._is_bounded:
            promised = self._gain(points, grams, trial - points.theta)
        else:  # The step solves the damped equations.
            promised = ((points.gradient + ridge * step) * step).sum(axis=0)
        points = self._finish(points._replace(trial=trial, promised=promised), grams, held, step)
        return points, damped.verdicts[IMPRECISE] > 0

    def _finish(self, points: _Points, grams: Array, held: Array | None, step: Array) -> _Points:
        """Keys end with a step that is tiny beside each parameter or its error, or is useless."""
        xp, variance = self.xp, points.rss / points.counts
        tiny = _RELATIVE_STEP * (abs(points.theta[1:]) + xp.sqrt(variance / points.influence[1:]))
        lost = (4 * _ROUNDING * points.reach) ** 2 + 1e-17 * variance

        def is_short(keys: Array, step: Array, gain: Array) -> Array:
            return ~(abs(step[1:]) > tiny[:, keys]).any(axis=0) | (gain <= lost[keys])

        # A damped step is shorter than the true one, so only a short one calls for a closer look.
        done = points.active & is_short(_ALL, step, points.promised)
        keys = done.nonzero()[0] if self._is_on_host else _ALL
        if not len(grams := grams[keys]):
            return points
        full, theta = self._solve(grams, None if held is None else held[keys]), points.theta.copy()
        step = xp.ascontiguousarray(full.coef[:, 0].T)
        done[keys] &= is_short(keys, step, full.explained[:, 0])
        theta[:, keys] = xp.where(done[keys], self._clipped(theta[:, keys] + step), theta[:, keys])
        flags = {"active": points.active & ~done, "converged": points.converged | done}
        return points._replace(theta=theta, **flags)

    def _clipped(self, theta: Array) -> Array:
        xp = self.xp
        return (
            xp.minimum(xp.maximum(theta, self._lower), self._upper) if self._is_bounded else theta
        )

    def _held(self, points: _Points) -> Array | None:
        """The pinned parameters, and those that press against a bound, by key and term."""
        if not self._is_bounded:
            return None
        is_low, is_high = points.theta <= self._lower, points.theta >= self._upper
        presses = (is_low & (points.gradient < 0)) | (is_high & (points.gradient > 0))
        return (presses | (self._lower == self._upper)).T

    def _gain(self, points: _Points, grams: Array, step: Array) -> Array:
        """The fall in RSS that the linear model promises for any step."""
        xx = grams[:, 0].T[self.here(self.packing.square)]
        return ((2 * points.gradient - (xx * step).sum(axis=1)) * step).sum(axis=0)

    def _solve(
        self, grams: Array, held: Array | None, ridge: Array = None, rounded: Array = None
    ) -> Solved:
        system = Grams(self.packing, grams, self._origin[: len(grams)], rounded)
        return self._solver.solve(System(system, False, None, ridge, held), self._tolerances)
