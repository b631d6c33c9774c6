"""Which terms a table has room for. Numbers always show, and long runs of levels fold."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...columns import Array
from ...fitted.choosing import TermGroup, term_groups
from ...models.base import Model

# A table this short is shown whole. In a longer one, a group of each kind has this much room.
_SHORT, _ROOM = 30, {"number": np.inf, "levels": 20, "by level": 120, "array": 500}
_FIRST, _LARGEST = 3, 10


class Folded(NamedTuple):
    """The rest of a group, which is not shown."""

    group: TermGroup
    size: int

    def __str__(self) -> str:
        noun = "columns" if self.group.kind == "array" else "levels"
        return f"({self.size:,} more {noun} of {self.group.label})"


def groups_among(model: Model, is_wanted: Array) -> Iterator[tuple[TermGroup, Array, bool]]:
    """Each group, the positions of its wanted terms, and whether those are too many to show."""
    is_long = int(is_wanted.sum()) > _SHORT
    for group in term_groups(model):
        first, stop = group.positions.start, group.positions.stop
        positions = first + np.flatnonzero(is_wanted[first:stop])
        yield group, positions, is_long and len(positions) > _ROOM[group.kind]


def folded(model: Model, is_wanted: Array, sizes: Array | None) -> list[int | Folded]:
    """Of a long group, the first few terms; or the largest, if there are `sizes` to go by."""
    rows: list[int | Folded] = []
    for group, positions, is_long in groups_among(model, is_wanted):
        shown = positions[:_FIRST] if is_long else positions
        if is_long and sizes is not None:
            shown = np.sort(positions[np.argpartition(-sizes[positions], _LARGEST)[:_LARGEST]])
        rows += shown.tolist()
        if is_long:
            rows.append(Folded(group, len(positions) - len(shown)))
    return rows
