"""Columns that are written in folder names, as in `year=2024/part-0.parquet`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ..columns import Block, text_array, to_arrow
from ..schema import Field, field_of
from .base import Partition, Request
from .files import File

_NULL = "__HIVE_DEFAULT_PARTITION__"


def folder_values(file: File) -> dict[str, str | None]:
    folders = [part.partition("=") for part in re.split(r"[/\\]", file.path)[:-1]]
    return {unquote(k): None if v == _NULL else unquote(v) for k, sign, v in folders if k and sign}


def folder_field(values: Sequence[str | None]) -> Field:
    present = text_array(sorted({value for value in values if value is not None}))
    field = field_of(pa.string())
    for kind in (pa.int64(), pa.float64(), pa.date32(), pa.timestamp("us"), pa.bool_()):
        try:
            distinct = len(present.cast(kind).unique())
        except pa.ArrowInvalid:
            continue
        field = field_of(kind) if distinct == len(present) else field
        break
    # A folder that every file is in says nothing about the rows.
    return field if len(set(values)) > 1 else replace(field, role="path")


@dataclass(frozen=True)
class WithConstants:
    partition: Partition
    constants: dict[str, pa.Array]
    request: Request

    @property
    def is_small(self) -> bool:
        return self.partition.is_small

    def blocks(self, threads: int) -> Iterator[Block]:
        for block in self.partition.blocks(threads):
            first = to_arrow(np.zeros(block.rows, np.int8))
            for name, value in self.constants.items():
                if name in self.request.verbatim:
                    block.verbatim[name] = value.take(first)
                if name in self.request.columns:
                    is_text = value.type == pa.string()
                    repeated = (
                        pa.DictionaryArray.from_arrays(first, value)
                        if is_text
                        else value.take(first)
                    )
                    block.stored[name] = repeated
            yield block


def constant(value: str | None, field: Field) -> pa.Array:
    return pa.nulls(1, field.type) if value is None else text_array([value]).cast(field.type)
