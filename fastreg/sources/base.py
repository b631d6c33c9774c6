"""What the pass runner needs of data."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa

from ..columns import Block, Stored, without_views
from ..errors import FastregError
from ..schema import Schema
from .arrays import is_on_device

SMALL_VALUES = 1 << 19


@dataclass(frozen=True)
class Hints:
    """What is known of the columns before a file is opened. Only text needs it."""

    names: Collection[str] = ()
    """Columns that must be there. The header is the line that holds them."""
    labels: Collection[str] = ()
    """Columns whose values are only told apart or copied, so that any text is right in them."""
    text: Collection[str] = ()
    """Columns whose labels are known to be text, as they are to a fitted model."""
    mixed: Collection[str] = ()
    """Columns that are told apart and also computed with. They may need two forms: see `codes`."""
    words: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By column, the quoted text that conditions test it for."""
    lowered: Collection[str] = ()
    """Columns in which letter case is ignored."""
    notes: dict[str, str] | None = None
    """If given, no value is refused. What is wrong with a column is put here instead."""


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

    @property
    def stored(self) -> list[str]:
        return list(dict.fromkeys([*self.columns, *self.verbatim]))

    def block(
        self, rows: int, arrays: dict[str, Stored], start: int | None, place: Callable[[int], str]
    ) -> Block:
        stored = {name: arrays[name] for name in self.columns}
        copies = {name: _for_output(arrays[name]) for name in self.verbatim}
        return Block(rows, stored, start, place, copies)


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
        """Which set of files, among those that are each read in one way."""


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

    def prepare(self, request: Request) -> None:
        """Check that the columns can be read, and settle `rows`."""

    def partitions(self, request: Request) -> Iterable[Partition]:
        raise NotImplementedError

    def learn(self, lesson: Reread) -> bool:
        """Change how the data is read; return whether another attempt could go differently."""
        return False

    def review(self, column: str, labels: pa.Array) -> None:
        """Given all of a column's labels, raise `Reread` if it is not a category after all."""


@dataclass(frozen=True)
class Ready:
    """A partition that is one block, already in memory."""

    block: Block
    is_small: bool = False

    def __reduce__(self) -> tuple[object, ...]:
        # Arrow would pickle the whole of each array that a slice is cut from.
        return Ready, (owned(self.block), self.is_small)

    def blocks(self, threads: int) -> Iterator[Block]:
        yield self.block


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
    return Block(block.rows, stored, block.start, block.place, verbatim)
