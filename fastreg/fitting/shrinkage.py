"""Estimating a penalised model from its moments: at a given alpha, or by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ..backends import Backend
from ..columns import Array, to_arrow
from ..design.numbering import Keys
from ..design.rows import Selection
from ..engine.penalised import Penalty, Problem, Products, scales
from ..engine.solve import Equations, solve
from ..errors import ConvergenceWarning, DataError, warn
from ..machine import check_fits, in_parallel
from ..models.estimates import Estimates
from ..models.forms import Linear
from .linear import Imprecise
from .pooled import Pooled

_PATH_LENGTH = 100
_VALUES_IN_A_BATCH = 1 << 21

Arrays = dict[str, Array]


def penalised(
    equations: Equations, strength: Array, backend: Backend, pull: Array | None = None
) -> Equations:
    """With `strength`, by key and term, added to the diagonal, and `pull` to X'y."""
    xp, packing = backend.xp, equations.packing
    gram, extra = equations.gram.copy(), xp.zeros(equations.gram.shape)
    extra[:, 0, backend.to_device(packing.diagonal[: packing.terms])] = backend.to_device(strength)
    if pull is not None:
        extra[:, 0, packing.starts[-1] : packing.diagonal[-1]] = backend.to_device(pull)
    backend.merge(gram, extra, xp.arange(len(gram)), None)
    return replace(equations, gram=gram)


def ridge_weights(equations: Equations, standardize: bool, backend: Backend) -> Array:
    """By key and term, what alpha is multiplied by: 0 for the constant."""
    packing, packed = equations.packing, equations.gram[:, 0]
    squares, sums = (
        backend.to_host(packed.take(backend.to_device(places[: packing.terms]), axis=1))
        for places in (packing.diagonal, packing.starts)
    )
    weights = scales(squares, sums, np.maximum(sums[:, :1], 1e-300), standardize) ** 2
    weights[:, 0] = 0.0
    return weights


