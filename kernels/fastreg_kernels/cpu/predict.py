"""Linear predictors, and the sums that judge predictions."""

from typing import Any

from .jit import inline, kernel
from .simd import (
    LANES,
    LINE,
    Vector,
    address_of,
    fma,
    gather,
    item,
    lane_sum,
    load,
    magnitude,
    prefetch,
    set_item,
    splat,
    store,
    take_room,
)
from .tile import fetch_ahead, fill, find_streams, pack, remainders

Array = Any
STEP = 4 * LANES


@inline
def _finish(out: Array, q: int, at: int, value: Vector, is_squared: bool) -> None:
    if is_squared:
        store(out, at, fma(value, value, load(out, at) if q else splat(0.0)))
    else:
        store(out, q * out.shape[1] + at, value)


@kernel
def linear_predictor(
    table: Array,
    rows: int,
    origin: Array,
    coef: Array,
    ends: Array,
    tile: Array,
    pitch: int,
    streams: Array,
    is_squared: bool,
    out: Array,
) -> None:
    """out[q, r] = coef[q, 0] + sum_j coef[q, j] (z_rj - origin_j); or their squares' sum over q.

    Row q of `coef` has only zeros from ends[q]. Rows of `out` and the tile are padded to a STEP.
    Eight sums are taken at once, so that none waits for its last term.
    """
    step, width, tile = pitch - LANES, len(table), take_room(tile, len(table) * pitch)[0]
    found, row_bytes = find_streams(table, streams)
    streams, quota = streams[:found], 2 * row_bytes * STEP // (LINE * (len(coef) + 1 & -2)) + 1
    for r in range(pitch):
        set_item(tile, r, 1.0)
    for start in range(0, rows, step):
        count, cursor = min(step, rows - start), (0, 0)
        fill(table, rows, start, count, origin, tile, pitch)
        for r in range(0, count, STEP):
            for q in range(0, len(coef), 2):
                cursor = fetch_ahead(streams, start + 2 * step, step, cursor, quota)
                other = min(q + 1, len(coef) - 1)
                a = b = c = d = e = f = g = h = splat(0.0)
                for j in range(1, max(item(ends, q), item(ends, other))):
                    at = j * pitch + r
                    one, two = (
                        splat(item(coef, q * width + j)),
                        splat(item(coef, other * width + j)),
                    )
                    w, x = load(tile, at), load(tile, at + LANES)
                    y, z = load(tile, at + 2 * LANES), load(tile, at + 3 * LANES)
                    a, b, c, d = fma(w, one, a), fma(x, one, b), fma(y, one, c), fma(z, one, d)
                    if other > q:
                        e, f, g, h = fma(w, two, e), fma(x, two, f), fma(y, two, g), fma(z, two, h)
                sums = (a, b, c, d, e, f, g, h)
                for i in range(8):
                    if q + i // 4 <= other:
                        value = sums[i] + splat(item(coef, (q + i // 4) * width))
                        _finish(out, q + i // 4, start + r + i % 4 * LANES, value, is_squared)


@kernel
def keyed_predictor(
    table: Array,
    keys: Array,
    origins: Array,
    coef: Array,
    tiles: Array,
    pitch: int,
    places: Array,
    is_squared: bool,
    out: Array,
) -> None:
    """As `linear_predictor`, with the origin and coefficients of each row's key."""
    rows, step, width, size = len(keys), pitch - LANES, len(table), coef.shape[1] * len(table)
    tile, rest = take_room(tiles, width * pitch)
    low, zeros = take_room(rest, width * pitch)
    for r in range(pitch):
        set_item(tile, r, 1.0)
    for start in range(0, rows, step):
        count = min(step, rows - start)
        for r in range(count):
            key = max(item(keys, start + r), 0)  # A row with no key may have any value.
            set_item(places, r, key * width)
            set_item(places, pitch + r, key * size)
            prefetch(address_of(origins, key * width + width // 2))
            prefetch(address_of(coef, key * size + width // 2))
        fill(table, rows, start, count, zeros, tile, pitch)
        remainders(table, start, count, tile, low, pitch)
        for r in range(0, count, LANES):
            for j in range(1, width):
                at = j * pitch + r
                store(tile, at, (load(tile, at) - gather(origins, j, places, r)) + load(low, at))
            for q in range(coef.shape[1]):
                total = splat(0.0)
                for j in range(1, width):
                    slopes = gather(coef, q * width + j, places, pitch + r)
                    total = fma(load(tile, j * pitch + r), slopes, total)
                total = total + gather(coef, q * width, places, pitch + r)
                _finish(out, q, start + r, total, is_squared)


@kernel
def error_sums(
    table: Array,
    status: Array,
    weights: Array,
    centre: float,
    tiles: Array,
    pitch: int,
    zeros: Array,
    out: Array,
) -> None:
    """Add the weighted sums of 1, |e|, e^2, d and d^2 to `out`, and flag unusable rows.

    The columns are the truth and the prediction; e is their difference and d = truth - centre.
    """
    rows, step, size = len(status), pitch - LANES, len(tiles) // 2
    tile, low = tiles[:size], tiles[size:]
    for start in range(0, rows, step):
        count = min(step, rows - start)
        pack(table, status, weights[:0], start, count, zeros, tile, pitch)
        remainders(table, start, count, tile, low, pitch)
        if len(weights):
            for r in range(count):
                tile[r] = weights[start + r] if tile[r] != 0.0 else 0.0
        mass = absolute = squared = linear = quadratic = splat(0.0)
        for r in range(0, count, LANES):
            weight, truth, truth_low = load(tile, r), load(tile, pitch + r), load(low, pitch + r)
            error = (truth - load(tile, 2 * pitch + r)) + (truth_low - load(low, 2 * pitch + r))
            deviation = (truth - splat(centre)) + truth_low
            mass = mass + weight
            absolute = absolute + weight * magnitude(error)
            squared = squared + weight * error * error
            linear = linear + weight * deviation
            quadratic = quadratic + weight * deviation * deviation
        out[0] += lane_sum(mass)
        out[1] += lane_sum(absolute)
        out[2] += lane_sum(squared)
        out[3] += lane_sum(linear)
        out[4] += lane_sum(quadratic)
