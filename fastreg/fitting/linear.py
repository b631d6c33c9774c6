"""The fits that need only one pass of cross products."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import NamedTuple

from .. import backends, machine
from ..backends.fetching import on_demand
from ..design.plan import Design, plan
from ..design.selection import Selection, key_schema
from ..errors import FormulaError, OptionError, SchemaError
from ..fitted.estimates import Estimates
from ..fitted.small_groups import void_small_groups
from ..fitted.stacked import as_solved
from ..formula.learnt import Learnt, learners_in
from ..formula.terms import Formula, expand
from ..models.linear import linear_model
from ..passes.job import Job
from ..passes.reducers import Together
from ..passes.resources import Resources
from ..schema import Schema
from ..solvers.least_squares import Solution, solve_all
from ..solvers.precision import Precision
from ..statistics.accumulate import Accumulate, Gathered
from ..statistics.cross_products import CrossProducts, total_of
from ..statistics.normal_equations import NormalEquations, Settled
from .course import Estimated, Estimator, stamp, with_stages
from .instruments import two_stage

Solver = Callable[[NormalEquations], Sequence[Estimates]]
_ARRAYS = ("coef", "level", "origin", "lengths", "inverse_cholesky")


def least_squares(normal: NormalEquations) -> list[Estimates]:
    if not normal.contrasts.design.formula.endogenous:
        return [ordinary(normal)]
    normal.settled.check()
    return two_stage(normal.equations().on_host(normal.backend), blank(normal))


def blank(normal: NormalEquations) -> Estimates:
    """With the counts, and no coefficients yet."""
    stats = normal.counts_on_host()
    model, selection = linear_model(normal.contrasts), normal.settled.selection
    return Estimates(model, "ols", selection, normal.keys, {}, stats, normal.seen())


def with_solution(fit: Estimates, solution: Solution) -> Estimates:
    """Both are on the host."""
    arrays = solution.fields(*_ARRAYS)
    stats = {**fit.stats, "rss": solution.rss, "explained": solution.explained}
    return replace(fit, arrays=arrays, stats=stats, null=solution.null)


def ordinary(normal: NormalEquations) -> Estimates:
    solution, backend = solve_all(normal), normal.backend
    normal.settled.check(solution if normal.is_whole else None)
    stats = {**normal.counts(solution), "rss": solution.rss, "explained": solution.explained}
    return Estimates(
        linear_model(normal.contrasts),
        "ols",
        normal.settled.selection,
        normal.keys,
        on_demand(solution.fields(*_ARRAYS), backend),
        on_demand(stats, backend),
        normal.seen(),
        null=solution.null,
        has_full_rank=solution.null is None,
    )


def solved(solver: Solver, settled: Settled, design: Design, number: int = 0) -> list[Estimates]:
    (normal,) = settled.equations(design, number)
    return [as_solved(part, normal) for part in solver(normal)]


def check_terms(design: Design, job: Job) -> None:
    # The first test is that of `check_fits`, and spares a small fit its call.
    if 70 * (terms := design.packing.terms) ** 2 > job.memory:
        machine.check_fits(56 * terms**2, job.memory, f"{terms:,} terms", "Use fewer of them.")


class _Plan(NamedTuple):
    accumulators: list[Accumulate]
    """Designs with no categories share one."""
    places: list[tuple[Design, int, int]]
    """Each formula's design, its accumulator, and its number there."""


