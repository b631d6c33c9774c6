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
from ..columns import Array, Block, Numbers
from ..design.frame import ModelFrame
from ..design.index import Codes, Index
from ..design.plan import Design
from ..design.selection import Selection
from ..design.terms import Runs
from ..models.jacobian import Entries, effects
from ..passes.job import Job
from ..passes.reducers import Reducer, S, State
from ..passes.runner import Prepared
from ..statistics.cross_products import CrossProducts

_LOSS = ("loss",)
# The sums of fewer keys cost little to copy for each thread.
_KEYS_TO_SHARE = 1024


class Columns(NamedTuple):
    """What a model's program reads of a block."""

    design: Sequence[Numbers]
    inputs: list[Numbers]
    entries: Entries = ()
    """If there are any, the sum of their effects is one more input."""


class _Rows(NamedTuple):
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

    def __call__(self, block: Block, backend: Backend) -> _Rows:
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
        return _Rows(self.columns(frame, codes), frame.status, codes, {})


class Iterations:
    """`origin` is by key: a 1, that of each term after the constant, and a 0."""

    def __init__(
        self, job: Job, reader: Reader, design: Design | None, origin: Array, bytes_a_row: int
    ) -> None:
        self._job, self._reader, self._design = job, reader, design
        self._origin, self.count = job.backend.to_device(origin), 0
        self._kept = job.keep(reader, bytes_a_row)
        self._rounds = None
        if self._kept and not job.backend.shares_host_memory:
            self._kept = [_InTurn(0, self._kept, True)]
        elif self._kept and len(origin) >= _KEYS_TO_SHARE and not (design and design.factors):
            self._rounds = _apart(self._kept)

    def sweep(
        self, program: Program, coef: Array, active: Array, exact: bool, theta: Array | None = None
    ) -> CrossProducts:
        """For the `active` keys. `theta` has every term's coefficient, for those of categories."""
        backend, self.count = self._job.backend, self.count + 1
        arrays = (coef, theta, None if self._reader.index.keys is None else active)
        moved = [
            a if a is None else backend.xp.ascontiguousarray(backend.to_device(a)) for a in arrays
        ]
        step = _Step(self._reader, self._design, program, exact, self._origin, *moved)
        if self._rounds is None:
            return self._reduce(step, self._kept)
        shared = _Shared(step, step.start(backend))
        for blocks in self._rounds:
            self._reduce(shared, blocks)
        return shared.sums

    @property
    def favours_gradients(self) -> bool:
        """Whether passes cost mostly their Grams, and `gradient` can serve."""
        is_wide = self._origin.shape[1] > self._job.backend.width_for_gradients
        return is_wide and self._kept is not None and self._reader.screened is None

    def gradient(self, program: Program, coef: Array) -> Array:
        """For one key and no categories, on the host."""
        backend, self.count = self._job.backend, self.count + 1
        reducer = _Gradient(self._reader, program, backend.to_device(coef), self._origin)
        return backend.to_host(self._reduce(reducer, self._kept).sums)

    def _reduce(self, reducer: Reducer[S], blocks: list[Prepared] | None) -> S:
        return self._job.reduce(reducer, f"Iteration {self.count}", blocks)


class _InTurn(Prepared):
    """A list of blocks as one partition. One thread keeps a card busy, and more would wait."""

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
class _Sums(State):
    sums: Array = 0.0

    def merge(self, other: "_Sums", backend: Backend) -> None:
        self.sums = self.sums + other.sums


@dataclass
class _Gradient:
    prepare: Reader
    program: Program
    coef: Array
    origin: Array

    def start(self, backend: Backend) -> _Sums:
        return _Sums()

    def add(self, state: _Sums, prepared: _Rows, backend: Backend) -> None:
        design, inputs, _ = prepared.columns
        rows = (design, inputs, prepared.status, None)
        operands = Operands(*rows, self.coef, self.origin, None, prepared.memo)
        with np.errstate(all="ignore"):
            state.sums = state.sums + backend.gradient(self.program, operands)


@dataclass
class _Step:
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

    def add(self, state: CrossProducts, prepared: _Rows, backend: Backend) -> None:
        (design, inputs, entries), status, codes, memo = prepared
        if entries:
            with np.errstate(all="ignore"):
                added = effects(entries, backend.to_device(self.theta)[:, None], codes.keys)
            inputs = [*inputs, Numbers(added[0])]
        coef, grams = backend.to_device(self.coef), state.gram.grams
        active = None if self.active is None else backend.to_device(self.active)
        operands = Operands(design, inputs, status, codes.keys, coef, grams.origin, active, memo)
        totals = state.totals.table(_LOSS, backend).used
        backend.linearise(self.program, operands, totals, grams, state.tables(codes, backend))


@dataclass
class _Shared(State):
    """A reducer that is its own state. Blocks with no key in common need no copies of the sums."""

    step: _Step
    sums: CrossProducts

    def start(self, backend: Backend) -> "_Shared":
        return self

    def prepare(self, block: Block, backend: Backend) -> _Rows:
        return self.step.prepare(block, backend)

    def add(self, state: "_Shared", prepared: _Rows, backend: Backend) -> None:
        self.step.add(self.sums, prepared, backend)
