"""The sums behind MAE, MSE and R²: the Gram of 1, the truth and the absolute error."""

from typing import Any

import numpy as np

from ...backends import Backend, WeightedColumns, rows_of
from ...backends.packing import packing
from ...columns import Array, Numbers
from ...design.frame import ModelFrame
from ...design.index import Codes, Index
from ..cross_products import CrossProducts
from ..gram import GramTable

Scores = dict[str, Array]
# An exponential can be this far out on a row that it was not fitted to. It counts as infinite.
_LARGEST_ERROR = 1e140
_ROWS_FOR_A_CENTRE = 64
# Where the Gram holds each of the sums that `Backend.error_sums` gives.
_PLACES = [0, 3, 4, 1, 2]


class PredictionErrors(CrossProducts):
    def __init__(self, index: Index, xp: Any) -> None:
        super().__init__(packing(1, 2), index, None, True, xp)

    def compare(self, frame: ModelFrame, truth: Numbers, guess: Numbers, backend: Backend) -> None:
        """In one read, for rows that have no keys."""
        rows = WeightedColumns([truth, guess], frame.status, frame.counts)
        centre, part = _centre(truth, frame.status, backend), GramTable(packing(1, 2), 1, True, np)
        part.packed.used[0, 0, _PLACES] = sums = backend.error_sums(rows, centre)
        if sums[0]:
            part.origin.used[0, :2] = 1.0, centre
            part.move(backend.to_device)
            self.gram.add(part, np.arange(1), backend)

    def add_errors(
        self, frame: ModelFrame, truth: Array, errors: Array, keys: Array | None, backend: Backend
    ) -> None:
        errors = abs(errors)
        if bool((overflows := (errors > _LARGEST_ERROR) & frame.usable()).any()):
            self.totals.count("overflowed", overflows, None, keys, backend)
            errors[overflows] = 0.0
        rows = WeightedColumns([Numbers(truth), Numbers(errors)], frame.status, frame.counts)
        self.add(rows, Codes(keys, []), backend)

    def scores(self, backend: Backend) -> Scores:
        _, packed, origin, _ = self.gram.grams
        n, absolute, squared, linear, quadratic = backend.to_host(packed[:, 0]).T[_PLACES]
        skipped, overflowed = (
            backend.to_host(self.total(t, backend)) for t in ("dropped", "overflowed")
        )
        offset, beyond = backend.to_host(origin[:, 2]), np.where(overflowed > 0, np.inf, 0.0)
        with np.errstate(all="ignore"):
            scatter = quadratic - linear * (linear / np.maximum(n, 1e-300))
            squared = squared + offset * (2 * absolute + n * offset) + beyond
            mae, mse = (absolute + n * offset + beyond) / n, squared / n
            r2 = np.where(scatter > 0, 1 - squared / scatter, np.nan)
            return {
                "n": n,
                "n_skipped": skipped,
                "mae": mae,
                "mse": mse,
                "rmse": mse**0.5,
                "r2": r2,
            }


def _centre(truth: Numbers, status: Array, backend: Backend) -> float:
    """A value among the first usable ones."""
    for rows in (slice(_ROWS_FOR_A_CENTRE), slice(None)):
        gram = GramTable(packing(1, 1), 1, False, backend.xp)
        backend.add_grams(
            WeightedColumns(rows_of([truth], rows), status[rows].copy()), None, gram.grams
        )
        is_chosen, centre = backend.to_host(gram.origin.used)[0]
        if is_chosen:
            break
    return float(centre)
