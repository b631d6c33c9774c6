"""Arithmetic on each row, as data: expressions, and the flat programs that kernels interpret.

Families and curves are written once, as expressions. No formula needs compiling on any backend.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import NamedTuple


@dataclass(frozen=True)
class Expr:
    """`op` is a leaf (constant, input, parameter or eta), or the name of a NumPy or SciPy function.

    Comparisons give 0 or 1. `==` compares the expressions themselves: for values there is `equal`.
    """

    op: str
    args: tuple["Expr", ...] = ()
    value: float = 0

    def _binary(self, op: str, other: "Operand") -> "Expr":
        return apply(op, self, other)

    def _reflected(self, op: str, other: "Operand") -> "Expr":
        return apply(op, other, self)

    __add__, __radd__ = partialmethod(_binary, "add"), partialmethod(_reflected, "add")
    __sub__, __rsub__ = partialmethod(_binary, "subtract"), partialmethod(_reflected, "subtract")
    __mul__, __rmul__ = partialmethod(_binary, "multiply"), partialmethod(_reflected, "multiply")
    __truediv__ = partialmethod(_binary, "divide")
    __rtruediv__ = partialmethod(_reflected, "divide")
    __lt__, __gt__ = partialmethod(_binary, "less"), partialmethod(_reflected, "less")
    __le__, __ge__ = partialmethod(_binary, "less_equal"), partialmethod(_reflected, "less_equal")

    def __neg__(self) -> "Expr":
        return apply("negative", self)

    def __abs__(self) -> "Expr":
        return apply("abs", self)


Operand = Expr | float
ETA, ONE = Expr("eta"), Expr("constant", value=1.0)


def constant(value: Operand) -> Expr:
    return value if isinstance(value, Expr) else Expr("constant", value=float(value))


def input_(number: int) -> Expr:
    return Expr("input", value=number)


def parameter(number: int) -> Expr:
    """coef[key, number]."""
    return Expr("parameter", value=number)


def apply(op: str, *operands: Operand) -> Expr:
    args = tuple(map(constant, operands))
    if op in ("multiply", "divide") and args[1] == ONE:
        return args[0]
    return args[1] if op == "multiply" and args[0] == ONE else Expr(op, args)


def _function(op: str) -> Callable[..., Expr]:
    return lambda *operands: apply(op, *operands)


exp, expm1, log, log1p, sqrt = map(_function, ("exp", "expm1", "log", "log1p", "sqrt"))
erfcx, gammaln, equal, where = map(_function, ("erfcx", "gammaln", "equal", "where"))
maximum, minimum, copysign = map(_function, ("maximum", "minimum", "copysign"))


class Step(NamedTuple):
    op: str
    args: tuple[int, ...]
    """Earlier steps."""
    value: float


class Program:
    """Computes each distinct part of its outputs once."""

    def __init__(self, outputs: Sequence[Operand]) -> None:
        numbers: dict[Step, int] = {}
        seen: dict[int, int] = {}

        def number_of(expr: Expr) -> int:
            if id(expr) not in seen:
                step = Step(expr.op, tuple(map(number_of, expr.args)), expr.value)
                seen[id(expr)] = numbers.setdefault(step, len(numbers))
            return seen[id(expr)]

        expressions = list(map(constant, outputs))
        self.outputs = list(map(number_of, expressions))
        self.steps = list(numbers)
