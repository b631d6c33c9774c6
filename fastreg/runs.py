"""A block's columns once they are loaded, with neighbours in a run served as one array."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np

from .columns import Array, Block, Column, Numbers, Run, as_column

# Up to this size, copying a column next to its neighbours costs less than handling it alone.
_BYTES_TO_STACK = 1 << 15

Layout = tuple[tuple[str, ...], ...]
"""The names in each run."""


class Columns(Mapping[str, Column]):
    """Some columns by themselves, and the others in two-dimensional arrays."""

    def __init__(self, apart: dict[str, Column], layout: Layout, arrays: Sequence[Array]) -> None:
        self.apart, self.layout, self.arrays = apart, layout, arrays
        self._places = _places(layout)

    def __getitem__(self, name: str) -> Column:
        if name not in self._places:
            return self.apart[name]
        run, position = self._places[name]
        return Numbers(self.arrays[run][:, position])

    def __contains__(self, name: object) -> bool:
        return name in self._places or name in self.apart

    def __iter__(self) -> Iterator[str]:
        return iter([*self._places, *self.apart])

    def __len__(self) -> int:
        return len(self._places) + len(self.apart)

    def __or__(self, others: dict[str, Column]) -> "Columns":
        return Columns(self.apart | others, self.layout, self.arrays)


def in_runs(columns: Mapping[str, Column], names: tuple[str, ...]) -> Sequence[Numbers | str]:
    """These columns in order, in as few arrays as may be. One that is in no run is left as a name.

    The arrays have no nulls and are not times.
    """
    if type(columns) is not Columns:
        return names
    return [
        span if type(span) is str else Numbers(columns.arrays[span[0]][:, span[1]])  # type: ignore[index]
        for span in _spans(columns.layout, names)
    ]


def on_host(block: Block) -> Mapping[str, Column]:
    """The block's columns as NumPy arrays."""
    apart = {name: as_column(stored) for name, stored in block.stored.items()}
    layout: Layout = ()
    arrays: tuple[Array, ...] = ()
    for run in block.runs:
        if block.rows * run.dtype.itemsize > _BYTES_TO_STACK:
            for name, part in zip(run.names, run.parts, strict=True):
                apart[name] = Numbers(np.frombuffer(part, run.dtype))
        else:
            layout, arrays = (*layout, run.names), (*arrays, _stacked(run, block.rows))
    return Columns(apart, layout, arrays) if layout else apart


def _stacked(run: Run, rows: int) -> Array:
    return np.ndarray((rows, len(run.names)), run.dtype, bytearray().join(run.parts), order="F")


@lru_cache(maxsize=32)
def _places(layout: Layout) -> dict[str, tuple[int, int]]:
    return {name: (run, at) for run, names in enumerate(layout) for at, name in enumerate(names)}


@lru_cache(maxsize=256)
def _spans(layout: Layout, names: tuple[str, ...]) -> list[tuple[int, slice | int] | str]:
    places = _places(layout)
    spans: list[list[int] | str] = []
    for name in names:
        if name not in places:
            spans.append(name)
            continue
        run, at = places[name]
        if spans and isinstance(last := spans[-1], list) and (last[0], last[2]) == (run, at):
            last[2] += 1
        else:
            spans.append([run, at, at + 1])
    return [
        s if isinstance(s, str) else (s[0], s[1] if s[2] - s[1] == 1 else slice(s[1], s[2]))
        for s in spans
    ]
