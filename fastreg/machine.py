"""The cores and memory that this process may use, and the threads that use those cores."""

import os
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any, TypeVar

from .errors import LimitError, OptionError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_SIZE = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]*)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's groups and of all above them, whose limits bind it too."""
    try:
        lines = _MEMBERSHIP.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        # Version 2 names no controller. In a container, the top folder is often the only one.
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            yield from (_GROUPS / controllers / folder for folder in (own, *own.parents))


def _limit_in(folder: Path, *names: str) -> list[int]:
    """The numbers in these files, or none if they set no limit."""
    try:
        numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
    except (OSError, ValueError):  # The other version's file, or "max".
        return []
    return numbers if all(number > 0 for number in numbers) else []


@cache
def _cpu_quota() -> int:
    quotas = [
        _limit_in(folder, "cpu.max") or _limit_in(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for folder in _control_groups("cpu")
    ]
    return min((-(-time // period) for time, period in filter(None, quotas)), default=1 << 20)


def _scheduled_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def cores() -> int:
    """How many threads a call uses unless it is told."""
    if asked := os.environ.get("FASTREG_THREADS", "").strip():
        if not (asked.isdecimal() and int(asked)):
            raise OptionError(f"FASTREG_THREADS must be a whole number above 0, not {asked!r}.")
        return int(asked)
    usable = min(_scheduled_cores(), _cpu_quota())
    # This is how joblib, Dask and job schedulers give each worker its share.
    if not (shares := os.environ.get("OMP_NUM_THREADS")):
        return usable
    share = shares.partition(",")[0].strip()
    return min(usable, int(share)) if share.isdecimal() and int(share) else usable


@cache
def memory() -> int:
    if not hasattr(os, "sysconf"):
        return 16 << 30
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _control_groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _limit_in(folder, name)
    return min(limits)


def memory_bound(given: object) -> int | None:
    """The bytes that `memory=`, or else FASTREG_MEMORY, allows a call to keep."""
    option = "memory"
    if given is None:
        option = "FASTREG_MEMORY"
        if not (given := os.environ.get(option)):
            return None
    size = float(given) if isinstance(given, Real) else 0.0
    if isinstance(given, str) and (match := _SIZE.fullmatch(given)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        size = float(number) * (1024 if binary else 1000) ** power
    # A small bare number was surely meant in another unit.
    if not 1e5 <= size < 1e30:
        raise OptionError(f"{option} must be a size of 100kB or more, like '4GB', not {given!r}.")
    return int(size)


def check_fits(size: float, available: int, what: str, advice: str) -> None:
    if size > 0.8 * available:
        raise LimitError(
            f"{what} would need {_size_text(size)}, and there is {_size_text(available)}. {advice}"
        )


def _size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


_blas_owner = threading.RLock()


def _forget_threads() -> None:
    """A child has neither the pool's threads nor one that held the lock."""
    global _blas_owner
    _blas_owner = threading.RLock()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  It has a BLAS of its own, which numba would load later.
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped, unused-ignore]

    return ThreadpoolController().select(user_api="blas")


def has_spare_cores(threads: int) -> bool:
    return threads < _scheduled_cores()


@contextmanager
def blas_limit(threads: int) -> Iterator[None]:
    """Lower the threads of BLAS to this many.

    The setting may be the whole process's, so one thread at a time changes and restores it. Others
    neither wait nor touch it.
    """
    owner = _blas_owner
    if not has_spare_cores(threads) or not owner.acquire(blocking=False):
        yield
        return
    try:
        over = [lib.filepath for lib in _blas().lib_controllers if lib.num_threads > threads]
        if not over:
            yield
            return
        with _blas().select(filepath=over).limit(limits=threads):
            yield
    finally:
        owner.release()


@cache
def _pool() -> ThreadPoolExecutor:
    """It starts a thread only when none is idle. Waiting on storage takes more than the cores."""
    return ThreadPoolExecutor(max(64, 2 * _scheduled_cores()), "fastreg")


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """The results in order, or the error of the first item that has one."""
    if (threads := min(len(items), threads)) <= 1:
        return [work(item) for item in items]
    pending = deque(enumerate(items))
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def drain() -> None:
        with suppress(IndexError):
            while True:
                position, item = pending.popleft()
                try:
                    results[position] = work(item)
                except BaseException as error:
                    errors[position] = error
                    pending.clear()

    # The main thread stays free for Ctrl-C. Others join in, so they never wait for a full pool.
    joins_in = threading.current_thread() is not threading.main_thread()
    try:
        tasks = [_pool().submit(drain) for _ in range(threads - joins_in)]
        if joins_in:
            drain()
        for task in tasks:
            if pending or not task.cancel():
                task.result()
    finally:
        pending.clear()
    if errors:
        raise errors[min(errors)]
    return [results[position] for position in range(len(items))]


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
