"""Codes for the distinct values of a column: levels, group keys and clusters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..backends import Backend, host
from ..columns import (
    Array,
    Column,
    Labels,
    Numbers,
    as_column,
    either,
    is_text,
    numbers_of,
    to_arrow,
)
from ..schema import domain_of
from ..values import as_given, convert, count_lost, in_one_type, key_type
from .numbering import ABSENT, NO_TEXT, Numbering, Text

_VALUES_TO_PUT_OFF = 1 << 12


def _is_long_and_ascending(values: pa.Array) -> bool:
    if len(values) < _VALUES_TO_PUT_OFF or values.type != pa.int64() or values.null_count:
        return False
    numbers = numbers_of(values).values
    return bool((numbers[1:] > numbers[:-1]).all())


class Encoder:
    """Numbers values from 0 as they first appear. Lookups that do not grow it are thread-safe."""

    def __init__(self, kind: pa.DataType, keep_null: bool = False) -> None:
        self.type, self.keep_null = key_type(kind), keep_null
        self._known = Numbering(is_text(self.type) or pa.types.is_decimal(self.type))
        self._last: tuple[pa.Array, Array, bool] | None = None

    @classmethod
    def of(cls, values: pa.Array) -> "Encoder":
        """The numbering in which each of these distinct values has its position as its code."""
        encoder = cls(values.type, keep_null=True)
        gap = values.is_null().index(True).as_py() if values.null_count else len(values)
        for part in (values[:gap], values[gap : gap + 1], values[gap + 1 :]):
            encoder.codes_of(part, grow=True)
        return encoder

    def __len__(self) -> int:
        return self._known.count

    @property
    def null(self) -> int:
        return self._known.null

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_last": None}

    def values(self) -> pa.Array:
        count, known = len(self), self._known
        missing = None if self.null == ABSENT else np.arange(count) == self.null
        if known.has_text:
            valid = None if missing is None else to_arrow(~missing).buffers()[1]
            offsets = known.text[0][: count + 1].copy()
            data = known.text[1][: offsets[-1]]
            if is_text(self.type):
                buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(data)]
                return pa.Array.from_buffers(self.type, count, buffers)
            if missing is not None:  # A null among decimals takes up room.
                data = np.insert(data, [offsets[self.null]] * self.type.byte_width, 0)
            return pa.Array.from_buffers(self.type, count, [valid, pa.py_buffer(data)])
        tags = known.tags[:count]
        if pa.types.is_floating(self.type):
            return to_arrow(tags.view(np.float64).astype(f"f{self.type.byte_width}"), missing)
        if self.type == pa.bool_():
            return to_arrow(tags != 0, missing)
        return to_arrow(tags.astype(f"i{self.type.byte_width}", copy=False), missing).view(
            self.type
        )

    def codes_of(self, values: pa.Array, grow: bool = False) -> Array:
        """Codes on the host for Arrow values of any type."""
        converted = self._converted(values, grow)
        if grow and not len(self) and _is_long_and_ascending(converted):
            self._known = Numbering(False, numbers_of(converted).values.copy())
            return np.arange(len(self))
        codes = self._encode_on_host(_hashable(converted), None, grow, 1)
        if count_lost(values, converted):
            gaps = values.is_null(nan_is_null=True)
            codes[numbers_of(converted.is_null()).values > numbers_of(gaps).values] = ABSENT
        return codes

    def _converted(self, values: pa.Array, grow: bool) -> pa.Array:
        """In this numbering's type. One that grows takes a wider type sooner than lose a value."""
        converted = convert(values, self.type)
        if grow and (
            count_lost(values, converted) or domain_of(values.type) != domain_of(self.type)
        ):
            known, converted = in_one_type([self.values(), values])
            if known.type != self.type:
                vars(self).update(vars(Encoder.of(known)), keep_null=self.keep_null)
        return converted

    def encode(
        self,
        column: Column,
        stored: pa.DataType,
        wanted: Array | None,
        backend: Backend,
        grow: bool,
    ) -> Array:
        """A code for each row that is `wanted`, on the backend; ABSENT for a value not known.

        `stored` is the type that numbers stand for. The codes of other rows mean nothing.
        """
        if isinstance(column, Labels) and column.codes is not None:
            codes = self._through_dictionary(column, wanted, backend, grow)
        elif isinstance(column, Labels):
            codes = self._plain_text(column, wanted, backend, grow)
        elif key_type(stored) == self.type and isinstance(column.values, np.ndarray):
            return self._encode_on_host(column, wanted, grow, backend.threads)
        else:
            column = _as_dictionary(column, stored, backend)
            codes = self._through_dictionary(column, wanted, backend, grow)
        return self._with_nulls(codes, column.missing, wanted, backend.xp, grow)

    def _plain_text(
        self, column: Labels, wanted: Array | None, backend: Backend, grow: bool
    ) -> Array:
        values = self._converted(column.dictionary, grow)
        plain, chosen = _hashable(values), None if wanted is None else backend.to_host(wanted)
        if plain.missing is not None:  # The caller deals with true nulls.
            chosen = ~plain.missing if chosen is None else chosen & ~plain.missing
            plain.missing = None
        return backend.to_device(self._encode_on_host(plain, chosen, grow, backend.threads))

    def _through_dictionary(
        self, column: Labels, wanted: Array | None, backend: Backend, grow: bool
    ) -> Array:
        last, dictionary = self._last, column.dictionary
        if not self._known.was_searched and len(self) and dictionary.equals(self.values()):
            return column.codes.astype(np.int64, copy=False)  # type: ignore[union-attr]
        if last and last[2] == grow and last[0].equals(dictionary):
            mapping = last[1]
        else:
            if grow and is_text(dictionary.type) and not is_text(self.type):
                self._converted(dictionary, grow)  # Or "007" would be found as 7.
            mapping = self.codes_of(dictionary) if len(self) else np.full(len(dictionary), ABSENT)
        if grow and (unknown := mapping == ABSENT).any():
            # A dictionary may hold far more values than its rows use.
            if (is_new := unknown & _entries_in_use(column, wanted, backend)).all():
                mapping = self.codes_of(dictionary, grow=True)
            elif len(new := np.flatnonzero(is_new)):
                mapping = mapping.copy()
                mapping[new] = self.codes_of(dictionary.take(to_arrow(new)), grow=True)
        self._last = (dictionary, mapping, grow)
        if _is_identity(mapping):
            return column.codes.astype(np.int64, copy=False)  # type: ignore[union-attr]
        return backend.to_device(mapping).take(column.codes)

    def _with_nulls(
        self, codes: Array, missing: Array | None, wanted: Array | None, xp: Any, grow: bool
    ) -> Array:
        if missing is None:
            return codes
        is_new = grow and self.keep_null and self.null == ABSENT
        if is_new and bool((missing if wanted is None else missing & wanted).any()):
            self._known.add_null()
        return xp.where(missing, self.null, codes)

    def _encode_on_host(
        self, column: Column, wanted: Array | None, grow: bool, threads: int
    ) -> Array:
        tags, text, missing = _tagged(column)
        if not len(tags):
            return tags
        chosen = (
            np.ones(len(tags), bool) if wanted is None else np.require(wanted, bool, ["C", "W"])
        )
        chosen = chosen if missing is None else chosen & ~missing
        codes = self._known.codes(tags, text, chosen, grow, threads)
        return self._with_nulls(codes, missing, wanted, np, grow)


