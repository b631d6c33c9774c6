"""Arrow's batches as blocks, with no Python work for each column of plain numbers."""

from collections.abc import Callable
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import Block, Run, run_type
from .base import Request
from .extensions import as_plain, is_marked


@lru_cache(maxsize=8)
def _all_set(bits: int) -> pa.Buffer:
    """Parquet's reader leaves a bitmap even where there is no null."""
    return pa.py_buffer(((1 << bits) - 1).to_bytes(-(-bits // 8), "little"))


class Unpacking:
    """How a request is met from batches with these fields."""

    def __init__(self, fields: list[pa.Field], request: Request) -> None:
        self.request = request
        self._positions = {field.name: at for at, field in enumerate(fields)}
        self._marked = {field.name: field for field in fields if is_marked(field)}
        self._apart = list(request.verbatim)
        alike: dict[np.dtype[Any], list[str]] = {}
        for name in request.columns:
            dtype = run_type(fields[self._positions[name]].type)
            if dtype is None or name in self._marked or name in request.verbatim:
                self._apart.append(name)
            else:
                alike.setdefault(dtype, []).append(name)
        self._alike = [
            (dtype, tuple(names), [self._positions[name] for name in names])
            for dtype, names in alike.items()
        ]

    def block(self, batch: pa.RecordBatch, start: int | None, place: Callable[[int], str]) -> Block:
        rows, apart, runs = batch.num_rows, self._apart, []
        no_nulls = _all_set(rows)
        for dtype, names, positions in self._alike:
            # After the struct's own, each column has a bitmap of its rows and a buffer of values.
            buffers = batch.select(positions).to_struct_array().buffers()
            parts, size = buffers[2::2], rows * dtype.itemsize
            # A longer buffer does not show where in it the column starts.
            is_plain = [
                part is not None and part.size == size and (valid is None or valid.equals(no_nulls))
                for valid, part in zip(buffers[1::2], parts, strict=True)
            ]
            if not all(is_plain):
                apart = apart + [n for n, kept in zip(names, is_plain, strict=True) if not kept]
                names, parts = tuple(compress(names, is_plain)), list(compress(parts, is_plain))
            if names:
                runs.append(Run(names, dtype, parts))
        arrays = {name: batch.column(self._positions[name]) for name in apart}
        for name, field in self._marked.items():
            if name in arrays:
                arrays[name] = as_plain(arrays[name], field)
        return self.request.block(rows, arrays, start, place, runs)
