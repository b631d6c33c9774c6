"""What a GLM works out with no rows: its design, its offset, and whether its target is labels."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...columns import is_text, take
from ...design.contrasts import Contrasts, sorted_levels
from ...design.encoders import Encoder
from ...design.plan import Design, plan
from ...design.selection import Selection, key_schema
from ...errors import FormulaError
from ...formula.checking import check_numeric, kind_of
from ...formula.constants import with_constants
from ...formula.nodes import Node, call, name
from ...formula.parser import parse
from ...formula.terms import Formula
from ...models.families import Family
from ...models.glm import Glm
from ...schema import Field, Schema, require
from ...statistics.accumulate import Accumulate
from ...values import labels_of
from ..first_pass import Inspect, check_classes


class GlmPlan(NamedTuple):
    design: Design
    classes: Design | None
    """For a target of labels, a design in which it is the one category."""
    offset: Node | None
    offset_fields: dict[str, Field]
    inspect: Inspect


def offset_of(text: str | None, schema: Schema) -> tuple[Node | None, dict[str, Field]]:
    if text is None:
        return None, {}
    offset = with_constants(name(text) if text in schema else parse_offset(text), schema)
    return offset, {column: require(schema, column) for column in offset.names()}


def plan_glm(
    formula: Formula,
    schema: Schema,
    selection: Selection,
    family: Family | None,
    offset: Node | None,
    added: dict[str, Field],
) -> GlmPlan:
    """With no family, the model is multinomial."""
    classes = _classes(formula, schema, family)
    (target,) = (checked,) = formula.targets
    if classes is not None:
        target = classes.factors[0].values
        # A number that is missing just where the label is.
        checked = Node("%", (Node("number", value=1), Node("not", (call("is_null", target),))))
    design = plan(replace(formula, targets=(target,)), schema, text_targets=classes is not None)
    if offset is not None:
        check_numeric(offset, schema)
    screened = plan(replace(formula, targets=(checked, *filter(None, [offset]))), schema)
    accumulate = Accumulate([screened], selection, key_schema(selection.by, schema), True)
    inspect = Inspect(accumulate, target, family, classes and classes.factors[0].field.type)
    return GlmPlan(design, classes, offset, added, inspect)


def _classes(formula: Formula, schema: Schema, family: Family | None) -> Design | None:
    (target,) = formula.targets
    if family is not None and not family.is_binary:
        return None
    if not (target.calls("C", "factor") or kind_of(target, schema) == "category"):
        if family is not None:
            return None
        target = call("C", target)
    return plan(replace(formula, targets=(), terms=((target,),)), schema, any_coding=True)


def parse_offset(text: str) -> Node:
    """An expression, or else the name of a column that would need backticks in one."""
    try:
        return parse(text)
    except FormulaError:
        if not isinstance(text, str):
            raise
        return name(text)


def ordered_classes(classes: Design, found: Encoder | None) -> pa.Array:
    """The other level, and then the event."""
    assert found is not None
    (factor,) = classes.factors
    check_classes(factor.values, found, fewest=2)
    levels = take(found.values(), sorted_levels(factor, found.values()))
    if factor.reference is not None:
        is_reversed = Contrasts(classes, (levels,)).references[0] == 1
    else:  # By the alphabet, whatever the case: "Yes" follows "no".
        first, second = (label.casefold() for label in labels_of(levels))
        is_reversed = is_text(levels.type) and not factor.field.order and first > second
    return take(levels, np.array([1, 0])) if is_reversed else levels


def event_notes(model: Glm) -> list[str]:
    if model.classes is None:
        return []
    return [f"The event is {model.targets[0].label} = {labels_of(model.classes)[1]!r}."]
