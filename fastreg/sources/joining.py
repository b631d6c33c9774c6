"""Many tiny files as one block, since each block has a fixed cost however few its rows."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import pyarrow as pa

from ..columns import Block, Run, Stored, to_arrow
from .base import Partition

_FEWEST_FILES_IN_A_BLOCK, MOST_FILES = 16, 64


def joined(
    files: Iterable[tuple[int | None, Iterable[Partition]]], block_rows: int
) -> Iterator[Partition]:
    """The partitions of files, each given with its rough count of rows, with tiny ones joined."""
    pending: list[Partition] = []
    total = 0
    for rows, parts in files:
        is_tiny = rows is not None and rows * _FEWEST_FILES_IN_A_BLOCK <= block_rows
        if pending and (not is_tiny or total >= block_rows or len(pending) >= MOST_FILES):
            yield _as_one(pending, block_rows)
            pending, total = [], 0
        if is_tiny:
            pending, total = [*pending, *parts], total + (rows or 0)
        else:
            yield from parts
    if pending:
        yield _as_one(pending, block_rows)


def _as_one(parts: Sequence[Partition], block_rows: int) -> Partition:
    return parts[0] if len(parts) == 1 else _Joined(parts, block_rows)


@dataclass(frozen=True)
class _Joined:
    parts: Sequence[Partition]
    block_rows: int
    is_small = False

    def blocks(self, threads: int) -> Iterator[Block]:
        pending: list[Block] = []
        rows = 0
        for block in (block for part in self.parts for block in part.blocks(1) if block.rows):
            if pending and not _follows(block, pending[-1]):
                yield from _concatenated(pending)
                pending, rows = [], 0
            pending.append(block)
            if (rows := rows + block.rows) >= self.block_rows:
                yield from _concatenated(pending)
                pending, rows = [], 0
        yield from _concatenated(pending)


def _follows(block: Block, last: Block) -> bool:
    """False if rows between them were skipped, since a block's positions have no break."""
    return last.start is None or block.start in (None, last.start + last.rows)


def _concatenated(blocks: list[Block]) -> list[Block]:
    if len(blocks) < 2:
        return blocks

    def columns(parts: list[dict[str, Stored]]) -> dict[str, Stored]:
        return {name: pa.concat_arrays([to_arrow(p[name]) for p in parts]) for name in parts[0]}

    layouts = {tuple([run[:2] for run in block.runs]) for block in blocks}
    is_alike = len(layouts) == 1  # A column with a null is in no run.
    try:
        stored = columns([block.stored if is_alike else block.all_stored() for block in blocks])
        copies = columns([block.verbatim for block in blocks])
    except pa.ArrowException:  # The files store a column in different types.
        return blocks
    runs = list(map(_end_to_end, *(block.runs for block in blocks))) if is_alike else []
    *starts, rows = accumulate((block.rows for block in blocks), initial=0)
    place = Places(starts, [block.place for block in blocks])
    return [Block(rows, stored, blocks[0].start, place, copies, {}, runs)]


def _end_to_end(*runs: Run) -> Run:
    by_column = zip(*(run.parts for run in runs), strict=True)
    return runs[0]._replace(parts=list(map(b"".join, by_column)))


@dataclass(frozen=True)
class Places:
    starts: list[int]
    places: list[Callable[[int], str]]

    def __call__(self, row: int) -> str:
        part = bisect_right(self.starts, row) - 1
        return self.places[part](row - self.starts[part])
