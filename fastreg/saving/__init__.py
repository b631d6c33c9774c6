"""Saving and loading results and moments. A file holds data alone: no pickle and no code."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .. import backends
from ..design.encoders import Encoder, KeyEncoder
from ..design.frame import Selection
from ..design.index import Index
from ..errors import FileError
from ..fitted.estimates import Estimates
from ..fitting.moments import Moments
from ..results.fit import Fit
from ..results.fits import Fits
from ..results.tables import plain
from ..solvers.directions import Directions
from ..statistics.accumulate import new_sums
from ..statistics.cross_products import COUNT, DROPPED, LOG_WEIGHT, CrossProducts
from . import container
from .container import (
    pack_array,
    pack_table,
    pack_values,
    unpack_array,
    unpack_table,
    unpack_values,
)
from .structure import (
    Plain,
    pack_design,
    pack_form,
    pack_selection,
    unpack_design,
    unpack_form,
    unpack_selection,
)

_TALLIES = {"dropped": DROPPED, "count": COUNT, "log_weight": LOG_WEIGHT}
_NOT_IN_VERSION_1 = dict.fromkeys(["null", "lone", "unbounded"])


def save_result(
    parts: Sequence[Estimates], is_batch: bool, path: Any, inputs: Collection[str]
) -> None:
    first = parts[0]
    content = {
        "kind": "fits" if is_batch else "fit",
        "formula": first.form.text,
        "names": first.form.names,
    }
    # For people and other programs. Loading reads the arrays.
    readable = {} if is_batch else {"coef": plain(first.reported[0, 0])}
    keys = None if first.keys is None else pack_table(first.keys)
    container.write(
        {**content, **readable, "keys": keys, "parts": [_pack(p) for p in parts]}, path, inputs
    )


def _pack(fit: Estimates) -> Plain:
    lower = np.tri(fit.coef.shape[2], dtype=bool)
    return {
        "method": fit.method,
        "form": pack_form(fit.form),
        "selection": pack_selection(fit.selection),
        **{name: pack_array(getattr(fit, name)) for name in ("coef", "level", "origin")},
        "root": None
        if fit.inverse_cholesky is None
        else pack_array(fit.inverse_cholesky[:, lower]),
        "meat": None if fit.meat is None else pack_array(fit.meat),
        "stats": {name: pack_array(values) for name, values in fit.stats.items()},
        "paths": {name: pack_array(values) for name, values in fit.paths.items()},
        "seen": [pack_array(seen) for seen in fit.seen],
        "details": plain(fit.details),
        "null": _pack_directions(fit.null),
        "lone": _pack_directions(fit.lone),
        "unbounded": _pack_directions(fit.unbounded),
    }


def _pack_directions(found: Directions | None) -> Plain | None:
    return None if found is None else {name: pack_array(a) for name, a in vars(found).items()}


def _unpack_directions(packed: Plain | None, count: int, terms: int) -> Directions | None:
    if packed is None:
        return None
    vectors = unpack_array(packed["vectors"], None, terms)
    keys, dropped = (unpack_array(packed[n], len(vectors)).astype(int) for n in ("keys", "terms"))
    return Directions(np.arange(count)[keys], vectors, np.arange(terms)[dropped])


def _unpack(packed: Plain, keys: pa.Table | None) -> Estimates:
    form = unpack_form(packed["form"])
    count, targets = 1 if keys is None else keys.num_rows, len(form.targets)
    terms, inverse_cholesky = len(form.names) + (not form.intercept), None
    if packed["root"] is not None:
        inverse_cholesky = np.zeros((count, terms, terms))
        inverse_cholesky[:, np.tri(terms, dtype=bool)] = unpack_array(
            packed["root"], count, terms * (terms + 1) // 2
        )
    levels = form.contrasts.levels if form.contrasts and packed["seen"] else ()
    return Estimates(
        form,
        packed["method"],
        unpack_selection(packed["selection"]),
        keys,
        unpack_array(packed["coef"], count, targets, terms),
        unpack_array(packed["level"], count, targets),
        unpack_array(packed["origin"], count, terms + targets),
        inverse_cholesky,
        {name: unpack_array(values, count, None) for name, values in packed["stats"].items()},
        [
            unpack_array(seen, count, len(known))
            for seen, known in zip(packed["seen"], levels, strict=True)
        ],
        packed["meat"] and unpack_array(packed["meat"], count, targets, terms, terms),
        {name: unpack_array(values, *values["shape"]) for name, values in packed["paths"].items()},
        packed["details"],
        _unpack_directions(packed["null"], count, terms),
        _unpack_directions(packed["lone"], count, terms),
        _unpack_directions(packed["unbounded"], count, terms),
    )


def _used(sums: CrossProducts, factors: tuple[int, ...]) -> tuple[slice, ...]:
    return slice(sums.index.key_count), *(slice(len(sums.index.levels[f])) for f in factors)


def save_moments(
    sums: CrossProducts, selection: Selection, path: Any, inputs: Collection[str]
) -> None:
    assert sums.design is not None
    keys, index = _used(sums, ()), sums.index
    content = {
        "kind": "moments",
        "formula": sums.design.formula.text,
        "design": pack_design(sums.design),
        "selection": pack_selection(selection),
        "keys": None if index.keys is None else pack_table(index.keys.values()),
        "levels": [pack_values(encoder.values()) for encoder in index.levels],
        "origin": pack_array(sums.origin[keys]),
        "gram": pack_array(sums.gram[keys][..., : sums.packing.diagonal[-1] + 1]),
        "tallies": {
            n: pack_array(sums.tallies[k][keys]) for n, k in _TALLIES.items() if k in sums.tallies
        },
        "tables": [
            {
                "factors": list(plan.factors),
                "pairs": [list(pair) for pair in plan.pairs],
                "sums": pack_array(
                    sums.tables[plan.factors][_used(sums, plan.factors)][..., : len(plan.pairs)]
                ),
            }
            for plan in sums.table_plans
        ],
        "rows_read": sums.rows_read,
        "gaps": dict(sums.gaps),
    }
    container.write(content, path, inputs)


def _unpack_moments(packed: Plain) -> Moments:
    design, backend = unpack_design(packed["design"]), backends.host()
    levels = [Encoder.of(unpack_values(text)) for text in packed["levels"]]
    keys = None if packed["keys"] is None else KeyEncoder.of(unpack_table(packed["keys"]))
    sums = new_sums(design, Index(design.factors, levels, keys, grows=True), True, backend)
    sums.make_room(backend)
    count, length = sums.index.key_count, sums.packing.diagonal[-1] + 1
    sums.origin[...] = unpack_array(packed["origin"], *sums.origin.shape)
    sums.gram[..., :length] = unpack_array(packed["gram"], count, 2, length)
    sums.tallies = {
        _TALLIES[name]: unpack_array(a, count, 2, 1) for name, a in packed["tallies"].items()
    }
    tables = {tuple(table["factors"]): table for table in packed["tables"]}
    for plan in sums.table_plans:
        table, held = tables[plan.factors], sums.tables[plan.factors][_used(sums, plan.factors)]
        places = {tuple(pair): place for place, pair in enumerate(table["pairs"])}
        values = unpack_array(table["sums"], *held.shape[:-1], len(places))
        held[..., : len(plan.pairs)] = values[..., [places[pair] for pair in plan.pairs]]
    sums.rows_read, sums.gaps = packed["rows_read"], Counter(packed["gaps"])
    return Moments(sums, unpack_selection(packed["selection"]))


def load(path: str | os.PathLike[str]) -> Any:
    """The `Fit`, `Fits` or `Moments` that was saved to this file."""
    content = container.read(path)
    try:
        if content["kind"] == "moments":
            return _unpack_moments(content)
        keys = None if content["keys"] is None else unpack_table(content["keys"])
        parts = [_unpack(_NOT_IN_VERSION_1 | part, keys) for part in content["parts"]]
        return {"fit": Fit, "fits": Fits}[content["kind"]](parts, is_loaded=True)
    except (LookupError, TypeError, ValueError, AttributeError, pa.ArrowException) as error:
        raise FileError(f"{path} is damaged: {error!r}") from None
