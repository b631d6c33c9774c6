"""Fitting a multinomial logit, by the same iterations as any GLM."""

from dataclasses import dataclass

import numpy as np

from ...columns import Array, take
from ...design.contrasts import Contrasts, sorted_levels
from ...design.selection import Selection
from ...design.terms import Runs
from ...errors import DataError, FormulaError, LimitError
from ...fitted.classes import ClassEstimates
from ...fitted.derived import RESIDUAL_NOISE
from ...fitted.estimability import contrast_of, is_undetermined
from ...fitted.estimates import Estimates
from ...formula.terms import MOST_TERMS
from ...machine import check_fits
from ...models.multinomial import ClassLogits, Multinomial
from ...passes.job import Job
from ...solvers.directions import Directions
from ...solvers.irls import Irls
from ...solvers.least_squares import Solution
from ...solvers.precision import Precision
from ...solvers.sweeps import UnweightedGram, dummies_of
from ...values import labels_of
from ..first_pass import FirstPass
from .class_pairs import PairReweighting
from .fit import Iterated, problems_of
from .plan import GlmPlan
from .start import Start


@dataclass
class MultinomialLogit(Iterated[PairReweighting]):
    def _model(self, plan: GlmPlan, found: FirstPass) -> ClassLogits:
        assert plan.classes is not None and found.classes is not None
        (factor,), values = plan.classes.factors, found.classes.values()
        if len(values) < 2:
            raise DataError(
                f"A multinomial target has two classes or more, but {factor.values.label!r} has "
                f"only {labels_of(values)[0]!r}."
            )
        order = sorted_levels(factor, values)
        first = Contrasts(plan.classes, (take(values, order),)).references[0]
        order = np.append(order[first], np.delete(order, first))
        model = ClassLogits(
            Contrasts.of(plan.design, found.normal.contrasts.levels), take(values, order)
        )
        if not model.names:
            raise FormulaError("The model has no terms.")
        if (count := (len(values) - 1) * len(model.names)) > MOST_TERMS:
            raise LimitError(
                f"{len(values):,} classes and {len(model.names):,} terms make {count:,} "
                f"coefficients, and the most is {MOST_TERMS:,}. Merge classes, or use fewer terms."
            )
        size, memory = (
            96 * count**2 * found.normal.states[0].gram.keys,
            found.normal.backend.memory(),
        )
        check_fits(size, memory, f"Solving for {count:,} coefficients", "Use fewer of them.")
        return model

    def _solver(
        self,
        job: Job,
        start: Start,
        selection: Selection,
        screened: Runs | None,
        precision: Precision,
    ) -> tuple[PairReweighting, Irls]:
        sweep = PairReweighting(job, start, selection, screened)
        return sweep, Irls(sweep, None, _unweighted(start), precision, job.backend)

    def _solved(
        self, start: Start, sweep: PairReweighting, irls: Irls, begin: Array | None
    ) -> Estimates:
        irls.run(begin)
        blank = start.blank
        assert isinstance(blank.model, ClassLogits)
        flat, keys = _Flat(Multinomial(blank.model), blank.origin), np.arange(blank.key_count)
        coef = flat(irls.theta, keys)[:, None]
        arrays = {
            "coef": coef,
            "level": coef[..., 0],
            "origin": np.zeros((len(coef), coef.shape[2] + 1)),
        }
        loss = np.where(np.isfinite(irls.loss), irls.loss - sweep.ridge(irls.theta), np.nan)[
            :, None
        ]
        stats = {**blank.stats, **irls.stats(), "deviance": np.maximum(2 * loss, 0)}
        stats["null_deviance"] = _null_deviance(start)
        fit = ClassEstimates(
            flat.model, "glm", blank.selection, blank.keys, arrays, stats, blank.seen
        )
        if self.alpha:
            stats["alpha"] = np.full(loss.shape, self.alpha)
        else:
            arrays["inverse_cholesky"], stats["loglik"] = flat.factor(irls.inverse_cholesky), -loss
        slopes = flat.model.by_class(1.0 * fit.kept)[..., 1:]
        stats["df_model"] = slopes.sum(axis=(1, 2))[:, None]
        fit.null = blank.null and flat.for_each_class(blank.null, irls)
        fit.unbounded = Directions.joined([flat.separation(*found) for found in irls.separations])
        first = labels_of(flat.model.classes)[0]
        notes = [f"The odds are against {blank.model.targets[0].label} = {first!r}."]
        fit.details.update(iterations=irls.passes, notes=notes + problems_of(fit, irls))
        return fit


