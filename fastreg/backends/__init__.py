"""Choosing between the CPU and CUDA."""

import os
from functools import cache, lru_cache
from importlib.util import find_spec
from math import inf
from typing import Any, NamedTuple

from ..columns import Array
from ..errors import BackendError, check_choice, warn
from .base import (
    Backend,
    CellSums,
    Grams,
    Operands,
    Problems,
    SortedRows,
    System,
    Tolerances,
    WeightedColumns,
    bookkeeping,
    rows_of,
)

__all__ = [
    "Backend",
    "CellSums",
    "Grams",
    "Operands",
    "Problems",
    "SortedRows",
    "System",
    "Tolerances",
    "WeightedColumns",
    "Workload",
    "adopt",
    "bookkeeping",
    "choose",
    "host",
    "obstacle",
    "rows_of",
]

# Rough rates from which `auto` estimates a job, set by its times on an H100 beside 16 cores.
_PRODUCTS_A_SECOND_A_CORE, _SCALING = 25e9, 0.7
_PRODUCTS_TO_READ_A_VALUE, _SECONDS_TO_SOLVE_A_PAIR = 24, 1e-7
_BUS_BYTES_A_SECOND, _STAGED_BYTES_A_SECOND_A_CORE = 15e9, 4e9
# A fit of data on the card took 0.6 ms at least, and data from the host must be staged too.
_SECONDS_TO_START_CUDA, _SECONDS_TO_LAUNCH = 2.0, 0.001
# Of the rate of a matrix product, what our kernels reach.
_SHARE_OF_A_CARD = 0.7
_BROKEN = "CuPy is installed but does not work"


class Workload(NamedTuple):
    rows: int | None
    """None for a stream of unknown length."""
    columns: int
    passes: int = 1
    device: int | None = None
    """The GPU that holds the data, if one does."""
    memory: int | None = None
    """The bytes that the call may keep, if the user has said."""


@lru_cache(maxsize=32)
def host(threads: int = 1, memory: int | None = None) -> Backend:
    from .cpu import Cpu

    return Cpu(threads, memory)


def _cuda(work: Workload, threads: int) -> Backend:
    from .cuda import Cuda

    return Cuda(work.device, threads, work.memory)


@cache
def obstacle() -> str | None:
    """Why CUDA cannot be used, if it cannot. CuPy imports even with no driver or cuBLAS."""
    if find_spec("cupy") is None:
        return "CuPy is not installed (see the extras cuda12 and cuda13)"
    try:
        from .cuda import probe

        return probe()
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        return f"{_BROKEN} ({type(error).__name__}: {cause})"


if hasattr(os, "register_at_fork"):  # A child cannot use its parent's CUDA context.
    os.register_at_fork(after_in_child=obstacle.cache_clear)


@cache
def _warn_once(reason: str) -> None:
    warn(f"{reason}. Using the CPU.")


def adopt(array: Any) -> Array:
    """A CuPy view of another library's array on a GPU."""
    if reason := obstacle():
        raise BackendError(f"The data is on a GPU, but {reason}.")
    from .cuda.loading import adopt

    return adopt(array)


def _why_not_worth_it(work: Workload, threads: int, card_rate: float = inf) -> str | None:
    started = obstacle.cache_info().currsize > 0
    rows = 1 << 20 if work.rows is None else work.rows
    cores, columns = threads**_SCALING, work.columns
    products = rows * columns * (columns / 2 + _PRODUCTS_TO_READ_A_VALUE)
    seconds = products / (_PRODUCTS_A_SECOND_A_CORE * cores) + columns**2 * _SECONDS_TO_SOLVE_A_PAIR
    saved = (seconds - _SECONDS_TO_LAUNCH) * work.passes - _SECONDS_TO_START_CUDA * (not started)
    if saved < 0:
        return "the job is too small to repay starting the GPU"
    rate = min(_STAGED_BYTES_A_SECOND_A_CORE * cores, _BUS_BYTES_A_SECOND)
    crossings = work.passes if work.passes <= 2 else 1  # For more, the data stays on the card.
    if (saved := saved - 8 * rows * columns * crossings / rate) < 0:
        return "copying the data to the GPU would take longer than the fit"
    if saved < work.passes * products / (_SHARE_OF_A_CARD * card_rate):
        return "this GPU is too slow in float64 to beat the CPU"
    return None


def _why_not_this_card(work: Workload, threads: int) -> str | None:
    from .cuda import float64_rate

    return _why_not_worth_it(work, threads, float64_rate())


def requested(name: str | None) -> str:
    name = (os.environ.get("FASTREG_BACKEND") or "auto") if name in (None, "auto") else name
    check_choice("backend", name, ("auto", "cpu", "cuda"))
    return str(name)


def choose(name: str, work: Workload, threads: int) -> tuple[Backend, str]:
    """The backend for a job, and the reason. `name` is as `requested` gives it."""
    if name == "cpu":
        if work.device is not None:
            raise BackendError("The data is on a GPU. Use backend='cuda', or copy it to the host.")
        return host(threads, work.memory), "it was asked for"
    if name == "cuda" or work.device is not None:
        if reason := obstacle():
            raise BackendError(f"The cuda backend cannot run: {reason}.")
        reason = "it was asked for" if name == "cuda" else "the data is on a GPU"
        return _cuda(work, threads), reason
    if (
        reason := _why_not_worth_it(work, threads)
        or obstacle()
        or _why_not_this_card(work, threads)
    ):
        if reason.startswith(_BROKEN):
            _warn_once(reason)
        return host(threads, work.memory), reason
    return _cuda(work, threads), "a GPU is usable, and the job is large enough to repay it"
