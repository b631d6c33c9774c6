"""What a pass computes: a reducer adds blocks to a state, and states merge."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

from ..backends import Backend
from ..columns import Array, Block, rows_at


class State:
    """One that is made of others need only list them, and say how they merge."""

    def parts(self) -> Iterable["State"]:
        return ()

    def merge(self, other: Self, backend: Backend) -> None:
        """Take in the rows that `other` has seen."""
        for mine, theirs in zip(self.parts(), other.parts(), strict=True):
            mine.merge(theirs, backend)

    def move(self, transfer: Callable[[Array], Array]) -> None:
        """Pass every array through `transfer`, to change device."""
        for part in self.parts():
            part.move(transfer)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts())

    @property
    def is_keyed(self) -> bool:
        """Whether its size depends on the groups, levels or clusters in the rows."""
        return any(part.is_keyed for part in self.parts())


S = TypeVar("S", bound=State)


class Reducer(Protocol[S]):
    """Reducers, states and partitions all pickle, so that a pass can run on other machines."""

    def start(self, backend: Backend) -> S: ...

    def prepare(self, block: Block, backend: Backend) -> Any:
        """The work on a block that needs no state, and so may be done on any thread."""

    def add(self, state: S, prepared: Any, backend: Backend) -> None:
        """A state has one owner at a time, which adds its blocks in their order."""


class States(State, list[S]):
    def parts(self) -> Iterable[State]:
        return self


class Together(list[Reducer[Any]]):
    """Several reducers that share one read of the data."""

    def start(self, backend: Backend) -> States[Any]:
        return States([reducer.start(backend) for reducer in self])

    def prepare(self, block: Block, backend: Backend) -> list[Any]:
        return [reducer.prepare(block, backend) for reducer in self]

    def add(self, state: States[Any], prepared: list[Any], backend: Backend) -> None:
        for reducer, part, mine in zip(self, state, prepared, strict=True):
            reducer.add(part, mine, backend)


@dataclass
class InSlices(Generic[S]):
    """For a reducer that makes a block far wider: it takes a few `rows` at a time."""

    reducer: Reducer[S]
    rows: int

    def start(self, backend: Backend) -> S:
        return self.reducer.start(backend)

    def prepare(self, block: Block, backend: Backend) -> Block:
        return block

    def add(self, state: S, block: Block, backend: Backend) -> None:
        for first in range(0, block.rows, self.rows):
            part = _slice(block, first, min(self.rows, block.rows - first), backend)
            self.reducer.add(state, self.reducer.prepare(part, backend), backend)


def _slice(block: Block, first: int, count: int, backend: Backend) -> Block:
    rows = backend.xp.arange(first, first + count)
    columns = {
        name: rows_at(column, rows, backend.to_host) for name, column in block.columns.items()
    }
    start = None if block.start is None else block.start + first
    return Block(count, block.stored, start, lambda row: block.place(first + row), {}, columns)
