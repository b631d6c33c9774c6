"""Passes on a Dask cluster. Workers read their own partitions, and only states travel.

Everything crosses as pickled bytes. So Dask never looks inside, and a task that is run again after
a worker's death finds its inputs as they were, although merging works in place.
"""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, islice
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from .. import backends
from ..backends import Backend, Workload
from ..columns import Block
from ..errors import OptionError
from ..sources import Partition, Request, Source
from ..sources.partitioned import FramePart
from .runner import Reducer, Runner, S

Result = TypeVar("Result")
Advance = Callable[[int], None]
Future = Any

_FAN_IN, _MOST_PARTITIONS_IN_A_TASK = 8, 128
_TASKS_FOR_A_THREAD = 4
# A partition that pickles to more than this holds its rows, and not just where to find them.
_BYTES_OF_A_REFERENCE = 1 << 16


class Outcome(NamedTuple):
    value: Any
    rows: int
    backend: str


def _frame_parts(partitions: Sequence[Partition]) -> list[FramePart]:
    inner = (part.partition if isinstance(part, _From) else part for part in partitions)
    return [part for part in inner if isinstance(part, FramePart)]


def _unpacked(
    shared: bytes, packed: bytes, frames: Sequence[Any], advance: Advance
) -> tuple[Any, list[Partition], Runner]:
    (work, name, workload), partitions = pickle.loads(shared), pickle.loads(packed)
    for part, frame in zip(_frame_parts(partitions), frames, strict=True):
        part.frame = frame
    # One thread, because Dask already runs a task on each of the worker's.
    return work, partitions, Runner(backends.choose(name, workload, 1)[0], advance)


def _reduce_task(shared: bytes, packed: bytes, *frames: Any) -> Outcome:
    rows: list[int] = []
    reducer, partitions, runner = _unpacked(shared, packed, frames, rows.append)
    with runner.backend.active():
        state = reducer.start(runner.backend)
    for partition in partitions:
        runner.fold(reducer, state, partition, 1)
    with runner.backend.active():
        state.move(runner.backend.to_host)
    return Outcome(pickle.dumps(state), sum(rows), runner.backend.name)


def _merge_task(first: Outcome, *others: Outcome) -> Outcome:
    state = pickle.loads(first.value)
    for other in others:
        state.merge(pickle.loads(other.value), backends.host())
    return Outcome(pickle.dumps(state), 0, max(part.backend for part in (first, *others)))


def _map_task(shared: bytes, packed: bytes, *frames: Any) -> Outcome:
    rows: list[int] = []
    work, partitions, runner = _unpacked(shared, packed, frames, rows.append)
    return Outcome(list(runner.map(work, partitions)), sum(rows), runner.backend.name)


def _rows_in(block: Block, _: Backend) -> int:
    return block.rows


class Cluster:
    def __init__(self, client: Any, backend: str | None) -> None:
        if not (hasattr(client, "submit") and hasattr(client, "nthreads")):
            raise OptionError(f"client must be a distributed.Client, not {type(client).__name__}.")
        self._client, self._requested = client, backends.requested(backend)
        self._in_flight = _TASKS_FOR_A_THREAD * max(1, sum(client.nthreads().values()))
        self.backend_name = "cpu"

    def reduce(
        self, reducer: Reducer[S], partitions: Iterable[Partition], work: Workload, advance: Advance
    ) -> S:
        tasks = self._tasks(_reduce_task, reducer, self._groups(partitions), work)
        # Waiting for the count, and not the task, leaves the state on its worker.
        counted = ((task, self._submit(itemgetter(1), task, priority=1)) for task in tasks)
        tree: list[list[Future]] = []
        for task, rows in self._ahead(counted):
            advance(rows.result())
            self._graft(tree, task)
        if not tree:
            return reducer.start(backends.host())
        outcome = self._submit(_merge_task, *chain.from_iterable(reversed(tree))).result()
        state: S = pickle.loads(outcome.value)
        self.backend_name = outcome.backend
        return state

    def map(
        self,
        work: Callable[[Block, Backend], Result],
        partitions: Iterable[Partition],
        workload: Workload,
        advance: Advance,
    ) -> Iterator[Result]:
        for outcome in self._each(work, partitions, workload):
            advance(outcome.rows)
            yield from outcome.value

    def counted(self, source: Source, request: Request, workload: Workload) -> Source:
        """The source with row positions, from a pass that only counts."""
        whole = replace(request, whole_files=True)
        outcomes = self._each(_rows_in, source.partitions(whole), workload)
        return _Counted(source, list(accumulate((part.rows for part in outcomes), initial=0)))

    def _submit(self, function: Any, *arguments: Any, priority: int = 0) -> Future:
        return self._client.submit(function, *arguments, pure=False, priority=priority)

    def _graft(self, tree: list[list[Future]], task: Future) -> None:
        """Add a state to the lowest level, and merge each level that fills into the next."""
        for level in tree:
            level.append(task)
            if len(level) < _FAN_IN:
                return
            task = self._submit(_merge_task, *level, priority=1)
            level.clear()
        tree.append([task])

    def _each(
        self, work: Any, partitions: Iterable[Partition], workload: Workload
    ) -> Iterator[Outcome]:
        tasks = self._tasks(_map_task, work, ([part] for part in partitions), workload)
        return (task.result() for task in self._ahead(tasks))

    def _groups(self, partitions: Iterable[Partition]) -> Iterator[list[Partition]]:
        """Runs of partitions: long enough to repay a task's overhead, and enough to share out."""
        rest = iter(partitions)
        first = list(islice(rest, 1))
        if not _frame_parts(first) and len(pickle.dumps(first)) < _BYTES_OF_A_REFERENCE:
            first += islice(rest, self._in_flight * _MOST_PARTITIONS_IN_A_TASK - 1)
        size, rest = max(1, len(first) // self._in_flight), chain(first, rest)
        while group := list(islice(rest, size)):
            yield group

    def _tasks(
        self, function: Any, work: Any, groups: Iterable[list[Partition]], workload: Workload
    ) -> Iterator[Future]:
        shared = self._submit(bytes, pickle.dumps((work, self._requested, workload)))
        for group in groups:
            frames = [self._client.compute(part.frame) for part in _frame_parts(group)]
            yield self._submit(function, shared, pickle.dumps(group), *frames)

    def _ahead(self, tasks: Iterator[Result]) -> Iterator[Result]:
        """In the data's order, so that errors are too, with a bounded number already started."""
        queue = deque(islice(tasks, self._in_flight))
        while queue:
            yield queue.popleft()
            queue.extend(islice(tasks, 1))


@dataclass(frozen=True)
class _From:
    partition: Partition
    start: int
    is_small = False

    def blocks(self, threads: int) -> Iterator[Block]:
        start = self.start
        for block in self.partition.blocks(threads):
            yield replace(block, start=start)
            start += block.rows


class _Counted(Source):
    def __init__(self, source: Source, starts: list[int]) -> None:
        self._source, self._starts = source, starts
        self.schema, self.rows = source.schema, starts[-1]

    def partitions(self, request: Request) -> Iterator[Partition]:
        return map(_From, self._source.partitions(replace(request, whole_files=True)), self._starts)

    def review(self, column: str, labels: pa.Array) -> None:
        self._source.review(column, labels)
