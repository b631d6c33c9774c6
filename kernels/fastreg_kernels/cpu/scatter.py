"""Adding the rows of a tile to their cells in double-double, a vector of pairs at a time.

Neighbouring rows belong to different cells, so values are transposed first. `targets` has the
address of each row's cell, whose low parts lie `gap` bytes after its high ones. The cells of later
rows are fetched meanwhile.
"""

from typing import Any

from numba import types

from ..layout import FLOAT64
from .jit import helper, inline, intrinsic
from .simd import (
    INDEX,
    LANES,
    LINE,
    Vector,
    address_of,
    emit_load,
    emit_math,
    emit_pointer,
    emit_transpose,
    fma,
    gather_transposed,
    item,
    items,
    negative,
    prefetch,
    set_item,
    splat,
    vector,
)
from .stored import read_scalar, read_vector, write
from .tile import padded
from .twofold import add, multiply, two_sum

Array = Any
ROWS_AHEAD = 16


@inline
def _add_vector(cell: int, later: int, k: int, gap: int, high: Vector, low: Vector) -> None:
    for line in range(0, 16 * LANES, LINE):
        prefetch(later + 16 * k + line)
    at = cell + 8 * k
    total, total_low = add(read_vector(FLOAT64, at), read_vector(FLOAT64, at + gap), high, low)
    write(at, total)
    write(at + gap, total_low)


@inline
def _add_number(at: int, gap: int, high: float, low: float) -> None:
    total, total_low = add(read_scalar(FLOAT64, at), read_scalar(FLOAT64, at + gap), high, low)
    write(at, total)
    write(at + gap, total_low)


@inline
def _cells(targets: Array, first: int, count: int, gap: int) -> tuple[Any, Any]:
    """Of these rows and of later ones. It fetches what lies past those ones' whole vectors."""
    later = items(targets, first + ROWS_AHEAD)
    for r in range(LANES):
        prefetch(later[r] + 16 * (count & -LANES))
        prefetch(later[r] + gap + 8 * count - 8)
    return items(targets, first), later


@intrinsic
def _products(_: Any, operands: Any, offsets: Any, k: Any) -> Any:
    """`multiply` for LANES pairs from k, transposed: each row's high parts, and then each's low."""
    result = types.UniTuple(vector, 2 * LANES)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        def operand(side: int) -> list[Any]:
            place = builder.add(builder.add(args[2], args[2]), INDEX(side))
            offset = builder.load(emit_pointer(context, builder, offsets, args[1], place))
            first = emit_pointer(context, builder, operands, args[0], offset)
            return [emit_load(builder, builder.gep(first, [INDEX(i)])) for i in (0, LANES)]

        highs, lows = [], []
        for pair in range(LANES):
            (a, a_low), (b, b_low) = operand(2 * pair), operand(2 * pair + 1)
            highs.append(builder.fmul(a, b))
            low = builder.fneg(highs[-1])
            for factors in ((a, b), (a_low, b), (a, b_low)):
                low = emit_math(builder, "fma", *factors, low)
            lows.append(low)
        vectors = emit_transpose(builder, highs) + emit_transpose(builder, lows)
        return context.make_tuple(builder, result, vectors)

    return result(operands, offsets, types.int64), emit


@inline
def add_products(operands: Array, offsets: Array, targets: Array, first: int, gap: int) -> None:
    """For a vector of rows. Each pair has two `offsets`, each of a high and then a low vector."""
    count = len(offsets) // 2
    (cells, later), whole = _cells(targets, first, count, gap), count & -LANES
    for k in range(0, whole, LANES):
        parts = _products(operands, offsets, k)
        for r in range(LANES):
            _add_vector(cells[r], later[r], k, gap, parts[r], parts[LANES + r])
    for k in range(whole, count):
        for r in range(LANES):
            a, b = item(offsets, 2 * k) + r, item(offsets, 2 * k + 1) + r
            lows = item(operands, a + LANES), item(operands, b + LANES)
            high, low = multiply(item(operands, a), lows[0], item(operands, b), lows[1])
            _add_number(cells[r] + 8 * k, gap, high, low)


@inline
def add_columns(
    tile: Array, offsets: Array, weights: int, targets: Array, first: int, gap: int
) -> None:
    """For a vector of rows: the columns at `offsets` in the tile, times the one at `weights`."""
    (cells, later), whole = _cells(targets, first, len(offsets), gap), len(offsets) & -LANES
    scales = items(tile, weights + first)
    for k in range(0, whole, LANES):
        rows = gather_transposed(tile, first, offsets, k)
        for r in range(LANES):
            high = rows[r] * splat(scales[r])
            low = fma(rows[r], splat(scales[r]), negative(high))
            _add_vector(cells[r], later[r], k, gap, high, low)
    for k in range(whole, len(offsets)):
        for r in range(LANES):
            value = item(tile, item(offsets, k) + first + r)
            product = value * scales[r]
            _add_number(cells[r] + 8 * k, gap, product, fma(value, scales[r], -product))


@inline
def add_to_few(tile: Array, offsets: Array, targets: Array, first: int) -> None:
    """As `add_columns` with no weights, to cells of our own that `empty_few` will tidy.

    A row's cell is often the last one's, so these sums are kept short by leaving their parts
    unbalanced. Vectors of high and of low parts alternate, and `offsets` is read to a whole vector.
    """
    cells = items(targets, first)
    for k in range(0, len(offsets), LANES):
        rows = gather_transposed(tile, first, offsets, k)
        for r in range(LANES):
            at = cells[r] + 16 * k
            high, error = two_sum(read_vector(FLOAT64, at), rows[r])
            write(at, high)
            write(at + 8 * LANES, read_vector(FLOAT64, at + 8 * LANES) + error)


@helper
def empty_few(few: Array, count: int, sums: Array) -> None:
    """Move each cell but the first to the one before it in `sums`."""
    for cell in range(len(sums)):
        for k in range(count):
            at = address_of(sums, 2 * sums.shape[2] * cell + k)
            own = 2 * padded(count) * (cell + 1) + (k & -LANES) + k
            _add_number(at, 8 * sums.shape[2], item(few, own), item(few, own + LANES))
            set_item(few, own, 0.0)
            set_item(few, own + LANES, 0.0)
