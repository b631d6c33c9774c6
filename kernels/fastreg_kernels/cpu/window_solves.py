"""Solving a batch of windows, one in each lane, in float64 or in double-double.

`work` has a line of PITCH lanes for each entry of a Gram, and then `width` lines for each of the
facts about columns. Low parts follow all of those. Row k ends as the *weights* that combine the
columns into the residual of column k, so the last row is minus the coefficients.
"""

import math
from typing import Any

from ..layout import LEAST_NOISE
from .jit import helper, inline
from .simd import (
    LANES,
    Vector,
    fma,
    item,
    lane_sum,
    load,
    magnitude,
    negative,
    splat,
    square_root,
    store,
    where_above,
)
from .twofold import add_product, multiply, reciprocal
from .window_rows import DISCOUNTED, USED
from .window_sums import row_at

Array = Any
BATCH = 4 * LANES
# A vector may be stored from any lane.
PITCH = BATCH + LANES
_FACTS = 9
ORIGIN, SQUARE, TOLERANCE, INVERSE, FACTOR, VARIANCE, COEF, SE, _OTHERS = range(_FACTS)
SHARE, R2, DOUBT, UNKNOWN, EXPLAINED = range(5)
# How far a stored value's own error must lie below a column's spread to be ignored, squared.
_MARGIN = 1e8
# The bound on inflation is rarely within this factor of the truth.
_SLACK = 8.0
_ALWAYS_INVERTED = 5


@inline
def line(width: int, fact: int, j: int) -> int:
    return (row_at(width) + fact * width + j) * PITCH


@inline
def other(width: int, which: int) -> int:
    return line(width, _OTHERS, which)


@inline
def low_parts(width: int) -> int:
    return other(width, EXPLAINED + 1)


def work_size(width: int) -> int:
    return 2 * (row_at.py_func(width) + _FACTS * width + EXPLAINED) * PITCH  # type: ignore


@inline
def entry(i: int, j: int) -> int:
    return (row_at(i) + j) * PITCH


@inline
def _lanes(work: Array, at: int) -> Any:
    first, second = load(work, at), load(work, at + LANES)
    return first, second, load(work, at + 2 * LANES), load(work, at + 3 * LANES)


@inline
def _keep(work: Array, at: int, lanes: Any) -> None:
    for v in range(4):
        store(work, at + v * LANES, lanes[v])


@inline
def _plus_product(total: Any, work: Array, left: int, right: int) -> Any:
    (a, b, c, d), x, y = total, _lanes(work, left), _lanes(work, right)
    return fma(x[0], y[0], a), fma(x[1], y[1], b), fma(x[2], y[2], c), fma(x[3], y[3], d)


@helper
def _add_product_exactly(work: Array, to: int, a: int, b: int, low: int) -> None:
    for v in range(0, BATCH, LANES):
        x, x_low = load(work, a + v), load(work, low + a + v)
        y, y_low = load(work, b + v), load(work, low + b + v)
        high, rest = add_product(load(work, to + v), load(work, low + to + v), x, x_low, y, y_low)
        store(work, to + v, high)
        store(work, low + to + v, rest)


@helper
def _measure(width: int, intercept: bool, stored: Array, limits: Any, work: Array) -> None:
    """How long a residual each term's own imprecision could leave, as `solving` has it."""
    zero, least = splat(0.0), splat(LEAST_NOISE)
    for v in range(0, BATCH, LANES):
        unit = square_root(load(work, v))
        for j in range(width - 1):
            spread = full = length = square_root(magnitude(load(work, entry(j, j) + v)))
            if intercept:
                offset = load(work, entry(j, 0) + v) / where_above(unit, least, unit, least)
                centred = length * length - offset * offset
                spread = square_root(where_above(zero, centred, zero, centred))
                full = spread + magnitude(offset + unit * load(work, line(width, ORIGIN, j) + v))
            tolerance = splat(stored[j]) * full + splat(limits[0]) * spread
            store(work, line(width, TOLERANCE, j) + v, tolerance + splat(limits[1]) * length)


