"""A model's sums with its levels and keys settled, ready to be solved."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa

from ..backends import Backend
from ..columns import Array, numbers_of, to_arrow
from ..design.contrasts import Contrasts
from ..design.frame import Selection
from ..design.index import Index
from ..design.plan import Design
from ..errors import DataError, listing, warn
from ..sources import Source
from .accumulate import Gathered, check_folds, for_targets
from .arrange import Arrangement, check_range, find_factor, level_use, settle_levels
from .cross_products import COUNT, DROPPED, LOG_WEIGHT, CrossProducts
from .equations import GramBatch


def sorted_keys(index: Index) -> tuple[pa.Table | None, Array]:
    """The keys in order with nulls last, and their codes."""
    if index.keys is None:
        return None, np.arange(1)
    table = index.keys.values()
    if (
        table.num_columns == 1
        and pa.types.is_integer(table.schema.types[0])
        and not table[0].null_count
    ):
        values = numbers_of(table[0].combine_chunks()).values
        if (values[1:] > values[:-1]).all():
            return table, np.arange(len(values))
        order = np.argsort(values)
    else:
        import pyarrow.compute as pc

        ranked = table.rename_columns([str(i) for i in range(table.num_columns)])
        order = numbers_of(
            pc.sort_indices(ranked, [(n, "ascending") for n in ranked.column_names])
        ).values
    return table.take(to_arrow(order)), order.astype(np.int64)


@dataclass
class NormalEquations:
    states: Sequence[CrossProducts]
    """They share an index, and between them hold each of the model's rows once."""
    contrasts: Contrasts
    keys: pa.Table | None
    codes: Array
    """The states' code for each row of `keys`."""
    backend: Backend

    @cached_property
    def _arrangements(self) -> list[Arrangement]:
        return [Arrangement(sums, self.contrasts, self.backend) for sums in self.states]

    def equations(self, codes: Array) -> GramBatch:
        parts = (arrangement.equations(codes) for arrangement in self._arrangements)
        return reduce(lambda total, part: total.plus(part, self.backend), parts)

    def tally(self, kind: int) -> Array:
        tallies = [part.sums.tally(kind, self.backend) for part in self._arrangements]
        return reduce(np.add, tallies).take(self.codes)[:, None]

    def counts(self, selection: Selection) -> dict[str, Array]:
        stats = {"n": self.tally(COUNT), "n_dropped": self.tally(DROPPED)}
        return {**stats, "log_weight": self.tally(LOG_WEIGHT)} if selection.weights else stats

    def seen(self) -> list[Array]:
        """Which levels each key had rows for, unless all had all."""
        index, seen = self.states[0].index, []
        for factor, levels in zip(
            self.contrasts.design.factors, self.contrasts.levels, strict=True
        ):
            held = find_factor(factor, index.factors)
            used = level_use(self.states, held, self.backend)
            seen.append(used[self.codes][:, index.levels[held].codes_of(levels)])
        return [] if all(used.all() for used in seen) else seen


def pool(
    gathered: Gathered, number: int, design: Design, backend: Backend
) -> list[NormalEquations]:
    """For one of the designs gathered: its targets together, or apart if their rows differ."""
    common = gathered.common
    own = {target: sums for (d, target), sums in gathered.own.items() if d == number}
    levels = settle_levels([common, *own.values()], design, backend)
    keys, codes = sorted_keys(common.index)
    if not own:
        return [NormalEquations([common], Contrasts(design, levels), keys, codes, backend)]
    singles = [for_targets(design, [target]) for target in design.formula.targets]
    return [
        NormalEquations([common, own[t]], Contrasts(d, levels), keys, codes, backend)
        for t, d in enumerate(singles)
    ]


def check_sums(
    states: Sequence[CrossProducts], selection: Selection, source: Source | None, backend: Backend
) -> None:
    """Raise if the rows cannot give a fit, and warn if most of them were lost."""
    first = states[0]
    check_folds(first.index, selection)
    for sums in states:
        sums.make_room(backend)
    used = max(float(sums.tally(COUNT, backend).sum()) for sums in states)
    dropped = int(first.tally(DROPPED, backend).sum())
    gaps: Counter[str] = first.gaps
    blamed = listing(
        [name for name, count in gaps.most_common() if 10 * count >= max(gaps.values())], 5
    )
    if not used:
        raise DataError(
            f"There are no usable rows: {_why_empty(first.rows_read, dropped, blamed, selection)}."
        )
    for sums in states:
        check_range(sums, bool(selection.weights), backend)
    total = dropped + used if not selection.freq else first.rows_read
    if len(states) == 1 and 2 * dropped > total:
        warn(f"Gaps dropped {dropped:,} of {total:,.0f} rows. Most are in {blamed}.")


def _why_empty(read: int, dropped: int, blamed: str, selection: Selection) -> str:
    if not read:
        return "the data is empty"
    if dropped:
        return f"{dropped:,} of {read:,} have gaps" + f", mostly in {blamed}" * bool(blamed)
    causes = [f"where={str(selection.where)!r}"] * bool(selection.where) + ["test="] * (
        selection.test is not None
    )
    causes += ["weights of 0"] * bool(selection.weights or selection.freq)
    return f"{' or '.join(causes)} left out all {read:,}"
