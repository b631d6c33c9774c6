"""Double-double sums of products of columns, kept apart by cell: a group, a level or a cluster."""

from typing import Any

from ..layout import FLOAT64
from .gram import weigh_exactly
from .jit import helper, inline, kernel
from .simd import LANES, address_of, load, prefetch, store
from .stored import read_transposed
from .tile import LINE, pack, remainders
from .twofold import add, multiply, two_sum

Array = Any


@helper
def _shift_by_cell(
    cells: Array, live: Array, origins: Array, tiles: Array, pitch: int, size: int
) -> None:
    """Move the `live` rows to the front, less their cell's origin: the first row that it saw."""
    width = origins.shape[1]
    for to in range(len(live)):
        r = live[to]
        cell = cells[r]
        if origins[cell, 0] == 0.0:
            for j in range(width):
                origins[cell, j] = tiles[j * pitch + r]
        tiles[to] = 1.0
        for j in range(1, width):
            at = j * pitch
            tiles[at + to], tiles[size + at + to] = tiles[at + r], tiles[size + at + r]
            tiles[2 * size + at + to] = -origins[cell, j]
    for j in range(1, width):
        for at in range(j * pitch, j * pitch + len(live), LANES):
            high, error = two_sum(load(tiles, at), load(tiles, 2 * size + at))
            high, error = two_sum(high, error + load(tiles, size + at))
            store(tiles, at, high)
            store(tiles, size + at, error)


@inline
def _product(tiles: Array, size: int, left: int, right: int) -> Any:
    return multiply(
        load(tiles, left), load(tiles, size + left), load(tiles, right), load(tiles, size + right)
    )


@helper
def _scatter(
    places: Array,
    pairs: Array,
    tiles: Array,
    weighted: int,
    pitch: int,
    size: int,
    scratch: Array,
    sums: Array,
) -> None:
    """Add each row's products at its place in `sums`, a vector of pairs at a time."""
    count, lows = len(pairs), LANES * LANES
    for first in range(0, len(places), LANES):
        rows = min(LANES, len(places) - first)
        for ahead in range(first + LANES, min(first + 2 * LANES, len(places))):
            for offset in range(0, 16 * count, LINE):
                prefetch(address_of(sums, places[ahead]) + offset)
        for pair in range(0, count, LANES):
            present = min(LANES, count - pair)
            for k in range(present):
                left, right = pairs[pair + k, 0] * pitch + first, pairs[pair + k, 1] * pitch + first
                high, low = _product(tiles, size, weighted + left, right)
                store(scratch, k * LANES, high)
                store(scratch, lows + k * LANES, low)
            if present == LANES:
                high_rows = read_transposed(FLOAT64, address_of(scratch, 0), 8 * LANES)
                low_rows = read_transposed(FLOAT64, address_of(scratch, lows), 8 * LANES)
                for r in range(LANES):
                    if r < rows:
                        at = places[first + r] + pair
                        high, low = add(
                            load(sums, at), load(sums, at + count), high_rows[r], low_rows[r]
                        )
                        store(sums, at, high)
                        store(sums, at + count, low)
                continue
            for k in range(present):
                for r in range(rows):
                    at, cell = places[first + r] + pair + k, k * LANES + r
                    sums[at], sums[at + count] = add(
                        sums[at], sums[at + count], scratch[cell], scratch[lows + cell]
                    )


@kernel
def cell_sums(
    table: Array,
    status: Array,
    weights: Array,
    cells: Array,
    pairs: Array,
    origins: Array,
    share: tuple[int, int],
    tiles: Array,
    pitch: int,
    zeros: Array,
    scratch: Array,
    indices: Array,
    sums: Array,
) -> None:
    """Add w_r z_ra z_rb to `sums[cell_r, :, k]` (flattened) for each pair k = (a, b).

    With `origins`, z is shifted by its cell's origin, and only the cells whose number hashes to
    this thread's `share` (its index, and the count of threads) are touched.
    """
    rows, width, step, size = len(status), len(table), pitch - LANES, len(tiles) // 4
    live, places, kept_weights = indices[0], indices[1], scratch[2 * LANES * LANES :]
    for start in range(0, rows, step):
        count = min(step, rows - start)
        pack(table, status, weights[:0], start, count, zeros, tiles[:size], pitch)
        remainders(table, start, count, tiles[:size], tiles[size : 2 * size], pitch)
        codes, chosen = cells[start : start + count], weights[start : start + count]
        if len(origins):
            kept = 0
            for r in range(count):
                owner = (((codes[r] >> 3) * 40503 & 65535) * share[1]) >> 16
                live[kept] = r
                kept += (tiles[r] != 0.0) & (owner == share[0])
            count = kept
            for to in range(count):
                places[to] = codes[live[to]] * 2 * len(pairs)
                prefetch(address_of(origins, codes[live[to]] * width))
                if len(weights):
                    kept_weights[to] = chosen[live[to]]
            chosen = kept_weights
            _shift_by_cell(codes, live[:count], origins, tiles, pitch, size)
        else:
            # A row not in use is all zeros, so it may be added anywhere.
            for r in range(count):
                places[r] = codes[r] * 2 * len(pairs) if tiles[r] != 0.0 else 0
        if len(weights):
            weigh_exactly(chosen, width, count, tiles, pitch, size)
        weighted = 2 * size if len(weights) else 0
        _scatter(places[:count], pairs, tiles, weighted, pitch, size, scratch, sums)
