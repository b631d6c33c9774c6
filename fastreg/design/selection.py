"""Which rows a call uses, with what weights, and in what groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import pyarrow as pa

from ..columns import Array
from ..errors import OptionError, SchemaError
from ..formula.checking import check_condition
from ..formula.constants import with_constants
from ..formula.nodes import Node, name
from ..schema import Schema, require
from .computed import Computed, computed_from, expression_in, inputs_for, with_computed
from .plan import column_names
from .spans import Span

DEALT_FOLD = "\0fold"


@dataclass(frozen=True)
class Selection:
    weights: str | None = None
    freq: str | None = None
    where: Node | None = None
    missing: str = "drop"
    by: tuple[str, ...] = ()
    clusters: tuple[str, ...] = ()
    test: float | Node | None = None
    seed: int = 0
    folds: int | str | None = None
    """For cross-validation: a count, or a column of labels."""
    testing: bool = False
    """Whether to take the rows that `test` holds out, instead of the others."""
    time: str | None = None
    """For errors that are robust to serial correlation, as are `unit` and `lags`."""
    unit: str | None = None
    lags: int | Span | None = None
    min_rows: int = 0
    """A group with fewer usable rows gets no model."""
    computed: tuple[Computed, ...] = ()
    """What stands for each of these names, and each absorbed effect, that is no column's."""

    def node(self, column: str) -> Node:
        return next((each.node for each in self.computed if each.name == column), name(column))

    def can_read(self, column: str | None, schema: Schema) -> bool:
        return column is not None and all(c in schema for c in inputs_for([column], self.computed))

    @property
    def labels(self) -> tuple[str, ...]:
        """The columns of clusters, times and folds. A row with a gap in one is dropped."""
        others = (self.unit, self.time, self.folds)
        return (*self.clusters, *(column for column in others if isinstance(column, str)))

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns by which sums are kept apart."""
        fold = self.folds if isinstance(self.folds, str) else DEALT_FOLD
        return self.by if self.folds is None else (*self.by, fold)

    @property
    def needs_positions(self) -> bool:
        return isinstance(self.test, float) or isinstance(self.folds, int)

    @cached_property
    def named(self) -> list[str]:
        """The weights, groups and labels, each a column's name or an expression."""
        return [*filter(None, (self.weights, self.freq)), *self.by, *self.labels]

    @cached_property
    def reserved(self) -> list[str]:
        """The columns whose use keeps them out of `.`."""
        return inputs_for(self.named, self.computed)

    @property
    def expressions(self) -> list[Node]:
        """All that may be evaluated to choose, weigh and label the rows, before any is bound."""
        found = [self.where, self.test, *map(expression_in, self.named)]
        return [node for node in found if isinstance(node, Node)]

    @cached_property
    def columns(self) -> list[str]:
        conditions = [node for node in (self.where, self.test) if isinstance(node, Node)]
        return list(dict.fromkeys(self.reserved + column_names(conditions)))

    def among(self, word: str, groups: Array) -> str:
        """For a message about the groups that are marked, as in " for 3 of the groups"."""
        return f" {word} {int(groups.sum()):,} of the groups" if self.by else ""

    def for_test(self) -> "Selection":
        return replace(self.without_errors(), testing=True)

    def without_errors(self) -> "Selection":
        """Without the columns that only the standard errors need."""
        return replace(self, clusters=(), time=None, unit=None)


def checked_min_rows(min_rows: Any) -> int:
    if not (min_rows is None or (isinstance(min_rows, Integral) and int(min_rows) >= 0)):
        raise OptionError(f"min_rows must be a whole number from 0 up, not {min_rows!r}.")
    return int(min_rows or 0)


def resolved(selection: Selection, schema: Schema, effects: Mapping[str, Node]) -> Selection:
    """With an expression for each name that no column has."""
    known = {each.name: each for each in selection.computed}
    for text in (*selection.named, *effects):
        if text in schema or text in known or text == selection.time:
            continue
        if text in effects:
            known[text] = Computed.of(text, effects[text], schema)
        else:
            known[text] = computed_from(text, schema, text in (*selection.by, *selection.labels))
    return replace(selection, computed=tuple(known.values())) if known else selection


def bind(selection: Selection, schema: Schema) -> Selection:
    """Check the selection against the columns."""
    for column in filter(None, (selection.weights, selection.freq)):
        field = require(with_computed(schema, selection.computed), column)
        if field.kind not in ("number", "boolean") or field.width is not None:
            raise SchemaError(f"The weights in {column!r} must be one column of numbers.")
    if selection.where is None and not isinstance(selection.test, Node):
        return selection

    def condition(node: Any) -> Any:
        if isinstance(node, Node):
            check_condition(node := with_constants(node, schema), schema)
        return node

    return replace(selection, where=condition(selection.where), test=condition(selection.test))


def key_schema(columns: Sequence[str], schema: Schema) -> pa.Schema | None:
    def key_type(column: str) -> pa.DataType:
        if column == DEALT_FOLD:
            return pa.int64()
        field = require(schema, column)
        if field.kind == "other" or field.width is not None:
            raise SchemaError(f"Column {column!r} cannot be a key: a row has several values in it.")
        return field.type

    return pa.schema([(column, key_type(column)) for column in columns]) if columns else None
