"""X, y and sample_weight as the engine's columns, with no copy of X and no look at its values."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from .. import backends
from ..columns import Array
from ..design.selection import Selection
from ..errors import DataError
from ..fitting.penalised.routes import WIDEST_SPARSE_GRAM

WEIGHTS, FOLDS = "sample_weight", "folds"
_DENSE_VALUES = 1 << 20


def is_on_device(values: Any) -> bool:
    return hasattr(values, "__cuda_array_interface__")


def on_host(values: Any) -> Any:
    return backends.adopt(values).get() if is_on_device(values) else values


def _numbers(values: Any, name: str, dimensions: tuple[int, ...]) -> Array:
    """Arrays of numbers pass as they are. scikit-learn converts or refuses anything else."""
    if (
        name == "X"
        and sparse.issparse(values)
        and values.ndim == 2
        and values.dtype.kind in "fiub"
        and min(values.shape)
    ):
        return values.tocsr()
    is_array = type(values) is np.ndarray
    if not is_array and is_on_device(values):
        values, is_array = backends.adopt(values), True
    if not (is_array and values.dtype.kind in "fiub" and values.ndim in dimensions and values.size):
        values = check_array(
            on_host(values),
            accept_sparse="csr" if name == "X" else False,
            ensure_all_finite=False,
            ensure_2d=1 not in dimensions,
            input_name=name,
        )
        if values.ndim not in dimensions:
            raise DataError(f"{name} must be one column, but its shape is {values.shape}.")
        if values.dtype.kind not in "fiubmM":
            values = values.astype(np.float64)
        elif values.dtype.kind in "mM" and name != "X":
            values = _ticks(values, values.dtype)
    # To a formula, a column of booleans would be a category.
    return values.view(np.uint8) if values.dtype == bool and values.ndim == 1 else values


def _ticks(times: Array, unit: np.dtype[Any]) -> Array:
    """Counts of a unit, as in scikit-learn, but NaN for NaT, which it would take for -9e18."""
    unit_name, count = np.datetime_data(unit)
    return (times - np.zeros((), times.dtype)) / np.timedelta64(count, unit_name)  # type: ignore[call-overload]


def _in_fitted_units(estimator: Any, columns: dict[str, Any], reset: bool) -> dict[str, Any]:
    times = {name: column.dtype for name, column in columns.items() if column.dtype.kind in "mM"}
    if reset:
        estimator._time_units = times
    units = {**times, **getattr(estimator, "_time_units", {})}
    return {**columns, **{name: _ticks(columns[name], units[name]) for name in times}}


def _frame_columns(X: Any) -> list[Array] | None:
    """The columns of a pandas or Polars frame, which may be apart in memory and differ in type."""
    if hasattr(X, "get_columns"):
        columns = X.get_columns()
    elif hasattr(X, "iloc") and X.ndim == 2 and not is_on_device(X.iloc[:0].values):
        if X.shape[1] and hasattr(X, "sparse"):
            return None
        columns = [column for _, column in X.items()]
    else:
        return None
    native = [c if hasattr(c.dtype, "na_value") else c.to_numpy() for c in columns]
    return [_numbers(column, "X", (1,)) for column in native] or None


@dataclass(frozen=True)
class Features:
    columns: dict[str, Any]
    """One dense or sparse matrix, or the columns of a frame."""
    rows: int

    @classmethod
    def of(cls, estimator: Any, X: Any, reset: bool) -> "Features":
        """Records the count and the names of the features on `estimator`, or checks them."""
        if frame := _frame_columns(X):
            columns = {f"X{j}": column for j, column in enumerate(frame)}
        else:
            columns = {"X": _numbers(X, "X", (2,))}
        columns = _in_fitted_units(estimator, columns, reset)
        if reset and type(X) is np.ndarray:  # Asking it for names takes a tenth of a small fit.
            vars(estimator).pop("feature_names_in_", None)
            estimator.n_features_in_ = X.shape[1]
        else:
            validate_data(estimator, X, reset=reset, skip_check_array=True)
        return cls(columns, next(iter(columns.values())).shape[0])

    @property
    def first(self) -> Any:
        return next(iter(self.columns.values()))

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.first))

    @property
    def is_wide(self) -> bool:
        """Whether it is sparse, and better fitted with no Gram."""
        return self.is_sparse and self.first.shape[1] > WIDEST_SPARSE_GRAM

    @property
    def float_type(self) -> type:
        """As in scikit-learn, float32 features give float32 results."""
        common = np.result_type(*{column.dtype for column in self.columns.values()})
        return np.float32 if common == np.float32 else np.float64


@dataclass(frozen=True)
class Training:
    features: Features
    y: Array
    weights: Array | None
    folds: Array | None = None

    @classmethod
    def of(cls, features: Features, y: Any, weights: Any) -> "Training":
        if isinstance(weights, Real):
            weights = np.full(features.rows, float(weights))
        elif weights is not None:
            weights = _numbers(weights, WEIGHTS, (1,))
        training = cls(features, _numbers(y, "y", (1, 2)), weights)
        for name, values in training.others.items():
            if len(values) != features.rows:
                raise DataError(
                    "Found input variables with inconsistent numbers of samples: "
                    f"X has {features.rows:,}, and {name} has {len(values):,}."
                )
        return training

    @property
    def others(self) -> dict[str, Array]:
        return {"y": self.y} if self.weights is None else {"y": self.y, WEIGHTS: self.weights}

    @property
    def selection(self) -> Selection:
        return _UNWEIGHTED if self.weights is None else _WEIGHTED

    def columns(self) -> dict[str, Any]:
        folds = {} if self.folds is None else {FOLDS: self.folds}
        return {**self.features.columns, **self.others, **folds}

    def total_weight(self) -> float:
        total = self.features.rows if self.weights is None else float(self.weights.sum(dtype=float))
        return total if 0 < total < np.inf else 1.0  # The fit says what is wrong with them.

    def rows(self, positions: Array) -> "Training":
        def taken(values: Any) -> Any:
            if not is_on_device(values):
                return None if values is None else values[positions]
            return on_host(values)[positions]

        columns = {name: taken(values) for name, values in self.features.columns.items()}
        return Training(Features(columns, len(positions)), taken(self.y), taken(self.weights))

    def _check_weightless_rows(self) -> None:
        """The engine skips them, but scikit-learn refuses NaN there too."""
        if self.weights is None or bool(self.weights.all()):
            return
        skipped = np.flatnonzero(on_host(self.weights) == 0)
        for column in (*self.features.columns.values(), self.y):
            step = max(1, _DENSE_VALUES // prod(column.shape[1:]))
            for start in range(0, len(skipped), step):
                if not bool(np.isfinite(_stored(column[skipped[start : start + step]])).all()):
                    check_finite(self.columns())

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Restates the engine's refusal of a value, whose advice is for users of formulas."""
        self._check_weightless_rows()
        try:
            yield
        except DataError:
            check_finite(self.columns())
            if self.weights is not None and not bool(self.weights.any()):
                raise DataError("Every sample weight is zero.") from None
            raise


