"""Sums of outer products by key. For many keys they must be on the host."""

import numpy as np

from ..columns import Array


def outer_sums(left: Array, right: Array, owners: Array | None, keys: int) -> Array:
    """out[k] = the sum of left_r right_r' over the rows r that key k owns."""
    if keys == 1 or owners is None:
        return (left.T @ right)[None]
    from scipy.sparse import csc_array

    places = (owners, np.arange(len(owners) + 1))
    columns = [
        csc_array((c, *places), (keys, len(owners))) @ right for c in np.ascontiguousarray(left.T)
    ]
    return np.stack(columns, axis=1)
