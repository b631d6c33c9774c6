"""What every model says of itself. The defaults are those of least squares."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..backends import Backend
from ..columns import Array
from ..design.contrasts import Contrasts
from ..design.frame import ModelFrame
from ..design.index import Codes
from ..formula.nodes import Node
from ..schema import Field
from .jacobian import Jacobian

Stats = Mapping[str, Array]


class Parameters(NamedTuple):
    """On a backend, by key. Term 0 of `coef` is the fit at `origin`, less the target's origin."""

    coef: Array
    origin: Array


def positive(values: Array) -> Array:
    return np.where(values > 0, values, np.nan)


class Model(ABC):
    """The methods for rows take y and eta less the target's origin."""

    text: str
    targets: Sequence[Node]
    intercept: bool
    """Whether term 0, the constant, is part of the model."""
    fields: dict[str, Field]
    contrasts: Contrasts | None = None
    """The design, if the terms are its columns. Then a redundant one is dropped as aliased."""

    title: str | None = None
    """For summaries, if the method of fitting does not say enough."""
    is_least_squares = True
    """Whether errors add to the mean, so that R², F and prediction intervals have a meaning."""
    is_binary = False
    estimates_dispersion = True
    scale: str | None = None
    """What the linear predictor measures, if not the target."""
    ratio: str | None = None
    """What exp(coef) is, if anything."""

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @property
    @abstractmethod
    def inputs(self) -> list[str]:
        """The columns that a prediction needs."""

    @abstractmethod
    def linear(self, frame: ModelFrame, codes: Codes, parameters: Parameters) -> Array:
        """Eta, by target and row. Flags bad rows."""

    @abstractmethod
    def jacobian(self, frame: ModelFrame, codes: Codes, parameters: Parameters) -> Jacobian:
        """The derivatives of `linear` by the coefficients."""

    @property
    def expressions(self) -> list[Node]:
        """All that it computes from a row."""
        return self.contrasts.design.formula.nodes if self.contrasts else []

    def for_target(self, target: int) -> "Model":
        return self

    @property
    def outputs(self) -> int:
        """How many values it predicts for a row."""
        return len(self.targets)

    def for_keys(self, keys: slice) -> "Model":
        return self

    @property
    def target_label(self) -> str:
        """Of what the first target's predictions are."""
        return self.targets[0].label

    @property
    def is_centred(self) -> bool:
        """Whether R² is measured from the mean."""
        return True

    @property
    def dense_terms(self) -> Array:
        """Where the constant and the columns of its `Jacobian` stand among the terms."""
        return np.arange(len(self.names) + 1)

    def observed(self, frame: ModelFrame) -> Array:
        """By target and row, and not to be changed. Flags the rows in which a target is bad."""
        columns = frame.numbers([(target,) for target in self.targets])
        if len(self.targets) == 1:  # This copies nothing where they are float64.
            values = frame.evaluator.floats(columns[0]).reshape(1, -1)
        else:
            origin = frame.xp.zeros(1 + len(self.targets))
            values = frame.backend.widen(columns, frame.count, origin)[1:]
        frame.screen(columns, values[0])
        return values

    def mean(self, eta: Array, backend: Backend) -> Array:
        return eta

    def bound(self, eta: Array, reach: Array, backend: Backend) -> Array:
        """The highest mean within `reach` of eta; or the lowest, if `reach` is negative."""
        return eta + reach

    def variance(self, eta: Array, backend: Backend) -> Array | float:
        """Of a row of weight 1, over the dispersion."""
        return 1.0

    def score(self, y: Array, eta: Array, backend: Backend, keys: Array | None = None) -> Array:
        """The slope by eta of the log-likelihood of a row of weight 1, times the dispersion."""
        return y - eta

    def information(self, eta: Array, backend: Backend, keys: Array | None = None) -> Array | float:
        """The variance of the score, over the dispersion."""
        return 1.0

    def df_resid(self, stats: Stats, rank: Array) -> Array:
        return stats["n"] - rank

    def dispersion(self, stats: Stats, df_resid: Array) -> Array:
        return stats["rss"] / positive(df_resid)

    def loglik(self, stats: Stats) -> Array:
        n = stats["n"]
        return (stats.get("log_weight", 0.0) - n * (np.log(2 * np.pi * stats["rss"] / n) + 1)) / 2
