"""Checking an expression against the columns, before any row is read."""

import math
from dataclasses import replace
from fractions import Fraction

import pyarrow as pa

from ..columns import is_text, lowered
from ..schema import Field, Kind, LazySchema, Schema, domain_of, field_of, require
from ..spelled import is_spelled
from ..values import Number, days_in, label_of, number_in
from .bins import bins_of
from .helpers import CALENDAR, CHOICES, CUTS, HELPERS, SPLINES, operands, yields
from .hints import unknown_function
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
_OF_TERMS = ("C", "factor", "i", "poly")
_KNOWN = (*FUNCTIONS, "I", "is_null", "lower", *HELPERS, *_OF_TERMS)


def quoted_days(node: Node) -> Fraction | None:
    return days_in(str(node.value), str(node.args[0].value) if node.args else None)


def days(node: Node) -> Fraction:
    """A quoted ISO date or time, in days since 1970-01-01 UTC."""
    if (value := quoted_days(node)) is None:
        raise node.error(f"Expected a number or a date like '2024-03-31', not {node}.")
    return value


def exact_literal(node: Node) -> Number | None:
    """The value of a signed number just as it is written, and None for anything else."""
    if node.op == "negate" and (value := exact_literal(node.args[0])) is not None:
        return -value
    if node.op != "number" or isinstance(node.value, str | None):
        return None
    if isinstance(node.value, int):
        return node.value
    if node.args:
        return Fraction(str(node.args[0].value))
    return Fraction(repr(node.value)) if math.isfinite(node.value) else node.value


def is_column(node: Node) -> bool:
    """Whether it is a named column or a helper's labels, perhaps inside `I()` or `lower()`."""
    if node.calls("I", "lower") and len(node.args) == 1:
        return is_column(node.args[0])
    return node.op == "name" or makes_labels(node)


def makes_labels(node: Node) -> bool:
    return node.op == "call" and yields(node) == "category"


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
    if node.op == "call":
        return node.calls("is_null") or yields(node) == "boolean"
    return node.op in (*COMPARISONS, "in", "and", "or", "not")


def kind_of(node: Node, schema: Schema) -> Kind:
    """What an expression yields. Raises if any part of it makes no sense."""
    if node.op in ("name", "index"):
        return _column_kind(node, schema)
    if node.op in ("number", "parameter", "text"):
        return "category" if node.op == "text" else "number"
    if node.op == "call":
        return _call_kind(node, schema)
    if node.op in COMPARISONS or node.op == "in":
        others = choices(node.args[1]) if node.op == "in" else node.args[1:]
        kind_of(node.args[0], _by_value(schema))
        _check_comparisons(node.args[0], others, node.op in ("==", "!=", "in"), schema)
        return "boolean"
    if node.op == "basis":
        check_numeric(operands(node.args[0])[0], schema)
        return "number"
    if node.op == "rank":
        kind_of(node.args[0], schema)
        return "number"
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
    if kind_of(node, _by_value(schema) if is_column(node) else schema) != "boolean":
        raise node.error(f"{node.label!r} is not a condition. Compare it with something.")


def label_field(node: Node, schema: Schema) -> Field:
    """The field of what `is_column`."""
    if makes_labels(node):
        return Field(pa.large_string(), "category", order=_declared_order(node, schema))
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


def field_for(node: Node, schema: Schema) -> Field:
    """Of an expression's values, where they are levels or keys."""
    kind = kind_of(node, schema)
    if kind == "category" or node.op == "name":
        return label_field(node, schema)
    stored = pa.int64() if node.calls(*CALENDAR) else pa.float64()
    return Field(pa.bool_() if kind == "boolean" else stored, kind)


def _declared_order(node: Node, schema: Schema) -> tuple[str, ...] | None:
    """A choice among labels keeps the order of its first ones, and puts quoted ones after them."""
    if node.calls(*CUTS):
        return bins_of(node).labels
    branches = operands(node)[node.calls("ifelse") :]
    orders = [label_field(b, schema).order or () for b in branches if is_column(b)]
    quoted = [branch.value for branch in branches if branch.op == "text"]
    levels = [*orders[0], *quoted] if orders and orders[0] else []
    return tuple(dict.fromkeys(map(label_of, levels))) or None


