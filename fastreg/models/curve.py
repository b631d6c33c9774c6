"""A model that is any expression in columns and parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import takewhile

import numpy as np

from .. import backends
from ..backends import Operands
from ..backends.program import Expr, Program, apply, constant, equal, input_, parameter, where
from ..columns import Array, Numbers
from ..design.frame import ModelFrame
from ..design.index import Codes
from ..design.plan import column_names
from ..formula.checking import FUNCTIONS, choices, kind_of, literal
from ..formula.derivative import depends_on, derivative
from ..formula.evaluate import MULTIPLIED_POWERS, Evaluator
from ..formula.helpers import HELPERS, definition, operands
from ..formula.nodes import COMPARISONS, Node, number
from ..formula.terms import Term
from ..schema import Field
from .base import Model, Parameters
from .jacobian import Jacobian

_OPERATORS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "%": "mod"}


@dataclass(frozen=True, eq=False)
class Curve(Model):
    """Parameter j is term j + 1, after the constant, which a curve does not use."""

    text: str
    target: Node
    expression: Node
    parameters: list[str]
    fields: dict[str, Field]
    intercept = False

    @property
    def names(self) -> list[str]:
        return self.parameters

    @property
    def targets(self) -> Sequence[Node]:  # type: ignore[override]
        return (self.target,)

    @cached_property
    def inputs(self) -> list[str]:
        return column_names([self.expression])

    @property
    def expressions(self) -> list[Node]:
        return [self.target, self.expression]

    @cached_property
    def slopes(self) -> list[Node]:
        return [derivative(self.expression, name) for name in self.names]

    @cached_property
    def data_terms(self) -> list[Term]:
        """The largest parts that hold columns but no parameter. A good row has them finite."""
        terms: dict[Term, None] = {}
        parameters, pending = frozenset(self.names), [self.expression]
        while pending:
            if depends_on(node := pending.pop(), parameters):
                pending += operands(node) if node.calls(*HELPERS) else node.args
            elif node.names():
                is_number = kind_of(node, self.fields) != "boolean"
                terms[node if is_number else Node("*", (number(1), node)),] = None
        return list(terms)

    def linear(self, frame: ModelFrame, codes: Codes, parameters: Parameters) -> Array:
        values = self._evaluated(self._value, frame, codes, parameters)
        frame.screen(frame.numbers(self.data_terms), values[0])
        return values

    def jacobian(self, frame: ModelFrame, codes: Codes, parameters: Parameters) -> Jacobian:
        columns = list(map(Numbers, self._evaluated(self._slopes, frame, codes, parameters)))
        return Jacobian(frame.backend, frame.count, codes.keys, columns, parameters.origin)

    def step_inputs(self, frame: ModelFrame) -> list[Numbers]:
        """For `step`."""
        weights = [] if frame.weights is None else [Numbers(frame.weights)]
        return [*_inputs(self._steps[0][1], frame), *weights]

    def step(self, is_weighted: bool) -> Program:
        """A Gauss-Newton step, for `linearise`: the loss, the weight, the slopes, the residual."""
        return self._steps[is_weighted][0]

    @cached_property
    def _value(self) -> tuple[Program, list[Node]]:
        compiler = _Compiler(self.names)
        return Program([compiler.expr(self.expression)]), list(compiler.inputs)

    @cached_property
    def _slopes(self) -> tuple[Program, list[Node]]:
        compiler = _Compiler(self.names)
        return Program(compiler.slopes(self.slopes)), list(compiler.inputs)

    @cached_property
    def _steps(self) -> list[tuple[Program, list[Node]]]:
        """Without weights, and with them."""
        compiler = _Compiler(self.names)
        residual = compiler.expr(self.target) - compiler.expr(self.expression)
        columns, inputs = [*compiler.slopes(self.slopes), residual], list(compiler.inputs)
        return [
            (Program([weight * residual * residual, weight, *columns]), inputs)
            for weight in (constant(1), input_(len(inputs)))
        ]

    def _evaluated(
        self, code: tuple[Program, list[Node]], frame: ModelFrame, codes: Codes, found: Parameters
    ) -> Array:
        given = Operands((), _inputs(code[1], frame), frame.status, codes.keys, found.coef[:, 0])
        return frame.backend.evaluate(code[0], given)


def _inputs(nodes: list[Node], frame: ModelFrame) -> list[Numbers]:
    return [Numbers(frame.evaluator.array(node)) for node in nodes]


class _Compiler:
    """Turns a formula's trees into expressions. Parts with no parameter become inputs."""

    def __init__(self, parameters: list[str]) -> None:
        self._parameters, self._names = parameters, frozenset(parameters)
        self.inputs: dict[Node, int] = {}
        self._known: dict[Node, Expr] = {}

    def slopes(self, nodes: list[Node]) -> list[Expr]:
        return [_flat_if_undefined(self.expr(node)) for node in nodes]

    def expr(self, node: Node) -> Expr:
        if node not in self._known:
            self._known[node] = self._data(node) if self._is_data(node) else self._computed(node)
        return self._known[node]

    def _is_data(self, node: Node) -> bool:
        return not depends_on(node, self._names)

    def _data(self, node: Node) -> Expr:
        if node.names():
            return input_(self.inputs.setdefault(node, len(self.inputs)))
        return constant(Evaluator({}, 1, backends.host()).array(node)[0])

    def _computed(self, node: Node) -> Expr:
        op, args = node.op, node.args
        if op == "parameter":
            return parameter(1 + self._parameters.index(str(node.value)))
        if plainer := definition(node):
            return self.expr(plainer)
        if node.calls("ifelse"):
            holds, yes, no = map(self.expr, operands(node))
            return _unless_missing(where(equal(holds, 1), yes, no), holds, holds)
        if op == "^":
            return self._power(*args)
        if op == "in":
            return self.expr(Node("or", tuple(Node("==", (args[0], a)) for a in choices(args[1]))))
        if op == "-" and len(leading := tuple(takewhile(self._is_data, args))) > 1:
            args = (Node("-", leading), *args[len(leading) :])  # Long integers subtract exactly.
        values = list(map(self.expr, args))
        if op in _OPERATORS:
            return reduce(lambda left, right: apply(_OPERATORS[op], left, right), values)
        if op in COMPARISONS:
            return _unless_missing(_compared(op, *values), *values)
        if op == "call":
            return _called(str(node.value), values)
        if op == "and":
            return 1 - reduce(_either, [1 - value for value in values])
        return (
            reduce(_either, values) if op == "or" else 1 - values[0] if op == "not" else -values[0]
        )

    def _power(self, base: Node, exponent: Node) -> Expr:
        whole = literal(exponent)
        if isinstance(whole, int) and whole in MULTIPLIED_POWERS:
            return self._power(base, number(whole // 2)) * self._power(base, number(-(-whole // 2)))
        left, right = self.expr(base), self.expr(exponent)
        if whole == 1:
            return left
        result = apply("power", left, right)
        # pow(NaN, 0) and pow(1, NaN) are 1, which would hide a gap.
        return result if whole else _unless_missing(result, left, right)


def _flat_if_undefined(slope: Expr) -> Expr:
    """Zero times infinity, as in x^b log(x) at 0, arises where the curve is flat."""
    if slope.op == "negative":
        return -_flat_if_undefined(slope.args[0])
    is_part_of_curve = slope.op in ("constant", "input", "exp")
    return slope if is_part_of_curve else where(equal(slope, slope), slope, 0)


def _compared(op: str, left: Expr, right: Expr) -> Expr:
    same = equal(left, right)
    answers = {"<": left < right, "<=": left <= right, ">": left > right, ">=": left >= right}
    return {**answers, "==": same, "!=": 1 - same}[op]


def _called(function: str, values: list[Expr]) -> Expr:
    if function == "is_null":
        return 1 - equal(values[0], values[0])
    if function in ("I", "lower"):
        return values[0]
    results = [apply(FUNCTIONS[function], value) for value in values]
    return results[0] / results[1] if results[1:] else results[0]  # log(x, base)


def _unless_missing(result: Expr, left: Expr, right: Expr) -> Expr:
    return where(equal(left, left) * equal(right, right), result, np.nan)


def _either(left: Expr, right: Expr) -> Expr:
    return where(equal(left, 1) + equal(right, 1), 1, left + right)
