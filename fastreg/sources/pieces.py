"""Data that arrives a piece at a time: Arrow streams, queries and iterables."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from ..columns import Stored, text_array
from ..errors import DataError, SchemaError
from ..schema import Field, LazySchema, field_of, require_name, widened
from .arrays import Foreign, is_arrow_stream, is_cupy, is_on_device, library_of, require_polars
from .base import Ready, Request, Source, owned
from .extensions import is_ordered
from .frames import from_arrow, in_memory
from .memory import MemorySource

_MOST_PIECES_TO_PEEK = 64
_OLDEST_LAZY_POLARS = (1, 34)


class PieceSource(Source):
    """Can be read once. `read` is told the columns wanted, so that a query can skip the rest."""

    is_cheap = is_repeatable = False
    _may_refill = False
    """Whether a piece's arrays may be written to while other threads are still reading them."""

    def __init__(self, first: MemorySource, read: Callable[[list[str]], Iterable[Foreign]]) -> None:
        self._first, self._is_spent = first, False
        self._read = read
        self.schema = LazySchema(first.schema, self._field)

    def _field(self, name: str) -> Field:
        return self._first.schema[name]

    def partitions(self, request: Request) -> Iterator[Ready]:
        if self._is_spent:
            raise DataError("This data can be read only once.")
        fields = {name: self.schema[name] for name in request.stored}  # While it can look ahead.
        self._is_spent, start, one_thread = True, 0, replace(request, threads=1)
        agreed = None  # The signature of an earlier piece whose every column was of the known kind.
        for number, piece in enumerate(self._read(request.stored), 1):
            source = _as_source(piece)
            if _is_void(source):
                continue
            blank, empty = [], []
            if (signature := source.signature(fields)) != agreed:
                for name in fields:
                    require_name(source.schema, name, f"Piece {number}")
                blank = [name for name in request.columns if not self._agrees(source, name, number)]
                empty = [name for name in request.verbatim if _is_stray(source, name, fields[name])]
                if all(source.schema[name].kind == known.kind for name, known in fields.items()):
                    agreed = signature
            for partition in source.partitions(one_thread, start):
                block = owned(partition.block) if self._may_refill else partition.block
                if gaps := {name: pa.nulls(block.rows, fields[name].type) for name in blank}:
                    block.stored, block.runs = block.all_stored() | gaps, ()
                block.verbatim.update({name: pa.nulls(block.rows) for name in empty})
                yield Ready(block, partition.is_small)
            start += source.rows or 0

    def _agrees(self, source: MemorySource, name: str, number: int) -> bool:
        """False for a column of nothing but gaps, whose type may be any. Raises on a conflict."""
        known, found = self.schema[name], source.schema[name]
        if _is_stray(source, name, known):
            return False
        known = replace(known, type=pa.float64()) if pa.types.is_null(known.type) else known
        widened(name, known, found, ("an earlier piece", f"piece {number}"))
        return True


class IterableSource(PieceSource):
    """Looks ahead for a column that has shown only gaps, and so may not have shown its type."""

    _may_refill = True

    def __init__(self, first: Foreign, rest: Iterator[Foreign]) -> None:
        self._seen, self._rest = [first], rest
        super().__init__(_as_source(first), self._pieces)

    def _pieces(self, _: list[str]) -> Iterator[Foreign]:
        while self._seen:
            yield self._seen.pop(0)
        yield from self._rest

    def _field(self, name: str) -> Field:
        for source in chain([self._first], self._following()):
            if name in source.schema and not _is_blank(source.column(name)):
                self.device = self.device if source.device is None else source.device
                return source.schema[name]
        field = self._first.schema[name]
        return field_of(pa.float64()) if pa.types.is_null(field.type) else field

    def _following(self) -> Iterator[MemorySource]:
        for position in range(1, _MOST_PIECES_TO_PEEK):
            if position == len(self._seen) and not self._peek():
                return
            yield _as_source(self._seen[position])

    def _peek(self) -> bool:
        if self._is_spent:
            return False
        # A generator may refill the arrays that it last gave.
        self._seen[-1] = copy.deepcopy(self._seen[-1])
        self._first = _as_source(self._seen[0])
        for piece in self._rest:
            self._seen.append(piece)
            return True
        return False


