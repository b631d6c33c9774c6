"""The statistics that end the fit of a GLM, with absorbed effects or without."""

import numpy as np

from ...backends.program import Operand, minimum
from ...columns import Array
from ...errors import ConvergenceWarning, warn
from ...fitted.estimates import Estimates
from ...models.families import Family, NegativeBinomial
from ...models.glm import Glm
from ...models.links import Identity
from .measuring import Measure, Row
from .null import NullFit
from .reweighting import INVALID_LOSS
from .start import Targets
from .theta import ThetaSearch

# Of eta's unit. With no intercept a small mean may just come from small terms.
_EDGE, _EDGE_WITH_NO_INTERCEPT = 1e-4, 1e-6


def conclude(
    fit: Estimates,
    targets: Targets,
    totals: dict[str, Array],
    measure: Measure,
    null: NullFit,
    search: ThetaSearch | None,
) -> list[str]:
    """Given the sums of "loss", "least_loss" and "constant" as columns. Returns any notes."""
    model, stats = fit.model, fit.stats
    assert isinstance(model, Glm)
    family, notes = model.family, []
    is_valid = totals["loss"][:, 0] < 1e-30 * INVALID_LOSS
    if (is_lost := ~is_valid & (targets.counts > 0)).any():
        totals = {**totals, "loss": np.where(is_valid[:, None], totals["loss"], np.nan)}
        fit.coef[is_lost] = fit.level[is_lost] = np.nan
        notes.append(
            f"No coefficients were found{fit.selection.among('for', is_lost)} that give "
            "every row a mean in the target's range. Add an intercept, or try another link."
        )
        warn(notes[-1], ConvergenceWarning)
    if search is not None:
        least, constant = measure(_constants, 0 * targets.counts)[..., None]
        totals = {**totals, "least_loss": least, "constant": constant}
        notes += _take_theta(fit, search)
    elif isinstance(family, NegativeBinomial):
        stats["theta"] = np.full(stats["n"].shape, family.theta)
    with np.errstate(all="ignore"):
        stats["deviance"] = np.maximum(2 * (totals["loss"] - totals["least_loss"]), 0)
        stats["null_deviance"] = null.deviance(measure, totals)
        if fit.has_errors:
            stats["loglik"] = family.loglik({**totals, "weight": targets.weights[:, None], **stats})
    if family.link.has_units and fit.has_errors:
        stats["rounding"] = fit.statistic("rounding") * targets.units(model)[:, None] ** 2
    if family.has_edge:
        reach = targets.units(model) * (_EDGE if model.is_centred else _EDGE_WITH_NO_INTERCEPT)
        notes += _stop_at_edge(fit, (measure(_near_edge, reach)[0] > 0) & is_valid)
    fit.model = model.for_keys(slice(None))
    return notes


def _constants(family: Family, row: Row) -> list[Operand]:
    """The sums that the first pass could not take with no theta."""
    return [row.weight * family.least_loss(row.y), family.constant(row.y, row.weight)]


def _take_theta(fit: Estimates, search: ThetaSearch) -> list[str]:
    thetas, notes = np.where(search.is_found, search.thetas, np.nan), []
    fit.stats.update(theta=thetas[:, None], theta_se=search.errors[:, None])
    if (is_poisson := np.isinf(thetas)).any():
        notes.append(
            f"Theta is infinite{fit.selection.among('in', is_poisson)}, at the boundary: "
            "the counts vary no more than Poisson's, so the fit is Poisson's."
        )
        warn(notes[-1])
    if search.is_moving.any():
        fit.stats["converged"] = fit.stats["converged"] * ~search.is_moving[:, None]
        notes.append(
            f"Theta did not converge{fit.selection.among('for', search.is_moving)}. Give theta=."
        )
        warn(notes[-1], ConvergenceWarning)
    return notes


def _near_edge(family: Family, row: Row) -> list[Operand]:
    has_two = family.is_binary and isinstance(family.link, Identity)
    distance = minimum(row.eta, 1 - row.eta) if has_two else abs(row.eta)
    return [distance < row.value]


def _stop_at_edge(fit: Estimates, is_near: Array) -> list[str]:
    if not is_near.any():
        return []
    fit.stats["converged"] = fit.stats["converged"] * ~is_near[:, None]
    problem = (
        f"The fit{fit.selection.among('for', is_near)} is at the edge of what its link allows: "
        "some means are at the end of the target's range, so the standard errors are not valid. "
        "The family's default link has no such edge."
    )
    warn(problem, ConvergenceWarning)
    return [problem]
