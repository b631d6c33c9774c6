"""The products of categories with everything else, as tables of sums by cell, about zero."""

from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np

from ..backends import Backend, CellSums
from ..columns import Array
from ..design.index import Codes, Index
from ..design.plan import Design
from ..errors import LimitError
from ..formula.terms import MOST_TERMS
from ..machine import check_fits
from ..passes.reducers import State
from .keyed import KeyedTable

_ADVICE = "Use fewer of them."


class LevelTables(State):
    """By the factors that they cross. Each has an axis for the key, and one for each factor."""

    def __init__(self, design: Design, xp: Any) -> None:
        self.design, self.most_terms = design, MOST_TERMS
        self.tables = {
            plan.factors: KeyedTable(
                (0,) * (1 + len(plan.factors)), (2, len(plan.kernel_pairs)), xp
            )
            for plan in design.tables
        }
        self._counts: list[int] = []

    def parts(self) -> Iterable[KeyedTable]:
        return self.tables.values()

    def reserve(self, index: Index, backend: Backend) -> None:
        keys, *levels = counts = [index.key_count, *map(len, index.levels)]
        if counts == self._counts:
            return
        self._check_width(index, levels, backend)
        for factors, table in self.tables.items():
            needed = (keys, *(levels[factor] for factor in factors))
            names = " and ".join(repr(index.factors[factor].label) for factor in factors)
            size = 8 * prod(needed + table.entry)
            check_fits(size, backend.memory(), f"The levels of {names}", _ADVICE)
            table.reserve(needed, backend)
        self._counts = counts

    def cell_sums(self, codes: Codes) -> list[CellSums]:
        """Where a block's rows go."""
        found = []
        for plan in self.design.tables:
            table = self.tables[plan.factors]
            cells = table.cells([codes.keys, *(codes.levels[factor] for factor in plan.factors)])
            if table.nbytes:  # Otherwise no row is usable.
                found.append(CellSums(cells, plan.kernel_pairs, table.by_cell))
        return found

    def add(self, other: "LevelTables", codes: Codes, backend: Backend) -> None:
        for factors, table in other.tables.items():
            axes: list[Array] = [codes.keys, *(codes.levels[factor] for factor in factors)]
            axes = [axis[:count] for axis, count in zip(axes, table.counts, strict=True)]
            self.tables[factors].add(table, axes, backend)

    def _check_width(self, index: Index, levels: list[int], backend: Backend) -> None:
        sizes = [prod(piece.sizes(levels)) for piece in self.design.pieces]
        if sum(sizes) > self.most_terms:
            factors = self.design.pieces[int(np.argmax(sizes))].factors or range(len(levels))
            blamed = [f"{index.factors[f].label!r} has {levels[f]:,}" for f in factors]
            first = index.factors[factors[0]].values
            raise LimitError(
                f"The model would have more than {self.most_terms:,} terms, because "
                f"{' and '.join(blamed)} levels or more. If that is an identifier, absorb it, "
                f"as in 'y ~ x | {first}', or leave it out, as in 'y ~ . - {first}'."
            )
        what = f"Solving for {sum(sizes):,} terms or more"
        if index.keys is not None:
            what += f" in {index.key_count:,} groups or more"
        check_fits(8 * sum(sizes) ** 2 * index.key_count, backend.memory(), what, _ADVICE)
