"""Streamed, batched regression on CPU vector kernels and CUDA."""

from . import metrics
from .api.glm import glm
from .api.nls import nls
from .api.ols import moments, ols
from .api.penalised import elastic_net, lasso, ridge
from .api.rolling import rolling
from .describing import Description, describe
from .errors import (
    BackendError,
    ConvergenceWarning,
    DataError,
    FastregError,
    FastregWarning,
    FileError,
    FormulaError,
    LimitError,
    OptionError,
    SchemaError,
)
from .metrics import Metrics
from .results.fit import Fit
from .results.fits import Fits
from .results.loading import load
from .results.moments import Moments
from .results.rolling import Rolling
from .sources import scan

__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "ConvergenceWarning",
    "DataError",
    "Description",
    "FastregError",
    "FastregWarning",
    "FileError",
    "Fit",
    "Fits",
    "FormulaError",
    "LimitError",
    "Metrics",
    "Moments",
    "OptionError",
    "Rolling",
    "SchemaError",
    "describe",
    "elastic_net",
    "glm",
    "lasso",
    "load",
    "metrics",
    "moments",
    "nls",
    "ols",
    "ridge",
    "rolling",
    "scan",
]