def _column_kind(node: Node, schema: Schema) -> Kind:
    name = str(node.args[0].value if node.op == "index" else node.value)
    field = require(schema, name)
    if field.role == "computed":
        raise node.error(f"There is no column {name!r}. To compute it, leave out the backticks.")
    if field.kind == "other":
        raise node.error(f"Column {name!r} holds {field.type}, which a model cannot use.")
    if node.op == "name" and field.width is not None:
        raise node.error(f"{name!r} has {field.width} columns. Choose one, as in {name}[0].")
    if node.op == "index" and node.value not in range(field.width or 0):
        raise node.error(f"{name!r} has no column {node.value}.")
    return field.kind


def check_function(node: Node) -> None:
    if node.value not in _KNOWN and not node.calls("c"):
        raise unknown_function(node, _KNOWN)


def _call_kind(node: Node, schema: Schema) -> Kind:
    if node.calls(*HELPERS):
        return _helper_kind(node, schema)
    check_function(node)
    if node.calls(*_OF_TERMS):
        raise node.error(f"{node.value}() can only be a term, or part of an interaction.")
    if node.calls("c"):
        raise node.error(f"{node} cannot stand inside an expression.")
    if len(node.args) not in ((1, 2) if node.calls("log") else (1,)):
        raise node.error(f"{node.value}() takes one argument.")
    if node.calls("lower"):
        if domain_of(kind := label_field(node, schema).type) != "text" and kind != pa.null():
            raise node.error(f"lower() takes text, and {node.args[0].label!r} holds none.")
        return "category"
    if node.calls("I", "is_null"):
        inner = kind_of(node.args[0], schema)
        return inner if node.calls("I") else "boolean"
    for arg in node.args:
        check_numeric(arg, schema)
    return "number"


def _helper_kind(node: Node, schema: Schema) -> Kind:
    if node.calls(*SPLINES):
        raise node.error(f"{node.value}() can only be a term, or part of an interaction.")
    values = operands(node)
    if node.calls("ifelse"):
        check_condition(values[0], schema)
    if node.calls("clip"):
        _check_bounds(node, [exact_literal(bound) for bound in values[1:]])
    is_of_labels = node.calls(*CHOICES) and makes_labels(node)
    for operand in values[node.calls("ifelse") :]:
        if is_of_labels:
            kind_of(operand, schema)
        else:
            check_numeric(operand, _by_value(schema) if node.calls(*CALENDAR) else schema)
    return yields(node)


def _check_bounds(clip: Node, bounds: list[Number | None]) -> None:
    known = [bound for bound in bounds if bound is not None]
    if not bounds or known != sorted(known):
        raise clip.error("clip() takes a lower bound, a higher one, or both, as in clip(x, 0, 9).")


def _by_value(schema: Schema) -> Schema:
    """In a condition, a categorical of numbers, dates or booleans is one of those."""

    def field(name: str) -> Field:
        found = schema[name]
        return replace(found, kind=field_of(found.type).kind) if found.kind == "category" else found

    return LazySchema(schema, field)


def _check_comparisons(
    left: Node, others: tuple[Node, ...], is_match: bool, schema: Schema
) -> None:
    by_value = _by_value(schema)
    for right in others:
        sides = ((left, right), (right, left))
        if labelled := [s for s in sides if is_column(s[0]) and _is_text(s[0], by_value)]:
            _check_with_labels(*labelled[0], by_value)
        elif quoted := [s for s in sides if is_column(s[0]) and s[1].op == "text"]:
            _check_with_text(*quoted[0], label_field(quoted[0][0], schema), is_match)
        else:
            check_numeric(left, by_value)
            check_numeric(right, by_value)


def _is_text(node: Node, by_value: Schema) -> bool:
    return kind_of(node, by_value) == "category"


def _check_with_labels(labels: Node, other: Node, by_value: Schema) -> None:
    if is_column(other):
        if not _is_text(other, by_value):
            raise other.error(f"{labels.label!r} holds labels, but {other.label!r} does not.")
    elif literal(other) is None:
        raise other.error(f"{labels.label!r} holds labels. Compare it with one in quotes.")


def _check_with_text(column: Node, text: Node, field: Field, is_match: bool) -> None:
    is_number = field.kind == "category" and number_in(str(text.value)) is not None
    if field.kind == "time" or pa.types.is_temporal(field.type):
        days(text)
    elif not (is_number or pa.types.is_null(field.type) or (is_match and is_spelled(field))):
        raise text.error(f"{column.label!r} holds numbers. Compare it with one, not {text}.")