@dataclass
class OnePass(Estimator[_Plan]):
    solver: Solver | None
    """With none, the sums are exact: there is no telling what they will be used for."""
    keeps_sums: bool = False
    """Whether they are wanted on the host, over the rows that have every column."""
    may_be_empty: bool = False

    @property
    def key(self) -> Hashable:
        is_plain = self.solver is least_squares
        return self.__class__, self.formulas, self.selection, self.keeps_sums, is_plain

    def plan(self, schema: Schema, selection: Selection) -> tuple[_Plan, Iterable[str]]:
        formulas = [
            self._expanded(formula, schema, selection.reserved) for formula in self.formulas
        ]
        designs = [plan(formula, schema, any_coding=self.keeps_sums) for formula in formulas]
        groups = [[design] for design in designs if design.factors]
        if plain := [design for design in designs if not design.factors]:
            groups.insert(0, plain)
        places = {id(d): (d, g, n) for g, group in enumerate(groups) for n, d in enumerate(group)}
        keys = key_schema(selection.keys, schema)
        accumulators = [Accumulate(group, selection, keys, self.keeps_sums) for group in groups]
        columns = (column for design in designs for column in design.fields)
        return _Plan(accumulators, [places[id(design)] for design in designs]), columns

    def estimate(self, job: Job, selection: Selection, plan: _Plan) -> Estimated:
        precision = Precision.of(job) if self.solver else Precision(exact=True)
        awaits_solve = self.solver is least_squares and not plan.places[1:]
        for design, _, _ in plan.places:
            check_terms(design, job)

        def attempt() -> Estimated:
            reducers = [precision.reducer(each, job, awaits_solve) for each in plan.accumulators]
            states = job.reduce(Together(reducers)) if reducers[1:] else [job.reduce(reducers[0])]
            settled = [
                Settled(state, selection, job.backend, awaits_solve, may_be_empty=self.may_be_empty)
                for state in states
            ]
            fits = [self._solved(settled[g], design, number) for design, g, number in plan.places]
            if self.keeps_sums:
                states[0].move(job.backend.to_host)
            if states[1:] or states[0].own:  # Once freed, they go back to other threads' streams.
                job.backend.finish()
            return Estimated(fits, states[0].common, precision)

        return precision.judged(attempt)

    def from_sums(
        self, sums: CrossProducts, held: Selection, resources: Resources
    ) -> list[list[Estimates]]:
        """With no rows, from sums that were gathered with the selection `held`."""
        began, selection = perf_counter(), self._within(held)
        assert sums.design is not None
        designs = [self._design_within(formula, sums.design) for formula in self.formulas]
        designs = designs or [sums.design]
        backend = resources.backend_for(0, 0, 1, None)
        with machine.blas_limit(backend.threads), backend.active():
            if not backend.shares_host_memory:
                sums = total_of([sums], sums.design, backends.host())
                sums.move(backend.to_device)
            settled = Settled(Gathered(sums), selection, backend, is_checked=True)
            fits = [self._solved(settled, design, 0) for design in designs]
        void_small_groups(part for parts in fits for part in parts)
        stamp(with_stages(fits), backend.name, began, self.cov, 0)
        return fits

    def _solved(self, settled: Settled, design: Design, number: int) -> list[Estimates]:
        return solved(self.solver, settled, design, number) if self.solver else []

    def _expanded(self, text: str, schema: Schema, reserved: Collection[str] = ()) -> Formula:
        formula = expand(text, schema, reserved, has_parts=self.solver is least_squares)
        if formula.effects:
            raise FormulaError("Moments hold no sums by level, so they cannot absorb effects.")
        return formula

    def _design_within(self, text: str, held: Design) -> Design:
        try:
            schema = Learnt(held.fields, learners_in(held.formula.nodes))
            formula = self._expanded(text, schema)
            if unknown := list(schema.asked):
                raise FormulaError(f"The moments were not gathered with {unknown[0]}.")
            return plan(formula, held.fields, any_coding=True)
        except SchemaError as error:
            raise FormulaError(str(error).replace("The data has", "The moments have")) from None

    def _within(self, held: Selection) -> Selection:
        wanted = self.selection
        if self.needs_second_pass or wanted.where is not None:
            raise OptionError(
                "Moments hold no rows, so they take no where=, test=, cov= or cluster=."
            )
        for option in ("weights", "freq"):
            if getattr(wanted, option) not in (None, getattr(held, option)):
                raise OptionError(f"The {option} must be given when the moments are gathered.")
        has_folds = wanted.folds is not None
        by = held.by[:-1] if has_folds else held.by
        if (has_folds and (wanted.folds,) != held.by[-1:]) or wanted.by not in ((), by):
            raise OptionError(
                "Moments give groups and folds only if gathered with by=, the folds last. "
                "Or pass alpha=."
            )
        return replace(held, by=by, folds=wanted.folds, min_rows=wanted.min_rows)
