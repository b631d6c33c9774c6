"""Timing one contender, in this process or in a fresh one."""

import cProfile
import ctypes
import gc
import json
import pstats
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from .case import Prepare
from .data import SIZE, Table

_SECONDS_OF_ROUNDS = {"full": 1.0, "quick": 0.2}
_SECONDS_TO_SETTLE = 0.25  # OpenBLAS, OpenMP and TBB threads spin for up to 0.2 s after a call.


@dataclass(frozen=True)
class Finished:
    """A whole process."""

    seconds: float
    peak: int
    answer: Any
    messages: str


def in_process(
    arguments: Sequence[str], read: Callable[[str], Any], env: Mapping[str, str] | None = None
) -> Finished:
    """Run a fresh Python with these arguments, and `read` the answer from its output."""
    launcher = [sys.executable, "-I", "-S", str(Path(__file__).with_name("process.py"))]
    command = [*launcher, sys.executable, *arguments]
    done = json.loads(subprocess.run(command, stdout=subprocess.PIPE, env=env, check=True).stdout)
    return Finished(done["seconds"], done["peak"], read(done["out"]), done["err"])


def watch_memory() -> Callable[[], int | None]:
    """Returns a function that tells how far resident memory has risen since, on Linux."""

    def peak() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    try:
        pa.default_memory_pool().release_unused()
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Lowers this process's peak to its present.
    except OSError:
        return lambda: None
    before = peak()
    return lambda: max(peak() - before, 0)


def _warm_up(prepare: Prepare, table: Table, slow: bool) -> tuple[Callable[[], Any], int]:
    """The call to time, and how many rounds it deserves."""
    if SIZE == "tiny":
        return prepare(table), 1
    if slow:
        prepare(table.small())()
        return prepare(table), 1
    run = prepare(table)
    started = time.perf_counter()
    run()
    rounds = int(_SECONDS_OF_ROUNDS[SIZE] / (time.perf_counter() - started))
    return run, min(max(rounds, 2), 5000)


def python_calls(prepare: Prepare, table: Table) -> int:
    """Those of a call that has been made before."""
    run, profile = prepare(table), cProfile.Profile()
    run()
    profile.runcall(run)
    return pstats.Stats(profile).total_calls


def measure(
    benchmark: Any, prepare: Prepare, table: Table, slow: bool
) -> tuple[dict[str, Any], Any]:
    """The best time and the peak memory, and the answer."""
    if SIZE != "tiny":
        gc.collect()
        time.sleep(_SECONDS_TO_SETTLE)
    run, rounds = _warm_up(prepare, table, slow)
    processes: list[Finished] = []

    def timed() -> Any:
        if isinstance(result := run(), Finished):
            processes.append(result)
        return result

    risen = watch_memory()
    result = benchmark.pedantic(timed, rounds=rounds)
    figures = {"seconds": benchmark.stats.stats.min, "rounds": rounds, "rise": risen()}
    if processes:
        seconds, peak = min(p.seconds for p in processes), max(p.peak for p in processes)
        return {"seconds": seconds, "rounds": rounds, "peak": peak}, result.answer
    return figures, result() if callable(result) else result
