"""The rules by which Levenberg-Marquardt judges and ends its steps, as programs with a row for each
key. A rule is then one kernel, however many keys there are.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import count, islice
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np

from ..backends.program import Expr, Program, equal, input_, maximum, minimum, sqrt, where

ROUNDING = 2.0**-52
_RELATIVE_STEP = 1e-8
_LEAST_DAMPING, _MOST_DAMPING = 1e-40, 1e20
# A step that leaves a parameter this share of its influence has run onto a plateau.
_VANISHED = 1e-6
# One that gains less than this share of its promise has left the region where the model holds.
_LEAST_QUALITY = 0.1
# A gain within this many roundings of the RSS is measured by the gradients instead.
_BLURRED = 1e3
# Damping that changes a last step by less than this share changes the solution only by rounding.
_UNDAMPED = 1e-7
_BY_KEY, _BY_TERM = 9, 5

Bounds = tuple[tuple[float, float], ...]
"""By term."""
Terms = Sequence[Expr]


class Points(NamedTuple):
    """Where some keys stand: the rows of a table with a column for each, or expressions."""

    counts: Any
    length: Any
    """Of the target, about zero."""
    rss: Any
    reach: Any
    """The length of what is rounded in the residuals: the target, or parts that cancel."""
    promised: Any
    """The fall in RSS that the linear model promises for the trial."""
    damping: Any
    growth: Any
    active: Any
    converged: Any
    theta: Any
    """By term, as are the rest. Term 0 is not used."""
    trial: Any
    gradient: Any
    influence: Any
    """The squared length of each column of the Jacobian."""
    scale: Any
    """The greatest influence so far."""

    @classmethod
    def of(cls, table: Any) -> "Points":
        terms = (len(table) - _BY_KEY) // _BY_TERM
        by_term = [table[first : first + terms] for first in range(_BY_KEY, len(table), terms)]
        return cls(*table[:_BY_KEY], *by_term)

    def rows(self) -> list[Any]:
        return [*self[:_BY_KEY], *(row for field in self[_BY_KEY:] for row in field)]


def rows_for(terms: int) -> int:
    return _BY_KEY + _BY_TERM * terms


class Rules(NamedTuple):
    """Each takes a table of points and more inputs, and gives a new table and more outputs."""

    accept: Program
    """From the trial's loss, influence, RSS and gradient: whether it is good, and the ridge."""
    propose: Program
    """From the damped step, its lengths and with bounds its gain: whether to solve undamped."""
    finish: Program
    """From the true step and its gain."""


@lru_cache(maxsize=32)
def rules(bounds: Bounds) -> Rules:
    def program(rule: Callable[[Points, Iterator[Expr], Bounds], list[Expr]]) -> Program:
        inputs = map(input_, count())
        return Program(rule(Points.of([*islice(inputs, rows_for(len(bounds)))]), inputs, bounds))

    return Rules(*map(program, (_accept, _propose, _finish)))


def _accept(old: Points, inputs: Iterator[Expr], bounds: Bounds) -> list[Expr]:
    """Move the keys whose trial is enough of a gain."""
    loss, *influence, rss = islice(inputs, len(bounds) + 2)
    gradient = [*islice(inputs, len(bounds))]
    noise = 1e-13 * old.rss + 8 * ROUNDING * sqrt(old.rss) * old.reach
    is_worse = rss > old.rss + noise - _LEAST_QUALITY * _positive(old.promised)
    pairs = zip(influence, old.influence, strict=True)
    is_sound = _folded(mul, [(now >= _VANISHED * then) * (now < 1e290) for now, then in pairs])
    good = old.active * is_sound * (rss + loss < 1e290) * (1 - is_worse)
    # Where large residuals bend the surface, undamped steps circle the minimum for ever, too
    # near for the RSS to tell. The trapezoid rule on the gradients has no such cancellation.
    ends = zip(old.gradient, gradient, old.theta, old.trial, strict=True)
    by_slopes = _folded(add, [(first + last) * (stop - start) for first, last, start, stop in ends])
    gained = where(old.promised <= _BLURRED * noise, by_slopes, old.rss - rss)
    quality = where(old.promised > 0, gained / old.promised, 1.0)
    damping = _adapted(old, good, where(old.rss < np.inf, quality, 0.5))
    theta, influence = _chosen(good, old.trial, old.theta), _chosen(good, influence, old.influence)
    parts = [abs(value) * sqrt(own) for value, own in zip(theta, influence, strict=True)]
    rss = where(good, _positive(rss), old.rss)
    new = old._replace(
        theta=theta,
        gradient=_chosen(good, gradient, old.gradient),
        influence=influence,
        scale=[*map(maximum, old.scale, influence)],
        rss=rss,
        reach=_folded(maximum, [old.length, *parts[1:]]),
        damping=damping,
        growth=where(good, 2.0, 2 * old.growth),
        active=old.active * (rss < np.inf) * (damping < _MOST_DAMPING),
    )
    return [*new.rows(), good, *_ridge(new)]


