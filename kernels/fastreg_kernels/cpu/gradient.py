"""X's for a program's scores s, with X read in place and in the order in which it is stored.

With no Gram to sum, filling a tile would take most of the time. A *line* is a row of columns that
lie side by side, or else a stretch of one column. Lines are taken four at a time, as their kind,
their addresses, their stride and their length. The last ones may be repeats that are not used.
"""

from typing import Any

from ..layout import ADDRESS, FLOAT64, KIND, STRIDE
from .interpreter import eta_register, interpret, output_register, spread
from .jit import helper, inline, kernel
from .programs import lay_out
from .simd import LANES, LINE, fma, item, lane_sum, load, set_item, splat, store
from .stored import ITEM_BYTES, read_scalar, read_vector
from .tile import fetch_ahead, fill, find_streams, padded

Array = Any


@inline
def _add_dots(lines: Any, values: Array, sums: Array, at: int, used: int) -> None:
    """sums[at + k] += line k . values, for the lines that are used."""
    kind, (p, q, r, s), stride, count = lines
    whole = count & -LANES if stride == ITEM_BYTES[kind] else 0
    a = b = c = d = splat(0.0)
    for i in range(0, whole, LANES):
        x, to = load(values, i), i * stride
        a, b = fma(read_vector(kind, p + to), x, a), fma(read_vector(kind, q + to), x, b)
        c, d = fma(read_vector(kind, r + to), x, c), fma(read_vector(kind, s + to), x, d)
    e, f, g, h = lane_sum(a), lane_sum(b), lane_sum(c), lane_sum(d)
    for i in range(whole, count):
        y, to = item(values, i), i * stride
        e, f = fma(read_scalar(kind, p + to), y, e), fma(read_scalar(kind, q + to), y, f)
        g, h = fma(read_scalar(kind, r + to), y, g), fma(read_scalar(kind, s + to), y, h)
    for k in range(4):
        if k < used:
            set_item(sums, at + k, item(sums, at + k) + (e, f, g, h)[k])


@inline
def _add_multiples(lines: Any, sums: Array, factors: Array, at: int, used: int) -> None:
    """sums += factors[at + k] line k, for the lines that are used."""
    kind, (p, q, r, s), stride, count = lines
    whole = count & -LANES if stride == ITEM_BYTES[kind] else 0
    a, b = item(factors, at), item(factors, at + 1) if used > 1 else 0.0
    c, d = item(factors, at + 2) if used > 2 else 0.0, item(factors, at + 3) if used > 3 else 0.0
    for i in range(0, whole, LANES):
        to = i * stride
        x = fma(read_vector(kind, p + to), splat(a), read_vector(kind, q + to) * splat(b))
        x = fma(read_vector(kind, r + to), splat(c), fma(read_vector(kind, s + to), splat(d), x))
        store(sums, i, load(sums, i) + x)
    for i in range(whole, count):
        to = i * stride
        y = fma(read_scalar(kind, p + to), a, read_scalar(kind, q + to) * b)
        y = fma(read_scalar(kind, r + to), c, fma(read_scalar(kind, s + to), d, y))
        set_item(sums, i, item(sums, i) + y)


@inline
def _multiply_rows(
    kind: int, block: Any, by_column: Array, by_row: Array, ahead: Any, is_back: bool
) -> None:
    first, stride, count = block
    size, cursor, (streams, row) = ITEM_BYTES[kind], (0, 0), ahead
    for r in range(0, count, 4):
        at, last = first + r * stride, min(count - r, 4) - 1
        starts = (at, at + min(last, 1) * stride, at + min(last, 2) * stride, at + last * stride)
        lines = (kind, starts, size, len(by_column))
        if is_back:
            _add_multiples(lines, by_column, by_row, r, last + 1)
        else:
            _add_dots(lines, by_column, by_row, r, last + 1)
        cursor = fetch_ahead(streams, row, count // 2, cursor, 2 * stride // LINE + 1)


@helper
def _multiply(
    table: Array,
    start: int,
    count: int,
    by_column: Array,
    by_row: Array,
    streams: Array,
    is_back: bool,
) -> None:
    """by_row += X by_column; or, going back, by_column += X' by_row.

    Each way fetches half of the next rows, so that the memory is never idle for long.
    """
    j, cursor, row = 1, (0, 0), start + count + is_back * count // 2
    while j < len(table):
        kind, stride, width = table[j, KIND], table[j, STRIDE], 1
        size, skip = ITEM_BYTES[kind], start * stride
        while j + width < len(table) and (width < 4 or stride != size):
            other = table[j + width]
            is_beside = other[ADDRESS] == table[j, ADDRESS] + width * size
            if other[KIND] != kind or other[STRIDE] != stride or not (is_beside or stride == size):
                break
            width += 1
        if stride == size or width == 1:
            at = table[j : j + width, ADDRESS]
            starts = (at[0] + skip, at[1 % width] + skip, at[2 % width] + skip, at[-1] + skip)
            if is_back:
                _add_dots((kind, starts, stride, count), by_row, by_column, j, width)
            else:
                _add_multiples((kind, starts, stride, count), by_row, by_column, j, width)
            cursor = fetch_ahead(
                streams, row, count // 2, cursor, width * count * size // (2 * LINE)
            )
        else:
            block, ahead = (table[j, ADDRESS] + skip, stride, count), (streams, row)
            if kind == FLOAT64:  # With its kind a constant, the loops have no branch.
                _multiply_rows(FLOAT64, block, by_column[j : j + width], by_row, ahead, is_back)
            else:
                _multiply_rows(kind, block, by_column[j : j + width], by_row, ahead, is_back)
        j += width


@kernel
def add_gradient(code: Array, rows: Any, coef: Array, plan: Any, sums: Array) -> None:
    """sums[j] += sum_r s_r x_rj. Both these and coef[0] are for the values as they are stored."""
    (table, inputs, status, keys), (room, size, pitch, streams, _) = rows, plan
    _, registers, used, zeros = lay_out(code, room, 0, size, pitch)[0]
    eta, scores = (
        registers[eta_register(code) * pitch :],
        registers[output_register(code, 0) * pitch :],
    )
    streams, step = streams[: find_streams(table, streams)[0]], pitch - LANES
    for start in range(0, len(status), step):
        count = min(step, len(status) - start)
        spread(eta, 0, count, coef[0, 0])
        _multiply(table, start, count, coef[0], eta, streams, False)
        fill(inputs, len(status), start, count, zeros, registers, pitch)
        interpret(code, coef, 0, keys, registers, pitch, count, (streams[:0], 0), 0)
        total = splat(0.0)
        store(used, padded(count) - LANES, total)
        for r in range(count):
            set_item(used, r, 0.0 if item(status, start + r) else item(scores, r))
        for r in range(0, count, LANES):
            total = total + load(used, r)
        sums[0] += lane_sum(total)
        _multiply(table, start, count, sums, used, streams, True)
