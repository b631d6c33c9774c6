"""Fitting a generalised linear model: its first pass, its start, and what IRLS leaves."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .. import backends
from ..backends import Backend
from ..backends.program import Expr
from ..columns import Array, is_text
from ..design.contrasts import Contrasts, labels_of, sorted_levels, take
from ..design.encoders import Encoder
from ..design.index import Index
from ..design.plan import Design, plan
from ..design.references import absent_terms
from ..design.selection import Selection, key_schema
from ..design.terms import Runs
from ..errors import ConvergenceWarning, FormulaError, listing, warn
from ..fitted.estimability import contrast_of, separation, unbounded_terms
from ..fitted.estimates import Estimates
from ..fitted.small_groups import counts_to_fit
from ..formula.checking import check_numeric, kind_of
from ..formula.constants import with_constants
from ..formula.nodes import Node, call, name
from ..formula.parser import parse
from ..formula.terms import Formula, expand
from ..models.families import Family
from ..models.glm import Glm, applied
from ..passes.job import Job
from ..schema import Field, Schema, require
from ..solvers.irls import Irls, UnweightedGram
from ..solvers.least_squares import solve_in_batches
from ..solvers.precision import Precision
from ..solvers.products import Products, ridge_weights
from ..sources import Uses
from ..statistics.accumulate import Accumulate
from ..statistics.equations import GramBatch
from .course import Estimated, Estimator
from .first_pass import FirstPass, Inspect, check_classes, evaluated, first_pass, for_sample
from .linear import check_terms
from .reweighting import Reweighting


class GlmPlan(NamedTuple):
    design: Design
    classes: Design | None
    """For a target of labels, a design in which it is the one category."""
    offset: Node | None
    offset_fields: dict[str, Field]
    inspect: Inspect


class _Start(NamedTuple):
    found: FirstPass
    blank: Estimates
    """With the origin, the counts and the null space, but no coefficients yet."""
    unweighted: UnweightedGram


@dataclass
class Reweighted(Estimator[GlmPlan]):
    family: Family
    offset: str | None
    alpha: float
    standardize: bool

    passes, has_effects = 8, False

    @property
    def key(self) -> Hashable:
        return super().key, self.family, self.offset

    def uses(self, *others: Node | None) -> Uses:
        return super().uses(None if self.offset is None else parse_offset(self.offset))

    def plan(self, schema: Schema, selection: Selection) -> tuple[GlmPlan, Iterable[str]]:
        offset, added = offset_of(self.offset, schema)
        formula = expand(self.formulas[0], schema, [*selection.reserved, *added], self.has_effects)
        if len(formula.targets) > 1:
            raise FormulaError("A GLM has one target.")
        found = plan_glm(formula, schema, selection, self.family, offset, added)
        return found, [*found.design.fields, *added]

    def estimate(self, job: Job, selection: Selection, plan: GlmPlan) -> Estimated:
        check_terms(plan.design, job)
        checking = Precision.of(job)
        start = checking.judged(lambda: self._start(job, plan, checking.exact))
        screened = plan.inspect.accumulate.design.runs if start.found.has_gaps else None
        sweep = _sweep(job, start.blank, selection, screened)
        precision = Precision.of_reweighting(job, self.cov != "classical")
        irls = Irls(sweep, sweep.contrasts, start.unweighted, precision, job.backend)
        irls.run(_warm_start(job, start, irls, sweep))
        if self.cov in ("hc2", "hc3"):
            irls.refactor()
        fit = self._finished(start, irls)
        return Estimated([[fit]], start.found.normal.states[0], irls.precision)

    def _start(self, job: Job, plan: GlmPlan, exact: bool) -> _Start:
        """The rank is settled here, since in a weighted pass a lost term may mean separation."""
        found = first_pass(job, plan.inspect, exact)
        normal, backend = found.normal, job.backend
        contrasts = Contrasts.of(plan.design, normal.contrasts.levels)
        classes = plan.classes and ordered_classes(plan.classes, found.classes)
        model = Glm(contrasts, self.family, plan.offset, plan.offset_fields, classes)
        terms, seen, batch = (
            contrasts.size,
            normal.seen(),
            _well_placed(normal.equations(), backend),
        )
        penalty = null = pivots = None
        if self.alpha:
            excluded = absent_terms(contrasts, seen)
            penalty = self.alpha * ridge_weights(batch, self.standardize, backend)
        else:
            rank = solve_in_batches(
                lambda keys: batch[keys[0] : keys[-1] + 1].of_terms(),
                np.arange(len(batch.gram)),
                terms,
                backend,
            )
            null, pivots = rank.null, np.einsum("kii->ki", rank.inverse_cholesky).copy()
            excluded = pivots == 0 if null else None
        batch = batch if model.intercept else batch.about_zero(backend)
        products, origin = Products.of(batch, backend), backend.to_host(batch.origin)
        centres, *offsets = (origin[:, terms:] + products.xy[..., 0] / products.weight).T
        level = applied(_start_of(self.family), backends.host(), centres, centres) - sum(offsets)
        origin = np.concatenate([origin[:, :terms], np.zeros((len(origin), 1))], axis=1)
        stats = {label: backend.to_host(values) for label, values in normal.counts().items()}
        selection = normal.settled.selection
        blank = Estimates(
            model, "glm", selection, normal.keys, {"origin": origin}, stats, seen, null=null
        )
        counts = counts_to_fit(stats["n"][:, 0], selection)
        summary = (counts, products.xx, centres, model.intercept * level)
        return _Start(found, blank, UnweightedGram(*summary, penalty, excluded, pivots))

    def _finished(self, start: _Start, irls: Irls) -> Estimates:
        fit, normal, theta = start.blank, start.found.normal, irls.theta
        coef, loss = theta[:, None].copy(), np.where(np.isfinite(irls.loss), irls.loss, np.nan)
        coef[:, 0, 0] = (theta * contrast_of(fit.origin, theta.shape[1])).sum(axis=1)
        totals = {n: normal.backend.to_host(normal.total(n)) for n in ("least_loss", "constant")}
        totals.update(loss=loss[:, None], weight=start.unweighted.xx[:, :1, 0], n=fit.stats["n"])
        fit.arrays.update(coef=coef, level=theta[:, :1].copy())
        fit.stats.update(
            deviance=np.maximum(2 * (totals["loss"] - totals["least_loss"]), 0),
            pearson=irls.pearson[:, None],
            converged=irls.converged[:, None] * 1.0,
            separated=irls.separated[:, None] * 1.0,
        )
        if self.alpha:
            fit.stats["alpha"] = np.full((len(loss), 1), self.alpha)
        else:
            fit.arrays["inverse_cholesky"] = irls.inverse_cholesky
            with np.errstate(all="ignore"):
                fit.stats["loglik"] = self.family.loglik(totals)
        if (null := fit.null) is not None:  # Its tolerance must go with the working weights.
            variance = np.where(irls.variance > 0, irls.variance, 1.0)
            fit.null = replace(null, vectors=null.vectors / np.sqrt(variance[null.keys, None]))
        fit.unbounded = separation(irls.separations)
        fit.details.update(iterations=irls.passes, notes=_notes(fit, irls))
        return fit


@lru_cache(maxsize=32)
def _start_of(family: Family) -> Callable[..., Expr]:
    """The same method for equal families, so that its program is made once."""
    return family.start


def offset_of(text: str | None, schema: Schema) -> tuple[Node | None, dict[str, Field]]:
    if text is None:
        return None, {}
    offset = with_constants(name(text) if text in schema else parse_offset(text), schema)
    return offset, {column: require(schema, column) for column in offset.names()}


def plan_glm(
    formula: Formula,
    schema: Schema,
    selection: Selection,
    family: Family,
    offset: Node | None,
    added: dict[str, Field],
) -> GlmPlan:
    classes = _classes(formula, schema) if family.is_binary else None
    (target,) = (checked,) = formula.targets
    if classes is not None:
        target = classes.factors[0].values
        # A number that is missing just where the label is.
        checked = Node("%", (Node("number", value=1), Node("not", (call("is_null", target),))))
    design = plan(replace(formula, targets=(target,)), schema, text_targets=classes is not None)
    if offset is not None:
        check_numeric(offset, schema)
    screened = plan(replace(formula, targets=(checked, *filter(None, [offset]))), schema)
    accumulate = Accumulate([screened], selection, key_schema(selection.by, schema), True)
    inspect = Inspect(accumulate, target, family, classes and classes.factors[0].field.type)
    return GlmPlan(design, classes, offset, added, inspect)


def parse_offset(text: str) -> Node:
    """An expression, or else the name of a column that would need backticks in one."""
    try:
        return parse(text)
    except FormulaError:
        if not isinstance(text, str):
            raise
        return name(text)


def _classes(formula: Formula, schema: Schema) -> Design | None:
    (target,) = formula.targets
    if not (target.calls("C", "factor") or kind_of(target, schema) == "category"):
        return None
    return plan(replace(formula, targets=(), terms=((target,),)), schema, any_coding=True)


def ordered_classes(classes: Design, found: Encoder | None) -> pa.Array:
    """The other level, and then the event."""
    assert found is not None
    (factor,) = classes.factors
    check_classes(factor.values, found, fewest=2)
    levels = take(found.values(), sorted_levels(factor, found.values()))
    if factor.reference is not None:
        is_reversed = Contrasts(classes, (levels,)).references[0] == 1
    else:  # By the alphabet, whatever the case: "Yes" follows "no".
        first, second = (label.casefold() for label in labels_of(levels))
        is_reversed = is_text(levels.type) and not factor.field.order and first > second
    return take(levels, np.array([1, 0])) if is_reversed else levels


def _well_placed(batch: GramBatch, backend: Backend) -> GramBatch:
    """A group's origin is its first row. If that is wild, eta would lose its digits in the rest."""
    origin, means = batch.origin, batch.means(backend)
    moved = batch.about(origin * (abs(means - origin) <= abs(means)), backend)
    return replace(moved, float64_squares=batch.float64_squares)


