"""Windows on a GPU: a thread for each stretch of them, in double-double throughout."""

import cupy
import numpy as np

from ...columns import Array
from ...errors import LimitError
from ..base import Tolerances
from ..windows import MOST_COLUMNS_ON_A_GPU, WindowFits, Windows
from .launching import MULTIPROCESSORS, Table, blocks_for, dense, launch, resident

_LEAF_ROWS = _STRETCH_WINDOWS = 32
_THREADS = 128
_MOST_BLOCKS, _MOST_KEPT_VALUES = 4 * MULTIPROCESSORS, 1 << 27


def fit_windows(
    given: Windows, tolerances: Tolerances, places: Array | None, out: WindowFits
) -> Array | None:
    table, count = Table.of(given.columns), len(given.status)
    if (width := table.width) > MOST_COLUMNS_ON_A_GPU:
        raise LimitError(
            f"On a GPU, windows take up to {MOST_COLUMNS_ON_A_GPU - 2} predictors, and this has "
            f"{width - 2}. Use backend='cpu', with the data on the host."
        )
    module, gram_size = ("windows", table.kind, width), width * (width + 1) + 3
    usable, levels = dense(given.usable(cupy), np.int64), given.levels(_LEAF_ROWS, 2 * _LEAF_ROWS)
    rows = (table.on_device, count, given.status, usable, 0 if usable is None else len(usable))
    rows += (*map(dense, (given.weights, given.counts, given.clock)), given.rate, +given.intercept)
    nodes = cupy.empty(sum(levels) * (gram_size + width)) if levels else None
    for level, size in enumerate(levels):
        blocks = blocks_for(size, _THREADS)
        launch(("grow", *module), blocks, *rows, _LEAF_ROWS, nodes, level, threads=_THREADS)
    seeds = given.padded_seeds(gram_size + width, cupy)
    series = (_LEAF_ROWS, nodes, dense(given.starts, np.int64), len(given.starts) - 1, seeds)
    each = _THREADS * _STRETCH_WINDOWS
    blocks = min(blocks_for(count, each), _MOST_BLOCKS, _MOST_KEPT_VALUES // (each * gram_size))
    first, stop, places = (dense(a, np.int64) for a in (given.first, given.stop, places))
    limits = resident(np.array([*tolerances[1:], *tolerances.stored]))
    edges = (given.length, first, stop, given.min_rows)
    args = (*edges, limits, _STRETCH_WINDOWS, cupy.empty(blocks * each * gram_size), places, *out)
    launch(("fit", *module), blocks, *rows, *series, *args, threads=_THREADS)
    if seeds is not None:
        blocks = blocks_for(len(seeds), _THREADS)
        launch(("advance", *module), blocks, *rows, *series, threads=_THREADS)
    return seeds
