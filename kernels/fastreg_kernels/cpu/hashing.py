"""Numbering distinct values in order of first appearance, mostly by an open-addressed hash table.

`slots` has a power-of-two count of rows, each a tag and the value's code plus one (0 when free).
An integer is its own tag. So is text of up to seven bytes; longer text is tagged by a hash and
confirmed against the stored bytes.
"""

from typing import Any

import numpy as np

from .jit import inline, kernel
from .simd import address_of, item, prefetch, set_item
from .stored import read_word

Array = Any
ABSENT = -1
_AHEAD, _SLOTS_IN_CACHE = 16, 2048
_ODD = -0x61C8864680B583EB  # 2^64 divided by the golden ratio.


@inline
def _home(tag: int, slots: Array) -> int:
    """From the product's top bits, which spread a range of integers with hardly a collision."""
    mixed = ((tag ^ (tag >> 32)) * _ODD >> 33) & 0x7FFFFFFF
    return (mixed * len(slots)) >> 31


@kernel
def tag_text(offsets: Array, data: Array, tags: Array) -> None:
    """Short text is tagged by its length and bytes, and longer text by a negative hash."""
    for i in range(len(tags)):
        first, last = offsets[i], offsets[i + 1]
        tag = np.int64(last - first)
        if tag < 8:
            for at in range(first, last):
                tag = tag << 8 | data[np.uint64(at)]
        else:
            while first < last:  # The last word may overlap the one before it.
                tag = (tag ^ (tag >> 29) ^ read_word(address_of(data, min(first, last - 8)))) * _ODD
                first += 8
            tag |= -(1 << 63)
        tags[i] = tag


@inline
def _same_text(text: tuple[Array, Array], i: int, known: tuple[Array, Array], code: int) -> bool:
    """For text of eight bytes or more."""
    first, other = item(text[0], i), item(known[0], code)
    left = item(text[0], i + 1) - first
    is_same = left == item(known[0], code + 1) - other
    while is_same and left > 0:
        at, left = max(left - 8, 0), left - 8
        word = read_word(address_of(text[1], first + at))
        is_same = word == read_word(address_of(known[1], other + at))
    return bool(is_same)


@kernel
def number(
    tags: Array,
    text: tuple[Array, Array],
    wanted: Array,
    slots: Array,
    known_tags: Array,
    known: tuple[Array, Array],
    count: int,
    room: int,
    codes: Array,
) -> tuple[int, int]:
    """Write the code of each tag whose `wanted` is true, giving new values the next codes.

    With `room` 0 a new value is ABSENT. Otherwise the work stops when `count` reaches `room`, so
    that the caller can grow the table. Returns the rows done and the new count.
    """
    is_text = len(text[0]) > 0
    for i in range(len(tags)):
        if len(slots) > _SLOTS_IN_CACHE and i + _AHEAD < len(tags):
            prefetch(address_of(slots, 2 * _home(item(tags, i + _AHEAD), slots)))
        if not wanted[i]:
            continue
        tag, slot = item(tags, i), _home(item(tags, i), slots)
        code = item(slots, 2 * slot + 1) - 1
        while code != ABSENT and not (
            item(slots, 2 * slot) == tag
            and (tag >= 0 or not is_text or _same_text(text, i, known, code))
        ):
            slot = (slot + 1) & (len(slots) - 1)
            code = item(slots, 2 * slot + 1) - 1
        if room and code == ABSENT:
            if count == room:
                return i, count
            if is_text:
                first, length = text[0][i], text[0][i + 1] - text[0][i]
                for k in range(length):
                    known[1][known[0][count] + k] = text[1][first + k]
                known[0][count + 1] = known[0][count] + length
            known_tags[count] = tag
            code, count = count, count + 1
            slots[slot, 0], slots[slot, 1] = tag, count
        set_item(codes, i, code)
    return len(tags), count


@kernel
def number_in_range(
    tags: Array,
    wanted: Array,
    low: int,
    table: Array,
    known_tags: Array,
    count: int,
    room: int,
    codes: Array,
) -> tuple[int, int]:
    """As `number`, with a place in `table` for each integer from `low` on.

    Given `room`, it also stops at one that has no place.
    """
    for i in range(len(tags)):
        if not wanted[i]:
            continue
        place = np.uint64(item(tags, i)) - np.uint64(low)
        is_inside = place < np.uint64(len(table))
        code = table[place] - 1 if is_inside else ABSENT
        if room and code == ABSENT:
            if count == room or not is_inside:
                return i, count
            known_tags[count] = item(tags, i)
            code, count = count, count + 1
            table[place] = count
        set_item(codes, i, code)
    return len(tags), count


@kernel
def rehash(old: Array, slots: Array) -> None:
    """Enter every occupied row of `old` in the empty, larger `slots`."""
    for i in range(len(old)):
        if old[i, 1]:
            slot = _home(old[i, 0], slots)
            while slots[slot, 1]:
                slot = (slot + 1) & (len(slots) - 1)
            slots[slot, 0], slots[slot, 1] = old[i, 0], old[i, 1]
