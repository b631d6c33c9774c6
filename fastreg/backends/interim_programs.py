"""Programs in array code, until each backend has kernels for them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..columns import Array, Numbers
from .base import CellSums, Grams, Operands, WeightedColumns
from .program import Program

Backend = Any


def evaluate(backend: Backend, program: Program, operands: Operands) -> Array:
    from scipy import special

    xp, rows, coef = backend.xp, len(operands.status), operands.coef
    width = 1 + sum(column.width for column in operands.columns)
    keys = None if operands.keys is None else xp.where(operands.status == 0, operands.keys, 0)
    inputs = backend.widen(operands.inputs, rows, xp.zeros(1 + len(operands.inputs)))[1:]
    values: list[Array] = []
    for op, args, value in program.steps:
        if op == "constant":
            found = xp.full(rows, value)
        elif op == "input":
            found = inputs[int(value)]
        elif op == "parameter":
            assert coef is not None
            found = coef[:, int(value)].take(xp.zeros(rows, int) if keys is None else keys)
        elif op == "eta":
            assert coef is not None and operands.origin is not None
            origin, slopes = operands.origin[:, :width].copy(), coef[:, None, :width].copy()
            found = backend.linear_predictor(operands.columns, rows, origin, slopes, keys)[0]
        elif op in ("erfcx", "gammaln"):
            found = backend.to_device(getattr(special, op)(backend.to_host(values[args[0]])))
        else:
            with np.errstate(all="ignore"):
                found = getattr(xp, op)(*(values[arg] for arg in args)) * 1.0
        values.append(found)
    return xp.stack([values[output] for output in program.outputs])


def _status(backend: Backend, operands: Operands) -> Array:
    if operands.active is None or operands.keys is None:
        return operands.status.copy()
    keys = backend.xp.where(operands.status == 0, operands.keys, 0)
    return operands.status | ~operands.active.take(keys)


def _add_totals(
    backend: Backend, values: Array, operands: Operands, totals: Array, is_spoilt: Array
) -> None:
    xp, status = backend.xp, _status(backend, operands)
    keys = xp.zeros(len(status), int) if operands.keys is None else operands.keys
    is_spoilt = (is_spoilt | ~xp.isfinite(values).all(axis=0)) & (status == 0)
    pairs = np.array([(0, k + 1) for k in range(len(values))])
    rows = WeightedColumns([Numbers(column) for column in values], status)
    backend.cell_sums(rows, CellSums(keys, pairs, totals))
    if bool(is_spoilt.any()):
        totals[xp.unique(keys[is_spoilt])] = np.nan


def add_totals(backend: Backend, program: Program, operands: Operands, totals: Array) -> None:
    values = evaluate(backend, program, operands)
    _add_totals(backend, values, operands, totals, backend.xp.zeros(values.shape[1], bool))


def linearise(
    backend: Backend,
    program: Program,
    operands: Operands,
    totals: Array,
    grams: Grams,
    tables: Sequence[CellSums] = (),
) -> None:
    values, count = evaluate(backend, program, operands), totals.shape[2]
    is_spoilt = ~backend.xp.isfinite(values).all(axis=0)
    _add_totals(backend, values[:count], operands, totals, is_spoilt)
    columns = [*operands.columns, *map(Numbers, values[count + 1 :])]
    rows = WeightedColumns(columns, _status(backend, operands) | is_spoilt, values[count])
    backend.add_grams(rows, operands.keys, grams, tables)
