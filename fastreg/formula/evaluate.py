"""Evaluating a checked expression on a block, on either backend.

Every value is float64, with NaN for missing, but differences, remainders, comparisons and levels
are taken before rounding. Conditions are 0, 1 or NaN, and combine in three-valued logic, so that
`not` cannot turn a gap into a match.
"""

import operator
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from ..backends import Backend
from ..columns import (
    Array,
    Column,
    Labels,
    Numbers,
    either,
    is_endless,
    is_text,
    lowered,
    numbers_of,
    rows_at,
)
from ..errors import DataError
from ..sparse import Sparse
from ..spelled import values_name
from ..values import exact_array, label_of, spelled_numbers
from .calendar import calendar_part
from .checking import FUNCTIONS, days, is_column, literal, makes_labels
from .comparing import Comparisons
from .exact import Arithmetic, Exact, Inexact, is_exact
from .helpers import CALENDAR, arguments, definition, operands
from .labelling import labels_made
from .nodes import COMPARISONS, Node
from .splines import whole_basis

_ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
}
MULTIPLIED_POWERS = range(2, 33)
_MOST_PLACES = 76


def is_discrete(node: Node) -> bool:
    """Whether a helper gives it as labels or integers, and not as floats."""
    return node.op == "call" and (node.value in CALENDAR or makes_labels(node))


