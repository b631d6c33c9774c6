"""Formulas, fields and selections as plain values. Expressions are trees, and are checked again."""

from typing import Any

import pyarrow as pa

from ..design.contrasts import Contrasts
from ..design.frame import Selection
from ..design.plan import Design, plan
from ..formula.checking import check_numeric
from ..formula.nodes import Node
from ..formula.terms import Formula
from ..models.curve import Curve
from ..models.families import FAMILIES, Binomial
from ..models.forms import Form, Linear
from ..schema import Field
from .container import pack_table, pack_values, unpack_table, unpack_values

Plain = dict[str, Any]


def pack_node(node: Node) -> list[Any]:
    """The operator, its value, and its operands. A float goes as text, to keep even infinity."""
    value = [node.value.hex()] if isinstance(node.value, float) else node.value
    return [node.op, value, *map(pack_node, node.args)]


def unpack_node(packed: list[Any]) -> Node:
    op, value, *args = packed
    return Node(
        op,
        tuple(map(unpack_node, args)),
        float.fromhex(value[0]) if isinstance(value, list) else value,
    )


def _pack_fields(fields: dict[str, Field]) -> Plain:
    types = pa.table([pa.nulls(0, field.type) for field in fields.values()], list(fields))
    orders = {name: pack_values(pa.array(f.order, f.type)) for name, f in fields.items() if f.order}
    return {
        "types": pack_table(types),
        "kinds": [[f.kind, f.width] for f in fields.values()],
        "orders": orders,
    }


def _unpack_fields(packed: Plain) -> dict[str, Field]:
    orders = {
        name: tuple(unpack_values(text).to_pylist()) for name, text in packed["orders"].items()
    }
    columns = zip(unpack_table(packed["types"]).schema, packed["kinds"], strict=True)
    return {c.name: Field(c.type, kind, width, orders.get(c.name)) for c, (kind, width) in columns}


def pack_design(design: Design) -> Plain:
    formula = design.formula
    return {
        "text": formula.text,
        "targets": [pack_node(target) for target in formula.targets],
        "terms": [[pack_node(node) for node in term] for term in formula.terms],
        "intercept": formula.intercept,
        "notes": list(formula.notes),
        "fields": _pack_fields(design.fields),
    }


def unpack_design(packed: Plain) -> Design:
    targets = tuple(map(unpack_node, packed["targets"]))
    terms = tuple(tuple(map(unpack_node, term)) for term in packed["terms"])
    formula = Formula(packed["text"], targets, terms, packed["intercept"], tuple(packed["notes"]))
    return plan(formula, _unpack_fields(packed["fields"]), text_targets=True)


def pack_form(form: Form) -> Plain:
    if isinstance(form, Curve):
        nodes = {"target": pack_node(form.target), "expression": pack_node(form.expression)}
        return {
            "kind": "curve",
            "text": form.text,
            **nodes,
            "names": form.names,
            "fields": _pack_fields(form.fields),
        }
    assert isinstance(form, Linear)
    events = form.family.levels if isinstance(form.family, Binomial) else None
    return {
        "kind": "linear",
        "design": pack_design(form.contrasts.design),
        "levels": [pack_values(levels) for levels in form.contrasts.levels],
        "family": form.family and form.family.name,
        "target_levels": None if events is None else pack_values(events),
        "offset": form.offset and pack_node(form.offset),
        "offset_fields": _pack_fields(form.offset_fields),
    }


def unpack_form(packed: Plain) -> Form:
    if packed["kind"] == "curve":
        target, expression = unpack_node(packed["target"]), unpack_node(packed["expression"])
        curve = Curve(
            packed["text"], target, expression, packed["names"], _unpack_fields(packed["fields"])
        )
        check_numeric(Node("+", (target, expression)), curve.fields)
        return curve
    contrasts = Contrasts(
        unpack_design(packed["design"]), tuple(map(unpack_values, packed["levels"]))
    )
    family = packed["family"] and FAMILIES[packed["family"]]()
    family = Binomial(unpack_values(packed["target_levels"])) if packed["target_levels"] else family
    offset, fields = (
        packed["offset"] and unpack_node(packed["offset"]),
        _unpack_fields(packed["offset_fields"]),
    )
    if offset:
        check_numeric(offset, fields)
    return Linear(contrasts, family, offset, fields)


def pack_selection(selection: Selection) -> Plain:
    test = selection.test
    return {
        "weights": selection.weights,
        "freq": selection.freq,
        "where": selection.where and pack_node(selection.where),
        "missing": selection.missing,
        "by": list(selection.by),
        "clusters": list(selection.clusters),
        "test": pack_node(test) if isinstance(test, Node) else test,
        "seed": selection.seed,
    }


def unpack_selection(packed: Plain) -> Selection:
    nodes = {
        name: unpack_node(packed[name])
        for name in ("where", "test")
        if isinstance(packed[name], list)
    }
    lists = {name: tuple(packed[name]) for name in ("by", "clusters")}
    return Selection(**{**packed, **nodes, **lists})
