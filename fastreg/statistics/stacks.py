"""Targets whose gaps differ, in long form: one target, with a key for each group and target.

Key k's target t has the code k * targets + t. So any count of targets shares one kernel call, and
one solve.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from fastreg_kernels.layout import INFINITE

from ..backends import Backend, WeightedColumns
from ..columns import Array, Block, Numbers
from ..design.frame import ModelFrame
from ..design.index import Codes, Index
from ..design.plan import Design, for_targets, plan
from ..design.selection import Selection
from ..design.terms import Runs
from ..formula.nodes import Node, name
from ..schema import field_of
from .cross_products import CrossProducts

TARGET = "\0target"


class StackedIndex(Index):
    """It has the encoders of `base`, and so grows with it."""

    def __init__(self, base: Index, targets: tuple[Node, ...]) -> None:
        super().__init__(base.factors, base.levels, base.keys, base.grows, base.indicators)
        self.base, self.targets = base, targets

    @property
    def key_count(self) -> int:
        return self.base.key_count * len(self.targets)

    def extend(self, other: Index) -> Codes:
        assert isinstance(other, StackedIndex)
        codes, size = self.base.extend(other.base), len(self.targets)
        return codes._replace(keys=(codes.keys[:, None] * size + np.arange(size)).ravel())  # type: ignore[index]


def sibling(sums: CrossProducts, base: Index, backend: Backend) -> CrossProducts:
    """An empty state like `sums`, on another index."""
    assert sums.design is not None
    if isinstance(sums.index, StackedIndex):
        base = StackedIndex(base, sums.index.targets)
    return CrossProducts.of(sums.design, base, True, backend.xp)


@dataclass
class Offer:
    """The rows of a block that some models may be able to use."""

    whole: ModelFrame
    columns: Sequence[Numbers]
    """Of the common design, for all the rows."""
    rows: Array
    first: int
    """The first of those columns that is any model's target."""
    _widened: tuple[Array, int] | None = None

    def values(self, places: Array) -> Array:
        """Some of the design's dense columns, by column and offered row, with NaN for a gap."""
        values, skipped = self._widened = self._widened or self._widen()
        values = values[self.whole.backend.to_device(places - skipped)]
        return values if len(self.rows) == self.whole.count else values.take(self.rows, axis=1)

    def _widen(self) -> tuple[Array, int]:
        """With the count of leading columns that were left out."""
        xp, edges = self.whole.xp, list(accumulate((c.width for c in self.columns), initial=1))
        start = bisect_right(edges, self.first) - 1
        columns, skipped = self.columns[start:], edges[start] - 1
        values = self.whole.backend.widen(columns, self.whole.count, xp.zeros(edges[-1] - skipped))
        for column, (first, end) in zip(columns, pairwise(edges[start:]), strict=True):
            if column.missing is not None:
                mine = values[first - skipped : end - skipped]
                mine[...] = xp.where(column.missing, np.nan, mine)
        return values, skipped


@dataclass(frozen=True, eq=False)
class Stack:
    """Sums each target of a design over the rows that it can use. A lone target needs no key."""

    design: Design
    common: Design
    """The one that holds it, whose columns are offered."""

    @cached_property
    def _targets(self) -> tuple[Node, ...]:
        return self.design.formula.targets

    @cached_property
    def _features(self) -> Runs:
        return Runs(self.design.features[1:])

    @cached_property
    def places(self) -> Array:
        return np.array([self.common.numbers[frozenset([target])] for target in self._targets])

    @cached_property
    def _long(self) -> Design:
        formula = replace(self.design.formula, targets=(name(TARGET),))
        fields = self.design.fields | {TARGET: field_of(pa.float64())}
        return plan(formula, fields, any_coding=not self.design.indicators)

    def start(self, base: Index, exact: bool, backend: Backend) -> CrossProducts:
        if len(self._targets) == 1:
            return CrossProducts.of(self.design, base, exact, backend.xp)
        return CrossProducts.of(self._long, StackedIndex(base, self._targets), exact, backend.xp)

    def add(self, sums: CrossProducts, frame: ModelFrame, offer: Offer) -> None:
        """`frame` has the rows that are offered."""
        backend, size = frame.backend, len(self._targets)
        if size == 1:
            return _add_alone(sums, frame)
        features, codes = frame.read(self._features), sums.index.encode(frame, backend)
        step = backend.sizes.batch_values // (frame.count * (len(features) + 3))
        copies = _Copies(frame, features, codes, size, min(max(step, 1), size))
        for first in range(0, size, copies.count):
            values = offer.values(self.places[first : first + copies.count])
            long, rows, codes = copies.beside(values, first)
            sums.add(rows, codes, backend)
            if bool((faulty := long.status == INFINITE).any()):
                self._explain(first + int(faulty.argmax()) // frame.count, offer.whole)
            sums.count_rows(long, long.dropped(), codes.keys, backend)

    def _explain(self, target: int, whole: ModelFrame) -> None:
        """Raise what the target would raise alone, which names the column and the row."""
        design = for_targets(self.design, [self._targets[target]])
        sums = CrossProducts.of(design, Index.empty(design, None), True, whole.xp)
        _add_alone(sums, ModelFrame(whole.block, whole.selection, whole.backend))


def _add_alone(sums: CrossProducts, frame: ModelFrame) -> None:
    assert sums.design is not None
    rows, backend = frame.weighted(sums.design.runs), frame.backend
    sums.add(rows, codes := sums.index.encode(frame, backend), backend)
    sums.count_rows(frame, frame.dropped(), codes.keys, backend)


class _Copies:
    """All but the targets, end to end `count` times over. Every batch of targets reuses them."""

    def __init__(
        self, frame: ModelFrame, features: list[Numbers], codes: Codes, targets: int, count: int
    ) -> None:
        xp, chosen = frame.xp, frame.selection

        def copied(values: Array) -> Array:
            return values if count == 1 else xp.concatenate([values] * count)

        self._frame, self.count, self._status = frame, count, copied(frame.status)
        self._features = [Numbers(copied(f.values), None, f.ticks) for f in features]
        self._levels = [None if found is None else copied(found) for found in codes.levels]
        self._keys = xp.arange(count).repeat(frame.count)
        if codes.keys is not None:
            self._keys += copied(codes.keys * targets)
        self._selection = Selection(chosen.weights, chosen.freq)
        weights = zip((chosen.weights, chosen.freq), (frame.precision, frame.counts), strict=True)
        self._weights = {column: copied(values) for column, values in weights if column}

    def beside(self, values: Array, first: int) -> tuple[ModelFrame, WeightedColumns, Codes]:
        """With these targets, of which there may be fewer than `count`."""
        frame, size = self._frame, values.size
        weights = {column: Numbers(copies[:size]) for column, copies in self._weights.items()}
        block = Block(size, {}, None, frame.block.place, {}, weights)
        long = ModelFrame(block, self._selection, frame.backend)
        long.status |= self._status[:size]
        columns = [Numbers(f.values[:size], None, f.ticks) for f in self._features]
        rows = WeightedColumns([*columns, Numbers(values.ravel())], long.status, long.weights)
        levels = [None if found is None else found[:size] for found in self._levels]
        return long, rows, Codes(self._keys[:size] + first, levels)
