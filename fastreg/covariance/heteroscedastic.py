"""Errors that are robust to unequal variances, from a second pass over the residuals."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..backends import Backend, WeightedColumns
from ..backends.packing import packing
from ..columns import Array, Block, Numbers
from ..design.frame import ModelFrame
from ..design.index import Codes
from ..fitted.estimates import Estimates
from ..fitted.predictor import Predictor
from ..models.forms import Jacobian
from ..solvers.directions import Directions
from ..solvers.least_squares import Imprecise, solve
from ..statistics.arrange import Arrangement
from ..statistics.cross_products import CrossProducts
from ..statistics.equations import GramBatch

COVARIANCES = ("classical", "hc0", "hc1", "hc2", "hc3")
WITH_LEVERAGE = ("hc2", "hc3")
VALUES_IN_A_BATCH = 1 << 20
_EXACT_WHITENING_TERMS = 200


@dataclass
class Meat:
    """For one target."""

    matrix: Array
    """By key, M with the covariance R'MR."""
    stats: dict[str, Array] = field(default_factory=dict)
    lone: Directions | None = None
    was_negative: bool = False
    """Whether it had negative eigenvalues, which were set to 0."""


def row_scores(predictor: Predictor, rows: ModelFrame, codes: Codes) -> tuple[Array, Array]:
    """Each row's weighted residual, and its linear predictor."""
    eta = predictor.linear(rows, codes)
    residuals = predictor.residuals(eta, rows, codes)[0]
    return residuals if rows.precision is None else residuals * rows.precision, eta[0]


@dataclass
class ScoreProducts:
    sums: CrossProducts
    lone: list[Directions] = field(default_factory=list)

    def merge(self, other: "ScoreProducts", backend: Backend) -> None:
        self.sums.merge(other.sums, backend)
        self.lone += other.lone

    def move(self, transfer: Callable[[Array], Array]) -> None:
        self.sums.move(transfer)

    def copies(self, memory: int) -> int:
        return self.sums.copies(memory)


