"""What `--json` says of a batch of models. For many, that is only a summary."""

from typing import Any

from ..metrics import Metrics
from ..results.fit import Fit
from ..results.fits import Fits
from ..results.tables import overview, total_metrics
from .application import tell

MOST_MODELS_IN_JSON = 100


def _is_short(models: int, is_written: bool) -> bool:
    if models > MOST_MODELS_IN_JSON and not is_written:
        tell("", f"There are {models:,} models, so this is a summary. --out writes them all.")
    return models > MOST_MODELS_IN_JSON


def fit_json(fit: Fit | Fits, is_written: bool) -> Any:
    return overview(fit) if isinstance(fit, Fits) and _is_short(len(fit), is_written) else fit


def metrics_json(metrics: Metrics, is_written: bool) -> dict[str, Any]:
    if metrics.keys is None:
        return metrics.to_dict()
    summary = {"models": metrics.keys.num_rows, "total": total_metrics(metrics)}
    if _is_short(metrics.keys.num_rows, is_written):
        return summary
    return summary | {"keys": metrics.keys} | metrics.to_dict()
