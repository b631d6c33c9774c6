"""Solving normal equations in double-double: loading, tolerances, elimination and verdicts.

Each stage works on `n` systems at once, with their numbers interleaved. With n = LANES each lane is
a system. With n = 1 the layout is the usual one, and vectors run along the rows of the matrix.

`system` holds packed, origin, float64_squares, keys, ridge and excluded, of which the last four may
be empty, and then whether there is an intercept. `shape` is (terms, targets, length). `out` has
the layout of a `Solved` for one key. `facts` has five numbers for each column.
"""

from typing import Any

from ..layout import LEAST_NOISE
from .algebra import row_start
from .jit import inline, kernel
from .simd import (
    LANES,
    Vector,
    first_lane,
    item,
    lane_sum,
    load,
    magnitude,
    negative,
    set_item,
    splat,
    square_root,
    store,
    take_room,
    where_above,
)
from .twofold import add, add_product, multiply, reciprocal

Array = Any
Shape = tuple[int, int, int]
FACTS = 5
ROUNDED, LENGTH, TOLERANCE, INVERSE, INVERSE_LOW = range(FACTS)
_IMPRECISE, _DEFICIENT, _OUT_OF_RANGE, _WEIGHT, _RSS = range(5)


@inline
def _get(array: Array, index: int, n: int) -> Vector:
    return splat(item(array, index)) if n == 1 else load(array, index * LANES)


@inline
def _put(array: Array, index: int, n: int, value: Vector) -> None:
    if n == 1:
        set_item(array, index, first_lane(value))
    else:
        store(array, index * LANES, value)


@inline
def _places(shape: Shape) -> tuple[int, int, int, int]:
    """Where coef, lengths, origin and inverse_cholesky begin in `out`."""
    terms, targets, _ = shape
    lengths = _RSS + (3 + terms) * targets
    return _RSS + 3 * targets, lengths, lengths + terms, lengths + 2 * terms + targets


@inline
def _diagonal(i: int, terms: int) -> int:
    return int(row_start(i, terms) + (i if i < terms else terms))


@inline
def _key(system: Any, equation: int) -> int:
    return int(item(system[3], equation) if system[3].size else equation)


@inline
def _load_gram(system: Any, shape: Shape, equation: int, lane: int, n: int, gram: Array) -> None:
    """Copy an equation's Gram to a lane, and make the system's changes to it."""
    packed, _, _, _, ridge, excluded, intercept = system
    terms, targets, length = shape
    first, low = _key(system, equation) * 2 * length, length * n
    for k in range(2 * length):
        set_item(gram, k * n + lane, item(packed, first + k))
    for j in range(1, terms if excluded.size else 0):
        if excluded[equation, j]:
            for i in range(terms + targets):
                at = (row_start(i, terms) + j if i > j else row_start(j, terms) + i) * n + lane
                set_item(gram, at, 0.0)
                set_item(gram, low + at, 0.0)
    for j in range(terms if ridge.size else 0):
        at, extra = _diagonal(j, terms) * n + lane, item(ridge, equation * terms + j)
        total, total_low = add(item(gram, at), item(gram, low + at), extra, 0.0)
        set_item(gram, at, total)
        set_item(gram, low + at, total_low)
    if not intercept:  # A constant of no length is dropped like any such term.
        set_item(gram, lane, 0.0)
        set_item(gram, low + lane, 0.0)


@inline
def _load_columns(
    system: Any,
    shape: Shape,
    limits: Any,
    equation: int,
    lane: int,
    n: int,
    facts: Array,
    out: Array,
) -> bool:
    """Copy the weight, origin and rounded squares. Returns whether the squares are all in range."""
    packed, origin, rounded, _, _, excluded, _ = system
    terms, targets, length = shape
    key, width, is_in_range = _key(system, equation), terms + targets, True
    set_item(out, _WEIGHT * n + lane, item(packed, key * 2 * length))
    for j in range(width):
        square = item(packed, key * 2 * length + _diagonal(j, terms))
        is_in_range &= (square > limits[4]) & (square < limits[5])
        is_out = excluded.size > 0 and 0 < j < terms and excluded[equation, j]
        part = item(rounded, key * width + j) if rounded.size and not is_out else 0.0
        set_item(facts, (FACTS * j + ROUNDED) * n + lane, part)
        set_item(out, (_places(shape)[2] + j) * n + lane, item(origin, key * width + j))
    return is_in_range


