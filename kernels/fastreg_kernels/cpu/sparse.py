"""Products with a sparse matrix: its rows' starts, their columns, and any values but all 1."""

from typing import Any

from ..layout import INFINITE, MISSING
from .jit import helper, inline, kernel
from .simd import address_of, item, prefetch, set_item
from .twofold import add_product, multiply, two_sum

Array = Any
_VALUES_IN_CACHE = 1 << 15


@helper
def fetch(matrix: Any, first: int, count: int, values: Array) -> None:
    """Prefetch what some rows will need of a long vector. This loop has no branch to wait for."""
    starts, columns, _ = matrix
    if len(values) > _VALUES_IN_CACHE:
        for at in range(item(starts, first), item(starts, first + count)):
            prefetch(address_of(values, item(columns, at)))


@helper
def add_dots(matrix: Any, first: int, count: int, coef: Array, out: Array) -> None:
    """out[r] += coef . row (first + r)."""
    starts, columns, values = matrix
    at = item(starts, first)
    fetch(matrix, first, count, coef)
    for r in range(count):
        stop, total = item(starts, first + r + 1), 0.0
        if len(values):
            while at < stop:
                total, at = total + item(coef, item(columns, at)) * item(values, at), at + 1
        else:
            while at < stop:
                total, at = total + item(coef, item(columns, at)), at + 1
        set_item(out, r, item(out, r) + total)


@helper
def add_multiples(matrix: Any, first: int, count: int, factors: Array, out: Array) -> None:
    """out += factors[r] row (first + r)."""
    starts, columns, values = matrix
    at = item(starts, first)
    fetch(matrix, first, count, out)
    for r in range(count):
        stop, factor = item(starts, first + r + 1), item(factors, r)
        if len(values):
            while at < stop:
                j = item(columns, at)
                set_item(out, j, item(out, j) + factor * item(values, at))
                at += 1
        else:
            while at < stop:
                j = item(columns, at)
                set_item(out, j, item(out, j) + factor)
                at += 1


@kernel
def add_predictors(matrix: Any, coef: Array, keys: Array, out: Array) -> None:
    """out[q, r] += coef[key_r, q] . row r. There may be no keys."""
    rows = len(matrix[0]) - 1
    for q in range(coef.shape[1]):
        if not len(keys):
            add_dots(matrix, 0, rows, coef[0, q], out[q])
        for r in range(len(keys)):
            add_dots(matrix, r, 1, coef[keys[r], q], out[q, r:])


@inline
def _list_row(r: int, dense: Array, matrix: Any, places: Array, at: Array, z: Array) -> Any:
    """Write the places and values of a row's entries. Returns their count, and the row's status."""
    (starts, columns, values), count, status = matrix, len(dense), 0
    for j in range(count):
        at[j], z[j] = places[j], dense[j, r]
    for entry in range(starts[r], starts[r + 1]):
        at[count] = places[len(dense) + columns[entry]]
        z[count], count = values[entry] if len(values) else 1.0, count + 1
    for j in range(count):
        if z[j] != z[j]:
            return count, MISSING
        if z[j] - z[j] != 0.0:
            status = INFINITE
    return count, status


@kernel
def add_products(
    rows: Any, places: Array, cells: Array, origin: Array, layout: Any, room: Any, sums: Array
) -> None:
    """sums[cell_r, :, firsts[a] + seconds[b]] += w_r z_ra z_rb in double-double, about the origin.

    That is for every pair of entries whose places have b <= a, b < `terms`, or else b == a. With
    `lookup`, b is only among the dense ones, and the sum's place is lookup[b's number, a], if any.
    Rows with NaN or infinity are flagged. There may be no cells, weights or origin.
    """
    (dense, matrix, status, weights), (firsts, terms, lookup), (at, z, low) = rows, layout, room
    for r in range(len(status)):
        if status[r]:
            continue
        count, status[r] = _list_row(r, dense, matrix, places, at, z)
        if status[r]:
            continue
        cell, weight = cells[r] if len(cells) else 0, weights[r] if len(weights) else 1.0
        highs, lows = sums[cell, 0], sums[cell, 1]
        for j in range(count):
            is_shifted = len(origin) > 0 and 0 < j < len(dense)
            z[j], low[j] = two_sum(z[j], -origin[cell, at[j]] if is_shifted else 0.0)
        for j in range(count):
            a, (left, left_low) = item(at, j), multiply(weight, 0.0, z[j], low[j])
            for k in range(min(j + 1, len(dense)) if len(lookup) else j + 1):
                later, earlier = max(a, item(at, k)), min(a, item(at, k))
                if len(lookup):
                    to = lookup[k, a]
                elif earlier < terms or earlier == later:
                    to = item(firsts, later) + min(earlier, terms)
                else:
                    to = -1
                if to >= 0:
                    before = item(highs, to), item(lows, to)
                    total, rest = add_product(*before, left, left_low, item(z, k), item(low, k))
                    set_item(highs, to, total)
                    set_item(lows, to, rest)
