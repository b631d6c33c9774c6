"""The passes of an iterative fit. Each sums one more set of weighted normal equations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.layout import MISSING

from ..backends import Backend, Operands
from ..backends.packing import packing
from ..backends.program import Program
from ..columns import Array, Block, Numbers, rows_at
from ..design.frame import ModelFrame
from ..design.index import Codes, Index
from ..design.plan import Design
from ..design.selection import Selection
from ..design.terms import Runs
from ..models.jacobian import Entries, effects
from ..passes.job import Job
from ..passes.reducers import Reducer, S, State, Together
from ..passes.runner import Prepared
from ..statistics.cross_products import CrossProducts

_LOSS = ("loss",)
# The sums of fewer keys cost little to copy for each thread.
_KEYS_TO_SHARE = 1024
# Handing a thread each block by itself would cost a tenth of a light pass.
_TASKS_FOR_A_THREAD = 4
_SHORTEST_RUN = 12


class Columns(NamedTuple):
    """What a model's program reads of a block."""

    design: Sequence[Numbers]
    inputs: list[Numbers]
    entries: Entries = ()
    """If there are any, the sum of their effects is one more input."""


class Rows(NamedTuple):
    columns: Columns
    status: Array
    codes: Codes
    memo: dict[str, Any]


@dataclass(frozen=True)
class Reader:
    columns: Callable[[ModelFrame, Codes], Columns]
    selection: Selection
    index: Index
    screened: Runs | None
    """The terms in which the first pass met gaps, if it did."""

    def __call__(self, block: Block, backend: Backend) -> Rows:
        frame, xp = ModelFrame(block, self.selection, backend), backend.xp
        keys, levels, _ = self.index.encode(frame, backend)
        if self.screened:
            columns = frame.read(self.screened)
            shape = (1, 1, 1 + sum(column.width for column in columns))
            zeros, tiny = xp.zeros(shape[1:]), xp.full(shape, 2.0**-100)
            sums = backend.linear_predictor(columns, frame.count, zeros, tiny, None)
            frame.flag(~xp.isfinite(sums[0]), MISSING)

        def known(codes: Array) -> Array:
            frame.flag(codes < 0, MISSING)
            return xp.maximum(codes, 0)

        codes = Codes(None if keys is None else known(keys), list(map(known, levels)))
        return Rows(self.columns(frame, codes), frame.status, codes, {})

    def in_runs(self, block: Block, backend: Backend) -> Rows:
        """With each key's rows together, if keys have enough rows to repay that."""
        (design, inputs, _), status, codes, _ = rows = self(block, backend)
        keys: Array = codes.keys
        count = self.index.key_count
        if count * _SHORTEST_RUN > len(keys) or np.count_nonzero(np.diff(keys)) <= count:
            return rows
        order = np.argsort(keys.astype(np.min_scalar_type(count)), kind="stable")
        design, inputs = (
            [rows_at(c, order, np.asarray) for c in part] for part in (design, inputs)
        )
        return Rows(Columns(design, inputs), status[order], Codes(keys[order], []), {})


class Iterations:
    """`origin` is by key: a 1, that of each term after the constant, and a 0."""

    def __init__(
        self, job: Job, reader: Reader, design: Design | None, origin: Array, bytes_a_row: int
    ) -> None:
        self._job, self._reader, self._design = job, reader, design
        self._origin, self.count = job.backend.to_device(origin), 0
        self._kept: list[Prepared] | None = None
        self._rounds: list[list[Prepared]] | None = None
        if job.backend.shares_host_memory:
            self._keep_for_threads(bytes_a_row)
        elif kept := job.keep(reader, bytes_a_row):
            self._kept = [_InTurn(0, kept, True)]

    def _keep_for_threads(self, bytes_a_row: int) -> None:
        job, (keys, width), kept = self._job, self._origin.shape, None
        is_fusable = not (self._design and self._design.factors)
        if is_fusable and keys > 1:  # But only on runs of one key.
            kept = job.keep(self._reader.in_runs, bytes_a_row + 8 * width)
        self._kept = kept = kept or job.keep(self._reader, bytes_a_row)
        if kept and is_fusable and keys >= _KEYS_TO_SHARE:
            self._rounds = _apart(kept)
        elif kept and len(kept) > (tasks := _TASKS_FOR_A_THREAD * job.threads):
            ends = np.linspace(0, len(kept), tasks + 1).astype(int).tolist()
            self._kept = [_InTurn(0, kept[a:b], False) for a, b in pairwise(ends)]

    def sweep(
        self, program: Program, coef: Array, active: Array, exact: bool, theta: Array | None = None
    ) -> CrossProducts:
        """For the `active` keys. `theta` has every term's coefficient, for those of categories."""
        step = self.step(program, coef, active, exact, theta)
        if self._rounds is None:
            return self.reduce(step)
        shared, self.count = _Shared(step, step.start(self._job.backend)), self.count + 1
        for blocks in self._rounds:
            self._job.reduce(shared, f"Iteration {self.count}", blocks)
        return shared.sums

    def step(
        self, program: Program, coef: Array, active: Array, exact: bool, theta: Array | None = None
    ) -> "Step":
        """The reducer of a `sweep`."""
        moved = self.moved(coef, theta, None if self._reader.index.keys is None else active)
        return Step(self._reader, self._design, program, exact, self._origin, *moved)

    def totals(self, program: Program, coef: Array, theta: Array | None) -> Reducer["Sums"]:
        """A reducer that sums each of the program's outputs, by key."""
        return _Totals(self._reader, program, self._origin, *self.moved(coef, theta))

    def moved(self, *arrays: Array | None) -> list[Array]:
        backend = self._job.backend
        return [
            a if a is None else backend.xp.ascontiguousarray(backend.to_device(a)) for a in arrays
        ]

    @property
    def is_kept(self) -> bool:
        """Whether a pass reads nothing but what it needs."""
        return self._kept is not None

    @property
    def favours_gradients(self) -> bool:
        """Whether passes cost mostly their Grams, and `gradient` can serve."""
        is_wide = self._origin.shape[1] > self._job.backend.width_for_gradients
        return is_wide and self._kept is not None and self._reader.screened is None

    def gradient(self, program: Program, coef: Array) -> Array:
        """For one key and no categories, on the host."""
        backend = self._job.backend
        reducer = _Gradient(self._reader, program, backend.to_device(coef), self._origin)
        return backend.to_host(self.reduce(reducer).sums)

    def reduce(self, reducer: Reducer[S]) -> S:
        """For a reducer that prepares its blocks with the reader."""
        self.count += 1
        return self._job.reduce(reducer, f"Iteration {self.count}", self._kept)


