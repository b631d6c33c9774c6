"""Which parts of the data may hold a row that `where=` selects, judged with no row read.

Nothing is compared here. The evaluator that rows go through is given each part's least and
greatest value, so types, zones and rounding mean the same. Any doubt keeps the part.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..backends import host
from ..columns import Array, as_column, is_text
from ..errors import FastregError
from ..formula.checking import check_condition, choices, literal
from ..formula.comparing import MIRRORED
from ..formula.constants import with_constants
from ..formula.evaluate import Evaluator
from ..formula.nodes import COMPARISONS, Node, number
from ..schema import Schema

_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_MOST_ITEMS_TO_PLACE = 256


class Bounds(NamedTuple):
    """Each has an entry for every part. The values that are not gaps lie from `low` to `high`."""

    low: pa.Array
    high: pa.Array
    """Null where that is not known."""
    may_have_values: Array
    may_have_gaps: Array


class Extent(NamedTuple):
    """What is known of a column, in each of some parts."""

    is_constant: Array
    constants: Mapping[str, pa.Array]
    """The value that every row has, in each of the forms that a block holds the column in."""
    bounds: Bounds | None = None


class _Verdict(NamedTuple):
    """A condition on a gap is neither true nor false, so one is not the other's opposite."""

    may_hold: Array
    may_fail: Array

    def negated(self) -> "_Verdict":
        return _Verdict(self.may_fail, self.may_hold)


def may_be_selected(
    where: Node, schema: Schema, extents: Mapping[str, Extent], parts: int
) -> Array:
    return _Judge(schema, extents, parts).verdict(where).may_hold


def _all(verdicts: list[_Verdict]) -> _Verdict:
    holds, fails = zip(*verdicts, strict=True)
    return _Verdict(np.all(holds, axis=0), np.any(fails, axis=0))


def _any(verdicts: list[_Verdict]) -> _Verdict:
    return _all([verdict.negated() for verdict in verdicts]).negated()


class _Judge:
    def __init__(self, schema: Schema, extents: Mapping[str, Extent], parts: int) -> None:
        self._schema, self._extents, self._parts = schema, extents, parts
        self._doubt = _Verdict(np.ones(parts, bool), np.ones(parts, bool))

    def verdict(self, node: Node) -> _Verdict:
        if node.op == "not":
            return self.verdict(node.args[0]).negated()
        if node.op in ("and", "or"):
            return (_all if node.op == "and" else _any)([self.verdict(arg) for arg in node.args])
        if all(name in self._extents or name not in self._schema for name in node.names()):
            with suppress(FastregError):  # Whatever reads the rows will say what is wrong.
                check_condition(node := with_constants(node, self._schema), self._schema)
                return self._of_test(node)
        return self._doubt

    def _of_test(self, node: Node) -> _Verdict:
        extents = [self._extents[name] for name in node.names()]
        is_constant = np.all([self._doubt.may_hold, *(e.is_constant for e in extents)], axis=0)
        holds, fails = self._doubt if is_constant.all() else self._by_bounds(node)
        if not is_constant.any():
            return _Verdict(holds, fails)
        forms = {form: values for extent in extents for form, values in extent.constants.items()}
        answers = self._evaluator(forms)(node)
        return _Verdict(
            np.where(is_constant, answers == 1, holds), np.where(is_constant, answers == 0, fails)
        )

    def _by_bounds(self, node: Node) -> _Verdict:
        if node.op == "name":
            node = Node("==", (node, number(1)))
        if node.op in COMPARISONS and node.args[1].op == "name":
            node = Node(MIRRORED[node.op], node.args[::-1])
        column = node.args[0] if node.args else node
        if column.op != "name" or not (bounds := self._extents[str(column.value)].bounds):
            return self._doubt
        if node.calls("is_null"):
            return _Verdict(bounds.may_have_gaps, bounds.may_have_values)
        if node.op not in (*COMPARISONS, "in"):
            return self._doubt
        items = choices(node.args[1])
        if len(items) > _MOST_ITEMS_TO_PLACE or not all(_keeps_order(bounds, i) for i in items):
            return self._doubt
        holds, fails = self._compared(node.op, column, items, bounds)
        return _Verdict(holds & bounds.may_have_values, fails & bounds.may_have_values)

    def _compared(self, op: str, column: Node, items: tuple[Node, ...], bounds: Bounds) -> _Verdict:
        low, high = (self._evaluator({str(column.value): end}) for end in bounds[:2])

        def may_be(sign: str, item: Node) -> Array:
            return (low if "<" in sign else high)(Node(sign, (column, item))) != 0

        if op in _OPPOSITE:
            return _Verdict(may_be(op, items[0]), may_be(_OPPOSITE[op], items[0]))
        matches = [
            _Verdict(may_be("<=", item) & may_be(">=", item), may_be("<", item) | may_be(">", item))
            for item in items
        ]
        verdict = _any(matches) if matches else self._doubt
        return verdict.negated() if op == "!=" else verdict

    def _evaluator(self, arrays: Mapping[str, pa.Array]) -> Callable[[Node], Array]:
        columns = {name: as_column(array) for name, array in arrays.items()}
        return Evaluator(columns, self._parts, host()).array


def _keeps_order(bounds: Bounds, item: Node) -> bool:
    """Beside a number, text is the number that it spells, and 10 then follows 9."""
    return item.op == "text" if is_text(bounds.low.type) else literal(item) is not None
