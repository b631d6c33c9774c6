"""Bringing several arrays to the host with one wait."""

from collections.abc import Sequence
from itertools import accumulate

from ..columns import Array
from .base import Backend


def together(arrays: Sequence[Array], backend: Backend) -> Sequence[Array]:
    """The arrays hold floats."""
    if backend.shares_host_memory:
        return arrays
    joined = backend.to_host(backend.xp.concatenate([array.ravel() for array in arrays]))
    ends = accumulate(array.size for array in arrays)
    return [
        joined[end - a.size : end].reshape(a.shape) for a, end in zip(arrays, ends, strict=True)
    ]
