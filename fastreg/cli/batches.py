"""What `--json` says of a batch of models. For many, that is only a summary."""

from collections import Counter
from typing import Any

import numpy as np

from ..metrics import Metrics
from ..results.fit import Fit
from ..results.fits import Fits
from .frame import tell

MOST_MODELS_IN_JSON = 100


def _is_short(models: int, is_written: bool) -> bool:
    if models > MOST_MODELS_IN_JSON and not is_written:
        tell("", f"There are {models:,} models, so this is a summary. --out writes them all.")
    return models > MOST_MODELS_IN_JSON


def fit_json(fit: Fit | Fits, is_written: bool) -> Any:
    if isinstance(fit, Fit):
        return fit
    first = fit._first
    summary = {
        "method": first.method,
        "formula": fit.formula,
        "names": fit.names,
        "by": first.selection.by,
        "models": len(fit),
        "statuses": dict(Counter(fit.status.tolist()).most_common()),
        "total": {"n": fit.n.sum(), "n_dropped": fit.n_dropped.sum()},
        **({} if fit.test is None else {"total_test": _totals(fit.test)}),
        **{name: first.details[name] for name in ("backend", "cov", "rows_read", "seconds")},
    }
    return summary if _is_short(len(fit), is_written) else summary | fit.to_dict()


def metrics_json(metrics: Metrics, is_written: bool) -> dict[str, Any]:
    if metrics.keys is None:
        return metrics.to_dict()
    summary = {"models": metrics.keys.num_rows, "total": _totals(metrics)}
    if _is_short(metrics.keys.num_rows, is_written):
        return summary
    return summary | {"keys": metrics.keys} | metrics.to_dict()


def _totals(metrics: Metrics) -> dict[str, Any]:
    """Those that follow from each model's own."""
    n = metrics.n.sum()
    with np.errstate(all="ignore"):
        mae, mse = (np.nansum(metrics.n * values) / n for values in (metrics.mae, metrics.mse))
    return {"n": n, "n_skipped": metrics.n_skipped.sum(), "mae": mae, "mse": mse, "rmse": mse**0.5}
