"""Metrics of predictions: `fastreg.metrics.regression(y_true, y_pred)`."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from .backends import Backend
from .columns import Array, Block, to_arrow
from .design.frame import ModelFrame
from .design.index import Index
from .design.selection import Selection
from .design.terms import Runs
from .errors import DataError, SchemaError
from .formula.nodes import name
from .passes.job import Job, Needs, run
from .passes.resources import Resources
from .sources import Uses
from .statistics.descriptive.prediction_errors import PredictionErrors
from .text import count_text, number_text, table_text

_LABELS = {
    "mae": "MAE",
    "mse": "MSE",
    "rmse": "RMSE",
    "r2": "R²",
    "auc": "AUC",
    "log_loss": "log-loss",
}
_COUNTS = ("n", "n_skipped")
_PAIR = [Runs([(name(column),)]) for column in ("y_true", "y_pred")]


class Metrics:
    """Numbers for one model. For `Fits`, arrays with an entry for each row of `keys`."""

    n: Any
    """The rows scored, with each counted as often as `freq` says."""
    n_skipped: Any
    """The rows that had a gap, or a level that the model has not seen."""
    mae: Any
    mse: Any
    rmse: Any
    r2: Any
    """About the mean of the rows scored. NaN if the truth is constant."""

    def __init__(self, scores: Mapping[str, Array], keys: pa.Table | None = None) -> None:
        self._arrays = {key: as_counts(a) if key in _COUNTS else a for key, a in scores.items()}
        self.keys = keys
        vars(self).update({k: a.item() if keys is None else a for k, a in self._arrays.items()})

    def __getattr__(self, attribute: str) -> Any:
        raise AttributeError(f"These metrics have no {attribute!r}.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Metrics) and repr(self.to_dict()) == repr(other.to_dict())

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self._arrays}

    def table(self) -> pa.Table:
        keys = self.keys
        names, columns = (keys.column_names, keys.columns) if keys is not None else ([], [])
        return pa.table([*columns, *map(to_arrow, self._arrays.values())], [*names, *self._arrays])

    def _parts(self) -> Iterator[str]:
        skipped = f" ({self.n_skipped:,} skipped)" if self.n_skipped else ""
        yield f"n {count_text(self.n)}{skipped}"
        for key, value in self.to_dict().items():
            if key not in (*_COUNTS, "auc_error"):
                yield f"{_LABELS.get(key, key)} {number_text(value)}"

    def __repr__(self) -> str:
        return "   ".join(self._parts()) if self.keys is None else table_text(self.table(), 20)


def as_counts(values: Array) -> Array:
    """Integers, unless fractional row counts were given."""
    return values.astype(np.int64) if (values % 1 == 0).all() else values


class _Compare:
    def __init__(self, selection: Selection) -> None:
        self.selection = selection

    def start(self, backend: Backend) -> PredictionErrors:
        return PredictionErrors(Index.settled(None, None), backend.xp)

    def prepare(self, block: Block, backend: Backend) -> ModelFrame:
        return ModelFrame(block, self.selection, backend)

    def add(self, state: PredictionErrors, frame: ModelFrame, backend: Backend) -> None:
        (truth,), (guess,) = map(frame.read, _PAIR)
        state.compare(frame, truth, guess, backend)
        if (dropped := frame.dropped()) is not None:
            state.totals.count("dropped", dropped, None, None, backend)


def regression(
    y_true: Any,
    y_pred: Any,
    *,
    freq: Any = None,
    backend: str | None = None,
    threads: int | None = None,
) -> Metrics:
    """MAE, MSE, RMSE and R² in one read of two arrays. Rows with a gap are skipped and counted."""
    given = {"y_true": y_true, "y_pred": y_pred, "freq": freq}
    data = {
        label: values[:, 0]
        if getattr(values, "shape", ())[1:] == (1,) and hasattr(values, "dtype")
        else values
        for label, values in given.items()
        if values is not None or label != "freq"
    }

    def compare(job: Job) -> Metrics:
        for label, field in job.schema.items():
            if field.kind not in ("number", "boolean") or field.width is not None:
                raise SchemaError(f"{label} must be one column of numbers.")
        job.reads(Needs.of(job.schema, data))
        selection = Selection(freq=None if freq is None else "freq")
        scores = job.reduce(_Compare(selection)).scores(job.backend)
        if not scores["n"][0]:
            raise DataError("There are no usable rows.")
        return Metrics(scores)

    return run(data, Uses(), Resources(backend, threads), compare)
