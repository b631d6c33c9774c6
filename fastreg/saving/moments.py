"""Moments as plain values."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from .. import backends
from ..design.encoders import Encoder, KeyEncoder
from ..design.index import Index
from ..design.selection import Selection
from ..fitting.forgetting import wear_names
from ..statistics.cross_products import CrossProducts
from ..statistics.parts import FINGERPRINT_LENGTH, Part, Parts, as_pair, from_pair
from . import container
from .container import (
    pack_array,
    pack_table,
    pack_values,
    unpack_array,
    unpack_table,
    unpack_values,
)
from .structure import Plain, pack_design, pack_selection, unpack_design, unpack_selection


class SavedMoments(NamedTuple):
    sums: CrossProducts
    selection: Selection
    parts: Parts | None
    """None for a file of format 1, which does not record them."""


def save_moments(
    sums: CrossProducts, selection: Selection, parts: Parts, path: Any, inputs: Collection[str]
) -> None:
    assert sums.design is not None
    design, index, (shape, gram, origin, _) = sums.design, sums.index, sums.gram.grams
    tables = sums.levels.tables if sums.levels else {}
    totals = {names: pack_array(table.used) for names, table in sums.totals.tables.items()}
    content = {
        "kind": "moments",
        "formula": design.formula.text,
        "design": pack_design(design),
        "selection": pack_selection(selection),
        "keys": None if index.keys is None else pack_table(index.keys.values()),
        "levels": [pack_values(encoder.values()) for encoder in index.levels],
        "origin": pack_array(origin),
        "gram": pack_array(gram[..., : shape.diagonal[-1] + 1]),
        "wear": totals.pop(wear_names(sums), None),
        "tallies": {name: values for (name,), values in totals.items()},
        "parts": _pack_parts(parts),
        "tables": [
            {
                "factors": list(plan.factors),
                "pairs": [list(pair) for pair in plan.pairs],
                "sums": pack_array(tables[plan.factors].used[..., : len(plan.pairs)]),
            }
            for plan in design.tables
        ],
        "rows_read": sums.rows_read,
        "gaps": sums.gaps,
    }
    container.write(content, path, inputs, is_state=True)


def _pack_parts(parts: Parts) -> Plain:
    rows = [[part.n, *as_pair(part.weight), *part.fingerprint, *part.spreads] for part in parts]
    return {"labels": [part.label for part in parts], "numbers": pack_array(np.ravel(rows))}


def _unpack_parts(packed: Plain, width: int) -> Parts:
    labels, end = packed["labels"], 3 + FINGERPRINT_LENGTH
    rows = unpack_array(packed["numbers"], None).reshape(len(labels), end + width)
    return tuple(
        Part(label, float(row[0]), row[3:end], row[end:], from_pair(*row[1:3]))
        for label, row in zip(labels, rows, strict=True)
    )


def unpack_moments(packed: Plain) -> SavedMoments:
    design, backend = unpack_design(packed["design"], any_coding=True), backends.host()
    levels = [Encoder.of(unpack_values(text)) for text in packed["levels"]]
    keys = None if packed["keys"] is None else KeyEncoder.of(unpack_table(packed["keys"]))
    sums = CrossProducts.of(design, Index(design.factors, levels, keys, grows=True), True, np)
    sums.reserve(backend)
    shape, gram, origin, _ = sums.gram.grams
    count, length = len(gram), shape.diagonal[-1] + 1
    origin[...] = unpack_array(packed["origin"], *origin.shape)
    gram[..., :length] = unpack_array(packed["gram"], count, 2, length)
    for name, values in packed["tallies"].items():
        sums.totals.table((name,), backend).used[...] = unpack_array(values, count, 2, 1)
    if wear := packed.get("wear"):
        worn = sums.totals.table(wear_names(sums), backend).used
        worn[...] = unpack_array(wear, *worn.shape)
    tables = {tuple(table["factors"]): table for table in packed["tables"]}
    for plan in design.tables:
        assert sums.levels is not None
        table, held = tables[plan.factors], sums.levels.tables[plan.factors].used
        places = {tuple(pair): place for place, pair in enumerate(table["pairs"])}
        values = unpack_array(table["sums"], *held.shape[:-1], len(places))
        held[..., : len(plan.pairs)] = values[..., [places[pair] for pair in plan.pairs]]
    sums.rows_read, sums.gaps = packed["rows_read"], dict(packed["gaps"])
    parts = _unpack_parts(packed["parts"], shape.width) if "parts" in packed else None
    return SavedMoments(sums, unpack_selection(packed["selection"]), parts)
