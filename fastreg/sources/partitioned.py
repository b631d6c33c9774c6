"""A Dask DataFrame, each of whose partitions is computed where it is needed."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from ..columns import Block, RowPlace
from ..schema import Field, LazySchema, widened
from .arrays import Foreign, library_of
from .base import Request, Source
from .frames import from_pandas

# Neighbours share a load in a rolling window, which is no reason to hold the frame.
_REPEATS_TO_AVOID = 4
_ROWS_TO_SHOW_A_TYPE = 1000


class Parts:
    """Delayed partitions. They are computed together if each would redo the others' work."""

    def __init__(self, delayed: Sequence[Foreign]) -> None:
        self.delayed, self._is_entangled = delayed, _share_much(delayed)
        self._held: Sequence[Foreign] = ()
        self._lock = threading.Lock()

    def computed(self, number: int, client: Any = None) -> Foreign:
        """A pandas frame, or with a client its future."""
        import dask

        compute = client.compute if client else lambda parts: dask.compute(*parts)
        if not self._is_entangled:
            return compute([self.delayed[number]])[0]
        with self._lock:
            self._held = self._held or compute(list(self.delayed))
        return self._held[number]


def _share_much(delayed: Sequence[Foreign]) -> bool:
    """Whether, computed one by one, they would repeat about a task for every partition.

    So it is after a shuffle, but not after a join with a small table.
    """
    from dask.core import get_deps

    if len(delayed) < 2:
        return False
    needs, runs = get_deps(dict(delayed[0].dask))[0], Counter[object]()
    repeated, too_often = 0, min(_REPEATS_TO_AVOID, len(delayed))
    for part in delayed:
        reached, pending = {part.key}, [part.key]
        while pending:
            key = pending.pop()
            runs[key] += 1
            repeated += runs[key] == too_often
            pending += needs[key] - reached
            reached |= needs[key]
        if 2 * repeated > len(delayed):
            return True
    return False


@dataclass
class FramePart:
    parts: Parts
    number: int
    request: Request
    frame: Foreign = None
    """On a worker, the computed frame."""
    is_small = False

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "parts": None, "frame": None}

    def blocks(self, threads: int) -> Iterator[Block]:
        source = from_pandas(self.parts.computed(self.number) if self.frame is None else self.frame)
        for part in source.partitions(replace(self.request, threads=1)):
            place = RowPlace(part.block.start or 0, f"partition {self.number}")
            yield replace(part.block, start=None, place=place)


class DaskFrame(Source):
    is_counted = is_cheap = False

    def __init__(self, frame: Foreign) -> None:
        self._frame, self._labels = frame, {str(label): label for label in frame.columns}
        self._declared = from_pandas(_example(frame._meta)).schema
        self._parts: dict[frozenset[str], Parts] = {}
        self.schema = LazySchema(self._declared, self._field)

    def _field(self, name: str) -> Field:
        """Dask does not know what objects a column holds, nor the categories that a file has."""
        import dask

        field = self._declared[name]
        if name not in self._labels:
            return field
        column = self._frame[self._labels[name]]
        is_unknown = column.dtype.name == "category" and not column.cat.known
        if not (is_unknown or column.dtype == object):
            return field
        parts = self._frame[[self._labels[name]]].to_delayed()
        parts = parts if is_unknown and column.dtype.ordered else parts[:1]
        heads = dask.compute(*(part.dropna().head(_ROWS_TO_SHOW_A_TYPE) for part in parts))
        found = [from_pandas(head).schema[name] for head in heads if len(head)] or [field]
        return reduce(lambda a, b: widened(name, a, b, ("one partition", "another")), found)

    def partitions(self, request: Request) -> list[FramePart]:
        if (wanted := frozenset(request.stored)) not in self._parts:
            used = [label for label in self._frame.columns if str(label) in wanted]
            self._parts[wanted] = Parts(self._frame[used].to_delayed())
        parts = self._parts[wanted]
        return [FramePart(parts, number, request) for number in range(len(parts.delayed))]


def _example(empty: Foreign) -> Foreign:
    """Some rows of these types. Dask's own do not fit a decimal with no whole digits."""
    from dask.dataframe.utils import meta_nonempty

    decimals = [label for label, kind in empty.dtypes.items() if "decimal" in str(kind)]
    example = meta_nonempty(empty.drop(columns=decimals))
    for label in decimals:
        example[label] = empty[label].array.take([-1] * len(example), allow_fill=True)
    return example[list(empty.columns)] if decimals else example


def from_dask(data: Foreign) -> DaskFrame | None:
    return DaskFrame(data) if library_of(data, "DataFrame") == "dask" else None
