"""Estimating a penalised model from its moments: at a given alpha, or by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ... import backends
from ...backends import Backend
from ...columns import Array
from ...design.references import absent_terms
from ...errors import ConvergenceWarning, warn
from ...fitted.estimates import Estimates
from ...machine import check_fits, in_parallel
from ...models.linear import linear_model
from ...solvers.least_squares import solve
from ...solvers.penalised.squares import Problem
from ...solvers.precision import MOST_CANCELLATION
from ...solvers.products import moved, ridge_weights, squared_errors
from ...statistics.equations import GramBatch
from ...statistics.normal_equations import NormalEquations
from ..linear import ordinary
from .request import PATH_LENGTH, Request, across_folds, check_determined, check_folds, groups_of

_VALUES_IN_A_BATCH = 1 << 21

_ARRAYS = ("coef", "level", "origin", "spread", "pull", "weight")

Arrays = dict[str, Array]


class _Models(NamedTuple):
    """One for each group. If there are folds, it has several keys of the equations."""

    keys: pa.Table | None
    edges: Array
    """They bound each model's keys."""
    counts: Arrays
    seen: list[Array]
    folds: Array | None
    """How many have rows."""

    @classmethod
    def of(cls, normal: NormalEquations, has_folds: bool) -> "_Models":
        counts, seen = normal.counts_on_host(), normal.seen()
        if not has_folds:
            return cls(normal.keys, np.arange(len(normal.codes) + 1), counts, seen, None)
        keys, edges = groups_of(normal.keys, normal.settled.selection.by)
        folds = np.add.reduceat(counts["n"][:, 0] > 0, edges[:-1], dtype=int)
        check_folds(folds, keys is not None)
        counts = {name: np.add.reduceat(values, edges[:-1]) for name, values in counts.items()}
        seen = [np.logical_or.reduceat(used, edges[:-1]) for used in seen]
        return cls(keys, edges, counts, seen, folds)


@dataclass(frozen=True)
class Shrinkage:
    request: Request

    def __call__(self, normal: NormalEquations) -> list[Estimates]:
        return [self.fit(normal)]

    def fit(self, normal: NormalEquations) -> Estimates:
        request, model = self.request, linear_model(normal.contrasts)
        selection, details = normal.settled.selection, request.details
        shrunk = request.penalised_terms(model)
        if not (request.is_penalised or request.reports_all):
            fit = ordinary(normal)  # With no penalty to settle redundant terms.
            fit.stats["alpha"] = np.zeros(fit.shape)
            return replace(fit, method=request.method, details=details)
        keys, edges, counts, seen, folds = _Models.of(normal, has_folds=not request.is_given)
        work = partial(self._solved, normal, edges, absent_terms(normal.contrasts, seen), shrunk)
        arrays = _in_batches(work, edges, normal, 1 if request.is_given else PATH_LENGTH)
        is_void = check_determined(
            arrays["lost"], lambda j: normal.contrasts.names_at([j])[0], bool(selection.by)
        )
        if folds is not None:
            is_void, details["folds"] = is_void | (folds < 2), int(folds.max())
        if is_void.any():
            for name in ("alpha", "rss", "explained"):
                arrays[name][is_void] = np.nan
        if not arrays["converged"].all():
            warn("Coordinate descent did not converge. Try a larger alpha.", ConvergenceWarning)
        stats = counts | {name: arrays[name] for name in ("rss", "explained", "alpha", "converged")}
        paths = {name[5:]: values for name, values in arrays.items() if name.startswith("path ")}
        fitted = {n: arrays[n] for n in _ARRAYS if n in arrays}
        described = (model, request.method, replace(selection, folds=None), keys)
        fit = Estimates(*described, fitted, stats, seen, paths=paths, details=details)
        if paths:
            np.copyto(paths["coef"], np.nan, where=(~fit.kept | fit.undetermined)[:, None, None])
        return fit

    def _solved(
        self, normal: NormalEquations, edges: Array, absent: Array, shrunk: Array, models: slice
    ) -> Arrays:
        backend, bounds = normal.backend, edges[models.start : models.stop + 1]
        equations, sizes = normal.equations(normal.codes[bounds[0] : bounds[-1]]), np.diff(bounds)
        if absent is not None:
            equations = equations.without(absent[models].repeat(sizes, axis=0), backend)
        if self.request.is_given:
            found = self._given(equations, shrunk, backend)
        else:
            found = self._chosen(equations.on_host(backend), shrunk, sizes)
        if absent is not None:
            found["lost"] &= ~absent[models]
        return found

    def _given(self, equations: GramBatch, shrunk: Array, backend: Backend) -> Arrays:
        penalty, shape = self.request.penalty, (len(equations.gram), equations.packing.targets, 1)
        alphas = np.full(shape, self.request.alpha)
        if penalty.l1_ratio is None and not (penalty.positive or self.request.unpenalised):
            lost = np.zeros((len(alphas), len(shrunk)), bool)
            return {**self._ridge(equations, backend), "alpha": alphas[..., 0], "lost": lost}
        equations = equations.on_host(backend)
        problem = Problem(equations, penalty, shrunk)
        coef, converged = problem.path(alphas)
        fitted = _summary(problem, coef, equations, self.request)
        return {**fitted, "alpha": alphas[..., 0], "converged": converged * 1.0}

    def _ridge(self, equations: GramBatch, backend: Backend) -> Arrays:
        request = self.request
        strength = request.alpha * ridge_weights(equations, request.penalty.standardize, backend)
        equations = equations if equations.intercept else equations.about_zero(backend)
        solution = solve(equations, backend, ridge=strength)
        cost = (solution.coef**2 * strength[:, None, :]).sum(axis=2)
        rss = solution.rss - cost
        if (cost > MOST_CANCELLATION * rss).any():
            coef = np.concatenate([solution.level[..., None], solution.coef[..., 1:]], axis=2)
            rss = squared_errors(equations.on_host(backend), coef[:, :, None])[..., 0]
        sums = {"rss": rss, "explained": solution.explained + cost}
        fitted = {"coef": solution.coef, "level": solution.level, "origin": solution.origin}
        return {**fitted, **sums, "converged": np.ones(cost.shape)}

    def _chosen(self, folds: GramBatch, shrunk: Array, sizes: Array) -> Arrays:
        """Each fold is judged by a path fitted to the other folds of its model."""
        host, starts = backends.host(), np.cumsum(sizes) - sizes
        owner = np.arange(len(sizes)).repeat(sizes)
        others = _earlier(folds, starts, sizes, 1).plus(
            _earlier(folds, starts + sizes - 1, sizes, -1), host
        )
        whole = folds[starts].plus(others[starts], host)
        request = self.request
        problem, training = (Problem(sums, request.penalty, shrunk) for sums in (whole, others))
        alphas = (
            problem.alphas(request.steps or PATH_LENGTH, request.span)
            if request.alpha is None
            else np.ones((*problem.total.shape, 1)) * request.alpha
        )
        coef, converged = problem.path(alphas)
        held, weight = folds.centred(host), folds.gram[:, 0, 0]
        trained = moved(training.path(alphas[owner])[0], training.equations.origin, held.origin)
        errors = squared_errors(held, trained) / np.maximum(weight, 1e-300)[:, None, None]
        mse, mse_se = across_folds(errors, weight > 0, starts)
        best = request.chosen(mse, mse_se)[..., None]
        chosen = np.take_along_axis(coef, best[..., None], axis=2)
        fitted = _summary(problem, chosen, whole, request)
        reported = moved(coef, problem.equations.origin, 0.0)
        fitted["coef"] = np.take_along_axis(reported, best[..., None], axis=2)[:, :, 0]
        path = {"alpha": alphas, "mse": mse, "mse_se": mse_se, "coef": reported}
        if request.reports_all:
            path["errors"] = np.moveaxis(
                np.where(weight[:, None, None] > 0, errors, np.nan), 0, -1
            )[None]
        path["nonzero"], fitted["spread"] = (coef[..., 1:] != 0).sum(axis=3) * 1.0, problem.spread
        fitted.update(alpha=np.take_along_axis(alphas, best, 2)[..., 0], converged=converged * 1.0)
        return {**fitted, **{f"path {name}": values for name, values in path.items()}}


