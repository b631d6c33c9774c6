"""The one pass runner: it maps a reducer over partitions, and merges states in a fixed order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypeVar

from .. import tuning
from ..backends import Backend
from ..columns import Block
from ..machine import in_parallel
from ..sources import Partition
from .reducers import Reducer, S, State

Result = TypeVar("Result")

_ROWS_IN_A_STEP = 1 << 20
# Of the backend's memory, the copies of a state may take one part in this many.
_SHARE_FOR_COPIES = 24


class Stopped(Exception):
    """Ends a task whose pass has failed or been interrupted."""


@dataclass(frozen=True)
class Prepared:
    """A block that was prepared once for many passes. It is its own partition."""

    rows: int
    value: Any
    is_small: bool

    def blocks(self, threads: int) -> Iterator[Any]:
        yield self


@dataclass(frozen=True)
class _Started:
    rest: Iterator[Block]
    is_small = False

    def blocks(self, threads: int) -> Iterator[Block]:
        return self.rest


class Runner:
    """Its caller must have the backend active."""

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
        self._rows_ahead = rows_ahead
        """What may be mapped before the results are taken."""
        self._is_stopped = False

    def reduce(self, reducer: Reducer[S], partitions: Iterable[Partition]) -> S:
        """Threads each fill a copy of the state, until it is too large to copy.

        From then on they prepare blocks, and the primitives share out the keys of the one state.
        """
        first, rest = _peek(partitions, self.threads)
        state = reducer.start(self.backend)
        if _is_small(first):
            return self.fold(reducer, state, first[0], self.threads) if first else state
        if isinstance(first[0], Prepared) and state.nbytes <= self._most_to_copy(state):
            return self._in_shares(reducer, state, list(rest))
        if state.is_keyed and not state.nbytes:  # It takes some rows to tell its size.
            started = _Started(next(rest).blocks(self.threads))
            self.fold(reducer, state, _Started(islice(started.rest, 1)), self.threads)
            rest = chain([started], rest)
        spare = max(1, self.threads // min(len(first), self._in_hand))
        state, rest = self._in_copies(reducer, state, rest, spare)
        for prepared in self.map(reducer.prepare, rest):
            reducer.add(state, prepared, self.backend)
            self.backend.finish()  # Once freed, its arrays go back to another thread's stream.
        return state

    def fold(self, reducer: Reducer[S], state: S, partition: Partition, threads: int) -> S:
        backend = self.backend if threads == self.threads else self.backend.with_threads(threads)
        for block in self._blocks(partition, threads):
            if isinstance(block, Prepared):
                with backend.active():
                    reducer.add(state, block.value, backend)
            else:
                with backend.loaded(block) as loaded:
                    reducer.add(state, reducer.prepare(loaded, backend), backend)
        return state

    def map(
        self, work: Callable[[Block, Backend], Result], partitions: Iterable[Partition]
    ) -> Iterator[Result]:
        """The result for each block, in order, with a bounded number of them in memory."""
        first, partitions = _peek(partitions, self.threads)
        spare = max(1, self.threads // max(1, min(len(first), self._in_hand)))
        backend = self.backend.with_threads(spare)
        most_rows = min(_ROWS_IN_A_STEP, self._rows_ahead // (self._in_hand + 2))

        def step(blocks: Iterator[Block]) -> tuple[list[Result], Iterator[Block] | None]:
            results, rows = [], 0
            for block in blocks:
                with backend.loaded(block) as loaded:
                    results.append(work(loaded, backend))
                if (rows := rows + block.rows) > most_rows:
                    return results, blocks
            return results, None

        if first and isinstance(first[0], Prepared):
            for partition in partitions:
                yield from (block.value for block in self._blocks(partition, 1))
        elif _is_small(first):
            for partition in first:
                rest: Iterator[Block] | None = self._blocks(partition, spare)
                while rest is not None:
                    results, rest = step(rest)
                    yield from results
        else:
            yield from self._in_steps(step, (self._blocks(part, spare) for part in partitions))

    def _most_to_copy(self, state: State) -> int:
        most = self.backend.memory() // (_SHARE_FOR_COPIES * (self._in_hand + self.threads))
        return min(most, tuning.KEYED_COPY_BYTES) if state.is_keyed else most

    def _in_shares(self, reducer: Reducer[S], state: S, blocks: list[Partition]) -> S:
        """Prepared blocks take about equally long, so they are dealt out once. Passes over them
        are many and short, and starting threads for each would take much of its time."""
        count = min(self.threads, len(blocks))
        states = [state, *(reducer.start(self.backend) for _ in range(1, count))]

        def work(share: int) -> None:
            for block in blocks[share::count]:
                self.fold(reducer, states[share], block, self.threads // count)

        self.backend.finish()
        try:
            in_parallel(work, range(count), count)
        except BaseException:
            self._is_stopped = True
            raise
        for other in states[1:]:
            state.merge(other, self.backend)
        self.backend.finish()
        return state

    def _in_copies(
        self, reducer: Reducer[S], state: S, partitions: Iterator[Partition], threads: int
    ) -> tuple[S, Iterator[Partition]]:
        """The total so far, and the partitions that are left.

        Each partition continues the state of the oldest task in the queue. So states are few, the
        order of every sum is fixed, and errors surface in the data's order.
        """
        room, queue = self._in_hand + self.threads, deque[Future[S]]()
        most = self._most_to_copy(state)
        with self._pool() as pool:
            for partition in partitions:
                if queue:
                    is_full = len(queue) >= room
                    state = queue.popleft().result() if is_full else reducer.start(self.backend)
                if state.nbytes > most:
                    partitions = chain([partition], partitions)
                    break
                self.backend.finish()
                queue.append(pool.submit(self.fold, reducer, state, partition, threads))
            else:
                state = queue.popleft().result()
            while queue:
                state.merge(other := queue.popleft().result(), self.backend)
                self.backend.finish()
                del other
        return state, partitions

    def _in_steps(
        self,
        step: Callable[[Iterator[Block]], tuple[list[Result], Iterator[Block] | None]],
        partitions: Iterator[Iterator[Block]],
    ) -> Iterator[Result]:
        with self._pool() as pool:
            tasks = (pool.submit(step, blocks) for blocks in partitions)
            queue = deque(islice(tasks, self._in_hand + 1))
            while queue:
                results, rest = queue.popleft().result()
                if rest is None:
                    queue.extend(islice(tasks, 1))
                else:
                    queue.appendleft(pool.submit(step, rest))
                yield from results

    def _blocks(self, partition: Partition, threads: int) -> Iterator[Any]:
        for block in partition.blocks(threads):
            if self._is_stopped:
                raise Stopped
            if block.rows:
                yield block
                self.advance(block.rows)

    @contextmanager
    def _pool(self) -> Iterator[ThreadPoolExecutor]:
        self.backend.finish()  # Its threads will read what this one has written.
        pool = ThreadPoolExecutor(self._in_hand, "fastreg")
        try:
            yield pool
        except BaseException as error:
            self._is_stopped = True
            # Ctrl-C does not wait for the blocks in hand, which may be long ones.
            pool.shutdown(wait=isinstance(error, Exception), cancel_futures=True)
            raise
        pool.shutdown(wait=False)


def _peek(items: Iterable[Any], count: int) -> tuple[list[Any], Iterator[Any]]:
    rest = iter(items)
    first = list(islice(rest, count if count > 2 else 2))
    return first, chain(first, rest)


def _is_small(partitions: list[Partition]) -> bool:
    return not partitions or (not partitions[1:] and partitions[0].is_small)
