"""Choosing how to sum a block's products, by its keys, and dividing the work among threads."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fastreg_kernels.cpu import cells, gram, keyed
from fastreg_kernels.cpu.selection import EVERY_KEY
from fastreg_kernels.cpu.simd import LANES
from fastreg_kernels.layout import row_start

from ... import machine
from ...columns import Array
from ..base import Backend, CellSums, Grams, WeightedColumns
from .tiles import NO_NUMBERS, patches_for, pitch_for, table_of, tile_rows, weights_of

Block = tuple[Array, Array, Array]
Share = tuple[int, int]

_NO_FLAGS = np.empty(0, np.uint8)
_PATCHES_FOR_A_THREAD, _PRODUCTS_FOR_A_THREAD = 256, 1 << 18
_CELLS_TO_SHARE, _WIDTH_TO_SHARE_RUNS = 1024, 32
_ROWS_TO_SURVEY = 1 << 9
# Small groups are often ill-conditioned, and float64 sums of just one would cost a second pass.
_ROWS_TO_ROUND = 128
_STRETCH_VALUES, _STRETCH_ROWS, _ROWS_FOR_A_KEY = 1 << 18, 1 << 10, 128


def add_grams(
    backend: Backend,
    rows: WeightedColumns,
    keys: Array | None,
    grams: Grams,
    tables: Sequence[CellSums] = (),
) -> None:
    block = (table_of(rows.columns), rows.status, weights_of(rows))
    if keys is None:
        _add_dense(block, grams, backend.threads)
    else:
        _add_keyed(block, _codes(keys), grams, backend.threads)
    for codes, pairs, sums in tables:
        used, pairs = _narrowed(pairs.tobytes(), pairs.dtype)
        _add_table((block[0][used], *block[1:]), CellSums(codes, pairs, sums), backend.threads)


def cell_sums(backend: Backend, rows: WeightedColumns, table: CellSums, /) -> None:
    _add_table((table_of(rows.columns), rows.status, weights_of(rows)), table, backend.threads)


def _codes(keys: Array) -> Array:
    return np.require(keys, np.int64, ["C", "A", "W"])


@lru_cache(maxsize=256)
def _narrowed(pairs: bytes, kind: Any) -> tuple[Array, Array]:
    """The columns that some pairs use, and the pairs as places among those."""
    used, places = np.unique([0, *np.frombuffer(pairs, kind)], return_inverse=True)
    return used, places[1:].reshape(-1, 2)


def _gram_arguments(
    block: Block, grams: Grams, patches: Array, is_exact: bool, rows: int
) -> tuple[Any, Any, Any, Any, Any, Any]:
    packing, packed, origin, squares = grams
    width = origin.shape[1]
    pitch = pitch_for(rows, tile_rows(width, packing.terms))
    state = (packed, origin, NO_NUMBERS if squares is None else squares, packing.terms)
    plan = (pitch, patches, np.empty((width, 2), np.int64))
    room = np.empty(gram.work_size(width, pitch, len(patches), is_exact))
    return block, state, plan, room, None if is_exact else True, is_exact or None


def _add_dense(block: Block, grams: Grams, threads: int) -> None:
    def run(patches: Array) -> None:
        is_exact = grams.float64_squares is None
        gram.add_gram(*_gram_arguments(block, grams, patches, is_exact, len(block[1])))

    patches = patches_for(len(block[0]), grams.packing.terms)
    if (shares := min(threads, len(patches) // _PATCHES_FOR_A_THREAD)) > 1:
        run(patches[:0])
        machine.in_parallel(run, np.array_split(patches, shares), shares)
    else:
        run(patches)


def _shares(threads: int, products: int, shift: int) -> list[Share]:
    count = max(1, min(threads, products // _PRODUCTS_FOR_A_THREAD, 64))
    return [(mask, shift) for mask in _masks(count)]


@lru_cache
def _masks(count: int) -> list[int]:
    owned = np.arange(64) % count == np.arange(count)[:, None]
    return (owned @ (1 << np.arange(64))).tolist()  # type: ignore[no-any-return]


def _copy_of(block: Block, rows: int) -> Block:
    weights = np.empty(rows) if len(block[2]) else block[2]
    return np.empty_like(block[0]), np.zeros(rows, np.uint8), weights


def _add_keyed(block: Block, keys: Array, grams: Grams, threads: int) -> None:
    """A run at a time, after sorting if need be; but row by row where keys have few rows."""
    packing, rows, width = grams.packing, len(keys), len(block[0])
    table = (packing.pairs[: row_start(width, packing.terms)], grams.origin, grams.packed)
    count, run = keyed.survey(keys, block[1]) if rows >= _ROWS_TO_SURVEY else (rows + 1, 1.0)
    stretch = min(max(count * _ROWS_FOR_A_KEY, _STRETCH_ROWS), _STRETCH_VALUES // width, rows)
    stretch = max(stretch, min(_STRETCH_ROWS * 4, rows)) if width > 64 else stretch
    least = 8 + 64 // width
    is_sorted = run >= min(_ROWS_FOR_A_KEY, stretch / count)
    each = run if is_sorted else rows / count
    if max(run, stretch / count) < 2 * least:
        return _add_by_rows(block, keys, table, threads)
    is_exact = grams.float64_squares is None or each < max(_ROWS_TO_ROUND, width + 8)
    patches = patches_for(width, packing.terms)

    def add(share: Share) -> None:
        done = np.ones(rows, np.uint8)
        given = (*_gram_arguments(block, grams, patches, is_exact, rows), keys, share, least, done)
        if is_sorted:
            left = keyed.add_sorted(*given)
        else:
            copy, values = _copy_of(block, stretch + LANES), np.empty(width * (stretch + LANES))
            order, ends = np.empty(2 * stretch, np.int64), np.empty(count + 2, np.int64)
            left = keyed.add_mixed(*given, copy, values, order, ends)
        if left:
            _add_share(block, keys, table, share, done)

    is_shared = count >= _CELLS_TO_SHARE or (width >= _WIDTH_TO_SHARE_RUNS and count > 1)
    is_shared &= len(grams.packed) > cells.FEW_CELLS
    shares = _shares(threads if is_shared else 1, rows * packing.length // 4, 0)
    machine.in_parallel(add, shares, threads)


def _add_table(block: Block, table: CellSums, threads: int) -> None:
    _add_by_rows(block, _codes(table.cells), (_codes(table.pairs), NO_NUMBERS, table.sums), threads)


def _add_by_rows(block: Block, codes: Array, table: Any, threads: int) -> None:
    pairs, _, sums = table
    is_large = len(pairs) >= 256  # Neighbouring small cells share cache lines, and so an owner.
    is_shared = len(sums) > (cells.FEW_CELLS if is_large else _CELLS_TO_SHARE)
    shares = _shares(threads if is_shared else 1, len(codes) * len(pairs), 0 if is_large else 4)
    machine.in_parallel(lambda share: _add_share(block, codes, table, share), shares, threads)


def _add_share(block: Block, codes: Array, table: Any, share: Share, done: Array = None) -> None:
    if done is None:
        done = _NO_FLAGS if share[0] == EVERY_KEY else block[1]
    width = len(block[0])
    pitch = pitch_for(len(codes), 256 if width <= 12 else 128 if width <= 64 else 32)
    floats, integers = cells.work_sizes(width, pitch, len(table[0]))
    rooms = (np.empty((width, 2), np.int64), np.empty(floats), np.zeros(integers, np.int64))
    cells.cell_sums(block, codes, table, share, done, _copy_of(block, pitch), *rooms)
