"""New rows that a fit does not determine. Each is an error or a gap, as `unseen=` says."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fastreg_kernels.layout import MISSING

from ..columns import Array, Labels, Numbers, to_arrow
from ..design.frame import ModelFrame
from ..design.index import Codes
from ..design.terms import inputs_of
from ..errors import DataError, listing
from ..formula.nodes import Node
from ..models.jacobian import Jacobian
from ..solvers.absorbed.within import UNDETERMINED
from ..values import labels_of
from . import estimability

if TYPE_CHECKING:
    from .predictor import Predictor


def refuse_unseen(
    predictor: "Predictor", frame: ModelFrame, unknown: Array, nodes: list[Node], noun: str
) -> None:
    unknown = unknown & frame.usable()
    if not bool(unknown.any()):
        return
    if predictor.unseen == "raise":
        found = frame.backend.to_host(frame.xp.flatnonzero(unknown)[:100])
        values = zip(*(_labels_at(frame, node, found) for node in nodes), strict=True)
        raise DataError(
            f"Column {listing(node.label for node in nodes)} has {noun} that the model was not "
            f"fitted on: {listing(dict.fromkeys(map(', '.join, values)), 5)}, first at "
            f"{frame.block.place(int(found[0]))}. Pass unseen='nan' to predict NaN for them."
        )
    frame.flag(unknown, MISSING)


def refuse_undetermined(predictor: "Predictor", frame: ModelFrame, codes: Codes) -> None:
    xp, jacobian = frame.xp, predictor.jacobian(frame, codes)
    along, least = jacobian.times(_screen(predictor, frame))
    suspects = xp.flatnonzero(estimability.is_undetermined(along, abs(least)) & frame.usable())
    if not len(suspects):
        return
    lengths = xp.sqrt(
        jacobian.at(suspects).squared_norms(predictor.inverse_cholesky(frame.backend))
    )
    slack = _rounding(predictor, frame, jacobian.at(suspects))
    lost = xp.flatnonzero(estimability.is_undetermined(along[suspects], lengths + slack))
    if len(lost) and predictor.unseen == "raise":
        first = suspects[lost[:1]]
        names = _needed(predictor, jacobian.at(first), float(lengths[lost[0]]))
        raise DataError(
            f"The model was not fitted on any row like {frame.block.place(int(first[0]))}: its "
            f"prediction needs {listing(names, 5)}, which the data did not determine. "
            "Pass unseen='nan' to predict NaN for such rows."
        )
    frame.status[suspects[lost]] = MISSING


def refuse_unconnected(predictor: "Predictor", frame: ModelFrame, codes: Codes) -> None:
    along, arrays = predictor.absorbed(frame, codes, "null"), predictor.estimates.arrays
    if "null" in arrays:
        along += predictor.jacobian(frame, codes).times(
            predictor.on(frame.backend, "null", lambda: arrays["null"][:, None])
        )[0]
    is_lost = (abs(along) > UNDETERMINED) & frame.usable()
    if predictor.unseen == "raise" and bool(is_lost.any()):
        place = frame.block.place(int(is_lost.argmax()))
        raise DataError(
            f"The model was not fitted on any row like {place}: no rows connect its levels, "
            "or it changes a term that they absorbed. "
            "Pass unseen='nan' to predict NaN for such rows."
        )
    frame.flag(is_lost, MISSING)


def _screen(predictor: "Predictor", frame: ModelFrame) -> Array:
    return predictor.on(frame.backend, "null", lambda: estimability.screen(predictor.estimates))


def _rounding(predictor: "Predictor", frame: ModelFrame, jacobian: Jacobian) -> Array | float:
    """What float32 may put along the null space, in new rows for a model fitted in float64."""
    columns = (frame.evaluator.column(node) for node in inputs_of(frame.terms))
    if not any(isinstance(c, Numbers) and c.values.dtype == np.float32 for c in columns):
        return 0.0
    return 2.0**-24 * jacobian.magnitudes().times(abs(_screen(predictor, frame)[:, :1]))[0]


def _needed(predictor: "Predictor", row: Jacobian, length: float) -> list[str]:
    """The dropped terms on which one row depends."""
    fit, key = predictor.estimates, 0 if row.keys is None else int(row.keys[0])
    null = fit.null and fit.null.of_key(key)
    assert null is not None
    row = replace(row, keys=None, origin=row.origin[key : key + 1])
    along = abs(row.backend.to_host(row.times(row.backend.to_device(null.vectors[None])))[:, 0])
    is_needed = estimability.is_undetermined(along, length) | (along == along.max())
    return [fit.model.names[term - fit.shown.start] for term in null.terms[is_needed]]


def _labels_at(frame: ModelFrame, node: Node, positions: Array) -> list[str]:
    column, kind = frame.key(node)
    if isinstance(column, Labels):
        codes = (
            positions if column.codes is None else frame.backend.to_host(column.codes)[positions]
        )
        return labels_of(column.dictionary.take(to_arrow(codes)))
    assert isinstance(column, Numbers)
    return labels_of(to_arrow(frame.backend.to_host(column.values)[positions]).view(kind))