def _in_batches(
    work: Callable[[slice], Arrays], edges: Array, normal: NormalEquations, steps: int
) -> Arrays:
    terms, targets = normal.contrasts.size, len(normal.contrasts.design.formula.targets)
    each = terms * (terms + steps * targets) * -(-edges[-1] // (len(edges) - 1))
    kept = (len(edges) - 1) * terms * steps * targets
    advice = "Use fewer terms or groups."
    check_fits(8 * (10 * each + 2 * kept), normal.backend.memory(), "The penalised fit", advice)
    size = max(1, _VALUES_IN_A_BATCH // each)

    def run(start: int) -> Arrays:
        with normal.backend.active():
            return work(slice(start, start + size))

    if len(edges) - 1 <= size:
        return work(slice(0, size))
    normal.backend.finish()
    parts = in_parallel(run, range(0, len(edges) - 1, size), normal.backend.threads)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _earlier(folds: GramBatch, firsts: Array, sizes: Array, stride: int) -> GramBatch:
    """For each fold, the total of those before it in its model, counting from `firsts`.

    The total less the fold would be quicker, but a wild row would leave its rounding behind.
    """
    float64_squares = (
        None if folds.float64_squares is None else np.zeros(folds.float64_squares.shape)
    )
    gram, origin = np.zeros(folds.gram.shape), np.zeros(folds.origin.shape)
    totals = replace(folds, gram=gram, origin=origin, float64_squares=float64_squares)
    for place in range(1, sizes.max()):
        rows = firsts[sizes > place] + stride * place
        total = totals[rows - stride].plus(folds[rows - stride], backends.host())
        gram[rows], origin[rows] = total.gram, total.origin
        if float64_squares is not None:
            float64_squares[rows] = total.float64_squares
    return totals


def _summary(problem: Problem, coef: Array, equations: GramBatch, request: Request) -> Arrays:
    """Of a path of one step. Predictions need it about the sums' origin, and not their means."""
    rss = squared_errors(problem.equations, coef, problem.sums)[..., 0]
    centre = problem.equations.origin
    origin = equations.origin if equations.intercept else centre
    extra = (
        {"pull": problem.pulls(coef[:, :, 0]), "weight": problem.weight[:, 0]}
        if request.reports_all
        else {}
    )
    return extra | {
        "coef": moved(coef, centre, 0.0)[:, :, 0],
        "level": (coef if centre is origin else moved(coef, centre, origin))[:, :, 0, 0],
        "origin": origin,
        "rss": rss,
        "lost": problem.lost,
        "explained": problem.total - rss,
    }
