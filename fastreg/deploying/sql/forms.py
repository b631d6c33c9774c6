"""The functions that some database lacks, in terms of those that all have."""

import math
from collections.abc import Callable

import pyarrow as pa

from ...backends.program import Expr, apply, equal, exp, log, where
from ..expressions import Column, total

_STEP, _NODES = 0.5, 12


def _log1p(x: Expr) -> Expr:
    return where(abs(x) < 1e-3, 2 * apply("arctanh", apply("ratio", x, 2 + x)), log(1 + x))


def _expm1(x: Expr) -> Expr:
    return where(abs(x) < 1e-3, apply("tanh", x / 2) * (exp(x) + 1), exp(x) - 1)


def _mod(a: Expr, b: Expr) -> Expr:
    """With the sign of the divisor. PostgreSQL has no MOD for floats, so whole ones avoid it."""
    is_whole = pa.types.is_integer(b.field.type) if isinstance(b, Column) else b.value % 1 == 0
    divisor = b if b.op == "constant" and b.value else where(equal(b, 0), math.nan, b)
    if is_whole and not b.args:
        return a - b * apply("floor", apply("ratio", a, divisor))
    rest = apply("fmod", a, divisor)
    return rest + where(rest * apply("sign", b) < 0, b, 0)


FORMS: dict[str, Callable[..., Expr]] = {
    "log1p": _log1p,
    "expm1": _expm1,
    "mod": _mod,
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "cbrt": lambda x: apply("sign", x) * apply("power", abs(x), 1 / 3),
    "maximum": lambda a, b: where(a < b, b, a),
    "minimum": lambda a, b: where(a < b, a, b),
}
ROUNDED = ("log2", "log10", "cbrt")
"""Those that are whole at some values, where their forms may be a few bits out."""


def _normal(eta: Expr) -> Expr:
    """The midpoint rule for erfc's integral, with the term for its pole.

    The error is about exp(-(pi / step)^2), which is 1e-17.
    """
    nodes = [(k + 0.5) * _STEP for k in range(_NODES)]
    square = Expr("square", (eta,))
    parts = total([apply("ratio", math.exp(-t * t), square + 2 * t * t) for t in nodes])
    pole = _logistic(2**0.5 * math.pi / _STEP * eta)
    return pole - 2**0.5 * _STEP / math.pi * eta * apply("bare exp", square / -2) * parts


def _logistic(eta: Expr) -> Expr:
    return apply("ratio", 1, 1 + apply("bare exp", -eta))


def _extreme(eta: Expr) -> Expr:
    """1 - exp(-u), with all its digits where u is small."""
    half = apply("tanh", apply("bare exp", eta) / 2)
    return apply("ratio", 2 * half, 1 + half)


# SQL cannot name a value, so the linear predictor is written out each time that a link reads it.
LINKS: dict[str, Callable[[Expr], Expr]] = {
    "log": lambda eta: apply("bare exp", eta),
    "logit": _logistic,
    "cloglog": _extreme,
    "probit": _normal,
}
