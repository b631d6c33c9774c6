"""The best that an expert could do in a dozen lines of NumPy, SciPy or Polars.

They take every short cut that the benchmark's data allows: they do not centre, check for gaps or
rank, or work out errors unless asked, and they use keys from 0 up as indices.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from scipy import sparse

from fastreg.machine import cores

from .case import Peer
from .data import Table

NUMPY = "NumPy"


def numpy(work: Callable[..., Any], *others: str, target: str = "y", **options: Any) -> Peer:
    """`work` is given the predictors, the target and the other columns, as arrays."""

    def prepare(table: Table) -> Any:
        given = [table["arrays"][name] for name in ("X", target, *others)]
        return lambda: work(*given)

    return Peer(NUMPY, prepare, **options)


def gram(x: Any, y: Any, root: Any = None) -> Any:
    """Of the columns 1, x and y, each times `root`, which x and y must include already."""
    root = np.ones(len(y)) if root is None else root
    (sums, xy), ends = np.stack([root, y]) @ x, [[root @ root, root @ y], [root @ y, y @ y]]
    found = np.empty((len(xy) + 2,) * 2)
    found[1:-1, 1:-1], found[np.ix_([0, -1], [0, -1])] = x.T @ x, ends
    found[0, 1:-1] = found[1:-1, 0] = sums
    found[-1, 1:-1] = found[1:-1, -1] = xy
    return found


def solved(grams: Any) -> Any:
    return np.linalg.solve(grams[..., :-1, :-1], grams[..., :-1, -1:])[..., 0]


def centred(sums: Any) -> Any:
    """The covariances of x and y."""
    means = sums[0, 1:] / sums[0, 0]
    return sums[1:, 1:] / sums[0, 0] - np.outer(means, means)


def with_intercept(sums: Any, slopes: Any) -> Any:
    return np.vstack([(sums[0, -1] - sums[0, 1:-1] @ slopes) / sums[0, 0], slopes])


def indicators(codes: Any, values: Any = None) -> Any:
    """A row for each level, and a column for each row of the data."""
    values = np.ones(len(codes)) if values is None else values
    return sparse.csc_array((values, codes, np.arange(len(codes) + 1)))


def parquet_gram(table: Table) -> Any:
    """A row group to each thread at a time."""
    columns = [*table.names, "y"]

    def part(group: int) -> Any:
        rows = pq.ParquetFile(path, memory_map=True).read_row_group(group, columns, False)
        found = np.ones((len(columns) + 1, len(rows)))
        for row, column in zip(found[1:], rows.columns, strict=True):
            row[:] = column.to_numpy()
        return found @ found.T

    path = table["parquet"]
    with ThreadPoolExecutor(cores()) as pool:
        return sum(pool.map(part, range(pq.read_metadata(path).num_row_groups)))


def on_parquet(answer: Callable[[Table, Any], Any]) -> Peer:
    def prepare(table: Table) -> Any:
        from threadpoolctl import ThreadpoolController

        @ThreadpoolController().wrap(limits=1)
        def run() -> Any:
            return answer(table, parquet_gram(table))

        return run

    return Peer("pyarrow + NumPy", prepare)


def grams_by_key(columns: list[Any], total: Callable[[Any], Any], counts: Any) -> Any:
    """`total` sums a column by key. The Grams have the constant first."""
    found = np.empty((len(columns) + 1, len(columns) + 1, *np.shape(counts)))
    found[0, 0] = counts
    for j, column in enumerate(columns, 1):
        found[0, j] = found[j, 0] = total(column)
    for i, j in combinations_with_replacement(range(len(columns)), 2):
        if i < len(columns) - 1:  # The target's own square is not needed.
            found[i + 1, j + 1] = found[j + 1, i + 1] = total(columns[i] * columns[j])
    return np.moveaxis(found, (0, 1), (-2, -1))


def newton(x: Any, y: Any, start: float, slopes: Callable[[Any, Any], tuple[Any, Any]]) -> Any:
    """`slopes` gives each row's score and curvature, from the target and the linear predictor."""
    coef = np.append(start, np.zeros(x.shape[1]))
    while True:
        sums = 0
        for first in range(0, len(y), 1 << 13):  # Blocks stay in the cache.
            rows = x[first : first + (1 << 13)]
            score, curvature = slopes(y[first : first + (1 << 13)], coef[0] + rows @ coef[1:])
            root = np.sqrt(curvature)
            sums = sums + gram(rows * root[:, None], score / root, root)
        coef += (step := solved(sums))
        if abs(step).max() < 3e-4:  # The next would be about its square.
            return coef
