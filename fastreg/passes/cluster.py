"""Passes on a Dask cluster. Workers read their own partitions, and only states travel.

Everything crosses as pickled bytes. So Dask never looks inside, and a task that is run again after
a worker's death finds its inputs as they were, although merging works in place.
"""

import io
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from .. import backends, machine
from ..backends import Backend, Workload
from ..columns import Block
from ..errors import FileError, OptionError
from ..sources import Partition, Request, Source
from ..sources.base import Observer
from ..sources.cache import Cache, Placed
from ..sources.partitioned import FramePart
from ..sources.storage import File, checksum
from .reducers import Reducer, S
from .runner import Runner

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
    copies: Sequence[tuple[File, int]] = ()
    """The files of which the worker has a copy of its own, each with that copy's checksum."""
    observers: Sequence[tuple[int, Observer]] = ()
    """The worker's own, each with the number of the one that it stands for."""

    def receipt(self) -> "Outcome":
        return self._replace(value=None)

    def checked(self, observers: Sequence[Observer]) -> "Outcome":
        for number, theirs in self.observers:
            observers[number].merge(theirs)
        for file, their_sum in self.copies:
            file.check_unchanged()
            if checksum(file) != their_sum:
                raise _differs(file)
        return self


def _differs(file: File) -> FileError:
    return FileError(
        f"{file.name} changed while it was being read, or a worker's copy of it is not the same."
    )


class _Packer(pickle.Pickler):
    """Marks each local file and each observer, for `_Unpacker`."""

    def __init__(self, partitions: Sequence[Partition], observers: list[Observer]) -> None:
        super().__init__(packed := io.BytesIO())
        self._observers = observers
        self.dump(partitions)
        self.packed = packed.getvalue()

    def persistent_id(self, value: Any) -> bytes | None:
        if isinstance(value, Observer):
            if value not in self._observers:
                self._observers.append(value)
            return pickle.dumps((self._observers.index(value), type(value)))
        return pickle.dumps(value) if type(value) is File and not value.is_remote else None


class _Unpacker(pickle.Unpickler):
    """Puts the worker's own copy, which has another time and number, in the place of a file."""

    def __init__(self, packed: bytes) -> None:
        super().__init__(io.BytesIO(packed))
        self.copies: dict[File, int] = {}
        self.observers: dict[int, Observer] = {}

    def persistent_load(self, marked: bytes) -> File | Observer:
        file: File | tuple[int, type[Observer]] = pickle.loads(marked)
        if not isinstance(file, File):
            number, kind = file
            return self.observers.setdefault(number, kind())
        if (copy := file.here()).size != file.size:
            raise _differs(file)
        if copy.version != file.version:
            self.copies[file] = checksum(copy)
        return copy


def _frame_parts(partitions: Sequence[Partition]) -> list[FramePart]:
    inner = (part.partition if isinstance(part, Placed) else part for part in partitions)
    return [part for part in inner if isinstance(part, FramePart)]


class _Task:
    def __init__(self, shared: bytes, packed: bytes, frames: Sequence[Any]) -> None:
        self.work, name, workload = pickle.loads(shared)
        self._unpacker, self._rows = _Unpacker(packed), list[int]()
        self.partitions: list[Partition] = self._unpacker.load()
        for part, frame in zip(_frame_parts(self.partitions), frames, strict=True):
            part.frame = frame
        # One thread, because Dask already runs a task on each of the worker's.
        backend, _ = backends.choose(backends.requested(name), workload, 1)
        self.runner = Runner(backend, self._rows.append)

    def outcome(self, value: Any) -> Outcome:
        found = list(self._unpacker.copies.items()), list(self._unpacker.observers.items())
        return Outcome(value, sum(self._rows), self.runner.backend.name, *found)


def _reduce_task(shared: bytes, packed: bytes, *frames: Any) -> Outcome:
    task = _Task(shared, packed, frames)
    backend = task.runner.backend
    with backend.active():
        state = task.work.start(backend)
    with machine.blas_limit(1):
        for partition in task.partitions:
            task.runner.fold(task.work, state, partition, 1)
    with backend.active():
        state.move(backend.to_host)
    return task.outcome(pickle.dumps(state))


def _merge_task(first: Outcome, *others: Outcome) -> Outcome:
    state = pickle.loads(first.value)
    for other in others:
        state.merge(pickle.loads(other.value), backends.host())
    return Outcome(pickle.dumps(state), 0, max(part.backend for part in (first, *others)))


def _map_task(shared: bytes, packed: bytes, *frames: Any) -> Outcome:
    task = _Task(shared, packed, frames)
    with machine.blas_limit(1):
        return task.outcome(list(task.runner.map(task.work, task.partitions)))


def _rows_in(block: Block, _: Backend) -> int:
    return block.rows


class Cluster:
    def __init__(self, client: Any, backend: str) -> None:
        if not (hasattr(client, "submit") and hasattr(client, "nthreads")):
            raise OptionError(f"client must be a distributed.Client, not {type(client).__name__}.")
        self._client, self._requested = client, backend
        self._in_flight = _TASKS_FOR_A_THREAD * max(1, sum(client.nthreads().values()))
        self._observers: list[Observer] = []
        self.backend_name = "cpu"

    def reduce(
        self, reducer: Reducer[S], partitions: Iterable[Partition], work: Workload, advance: Advance
    ) -> S:
        tasks = self._tasks(_reduce_task, reducer, self._groups(partitions), work)
        # Waiting for the count, and not the task, leaves the state on its worker.
        counted = ((task, self._submit(Outcome.receipt, task, priority=1)) for task in tasks)
        tree: list[list[Future]] = []
        for task, receipt in self._ahead(counted):
            advance(receipt.result().checked(self._observers).rows)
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
        partitions = list(source.partitions(replace(request, whole_files=True)))
        cache, outcomes = Cache(source), self._each(_rows_in, partitions, workload)
        cache.place(partitions, [outcome.rows for outcome in outcomes])
        return cache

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
        return (task.result().checked(self._observers) for task in self._ahead(tasks))

    def _groups(self, partitions: Iterable[Partition]) -> Iterator[list[Partition]]:
        """Runs of partitions: long enough to repay a task's overhead, and enough to share out."""
        rest = iter(partitions)
        first = list(islice(rest, 1))
        if not _frame_parts(first) and len(_Packer(first, []).packed) < _BYTES_OF_A_REFERENCE:
            first += islice(rest, self._in_flight * _MOST_PARTITIONS_IN_A_TASK - 1)
        size, rest = max(1, len(first) // self._in_flight), chain(first, rest)
        while group := list(islice(rest, size)):
            yield group

    def _tasks(
        self, function: Any, work: Any, groups: Iterable[list[Partition]], workload: Workload
    ) -> Iterator[Future]:
        shared = self._submit(bytes, pickle.dumps((work, self._requested, workload)))
        for group in groups:
            frames = [p.parts.computed(p.number, self._client) for p in _frame_parts(group)]
            yield self._submit(function, shared, _Packer(group, self._observers).packed, *frames)

    def _ahead(self, tasks: Iterator[Result]) -> Iterator[Result]:
        """In the data's order, so that errors are too, with a bounded number already started."""
        queue = deque(islice(tasks, self._in_flight))
        while queue:
            yield queue.popleft()
            queue.extend(islice(tasks, 1))
