"""Expressions that stand where a column's name could: weights, groups, clusters and effects.

Each goes by its text, as if the data had such a column. A `ModelFrame` computes it.
"""

import re
from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import NamedTuple

from ..errors import FormulaError
from ..formula.checking import field_for
from ..formula.constants import CONSTANTS, with_constants
from ..formula.hints import check_key
from ..formula.learnt import Learnt
from ..formula.nodes import Node
from ..formula.parser import parse
from ..schema import Field, Schema, require, require_name


class Computed(NamedTuple):
    name: str
    node: Node
    inputs: tuple[tuple[str, Field], ...]
    field: Field

    @classmethod
    def of(cls, name: str, node: Node, schema: Schema) -> "Computed":
        node = with_constants(node, schema)
        field = replace(field_for(node, schema), role="computed")
        if not node.names():
            raise node.error(f"{name} is the same in every row. Compute it from a column.")
        inputs = tuple((column, require(schema, column)) for column in node.names())
        return cls(name, node, inputs, field)


def expression_in(text: str) -> Node | None:
    """What an option's text means if no column has it for a name."""
    try:
        node = parse(text)
    except FormulaError:
        return None
    return node if node.names() and (node.op, node.value) != ("name", text) else None


def computed_from(text: str, schema: Schema, is_key: bool) -> Computed:
    """Of text that names no column. It may well be a slip in a name such as 'Sales (USD)'."""
    node = expression_in(text)
    is_sound = node and all(name in schema or name in CONSTANTS for name in node.names())
    has_signs = any(sign in text for sign in "(/*+^<>=`")
    is_wordy = not has_signs or re.match(r"[\w ]*\w \(", text)
    if not is_sound and (is_wordy or get_close_matches(text, list(schema), 1, 0.8)):
        require_name(schema, text)
    node = node or parse(text)
    if is_key:
        check_key(node)
        node = node.args[0] if node.calls("C", "factor") and len(node.args) == 1 else node
    return Computed.of(text, node, schema)


def inputs_for(names: Iterable[str], computed: Sequence[Computed]) -> list[str]:
    """The columns to read for these names, each once."""
    inputs = {each.name: each.node.names() for each in computed}
    return list(dict.fromkeys(column for name in names for column in inputs.get(name, (name,))))


def with_computed(schema: Schema, computed: Sequence[Computed]) -> Schema:
    if not computed:
        return schema
    wider = ChainMap({each.name: each.field for each in computed}, schema)  # type: ignore[arg-type]
    return schema.over(wider) if isinstance(schema, Learnt) else wider
