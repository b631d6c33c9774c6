"""Fixing what depends on the data's columns or rows, so that an expression stands by itself."""

import math
from dataclasses import replace

import pyarrow as pa

from ..errors import nearest
from ..schema import Field, Kind, Schema, domain_of, merged_order, require
from ..values import days_in, label_of
from .calendar import check_zone
from .checking import check_function, is_column, kind_of, label_field, literal
from .helpers import CALENDAR, CHOICES, HELPERS, arguments, fixed, operands, with_fixed
from .hints import check_coding, check_name
from .learnt import LEARNERS, with_learnt
from .nodes import Node

CONSTANTS = {
    "pi": math.pi,
    **dict.fromkeys(("inf", "Inf"), math.inf),
    **dict.fromkeys(("True", "TRUE", "true"), 1),
    **dict.fromkeys(("False", "FALSE", "false"), 0),
}
_FLAGS = ("intercept", "include_intercept", "right", "include_lowest", "include.lowest")
_TRUTHS = ("True", "TRUE", "true", "T", "False", "FALSE", "false", "F")


def with_constants(node: Node, schema: Schema, enclosing: tuple[Node, ...] = ()) -> Node:
    """Fix the meaning of what is written beside the columns, so that it is saved with a model.

    `pi`, `True` and `False` get their values, unless a column has the name. A quoted time is put on
    its column's clock, and labels that have a declared order are compared by it. A helper gets its
    zone or its knots; one that learns from the rows needs a `Learnt` for its schema.
    """
    if node.op == "name" and node.value not in schema:
        if node.value in CONSTANTS:
            return Node("number", (), CONSTANTS[str(node.value)], node.at, node.source)
        check_name(node, schema)
    if node.op == "call":  # Before its arguments are judged.
        check_function(node)
    if node.calls("C"):
        check_coding(node)
    if node.op == "text":
        return _on_clock(node, enclosing, schema)
    if node.op == "keyword" and node.value in _FLAGS and node.args[0].value in _TRUTHS:
        return replace(node, args=(replace(node.args[0], op="flag"),))
    if node.op == "number" or fixed(node) or not (node.args or node.op == "call"):
        return node
    if node.op == "in":  # Or each item would search the whole list for columns.
        enclosing = (node.args[0],)
    elif node.op != "list" and not node.calls("c"):
        enclosing = (node, *enclosing)
    args = tuple(with_constants(arg, schema, enclosing) for arg in node.args)
    args = _ranked(args, schema) if node.op in ("<", "<=", ">", ">=") else args
    node = Node(node.op, args, node.value, node.at, node.source)
    return _helper(node, schema) if node.calls(*HELPERS) else node


def whole_array(node: Node, schema: Schema) -> Node | None:
    """The first two-dimensional array that stands in an expression with all its columns."""
    indexed = {id(part.args[0]) for part in node.walk() if part.op == "index"}
    names = (part for part in node.walk() if part.op == "name" and id(part) not in indexed)
    return next((n for n in names if require(schema, str(n.value)).width is not None), None)


def _helper(node: Node, schema: Schema) -> Node:
    if any(whole_array(operand, schema) for operand in operands(node)):
        return node  # It is fixed for each of the array's columns.
    has_parameter = any(part.op == "parameter" for part in node.walk())
    if has_parameter and node.calls(*LEARNERS, *CALENDAR):
        raise node.error(f"{node.value}() takes columns, and no parameter of a curve.")
    if node.calls(*LEARNERS):
        return with_learnt(node, schema)
    if node.calls(*CALENDAR):
        return with_fixed(node, *(Node("text", value=zone) for zone in _zones(node, schema)))
    kind = _chosen_kind(node, schema) if node.calls(*CHOICES) else "number"
    return node if kind == "number" else with_fixed(node, kind=kind)


def _chosen_kind(node: Node, schema: Schema) -> Kind:
    """Quoted text is a label, except beside a time."""
    branches = operands(node)[node.calls("ifelse") :]
    kinds = {kind_of(branch, schema) for branch in branches if literal(branch) is None}
    has_text = any(branch.op == "text" for branch in branches)
    if "category" in kinds or (has_text and not any(_times(b, schema) for b in branches)):
        if not node.names():
            raise node.error(f"{node} is the same in every row.")
        return "category"
    is_binary = all(literal(branch) in (None, 0, 1) for branch in branches)
    return "boolean" if kinds == {"boolean"} and is_binary else "number"


