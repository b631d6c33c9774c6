"""Streamed, batched regression on CPU vector kernels and CUDA."""

from . import metrics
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
from .fitting.ols import ols
from .metrics import Metrics
from .results.fit import Fit
from .results.fits import Fits
from .sources import scan

__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "ConvergenceWarning",
    "DataError",
    "FastregError",
    "FastregWarning",
    "FileError",
    "Fit",
    "Fits",
    "FormulaError",
    "LimitError",
    "Metrics",
    "OptionError",
    "SchemaError",
    "metrics",
    "ols",
    "scan",
]
