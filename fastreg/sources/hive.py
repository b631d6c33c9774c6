"""Columns that are written in folder names, as in `year=2024/part-0.parquet`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ..columns import Block, text_array, to_arrow
from ..schema import Field, field_of
from .base import Partition
from .storage import File

_NULL = "__HIVE_DEFAULT_PARTITION__"
_TYPES = (pa.int64(), pa.float64(), pa.date32(), pa.timestamp("us"), pa.bool_())
_PADDED = re.compile(r"[-+]?0[0-9]+")


def folder_values(file: File) -> dict[str, str | None]:
    folders = [part.partition("=") for part in re.split(r"[/\\]", file.name)[:-1]]
    return {
        unquote(key): None if value in (_NULL, "") else unquote(value)
        for key, sign, value in folders
        if key and sign
    }


class FolderColumn:
    """One value for each file."""

    def __init__(self, values: Sequence[str | None], is_text: bool) -> None:
        present = sorted({value for value in values if value is not None})
        self._texts = text_array(present)
        self._typed = self._texts if is_text else _typed(self._texts)
        self._positions = {value: position for position, value in enumerate(present)}
        self._is_padded = any(map(_PADDED.fullmatch, present))
        field = field_of(self._typed.type)
        # A folder that every file is in says nothing about the rows.
        self.field: Field = field if len(set(values)) > 1 else replace(field, role="path")

    def constant(self, value: str | None, verbatim: bool) -> pa.Array:
        """An array of that one value. A copy of `007` keeps its zeros."""
        values = self._texts if verbatim and self._is_padded else self._typed
        return (
            pa.nulls(1, values.type) if value is None else values.slice(self._positions[value], 1)
        )


def _typed(texts: pa.Array) -> pa.Array:
    for kind in _TYPES:
        try:
            values = texts.cast(kind)
        except pa.ArrowInvalid:
            continue
        return values if len(values.unique()) == len(texts) else texts
    return texts


@dataclass(frozen=True)
class WithConstants:
    partition: Partition
    columns: dict[str, pa.Array]
    verbatim: dict[str, pa.Array]

    @property
    def is_small(self) -> bool:
        return self.partition.is_small

    def blocks(self, threads: int) -> Iterator[Block]:
        for block in self.partition.blocks(threads):
            block.stored.update({n: _repeated(v, block.rows) for n, v in self.columns.items()})
            block.verbatim.update({n: _repeated(v, block.rows) for n, v in self.verbatim.items()})
            yield block


def _repeated(value: pa.Array, rows: int) -> pa.Array:
    if value.type != pa.string():
        return pa.repeat(value[0], rows)
    gaps = np.ones(rows, bool) if value.null_count else None
    labels = text_array([] if value.null_count else value.to_pylist())
    return pa.DictionaryArray.from_arrays(to_arrow(np.zeros(rows, np.int32), gaps), labels)
