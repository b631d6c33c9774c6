"""Columns that are written in folder names, as in `year=2024/part-0.parquet`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ...columns import Block, text_array, to_arrow
from ...errors import DataError
from ...schema import Field, field_of
from ...spelled import spelled, values_name
from ...values import first_cast
from ..base import Partition, Uses
from ..scan import CsvOptions
from ..skipping import Extent
from ..storage import File

_NULL = "__HIVE_DEFAULT_PARTITION__"
_GAPS = ("null", "none", "na", "<na>", "nan", "nat")
_WHOLE = re.compile(r"-?[0-9]+")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|-?(inf|Infinity)")
# As writers spell a number. Any other spelling, such as 007 or 1.10, may be a code.
_PLAIN = re.compile(r"-?(0|[1-9][0-9]*)(\.0|\.[0-9]*[1-9])?(e[-+][0-9]+)?")
_INTEGERS = (pa.int64(), pa.uint64(), pa.decimal128(38, 0))
_TIMES = (pa.date32(), *(pa.timestamp(u, zone) for zone in (None, "UTC") for u in ("us", "ns")))


def folder_values(file: File) -> dict[str, str]:
    if "=" not in file.name:
        return {}
    folders = [part.partition("=") for part in file.name.replace("\\", "/").split("/")[:-1]]
    return {_unquoted(key): _unquoted(value) for key, sign, value in folders if key and sign}


def _unquoted(text: str) -> str:
    """Bytes that are not UTF-8 are spelled out, so that they stay distinct."""
    if text.isascii() and "%" not in text:
        return text
    raw = unquote(text, errors="surrogateescape").encode(errors="surrogateescape")
    return raw.decode(errors="backslashreplace")


class _Values:
    """An array, with the text in the folders that each of its entries stands for."""

    def __init__(self, texts: Sequence[str], array: pa.Array) -> None:
        self._positions, self.array = {text: i for i, text in enumerate(texts)}, array

    def of(self, text: str) -> pa.Array:
        position = self._positions.get(text)
        return pa.nulls(1, self.array.type) if position is None else self.array.slice(position, 1)

    def of_each(self, texts: Sequence[str]) -> pa.Array:
        positions = np.array([self._positions.get(text, -1) for text in texts], np.int64)
        return self.array.take(to_arrow(positions, positions < 0))


class FolderColumn:
    """One value for each file. A label, or a copy, keeps a spelling that a number would lose."""

    def __init__(self, name: str, values: Sequence[str], options: CsvOptions, uses: Uses) -> None:
        distinct, wanted = set(values), options.types.get(name)
        present = sorted(distinct - {_NULL, ""})
        # Some writers mark a gap with NULL, but none that does also uses Hive's mark.
        labels = [v for v in present if v != "NULL" or wanted == "text" or _NULL in distinct]
        # A condition such as k != 'other' shows that the column is not all numbers.
        quoted = {word for word in uses.words_for(name) if _infer([word]) is None}
        words = [value for value in present if value.lower() not in _GAPS and value not in quoted]
        typed = None
        if wanted != "text":
            typed = _as_told(name, words, wanted, options) if wanted else _infer(words)
        texts = _Values(labels, text_array(labels))
        valued = texts if typed is None else _Values(words, typed)
        is_text = name in uses.text or quoted or (not wanted and any(map(_is_code, words)))
        self._copies = texts if is_text else valued
        is_label = uses.tells_apart(name)
        self._name, self._forms = name, {name: self._copies if is_label else valued}
        field = field_of(self._forms[name].array.type)
        if name in uses.mixed and self._copies is not valued:
            self._forms[values_name(name)], field = valued, spelled(field_of(valued.array.type))
        # A folder that every file is in says nothing about the rows.
        self.field: Field = field if len(distinct) > 1 else replace(field, role="path")

    def constants(self, value: str, verbatim: bool) -> dict[str, pa.Array]:
        """What a block holds for a file, as arrays of one value."""
        forms = {self._name: self._copies} if verbatim else self._forms
        return {name: form.of(value) for name, form in forms.items()}

    def extent(self, values: Sequence[str]) -> Extent:
        """For parts that lie in these folders."""
        forms = {name: form.of_each(values) for name, form in self._forms.items()}
        return Extent(np.ones(len(values), bool), forms)


def _is_code(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text) and not _PLAIN.fullmatch(text))


def _infer(words: Sequence[str]) -> pa.Array | None:
    """None for text, and for spellings that would become one value."""
    if not words:
        return None
    if all(map(_WHOLE.fullmatch, words)):
        values = first_cast(words, _INTEGERS)
    elif all(map(_NUMBER.fullmatch, words)):
        values = first_cast(words, [pa.float64()])
    else:
        return first_cast(words, (*_TIMES, pa.bool_()))
    if values is None or not any(_is_code(word) or len(word) > 15 for word in words):
        return values  # One writer's 1 is another's 1.0.
    return values if len(set(values.to_pylist())) == len(words) else None


def _as_told(name: str, words: Sequence[str], wanted: str, options: CsvOptions) -> pa.Array:
    def converted(texts: Sequence[str]) -> pa.Array | None:
        with suppress(ValueError):
            if wanted == "date" and options.date_format:
                texts = [_iso(text, options.date_format, options.first_year) for text in texts]
            if wanted == "percent":
                texts = [text.replace("%", "e-2") for text in texts]
            kinds = {"integer": _INTEGERS, "date": _TIMES, "boolean": [pa.bool_()]}
            return first_cast(texts, kinds.get(wanted, [pa.float64()]))
        return None

    if (values := converted(words)) is None:
        blamed = next((word for word in words if converted([word]) is None), words[-1])
        advice = " Pass date_format=, and first_year= for two digits." if wanted == "date" else ""
        raise DataError(f"The folder {name}={blamed} cannot be read as {wanted!r}.{advice}")
    return values


def _iso(text: str, form: str, first_year: int | None) -> str:
    from ..csv.dates import ticks

    if (microseconds := ticks(text, [form], pa.timestamp("us"), first_year)) is None:
        raise ValueError(text)
    return str(np.datetime64(microseconds, "us")).removesuffix("T00:00:00.000000")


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
