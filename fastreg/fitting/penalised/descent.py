"""From the passes of a penalised model to its coefficients: scales, the null fit, and the path."""

from typing import NamedTuple

import numpy as np

from ...columns import Array
from ...errors import DataError, LimitError
from ...machine import check_fits
from ...solvers.penalised.objective import Terms
from ...solvers.penalised.partialling import redundant
from ...solvers.penalised.paths import FINAL, AllAtOnce, Optimum, PathSolver
from ...solvers.penalised.proximal_newton import ProximalNewton
from .passes import Passes
from .request import PATH_LENGTH, Request, across_folds

# With more terms than the first, each problem's own Hessian would cost more than it saves.
_MOST_TOGETHER, _MOST_IN_FIRST_BLOCK, _MOST_IN_A_BLOCK = 128, 300, 2000
_WIDE_PATH_LENGTH, _STEPS_PAST_THE_BEST, _MOST_PATH_VALUES = 40, 5, 1 << 22
_GUARD = 1e-4  # Of a row's curvature.
_CONSTANT, _NO_FOLD = np.arange(1), np.array([-1])


class Folds(NamedTuple):
    """By group and fold."""

    weight: Array
    least_loss: Array


class Setting(NamedTuple):
    """Terms are in the solver's order."""

    intercept: bool
    is_grouped: bool
    is_penalised: Array
    counts: Array
    is_wanted: Array
    """By group, whether it has rows enough."""
    absent: Array
    """By group, the terms that it has no rows for."""
    stored_error: Array
    levels: Array
    """By group and class, an intercept that is about right."""
    has_units: bool
    """Whether eta is measured in the target's units, or in their inverse."""
    has_edge: bool
    is_quadratic: bool
    folds: Folds | None
    rows: int
    memory: int

    @property
    def sets(self) -> int:
        return 1 if self.folds is None else 1 + int(self.folds.weight.shape[1])


