"""Levenberg-Marquardt with scaling and bounds, for all groups at once."""

from collections.abc import Callable, Sequence

import numpy as np

from .. import backends
from ..backends import Backend, Grams, Operands, System, bookkeeping
from ..backends.fetching import together
from ..backends.packing import packing
from ..backends.program import Program
from ..backends.solved import IMPRECISE, Solved
from ..columns import Array, Numbers
from ..statistics.cross_products import CrossProducts
from .damping import ROUNDING, Points, rows_for, rules
from .directions import Directions
from .least_squares import Solution, judged
from .precision import Imprecise, Precision, tolerances

# For parameters by key, the keys that are active, and whether to be exact: the Gram, about zero,
# of the Jacobian and the residual.
Sweep = Callable[[Array, Array, bool], CrossProducts]

FIRST_DAMPING = 1e-3
_ALL = slice(None)


class Marquardt:
    """Its arrays go by key. For many keys they are on the backend, and otherwise on the host.

    A pass works on all the keys in hand with masks, and so needs only one wait, unless undamped
    steps may have ended the last of them. Finished keys are set down once they are a quarter of
    those in hand. `squares` are the target's, about zero.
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
        self._rules = rules(tuple(zip(*(bound.tolist() for bound in bounds), strict=True)))
        self._status = self.xp.zeros(len(counts), np.uint8)
        self.on_host, self.has_full_rank = backend.to_host, False
        self.passes, self.counts, self._squares = 0, self.here(counts), self.here(squares)
        self._is_bounded = bool(np.isfinite(bounds).any())
        self._lower, self._upper = (self.here(bound[:, None].copy()) for bound in bounds)
        self._edges = self.here(np.r_[shape.diagonal, shape.starts[-1] : shape.diagonal[-1]])
        self._origin = self.xp.zeros((len(counts), shape.width))
        self._tolerances = tolerances(np.full(shape.terms, ROUNDING))

    @property
    def theta(self) -> Array:
        return Points.of(self._all).theta.T

    @property
    def rss(self) -> Array:
        return Points.of(self._all).rss

    @property
    def converged(self) -> Array:
        return Points.of(self._all).converged > 0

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
        self._all = xp.zeros((rows_for(terms), keys))
        points, theta = Points.of(self._all), self._clipped(self.here(theta).T)
        points.theta[...], points.trial[...] = theta, theta
        points.counts[...], points.length[...] = self.counts, xp.sqrt(self._squares)
        points.rss[...], points.damping[...], points.growth[...] = np.inf, damping, 2.0
        points.active[...] = self.counts > 0
        self._all_grams = xp.zeros((keys, 2, self.packing.length))
        self._coef, self._active = xp.empty((keys, terms)), xp.zeros(keys, bool)
        self._keys: Array | None = None
        """Those in hand, unless that is all of them."""
        self._table, self._grams, self._remaining = self._all, self._all_grams, keys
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
        Points.of(self._all).converged[...] = converged

    def project(self, theta: Array, linear: Sequence[int]) -> tuple[Array, Array]:
        """Solve for the terms in which the curve is linear. On the host: theta, and its RSS."""
        self._stay_at(theta)
        xp, points, rss = self.xp, Points.of(self._all), self.rss
        held = xp.ones(self._coef.shape, bool)
        held[:, linear] = False
        with np.errstate(all="ignore"):
            theta = self._clipped(points.theta + self._solve(self._grams, held).coef[:, 0].T)
            step = theta - points.theta
            # Where the terms are nearly collinear, rounding could pass for a gain.
            reach = (abs(step) * xp.sqrt(points.influence)).sum(axis=0)
            rss = rss - self._gain(points, self._grams, step) + 8 * ROUNDING * reach * reach
            rss = xp.where(xp.isfinite(theta).all(axis=0) & xp.isfinite(rss), rss, np.inf)
        return self.on_host(theta).T, self.on_host(rss)

    def _stay_at(self, theta: Array) -> None:
        self.start(theta)
        self._take_pass(proposes=False)
        self._store()

    def _store(self) -> None:
        if self._keys is None:
            self._all, self._all_grams = self._table, self._grams
        else:
            self._all[:, self._keys], self._all_grams[self._keys] = self._table, self._grams

    def _set_down_finished(self) -> None:
        self._store()
        self._active[...] = False
        kept = self.xp.flatnonzero(Points.of(self._table).active)
        self._keys = kept if self._keys is None else self._keys.take(kept)
        self._table, self._grams = self._table.take(kept, axis=1), self._grams.take(kept, axis=0)

    def _take_pass(self, proposes: bool) -> None:
        """Nothing is kept if the sums prove too imprecise for the step."""
        xp, (grams, loss, rounded), remaining = self.xp, self._sums_at_trial(), 0
        edges = grams.reshape(len(grams), -1).take(self._edges, axis=1)
        table, found = self._apply(self._rules.accept, self._table, loss, edges)
        good, ridge = found[0] > 0, found[1:].T
        if self._is_on_host:
            grams[~good] = self._grams[~good]
        else:  # To pick out some keys would be a wait.
            grams = xp.where(good[:, None, None], grams, self._grams)
        if proposes:
            rounded = None if rounded is None else xp.where(good[:, None], rounded, 0.0)
            table, remaining = self._propose(table, grams, ridge, rounded)
        self._table, self._grams, self._remaining = table, grams, remaining
        self._is_rounded |= rounded is not None

    def _sums_at_trial(self) -> tuple[Array, Array, Array | None]:
        """For the keys in hand: the Grams, the loss, and any float64 squares."""
        keys, points = _ALL if self._keys is None else self._keys, Points.of(self._table)
        self._coef[keys], self._active[keys] = points.trial.T, points.active > 0
        self.passes += 1
        sums = self.sweep(self._coef, self._active, self.precision.exact)
        _, packed, _, rounded = sums.gram.grams
        found = [packed, sums.total("loss", self._backend), *([] if rounded is None else [rounded])]
        packed, loss, *rest = together(found, self._backend) if self._is_on_host else found
        return packed[keys], loss[keys], rest[0][keys] if rest else None

    def _apply(self, rule: Program, table: Array, *more: Array) -> tuple[Array, Array]:
        """The new table, and the rule's other outputs. The inputs after `table` go by key."""
        inputs = [Numbers(values) for values in (table.T, *more)]
        out = self._solver.evaluate(rule, Operands((), inputs, self._status[: table.shape[1]]))
        return out[: len(table)], out[len(table) :]

    def _propose(
        self, table: Array, grams: Array, ridge: Array, rounded: Array | None
    ) -> tuple[Array, int]:
        """The table with the next trials or the last steps, and at most how many keys go on."""
        held, gains = self._held(table), []
        damped = self._solve(grams, held, ridge, rounded)
        step = damped.coef[:, 0]
        if self._is_bounded:
            with np.errstate(all="ignore"):
                theta = (points := Points.of(table)).theta
                gains.append(self._gain(points, grams, self._clipped(theta + step.T) - theta))
        table, doubtful = self._apply(self._rules.propose, table, step, damped.lengths, *gains)
        active = Points.of(table).active
        found = [damped.verdicts[IMPRECISE], doubtful.sum(), active.sum()]
        is_imprecise, doubts, remaining = together(found, self._solver)
        if is_imprecise:
            raise Imprecise
        if doubts:  # Their count is known, so finding them needs no wait.
            keys = self.xp.searchsorted(doubtful[0].cumsum(), self.xp.arange(int(doubts)) + 0.5)
            full = self._solve(grams[keys], None if held is None else held[keys])
            given = (table[:, keys], full.coef[:, 0], full.explained)
            table[:, keys] = self._apply(self._rules.finish, *given)[0]
            remaining = remaining if remaining > doubts else active.sum()
        return table, int(remaining)

    def _clipped(self, theta: Array) -> Array:
        xp = self.xp
        return (
            xp.minimum(xp.maximum(theta, self._lower), self._upper) if self._is_bounded else theta
        )

    def _held(self, table: Array) -> Array | None:
        """The pinned parameters, and those that press against a bound, by key and term."""
        if not self._is_bounded:
            return None
        points = Points.of(table)
        is_low, is_high = points.theta <= self._lower, points.theta >= self._upper
        presses = (is_low & (points.gradient < 0)) | (is_high & (points.gradient > 0))
        return (presses | (self._lower == self._upper)).T

    def _gain(self, points: Points, grams: Array, step: Array) -> Array:
        """The fall in RSS that the linear model promises for any step."""
        xx = grams[:, 0].T[self.here(self.packing.square)]
        return ((2 * points.gradient - (xx * step).sum(axis=1)) * step).sum(axis=0)

    def _solve(
        self, grams: Array, held: Array | None, ridge: Array = None, rounded: Array = None
    ) -> Solved:
        system = Grams(self.packing, grams, self._origin[: len(grams)], rounded)
        return self._solver.solve(System(system, False, None, ridge, held), self._tolerances)