def _entries_in_use(column: Labels, wanted: Array | None, backend: Backend) -> Array:
    """On the host. Other rows mark a spare entry, since leaving them out would take longer."""
    count, codes = len(column.dictionary), column.codes
    if (unwanted := either(column.missing, None if wanted is None else ~wanted)) is not None:
        codes = backend.xp.where(unwanted, np.int64(count), codes)
    seen = backend.xp.zeros(count + 1, bool)
    seen[codes] = True
    return backend.to_host(seen)[:count]


def _is_identity(mapping: Array) -> bool:
    has_ends = len(mapping) > 0 and mapping[0] == 0 and mapping[-1] == len(mapping) - 1
    return bool(has_ends and (mapping[1:] > mapping[:-1]).all())


def _hashable(values: pa.Array) -> Column:
    """Decimals are told apart by their bytes, as text is."""
    if pa.types.is_decimal(values.type):
        values = values.view(pa.binary(values.type.byte_width)).cast(pa.large_binary())
    return as_column(values)


def _tagged(column: Column) -> tuple[Array, Text, Array | None]:
    """Tags (for text, room for them), the offsets and bytes of text, and the missing rows."""
    if isinstance(column, Labels):
        text = column.dictionary
        _, offset_buffer, data = text.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64, len(text) + 1, 8 * text.offset)
        spanned = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]].copy()
        return np.empty(len(text), np.int64), (offsets - offsets[0], spanned), column.missing
    if column.values.dtype.kind != "f":
        return np.ascontiguousarray(column.values, np.int64), NO_TEXT, column.missing
    values = column.values.astype(np.float64) + 0.0  # -0.0 and 0.0 are one value.
    gaps = np.isnan(values)
    return values.view(np.int64), NO_TEXT, either(column.missing, gaps if gaps.any() else None)


