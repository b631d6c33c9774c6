"""Arithmetic with no rounding, on integers, decimals and times.

Values are whole counts of a unit. They stay on the backend as 64-bit integers while their range
shows that no step can overflow, and are Python's integers, on the host, beyond that.
"""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from ..backends import Backend
from ..columns import Array, Numbers, decimal_units, either
from ..values import Number
from .checking import exact_literal, quoted_days
from .nodes import Node

Operation = Callable[[Any, Any], Any]

_LONGEST_IN_A_FLOAT = 1 << 53
_LARGEST, _HIGHEST_POWER = 1 << 900, 32
_SUMS = {"+": operator.add, "-": operator.sub, "%": operator.mod}
_RANGES = {np.int64: range(-(1 << 63), 1 << 63), np.uint64: range(1 << 64)}


class Inexact(Exception):
    """The expression has to be computed in floats."""


@dataclass(frozen=True, slots=True)
class Exact:
    """Each value is count / scale. A constant has one `int` for its counts."""

    counts: Array
    scale: int = 1
    missing: Array | None = None

    @classmethod
    def of(cls, column: Numbers, backend: Backend) -> "Exact":
        counts, scale = column.values, column.ticks
        if column.decimals is not None:
            scale = 10 ** max(column.decimals.type.scale, 0)
            units = decimal_units(column.decimals) if column.decimals.type.scale >= 0 else None
            if units is None:
                ratios = ((v or 0).as_integer_ratio() for v in column.decimals.to_pylist())
                counts = np.array([top * scale // bottom for top, bottom in ratios], object)
                return cls(counts, scale, column.missing)
            counts = backend.to_device(units)
        counts = counts.view(np.uint8) if counts.dtype == bool else counts
        # What lies under a null could make the range seem wider than it is.
        counts = counts if column.missing is None else counts * ~column.missing
        return cls(counts, scale, column.missing)

    @property
    def constant(self) -> Fraction | None:
        return Fraction(self.counts, self.scale) if isinstance(self.counts, int) else None

    @property
    def is_on_host(self) -> bool:
        """Whether the counts are Python's integers."""
        return isinstance(self.counts, int) or self.counts.dtype == object

    @property
    def is_long(self) -> bool:
        """Whether floats could merge some of the values."""
        return max(map(abs, _bounds(self.counts))) > _LONGEST_IN_A_FLOAT

    def floats(self, backend: Backend) -> Any:
        if isinstance(self.counts, int):
            return np.float64(self.counts / self.scale)
        if self.counts.dtype == object:
            values = backend.to_device((self.counts / self.scale).astype(np.float64))
        else:
            values = self.counts.astype(np.float64)
            values = values if self.scale == 1 else values / float(self.scale)
        return values if self.missing is None else backend.xp.where(self.missing, np.nan, values)


def is_exact(column: Numbers) -> bool:
    is_whole = column.values.dtype.kind != "f" and not column.has_infinite
    return is_whole or column.decimals is not None


class Arithmetic:
    """Evaluates an expression exactly, given its columns, or raises `Inexact`.

    Fractions are exact only beside decimals, so that integers select the rows that the same
    values would as floats.
    """

    def __init__(self, columns: Mapping[Node, Numbers], backend: Backend) -> None:
        self.columns, self.backend = columns, backend
        self.has_fractions = any(column.decimals is not None for column in columns.values())

    def value(self, node: Node) -> Exact:
        if node.op in ("name", "index"):
            return Exact.of(self.columns[node], self.backend)
        if node.op in ("number", "text"):
            return _constant(quoted_days(node) if node.op == "text" else exact_literal(node))
        if node.calls("floor", "ceil", "ceiling"):
            return self._rounded(node.args[0], -1 if node.calls("ceil", "ceiling") else 1)
        if not (node.op in (*_SUMS, "*", "/", "^", "negate") or node.calls("I", "abs")):
            raise Inexact
        first, *rest = map(self.value, node.args)
        if node.op in _SUMS:
            return reduce(lambda left, right: self._sum(node.op, left, right), rest, first)
        if node.op == "negate":
            return self._product(first, Exact(-1))
        if node.calls("abs"):
            counts = self._apply(lambda counts, _: abs(counts), first.counts, 0)
            return Exact(counts, first.scale, first.missing)
        if node.op == "^":
            if rest[0].constant not in range(1, _HIGHEST_POWER + 1):
                raise Inexact
            rest = [first] * (rest[0].counts // rest[0].scale - 1)
        elif node.op == "/":
            rest = [_reciprocal(rest[0])]
        if rest and not self.has_fractions and any(part.scale > 1 for part in (first, *rest)):
            raise Inexact
        return reduce(self._product, rest, first)

    def compare(self, test: Operation, left: Exact, right: Exact) -> Array:
        """`left` is no constant. The answers are booleans, on the backend."""
        if (constant := right.constant) is None:
            answers = self._apply(test, *self._aligned(left, right)[:2])
        else:
            answers = _against(test, left.counts, constant * left.scale)
        return self.backend.to_device(answers)

    def _rounded(self, node: Node, sign: int) -> Exact:
        """The floor, or with a sign of -1 the ceiling."""
        if node.op == "/":
            top, bottom = map(self.value, node.args)
            if bottom.scale > 1 and not self.has_fractions:
                raise Inexact
            value = self._product(top, _reciprocal(bottom))
        else:
            value = self.value(node)
        counts = self._apply(operator.floordiv, self._times(value.counts, sign), value.scale)
        return Exact(self._times(counts, sign), 1, value.missing)

    def _sum(self, op: str, left: Exact, right: Exact) -> Exact:
        for one, other in ((left, right), (right, left)):
            is_fraction = one.constant and other.constant is None and other.scale % one.scale
            if is_fraction and not self.has_fractions:
                raise Inexact
        first, second, scale = self._aligned(left, right)
        missing = either(left.missing, right.missing)
        if op == "%" and isinstance(second, int) and not second:
            raise Inexact
        if op == "%" and not isinstance(second, int):
            zeros = second == 0
            second, missing = second + zeros, either(missing, self.backend.to_device(zeros))
        return Exact(self._apply(_SUMS[op], first, second), scale, missing)

    def _product(self, left: Exact, right: Exact) -> Exact:
        if (scale := left.scale * right.scale) > _LARGEST:
            raise Inexact
        counts = self._times(left.counts, right.counts)
        return Exact(counts, scale, either(left.missing, right.missing))

    def _aligned(self, left: Exact, right: Exact) -> tuple[Array, Array, int]:
        scale = math.lcm(left.scale, right.scale)
        first, second = (self._times(side.counts, scale // side.scale) for side in (left, right))
        return first, second, scale

    def _times(self, counts: Array, factor: Array) -> Array:
        is_one = isinstance(factor, int) and factor == 1
        return counts if is_one else self._apply(operator.mul, counts, factor)

    def _apply(self, operation: Operation, left: Array, right: Array) -> Array:
        """In the first type that holds the operands and every possible result."""
        first, second = _bounds(left), _bounds(right)
        ends = [*first, *second]
        if operation is not operator.mod:  # A remainder is smaller than its divisor.
            ends += [operation(a, b) for a in first for b in second]
        low, high = int(min(ends)), int(max(ends))
        if max(-low, high) > _LARGEST:
            raise Inexact
        kinds = (kind for kind, held in _RANGES.items() if low in held and high in held)
        kind = None if isinstance(left, int) and isinstance(right, int) else next(kinds, None)
        return operation(self._as(left, kind), self._as(right, kind))

    def _as(self, counts: Array, kind: type | None) -> Array:
        if isinstance(counts, int):
            return counts if kind is None else kind(counts)
        if kind is None:
            return self.backend.to_host(counts).astype(object, copy=False)
        return self.backend.to_device(counts.astype(kind, copy=False))


def _constant(value: Number | None) -> Exact:
    if not isinstance(value, int | Fraction) or abs(value.numerator) + value.denominator > _LARGEST:
        raise Inexact
    return Exact(value.numerator, value.denominator)


def _reciprocal(divisor: Exact) -> Exact:
    return _constant(1 / divisor.constant if divisor.constant else None)


def _bounds(counts: Array) -> tuple[int, int]:
    return (counts, counts) if isinstance(counts, int) else (int(counts.min()), int(counts.max()))


def _against(test: Operation, counts: Array, edge: Fraction) -> Array:
    """Compares whole numbers with any constant, in their own type."""
    whole = math.ceil(edge) if test in (operator.lt, operator.ge) else math.floor(edge)
    is_between = whole != edge and test in (operator.eq, operator.ne)
    if is_between or not holds(counts.dtype, whole):
        return (counts == counts) & test(0, edge)  # Every row is on the same side of it.
    return test(counts, whole if counts.dtype == object else counts.dtype.type(whole))


def holds(dtype: np.dtype[Any], count: int) -> bool:
    return dtype.kind == "O" or np.iinfo(dtype).min <= count <= np.iinfo(dtype).max
