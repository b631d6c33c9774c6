"""Linear predictors on the CPU, and the sums that judge them."""

from collections.abc import Callable, Sequence

import numpy as np

from fastreg_kernels.cpu import predict, streaming
from fastreg_kernels.cpu.predict import STEP
from fastreg_kernels.cpu.simd import LANES
from fastreg_kernels.layout import ADDRESS, FLOAT64, KIND, STRIDE

from ... import tuning
from ...columns import Array, Numbers
from ..base import Backend, WeightedColumns
from .tiles import aligned, pitch_for, table_of, weights_of

_VALUES_IN_CACHE = 2048


def _predict(
    table: Array, rows: int, origins: Array, coef: Array, keys: Array | None, is_squared: bool
) -> Array:
    (_, count, width), dense = coef.shape, np.ascontiguousarray
    pitch = max(2 * STEP, _VALUES_IN_CACHE // width & -STEP) + LANES
    out = np.empty((1 if is_squared else count, rows + STEP))
    if keys is None:
        ends = np.full(count, width)
        if is_squared:  # It is often a triangle. The last row still meets any NaN.
            ends[:-1] -= (coef[0, :-1, ::-1] != 0).argmax(axis=1)
        work = (np.zeros(width * pitch + 8), pitch, np.empty((width, 2), np.int64), is_squared)
        predict.linear_predictor(table, rows, dense(origins[0]), dense(coef[0]), ends, *work, out)
    else:
        work = (
            np.zeros(width * (2 * pitch + 1) + 16),
            pitch,
            np.zeros(2 * pitch, np.int64),
            is_squared,
        )
        predict.keyed_predictor(table, keys, dense(origins), dense(coef), *work, out)
    return out[:, :rows]


def _streamer(columns: Array) -> Callable[..., None] | None:
    if (columns[:, KIND] != FLOAT64).any():
        return None
    addresses, strides = columns[:, ADDRESS], columns[:, STRIDE]
    if (strides == 8).all():
        return streaming.down_columns
    are_adjacent = (addresses[1:] - addresses[:-1] == 8).all() and (strides == strides[0]).all()
    return streaming.along_rows if are_adjacent and len(columns) >= LANES else None


def linear_predictor(
    backend: Backend,
    columns: Sequence[Numbers],
    rows: int,
    origins: Array,
    coef: Array,
    keys: Array | None,
) -> Array:
    table = table_of(columns)
    is_plain = keys is None and coef.shape[1] == 1 and rows >= tuning.ROWS_TO_SURVEY
    if is_plain and (kernel := _streamer(table[1:])):
        out, dense = np.empty((1, rows + LANES)), np.ascontiguousarray
        kernel(table, rows, dense(origins[0]), dense(coef[0, 0]), out[0])
        return out[:, :rows]
    return _predict(table, rows, origins, coef, keys, False)


def squared_norms(
    backend: Backend,
    columns: Sequence[Numbers],
    rows: int,
    origins: Array,
    coef: Array,
    keys: Array | None,
) -> Array:
    return _predict(table_of(columns), rows, origins, coef, keys, True)[0]


def error_sums(backend: Backend, rows: WeightedColumns, centre: float) -> Array:
    table, pitch = table_of(rows.columns), pitch_for(len(rows.status), 512)
    tiles, sums = aligned(6 * pitch), np.zeros(5)
    weights = weights_of(rows)
    predict.error_sums(table, rows.status, weights, centre, tiles, pitch, np.zeros(3), sums)
    return sums
