"""From an estimator and its data to what a fitting function returns."""

from typing import Any

from ..fitting.course import Estimator, fit
from ..fitting.linear import OnePass
from ..passes.resources import Resources
from ..results import result
from ..results.fit import Fit
from ..results.fits import Fits
from ..results.moments import Moments
from .options import Names


def results_of(
    estimator: Estimator[Any], data: Any, resources: Resources, by: Names = None
) -> list[Fit | Fits]:
    """One for each formula. `by` is as it was given, since for moments `[]` is not the default."""
    if isinstance(data, Moments) and isinstance(estimator, OnePass):
        return data._fit(estimator, resources, by)
    fitted = fit(estimator, data, resources)
    return [result(parts, fitted.inputs) for parts in fitted.fits]
