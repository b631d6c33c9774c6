"""Timing whole calls, and the rows of the table that they give."""

import statistics
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import cupy
import numpy as np

MOST_REPEATS, SECONDS_FOR_REPEATS = 200, 0.4
AGREEMENT = 1e-6
"""How far two answers may differ, as a share of the largest coefficient."""


class Timed(NamedTuple):
    seconds: float
    answer: Any


class Row(NamedTuple):
    work: str
    time: str = ""
    against: str = ""
    target: str = ""
    verdict: str = ""
    """met, **missed**, **failed** (wrong, or an error), or nothing if there is no target."""


def timed(work: Callable[[], Any], warm_up: Callable[[], Any] | None = None) -> Timed:
    """The median of some runs, after one that compiles and fills the pools."""
    answer, times = (warm_up or work)(), []
    while len(times) < MOST_REPEATS and sum(times) < SECONDS_FOR_REPEATS:
        del answer  # Or the next run would need memory of its own.
        cupy.cuda.Device().synchronize()
        began = perf_counter()
        answer = work()
        cupy.cuda.Device().synchronize()
        times.append(perf_counter() - began)
    return Timed(statistics.median(times), answer)


def milliseconds(seconds: float) -> str:
    decimals = 2 if seconds < 0.01 else 1 if seconds < 0.1 else 0
    return f"{1e3 * seconds:,.{decimals}f} ms"


def judged(work: str, ours: Timed, against: str, target: str, is_met: bool) -> Row:
    verdict = "" if not target else "met" if is_met else "**missed**"
    return Row(work, milliseconds(ours.seconds), against, target, verdict)


def checked(row: Row, answer: Any, expected: Any, agreement: float = AGREEMENT) -> Row:
    error = np.max(abs(answer - expected)) / np.max(abs(expected))
    if error <= agreement:
        return row
    return row._replace(against=f"The answers differ by {error:.1e}", verdict="**failed**")


def against(work: str, ours: Timed, peer: str, theirs: Timed, target: float = 0) -> Row:
    """The target is a speedup."""
    ratio = theirs.seconds / ours.seconds
    text = f"{ratio:.2f}x {peer} ({milliseconds(theirs.seconds)})"
    row = judged(work, ours, text, f"{target:g}x" if target else "", ratio >= target)
    return checked(row, ours.answer, theirs.answer)


def within(work: str, ours: Timed, seconds: float) -> Row:
    return judged(work, ours, "", f"{1e3 * seconds:,g} ms", ours.seconds <= seconds)


def share_of(work: str, ours: Timed, limit: str, floor: float, target: float = 0) -> Row:
    """`floor` is the time that the limit alone would take."""
    share = floor / ours.seconds
    wanted = f"{target:.0%}" if target else ""
    return judged(work, ours, f"{share:.0%} of {limit}", wanted, share >= target)
