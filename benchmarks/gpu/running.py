"""Running parts so that one which fails, crashes or hangs does not stop the others."""

import faulthandler
import gc
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from time import perf_counter

import cupy

from .timing import Row

HEADER = "| Part | Work | Time | Against | Target | |\n|---|---|---|---|---|---|"
_SECONDS_FOR_A_PART = 60

Part = Callable[[float], Iterator[Row]]


def run_all(parts: Mapping[str, Part], scale: float) -> bool:
    """Parts share a process, to start CUDA only once, until an error may have spoilt it."""
    verdicts, left = set(), list(parts)
    while left:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            found: set[str] = set()
            while left and "**failed**" not in found:
                name = left.pop(0)
                try:
                    found = process.submit(_run, name, parts[name], scale).result()
                except BrokenProcessPool:
                    found = {_show(name, Row("It crashed or hung", verdict="**failed**"))}
                verdicts |= found
    return verdicts <= {"", "met"}


def _run(name: str, part: Part, scale: float) -> set[str]:
    began, verdicts = perf_counter(), set()
    faulthandler.dump_traceback_later(_SECONDS_FOR_A_PART, exit=True)
    try:
        for row in part(scale):
            verdicts.add(_show("" if verdicts else name, row))
        gc.collect()
        cupy.get_default_memory_pool().free_all_blocks()
    except Exception as error:
        traceback.print_exc()
        verdicts.add(_show(name, Row(f"{error!r:.100}".replace("|", "/"), verdict="**failed**")))
    print(f"{name} took {perf_counter() - began:.0f} s", file=sys.stderr)
    return verdicts


def _show(name: str, row: Row) -> str:
    print("|", " | ".join([name and f"`{name}`", *row]), "|", flush=True)
    return row.verdict
