"""A model's sums with its levels and keys settled, ready to be solved."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, reduce
from operator import add

import numpy as np
import pyarrow as pa

from ..backends import Backend
from ..backends.solved import OUT_OF_RANGE, Solved
from ..columns import Array, numbers_of, take, to_arrow
from ..design.contrasts import BOOLEANS, Contrasts, sorted_levels
from ..design.encoders import numbered
from ..design.index import Index
from ..design.plan import Design
from ..design.selection import Selection
from .accumulate import Gathered
from .arrange import Arrangement, find_factor, find_factors, level_use, varying_indicators
from .checks import check_range, check_rows, check_weights
from .cross_products import CrossProducts
from .equations import GramBatch
from .stacks import TARGET, StackedIndex


class NormalEquations:
    """Its `states` share an index, and between them hold each of the model's rows once."""

    def __init__(
        self, states: Sequence[CrossProducts], contrasts: Contrasts, settled: "Settled"
    ) -> None:
        self.states, self.contrasts, self.settled = states, contrasts, settled
        self.keys, self.order, self.backend = settled.keys, settled.order, settled.backend
        self.is_whole = not states[1:] and contrasts.is_all_of(states[0].design)
        """Whether the state's Grams are the equations as they stand."""

    @cached_property
    def codes(self) -> Array:
        """The states' code for each row of `keys`."""
        return np.arange(self.states[0].gram.keys) if self.order is None else self.order

    @cached_property
    def _arrangements(self) -> list[Arrangement]:
        return [Arrangement(sums, self.contrasts, self.backend) for sums in self.states]

    def equations(self, codes: Array | None = None) -> GramBatch:
        """For these codes, or else for every row of `keys`."""
        codes = self.order if codes is None else codes
        parts = (arrangement.equations(codes) for arrangement in self._arrangements)
        return reduce(lambda total, part: total.plus(part, self.backend), parts)

    def total(self, name: str) -> Array:
        """By row of `keys`, as a column on the backend."""
        total = self._total(name)
        if self.order is not None:
            return total.take(self.backend.to_device(self.order))[:, None]
        return total.copy()[:, None]

    def counts(self, solved: Solved | None = None) -> dict[str, Array]:
        """On the backend, or wherever `solved` is."""
        selection, first = self.settled.selection, self.states[0]
        if solved and self.is_whole and not first.totals.tables:
            return {"n": (n := solved.weight), "n_dropped": np.zeros(n.shape)}
        stats = {"n": self.total("count"), "n_dropped": self.total("dropped")}
        if selection.weights:
            stats["log_weight"] = self.total("log_weight")
        if self.settled.gathered.own:
            self.backend.finish()  # Once freed, the sums go back to another thread's stream.
        return stats

    def counts_on_host(self) -> dict[str, Array]:
        return {name: self.backend.to_host(values) for name, values in self.counts().items()}

    def seen(self) -> list[Array]:
        """Which levels each key had rows for, unless all had all."""
        if self.keys is None and not self.settled.gathered.own:
            return []
        index, contrasts, seen = self.states[0].index, self.contrasts, []
        for factor, levels in zip(contrasts.design.factors, contrasts.levels, strict=True):
            held = find_factor(factor, index.factors)
            seen.append(self._level_use(held)[self.codes][:, index.levels[held].codes_of(levels)])
        return [] if all(used.all() for used in seen) else seen

    def _level_use(self, factor: int) -> Array:
        return level_use(self.states, factor, self.backend)

    def _total(self, name: str) -> Array:
        return reduce(add, [sums.total(name, self.backend) for sums in self.states])


class StackedEquations(NormalEquations):
    """For each key and target: the rows that the target has alone, and those `shared` by all."""

    def __init__(self, own: CrossProducts, shared: NormalEquations) -> None:
        assert own.design is not None
        self.shared, self._targets = shared, len(shared.contrasts.design.formula.targets)
        contrasts = Contrasts.of(own.design, shared.contrasts.levels)
        super().__init__([own], contrasts, shared.settled.stacked(self._targets))
        self.is_whole = False

    def equations(self, codes: Array | None = None) -> GramBatch:
        own = super().equations(codes := self.codes if codes is None else codes)
        keys, targets = np.divmod(codes, self._targets)
        distinct, places = np.unique(keys, return_inverse=True)
        shared = self.shared.equations(distinct).of_targets(places, targets, self.backend)
        return shared.plus(own, self.backend)

    def _level_use(self, factor: int) -> Array:
        shared = self.shared._level_use(factor).repeat(self._targets, axis=0)
        return super()._level_use(factor) | shared

    def _total(self, name: str) -> Array:
        return super()._total(name) + self.shared._total(name).repeat(self._targets)