@helper
def _invert_exactly(width: int, k: int, least: float, low: int, work: Array) -> None:
    """A term is dropped if its residual is no longer than the tolerances of its columns."""
    zero, at = splat(0.0), line(width, INVERSE, k)
    for v in range(0, BATCH, LANES):
        floor = splat(least)
        for j in range(k + 1):
            weight = load(work, entry(k, j) + v) if j < k else splat(1.0)
            noise = weight * load(work, line(width, TOLERANCE, j) + v)
            floor = fma(noise, noise, floor)
        pivot = load(work, entry(k, k) + v)
        inverse, inverse_low = reciprocal(pivot, load(work, low + entry(k, k) + v))
        inverse = where_above(pivot, floor, inverse, zero)
        inverse_low = where_above(pivot, floor, inverse_low, zero)
        store(work, at + v, inverse)
        store(work, low + at + v, inverse_low)
        for i in range(k + 1, width):
            a, a_low = load(work, entry(i, k) + v), load(work, low + entry(i, k) + v)
            a, a_low = multiply(a, a_low, inverse, inverse_low)
            store(work, line(width, FACTOR, i) + v, negative(a))
            store(work, low + line(width, FACTOR, i) + v, negative(a_low))


@helper
def _eliminate_exactly(width: int, intercept: bool, least: float, work: Array) -> None:
    """Each term is judged by its row of weights, so those are made along the way."""
    explained, last, low = other(width, EXPLAINED), width - 1, low_parts(width)
    for k in range(last):
        _invert_exactly(width, k, least if k or intercept else math.inf, low, work)
        for v in range(0, BATCH, LANES):
            gain = load(work, line(width, FACTOR, last) + v) * load(work, entry(last, k) + v)
            store(work, explained + v, load(work, explained + v) - gain if k else splat(0.0))
        for i in range(last, k, -1):  # Upwards, since each row needs column k of those above it.
            factor = line(width, FACTOR, i)
            for j in range(i + 1):
                if j != k:
                    source = entry(max(j, k), min(j, k))
                    _add_product_exactly(work, entry(i, j), factor, source, low)
            _keep(work, entry(i, k), _lanes(work, factor))
            _keep(work, low + entry(i, k), _lanes(work, low + factor))


@inline
def _settle(pivot: Any, total: Any, work: Array, scaled: int, inverse: int, factor: int) -> Any:
    """Keep an entry of LD and of minus L, and take their product from the row's pivot."""
    x, (a, b, c, d) = _lanes(work, inverse), total
    y = negative(a * x[0]), negative(b * x[1]), negative(c * x[2]), negative(d * x[3])
    _keep(work, scaled, total)
    _keep(work, factor, y)
    p, q, r, s = pivot
    return fma(a, y[0], p), fma(b, y[1], q), fma(c, y[2], r), fma(d, y[3], s)


@inline
def _factorise(width: int, intercept: bool, least: float, work: Array) -> None:
    """G = L D L', with D on the diagonal and minus L below it. FACTOR keeps the last row of LD."""
    scaled, inverses = line(width, FACTOR, 0), line(width, INVERSE, 0)
    for i in range(width):
        row = entry(i, 0)
        pivot = _lanes(work, row + i * PITCH)
        if i & 1:
            pivot = _settle(pivot, _lanes(work, row), work, scaled, inverses, row)
        for k in range(i & 1, i, 2):  # Two entries at a time share their loads.
            at, upper, lower = k * PITCH, entry(k, 0), entry(k + 1, 0)
            a, b = _lanes(work, row + at), _lanes(work, row + at + PITCH)
            for j in range(0, at, PITCH):
                a = _plus_product(a, work, scaled + j, upper + j)
                b = _plus_product(b, work, scaled + j, lower + j)
            pivot = _settle(pivot, a, work, scaled + at, inverses + at, row + at)
            b, at = _plus_product(b, work, scaled + at, lower + at), at + PITCH
            pivot = _settle(pivot, b, work, scaled + at, inverses + at, row + at)
        _keep(work, row + i * PITCH, pivot)
        floor = splat(least if i or intercept else math.inf)
        for v in range(4 if i + 1 < width else 0):
            inverse = where_above(pivot[v], floor, splat(1.0) / pivot[v], splat(0.0))
            store(work, inverses + i * PITCH + v * LANES, inverse)


