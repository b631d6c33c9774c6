"""Discounting sums on the host, and taking a part out of them.

Rounding stays behind when the rows that caused it go. So each key keeps its *wear*: the size of
the squares that have been through a subtraction, of which about 1e-31 is error in what is left.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ..backends import host
from ..columns import Array
from ..design.terms import term_label
from ..errors import DataError
from ..solvers.least_squares import solve_in_batches
from ..solvers.precision import SUM_NOISE, Imprecise, as_found
from ..statistics.arrange import Arrangement
from ..statistics.cross_products import CrossProducts, total_of
from ..statistics.keyed import KeyedTable
from ..statistics.parts import FORGOTTEN, Parts, about_means, as_pair
from ..statistics.regrouping import without_unused

# Within this share of the wear, a sum cannot be told from zero.
_NOISE = SUM_NOISE**2
# Of the weight and of the count, the share that is no rows at all. Counts are summed in float64.
_NO_WEIGHT, _NO_COUNT = 1e-20, 1e-10
# Wear over scatter: past the first a solve may miss a redundant term, and past the second any
# solve has fewer than about twelve digits.
_WEAR_TO_CHECK, _MOST_WEAR = 1e7, 1e18
# What wear is worth in the squares of float64 sums, which solves know how to judge.
_IN_FLOAT64 = 1e-15
# A column that may vary by no more than this, of its usual spread or of its value, is constant.
_OF_SPREAD, _OF_VALUE = 1e-9, 1e-12


class _Wear(NamedTuple):
    """Views of one table of totals, by key and dense column."""

    about_origin: Array
    about_zero: Array
    count: Array


def wear_names(sums: CrossProducts) -> tuple[str, ...]:
    return tuple(f"wear {place}" for place in range(2 * sums.gram.packing.width + 1))


def _wear(sums: CrossProducts) -> Array:
    return sums.totals.table(wear_names(sums), host()).used[:, 0]


def _scaled(sums: CrossProducts, factor: Fraction) -> CrossProducts:
    """A copy. Rows that were dropped have no weight, and so change only their sign."""
    assert sums.design is not None
    copy, sign = total_of([sums], sums.design, host()), 1 if factor > 0 else -1
    factors = {("dropped",): Fraction(sign), wear_names(sums): abs(factor)}
    for names, table in copy.totals.tables.items():
        _multiply(table, factors.get(names, factor))
    for table in (copy.gram.packed, *(copy.levels.parts() if copy.levels else ())):
        _multiply(table, factor)
    copy.rows_read, copy.gaps = sign * sums.rows_read, {c: sign * n for c, n in sums.gaps.items()}
    return copy


def _multiply(table: KeyedTable, factor: Fraction) -> None:
    values = np.moveaxis(table.used, -2, 0)
    product = np.zeros((1, 2, 1, values.size // 2))
    pair = np.reshape(as_pair(factor), (1, 2, 1, 1))
    host().multiply_add(product, pair, values.reshape(product.shape))
    values[...] = product.reshape(values.shape)


def discounted(sums: CrossProducts, factor: Fraction) -> CrossProducts:
    """Groups and levels that have faded to nothing go."""
    sums = _scaled(sums, factor)
    count = sums.total("count", host())
    _clear_keys(sums, is_gone := (count > 0) & (count < FORGOTTEN))
    _clear_cells(sums, sums.gram.weight, np.zeros(sums.gram.origin.used.shape))
    return without_unused(sums, is_gone)


def difference(
    total: CrossProducts, part: CrossProducts, factor: Fraction, error: float, left: Parts
) -> CrossProducts:
    """`total` less `factor` times `part`, whose weight may be out by the share `error`."""
    assert total.design is not None
    mine, theirs = _scaled(total, Fraction(1)), _scaled(part, -factor)
    _wear_down(mine, 1.0)
    _wear_down(theirs, 1 + error / _NOISE)
    sums = total_of([mine, theirs], total.design, host())
    width, worn = sums.gram.packing.width, _wear(sums)
    wear = _Wear(worn[:, :width], worn[:, width:-1], worn[:, -1])
    is_empty = sums.gram.weight <= _NO_WEIGHT * wear.about_zero[:, 0]
    if (is_empty & (sums.total("count", host()) > _NO_COUNT * wear.count)).any():
        raise _too_few_digits("the weights")
    is_gone = np.zeros(len(is_empty), bool)
    is_gone[sums.index.extend(part.index).keys] = True
    is_gone &= is_empty & (sums.total("dropped", host()) <= 0)
    _clear_cells(sums, wear.about_zero[:, 0], wear.about_zero)
    _clear_keys(sums, is_empty)
    _check_digits(sums, wear.about_origin, _centre(sums, wear, left))
    sums.gaps = {column: count for column, count in sums.gaps.items() if count > 0}
    return without_unused(sums, is_gone)


def _wear_down(sums: CrossProducts, times: float) -> None:
    packing, packed, origin, _ = sums.gram.grams
    squares, count = abs(packed[:, 0, packing.diagonal]), abs(sums.total("count", host()))
    about_zero = squares + squares[:, :1] * origin**2
    wear = _wear(sums)
    wear[...] = np.hypot(wear, times * np.column_stack([squares, about_zero, count]))


def _clear_keys(sums: CrossProducts, chosen: Array) -> None:
    totals = [table for names, table in sums.totals.tables.items() if names != ("dropped",)]
    for table in (*sums.gram.parts(), *totals, *(sums.levels.parts() if sums.levels else ())):
        table.used[chosen] = 0.0


def _clear_cells(sums: CrossProducts, weight: Array, wear: Array) -> None:
    """Zero the cells that are nothing beside `weight`, and the sums that are only rounding."""
    assert sums.design is not None
    for plan in sums.design.tables:
        assert sums.levels is not None
        cells = sums.levels.tables[plan.factors].used[..., : len(plan.pairs)]
        by_key = (slice(None), *[None] * len(plan.factors))
        noise = _NOISE * np.sqrt(wear)[:, np.array(plan.pairs)].prod(axis=2)
        is_kept = abs(cells[..., 0, :]) > noise[by_key]
        if (0, 0) in plan.pairs:
            weights = cells[..., 0, plan.pairs.index((0, 0))]
            is_kept &= (weights > _NO_WEIGHT * weight[by_key])[..., None]
        cells *= is_kept[..., None, :]


def _centre(sums: CrossProducts, wear: _Wear, left: Parts) -> Array:
    """Move the origins to the rows that are left, and make a column that is constant exactly so.

    Returns the scatter by key and column.
    """
    batch = about_means(sums)
    packing, packed, means = batch.packing, batch.gram, batch.origin
    weight = np.maximum(packed[:, 0, :1], 1e-300)
    offsets = packed[:, 0, packing.starts]
    scatter = packed[:, 0, packing.diagonal] - offsets * (offsets / weight)
    scatter[:, 0] = weight[:, 0]
    unseen = np.sqrt(_NOISE * wear.about_origin / weight)
    is_flat = (scatter <= _NOISE * wear.about_origin) & (
        unseen
        <= np.maximum(_OF_SPREAD * _usual_spreads(left, packing.width), _OF_VALUE * abs(means))
    )
    means[is_flat & (abs(means) <= _NOISE * np.sqrt(wear.about_zero / weight))] = 0.0
    sums.gram.packed.used[...] = packed * ~is_flat[:, packing.pairs].any(axis=2)[:, None]
    sums.gram.origin.used[...] = means
    wear.about_origin[is_flat] = 0.0
    return scatter * ~is_flat


def _usual_spreads(parts: Parts, width: int) -> Array:
    """The median over the parts. A column that is zero in them all is known to be constant."""
    spreads = np.array([np.full(width, np.inf), *(part.spreads for part in parts)])
    spreads = np.sort(np.where(spreads > 0, spreads, np.inf), axis=0)
    return spreads[np.maximum(np.isfinite(spreads).sum(axis=0) - 1, 0) // 2, np.arange(width)]


def _check_digits(sums: CrossProducts, wear: Array, scatter: Array) -> None:
    is_worn = wear / _WEAR_TO_CHECK > scatter
    if not is_worn.any():
        return
    is_lost = wear / _MOST_WEAR > scatter
    if not is_lost.any() and _solves_precisely(sums, wear * is_worn):
        return
    column = int((is_lost if is_lost.any() else is_worn).any(axis=0).argmax())
    assert sums.design is not None
    raise _too_few_digits(repr(term_label(sums.design.dense[column])) if column else "the weights")


def _solves_precisely(sums: CrossProducts, wear: Array) -> bool:
    """Terms that are nearly redundant need more digits. A key with too few rows is no test."""
    contrasts, gram = as_found(sums), sums.gram
    keys = np.flatnonzero(wear.any(axis=1) & (sums.total("count", host()) > contrasts.size))
    gram.float64_squares = KeyedTable((gram.keys,), gram.origin.entry, np)
    gram.float64_squares.used[...] = _IN_FLOAT64 * wear
    try:
        if len(keys):
            equations = Arrangement(sums, contrasts, host()).equations
            solve_in_batches(equations, keys, contrasts.size, host())
    except Imprecise:
        return False
    finally:
        gram.float64_squares = None
    return True


def _too_few_digits(named: str) -> DataError:
    return DataError(
        f"Subtracting would leave too few digits: the values of {named} that would go are far "
        "larger than those that would stay. Add up the other parts afresh instead."
    )
