"""Bringing results to the host: only when someone asks for them, or several at once."""

from collections.abc import Iterator, MutableMapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ..columns import Array
from .base import Backend

Arrays = MutableMapping[str, Array]


class _Fetched(Arrays):
    def __init__(self, arrays: dict[str, Array], backend: Backend) -> None:
        self._arrays, self._backend = arrays, backend

    def __getitem__(self, name: str) -> Array:
        with self._backend.active():
            array = self._arrays[name] = self._backend.to_host(self._arrays[name])
        return array

    def __setitem__(self, name: str, array: Array) -> None:
        self._arrays[name] = array

    def __delitem__(self, name: str) -> None:
        del self._arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)


def copy_of(arrays: Arrays, name: str, last_axis: slice) -> Array:
    """The caller's own. A download is one already, and a large one is quicker than a copy."""
    if type(arrays) is _Fetched and not isinstance(held := arrays._arrays[name], np.ndarray):
        with arrays._backend.active():
            return arrays._backend.to_host(held[..., last_axis])
    return arrays[name][..., last_axis].copy()


def on_demand(arrays: dict[str, Array], backend: Backend) -> Arrays:
    """A mapping that brings each of the arrays to the host when it is first read."""
    return arrays if backend.shares_host_memory else _Fetched(arrays, backend)


def together(arrays: Sequence[Array], backend: Backend) -> Sequence[Array]:
    """Arrays of floats, brought to the host with one wait."""
    if backend.shares_host_memory:
        return arrays
    joined = backend.to_host(backend.xp.concatenate([array.ravel() for array in arrays]))
    ends = accumulate(array.size for array in arrays)
    return [
        joined[end - a.size : end].reshape(a.shape) for a, end in zip(arrays, ends, strict=True)
    ]
