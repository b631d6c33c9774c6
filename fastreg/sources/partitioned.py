"""A Dask DataFrame, each of whose partitions is computed where it is needed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..columns import Block, RowPlace
from .arrays import Foreign, origin
from .base import Request, Source
from .memory import from_pandas


@dataclass
class FramePart:
    frame: Foreign
    """Delayed. A cluster takes it out, and puts the computed frame back on the worker."""
    number: int
    request: Request
    is_small = False

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "frame": None}

    def blocks(self, threads: int) -> Iterator[Block]:
        is_computed = origin(self.frame, "DataFrame") == "pandas"
        source = from_pandas(self.frame if is_computed else self.frame.compute())
        for part in source.partitions(replace(self.request, threads=1)):
            place = RowPlace(part.block.start or 0, f"partition {self.number}")
            yield replace(part.block, start=None, place=place)


class DaskFrame(Source):
    is_counted = is_cheap = False

    def __init__(self, frame: Foreign) -> None:
        from dask.dataframe.utils import meta_nonempty

        self._frame = frame
        self.schema = from_pandas(meta_nonempty(frame._meta)).schema

    def partitions(self, request: Request) -> list[FramePart]:
        wanted = set(request.stored)
        used = self._frame[[label for label in self._frame.columns if str(label) in wanted]]
        return [FramePart(part, number, request) for number, part in enumerate(used.to_delayed())]


def from_dask(data: Foreign) -> DaskFrame | None:
    return DaskFrame(data) if origin(data, "DataFrame") == "dask" else None