def _sweep(job: Job, blank: Estimates, selection: Selection, screened: Runs | None) -> Reweighting:
    model = blank.model
    assert isinstance(model, Glm)
    index = Index.settled(model.contrasts, blank.keys)
    return Reweighting(job, model, selection, index, blank.origin, screened)


def _warm_start(job: Job, start: _Start, whole: Irls, passes: Reweighting) -> Array | None:
    """The fit to the sample, if that settles every term; and then polished, if that is cheap."""
    if (sample := start.found.sample) is None:
        return None
    selection, unweighted = for_sample(start.blank.selection), start.unweighted
    count = evaluated(sample, [], selection)[1].total_count() if selection.freq else len(sample)
    share = count / unweighted.counts[0]
    unweighted = replace(
        unweighted,
        counts=np.full(1, count),
        xx=unweighted.xx * share,
        penalty=None if unweighted.penalty is None else unweighted.penalty * share,
        pivots=None,
    )
    small, precision = job.on(sample), replace(whole.precision)
    sweep = _sweep(small, start.blank, selection, None)
    irls = Irls(sweep, sweep.contrasts, unweighted, precision, small.backend)
    irls.run(is_rough=True)
    if not irls.converged.all():
        return None
    whole.precision = precision
    if not passes.favours_gradients:
        return irls.theta
    (factor,) = irls.inverse_cholesky
    return whole.polished(irls.theta, factor.T @ factor * share, passes.gradient)


