"""From the name of a kind to its figure. Importing this imports matplotlib."""

from ..fitted.estimates import Estimates
from . import classes, coefficients, diagnostics, panels, path, relations
from .canvas import Figure
from .choices import Choices
from .gather import Evidence

_OF_MODEL = {
    "coefficients": coefficients.draw_coefficients,
    "path": path.draw_path,
}
_OF_DATA = {
    "fit": relations.draw_fit,
    "predictors": panels.draw_predictors,
    "actual": diagnostics.draw_actual,
    "series": diagnostics.draw_series,
    "residuals": diagnostics.draw_residuals,
    "qq": diagnostics.draw_qq,
    "roc": classes.draw_roc,
    "calibration": classes.draw_calibration,
}


def draw(kind: str, fit: Estimates, evidence: Evidence | None, choices: Choices) -> Figure:
    if kind in _OF_MODEL:
        return _OF_MODEL[kind](fit, choices)
    assert evidence is not None
    return _OF_DATA[kind](fit, evidence)
