"""A source, a backend and threads, bound together for the passes of one call."""

from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Integral
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa

from .. import backends, machine
from ..backends import Backend, Workload
from ..columns import Block
from ..errors import FastregError, LimitError, OptionError, nearest
from ..schema import require, require_name
from ..sources import Partition, Request, Source, Uses, cache, in_memory, reading
from .progress import progress_bar
from .runner import Reducer, Runner, S

if TYPE_CHECKING:
    from .cluster import Cluster

Result = TypeVar("Result")

# A block is about this many values, so that it is still in a cache when it is used again.
_BLOCK_VALUES, _FEWEST_ROWS, _MOST_ROWS = 1 << 21, 1 << 13, 1 << 16
# On a GPU the cost of a block is mostly Python's, so blocks are long and threads that would only
# wait for the GIL are left out. Blocks that stay there for many passes are longer still.
_GPU_BLOCK_VALUES, _GPU_KEPT_VALUES = 1 << 24, 1 << 26
_THREADS_TO_COPY, _THREADS_TO_LAUNCH = 8, 2
# Of a call's memory, a quarter is for columns that are kept, and half for the blocks in hand.
# Each thread has pages or text to decode besides a few copies of its block's columns.
_COPIES_OF_A_BLOCK, _BYTES_TO_DECODE, _BYTES_TO_FETCH = 4, 32 << 20, 64 << 20


@dataclass(frozen=True)
class Resources:
    backend: str | None = None
    threads: int | None = None
    progress: bool = False
    client: Any = None
    memory: int | str | None = None

    def __post_init__(self) -> None:
        backends.requested(self.backend)
        if self.threads is not None and not (
            isinstance(self.threads, Integral) and self.threads > 0
        ):
            raise OptionError(f"threads must be a whole number above 0, not {self.threads!r}.")
        machine.memory_bound(self.memory)

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Resources":
        known = [field.name for field in fields(cls)]
        if unknown := sorted(keywords.keys() - known):
            raise OptionError(
                f"There is no keyword {unknown[0]!r} here. {nearest(unknown[0], known)}"
            )
        return cls(**keywords)

    def backend_for(self, work: Workload) -> Backend:
        """The backend for work that reads no rows."""
        bounded = replace(work, memory=machine.memory_bound(self.memory))
        return backends.choose(self.backend, bounded, int(self.threads or machine.cores()))[0]


