"""Streamed, batched regression on CPU vector kernels and CUDA."""

import typing as _typing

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
    TermError,
)
from .metrics import Metrics
from .results import hints as _hints
from .results.comparing import Comparison, compare
from .results.fit import Fit
from .results.fits import Fits
from .results.inference.estimating import Estimate
from .results.loading import load
from .results.moments import Moments
from .results.rolling import Rolling
from .results.terms import Coefficient
from .sources import scan

__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "Coefficient",
    "Comparison",
    "ConvergenceWarning",
    "DataError",
    "Description",
    "Estimate",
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
    "TermError",
    "compare",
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

if not _typing.TYPE_CHECKING:  # Or a type checker would allow any name.

    def __getattr__(name):
        raise _hints.no_attribute("The module fastreg", name, __all__, _hints.FUNCTIONS)
