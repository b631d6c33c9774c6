"""Opening data for fitted models: how it is read, whether it suits them, and which rows count."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from ..columns import TICKS_PER_DAY
from ..design.encoders import Encoder, KeyEncoder
from ..design.plan import column_names
from ..design.selection import bind
from ..design.uses import uses_of
from ..errors import DataError, SchemaError
from ..formula.checking import days, kind_of
from ..formula.nodes import Node, name
from ..passes.job import Job, Needs, run
from ..passes.resources import Resources
from ..schema import Field, Schema, require
from ..sources import Uses
from ..spelled import is_spelled
from ..values import convert
from .predictor import Predictor

Result = TypeVar("Result")


def apply(
    predictors: Sequence[Predictor],
    data: Any,
    resources: Resources,
    work: Callable[[Job], Result],
    with_targets: bool = False,
    kept: tuple[str, ...] = (),
    conditions: Sequence[Node | float | None] = (),
    where: Node | None = None,
) -> Result:
    """Open data for these predictors, check that it suits them, and do `work`.

    A text file must be told of the `conditions` that `work` will apply. Rows that fail
    `where`, which is one of them, may be left unread.
    """
    names = [column for predictor in predictors for column in predictor.columns(with_targets)]
    splines = [node for node in predictors[0].model.expressions if node.op == "basis"]

    def checked(job: Job) -> Result:
        for predictor in predictors:
            _check_columns(predictor, job.schema, with_targets)
        job.reads(Needs.of(job.schema, names, kept).with_splines(splines))
        return work(job)

    # The targets of one fit read the same columns in the same way, and a fallback may not.
    unlike = {(each.model.text, each.selection.by): each for each in predictors[::-1]}.values()
    fields = {column: field for each in unlike for column, field in each.fields.items()}
    data = _with_times(data, fields) if isinstance(data, dict) else data
    trees = [condition for condition in conditions if isinstance(condition, Node)]
    uses = reduce(Uses.joined, (_uses(each, with_targets, kept, trees) for each in unlike))
    return run(data, uses._replace(where=where), resources, checked)


def select_rows(
    job: Job, predictors: Sequence[Predictor], where: Node | None, weights: str | None
) -> None:
    """Those that pass `where`; with `weights` and the first fit's `freq`, if the data has them."""
    fitted = predictors[0].estimates.selection
    named = {"freq": fitted.freq, "weights": weights}
    present: dict[str, Any] = {k: c for k, c in named.items() if fitted.can_read(c, job.schema)}
    chosen = bind(replace(predictors[0].selection, where=where, **present), job.schema)
    for predictor in predictors:
        own = predictor.selection
        predictor.selection = replace(chosen, by=own.by, computed=own.computed + chosen.computed)
    if extra := [column for column in chosen.columns if column not in job.request.columns]:
        job.reads(Needs.of(job.schema, [*job.request.columns, *extra]))


def no_rows_to(verb: str, where: Node | None) -> DataError:
    causes = "has a gap or an unseen level" + (", or fails where=" if where else "")
    return DataError(f"There are no rows to {verb}: each {causes}.")


def _with_times(values: dict[str, Any], fields: dict[str, Field]) -> dict[str, Any]:
    """Typed-in dates are read as they are in a condition."""

    def parsed(column: str, value: Any) -> Any:
        texts = [value] if isinstance(value, str) else value
        is_time = column in fields and fields[column].kind == "time"
        if not (is_time and isinstance(texts, list) and all(isinstance(t, str) for t in texts)):
            return value
        tz = getattr(fields[column].type, "tz", None)
        zone = (Node("text", value=tz),) if tz else ()
        microseconds = [int(days(Node("text", zone, t)) * TICKS_PER_DAY["us"]) for t in texts]
        times = np.array(microseconds, "datetime64[us]")
        return times[0] if isinstance(value, str) else times

    return {column: parsed(column, value) for column, value in values.items()}


def _uses(
    predictor: Predictor, with_targets: bool, kept: Sequence[str], conditions: Sequence[Node]
) -> Uses:
    names = predictor.columns(with_targets)
    keys = predictor.estimates.keys
    fields = {column: field.type for column, field in predictor.fields.items()}
    fields.update(zip(keys.column_names, keys.schema.types, strict=True) if keys else ())
    text = [column for column, kind in fields.items() if "string" in str(kind)]
    labels = [str(f.values.value) for f in predictor.index.factors if f.values.op == "name"]
    labels += [column for effect in predictor.estimates.effects for column in effect.columns]
    labels += [*predictor.selection.by, *(c for c in kept if c not in names)]
    values = _numeric_columns(predictor).intersection(names)
    conditions = [*conditions, *(each.node for each in predictor.computed)]
    return uses_of(conditions, [*names, *kept], labels, values, text)


def _check_columns(predictor: Predictor, schema: Schema, with_targets: bool) -> None:
    numeric = _numeric_columns(predictor)
    for each in predictor.computed:
        kind_of(each.node, schema)
    for column in predictor.columns(with_targets):
        found, known = require(schema, column), predictor.model.fields.get(column)
        if known is None or str(found.type) == "null":
            continue
        if found.width != known.width:
            shapes = [f"{f.width} columns" if f.width else "one dimension" for f in (found, known)]
            raise SchemaError(f"{column!r} has {shapes[0]}, but had {shapes[1]} in the fit.")
        is_odd = found.kind == "category" or (found.kind == "time") != (known.kind == "time")
        is_days = known.kind == "time" and found.kind == "number"
        if found.kind == "other" or (column in numeric and is_odd and not is_days):
            held = f"{known.kind}s" if is_spelled(known) else known.type
            raise SchemaError(f"Column {column!r} holds {found.type}, but held {held} in the fit.")
        if is_spelled(known) and not is_spelled(found):
            _look_up_by_value(predictor, column, found.type)


def _look_up_by_value(predictor: Predictor, column: str, kind: pa.DataType) -> None:
    """Codes such as 01, which the fit also used as numbers, now come as numbers."""

    def as_values(labels: pa.Array) -> pa.Array:
        values = convert(labels, kind)
        if len(values.unique()) < len(labels):
            raise SchemaError(
                f"The model's labels of {column!r} cannot be told apart as {kind}. "
                "Give the data as the fit had it, with those labels."
            )
        return values

    index = predictor.index
    levels = [
        Encoder.of(as_values(known.values())) if factor.values == name(column) else known
        for factor, known in zip(index.factors, index.levels, strict=True)
    ]
    predictor.index = replace(index, levels=levels)
    if index.keys is not None and column in index.keys.names:
        keys = index.keys.values()
        labels = keys[column].combine_chunks().dictionary_encode(null_encoding="encode")
        values = as_values(labels.dictionary).take(labels.indices)
        predictor.index.keys = KeyEncoder.of(
            keys.set_column(keys.column_names.index(column), column, values)
        )


def _numeric_columns(predictor: Predictor) -> set[str]:
    contrasts = predictor.model.contrasts
    nodes = [n for term in contrasts.design.dense for n in term] if contrasts else []
    nodes += [f.values for f in predictor.index.factors if f.values.op != "name"]
    used = column_names(nodes) if contrasts else predictor.model.fields
    return {column for column in used if predictor.model.fields[column].kind != "category"}
