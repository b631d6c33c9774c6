"""The mergeable state behind every model: sums of products, by group and by category cell."""

from collections import Counter
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from ..backends import Backend, CellSums, Grams, WeightedColumns
from ..backends.packing import Packing
from ..columns import Array, Numbers
from ..design.frame import ModelFrame
from ..design.index import Codes, Index
from ..design.plan import Design, Table
from ..errors import LimitError
from ..formula.terms import MOST_TERMS
from ..machine import check_fits
from .equations import GramBatch

DROPPED, COUNT, LOG_WEIGHT, LOSS, LEAST_LOSS, LEFT_OUT, CORRECT, TRIALS, OVERFLOWED = range(9)

# What all the copies of a state may take up, when it grows with the groups or the levels.
_BYTES_FOR_COPIES = 48 << 20
_WIDEST_PROBE, _ROWS_TO_JUDGE_A_TERM = 130, 20
_MOST_RUNS, _PRODUCTS_TO_REPAY_A_RUN, _NARROWEST_TO_SORT = 64, 1 << 18, 28
_TALLY_PAIR = np.array([[0, 1]])


class CrossProducts:
    """Arrays have a leading axis for the key, with room to spare, and are double-double.

    `gram` is taken about each key's `origin`, whose first entry becomes 1 once it is chosen.
    `tables` are taken about zero, with an axis for each of their factors after the key's.
    """

    def __init__(
        self,
        packing: Packing,
        index: Index,
        design: Design | None,
        exact: bool,
        xp: Any,
        probes: bool = True,
    ) -> None:
        self.packing, self.index, self.design, self.exact = packing, index, design, exact
        self.probes = probes
        """Whether to turn exact if the first block shows that float64 will not do."""
        self.gram = xp.zeros((index.key_count, 2, packing.length))
        self.origin = xp.zeros((index.key_count, packing.width))
        self.tallies: dict[int, Array] = {}
        self.tables: dict[tuple[int, ...], Array] = {}
        self.float64_squares: Array | None = None
        """The squares that were summed in plain float64: the scale of their rounding errors."""
        self.rows_read = 0
        self.gaps: Counter[str] = Counter()

    def __getstate__(self) -> dict[str, Any]:
        """Without the spare room."""
        trimmed, count = CrossProducts.__new__(CrossProducts), self.index.key_count
        vars(trimmed).update(vars(self))
        trimmed.move(lambda array: array[:count])
        return vars(trimmed)

    @property
    def table_plans(self) -> Sequence[Table]:
        return self.design.tables if self.design and self.design.factors else ()

    def copies(self, memory: int) -> int:
        tables = sum(table.nbytes for table in self.tables.values())
        if self.index.keys is None:
            most = min(memory // (24 * self.gram.nbytes), 4 * _BYTES_FOR_COPIES // (tables + 1))
            return max(1, int(most))
        size = self.gram.nbytes + self.origin.nbytes + tables
        return max(1, int(_BYTES_FOR_COPIES // size)) if size else 0

    def move(self, transfer: Callable[[Array], Array]) -> None:
        self.gram, self.origin = transfer(self.gram), transfer(self.origin)
        self.float64_squares = (
            None if self.float64_squares is None else transfer(self.float64_squares)
        )
        self.tallies = {kind: transfer(values) for kind, values in self.tallies.items()}
        self.tables = {factors: transfer(table) for factors, table in self.tables.items()}

    def add(self, rows: ModelFrame, sample: WeightedColumns, codes: Codes) -> None:
        self.add_products(sample, codes, rows.backend)
        self.add_counts(rows, rows.dropped(), codes.keys)

    def add_products(self, sample: WeightedColumns, codes: Codes, backend: Backend) -> None:
        self.make_room(backend)
        if not self.index.key_count:
            return
        squares = None if self.exact else self._rough(backend.xp)
        grams = Grams(self.packing, self.gram, self.origin, squares)
        backend.add_grams(sample, codes.keys, grams, self._tables(codes))

    def add_counts(self, rows: ModelFrame, dropped: Array | None, keys: Array | None) -> None:
        if self.index.key_count:
            self._tally(rows, dropped, keys)
        self.rows_read += rows.count

    def merge(self, other: "CrossProducts", backend: Backend) -> None:
        xp, codes = backend.xp, self.index.absorb(other.index)
        self.make_room(backend)
        keys, count = backend.to_device(codes.keys), other.index.key_count
        origin = other.origin[:count]
        self.origin[keys] = xp.where(self.origin[keys, :1] == 0, origin, self.origin[keys])
        backend.merge(
            self.gram, other.gram[:count], keys, (self.origin, origin, self.packing.terms)
        )
        if other.float64_squares is not None:
            self._rough(xp)[keys] += other.float64_squares[:count]
        for kind, values in other.tallies.items():
            backend.merge(self._tallies(kind, xp), values[:count], keys, None)
        for factors, table in other.tables.items():
            axes: list[Array] = [codes.keys, *(codes.levels[factor] for factor in factors)]
            mine, used = self.tables[factors], table[tuple(slice(len(axis)) for axis in axes)]
            cells = np.ravel_multi_index(np.ix_(*axes), mine.shape[:-2]).ravel()
            part = _by_cell(xp.ascontiguousarray(used))
            backend.merge(_by_cell(mine), part, backend.to_device(cells), None)
        self.rows_read += other.rows_read
        self.gaps += other.gaps

    def tally(self, kind: int, backend: Backend) -> Array:
        """For each key, on the host: rows DROPPED, the COUNT used, or another sum over the rows."""
        count = self.index.key_count
        if kind in self.tallies:
            return backend.to_host(self.tallies[kind][:count, 0, 0].copy())
        return backend.to_host(self.gram[:count, 0, 0].copy()) if kind == COUNT else np.zeros(count)

    def equations(self, keys: Array, backend: Backend) -> GramBatch:
        """Of the dense columns alone, as they stand."""
        chosen = slice(0, 1) if self.index.keys is None else backend.to_device(keys)
        float64_squares, noise = (
            None if self.float64_squares is None else self.float64_squares[chosen],
            np.zeros(self.packing.terms),
        )
        return GramBatch(
            self.packing, self.gram[chosen], self.origin[chosen], float64_squares, noise, True
        )

    def make_room(self, backend: Backend) -> None:
        xp, count = backend.xp, self.index.key_count
        if count > len(self.gram):
            each = 8 * (2 * self.packing.length + self.packing.width + self.packing.width**2)
            advice = "Fit fewer groups or terms at a time."
            check_fits(count * each, backend.memory(), f"{count:,} groups or more", advice)
            # Zeros take no memory until they are written, so generous room is cheap.
            size = min(4 * count, max(count, backend.memory() // (2 * each)))
            self.origin, self.gram = (grown(a, [size], backend) for a in (self.origin, self.gram))
            self.tallies = {kind: grown(a, [size], backend) for kind, a in self.tallies.items()}
            self.float64_squares = (
                None
                if self.float64_squares is None
                else grown(self.float64_squares, [size], backend)
            )
        if self.table_plans:
            self._check_width(backend)
        for plan in self.table_plans:
            needed = [count, *(len(self.index.levels[factor]) for factor in plan.factors)]
            table = self.tables.get(plan.factors)
            if table is None:
                table = xp.zeros((*[0] * len(needed), 2, len(plan.kernel_pairs)))
            shape = [
                n + has // 2 if n > has else has
                for n, has in zip(needed, table.shape, strict=False)
            ]
            if plan.factors not in self.tables or tuple(shape) != table.shape[:-2]:
                size = 8 * prod(shape) * prod(table.shape[-2:])
                names = " and ".join(repr(self.index.factors[f].label) for f in plan.factors)
                check_fits(size, backend.memory(), f"The levels of {names}", "Use fewer of them.")
                self.tables[plan.factors] = grown(table, [max(n, 1) for n in shape], backend)

    def _check_width(self, backend: Backend) -> None:
        assert self.design is not None
        counts = [len(levels) for levels in self.index.levels]
        sizes = [
            prod(max(counts[f] - less, 0) for f, less in zip(p.factors, p.reduced, strict=True))
            for p in self.design.pieces
        ]
        if sum(sizes) > MOST_TERMS:
            factors = self.design.pieces[int(np.argmax(sizes))].factors or range(len(counts))
            blamed = [f"{self.index.factors[f].label!r} has {counts[f]:,}" for f in factors]
            raise LimitError(
                f"The model would have more than {MOST_TERMS:,} terms, because "
                f"{' and '.join(blamed)} levels or more. If that is an identifier, leave it out, "
                f"as in 'y ~ . - {self.index.factors[factors[0]].values}'."
            )
        what = f"Solving for {sum(sizes):,} terms or more"
        what += f" in {self.index.key_count:,} groups or more" * (self.index.keys is not None)
        size = 8 * sum(sizes) ** 2 * self.index.key_count
        check_fits(size, backend.memory(), what, "Use fewer of them.")

    def _rough(self, xp: Any) -> Array:
        if self.float64_squares is None:
            self.float64_squares = xp.zeros(self.origin.shape)
        return self.float64_squares

    def _tallies(self, kind: int, xp: Any) -> Array:
        if kind not in self.tallies:
            self.tallies[kind] = xp.zeros((len(self.gram), 2, 1))
        return self.tallies[kind]

    def _tables(self, codes: Codes) -> list[CellSums]:
        found = []
        for plan in self.table_plans:
            table, cells = self.tables[plan.factors], codes.keys
            for factor, size in zip(plan.factors, table.shape[1:], strict=False):
                cells = (
                    codes.levels[factor] if cells is None else cells * size + codes.levels[factor]
                )
            found.append(CellSums(cells, plan.kernel_pairs, _by_cell(table)))
        return found

    def count(
        self, kind: int, rows: ModelFrame, chosen: Array, values: Array | None, keys: Array | None
    ) -> None:
        """Add the `values` of the chosen rows, or 1 for each, to a tally."""
        xp, total = rows.xp, self._tallies(kind, rows.xp)
        if keys is not None:
            column = Numbers(chosen if values is None else values)
            # A row whose key is not known has nowhere to be counted.
            left_out = ~(chosen & (keys >= 0))
            rows.backend.cell_sums(
                WeightedColumns([column], left_out.view(np.uint8)),
                CellSums(keys, _TALLY_PAIR, total),
            )
        elif values is None:
            total[0, 0] += xp.count_nonzero(chosen)
        else:
            total[0, 0] += (values if bool(chosen.all()) else xp.where(chosen, values, 0)).sum()

    def count_used(self, rows: ModelFrame, sample: WeightedColumns, keys: Array | None) -> None:
        if sample.weights is not None:  # Otherwise the Gram has the count.
            self.count(COUNT, rows, rows.usable(), rows.counts, keys)

    def _tally(self, rows: ModelFrame, dropped: Array | None, keys: Array | None) -> None:
        xp = rows.xp

        def count(kind: int, chosen: Array, values: Array | None) -> None:
            self.count(kind, rows, chosen, values, keys)

        if dropped is not None:
            count(DROPPED, dropped, None)
            if 4 * int(xp.count_nonzero(dropped)) > rows.count:  # Else it is not to blame for much.
                self.gaps.update({name: int((gaps & dropped).sum()) for name, gaps in rows.gaps()})
        if rows.weights is not None:
            count(COUNT, rows.usable(), rows.counts)
        if rows.precision is not None:
            with np.errstate(all="ignore"):
                logs = xp.log(rows.precision)
                count(
                    LOG_WEIGHT, rows.usable(), logs if rows.counts is None else logs * rows.counts
                )


def _by_cell(table: Array) -> Array:
    return table.reshape(-1, *table.shape[-2:])


def grown(array: Array, leading: Sequence[int], backend: Backend) -> Array:
    larger = backend.xp.zeros((*leading, *array.shape[len(leading) :]))
    larger[tuple(slice(size) for size in array.shape[: len(leading)])] = array
    backend.finish()  # Once freed, the old array may be reused by another thread's stream.
    return larger
