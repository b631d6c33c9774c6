"""Exact derivatives of expressions by their parameters or columns."""

import math
from collections.abc import Callable

from .checking import FUNCTIONS, literal
from .helpers import definition, operands
from .nodes import Node, call, number
from .splines import slope_of

ZERO, ONE = number(0), number(1)


def depends_on(node: Node, parameters: frozenset[str]) -> bool:
    return any(part.op == "parameter" and part.value in parameters for part in node.walk())


def _sum(terms: list[Node]) -> Node:
    terms = [term for term in terms if term != ZERO]
    return Node("+", tuple(terms)) if len(terms) > 1 else terms[0] if terms else ZERO


def _negated(node: Node) -> Node:
    return (
        ZERO if node == ZERO else node.args[0] if node.op == "negate" else Node("negate", (node,))
    )


def _times(left: Node, right: Node) -> Node:
    if ZERO in (left, right):
        return ZERO
    return right if left == ONE else left if right == ONE else Node("*", (left, right))


def _over(top: Node, bottom: Node) -> Node:
    return ZERO if top == ZERO else Node("/", (top, bottom))


def _square(node: Node) -> Node:
    return Node("^", (node, number(2)))


def _one_less(node: Node) -> Node:
    return Node("-", (ONE, node))


# For f(u): its slope, given u and f(u).
_SLOPES: dict[str, Callable[[Node, Node], Node]] = {
    "exp": lambda u, f: f,
    "expm1": lambda u, f: call("exp", u),
    "log": lambda u, f: _over(ONE, u),
    "log2": lambda u, f: _over(number(1 / math.log(2)), u),
    "log10": lambda u, f: _over(number(1 / math.log(10)), u),
    "log1p": lambda u, f: _over(ONE, _sum([ONE, u])),
    "sqrt": lambda u, f: _over(number(0.5), f),
    "cbrt": lambda u, f: _over(number(1 / 3), _square(f)),
    "sin": lambda u, f: call("cos", u),
    "cos": lambda u, f: _negated(call("sin", u)),
    "tan": lambda u, f: _sum([ONE, _square(f)]),
    "sinh": lambda u, f: call("cosh", u),
    "cosh": lambda u, f: call("sinh", u),
    "tanh": lambda u, f: _over(ONE, _square(call("cosh", u))),
    "arcsin": lambda u, f: _over(ONE, call("sqrt", _one_less(_square(u)))),
    "arccos": lambda u, f: _over(number(-1), call("sqrt", _one_less(_square(u)))),
    "arctan": lambda u, f: _over(ONE, _sum([ONE, _square(u)])),
    "arcsinh": lambda u, f: _over(ONE, call("sqrt", _sum([ONE, _square(u)]))),
    "abs": lambda u, f: call("sign", u),
}


def derivative(node: Node, parameter: str | Node) -> Node:
    """By a parameter's name, or by a column's node.

    It reuses the nodes of the expression, so that an evaluator computes them only once.
    """
    parameter = Node("parameter", value=parameter) if isinstance(parameter, str) else parameter
    if node == parameter:
        return ONE
    if parameter not in node.walk():
        return ZERO
    if node.op == "basis":
        return _times(slope_of(node), derivative(operands(node.args[0])[0], parameter))
    if plainer := definition(node):
        return derivative(plainer, parameter)
    if node.calls("ifelse"):
        condition, *branches = operands(node)
        yes, no = (derivative(branch, parameter) for branch in branches)
        return yes if yes == no else call("ifelse", condition, yes, no)
    args, slopes = node.args, [derivative(arg, parameter) for arg in node.args]
    if node.op in ("+", "-", "negate"):
        kept = {"+": len(slopes), "-": 1, "negate": 0}[node.op]
        return _sum(slopes[:kept] + [_negated(slope) for slope in slopes[kept:]])
    if node.op == "*":
        return _sum([_times(slopes[0], args[1]), _times(args[0], slopes[1])])
    if node.op == "/":
        return _over(_sum([slopes[0], _negated(_times(node, slopes[1]))]), args[1])
    if node.op == "%":
        return _sum([slopes[0], _negated(_times(call("floor", Node("/", args)), slopes[1]))])
    if node.op == "^":
        return _power(node, *slopes)
    if node.calls("I"):
        return slopes[0]
    if node.calls("log") and len(args) == 2:
        return derivative(Node("/", tuple(call("log", arg) for arg in args)), parameter)
    slope = _SLOPES.get(FUNCTIONS.get(str(node.value), "")) if node.op == "call" else None
    # What is left are steps and conditions, which are flat wherever they have a slope at all.
    return _times(slope(args[0], node), slopes[0]) if slope else ZERO


def _power(node: Node, base_slope: Node, exponent_slope: Node) -> Node:
    base, exponent = node.args
    fixed = literal(exponent)
    lower = number(fixed - 1) if isinstance(fixed, int | float) else Node("-", (exponent, ONE))
    by_base = _times(_times(exponent, Node("^", (base, lower))), base_slope)
    return _sum([by_base, _times(_times(node, call("log", base)), exponent_slope)])
