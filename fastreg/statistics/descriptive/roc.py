"""The ranks of a classifier's scores, for its ROC curve."""

from dataclasses import dataclass, field

import numpy as np

from ...backends import Backend
from ...columns import Array
from ...passes.reducers import State

_MOST_EXACT_ROWS, _MOST_BINS, _BINS_IN_ALL = 1 << 18, 1 << 16, 1 << 21


@dataclass
class RocHistogram(State):
    """How events and other rows are spread over the linear predictor: row by row, then in bins."""

    keys: int
    rows: list[Array] = field(default_factory=list)
    """Each holds the key, the linear predictor, and the weight as an event and as another."""
    bins: Array | None = None

    def add(self, rows: list[Array], bins: Array | None = None) -> None:
        self.rows += rows
        if bins is not None:
            self.bins = bins if self.bins is None else self.bins + bins
        if self.bins is not None or sum(part.shape[1] for part in self.rows) > _MOST_EXACT_ROWS:
            size = min(_MOST_BINS, max(_BINS_IN_ALL // self.keys, 16))
            self.bins = np.zeros((2, self.keys * size)) if self.bins is None else self.bins
            while self.rows:
                key, eta, *weights = self.rows.pop()
                # Unlike the probability, this keeps ranks apart far into the tails.
                cells = (
                    key * size + np.minimum((eta / (4 + abs(eta)) + 1) * (size / 2), size - 1)
                ).astype(int)
                for counts, weight in zip(self.bins, weights, strict=True):
                    np.add.at(counts, cells, weight)

    def merge(self, other: "RocHistogram", backend: Backend) -> None:
        self.add(other.rows, other.bins)

    def auc(self) -> tuple[Array, Array]:
        """By key: the area under the ROC curve, and a bound on the error that binning made."""
        if self.bins is None:
            key, eta, events, others = np.concatenate([np.empty((4, 0)), *self.rows], axis=1)
            order = np.lexsort((eta, key))
            is_new = (np.diff(eta[order], prepend=-np.inf) != 0) | (
                np.diff(key[order], prepend=-1) != 0
            )
            tie = np.cumsum(is_new) - 1
            owner, events, others = (
                key[order][is_new].astype(int),
                *(np.bincount(tie, w[order]) for w in (events, others)),
            )
        else:
            events, others = self.bins
            owner = np.arange(len(events)) // (len(events) // self.keys)

        def by_key(values: Array) -> Array:
            return np.bincount(owner, values, self.keys)

        totals = by_key(others)
        below = np.cumsum(others) - others / 2 - (np.cumsum(totals) - totals)[owner]
        with np.errstate(all="ignore"):
            pairs = by_key(events) * totals
            tied = by_key(events * others) / (2 * pairs)
            return by_key(events * below) / pairs, tied * (self.bins is not None)