def event_notes(model: Glm) -> list[str]:
    if model.classes is None:
        return []
    return [f"The event is {model.targets[0].label} = {labels_of(model.classes)[1]!r}."]


def _notes(fit: Estimates, irls: Irls) -> list[str]:
    model, problems, separated = fit.model, [], irls.separated
    assert isinstance(model, Glm)

    def among(word: str, groups: Array) -> str:
        return f" {word} {int(groups.sum()):,} of the groups" if fit.selection.by else ""

    if separated.any():
        key, where = int(separated.argmax()), among("in", separated)
        blamed = np.flatnonzero(unbounded_terms(fit)[key, 1:]) + 1 - fit.shown.start
        problems.append(
            f"Separation{where}: {listing(model.names[j] for j in blamed)} can predict some "
            "outcomes perfectly, so there is no finite estimate. Drop or merge those terms, or add "
            "a ridge penalty with alpha=."
            if len(blamed) and not irls.is_one_valued[key]
            else f"Separation{where}: the target has only one value, so the intercept is infinite."
        )
    if (stopped := (irls.unweighted.counts > 0) & ~irls.converged & ~separated).any():
        problems.append(f"The fit did not converge in {irls.passes} passes{among('for', stopped)}.")
    for problem in problems:
        warn(problem, ConvergenceWarning)
    return event_notes(model) + problems
