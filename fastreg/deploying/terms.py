"""A formula's trees as expressions for one row."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from ..backends.program import Expr, apply, constant, where
from ..columns import Array, is_text
from ..formula.bins import bins_of
from ..formula.calendar import zone_of
from ..formula.checking import FUNCTIONS, choices, days, is_column, literal, makes_labels
from ..formula.comparing import MIRRORED
from ..formula.helpers import CALENDAR, CUTS, definition, operands
from ..formula.nodes import COMPARISONS, Node
from ..formula.splines import piecewise
from ..schema import Schema, domain_of
from ..spelled import is_spelled
from ..values import label_of, meanings, number_in
from .expressions import (
    SECONDS_IN_A_DAY,
    Among,
    Bin,
    Calendar,
    Column,
    Lookup,
    Spline,
    Text,
    Unsupported,
    total,
)

_OPERATORS = {"-": "subtract", "*": "multiply", "/": "divide", "%": "mod", "^": "power"}


class Terms:
    """`is_stored` says that columns keep the types of the fit, and are not Python's numbers."""

    def __init__(self, fields: Schema, parameters: Mapping[str, float], is_stored: bool) -> None:
        self._fields, self._parameters, self._is_stored = fields, parameters, is_stored
        self._known: dict[Node, Expr] = {}

    def number(self, node: Node) -> Expr:
        if node not in self._known:
            self._known[node] = self._computed(node)
        return self._known[node]

    def level(self, node: Node) -> Expr:
        """What tells the levels of a category apart, as `level_keys` spells them."""
        if node.calls("I"):
            return self.level(node.args[0])
        if node.op != "name":
            return self._label(node) or self.number(node)
        kind = self._fields[str(node.value)].type
        if domain_of(kind) == "moment":
            return self._column("seconds", node)
        is_exact = is_text(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
        return self._column("level", node) if is_exact else self.number(node)

    def spline(self, columns: Sequence[Node], weights: Array) -> Expr:
        """The weighted sum of some columns of one spline, which is a spline too."""
        x, breaks, _ = piecewise(columns[0])
        coef = np.stack([piecewise(column).coef for column in columns], axis=2) @ weights
        operand = apply("finite", self.number(x))
        return Spline(args=(operand,), breaks=breaks.tolist(), coef=coef.tolist())

    def _column(self, reading: str, node: Node) -> Expr:
        name, place = node.names()[0], int(node.value or 0) if node.op == "index" else None
        field = self._fields[name]
        if domain_of(field.type) in ("span", "time of day") or "binary" in str(field.type):
            raise Unsupported(f"SQL has no common form for {name!r}, which holds {field.type}.")
        return Column(reading, name=name, field=field, place=place)

    def _computed(self, node: Node) -> Expr:
        op, args = node.op, node.args
        if op in ("name", "index"):
            return self._stored(node)
        if op in ("number", "text"):
            return constant(float(days(node) if op == "text" else node.value or 0))
        if op == "parameter":
            return constant(self._parameters[str(node.value)])
        if op == "negate" and isinstance(value := literal(node), int | float):
            return constant(value)
        if op in COMPARISONS:
            return self._compared(op, *args)
        if op == "in":
            return self._member(args[0], choices(args[1]))
        if op == "rank":
            return self._rank(*args)
        if op == "basis":
            return self.spline([node], np.ones(1))
        if op == "call":
            return self._called(node)
        if op == "-" and len(times := list(takewhile(self._is_time, args))) > 1:
            # In days each would be rounded, and a whole day could fall short of 1.
            span = reduce(Expr.__sub__, map(self._seconds, times)) / SECONDS_IN_A_DAY
            return total([span, *(-self.number(arg) for arg in args[len(times) :])])
        return _combined(op, list(map(self.number, args)))

    def _stored(self, node: Node) -> Expr:
        field = self._fields[node.names()[0]]
        if self._is_time(node):
            return self._seconds(node) / SECONDS_IN_A_DAY
        return self._column("truth" if field.type == pa.bool_() else "number", node)

    def _is_time(self, node: Node) -> bool:
        if node.op != "name":
            return node.op == "text"
        field = self._fields[str(node.value)]
        return field.kind == "time" or domain_of(field.type) == "moment"

    def _seconds(self, node: Node) -> Expr:
        if node.op == "text":
            return constant(float(days(node) * SECONDS_IN_A_DAY))
        return self._column("seconds", node)

    def _label(self, node: Node, is_quoted: bool = False) -> Expr | None:
        """If it is text. Labels that spell numbers, such as 01, are that only to a quoted match."""
        if not is_column(node):
            return None
        if makes_labels(node):
            return self._bin(node) if node.calls(*CUTS) else self._chosen(node, self._as_label)
        if node.op == "call":
            inner = self._label(node.args[0], is_quoted or node.calls("lower"))
            return apply("lower", inner) if inner and node.calls("lower") else inner
        field = self._fields[str(node.value)]
        is_label = is_text(field.type) and (is_quoted or not is_spelled(field))
        return self._column("label", node) if is_label else None

    def _called(self, node: Node) -> Expr:
        function, first = str(node.value), node.args[0]
        if function == "I":
            return self.number(first)
        if function == "is_null":
            return apply("is_null", self._label(first) or self.number(first))
        if function == "ifelse":
            return self._chosen(node, self.number)
        if function in CALENDAR:
            return self._part_of_time(node)
        if plainer := definition(node):
            return self.number(plainer)
        if function not in FUNCTIONS:
            raise Unsupported(f"{function}() has no form in SQL.")
        results = [apply(FUNCTIONS[function], self.number(arg)) for arg in node.args]
        return results[0] / results[1] if results[1:] else results[0]  # log(x, base)

    def _chosen(self, node: Node, branch: Callable[[Node], Expr]) -> Expr:
        condition, yes, no = operands(definition(node) or node)
        return where(self.number(condition), branch(yes), branch(no))

    def _as_label(self, node: Node) -> Expr:
        if (value := literal(node)) is not None:
            return Text(text=label_of(value))
        if (label := self._label(node, True)) is None:
            raise Unsupported(f"SQL cannot use {node.label!r}, which is not text, as a label.")
        return label

    def _bin(self, cut: Node) -> Expr:
        x, edges, labels, right, closed = bins_of(cut)
        is_included = [right] * len(edges)
        is_included[0 if right else -1] ^= closed
        ends = list(zip((self._as_stored(x, edge) for edge in edges), is_included, strict=True))
        operand = apply("finite", self.number(x))
        return Bin(args=(operand,), edges=ends, labels=[None, *labels, None])

    def _part_of_time(self, part: Node) -> Expr:
        (time,) = operands(part)
        is_stored = time.op == "name" and self._is_time(time)
        seconds = self._seconds(time) if is_stored else self.number(time) * SECONDS_IN_A_DAY
        is_date = isinstance(seconds, Column) and pa.types.is_date(seconds.field.type)
        return Calendar(str(part.value), (seconds,), zone=None if is_date else zone_of(part))

    def _compared(self, op: str, left: Node, right: Node) -> Expr:
        if not left.names() and right.names():
            op, left, right = MIRRORED[op], right, left
        label = self._label(left, right.op == "text" and op in ("==", "!="))
        if label is None:
            a, b = self.number(left), self._beside(left, right)
        elif other := Text(text=str(right.value)) if right.op == "text" else self._label(right):
            a, b = label, other
        else:
            raise Unsupported(f"In SQL, compare the labels in {left.label!r} with text in quotes.")
        if op in ("==", "!="):
            return apply("equal", a, b) if op == "==" else apply("not", apply("equal", a, b))
        return {"<": a < b, "<=": a <= b, ">": a > b, ">=": a >= b}[op]

    def _beside(self, left: Node, right: Node) -> Expr:
        """The right side of a comparison of numbers."""
        if right.op == "text" and left.op == "name" and not self._is_time(left):
            if (spelled := number_in(str(right.value))) is None:
                raise Unsupported(f"In SQL, compare {left.label!r} with a number, not {right}.")
            return constant(float(spelled))
        if (value := self.number(right)).op != "constant":
            return value
        if isinstance(whole := literal(right), int) and whole != value.value:
            raise Unsupported(f"SQL would compare {left.label!r} with {right} after rounding it.")
        return constant(self._as_stored(left, value.value))

    def _as_stored(self, node: Node, value: float) -> float:
        """The 0.1 that is typed is the 0.1 that a column holds as float32."""
        is_narrow = is_column(node) and self._fields[node.names()[0]].type == pa.float32()
        return float(np.float32(value)) if is_narrow and self._is_stored else value

    def _member(self, left: Node, items: tuple[Node, ...]) -> Expr:
        texts = tuple(item.value for item in items if item.op == "text")
        if len(texts) == len(items) and (label := self._label(left, True)):
            return Among(args=(label,), items=texts)
        if not self._label(left, bool(texts)) and None not in map(literal, items):
            numbers = tuple(self._beside(left, item).value for item in items)
            return Among(args=(self.number(left),), items=numbers)
        return apply("or", *(self._compared("==", left, item) for item in items))

    def _rank(self, side: Node, order: Node) -> Expr:
        places = {(level.value,): float(place) for place, level in enumerate(order.args)}
        if side.op == "text":
            return constant(places[side.value,])
        return Lookup(op="rank", args=(self.level(side),), table=places)


def _combined(op: str, values: list[Expr]) -> Expr:
    if op in ("+", "-"):
        return total([values[0], *(value if op == "+" else -value for value in values[1:])])
    if op in _OPERATORS:
        return reduce(lambda left, right: apply(_OPERATORS[op], left, right), values)
    return -values[0] if op == "negate" else apply(op, *values)


def level_keys(levels: pa.Array) -> list[tuple[Any, ...]]:
    """For each level, the values that stand for it. A gap is None."""
    if pa.types.is_temporal(levels.type):
        return [(None if d is None else float(d * SECONDS_IN_A_DAY),) for d in meanings(levels)]
    if levels.type != pa.float32():
        return [(value,) for value in levels.to_pylist()]
    # It may come as a float32 again, or as the number that was typed.
    pairs = zip(levels.to_pylist(), meanings(levels), strict=True)
    return [
        (None,) if typed is None else tuple({held: 0, float(typed): 0}) for held, typed in pairs
    ]