@inline
def _measure(intercept: bool, shape: Shape, stored: Array, limits: Any, n: int, work: Any) -> None:
    """Each column's length, and how long a residual each term's own imprecision could leave."""
    (terms, targets, _), (gram, facts, out), zero = shape, work, splat(0.0)
    unit, least = square_root(magnitude(_get(gram, 0, n))), splat(1e-300)
    for j in range(terms + targets):
        spread = full = length = square_root(magnitude(_get(gram, _diagonal(j, terms), n)))
        _put(facts, FACTS * j + LENGTH, n, length)
        if j < terms:
            if intercept:
                offset = _get(gram, row_start(j, terms), n) / where_above(unit, least, unit, least)
                centred = length * length - offset * offset
                spread = square_root(where_above(zero, centred, zero, centred))
                full = spread + magnitude(offset + unit * _get(out, _places(shape)[2] + j, n))
            tolerance = splat(item(stored, j)) * full + splat(limits[0]) * spread
            _put(facts, FACTS * j + TOLERANCE, n, tolerance + splat(limits[1]) * length)


@inline
def _reduce(row: int, pitch: int, low: int, n: int, matrix: Array, facts: Array) -> Vector:
    """Take the earlier terms out of `row`, and return the squared length of what they explain.

    Row k of the matrix holds, up to k, the weights that combine the columns into the residual of
    column k, and beyond k that residual's products with the later columns. The first column is
    left out of the length, because it may be the intercept.
    """
    explained = zero = splat(0.0)
    for k in range(row):
        inverse, at = _get(facts, FACTS * k + INVERSE, n), row * pitch + k
        product = where_above(inverse, zero, _get(matrix, at, n), zero)
        product_low = where_above(inverse, zero, _get(matrix, low + at, n), zero)
        _put(matrix, at, n, zero)
        _put(matrix, low + at, n, zero)
        if n == 1 and first_lane(inverse) == 0.0:
            continue
        _put(matrix, k * pitch + row, n, product)
        _put(matrix, low + k * pitch + row, n, product_low)
        a, a_low = multiply(product, product_low, inverse, _get(facts, FACTS * k + INVERSE_LOW, n))
        if k:
            explained = explained + a * product
        a, a_low, back, gap = negative(a), negative(a_low), (row - k) * pitch * n, low * n
        for j in range(row * pitch * n, (row * pitch + row + 1) * n, LANES):
            b, b_low = load(matrix, j - back), load(matrix, gap + j - back)
            total, rest = add_product(load(matrix, j), load(matrix, gap + j), a, a_low, b, b_low)
            store(matrix, j, total)
            store(matrix, gap + j, rest)
    return explained


@inline
def _eliminate(shape: Shape, n: int, work: Any, matrix: Array, coef_low: Array) -> None:
    """Write inverse_cholesky, rss, explained and the coefficients about the origin.

    A term is dropped when its residual is no longer than the tolerances of the columns that form
    it. A row of the root holds the weights of a term's residual over its length or, if the term was
    dropped, over minus that tolerance.
    """
    (terms, targets, length), (gram, facts, out) = shape, work
    pitch, zero, one = (terms + LANES) & -LANES, splat(0.0), splat(1.0)
    low, (coef, _, _, root) = (terms + 1) * pitch, _places(shape)
    for i in range(terms + targets):
        row, first = i if i < terms else terms, row_start(i, terms)
        at = row * pitch
        for j in range(pitch):
            _put(matrix, at + j, n, _get(gram, first + j, n) if j <= row else zero)
            _put(matrix, low + at + j, n, _get(gram, length + first + j, n) if j <= row else zero)
        explained = _reduce(row, pitch, low, n, matrix, facts)
        pivot, rest = add(_get(matrix, at + row, n), zero, _get(matrix, low + at + row, n), zero)
        if i >= terms:
            _put(out, _RSS + i - terms, n, pivot)
            _put(out, _RSS + targets + i - terms, n, explained)
            for j in range(terms):
                _put(out, coef + (i - terms) * terms + j, n, zero - _get(matrix, at + j, n))
                _put(coef_low, (i - terms) * terms + j, n, zero - _get(matrix, low + at + j, n))
            continue
        _put(matrix, at + row, n, one)
        _put(matrix, low + at + row, n, zero)
        floor = zero
        for j in range(row + 1):
            noise = _get(matrix, at + j, n) * _get(facts, FACTS * j + TOLERANCE, n)
            floor = floor + noise * noise
        inverse, inverse_low = reciprocal(pivot, rest)
        _put(facts, FACTS * row + INVERSE, n, where_above(pivot, floor, inverse, zero))
        _put(facts, FACTS * row + INVERSE_LOW, n, where_above(pivot, floor, inverse_low, zero))
        scale = square_root(where_above(pivot, floor, inverse, floor + splat(LEAST_NOISE)))
        scale = where_above(pivot, floor, scale, negative(one) / scale)
        for j in range(terms):
            weight = _get(matrix, at + j, n)
            _put(out, root + row * terms + j, n, weight * scale if j <= row else zero)
            # Other lanes will add zero times a dropped row, so it must be finite.
            _put(matrix, at + j, n, where_above(pivot, floor, weight, zero))


