"""Generalised linear models."""

from typing import Any

from ..errors import OptionError
from ..fitting.absorbing_glm import AbsorbingGlm
from ..fitting.course import fit
from ..fitting.glm import Reweighted, parse_offset
from ..formula.parser import absorbs
from ..models.families import family_named
from ..passes.resources import Resources
from ..results import result
from ..results.fit import Fit
from ..results.fits import Fits
from .options import Names, checked_alpha, covariance, one_formula, select


def glm(
    formula: str,
    data: Any,
    *,
    family: str = "binomial",
    link: str | None = None,
    power: float | None = None,
    theta: float | None = None,
    offset: str | None = None,
    alpha: float = 0.0,
    standardize: bool = True,
    weights: str | None = None,
    freq: str | None = None,
    where: str | None = None,
    missing: str = "drop",
    cov: str = "classical",
    cluster: Names = None,
    time: str | None = None,
    unit: str | None = None,
    lags: int | str | None = None,
    test: float | str | None = None,
    seed: int = 0,
    by: Names = None,
    min_rows: int | None = None,
    backend: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
    client: Any = None,
) -> Fit | Fits:
    """Fit a generalised linear model.

    Args:
        family: "binomial", for a target of 0 and 1, booleans or two labels, of which the later in
            order is the event unless `C(y, ref=...)` names the other; "poisson", for counts; or
            "gamma", for positive amounts.
        link: "logit" or "probit" for a binomial model. The others take "log".
        offset: A column or an expression, such as "log(exposure)", with its coefficient fixed at 1.
        alpha: A ridge penalty: alpha |b|² is added to the deviance.
        standardize: As for `ridge`.

    The other keywords are those of `ols`.
    """
    chosen = family_named(family, link, power, theta)
    selection = select(
        weights, freq, where, missing, by, cluster, test, seed, time, unit, lags, min_rows
    )
    kind, strength = covariance(cov, selection), checked_alpha(alpha)
    if not isinstance(strength, float):
        raise OptionError("A GLM takes one value of alpha.")
    if strength and kind != "classical":
        raise OptionError("A penalised fit has no valid standard errors, robust or not.")
    if offset is not None:
        parse_offset(offset)
    estimator = (AbsorbingGlm if absorbs(formulas := one_formula(formula)) else Reweighted)(
        formulas, selection, kind, chosen, offset, strength, bool(standardize)
    )
    fitted = fit(estimator, data, Resources(backend, threads, progress, client, memory))
    return result(fitted.fits[0], fitted.inputs)
