"""Estimating a penalised model from its moments: at a given alpha, or by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from .. import backends
from ..backends import Backend
from ..columns import Array, to_arrow
from ..design.encoders import KeyEncoder
from ..design.references import absent_terms
from ..errors import ConvergenceWarning, DataError, warn
from ..fitted.estimates import Estimates
from ..machine import check_fits, in_parallel
from ..models.linear import linear_model
from ..solvers.least_squares import solve
from ..solvers.penalised import Penalty, Problem
from ..solvers.precision import MOST_CANCELLATION
from ..solvers.products import moved, ridge_weights, squared_errors
from ..statistics.equations import GramBatch
from ..statistics.normal_equations import NormalEquations
from .linear import ordinary

_PATH_LENGTH = 100
_VALUES_IN_A_BATCH = 1 << 21

Arrays = dict[str, Array]


@dataclass(frozen=True)
class Shrinkage:
    method: str
    penalty: Penalty
    alpha: float | Array | None
    """One value; or, to choose by cross-validation, a grid or None."""

    def __call__(self, normal: NormalEquations) -> list[Estimates]:
        return [self.fit(normal)]

    def fit(self, normal: NormalEquations) -> Estimates:
        selection, backend = normal.settled.selection, normal.backend
        details = {"l1_ratio": self.penalty.l1_ratio, "standardize": self.penalty.standardize}
        is_given = isinstance(self.alpha, float)
        if is_given and not self.alpha and not self.penalty.positive:
            fit = ordinary(normal)  # With no penalty to settle redundant terms.
            fit.stats["alpha"] = np.zeros(fit.shape)
            return replace(fit, method=self.method, details=details)
        keys, seen = normal.keys, normal.seen()
        counts = {name: backend.to_host(values) for name, values in normal.counts().items()}
        edges = np.arange(len(normal.codes) + 1)
        if not is_given:
            keys, edges = _groups(normal.keys, selection.by)
            folds = np.add.reduceat(counts["n"][:, 0] > 0, edges[:-1], dtype=int)
            if keys is None and folds[0] < 2:
                raise DataError(
                    "Cross-validation needs usable rows in two folds or more. Pass alpha=."
                )
            counts = {name: np.add.reduceat(values, edges[:-1]) for name, values in counts.items()}
            seen = [np.logical_or.reduceat(used, edges[:-1]) for used in seen]
            details["folds"] = int(folds.max())
        absent = absent_terms(normal.contrasts, seen)

        def work(models: slice) -> Arrays:
            bounds = edges[models.start : models.stop + 1]
            equations, sizes = (
                normal.equations(normal.codes[bounds[0] : bounds[-1]]),
                np.diff(bounds),
            )
            if absent is not None:
                equations = equations.without(absent[models].repeat(sizes, axis=0), normal.backend)
            if is_given:
                return self._given(equations, normal.backend)
            return self._chosen(equations.on_host(normal.backend), sizes)

        arrays = _in_batches(work, edges, normal, 1 if is_given else _PATH_LENGTH)
        if not is_given:
            for name in ("alpha", "rss", "explained"):
                arrays[name][folds < 2] = np.nan
        if not arrays["converged"].all():
            warn("Coordinate descent did not converge. Try a larger alpha.", ConvergenceWarning)
        stats = {
            **counts,
            **{name: arrays[name] for name in ("rss", "explained", "alpha", "converged")},
        }
        paths = {name[5:]: values for name, values in arrays.items() if name.startswith("path ")}
        fitted = {name: arrays[name] for name in ("coef", "level", "origin")}
        described = (
            linear_model(normal.contrasts),
            self.method,
            replace(selection, folds=None),
            keys,
        )
        fit = Estimates(*described, fitted, stats, seen, paths=paths, details=details)
        if paths:
            np.copyto(paths["coef"], np.nan, where=(~fit.kept | fit.undetermined)[:, None, None])
        return fit

    def _given(self, equations: GramBatch, backend: Backend) -> Arrays:
        alphas = np.full((len(equations.gram), equations.packing.targets, 1), self.alpha)
        if self.penalty.l1_ratio is None and not self.penalty.positive:
            return {**self._ridge(equations, backend), "alpha": alphas[..., 0]}
        equations = equations.on_host(backend)
        problem = Problem(equations, self.penalty)
        coef, converged = problem.path(alphas)
        fitted = _summary(problem, coef, equations)
        return {**fitted, "alpha": alphas[..., 0], "converged": converged * 1.0}

    def _ridge(self, equations: GramBatch, backend: Backend) -> Arrays:
        strength = self.alpha * ridge_weights(equations, self.penalty.standardize, backend)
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

    def _chosen(self, folds: GramBatch, sizes: Array) -> Arrays:
        """Each fold is judged by a path fitted to the other folds of its model."""
        host, starts = backends.host(), np.cumsum(sizes) - sizes
        owner = np.arange(len(sizes)).repeat(sizes)
        others = _earlier(folds, starts, sizes, 1).plus(
            _earlier(folds, starts + sizes - 1, sizes, -1), host
        )
        whole = folds[starts].plus(others[starts], host)
        problem, training = Problem(whole, self.penalty), Problem(others, self.penalty)
        alphas = (
            problem.alphas(_PATH_LENGTH)
            if self.alpha is None
            else np.ones((*problem.total.shape, 1)) * self.alpha
        )
        coef, converged = problem.path(alphas)
        held, weight = folds.centred(host), folds.gram[:, 0, 0]
        trained = moved(training.path(alphas[owner])[0], training.equations.origin, held.origin)
        errors = squared_errors(held, trained) / np.maximum(weight, 1e-300)[:, None, None]
        mse, mse_se = _across_folds(errors, weight > 0, starts, owner)
        best = np.argmin(np.nan_to_num(mse, nan=np.inf), axis=2)[..., None]
        chosen = np.take_along_axis(coef, best[..., None], axis=2)
        fitted = _summary(problem, chosen, whole)
        reported = moved(coef, problem.equations.origin, 0.0)
        fitted["coef"] = np.take_along_axis(reported, best[..., None], axis=2)[:, :, 0]
        path = {"alpha": alphas, "mse": mse, "mse_se": mse_se, "coef": reported}
        fitted.update(alpha=np.take_along_axis(alphas, best, 2)[..., 0], converged=converged * 1.0)
        return {**fitted, **{f"path {name}": values for name, values in path.items()}}


def _in_batches(
    work: Callable[[slice], Arrays], edges: Array, normal: NormalEquations, steps: int
) -> Arrays:
    """`edges` bound each model's rows of the pooled keys."""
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


