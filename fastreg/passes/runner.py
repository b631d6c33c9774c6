"""The one pass runner: it maps a reducer over partitions, and merges states in a fixed order."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice
from typing import Any, Protocol, Self, TypeVar

from ..backends import Backend
from ..columns import Array, Block
from ..sources import Partition

Result = TypeVar("Result")

_ROWS_IN_A_STEP = 1 << 20


class State(Protocol):
    def merge(self, other: Self, backend: Backend) -> None:
        """Take in the rows that `other` has seen."""

    def move(self, transfer: Callable[[Array], Array]) -> None:
        """Pass every array through `transfer`, to change device."""

    def copies(self, memory: int) -> int:
        """How many states like this one may be at work at once; 0 if it takes rows to tell."""


S = TypeVar("S", bound=State)


class Reducer(Protocol[S]):
    """Reducers, states and partitions all pickle, so that a pass can run on other machines."""

    def start(self, backend: Backend) -> S: ...

    def update(self, state: S, block: Block, backend: Backend) -> None: ...


class States(list[S]):
    def merge(self, other: Self, backend: Backend) -> None:
        for mine, theirs in zip(self, other, strict=True):
            mine.merge(theirs, backend)

    def move(self, transfer: Callable[[Array], Array]) -> None:
        for state in self:
            state.move(transfer)

    def copies(self, memory: int) -> int:
        return min(state.copies(memory // len(self)) for state in self)


class Together(list[Reducer[Any]]):
    """Several reducers that share one read of the data."""

    def start(self, backend: Backend) -> States[Any]:
        return States(reducer.start(backend) for reducer in self)

    def update(self, state: States[Any], block: Block, backend: Backend) -> None:
        for reducer, part in zip(self, state, strict=True):
            reducer.update(part, block, backend)


class Stopped(Exception):
    """Ends a task whose pass has failed or been interrupted."""


@dataclass(frozen=True)
class _Started:
    rest: Iterator[Block]
    is_small = False

    def blocks(self, threads: int) -> Iterator[Block]:
        return self.rest


class Runner:
    def __init__(
        self,
        backend: Backend,
        advance: Callable[[int], None],
        in_hand: int = 1,
        rows_ahead: int = 1 << 40,
    ) -> None:
        self.backend, self.threads, self.advance = backend, backend.threads, advance
        self._in_hand = in_hand
        """How many partitions are worked on at once. Spare threads help within each."""
        self._rows_in_a_step = min(_ROWS_IN_A_STEP, rows_ahead // (self._in_hand + 2))
        """What a thread may map before its results are taken."""
        self._stop = threading.Event()

    def reduce(self, reducer: Reducer[S], partitions: Iterable[Partition]) -> S:
        """Each partition continues the state of the oldest task in the queue.

        So states are few, the order of every sum is fixed, and errors surface in the data's order.
        """
        first, partitions = _peek(partitions, self.threads)
        with self.backend.active():
            state = reducer.start(self.backend)
        if not first or (len(first) == 1 and first[0].is_small):
            return reduce(
                lambda s, part: self.fold(reducer, s, part, self.threads), partitions, state
            )
        if not state.copies(self.backend.memory()):
            started = _Started(next(partitions).blocks(self.threads))
            self.fold(reducer, state, _Started(islice(started.rest, 1)), self.threads)
            partitions = chain([started], partitions)
        queue: deque[Future[S]] = deque()
        room = self._room(state, self._in_hand + self.threads)
        with self._pool() as pool:
            for position, partition in enumerate(partitions):
                if len(queue) >= room:
                    state = queue.popleft().result()
                    while len(queue) >= (room := self._room(state, room)):
                        self._merge(state, queue.popleft().result())
                elif position:
                    with self.backend.active():
                        state = reducer.start(self.backend)
                spare = max(1, self.threads // min(room, len(first), self._in_hand))
                queue.append(pool.submit(self.fold, reducer, state, partition, spare))
            state = queue.popleft().result()
            while queue:
                self._merge(state, queue.popleft().result())
        return state

    def fold(self, reducer: Reducer[S], state: S, partition: Partition, threads: int) -> S:
        backend = self.backend.with_threads(threads)
        for block in self._blocks(partition, threads):
            with backend.loaded(block) as loaded:
                reducer.update(state, loaded, backend)
        return state

    def map(
        self, work: Callable[[Block, Backend], Result], partitions: Iterable[Partition]
    ) -> Iterator[Result]:
        """The result for each block, in order, with a bounded number of them in memory."""
        first, partitions = _peek(partitions, self.threads)
        spare = max(1, self.threads // max(1, min(len(first), self._in_hand)))
        backend = self.backend.with_threads(spare)

        def step(blocks: Iterator[Block]) -> tuple[list[Result], Iterator[Block] | None]:
            results, rows = [], 0
            for block in blocks:
                with backend.loaded(block) as loaded:
                    results.append(work(loaded, backend))
                if (rows := rows + block.rows) > self._rows_in_a_step:
                    return results, blocks
            return results, None

        if len(first) == 1 and first[0].is_small:
            for partition in partitions:
                yield from step(self._blocks(partition, spare))[0]
            return
        with self._pool() as pool:
            tasks = (pool.submit(step, self._blocks(part, spare)) for part in partitions)
            queue = deque(islice(tasks, self._in_hand + 1))
            while queue:
                results, rest = queue.popleft().result()
                if rest is None:
                    queue.extend(islice(tasks, 1))
                else:
                    queue.appendleft(pool.submit(step, rest))
                yield from results

    def _blocks(self, partition: Partition, threads: int) -> Iterator[Block]:
        for block in partition.blocks(threads):
            if self._stop.is_set():
                raise Stopped
            if block.rows:
                yield block
                self.advance(block.rows)

    def _room(self, state: State, most: int) -> int:
        return max(1, min(most, state.copies(self.backend.memory())))

    def _merge(self, state: S, other: S) -> None:
        with self.backend.active():
            state.merge(other, self.backend)

    @contextmanager
    def _pool(self) -> Iterator[ThreadPoolExecutor]:
        pool = ThreadPoolExecutor(self._in_hand, "fastreg")
        try:
            yield pool
        except BaseException as error:
            self._stop.set()
            # Ctrl-C does not wait for the blocks in hand, which may be long ones.
            pool.shutdown(wait=isinstance(error, Exception), cancel_futures=True)
            raise
        pool.shutdown(wait=False)


def _peek(items: Iterable[Any], count: int) -> tuple[list[Any], Iterator[Any]]:
    rest = iter(items)
    first = list(islice(rest, max(count, 2)))
    return first, chain(first, rest)
