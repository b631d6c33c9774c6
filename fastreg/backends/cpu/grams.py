"""Choosing how to sum a block's products, by its keys, and dividing the work among threads.

No choice depends on the count of threads, so neither do the bits of the sums.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fastreg_kernels.cpu import cells, gram, keyed
from fastreg_kernels.cpu.simd import LANES
from fastreg_kernels.layout import row_start

from ... import machine, tuning
from ...columns import Array
from ..base import Backend, CellSums, Grams, WeightedColumns
from .tiles import NO_NUMBERS, as_codes, patches_for, pitch_for, table_of, tile_rows, weights_of

Block = tuple[Array, Array, Array]
Table = tuple[Array, Array, Array, Array]
Share = tuple[int, int]

_PATCHES_FOR_A_THREAD, _WIDTH_TO_SHARE_RUNS, _ROWS_TO_TAKE = 256, 32, 1024


def add_grams(
    backend: Backend,
    rows: WeightedColumns,
    keys: Array | None,
    grams: Grams,
    tables: Sequence[CellSums] = (),
) -> None:
    block = (table_of(rows.columns), rows.status, weights_of(rows))
    others = [_narrowed(block, table) for table in tables] if tables else []
    if keys is None:
        _add_dense(block, grams, others, backend.threads)
    else:
        _add_keyed(block, as_codes(keys), grams, backend.threads)
    for own, table in others:
        _add_by_rows(own, table, backend.threads)


def cell_sums(backend: Backend, rows: WeightedColumns, table: CellSums, /) -> None:
    block = (table_of(rows.columns), rows.status, weights_of(rows))
    own = (as_codes(table.cells), as_codes(table.pairs), NO_NUMBERS, table.sums)
    _add_by_rows(block, own, backend.threads)


def _narrowed(block: Block, table: CellSums) -> tuple[Block, Table]:
    """Without the columns that the table does not use."""
    used, pairs = _used_columns(np.asarray(table.pairs, np.int64).tobytes())
    return (block[0][used], *block[1:]), (as_codes(table.cells), pairs, NO_NUMBERS, table.sums)


@lru_cache(maxsize=256)
def _used_columns(pairs: bytes) -> tuple[Array, Array]:
    used, places = np.unique(np.append(0, np.frombuffer(pairs, np.int64)), return_inverse=True)
    return used, places[1:].reshape(-1, 2)


def _gram_arguments(
    block: Block, grams: Grams, patches: Array, is_exact: bool
) -> tuple[Any, Any, Any, Any, Any, Any]:
    packing, packed, origin, squares = grams
    width = origin.shape[1]
    pitch = pitch_for(block[1].size, tile_rows(width, packing.terms))
    state = (packed, origin, NO_NUMBERS if squares is None else squares, packing.terms)
    plan = (pitch, patches, np.empty((width, 2), np.int64))
    room = np.empty(gram.work_size(width, pitch, len(patches), is_exact))
    return block, state, plan, room, None if is_exact else True, is_exact or None


def _add_dense(block: Block, grams: Grams, tables: list[tuple[Block, Table]], threads: int) -> None:
    """It may take one of the `tables` off the list, and add to that too."""

    def run(patches: Array, table: Table | None = None) -> None:
        given = _gram_arguments(block, grams, patches, grams.float64_squares is None)
        gram.add_gram(*given, table, table and _room_for(block, table))

    patches = patches_for(len(block[0]), grams.packing.terms)
    if (shares := len(patches) // _PATCHES_FOR_A_THREAD) > 1 and threads > 1:
        run(patches[:0])
        machine.in_parallel(run, np.array_split(patches, min(shares, threads)), threads)
        return
    # Small blocks stay in the cache as it is, and are spared compiling another kernel.
    if shares <= 1 and len(block[1]) >= tuning.ROWS_TO_SURVEY:
        for i, (own, table) in enumerate(tables):
            if len(own[0]) == len(block[0]) and len(table[3]) <= tuning.CELLS_TO_SHARE:
                return run(patches, tables.pop(i)[1])
    run(patches)


def _shares(threads: int, products: int, shift: int) -> list[Share]:
    count = max(1, min(threads, products // tuning.PRODUCTS_FOR_A_THREAD, 64))
    return [(mask, shift) for mask in _masks(count)]


@lru_cache
def _masks(count: int) -> list[int]:
    owned = np.arange(64) % count == np.arange(count)[:, None]
    return [int(mask) for mask in owned @ (1 << np.arange(64))]


def _room_to_copy(block: Block, rows: int) -> tuple[Block, Array]:
    table, _, weights = block
    copy = np.empty_like(table), np.zeros(rows, np.uint8), np.empty(rows if len(weights) else 0)
    return copy, np.empty(len(table) * rows)


def _add_keyed(block: Block, keys: Array, grams: Grams, threads: int) -> None:
    """A run at a time, after sorting if need be; but row by row where keys have few rows."""
    packing, rows, width = grams.packing, len(keys), len(block[0])
    table = (keys, packing.pairs[: row_start(width, packing.terms)], grams.origin, grams.packed)
    if rows < tuning.ROWS_TO_SURVEY:
        return _add_by_rows(block, table, threads)
    (count, run), shortest = keyed.survey(keys, block[1]), tuning.shortest_run(width)
    stretch = -(-rows // max(1, round(rows / tuning.stretch_rows(width, count))))
    if max(run, stretch / count) < 2 * shortest:
        return _add_by_rows(block, table, threads)
    is_sorted = run >= min(stretch / count, 8 * shortest)
    is_large = (run if is_sorted else rows / count) >= tuning.rows_to_round(width)
    is_exact = grams.float64_squares is None or not is_large
    patches, status = patches_for(width, packing.terms), block[1].copy()

    def add(share: Share) -> None:
        done = np.ones(rows, np.uint8)
        given = (*_gram_arguments(block, grams, patches, is_exact), keys, share, shortest, done)
        if is_sorted:
            left = keyed.add_sorted(*given, status)
        else:
            order, ends = np.empty(2 * stretch, np.int64), np.empty(count + 2, np.int64)
            left = keyed.add_mixed(*given, *_room_to_copy(block, stretch + LANES), order, ends)
        if left:
            _add_share(block, table, share, done)

    is_shared = count > tuning.CELLS_TO_SHARE or (width >= _WIDTH_TO_SHARE_RUNS and count > 1)
    shares = _shares(threads if is_shared else 1, rows * packing.length // 4, 0)
    machine.in_parallel(add, shares, threads)


def _add_by_rows(block: Block, table: Table, threads: int) -> None:
    codes, pairs, _, sums = table
    is_large = len(pairs) >= 256  # Neighbouring small cells share cache lines, and so an owner.
    is_shared = len(sums) > max(cells.FEW_CELLS, 0 if is_large else tuning.CELLS_TO_SHARE)
    shares = _shares(threads if is_shared else 1, len(codes) * len(pairs), 0 if is_large else 4)
    if len(shares) > 1:
        machine.in_parallel(lambda one: _add_share(block, table, one, block[1]), shares, threads)
    else:
        cells.add_all(block, table, _room_for(block, table), np.empty((len(block[0]), 2), np.int64))


def _room_for(block: Block, table: Table) -> tuple[int, Array, Array]:
    width = len(block[0])
    pitch = pitch_for(len(block[1]), 256 if width <= 12 else 96 if width <= 64 else 32)
    floats, integers = cells.work_sizes(width, pitch, len(table[1]), len(table[3]))
    return pitch, np.zeros(floats), np.zeros(integers, np.int64)


def _add_share(block: Block, table: Table, share: Share, done: Array) -> None:
    pitch = pitch_for(len(done), _ROWS_TO_TAKE)
    order, own = np.zeros((2, pitch), np.int64)
    copy, values = _room_to_copy(block, pitch)
    cells.add_share(block, table, _room_for(block, table), share, done, copy, values, order, own)
