"""Errors that are robust to unequal variances: HC0 to HC3."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..backends import Backend, WeightedColumns
from ..backends.packing import packing
from ..columns import Array, Block, Numbers
from ..design.frame import ModelFrame
from ..design.index import Codes
from ..design.terms import Runs
from ..fitted.predictor import Predictor
from ..models.jacobian import Jacobian
from ..passes.reducers import State
from ..solvers.directions import Directions
from ..solvers.least_squares import solve
from ..statistics.arrange import Arrangement
from ..statistics.cross_products import CrossProducts
from ..statistics.equations import GramBatch
from .scores import Meat, row_scores

WITH_LEVERAGE = ("hc2", "hc3")
_EXACT_WHITENING_TERMS = 200

_Prepared = tuple[WeightedColumns, Codes, Directions | None]


@dataclass
class ScoreProducts(State):
    sums: CrossProducts
    lone: list[Directions | None] = field(default_factory=list)

    def parts(self) -> Iterable[State]:
        return (self.sums,)

    def merge(self, other: "ScoreProducts", backend: Backend) -> None:
        super().merge(other, backend)
        self.lone += other.lone


@dataclass(frozen=True)
class Heteroscedastic:
    """Gathers sum_r score_r^2 z_r z_r', as one more weighted Gram."""

    predictor: Predictor
    kind: str
    exact: bool
    terms: int
    """How many rows of the factor make up a leverage."""

    @cached_property
    def _units(self) -> Array | None:
        """By key, a power of 2 near sigma, unless the scores can be squared as they are."""
        fit = self.predictor.estimates
        with np.errstate(all="ignore"):
            powers = np.frexp(np.nan_to_num(fit.statistic("deviance") / fit.statistic("n")))[1] // 2
        return np.ldexp(1.0, powers) if (abs(powers) > 16).any() else None

    @cached_property
    def _features(self) -> Runs | None:
        contrasts = self.predictor.contrasts
        return Runs(contrasts.design.features[1:]) if contrasts else None

    def start(self, backend: Backend) -> ScoreProducts:
        contrasts, index = self.predictor.contrasts, self.predictor.index
        terms = len(contrasts.design.features) if contrasts else self.predictor.estimates.terms
        design = contrasts.design if contrasts else None
        return ScoreProducts(
            CrossProducts(packing(terms, 1), index, design, self.exact, backend.xp)
        )

    def prepare(self, block: Block, backend: Backend) -> _Prepared:
        predictor, lone = self.predictor, None
        frame, codes = predictor.frame(block, backend)
        scores, eta = row_scores(predictor, frame, codes)
        with np.errstate(all="ignore"):
            if self._units is not None:
                scores = scores / predictor.by_row("units", lambda: self._units, frame, codes)[0]
            weights = scores * scores if frame.counts is None else scores * scores * frame.counts
            if self.kind in WITH_LEVERAGE:
                room, lone = self._room(frame, codes, eta)
                weights /= room if self.kind == "hc2" else room * room
        runs = self._features
        columns = frame.read(runs) if runs else predictor.jacobian(frame, codes).columns
        return WeightedColumns([*columns, Numbers(scores)], frame.status, weights), codes, lone

    def add(self, state: ScoreProducts, prepared: _Prepared, backend: Backend) -> None:
        rows, codes, lone = prepared
        state.sums.add(rows, codes, backend)
        state.lone += [lone] if lone else []

    def _room(self, frame: ModelFrame, codes: Codes, eta: Array) -> tuple[Array, Directions | None]:
        """1 - leverage. Where that is 0 it becomes infinity, and the row's direction is kept."""
        predictor, fit = self.predictor, self.predictor.estimates
        jacobian = predictor.jacobian(frame, codes)
        leverage = jacobian.squared_norms(
            predictor.inverse_cholesky(frame.backend)[:, : self.terms]
        )
        leverage *= predictor.model.information(eta, frame.backend, codes.keys)
        room = 1 - (leverage if frame.precision is None else leverage * frame.precision)
        blur = predictor.by_row("blur", lambda: fit.statistic("blur"), frame, codes)[0]
        if not bool((is_lone := (room <= blur) & frame.usable()).any()):
            return room, None
        room[is_lone] = np.inf
        return room, self._directions(jacobian.at(frame.xp.flatnonzero(is_lone)))

    def _directions(self, rows: Jacobian) -> Directions:
        backend = rows.backend
        vectors = backend.to_host(rows.times(self.predictor.inverse_cholesky(backend))).T
        keys = np.zeros(rows.rows, int) if rows.keys is None else backend.to_host(rows.keys)
        return Directions(keys, vectors / np.linalg.norm(vectors, axis=1)[:, None], 0 * keys)

    def finish(self, state: ScoreProducts, backend: Backend) -> Meat:
        fit = self.predictor.estimates
        arrangement = Arrangement(state.sums, self.predictor.contrasts, backend)
        keys, step = np.arange(fit.key_count), max(1, backend.sizes.batch_values // fit.terms**2)
        meat = np.empty((len(keys), fit.terms, fit.terms))
        for start in range(0, len(keys), step):
            batch = arrangement.equations(some := keys[start : start + step])
            # A few large residuals can leave these sums far worse conditioned than the fit's.
            if batch.float64_squares is not None:
                solve(batch.of_terms(), backend, excluded=~fit.kept[some])
            meat[some] = _whitened(
                batch, self.predictor.origin[some], fit.inverse_cholesky[some], backend
            )
        with np.errstate(all="ignore"):
            if self._units is not None:
                meat *= self._units[..., None] ** 2
            if self.kind == "hc1":
                meat *= (fit.statistic("n") / fit.statistic("df_resid"))[..., None]
        return Meat(meat, lone=Directions.joined(state.lone))


def _whitened(batch: GramBatch, origin: Array, factor: Array, backend: Backend) -> Array:
    """R G R', with G moved to the fit's origin. It cancels as much as the fit itself did."""
    xp, packing = backend.xp, batch.packing
    gram = batch.about(backend.to_device(origin), backend).gram
    factor = backend.to_device(factor)
    if packing.terms > _EXACT_WHITENING_TERMS:
        square = xp.stack([packing.symmetric(packed[0], xp) for packed in gram])
        return backend.to_host(factor @ square @ factor.swapaxes(1, 2))
    left = xp.stack([factor, xp.zeros(factor.shape)], axis=1)
    half, whole = xp.zeros(left.shape), xp.zeros(left.shape)
    backend.multiply_add(half, left, gram[:, :, backend.to_device(packing.square)])
    backend.multiply_add(whole, half, left.swapaxes(2, 3))
    return backend.to_host(whole[:, 0])
