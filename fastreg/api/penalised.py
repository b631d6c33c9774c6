"""Ridge, the lasso and the elastic net, with scikit-learn's meaning of alpha."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple, Unpack, overload

import numpy as np

from ..design.selection import Selection
from ..errors import OptionError, check_choice, nearest
from ..fitted.choosing import pattern_list
from ..fitting.penalised.gradients import ByGradients
from ..fitting.penalised.request import MOST_FOLDS, RULES, Request
from ..fitting.penalised.routes import from_moments, least_squares
from ..models.families import Family, family_named
from ..passes.resources import KEYWORDS, Resources
from ..results.fit import Fit
from ..results.fits import Fits
from ..results.moments import Moments
from ..solvers.penalised.penalty import Penalty
from .glm import glm
from .options import Formulas, Names, Options, WithErrors, checked_alpha, formula_list, select
from .results import results_of

Alpha = float | Sequence[float] | None
Results = Fit | Fits | list[Fit | Fits]
_FOLDS = 5


class Penalised(Options, total=False):
    alpha: Alpha
    cv: int | str | None
    standardize: bool
    positive: bool
    rule: str
    unpenalised: Names
    family: str | None
    link: str | None
    power: float | None
    theta: float | None
    offset: str | None


@overload
def ridge(formula: str, data: Any, **options: Unpack[Penalised]) -> Fit | Fits: ...
@overload
def ridge(formula: Formulas, data: Any, **options: Unpack[Penalised]) -> list[Fit | Fits]: ...
def ridge(
    formula: str | Formulas,
    data: Any,
    *,
    alpha: Alpha = None,
    cv: int | str | None = None,
    standardize: bool = True,
    positive: bool = False,
    rule: str = "min",
    unpenalised: Names = None,
    family: str | None = None,
    link: str | None = None,
    power: float | None = None,
    theta: float | None = None,
    offset: str | None = None,
    **options: Unpack[Options],
) -> Results:
    """Minimise RSS + alpha |b|². The intercept is not penalised.

    Args:
        alpha: The strength of the penalty. With None or a list, cross-validation chooses it.
        cv: The count of folds (5 by default), or a column of fold labels.
        standardize: Whether to penalise the terms as if each had a standard deviation of 1.
            Coefficients are in the data's units either way.
        positive: Whether to keep the penalised slopes from being negative.
        rule: "min" takes the alpha with the least held-out error, and "1se" the largest whose
            error is within one standard error of that.
        unpenalised: Terms or variables to leave out of the penalty.
        family: As for `glm`, as are link, power, theta and offset. The deviance then takes the
            place of the RSS.
        options: weights, freq, where, missing, test, seed, by, min_rows, backend, threads,
            memory, progress and client, as for `ols`.
    """
    request = _request(
        "ridge", Penalty(None, bool(standardize), bool(positive)), alpha, rule, unpenalised
    )
    return _fit(request, formula, data, cv, _Glm(family, link, power, theta, offset), options)


@overload
def lasso(formula: str, data: Any, **options: Unpack[Penalised]) -> Fit | Fits: ...
@overload
def lasso(formula: Formulas, data: Any, **options: Unpack[Penalised]) -> list[Fit | Fits]: ...
def lasso(
    formula: str | Formulas,
    data: Any,
    *,
    alpha: Alpha = None,
    cv: int | str | None = None,
    standardize: bool = True,
    positive: bool = False,
    rule: str = "min",
    unpenalised: Names = None,
    family: str | None = None,
    link: str | None = None,
    power: float | None = None,
    theta: float | None = None,
    offset: str | None = None,
    **options: Unpack[Options],
) -> Results:
    """Minimise RSS / 2n + alpha |b|₁. The keywords are those of `ridge`."""
    request = _request(
        "lasso", Penalty(1.0, bool(standardize), bool(positive)), alpha, rule, unpenalised
    )
    return _fit(request, formula, data, cv, _Glm(family, link, power, theta, offset), options)


@overload
def elastic_net(
    formula: str, data: Any, *, l1_ratio: float = ..., **options: Unpack[Penalised]
) -> Fit | Fits: ...
@overload
def elastic_net(
    formula: Formulas, data: Any, *, l1_ratio: float = ..., **options: Unpack[Penalised]
) -> list[Fit | Fits]: ...
def elastic_net(
    formula: str | Formulas,
    data: Any,
    *,
    alpha: Alpha = None,
    l1_ratio: float = 0.5,
    cv: int | str | None = None,
    standardize: bool = True,
    positive: bool = False,
    rule: str = "min",
    unpenalised: Names = None,
    family: str | None = None,
    link: str | None = None,
    power: float | None = None,
    theta: float | None = None,
    offset: str | None = None,
    **options: Unpack[Options],
) -> Results:
    """Minimise RSS / 2n + alpha (l1_ratio |b|₁ + (1 - l1_ratio) |b|² / 2). See `ridge`."""
    if not (isinstance(l1_ratio, Real) and 0 <= l1_ratio <= 1):
        raise OptionError(f"l1_ratio must be from 0 to 1, not {l1_ratio!r}.")
    penalty = Penalty(float(l1_ratio), bool(standardize), bool(positive))
    request = _request("elastic_net", penalty, alpha, rule, unpenalised)
    return _fit(request, formula, data, cv, _Glm(family, link, power, theta, offset), options)


class _Glm(NamedTuple):
    family: str | None
    link: str | None
    power: float | None
    theta: float | None
    offset: str | None

    def checked(self, method: str) -> Family | None:
        if self.family is None:
            if given := [name for name, value in self._asdict().items() if value is not None]:
                raise OptionError(f"{given[0]}= goes with family=, such as family='poisson'.")
            return None
        if self.family == "multinomial":
            raise OptionError(
                f"{method} takes the families of one outcome. For a multinomial model, use glm's "
                "alpha=, or fastreg.sklearn.LogisticRegression."
            )
        if self.family == "negative_binomial" and self.theta is None:
            raise OptionError("A penalised negative binomial model needs theta=. glm estimates it.")
        return family_named(self.family, self.link, self.power, self.theta)


def _request(method: str, penalty: Penalty, alpha: Alpha, rule: str, unpenalised: Names) -> Request:
    check_choice("rule", rule, RULES)
    terms = tuple(pattern_list("unpenalised", unpenalised))
    return Request(method, penalty, None if alpha is None else checked_alpha(alpha), rule, terms)


def _with_folds(selection: Selection, request: Request, cv: Any) -> Selection:
    if request.is_given:
        if cv is not None or request.rule != "min":
            option = "rule" if cv is None else "cv"
            raise OptionError(
                f"{option}= chooses alpha, so leave alpha out or give a list of them."
            )
        return selection
    is_count = isinstance(cv, Integral) and 2 <= int(cv) <= MOST_FOLDS
    if not (cv is None or isinstance(cv, str) or is_count):
        raise OptionError(f"cv must be a column or a count from 2 to {MOST_FOLDS}, not {cv!r}.")
    if cv in selection.by:
        raise OptionError(f"{cv!r} cannot be both the groups and the folds.")
    return replace(selection, folds=cv if isinstance(cv, str) else int(cv or _FOLDS))


def _is_fitted_by_glm(request: Request) -> bool:
    is_ridge = request.penalty.l1_ratio is None and not request.penalty.positive
    return not request.is_penalised or (request.is_given and is_ridge and not request.unpenalised)


def _check_keywords(method: str, options: Options) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        hint = nearest(word := min(unknown), sorted(Penalised.__optional_keys__))
        if word in WithErrors.__optional_keys__:
            hint = "A penalised fit has no valid standard errors."
        raise TypeError(f"{method}() got an unexpected keyword argument {word!r}. {hint}")


def _fit(
    request: Request, formula: Any, data: Any, cv: Any, model: _Glm, options: Options
) -> Results:
    _check_keywords(request.method, options)
    given: dict[str, Any] = dict(options)
    resources = Resources(**{name: given.pop(name) for name in KEYWORDS if name in given})
    formulas, selection = formula_list(formula), _with_folds(select(**given), request, cv)
    if isinstance(data, Moments) and model.family is not None:
        raise OptionError("Moments hold no rows, so they take no family=.")
    if model.family is not None and _is_fitted_by_glm(request):
        penalty: dict[str, Any] = {
            "alpha": request.alpha,
            "standardize": request.penalty.standardize,
        }
        found: Results = glm(formula, data, **model._asdict(), **penalty, **options)
        return found
    if family := model.checked(request.method):
        if request.alpha is not None and not np.all(request.alpha):
            raise OptionError(
                "Here alpha must be above 0, or nothing would guard against separation."
            )
        estimator: Any = ByGradients(
            formulas, selection, "classical", request, family, model.offset
        )
    elif isinstance(data, Moments):
        estimator = from_moments(formulas, selection, request)
    else:
        estimator = least_squares(formulas, selection, request)
    results = results_of(estimator, data, resources, given.get("by"))
    return results[0] if isinstance(formula, str) else results
