"""Holding rows out, and dealing them into folds, by their position alone."""

from functools import lru_cache
from typing import Any

import numpy as np

from ..columns import Array

_SHUFFLES = 1 << 10


def uniform(seed: int, counters: Array) -> Array:
    """SplitMix64: a number in [0, 1) for each counter, the same on every machine."""
    start = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    bits = counters.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + start
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@lru_cache(maxsize=8)
def _shuffles(folds: int, seed: int) -> Array:
    # The counters are negative, to be independent of those that hold rows out.
    cards = uniform(seed, ~np.arange(_SHUFFLES * folds)).reshape(-1, folds)
    return np.argsort(cards, axis=1).astype(np.int8)


def folds_of(folds: int, seed: int, start: int, rows: int, xp: Any) -> Array:
    """Deal the rows to the folds like cards, each round in one of many random orders."""
    rounds = xp.arange(start // folds, (start + rows - 1) // folds + 1)
    chosen = (uniform(seed, ~(rounds + _SHUFFLES * folds)) * _SHUFFLES).astype(np.int64)
    return xp.asarray(_shuffles(folds, seed)).take(chosen, axis=0).ravel()[start % folds :][:rows]


def held_out(fraction: float, seed: int, start: int, rows: int, xp: Any) -> Array:
    """One row at random from every run of 1 / fraction, so the count is right even for few rows."""
    share = min(fraction, 1 - fraction)
    runs = xp.arange(max(0, int(start * share) - 2), int((start + rows) * share) + 2)
    chosen = ((runs + uniform(seed, runs)) / share).astype(np.int64)
    chosen[1:] += chosen[1:] == chosen[:-1]  # Two runs can share the row at their border.
    mask = xp.zeros(rows, bool)
    mask[chosen[(chosen >= start) & (chosen < start + rows)] - start] = True
    return mask if fraction <= 0.5 else ~mask
