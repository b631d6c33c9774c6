"""The first passes of a fit with absorbed effects: they find the levels, and the rows to keep."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastreg_kernels.layout import SKIPPED

from ...backends import Backend, WeightedColumns
from ...columns import Array, Block, Numbers
from ...design.encoders import KeyEncoder
from ...design.frame import ModelFrame
from ...design.selection import key_schema
from ...errors import DataError
from ...fitted.effects import Effect
from ...fitted.estimates import Estimates
from ...formula.nodes import name
from ...models.base import Model
from ...passes.job import Job
from ...passes.reducers import State
from ...solvers.absorbed.level_graph import LevelGraph
from ...statistics.absorbed.level_sums import LevelSums
from ...statistics.accumulate import Accumulate, Framed, Gathered
from ...statistics.normal_equations import NormalEquations, Settled

Tally = Callable[[ModelFrame], list[Numbers]]
"""Three columns: whether a row's outcome is above its least, whether below its most, and itself."""


class GapsMet(Exception):
    """Some row was dropped, which another choice of targets might keep."""


class Census(NamedTuple):
    normal: NormalEquations
    """Of the rows that are kept."""
    effects: list[Effect]
    """With values of 0."""
    graph: LevelGraph
    """Its weights count the rows."""
    sums: list[Array]
    """By level, on the graph's backend: of the columns if the rows are plain, or else any tally."""
    stats: dict[str, Array]

    def blank(self, model: Model, method: str) -> Estimates:
        """A fit to the rows that are kept, in which every coefficient and origin is 0."""
        normal, keys = self.normal, self.graph.keys
        targets, terms = len(model.targets), normal.contrasts.size
        arrays = {
            "coef": np.zeros((keys, targets, terms)),
            "level": np.zeros((keys, targets)),
            "origin": np.zeros((keys, terms + targets)),
        }
        rows = (normal.settled.selection, normal.keys)
        return Estimates(
            model, method, *rows, arrays, self.stats, normal.seen(), effects=self.effects
        )


@dataclass
class _Counted(State):
    gathered: Gathered
    levels: list[KeyEncoder]
    sums: LevelSums
    grows: bool

    def parts(self) -> Iterable[State]:
        return self.gathered, self.sums

    def merge(self, other: "_Counted", backend: Backend) -> None:
        self.gathered.merge(other.gathered, backend)
        codes = [
            mine.codes_of(theirs.values(), grow=True) if self.grows else np.arange(len(mine))
            for mine, theirs in zip(self.levels, other.levels, strict=True)
        ]
        self.sums.reserve(list(map(len, self.levels)), backend)
        self.sums.add_at(other.sums, codes, backend)


@dataclass
class _Count:
    accumulate: Accumulate
    columns: list[pa.Schema]
    exact: bool
    tally: Tally | None
    known: list[tuple[KeyEncoder, Array]] | None = None
    """From an earlier pass: each effect's levels, and which of them to keep."""

    def start(self, backend: Backend) -> _Counted:
        if self.known:
            levels = [known for known, _ in self.known]
        else:
            levels = [KeyEncoder(schema.names, schema.types) for schema in self.columns]
        sums = LevelSums(len(levels), self._width(), backend.xp)
        return _Counted(self.accumulate.start(self.exact, backend), levels, sums, not self.known)

    def _width(self) -> int:
        """The count of rows comes first."""
        if self.tally:
            return 4
        return len(self.accumulate.design.dense) if is_plain(self.accumulate) else 1

    def prepare(self, block: Block, backend: Backend) -> tuple[Framed, list[Array]]:
        (frame, rows), codes = self.accumulate.prepare(block, backend), []
        for column in dict.fromkeys(chain(*self.accumulate.design.formula.effects)):
            frame.labels(name(column))
        for levels, is_kept in self.known or ():
            codes.append(levels.encode(frame.keys(levels.names), frame.usable(), backend, False))
            found = backend.to_device(is_kept).take(backend.xp.maximum(codes[-1], 0))
            frame.flag(~found | (codes[-1] < 0), SKIPPED)
        return (frame, rows), codes

    def add(self, state: _Counted, prepared: tuple[Framed, list[Array]], backend: Backend) -> None:
        (frame, rows), codes = prepared
        self.accumulate.add(state.gathered, (frame, rows), backend)
        codes = codes or [
            levels.encode(frame.keys(levels.names), frame.usable(), backend, True)
            for levels in state.levels
        ]
        if self.tally or not is_plain(self.accumulate):
            # However small its count, a row is a row.
            counts = None if frame.counts is None else backend.xp.ceil(frame.counts)
            rows = WeightedColumns(self.tally(frame) if self.tally else [], frame.status, counts)
        state.sums.reserve(list(map(len, state.levels)), backend)
        state.sums.add(rows, codes, backend)