@inline
def _substitute(i: int, work: Array) -> None:
    """Turn row i of the factor into its weights. The rows above must not have been turned yet."""
    row = entry(i, 0)
    for j in range(i - 2, -1, -1):
        total = _lanes(work, row + j * PITCH)
        for k in range(j + 1, i):
            total = _plus_product(total, work, row + k * PITCH, entry(k, j))
        _keep(work, row + j * PITCH, total)


@inline
def _fact(work: Array, width: int, fact: int, j: int, v: int) -> Vector:
    return load(work, line(width, fact, j) + v)


@inline
def _bound_inflation(model: Any, work: Array) -> bool:
    """Whether the factor alone shows that no term is inflated, which spares inverting it.

    With r_i = |x_i| + sum_k |L_ik| r_k, the sum of r_i^2 / D_i is at least every inflation.
    """
    (width, _, _, limits, min_rows), zero = model, splat(0.0)
    reaches, bounds, worst = line(width, VARIANCE, 0), other(width, DOUBT), zero
    _keep(work, bounds, (zero, zero, zero, zero))
    for i in range(width - 1):
        row, (a, b, c, d) = entry(i, 0), _lanes(work, line(width, SQUARE, i))
        a, b, c, d = square_root(a), square_root(b), square_root(c), square_root(d)
        for k in range(0, i * PITCH, PITCH):
            x, y = _lanes(work, row + k), _lanes(work, reaches + k)
            a, b = fma(magnitude(x[0]), y[0], a), fma(magnitude(x[1]), y[1], b)
            c, d = fma(magnitude(x[2]), y[2], c), fma(magnitude(x[3]), y[3], d)
        _keep(work, reaches + i * PITCH, (a, b, c, d))
        x, y = _lanes(work, line(width, INVERSE, i)), _lanes(work, bounds)
        a, b = fma(a * a, x[0], y[0]), fma(b * b, x[1], y[1])
        _keep(work, bounds, (a, b, fma(c * c, x[2], y[2]), fma(d * d, x[3], y[3])))
    for v in range(0, BATCH, LANES):
        is_over = where_above(load(work, bounds + v), splat(_SLACK * limits[2]), splat(1.0), zero)
        worst = worst + where_above(splat(min_rows), load(work, USED * PITCH + v), zero, is_over)
    return not lane_sum(worst)


@helper
def _find_variances(width: int, work: Array) -> None:
    """The diagonal of the inverse, from the weights."""
    for j in range(width - 1):
        for v in range(0, BATCH, LANES):
            variance = _fact(work, width, INVERSE, j, v)
            for i in range(j + 1, width - 1):
                weight = load(work, entry(i, j) + v)
                variance = fma(weight * _fact(work, width, INVERSE, i, v), weight, variance)
            store(work, line(width, VARIANCE, j) + v, variance)


@inline
def _conclude(model: Any, exact: bool, has_variances: bool, work: Array) -> None:
    """The coefficients, and whether float64 was enough."""
    (width, intercept, stored, limits, min_rows), zero, one = model, splat(0.0), splat(1.0)
    last, nan, row = width - 1, splat(math.nan), entry(width - 1, 0)
    for v in range(0, BATCH, LANES):
        total, square = _fact(work, width, ORIGIN, last, v), _fact(work, width, SQUARE, last, v)
        rss, most = load(work, row + last * PITCH + v), splat(limits[3])
        doubt = where_above(square, most * rss, one, zero)
        total_low, reach, overflow = zero, magnitude(total), square * zero
        for j in range(1 - intercept, last):
            b, square = load(work, row + j * PITCH + v), _fact(work, width, SQUARE, j, v)
            origin = _fact(work, width, ORIGIN, j, v) if j else splat(-1.0)
            overflow = fma(square, zero, overflow)
            if exact:
                b_low = load(work, low_parts(width) + row + j * PITCH + v)
                total, total_low = add_product(total, total_low, b, b_low, origin, zero)
                continue
            total, reach = fma(b, origin, total), reach + magnitude(b * origin)
            noise = splat(_MARGIN * item(stored, j) ** 2) * load(work, v) * origin * origin
            is_bad = where_above(noise, square, one, zero)
            is_bad = where_above(_fact(work, width, INVERSE, j, v), zero, is_bad, one)
            if has_variances:
                inflation = square * _fact(work, width, VARIANCE, j, v)
                is_bad = where_above(inflation, splat(limits[2]), one, is_bad)
            doubt = doubt + where_above(square, zero, is_bad, zero)
        # The intercept may cancel where the origin is far from zero, next to the target's spread.
        far = splat(limits[2]) * _fact(work, width, SQUARE, last, v)
        reach = where_above(reach * reach * load(work, v), far, reach, zero)
        doubt = where_above(reach, most * magnitude(total), one, doubt) + overflow
        fewest, used = splat(min_rows), load(work, USED * PITCH + v)
        unknown = where_above(fewest, used, nan, overflow)
        store(work, other(width, UNKNOWN) + v, unknown)
        doubt = zero if exact else where_above(fewest, used, zero, doubt)
        store(work, other(width, DOUBT) + v, doubt)
        for j in range(last):
            coef = unknown - load(work, row + j * PITCH + v) if j else unknown + total
            coef = where_above(_fact(work, width, INVERSE, j, v), zero, coef, nan)
            store(work, line(width, COEF, j) + v, coef)


