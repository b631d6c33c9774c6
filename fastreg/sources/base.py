"""What the pass runner needs of data."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa

from ..columns import Block, Run, Stored, without_views
from ..formula.nodes import Node
from ..schema import Schema
from .arrays import is_on_device

SMALL_VALUES = 1 << 19


class Uses(NamedTuple):
    """How a call uses each column. One that is in none of the sets is taken as it is stored."""

    names: tuple[str, ...] = ()
    """Columns that the call names, and that must be there."""
    labels: frozenset[str] = frozenset()
    """Columns whose values are only told apart or copied."""
    text: frozenset[str] = frozenset()
    """Columns whose labels are known to be text, as they are to a fitted model."""
    mixed: frozenset[str] = frozenset()
    """Columns that are told apart and also computed with. They may need two forms: see `codes`."""
    lowered: frozenset[str] = frozenset()
    """Columns in which letter case is ignored."""
    words: frozenset[tuple[str, str]] = frozenset()
    """Each column that a condition tests for quoted text, with that text."""
    where: Node | None = None
    """A condition, as it was written, that the call applies. Rows that fail it need not be read."""
    positions: bool = False
    """Whether rows must keep their positions in the whole input, if others are not read."""
    is_series: bool = False
    """Whether the order of the rows is their order in time, so that month=2 precedes month=10."""

    def tells_apart(self, name: str) -> bool:
        return name in self.labels or name in self.mixed or name in self.text

    def joined(self, other: "Uses") -> "Uses":
        """For one read that serves both."""
        valued = {name for uses in (self, other) for name in uses.names if name not in uses.labels}
        told_apart = self.labels | self.mixed | other.labels | other.mixed
        return self._replace(
            names=tuple(dict.fromkeys(self.names + other.names)),
            labels=told_apart - valued,
            text=self.text | other.text,
            mixed=told_apart & valued,
            lowered=self.lowered | other.lowered,
            words=self.words | other.words,
        )

    def words_for(self, name: str) -> set[str]:
        return {word for column, word in self.words if column == name}


@dataclass(frozen=True)
class Request:
    columns: tuple[str, ...] = ()
    verbatim: tuple[str, ...] = ()
    """Columns to copy to an output, whatever they hold."""
    block_rows: int = 1 << 16
    threads: int = 1
    is_iterated: bool = False
    """Whether each block is worked on at length, and so should fit in a cache."""
    whole_files: bool = False
    """Whether a file that can only be read from its start is one partition, as for a worker."""

    @cached_property
    def stored(self) -> list[str]:
        return list(dict.fromkeys([*self.columns, *self.verbatim]))

    @cached_property
    def _is_column(self) -> frozenset[str]:
        return frozenset(self.columns)

    def block(
        self,
        rows: int,
        arrays: dict[str, Stored],
        start: int | None,
        place: Callable[[int], str],
        runs: Sequence[Run] = (),
    ) -> Block:
        """`arrays` holds what is asked for, less the columns that are only in `runs`."""
        if not self.verbatim:
            return Block(rows, arrays, start, place, {}, {}, runs)
        stored = {name: array for name, array in arrays.items() if name in self._is_column}
        copies = {name: _for_output(arrays[name]) for name in self.verbatim}
        return Block(rows, stored, start, place, copies, {}, runs)


def _for_output(array: Stored) -> Stored:
    """Every block must fit the type of the first, whose codes may be narrow."""
    if not isinstance(array, pa.Array):
        return array
    array = without_views(array)
    if not pa.types.is_dictionary(kind := array.type):
        return array
    return array.cast(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))


class Partition(Protocol):
    @property
    def is_small(self) -> bool:
        """Whether it is too little work to hand to another thread."""

    def blocks(self, threads: int) -> Iterator[Block]:
        """The same rows, in the same order, every time."""


class Observer:
    """Takes note of what partitions read. A worker gets an empty one, and sends it back."""

    def merge(self, other: Self) -> None:
        raise NotImplementedError


class Source:
    schema: Schema
    rows: int | None = None
    """An estimate, unless the source `is_counted`."""
    is_counted = True
    """Whether blocks know their position."""
    is_cheap = True
    """Whether reading again is as good as keeping a copy."""
    is_repeatable = True
    in_memory = False
    device: int | None = None
    concurrency = 0
    """How many partitions to have in hand at once, where reading them is mostly waiting."""
    inputs: Sequence[str] = ()
    """The local files, folders and globs that an output must keep clear of."""

    def signature(self, names: Iterable[str]) -> Hashable:
        """Equal for two sources only if they have the same names, and the same fields for these."""
        return tuple(self.schema), tuple(self.schema[n] for n in names if n in self.schema)

    def prepare(self, request: Request) -> None:
        """Check that the columns can be read, and settle `rows`."""

    def partitions(self, request: Request) -> Iterable[Partition]:
        raise NotImplementedError


@dataclass(slots=True)
class Ready:
    """A partition that is one block, already in memory."""

    block: Block
    is_small: bool = False

    def __reduce__(self) -> tuple[object, ...]:
        # Arrow would pickle the whole of each array that a slice is cut from.
        return Ready, (owned(self.block), self.is_small)

    def blocks(self, threads: int) -> Iterator[Block]:
        yield self.block


def _pooled_copy(part: Any) -> Stored:
    """Arrow's pool reuses its pages. Fresh ones from the system cost more than the copying."""
    given = np.frombuffer(part, np.uint8)
    copy = np.frombuffer(pa.allocate_buffer(given.size), np.uint8)
    copy[:] = given
    return copy


def owned(block: Block) -> Block:
    """With copies of the stored arrays."""

    def copied(array: Stored) -> Stored:
        if isinstance(array, pa.Array):
            return pa.concat_arrays([array])
        copy = array.copy(order="K")
        if is_on_device(copy):
            copy.device.synchronize()
        return copy

    stored, verbatim = (
        {name: copied(array) for name, array in arrays.items()}
        for arrays in (block.stored, block.verbatim)
    )
    runs = [run._replace(parts=list(map(_pooled_copy, run.parts))) for run in block.runs]
    return Block(block.rows, stored, block.start, block.place, verbatim, {}, runs)