def _adapted(old: Points, good: Expr, quality: Expr) -> Expr:
    """The damping by Nielsen's rule, but quicker to let go where the model proves very good."""
    centred = 2 * _positive(quality) - 1
    relief = where(centred > 0.9, 0.03, maximum(1 / 3, 1 - centred * (centred * centred)))
    damping = maximum(old.damping * where(good, relief, old.growth), _LEAST_DAMPING)
    return where(old.active, damping, old.damping)


def _propose(points: Points, inputs: Iterator[Expr], bounds: Bounds) -> list[Expr]:
    """The next trials, or the last steps."""
    step, lengths = ([*islice(inputs, len(bounds))] for _ in range(2))
    ridge = _ridge(points)
    if np.isfinite(bounds).any():
        promised = next(inputs)
    else:  # The step solves the damped equations.
        parts = zip(points.gradient, ridge, step, strict=True)
        promised = _folded(add, [(slope + added * move) * move for slope, added, move in parts])
    points = points._replace(trial=_moved(points, step, bounds), promised=promised)
    # A damped step is shorter than the true one, by at most the ridge's share of the equations.
    shares = [added * length * length for added, length in zip(ridge, lengths, strict=True)]
    is_short, is_true = _is_short(points, step, promised), _folded(add, shares[1:]) < _UNDAMPED
    return [*_ended(points, is_short * is_true, points.trial), is_short * (1 - is_true)]


def _finish(points: Points, inputs: Iterator[Expr], bounds: Bounds) -> list[Expr]:
    *step, gain = islice(inputs, len(bounds) + 1)
    return _ended(points, _is_short(points, step, gain), _moved(points, step, bounds))


def _is_short(points: Points, step: Terms, gain: Expr) -> Expr:
    """Keys end with a step that is tiny beside each parameter or its error, or is useless."""
    variance, rounding = points.rss / points.counts, 4 * ROUNDING * points.reach
    are_long = [
        abs(move) > _RELATIVE_STEP * (abs(value) + sqrt(variance / influence))
        for move, value, influence in zip(step, points.theta, points.influence, strict=True)
    ]
    is_lost = gain <= rounding * rounding + 1e-17 * variance
    return points.active * maximum(equal(_folded(add, are_long[1:]), 0.0), is_lost)  # type: ignore[no-any-return]


def _ended(points: Points, done: Expr, last: Terms) -> list[Expr]:
    flags = {"active": points.active - done, "converged": maximum(points.converged, done)}
    return points._replace(theta=_chosen(done, last, points.theta), **flags).rows()


def _moved(points: Points, step: Terms, bounds: Bounds) -> list[Expr]:
    return [
        minimum(maximum(value + move, own[0]), own[1]) if np.isfinite(own).any() else value + move
        for value, move, own in zip(points.theta, step, bounds, strict=True)
    ]


def _ridge(points: Points) -> list[Expr]:
    return [points.damping * scale for scale in points.scale]


def _chosen(condition: Expr, new: Terms, old: Terms) -> list[Expr]:
    return [where(condition, *pair) for pair in zip(new, old, strict=True)]


def _positive(value: Expr) -> Expr:
    """With 0 for NaN."""
    return where(value > 0, value, 0.0)


def _folded(join: Callable[[Expr, Expr], Expr], parts: Terms) -> Expr:
    """By halves, since a chain of many terms would nest too deeply for Python."""
    half = len(parts) // 2
    return join(_folded(join, parts[:half]), _folded(join, parts[half:])) if half else parts[0]