def is_plain(accumulate: Accumulate) -> bool:
    """Whether the rows have no weights and the columns are known, so that a census can sum them."""
    selection = accumulate.selection
    return not (accumulate.design.factors or selection.weights or selection.freq)


def take_census(
    job: Job,
    accumulate: Accumulate,
    exact: bool,
    tally: Tally | None = None,
    refuses_gaps: bool = False,
) -> Census:
    """Singletons go, and levels whose outcomes are all at one limit, until there are none."""
    selection, design, backend = accumulate.selection, accumulate.design, job.backend
    names = [list(dict.fromkeys([*selection.by, *effect])) for effect in design.formula.effects]
    count = _Count(accumulate, [key_schema(own, job.schema) for own in names], exact, tally)
    first: dict[str, Array] = {}
    singletons = np.zeros(1)
    while True:
        state = job.reduce(count, "Counting levels")
        if refuses_gaps and state.gathered.common.has_gaps:
            raise GapsMet
        settled = Settled(state.gathered, selection, backend, is_checked=bool(first))
        census = _census(state, settled.equations(design)[0], job)
        first = first or census.stats
        kept, alone = _levels_to_keep(census, tally)
        if all(map(np.array_equal, kept, (weights > 0 for weights in census.graph.weights))):
            break
        singletons = singletons + alone
        count = replace(count, known=list(zip(state.levels, kept, strict=True)))
        del state, settled, census
    separated = np.maximum(first["n"] - census.stats["n"] - singletons[:, None], 0)
    lost = {
        "n_dropped": first["n_dropped"],
        "n_singletons": np.zeros(separated.shape) + singletons[:, None],
        "n_separated": separated if tally else np.zeros(separated.shape),
    }
    return census._replace(stats=census.stats | lost)


def _census(state: _Counted, normal: NormalEquations, job: Job) -> Census:
    stats = normal.counts_on_host()
    owners, keys = [_owners(levels, normal.keys) for levels in state.levels], len(stats["n"])
    graph = LevelGraph(settled := state.sums.settled(keys, job.backend), owners, keys)
    counts = graph.weights
    parts = zip(normal.contrasts.design.formula.effects, state.levels, owners, counts, strict=True)
    effects = [Effect(*part, np.zeros((len(part[-1]), 1))) for part in parts]
    return Census(normal, effects, graph, settled.sums, stats)


def _levels_to_keep(census: Census, tally: Tally | None) -> tuple[list[Array], Array]:
    """For each effect, by level; and by key, the count of singletons."""
    kept, singletons = census.graph.singletons()
    if tally:
        for is_kept, sums in zip(kept, census.sums, strict=True):
            is_kept &= census.graph.backend.to_host(sums[:, 1:3].all(axis=1))
    if not all(is_kept.any() for is_kept in kept):
        lost = ", or in one whose outcomes separate, as when all are 0" if tally else ""
        raise DataError(f"There are no usable rows: each is in a level with no other row{lost}.")
    return kept, singletons


def _owners(levels: KeyEncoder, keys: pa.Table | None) -> Array:
    if keys is None:
        return np.zeros(len(levels), np.int64)
    return KeyEncoder.of(keys).codes_of(levels.values().select(keys.column_names))
