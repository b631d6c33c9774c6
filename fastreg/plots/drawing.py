"""From the name of a kind to its figure. Importing this imports matplotlib."""

from ..fitted.estimates import Estimates
from . import classes, diagnostics, parameters, relations
from .canvas import Figure
from .gather import Evidence

_OF_MODEL = {"coefficients": parameters.draw_coefficients, "path": parameters.draw_path}
_OF_DATA = {
    "fit": relations.draw_fit,
    "predictors": relations.draw_predictors,
    "actual": diagnostics.draw_actual,
    "series": diagnostics.draw_series,
    "residuals": diagnostics.draw_residuals,
    "qq": diagnostics.draw_qq,
    "roc": classes.draw_roc,
    "calibration": classes.draw_calibration,
}


def draw(kind: str, fit: Estimates, evidence: Evidence | None) -> Figure:
    if kind in _OF_MODEL:
        return _OF_MODEL[kind](fit)
    assert evidence is not None
    return _OF_DATA[kind](fit, evidence)
