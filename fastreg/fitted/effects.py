"""The values of an absorbed effect, by level."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from ..columns import Array, to_arrow
from ..design.encoders import KeyEncoder


@dataclass(eq=False)
class Effect:
    columns: tuple[str, ...]
    levels: KeyEncoder
    """Of the columns of any groups, and then its own. Its codes are the rows of these arrays."""
    owners: Array
    """The key of each level."""
    counts: Array
    """0 for a level whose rows were all dropped, and which so has no value."""
    values: Array
    """By level and target."""
    components: Array | None = None
    """Equal for levels whose difference is determined. -1, or None for all, where none is."""
    null: Array | None = None
    """The levels' part of a random vector in the design's null space, if predictions need it."""
    projection: Array | None = None
    """By level and term after the constant: what to take from a row's terms to leave its within
    variation. It is kept only while robust errors need it."""

    @property
    def label(self) -> str:
        return ":".join(self.columns)

    def part(self, key: int | None, target: int) -> "Effect":
        """One key or all, and one target."""
        values = self.values[:, target : target + 1]
        if key is None:
            return replace(self, values=values)
        order, table = self._by_key
        rows = order[slice(*np.searchsorted(self.owners, [key, key + 1], sorter=order))]
        components, null = (None if a is None else a[rows] for a in (self.components, self.null))
        levels = KeyEncoder.of(table.take(to_arrow(rows)))
        return Effect(
            self.columns, levels, 0 * rows, self.counts[rows], values[rows], components, null
        )

    @cached_property
    def _by_key(self) -> tuple[Array, pa.Table]:
        return np.argsort(self.owners, kind="stable"), self.levels.values().select(self.columns)
