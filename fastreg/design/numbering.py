"""The distinct tags of a column in order of first appearance, and the table that finds them."""

import threading
from typing import Any, NamedTuple

import numpy as np

from .. import machine
from ..columns import Array

ABSENT = -1
Text = tuple[Array, Array]
"""Offsets and bytes."""
NO_TEXT = (np.empty(0, np.int64), np.empty(0, np.uint8))
_ROWS_FOR_A_THREAD = 1 << 15
# A range this sparse takes no more memory than the hash table, and a short one is always in cache.
_PLACES_FOR_A_TAG, _SHORT_RANGE = 8, 1 << 10
_indexing = threading.Lock()


class _Range(NamedTuple):
    """For integers that lie close together, as ids and years do: each code plus one, in place."""

    low: int
    codes: Array


def _enlarged(array: Array, size: int) -> Array:
    larger = np.zeros(size, array.dtype)
    larger[: len(array)] = array
    return larger


class Numbering:
    """Lookups that do not grow it are thread-safe."""

    def __init__(self, has_text: bool, tags: Array | None = None) -> None:
        self.has_text, self.null = has_text, ABSENT
        self.count = 0 if tags is None else len(tags)
        self.tags = np.zeros(32, np.int64) if tags is None else tags
        self.text = (np.zeros(33, np.int64), np.zeros(0, np.uint8)) if has_text else NO_TEXT
        self._table: _Range | Array | None = None
        """Made when it is first searched."""

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_table": None}

    @property
    def was_searched(self) -> bool:
        return self._table is not None

    def add_null(self) -> None:
        self._make_room()
        if self.has_text:
            self.text[0][self.count + 1] = self.text[0][self.count]
        self.null, self.count = self.count, self.count + 1

    def codes(self, tags: Array, text: Text, chosen: Array, grow: bool, threads: int) -> Array:
        """ABSENT for rows that are not chosen. The tags of text are filled in here."""
        codes = np.empty(len(tags), np.int64) if chosen.all() else np.full(len(tags), ABSENT)
        if self._table is None:
            with _indexing:
                if self._table is None:
                    self._index()
        shares, done = min(threads, len(tags) // _ROWS_FOR_A_THREAD), 0
        if shares > 1 and not isinstance(self._table, _Range):
            # Looking up can be shared. Adding cannot, but is soon rare.
            edges = np.linspace(0, len(tags), shares + 1).astype(int)
            parts = [slice(*edges[i : i + 2]) for i in range(shares)]
            machine.in_parallel(lambda p: self._run(tags, text, chosen, codes, p, 0), parts, shares)
            chosen = chosen & (codes == ABSENT)
            done = 0 if grow and chosen.any() else len(tags)
        while done < len(tags):
            if grow:
                self._make_room(len(text[1]))
            room = len(self.tags) if grow else 0
            done += self._run(tags, text, chosen, codes, slice(done, len(tags)), room)
            if done < len(tags) and self.count < room:  # It met a tag outside the range.
                self._index(int(tags[done]))
        return codes

    def _run(
        self, tags: Array, text: Text, chosen: Array, codes: Array, part: slice, room: int
    ) -> int:
        from fastreg_kernels.cpu import hashing

        piece = (text[0][part.start : part.stop + 1], text[1])
        if len(text[0]):
            hashing.tag_text(*piece, tags[part])
        (fixed := tags[part]).flags.writeable = False  # Or numba would compile it for both kinds.
        rest = (self.count, room, codes[part])
        if isinstance(table := self._table, _Range):
            done, count = hashing.number_in_range(fixed, chosen[part], *table, self.tags, *rest)
        else:
            known = (table, self.tags, self.text)
            done, count = hashing.number(fixed, piece, chosen[part], *known, *rest)
        if room:
            self.count = count
        return done

    def _make_room(self, text_bytes: int = 0) -> None:
        """For one more tag, and for any text among so many bytes."""
        offsets, data = self.text
        if self.has_text and offsets[self.count] + text_bytes > len(data):
            data = _enlarged(data[: offsets[self.count]], 2 * len(data) + text_bytes)
        if self.count == len(self.tags):
            size = (8 if self.count < 1 << 12 else 2) * self.count
            self.tags = _enlarged(self.tags, size)
            offsets = _enlarged(offsets, size + 1) if self.has_text else offsets
            if isinstance(self._table, np.ndarray):
                self._index()
        self.text = (offsets, data)

    def _index(self, *coming: int) -> None:
        """Make a table with room for `tags` to fill, and a place for any that is `coming`."""
        from fastreg_kernels.cpu import hashing

        known, codes = self.tags[: self.count], np.arange(1, self.count + 1)
        if self.null != ABSENT:
            known, codes = np.delete(known, self.null), np.delete(codes, self.null)
        if not self.has_text:
            ends = (*coming, int(known.min()), int(known.max())) if len(known) else coming
            span = max(ends, default=0) - (low := min(ends, default=0)) + 1
            if span <= min(_PLACES_FOR_A_TAG * self.count + _SHORT_RANGE, 1 << 30):
                margin = max(span, _SHORT_RANGE) // 2
                table = _Range(max(low - margin, -(1 << 63)), np.zeros(span + 2 * margin, np.int32))
                table.codes[known - table.low] = codes
                self._table = table
                return
        old = (
            self._table if isinstance(self._table, np.ndarray) else np.column_stack([known, codes])
        )
        slots = np.zeros((2 << (len(self.tags) - 1).bit_length(), 2), np.int64)
        hashing.rehash(old, slots)
        self._table = slots
