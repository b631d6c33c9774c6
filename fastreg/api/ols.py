"""Least squares, and the sums behind it."""

from typing import Any, Unpack, overload

from ..errors import OptionError
from ..fitting.absorbed.linear import Absorbing
from ..fitting.course import Estimator, fit
from ..fitting.linear import OnePass, least_squares
from ..formula.parser import absorbs
from ..passes.resources import Resources
from ..results.fit import Fit
from ..results.fits import Fits
from ..results.moments import Moments
from .options import Formulas, Names, WithErrors, covariance, formula_list, one_formula, select
from .results import results_of


@overload
def ols(formula: str, data: Any, **options: Unpack[WithErrors]) -> Fit | Fits: ...
@overload
def ols(
    formula: Formulas,
    data: Any,
    **options: Unpack[WithErrors],
) -> list[Fit | Fits]: ...
def ols(
    formula: str | Formulas,
    data: Any,
    *,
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
    """Fit a linear model by least squares, in one pass over data of any size.

    Args:
        formula: R's notation, such as "y ~ a + b"; with absorbed effects, "y ~ a | firm + year";
            with instruments, "y ~ a | x ~ z". A list of formulas shares one read.
        data: A path, glob, folder or URL; a data frame; a mapping of names to arrays; an iterable
            of those; the result of `scan`; or `Moments`.
        weights: Precision weights: a column, or an expression such as "1/v".
        freq: Row counts: a column or an expression.
        where: A condition that selects the rows, such as "year >= 2020".
        missing: Whether to "drop" a row with a gap, or "raise".
        cov: The standard errors: "classical", "hc0" to "hc3", or "hac".
        cluster: One column or expression, or two, for cluster-robust standard errors.
        time: For "hac", the column that puts the rows in order. Rows of one time are summed first.
        unit: For "hac", a column within whose values the lags are kept.
        lags: For "hac", a count of distinct times, or a distance such as "28d".
        test: A fraction of the rows, or a condition, to hold out and score as `fit.test`.
        seed: Decides which rows a fraction holds out.
        by: One column or several, or expressions such as "year(t)". Each group gets a model.
        min_rows: A group with fewer usable rows gets no model, and the status "too few rows".
        backend: "auto", "cpu" or "cuda". The default is FASTREG_BACKEND, or else "auto".
        threads: The default is FASTREG_THREADS, or else the cores that this process may use.
        memory: A bound on what the call keeps, such as "4GB". The default is FASTREG_MEMORY, or
            else the memory that this process may use.
        progress: Whether to show a bar on standard error.
        client: A Dask client, on whose workers the passes run.

    Returns:
        A `Fit`; `Fits` with `by` or several targets; a list of those for a list of formulas.
    """
    selection = select(
        weights, freq, where, missing, by, cluster, test, seed, time, unit, lags, min_rows
    )
    resources = Resources(backend, threads, progress, client, memory)
    formulas, kind = formula_list(formula), covariance(cov, selection)
    estimator: Estimator[Any]
    if absorbs(formulas) and not isinstance(data, Moments):
        estimator = Absorbing(formulas, selection, kind)
    else:
        estimator = OnePass(formulas, selection, kind, least_squares)
    results = results_of(estimator, data, resources, by)
    return results[0] if isinstance(formula, str) else results


def moments(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    freq: str | None = None,
    where: str | None = None,
    missing: str = "drop",
    by: Names = None,
    label: str | None = None,
    backend: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
    client: Any = None,
) -> Moments:
    """Gather the sums for a formula, over the rows that have all of its columns.

    Args:
        label: A name for these rows, such as their day. A total takes each label only once.

    The other keywords are those of `ols`.
    """
    if not (label is None or (isinstance(label, str) and label and label.isprintable())):
        raise OptionError(f"label must be text, such as '2024-03-31', not {label!r}.")
    selection = select(weights, freq, where, missing, by)
    estimator = OnePass(
        one_formula(formula), selection, "classical", None, keeps_sums=True, may_be_empty=True
    )
    fitted = fit(estimator, data, Resources(backend, threads, progress, client, memory))
    return Moments(fitted.sums, fitted.selection, fitted.inputs, label)
