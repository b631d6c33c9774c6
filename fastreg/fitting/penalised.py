"""Ridge, the lasso and the elastic net, with scikit-learn's meaning of alpha."""

from collections.abc import Sequence
from dataclasses import fields, replace
from numbers import Integral, Real
from typing import Any, TypedDict, Unpack

import numpy as np

from ..errors import OptionError
from ..passes.job import Resources
from ..solvers.penalised import Penalty
from .linear import fit_linear
from .options import Names, select
from .shrinkage import Shrinkage

Alpha = float | Sequence[float] | None
_FOLDS, _MOST_FOLDS = 5, 100


class Options(TypedDict, total=False):
    """The keywords that mean the same as for `ols`."""

    weights: str | None
    freq: str | None
    where: str | None
    missing: str
    test: float | str | None
    seed: int
    by: Names
    backend: str | None
    threads: int | None
    memory: int | str | None
    progress: bool
    client: Any


def ridge(
    formula: str | Sequence[str],
    data: Any,
    *,
    alpha: Alpha = None,
    cv: int | str | None = None,
    standardize: bool = True,
    positive: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Minimise RSS + alpha |b|². The intercept is not penalised.

    Args:
        alpha: The strength of the penalty. With None or a list, cross-validation chooses it.
        cv: The count of folds (5 by default), or a column of fold labels.
        standardize: Whether to penalise the terms as if each had a standard deviation of 1.
            Coefficients are in the data's units either way.
        positive: Whether to keep the slopes from being negative.
        options: weights, freq, where, missing, test, seed, by, backend, threads, memory,
            progress and client, as for `ols`.
    """
    return _fit(
        "ridge", formula, data, alpha, cv, Penalty(None, bool(standardize), bool(positive)), options
    )


def lasso(
    formula: str | Sequence[str],
    data: Any,
    *,
    alpha: Alpha = None,
    cv: int | str | None = None,
    standardize: bool = True,
    positive: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Minimise RSS / 2n + alpha |b|₁. The keywords are those of `ridge`."""
    return _fit(
        "lasso", formula, data, alpha, cv, Penalty(1.0, bool(standardize), bool(positive)), options
    )


def elastic_net(
    formula: str | Sequence[str],
    data: Any,
    *,
    alpha: Alpha = None,
    l1_ratio: float = 0.5,
    cv: int | str | None = None,
    standardize: bool = True,
    positive: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Minimise RSS / 2n + alpha (l1_ratio |b|₁ + (1 - l1_ratio) |b|² / 2). See `ridge`."""
    if not (isinstance(l1_ratio, Real) and 0 <= l1_ratio <= 1):
        raise OptionError(f"l1_ratio must be from 0 to 1, not {l1_ratio!r}.")
    penalty = Penalty(float(l1_ratio), bool(standardize), bool(positive))
    return _fit("elastic_net", formula, data, alpha, cv, penalty, options)


def checked_alpha(alpha: Any) -> Any:
    """A float, or a falling array of them."""
    try:
        values = np.asarray(alpha, float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not (values.ndim <= 1 and values.size and np.isfinite(values).all() and (values >= 0).all()):
        raise OptionError(f"alpha must be a number from 0 up, or a list of them, not {alpha!r}.")
    return np.unique(values)[::-1] if values.ndim else float(values)


def _fit(
    method: str, formula: Any, data: Any, alpha: Alpha, cv: Any, penalty: Penalty, options: Options
) -> Any:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"{method}() got an unexpected keyword argument {min(unknown)!r}")
    given: dict[str, Any] = dict(options)
    resources = Resources(
        **{field.name: given.pop(field.name) for field in fields(Resources) if field.name in given}
    )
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
    return fit_linear(
        formula, data, selection, "classical", resources, Shrinkage(method, penalty, strength)
    )
