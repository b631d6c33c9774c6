"""The first pass of an iterative fit: it checks the rows, settles the levels and draws a sample."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from .. import backends, tuning
from ..backends import Backend, CellSums, Operands, WeightedColumns
from ..backends.program import ONE, Program, input_
from ..columns import Array, Block, Numbers
from ..design.encoders import Encoder
from ..design.frame import ModelFrame
from ..design.selection import Selection
from ..errors import DataError, LimitError, listing
from ..formula.nodes import Node
from ..models.families import Family
from ..models.glm import checked_target
from ..passes.job import Job
from ..passes.reducers import State
from ..passes.sampling import joined, taken
from ..statistics.accumulate import Accumulate, Framed, Gathered
from ..statistics.keyed import KeyedTable
from ..statistics.normal_equations import NormalEquations, Settled
from ..values import labels_of

_CONSTANTS = ("least_loss", "constant")
# A sample that is more than one row in this many would save nothing.
_LEAST_STRIDE = 4
# Each pair of classes has a Gram.
_MOST_CLASSES = 200
_ONE_PAIR = np.array([[0, 0]])


@dataclass
class _Found(State):
    gathered: Gathered
    classes: Encoder | None
    weights: KeyedTable | None
    """For a multinomial model, by key and class."""
    samples: list[pa.Table] = field(default_factory=list)

    def parts(self) -> Iterable[State]:
        return filter(None, (self.gathered, self.weights))

    def merge(self, other: "_Found", backend: Backend) -> None:
        self.gathered.merge(other.gathered, backend)
        self.samples += other.samples
        if self.classes is None or other.classes is None:
            return
        classes = self.classes.codes_of(other.classes.values(), grow=True)
        if self.weights and other.weights:
            index = self.gathered.common.index
            keys: Array = index.extend(other.gathered.common.index).keys
            self.weights.reserve((index.key_count, len(self.classes)), backend)
            self.weights.add(other.weights, [keys[: other.weights.counts[0]], classes], backend)

    def weigh(self, frame: ModelFrame, keys: Array | None, classes: Array) -> None:
        assert self.weights is not None and self.classes is not None
        table, backend = self.weights, frame.backend
        table.reserve((self.gathered.common.index.key_count, len(self.classes)), backend)
        if table.nbytes:
            sums = CellSums(table.cells([keys, classes]), _ONE_PAIR, table.by_cell)
            backend.cell_sums(WeightedColumns([], frame.status, frame.weights), sums)


@dataclass(frozen=True)
class Inspect:
    """What to look at. The design of `accumulate` holds the columns whose gaps drop a row."""

    accumulate: Accumulate
    target: Node
    family: Family | None = None
    class_type: pa.DataType | None = None
    """The type of a target that holds labels. With no family, it may have many."""


@dataclass
class Inspector:
    inspect: Inspect
    exact: bool
    stride: int
    """One row in so many is sampled, or none for 0."""

    def start(self, backend: Backend) -> _Found:
        kind = self.inspect.class_type
        gathered = self.inspect.accumulate.start(self.exact, backend)
        weights = (
            KeyedTable((0, 0), (2, 1), backend.xp) if kind and not self.inspect.family else None
        )
        return _Found(gathered, kind and Encoder(kind), weights)

    def prepare(self, block: Block, backend: Backend) -> Framed:
        return self.inspect.accumulate.prepare(block, backend)

    def add(self, state: _Found, prepared: Framed, backend: Backend) -> None:
        frame, inspect = prepared[0], self.inspect
        keys = inspect.accumulate.add(state.gathered, prepared, backend).keys
        if state.classes is not None:
            codes = state.classes.encode(*frame.key(inspect.target), frame.usable(), backend, True)
            if state.weights:
                check_many_classes(inspect.target, state.classes)
                state.weigh(frame, keys, codes)
            else:
                check_classes(inspect.target, state.classes, fewest=0)
        elif inspect.family and state.gathered.common.gram.keys:
            target = checked_target(frame, inspect.target, inspect.family)
            if inspect.family.has_constants(target.values):
                given = [frame.precision, frame.counts]
                program = _constants(inspect.family, *(values is not None for values in given))
                inputs = [target, *(Numbers(values) for values in given if values is not None)]
                totals = state.gathered.common.totals.table(_CONSTANTS, backend).used
                backend.add_totals(program, Operands((), inputs, frame.status, keys), totals)
        if self.stride:
            first = -(frame.block.start or 0) % self.stride
            positions = backend.xp.arange(first, frame.count, self.stride)
            state.samples.append(taken(frame, positions[frame.status[positions] == 0]))


@lru_cache(maxsize=32)
def _constants(family: Family, is_weighted: bool, is_counted: bool) -> Program:
    y, weight = input_(0), input_(1) if is_weighted else ONE
    count = input_(1 + is_weighted) if is_counted else ONE
    return Program([count * weight * family.least_loss(y), count * family.constant(y, weight)])


def check_classes(target: Node, classes: Encoder, fewest: int) -> None:
    if not fewest <= len(classes) <= 2:
        raise DataError(
            f"A binomial target has two levels, but {target.label!r} has "
            f"{listing(sorted(labels_of(classes.values())), 5)}. "
            f"To choose the event, write the target as I({target} == '...')"
            + (", or use family='multinomial'." if len(classes) > 2 else ".")
        )


def check_many_classes(target: Node, classes: Encoder) -> None:
    if len(classes) > _MOST_CLASSES:
        raise LimitError(
            f"A multinomial target has at most {_MOST_CLASSES} classes, but {target.label!r} has "
            f"{len(classes):,} or more. If it is an amount, choose another family."
        )


@dataclass
class FirstPass:
    normal: NormalEquations
    classes: Encoder | None
    sample: pa.Table | None
    is_small: bool
    """Whether there is so little data that fitting a sample first would save nothing."""
    weights: KeyedTable | None = None

    def class_weights(self, classes: pa.Array) -> Array:
        """By key and class, in the order of these."""
        assert self.weights is not None and self.classes is not None
        weights = self.normal.backend.to_host(self.weights.used).sum(axis=(2, 3))
        return weights[self.normal.codes][:, self.classes.codes_of(classes)]

    @property
    def rows_read(self) -> int:
        return self.normal.states[0].rows_read

    @property
    def has_gaps(self) -> bool:
        return self.normal.states[0].has_gaps


def first_pass(job: Job, inspect: Inspect, exact: bool, search_rows: int = 0) -> FirstPass:
    """`search_rows` asks for a sample even where it would not serve as a start."""
    design, selection = inspect.accumulate.design, inspect.accumulate.selection
    wanted = max(tuning.SAMPLE_ROWS, tuning.SAMPLE_ROWS_FOR_A_TERM * len(design.features))
    wanted = search_rows if selection.by else wanted
    # The sample may be twice as long as wanted, and joining its pieces copies it.
    wanted = min(wanted, max(job.memory // (128 * max(job.width, 1)), 1000))
    # An odd stride is less likely to fall in step with the data's own order.
    stride = (job.source.rows or 1 << 26) // wanted | 1 if wanted else 0
    is_small = stride < _LEAST_STRIDE
    stride = 0 if is_small and not search_rows else stride
    inspect = replace(inspect, accumulate=inspect.accumulate.limited(job.most_terms))
    state = job.reduce(Inspector(inspect, exact, stride), "Checking")
    (normal,) = Settled(state.gathered, selection, job.backend).equations(design)
    sample = joined(state.samples) if state.samples else None
    return FirstPass(normal, state.classes, sample if sample else None, is_small, state.weights)


def for_sample(selection: Selection) -> Selection:
    """A sample holds only rows that were selected."""
    return replace(selection.without_errors(), where=None, test=None)


def evaluated(
    table: pa.Table, nodes: list[Node], selection: Selection
) -> tuple[list[Array], ModelFrame]:
    stored = {name: table[name].combine_chunks() for name in table.column_names}
    with backends.host().loaded(Block(table.num_rows, stored, 0, str)) as block:
        frame = ModelFrame(block, selection, backends.host())
        return [frame.evaluator.array(node) for node in nodes], frame
