"""The keywords that fitting functions share, checked."""

from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, TypedDict

import numpy as np

from ..covariance import KINDS
from ..design.selection import Selection, checked_min_rows
from ..design.spans import Span
from ..errors import OptionError, check_choice
from ..formula.nodes import Node
from ..formula.parser import parse, parse_formula

Names = str | Sequence[str] | None
Formulas = list[str] | tuple[str, ...]


class Options(TypedDict, total=False):
    """The keywords that mean the same for every model. See `ols`."""

    weights: str | None
    freq: str | None
    where: str | None
    missing: str
    test: float | str | None
    seed: int
    by: Names
    min_rows: int | None
    backend: str | None
    threads: int | None
    memory: int | str | None
    progress: bool
    client: Any


class WithErrors(Options, total=False):
    """With those that choose the standard errors."""

    cov: str
    cluster: Names
    time: str | None
    unit: str | None
    lags: int | str | None


def column_list(option: str, value: Names) -> tuple[str, ...]:
    if value is None:
        return ()
    names = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise OptionError(
            f"{option} takes column names or expressions. Put an array in the data, and name it."
        )
    if "" in names:
        raise OptionError(f"{option} has an empty column name. Leave it out, or pass None.")
    return tuple(dict.fromkeys(names))


def _condition(option: str, text: str) -> Node:
    if not (isinstance(text, str) and text.strip()):
        given = repr(text) if isinstance(text, str) else f"a {type(text).__name__}"
        raise OptionError(
            f"{option} takes a condition such as 'x > 0', not {given}. For none, pass None."
        )
    return parse(text)


def select(*options: Any, **keywords: Any) -> Selection:
    """Takes the arguments of `_select`."""
    try:
        return _select(*options, **keywords)
    except TypeError:  # A list or an array cannot be looked up.
        return _select.__wrapped__(*options, **keywords)


@lru_cache(maxsize=64, typed=True)
def _select(
    weights: str | None = None,
    freq: str | None = None,
    where: str | None = None,
    missing: str = "drop",
    by: Names = None,
    cluster: Names = None,
    test: float | str | None = None,
    seed: int = 0,
    time: str | None = None,
    unit: str | None = None,
    lags: int | str | None = None,
    min_rows: int | None = None,
) -> Selection:
    check_choice("missing", missing, ("drop", "raise"))
    for option, column in {"weights": weights, "freq": freq, "time": time, "unit": unit}.items():
        column_list(option, None if column is None else [column])
    if unit is not None and unit == time:
        raise OptionError(f"{time!r} cannot be both the time and the unit.")
    if len(clusters := column_list("cluster", cluster)) > 2:
        raise OptionError("cluster takes one column or two.")
    if not (
        test is None or isinstance(test, str) or (isinstance(test, Real) and 0 < float(test) < 1)
    ):
        raise OptionError(f"test must be a fraction between 0 and 1 or a condition, not {test!r}.")
    if not (isinstance(seed, Integral) and seed >= 0):
        raise OptionError(f"seed must be a whole number from 0 up, not {seed!r}.")
    held = _condition("test", test) if isinstance(test, str) else test and float(test)
    condition = None if where is None else _condition("where", where)
    chosen = (weights, freq, condition, missing, column_list("by", by), clusters, held, int(seed))
    return Selection(
        *chosen, time=time, unit=unit, lags=_lags(lags), min_rows=checked_min_rows(min_rows)
    )


def _lags(lags: object) -> int | Span | None:
    if lags is None:
        return None
    return int(text) if (text := str(lags)).isdecimal() else Span.parse("lags", text)


def covariance(cov: str | None, selection: Selection) -> str:
    kind = cov.lower() if isinstance(cov, str) else cov or "classical"
    check_choice("cov", kind, KINDS)
    if selection.clusters and kind not in ("classical", "hc1"):
        raise OptionError(f"Clustered errors are always CR1, so they cannot also be {cov!r}.")
    if kind == "hac" and selection.time is None:
        raise OptionError("cov='hac' needs time=, the column that puts the rows in order.")
    if kind != "hac" and (selection.time or selection.unit or selection.lags is not None):
        raise OptionError("time=, unit= and lags= go with cov='hac'.")
    return "cluster" if selection.clusters else kind


def one_formula(formula: Any) -> tuple[str]:
    if not isinstance(formula, str):
        parse_formula(formula)  # It says what is wrong.
    return (formula,)


def formula_list(formulas: Any) -> tuple[str, ...]:
    if isinstance(formulas, str):
        return (formulas,)
    if not isinstance(formulas, list | tuple):
        return one_formula(formulas)
    if not formulas:
        raise OptionError("The list of formulas is empty.")
    return tuple(one_formula(formula)[0] for formula in formulas)


def checked_alpha(alpha: Any) -> Any:
    """A float, or a falling array of them."""
    try:
        values = np.asarray(alpha, float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not (values.ndim <= 1 and values.size and np.isfinite(values).all() and (values >= 0).all()):
        raise OptionError(f"alpha must be a number from 0 up, or a list of them, not {alpha!r}.")
    return np.unique(values)[::-1] if values.ndim else float(values)
