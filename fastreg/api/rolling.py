"""Least squares in moving windows."""

import os
from collections.abc import Sequence
from datetime import timedelta
from math import inf
from numbers import Integral, Real
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from ..design.spans import Span
from ..errors import OptionError, check_choice, nearest
from ..fitting.windows.plan import STATS, Options
from ..output import table_format
from ..passes.resources import Resources
from ..results.rolling import Rolling, collect, write
from .options import Names, column_list, one_formula, select

_SPANS = (str, timedelta, np.timedelta64)
_REFUSED = {
    "client": "a group's rows are taken in order, on one machine",
    "test": "stats='forecast' predicts each row from the rows before it",
    "seed": "nothing in it is random",
    "cov": "its errors are the classical ones",
    "cluster": "its errors are the classical ones",
    "save": "out= writes its results",
}


class _Keywords(TypedDict, total=False):
    window: int | str | timedelta | None
    order: str | None
    by: Names
    half_life: float | str | timedelta | None
    min_rows: int | None
    stats: str | Sequence[str]
    keep: Names
    weights: str | None
    freq: str | None
    where: str | None
    missing: str
    backend: str | None
    threads: int | None
    memory: int | str | None
    progress: bool


@overload
def rolling(
    formula: str, data: Any, *, out: None = ..., **options: Unpack[_Keywords]
) -> Rolling: ...
@overload
def rolling(
    formula: str, data: Any, *, out: str | os.PathLike[str], **options: Unpack[_Keywords]
) -> int: ...
def rolling(
    formula: str,
    data: Any,
    *,
    window: int | str | timedelta | None = None,
    order: str | None = None,
    by: Names = None,
    half_life: float | str | timedelta | None = None,
    min_rows: int | None = None,
    stats: str | Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
    keep: Names = None,
    weights: str | None = None,
    freq: str | None = None,
    where: str | None = None,
    missing: str = "drop",
    backend: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
    **refused: Any,
) -> Rolling | int:
    """Fit a linear model by least squares in the window that ends at each row.

    Args:
        formula: One target and numeric terms, such as "ret ~ mkt + smb".
        data: As for `ols`. Data in memory may be in any order. Files and streams must be in order
            within each group.
        window: A count of rows; a span such as "365d", in which rows of one time share a window;
            or None, for all the rows so far.
        order: The column of times or numbers that orders the rows. By default they are as given.
        by: One column or several. Each group has its own windows.
        half_life: The count of rows, or the span, in which a row's weight halves.
        min_rows: The fewest usable rows that give a fit. By default it is the length of a counted
            window, and otherwise the count of terms.
        stats: Any of "se", "r2" and "forecast", which is a row's prediction from the window before.
        out: A Parquet or CSV file, to write the table to as the data is read.
        keep: The columns to copy to the table. By default, those of `by` and `order`.

    The other keywords are those of `ols`.

    Returns:
        A `Rolling`, with a row for each row of the data. With `out`, the count of rows written.
    """
    _refuse(refused)
    selection = select(weights, freq, where, missing, by)
    if not (order is None or isinstance(order, str)):
        raise OptionError("order takes the name of one column.")
    wanted = [stats] if isinstance(stats, str) else stats or ()
    for stat in wanted if isinstance(wanted, list | tuple | set) else [wanted]:
        check_choice("Each of stats", stat, STATS)
    copied = [*selection.by, *filter(None, [order])] if keep is None else keep
    options = Options(
        one_formula(formula)[0],
        selection,
        _window(window),
        _half_life(half_life),
        order,
        None if min_rows is None else _count("min_rows", min_rows),
        tuple(stat for stat in STATS if stat in wanted),
        column_list("keep", copied),
    )
    _check_together(options)
    resources = Resources(backend, threads, progress, None, memory)
    if out is None:
        return collect(options, data, resources)
    table_format(out)
    return write(options, data, resources, out)


def _refuse(keywords: dict[str, Any]) -> None:
    for keyword, value in keywords.items():
        if keyword not in _REFUSED:
            choices = nearest(keyword, [*_Keywords.__annotations__, "out"])
            raise OptionError(f"rolling has no keyword {keyword!r}. {choices}")
        if value is not None:
            raise OptionError(f"rolling takes no {keyword}=: {_REFUSED[keyword]}.")


def _count(option: str, value: Any, others: str = "") -> int:
    if isinstance(value, bool) or not (isinstance(value, Integral) and 0 < int(value) < 2**63):
        raise OptionError(f"{option} must be a count of rows above 0{others}, not {value!r}.")
    return int(value)


def _span(option: str, given: Any) -> Span:
    value = given.astype("m8[us]").item() if isinstance(given, np.timedelta64) else given
    if isinstance(value, timedelta):
        days, rest = divmod(value, timedelta(1))
        span = Span(value // timedelta.resolution, "us") if rest else Span(days, "d")
    else:
        span = Span.parse(option, str(value))
    if span.count <= 0:
        raise OptionError(f"{option} must be above 0, not {given!r}.")
    return span


def _window(window: Any) -> int | Span | None:
    if isinstance(window, _SPANS):
        return _span("window", window)
    return None if window is None else _count("window", window, ", a span such as '30d', or None")


def _half_life(life: Any) -> float | Span | None:
    if isinstance(life, _SPANS):
        return _span("half_life", life)
    if life is None:
        return None
    if isinstance(life, bool) or not (isinstance(life, Real) and 1e-300 < float(life) < inf):
        raise OptionError(
            f"half_life must be a count of rows above 0, or a span such as '30d', not {life!r}."
        )
    return float(life)


def _check_together(options: Options) -> None:
    window, fewest = options.window, options.min_rows
    for option, span in options.spans.items():
        if options.order is None:
            raise OptionError(
                f"{option}='{span}' is a span, so order= must name a column of times."
            )
    if options.order in options.selection.by:
        raise OptionError(f"{options.order!r} cannot be in both order= and by=.")
    if isinstance(window, int) and fewest and fewest > window:
        raise OptionError(f"A window of {window:,} rows can never have min_rows={fewest}.")
    if isinstance(window, Span) and isinstance(options.half_life, float):
        raise OptionError(
            f"Rows of one time share window='{window}', so half_life= must be a span too."
        )
