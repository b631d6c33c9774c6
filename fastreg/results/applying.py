"""Applying a result to data: predictions for one row, in a file or in SQL, and their scores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ..columns import Array, text_array, to_arrow
from ..deploying.one_row import predict_row
from ..deploying.sql import to_sql
from ..errors import DataError, OptionError, listing
from ..fitted.estimates import by_target
from ..fitted.new_data import apply, no_rows_to, select_rows
from ..fitted.predictor import Predictor, scored_weights
from ..fitted.reasons import ROW_STATUSES
from ..fitted.scoring import Scorer
from ..formula.nodes import Node
from ..models.glm import Glm
from ..models.multinomial import Multinomial
from ..passes.job import Job
from ..passes.reducers import Together
from ..passes.resources import Resources
from ..schema import Field, Schema
from ..statistics.descriptive.prediction_errors import Scores
from ..values import cast_unchanged, label_of, labels_of
from .hints import resources_for

if TYPE_CHECKING:
    from .base import Result


def for_one_row(
    fit: "Result", data: Any, unseen: str, fallback: Any, resources: Mapping[str, Any]
) -> Array | None:
    """What `predict` gives, if `data` is one plain row and nothing is wrong with the call."""
    chain = [fit._one_row]
    if fallback is not None:
        for other in fallback if isinstance(fallback, list | tuple) else [fallback]:
            if not hasattr(other, "_one_row") or other._predicted() != fit._predicted():
                return None
            chain.append(other._one_row)
    if None in chain or unseen not in ("raise", "nan"):
        return None
    if resources and (resources_for(data, resources).backend == "cuda" or resources.get("client")):
        return None
    return predict_row(chain, data, unseen == "nan")  # type: ignore[arg-type]


def sql_of(fit: "Result", target: object, table: str | None) -> str:
    singles = by_target(fit._parts)
    outputs = {single.model.targets[0].label: (single, 0) for single in singles}
    if isinstance(model := singles[0].model, Multinomial):
        outputs = {label: (singles[0], k) for k, label in enumerate(labels_of(model.classes))}
    label = next(iter(outputs)) if target is None and len(outputs) == 1 else label_of(target)
    if label not in outputs or (target is None and len(outputs) > 1):
        given = "" if target is None else f", not {target!r}"
        raise OptionError(
            f"An expression gives one value. Choose a target from {listing(outputs, 8)}{given}."
        )
    fit._warn_if_failed()
    return to_sql(*outputs[label], fit._is_batch, table)


def output_tables(
    parts: Iterable[tuple[Sequence[Array], dict[str, Any]]],
    kept: Schema,
    names: Sequence[str],
    statuses: Sequence[str] = (),
) -> Iterator[pa.Table]:
    """Each part has the values for `names` and then any `statuses`; and the columns `kept`."""
    schema, words = None, text_array(ROW_STATUSES)
    for found, copied in parts:
        arrays = [to_arrow(copied[column]) for column in kept]
        for column in found[: len(names)]:
            gaps = np.isnan(column)
            arrays.append(to_arrow(column, gaps if gaps.any() else None))
        arrays += [words.take(to_arrow(codes.astype(np.int8))) for codes in found[len(names) :]]
        if schema is None:
            kinds = [array.type for array in arrays]
            kinds[: len(kept)] = map(_stored_type, kept.values(), kinds)
            schema = pa.schema(zip([*kept, *names, *statuses], kinds, strict=True))
        table = pa.table(arrays, schema.names)
        try:
            if table.schema != schema:
                table = pa.table(list(map(cast_unchanged, arrays, schema.types)), schema=schema)
            yield table
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(f"A kept column changes its type partway through: {error}") from None
    if schema is None:
        kinds = [field.type for field in kept.values()]
        kinds += [pa.float64()] * len(names) + [words.type] * len(statuses)
        yield pa.schema(zip([*kept, *names, *statuses], kinds, strict=True)).empty_table()


def _stored_type(field: Field, first: pa.DataType) -> pa.DataType:
    """A type that holds the column in every block, given its type in the first."""
    return field.type if field.width is None and not pa.types.is_dictionary(first) else first


def scores(
    chains: Sequence[Sequence[Predictor]],
    data: Any,
    where: Node | None,
    is_pooled: bool,
    resources: Resources,
) -> list[Scores]:
    """For each target. Its chain is its own predictor, and then those that it falls back on."""
    predictors, first = [each for chain in chains for each in chain], chains[0][0].estimates
    if len(set(map(_kind_of_scores, predictors))) > 1:
        raise OptionError("To be scored with a fit, a fallback needs the same family and link.")

    def measure(job: Job) -> list[Scores]:
        select_rows(job, predictors, where, scored_weights(first))
        scorers = [Scorer(own, others, is_pooled) for own, *others in chains]
        states = job.reduce(Together(scorers), "Scoring")
        return [s.finish(state, job.backend) for s, state in zip(scorers, states, strict=True)]

    found = apply(predictors, data, resources, measure, True, conditions=[where], where=where)
    if not any(part["n"].any() for part in found):
        raise no_rows_to("score", where)
    return found


def _kind_of_scores(predictor: Predictor) -> object:
    model = predictor.model
    return (model.family.name, model.family.link.name) if isinstance(model, Glm) else None
