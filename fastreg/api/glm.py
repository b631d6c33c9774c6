"""Generalised linear models."""

from typing import Any, Unpack, overload

from ..errors import FormulaError, OptionError, check_choice
from ..fitting.absorbed.glm import AbsorbingGlm
from ..fitting.course import Estimator
from ..fitting.glm.fit import Reweighted
from ..fitting.glm.multinomial import MultinomialLogit
from ..fitting.glm.plan import parse_offset
from ..fitting.penalised.gradients import ByGradients
from ..fitting.penalised.request import Request
from ..fitting.penalised.routes import unless_wide
from ..fitting.several import Several
from ..formula.parser import absorbs
from ..models.families import FAMILIES, Family, family_named
from ..passes.resources import Resources
from ..results.fit import Fit
from ..results.fits import Fits
from ..solvers.penalised.penalty import Penalty
from .options import Formulas, Names, WithErrors, checked_alpha, covariance, formula_list, select
from .results import results_of


class _Keywords(WithErrors, total=False):
    family: str
    link: str | None
    power: float | None
    theta: float | None
    offset: str | None
    alpha: float
    standardize: bool


@overload
def glm(formula: str, data: Any, **options: Unpack[_Keywords]) -> Fit | Fits: ...
@overload
def glm(formula: Formulas, data: Any, **options: Unpack[_Keywords]) -> list[Fit | Fits]: ...
def glm(
    formula: str | Formulas,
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
) -> Fit | Fits | list[Fit | Fits]:
    """Fit a generalised linear model, or one for each of a list of formulas.

    Args:
        family: For events, "binomial" or "quasibinomial": the target is 0 and 1, booleans, a share,
            or two labels, of which the later in order is the event unless `C(y, ref=...)` names the
            other. For counts, "poisson", "quasipoisson" or "negative_binomial". For amounts,
            "gamma", "inverse_gaussian", "tweedie" or "gaussian". For classes, "multinomial".
        link: "logit", "probit", "cloglog", "log", "identity" or "inverse", where the family takes
            it. The default is "logit" for events, "identity" for "gaussian", and otherwise "log".
        power: For "tweedie", the power of the mean that the variance goes with. The default is 1.5.
        theta: For "negative_binomial", whose variance is mu + mu² / theta. By default, estimated.
        offset: A column or an expression, such as "log(exposure)", with its coefficient fixed at 1.
        alpha: A ridge penalty: alpha |b|² is added to the deviance.
        standardize: As for `ridge`.

    The other keywords are those of `ols`.
    """
    chosen = _family(family, link, power, theta)
    selection = select(
        weights, freq, where, missing, by, cluster, test, seed, time, unit, lags, min_rows
    )
    formulas, kind = formula_list(formula), covariance(cov, selection)
    strength = checked_alpha(alpha)
    if not isinstance(strength, float):
        raise OptionError("glm takes one value of alpha. To choose among several, use ridge.")
    if strength and kind != "classical":
        raise OptionError("A penalised fit has no valid standard errors, robust or not.")
    if offset is not None:
        parse_offset(offset)

    def estimator(text: str) -> Estimator[Any]:
        penalty = (strength, bool(standardize))
        if chosen is None:
            _check_multinomial(text, offset, kind)
            return MultinomialLogit((text,), selection, kind, None, None, *penalty)
        way = AbsorbingGlm if absorbs((text,)) else Reweighted
        return way((text,), selection, kind, chosen, offset, *penalty)

    each = list(map(estimator, formulas))
    whole = Several(formulas, selection, kind, each) if each[1:] else each[0]
    if strength and chosen and not (chosen.lacks_theta or selection.by or absorbs(formulas)):
        request = Request("glm", Penalty(None, bool(standardize), False), strength)
        whole = unless_wide(whole, ByGradients(formulas, selection, kind, request, chosen, offset))
    results = results_of(whole, data, Resources(backend, threads, progress, client, memory))
    return results[0] if isinstance(formula, str) else results


def _family(name: str, link: str | None, power: float | None, theta: float | None) -> Family | None:
    """None for a multinomial model."""
    check_choice("family", name, [*FAMILIES, "multinomial"])
    if name != "multinomial":
        return family_named(name, link, power, theta)
    check_choice("The link of the multinomial family", link or "logit", ["logit"])
    if power is not None or theta is not None:
        raise OptionError("A multinomial model takes no power= or theta=.")
    return None


def _check_multinomial(formula: str, offset: str | None, cov: str) -> None:
    if absorbs((formula,)):
        raise FormulaError("A multinomial model cannot absorb effects. Add them as categories.")
    if offset is not None:
        raise OptionError("A multinomial model takes no offset=, since each class would need one.")
    if cov in ("hc2", "hc3"):
        raise OptionError(f"A multinomial model has no leverages, so no {cov!r}. Use 'hc1'.")
