"""Checking an expression against the columns, before any row is read."""

import math
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import pyarrow as pa

from ..columns import is_text, lowered
from ..errors import nearest
from ..schema import Field, Kind, Schema, require
from .nodes import COMPARISONS, Node

# Each function of one number, by its name in NumPy and CuPy.
FUNCTIONS = {
    **{name: name for name in ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "cbrt")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "abs", "sign")},
    **{f"{arc}{f}": f"arc{f}" for f in ("sin", "cos", "tan", "sinh") for arc in ("a", "arc")},
    "floor": "floor",
    "ceil": "ceil",
    "ceiling": "ceil",
}
_CONSTANTS = {
    "pi": math.pi,
    **dict.fromkeys(("True", "TRUE", "true"), 1),
    **dict.fromkeys(("False", "FALSE", "false"), 0),
}


def with_constants(tree: Node, schema: Schema) -> Node:
    """Give `pi`, `True` and `False` their values, unless a column has the name."""

    def rule(node: Node) -> Node | None:
        if node.op == "name" and node.value in _CONSTANTS and node.value not in schema:
            return Node("number", (), _CONSTANTS[str(node.value)], node.at, node.source)
        return None

    return tree.rewritten(rule)


def days(node: Node) -> Fraction:
    """A quoted ISO date or time, in days since 1970-01-01 UTC."""
    try:
        moment = datetime.fromisoformat(str(node.value))
    except ValueError:
        raise node.error(f"Expected a number or a date like '2024-03-31', not {node}.") from None
    elapsed = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)
    return Fraction(elapsed // timedelta(microseconds=1), 86_400 * 10**6)


def literal(node: Node) -> str | int | float | None:
    """The value of quoted text or a signed number, and None for anything else."""
    if node.op == "negate" and isinstance(value := literal(node.args[0]), int | float):
        return -value
    return node.value if node.op in ("number", "text") else None


def choices(node: Node) -> tuple[Node, ...]:
    """The items on the right of `in`."""
    return node.args if node.op == "list" or node.calls("c") else (node,)


def is_condition(node: Node) -> bool:
    if node.calls("I"):
        return is_condition(node.args[0])
    return node.op in (*COMPARISONS, "in", "and", "or", "not") or node.calls("is_null")


def kind_of(node: Node, schema: Schema) -> Kind:
    """What an expression yields. Raises if any part of it makes no sense."""
    if node.op in ("name", "index"):
        return _column_kind(node, schema)
    if node.op in ("number", "parameter", "text"):
        return "category" if node.op == "text" else "number"
    if node.op == "call":
        return _call_kind(node, schema)
    if node.op in COMPARISONS or node.op == "in":
        for other in choices(node.args[1]) if node.op == "in" else node.args[1:]:
            _check_comparable(node.args[0], other, schema)
        return "boolean"
    if node.op in ("and", "or", "not"):
        for arg in node.args:
            check_condition(arg, schema)
        return "boolean"
    if node.op not in ("+", "-", "*", "/", "%", "^", "negate"):
        raise node.error(f"{node} cannot stand inside an expression.")
    for arg in node.args:
        check_numeric(arg, schema)
    return "number"


def check_numeric(node: Node, schema: Schema) -> None:
    if node.op == "text":
        days(node)
    elif kind_of(node, schema) == "category":
        raise node.error(f"{node.label!r} holds labels, where numbers are needed.")


def check_condition(node: Node, schema: Schema) -> None:
    if kind_of(node, schema) != "boolean":
        raise node.error(f"{node.label!r} is not a condition. Compare it with something.")


def label_field(node: Node, schema: Schema) -> Field:
    """The field of a column, perhaps inside `I()` or `lower()`."""
    if node.op == "name":
        _column_kind(node, schema)
        return schema[str(node.value)]
    if not (node.calls("I", "lower") and len(node.args) == 1):
        raise node.error(f"Expected a column of labels, not {node}.")
    field = label_field(node.args[0], schema)
    if node.calls("lower") and field.order and is_text(field.type):
        order = lowered(pa.array(field.order, field.type)).to_pylist()
        return replace(field, order=tuple(dict.fromkeys(order)))
    return field


def _column_kind(node: Node, schema: Schema) -> Kind:
    name = str(node.args[0].value if node.op == "index" else node.value)
    field = require(schema, name)
    if field.kind == "other":
        raise node.error(f"Column {name!r} holds {field.type}, which a model cannot use.")
    if node.op == "name" and field.width is not None:
        raise node.error(f"{name!r} has {field.width} columns. Choose one, as in {name}[0].")
    if node.op == "index" and node.value not in range(field.width or 0):
        raise node.error(f"{name!r} has no column {node.value}.")
    return field.kind


def _call_kind(node: Node, schema: Schema) -> Kind:
    known = [*FUNCTIONS, "I", "is_null", "lower"]
    if node.value not in known:
        advice = nearest(str(node.value).removeprefix("np."), known)
        if node.calls("C", "poly"):
            advice = f"{node.value}() can only be a term, or part of an interaction."
        raise node.error(f"There is no function {node.value!r} here. {advice}")
    if len(node.args) not in ((1, 2) if node.calls("log") else (1,)):
        raise node.error(f"{node.value}() takes one argument.")
    if node.calls("lower"):
        if not is_text(label_field(node, schema).type):
            raise node.error(f"lower() takes text, and {node.args[0].label!r} holds none.")
        return "category"
    if node.calls("I", "is_null"):
        kind = kind_of(node.args[0], schema)
        return kind if node.calls("I") else "boolean"
    for arg in node.args:
        check_numeric(arg, schema)
    return "number"


def _check_comparable(left: Node, right: Node, schema: Schema) -> None:
    for one, other in ((left, right), (right, left)):
        kind = kind_of(one, schema)
        if kind == "category" and one.op != "text":
            is_column = other.op == "name" or other.calls("lower")
            if not is_column and literal(other) is None:
                raise other.error(f"{one.label!r} holds labels. Compare it with one in quotes.")
            if is_column and kind_of(other, schema) != "category":
                raise other.error(f"{one.label!r} holds labels, but {other.label!r} does not.")
            return
    for one, other in ((left, right), (right, left)):
        if one.op == "text" and other.op == "name" and kind_of(other, schema) != "time":
            if str(schema[str(other.value)].type) != "null":
                raise one.error(f"{other.label!r} holds numbers. Compare it with one, not {one}.")
            return
        check_numeric(one, schema)