@inline
def _conclude_terms(
    intercept: bool, shape: Shape, limits: Any, n: int, facts: Array, out: Array
) -> tuple[float, float]:
    """Write the lengths. Returns numbers above 0 if a term is imprecise, and if one is dropped."""
    (terms, targets, _), (_, lengths, origin, root) = shape, _places(shape)
    at_zero = rounded = imprecise = deficient = zero = splat(0.0)
    if not intercept:
        _put(out, root, n, zero)
    for j in range(terms + targets):
        rounded = where_above(_get(facts, FACTS * j + ROUNDED, n), zero, splat(1.0), rounded)
    for i in range(terms):
        pivot, along = _get(out, root + i * terms + i, n), zero
        _put(out, lengths + i, n, zero)
        for j in range(i + 1):
            weight = where_above(zero, pivot, zero, _get(out, root + i * terms + j, n))
            _put(out, lengths + j, n, _get(out, lengths + j, n) + weight * weight)
            along = along - weight * _get(out, origin + j, n) if j else weight
        at_zero = at_zero + along * along
        # A term dropped on the evidence of rounded sums may have been dropped wrongly.
        doubtful = where_above(_get(facts, FACTS * i + LENGTH, n), zero, rounded, zero)
        imprecise = imprecise + where_above(zero, pivot, doubtful, zero)
        deficient = where_above(zero, pivot, splat(1.0), deficient)
    for j in range(terms):
        inverse = _get(out, lengths + j, n)
        inflation = _get(facts, FACTS * j + ROUNDED, n) * inverse
        imprecise = where_above(inflation, splat(limits[2]), splat(1.0), imprecise)
        _put(out, lengths + j, n, square_root(inverse if j else at_zero))
    return lane_sum(imprecise), lane_sum(deficient)


@inline
def _conclude_targets(
    intercept: bool, shape: Shape, limits: Any, n: int, facts: Array, out: Array, coef_low: Array
) -> float:
    """Write the levels, intercepts and final rss. Returns a number above 0 if one is imprecise."""
    (terms, targets, _), (coef, _, origin, _) = shape, _places(shape)
    imprecise = zero = splat(0.0)
    for t in range(targets):
        reach, column = _get(facts, FACTS * (terms + t) + LENGTH, n), FACTS * (terms + t)
        # level + origin_y - slopes . origin_x cancels too much to be done in float64.
        total, total_low = _get(out, origin + terms + t, n), zero
        for j in range(terms):
            b, b_low = _get(out, coef + t * terms + j, n), _get(coef_low, t * terms + j, n)
            point = negative(_get(out, origin + j, n)) if j else splat(1.0)
            total, total_low = add_product(total, total_low, b, b_low, point, zero)
            reach = reach + magnitude(b) * _get(facts, FACTS * j + LENGTH, n)
        _put(out, _RSS + 2 * targets + t, n, _get(out, coef + t * terms, n))
        if intercept:
            _put(out, coef + t * terms, n, total)
        rss, noise = _get(out, _RSS + t, n), splat(limits[1]) * reach
        rss = where_above(rss, noise * noise, rss, zero)
        _put(out, _RSS + t, n, rss)
        rounded = _get(facts, column + ROUNDED, n)
        imprecise = where_above(rounded, splat(limits[3]) * rss, splat(1.0), imprecise)
    return float(lane_sum(imprecise))


