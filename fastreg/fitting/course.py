"""The course of every fit: plan, read, estimate, and then robust errors and held-out metrics."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from time import perf_counter
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..covariance import attach, check_columns, sandwich
from ..design.computed import inputs_for, with_computed
from ..design.selection import Selection
from ..design.uses import uses_of
from ..errors import warn
from ..fitted.estimates import Estimates, by_target
from ..fitted.predictor import Predictor, for_test_rows
from ..fitted.scoring import Scorer
from ..fitted.small_groups import check_grouped, void_small_groups
from ..fitted.stacked import unstacked
from ..formula.learnt import learners_in
from ..formula.nodes import Node
from ..formula.parser import parse_parts
from ..formula.terms import effects_of
from ..passes.job import Job, Needs, run
from ..passes.reducers import Together
from ..passes.resources import Resources
from ..schema import Schema
from ..solvers.precision import Precision
from ..sources import Uses
from ..statistics.cross_products import CrossProducts
from .learning import learn, planned_ahead

Plan = TypeVar("Plan")


class Estimated(NamedTuple):
    fits: list[list[Estimates]]
    """For each formula, the parts that share out its targets."""
    sums: CrossProducts
    """Of the first pass."""
    precision: Precision


class Fitted(NamedTuple):
    fits: list[list[Estimates]]
    sums: CrossProducts
    selection: Selection
    inputs: Sequence[str]
    """The files that were read."""


@dataclass
class Estimator(ABC, Generic[Plan]):
    formulas: tuple[str, ...]
    selection: Selection
    cov: str

    passes = 1
    """About how many it takes, for judging whether to keep the data or to use a GPU."""

    @property
    def key(self) -> Hashable:
        """All that its plan depends on, apart from the columns."""
        return self.__class__, self.formulas, self.selection

    @property
    def needs_second_pass(self) -> bool:
        return self.cov != "classical" or self.selection.test is not None

    @property
    def effects(self) -> list[Node]:
        """The columns and expressions in the absorbed effects."""
        sides = filter(None, (parse_parts(formula).effects for formula in self.formulas))
        return [node for side in sides for effect in effects_of(side) for node in effect]

    def uses(self, *others: Node | None) -> Uses:
        chosen = self.selection
        parts = [parse_parts(formula) for formula in self.formulas]
        effects = [str(node.value) for node in self.effects if node.op == "name"]
        sides = [side for part in parts for side in part._replace(effects=None) if side]
        sides += [*filter(None, others), *chosen.expressions]
        sides += [node for node in self.effects if node.op != "name"]
        values = filter(None, (chosen.weights, chosen.freq, chosen.time))
        labels = [
            *chosen.by,
            *(column for column in chosen.labels if column != chosen.time),
            *effects,
        ]
        found = uses_of(sides, [*chosen.columns, *effects], labels, values)
        # A helper that chooses rows learns from those that `where` would skip.
        may_skip = not learners_in(n for n in (chosen.where, chosen.test) if isinstance(n, Node))
        where = chosen.where if may_skip else None
        return found._replace(where=where, positions=chosen.needs_positions)

    @abstractmethod
    def plan(self, schema: Schema, selection: Selection) -> tuple[Plan, Iterable[str]]:
        """What can be worked out with no rows, and the columns to read. It is kept, unchanged."""

    @abstractmethod
    def estimate(self, job: Job, selection: Selection, plan: Plan) -> Estimated: ...


class _Planned(NamedTuple):
    names: tuple[str, ...]
    signature: Hashable
    """Of the fields with those names, which are all that the plan has looked at."""
    selection: Selection
    needs: Needs
    plan: Any
    """None if helpers must first learn from the rows."""


class _Known:
    """What an earlier call worked out. Planning takes far longer than a small fit."""

    uses: Uses | None = None
    planned: _Planned | None = None


@lru_cache(maxsize=32)
def _known(key: Hashable) -> _Known:
    return _Known()


def fit(estimator: Estimator[Any], data: Any, resources: Resources) -> Fitted:
    check_grouped(estimator.selection)
    known, cov = _known(estimator.key), estimator.cov
    known.uses = uses = known.uses or estimator.uses()

    def work(job: Job) -> Fitted:
        planned = known.planned
        if planned is None or job.source.signature(planned.names) != planned.signature:
            planned = known.planned = _plan(estimator, uses, job)
        is_judged = estimator.needs_second_pass
        if planned.plan is None:
            planned = _learnt(estimator, planned, job)
        else:
            job.reads(planned.needs, estimator.passes + is_judged)
        job.computed = planned.selection.computed
        fits, sums, precision = estimator.estimate(job, planned.selection, planned.plan)
        if planned.selection.by:
            void_small_groups(part for parts in fits for part in parts)
        fits = list(map(unstacked, fits)) if is_judged else fits
        parts = with_stages(fits)
        if is_judged:
            _second_pass(job, parts, cov, precision)
        stamp(parts, job.backend_name, job.began, cov, sums.rows_read)
        return Fitted(fits, sums, planned.selection, job.inputs)

    return run(data, uses, resources, work)


def _plan(estimator: Estimator[Any], uses: Uses, job: Job) -> _Planned:
    selection, (plan, columns), must_learn = planned_ahead(
        job.schema, estimator.selection, estimator.plan, _computed_effects(estimator)
    )
    check_columns(selection, with_computed(job.schema, selection.computed))
    columns = inputs_for([*columns, *selection.columns], selection.computed)
    sides = [side for formula in estimator.formulas for side in parse_parts(formula) if side]
    needs = Needs.of(job.schema, columns, (), selection.needs_positions).with_splines(sides)
    has_dot = any(node.op == "." for side in sides for node in side.walk())
    names = tuple(job.schema if has_dot else dict.fromkeys([*needs.columns, *uses.names]))
    signature = job.source.signature(names)
    return _Planned(names, signature, selection, needs, None if must_learn else plan)


def _learnt(estimator: Estimator[Any], planned: _Planned, job: Job) -> _Planned:
    # Where a column can be read by itself, learning costs little of a pass.
    passes = estimator.passes + estimator.needs_second_pass + (not job.source.is_cheap)
    job.reads(planned.needs, passes)
    effects = _computed_effects(estimator)
    selection, (plan, _) = learn(job, estimator.selection, estimator.plan, effects)
    return planned._replace(selection=selection, plan=plan)


def _computed_effects(estimator: Estimator[Any]) -> dict[str, Node]:
    return {node.label: node for node in estimator.effects if node.op != "name"}


def _second_pass(job: Job, parts: Sequence[Estimates], cov: str, precision: Precision) -> None:
    """Fill in each part's robust covariance and held-out metrics."""
    singles = by_target(parts)
    scorers = [Scorer(for_test_rows(s.finished())) for s in singles if s.selection.test is not None]
    widest = Predictor(fit := max(singles, key=lambda s: s.spelled_out), fit.selection)

    def attempt() -> tuple[list[Any], list[Any]]:
        robust = [
            sandwich(s, cov, job.schema, precision.exact) for s in singles if cov != "classical"
        ]
        reducers: list[Any] = [*robust, *scorers]
        states = job.reduce(widest.in_slices(Together(reducers)), "Residuals")
        found = [r.finish(state, job.backend) for r, state in zip(reducers, states, strict=True)]
        return found[: len(robust)], found[len(robust) :]

    meats, scores = precision.judged(attempt)
    first = 0
    for part in parts:
        mine = slice(first, first := first + len(part.model.targets))
        if meats:
            attach(part, meats[mine])
        for name in scores[0] if scores else ():
            part.stats[f"test {name}"] = np.column_stack([found[name] for found in scores[mine]])
        if scores and not part.stats["test n"].any():
            warn("test= held out no usable rows.")


def with_stages(fits: list[list[Estimates]]) -> list[Estimates]:
    """Every part, each followed by any first stages."""
    return [stage for parts in fits for part in parts for stage in (part, *part.first_stages)]


def stamp(parts: Sequence[Estimates], backend: str, began: float, cov: str, rows_read: int) -> None:
    facts = {
        "cov": cov,
        "rows_read": rows_read,
        "backend": backend,
        "seconds": perf_counter() - began,
    }
    for part in parts:
        part.details |= facts
        if part.effects or part.proxy:
            part.effects, part.proxy = part.finished().effects, None