class Settled:
    """What a pass gathered, with its keys in order.

    Its sums are checked at once, unless a solve that is to come may spare most of that work.
    """

    def __init__(
        self,
        gathered: Gathered,
        selection: Selection,
        backend: Backend,
        awaits_solve: bool = False,
        is_checked: bool = False,
        may_be_empty: bool = False,
    ) -> None:
        self.gathered, self.selection, self.backend = gathered, selection, backend
        common = gathered.common
        self._is_checked, self._may_be_empty = is_checked, may_be_empty
        for sums in gathered.parts():
            sums.reserve(backend)
        if not (awaits_solve and common.gram.keys and not (common.levels or gathered.own)):
            self.check()
        self.keys, self.order = _sorted_keys(common.index)

    def check(self, solved: Solved | None = None) -> None:
        """Raise if the rows cannot give a fit. `solved` is of the whole Grams."""
        if self._is_checked:
            return
        self._is_checked, gathered, backend = True, self.gathered, self.backend
        is_in_range = solved is not None and not backend.to_host(solved.verdicts)[OUT_OF_RANGE]
        if solved and gathered.unaudited and solved.weight[0, 0] == gathered.common.rows_read:
            gathered.unaudited = None  # Every row was used.
            if is_in_range:
                return
        gathered.audit(backend)
        states = list(gathered.parts())
        if not check_rows(states, self.selection, backend, self._may_be_empty):
            return
        for sums in states:
            if self.selection.weights:
                check_weights(sums, backend)
            if not is_in_range:
                check_range(sums, backend, bool(gathered.own))

    def equations(self, design: Design, number: int = 0) -> list[NormalEquations]:
        """For one of the designs gathered: its targets together, stacked if their rows differ."""
        common, own = self.gathered.common, self.gathered.own.get(number)
        states = [common] if own is None else [common, own]
        levels = tuple(self._levels(states, design)) if design.factors else ()
        contrasts = Contrasts.of(design, levels)
        if own is None or not isinstance(own.index, StackedIndex):
            return [NormalEquations(states, contrasts, self)]
        return [StackedEquations(own, NormalEquations([common], contrasts, self))]

    def stacked(self, targets: int) -> "Settled":
        """With the target as the last of the groups' keys, before any fold."""
        keys, by, stacked = self.keys, self.selection.by, copy(self)
        row, target = np.divmod(np.arange(targets * (keys.num_rows if keys else 1)), targets)
        if keys is not None and self.selection.folds is not None:
            group = numbered(keys.select(by)) if by else np.zeros(keys.num_rows, int)
            order = np.lexsort((row, target, group[row]))
            row, target = row[order], target[order]
        if keys is None:
            stacked.keys = pa.table([to_arrow(target)], [TARGET])
        else:
            stacked.keys = keys.take(to_arrow(row)).add_column(len(by), TARGET, to_arrow(target))
        stacked.order = targets * (row if self.order is None else self.order[row]) + target
        stacked.selection = replace(self.selection, by=(*by, TARGET))
        return stacked

    def _levels(self, states: Sequence[CrossProducts], design: Design) -> list[pa.Array]:
        """For each factor of the design, the levels that have a usable row, in order."""
        index, settled = states[0].index, []
        varying = varying_indicators(states[0], self.backend)
        places = find_factors(design.factors, index.factors)
        for factor, held in zip(design.factors, places, strict=True):
            if held in varying and not factor.field.order:
                settled.append(BOOLEANS)
                continue
            each = [level_use([sums], held, self.backend).any(axis=0) for sums in states]
            used = np.flatnonzero(np.any(each, axis=0))
            levels = take(index.levels[held].values(), used)
            settled.append(take(levels, sorted_levels(factor, levels)))
        return settled


def _sorted_keys(index: Index) -> tuple[pa.Table | None, Array | None]:
    """The keys in order with nulls last; and their codes, unless those are in order too."""
    if index.keys is None:
        return None, None
    table = index.keys.values()
    if not table.num_rows:
        return table, None
    if table.num_columns == 1 and pa.types.is_integer(table[0].type) and not table[0].null_count:
        values = numbers_of(table[0].combine_chunks()).values
        if (values[1:] > values[:-1]).all():
            return table, None
        order = np.argsort(values)
    else:
        import pyarrow.compute as pc

        ranked = table.rename_columns([str(i) for i in range(table.num_columns)])
        ascending = [(name, "ascending") for name in ranked.column_names]
        order = numbers_of(pc.sort_indices(ranked, ascending)).values
    return table.take(to_arrow(order)), order.astype(np.int64)
