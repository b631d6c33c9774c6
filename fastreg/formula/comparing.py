"""Comparisons and `in`. They go by what values mean, and not by the type that stores them."""

import operator
from fractions import Fraction
from functools import lru_cache, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ..columns import Array, Labels, Numbers, either, is_text, numbers_of, text_array, to_arrow
from ..values import Number, labels_of, nearest_float, number_in
from .checking import choices, exact_literal, is_column, literal, quoted_days
from .exact import Arithmetic, Exact, holds
from .nodes import Node

if TYPE_CHECKING:
    from .evaluate import Evaluator

_TESTS = {
    "==": (operator.eq, "equal"),
    "!=": (operator.ne, "not_equal"),
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "greater"),
    ">=": (operator.ge, "greater_equal"),
}
MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Comparisons:
    """Answers are 0, 1, or NaN where a value is missing."""

    def __init__(self, evaluator: "Evaluator") -> None:
        self.evaluator, self.backend, self.xp = evaluator, evaluator.backend, evaluator.xp

    def compare(self, node: Node) -> Any:
        op, (left, right) = node.op, node.args
        if not left.names() and (right.names() or left.op == "text"):
            op, left, right = MIRRORED[op], right, left
        is_quoted = right.op == "text" and op in ("==", "!=")
        labels, others = self._text(left, is_quoted), self._text(right)
        if labels and (others or right.op == "text"):
            return self._compare_text(op, labels, others or str(right.value))
        answers = self._compare_numbers(op, left, right)
        if labels is None or exact_literal(right) is None:
            return answers
        words = self._unanswered(answers, labels)
        if op in ("==", "!="):
            return self.xp.where(words, float(op == "!="), answers)
        advice = "is not a number. Leave such rows out, or put the number in quotes to compare text"
        self.evaluator.doubts[node] = (left, words, advice)
        return answers

    def member(self, node: Node) -> Any:
        left, items = node.args
        texts, numbers, others = _sorted_out(items)
        labels = self._text(left, is_quoted=len(texts) > 0)
        if not left.names():
            numbers, others = None, choices(items)
        elif labels is None:
            numbers = items
        answers = np.float64(0) if numbers is None else self._among_numbers(left, numbers)
        if labels:
            import pyarrow.compute as pc

            found = pc.is_in(_as_bytes(labels.dictionary), _as_bytes(texts))
            answers = self._answers(self._by_row(found, labels) | (answers == 1), labels.missing)
        tests = (self.compare(Node("==", (left, item))) for item in others)
        return reduce(self.evaluator.logical_or, tests, answers)

    def rank(self, node: Node) -> Any:
        import pyarrow.compute as pc

        side, order = node.args
        if side.op == "text":
            return np.float64([level.value for level in order.args].index(side.value))
        if (labels := self._text(side)) is None:  # Gaps alone, or numbers where text was fitted.
            labels = self._as_text(side)
        places = pc.index_in(_as_bytes(labels.dictionary), _as_bytes(_sorted_out(order)[0]))
        ranks = self.evaluator.floats(self.evaluator.decoded(labels, places))
        advice = "has no place in the declared order. Declare every level in every part of the data"
        self.evaluator.doubts[node] = (side, self._unanswered(ranks, labels), advice)
        return ranks

    def _text(self, node: Node, is_quoted: bool = False) -> Labels | None:
        """Labels that spell numbers, such as 01 in a file, are text only to a quoted match."""
        column = self.evaluator.column(node) if is_column(node) else None
        if is_quoted and isinstance(column, Numbers) and column.time is None:
            column = self.evaluator.written(node)
        return column if isinstance(column, Labels) and is_text(column.dictionary.type) else None

    def _as_text(self, node: Node) -> Labels:
        column = self.evaluator.numbers(node)
        texts = text_array(labels_of(to_arrow(self.backend.to_host(column.values))))
        return Labels(None, texts, self.evaluator.gaps(column))

    def _unanswered(self, answers: Array, labels: Labels) -> Array:
        return self.xp.isnan(answers) & ~self.evaluator.gaps(labels)

    def _by_row(self, answers: pa.Array, labels: Labels) -> Array:
        found = self.backend.to_device(numbers_of(answers).values)
        return found if labels.codes is None else found[labels.codes]

    def _compare_text(self, op: str, labels: Labels, other: Labels | str) -> Array:
        import pyarrow.compute as pc

        test = getattr(pc, _TESTS[op][1])
        if isinstance(other, str):
            answers = test(_as_bytes(labels.dictionary), _as_bytes(text_array([other]))[0])
            return self._answers(self._by_row(answers, labels), labels.missing)
        answers = test(*(_as_bytes(self._entry_by_row(side)) for side in (labels, other)))
        found = self.backend.to_device(numbers_of(answers).values)
        return self._answers(found, either(labels.missing, other.missing))

    def _entry_by_row(self, labels: Labels) -> pa.Array:
        if labels.codes is None:
            return labels.dictionary
        return labels.dictionary.take(to_arrow(self.backend.to_host(labels.codes)))

    def _answers(self, found: Array, missing: Array | None) -> Array:
        return self.evaluator.blank(found.astype(np.float64), missing)

    def _is_time(self, node: Node) -> bool:
        return not is_column(node) or self.evaluator.numbers(node).time is not None

    def float_type(self, node: Node) -> type:
        """The 0.1 that is typed should match the 0.1 that was stored as float32."""
        is_stored = is_column(node) or node.op == "index"
        is_narrow = is_stored and self.evaluator.numbers(node).values.dtype == np.float32
        return np.float32 if is_narrow else np.float64

    def _compare_numbers(self, op: str, left: Node, right: Node) -> Any:
        evaluator, test = self.evaluator, _TESTS[op][0]
        first, second = evaluator.exact(left), None
        if right.op == "text":
            if (number := _number_quoted(right, self._is_time(left))) is None:
                answer = {"==": 0.0, "!=": 1.0}.get(op, np.nan)
                return self.xp.where(self.xp.isnan(evaluator.array(left)), np.nan, answer)
            second = Exact(*Fraction(number).as_integer_ratio())
        elif first:
            second = evaluator.exact(right)
        if first and second and first.constant is None:
            found = Arithmetic({}, self.backend).compare(test, first, second)
            return self._answers(found, either(first.missing, second.missing))
        a = evaluator.value(left)
        b = second.floats(self.backend) if second else evaluator.value(right)
        if not np.ndim(b):
            b = np.float64(self.float_type(left)(b))
            if error := _rounding_error(exact_literal(right), b):
                a, b = a - b, np.float64(error)
        elif np.ndim(a):
            a, b = self._without_ties(first, a, b)
            b, a = self._without_ties(None if first else evaluator.exact(right), b, a)
        xp = evaluator.module(a, b)
        return xp.where((a != a) | (b != b), np.nan, test(a, b))[()]

    def _without_ties(self, exact: Exact | None, rounded: Array, other: Array) -> tuple[Any, Any]:
        """Two sides that compare as a long integer does with `other`, and not its nearest float."""
        if exact is None or exact.scale > 1 or exact.is_on_host or not exact.is_long:
            return rounded, other
        bottom = exact.counts & 2047  # Each part is then a float exactly.
        top = Exact(exact.counts - bottom, 1, exact.missing).floats(self.backend)
        return top - other, -bottom.astype(np.float64)

    def _among_numbers(self, left: Node, items: Node) -> Array:
        is_time = self._is_time(left)
        if exact := self.evaluator.exact(left):
            values, missing = exact.counts, exact.missing
            wanted = _counts(items, is_time, exact.scale, values.dtype)
        else:
            values = self.evaluator.value(left)
            missing, wanted = self.xp.isnan(values), _floats(items, is_time, self.float_type(left))
        if not len(wanted):
            return self.evaluator.blank(self.xp.zeros(len(values)), missing)
        xp = np if exact and exact.is_on_host else self.xp
        wanted = xp.asarray(wanted)
        found = wanted[xp.minimum(xp.searchsorted(wanted, values), len(wanted) - 1)] == values
        return self._answers(self.backend.to_device(found), missing)


