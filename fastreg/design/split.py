"""Holding rows out, and dealing them into folds, by their position alone."""

from typing import Any

import numpy as np

from ..columns import Array


def uniform(seed: int, counters: Array) -> Array:
    """SplitMix64: a number in [0, 1) for each counter, the same on every machine."""
    start = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    bits = counters.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + start
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


def folds_of(folds: int, seed: int, start: int, rows: int) -> Array:
    """Deal the rows to the folds like cards, in a new random order for each round."""
    first, last = start // folds, (start + rows - 1) // folds
    cards = np.arange(first * folds, (last + 1) * folds)
    # The counters are negative, to be independent of those that hold rows out.
    dealt = np.argsort(uniform(seed, ~cards).reshape(-1, folds), axis=1).ravel()
    return dealt[start % folds :][:rows].astype(np.int8)


def held_out(fraction: float, seed: int, start: int, rows: int, xp: Any) -> Array:
    """One row at random from every run of 1 / fraction, so the count is right even for few rows."""
    share = min(fraction, 1 - fraction)
    runs = xp.arange(max(0, int(start * share) - 2), int((start + rows) * share) + 2)
    chosen = ((runs + uniform(seed, runs)) / share).astype(np.int64)
    chosen[1:] += chosen[1:] == chosen[:-1]  # Two runs can share the row at their border.
    mask = xp.zeros(rows, bool)
    mask[chosen[(chosen >= start) & (chosen < start + rows)] - start] = True
    return mask if fraction <= 0.5 else ~mask
