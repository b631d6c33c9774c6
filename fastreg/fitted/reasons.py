"""Where each row's prediction came from, or why it has none."""

from functools import reduce
from operator import or_

import numpy as np

from ..backends import Backend
from ..columns import Array, Block
from ..design.frame import ModelFrame
from ..design.terms import inputs_of
from .estimates import STATUSES
from .predictor import Predictor

_OF_ROWS = ("fallback", "unseen group", "missing input", "unseen level", "undetermined")
ROW_STATUSES = (*STATUSES, *_OF_ROWS)
FALLBACK, _UNSEEN_GROUP, _MISSING_INPUT, _UNSEEN_LEVEL, _UNDETERMINED = map(
    ROW_STATUSES.index, _OF_ROWS
)


def row_statuses(predictor: Predictor, block: Block, lacking: Array, backend: Backend) -> Array:
    """By target and row, a position in ROW_STATUSES. `lacking` marks the rows with no prediction.

    A row that has one gets the status of its model, and so does a row whose group has no model.
    """
    xp, frame = backend.xp, ModelFrame(block, predictor.selection, backend)
    keys = predictor.index.encode(frame, backend).keys
    keys = xp.zeros(block.rows, np.int64) if keys is None else keys
    known, fit = xp.maximum(keys, 0), predictor.estimates
    statuses = predictor.on(backend, "status", lambda: fit.status().T).take(known, axis=1)
    if not bool(lacking.any()):
        return statuses
    frame, codes = predictor.frame(block, backend)
    is_refused = ~frame.usable()
    predictor.linear(frame, codes)
    columns = map(frame.evaluator.column, inputs_of(frame.terms))
    has_gap = reduce(or_, map(frame.evaluator.gaps, columns), xp.zeros(block.rows, bool))
    reasons = xp.where(has_gap, _MISSING_INPUT, xp.where(is_refused, _UNSEEN_LEVEL, _UNDETERMINED))
    has_model = ~predictor.on(backend, "void", lambda: fit.is_void)[known]
    return xp.where(keys < 0, _UNSEEN_GROUP, xp.where(lacking & has_model, reasons, statuses))