@inline
def _conclude(
    intercept: bool, shape: Shape, limits: Any, n: int, work: Any, coef_low: Array, solved: Array
) -> None:
    imprecise, deficient = _conclude_terms(intercept, shape, limits, n, work[1], work[2])
    if imprecise + _conclude_targets(intercept, shape, limits, n, work[1], work[2], coef_low):
        set_item(solved, _IMPRECISE, 1.0)
    if deficient:
        set_item(solved, _DEFICIENT, 1.0)


@inline
def _store(
    shape: Shape, equation: int, count: int, lane: int, n: int, out: Array, solved: Array
) -> None:
    """Copy a lane to its place in each field of a `Solved` for `count` equations."""
    (terms, targets, _), source, field = shape, _WEIGHT * n + lane, _WEIGHT
    sizes = (targets * terms, terms, terms + targets, terms * terms)
    for i in range(8):
        size = 1 if i == 0 else targets if i < 4 else sizes[i - 4]
        for k in range(size):
            set_item(solved, field + equation * size + k, item(out, source + k * n))
        source, field = source + size * n, field + size * count


def work_size(shape: Shape) -> int:
    """What solving needs for each of its n systems."""
    terms, targets, length = shape
    return 2 * length + (terms + targets + 4) * (3 * terms + 2 * LANES + 16)


@inline
def _solve(
    system: Any,
    shape: Shape,
    stored: Array,
    limits: Any,
    span: tuple[int, int, int],
    n: int,
    room: Array,
    solved: Array,
) -> None:
    """Solve the equations in `span`: the first, the end, and the count of all in `solved`."""
    (terms, targets, length), (first, stop, count) = shape, span
    matrix, room = take_room(room, 2 * (terms + 1) * ((terms + LANES) & -LANES) * n)
    gram, room = take_room(room, 2 * length * n)
    facts, room = take_room(room, FACTS * (terms + targets) * n)
    coef_low, out = take_room(room, targets * terms * n)
    work = (gram, facts, out)
    for start in range(first, stop, n):
        for lane in range(n):  # Spare lanes repeat the last equation.
            equation = start + lane if start + lane < stop else stop - 1
            _load_gram(system, shape, equation, lane, n, gram)
            if not _load_columns(system, shape, limits, equation, lane, n, facts, out):
                set_item(solved, _OUT_OF_RANGE, 1.0)
        _measure(system[6], shape, stored, limits, n, work)
        _eliminate(shape, n, work, matrix, coef_low)
        _conclude(system[6], shape, limits, n, work, coef_low, solved)
        for lane in range(n if start + n < stop else stop - start):
            _store(shape, start + lane, count, lane, n, out, solved)


@kernel
def solve_singly(given: Any, span: tuple[int, int, int], room: Array, solved: Array) -> None:
    _solve(given[0], given[1], given[2], given[3], span, 1, room, solved)


@kernel
def solve_in_lanes(given: Any, span: tuple[int, int, int], room: Array, solved: Array) -> None:
    _solve(given[0], given[1], given[2], given[3], span, LANES, room, solved)


@kernel
def prepare(system: Any, shape: Shape, stored: Array, limits: Any, work: Any) -> None:
    """The stages before elimination, for one equation."""
    _load_gram(system, shape, 0, 0, 1, work[0])
    _load_columns(system, shape, limits, 0, 0, 1, work[1], work[2])
    _measure(system[6], shape, stored, limits, 1, work)


@kernel
def conclude(
    system: Any, shape: Shape, stored: Array, limits: Any, work: Any, coef_low: Array
) -> None:
    """The stages after elimination, for one equation."""
    if not _load_columns(system, shape, limits, 0, 0, 1, work[1], work[2]):
        set_item(work[2], _OUT_OF_RANGE, 1.0)
    _measure(system[6], shape, stored, limits, 1, work)
    _conclude(system[6], shape, limits, 1, work, coef_low, work[2])
