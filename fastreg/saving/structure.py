"""Formulas, fields and selections as plain values. Expressions are trees, and are checked again."""

from typing import Any

import pyarrow as pa

from ..design.computed import Computed
from ..design.contrasts import Contrasts
from ..design.plan import Design, plan
from ..design.selection import Selection
from ..design.spans import Span
from ..formula.checking import check_numeric
from ..formula.nodes import Node
from ..formula.terms import Formula
from ..models.base import Model
from ..models.curve import Curve
from ..models.families import family_named
from ..models.glm import Glm
from ..models.linear import LinearModel
from ..models.multinomial import ClassLogits, Multinomial
from ..schema import Field
from .container import (
    pack_array,
    pack_table,
    pack_values,
    unpack_array,
    unpack_table,
    unpack_values,
)

Plain = dict[str, Any]


def _pack_node(node: Node) -> list[Any]:
    """The operator, its value, and its operands. A float goes as text, to keep even infinity."""
    value = [node.value.hex()] if isinstance(node.value, float) else node.value
    return [node.op, value, *map(_pack_node, node.args)]


def _unpack_node(packed: list[Any]) -> Node:
    op, value, *args = packed
    return Node(
        op,
        tuple(map(_unpack_node, args)),
        float.fromhex(value[0]) if isinstance(value, list) else value,
    )


def _pack_fields(fields: dict[str, Field]) -> Plain:
    types = pa.table([pa.nulls(0, field.type) for field in fields.values()], list(fields))
    orders = {name: pack_values(pa.array(f.order, f.type)) for name, f in fields.items() if f.order}
    kinds = [[field.kind, field.width] for field in fields.values()]
    packed = {"types": pack_table(types), "kinds": kinds, "orders": orders}
    sparse = [name for name, field in fields.items() if field.is_sparse]
    return packed | {"sparse": sparse} if sparse else packed


def _unpack_fields(packed: Plain) -> dict[str, Field]:
    orders = {
        name: tuple(unpack_values(text).to_pylist()) for name, text in packed["orders"].items()
    }
    columns = zip(unpack_table(packed["types"]).schema, packed["kinds"], strict=True)
    sparse = packed.get("sparse", ())
    return {
        c.name: Field(c.type, kind, width, orders.get(c.name), is_sparse=c.name in sparse)
        for c, (kind, width) in columns
    }


def pack_design(design: Design) -> Plain:
    formula = design.formula
    return {
        "text": formula.text,
        "targets": [_pack_node(target) for target in formula.targets],
        "terms": [[_pack_node(node) for node in term] for term in formula.terms],
        "intercept": formula.intercept,
        "notes": list(formula.notes),
        "fields": _pack_fields(design.fields),
        "effects": [list(columns) for columns in formula.effects],
        "endogenous": formula.endogenous,
    }


def unpack_design(packed: Plain, any_coding: bool = False) -> Design:
    targets = tuple(map(_unpack_node, packed["targets"]))
    terms = tuple(tuple(map(_unpack_node, term)) for term in packed["terms"])
    parts = tuple(map(tuple, packed.get("effects", ()))), packed.get("endogenous", 0)
    formula = Formula(
        packed["text"], targets, terms, packed["intercept"], tuple(packed["notes"]), *parts
    )
    return plan(formula, _unpack_fields(packed["fields"]), True, any_coding)


def pack_model(model: Model) -> Plain:
    if isinstance(model, Curve):
        nodes = {"target": _pack_node(model.target), "expression": _pack_node(model.expression)}
        return {
            "kind": "curve",
            "text": model.text,
            **nodes,
            "names": model.names,
            "fields": _pack_fields(model.fields),
        }
    if isinstance(model, Multinomial):
        classes = {"family": "multinomial", "target_levels": pack_values(model.classes)}
        return pack_model(model.logits) | classes
    assert isinstance(model, LinearModel)
    packed = {
        "kind": "linear",
        "design": pack_design(model.contrasts.design),
        "levels": [pack_values(levels) for levels in model.contrasts.levels],
        "family": None,
    }
    if not isinstance(model, Glm):
        return packed
    return packed | {
        "family": model.family.name,
        "link": model.family.link.name,
        # As text, to keep even infinity.
        "shapes": {
            n: str(v) for n in model.family.options() if (v := getattr(model.family, n)) is not None
        },
        "thetas": None if model.thetas is None else pack_array(model.thetas),
        "target_levels": None if model.classes is None else pack_values(model.classes),
        "offset": model.offset and _pack_node(model.offset),
        "offset_fields": _pack_fields(model.offset_fields),
    }


def unpack_model(packed: Plain, keys: int) -> Model:
    if packed["kind"] == "curve":
        target, expression = _unpack_node(packed["target"]), _unpack_node(packed["expression"])
        curve = Curve(
            packed["text"], target, expression, packed["names"], _unpack_fields(packed["fields"])
        )
        check_numeric(Node("+", (target, expression)), curve.fields)
        return curve
    contrasts = Contrasts(
        unpack_design(packed["design"]), tuple(map(unpack_values, packed["levels"]))
    )
    if packed["family"] is None:
        return LinearModel(contrasts)
    classes = packed["target_levels"] and unpack_values(packed["target_levels"])
    if packed["family"] == "multinomial":
        return Multinomial(ClassLogits(contrasts, classes))
    offset = packed["offset"] and _unpack_node(packed["offset"])
    fields = _unpack_fields(packed["offset_fields"])
    if offset:
        check_numeric(offset, fields)
    shapes = {name: float(text) for name, text in packed.get("shapes", {}).items()}
    family = family_named(packed["family"], packed.get("link"), **shapes)
    thetas = packed.get("thetas") and unpack_array(packed["thetas"], keys)
    return Glm(contrasts, family, offset, fields, classes, thetas)


def pack_selection(selection: Selection) -> Plain:
    test = selection.test
    return {
        "weights": selection.weights,
        "freq": selection.freq,
        "where": selection.where and _pack_node(selection.where),
        "missing": selection.missing,
        "by": list(selection.by),
        "clusters": list(selection.clusters),
        "test": _pack_node(test) if isinstance(test, Node) else test,
        "seed": selection.seed,
        "time": selection.time,
        "unit": selection.unit,
        "lags": str(selection.lags) if isinstance(selection.lags, Span) else selection.lags,
        "computed": [
            [each.name, _pack_node(each.node), _pack_fields(dict(each.inputs))]
            for each in selection.computed
        ],
    }


def unpack_selection(packed: Plain) -> Selection:
    nodes = {
        name: _unpack_node(packed[name])
        for name in ("where", "test")
        if isinstance(packed[name], list)
    }
    lists = {name: tuple(packed[name]) for name in ("by", "clusters")}
    lists["computed"] = tuple(
        Computed.of(name, _unpack_node(node), _unpack_fields(fields))
        for name, node, fields in packed.get("computed", ())
    )
    spans = (
        {"lags": Span.parse("lags", packed["lags"])} if isinstance(packed.get("lags"), str) else {}
    )
    return Selection(**{**packed, **nodes, **lists, **spans})
