"""Time each job from each source, and fail on a wrong answer, a wide gap or growth past linear."""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..measure import watch_memory
from ..publish import markdown
from ..results import duration
from .interfaces import COMMANDS, ESTIMATORS
from .jobs import JOBS
from .orders import Sources

_WIDEST_GAP, _MOST_GROWTH = 3, 2
Figures = dict[str, float]
"""By source."""


def _timed(call: Callable[[], Any], budget: float) -> tuple[float, Any]:
    """The best of the calls that fit in so many seconds, and the answer."""
    times: list[float] = []
    while not times or (len(times) < 7 and sum(times) < budget):
        started, answer = time.perf_counter(), call()
        times.append(time.perf_counter() - started)
    return min(times), answer


def _ours(job: Any, sources: Sources, budget: float) -> Iterator[tuple[str, float, Any]]:
    for source in job.sources:
        if budget:
            job.ours(sources, source)  # It may have kernels to load.
        yield source, *_timed(partial(job.ours, sources, source), budget)


def _against_theirs(job: Any, sources: Sources, budget: float) -> tuple[Figures, Figures]:
    """Our times, and the alternative's as multiples of them."""
    if budget and sources.rows < 10_000:
        job.alternative(sources)
    seconds, expected = _timed(partial(job.alternative, sources), budget)
    times, speedups = {}, {}
    for source, times[source], answer in _ours(job, sources, budget):
        gap = job.tolerance * np.nanmax(np.abs(expected))
        np.testing.assert_allclose(np.ravel(answer), np.ravel(expected), 0, gap, err_msg=job.name)
        loading, _ = _timed(job.loader(sources, source), budget)
        speedups[source] = (loading + seconds) / times[source]
    return times, speedups


def _sweep(jobs: list[Any], sizes: list[int], folder: Path, budget: float) -> Iterator[str]:
    """Print a table for each size, and yield the faults."""
    earlier: dict[str, Figures] = {}
    for rows in sizes:
        sources, lines, is_last = Sources(rows, folder), [], rows == sizes[-1] != sizes[0]
        for job in jobs:
            risen = watch_memory()
            if is_last:
                times = {source: seconds for source, seconds, _ in _ours(job, sources, budget)}
                ratios = {s: times[s] / earlier[job.name][s] * sizes[-2] / rows for s in times}
                bad = [s for s, ratio in ratios.items() if ratio > _MOST_GROWTH]
            else:
                times, ratios = _against_theirs(job, sources, budget)
                bad = [s for s, ratio in ratios.items() if ratio < 1 / _WIDEST_GAP]
            earlier[job.name] = times
            yield from (f"{job.name}: {s}, {rows:,} rows, {ratios[s]:.2f}x" for s in bad)
            cells = ", ".join(f"{s} {duration(times[s])} {ratios[s]:.2f}x" for s in times)
            lines.append([job.name, cells, f"+{(risen() or 0) / 1e6:.0f} MB" if is_last else ""])
        meaning = "a row's time at the size before" if is_last else "the alternative's speed"
        headings = ["Job", f"{rows:,} rows, with multiples of {meaning}", "Memory" * is_last]
        print(markdown(headings, lines), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    add = parser.add_argument
    add("rows", type=int, nargs="*", default=[3000, 300_000, 3_000_000])
    add("-k", default="", metavar="TEXT", help="run the jobs with this in their name")
    add("--check", action="store_true", help="run each job once, and judge only its answer")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    jobs = [job for job in (*JOBS, *ESTIMATORS, *COMMANDS) if options.k in job.name]
    with TemporaryDirectory() as folder:
        faults = [*_sweep(jobs, options.rows, Path(folder), 0 if options.check else 0.4)]
    if faults and not options.check:
        sys.exit("\n".join(f"Too slow: {fault}" for fault in faults))
    return 0


if __name__ == "__main__":
    sys.exit(main())
