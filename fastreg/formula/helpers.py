"""The functions that take more than one number: their arguments, and what they stand for.

What a helper needs beyond its written arguments, such as knots or a zone, is a last operand whose
`op` is "fixed". `constants.with_constants` adds it, and so it is saved with a model.
"""

from dataclasses import replace
from functools import reduce

from ..schema import Kind
from .nodes import Node, call, number

SPLINES, CUTS, CHOICES = ("ns", "bs"), ("cut", "qcut"), ("ifelse", "coalesce")
CALENDAR = ("year", "quarter", "month", "day", "weekday", "hour")

# The parameters in R's order, how many of them must be given, and an example.
_SIGNATURES = {
    "ns": (("x", "df", "knots", "intercept", "boundary"), 1, "ns(x, df=4)"),
    "bs": (("x", "df", "knots", "degree", "intercept", "boundary"), 1, "bs(x, df=5)"),
    "cut": (("x", "breaks", "labels", "include_lowest", "right"), 2, "cut(x, [0, 10, inf])"),
    "qcut": (("x", "q", "labels"), 2, "qcut(x, 4)"),
    "center": (("x",), 1, "center(x)"),
    "scale": (("x",), 1, "scale(x)"),
    "clip": (("x", "lower", "upper"), 1, "clip(x, 0, 100)"),
    "ifelse": (("test", "yes", "no"), 3, "ifelse(x > 0, x, 0)"),
    **{part: (("x", "tz"), 1, f"{part}(t)") for part in CALENDAR},
}
HELPERS = (*_SIGNATURES, "coalesce")
_SPELLINGS = {
    "Boundary.knots": "boundary",
    "boundary_knots": "boundary",
    "include_intercept": "intercept",
    "include.lowest": "include_lowest",
    "bins": "breaks",
    "min": "lower",
    "max": "upper",
}


def fixed(node: Node) -> Node | None:
    return node.args[-1] if node.args and node.args[-1].op == "fixed" else None


def as_written(node: Node) -> Node:
    return replace(node, args=node.args[:-1]) if fixed(node) else node


def with_fixed(node: Node, *constants: Node, kind: Kind = "number") -> Node:
    return replace(node, args=(*node.args, Node("fixed", constants, kind)))


def constants_of(node: Node) -> tuple[Node, ...]:
    if (found := fixed(node)) is None:
        raise node.error(f"{node} cannot be used here.")
    return found.args


def floats_in(nodes: tuple[Node, ...]) -> tuple[float, ...]:
    return tuple(float(node.value or 0) for node in nodes)


def yields(node: Node) -> Kind:
    """Of a call to a helper."""
    return found.value if (found := fixed(node)) else "number"  # type: ignore[return-value]


def arguments(node: Node) -> dict[str, Node]:
    """By parameter, those that are given."""
    parameters, needed, example = _SIGNATURES[str(node.value)]
    given: dict[str, Node] = {}
    for arg in as_written(node).args:
        if arg.op == "keyword":
            parameter = _SPELLINGS.get(str(arg.value), str(arg.value))
            if parameter not in parameters:
                advice = f"Its arguments are {', '.join(parameters)}."
                raise arg.error(f"{node.value}() takes no {arg.value}=. {advice}")
            if parameter in given:
                raise arg.error(f"{node.value}() is given {parameter} twice.")
            given[parameter] = arg.args[0]
        elif free := [parameter for parameter in parameters if parameter not in given]:
            given[free[0]] = arg
        else:
            raise arg.error(f"{node.value}() has too many arguments. Write it as in {example}.")
    if any(parameter not in given for parameter in parameters[:needed]):
        raise node.error(f"{node.value}() has too few arguments. Write it as in {example}.")
    return {parameter: given[parameter] for parameter in parameters if parameter in given}


def operands(node: Node) -> tuple[Node, ...]:
    """The arguments that have a value in each row."""
    if node.calls("coalesce"):
        given = as_written(node).args
        if len(given) < 2 or any(arg.op == "keyword" for arg in given):
            raise node.error("coalesce() takes two values or more, as in coalesce(x, 0).")
        return given
    given = tuple(arguments(node).values())
    return given if node.calls("ifelse", "clip") else given[:1]


def definition(node: Node) -> Node | None:
    """The same values from plainer nodes, for the helpers that need nothing of their own."""
    if node.calls("center", "scale"):
        mean, *spread = constants_of(node)
        centred = Node("+", (operands(node)[0], number(-float(mean.value or 0))))
        return Node("/", (centred, *spread)) if spread else centred
    if node.calls("clip"):
        given = arguments(node)
        clipped = given["x"]
        for end, sign in (("lower", "<"), ("upper", ">")):
            if end in given:
                clipped = call("ifelse", Node(sign, (clipped, given[end])), given[end], clipped)
        return clipped
    if node.calls("coalesce"):

        def otherwise(rest: Node, first: Node) -> Node:
            choice = call("ifelse", call("is_null", first), rest, first)
            return with_fixed(choice, kind=yields(node)) if fixed(node) else choice

        return reduce(otherwise, reversed(operands(node)))
    return None