def _as_dictionary(column: Numbers, stored: pa.DataType, backend: Backend) -> Labels:
    """Numbers as codes into a list that holds their values, so that only it need reach the host."""
    xp, values, missing = backend.xp, column.values, column.missing
    if values.dtype.kind == "f":
        missing = either(missing, xp.isnan(values))
        values = xp.where(missing, 0, values)
    distinct, codes = backend.distinct(values) or np.unique(values, return_inverse=True)
    dictionary = to_arrow(distinct)
    if pa.types.is_temporal(stored) and values.dtype.kind != "f":
        dictionary = dictionary.view(key_type(stored))
    return Labels(codes, dictionary, missing)


def numbered(table: pa.Table) -> Array:
    """A code for each row, from 0 as its combination of values first appears."""
    return KeyEncoder(table.column_names, table.schema.types).codes_of(table, grow=True)


class KeyEncoder:
    """Numbers the distinct combinations of values in some columns. Null is a value."""

    def __init__(self, names: Sequence[str], kinds: Sequence[pa.DataType]) -> None:
        self.names = list(names)
        self._columns = [Encoder(kind, keep_null=True) for kind in kinds]
        # Each numbers the pairs of a code for the columns so far and one for the next column.
        self._pairs = [Encoder(pa.int64()) for _ in kinds[1:]]

    @classmethod
    def of(cls, table: pa.Table) -> "KeyEncoder":
        """The keys in which each of these distinct rows has its position as its code."""
        keys = cls(table.column_names, table.schema.types)
        if table.num_columns == 1:
            keys._columns = [Encoder.of(table.column(0).combine_chunks())]
        else:
            keys.codes_of(table, grow=True)
        return keys

    def __len__(self) -> int:
        return len((self._pairs or self._columns)[-1])

    @property
    def prefixes(self) -> int:
        """The count of distinct combinations without the last column."""
        return len([self._columns[0], *self._pairs][-2]) if self._pairs else 1

    def encode(
        self,
        columns: Sequence[tuple[Column, pa.DataType]],
        wanted: Array | None,
        backend: Backend,
        grow: bool,
    ) -> Array:
        codes = [
            encoder.encode(*column, wanted, backend, grow)
            for encoder, column in zip(self._columns, columns, strict=True)
        ]
        return self._combine(codes, wanted, backend, grow)

    def codes_of(self, table: pa.Table, grow: bool = False) -> Array:
        codes = [
            encoder.codes_of(values.combine_chunks(), grow)
            for encoder, values in zip(self._columns, table.columns, strict=True)
        ]
        return self._combine(codes, None, host(), grow)

    def code_of(self, key: Sequence[object]) -> int:
        """The code of the key that a user typed, or ABSENT."""
        if len(key) != len(self.names):
            return ABSENT
        try:
            table = pa.table([as_given(value) for value in key], self.names)
        except (TypeError, ValueError, OverflowError, pa.ArrowException):
            return ABSENT
        return int(self.codes_of(table)[0])

    def _combine(
        self, codes: list[Array], wanted: Array | None, backend: Backend, grow: bool
    ) -> Array:
        combined = codes[0]
        for pairs, following in zip(self._pairs, codes[1:], strict=True):
            # An ABSENT half makes the whole negative, and no known pair is.
            packed = Numbers((combined << 32) | following)
            combined = pairs.encode(packed, pa.int64(), wanted, backend, grow)
        return combined

    def values(self) -> pa.Table:
        if not self._pairs:
            return pa.Table.from_arrays([self._columns[0].values()], self.names)
        codes, columns = np.arange(len(self)), []
        for pairs, encoder in zip(self._pairs[::-1], self._columns[:0:-1], strict=True):
            packed = numbers_of(pairs.values()).values[codes].astype(np.int64)
            columns.append(encoder.values().take(to_arrow(packed & 0xFFFFFFFF)))
            codes = packed >> 32
        columns.append(self._columns[0].values().take(to_arrow(codes)))
        return pa.Table.from_arrays(columns[::-1], self.names)
