"""The cores and memory that this process may use."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

from .errors import LimitError

Item = TypeVar("Item")
Result = TypeVar("Result")


def _container_limit(name: str) -> list[int]:
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):  # No control group, or "max".
        return []


@cache
def _cpu_quota() -> int:
    quota = _container_limit("cpu.max")
    return -(-quota[0] // quota[1]) if quota else 1 << 20


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, _cpu_quota())


@cache
def memory() -> int:
    if not hasattr(os, "sysconf"):
        return 16 << 30
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *_container_limit("memory.max")])


def check_fits(size: float, available: int, what: str, advice: str) -> None:
    if size > 0.8 * available:
        raise LimitError(
            f"{what} would need {size / 1e9:,.1f} GB, and there is {available / 1e9:,.1f} GB. "
            + advice
        )


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    if min(len(items), threads) <= 1:
        return [work(item) for item in items]
    pool = ThreadPoolExecutor(min(len(items), threads), "fastreg")
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def interruptibly(work: Callable[[], Result]) -> Result:
    """Run a long native call on another thread, so that Ctrl-C reaches this one at once."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="fastreg", daemon=True).start()
    return outcome.result()
