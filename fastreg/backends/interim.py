"""Primitives in array code, until each backend has kernels for them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..columns import Array, Numbers

Backend = Any


def squared_norms(
    backend: Backend,
    columns: Sequence[Numbers],
    rows: int,
    origins: Array,
    coef: Array,
    keys: Array | None,
) -> Array:
    step, dense = max(1, (1 << 22) // rows), backend.xp.ascontiguousarray
    parts = (
        backend.linear_predictor(columns, rows, origins, dense(coef[:, i : i + step]), keys)
        for i in range(0, coef.shape[1], step)
    )
    with np.errstate(all="ignore"):
        return sum((part * part).sum(axis=0) for part in parts)
