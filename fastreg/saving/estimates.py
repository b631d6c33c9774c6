"""Fitted models as plain values."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..columns import Array
from ..fitted.classes import ClassEstimates
from ..fitted.estimates import Estimates
from ..models.multinomial import Multinomial
from ..solvers.directions import Directions
from ..text import plain
from . import container
from .container import (
    pack_array,
    pack_table,
    unpack_array,
    unpack_table,
)
from .effects import pack_effect, unpack_effect
from .structure import (
    Plain,
    pack_model,
    pack_selection,
    unpack_model,
    unpack_selection,
)

_ABSENT_IN_FORMAT_1: Plain = {
    **dict.fromkeys(["null", "lone", "unbounded", "null_terms", "lengths", "spread"]),
    "first_stages": [],
    "effects": [],
}


class SavedFits(NamedTuple):
    parts: list[Estimates]
    is_batch: bool


def save_fits(
    parts: Sequence[Estimates], is_batch: bool, path: Any, inputs: Collection[str]
) -> None:
    first = parts[0]
    content = {
        "kind": "fits" if is_batch else "fit",
        "formula": first.model.text,
        "names": first.model.names,
    }
    # For people and other programs. Loading reads the arrays.
    readable = {} if is_batch else {"coef": plain(first.reported[0, 0])}
    keys = None if first.keys is None else pack_table(first.keys)
    container.write(
        {**content, **readable, "keys": keys, "parts": [_pack(p) for p in parts]}, path, inputs
    )


def _pack(fit: Estimates) -> Plain:
    lower = np.tri(fit.coef.shape[2], dtype=bool) if fit.has_errors else None
    return {
        "method": fit.method,
        "form": pack_model(fit.model),
        "selection": pack_selection(fit.selection),
        **{name: pack_array(getattr(fit, name)) for name in ("coef", "level", "origin")},
        "root": pack_array(fit.inverse_cholesky[:, lower]) if fit.has_errors else None,
        "meat": None if fit.meat is None else pack_array(fit.meat),
        "stats": {name: pack_array(values) for name, values in fit.stats.items()},
        "paths": {name: pack_array(values) for name, values in fit.paths.items()},
        "seen": [pack_array(seen) for seen in fit.seen],
        "details": plain(fit.details),
        "null": _pack_directions(fit.null),
        "lone": _pack_directions(fit.lone),
        "unbounded": _pack_directions(fit.unbounded),
        "first_stages": [_pack(stage) for stage in fit.first_stages],
        "effects": [pack_effect(effect) for effect in fit.effects],
        "null_terms": pack_array(fit.arrays["null"]) if "null" in fit.arrays else None,
        "spread": pack_array(fit.arrays["spread"]) if "spread" in fit.arrays else None,
        # Worked out again from the root, they would differ in the last bit.
        "lengths": pack_array(fit.lengths) if fit.has_errors else None,
    }


def _pack_directions(found: Directions | None) -> Plain | None:
    return None if found is None else {name: pack_array(a) for name, a in vars(found).items()}


def _unpack_directions(packed: Plain | None, count: int, terms: int) -> Directions | None:
    if packed is None:
        return None
    vectors = unpack_array(packed["vectors"], None, terms)
    keys, dropped = (unpack_array(packed[n], len(vectors)).astype(int) for n in ("keys", "terms"))
    return Directions(np.arange(count)[keys], vectors, np.arange(terms)[dropped])


def _unpack_arrays(packed: Plain, count: int, targets: int, terms: int) -> dict[str, Array]:
    shapes = {"coef": (targets, terms), "level": (targets,), "origin": (terms + targets,)}
    arrays = {name: unpack_array(packed[name], count, *shape) for name, shape in shapes.items()}
    if packed["root"] is not None:
        factor = arrays["inverse_cholesky"] = np.zeros((count, terms, terms))
        lower = unpack_array(packed["root"], count, terms * (terms + 1) // 2)
        factor[:, np.tri(terms, dtype=bool)] = lower
    for name, saved_as in (("lengths", "lengths"), ("spread", "spread"), ("null", "null_terms")):
        if packed[saved_as] is not None:
            arrays[name] = unpack_array(packed[saved_as], count, terms)
    return arrays


def _unpack(packed: Plain, keys: pa.Table | None) -> Estimates:
    count = 1 if keys is None else keys.num_rows
    model = unpack_model(packed["form"], count)
    targets = len(model.targets)
    terms = len(model.names) + (not model.intercept)
    absorbed = zip(
        model.contrasts.design.formula.effects if model.contrasts else (),
        packed["effects"],
        strict=True,
    )
    contrasts = model.logits.contrasts if isinstance(model, Multinomial) else model.contrasts
    levels = contrasts.levels if contrasts and packed["seen"] else ()
    seen = zip(packed["seen"], levels, strict=True)
    return (ClassEstimates if isinstance(model, Multinomial) else Estimates)(
        model,
        packed["method"],
        unpack_selection(packed["selection"]),
        keys,
        _unpack_arrays(packed, count, targets, terms),
        {name: unpack_array(values, count, None) for name, values in packed["stats"].items()},
        [unpack_array(used, count, len(known)) for used, known in seen],
        packed["meat"] and unpack_array(packed["meat"], count, targets, terms, terms),
        {name: unpack_array(values, *values["shape"]) for name, values in packed["paths"].items()},
        packed["details"],
        _unpack_directions(packed["null"], count, terms),
        _unpack_directions(packed["lone"], count, terms),
        _unpack_directions(packed["unbounded"], count, terms),
        first_stages=[_unpack(stage, keys) for stage in packed["first_stages"]],
        effects=[unpack_effect(effect, columns, count, targets) for columns, effect in absorbed],
    )


def unpack_fits(packed: Plain) -> SavedFits:
    keys = None if packed["keys"] is None else unpack_table(packed["keys"])
    parts = [_unpack(_ABSENT_IN_FORMAT_1 | part, keys) for part in packed["parts"]]
    return SavedFits(parts, {"fit": False, "fits": True}[packed["kind"]])
