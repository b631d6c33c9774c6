"""Double-double sums of products of columns, kept apart by cell: a group, a level or a cluster.

Neighbouring rows belong to different cells, so here vectors run along a row and not down a column.
A tile is turned into *rows*, each a whole number of vectors: high parts, and `size` on, low parts.
"""

from typing import Any

import numpy as np

from ..layout import FLOAT64
from .jit import helper, inline, kernel
from .simd import LANES, address_of, item, load, permute, permute_into, prefetch, splat, store
from .stored import read_transposed, read_vector
from .tile import LINE, fetch_ahead, find_streams, pack, padded, remainders
from .twofold import add, add_product, multiply, two_sum

Array = Any
# For each vector of pairs and each side of them: the columns, and then the offsets of the vectors
# of a row that hold those columns, ended by -1.
ROUTE = 2 * LANES + 1
ROWS_AHEAD = 16
# The next tile is fetched a little at a time, after so many rows.
_BURST = 16


@helper
def _plan_routes(pairs: Array, routes: Array) -> None:
    for side in range(2 * (len(pairs) // LANES)):
        route, end = routes[side * ROUTE :], LANES
        for lane in range(LANES):
            route[lane] = column = pairs[side // 2 * LANES + lane, side % 2]
            is_new = True
            for known in range(LANES, end):
                is_new &= route[known] != column & -LANES
            route[end] = column & -LANES
            end += is_new
        route[end] = -1


@inline
def _pick(rows: Array, at: int, size: int, routes: Array, route: int) -> Any:
    """The columns of a route, from the row that starts `at`."""
    offset, following = item(routes, route + LANES), route + LANES + 1
    high = permute(load(rows, at + offset), routes, route)
    low = permute(load(rows, size + at + offset), routes, route)
    while item(routes, following) >= 0:
        offset = item(routes, following)
        high = permute_into(high, load(rows, at + offset), routes, route, offset)
        low = permute_into(low, load(rows, size + at + offset), routes, route, offset)
        following += 1
    return high, low


@helper
def _turn(tile: Array, pitch: int, count: int, span: int, rows: Array) -> None:
    for j in range(0, span, LANES):
        for first in range(0, count, LANES):
            turned = read_transposed(FLOAT64, address_of(tile, j * pitch + first), 8 * pitch)
            for r in range(LANES):
                store(rows, (first + r) * span + j, turned[r])


@helper
def _shift(
    cells: Array, live: Array, origins: Array, span: int, is_split: bool, rows: Array, spare: Array
) -> None:
    """Take from each live row its cell's origin: the first row that the cell saw."""
    width, size = origins.shape[1], len(rows) // 4
    for position in range(len(live)):
        first, start = item(live, position) * span, item(cells, position) * width
        prefetch(address_of(origins, item(cells, position + ROWS_AHEAD) * width + width - 1))
        if item(origins, start) == 0.0:
            for j in range(width):
                origins[cells[position], j] = rows[first + j]
        address = address_of(origins, start)
        if start + span > origins.size:  # Whole vectors would pass the end of the array.
            for j in range(width):
                spare[j] = item(origins, start + j)
            address = address_of(spare, 0)
        keeps = load(spare, span)  # The constant stays 1.
        for j in range(0, span, LANES):
            origin = read_vector(FLOAT64, address + 8 * j)
            high, error = two_sum(load(rows, first + j), keeps - origin)
            if is_split:
                high, error = two_sum(high, error + load(rows, size + first + j))
            store(rows, first + j, high)
            store(rows, size + first + j, error)
            keeps = splat(0.0)


@helper
def _weigh(weights: Array, live: Array, span: int, size: int, rows: Array) -> None:
    """Write the weighted rows after the plain ones."""
    for r in live:
        weight = splat(weights[r])
        for at in range(r * span, (r + 1) * span, LANES):
            high, low = multiply(load(rows, at), load(rows, size + at), weight, splat(0.0))
            store(rows, 2 * size + at, high)
            store(rows, 3 * size + at, low)


@helper
def _scatter(
    cells: Array,
    live: Array,
    pairs: Array,
    routes: Array,
    rows: Array,
    weighted: int,
    span: int,
    sums: Array,
) -> None:
    """Add each live row's products to its cell's sums, a vector of pairs at a time."""
    count, size = len(pairs), len(rows) // 4
    for position in range(len(live)):
        right, at, route = item(live, position) * span, item(cells, position) * 2 * count, 0
        ahead = address_of(sums, item(cells, position + ROWS_AHEAD) * 2 * count)
        prefetch(ahead + 16 * count - 8)
        for _ in range(count // LANES):
            prefetch(ahead)
            prefetch(ahead + 8 * LANES)
            a, a_low = _pick(rows, weighted + right, size, routes, route)
            b, b_low = _pick(rows, right, size, routes, route + ROUTE)
            high, low = add_product(load(sums, at), load(sums, at + count), a, a_low, b, b_low)
            store(sums, at, high)
            store(sums, at + count, low)
            at, route, ahead = at + LANES, route + 2 * ROUTE, ahead + 16 * LANES
        for pair in range(count & -LANES, count):
            i, j = weighted + right + item(pairs, 2 * pair), right + item(pairs, 2 * pair + 1)
            part = multiply(
                item(rows, i), item(rows, size + i), item(rows, j), item(rows, size + j)
            )
            sums[at], sums[at + count] = add(sums[at], sums[at + count], *part)
            at += 1


@helper
def _choose_rows(cells: Array, tile: Array, share: tuple[int, int], live: Array, own: Array) -> int:
    """List the usable rows of this thread's share, and their cells. Returns their count."""
    kept = 0
    for r in range(len(cells)):
        owner = (((cells[r] >> 3) * 40503 & 65535) * share[1]) >> 16
        live[np.uint64(kept)], own[np.uint64(kept)] = r, cells[r]
        kept += (tile[r] != 0.0) & (owner == share[0])
    return kept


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
    rows: Array,
    scratch: Array,
    routes: Array,
    streams: Array,
    indices: Array,
    sums: Array,
) -> None:
    """Add w_r z_ra z_rb to `sums[cell_r, :, k]` (flattened) for each pair k = (a, b).

    With `origins`, z is shifted by its cell's origin. Only the cells whose number hashes to this
    thread's `share` (its index, and the count of threads) are touched.
    """
    span, step, size = padded(len(table)), pitch - LANES, len(rows) // 4
    tile, low, zeros, spare = tiles[: span * pitch], tiles[span * pitch :], scratch[0], scratch[1]
    own, weighted, was_split = indices[1], 2 * size if len(weights) else 0, False
    spare[span] = 1.0
    _plan_routes(pairs, routes)
    found, row_bytes = find_streams(table, streams)
    for start in range(0, len(status), step):
        count = min(step, len(status) - start)
        pack(table, status, weights[:0], start, count, zeros, tile, pitch)
        live = indices[
            0, : _choose_rows(cells[start : start + count], tile, share, indices[0], own)
        ]
        _turn(tile, pitch, count, span, rows)
        is_split = remainders(table, start, count, tile, low, pitch)
        if is_split or was_split:
            _turn(low, pitch, step, span, rows[size:])
        was_split |= is_split
        if len(origins):
            _shift(own, live, origins, span, is_split, rows, spare)
        if len(weights):
            _weigh(weights[start:], live, span, size, rows)
        cursor, quota = (0, 0), row_bytes * _BURST * share[1] // LINE + 1
        for first in range(0, len(live), _BURST):
            cursor = fetch_ahead(streams[:found], start + step, step, cursor, quota)
            some = live[first : first + _BURST]
            _scatter(own[first:], some, pairs, routes, rows, weighted, span, sums)
