"""All that is summed for a model, by key: a Gram, tables by level, and totals."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..backends import Backend, CellSums, WeightedColumns
from ..backends.packing import Packing
from ..columns import Array
from ..design.frame import ModelFrame
from ..design.index import Codes, Index
from ..design.plan import Design
from ..passes.reducers import State
from ..schema import common_type
from .gram import GramTable
from .levels import LevelTables
from .totals import Totals


class CrossProducts(State):
    def __init__(
        self, packing: Packing, index: Index, design: Design | None, exact: bool, xp: Any
    ) -> None:
        self.index, self.design, keys = index, design, index.key_count
        self.gram, self.totals = GramTable(packing, keys, exact, xp), Totals(keys)
        self.levels = LevelTables(design, xp) if design and design.factors else None
        self.rows_read = 0
        self.rows_unselected = 0
        """Of those, the ones that failed `where`. They are counted only if rows have a `freq`."""
        self.gaps: dict[str, int] = {}
        """By column, the rows that lack it, in the blocks that lost many."""

    @classmethod
    def of(cls, design: Design, index: Index, exact: bool, xp: Any) -> "CrossProducts":
        return cls(design.packing, index, design, exact, xp)

    def parts(self) -> Iterable[State]:
        return filter(None, (self.gram, self.levels, self.totals))

    @property
    def is_keyed(self) -> bool:
        return self.index.keys is not None or bool(self.levels and self.levels.tables)

    @property
    def has_gaps(self) -> bool:
        """Whether any row was dropped."""
        return self.totals.get("dropped") is not None

    def reserve(self, backend: Backend) -> None:
        """Make room for every key and level in the index."""
        if self.index.keys is not None:
            self.gram.reserve(keys := self.index.key_count, backend)
            self.totals.reserve(keys, backend)
        if self.levels and self.levels.tables:
            self.levels.reserve(self.index, backend)

    def tables(self, codes: Codes, backend: Backend) -> list[CellSums]:
        self.reserve(backend)
        return self.levels.cell_sums(codes) if self.levels else []

    def add(self, rows: WeightedColumns, codes: Codes, backend: Backend) -> None:
        tables = self.tables(codes, backend)
        if self.gram.keys:
            backend.add_grams(rows, codes.keys, self.gram.grams, tables)

    def count_rows(
        self, frame: ModelFrame, dropped: Array | None, keys: Array | None, backend: Backend
    ) -> None:
        """Once `add` has flagged the rows that it could not use."""
        if frame.counts is not None and frame.selected is not None:
            self.rows_unselected += frame.count - int(frame.xp.count_nonzero(frame.selected))
        if not self.gram.keys:
            return
        if dropped is not None:
            rows = frame.xp.flatnonzero(dropped)
            owners = None if keys is None else keys[rows]
            self.totals.count("dropped", dropped[rows], None, owners, backend)
            if 4 * len(rows) > frame.count:  # Else little is to blame.
                self._blame({name: int((gaps & dropped).sum()) for name, gaps in frame.gaps()})
        if frame.weights is not None:  # Otherwise the Gram has the count.
            self.totals.count("count", frame.usable(), frame.counts, keys, backend)
        if frame.precision is not None:
            with np.errstate(all="ignore"):
                logs = frame.xp.log(frame.precision)
                logs = logs if frame.counts is None else logs * frame.counts
                self.totals.count("log_weight", frame.usable(), logs, keys, backend)

    def merge(self, other: "CrossProducts", backend: Backend) -> None:
        other.reserve(backend)
        codes = self.index.extend(other.index)
        self.reserve(backend)
        self.add_at(other, codes, backend)
        self.rows_read += other.rows_read
        self.rows_unselected += other.rows_unselected
        self._blame(other.gaps)

    def add_at(self, other: "CrossProducts", codes: Codes, backend: Backend) -> None:
        """`codes` says where the keys and levels of `other` go, on the host."""
        self.gram.add(other.gram, codes.keys, backend)
        self.totals.add(other.totals, codes.keys, backend)
        if self.levels and other.levels:
            self.levels.add(other.levels, codes, backend)

    def total(self, name: str, backend: Backend) -> Array:
        """By key, on the backend: the rows "dropped", the "count" used, or another total."""
        if (found := self.totals.get(name)) is not None:
            return found
        return self.gram.weight if name == "count" else backend.xp.zeros(self.gram.keys)

    def _blame(self, gaps: dict[str, int]) -> None:
        for column, count in gaps.items():
            self.gaps[column] = self.gaps.get(column, 0) + count


def total_of(states: Sequence[CrossProducts], design: Design, backend: Backend) -> CrossProducts:
    """The states stay as they are. Their keys may differ in type."""
    schemas = [sums.index.keys.values().schema for sums in states if sums.index.keys is not None]
    keys = None
    if schemas:
        pairs = zip(schemas[0], schemas[-1], strict=True)
        keys = pa.schema((first.name, common_type(first.type, last.type)) for first, last in pairs)
    total = CrossProducts.of(design, Index.empty(design, keys), True, backend.xp)
    for sums in states:
        total.merge(sums, backend)
    return total
