"""All that absorbing effects needs of the rows: sums by level, and weights by pair of levels."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ... import tuning
from ...backends import Backend, CellSums, WeightedColumns, host
from ...backends.graphs import Matrix
from ...backends.packing import padded_pairs
from ...columns import Array
from ...machine import check_fits, in_parallel
from ...passes.reducers import State
from ..keyed import KeyedTable
from .pair_weights import PairWeights, Shape

_ADVICE = "Absorb fewer effects, or raise memory=."
# A solve on a GPU is thousands of launches, so it is for about 100,000 levels and more.
_BYTES_FOR_A_STEP = 2048
_FEW_ROWS = 1 << 15


class SettledLevels(NamedTuple):
    sums: list[Array]
    """Rounded."""
    links: dict[Shape, Matrix]
    backend: Backend
    """Where they are."""


class LevelSums(State):
    """For each effect, by level, the sums of w z about zero, with the weight first."""

    is_keyed = True

    def __init__(self, effects: int, width: int, xp: Any) -> None:
        self.width, self._pairs = width, padded_pairs(np.array([(0, j) for j in range(width)]))
        self.tables = [KeyedTable((0,), (2, len(self._pairs)), xp) for _ in range(effects)]
        self.links = {pair: PairWeights() for pair in combinations(range(effects), 2)}

    def parts(self) -> Iterable[State]:
        return *self.tables, *self.links.values()

    def reserve(self, sizes: Sequence[int], backend: Backend) -> None:
        needed = 48 * len(self._pairs) * sum(sizes) + 3 * sum(
            link.nbytes for link in self.links.values()
        )
        check_fits(
            needed, backend.memory(), f"{sum(sizes):,} absorbed levels and their pairs", _ADVICE
        )
        for table, size in zip(self.tables, sizes, strict=True):
            table.reserve((size,), backend)

    def add(self, rows: WeightedColumns, codes: Sequence[Array], backend: Backend) -> None:
        """The status of the rows is final."""
        if not all(table.nbytes for table in self.tables):  # No row is usable.
            return
        # Tables this narrow gain less from sharing out their levels than from a thread each.
        threads = backend.threads if backend.shares_host_memory else 1
        own = backend.with_threads(max(1, threads // (len(self.tables) + 1)))
        tasks: list[Callable[[], None]] = [
            partial(own.cell_sums, rows, CellSums(cells, self._pairs, table.used))
            for table, cells in zip(self.tables, codes, strict=True)
        ]
        if self.links:
            tasks.insert(0, partial(self._link, rows, codes, own))
        in_parallel(lambda task: task(), tasks, threads if len(rows.status) > _FEW_ROWS else 1)

    def _link(self, rows: WeightedColumns, codes: Sequence[Array], backend: Backend) -> None:
        used = backend.xp.flatnonzero(rows.status == 0) if int(rows.status.max()) else slice(None)
        narrowed = [cells[used].astype(np.int32) for cells in codes]
        weights = None if rows.weights is None else rows.weights[used].astype(np.float64)
        for (i, j), link in self.links.items():
            link.add(narrowed[i], narrowed[j], weights, self._shape(i, j), backend)

    def add_at(self, other: "LevelSums", codes: Sequence[Array], backend: Backend) -> None:
        """`codes` says where the levels of `other` go, on the host. There is room for them."""
        for mine, theirs, places in zip(self.tables, other.tables, codes, strict=True):
            mine.add(theirs, [places[: theirs.counts[0]]], backend)
        for (i, j), link in self.links.items():
            ends, own = [codes[i], codes[j]], other._shape(i, j)
            link.add_at(other.links[i, j], own, ends, self._shape(i, j), backend)

    def settled(self, keys: int, backend: Backend) -> SettledLevels:
        """Few levels are solved for sooner on the host, and only it takes many keys."""
        sums = [table.used[:, 0, : self.width] for table in self.tables]
        is_few = self.nbytes <= _BYTES_FOR_A_STEP * tuning.FEW_VALUES
        if is_few or keys > 1:
            for link in self.links.values():
                link.move(backend.to_host)
            sums, backend = list(map(backend.to_host, sums)), host(backend.threads)
        links = {
            pair: link.matrix(self._shape(*pair), backend) for pair, link in self.links.items()
        }
        return SettledLevels(sums, links, backend)

    def _shape(self, i: int, j: int) -> Shape:
        return self.tables[i].counts[0], self.tables[j].counts[0]