@dataclass(frozen=True)
class Shrinkage:
    method: str
    penalty: Penalty
    alpha: float | Array | None
    """One value; or, to choose by cross-validation, a grid or None."""

    def __call__(self, pooled: Pooled, selection: Selection) -> Estimates:
        keys, counts, seen = pooled.keys, pooled.counts(selection), pooled.seen()
        details = {"l1_ratio": self.penalty.l1_ratio, "standardize": self.penalty.standardize}
        if isinstance(self.alpha, float):
            arrays = self._in_batches(
                lambda rows: self._given(pooled, rows), np.arange(len(pooled.codes) + 1), pooled, 1
            )
        else:
            keys, edges = _groups(pooled.keys, selection.by)
            folds = np.add.reduceat(counts["n"][:, 0] > 0, edges[:-1], dtype=int)
            if keys is None and folds[0] < 2:
                raise DataError(
                    "Cross-validation needs usable rows in two folds or more. Pass alpha=."
                )
            arrays = self._in_batches(
                lambda rows: self._chosen(pooled, rows), edges, pooled, _PATH_LENGTH
            )
            counts = {name: np.add.reduceat(values, edges[:-1]) for name, values in counts.items()}
            seen = [np.logical_or.reduceat(used, edges[:-1]) for used in seen]
            details["folds"] = int(folds.max())
        if not arrays["converged"].all():
            warn("Coordinate descent did not converge. Try a larger alpha.", ConvergenceWarning)
        stats = {
            **counts,
            **{name: arrays[name] for name in ("rss", "explained", "alpha", "converged")},
        }
        paths = {name[5:]: values for name, values in arrays.items() if name.startswith("path ")}
        fitted = (arrays["coef"], arrays["level"], arrays["origin"], None, stats, seen)
        selection = replace(selection, folds=None)
        return Estimates(
            Linear(pooled.coding),
            self.method,
            selection,
            keys,
            *fitted,
            paths=paths,
            details=details,
        )

    def _in_batches(
        self, work: Callable[[Array], Arrays], edges: Array, pooled: Pooled, steps: int
    ) -> Arrays:
        """`edges` bound each model's rows of the pooled keys."""
        terms, targets = pooled.coding.size, len(pooled.coding.design.formula.targets)
        each = terms * (terms + steps * targets) * -(-edges[-1] // (len(edges) - 1))
        kept = (len(edges) - 1) * terms * steps * targets
        check_fits(
            8 * (6 * each + 2 * kept),
            pooled.backend.memory(),
            "The penalised fit",
            "Use fewer terms or groups.",
        )
        size = max(1, _VALUES_IN_A_BATCH // each)

        def run(start: int) -> Arrays:
            with pooled.backend.active():
                return work(edges[start : start + size + 1])

        pooled.backend.finish()
        parts = in_parallel(run, range(0, len(edges) - 1, size), pooled.backend.threads)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _given(self, pooled: Pooled, edges: Array) -> Arrays:
        backend, equations = pooled.backend, pooled.equations(pooled.codes[edges[:-1]])
        if not equations.intercept:
            equations = equations.about(backend.xp.zeros(equations.origin.shape), backend)
        alphas = np.full((len(edges) - 1, equations.packing.targets, 1), self.alpha)
        if self.penalty.l1_ratio is None and not self.penalty.positive:
            return {**self._ridge(equations, backend), "alpha": alphas[..., 0]}
        products = Products.of(equations, backend)
        coef, converged = Problem(products, self.penalty, equations.intercept).path(alphas)
        fitted = _summary(products, coef, backend.to_host(equations.origin), equations.intercept)
        return {**fitted, "alpha": alphas[..., 0], "converged": converged * 1.0}

    def _ridge(self, equations: Equations, backend: Backend) -> Arrays:
        strength = self.alpha * ridge_weights(equations, self.penalty.standardize, backend)
        solution = solve(penalised(equations, strength, backend), backend)
        if not solution.is_precise:
            raise Imprecise
        cost = (solution.coef**2 * strength[:, None, :]).sum(axis=2)
        sums = {"rss": np.maximum(solution.rss - cost, 0), "explained": solution.explained + cost}
        fitted = {"coef": solution.coef, "level": solution.level, "origin": solution.origin}
        return {**fitted, **sums, "converged": np.ones(cost.shape)}

    def _chosen(self, pooled: Pooled, edges: Array) -> Arrays:
        """Each fold is judged by a path fitted to the total less that fold."""
        backend, codes, starts = (
            pooled.backend,
            pooled.codes[edges[0] : edges[-1]],
            edges[:-1] - edges[0],
        )
        equations, owner = (
            pooled.equations(codes),
            np.repeat(np.arange(len(starts)), np.diff(edges)),
        )
        intercept, origins = equations.intercept, backend.to_host(equations.origin)
        # A group's folds all move to the origin of the last of them that has rows.
        origin = (
            origins[np.maximum.reduceat(np.arange(len(codes)) * (origins[:, 0] != 0), starts)]
            * intercept
        )
        folds = Products.of(equations.about(backend.to_device(origin[owner]), backend), backend)
        whole = Products(*(np.add.reduceat(part, starts) for part in folds.parts()))
        rest = Products(*(a[owner] - b for a, b in zip(whole.parts(), folds.parts(), strict=True)))
        problem = Problem(whole, self.penalty, intercept)
        alphas = (
            problem.alphas(_PATH_LENGTH)
            if self.alpha is None
            else np.ones((*whole.yy.shape, 1)) * self.alpha
        )
        coef, converged = problem.path(alphas)
        errors = folds.squared_errors(Problem(rest, self.penalty, intercept).path(alphas[owner])[0])
        mse, mse_se = _across_folds(
            errors / folds.weight[..., None], folds.xx[:, 0, 0] > 0, starts, owner
        )
        best = np.argmin(np.nan_to_num(mse, nan=np.inf), axis=2)[..., None]
        fitted = _summary(
            whole, np.take_along_axis(coef, best[..., None], axis=2), origin, intercept
        )
        path = {"alpha": alphas, "mse": mse, "mse_se": mse_se, "coef": _reported(coef, origin)}
        chosen = {
            "alpha": np.take_along_axis(alphas, best, axis=2)[..., 0],
            "converged": converged * 1.0,
        }
        return {**fitted, **chosen, **{f"path {name}": values for name, values in path.items()}}


def _across_folds(mse: Array, has_rows: Array, starts: Array, owner: Array) -> tuple[Array, Array]:
    """The mean over each group's folds, and its standard error."""
    used = has_rows[:, None, None] * 1.0
    count = np.add.reduceat(used, starts)
    with np.errstate(all="ignore"):
        mean = np.where(count > 1, np.add.reduceat(mse * used, starts) / count, np.nan)
        return mean, np.sqrt(
            np.add.reduceat((mse - mean[owner]) ** 2 * used, starts) / (count * (count - 1))
        )


def _reported(coef: Array, origin: Array) -> Array:
    """Coefficients by key, target, step and term, with the intercept at zero and not the origin."""
    terms, moved = coef.shape[3], coef.copy()
    moved[..., 0] += origin[:, terms:, None] - (coef[..., 1:] * origin[:, None, None, 1:terms]).sum(
        axis=3
    )
    return moved


def _summary(products: Products, coef: Array, origin: Array, intercept: bool) -> Arrays:
    rss = products.squared_errors(coef)[..., 0]
    fitted = {"coef": _reported(coef, origin)[:, :, 0], "level": coef[:, :, 0, 0], "origin": origin}
    return {**fitted, "rss": rss, "explained": products.total(intercept) - rss}


def _groups(keys: pa.Table | None, by: tuple[str, ...]) -> tuple[pa.Table | None, Array]:
    """The groups among sorted keys whose last column is the fold, and the edges between them."""
    assert keys is not None
    if not by:
        return None, np.array([0, keys.num_rows])
    groups = keys.select(list(by))
    codes = Keys(by, groups.schema.types).codes_of(groups, grow=True)
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    return groups.take(to_arrow(starts)), np.append(starts, len(codes))