def block_rows(columns: int, values: int = _BLOCK_VALUES, most: int = _MOST_ROWS) -> int:
    return min(max(values // max(columns, 1), _FEWEST_ROWS), most)


class Job:
    def __init__(
        self, source: Source, resources: Resources, cleanup: ExitStack, began: float
    ) -> None:
        self.source, self.resources, self.cleanup = source, resources, cleanup
        self.schema, self.began = source.schema, began
        self.inputs = list(source.inputs)
        self.threads = int(resources.threads or machine.cores())
        self._bound = machine.memory_bound(resources.memory)
        self.memory = self._host.memory()
        """The bytes that the call may keep on the host."""
        self._has_spare_cores = machine.has_spare_cores(self.threads)
        self._limit_blas()
        self.request, self.passes, self.width = Request(), 1, 0
        self._is_loaded = False
        self._cluster: Cluster | None = None
        if resources.client is not None:
            from . import cluster

            self._cluster = cluster.Cluster(resources.client, resources.backend)

    def reads(
        self,
        columns: Iterable[str],
        verbatim: Collection[str] = (),
        passes: int = 1,
        positions: bool = False,
    ) -> None:
        """Say what the passes will read, before the first of them."""
        names = tuple(dict.fromkeys(columns))
        width = sum(require(self.schema, name).width or 1 for name in names)
        for name in verbatim:
            require_name(self.schema, name)
        self.width, self.passes = width + len(verbatim), passes
        rows = self._affordable(block_rows(self.width))
        self.request = Request(names, tuple(verbatim), rows, self.threads, passes > 2)
        if not self.source.in_memory:  # Every thread that decodes has buffers of its own.
            self.request = replace(
                self.request, threads=min(self.threads, self._in_hand(self.threads))
            )
        self.source.prepare(self.request)
        source, uncounted = self.source, positions and not self.source.is_counted
        if self._cluster and source.is_repeatable:
            if uncounted:
                self.source = self._cluster.counted(source, self.request, self._workload)
        elif uncounted or (passes > 1 and not source.is_cheap):
            self._spool()
        if self.backend.xp is not np:
            self._lengthen_blocks()
        if passes > 2 and not self._cluster:
            self._keep_loaded()

    def on(self, table: pa.Table) -> "Job":
        """A job on a sample of the same columns, in this process."""
        resources = replace(self.resources, progress=False, client=None)
        resources = replace(resources, backend="cpu") if self._cluster else resources
        source = in_memory(table)
        assert source is not None
        job = Job(source, resources, self.cleanup, self.began)
        job.reads(table.column_names)
        return job

    def stored_type(self, column: str, first: pa.DataType) -> pa.DataType:
        """A type that holds the column in every block, given its type in the first."""
        field = self.schema[column]
        is_plain = field.width is None and not pa.types.is_dictionary(first)
        return field.type if is_plain else first

    @cached_property
    def backend(self) -> Backend:
        """Where states are merged and solved. A cluster's workers choose their own for blocks."""
        if self._cluster:
            return self._host
        return backends.choose(self.resources.backend, self._workload, self.threads)[0]

    @property
    def backend_name(self) -> str:
        return self._cluster.backend_name if self._cluster else self.backend.name

    def reduce(self, reducer: Reducer[S], title: str = "Fitting") -> S:
        with self._progress(title) as advance:
            if self._cluster:
                partitions = self.source.partitions(replace(self.request, whole_files=True))
                return self._cluster.reduce(reducer, partitions, self._workload, advance)
            state = self._runner(self.backend, advance).reduce(reducer, self._partitions())
        self._limit_blas()  # For the solve, since a call on another thread may have lifted it.
        return state

    def map(self, work: Callable[[Block, Backend], Result], title: str) -> Generator[Result]:
        with self._progress(title) as advance:
            if self._cluster:
                yield from self._cluster.map(work, self._partitions(), self._workload, advance)
            else:
                yield from self._runner(self.backend, advance).map(work, self._partitions())

    @property
    def _workload(self) -> Workload:
        source = self.source
        return Workload(source.rows, self.width, self.passes, source.device, self._bound)

    @cached_property
    def _host(self) -> Backend:
        return backends.host(self.threads, self._bound)

    def _limit_blas(self) -> None:
        if self._has_spare_cores:
            self.cleanup.enter_context(machine.blas_limit(self.threads))

    def _affordable(self, rows: int) -> int:
        """A block's rows, cut down if even one such block would crowd the memory."""
        most = self.memory // (4 * _COPIES_OF_A_BLOCK * 8 * max(self.width, 1))
        return min(rows, max(most, _FEWEST_ROWS // 8))

    def _in_hand(self, threads: int) -> int:
        """How many partitions to work on at once: more if they are remote, and no more than fit."""
        waiting = self.source.concurrency
        each = _COPIES_OF_A_BLOCK * 8 * self.request.block_rows * self.width
        each += _BYTES_TO_FETCH if waiting else _BYTES_TO_DECODE
        return max(1, min(max(threads, waiting), self.memory // (2 * each)))

    def _partitions(self) -> Iterable[Partition]:
        return self.source.partitions(self.request)

    def _runner(self, backend: Backend, advance: Callable[[int], None]) -> Runner:
        if backend.xp is not np:
            is_there = self.source.device is not None or self._is_loaded
            most = _THREADS_TO_LAUNCH if is_there else self.request.threads
            backend = backend.with_threads(min(backend.threads, most))
        rows_ahead = self.memory // (32 * max(self.width, 1))
        return Runner(backend, advance, self._in_hand(backend.threads), rows_ahead)

    def _lengthen_blocks(self) -> None:
        rows, threads = block_rows(self.width, _GPU_BLOCK_VALUES), self.threads
        if self.source.in_memory:
            values = _GPU_KEPT_VALUES if self.request.is_iterated else _GPU_BLOCK_VALUES
            rows = block_rows(self.width, values, values // 8)
            threads = min(threads, _THREADS_TO_COPY)
        if self._bound or not self.source.in_memory:  # Arrays take no more room on the host.
            rows = self._affordable(rows)
        self.request = replace(self.request, block_rows=rows, threads=threads)

    def _spool(self) -> None:
        """Read the data once, and serve later passes from a copy."""
        copy = self.cleanup.enter_context(closing(cache.Cache(self.source)))
        with self._progress("Reading") as advance:
            blocks = self._runner(self._host, advance).map(_unloaded, self._partitions())
            copy.keep(blocks, min(self.memory // 8, cache.MEMORY_BUDGET))
        self.source = copy

    def _keep_loaded(self) -> None:
        """For many passes, hold the columns where the backend works, if they fit with ease."""
        source, backend = self.source, self.backend
        is_there = source.device is not None or (source.in_memory and backend.name == "cpu")
        room = backend.memory() // 4
        fits = source.rows is not None and 8 * source.rows * self.width < room
        if is_there or not (fits and source.is_counted):
            return
        copy = cache.Cache(source)
        with closing(self.map(lambda block, _: block, "Reading")) as loaded:
            # Text may be far longer than the numbers that the estimate supposes.
            if copy.keep(loaded, room):
                self.source, self._is_loaded = copy, True

    def _progress(self, title: str) -> AbstractContextManager[Callable[[int], None]]:
        if self.resources.progress:
            return progress_bar(title, self.source.rows)
        return nullcontext(lambda _: None)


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
