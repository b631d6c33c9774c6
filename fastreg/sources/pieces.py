"""Data that arrives a piece at a time: Arrow streams, queries and iterables."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import pyarrow as pa

from ..errors import DataError, SchemaError
from ..schema import LazySchema, require_name, widened
from .base import Ready, Request, Source
from .memory import MemorySource, in_memory

_MOST_PIECES_TO_PEEK = 64


class PieceSource(Source):
    """Can be read once. `open_pieces` is told the columns wanted, so a query can skip the rest."""

    is_cheap = is_repeatable = False

    def __init__(self, first: list[Any], open_pieces: Callable[[list[str]], Iterable[Any]]) -> None:
        self._open_pieces = open_pieces
        self._first = [_as_source(piece) for piece in first]
        self.schema = LazySchema(self._first[0].schema, self._field)

    def _field(self, name: str) -> Any:
        field = self._first[0].schema[name]
        for number, piece in enumerate(self._first[1:], 2):
            require_name(piece.schema, name, f"Piece {number}")
            field = widened(
                name, field, piece.schema[name], ("an earlier piece", f"piece {number}")
            )
        self.device = self._first[0].device
        if field.kind == "number" and field.width is None and not pa.types.is_floating(field.type):
            return replace(field, type=pa.float64()) if pa.types.is_null(field.type) else field
        return field

    def partitions(self, request: Request) -> Iterator[Ready]:
        start = 0
        for number, piece in enumerate(self._open_pieces(request.stored), 1):
            source = _as_source(piece)
            source.prepare(Request())
            if not source.rows:
                continue
            for name in request.stored:
                require_name(source.schema, name, f"Piece {number}")
            for name in request.columns:
                widened(
                    name, self.schema[name], source.schema[name], ("piece 1", f"piece {number}")
                )
            for partition in source.partitions(replace(request, threads=1), start):
                yield Ready(_owned(partition.block), partition.is_small)
            start += source.rows or 0


def _owned(block: Any) -> Any:
    """A generator may refill its arrays while other threads are still reading them."""
    for arrays in (block.stored, block.verbatim):
        for name, array in arrays.items():
            arrays[name] = (
                pa.concat_arrays([array]) if isinstance(array, pa.Array) else array.copy()
            )
            if hasattr(array, "__cuda_array_interface__"):
                array.device.synchronize()
    return block


def _as_source(piece: Any) -> MemorySource:
    source = in_memory(piece)
    if source is None and hasattr(piece, "__arrow_c_stream__"):
        source = in_memory(pa.table(piece))
    if source is None:
        raise SchemaError(
            f"A piece of the data is a {type(piece).__name__}, not a table or a mapping."
        )
    return source


def _from_arrow(
    schema: pa.Schema, read: Callable[[list[str]], Iterable[pa.RecordBatch]]
) -> PieceSource:
    return PieceSource([schema.empty_table()], read)


def from_query(data: Any) -> PieceSource | None:
    """The source for a lazy table or an Arrow stream; None for anything else."""
    library = type(data).__module__.partition(".")[0].lstrip("_")
    if library == "duckdb" and hasattr(data, "project"):

        def select(names: list[str]) -> pa.RecordBatchReader:
            quoted = ", ".join('"{}"'.format(name.replace('"', '""')) for name in names)
            return pa.RecordBatchReader.from_stream(data.project(quoted or "*"))

        return _from_arrow(pa.RecordBatchReader.from_stream(data.limit(0)).schema, select)
    if library == "polars" and hasattr(data, "collect_batches"):
        return PieceSource(
            [data.limit(0).collect()], lambda names: data.select(names or "*").collect_batches()
        )
    if library == "pyarrow" and hasattr(data, "scanner"):
        return _from_arrow(
            data.schema, lambda names: data.scanner(columns=names or None).to_batches()
        )
    if hasattr(data, "__arrow_c_stream__"):
        return from_iterable(pa.RecordBatchReader.from_stream(data))
    return None


def from_iterable(pieces: Iterable[Any]) -> PieceSource:
    """The first pieces are looked at until every column has shown its type."""
    rest, first = iter(pieces), []
    for piece in rest:
        source = _as_source(piece)
        source.prepare(Request())
        first += [piece] * bool(source.rows)
        if first and not (
            isinstance(piece, pa.Table | pa.RecordBatch) and pa.null() in piece.schema.types
        ):
            break
        if len(first) >= _MOST_PIECES_TO_PEEK:
            break
    if not first:
        raise DataError("The data has no rows.")
    return PieceSource(first, lambda _: chain(first, rest))
