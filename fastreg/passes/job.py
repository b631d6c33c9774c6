"""A source, a backend and threads, bound together for the passes of one call."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from copy import copy
from dataclasses import replace
from functools import lru_cache
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from .. import backends, machine, tuning
from ..backends import Backend, Workload
from ..backends.sparse import with_sparse
from ..columns import Block
from ..design.computed import Computed, with_computed
from ..errors import FastregError, LimitError, OptionError
from ..formula.nodes import Node
from ..formula.splines import room_for_splines
from ..formula.terms import MOST_TERMS
from ..schema import Schema, require, require_name
from ..sources import Partition, Request, Source, Uses, cache, in_memory, reading
from .cluster import Cluster
from .progress import progress_bar
from .reducers import Reducer, S
from .resources import Resources
from .runner import Prepared, Runner

Result = TypeVar("Result")

# Of a call's memory, a quarter is for columns that are kept, an eighth for what is computed from
# them, and half for the blocks in hand. Each thread has pages or text to decode besides a few
# copies of its block's columns.
_COPIES_OF_A_BLOCK, _BYTES_TO_DECODE, _BYTES_TO_FETCH = 4, 32 << 20, 64 << 20

_request = lru_cache(maxsize=64)(Request)


class Needs(NamedTuple):
    """What the passes of a call will read."""

    columns: tuple[str, ...]
    verbatim: tuple[str, ...]
    width: int
    positions: bool
    has_sparse: bool = False

    @classmethod
    def of(
        cls,
        schema: Schema,
        columns: Iterable[str],
        verbatim: Sequence[str] = (),
        positions: bool = False,
    ) -> "Needs":
        names = tuple(dict.fromkeys(columns))
        fields = [require(schema, name) for name in names]
        # Some steps spell a sparse matrix out, but none does so for one too wide for a Gram.
        width = sum(
            16 if f.is_sparse and (f.width or 0) > MOST_TERMS else f.width or 1 for f in fields
        )
        for name in verbatim:
            require_name(schema, name)
        return cls(
            names,
            tuple(verbatim),
            width + len(verbatim),
            positions,
            any(f.is_sparse for f in fields),
        )

    def with_splines(self, nodes: Iterable[Node]) -> "Needs":
        """Their columns take room in a block, as those that are read do."""
        return self._replace(width=self.width + room_for_splines(nodes))


class Job:
    backend: Backend
    """Where states are merged and solved. It is active from `reads` until the job ends."""
    request: Request
    most_terms = MOST_TERMS
    """A pass that sums the products of levels stops when they would make more."""
    computed: Sequence[Computed] = ()
    """Expressions that its schema has as columns."""

    def __init__(
        self, source: Source, resources: Resources, cleanup: ExitStack, began: float
    ) -> None:
        self.source, self.resources, self.cleanup = source, resources, cleanup
        self.began, self.inputs = began, list(source.inputs)
        self.threads, self.passes, self.width = resources.threads, 1, 0
        self._host = backends.host(self.threads, resources.memory)
        self.memory = self._host.memory()
        """The bytes that the call may keep on the host."""
        self._has_spare_cores, self._is_loaded = machine.has_spare_cores(self.threads), False
        self._limit_blas()
        client = resources.client
        self._cluster = None if client is None else Cluster(client, resources.backend)

    @property
    def schema(self) -> Schema:
        schema = self.source.schema
        return with_computed(schema, self.computed) if self.computed else schema

    def reads(self, needs: Needs, passes: int = 1) -> None:
        """Say what the passes will read, before the first of them."""
        self.width, self.passes, self._needs, source = needs.width, passes, needs, self.source
        if needs.has_sparse and self._cluster:
            raise OptionError("client= does not take a sparse matrix.")
        self.request = self._sized(needs, tuning.CPU)
        source.prepare(self.request)
        uncounted = needs.positions and not source.is_counted
        if self._cluster and source.is_repeatable:
            if uncounted:
                self.source = self._cluster.counted(source, self.request, self._workload)
        elif uncounted or (passes > 1 and not source.is_cheap):
            self._spool()
        self.backend = self._host
        # A cluster's workers choose their own. A GPU would sum a sparse Gram as a dense one.
        stays = needs.has_sparse and self.resources.backend == "auto" and source.device is None
        if not (self._cluster or stays):
            rows, device = self.source.rows, self.source.device
            self.backend = self.resources.backend_for(rows, self.width, passes, device)
        if self.backend is not self._host:
            self.cleanup.enter_context(self.backend.active())
            self.request = self._sized(needs, self.backend.sizes)
        if needs.has_sparse:
            self.backend = with_sparse(self.backend)
        if passes > 2 and not self._cluster:
            self._keep_loaded()

    def iterates(self, passes: int, width: int) -> None:
        """Say that the same columns will take more passes, with so many values in a row."""
        needs = self._needs._replace(width=width)
        if self.passes > 2:  # The columns are already where they will stay.
            self.width, self.request = width, self._sized(needs, self.backend.sizes)
        else:
            self.reads(needs, passes)

    def on(self, table: pa.Table) -> "Job":
        """A job on a sample of the same columns, in this process."""
        resources, source = copy(self.resources), in_memory(table)
        resources.progress, resources.client = False, None
        resources.backend = "cpu" if self._cluster else resources.backend
        assert source is not None
        job = Job(source, resources, self.cleanup, self.began)
        job.reads(Needs.of(job.schema, table.column_names))
        return job

    @property
    def backend_name(self) -> str:
        return self._cluster.backend_name if self._cluster else self.backend.name

    def reduce(
        self,
        reducer: Reducer[S],
        title: str = "Fitting",
        kept: list[Prepared] | None = None,
        columns: Iterable[str] | None = None,
    ) -> S:
        """Over the source, or over the blocks that were `kept` for a reducer like this one.

        A reducer that needs only some of the `columns` may say so.
        """
        request = self.request
        if columns is not None:
            request = replace(request, columns=tuple(dict.fromkeys(columns)), verbatim=())
        with self._progress(title) as advance:
            if self._cluster:
                partitions = self.source.partitions(replace(request, whole_files=True))
                return self._cluster.reduce(reducer, partitions, self._workload, advance)
            runner = self._runner(self.backend, advance)
            state = runner.reduce(reducer, kept or self.source.partitions(request))
        self._limit_blas()  # For the solve, since a call on another thread may have lifted it.
        return state

    def map(self, work: Callable[[Block, Backend], Result], title: str) -> Generator[Result]:
        with self._progress(title) as advance:
            if self._cluster:
                yield from self._cluster.map(work, self._partitions(), self._workload, advance)
            else:
                yield from self._runner(self.backend, advance).map(work, self._partitions())

    def keep(
        self, prepare: Callable[[Block, Backend], Any], bytes_a_row: int
    ) -> list[Prepared] | None:
        """Each block prepared once, if the columns stay in place and what this adds fits."""
        size = (self.source.rows or 0) * bytes_a_row
        if self._cluster or not self.is_resident or size > self.backend.memory() // 8:
            return None
        found = list(self.map(lambda block, on: (block.rows, prepare(block, on)), "Preparing"))
        return [Prepared(rows, value, len(found) == 1) for rows, value in found]

    @property
    def _workload(self) -> Workload:
        source = self.source
        return Workload(source.rows, self.width, self.passes, source.device, self.resources.memory)

    @property
    def is_resident(self) -> bool:
        """Whether the columns are where the backend works."""
        source = self.source
        is_at_home = source.in_memory and self.backend.shares_host_memory
        return self._is_loaded or is_at_home or source.device is not None

    def _limit_blas(self) -> None:
        if self._has_spare_cores:
            self.cleanup.enter_context(machine.blas_limit(self.threads))

    def _sized(self, needs: Needs, sizes: tuning.Sizes) -> Request:
        width, is_iterated, threads = needs.width or 1, self.passes > 2, self.threads
        # Even one block may crowd the memory.
        affordable = self.memory // (32 * _COPIES_OF_A_BLOCK * width)
        affordable = max(affordable, tuning.FEWEST_BLOCK_ROWS // 8)
        if self.source.in_memory:
            values = sizes.kept_values if is_iterated else sizes.array_values
            rows = tuning.block_rows(width, values, min(sizes.most_array_rows, values // 8))
            rows = min(rows, affordable) if self.resources.memory else rows
            threads = min(threads, sizes.threads_to_copy)
        else:
            rows = tuning.block_rows(width, sizes.block_values, tuning.MOST_BLOCK_ROWS)
            rows = min(rows, affordable)
            threads = min(threads, self._in_hand(threads, rows))  # Each has buffers of its own.
        return _request(needs.columns, needs.verbatim, rows, threads, is_iterated)

    def _in_hand(self, threads: int, rows: int) -> int:
        """How many partitions to work on at once: more if they are remote, and no more than fit."""
        waiting = self.source.concurrency
        each = _COPIES_OF_A_BLOCK * 8 * rows * self.width
        each += _BYTES_TO_FETCH if waiting else _BYTES_TO_DECODE
        return min(waiting if waiting > threads else threads, self.memory // (2 * each)) or 1

    def _partitions(self) -> Iterable[Partition]:
        return self.source.partitions(self.request)

    def _runner(self, backend: Backend, advance: Callable[[int], None]) -> Runner:
        sizes, is_there = backend.sizes, self._is_loaded or self.source.device is not None
        most = sizes.threads_to_copy if self.source.in_memory else tuning.MANY
        if backend.threads > (most := sizes.threads_to_launch if is_there else most):
            backend = backend.with_threads(most)
        in_hand = self._in_hand(backend.threads, self.request.block_rows)
        return Runner(backend, advance, in_hand, self.memory // (32 * (self.width or 1)))

    def _spool(self) -> None:
        """Read the data once, and serve later passes from a copy."""
        copy = self.cleanup.enter_context(closing(cache.Cache(self.source)))
        with self._progress("Reading") as advance:
            blocks = self._runner(self._host, advance).map(_unloaded, self._partitions())
            copy.keep(blocks, min(self.memory // 8, cache.MEMORY_BUDGET))
        self.source = copy

    def _keep_loaded(self) -> None:
        """For many passes, hold the columns where the backend works, if they fit with ease."""
        source, room = self.source, self.backend.memory() // 4
        fits = source.rows is not None and 8 * source.rows * self.width < room
        if self.is_resident or not (fits and source.is_counted):
            return
        copy = cache.Cache(source)
        with closing(self.map(lambda block, _: block, "Reading")) as loaded:
            # Text may be far longer than the numbers that the estimate supposes.
            if copy.keep(loaded, room):
                self.source, self._is_loaded = copy, True

    def _progress(self, title: str) -> AbstractContextManager[Callable[[int], None]]:
        return progress_bar(title, self.source.rows) if self.resources.progress else _SILENCE


_SILENCE = nullcontext(lambda rows: None)


def _unloaded(block: Block, _: Backend) -> Block:
    return block.with_columns({})


def run(
    data: Any,
    uses: Uses,
    resources: Resources,
    work: Callable[[Job], Result],
    notes: dict[str, str] | None = None,
) -> Result:
    """Do `work` on `data`, as `sources.reading` does."""
    began = perf_counter()

    def attempt(source: Source) -> Result:
        try:
            with ExitStack() as cleanup:
                return work(Job(source, resources, cleanup, began))
        except MemoryError as error:
            if isinstance(error, FastregError):
                raise
            raise LimitError(f"Ran out of memory. {error}".strip()) from None

    return reading(data, uses, attempt, notes)
