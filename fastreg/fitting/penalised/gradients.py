"""Penalised fits by many passes: those of a GLM, and those with too many terms for a Gram."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from ... import backends
from ...columns import Array
from ...design.index import Index
from ...design.references import absent_terms
from ...design.selection import Selection
from ...errors import ConvergenceWarning, DataError, FormulaError, LimitError, listing, warn
from ...fitted.estimates import Estimates
from ...formula.terms import expand
from ...models.families import Family, family_named
from ...models.glm import Glm, applied
from ...models.linear import LinearModel
from ...models.links import Identity, Inverse
from ...models.losses import OneOutcome, Softmax
from ...passes.job import Job
from ...schema import Schema
from ...solvers.directions import Directions
from ...solvers.penalised.paths import Optimum
from ...solvers.precision import Precision
from ...sources import Uses
from ..course import Estimated, Estimator
from ..glm.plan import GlmPlan, event_notes, offset_of, ordered_classes, parse_offset, plan_glm
from .census import Census, without_levels
from .descent import Descent, Folds, Setting
from .passes import Passes
from .request import MOST_FOLDS, Request, check_determined, check_folds, groups_of
from .rows import Sorter

_PASSES, _VALUES_OF_A_SPARSE_ROW = 20, 8
_GAUSSIAN = family_named("gaussian", "identity")

Plans = list[list[GlmPlan]]


@dataclass
class ByGradients(Estimator[Plans]):
    """It declares its passes only once it begins them, since it may follow a try with one."""

    request: Request
    family: Family | None = None
    """None for least squares."""
    offset: str | None = None
    shares: Array | None = None
    """For a target that numbers several classes, the weight of each. They count as targets."""

    @property
    def key(self) -> Hashable:
        return super().key, self.family, self.offset

    def uses(self, *others: object) -> Uses:
        return super().uses(None if self.offset is None else parse_offset(self.offset))

    def plan(self, schema: Schema, selection: Selection) -> tuple[Plans, Iterable[str]]:
        (offset, added), plans = offset_of(self.offset, schema), Plans()
        for text in self.formulas:
            formula = expand(text, schema, [*selection.reserved, *added], keeps_sparse=True)
            if self.family and formula.targets[1:]:
                raise FormulaError("A GLM has one target.")
            plans.append([])
            for target in formula.targets:
                given = (schema, selection, self.family or _GAUSSIAN, offset, added)
                found = plan_glm(replace(formula, targets=(target,)), *given)
                inspect = without_levels(found.inspect, schema, selection)
                plans[-1].append(found._replace(inspect=inspect))
        columns = (column for parts in plans for part in parts for column in part.design.fields)
        return plans, [*columns, *added]

    def estimate(self, job: Job, selection: Selection, plan: Plans) -> Estimated:
        widths = (
            len(design.dense) + len(design.factors) + _VALUES_OF_A_SPARSE_ROW * len(design.matrices)
            for design in (parts[0].design for parts in plan)
        )
        job.iterates(_PASSES, max(widths))
        fits: list[list[Estimates]] = [[] for _ in plan]
        for parts, found in zip(plan, fits, strict=True):
            for part in parts:
                census = Census.of(job, part.design, part.inspect)
                with np.errstate(all="ignore"):
                    found.append(_Fitting(self, job, selection, part, census).finished())
        return Estimated(fits, census.normal.states[0], Precision(False))


class _Fitting:
    def __init__(
        self, asked: ByGradients, job: Job, selection: Selection, plan: GlmPlan, census: Census
    ) -> None:
        self._asked, self._selection, self._normal = asked, selection, census.normal
        normal, contrasts, family = census.normal, census.contrasts, asked.family or _GAUSSIAN
        classes = plan.classes and ordered_classes(plan.classes, census.classes)
        self._model = Glm(contrasts, family, plan.offset, plan.offset_fields, classes)
        self._keys, edges = groups_of(normal.keys, selection.by)
        self._seen, self._starts = census.seen(self._keys), edges[:-1]
        owners = np.arange(len(self._starts)).repeat(np.diff(edges))
        self._places = np.column_stack([owners, np.arange(len(owners)) - edges[owners]])
        screened = plan.inspect.accumulate.design.runs if normal.states[0].has_gaps else None
        index = Index.settled(contrasts, normal.keys)
        self._sorter = Sorter(self._model, selection, index, screened, self._places)
        batch = normal.equations().on_host(job.backend)
        self._weights = batch.gram[:, 0, 0]
        totals = self._by_group(batch.means(backends.host()) * self._weights[:, None])
        means = np.nan_to_num(totals / self._by_group(self._weights)[:, None])
        loss = OneOutcome(family) if asked.shares is None else Softmax(len(asked.shares))
        self._passes = Passes(job, self._sorter, loss, self._origin(means))
        self._counts = {name: self._by_group(values) for name, values in normal.counts().items()}
        setting = self._setting(means[:, batch.packing.terms :], job.memory)
        self._is_wanted = setting.is_wanted
        self._descent = Descent(self._passes, asked.request, setting)

    def _by_group(self, values: Array) -> Array:
        return np.add.reduceat(self._normal.backend.to_host(values), self._starts)

    def _by_fold(self, values: Array) -> Array:
        placed = np.zeros(self._places.max(axis=0) + 1)
        placed[*self._places.T] = self._normal.backend.to_host(values).ravel()
        return placed

    def _origin(self, means: Array) -> Array:
        """The means of the numeric terms. Booleans follow them, and stay about 0."""
        contrasts, origin = self._model.contrasts, np.zeros((len(means), self._sorter.dense))
        features = contrasts.dense[1]
        numeric = features[
            features < len(contrasts.design.features) - len(contrasts.design.indicators)
        ]
        origin[:, : len(numeric)] = means[:, numeric] * self._model.intercept
        origin[:, 0] = 1.0
        return origin

    def _setting(self, means: Array, memory: int) -> Setting:
        """`means` are those of the target and of any offset."""
        model, order, folds = self._model, self._sorter.order, None
        if self._selection.folds is not None:
            folds = Folds(*map(self._by_fold, (self._weights, self._normal.total("least_loss"))))
            if folds.weight.shape[1] > MOST_FOLDS:
                raise LimitError(
                    f"{self._selection.folds!r} makes {folds.weight.shape[1]:,} folds. Each is a "
                    f"fit of its own, so the limit is {MOST_FOLDS}. For an identifier, pass an "
                    "expression such as cv='user % 10'."
                )
            check_folds((folds.weight > 0).sum(axis=1), bool(self._selection.by))
        absent, is_single = absent_terms(model.contrasts, self._seen), self._asked.shares is None
        return Setting(
            intercept=model.intercept,
            is_grouped=bool(self._selection.by),
            is_penalised=self._asked.request.penalised_terms(model)[order],
            counts=self._counts["n"][:, 0],
            is_wanted=self._counts["n"][:, 0] >= max(self._selection.min_rows, 1e-300),
            absent=np.zeros((1, len(order)), bool) if absent is None else absent[:, order],
            stored_error=model.contrasts.stored_error[order],
            levels=self._levels(means),
            has_units=is_single and isinstance(model.family.link, Identity | Inverse),
            has_edge=is_single and model.family.has_edge,
            is_quadratic=is_single and model.family == _GAUSSIAN,
            folds=folds,
            rows=self._normal.states[0].rows_read,
            memory=memory,
        )

    def _levels(self, means: Array) -> Array:
        if (shares := self._asked.shares) is not None:
            return np.log(shares)[None] - np.log(shares).mean()
        family, centres, host = self._model.family, means[:, 0].copy(), backends.host()
        if self._model.classes is not None:  # The first pass did not know which is the event.
            centres[:] = 0.5
        levels = applied(family.link.guess, host, centres)
        if not (is_finite := np.isfinite(levels)).all():
            levels = np.where(is_finite, levels, applied(family.start, host, centres, centres))
        return levels[:, None] - means[:, 1:].sum(axis=1, keepdims=True)

    def finished(self) -> Estimates:
        asked, descent, selection = self._asked, self._descent, self._selection
        stats = dict(self._counts)
        is_void = check_determined(descent.lost, self._name, bool(selection.by))
        self._check_errors()
        notes = event_notes(self._model) + self._separation()
        alphas, solution, paths = descent.solve()
        self._check_errors()
        details = asked.request.details | {"notes": notes}
        if paths:
            folds = (self._by_fold(self._weights) > 0).sum(axis=1)
            is_void, details["folds"] = is_void | (folds < 2), int(folds.max())
        is_void |= descent.lacks_folds | ~self._is_wanted
        measured = self._sums_of_squares(solution.coef) | {"alpha": alphas}
        stats |= {name: np.where(is_void, np.nan, a)[:, None] for name, a in measured.items()}
        stats |= self._outcome(solution, is_void, notes)
        fit = Estimates(
            self._model if asked.family else LinearModel(self._model.contrasts),
            asked.request.method,
            replace(selection, folds=None),
            self._keys,
            self._arrays(np.where(is_void[:, None, None], 0.0, solution.coef)),
            stats,
            self._seen,
            paths={name: values[:, None] for name, values in paths.items()},
            details=details | {"iterations": self._passes.count.passes},
        )
        if asked.request.reports_all:
            fit.arrays.update(
                pull=self._in_order(solution.pull), weight=self._by_group(self._weights)
            )
        if len(keys := np.flatnonzero(descent.unbounded.any(axis=1))):
            fit.unbounded = Directions(keys, self._in_order(descent.unbounded[keys]), 0 * keys)
        if "coef" in paths:
            coef = self._in_order(self._passes.about_zero(fit.paths["coef"]))
            fit.paths["coef"] = np.where(
                (fit.kept & ~fit.undetermined)[:, None, None], coef, np.nan
            )
            fit.arrays["spread"] = self._in_order(descent.spread)
        return fit

    def _check_errors(self) -> None:
        if self._descent.lacks_folds.any() and not self._selection.by:
            raise DataError(
                "No alpha has a finite held-out error. Without some fold, the target has only one "
                "value, unpenalised terms predict all of it perfectly, or the link gives that "
                "fold an impossible mean. Use other folds, or pass alpha=."
            )

    def _arrays(self, coef: Array) -> dict[str, Array]:
        passes, order = self._passes, self._sorter.order
        coef, origin = passes.about_origin(coef), np.zeros((len(coef), len(order) + coef.shape[1]))
        origin[:, order], origin[:, 0] = passes.whole_origin, 1.0
        reported = self._in_order(passes.about_zero(coef))
        return {"coef": reported, "level": coef[..., 0].copy(), "origin": origin}

    def _outcome(self, solution: Optimum, is_void: Array, notes: list[str]) -> dict[str, Array]:
        is_separated = self._descent.unbounded.any(axis=1)
        if (stopped := ~(solution.converged | is_void | is_separated)).any():
            where = self._selection.among("for", stopped)
            notes.append(f"The fit did not converge{where}. Try a stronger penalty.")
            warn(notes[-1], ConvergenceWarning)
        flags = {"converged": ~(stopped | is_separated), "separated": is_separated}
        return {name: values[:, None] * 1.0 for name, values in flags.items()}

    def _separation(self) -> list[str]:
        if not (groups := (unbounded := self._descent.unbounded).any(axis=1)).any():
            return []
        where = self._selection.among("in", groups)
        blamed = [
            self._name(j)
            for j in np.flatnonzero(unbounded[groups.argmax()] & ~self._descent.is_penalised)
            if j
        ]
        problem = (
            f"Separation{where}: the unpenalised {listing(blamed, 5)} can predict some outcomes "
            "perfectly, so there is no finite estimate. Penalise, drop or merge those terms."
            if blamed
            else f"Separation{where}: the target has only one value, so the intercept is infinite."
        )
        if not self._descent.is_all_at_once:
            raise DataError(problem)
        warn(problem, ConvergenceWarning)
        return [problem]

    def _sums_of_squares(self, coef: Array) -> dict[str, Array]:
        if self._asked.shares is not None:
            return {}
        loss, pearson, _ = self._passes.summary(coef)
        least = self._by_group(self._normal.total("least_loss"))[:, 0]
        deviance, null = (np.maximum(2 * (a - least), 0) for a in (loss, self._descent.null_loss))
        if self._asked.family:
            return {"deviance": deviance, "null_deviance": null, "pearson": pearson}
        return {"rss": deviance, "explained": null - deviance}

    def _in_order(self, values: Array) -> Array:
        placed = np.empty(values.shape)
        placed[..., self._sorter.order] = values
        return placed

    def _name(self, term: Array) -> str:
        return self._model.contrasts.names_at([int(self._sorter.order[term])])[0]