_UNWEIGHTED, _WEIGHTED = Selection(missing="raise"), Selection(WEIGHTS, missing="raise")


def formula(intercept: bool) -> str:
    return "y ~ ." if intercept else "y ~ . - 1"


def one_column(y: Any) -> Array:
    """scikit-learn's checks take a tenth of a small fit, so a plain array is spared them."""
    is_plain = (type(y) is np.ndarray or is_on_device(y)) and y.ndim == 1 and y.dtype.kind in "biuf"
    return y if is_plain else column_or_1d(on_host(y), warn=True)


def _stored(column: Any) -> Array:
    return column.data if sparse.issparse(column) else column


def check_finite(columns: dict[str, Any]) -> None:
    """Reads every value, so it is for naming a fault that is already known to be there."""
    for name, column in columns.items():
        values = _stored(column)
        if bool((bad := ~np.isfinite(values)).any()):
            place = tuple(map(int, np.unravel_index(int(bad.argmax()), bad.shape)))
            fault = "NaN" if np.isnan(float(values[place])) else "infinity"
            if values is not column:
                place = tuple(int(axis[place]) for axis in column.tocoo().coords)
            elif name[1:].isdigit():
                name, place = "X", (*place, int(name[1:]))
            raise DataError(f"Input {name} contains {fault}, at index {list(place)}.") from None
