"""The kinds of plot, and which of them suit a model."""

from ..errors import listing
from ..fitted.estimates import Estimates
from ..models.base import Model
from ..models.glm import Glm
from ..models.multinomial import Multinomial
from .variables import Variables

KINDS = {
    "fit": "The data, with the fitted line or curve and its 95% band",
    "predictors": "The target against each predictor, with a simple fit and band for each",
    "actual": "Predicted against actual values",
    "series": "Actual and predicted values, row by row",
    "residuals": "Residuals against fitted values",
    "qq": "A normal Q-Q plot of the residuals",
    "roc": "The ROC curve",
    "calibration": "The observed mean against the predicted mean, in slices of the rows",
    "coefficients": "The coefficients, with their 95% intervals, and the curve of each spline",
    "path": "The coefficients and the cross-validated error for each alpha",
}
WITHOUT_DATA = ("coefficients", "path")
_OF_CLASSES = ("fit", "roc", "calibration", "coefficients")
WITH_TERMS = (*WITHOUT_DATA, "predictors")


def has_calibration(model: Model) -> bool:
    """Its slices come from bins of the linear predictor, which must have no units."""
    return model.is_binary or (isinstance(model, Glm) and not model.family.link.has_units)


def objection(fit: Estimates, kind: str, variables: Variables | None = None) -> str | None:
    """What the model lacks for this kind, if anything."""
    if isinstance(fit.model, Multinomial) and kind != "path":
        return None if kind in _OF_CLASSES else f"one outcome. For classes: {listing(_OF_CLASSES)}"
    if kind == "path" and not fit.paths:
        return "a penalised fit that chose alpha by cross-validation"
    if kind == "coefficients" and fit.terms == fit.shown.start:
        return "a model with a term"
    if kind == "roc" and not fit.model.is_binary:
        return "a binomial or multinomial GLM"
    if kind == "calibration" and not has_calibration(fit.model):
        return "a binomial GLM, or one with a log link"
    if kind == "predictors" and variables and not variables.predictors:
        return "a model with a predictor"
    return None


def main_kind(fit: Estimates, variables: Variables | None) -> str:
    """What "fit" stands for."""
    if variables is None:
        return "path" if fit.paths else "coefficients"
    if variables.is_simple:
        return "fit"
    if not fit.model.inputs:
        return "series"
    return "roc" if fit.model.is_binary or isinstance(fit.model, Multinomial) else "actual"


def report_kinds(fit: Estimates, variables: Variables | None, has_test: bool) -> list[str]:
    """Those that add something, in the order of the page."""
    kinds = list(WITHOUT_DATA)
    if variables:
        useful = {
            "fit": variables.is_simple,
            "actual": not fit.model.is_binary,
            "series": not fit.model.is_binary and (has_test or variables.clock is not None),
            "qq": fit.model.is_least_squares,
            "predictors": len(variables.predictors) > 1,
        }
        kinds = [kind for kind in KINDS if useful.get(kind, True)]
    return [kind for kind in kinds if not objection(fit, kind, variables)]