class Alike(Together):
    """Reducers that prepare a block in the same way, which is then done once."""

    def prepare(self, block: Block, backend: Backend) -> list[Any]:
        return [self[0].prepare(block, backend)] * len(self)


class _InTurn(Prepared):
    """A list of blocks as one partition. One thread keeps a card busy, so it gets them all."""

    def blocks(self, threads: int) -> Iterator[Any]:
        yield from self.value


def _apart(blocks: list[Prepared]) -> list[list[Prepared]] | None:
    """The even blocks and the odd, if no two of either share a key, as in data sorted by key."""
    spans = []
    for block in blocks if blocks[1:] else ():
        if len(keys := block.value.codes.keys[block.value.status == 0]):
            spans.append((block, keys.min(), keys.max()))
    rounds = [spans[::2], spans[1::2]]
    if spans[1:] and all(a[2] < b[1] for found in rounds for a, b in pairwise(found)):
        return [[span[0] for span in found] for found in rounds]
    return None


@dataclass
class Sums(State):
    sums: Array = 0.0

    def merge(self, other: "Sums", backend: Backend) -> None:
        self.sums = self.sums + other.sums

    def move(self, transfer: Callable[[Array], Array]) -> None:
        self.sums = transfer(self.sums)

    @property
    def nbytes(self) -> int:
        return int(getattr(self.sums, "nbytes", 0))

    def by_output(self, backend: Backend) -> Array:
        """Of what `add_totals` left: by output and key, on the host."""
        return backend.to_host(self.sums).sum(axis=1).T


def _operands(rows: Rows, coef: Array, theta: Array, origin: Array, backend: Backend) -> Operands:
    (design, inputs, entries), status, codes, memo = rows
    if entries and theta is not None:
        with np.errstate(all="ignore"):
            added = effects(entries, backend.to_device(theta)[:, None], codes.keys)
        inputs = [*inputs, Numbers(added[0])]
    return Operands(design, inputs, status, codes.keys, backend.to_device(coef), origin, None, memo)


@dataclass
class _Totals:
    prepare: Reader
    program: Program
    origin: Array
    coef: Array
    theta: Array | None

    def start(self, backend: Backend) -> Sums:
        return Sums(backend.xp.zeros((len(self.coef), 2, len(self.program.outputs))))

    def add(self, state: Sums, prepared: Rows, backend: Backend) -> None:
        origin = backend.to_device(self.origin)
        operands = _operands(prepared, self.coef, self.theta, origin, backend)
        backend.add_totals(self.program, operands, state.sums)


@dataclass
class _Gradient:
    prepare: Reader
    program: Program
    coef: Array
    origin: Array

    def start(self, backend: Backend) -> Sums:
        return Sums()

    def add(self, state: Sums, prepared: Rows, backend: Backend) -> None:
        design, inputs, _ = prepared.columns
        rows = (design, inputs, prepared.status, None)
        operands = Operands(*rows, self.coef, self.origin, None, prepared.memo)
        with np.errstate(all="ignore"):
            state.sums = state.sums + backend.gradient(self.program, operands)


@dataclass
class Step:
    prepare: Reader
    design: Design | None
    program: Program
    exact: bool
    origin: Array
    coef: Array
    theta: Array | None
    active: Array | None

    def start(self, backend: Backend) -> CrossProducts:
        shape, index = packing(self.origin.shape[1] - 1, 1), self.prepare.index
        sums = CrossProducts(shape, index, self.design, self.exact, backend.xp)
        sums.gram.origin.used[...] = backend.to_device(self.origin)
        sums.totals.table(_LOSS, backend)
        return sums

    def add(self, state: CrossProducts, prepared: Rows, backend: Backend) -> None:
        grams, tables = state.gram.grams, state.tables(prepared.codes, backend)
        operands = _operands(prepared, self.coef, self.theta, grams.origin, backend)
        if self.active is not None:
            operands = operands._replace(active=backend.to_device(self.active))
        totals = state.totals.table(_LOSS, backend).used
        backend.linearise(self.program, operands, totals, grams, tables)


@dataclass
class _Shared(State):
    """A reducer that is its own state. Blocks with no key in common need no copies of the sums."""

    step: Step
    sums: CrossProducts

    def start(self, backend: Backend) -> "_Shared":
        return self

    def prepare(self, block: Block, backend: Backend) -> Rows:
        return self.step.prepare(block, backend)

    def add(self, state: "_Shared", prepared: Rows, backend: Backend) -> None:
        self.step.add(self.sums, prepared, backend)
