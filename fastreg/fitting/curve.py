"""Fitting a curve: its first pass, its start, and what Levenberg-Marquardt leaves."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..backends import Backend
from ..backends.fetching import on_demand
from ..columns import Array, to_arrow
from ..design.encoders import numbered
from ..design.plan import plan
from ..design.selection import Selection, key_schema
from ..errors import (
    ConvergenceWarning,
    DataError,
    FormulaError,
    SchemaError,
    listing,
    nearest,
    warn,
)
from ..fitted.derived import RESIDUAL_NOISE
from ..fitted.estimates import Estimates
from ..fitted.small_groups import counts_to_fit
from ..formula.checking import check_numeric
from ..formula.constants import with_constants
from ..formula.nodes import Node, call
from ..formula.parser import parse_formula
from ..formula.terms import Formula, Term
from ..models.curve import Curve
from ..passes.job import Job
from ..schema import Schema, require
from ..solvers.marquardt import FIRST_DAMPING, Marquardt
from ..solvers.precision import Precision, check_cancellation
from ..sources import Uses
from ..statistics.accumulate import Accumulate
from ..statistics.equations import GramBatch
from .course import Estimated, Estimator
from .first_pass import FirstPass, Inspect, first_pass, for_sample
from .starts import Search, curve_sweep, linear_terms

_MOST_PASSES, _MOST_ROWS_IN_ALL_PASSES, _FEWEST_PASSES = 3000, 1 << 26, 100
_GROUPS_SEARCHED, _GROUP_SAMPLE_ROWS = 6, 1 << 21
_DAMPING_WHEN_NEAR = 1e-6


class _Plan(NamedTuple):
    curve: Curve
    inspect: Inspect


class _Attempt(NamedTuple):
    found: FirstPass
    scatter: Array
    """Of the target, by key: about its mean, and about zero."""
    squares: Array
    solver: Marquardt


@dataclass
class Nonlinear(Estimator[_Plan]):
    names: tuple[str, ...]
    given: Array
    """By term: the start value, or NaN."""
    bounds: tuple[Array, Array]

    passes = 16

    @property
    def key(self) -> Hashable:
        return super().key, self.names

    def uses(self, *others: Node | None) -> Uses:
        found = super().uses()
        return found._replace(names=tuple(name for name in found.names if name not in self.names))

    def plan(self, schema: Schema, selection: Selection) -> tuple[_Plan, Iterable[str]]:
        curve = _curve(self.formulas[0], list(self.names), schema)
        return _Plan(curve, _inspect(curve, curve.data_terms, schema, selection)), curve.fields

    def estimate(self, job: Job, selection: Selection, plan: _Plan) -> Estimated:
        try:
            found, scatter, squares, solver = self._attempt(job, *plan)
        except DataError as fault:
            found, scatter, squares, solver = self._with_infinities(
                job, selection, plan.curve, fault
            )
        factors, null = solver.factors()
        if self.cov in ("hc2", "hc3") or null is not None:
            solver.refactor()
            factors, null = solver.factors()
        xp, backend, theta = solver.xp, job.backend, solver.theta
        rss = xp.where(xp.isfinite(solver.rss), solver.rss, np.nan)[:, None]
        stats = {**found.normal.counts(), "rss": rss, "explained": solver.here(scatter) - rss}
        stats.update(
            converged=solver.converged[:, None] * 1.0, rounding=RESIDUAL_NOISE**2 * squares
        )
        origin = np.zeros((len(rss), len(self.given) + 1))
        arrays = {"coef": theta.copy()[:, None], "level": origin[:, :1], "origin": origin}
        arrays["inverse_cholesky"] = factors
        results = (on_demand(arrays, backend), on_demand(stats, backend))
        fit = Estimates(plan.curve, "nls", selection, found.normal.keys, *results, null=null)
        fit.has_full_rank = solver.has_full_rank
        fit.details.update(iterations=solver.passes, notes=_notes(fit, solver))
        return Estimated([[fit]], found.normal.states[0], solver.precision)

    def _attempt(self, job: Job, curve: Curve, inspect: Inspect) -> _Attempt:
        backend, selection, checking = job.backend, inspect.accumulate.selection, Precision.of(job)
        search_rows = _GROUP_SAMPLE_ROWS if np.isnan(self.given).any() else 0

        def check() -> tuple[FirstPass, Array, Array]:
            found = first_pass(job, inspect, checking.exact, search_rows)
            return found, *_target_squares(found.normal.equations(), backend)

        found, scatter, squares = checking.judged(check)
        screened = inspect.accumulate.design.runs if found.has_gaps else None
        sweep = curve_sweep(job, curve, selection, found.normal.keys, screened)
        counts = counts_to_fit(found.normal.total("count")[:, 0], selection)
        solver = Marquardt(sweep, counts, squares[:, 0], self.bounds, Precision.of(job), backend)
        _solve(
            solver,
            Search(job, curve, replace(for_sample(selection), by=()), self.bounds, self.given),
            found,
        )
        return _Attempt(found, scatter, squares, solver)

    def _with_infinities(
        self, job: Job, selection: Selection, curve: Curve, fault: DataError
    ) -> _Attempt:
        """A part such as log(x) may be infinite where the whole curve is finite."""
        terms = curve.data_terms
        bounded = [t if t[0].op in ("name", "index") else (call("atan", *t),) for t in terms]
        if bounded != terms:
            with suppress(DataError):
                attempt = self._attempt(job, curve, _inspect(curve, bounded, job.schema, selection))
                if ((attempt.solver.rss < np.inf) | (attempt.solver.counts == 0)).all():
                    return attempt
        raise fault


def _inspect(curve: Curve, terms: list[Term], schema: Schema, selection: Selection) -> Inspect:
    design = plan(Formula(curve.text, (curve.target,), tuple(terms), True, ()), schema)
    return Inspect(
        Accumulate([design], selection, key_schema(selection.by, schema), True), curve.target
    )


def _curve(formula: str, names: list[str], schema: Schema) -> Curve:
    target, written = parse_formula(formula)
    if unused := [name for name in names if name not in written.names()]:
        raise FormulaError(f"start names {listing(unused)}, which the right side does not use.")

    def as_parameter(node: Node) -> Node | None:
        return replace(node, op="parameter") if node.op == "name" and node.value in names else None

    target, expression = (
        with_constants(side, schema) for side in (target, written.rewritten(as_parameter))
    )
    for column in expression.names():
        if column not in schema:
            raise SchemaError(
                f"{column!r} is neither a column nor named in start=. "
                f"{nearest(column, [*schema, *names])}"
            )
    check_numeric(expression, schema)
    fields = {column: require(schema, column) for column in (*expression.names(), *target.names())}
    return Curve(formula, target, expression, names, fields)


def _target_squares(equations: GramBatch, backend: Backend) -> tuple[Array, Array]:
    """By key: about the mean, and about zero."""
    equations = equations.centred(backend)
    xp, packed, packing = backend.xp, equations.gram[:, 0], equations.packing
    weight, sums = xp.maximum(packed[:, 0], 1e-300), packed[:, packing.starts[-1]]
    total = xp.maximum(packed[:, packing.diagonal[-1]] - sums**2 / weight, 0.0)
    if equations.float64_squares is not None:
        check_cancellation(equations.float64_squares[:, -1], total)
    squares = total + weight * (equations.origin[:, -1] + sums / weight) ** 2
    return total[:, None], squares[:, None]


def _solve(solver: Marquardt, search: Search, found: FirstPass) -> None:
    is_grouped, theta, damping = found.normal.keys is not None, search.given[None], FIRST_DAMPING
    if np.isnan(theta).any():
        theta, damping = _searched(solver, search, found), _DAMPING_WHEN_NEAR
    if not is_grouped and found.sample is not None and not found.is_small:
        small = search.solver([found.sample])
        small.start(theta)
        small.run(_FEWEST_PASSES)
        if small.converged.all():
            theta, damping = small.on_host(small.theta), 0.0
    solver.start(theta, damping)
    affordable = _MOST_ROWS_IN_ALL_PASSES // found.rows_read
    solver.run(min(_MOST_PASSES, max(_FEWEST_PASSES, affordable)))
    if solver.counts.any() and not (solver.rss < np.inf).any():
        values = ", ".join(
            f"{n} = {v:g}" for n, v in zip(search.curve.names, theta[0, 1:], strict=True)
        )
        raise DataError(
            f"The curve is not finite on every row at the start ({values}). Try other values."
        )


def _searched(solver: Marquardt, search: Search, found: FirstPass) -> Array:
    """Start values by key. Groups each take the best of what suits a few of them."""
    if found.sample is None:
        raise DataError("Too few rows are usable to search for start values. Give them in start=.")
    tables, by = [found.sample], list(found.normal.settled.selection.by)
    if by:
        groups = found.sample.select(by)
        codes = numbered(groups)
        some = np.unique(np.linspace(0, codes.max(), _GROUPS_SEARCHED).astype(int))
        tables = [found.sample.take(to_arrow(np.flatnonzero(codes == code))) for code in some]
    if not len(candidates := search.best(tables)):
        raise DataError(
            "No start values were found at which the curve is finite. Give them in start=."
        )
    if not by:
        return candidates
    keys, linear = len(solver.counts), linear_terms(search.curve, np.isnan(search.given))
    best, lowest = np.tile(candidates[0], (keys, 1)), np.full(keys, np.inf)
    for theta in candidates:
        projected, rss = solver.project(theta[None], linear)
        best[rss < lowest], lowest = projected[rss < lowest], np.minimum(rss, lowest)
    return best


def _notes(fit: Estimates, solver: Marquardt) -> list[str]:
    names, problems = np.array(fit.model.names), []
    has_rows, converged = solver.counts > 0, solver.converged

    among = partial(fit.selection.among, "for")
    has_null = fit.null is not None
    if has_null and (flat := fit.undetermined[:, 1:] & solver.on_host(converged)[:, None]).any():
        fit.stats["converged"][flat.any(axis=1)] = 0.0
        problems.append(
            f"The fit did not converge{among(flat.any(axis=1))}: the data does not determine "
            f"{listing(names[flat.any(axis=0)].tolist())}. "
            "Try other start values, or fewer parameters."
        )
    if (stopped := has_rows & ~converged).any():
        problems.append(
            f"The fit did not converge{among(stopped)} in {solver.passes} passes. "
            "Try other start values."
        )
    for problem in problems:
        warn(problem, ConvergenceWarning)
    if not np.isfinite(solver.bounds).any():
        return problems
    (lower, upper), theta = solver.bounds, fit.coef[:, 0]
    has_rows = solver.on_host(has_rows)
    pinned, pressed = lower == upper, ((theta <= lower) | (theta >= upper))[has_rows].any(axis=0)
    remarks = {
        "Pinned by their bounds, and so not estimated": pinned[1:],
        "At a bound, where standard errors do not hold": (pressed & ~pinned)[1:],
    }
    return problems + [
        f"{text}: {listing(names[m].tolist())}" for text, m in remarks.items() if m.any()
    ]
