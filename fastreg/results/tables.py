"""Results as Arrow tables and as plain values."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ..columns import Array, text_array, to_arrow
from ..metrics import Metrics
from ..text import cell_text, number_text, on_points, p_text, plain, python_values
from .hints import check_coverage

if TYPE_CHECKING:
    from .base import Result
    from .fits import Fits

_DIGITS = {
    **dict.fromkeys(("coef", "value", "effect"), 6),
    **dict.fromkeys(("se", "t", "p", "f", "std_coef", "partial_r2", "vif"), 4),
}


def table_of(columns: Mapping[str, Any], keys: pa.Table | None = None) -> pa.Table:
    """Lists of text and NumPy arrays, after any keys. A key gives way to a column of its name."""
    arrays = [text_array(v) if isinstance(v, list) else to_arrow(v) for v in columns.values()]
    names = (
        [f"key_{n}" if n in columns else n for n in keys.column_names] if keys is not None else []
    )
    return pa.table([*(keys.columns if keys is not None else ()), *arrays], [*names, *columns])


def correlation_table(names: list[str], matrix: Array) -> pa.Table:
    columns = [text_array(names), *map(to_arrow, np.clip(matrix, -1, 1).T)]
    return pa.table(columns, ["column", *names])


def readable_cells(table: pa.Table, headings: Mapping[str, str]) -> list[list[str]]:
    """With decimals lined up, each column of numbers to the digits that it deserves."""

    def headed(name: str, column: pa.ChunkedArray) -> list[str]:
        heading, values = headings.get(name, name), python_values(column)
        if not pa.types.is_floating(column.type) or name not in {*headings, *_DIGITS}:
            return [heading, *map(cell_text, values)]
        text = p_text if name == "p" else partial(number_text, digits=_DIGITS.get(name, 6))
        return on_points(list(map(text, values)), heading)

    return list(map(list, zip(*map(headed, table.column_names, table.columns), strict=True)))


def inference_cells(table: pa.Table, level: float, statistic: str = "t") -> list[list[str]]:
    lower, upper = (f"{share:.10g}%" for share in (50 - 50 * level, 50 + 50 * level))
    return readable_cells(table, {"se": "std err", "t": statistic, "lower": lower, "upper": upper})


def bounds(result: "Result", level: float) -> tuple[Array, Array]:
    check_coverage(level)
    critical = result._flat([part.critical_value(level) for part in result._batches])
    reach = (critical[:, None] * result.se).reshape(result.coef.shape)
    return result.coef - reach, result.coef + reach


def coefficient_table(result: "Result", level: float) -> pa.Table:
    names, keys = text_array(result.names), result._model_keys()
    models = 1 if keys is None else keys.num_rows
    values = (result.coef, result.se, result.t, result.p, *bounds(result, level))
    columns = {
        "term": names.take(to_arrow(np.tile(np.arange(len(names)), models))),
        **{
            n: v.ravel()
            for n, v in zip(("coef", "se", "t", "p", "lower", "upper"), values, strict=True)
        },
        **result._more_columns(len(names)),
    }
    repeated = (
        None if keys is None else keys.take(to_arrow(np.repeat(np.arange(models), len(names))))
    )
    return table_of(columns, repeated)


def wide_table(result: "Result") -> pa.Table:
    """A term that is named like a statistic becomes `coef[n]`. A penalised fit has no errors."""
    names, more = result.names, result._more_columns()
    labels = [f"coef[{name}]" if name in more else name for name in names]
    columns = dict(zip(labels, np.atleast_2d(result.coef).T, strict=True))
    if result._first.has_errors:
        columns.update(zip((f"se[{n}]" for n in names), np.atleast_2d(result.se).T, strict=True))
    return table_of(columns | more, result._model_keys())


def overview(fits: "Fits") -> dict[str, Any]:
    """What can be said of any count of models in a few lines."""
    first, test = fits._first, fits.test
    found = {
        "method": first.method,
        "formula": fits.formula,
        "names": fits.names,
        "by": first.selection.by,
        "models": len(fits),
        "statuses": dict(Counter(fits.status.tolist()).most_common()),
        "total": {"n": fits.n.sum(), "n_dropped": fits.n_dropped.sum()},
        **({} if test is None else {"total_test": total_metrics(test)}),
        **{name: first.details[name] for name in ("backend", "cov", "rows_read", "seconds")},
    }
    return dict(plain(found))


def total_metrics(metrics: Metrics) -> dict[str, Any]:
    """Over all the models, those that follow from each one's own."""
    n = metrics.n.sum()
    with np.errstate(all="ignore"):
        mae, mse = (np.nansum(metrics.n * values) / n for values in (metrics.mae, metrics.mse))
    return {"n": n, "n_skipped": metrics.n_skipped.sum(), "mae": mae, "mse": mse, "rmse": mse**0.5}


def attributes(result: "Result", *extra: str) -> dict[str, Any]:
    """Of these names and the `extra` ones, those that the result has."""
    fit = result._first
    names = ["formula", "names", "coef", "se", "t", "p", "n", "n_dropped", "df_resid", "rss"]
    names += ["sigma", "r2", "adj_r2", "f", "f_p", "loglik", "aic", "bic", "deviance", "converged"]
    if not fit.model.is_least_squares:
        names += ["null_deviance", "dispersion"]
    if fit.effects:
        names += ["r2_within", "n_singletons", "n_separated"]
    names += ["references", "theta", "first_stage_f", "cragg_donald", *extra]
    names += ["iterations", "alpha", "path", "test", "backend"]
    values = {name: getattr(result, name) for name in names if hasattr(result, name)}
    details = {k: fit.details[k] for k in ("cov", "rows_read", "seconds") if k in fit.details}
    return dict(plain({"method": fit.method, **values, **details}))
