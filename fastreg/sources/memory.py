"""Data that is already in memory: mappings of arrays, and data frames."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import RUN_TYPES, Block, RowPlace, Run, Stored, arrow_dtype, to_arrow, without_views
from ..errors import DataError
from ..schema import Field, LazySchema, Schema, field_of, labelled, merged_order
from .arrays import ARROW, Foreign, as_stored, is_on_device, is_scalar, library_of
from .base import SMALL_VALUES, Ready, Request, Source

# Nothing is decoded, so blocks may be longer than a file's, which spreads their fixed cost.
_HOST_VALUES, _DEVICE_VALUES = 1 << 22, 1 << 30


@cache
def _numpy_field(dtype: np.dtype[Any], width: int | None) -> Field:
    kind = pa.from_numpy_dtype(arrow_dtype(dtype))
    return field_of(kind) if width is None else Field(kind, "number", width)


def stored_field(stored: Stored) -> Field:
    if not isinstance(stored, ARROW):
        return _numpy_field(stored.dtype, stored.shape[1] if stored.ndim == 2 else None)
    field = field_of(stored.type)
    if pa.types.is_dictionary(stored.type) and stored.type.ordered:
        chunks = stored.chunks if isinstance(stored, pa.ChunkedArray) else [stored]
        orders = dict.fromkeys(tuple(chunk.dictionary.to_pylist()) for chunk in chunks)
        return replace(field, order=merged_order(orders))
    return field


def _piece(stored: Stored, start: int, rows: int) -> Stored:
    if len(stored) == 1 < start + rows:  # One value stands for every row.
        is_arrow = isinstance(stored, ARROW)
        piece = pa.repeat(stored[0], rows) if is_arrow else stored.repeat(rows, axis=0)
    else:
        piece = stored if len(stored) == rows else stored[start : start + rows]
    if isinstance(piece, pa.ChunkedArray):
        return piece.chunk(0) if piece.num_chunks == 1 else _joined(piece.chunks)
    # An Arrow array carries the unit of a time to the keys and levels that are made from it.
    return piece if isinstance(piece, pa.Array) or piece.dtype.kind not in "mM" else to_arrow(piece)


def _joined(chunks: list[pa.Array]) -> pa.Array:
    chunks = [without_views(chunk) for chunk in chunks]
    if not pa.types.is_dictionary(kind := chunks[0].type):
        return pa.concat_arrays(chunks)
    # The union of the dictionaries may need wider codes than any one of them.
    wide = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    return pa.concat_arrays([_without_null_entry(chunk).cast(wide) for chunk in chunks])


def _without_null_entry(coded: pa.DictionaryArray) -> pa.DictionaryArray:
    """Arrow cannot join dictionaries that hold a null."""
    return coded.dictionary_decode().dictionary_encode() if coded.dictionary.null_count else coded


class MemorySource(Source):
    """Converts a column only when it is first asked about.

    A small fit is mostly fixed cost, so plain NumPy arrays take a path with few calls in it.
    """

    in_memory = True

    def __init__(
        self,
        positions: Mapping[str, Any],
        fetch: Callable[[Any], Foreign],
        rows: int | None = None,
        index: tuple[str, ...] = (),
    ) -> None:
        """`positions` gives, by name, what to ask `fetch` for."""
        self._positions, self._fetch, self.rows, self._index = positions, fetch, rows, index
        self._stored: dict[str, Stored] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        """A value that stands for every row has no shape."""
        self._kinds: dict[str, Hashable] = {}
        self._row_labels: dict[str, Foreign] = {}
        self._fields: dict[str, Field | None] = {}
        self._prepared: Request | None = None

    @property
    def schema(self) -> Schema:  # type: ignore[override]
        """Keeping it would make a circle, which holds the arrays until Python next collects."""
        return LazySchema(self._positions, self._field, self._fields)

    def signature(self, names: Iterable[str]) -> Hashable:
        self._convert(present := [name for name in names if name in self._positions])
        return tuple(self._positions), self._index, tuple(map(self._kinds.__getitem__, present))

    def column(self, name: str) -> Stored:
        self._convert([name])
        return self._stored[name]

    def _field(self, name: str) -> Field:
        return labelled(stored_field(self.column(name)), name, self._index)

    def _convert(self, names: Sequence[str]) -> None:
        for name in names:
            if name in self._stored:
                continue
            value = self._fetch(self._positions[name])
            if type(value) is np.ndarray and value.dtype in RUN_TYPES and 0 < value.ndim < 3:
                self._stored[name], self._shapes[name] = value, (shape := value.shape)
                self._kinds[name] = value.dtype, shape[1:]
            else:
                self._convert_foreign(name, value)

    def _convert_foreign(self, name: str, value: Foreign) -> None:
        stored = as_stored(name, value)
        if isinstance(stored, ARROW):
            kind = field = stored_field(stored)
            shape: tuple[int, ...] = (len(stored), field.width or 1)
            if field.is_sparse:  # Its cost goes with its entries.
                shape = (len(stored), 1 + stored.nbytes // (8 * len(stored) or 1))
        else:
            shape, kind = stored.shape, (stored.dtype, stored.shape[1:])  # type: ignore[assignment]
        if is_on_device(stored):
            if self.device not in (None, device := stored.device.id):
                raise DataError(f"Column {name!r} is on another GPU than the other columns.")
            self.device = device
        elif library_of(value, "Series", "DataFrame") == "pandas":
            self._row_labels[name] = value.index
        self._stored[name], self._kinds[name] = stored, kind
        self._shapes[name] = () if shape[0] == 1 and is_scalar(value) else shape

    def prepare(self, request: Request) -> None:
        if request is self._prepared:
            return
        names = request.stored or (list(self._positions)[:1] if self.rows is None else [])
        self._convert(names)
        shapes, rows, self._width = self._shapes, None, 0
        for name in names:
            if shape := shapes[name]:
                if rows is not None and rows != shape[0]:
                    raise _unequal({name: shapes[name][0] for name in names if shapes[name]})
                rows = shape[0]
            self._width += (shape[1] or 1) if shape[1:] else 1
        self.rows = rows if rows is not None else 1 if names else self.rows or 0
        if self._row_labels:
            _check_aligned({n: self._row_labels[n] for n in names if n in self._row_labels})
        self._prepared = request

    def partitions(self, request: Request, first_row: int = 0) -> Iterable[Ready]:
        self.prepare(request)
        total, width = self.rows or 0, self._width or 1
        is_small = total * width <= SMALL_VALUES and total <= request.block_rows
        step = request.block_rows if is_small else self._block_rows(total, width, request)
        if total <= step:  # On a GPU that is one launch, and there is nothing to decode.
            is_small = is_small or self.device is not None
            return [Ready(self._block(request, 0, total, first_row), is_small)] if total else []
        return (
            Ready(self._block(request, start, min(step, total - start), first_row + start))
            for start in range(0, total, step)
        )

    def _block(self, request: Request, start: int, rows: int, position: int) -> Block:
        alike: dict[np.dtype[Any], dict[str, Stored]] = defaultdict(dict)
        pieces, whole, part = {}, (self.rows,), slice(start, start + rows)
        for name in request.stored:
            stored = self._stored[name]
            if type(stored) is not np.ndarray or (dtype := stored.dtype) not in RUN_TYPES:
                pieces[name] = _piece(stored, start, rows)
            elif stored.shape == whole and stored.flags.c_contiguous and not request.verbatim:
                alike[dtype][name] = stored if rows == self.rows else stored[part]
            elif stored.shape[0] == self.rows:
                pieces[name] = stored[part]
            else:
                pieces[name] = _piece(stored, start, rows)
        runs = [Run(tuple(parts), dtype, [*parts.values()]) for dtype, parts in alike.items()]
        return request.block(rows, pieces, position, RowPlace(position), runs)

    def _block_rows(self, total: int, width: int, request: Request) -> int:
        """Blocks of one size, in a count that shares out evenly among the threads."""
        if self.device is not None:
            return max(request.block_rows, _DEVICE_VALUES // max(width, 8))
        # Array steps on a block are quickest in a cache, until many threads queue for the GIL.
        blocks = min(max(request.threads // 4, 1), 4) if request.is_iterated else 4
        longest = blocks * request.block_rows
        most = max(request.block_rows, min(_HOST_VALUES // width, longest))
        count = -(-total // most)
        # A share much shorter than a block would cost more in Python than it saves.
        shares = min(request.threads, max(2, 4 * total // request.block_rows))
        count += -count % shares if total * width >= SMALL_VALUES else 0
        return -(-total // count)


def _unequal(lengths: dict[str, int]) -> DataError:
    shortest, *_, longest = sorted(lengths, key=lengths.__getitem__)
    return DataError(
        f"Column {shortest!r} has {lengths[shortest]:,} rows, "
        f"but {longest!r} has {lengths[longest]:,}."
    )


def _check_aligned(indexes: dict[str, Foreign]) -> None:
    """Series that came separately are paired by position."""
    for first, second in pairwise(indexes):
        if not indexes[first].equals(indexes[second]):
            raise DataError(
                f"{first!r} and {second!r} have different pandas indexes, so their rows may "
                "not belong together. Align them, as pandas.DataFrame(...) does, or pass "
                ".to_numpy() to pair them by position."
            )
