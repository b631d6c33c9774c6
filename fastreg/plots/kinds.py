"""The kinds of plot, and which of them suit a model."""

from ..fitted.estimates import Estimates
from .variables import Variables

KINDS = {
    "fit": "The data, with the fitted line or curve and its 95% band",
    "predictors": "The target against each predictor, with a simple line and band for each",
    "actual": "Predicted against actual values",
    "series": "Actual and predicted values, row by row",
    "residuals": "Residuals against fitted values",
    "qq": "A normal Q-Q plot of the residuals",
    "roc": "The ROC curve",
    "calibration": "The observed share of events against the predicted probability",
    "coefficients": "The coefficients, with their 95% intervals",
    "path": "The coefficients and the cross-validated error for each alpha",
}
WITHOUT_DATA = ("coefficients", "path")


def objection(fit: Estimates, kind: str, variables: Variables | None = None) -> str | None:
    """What the model lacks for this kind, if anything."""
    if kind == "path" and not fit.paths:
        return "a penalised fit that chose alpha by cross-validation"
    if kind == "coefficients" and not fit.model.names:
        return "a model with a term"
    if kind in ("roc", "calibration") and not fit.model.is_binary:
        return "a binomial GLM"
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
    return "roc" if fit.model.is_binary else "actual"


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
