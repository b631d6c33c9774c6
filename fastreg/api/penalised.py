"""Ridge, the lasso and the elastic net, with scikit-learn's meaning of alpha."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Unpack, overload

from ..errors import OptionError
from ..fitting.linear import OnePass
from ..fitting.penalised import Shrinkage
from ..passes.resources import KEYWORDS, Resources
from ..results.fit import Fit
from ..results.fits import Fits
from ..solvers.penalised import Penalty
from .ols import fit_once
from .options import Formulas, Options, checked_alpha, formula_list, select

Alpha = float | Sequence[float] | None
Results = Fit | Fits | list[Fit | Fits]
_FOLDS, _MOST_FOLDS = 5, 100


class Penalised(Options, total=False):
    alpha: Alpha
    cv: int | str | None
    standardize: bool
    positive: bool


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
    **options: Unpack[Options],
) -> Results:
    """Minimise RSS + alpha |b|². The intercept is not penalised.

    Args:
        alpha: The strength of the penalty. With None or a list, cross-validation chooses it.
        cv: The count of folds (5 by default), or a column of fold labels.
        standardize: Whether to penalise the terms as if each had a standard deviation of 1.
            Coefficients are in the data's units either way.
        positive: Whether to keep the slopes from being negative.
        options: weights, freq, where, missing, test, seed, by, min_rows, backend, threads,
            memory, progress and client, as for `ols`.
    """
    return _fit(
        "ridge", formula, data, alpha, cv, Penalty(None, bool(standardize), bool(positive)), options
    )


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
    **options: Unpack[Options],
) -> Results:
    """Minimise RSS / 2n + alpha |b|₁. The keywords are those of `ridge`."""
    return _fit(
        "lasso", formula, data, alpha, cv, Penalty(1.0, bool(standardize), bool(positive)), options
    )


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
    **options: Unpack[Options],
) -> Results:
    """Minimise RSS / 2n + alpha (l1_ratio |b|₁ + (1 - l1_ratio) |b|² / 2). See `ridge`."""
    if not (isinstance(l1_ratio, Real) and 0 <= l1_ratio <= 1):
        raise OptionError(f"l1_ratio must be from 0 to 1, not {l1_ratio!r}.")
    penalty = Penalty(float(l1_ratio), bool(standardize), bool(positive))
    return _fit("elastic_net", formula, data, alpha, cv, penalty, options)


def _fit(
    method: str, formula: Any, data: Any, alpha: Alpha, cv: Any, penalty: Penalty, options: Options
) -> Results:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"{method}() got an unexpected keyword argument {min(unknown)!r}")
    given: dict[str, Any] = dict(options)
    resources = Resources(**{name: given.pop(name) for name in KEYWORDS if name in given})
    strength, selection = None if alpha is None else checked_alpha(alpha), select(**given)
    if not isinstance(strength, float):
        if not (
            cv is None
            or isinstance(cv, str)
            or (isinstance(cv, Integral) and 2 <= int(cv) <= _MOST_FOLDS)
        ):
            raise OptionError(
                f"cv must be a column or a count from 2 to {_MOST_FOLDS}, not {cv!r}."
            )
        if cv in selection.by:
            raise OptionError(f"{cv!r} cannot be both the groups and the folds.")
        selection = replace(selection, folds=cv if isinstance(cv, str) else int(cv or _FOLDS))
    elif cv is not None:
        raise OptionError("cv= chooses alpha, so leave alpha out or give a list of them.")
    solver = Shrinkage(method, penalty, strength)
    results = fit_once(
        OnePass(formula_list(formula), selection, "classical", solver),
        data,
        resources,
        options.get("by"),
    )
    return results[0] if isinstance(formula, str) else results
