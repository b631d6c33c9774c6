"""X's for a program's scores s, with X read in place and in the order in which it is stored.

With no Gram to sum, filling a tile would take most of the time. A *line* is a row of columns that
lie side by side, or else a stretch of one column: its kind, address, stride and count of values.
"""

from typing import Any

from ..layout import ADDRESS, KIND, STRIDE
from .interpreter import eta_register, interpret, output_register, spread
from .jit import helper, inline, kernel
from .programs import lay_out
from .simd import LANES, LINE, fma, item, lane_sum, load, set_item, splat, store
from .stored import ITEM_BYTES, read_scalar, read_vector
from .tile import fetch_ahead, fill, find_streams

Array = Any


@inline
def _dot(line: Any, values: Array, at: int) -> Any:
    kind, address, stride, count = line
    whole = count & -2 * LANES if stride == ITEM_BYTES[kind] else 0
    even = odd = splat(0.0)
    for i in range(0, whole, 2 * LANES):
        j = i + LANES
        even = fma(read_vector(kind, address + i * stride), load(values, at + i), even)
        odd = fma(read_vector(kind, address + j * stride), load(values, at + j), odd)
    rest = 0.0
    for i in range(whole, count):
        rest = fma(read_scalar(kind, address + i * stride), item(values, at + i), rest)
    return lane_sum(even + odd) + rest


@inline
def _add_multiple(line: Any, factor: float, sums: Array, at: int) -> None:
    kind, address, stride, count = line
    whole = count & -LANES if stride == ITEM_BYTES[kind] else 0
    for i in range(0, whole, LANES):
        value = read_vector(kind, address + i * stride)
        store(sums, at + i, fma(value, splat(factor), load(sums, at + i)))
    for i in range(whole, count):
        value = read_scalar(kind, address + i * stride)
        set_item(sums, at + i, fma(value, factor, item(sums, at + i)))


@helper
def _multiply(
    table: Array, start: int, count: int, by_column: Array, by_row: Array, ahead: Any, is_back: bool
) -> None:
    """by_row += X by_column; or, going back, by_column += X' by_row."""
    j, cursor = 1, (0, 0)
    while j < len(table):
        kind, stride, width = table[j, KIND], table[j, STRIDE], 1
        size, first = ITEM_BYTES[kind], table[j, ADDRESS] + start * stride
        while (
            j + width < len(table)
            and table[j + width, ADDRESS] == table[j, ADDRESS] + width * size
            and (table[j + width, STRIDE], table[j + width, KIND]) == (stride, kind)
        ):
            width += 1
        for r in range(count if width > 1 else 1):
            line = (kind, first + r * stride, size, width) if width > 1 else (kind, first, stride, count)
            source, at, target, to = (by_row, r, by_column, j) if width > 1 else (by_column, j, by_row, 0)
            if is_back == (width > 1):
                _add_multiple(line, item(source, at), target, to)
            else:
                set_item(source, at, item(source, at) + _dot(line, target, to))
            cursor = fetch_ahead(ahead, start + count, count, cursor, line[3] * size // LINE + 1)
        j += width


@kernel
def add_gradient(code: Array, rows: Any, coef: Array, plan: Any, sums: Array) -> None:
    """sums[j] += sum_r s_r x_rj. Both these and coef[0] are for the values as they are stored."""
    (table, inputs, status, keys), (room, size, pitch, streams, _) = rows, plan
    _, registers, _, zeros = lay_out(code, room, 0, size, pitch)[0]
    eta, scores = registers[eta_register(code) * pitch :], registers[output_register(code, 0) * pitch :]
    streams, step = streams[: find_streams(table, streams)[0]], pitch - LANES
    for start in range(0, len(status), step):
        count = min(step, len(status) - start)
        spread(eta, 0, count, coef[0, 0])
        _multiply(table, start, count, coef[0], eta, streams[:0], False)
        fill(inputs, len(status), start, count, zeros, registers, pitch)
        interpret(code, coef, 0, keys, registers, pitch, count, (streams[:0], 0), 0)
        total = 0.0
        for r in range(count):
            set_item(eta, r, 0.0 if item(status, start + r) else item(scores, r))
            total += item(eta, r)
        sums[0] += total
        _multiply(table, start, count, sums, eta, streams, True)
