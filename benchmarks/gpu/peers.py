"""What one would write by hand, and the machine's limits. Each design has ones in front."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any

import cupy
import cupyx
import numpy as np
import pyarrow.parquet as pq

from fastreg import machine

from .timing import Timed, timed

# A step this short leaves the peers within AGREEMENT of the solution, and no nearer than they must.
_LAST_STEP, _MOST_STEPS = 1e-6, 50


def in_torch(work: Callable[..., Any], *arrays: Any) -> Timed:
    """On the same memory. The time includes bringing the answer to the host."""
    import torch

    tensors = [torch.from_dlpack(array) for array in arrays]
    cupy.get_default_memory_pool().free_all_blocks()
    found = timed(lambda: work(torch, *tensors).cpu().numpy())
    torch.cuda.empty_cache()
    return found


def normal_equations(library: Any, design: Any, y: Any) -> Any:
    return library.linalg.solve(design.T @ design, design.T @ y)


def grouped_equations(torch: Any, design: Any, y: Any, keys: Any) -> Any:
    terms, step = design.shape[1], 1 << 23
    sums = design.new_zeros((int(keys.max()) + 1, terms, terms + 1))
    for start in range(0, len(y), step):
        x, target, key = (part[start : start + step] for part in (design, y, keys))
        both = torch.cat([x, target[:, None]], dim=1)
        sums.index_add_(0, key, x[:, :, None] * both[:, None, :])
    return torch.linalg.solve(sums[:, :, :terms], sums[:, :, terms])


def newton(torch: Any, design: Any, y: Any) -> Any:
    """Logistic regression."""
    coef, y = design.new_zeros(design.shape[1]), y.to(design.dtype)
    for _ in range(_MOST_STEPS):
        mean = torch.sigmoid(design @ coef)
        hessian = design.T @ (design * (mean * (1 - mean))[:, None])
        coef += (step := torch.linalg.solve(hessian, design.T @ (y - mean)))
        if step.abs().max() < _LAST_STEP**0.5:  # The next would be about its square.
            break
    return coef


def gauss_newton(torch: Any, t: Any, y: Any, start: Any) -> Any:
    """a + b exp(-r t), for a curve in each row. Batched products of so few columns are slower."""
    theta = start.repeat(len(y), 1)
    gram = y.new_full((len(y), 3, 3), y.shape[1])
    for _ in range(_MOST_STEPS):
        a, b, r = theta.T[:, :, None]
        by_b = (-r * t).exp_()
        fall = b * by_b
        residual, by_r = (y - a).sub_(fall), fall.mul_(t).neg_()
        columns = {1: by_b, 2: by_r}
        for i, column in columns.items():
            gram[:, 0, i] = gram[:, i, 0] = column.sum(dim=1)
        for i, j in combinations_with_replacement(columns, 2):
            gram[:, i, j] = gram[:, j, i] = torch.linalg.vecdot(columns[i], columns[j])
        slopes = [torch.linalg.vecdot(column, residual) for column in columns.values()]
        theta += (step := torch.linalg.solve(gram, torch.stack([residual.sum(dim=1), *slopes], 1)))
        if step.abs().max() < _LAST_STEP * theta.abs().max():
            break
    return theta


def grouped_bincounts(design: Any, y: Any, keys: Any, threads: int) -> Any:
    """On the host, with the pairs of columns shared among threads."""
    columns, terms = [*design.T, y], design.shape[1]
    sums = np.empty((keys.max() + 1, terms + 1, terms + 1))

    def add(pair: tuple[int, int]) -> None:
        i, j = pair
        sums[:, i, j] = sums[:, j, i] = np.bincount(keys, columns[i] * columns[j])

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(add, [*combinations_with_replacement(range(terms + 1), 2)][:-1]))
    return np.linalg.solve(sums[:, :terms, :terms], sums[:, :terms, terms:])[..., 0]


def decode(path: Path) -> None:
    metadata = pq.read_metadata(path)

    def read(group: int) -> None:
        with pq.ParquetFile(path, metadata=metadata, memory_map=True, pre_buffer=False) as file:
            file.read_row_group(group, use_threads=False)

    with ThreadPoolExecutor(machine.cores()) as pool:
        list(pool.map(read, range(metadata.num_row_groups)))


@cache
def copy_rate(scale: float) -> float:
    """Bytes read and written in a second."""
    source = cupy.random.RandomState(0).random_sample(int(scale * 2**29))
    target = cupy.empty_like(source)
    return float(2 * source.nbytes / timed(lambda: target.__setitem__(..., source)).seconds)


@cache
def bus_rate(scale: float) -> float:
    source = cupyx.empty_pinned((int(scale * 2**25),))
    source[:] = np.arange(len(source))
    target = cupy.empty(len(source))
    return float(source.nbytes / timed(lambda: target.set(source)).seconds)
