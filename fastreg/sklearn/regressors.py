"""The estimators that need only the sums of products."""

from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.metrics import r2_score

from .. import backends
from ..api.options import checked_alpha
from ..columns import Array
from ..errors import DataError, OptionError
from ..fitting.penalised.moments import Shrinkage
from ..fitting.penalised.request import Request
from ..solvers.penalised import Penalty, Problem
from ..solvers.precision import Imprecise
from ..statistics.cross_products import CrossProducts, total_of
from ..statistics.equations import GramBatch
from ..statistics.normal_equations import NormalEquations
from .base import Estimator
from .inputs import Features, Training, require_target
from .minimum_norm import shortest_solution, singular_values
from .passes import equations_of, summarise

_DEFAULT_TOL = 1e-6


def _descend(
    normal: NormalEquations, l1_ratio: float | None, alpha: float, positive: bool
) -> Array:
    method = "ridge" if l1_ratio is None else "elastic_net"
    shrinkage = Shrinkage(Request(method, Penalty(l1_ratio, False, bool(positive)), float(alpha)))
    return shrinkage.fit(normal).coef[0]


class Regressor(Estimator):
    fit_intercept: bool
    _sums: CrossProducts
    _keeps_one_column = False
    """Whether a y of one column gives a `coef_` of two dimensions."""

    def _estimate(self, normal: NormalEquations) -> Array:
        """Coefficients by target and term. Also sets the attributes that describe the solve."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit in one read of X, forgetting any earlier rows."""
        self.__dict__.pop("_sums", None)
        training = self._training(X, y, sample_weight)
        sums, coef = summarise(training, self.fit_intercept, self._threads(), self._estimate)
        return self._store(sums, coef, training)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add these rows to those of the earlier calls, and give the fit to all of them."""
        training = self._training(X, y, sample_weight)
        sums = summarise(training, self.fit_intercept, self._threads())[0]
        if hasattr(self, "_sums"):
            now, before = sums.gram.packing.targets, self._sums.gram.packing.targets
            if now != before:
                raise DataError(f"y has {now} targets, but the earlier rows had {before}.")
            assert sums.design is not None
            sums = total_of([self._sums, sums], sums.design, backends.host())
        try:
            coef = self._estimate(equations_of(sums, backends.host(self._threads())))
        except Imprecise:
            raise DataError(
                "The sums that fit() kept are not precise enough for this model. "
                "Start again, and give every batch to partial_fit()."
            ) from None
        return self._store(sums, coef, training)

    def predict(self, X: Any) -> Array:
        """X coef_' + intercept_, on the GPU if X is."""
        return self._linear(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        return self._score(r2_score, y, self.predict(X), sample_weight)

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        self._check_options()
        require_target(self, y)
        return Training.of(Features.of(self, X, not hasattr(self, "_sums")), y, sample_weight)

    def _store(self, sums: CrossProducts, coef: Array, training: Training) -> Self:
        kind, is_flat = training.features.float_type, training.y.ndim == 1
        slopes, intercept = coef[:, 1:].astype(kind), coef[:, 0].astype(kind)
        is_single = is_flat or (len(coef) == 1 and not self._keeps_one_column)
        self.coef_ = slopes[0] if is_single else slopes
        self.intercept_ = (intercept[0] if is_flat else intercept) if self.fit_intercept else 0.0
        self._sums = sums
        return self

    def _equations(self) -> GramBatch:
        return equations_of(self._sums, backends.host()).equations()


class LinearRegression(Regressor, linear_model.LinearRegression):  # type: ignore[misc]
    """Least squares, with the minimum-norm answer where there are many."""

    _known = frozenset(["fit_intercept", "copy_X", "tol", "n_jobs", "positive"])
    _keeps_one_column = True

    def _check_options(self) -> None:
        super()._check_options()
        if getattr(self, "tol", 0) > _DEFAULT_TOL:
            self._refuse("tol", "It cuts off no singular value but zero. To shrink, use Ridge.")

    def _estimate(self, normal: NormalEquations) -> Array:
        if self.positive:
            self.__dict__.pop("rank_", None)
            return _descend(normal, None, 0.0, True)
        coef, self.rank_ = shortest_solution(normal.equations(), normal.backend)
        return coef

    @property
    def singular_(self) -> Array:
        """The singular values of the centred X. They are worked out when asked for."""
        if not hasattr(self, "rank_"):
            raise AttributeError("Only a fit with positive=False has singular_.")
        values = singular_values(self._equations(), backends.host())
        zeros = min(self._sums.rows_read, self.n_features_in_) - len(values)
        return np.pad(values, (0, zeros)).astype(self.coef_.dtype)


class Ridge(Regressor, linear_model.Ridge):  # type: ignore[misc]
    """Minimises RSS + alpha |b|², with one alpha or one for each target."""

    _known = frozenset(
        "alpha fit_intercept copy_X max_iter tol solver positive random_state".split()  # noqa: SIM905
    )

    def _estimate(self, normal: NormalEquations) -> Array:
        alphas = np.ravel(self.alpha).tolist()
        checked_alpha(alphas[0] if len(alphas) == 1 else alphas)
        targets = len(normal.contrasts.design.formula.targets)
        if len(alphas) not in (1, targets):
            raise OptionError(f"alpha has {len(alphas)} penalties, but y has {targets} targets.")
        fits = {alpha: self._at(alpha, normal) for alpha in set(alphas)}
        self.n_iter_ = np.ones(targets, np.int32)
        self.solver_ = "coordinate descent" if self.positive else "cholesky"
        if len(fits) == 1:
            return fits[alphas[0]]
        return np.stack([fits[alpha][target] for target, alpha in enumerate(alphas)])

    def _at(self, alpha: float, normal: NormalEquations) -> Array:
        if self.positive:
            return _descend(normal, None, alpha, True)
        strength = np.full((1, normal.contrasts.size), float(alpha))
        strength[0, 0] = 0.0
        equations = normal.equations()
        return shortest_solution(equations, normal.backend, strength)[0]


class ElasticNet(Regressor, linear_model.ElasticNet):  # type: ignore[misc]
    """Minimises RSS / 2n + alpha (l1_ratio |b|₁ + (1 - l1_ratio) |b|² / 2)."""

    _known = frozenset(
        "alpha l1_ratio fit_intercept precompute max_iter copy_X tol warm_start positive "  # noqa: SIM905
        "random_state selection".split()
    )

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit in one read of X. The checks cost nothing, so they are made in any case."""
        return super().fit(X, y, sample_weight)

    def _check_options(self) -> None:
        super()._check_options()
        if not isinstance(self.precompute, bool | np.bool_):
            self._refuse("precompute", "It computes the Gram itself, so pass True or False.")

    def _estimate(self, normal: NormalEquations) -> Array:
        coef = _descend(normal, float(self.l1_ratio), self.alpha, self.positive)
        self.n_iter_ = 1 if len(coef) == 1 else [1] * len(coef)
        self._solved = (float(self.alpha), Penalty(self.l1_ratio, False, self.positive), coef)
        return coef

    @property
    def dual_gap_(self) -> Array:
        """A bound on how far the objective is above its minimum, worked out when asked for."""
        alpha, penalty, coef = self._solved
        gaps = _dual_gaps(Problem(self._equations(), penalty), alpha, coef[:, 1:])
        return gaps[0] if len(gaps) == 1 else gaps


def _dual_gaps(problem: Problem, alpha: float, slopes: Array) -> Array:
    """By target. The dual point is the residual, scaled down if it must be to be feasible."""
    penalty, weight = problem.penalty, problem.weight[0]
    l1 = alpha * weight * (penalty.l1_ratio or 0.0)
    l2 = alpha * weight - l1
    pulls = problem.products[0] - slopes @ problem.gram[0]
    along = (pulls * slopes).sum(axis=1)
    reach = np.maximum(pulls, 0) if penalty.positive else abs(pulls)
    cost = l1 * abs(slopes).sum(axis=1) + l2 * (slopes**2).sum(axis=1) / 2
    if l2:
        return (cost - along + (np.maximum(reach - l1, 0) ** 2).sum(axis=1) / (2 * l2)) / weight
    rss = problem.total[0] - (problem.products[0] * slopes).sum(axis=1) - along
    scale = l1 / np.maximum(reach.max(axis=1), l1) if l1 else 1.0
    return (cost - scale * along + (1 - scale) ** 2 * rss / 2) / weight


class Lasso(ElasticNet, linear_model.Lasso):  # type: ignore[misc]
    """Minimises RSS / 2n + alpha |b|₁."""