def _weights(start: Start) -> Array:
    """By key and class."""
    assert isinstance(start.blank.model, ClassLogits)
    return start.found.class_weights(start.blank.model.classes)


def _null_deviance(start: Start) -> Array:
    weights = _weights(start)
    with np.errstate(all="ignore"):
        shares = weights / weights.sum(axis=1, keepdims=True)
        logs = np.log(shares if start.blank.model.intercept else 1 / weights.shape[1])
        return -2 * np.where(weights > 0, weights * logs, 0).sum(axis=1, keepdims=True)


def _unweighted(start: Start) -> UnweightedGram:
    """The design's, for each class."""
    weights, model, (keys, terms, _) = _weights(start), start.blank.model, start.products.xx.shape
    others = weights.shape[1] - 1
    assert model.contrasts is not None

    def tiled(values: Array, first: float) -> Array:
        return np.hstack([np.full((keys, 1), first, values.dtype), np.tile(values, others)])

    xx, starts = (
        np.zeros((keys, 1 + others * terms, 1 + others * terms)),
        np.zeros((keys, 1 + others * terms)),
    )
    xx[:, 0, 0] = start.products.xx[:, 0, 0]
    for first in range(1, xx.shape[1], terms):
        xx[:, first : first + terms, first : first + terms] = start.products.xx
    excluded = np.zeros((keys, terms), bool) if start.excluded is None else start.excluded.copy()
    excluded[:, 0] = not model.intercept
    if model.intercept:
        logs = np.log(np.maximum(weights, 1e-9 * weights.sum(axis=1, keepdims=True) + 1e-300))
        starts[:, 1::terms] = logs[:, 1:] - logs[:, :1]
    dummies = (1 + terms * np.arange(others)[:, None] + dummies_of(model.contrasts)).ravel()
    pivots = None if start.pivots is None else tiled(start.pivots, 0.0)
    counts, ones = start.targets.counts, np.ones(keys)
    return UnweightedGram(
        counts, xx, ones, starts, ones, dummies, None, tiled(excluded, False), pivots
    )


@dataclass
class _Flat:
    """From the solver's terms, which are about the origin, to those that are reported."""

    model: Multinomial
    origin: Array

    def __call__(self, vectors: Array, keys: Array) -> Array:
        """For vectors on the last axis, whose keys are on the first."""
        terms = self.model.logits.contrasts.size
        by_class = vectors[..., 1:].reshape(*vectors.shape[:-1], -1, terms).copy()
        by_class[..., 0] = np.einsum(
            "k...j,kj->k...", by_class, contrast_of(self.origin[keys], terms)
        )
        return self.model.flat(by_class)

    @property
    def places(self) -> Array:
        """The solver's number for each term that is reported."""
        terms, others = self.model.logits.contrasts.size, len(self.model.classes) - 1
        return self.model.flat(1 + np.arange(others * terms).reshape(others, terms))

    def factor(self, inverse_cholesky: Array) -> Array:
        return self(inverse_cholesky[:, self.places], np.arange(len(inverse_cholesky)))

    def for_each_class(self, null: Directions, irls: Irls) -> Directions | None:
        """The design's null space. Its tolerance must go with the working weights."""
        terms, others = null.vectors.shape[1], len(self.model.classes) - 1
        # About zero it is also rounded, by as much as its products with the origin cancel.
        products = abs(null.vectors * self.origin[null.keys, :terms])[:, 1:].sum(axis=1)
        rounding = RESIDUAL_NOISE * products * np.sqrt(irls.unweighted.xx[null.keys, 0, 0])
        spreads = np.sqrt(np.where(irls.variance > 0, irls.variance, 1.0)[null.keys])
        scaled = null.vectors / (spreads * np.maximum(rounding, 1))[:, None]
        parts = []
        for first in range(1, 1 + others * terms, terms):
            vectors = np.zeros((len(scaled), 1 + others * terms))
            vectors[:, first : first + terms] = scaled
            dropped = np.searchsorted(self.places, first + null.terms)
            parts.append(Directions(null.keys, self(vectors, null.keys), dropped))
        return Directions.joined(parts)

    def separation(self, keys: Array, null: Directions, rest: Solution) -> Directions:
        """For each direction, 1 for the reported terms that it moves."""
        lengths = np.linalg.norm(self(rest.inverse_cholesky, keys), axis=1)[null.keys]
        is_moved = is_undetermined(self(null.vectors, keys[null.keys]), lengths)
        return Directions(keys[null.keys], 1.0 * is_moved, np.searchsorted(self.places, null.terms))
