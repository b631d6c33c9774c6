"""The values that a model gives for each row of new data."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..backends import Backend
from ..columns import Array, Block
from ..design.frame import ModelFrame
from ..design.index import Codes
from ..design.selection import Selection
from ..errors import OptionError, check_choice
from ..models.multinomial import ClassLogits
from ..passes.job import Job
from ..passes.resources import Resources
from .estimability import has_variance, is_unbounded, unbounded_rows
from .estimates import Estimates
from .new_data import apply
from .predictor import Predictor
from .reasons import FALLBACK, row_statuses
from .student import check_level

INTERVALS = ("prediction", "confidence")


def _covariance_root(fit: Estimates) -> Array:
    """By key, F with F'F the robust covariance about the origin."""
    assert fit.meat is not None
    values, vectors = np.linalg.eigh(np.nan_to_num(fit.meat[:, 0]))
    root = vectors * np.sqrt(np.maximum(values, 0))[:, None, :]
    scaled = root.swapaxes(1, 2) @ fit.inverse_cholesky
    return np.where(np.isnan(fit.meat[:, 0]).any(axis=(1, 2), keepdims=True), np.nan, scaled)


def _lone_root(fit: Estimates) -> Array:
    assert fit.lone is not None
    return fit.lone.mixture(len(fit.coef))[:, None] @ fit.inverse_cholesky


def _unbounded_root(fit: Estimates) -> Array:
    return unbounded_rows(fit, fit.inverse_cholesky)


@dataclass(frozen=True)
class Values:
    """Gives a block's predictions, its residuals, or its predictions and their bounds."""

    predictors: Sequence[Predictor]
    kind: str = "mean"
    level: float = 0.95
    fallback: "Values | None" = None
    """For the rows to which the predictors give no value."""
    with_status: bool = False
    """Whether a row of codes for each target, as `row_statuses` gives them, follows the values."""

    def __post_init__(self) -> None:
        if self.kind in INTERVALS:
            check_level(self.level)
            fit = self.predictors[0].estimates
            if not fit.has_errors:
                raise OptionError(
                    "A penalised fit has no valid standard errors, so it has no intervals."
                )
            if isinstance(fit.model, ClassLogits):
                raise OptionError("A multinomial fit has no intervals for its probabilities.")
            if fit.effects:
                raise OptionError(
                    "Absorbed effects have no standard errors, so predictions have no intervals."
                )
            if not fit.model.is_least_squares and self.kind == "prediction":
                raise OptionError("A GLM has intervals only for its mean. Ask for 'confidence'.")

    def __call__(self, block: Block, backend: Backend) -> Array:
        """By output and row, on the backend."""
        parts = [self._values(predictor, block, backend) for predictor in self.predictors]
        xp, each = backend.xp, 3 if self.kind in INTERVALS else 1
        values = parts[0] if len(parts) == 1 else xp.concatenate(parts)
        if not (self.fallback or self.with_status):
            return values
        lacking, statuses = xp.isnan(values[::each]), []
        if self.with_status:
            pairs = zip(self.predictors, parts, strict=True)
            statuses = [row_statuses(p, block, xp.isnan(part[0]), backend) for p, part in pairs]
        if self.fallback and bool((chosen := lacking.any(axis=0)).any()):
            rows = xp.flatnonzero(chosen)
            found = self.fallback(ModelFrame(block, Selection(), backend).only(chosen), backend)
            is_wanted = lacking[:, rows].repeat(each, axis=0)
            values[:, rows] = xp.where(is_wanted, found, values[:, rows])
        if not statuses:
            return values
        codes = xp.concatenate(statuses)
        is_filled = (lacking & ~xp.isnan(values[::each]))[: len(codes)]  # Classes share a status.
        return xp.concatenate([values, xp.where(is_filled, FALLBACK, codes)])

    @property
    def every_predictor(self) -> list[Predictor]:
        return [*self.predictors, *(self.fallback.every_predictor if self.fallback else ())]

    def _values(self, predictor: Predictor, block: Block, backend: Backend) -> Array:
        frame, codes = predictor.frame(block, backend)
        eta = predictor.linear(frame, codes)
        with np.errstate(all="ignore"):
            if self.kind == "residual":
                values = predictor.residuals(predictor.observed(frame), eta, frame, codes)
            else:
                reach = self._reach(predictor, frame, codes) if self.kind in INTERVALS else None
                values = predictor.mean(eta, frame, codes, reach)
        return (
            values if frame.dropped() is None else backend.xp.where(frame.usable(), values, np.nan)
        )

    def _reach(self, predictor: Predictor, frame: ModelFrame, codes: Codes) -> Array:
        fit, jacobian, xp = predictor.estimates, predictor.jacobian(frame, codes), frame.xp

        def statistic(name: str) -> Array:
            return predictor.by_row(name, partial(fit.statistic, name), frame, codes)

        def norms(make: Callable[[Estimates], Array]) -> Array:
            matrix = predictor.on(frame.backend, make.__name__, partial(make, fit))
            return jacobian.squared_norms(matrix)

        squares = jacobian.squared_norms(predictor.inverse_cholesky(frame.backend))
        if fit.meat is None:
            variance = statistic("dispersion") * squares
        else:
            variance, lone = norms(_covariance_root), norms(_lone_root) if fit.lone else 0.0
            share, floor = (lone / squares) ** 0.5, statistic("floor")
            is_known = has_variance(variance / squares, floor, share, statistic("blur"))
            variance = xp.where(is_known | (squares == 0), variance, np.nan)
        if fit.unbounded is not None:
            variance = xp.where(
                is_unbounded(norms(_unbounded_root) ** 0.5, squares**0.5), np.nan, variance
            )
        variance = variance + statistic("dispersion") if self.kind == "prediction" else variance
        critical = predictor.by_row(
            "critical", partial(fit.critical_value, self.level), frame, codes
        )
        return critical * xp.sqrt(variance)