def _is_void(source: MemorySource) -> bool:
    return source.rows == 0 or not source.schema


def _is_stray(source: MemorySource, name: str, known: Field) -> bool:
    """Whether a piece has only gaps in a column, and has guessed another kind for them."""
    return known.kind != source.schema[name].kind and _is_blank(source.column(name))


def _is_blank(stored: Stored) -> bool:
    if isinstance(stored, pa.Array | pa.ChunkedArray):
        return bool(stored.null_count == len(stored))
    if is_on_device(stored) or stored.ndim == 2:
        return False
    return not len(stored) or bool(stored.dtype.kind == "f" and np.isnan(stored).all())


def _as_table(piece: Foreign) -> Foreign:
    """A piece that is itself a stream is read whole, and only once."""
    for value in filter(is_cupy, piece.values() if isinstance(piece, dict) else ()):
        value.device.synchronize()  # The stream that a generator filled it on is no longer current.
    if in_memory(piece) is None and is_arrow_stream(piece):
        return _open_stream(piece).read_all()
    return piece


def _as_source(piece: Foreign) -> MemorySource:
    if (source := in_memory(piece)) is None:
        kind = type(piece).__name__
        raise SchemaError(f"A piece of the data is a {kind}, not a table or a mapping.")
    return source


def _open_stream(data: Foreign) -> pa.RecordBatchReader:
    try:
        return pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid as error:
        raise SchemaError(f"Cannot use this {type(data).__name__} as a table: {error}") from None


def _from_dataset(dataset: Foreign) -> PieceSource:
    def sample(position: int) -> Stored:
        field = dataset.schema.field(position)
        is_needed = is_ordered(field)  # Only the rows hold the order.
        return dataset.head(1, columns=[field.name])[0] if is_needed else pa.nulls(0, field.type)

    first = from_arrow(dataset.schema, sample, 0)
    return PieceSource(first, lambda names: dataset.to_batches(columns=names or None))


def _from_duckdb(relation: Foreign, cleanup: ExitStack) -> PieceSource:
    def select(names: list[str]) -> pa.RecordBatchReader:
        quoted = ", ".join('"' + name.replace('"', '""') + '"' for name in names)
        # A result that is left open blocks the connection.
        return cleanup.enter_context(_open_stream(relation.project(quoted or "*")))

    with _open_stream(relation.limit(0)) as no_rows:
        schema = no_rows.schema

    def sample(position: int) -> Stored:
        if (kind := relation.types[position]).id != "enum":
            return pa.nulls(0, schema.field(position).type)
        levels = text_array(dict(kind.children)["values"])
        return pa.DictionaryArray.from_arrays(pa.nulls(0, pa.int32()), levels, ordered=True)

    return PieceSource(from_arrow(schema, sample, 0), select)


def from_query(data: Foreign, cleanup: ExitStack) -> PieceSource | None:
    """The source for a lazy table or an Arrow stream; None for anything else."""
    if library_of(data, "DuckDBPyRelation") == "duckdb":
        return _from_duckdb(data, cleanup)
    if library_of(data, "LazyFrame") == "polars":
        require_polars(_OLDEST_LAZY_POLARS, "a LazyFrame")
        first = _as_source(data.limit(0).collect())
        return PieceSource(first, lambda names: data.select(names or "*").collect_batches())
    if library_of(data, "Dataset") == "pyarrow":
        return _from_dataset(data)
    if library_of(data, "Scanner") == "pyarrow":
        data = data.to_reader()
    if is_arrow_stream(data):
        stream = _open_stream(data)
        return from_iterable(stream, pa.Table.from_batches([], stream.schema))
    return None


def from_iterable(pieces: Iterable[Foreign], if_empty: Foreign = None) -> PieceSource:
    rest = map(_as_table, pieces)
    for piece in rest:
        if not _is_void(source := _as_source(piece)):
            return IterableSource(piece, rest)
        if_empty = piece if source.schema else if_empty
    if if_empty is None:
        raise DataError("The data has no rows.")
    return IterableSource(if_empty, rest)