def _times(node: Node, schema: Schema) -> dict[str, Field]:
    """The columns of times whose values an expression passes on."""
    if node.op == "name":
        field = require(schema, str(node.value))
        return {str(node.value): field} if pa.types.is_temporal(field.type) else {}
    inside = node.args if node.op in ("+", "-") or node.calls("I", "floor", "ceil") else ()
    if node.calls(*CHOICES, "clip"):
        inside = operands(node)[node.calls("ifelse") :]
    return {name: field for arg in inside for name, field in _times(arg, schema).items()}


def _zones(part: Node, schema: Schema) -> set[str]:
    """The one on whose clock a part of a time is read, unless that is UTC."""
    given = arguments(part)
    times = _times(given["x"], schema)
    domains = {domain_of(field.type) for field in times.values()}
    if not ("moment" in domains or (part.calls("hour") and "time of day" in domains)):
        raise part.error(f"{part.value}() takes a date or time, and {given['x']} is neither.")
    if all(pa.types.is_date(field.type) for field in times.values()):
        if part.calls("hour"):
            raise part.error(f"{given['x'].label!r} holds dates, which have no hour.")
        return set()
    if zone := given.get("tz"):
        if zone.op != "text":
            raise zone.error("tz takes a zone in quotes, as in tz='Europe/Paris'.")
        check_zone(str(zone.value))
        return {str(zone.value)} - {"UTC"}
    if unzoned := [name for name, field in times.items() if field.lacks_zone]:
        raise part.error(
            f"The times in {unzoned[0]!r} have offsets but no zone. "
            f"Name it, as in {part.value}({given['x']}, tz='Europe/Paris')."
        )
    zones = {zone for field in times.values() if (zone := getattr(field.type, "tz", None))}
    if len(zones) > 1:
        raise part.error(f"{part} could be in {' or '.join(sorted(zones))}. Choose with tz=.")
    return zones - {"UTC"}


def _on_clock(text: Node, enclosing: tuple[Node, ...], schema: Schema) -> Node:
    """With the zone of the nearest columns, if that changes what it means."""
    if (plain := days_in(str(text.value))) is None:
        return text
    nearby = next(filter(None, (node.names() for node in enclosing)), [])
    unzoned = [name for name in nearby if name in schema and schema[name].lacks_zone]
    if unzoned and days_in(str(text.value), "+01:00") != plain:
        raise text.error(
            f"The times in {unzoned[0]!r} have offsets but no zone, so {text} could be several "
            "moments. Write its offset, as in '2024-03-31T00:00+01:00' or '2024-03-31T00:00Z'."
        )
    zones = [getattr(schema[name].type, "tz", None) for name in nearby if name in schema]
    readings = {days_in(str(text.value), zone): zone for zone in zones if zone}
    if len(readings) > 1:
        raise text.error(
            f"{text} could be in {' or '.join(readings.values())}. "
            "Write its offset, as in '2024-03-31T00:00+01:00'."
        )
    return replace(text, args=tuple(Node("text", (), z) for d, z in readings.items() if d != plain))


def _ranked(sides: tuple[Node, ...], schema: Schema) -> tuple[Node, ...]:
    """The sides of an inequality as places in their declared order, if they are labels with one."""
    columns = [side for side in sides if side.op != "text"]
    if not all(is_column(side) and side.names()[0] in schema for side in columns):
        return sides
    fields = [label_field(side, schema) for side in columns]
    orders = [field.order for field in fields if field.order]
    if not orders or any(domain_of(field.type) != "text" for field in fields):
        return sides
    order = merged_order(orders)
    if order not in orders or order != merged_order(orders[::-1]):
        raise sides[0].error(f"{sides[0].label!r} and {sides[1].label!r} declare different orders.")
    levels = [label_of(level) for level in order]
    for side in sides:
        if side.op == "text" and side.value not in levels:
            advice = nearest(str(side.value), levels)
            raise side.error(f"{side} is not in the order of {columns[0].label!r}. {advice}")
    listed = Node("list", tuple(Node("text", value=level) for level in levels))
    return tuple(Node("rank", (side, listed), None, side.at, side.source) for side in sides)
