"""Piecewise polynomials, such as the columns of a spline."""

from typing import Any

from .jit import kernel

Array = Any


@kernel
def evaluate(x: Array, breaks: Array, coef: Array, out: Array) -> None:
    _, columns, powers = coef.shape
    for r in range(len(x)):
        piece = 0
        for k in range(len(breaks)):
            piece += breaks[k] <= x[r]
        step = x[r] - breaks[max(piece - 1, 0)]
        for j in range(columns):
            value = coef[piece, j, powers - 1]
            for p in range(powers - 2, -1, -1):
                value = value * step + coef[piece, j, p]
            out[j, r] = value
