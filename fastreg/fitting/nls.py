"""Nonlinear least squares."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from ..backends import Backend
from ..columns import Array, to_arrow
from ..covariance.heteroscedastic import WITH_LEVERAGE
from ..design.encoders import KeyEncoder
from ..design.frame import Selection
from ..design.plan import plan
from ..errors import (
    ConvergenceWarning,
    DataError,
    FormulaError,
    OptionError,
    SchemaError,
    listing,
    nearest,
    warn,
)
from ..fitted.estimates import RESIDUAL_NOISE, Estimates
from ..formula.checking import check_numeric, with_constants
from ..formula.nodes import Node, call
from ..formula.parser import parse_formula
from ..formula.terms import Formula, Term
from ..models.curve import Curve
from ..passes.job import Job, Resources, run
from ..schema import Schema, require
from ..solvers.least_squares import MOST_CANCELLATION, Imprecise, precisely
from ..solvers.marquardt import FIRST_DAMPING, Marquardt
from ..statistics.equations import GramBatch
from .finish import result, second_pass, stamp
from .first_pass import FirstPass, for_sample, survey
from .glm import USUAL_PASSES
from .linear import prepare, starts_exact
from .options import Names, bind, covariance, hints, select
from .starts import Search, blank_fit, linear_terms

Start = Mapping[str, float | None] | Sequence[str]
Bounds = Mapping[str, tuple[float | None, float | None]]

_MOST_PASSES, _MOST_ROWS_IN_ALL_PASSES, _FEWEST_PASSES = 3000, 1 << 26, 100
_GROUPS_SEARCHED, _GROUP_SAMPLE_ROWS = 6, 1 << 21


def nls(
    formula: str,
    data: Any,
    *,
    start: Start,
    bounds: Bounds | None = None,
    weights: str | None = None,
    freq: str | None = None,
    where: str | None = None,
    missing: str = "drop",
    cov: str = "classical",
    cluster: Names = None,
    test: float | str | None = None,
    seed: int = 0,
    by: Names = None,
    backend: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
    client: Any = None,
) -> Any:
    """Fit a curve, such as "y ~ a + b*exp(-r*t)", by Levenberg-Marquardt.

    Args:
        start: Every parameter, with its start value. Values that are None, or all of them if this
            is a list of names, are searched for, in a way that `seed` decides.
        bounds: For some parameters, the lowest and the highest value. Either may be None.

    The other keywords are those of `ols`.
    """
    selection = select(weights, freq, where, missing, by, cluster, test, seed)
    kind, (names, given) = covariance(cov, selection), _start_values(start)
    limits = _limits(bounds or {}, names, given)
    given = np.where(limits[0] == limits[1], limits[0], given)
    wanted = hints([formula], selection)
    wanted = wanted._replace(names=tuple(column for column in wanted.names if column not in names))

    def work(job: Job) -> Any:
        curve, chosen = _curve(formula, names, job.schema), bind(selection, job.schema)
        prepare(job, chosen, curve.fields, 2 * USUAL_PASSES)
        fit, rows, exact = _fit(job, curve, chosen, given, limits, kind)
        second_pass(job, [fit], kind, exact)
        stamp([fit], job.backend_name, job.began, cov=kind, rows_read=rows)
        return result([fit], job.inputs)

    return run(data, wanted, Resources(backend, threads, progress, client, memory), work)


def _start_values(start: Start) -> tuple[list[str], Array]:
    values = (
        start
        if isinstance(start, Mapping)
        else dict.fromkeys([start] if isinstance(start, str) else start or ())
    )
    if not values or not all(isinstance(name, str) for name in values):
        raise OptionError(
            "start must name the parameters, as in start={'a': 1} or start=['a', 'b']."
        )
    for name, value in values.items():
        if not (value is None or (isinstance(value, Real) and np.isfinite(float(value)))):
            raise OptionError(f"The start of {name!r} must be a finite number, not {value!r}.")
    return list(values), np.array([0.0, *values.values()], float)


def _limits(bounds: Bounds, names: list[str], given: Array) -> tuple[Array, Array]:
    lower, upper = np.full(len(given), -np.inf), np.full(len(given), np.inf)
    if not isinstance(bounds, Mapping):
        raise OptionError("bounds maps parameters to pairs, as in bounds={'r': (0, None)}.")
    for name, pair in bounds.items():
        if name not in names:
            raise OptionError(
                f"bounds names {name!r}, which is not a parameter. {nearest(str(name), names)}"
            )
        j = names.index(name) + 1
        try:
            low, high = pair
            lower[j], upper[j] = -np.inf if low is None else low, np.inf if high is None else high
        except (TypeError, ValueError):
            raise OptionError(
                f"The bounds of {name!r} must be two numbers, not {pair!r}."
            ) from None
        if not lower[j] <= upper[j] or given[j] < lower[j] or given[j] > upper[j]:
            raise OptionError(
                f"The bounds {pair!r} of {name!r} must be in order, and hold its start."
            )
    return lower, upper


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


def _fit(
    job: Job,
    curve: Curve,
    selection: Selection,
    given: Array,
    limits: tuple[Array, Array],
    cov: str,
) -> tuple[Estimates, int, bool]:
    is_open = bool(np.isnan(given).any())
    sample_rows = _GROUP_SAMPLE_ROWS * is_open if selection.by else None

    def first_pass(terms: list[Term], exact: bool) -> tuple[FirstPass, Array, Array]:
        checked = plan(Formula(curve.text, (curve.target,), tuple(terms), True, ()), job.schema)
        found = survey(job, checked, selection, curve.target, exact, sample_rows=sample_rows)
        with job.backend.active():
            return found, *_target_squares(found.normal.equations(found.normal.codes), job.backend)

    def attempt(terms: list[Term]) -> tuple[FirstPass, Array, Marquardt]:
        found, total, squares = precisely(partial(first_pass, terms), starts_exact(job))
        with job.backend.active():
            counts = found.normal.counts(selection)
        fit = blank_fit(curve, selection, found.normal.keys, counts["n"], squares)
        solver = Marquardt(job, fit, limits, starts_exact(job))
        _solve(
            solver, Search(job, curve, replace(for_sample(selection), by=()), limits, given), found
        )
        return found, total, solver

    try:
        found, total, solver = attempt(curve.data_terms)
    except DataError as fault:
        # A part such as log(x) may be infinite where the whole curve is finite.
        bounded = [
            t if t[0].op in ("name", "index") else (call("atan", *t),) for t in curve.data_terms
        ]
        try:
            if bounded == curve.data_terms:
                raise
            found, total, solver = attempt(bounded)
        except DataError:
            raise fault from None
        if not np.isfinite(solver.rss[solver.counts > 0]).all():
            raise
    inverse_cholesky, null = solver.factors()
    if cov in WITH_LEVERAGE or null is not None:
        solver.refactor()
        inverse_cholesky, null = solver.factors()
    rss = np.where(np.isfinite(rss := solver.rss), rss, np.nan)[:, None]
    with job.backend.active():
        stats = found.normal.counts(selection)
    stats.update(rss=rss, explained=total - rss, converged=solver.converged[:, None] * 1.0)
    stats["rounding"] = RESIDUAL_NOISE**2 * solver.fit.stats["squares"]
    fit = replace(
        solver.fit,
        coef=solver.theta[:, None],
        inverse_cholesky=inverse_cholesky,
        stats=stats,
        null=null,
    )
    fit.details.update(iterations=solver.passes, notes=_notes(fit, solver))
    return fit, found.normal.states[0].rows_read, solver.exact


def _target_squares(equations: GramBatch, backend: Backend) -> tuple[Array, Array]:
    """By key, on the host: about the mean, and about zero."""
    equations = equations.centred(backend)
    xp, packed, packing = backend.xp, equations.gram[:, 0], equations.packing
    weight, sums = xp.maximum(packed[:, 0], 1e-300), packed[:, packing.starts[-1]]
    total = xp.maximum(packed[:, packing.diagonal[-1]] - sums**2 / weight, 0.0)
    if equations.float64_squares is not None and bool(
        (equations.float64_squares[:, -1] > MOST_CANCELLATION * total).any()
    ):
        raise Imprecise
    squares = total + weight * (equations.origin[:, -1] + sums / weight) ** 2
    return backend.to_host(total)[:, None], backend.to_host(squares)[:, None]


def _solve(solver: Marquardt, search: Search, found: FirstPass) -> None:
    is_grouped, theta, damping = found.normal.keys is not None, search.given[None], FIRST_DAMPING
    if np.isnan(theta).any():
        theta = _searched(solver, search, found)
    if not is_grouped and found.sample is not None and not found.is_whole:
        small = search.solver(found.sample)
        small.start(theta)
        small.run(_FEWEST_PASSES)
        if small.converged.all():
            theta, damping = small.theta, 0.0
    solver.start(theta, damping)
    affordable = _MOST_ROWS_IN_ALL_PASSES // found.normal.states[0].rows_read
    solver.run(min(_MOST_PASSES, max(_FEWEST_PASSES, affordable)))
    if not np.isfinite(solver.rss).any():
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
    tables, by = [found.sample], list(solver.fit.selection.by)
    if by:
        groups = found.sample.select(by)
        codes = KeyEncoder(by, groups.schema.types).codes_of(groups, grow=True)
        some = np.unique(np.linspace(0, codes.max(), _GROUPS_SEARCHED).astype(int))
        tables = [found.sample.take(to_arrow(np.flatnonzero(codes == code))) for code in some]
    candidates = [theta for theta in map(search.best, tables) if theta is not None]
    if not candidates:
        raise DataError(
            "No start values were found at which the curve is finite. Give them in start=."
        )
    if not by:
        return candidates[0][None]
    keys, linear = len(solver.counts), linear_terms(search.curve, np.isnan(search.given))
    best, lowest = np.tile(candidates[0], (keys, 1)), np.full(keys, np.inf)
    for theta in candidates:
        solver.start(theta[None])
        rss = solver.project(linear)
        best[rss < lowest], lowest = solver.theta[rss < lowest], np.minimum(rss, lowest)
    return best


def _notes(fit: Estimates, solver: Marquardt) -> list[str]:
    names, has_rows, problems = np.array(fit.form.names), solver.counts > 0, []

    def among(groups: Array) -> str:
        return f" for {int(groups.sum()):,} of the groups" * bool(fit.selection.by)

    theta, converged = fit.coef[:, 0], solver.converged
    if fit.null is not None and (flat := fit.undetermined[:, 1:] & converged[:, None]).any():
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
    lower, upper = solver.bounds
    pinned, pressed = lower == upper, ((theta <= lower) | (theta >= upper))[has_rows].any(axis=0)
    remarks = {
        "Pinned by their bounds, and so not estimated": pinned[1:],
        "At a bound, where standard errors do not hold": (pressed & ~pinned)[1:],
    }
    return problems + [
        f"{text}: {listing(names[m].tolist())}" for text, m in remarks.items() if m.any()
    ]
