"""Linear predictors, and the sums that judge predictions."""

from typing import Any

from .jit import kernel
from .simd import LANES, LINE, lane_sum, load, magnitude, splat, store
from .tile import fetch_ahead, fill, find_streams, pack, remainders

Array = Any


@kernel
def linear_predictor(
    table: Array,
    rows: int,
    origin: Array,
    coef: Array,
    tile: Array,
    pitch: int,
    streams: Array,
    out: Array,
) -> None:
    """out[q, r] = coef[q, 0] + sum_j coef[q, j] (z_rj - origin_j). Rows of `out` are padded."""
    step = pitch - LANES
    found, row_bytes = find_streams(table, streams)
    streams, quota = streams[:found], row_bytes * LANES // LINE + 1
    for r in range(pitch):
        tile[r] = 1.0
    for start in range(0, rows, step):
        count, cursor = min(step, rows - start), (0, 0)
        fill(table, rows, start, count, origin, tile, pitch)
        for q in range(len(coef)):
            for r in range(0, count, LANES):
                cursor = fetch_ahead(streams, start + step, step, cursor, quota)
                total = splat(0.0)
                for j in range(1, len(table)):
                    total = total + load(tile, j * pitch + r) * splat(coef[q, j])
                store(out, q * out.shape[1] + start + r, total + splat(coef[q, 0]))


@kernel
def keyed_predictor(
    table: Array,
    keys: Array,
    origins: Array,
    coef: Array,
    tiles: Array,
    pitch: int,
    zeros: Array,
    out: Array,
) -> None:
    """As `linear_predictor`, with the origin and coefficients of each row's key."""
    rows, step, size = len(keys), pitch - LANES, len(tiles) // 2
    tile, low = tiles[:size], tiles[size:]
    for r in range(pitch):
        tile[r] = 1.0
    for start in range(0, rows, step):
        count = min(step, rows - start)
        fill(table, rows, start, count, zeros, tile, pitch)
        remainders(table, start, count, tile, low, pitch)
        for r in range(count):
            key = keys[start + r]
            for q in range(coef.shape[1]):
                total = 0.0
                for j in range(1, len(table)):
                    at = j * pitch + r
                    total += coef[key, q, j] * ((tile[at] - origins[key, j]) + low[at])
                out[q, start + r] = total + coef[key, q, 0]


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