def _across_folds(mse: Array, has_rows: Array, starts: Array, owner: Array) -> tuple[Array, Array]:
    """The mean over each group's folds, and its standard error."""
    used = has_rows[:, None, None] * 1.0
    count = np.add.reduceat(used, starts)
    with np.errstate(all="ignore"):
        mean = np.where(count > 1, np.add.reduceat(mse * used, starts) / count, np.nan)
        # Relative to the mean, since the square of a square may be out of range.
        scatter = np.add.reduceat(np.nan_to_num(mse / mean[owner] - 1) ** 2 * used, starts)
        return mean, mean * np.sqrt(scatter / (count * (count - 1)))


def _summary(problem: Problem, coef: Array, equations: GramBatch) -> Arrays:
    """Of a path of one step. Predictions need it about the sums' origin, and not their means."""
    rss, centre = (
        squared_errors(problem.equations, coef, problem.sums)[..., 0],
        problem.equations.origin,
    )
    origin = equations.origin if equations.intercept else centre
    return {
        "coef": moved(coef, centre, 0.0)[:, :, 0],
        "level": (coef if centre is origin else moved(coef, centre, origin))[:, :, 0, 0],
        "origin": origin,
        "rss": rss,
        "explained": problem.total - rss,
    }


def _groups(keys: pa.Table | None, by: tuple[str, ...]) -> tuple[pa.Table | None, Array]:
    """The groups among sorted keys whose last column is the fold, and the edges between them."""
    assert keys is not None
    if not by:
        return None, np.array([0, keys.num_rows])
    groups = keys.select(list(by))
    codes = KeyEncoder(by, groups.schema.types).codes_of(groups, grow=True)
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    return groups.take(to_arrow(starts)), np.append(starts, len(codes))
