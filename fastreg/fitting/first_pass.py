"""The first pass of an iterative fit: it checks the rows, settles the levels and draws a sample."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from .. import backends
from ..backends import Backend
from ..columns import Array, Block
from ..design.contrasts import labels_of
from ..design.encoders import Encoder
from ..design.frame import ModelFrame, Selection
from ..design.plan import Design
from ..errors import DataError, listing
from ..formula.nodes import Node
from ..models.families import Family
from ..passes.job import Job
from ..passes.sampling import joined, taken
from ..statistics.accumulate import Accumulate, Gathered
from ..statistics.cross_products import LEAST_LOSS, LEFT_OUT
from ..statistics.normal_equations import NormalEquations, check_sums, pool
from .options import key_schema

_SAMPLE_ROWS, _SAMPLE_ROWS_FOR_A_TERM = 1 << 15, 400


@dataclass
class Surveyed:
    gathered: Gathered
    labels: Encoder | None
    samples: list[pa.Table] = field(default_factory=list)

    def merge(self, other: "Surveyed", backend: Backend) -> None:
        self.gathered.merge(other.gathered, backend)
        self.samples += other.samples
        if self.labels is not None and other.labels is not None:
            self.labels.codes_of(other.labels.values(), grow=True)

    def move(self, transfer: Callable[[Array], Array]) -> None:
        self.gathered.move(transfer)

    def copies(self, memory: int) -> int:
        return self.gathered.copies(memory)


@dataclass(frozen=True)
class Survey:
    accumulate: Accumulate
    target: Node
    family: Family | None
    label_type: pa.DataType | None
    """The type of a target that holds labels."""
    stride: int
    """One row in so many is sampled, or none for 0."""

    def start(self, backend: Backend) -> Surveyed:
        labels = None if self.label_type is None else Encoder(self.label_type)
        gathered = self.accumulate.start(backend)
        gathered.common.probes = False
        return Surveyed(gathered, labels)

    def update(self, state: Surveyed, block: Block, backend: Backend) -> None:
        rows, codes = self.accumulate.add(state.gathered, block, backend)
        if state.labels is not None:
            state.labels.encode(*rows.key(self.target), rows.usable(), backend, True)
            check_two_labels(self.target, state.labels, enough=1)
        elif self.family and state.gathered.common.index.key_count:
            self._add_constants(state, rows, self.family, codes.keys)
        if self.stride:
            positions = backend.xp.arange(
                -(block.start or 0) % self.stride, block.rows, self.stride
            )
            state.samples.append(taken(rows, positions[rows.status[positions] == 0]))

    def _add_constants(
        self, state: Surveyed, rows: ModelFrame, family: Family, keys: Array | None
    ) -> None:
        usable = rows.usable()
        y = rows.xp.where(usable, family.observed(rows, self.target), 0.0)
        with np.errstate(all="ignore"):
            parts = family.saturated(y, rows.precision, rows.backend)
            for kind, part in zip((LEAST_LOSS, LEFT_OUT), parts or (), strict=False):
                values = part if rows.counts is None else part * rows.counts
                state.gathered.common.count(kind, rows, usable, values, keys)


def check_two_labels(target: Node, labels: Encoder, enough: int) -> None:
    if len(labels) > 2 or (enough == 2 and len(labels) < 2):
        raise DataError(
            f"A binomial target has two levels, but {target.label!r} has "
            f"{listing(sorted(labels_of(labels.values())), 5)}. "
            f"To choose the event, write the target as I({target} == '...')."
        )


@dataclass
class FirstPass:
    normal: NormalEquations
    labels: Encoder | None
    sample: pa.Table | None
    is_whole: bool
    """Whether the sample is so much of the data that fitting it first would save nothing."""


def survey(
    job: Job,
    design: Design,
    selection: Selection,
    target: Node,
    exact: bool,
    family: Family | None = None,
    label_type: pa.DataType | None = None,
    sample_rows: int | None = None,
) -> FirstPass:
    """`design` holds the columns whose gaps drop a row."""
    wanted = (
        max(_SAMPLE_ROWS, _SAMPLE_ROWS_FOR_A_TERM * len(design.features))
        if sample_rows is None
        else sample_rows
    )
    # The sample may be twice as long as wanted, and joining its pieces copies it.
    wanted = min(wanted, max(job.memory // (128 * max(job.width, 1)), 1000))
    # An odd stride is less likely to fall in step with the data's own order.
    stride = (job.source.rows or 1 << 26) // wanted | 1 if wanted else 0
    keys = key_schema(selection.by, job.schema)
    accumulate = Accumulate([design], selection, keys, exact, complete_rows=True)
    state = job.reduce(Survey(accumulate, target, family, label_type, stride), "Checking")
    with job.backend.active():
        check_sums([state.gathered.common], selection, job.source, job.backend)
        (normal,) = pool(state.gathered, 0, design, job.backend)
    sample = joined(state.samples) if state.samples else None
    return FirstPass(
        normal, state.labels, sample if sample and sample.num_rows else None, stride < 4
    )


def for_sample(selection: Selection) -> Selection:
    """A sample holds only rows that were selected."""
    return replace(selection, where=None, test=None, clusters=())


def evaluated(
    table: pa.Table, nodes: list[Node], selection: Selection
) -> tuple[list[Array], ModelFrame]:
    stored = {name: table[name].combine_chunks() for name in table.column_names}
    with backends.host().loaded(Block(table.num_rows, stored, 0, str)) as block:
        rows = ModelFrame(block, selection, backends.host())
        return [rows.evaluator.array(node) for node in nodes], rows
