"""Passes that project absorbed effects out of a model's columns, and what a fit keeps of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...backends import Backend, WeightedColumns
from ...backends.packing import packing
from ...columns import Array, Block, Numbers
from ...design.frame import ModelFrame
from ...design.index import Codes
from ...errors import ConvergenceWarning, warn
from ...fitted.estimability import MARGIN, contrast_of
from ...fitted.estimates import Estimates
from ...fitted.predictor import Predictor
from ...passes.job import Job
from ...passes.reducers import State
from ...solvers.absorbed.level_graph import LevelGraph
from ...solvers.absorbed.within import UNDETERMINED, Within, freedom, within
from ...solvers.directions import Directions
from ...statistics.absorbed.level_sums import LevelSums
from ...statistics.equations import GramBatch
from ...statistics.gram import GramTable
from ...statistics.totals import Totals
from .census import Census


class Response(NamedTuple):
    targets: Array
    """By target and row."""
    weights: Array | None
    totals: dict[str, Array]
    """Values by row, to be summed by key."""


Respond = Callable[[Predictor, ModelFrame, Codes], Response]
_Prepared = tuple[WeightedColumns, Codes, dict[str, Array]]


@dataclass
class Summed(State):
    gram: GramTable
    levels: LevelSums
    totals: Totals

    def parts(self) -> Iterable[State]:
        return self.gram, self.levels, self.totals

    def merge(self, other: "Summed", backend: Backend) -> None:
        keys = np.arange(self.gram.keys)
        self.gram.add(other.gram, keys, backend)
        self.totals.add(other.totals, keys, backend)
        levels = [np.arange(table.counts[0]) for table in self.levels.tables]
        self.levels.add_at(other.levels, levels, backend)


@dataclass
class _Sum:
    predictor: Predictor
    respond: Respond
    exact: bool

    def start(self, backend: Backend) -> Summed:
        fit = self.predictor.estimates
        shape, keys = packing(fit.terms, fit.shape[1]), fit.key_count
        levels = LevelSums(len(fit.effects), shape.width, backend.xp)
        levels.reserve([len(effect.counts) for effect in fit.effects], backend)
        return Summed(GramTable(shape, keys, self.exact, backend.xp), levels, Totals(keys))

    def prepare(self, block: Block, backend: Backend) -> _Prepared:
        frame, codes = self.predictor.frame(block, backend)
        targets, weights, totals = self.respond(self.predictor, frame, codes)
        jacobian = self.predictor.jacobian(frame, codes)
        terms = jacobian.columns
        if jacobian.positions is not None:
            terms = list(map(Numbers, jacobian.dense(about_zero=True)))
        rows = WeightedColumns([*terms, *map(Numbers, targets)], frame.status, weights)
        return rows, codes, totals

    def add(self, state: Summed, prepared: _Prepared, backend: Backend) -> None:
        rows, codes, totals = prepared
        for label, values in totals.items():
            state.totals.count(label, rows.status == 0, values, codes.keys, backend)
        backend.add_grams(rows, codes.keys, state.gram.grams)
        state.levels.add(rows, codes.effects, backend)


def summed(job: Job, fit: Estimates, respond: Respond, exact: bool) -> Summed:
    """One pass over the fit's terms, less any projection that its effects have, and a response."""
    predictor = Predictor(fit, fit.selection)
    return job.reduce(predictor.in_slices(_Sum(predictor, respond, exact)), "Projecting")


def projected(
    sums: Summed, fit: Estimates, backend: Backend, earlier: Within | None = None
) -> Within:
    assert fit.model.contrasts is not None
    batch = GramBatch(*sums.gram.grams, fit.model.contrasts.stored_error, True).on_host(backend)
    owners, keys = [effect.owners for effect in fit.effects], fit.key_count
    graph = LevelGraph(levels := sums.levels.settled(keys, backend), owners, keys)
    found = within(batch, levels.sums, graph, earlier)
    if fit.model.contrasts.sparse:  # A category's columns are taken about zero.
        columns = np.setdiff1d(np.arange(fit.terms), fit.model.dense_terms)
        centres = graph.backend.to_device(found.centres[:, columns])
        found.projections[0][:, columns - 1] += centres if keys == 1 else centres[owners[0]]
        found.centres[:, columns] = 0.0
    return found


