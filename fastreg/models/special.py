"""Differences of the gamma function's logarithm and its derivatives, as expressions.

Each is moved up by its recurrence to where Stirling's series holds. The parts that cancel when
theta is large are subtracted by hand.
"""

from collections.abc import Sequence

from ..backends.program import ONE, Expr, constant, log, log1p

_SHIFT = 7
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


def _series(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The sum of coefficients[k] / x^(2k)."""
    total, square = constant(coefficients[-1]), (1 / x) * (1 / x)
    for coefficient in coefficients[-2::-1]:
        total = total * square + coefficient
    return total


def log_rising(theta: Expr, y: Expr) -> Expr:
    """log Gamma(theta + y) - log Gamma(theta) - y log theta."""
    terms = [b / ((2 * k + 2) * (2 * k + 1)) for k, b in enumerate(_BERNOULLI)]
    low, high, skipped = theta + _SHIFT, theta + _SHIFT + y, ONE
    for k in range(_SHIFT):
        skipped *= 1 + y / (theta + k)
    leading = (high - 0.5) * log1p(y / low) + y * (log1p(_SHIFT / theta) - 1)
    return leading + (_series(high, terms) / high - _series(low, terms) / low) - log(skipped)


def digamma_gaps(theta: Expr, y: Expr) -> tuple[Expr, Expr]:
    """How much the digamma and the trigamma function change from theta to theta + y."""
    low, high = theta + _SHIFT, theta + _SHIFT + y
    first, second = log1p(y / low), -(y / (low * high))
    for k in range(_SHIFT + 1):
        share = 0.5 if k == _SHIFT else 1.0  # The series' first term is half of one more step.
        inverse = 1 / ((theta + k) * (theta + k + y))
        step = y * inverse * share
        first, second = first + step, second - step * inverse * (theta + k + (theta + k + y))
    terms = [b / (2 * k + 2) for k, b in enumerate(_BERNOULLI)]
    tails = [
        (_series(x, terms) / (x * x), _series(x, _BERNOULLI) / (x * x * x)) for x in (low, high)
    ]
    return first + (tails[0][0] - tails[1][0]), second + (tails[1][1] - tails[0][1])
