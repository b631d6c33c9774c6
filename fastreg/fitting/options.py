"""The keywords that fitting functions share: checked, and bound to the data's columns."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import pyarrow as pa

from ..covariance.heteroscedastic import COVARIANCES
from ..design.frame import DEALT_FOLD, Selection
from ..design.uses import uses_of
from ..errors import OptionError, SchemaError, check_choice
from ..formula.checking import check_condition, with_constants
from ..formula.nodes import Node
from ..formula.parser import parse, parse_formula
from ..schema import Schema, require
from ..sources import Uses

Names = str | Sequence[str] | None


def _names(option: str, value: Names) -> tuple[str, ...]:
    names = (
        () if value is None else (value,) if not isinstance(value, list | tuple) else tuple(value)
    )
    if not all(isinstance(name, str) for name in names):
        raise OptionError(
            f"{option} takes column names. Put an array in the data, and name it here."
        )
    if "" in names:
        raise OptionError(f"{option} has an empty column name. Leave it out, or pass None.")
    return tuple(dict.fromkeys(names))


def _condition(option: str, text: str) -> Node:
    if not (isinstance(text, str) and text.strip()):
        given = repr(text) if isinstance(text, str) else f"a {type(text).__name__}"
        raise OptionError(
            f"{option} takes a condition such as 'x > 0', not {given}. For none, pass None."
        )
    return parse(text)


def select(
    weights: str | None = None,
    freq: str | None = None,
    where: str | None = None,
    missing: str = "drop",
    by: Names = None,
    cluster: Names = None,
    test: float | str | None = None,
    seed: int = 0,
) -> Selection:
    check_choice("missing", missing, ("drop", "raise"))
    _names("weights", [weights] if weights is not None else None)
    _names("freq", [freq] if freq is not None else None)
    if len(clusters := _names("cluster", cluster)) > 2:
        raise OptionError("cluster takes one column or two.")
    if not (
        test is None or isinstance(test, str) or (isinstance(test, Real) and 0 < float(test) < 1)
    ):
        raise OptionError(f"test must be a fraction between 0 and 1 or a condition, not {test!r}.")
    if not (isinstance(seed, Integral) and seed >= 0):
        raise OptionError(f"seed must be a whole number from 0 up, not {seed!r}.")
    held = _condition("test", test) if isinstance(test, str) else test and float(test)
    condition = None if where is None else _condition("where", where)
    return Selection(weights, freq, condition, missing, _names("by", by), clusters, held, int(seed))


def covariance(cov: str | None, selection: Selection) -> str:
    kind = cov.lower() if isinstance(cov, str) else cov or "classical"
    check_choice("cov", kind, COVARIANCES)
    if selection.clusters and kind not in ("classical", "hc1"):
        raise OptionError(f"Clustered errors are always CR1, so they cannot also be {cov!r}.")
    return "cluster" if selection.clusters else kind


def formula_list(formulas: Any) -> list[str]:
    listed = list(formulas) if isinstance(formulas, list | tuple) else [formulas]
    if not listed:
        raise OptionError("The list of formulas is empty.")
    return listed


def hints(formulas: Iterable[str], selection: Selection, *others: Node | None) -> Uses:
    sides = [side for formula in formulas for side in parse_formula(formula)]
    sides += [n for n in (*others, selection.where, selection.test) if isinstance(n, Node)]
    weights = filter(None, (selection.weights, selection.freq))
    return uses_of(sides, selection.columns, [*selection.by, *selection.labels], weights)


def bind(selection: Selection, schema: Schema) -> Selection:
    """Check the selection against the columns."""
    for column in filter(None, (selection.weights, selection.freq)):
        field = require(schema, column)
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
