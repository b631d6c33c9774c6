"""Types are guessed from the start of the data. Work that outlives a guess is done again."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from ..columns import Block
from ..errors import FastregError
from .base import Partition, Uses

Result = TypeVar("Result")


class Reread(Exception):
    """A late part of a file contradicts what its start suggested."""

    def __init__(
        self, error: FastregError, column: str | None, values: Sequence[str] = (), table: int = 0
    ) -> None:
        super().__init__(error, column, values, table)
        self.error = error
        """What to raise if the source cannot do better."""
        self.column, self.values = column, values
        """No column means that a file was cut inside quotes."""
        self.table = table
        """The position of the guesser."""


class Unlike(Exception):
    """A file that was taken to have the columns of the first has others."""


class Guesser(Protocol):
    """Files that are read in one way."""

    def learn(self, lesson: Reread) -> bool:
        """Change how they are read; return whether another attempt could go differently."""

    def review(self) -> None:
        """Raise `Reread` if the labels read so far show that a column is no category after all."""

    def report(self) -> None:
        """Warn of what looks wrong in the labels."""


@dataclass
class Guesses:
    """What the files of one call share."""

    uses: Uses
    cleanup: ExitStack
    notes: dict[str, str] | None = None
    """If given, no value is refused. What is wrong with a column is put here instead."""
    may_skim: bool = False
    """Whether many small files may be taken to be alike, until `Unlike` is raised."""
    has_skimmed: bool = False
    tables: list[Guesser] = field(default_factory=list)

    def settled(self, work: Callable[[], Result], is_repeatable: bool) -> Result:
        """The result of the first attempt at `work` in which every guess holds."""
        while True:
            try:
                result = work()
                self.review()  # Labels that workers met are known only now.
                break
            except Reread as lesson:
                if not (is_repeatable and self.tables[lesson.table].learn(lesson)):
                    raise lesson.error from None
        for table in self.tables:
            table.report()
        return result

    def review(self) -> None:
        for table in self.tables:
            table.review()

    def reviewed(self, partitions: Iterable[Partition]) -> Iterator[Partition]:
        """The last to be read ends in a review, so that a false category is never solved for."""
        unread, lock = 1, threading.Lock()

        def count(change: int) -> None:
            nonlocal unread
            with lock:
                unread += change
                if not unread:
                    self.review()

        for partition in partitions:
            count(1)
            yield _Counting(partition, count)
        count(-1)


@dataclass(frozen=True)
class _Counting:
    partition: Partition
    count: Callable[[int], None]

    def __reduce__(self) -> tuple[object, ...]:
        return _itself, (self.partition,)  # A worker cannot know that it is the last.

    @property
    def is_small(self) -> bool:
        return self.partition.is_small

    def blocks(self, threads: int) -> Iterator[Block]:
        yield from self.partition.blocks(threads)
        self.count(-1)


def _itself(partition: Partition) -> Partition:
    return partition
