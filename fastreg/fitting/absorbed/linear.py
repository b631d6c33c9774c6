"""Least squares with absorbed effects."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ... import backends
from ...backends.fetching import Arrays
from ...columns import Array
from ...design.frame import ModelFrame
from ...design.index import Codes
from ...design.plan import for_targets, plan
from ...design.selection import Selection, key_schema
from ...errors import DataError, OptionError
from ...fitted.derived import RESIDUAL_NOISE
from ...fitted.estimates import Estimates
from ...fitted.predictor import Predictor
from ...formula.terms import expand
from ...models.linear import LinearModel
from ...passes.job import Job
from ...schema import Schema
from ...solvers.absorbed.within import Within, within
from ...solvers.least_squares import solve
from ...solvers.precision import Imprecise, Precision
from ...statistics.accumulate import Accumulate
from ...statistics.normal_equations import Settled
from ..course import Estimated, Estimator
from ..instruments import two_stage
from ..linear import check_terms, least_squares, solved, with_solution
from .census import Census, GapsMet, is_plain, take_census
from .projection import (
    Absorbed,
    Response,
    combined,
    demeaning,
    projected,
    residual_mixtures,
    summed,
)


def check_errors(cov: str) -> None:
    if cov in ("hc2", "hc3"):
        raise OptionError(
            f"{cov.upper()} needs each row's leverage, which absorbed effects do not give. "
            "Use cov='hc1', or cluster=."
        )


@dataclass
class Absorbing(Estimator[list[Accumulate]]):
    """Each formula has its own rows, and so its own passes."""

    passes = 2

    def plan(self, schema: Schema, selection: Selection) -> tuple[list[Accumulate], Iterable[str]]:
        designs = [
            plan(expand(text, schema, selection.reserved, has_parts=True), schema)
            for text in self.formulas
        ]
        keys = key_schema(selection.by, schema)
        accumulators = [Accumulate([d], selection, keys, bool(d.formula.effects)) for d in designs]
        return accumulators, [column for design in designs for column in design.fields]

    def estimate(self, job: Job, selection: Selection, plan: list[Accumulate]) -> Estimated:
        check_errors(self.cov)
        precision = Precision.of(job)
        each = [self._fitted(job, accumulate, precision) for accumulate in plan]
        return Estimated([found.fits[0] for found in each], each[0].sums, precision)

    def _fitted(self, job: Job, accumulate: Accumulate, precision: Precision) -> Estimated:
        check_terms(design := accumulate.design, job)
        if not design.formula.effects:
            return precision.judged(lambda: _without_effects(job, accumulate, precision))
        targets = design.formula.targets
        try:
            census = take_census(job, accumulate, precision.exact, refuses_gaps=bool(targets[1:]))
        except GapsMet:  # Each target keeps its own rows.
            singles = [
                replace(accumulate, designs=[for_targets(design, [target])]) for target in targets
            ]
            each = [self._fitted(job, single, precision) for single in singles]
            return each[0]._replace(fits=[_same_terms([found.fits[0][0] for found in each])])
        fits = self._absorbed(job, census, is_plain(accumulate), precision)
        return Estimated([fits], census.normal.states[0], precision)

    def _absorbed(
        self, job: Job, census: Census, is_summed: bool, precision: Precision
    ) -> list[Estimates]:
        model, backend = LinearModel(census.normal.contrasts), job.backend
        blank = census.blank(model, "ols")
        if is_summed:
            found = within(census.normal.equations().on_host(backend), census.sums, census.graph)
        else:
            found = projected(summed(job, blank, _observed, precision.exact), blank, backend)
        try:
            fits = _solved(found, blank)
        except Imprecise:  # The effects explain nearly all of some column.
            found = _refined(job, found, blank)
            fits = _solved(found, blank)
        absorbed, terms = Absorbed(census, found, self.cov != "classical"), blank.terms
        for number, fit in enumerate(fits):
            _restore(fit, terms + number + np.arange(fit.shape[1]), model, found, absorbed)
            for column, stage in enumerate(fit.first_stages, terms - len(fit.first_stages)):
                _restore(stage, np.array([column]), model, found, absorbed)
        return fits


def _refined(job: Job, found: Within, blank: Estimates) -> Within:
    """From another pass, over what the projection leaves of each column."""
    pairs = zip(blank.effects, found.projections, strict=True)
    effects = [replace(effect, values=z[:, blank.terms - 1 :]) for effect, z in pairs]
    fit = replace(blank, arrays={**blank.arrays, "origin": found.centres}, effects=effects)
    sums = summed(job, demeaning(fit, found), _residuals, exact=True)
    return projected(sums, fit, job.backend, found)


def _without_effects(job: Job, accumulate: Accumulate, precision: Precision) -> Estimated:
    gathered = job.reduce(precision.reducer(accumulate, job, False))
    settled = Settled(gathered, accumulate.selection, job.backend)
    fits = solved(least_squares, settled, accumulate.design)
    return Estimated([fits], settled.gathered.common, precision)


def _same_terms(fits: list[Estimates]) -> list[Estimates]:
    if any(fit.model.names != fits[0].model.names for fit in fits):
        raise DataError(
            "The targets' gaps leave them different levels of a category, so they cannot be "
            "fitted together. Give a list of formulas."
        )
    return fits


def _observed(predictor: Predictor, frame: ModelFrame, codes: Codes) -> Response:
    return Response(predictor.observed(frame), frame.weights, {})


def _residuals(predictor: Predictor, frame: ModelFrame, codes: Codes) -> Response:
    with np.errstate(all="ignore"):
        y = predictor.about_origin(predictor.observed(frame), frame, codes)
        return Response(y - predictor.absorbed(frame, codes), frame.weights, {})


def _solved(found: Within, blank: Estimates) -> list[Estimates]:
    contrasts = blank.model.contrasts
    blank = replace(blank, stats=dict(blank.stats), details={}, effects=[])
    if contrasts and contrasts.design.formula.endogenous:
        return two_stage(found.batch, blank)
    return [with_solution(blank, solve(found.batch, backends.host()))]


def _restore(
    fit: Estimates, targets: Array, whole: LinearModel, found: Within, absorbed: Absorbed
) -> None:
    """Make a fit to what the effects leave into one of the columns as they are."""
    places = {name: place for place, name in enumerate(whole.names, 1)}
    columns = np.array([0, *map(places.get, fit.model.names), *targets])
    fit.arrays["origin"] = found.centres.take(columns, axis=1)
    _share_squares(fit.stats, found.squares[:, targets])
    mixtures = residual_mixtures(fit.coef, columns, found.centres.shape[1])
    absorbed.give(fit, combined(found, mixtures), columns)
    if fit.proxy is not None:
        scored = replace(fit.proxy.estimates, effects=fit.effects)
        scored.arrays["origin"] = found.centres.take([*range(scored.terms), *targets], axis=1)
        scored.arrays["components"] = fit.arrays["components"]
        fit.proxy = fit.proxy._replace(estimates=demeaning(scored, found))


def _share_squares(stats: Arrays, total: Array) -> None:
    """The effects' part of the targets' `total` is explained too, but it is not tested."""
    left = stats["rss"] + stats["explained"]
    is_real = left > RESIDUAL_NOISE**2 * total
    stats["tested"] = np.where(is_real, stats.get("tested", stats["explained"]), np.nan)
    stats["within"] = left * is_real
    stats["explained"] = np.maximum(total, left) - stats["rss"]