class Descent:
    def __init__(self, passes: Passes, request: Request, setting: Setting) -> None:
        self._passes, self._request, self._setting = passes, request, setting
        (groups, count), classes = passes.shift.shape, setting.levels.shape[1]
        self.is_all_at_once = classes == 1 and (setting.is_grouped or count <= _MOST_TOGETHER)
        self.is_penalised = setting.is_penalised
        self._check_room(groups, count, classes)
        self._start = np.zeros((groups, 1, classes, count))
        self._start[:, 0, :, 0] = setting.levels * setting.intercept
        self._terms = self._measured()
        self.unbounded, self.lost = np.zeros((2, groups, count), bool)
        """The unpenalised terms that separation sends to infinity, and those that are redundant."""
        self.lacks_folds = np.zeros(groups, bool)
        """Whether no alpha has a finite held-out error, as when a training set is separated."""
        if classes == 1:
            self.null_loss = self._fit_alone(_CONSTANT, self._curvature[:, None, None, None].copy())
        if len(free := np.flatnonzero(~setting.is_penalised)) > 1:
            self._fit_alone(free, self._judged(free))

    def _check_room(self, groups: int, count: int, classes: int) -> None:
        sets, alpha = self._setting.sets, self._request.alpha
        size = classes * count * (32 * sets + 20 * (sets > 1))
        if self.is_all_at_once:
            steps = PATH_LENGTH if alpha is None else np.size(alpha)
            size = groups * sets * steps * count * (6 * count + 16)
        advice = "Use fewer terms, groups, folds or alphas."
        if self._setting.is_grouped and count > _MOST_TOGETHER:
            advice = (
                "Groups take memory by the square of the terms. Fit each by itself, with where=."
            )
        check_fits(8 * size, self._setting.memory, "The penalised fit", advice)
        if (free := count - 1 - int(self._setting.is_penalised.sum())) > _MOST_IN_A_BLOCK:
            raise LimitError(f"{free:,} terms are unpenalised. The limit is {_MOST_IN_A_BLOCK:,}.")

    def _measured(self) -> Terms:
        """It also centres the passes."""
        passes, setting = self._passes, self._setting
        totals, squares, entries = passes.term_sums(setting.sets)
        weight, origin = np.maximum(totals[..., :1], 1e-300), passes.whole_origin
        means = totals / weight
        scatter, sizes = np.maximum(squares - totals * means, 0), abs(origin[:, None] + means)
        spread = np.sqrt(scatter / weight)
        varies = (scatter > 1e-13 * squares) & (spread > setting.stored_error * sizes)
        spread = np.where(varies, spread, sizes + (sizes == 0))
        usable = (varies if setting.intercept else squares > 0) & ~setting.absent[:, None]
        usable[..., 0], self.spread = setting.intercept, spread[:, 0]
        if setting.intercept:
            passes.shift[:, 1:], squares = means[:, 0, 1:], scatter
        self._squares, self._entries = squares[:, 0] / weight[:, 0], entries[:, 0]
        reach = np.sqrt(squares[:, 0] / np.maximum(entries[:, 0], 1e-300))
        reach[:, 0], unit = 1.0, self._unit()
        scale = (spread if self._request.penalty.standardize else spread**0) * setting.is_penalised
        sized = (np.where(reach > 0, reach, 1.0) / unit[:, None], self._curvature * unit**2)
        return Terms(
            totals[..., 0] * setting.is_wanted[:, None],
            scale,
            usable,
            *sized,
            setting.is_penalised,
            np.zeros(totals.shape[:2]),
            setting.has_edge,
        )

    def _unit(self) -> Array:
        """By group, a move in eta that matters. It also finds the curvature at the start."""
        _, pearson, self._curvature = self._passes.only(_CONSTANT).summary(self._start[:, 0, :, :1])
        if not self._setting.has_units:
            return np.ones(len(pearson))
        unit = np.maximum(
            np.sqrt(pearson / self._curvature), 1e-6 * abs(self._setting.levels[:, 0])
        )
        return np.where(unit > 0, unit, 1.0)

    def _judged(self, free: Array) -> Array:
        """The Hessians of the unpenalised terms, which tell those that are lost."""
        active = self._terms.weight[:, :1] > 0
        found = self._passes.only(free).evaluate(self._start[..., free], _NO_FOLD, active, active)
        assert found.hessians is not None
        hessians = np.zeros((len(active), 1, len(free), len(free)))
        hessians[active] = found.hessians[:, 0]
        is_wanted = active & ~self._setting.absent[:, free] & (free > 0)
        self.lost[:, free] = is_wanted & redundant(hessians[:, 0], self._terms.usable[:, 0, free])
        self._terms.usable[...] &= ~self.lost[:, None]
        return hessians

    def _fit_alone(self, free: Array, hessians: Array) -> Array:
        """For each training set. If this fit is finite, so is that at every alpha above 0.

        Returns the loss for all the rows.
        """
        passes = self._passes.only(free)
        terms = self._terms.only(free)
        sets = np.arange(self._setting.sets)
        shares = terms.weight / np.maximum(terms.weight[:, :1], 1e-300)
        found = ProximalNewton(passes, terms, self._request.penalty, np.zeros(shares.shape), sets)
        found.run(self._start[:, :, 0, free], hessians * shares[..., None, None], FINAL)
        if not (self._setting.is_grouped or np.isfinite(found.loss[:, 0]).all()):
            raise DataError(
                "With no slopes, the link and offset give some rows an impossible mean."
            )
        self._start[:, :, 0, free], is_separated = found.coef[:, :1], found.separated[:, :1]
        if is_separated.any():
            drift = passes.about_zero(passes.about_origin(found.step))[:, 0]
            moves = abs(drift) * self._terms.reach[:, : drift.shape[1]]
            self.unbounded[:, : drift.shape[1]] |= is_separated & (moves > 1e-3)
        is_saturated = found.separated & (
            found.hessians[..., 0, 0] < 1e-8 * self._curvature[:, None]
        )
        self.unbounded[is_saturated[:, 0]] |= self._setting.is_penalised
        if len(sets) > 1:
            self.lacks_folds |= is_saturated.any(axis=1)
            # The rows of such a level then cost their fold about the same at every alpha.
            slight = _GUARD * self._terms.mass / self._setting.counts
            self._terms.guard[:, 1:] = np.where(found.separated[:, 1:], slight[:, None], 0.0)
        return found.loss[:, 0]

    def solve(self) -> tuple[Array, Optimum, dict[str, Array]]:
        """By group: alpha, the fit there, and the path if alpha was chosen."""
        request, groups = self._request, len(self._start)
        if request.is_given:
            alphas = np.full(groups, request.alpha)
            return alphas, self._solver().at(alphas), {}
        alphas = self._grid() if request.alpha is None else np.tile(request.alpha, (groups, 1))
        path, solution = self._solver().along(alphas, self._choose)
        errors, se = self._errors(path.held_losses)
        self.lacks_folds |= np.isinf(errors).all(axis=1)
        alphas, best = alphas[:, : errors.shape[1]], request.chosen(errors, se)
        found = {"alpha": alphas, "mse": errors, "mse_se": se, "nonzero": path.nonzero * 1.0}
        if request.reports_all:
            found["errors"] = self._by_fold(path.held_losses).swapaxes(1, 2)
        if path.coef is not None:
            found["coef"] = self._passes.about_origin(path.coef)
        return alphas[np.arange(groups), best], solution, found

    def _solver(self) -> PathSolver:
        given = (self._passes, self._terms, self._request.penalty)
        (classes, count) = self._start.shape[2:]
        if self.is_all_at_once:
            return AllAtOnce(*given, self._start[:, :, 0])
        from ...solvers.penalised.wide_paths import InTurn  # It loads numba and SciPy.

        dense = self._passes.origin.shape[1]
        blocks = [np.arange(count if count <= _MOST_IN_FIRST_BLOCK else dense)]
        # With more terms than rows, most redundancies would straddle a block's edge.
        if len(blocks[0]) < count and self._terms.usable[0, 0].sum() < self._setting.rows:
            # A lasso factors its block at most passes, so that should cost no more than one.
            values = self._setting.rows * self._entries[0].sum() / self._entries[0, 0]
            cubes = values * (1500 if self._request.penalty.is_smooth else 150)
            most = max(min(int(cubes ** (1 / 3)), _MOST_IN_A_BLOCK // classes) - dense, 0)
            commonest = np.argsort(-self._entries[0, dense:], kind="stable")[:most]
            blocks.append(np.concatenate([blocks[0], dense + np.sort(commonest)]))
        keeps_coef = count * _WIDE_PATH_LENGTH <= _MOST_PATH_VALUES
        return InTurn(*given, self._start[:, 0], blocks, self._setting.is_quadratic, keeps_coef)

    def _grid(self) -> Array:
        """By group: falling, from a penalty that leaves little or nothing."""
        terms, penalty = self._terms, self._request.penalty
        used, weight = terms.usable[:, 0] & terms.is_penalised, terms.weight[:, :1]
        scale = np.where(used, terms.scale[:, 0], np.inf)
        if penalty.l1_ratio:
            pull = self._passes.evaluate(self._start, _NO_FOLD, weight > 0).pull[:, 0, 0]
            pull = (pull if penalty.positive else abs(pull)) / scale
            # A little more, so that rounding lets no term in at the first step.
            first = pull.max(axis=1, keepdims=True) * (1 + 1e-12) / (weight * penalty.l1_ratio)
            span = np.full(first.shape, self._request.span)
        else:
            sizes = self._squares / scale**2 * self._curvature[:, None]
            first = 1e2 * sizes.max(axis=1, keepdims=True)
            least = np.where(used, sizes, np.inf).min(axis=1, keepdims=True)
            span = np.clip(np.nan_to_num(1e-2 * least / first), 1e-12, 1e-8)
            first = first if penalty.l1_ratio is None else first / weight
        length = self._request.steps or (PATH_LENGTH if self.is_all_at_once else _WIDE_PATH_LENGTH)
        steps = np.linspace(0, 1, length)
        return np.where(first > 0, first, 1.0) * span**steps

    def _by_fold(self, losses: Array) -> Array:
        """By group, fold and alpha: the held-out deviance for a unit of weight."""
        assert self._setting.folds is not None
        weight, least = (values[..., None] for values in self._setting.folds)
        errors = 2 * (losses.swapaxes(1, 2) - least) / weight
        return np.where(np.isnan(errors), np.inf, np.maximum(errors, 0))

    def _errors(self, losses: Array) -> tuple[Array, Array]:
        """By group and alpha: the mean held-out deviance, and its standard error."""
        assert self._setting.folds is not None
        weight, errors = self._setting.folds.weight, self._by_fold(losses)
        starts = weight.shape[1] * np.arange(len(weight))
        return across_folds(errors.reshape(weight.size, -1), weight.ravel() > 0, starts)

    def _choose(self, losses: Array) -> tuple[Array, bool]:
        errors, se = self._errors(losses)
        last = errors[0, -1 - _STEPS_PAST_THE_BEST :]
        has_turned = len(last) > _STEPS_PAST_THE_BEST and bool((np.diff(last) > 0).all())
        may_stop = self._request.alpha is None and not self._request.reports_all
        is_lost = len(last) > _STEPS_PAST_THE_BEST and not np.isfinite(last).any()
        is_done = may_stop and (is_lost or (has_turned and bool(last[-1] > 1.001 * last[0])))
        return self._request.chosen(errors, se), not is_done