@dataclass(frozen=True)
class Heteroscedastic:
    """Gathers sum_r score_r^2 z_r z_r', as one more weighted Gram."""

    predictor: Predictor
    kind: str
    exact: bool

    @cached_property
    def _units(self) -> Array | None:
        """By key, a power of 2 near sigma, unless the scores can be squared as they are."""
        fit = self.predictor.estimates
        with np.errstate(all="ignore"):
            powers = np.frexp(np.nan_to_num(fit.statistic("deviance") / fit.statistic("n")))[1] // 2
        return np.ldexp(1.0, powers) if (abs(powers) > 16).any() else None

    def start(self, backend: Backend) -> ScoreProducts:
        contrasts, terms = self.predictor.form.contrasts, self.predictor.estimates.coef.shape[2]
        shape = packing(len(contrasts.design.features) if contrasts else terms, 1)
        design, index = contrasts.design if contrasts else None, self.predictor.index
        return ScoreProducts(
            CrossProducts(shape, index, design, self.exact, backend.xp, probes=False)
        )

    def update(self, state: ScoreProducts, block: Block, backend: Backend) -> None:
        predictor, form = self.predictor, self.predictor.form
        rows, codes = predictor.rows(block, backend)
        with np.errstate(all="ignore"):
            scores, eta = row_scores(predictor, rows, codes)
            if self._units is not None:
                units = predictor.on(backend, "units", lambda: self._units)
                scores = scores / predictor.by_row(units, codes)[0]
            weights = scores**2 if rows.counts is None else scores**2 * rows.counts
            if self.kind in WITH_LEVERAGE:
                jacobian = predictor.jacobian(rows, codes)
                room = 1 - self._leverage(rows, jacobian, eta)
                blur = predictor.on(backend, "blur", lambda: predictor.estimates.statistic("blur"))
                is_lone = (room <= predictor.by_row(blur, codes)[0]) & rows.usable()
                if bool(is_lone.any()):
                    state.lone.append(self._directions(jacobian.at(rows.xp.flatnonzero(is_lone))))
                    room[is_lone] = np.inf
                weights /= room if self.kind == "hc2" else room**2
        if form.contrasts:
            columns = rows.numbers(form.contrasts.design.features[1:])
        else:
            columns = predictor.jacobian(rows, codes).columns
        state.sums.add_products(
            WeightedColumns([*columns, Numbers(scores)], rows.status, weights), codes, backend
        )

    def _leverage(self, rows: ModelFrame, jacobian: Jacobian, eta: Array) -> Array:
        predictor, family = self.predictor, self.predictor.form.family
        leverage = predictor.squared_length(
            jacobian, "root", lambda: predictor.estimates.inverse_cholesky
        )
        leverage = leverage * family.variance(eta, rows.xp) if family else leverage
        return leverage if rows.precision is None else leverage * rows.precision

    def _directions(self, jacobian: Jacobian) -> Directions:
        backend, predictor = jacobian.backend, self.predictor
        inverse_cholesky = predictor.on(
            backend, "root", lambda: predictor.estimates.inverse_cholesky
        )
        vectors = backend.to_host(jacobian.times(inverse_cholesky)).T
        keys = (
            np.zeros(jacobian.rows, int)
            if jacobian.keys is None
            else backend.to_host(jacobian.keys)
        )
        return Directions(keys, vectors / np.linalg.norm(vectors, axis=1)[:, None], 0 * keys)

    def finish(self, state: ScoreProducts, backend: Backend) -> Meat:
        fit, contrasts, sums = self.predictor.estimates, self.predictor.form.contrasts, state.sums
        arrangement = Arrangement(sums, contrasts, backend) if contrasts else None
        keys, terms = np.arange(len(fit.coef)), fit.coef.shape[2]
        meat = np.empty((len(keys), terms, terms))
        for batch in np.array_split(keys, 1 + len(keys) * terms**2 // VALUES_IN_A_BATCH):
            if not len(batch):
                continue
            found = arrangement.equations(batch) if arrangement else sums.equations(batch, backend)
            # A few large residuals can leave these sums far worse conditioned than the fit's.
            judged = (
                None if found.float64_squares is None else found.without(~fit.kept[batch], backend)
            )
            if judged and not solve(judged.of_terms(), backend).is_precise:
                raise Imprecise
            meat[batch] = _whitened(found, fit, batch, backend)
        with np.errstate(all="ignore"):
            if self._units is not None:
                meat *= self._units[..., None] ** 2
            if self.kind == "hc1":
                meat *= (fit.statistic("n") / fit.statistic("df_resid"))[..., None]
        return Meat(meat, lone=Directions.joined(state.lone))


def _whitened(equations: GramBatch, fit: Estimates, keys: Array, backend: Backend) -> Array:
    """R G R', with G moved to the fit's origin. It cancels as much as the fit itself did."""
    assert fit.inverse_cholesky is not None
    xp, terms = backend.xp, equations.packing.terms
    gram = equations.about(backend.to_device(fit.origin[keys]), backend).gram
    inverse_cholesky = backend.to_device(fit.inverse_cholesky[keys])
    if terms > _EXACT_WHITENING_TERMS:
        square = xp.stack([equations.packing.symmetric(packed[0], xp) for packed in gram])
        return backend.to_host(inverse_cholesky @ square @ inverse_cholesky.swapaxes(1, 2))
    square = gram[:, :, backend.to_device(equations.packing.square)]
    left = xp.stack([inverse_cholesky, xp.zeros(inverse_cholesky.shape)], axis=1)
    half, whole = xp.zeros(left.shape), xp.zeros(left.shape)
    backend.multiply_add(half, left, square)
    backend.multiply_add(whole, half, left.swapaxes(2, 3))
    return backend.to_host(whole[:, 0])
