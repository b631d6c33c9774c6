"""A source, a backend and threads, bound together for the passes of one call."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from time import perf_counter
from typing import Any, TypeVar

import pyarrow as pa

from .. import backends, machine
from ..backends import Backend, Workload
from ..columns import Block
from ..errors import FastregError, LimitError, OptionError
from ..schema import require, require_name
from ..sources import Dataset, Hints, Request, Reread, Source, open_source
from .progress import progress_bar
from .runner import Reducer, Runner, S

Result = TypeVar("Result")

# A block is about this many values, so that it is still in a cache when it is used again.
_BLOCK_VALUES, _FEWEST_ROWS, _MOST_ROWS = 1 << 21, 1 << 13, 1 << 16


@dataclass(frozen=True)
class Resources:
    backend: str | None = None
    threads: int | None = None
    progress: bool = False
    client: Any = None

    def __post_init__(self) -> None:
        backends.requested(self.backend)
        if self.threads is not None and not (
            isinstance(self.threads, Integral) and self.threads > 0
        ):
            raise OptionError(f"threads must be a whole number above 0, not {self.threads!r}.")


def block_rows(columns: int) -> int:
    return min(max(_BLOCK_VALUES // max(columns, 1), _FEWEST_ROWS), _MOST_ROWS)


class Job:
    def __init__(
        self, source: Source, resources: Resources, cleanup: ExitStack, began: float
    ) -> None:
        self.source, self.resources, self.cleanup = source, resources, cleanup
        self.schema, self.began = source.schema, began
        files = source.files if isinstance(source, Dataset) else []
        self.inputs = [
            os.path.abspath(f.path) for f in files if f.filesystem is None and f.path != "-"
        ]
        self.threads = int(resources.threads or machine.cores())
        self.request, self.passes = Request(), 1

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
        rows = block_rows(self.width)
        self.request = Request(names, tuple(verbatim), rows, self.threads)
        self.source.prepare(self.request)
        if (passes > 1 and not self.source.is_cheap) or (positions and not self.source.is_counted):
            self.keep()

    def stored_type(self, column: str, first: pa.DataType) -> pa.DataType:
        """A type that holds the column in every block, given its type in the first."""
        field = self.schema[column]
        is_plain = field.width is None and not pa.types.is_dictionary(first)
        return field.type if is_plain else first

    def keep(self) -> None:
        """Read the data once, and serve later passes from the copy."""
        from ..sources.spool import Spool

        spool = self.cleanup.enter_context(Spool(self.source))
        with self._progress("Reading") as advance:
            runner = Runner(backends.host(self.threads), advance)
            spool.fill(runner.map(_unloaded, self.source.partitions(self.request)))
        self.source = spool

    @cached_property
    def backend(self) -> Backend:
        source = self.source
        work = Workload(source.rows, self.width, self.passes, source.in_memory, source.device)
        return backends.choose(self.resources.backend, work, self.threads)[0]

    def reduce(self, reducer: Reducer[S], title: str = "Fitting") -> S:
        with self._progress(title) as advance:
            return Runner(self.backend, advance).reduce(
                reducer, self.source.partitions(self.request)
            )

    def map(self, work: Callable[[Block, Backend], Result], title: str) -> Iterator[Result]:
        with self._progress(title) as advance:
            yield from Runner(self.backend, advance).map(work, self.source.partitions(self.request))

    def _progress(self, title: str) -> AbstractContextManager[Callable[[int], None]]:
        if self.resources.progress:
            return progress_bar(title, self.source.rows)
        return nullcontext(lambda _: None)


def _unloaded(block: Block, _: Backend) -> Block:
    return block.with_columns({})


def run(data: Any, hints: Hints, resources: Resources, work: Callable[[Job], Result]) -> Result:
    """Open `data` and do `work`, again if late rows show that a CSV was read the wrong way."""
    began = perf_counter()
    with ExitStack() as opened:
        source = open_source(data, hints, opened)
        while True:
            try:
                with ExitStack() as cleanup:
                    return work(Job(source, resources, cleanup, began))
            except Reread as lesson:
                if not source.learn(lesson):
                    raise lesson.error from None
            except MemoryError as error:
                if isinstance(error, FastregError):
                    raise
                raise LimitError(f"Ran out of memory. {error}".strip()) from None
