"""Passes on a Dask cluster. Workers read their own partitions, and only states travel.

Everything crosses as pickled bytes. So Dask never looks inside, and a task that is run again after
a worker's death finds its inputs as they were, although merging works in place.
"""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, chain, islice
from typing import Any, TypeVar

import pyarrow as pa

from .. import backends
from ..backends import Backend, Workload
from ..columns import Block
from ..errors import OptionError
from ..sources import Partition, Request, Source
from .runner import Reducer, Runner, S

Result = TypeVar("Result")
Advance = Callable[[int], None]

_FAN_IN, _MOST_PARTITIONS_IN_A_TASK = 8, 32
_TASKS_FOR_A_THREAD = 4


def _bound(packed: bytes, frames: tuple[Any, ...]) -> list[Partition]:
    partitions = pickle.loads(packed)
    return [p.bound(f) for p, f in zip(partitions, frames, strict=True)] if frames else partitions


def _reduce_task(shared: bytes, packed: bytes, *frames: Any) -> tuple[bytes, int, str]:
    reducer, name, workload = pickle.loads(shared)
    # Dask already runs a task on each of the worker's threads.
    backend, rows = backends.choose(name, workload, 1)[0], list[int]()
    runner = Runner(backend, rows.append)
    with backend.active():
        state = reducer.start(backend)
    for partition in _bound(packed, frames):
        runner.fold(reducer, state, partition, 1)
    with backend.active():
        state.move(backend.to_host)
    return pickle.dumps(state), sum(rows), backend.name


def _merge_task(*outcomes: tuple[bytes, int, str]) -> tuple[bytes, int, str]:
    state = pickle.loads(outcomes[0][0])
    for other, _, _ in outcomes[1:]:
        state.merge(pickle.loads(other), backends.host())
    return pickle.dumps(state), 0, max(name for _, _, name in outcomes)


def _map_task(shared: bytes, packed: bytes, *frames: Any) -> tuple[list[Any], int]:
    work, name, workload = pickle.loads(shared)
    rows: list[int] = []
    runner = Runner(backends.choose(name, workload, 1)[0], rows.append)
    return list(runner.map(work, _bound(packed, frames))), sum(rows)


def _itself(value: bytes) -> bytes:
    return value


def _rows_done(outcome: tuple[bytes, int, str]) -> int:
    return outcome[1]


def _rows_in(block: Block, _: Backend) -> int:
    return block.rows


class Cluster:
    def __init__(self, client: Any, backend: str | None) -> None:
        if not (hasattr(client, "submit") and hasattr(client, "nthreads")):
            raise OptionError(f"client must be a distributed.Client, not {type(client).__name__}.")
        self.client, self.requested, self.backend_name = client, backends.requested(backend), "cpu"
        self.slots = max(1, sum(client.nthreads().values()))

    def reduce(
        self, reducer: Reducer[S], partitions: Iterable[Partition], work: Workload, advance: Advance
    ) -> S:
        levels: list[list[Any]] = [[]]
        for task, count in self._tasks(
            _reduce_task, reducer, self._groups(partitions), work, _rows_done
        ):
            advance(count.result())
            levels[0].append(task)
            for depth, level in enumerate(levels):
                if len(level) == _FAN_IN:
                    levels += [[]] * (depth + 1 == len(levels))
                    levels[depth + 1].append(self.client.submit(_merge_task, *level, pure=False))
                    level.clear()
        pending = [task for level in reversed(levels) for task in level]
        if not pending:
            return reducer.start(backends.host())
        packed, _, self.backend_name = self.client.submit(
            _merge_task, *pending, pure=False
        ).result()
        return pickle.loads(packed)  # type: ignore[no-any-return]

    def map(
        self,
        work: Callable[[Block, Backend], Result],
        partitions: Iterable[Partition],
        workload: Workload,
        advance: Advance,
    ) -> Iterator[Result]:
        for results in self._each(work, partitions, workload, advance):
            yield from results

    def counted(self, source: Source, request: Request, workload: Workload) -> Source:
        """The source with row positions, from a pass that only counts."""
        counts = self._each(_rows_in, source.partitions(request), workload, lambda _: None)
        return _Counted(source, list(accumulate(map(sum, counts), initial=0)))

    def _each(
        self, work: Any, partitions: Iterable[Partition], workload: Workload, advance: Advance
    ) -> Iterator[list[Any]]:
        for task, _ in self._tasks(_map_task, work, ([p] for p in partitions), workload, None):
            results, rows = task.result()
            advance(rows)
            yield results

    def _groups(self, partitions: Iterable[Partition]) -> Iterator[list[Partition]]:
        """Runs of partitions: few enough to repay a task's overhead, and enough to share out."""
        rest, tasks = iter(partitions), _TASKS_FOR_A_THREAD * self.slots
        first = list(islice(rest, 1))
        travels = bool(first) and not getattr(first[0], "is_reference", False)
        first += islice(rest, 0 if travels else tasks * _MOST_PARTITIONS_IN_A_TASK - 1)
        size, rest = max(1, len(first) // tasks), chain(first, rest)
        while group := list(islice(rest, size)):
            yield group

    def _tasks(
        self,
        function: Any,
        work: Any,
        groups: Iterator[list[Partition]],
        workload: Workload,
        then: Any,
    ) -> Iterator[tuple[Any, Any]]:
        """Futures in the data's order, a bounded number ahead, each beside one for `then` of it."""
        submit = self.client.submit
        shared = submit(_itself, pickle.dumps((work, self.requested, workload)), pure=False)

        def started(group: list[Partition]) -> tuple[Any, Any]:
            frames = [self.client.compute(p.frame) for p in group if hasattr(p, "frame")]
            task = submit(function, shared, pickle.dumps(group), *frames, pure=False)
            return task, then and submit(then, task, pure=False, priority=1)

        futures = map(started, groups)
        queue = deque(islice(futures, _TASKS_FOR_A_THREAD * self.slots))
        while queue:
            yield queue.popleft()
            queue.extend(islice(futures, 1))


@dataclass(frozen=True)
class _From:
    partition: Any
    start: int
    is_small = False

    def __getattr__(self, name: str) -> Any:
        if name not in ("frame", "is_reference"):
            raise AttributeError(name)
        return getattr(self.partition, name)

    def bound(self, frame: Any) -> "_From":
        return replace(self, partition=self.partition.bound(frame))

    def blocks(self, threads: int) -> Iterator[Block]:
        start = self.start
        for block in self.partition.blocks(threads):
            yield replace(block, start=start)
            start += block.rows


class _Counted(Source):
    def __init__(self, source: Source, starts: list[int]) -> None:
        self._source, self.schema, self._starts, self.rows = (
            source,
            source.schema,
            starts,
            starts[-1],
        )

    def partitions(self, request: Request) -> Iterator[Partition]:
        return map(_From, self._source.partitions(request), self._starts)

    def review(self, column: str, labels: pa.Array) -> None:
        self._source.review(column, labels)
