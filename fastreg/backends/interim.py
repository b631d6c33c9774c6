"""Primitives in array code, until each backend has kernels for them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..columns import Array, Numbers
from ..machine import interruptibly
from . import wide
from .base import CellSums, Grams, System, Tolerances, WeightedColumns, rows_of
from .solved import Solved
from .wide import column_squares

Backend = Any
_ROWS = 31
_MOST_VALUES = 1 << 20
_MOST_RUNS, _PRODUCTS_TO_REPAY_A_RUN = 64, 1 << 18


class Factored(NamedTuple):
    coef: Array
    """By key, part (high or low), target and term."""
    inverse_cholesky: Array
    squares: Array
    """By key: the residual, and then the explained, sum of squares of each target."""

    @classmethod
    def empty(cls, keys: int, terms: int, targets: int, xp: Any) -> "Factored":
        shapes = ((keys, 2, targets, terms), (keys, terms, terms), (keys, 2, targets))
        return cls(*map(xp.empty, shapes))


def _first_usable(sample: WeightedColumns, width: int, backend: Backend) -> Array:
    """Some of the first usable rows, on the host, by column. There may be none."""
    start, count, zeros = 0, _ROWS, backend.xp.zeros(width)
    while True:
        window = slice(start, start + count)
        status = backend.to_host(sample.status[window])
        columns = rows_of(sample.columns, window) if start else sample.columns
        values = backend.to_host(backend.widen(columns, len(status), zeros))
        if np.count_nonzero(status) or not np.isfinite(values).all():
            values = values[:, np.isfinite(values).all(axis=0) & (status == 0)]
        start, count = start + count, max(_ROWS, min(16 * count, _MOST_VALUES // width))
        if values.size or start >= len(sample.status):
            return values[:, :_ROWS]


def choose_origin(sample: WeightedColumns, exact: bool, backend: Backend) -> Array:
    """The medians of the first usable rows, after a 1; all zeros if no row is usable.

    A median is one of the values, so a constant column becomes exactly zero.
    """
    width = 1 + sum(column.width for column in sample.columns)
    values = np.sort(_first_usable(sample, width, backend), axis=1)
    if not values.size:
        return backend.xp.zeros(width)
    median = values[:, values.shape[1] // 2]
    if exact:
        # Double-double has digits to spare, and a shift that rounds would double its work.
        with np.errstate(over="ignore"):
            median = median * (values[:, -1] - values[:, 0] <= abs(median) / 4)
    return backend.to_device(median)


def add_grams(
    backend: Backend,
    rows: WeightedColumns,
    keys: Array | None,
    grams: Grams,
    tables: Sequence[CellSums] = (),
) -> None:
    xp = backend.xp
    if keys is None:
        _add_dense(backend, rows, 0, grams)
    else:
        most_runs = min(_MOST_RUNS, len(keys) * grams.packing.length // _PRODUCTS_TO_REPAY_A_RUN)
        changes = keys[1:] != keys[:-1]
        if int(xp.count_nonzero(changes)) < most_runs:
            edges = [0, *(backend.to_host(xp.flatnonzero(changes)) + 1).tolist(), len(keys)]
            for start, stop in pairwise(edges):
                if (key := int(keys[start])) >= 0:
                    part = slice(start, stop)
                    weights = None if rows.weights is None else rows.weights[part]
                    some = WeightedColumns(rows_of(rows.columns, part), rows.status[part], weights)
                    _add_dense(backend, some, key, grams)
        else:
            backend.cell_sums(rows, CellSums(keys, grams.packing.pairs, grams.packed), grams.origin)
    for table in tables:
        backend.cell_sums(rows, table)


def _add_dense(backend: Backend, rows: WeightedColumns, key: int, grams: Grams) -> None:
    gram, origin, exact = grams.packed[key], grams.origin[key], grams.float64_squares is None
    if not origin[0]:
        origin[:] = choose_origin(rows, exact, backend)
    diagonal = backend.to_device(grams.packing.diagonal)
    before = gram[0].take(diagonal)
    backend.gram(rows, origin, grams.packing.terms, exact, gram)
    if grams.float64_squares is not None:
        with np.errstate(all="ignore"):
            grams.float64_squares[key] += gram[0].take(diagonal) - before


def solve(backend: Backend, system: System, limits: Tolerances) -> Solved:
    xp, (packing, gram, origin, rough) = backend.xp, system.grams
    terms, diagonal = packing.terms, backend.to_device(packing.diagonal)
    keys = xp.arange(len(gram)) if system.keys is None else system.keys
    gram, origin = gram[keys], origin[keys]
    rough = xp.zeros(origin.shape) if rough is None else rough[keys]
    solved = Solved.empty(len(gram), terms, packing.targets, xp)
    solved.weight[:, 0], squares = gram[:, 0, 0], gram[:, 0].take(diagonal, axis=1)
    is_in_range = ((squares > limits.least_square) & (squares < limits.most_square)).all()
    if system.excluded is not None:
        kept = xp.ones(origin.shape, bool)
        kept[:, 1:terms] = ~system.excluded[:, 1:]
        left, right = (kept.take(backend.to_device(s.copy()), axis=1) for s in packing.pairs.T)
        gram, rough = xp.where((left & right)[:, None], gram, 0.0), rough * kept
    if system.ridge is not None:
        extra = xp.zeros(gram.shape)
        extra[:, 0, diagonal[:terms]] = system.ridge
        backend.merge(gram, extra, xp.arange(len(gram)), None)
    if not system.intercept:  # A constant of no length is dropped like any such term.
        gram[:, :, 0] = 0.0
    squares = gram[:, 0].take(diagonal, axis=1)
    sums = gram[:, 0].take(backend.to_device(packing.starts[:terms]), axis=1)
    with np.errstate(all="ignore"):
        lengths = xp.sqrt(abs(squares))
        spread = full = lengths[:, :terms]
        if system.intercept:
            offset = sums / xp.maximum(lengths[:, :1], 1e-300)
            spread = xp.sqrt(xp.maximum(spread**2 - offset**2, 0.0))
            full = spread + abs(offset + lengths[:, :1] * origin[:, :terms])
        # How long a residual each column's own imprecision could leave.
        tolerance = backend.to_device(limits.stored) * full + limits.spread * spread
        tolerance += limits.sums * lengths[:, :terms]
        is_rough = (rough > 0).any(axis=1)
        coef, root, sums = _factor(backend, packing, gram, tolerance, is_rough)
        if not system.intercept:
            root[:, 0] = 0.0
        dropped = root.diagonal(axis1=1, axis2=2) < 0
        solved.inverse_cholesky[...] = root
        root = xp.where(dropped[..., None], 0.0, root)
        reach = lengths[:, terms:] + (abs(coef[:, 0]) * lengths[:, None, :terms]).sum(axis=2)
        rss = xp.where(sums[:, 0] > (limits.sums * reach) ** 2, sums[:, 0], 0.0)
        inverse = column_squares(root)
        # A term dropped on the evidence of rounded sums may have been dropped wrongly.
        doubtful = (inverse == 0) & (squares[:, :terms] > 0) & is_rough[:, None]
        inflated = rough[:, :terms] * inverse > limits.most_inflation
        cancels = rough[:, terms:] > limits.most_cancellation * rss
        verdicts = [(doubtful | inflated).any() | cancels.any(), dropped.any(), ~is_in_range]
        solved.verdicts[...] = xp.stack([xp.asarray(verdict) for verdict in verdicts])
        solved.rss[...], solved.explained[...], solved.origin[...] = rss, sums[:, 1], origin
        solved.level[...], solved.coef[...] = coef[:, 0, :, 0], coef[:, 0]
        # level + origin_y - slopes . origin_x cancels too much to be done in float64.
        total, point = xp.zeros((*coef.shape[:3], 1)), xp.zeros((len(gram), 2, terms, 1))
        total[:, 0, :, 0], point[:, 0, :, 0] = origin[:, terms:], -origin[:, :terms]
        point[:, 0, 0, 0] = 1.0
        if system.intercept:
            backend.multiply_add(total, coef, point)
            solved.coef[:, :, 0] = total[:, 0, :, 0]
        inverse[:, 0] = ((root * point[:, 0, None, :, 0]).sum(axis=2) ** 2).sum(axis=1)
        solved.lengths[...] = xp.sqrt(inverse)
    return solved


def _factor(
    backend: Backend, packing: Any, gram: Array, tolerance: Array, is_rough: Array
) -> Factored:
    if packing.terms <= wide.WIDEST_BY_ELIMINATION:
        return backend.eliminate(gram, tolerance, packing.targets)  # type: ignore[no-any-return]

    def solve_wide(*args: Any) -> Factored | None:
        if (found := wide._by_cholesky(*args)) is None:
            return None
        return Factored(found[0][None], found[1][None], backend.xp.stack(found[2:])[None])

    def each() -> list[Factored]:
        return [
            solve_wide(packing, gram[key], tolerance[key], bool(is_rough[key]), backend)
            or backend.eliminate(gram[key : key + 1], tolerance[key : key + 1], packing.targets)
            for key in range(len(gram))
        ]

    is_long = backend.xp is np and len(gram) * packing.terms > 400
    solved = interruptibly(each) if is_long else each()
    return Factored(*(backend.xp.concatenate(parts) for parts in zip(*solved, strict=True)))


def squared_norms(
    backend: Backend,
    columns: Sequence[Numbers],
    rows: int,
    origins: Array,
    coef: Array,
    keys: Array | None,
) -> Array:
    step, dense = max(1, (1 << 22) // rows), backend.xp.ascontiguousarray
    parts = (
        backend.linear_predictor(columns, rows, origins, dense(coef[:, i : i + step]), keys)
        for i in range(0, coef.shape[1], step)
    )
    with np.errstate(all="ignore"):
        return sum((part * part).sum(axis=0) for part in parts)