@helper
def _describe(width: int, intercept: bool, limits: Any, exact: bool, work: Array) -> None:
    """Standard errors and R²."""
    zero, nan, last = splat(0.0), splat(math.nan), width - 1
    for v in range(0, BATCH, LANES):
        rss, at_zero = load(work, entry(last, last) + v), zero
        reach = square_root(_fact(work, width, SQUARE, last, v))
        explained = load(work, other(width, EXPLAINED) + v) if exact else zero
        df = load(work, DISCOUNTED * PITCH + v) * load(work, other(width, SHARE) + v)
        for i in range(last):
            inverse = _fact(work, width, INVERSE, i, v)
            df = df - where_above(inverse, zero, splat(1.0), zero)
            if exact:
                length = square_root(_fact(work, width, SQUARE, i, v))
                reach = fma(magnitude(load(work, entry(last, i) + v)), length, reach)
            elif i:
                product = _fact(work, width, FACTOR, i, v)
                explained = fma(product * inverse, product, explained)
            along = splat(1.0)
            if i and intercept:
                along = load(work, entry(i, 0) + v) - _fact(work, width, ORIGIN, i, v)
                for j in range(1, i):
                    along = along - load(work, entry(i, j) + v) * _fact(work, width, ORIGIN, j, v)
            at_zero = fma(along * inverse, along, at_zero)
        noise = splat(limits[1]) * reach
        rss = where_above(rss, noise * noise, rss, zero)
        explained = where_above(explained, noise * noise, explained, zero)
        r2 = explained / (explained + rss) + load(work, other(width, UNKNOWN) + v)
        store(work, other(width, R2) + v, r2)
        sigma = square_root(where_above(df, zero, rss / df, nan))
        for j in range(last):
            length = square_root(_fact(work, width, VARIANCE, j, v) if j else at_zero)
            unknown = _fact(work, width, COEF, j, v) * zero
            store(work, line(width, SE, j) + v, fma(sigma, length, unknown))


@helper
def solve(model: Any, exact: bool, details: bool, work: Array) -> None:
    """`model` is the width, the intercept, `Tolerances.stored`, its other numbers and min_rows.

    DOUBT becomes 0 for a window that is solved well enough, and UNKNOWN NaN for one with no fit.
    In float64 a term is only ever dropped for being constant, so its weights are all 0.
    """
    width, intercept, stored, limits, _ = model
    for j in range(width):
        _keep(work, line(width, SQUARE, j), _lanes(work, entry(j, j)))
    inverts = details
    if exact:
        _measure(width, intercept, stored, limits, work)
        _eliminate_exactly(width, intercept, limits[4], work)
    else:
        _factorise(width, intercept, limits[4], work)
        inverts = details or width <= _ALWAYS_INVERTED or not _bound_inflation(model, work)
        for i in range(width - 1, 1 if inverts else width - 2, -1):
            _substitute(i, work)
    if inverts:
        _find_variances(width, work)
    _conclude(model, exact, inverts, work)
    if details:
        _describe(width, intercept, limits, exact, work)
