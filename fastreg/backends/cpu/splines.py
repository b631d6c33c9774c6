"""Piecewise polynomials on the CPU."""

import numpy as np

from fastreg_kernels.cpu.piecewise import POWERS_AT_ONCE, TILE_ROWS, evaluate
from fastreg_kernels.cpu.simd import LANES

from ...columns import Array
from ..base import Backend


def piecewise(backend: Backend, x: Array, breaks: Array, coef: Array) -> Array:
    pieces, columns, powers = coef.shape
    padded = np.zeros((pieces + 1, columns, powers + -powers % POWERS_AT_ONCE))
    padded[:pieces, :, :powers] = coef
    # The spare vector keeps columns out of each other's cache sets.
    out = np.empty((columns, len(x) + -len(x) % TILE_ROWS + LANES))
    values = np.ascontiguousarray(x).view()
    values.flags.writeable = False  # Or numba would compile it for both kinds.
    evaluate(values, breaks, padded, np.empty(2 * TILE_ROWS), np.empty(TILE_ROWS, np.int64), out)
    return out[:, : len(x)]
