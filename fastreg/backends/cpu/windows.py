"""Sharing out windows among threads, in shares that do not depend on how many there are."""

from functools import partial
from typing import Any

import numpy as np

from fastreg_kernels.cpu import window_rows, window_solves, window_sums, windows
from fastreg_kernels.cpu.simd import LANES

from ... import machine
from ...columns import Array
from ..base import Backend, Tolerances
from ..windows import WindowFits, Windows
from .tiles import aligned, table_of

_LEAF_ROWS, _STRETCH_WINDOWS = 128, 256
# Up to here, summing a stretch's core afresh costs less than a tree.
_SHORTEST_WITH_A_TREE = 1024
# Some milliseconds, counted as (width + 4)^2 for each row.
_STEPS_FOR_A_TASK, _ROWS_FOR_A_TASK = 1 << 24, 1 << 16


def _flat(array: Array | None, dtype: type = np.float64) -> Array:
    return np.require(() if array is None else array, dtype, ["C", "A", "W"]).reshape(-1)


def fit_windows(
    backend: Backend, given: Windows, tolerances: Tolerances, places: Array | None, out: WindowFits
) -> Array | None:
    table, count = table_of(given.columns), len(given.status)
    width, usable = len(table), _flat(given.usable(np), np.int64)
    weights, counts, clock = map(_flat, (given.weights, given.counts, given.clock))
    rows = window_rows.Rows(
        table, given.status, usable, weights, counts, clock, given.rate, given.intercept
    )
    step = max(min(_STEPS_FOR_A_TASK // (width + 4) ** 2, _ROWS_FOR_A_TASK), 4 * _STRETCH_WINDOWS)
    node_size = window_sums.sizes(width, 0)[0]
    tree, seeds = _tree(rows, given, step, backend.threads), given.padded_seeds(node_size, np)
    starts, first, stop = (_flat(a, np.int64) for a in (given.starts, given.first, given.stop))
    edges = windows.Edges(starts, given.length, first, stop, _flat(seeds), given.min_rows)
    outputs = windows.Outputs(_flat(places, np.int64), *map(_flat, out))
    shared = (rows, tree, edges, outputs, _flat(tolerances.stored), tolerances[1:])
    longest = min(_STRETCH_WINDOWS, count)

    def fit(start: int) -> None:
        pending, work = np.empty(min(step, count - start), "u1"), window_solves.work_size(width)
        lanes, lists = np.empty(3 * window_solves.PITCH, np.int64), (3, longest + LANES)
        task = windows.Task(*shared, start, pending, aligned(work), lanes)
        windows.fit(task, _room(width, 2 * longest + 4), np.empty(lists, np.int64))

    machine.in_parallel(fit, range(0, count, step), backend.threads)
    if seeds is not None:
        window_sums.advance(rows, tree, starts, edges.seeds, _room(width))
    return seeds


def _room(width: int, grams: int = 2) -> tuple[Array, Array]:
    _, floats, integers = window_sums.sizes(width, grams)
    return np.empty(floats), np.empty(integers, np.int64)


def _tree(rows: Any, given: Windows, step: int, threads: int) -> Any:
    levels, width = given.levels(_LEAF_ROWS, _SHORTEST_WITH_A_TREE), len(rows.table)
    tree = window_sums.Tree(np.empty(sum(levels) * window_sums.sizes(width, 0)[0]), _LEAF_ROWS)

    def grow(level: int, size: int, first: int) -> None:
        stop = min(first + size, levels[level])
        window_sums.grow(rows, tree, level, first, stop, _room(width))

    for level, count in enumerate(levels):
        size = step // 16 if level else 1 + 2 * step // _LEAF_ROWS
        machine.in_parallel(partial(grow, level, size), range(0, count, size), threads)
    return tree
