"""A bounded choice of rows, which depends on their values and positions alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..columns import Array
from ..design.split import uniform
from ..formula.nodes import Node

# Unlike any seed that a user is likely to give `test=`, whose draws would then be the same.
_SEED = 0x5EED_0F_D075


@dataclass(frozen=True)
class Points:
    """Some rows, on the host."""

    position: Array
    observed: Array
    fitted: Array
    linear: Array
    """The linear predictor."""
    precision: Array
    count: Array
    columns: dict[Node, Array]
    """For a category, its codes."""

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, rows: Array) -> "Points":
        return _combined([self], lambda arrays: arrays[0][rows])

    @property
    def weight(self) -> Array:
        return self.precision * self.count

    def moved(self, rows: int) -> "Points":
        return replace(self, position=self.position + rows)

    def at_random(self, most: int) -> "Points":
        return self[lowest(lottery(self.position), most)]

    def worst(self, most: int) -> "Points":
        return self[lowest(-misfit(self.observed, self.fitted, self.precision), most)]


def joined(parts: Sequence[Points]) -> Points:
    return _combined(parts, np.concatenate)


def _combined(parts: Sequence[Points], combine: Callable[[list[Array]], Array]) -> Points:
    names = [name for name in vars(parts[0]) if name != "columns"]
    arrays = {name: combine([getattr(part, name) for part in parts]) for name in names}
    columns = {node: combine([part.columns[node] for part in parts]) for node in parts[0].columns}
    return Points(**arrays, columns=columns)


def lottery(positions: Array) -> Array:
    """A ticket for each row. The rows with the lowest are a uniform sample, of any size."""
    return uniform(_SEED, positions)


def misfit(observed: Array, fitted: Array, precision: Array | None) -> Array:
    with np.errstate(all="ignore"):
        errors = abs(observed - fitted)
        return errors if precision is None else errors * np.sqrt(precision)


def lowest(keys: Array, most: int) -> Array:
    """In order, the places of the lowest keys. Ties go to the earliest, however rows are cut."""
    if len(keys) <= most:
        return np.arange(len(keys))
    limit = np.partition(keys, most - 1)[most - 1]
    places = np.flatnonzero(keys <= limit)
    is_tied = keys[places] == limit
    return places[~is_tied | (np.cumsum(is_tied) <= most - np.count_nonzero(~is_tied))]


class Pile:
    """Takes points in order, and thins them whenever many have gathered."""

    def __init__(self, thin: Callable[[Points, int], Points], most: int) -> None:
        self._thin, self._most, self._parts, self._size = thin, most, list[Points](), 0

    def add(self, points: Points) -> None:
        self._parts.append(points)
        self._size += len(points)
        if self._size > 8 * self._most:
            self._parts = [self.points()]
            self._size = len(self._parts[0])

    def points(self) -> Points:
        return self._thin(joined(self._parts), self._most)
