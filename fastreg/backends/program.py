"""Arithmetic on each row, as data: expressions, and the flat programs that kernels interpret.

Families and curves are written once, as expressions. No formula needs compiling on any backend.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partialmethod
from typing import NamedTuple

import numpy as np

from fastreg_kernels.operations import FIELD_BITS, FIELDS, OPERATIONS

from ..columns import Array
from ..errors import FormulaError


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
    if op in ("multiply", "divide", "power") and args[1] == ONE:
        return args[0]
    if op == "power" and args[1] == constant(2):
        return Expr("multiply", (args[0], args[0]))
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


class Code(NamedTuple):
    """As `fastreg_kernels.operations` describes it."""

    words: Array
    registers: int
    inputs: int
    has_eta: bool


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

        self.expressions = list(map(constant, outputs))
        self.outputs = list(map(number_of, self.expressions))
        self.steps = list(numbers)

    @cached_property
    def code(self) -> Code:
        """A working register is used again once its value has been read for the last time."""
        held, inputs, constants = self._leaves()
        first_free = count = inputs + 2 + len(constants)
        last_read = {arg: number for number, step in enumerate(self.steps) for arg in step.args}
        last_read.update(dict.fromkeys(self.outputs, len(self.steps)))
        free: list[int] = []
        instructions = []
        for number, (op, args, value) in enumerate(self.steps):
            if number in held:
                continue
            spent = {held[arg] for arg in args if last_read[arg] == number}
            free += sorted(register for register in spent if register >= first_free)
            held[number] = free.pop() if free else count
            count = max(count, held[number] + 1)
            operands = [held[arg] for arg in args] or [int(value)]
            instructions.append(_instruction(op, [held[number], *operands]))
        header = [inputs, len(constants), len(self.outputs), len(instructions)]
        bits = np.array(constants, np.float64).view(np.int64).tolist()
        words = [*header, *bits, *(held[output] for output in self.outputs), *instructions]
        return Code(np.array(words, np.int64), count, inputs, Step("eta", (), 0) in self.steps)

    def _leaves(self) -> tuple[dict[int, int], int, list[float]]:
        """The register of each step that needs no instruction; the count of inputs; constants."""
        inputs = max((int(step.value) + 1 for step in self.steps if step.op == "input"), default=0)
        held: dict[int, int] = {}
        constants: list[float] = []
        for number, (op, _, value) in enumerate(self.steps):
            if op == "input":
                held[number] = 1 + int(value)
            elif op == "eta":
                held[number] = 1 + inputs
            elif op == "constant" and value == 1:
                held[number] = 0
            elif op == "constant":
                held[number] = 2 + inputs + len(constants)
                constants.append(value)
        return held, inputs, constants


def _instruction(op: str, fields: list[int]) -> int:
    if max(fields) >> FIELD_BITS:
        raise FormulaError(f"The model needs over {1 << FIELD_BITS:,} values for each row.")
    word = sum(field << place * FIELD_BITS for place, field in enumerate(fields))
    return word | OPERATIONS.index(op) << FIELDS * FIELD_BITS