def interval_values(predictors: Sequence[Predictor], kind: str, level: float) -> Values:
    check_choice("The kind of interval", kind, INTERVALS)
    singles = [
        Predictor(fit, predictor.selection, predictor.unseen)
        for predictor in predictors
        for fit in predictor.estimates.each_target()
    ]
    return Values(singles, kind, level)


@dataclass(frozen=True)
class _OnHost:
    """Brings a block's values to the host, beside the columns that are to be copied."""

    values: Values

    def __call__(self, block: Block, backend: Backend) -> tuple[Array, dict[str, Any]]:
        kept = {column: backend.to_host(stored) for column, stored in block.verbatim.items()}
        return backend.to_host(self.values(block, backend)), kept


def stream(job: Job, values: Values) -> Iterator[tuple[Array, dict[str, Any]]]:
    return job.map(_OnHost(values), "Predicting")


def collect(values: Values, data: Any, resources: Resources, on_host: bool = False) -> Array:
    """By output and row. The result is on the GPU if the data was, unless wanted `on_host`."""

    targets = sum(predictor.model.outputs for predictor in values.predictors)
    outputs = targets * (3 if values.kind in INTERVALS else 1)

    def gather(job: Job) -> Array:
        source = job.source
        if source.device is not None and not on_host:
            parts = list(job.map(values, "Predicting"))
        elif source.in_memory and resources.client is None:
            return _in_place(job, values, np.empty((outputs, source.rows or 0)))
        else:
            parts = [part for part, _ in stream(job, values)]
        if len(parts) < 2:
            return parts[0] if parts else np.empty((outputs, 0))
        whole = np.concatenate(parts, axis=1)
        job.backend.finish()  # Once freed, the parts go back to other threads' streams.
        return whole

    return apply(values.every_predictor, data, resources, gather, values.kind == "residual")


def _in_place(job: Job, values: Values, out: Array) -> Array:
    """Each thread writes its own blocks, while they are in its cache."""

    def write(block: Block, backend: Backend) -> None:
        assert block.start is not None
        out[:, block.start : block.start + block.rows] = backend.to_host(values(block, backend))

    deque(job.map(write, "Predicting"), 0)
    return out
