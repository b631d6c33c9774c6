"""Streamed, batched regression on CPU vector kernels and CUDA."""

from . import metrics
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
from .fitting.glm import glm
from .fitting.moments import Moments, moments
from .fitting.nls import nls
from .fitting.ols import ols
from .fitting.penalised import elastic_net, lasso, ridge
from .metrics import Metrics
from .results.fit import Fit
from .results.fits import Fits
from .saving import load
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
    "scan",
]
