"""The fitted mean and its band, at chosen values of a model's one number and one category."""

import numpy as np

from .. import backends
from ..columns import Array, Block, take
from ..fitted.estimates import Estimates
from ..fitted.predictions import Values
from ..fitted.predictor import for_new_rows
from .variables import Category, Number

_EVEN_STEPS, _QUANTILES = 160, 40

Places = list[tuple[Number | Category, Array]]


def grid_over(values: Array, is_log: bool) -> Array:
    """Even steps along the axis, and more where the values crowd."""
    even = np.linspace(values.min(), values.max(), _EVEN_STEPS)
    if is_log:
        least = values[values > 0].min()
        near_zero = np.linspace(values.min(), least, _QUANTILES // 4)
        even = np.append(near_zero, np.geomspace(least, values.max(), _EVEN_STEPS))
    return np.union1d(even, np.quantile(values, np.linspace(0, 1, _QUANTILES), method="nearest"))


def fitted_band(fit: Estimates, at: Places) -> Array:
    """The mean and its 95% bounds, as three rows. NaN wherever one is undefined."""
    band = values_at(fit, at, "confidence" if fit.has_errors else "mean", 3)
    return np.clip(band, 0, 1) if fit.model.is_binary else band


def values_at(fit: Estimates, at: Places, kind: str, outputs: int) -> Array:
    backend, predictor, size = backends.host(), for_new_rows(fit, "nan", False), len(at[0][1])
    stored = {variable.node.names()[0]: _column(variable, values) for variable, values in at}
    values = np.full((outputs, size), np.nan)
    with backend.loaded(Block(size, stored, 0, str)) as block:
        rows, codes = predictor.frame(block, backend)
        predictor.linear(rows, codes)
        if (defined := rows.usable()).any():
            found = Values([predictor], kind)(rows.only(defined), backend)
            values[: len(found), defined] = found
    return np.where(np.isfinite(values), values, np.nan)


def _column(variable: Number | Category, values: Array) -> Array:
    if isinstance(variable, Category):
        return take(variable.levels, values)
    if variable.field is None or variable.field.width is None:
        return variable.shown(values)
    # The model reads only one column of the array.
    return np.repeat(values[:, None], variable.field.width, axis=1)