def _as_bytes(texts: pa.Array) -> pa.Array:
    """UTF-8 sorts as its characters do."""
    return texts.cast(pa.large_binary())


def _rounding_error(typed: Number | None, nearest: float) -> int:
    """A typed id means itself, and not the float that its neighbours round to as well."""
    return typed - int(nearest) if isinstance(typed, int) and abs(typed) < 2**64 else 0


def _number_quoted(text: Node, is_time: bool) -> Number | None:
    """What quoted text means beside numbers: '20240331' is a date only beside times."""
    readings = (quoted_days(text), number_in(str(text.value)))
    return next((r for r in (readings if is_time else readings[::-1]) if r is not None), None)


@lru_cache(maxsize=16)
def _sorted_out(items: Node) -> tuple[pa.Array, Node | None, tuple[Node, ...]]:
    """Of the items of a list: the quoted text, a list of the numbers, and the rest."""
    listed = choices(items)
    numbers = tuple(item for item in listed if exact_literal(item) is not None)
    return (
        text_array([str(item.value) for item in listed if item.op == "text"]),
        Node("list", numbers) if numbers else None,
        tuple(item for item in listed if literal(item) is None),
    )


def _numbers(items: Node, is_time: bool) -> list[Number]:
    listed = choices(items)
    read = (_number_quoted(n, is_time) if n.op == "text" else exact_literal(n) for n in listed)
    return [number for number in read if number is not None]


@lru_cache(maxsize=16)
def _counts(items: Node, is_time: bool, scale: int, dtype: np.dtype[Any]) -> Array:
    """The items that counts of this scale and type can equal, in order."""
    counts = (number * scale for number in _numbers(items, is_time))
    whole = {int(c) for c in counts if not isinstance(c, float) and c.denominator == 1}
    return np.array(sorted(count for count in whole if holds(dtype, count)), dtype)


@lru_cache(maxsize=16)
def _floats(items: Node, is_time: bool, kind: type) -> Array:
    pairs = ((typed, kind(nearest_float(typed))) for typed in _numbers(items, is_time))
    return np.sort([float(near) for typed, near in pairs if not _rounding_error(typed, near)])
