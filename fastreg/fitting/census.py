"""The first passes of a fit with absorbed effects: they find the levels, and the rows to keep."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastreg_kernels.layout import SKIPPED

from ..backends import Backend, WeightedColumns
from ..columns import Array, Block, Numbers
from ..design.encoders import KeyEncoder
from ..design.frame import ModelFrame
from ..design.selection import key_schema
from ..errors import DataError
from ..fitted.effects import Effect
from ..formula.nodes import name
from ..passes.job import Job
from ..passes.reducers import State
from ..solvers.level_graph import LevelGraph
from ..statistics.accumulate import Accumulate, Framed, Gathered
from ..statistics.level_sums import LevelSums
from ..statistics.normal_equations import NormalEquations, Settled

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
    """By level: of the design's columns if the rows are plain, and else of any tally."""
    stats: dict[str, Array]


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
        self.sums.absorb(other.sums, codes, backend)


@dataclass
class _Count:
    accumulate: Accumulate
    columns: list[pa.Schema]
    exact: bool
    tally: Tally | None
    known: list[tuple[KeyEncoder, Array]] | None = None
    """From an earlier pass: each effect's levels, and which of them to keep."""

    def start(self, backend: Backend) -> _Counted:
        levels = [KeyEncoder(schema.names, schema.types) for schema in self.columns]
        width = (
            4
            if self.tally
            else len(self.accumulate.design.dense)
            if is_plain(self.accumulate)
            else 1
        )
        sums = LevelSums(len(levels), width, backend.xp)
        levels = [known for known, _ in self.known] if self.known else levels
        return _Counted(self.accumulate.start(self.exact, backend), levels, sums, not self.known)

    def prepare(self, block: Block, backend: Backend) -> tuple[Framed, list[Array]]:
        (frame, rows), codes = self.accumulate.prepare(block, backend), []
        for column in {c for effect in self.accumulate.design.formula.effects for c in effect}:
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
    names = [dict.fromkeys([*selection.by, *effect]) for effect in design.formula.effects]
    count = _Count(accumulate, [key_schema(list(n), job.schema) for n in names], exact, tally)
    stats: dict[str, Array] = {}
    while True:
        state = job.reduce(count, "Counting levels")
        if refuses_gaps and state.gathered.common.totals.get("dropped") is not None:
            raise GapsMet
        (normal,) = Settled(state.gathered, selection, backend, is_checked=bool(stats)).equations(
            design
        )
        counts, sums = (
            {n: backend.to_host(a) for n, a in normal.counts().items()},
            state.sums.sums(backend),
        )
        if not stats:
            stats = {**counts, "n_singletons": 0 * counts["n"]}
            owners = [_owners(levels, normal.keys) for levels in state.levels]
        graph = LevelGraph(
            [s[:, 0].copy() for s in sums],
            state.sums.matrices(),
            owners,
            len(counts["n"]),
            job.threads,
        )
        kept, singletons = graph.singletons()
        if tally:
            kept = [is_kept & s[:, 1:3].all(axis=1) for is_kept, s in zip(kept, sums, strict=True)]
        if (
            all(np.array_equal(k, w > 0) for k, w in zip(kept, graph.weights, strict=True))
            and kept[0].any()
        ):
            break
        if not all(is_kept.any() for is_kept in kept):
            lost = " or one whose outcomes never vary from a limit" if tally else ""
            raise DataError(
                f"There are no usable rows: each is in a level with no other row{lost}."
            )
        stats["n_singletons"] = stats["n_singletons"] + singletons[:, None]
        count = replace(count, known=list(zip(state.levels, kept, strict=True)))
        del state, normal, graph, sums
    lost = np.maximum(stats["n"] - counts["n"] - stats["n_singletons"], 0) * bool(tally)
    stats.update({**counts, "n_dropped": stats["n_dropped"], "n_separated": lost})
    parts = zip(design.formula.effects, state.levels, owners, graph.weights, strict=True)
    effects = [Effect(*part, np.zeros((len(part[-1]), 1))) for part in parts]
    return Census(normal, effects, graph, sums, stats)


def _owners(levels: KeyEncoder, keys: pa.Table | None) -> Array:
    if keys is None:
        return np.zeros(len(levels), np.int64)
    return KeyEncoder.of(keys).codes_of(levels.values().select(keys.column_names))
