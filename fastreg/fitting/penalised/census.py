"""The first pass of a penalised GLM or wide model. It sums no product of a level with anything."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...backends import Backend
from ...columns import Array, Block, take
from ...design.contrasts import Contrasts, sorted_levels
from ...design.encoders import Encoder, KeyEncoder
from ...design.index import Index
from ...design.plan import Design, plan
from ...design.selection import Selection, key_schema
from ...passes.job import Job
from ...passes.reducers import State
from ...schema import Schema
from ...statistics.accumulate import Accumulate, Framed
from ...statistics.normal_equations import NormalEquations, Settled
from ..first_pass import Inspect, Inspector


def without_levels(inspect: Inspect, schema: Schema, selection: Selection) -> Inspect:
    """For the numeric terms alone, by group and fold."""
    design = inspect.accumulate.design
    terms = design.features[1 : len(design.features) - len(design.indicators)]
    numeric = plan(replace(design.formula, terms=terms, intercept=True), schema)
    accumulate = Accumulate([numeric], selection, key_schema(selection.keys, schema), True)
    return replace(inspect, accumulate=accumulate)


@dataclass
class _Found(State):
    inspected: Any
    index: Index
    cells: list[KeyEncoder]
    """For each factor, if there are groups: the pairs of a group and a level that have a row."""

    def parts(self) -> Iterable[State]:
        return (self.inspected,)

    @property
    def is_keyed(self) -> bool:
        return bool(self.index.levels) or super().is_keyed

    @property
    def nbytes(self) -> int:
        return super().nbytes + 64 * sum(map(len, self.index.levels))

    def merge(self, other: "_Found", backend: Backend) -> None:
        super().merge(other, backend)
        self.index.extend(other.index)
        for mine, theirs in zip(self.cells, other.cells, strict=True):
            mine.codes_of(theirs.values(), grow=True)


@dataclass
class _Counter:
    inspector: Inspector
    design: Design

    def start(self, backend: Backend) -> _Found:
        factors, accumulate = self.design.factors, self.inspector.inspect.accumulate
        index = Index(factors, [Encoder(factor.field.type) for factor in factors], None, True)
        by = accumulate.selection.by
        kinds = accumulate.keys.types[: len(by)] if accumulate.keys else []
        cells = [KeyEncoder([*by, "\0"], [*kinds, factor.field.type]) for factor in factors if by]
        return _Found(self.inspector.start(backend), index, cells)

    def prepare(self, block: Block, backend: Backend) -> Framed:
        frame, _ = prepared = self.inspector.prepare(block, backend)
        for factor in self.design.factors:
            frame.labels(factor.values)
        frame.matrices(self.design.matrices)
        return prepared

    def add(self, state: _Found, prepared: Framed, backend: Backend) -> None:
        """Levels are numbered last, so that none comes from a row that a gap has dropped."""
        self.inspector.add(state.inspected, prepared, backend)
        state.index.encode(frame := prepared[0], backend)
        for factor, cells in zip(self.design.factors, state.cells, strict=False):
            columns = [*frame.keys(frame.selection.by), frame.key(factor.values)]
            cells.encode(columns, frame.usable(), backend, True)


class Census(NamedTuple):
    normal: NormalEquations
    """Of the numeric terms, the target and any offset."""
    contrasts: Contrasts
    classes: Encoder | None
    cells: list[KeyEncoder]

    @classmethod
    def of(cls, job: Job, design: Design, inspect: Inspect) -> "Census":
        found = job.reduce(_Counter(Inspector(inspect, False, 0), design), "Checking")
        accumulate = inspect.accumulate
        settled = Settled(found.inspected.gathered, accumulate.selection, job.backend)
        values = zip(design.factors, (known.values() for known in found.index.levels), strict=True)
        levels = tuple(take(listed, sorted_levels(factor, listed)) for factor, listed in values)
        normal = settled.equations(accumulate.design)[0]
        return cls(normal, Contrasts.of(design, levels), found.inspected.classes, found.cells)

    def seen(self, groups: pa.Table | None) -> list[Array]:
        """As `Estimates.seen`."""
        if groups is None:
            return []
        seen, index = [], KeyEncoder.of(groups)
        for cells, levels in zip(self.cells, self.contrasts.encoders, strict=True):
            pairs, used = cells.values(), np.zeros((groups.num_rows, len(levels)), bool)
            owners = index.codes_of(pairs.select(groups.column_names))
            used[owners, levels.codes_of(pairs["\0"].combine_chunks())] = True
            seen.append(used)
        return [] if all(used.all() for used in seen) else seen
