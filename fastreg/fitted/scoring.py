"""Metrics of predictions against the truth, as mergeable sums."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..backends import Backend, WeightedColumns
from ..backends.interim import choose_origin
from ..backends.packing import packing
from ..columns import Array, Block, Numbers
from ..design.frame import ModelFrame
from ..statistics.cross_products import DROPPED, OVERFLOWED, CrossProducts
from .predictor import Predictor

Scores = dict[str, Array]
# An exponential can be this far out on a row that it was not fitted to. It counts as infinite.
_LARGEST_ERROR = 1e140


def _scores(n: Array, skipped: Array, absolute: Array, squared: Array, scatter: Array) -> Scores:
    with np.errstate(all="ignore"):
        r2 = np.where(scatter > 0, 1 - squared / scatter, np.nan)
        mse = squared / n
        return {
            "n": n,
            "n_skipped": skipped,
            "mae": absolute / n,
            "mse": mse,
            "rmse": np.sqrt(mse),
            "r2": r2,
        }


class Errors:
    """The sums of 1, |e|, e^2, d and d^2, where d is the truth less a centre near its values."""

    def __init__(self) -> None:
        self.sums, self.centre, self.skipped = np.zeros(5), 0.0, 0

    def add(self, rows: ModelFrame, truth: Numbers, prediction: Numbers) -> None:
        sample = WeightedColumns([truth, prediction], rows.status, rows.counts)
        if not self.sums[0]:
            self.centre = float(choose_origin(sample, False, rows.backend)[1])
        self.sums += rows.backend.error_sums(sample, self.centre)
        if (dropped := rows.dropped()) is not None:
            self.skipped += int(rows.xp.count_nonzero(dropped))

    def merge(self, other: "Errors", backend: Backend) -> None:
        self.centre = self.centre if self.sums[0] else other.centre
        n, _, _, linear, _ = other.sums
        shift = other.centre - self.centre
        self.sums += other.sums + np.array([0, 0, 0, n * shift, shift * (2 * linear + n * shift)])
        self.skipped += other.skipped

    def move(self, transfer: Callable[[Array], Array]) -> None:
        """They are always on the host."""

    def copies(self, memory: int) -> int:
        return memory

    def scores(self) -> Scores:
        n, absolute, squared, linear, quadratic = self.sums[:, None]
        scatter = quadratic - linear * (linear / np.maximum(n, 1e-300))
        return _scores(n, np.array([self.skipped]), absolute, squared, scatter)


@dataclass(frozen=True)
class Score:
    """For one linear model."""

    predictor: Predictor

    def start(self, backend: Backend) -> Errors:
        return Errors()

    def update(self, state: Errors, block: Block, backend: Backend) -> None:
        rows, codes = self.predictor.rows(block, backend)
        (target,) = self.predictor.form.targets
        (truth,) = rows.numbers([(target,)])
        if target.op not in ("name", "index"):
            self.predictor.observed(rows)  # The transform may have no value in some rows.
        prediction = self.predictor.mean(self.predictor.linear(rows, codes), rows, codes)[0]
        state.add(rows, truth, Numbers(prediction))

    def finish(self, state: Errors, backend: Backend) -> Scores:
        return state.scores()


@dataclass(frozen=True)
class ScoreByKey:
    """For each group, from the Gram of 1, the truth and the absolute error."""

    predictor: Predictor

    def start(self, backend: Backend) -> CrossProducts:
        return CrossProducts(packing(1, 2), self.predictor.index, None, True, backend.xp)

    def update(self, state: CrossProducts, block: Block, backend: Backend) -> None:
        self.add(state, block, backend)

    def add(
        self, state: CrossProducts, block: Block, backend: Backend
    ) -> tuple[ModelFrame, Array | None, Array, Array]:
        """Returns the rows, their keys, the truth and the linear predictor."""
        predictor = self.predictor
        rows, codes = predictor.rows(block, backend)
        eta = predictor.linear(rows, codes)
        truth, errors = predictor.observed(rows)[0], abs(predictor.residuals(eta, rows, codes)[0])
        if bool((overflows := (errors > _LARGEST_ERROR) & rows.usable()).any()):
            state.count(OVERFLOWED, rows, overflows, None, codes.keys)
            errors[overflows] = 0.0
        state.add_products(
            WeightedColumns([Numbers(truth), Numbers(errors)], rows.status, rows.counts),
            codes,
            backend,
        )
        if (dropped := rows.dropped()) is not None:
            state.count(DROPPED, rows, dropped, None, predictor.index.encode(rows).keys)
        return rows, codes.keys, truth, eta[0]

    def finish(self, state: CrossProducts, backend: Backend) -> Scores:
        n, linear, quadratic, absolute, squared = backend.to_host(state.gram[:, 0, :5]).T
        offset = backend.to_host(state.origin[:, 2])
        scatter = quadratic - linear * (linear / np.maximum(n, 1e-300))
        beyond = np.where(state.tally(OVERFLOWED, backend) > 0, np.inf, 0.0)
        squared = squared + offset * (2 * absolute + n * offset) + beyond
        absolute = absolute + n * offset + beyond
        return _scores(n, state.tally(DROPPED, backend), absolute, squared, scatter)