def demeaning(fit: Estimates, found: Within) -> Estimates:
    """The fit with effects that take the projection from its terms."""
    pairs = zip(fit.effects, found.projections, strict=True)
    return replace(fit, effects=[replace(e, projection=z[:, : fit.terms - 1]) for e, z in pairs])


def combined(found: Within, mixtures: Array) -> list[Array]:
    """On the host, by effect and level, the projections of mixtures by key, mixture and column."""
    graph, mixtures = found.schur.graph, mixtures[..., 1:]
    if graph.keys == 1:
        mixture = graph.backend.to_device(mixtures[0]).T
        return [graph.backend.to_host(projection @ mixture) for projection in found.projections]
    pairs = zip(found.projections, graph.owners, strict=True)
    return [_mixed(projection, owners, mixtures) for projection, owners in pairs]


def _mixed(projection: Array, owners: Array, mixtures: Array) -> Array:
    each = [np.einsum("lc,lc->l", projection, one[owners]) for one in mixtures.swapaxes(0, 1)]
    return np.stack(each, axis=1)


def residual_mixtures(coef: Array, columns: Array, width: int) -> Array:
    """By key, each target less its fit. `columns` are the terms', and then the targets'."""
    keys, targets, terms = coef.shape
    mixtures = np.zeros((keys, targets, width))
    mixtures[..., columns[1:terms]] = -coef[..., 1:]
    mixtures[:, np.arange(targets), columns[terms:]] = 1.0
    return mixtures


class Absorbed:
    """What the fits to one set of rows have in common."""

    def __init__(self, census: Census, found: Within, is_robust: bool) -> None:
        graph = found.schur.graph
        self._census, self._found, self._is_robust = census, found, is_robust
        self._df, self._null, is_tangled = freedom(found)
        self._components = None if is_tangled else graph.comparable()
        self._notes = []
        if is_tangled and not found.schur.is_small:
            self._notes.append(
                "The effects overlap in ways that no pair of them shows, so some degrees of "
                "freedom may be counted twice, which errs towards larger standard errors."
            )
        if not found.is_converged:
            self._notes.append(problem := "The absorbed effects did not converge.")
            warn(problem, ConvergenceWarning)

    def give(self, fit: Estimates, values: Sequence[Array], columns: Array) -> None:
        """Complete a fit, whose terms are these `columns` and whose origin is set, with effects."""
        found, graph, terms = self._found, self._found.schur.graph, fit.terms
        graph.normalise(values := list(values))
        null = self._null if fit.null is None else self._with_terms(fit, fit.null, columns)
        is_checked = fit.null is not None or any(part.any() for part in null)
        fit.effects = []
        for e, counted in enumerate(self._census.effects):
            effect = replace(counted, values=values[e], null=null[e] if is_checked else None)
            if self._components:
                effect.components = self._components[e]
            if self._is_robust:
                effect.projection = found.projections[e].take(columns[1:terms] - 1, axis=1)
            fit.effects.append(effect)
        slopes = (fit.coef * contrast_of(fit.origin, terms)[:, None])[..., 1:].sum(axis=2)
        fit.coef[..., 0] = fit.level + fit.origin[:, terms:] + slopes
        fit.arrays.pop("lengths", None)
        fit.arrays["components"], fit.stats["df_effects"] = graph.counts, self._df[:, None]
        fit.stats["converged"] = fit.statistic("converged")[:, :1] * found.is_converged
        fit.details["notes"] = [*fit.details.get("notes", ()), *self._notes]

    def _with_terms(self, fit: Estimates, null: Directions, columns: Array) -> list[Array]:
        """Add the terms' null space to the effects' null vector. The fit keeps the terms' part."""
        found = self._found
        size = np.sqrt(found.batch.gram[:, 0, :1]) * UNDETERMINED / MARGIN
        fit.arrays["null"] = null.mixture(fit.key_count) * size
        mixtures = np.zeros((fit.key_count, 1, found.centres.shape[1]))
        mixtures[:, 0, columns[: fit.terms]] = fit.arrays["null"]
        pairs = zip(self._null, combined(found, mixtures), strict=True)
        return [own - part[:, 0] for own, part in pairs]