class Evaluator:
    """Computes each distinct subexpression once."""

    def __init__(self, columns: Mapping[str, Column], rows: int, backend: Backend) -> None:
        self.columns, self.rows, self.backend, self.xp = columns, rows, backend, backend.xp
        self.known: dict[Node, Any] = {}
        self.selected: Array | None = None
        """The rows whose values matter, if not all."""
        self.doubts: dict[Node, tuple[Node, Array, str]] = {}
        """For a comparison: its labels, the rows that it cannot decide, and the reason."""
        self._numbers: dict[Node, Numbers] = {}
        self._made: dict[Node, Column] = {}

    def column(self, node: Node) -> Column:
        """A bare column as it is stored, or else the computed values."""
        if node.op == "name":
            return self.columns.get(values_name(str(node.value))) or self.columns[str(node.value)]
        if node.op == "index":
            return self.slice(node, 1)
        if node.calls("lower"):
            column = self.written(node.args[0])
            if isinstance(column, Numbers):
                return column
            return Labels(column.codes, lowered(column.dictionary), column.missing)
        if is_discrete(node):
            if node not in self._made:
                self._made[node] = self._discrete(node)
            return self._made[node]
        return self.column(node.args[0]) if node.calls("I") else Numbers(self.array(node))

    def written(self, node: Node) -> Column:
        """As `column`, but the labels of one that is both labels and values."""
        if node.op == "name":
            return self.columns[str(node.value)]
        return self.written(node.args[0]) if node.calls("I") else self.column(node)

    def slice(self, first: Node, width: int) -> Numbers:
        """`width` neighbouring columns of a two-dimensional array."""
        whole, at = self.columns[str(first.args[0].value)], int(first.value or 0)
        assert isinstance(whole, Numbers)
        part = at if width == 1 else slice(at, at + width)
        missing = whole.missing
        if missing is not None and missing.ndim == 2:
            missing = missing[:, at : at + width].any(axis=1)
        return Numbers(whole.values[:, part], missing, whole.ticks)

    def basis(self, first: Node, width: int) -> Array:
        """By column and row, `width` neighbouring columns of a spline. All are computed at once."""
        if (values := self.known.get(whole := Node("basis", first.args))) is None:
            x, breaks, coef = whole_basis(first)
            values = self.known[whole] = self.backend.piecewise(self.array(x), breaks, coef)
        return values[int(first.value or 0) - 1 :][:width]

    def array(self, node: Node) -> Array:
        """A value for each row. It may be the caller's own data, so it must not be changed."""
        value = self.value(node)
        if self.doubts and np.ndim(value):
            self._check_doubts(node, value)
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
            values = column.values if column.values.ndim == 1 else self.floats(column)
            missing = either(missing, self.xp.isnan(values))
        return self.xp.zeros(self.rows, bool) if missing is None else missing

    def faults(self, matrix: Numbers) -> Array | None:
        """By row of a whole array: NaN or infinity if it holds one, or else 0. None for all 0."""
        if isinstance(values := matrix.values, Sparse):
            return values.faults()
        infinite = self.xp.where(self.xp.isinf(values).any(axis=1), np.inf, 0.0)
        return self.blank(infinite, either(matrix.missing, self.xp.isnan(values).any(axis=1)))

    def numbers(self, node: Node) -> Numbers:
        """A column, with labels as the numbers that they are or spell. A word is missing."""
        if (numbers := self._numbers.get(node)) is None:
            column = self.column(node)
            if isinstance(column, Labels):
                entries = column.dictionary
                entries = spelled_numbers(entries) if is_text(entries.type) else entries
                column = self.decoded(column, entries)
            numbers = self._numbers[node] = column
        return numbers

    def decoded(self, labels: Labels, entries: pa.Array) -> Numbers:
        """For each row, the entry that stands in the place of its label."""
        column, to_device = numbers_of(entries), self.backend.to_device
        missing = None if column.missing is None else to_device(column.missing)
        column = replace(column, values=to_device(column.values), missing=missing)
        if labels.codes is not None:
            column = rows_at(column, labels.codes, self.backend.to_host)
        return replace(column, missing=either(column.missing, labels.missing))

    def floats(self, column: Numbers) -> Array:
        if column.values.ndim == 2:  # A whole array is only ever asked about its faults.
            return self.xp.zeros(self.rows) if (found := self.faults(column)) is None else found
        values = column.values.astype(np.float64, copy=False)
        values = values / column.ticks if column.ticks > 1 else values
        if column.has_infinite:
            values = self.xp.where(is_endless(column.values), values * np.inf, values)
        return self.blank(values, column.missing)

    def exact(self, node: Node) -> Exact | None:
        """The values with no rounding, if they are made from integers, decimals or times."""
        if (columns := self._exact_inputs(node)) is not None:
            with suppress(Inexact):
                return Arithmetic(columns, self.backend).value(node)
        return None

    def unrounded(self, node: Node) -> Column:
        """As `column`, in a form in which values that differ stay apart."""
        if is_column(node) or node.op == "index" or is_discrete(node):
            column = self.written(node)
            if isinstance(column, Numbers) and column.decimals is not None:
                return Labels(None, column.decimals, column.missing)
            return column
        if (exact := self.exact(node)) is None or exact.constant is not None:
            return self.column(node)
        if not exact.is_long or 10**_MOST_PLACES % exact.scale:
            return Numbers(exact.floats(self.backend))
        if exact.scale == 1 and not exact.is_on_host:
            return Numbers(exact.counts, exact.missing)
        counts = self.backend.to_host(exact.counts).tolist()
        values = exact_array([Fraction(count, exact.scale) for count in counts])
        return Labels(None, values, exact.missing)

    def _compute(self, node: Node) -> Any:
        op, args = node.op, node.args
        if op in ("name", "index") or is_discrete(node):
            return self.floats(self.numbers(node))
        if op in ("number", "text"):
            return np.float64(days(node) if op == "text" else node.value)
        if op == "call":
            return self._call(node)
        if op == "basis":
            return self.basis(node, 1)[0]
        if op in COMPARISONS:
            return Comparisons(self).compare(node)
        if op == "in":
            return Comparisons(self).member(node)
        if op == "rank":
            return Comparisons(self).rank(node)
        if op == "-":
            return self._difference(node)
        if op == "%" and (exact := self.exact(node)):
            return exact.floats(self.backend)
        if op == "^":
            return self._power(*args)
        if op == "or":  # Its parts are not kept, as a program may have written thousands.
            return reduce(self.logical_or, map(self._compute, args))
        if op == "and":
            return 1.0 - reduce(self.logical_or, (1.0 - self._compute(arg) for arg in args))
        return self._combine(op, [self.value(arg) for arg in args])

    def _combine(self, op: str, values: list[Any]) -> Any:
        if op in ("negate", "not"):
            return -values[0] if op == "negate" else 1.0 - values[0]
        return reduce(_ARITHMETIC[op], values)

    def module(self, *values: Any) -> Any:
        return self.xp if any(np.ndim(value) for value in values) else np

    def logical_or(self, left: Any, right: Any) -> Any:
        return self.module(left, right).where((left == 1) | (right == 1), 1.0, left + right)[()]

    def blank(self, values: Array, missing: Array | None) -> Array:
        return values if missing is None else self.xp.where(missing, np.nan, values)

    def _call(self, node: Node) -> Any:
        if node.calls("is_null"):
            return self.gaps(self.column(node.args[0])).astype(np.float64)
        if node.calls("ifelse"):
            return self._chosen(*operands(node))
        if node.calls("clip"):
            return self._clipped(arguments(node))
        if plainer := definition(node):
            return self.value(plainer)
        values = [self.value(arg) for arg in node.args]
        if node.calls("I", "lower"):
            return values[0]
        results = [getattr(self.module(v), FUNCTIONS[str(node.value)])(v) for v in values]
        return reduce(operator.truediv, results)  # log(x, base)

    def _discrete(self, node: Node) -> Column:
        if makes_labels(node):
            return labels_made(node, self)
        return calendar_part(node, self.numbers(operands(node)[0]), self.backend)

    def _chosen(self, condition: Node, yes: Node, no: Node) -> Array:
        holds = self.array(condition)
        chosen = self.xp.where(holds == 1, self.value(yes), self.value(no))
        return chosen if condition.calls("is_null") else self.blank(chosen, holds != holds)

    def _clipped(self, given: dict[str, Node]) -> Array:
        values = self.array(given["x"])
        for end, bounded in (("lower", self.xp.maximum), ("upper", self.xp.minimum)):
            values = bounded(values, self.value(given[end])) if end in given else values
        return values

    def _power(self, base: Node, exponent: Node) -> Any:
        whole = literal(exponent)
        if isinstance(whole, int) and whole in MULTIPLIED_POWERS:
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
            else self.module(result).where(left + right == left + right, result, np.nan)[()]
        )

    def _difference(self, node: Node) -> Any:
        """As many of the first operands as allow it are subtracted before rounding."""
        leading = tuple(takewhile(lambda arg: self._exact_inputs(arg) is not None, node.args))
        if len(leading) > 1 and (exact := self.exact(Node("-", leading))):
            rest = map(self.value, node.args[len(leading) :])
            return reduce(operator.sub, rest, exact.floats(self.backend))
        return reduce(operator.sub, map(self.value, node.args))

    def _exact_inputs(self, node: Node) -> dict[Node, Numbers] | None:
        """The columns in an expression, unless one holds floats."""
        columns, pending = {}, [node]
        while pending:
            if is_discrete(part := pending.pop()):
                return None
            if part.op not in ("name", "index"):
                pending += part.args
            elif is_exact(column := self.numbers(part)):
                columns[part] = column
            else:
                return None
        return columns

    def _check_doubts(self, node: Node, answers: Array) -> None:
        """Raise if a label that could not be compared has left a selected row undecided."""
        for part in filter(self.doubts.__contains__, node.walk()):
            side, rows, advice = self.doubts[part]
            rows = rows & self.xp.isnan(answers)
            if bool((rows := rows if self.selected is None else rows & self.selected).any()):
                label = self._label_at(self.column(side), int(rows.argmax()))
                raise DataError(f"Cannot decide {node}: {label!r} in {side.label!r} {advice}.")

    def _label_at(self, column: Column, row: int) -> str:
        if isinstance(column, Numbers):
            return label_of(column.values[row].item())
        position = row if column.codes is None else int(column.codes[row])
        return label_of(column.dictionary[position].as_py())
