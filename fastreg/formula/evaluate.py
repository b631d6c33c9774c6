"""Evaluating a checked expression on a block, on either backend.

Every value is float64, with NaN for missing. Conditions are 0, 1 or NaN, and combine in
three-valued logic, so that `not` cannot turn a gap into a match.
"""

import operator
from collections.abc import Mapping
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from ..backends import Backend
from ..columns import Array, Column, Labels, Numbers, either, lowered, numbers_of, to_arrow
from .checking import FUNCTIONS, choices, days, literal
from .nodes import COMPARISONS, Node

_ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
}
_TESTS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_MULTIPLIED_POWERS = range(2, 33)


class Evaluator:
    """Computes each distinct subexpression once."""

    def __init__(self, columns: Mapping[str, Column], rows: int, backend: Backend) -> None:
        self.columns, self.rows, self.backend, self.xp = columns, rows, backend, backend.xp
        self.known: dict[Node, Any] = {}

    def column(self, node: Node) -> Column:
        """A bare column as it is stored, or else the computed values."""
        if node.op == "name":
            return self.columns[str(node.value)]
        if node.op == "index":
            return self.slice(node, 1)
        if node.calls("lower"):
            column = self.column(node.args[0])
            if isinstance(column, Numbers):
                return column
            return Labels(column.codes, lowered(column.dictionary), column.missing)
        return self.column(node.args[0]) if node.calls("I") else Numbers(self.array(node))

    def slice(self, first: Node, width: int) -> Numbers:
        """`width` neighbouring columns of a two-dimensional array."""
        whole, at = self.columns[str(first.args[0].value)], int(first.value or 0)
        assert isinstance(whole, Numbers)
        part = at if width == 1 else slice(at, at + width)
        missing = whole.missing
        if missing is not None and missing.ndim == 2:
            missing = missing[:, at : at + width].any(axis=1)
        return Numbers(whole.values[:, part], missing, whole.ticks)

    def array(self, node: Node) -> Array:
        """A value for each row. It may be the caller's own data, so it must not be changed."""
        value = self.value(node)
        return value if np.ndim(value) else self.xp.full(self.rows, value, np.float64)

    def value(self, node: Node) -> Any:
        if (value := self.known.get(node)) is None:
            with np.errstate(all="ignore"):
                value = self.known[node] = self._compute(node)
        return value

    def gaps(self, column: Column) -> Array:
        """Whether each row is null or NaN."""
        missing = column.missing
        if isinstance(column, Numbers) and column.values.dtype.kind == "f":
            missing = either(missing, self.xp.isnan(column.values))
        return self.xp.zeros(self.rows, bool) if missing is None else missing

    def _compute(self, node: Node) -> Any:
        op, args = node.op, node.args
        if op in ("name", "index"):
            column = self.column(node)
            assert isinstance(column, Numbers)
            values = column.values.astype(np.float64, copy=False)
            return self._blank(
                values / column.ticks if column.ticks > 1 else values, column.missing
            )
        if op in ("number", "text"):
            return np.float64(days(node) if op == "text" else node.value)
        if op == "call":
            return self._call(node)
        if op in COMPARISONS:
            return self._compare(op, *args)
        if op == "in":
            tests = [self._compare("==", args[0], item) for item in choices(args[1])]
            return reduce(self._either, tests, np.float64(0))
        if op == "-":
            return reduce(operator.sub, map(self.value, args[2:]), self._difference(*args[:2]))
        if op == "^":
            return self._power(*args)
        return self._combine(op, [self.value(arg) for arg in args])

    def _combine(self, op: str, values: list[Any]) -> Any:
        if op in ("negate", "not"):
            return -values[0] if op == "negate" else 1.0 - values[0]
        if op == "and":
            return 1.0 - reduce(self._either, [1.0 - value for value in values])
        return reduce(self._either if op == "or" else _ARITHMETIC[op], values)

    def _module(self, *values: Any) -> Any:
        return self.xp if any(np.ndim(value) for value in values) else np

    def _either(self, left: Any, right: Any) -> Any:
        return self._module(left, right).where((left == 1) | (right == 1), 1.0, left + right)[()]

    def _blank(self, values: Array, missing: Array | None) -> Array:
        return values if missing is None else self.xp.where(missing, np.nan, values)

    def _call(self, node: Node) -> Any:
        if node.calls("is_null"):
            return self.gaps(self.column(node.args[0])).astype(np.float64)
        values = [self.value(arg) for arg in node.args]
        if node.calls("I", "lower"):
            return values[0]
        results = [getattr(self._module(v), FUNCTIONS[str(node.value)])(v) for v in values]
        return reduce(operator.truediv, results)  # log(x, base)

    def _power(self, base: Node, exponent: Node) -> Any:
        whole = literal(exponent)
        if isinstance(whole, int) and whole in _MULTIPLIED_POWERS:
            # Products are faster than pow, and give the same bits on every device.
            half = whole // 2
            parts = [Node("^", (base, Node("number", (), k))) for k in (half, whole - half)]
            return self.value(parts[0]) * self.value(parts[1])
        left, right = self.value(base), self.value(exponent)
        if whole == 1:
            return left
        result = left**right
        # pow(NaN, 0) and pow(1, NaN) are 1, which would hide a gap.
        return (
            result
            if whole
            else self._module(result).where(left + right == left + right, result, np.nan)[()]
        )

    def _difference(self, left: Node, right: Node) -> Any:
        """left - right, taken before rounding where they are 64-bit integers or times."""
        stored = [self._long_integers(node) for node in (left, right)]
        ticks = {column.ticks for column in stored if column}
        exact = [
            column or _fraction(node) for column, node in zip(stored, (left, right), strict=True)
        ]
        if len(ticks) != 1 or any(part is None for part in exact):
            return self.value(left) - self.value(right)
        unit = ticks.pop()
        (top, bottom), (other_top, other_bottom) = (_halves(part, unit) for part in exact)
        gaps = either(*(column and column.missing for column in stored))
        return self._blank(((top - other_top) + (bottom - other_bottom)) / unit, gaps)

    def _long_integers(self, node: Node) -> Numbers | None:
        column = self.column(node) if node.op in ("name", "index") else None
        is_long = isinstance(column, Numbers) and column.values.dtype.str[1:] in ("i8", "u8")
        return column if is_long and isinstance(column, Numbers) else None

    def _compare(self, op: str, left: Node, right: Node) -> Any:
        sides = [
            self.column(node) if node.op in ("name", "index") or node.calls("lower") else None
            for node in (left, right)
        ]
        if any(isinstance(side, Labels) for side in sides):
            return self._compare_labels(op, (left, right), sides)
        if any(side and _is_empty(side) for side in sides) and "text" in (left.op, right.op):
            return self.xp.full(self.rows, np.nan)
        if self._long_integers(left) or self._long_integers(right):
            a, b = self._difference(left, right), np.float64(0)
        else:
            a, b = self.value(left), self.value(right)
            if any(isinstance(side, Numbers) and side.values.dtype == np.float32 for side in sides):
                # The 0.1 that is typed should match the 0.1 that was stored as float32.
                a, b = (v if np.ndim(v) else np.float64(np.float32(v)) for v in (a, b))
        xp = self._module(a, b)
        return xp.where((a != a) | (b != b), np.nan, getattr(xp, _TESTS[op])(a, b))[()]

    def _compare_labels(self, op: str, nodes: tuple[Node, Node], sides: list[Column | None]) -> Any:
        import pyarrow.compute as pc

        if any(isinstance(side, Numbers) for side in sides):  # A piece in which it is all null.
            return self.xp.full(self.rows, np.nan)
        labels = [side for side in sides if isinstance(side, Labels)]
        codes = labels[0].codes if len(labels) == 1 else None
        values = [literal(node) for node in nodes]
        numeric = not any(isinstance(value, str) for value in values) and len(labels) == 1
        numeric = numeric and pa.types.is_primitive(labels[0].dictionary.type)
        operands = []
        for value, side in zip(values, sides, strict=True):
            if not isinstance(side, Labels):
                operands.append(value if numeric else str(value))
                continue
            entries = side.dictionary if numeric else side.dictionary.cast(pa.large_string())
            if codes is None and side.codes is not None:
                entries = entries.take(to_arrow(self.backend.to_host(side.codes)))
            operands.append(entries)
        answers = numbers_of(getattr(pc, _TESTS[op])(*operands)).values
        answers = self.backend.to_device(answers).astype(np.float64)
        gaps = reduce(either, (side.missing for side in labels))
        return self._blank(answers if codes is None else answers[codes], gaps)


def _is_empty(column: Column) -> bool:
    """Floats are compared with text only where a piece of the data had no value to type them by."""
    return isinstance(column, Numbers) and column.values.dtype.kind == "f"


def _fraction(node: Node) -> Fraction | None:
    value = days(node) if node.op == "text" else literal(node)
    return None if value is None or not np.isfinite(float(value)) else Fraction(value)


def _halves(number: Numbers | Fraction | None, ticks: int) -> tuple[Any, Any]:
    """Two floats that add up to a count of ticks exactly."""
    if isinstance(number, Numbers):
        bottom = number.values & 2047
        return (number.values - bottom).astype(np.float64), bottom.astype(np.float64)
    assert number is not None
    top = float(number * ticks)
    return top, float(number * ticks - Fraction(top))
