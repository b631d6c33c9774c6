"""Least squares."""

from collections.abc import Sequence
from typing import Any

from ..passes.job import Resources
from .linear import fit_linear, least_squares
from .options import Names, covariance, select


def ols(
    formula: str | Sequence[str],
    data: Any,
    *,
    weights: str | None = None,
    freq: str | None = None,
    where: str | None = None,
    missing: str = "drop",
    cov: str = "classical",
    cluster: Names = None,
    test: float | str | None = None,
    seed: int = 0,
    by: Names = None,
    backend: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
    client: Any = None,
) -> Any:
    """Fit a linear model by least squares, in one pass over data of any size.

    Args:
        formula: R's notation, such as "y ~ a + b". A list of formulas shares one read.
        data: A path, glob, folder or URL; a data frame; a mapping of names to arrays; an iterable
            of those; the result of `scan`; or `Moments`.
        weights: A column of precision weights.
        freq: A column of row counts.
        where: A condition that selects the rows, such as "year >= 2020".
        missing: Whether to "drop" a row with a gap, or "raise".
        cov: The standard errors: "classical", or "hc0" to "hc3".
        cluster: One column or two, for cluster-robust standard errors.
        test: A fraction of the rows, or a condition, to hold out and score as `fit.test`.
        seed: Decides which rows a fraction holds out.
        by: One column or several. Each group gets its own model.
        backend: "auto", "cpu" or "cuda". The default is FASTREG_BACKEND, or else "auto".
        threads: The default is FASTREG_THREADS, or else the cores that this process may use.
        memory: A bound on what the call keeps, such as "4GB". The default is FASTREG_MEMORY, or
            else the memory that this process may use.
        progress: Whether to show a bar on standard error.
        client: A Dask client, on whose workers the passes run.

    Returns:
        A `Fit`; `Fits` with `by` or several targets; a list of those for a list of formulas.
    """
    selection = select(weights, freq, where, missing, by, cluster, test, seed)
    resources = Resources(backend, threads, progress, client, memory)
    return fit_linear(
        formula, data, selection, covariance(cov, selection), resources, least_squares
    )
