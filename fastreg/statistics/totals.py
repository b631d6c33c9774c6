"""Named sums over the rows of each key."""

from collections.abc import Iterable

import numpy as np

from ..backends import Backend, CellSums, WeightedColumns
from ..columns import Array, Numbers
from ..passes.reducers import State
from .keyed import KeyedTable

_ONE_PAIR = np.array([[0, 1]])


class Totals(State):
    """Totals that are gathered together share a table. Each is 0 until something is added."""

    def __init__(self, keys: int) -> None:
        self.keys = keys
        self.tables: dict[tuple[str, ...], KeyedTable] = {}

    def parts(self) -> Iterable[KeyedTable]:
        return self.tables.values()

    def get(self, name: str) -> Array | None:
        """By key, on the backend."""
        for names in self.tables:
            if name in names:
                return self.tables[names].used[:, 0, names.index(name)]
        return None

    def table(self, names: tuple[str, ...], backend: Backend) -> KeyedTable:
        if names not in self.tables:
            self.tables[names] = KeyedTable((self.keys,), (2, len(names)), backend.xp)
        return self.tables[names]

    def reserve(self, keys: int, backend: Backend) -> None:
        self.keys = keys
        for table in self.tables.values():
            table.reserve((keys,), backend)

    def count(
        self, name: str, chosen: Array, values: Array | None, keys: Array | None, backend: Backend
    ) -> None:
        """Add the `values` of the chosen rows, or 1 for each."""
        xp, total = backend.xp, self.table((name,), backend).used
        if keys is not None:
            # A row whose key is not known has nowhere to be counted.
            status = (~(chosen & (keys >= 0))).view(np.uint8)
            rows = WeightedColumns([Numbers(chosen if values is None else values)], status)
            backend.cell_sums(rows, CellSums(keys, _ONE_PAIR, total))
        elif values is None:
            total[0, 0] += xp.count_nonzero(chosen)
        else:
            total[0, 0] += (values if bool(chosen.all()) else xp.where(chosen, values, 0)).sum()

    def add(self, other: "Totals", keys: Array, backend: Backend) -> None:
        for names, table in other.tables.items():
            self.table(names, backend).add(table, [keys], backend)
