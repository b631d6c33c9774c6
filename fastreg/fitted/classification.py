"""Metrics for a GLM: those of regression on its mean, the deviance, and for classes more."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..backends import Backend
from ..columns import Array, Block
from ..statistics.cross_products import CORRECT, LEAST_LOSS, LOSS, TRIALS, CrossProducts
from .predictor import Predictor
from .scoring import Score, ScoreByKey, Scores

_MOST_EXACT_ROWS, _MOST_BINS, _BINS_IN_ALL = 1 << 18, 1 << 16, 1 << 21


@dataclass
class RocHistogram:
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
            return by_key(events * below) / pairs, by_key(events * others) / (2 * pairs) * (
                self.bins is not None
            )


@dataclass
class GlmMetrics:
    sums: CrossProducts
    ranking: RocHistogram

    def merge(self, other: "GlmMetrics", backend: Backend) -> None:
        self.sums.merge(other.sums, backend)
        self.ranking.add(other.ranking.rows, other.ranking.bins)

    def move(self, transfer: Callable[[Array], Array]) -> None:
        self.sums.move(transfer)

    def copies(self, memory: int) -> int:
        return self.sums.copies(memory)


@dataclass(frozen=True)
class ScoreGlm:
    errors: ScoreByKey

    def start(self, backend: Backend) -> GlmMetrics:
        return GlmMetrics(
            self.errors.start(backend), RocHistogram(self.errors.predictor.index.key_count)
        )

    def update(self, state: GlmMetrics, block: Block, backend: Backend) -> None:
        rows, keys, y, eta = self.errors.add(state.sums, block, backend)
        xp, family, usable = backend.xp, self.errors.predictor.form.family, rows.usable()
        assert family is not None
        y, weights = (
            xp.where(usable, y, 0.0),
            xp.ones(rows.count) if rows.weights is None else rows.weights,
        )
        with np.errstate(all="ignore"):
            state.sums.count(LOSS, rows, usable, weights * family.working(y, eta, xp).loss, keys)
            if (saturated := family.saturated(y, None, backend)) is not None:
                state.sums.count(LEAST_LOSS, rows, usable, weights * saturated[0], keys)
            if family.name == "binomial":
                state.sums.count(TRIALS, rows, usable, weights, keys)
                state.sums.count(CORRECT, rows, usable, weights * xp.where(eta > 0, y, 1 - y), keys)
                parts = [
                    xp.zeros(rows.count) if keys is None else keys.astype(np.float64),
                    eta,
                    weights * y,
                    weights * (1 - y),
                ]
                state.ranking.add([backend.to_host(xp.stack(parts)[:, usable])])

    def finish(self, state: GlmMetrics, backend: Backend) -> Scores:
        scores, family = self.errors.finish(state.sums, backend), self.errors.predictor.form.family
        loss, least, correct, trials = (
            state.sums.tally(kind, backend) for kind in (LOSS, LEAST_LOSS, CORRECT, TRIALS)
        )
        scores["deviance"] = np.maximum(2 * (loss - least), 0)
        if family is not None and family.name == "binomial":
            with np.errstate(all="ignore"):
                scores.update(accuracy=correct / trials, log_loss=loss / trials)
            scores["auc"], scores["auc_error"] = state.ranking.auc()
        return scores


def scorer(predictor: Predictor) -> Score | ScoreByKey | ScoreGlm:
    """The reducer for a predictor of one target. Its `finish` gives an array for each metric."""
    if predictor.form.family:
        return ScoreGlm(ScoreByKey(predictor))
    is_plain = predictor.index.keys is None and predictor.form.contrasts is not None
    return Score(predictor) if is_plain else ScoreByKey(predictor)
