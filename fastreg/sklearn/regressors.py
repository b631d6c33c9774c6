"""The estimators that need only the sums of products."""

from collections.abc import Callable
from math import prod
from typing import Any, Self

import numpy as np
from sklearn import linear_model

from .. import backends
from ..api.options import checked_alpha
from ..columns import Array
from ..errors import DataError, OptionError
from ..fitted.estimates import Estimates
from ..fitting.penalised.moments import Shrinkage
from ..fitting.penalised.request import Request
from ..solvers.penalised.penalty import Penalty
from ..solvers.precision import Imprecise
from ..statistics.cross_products import CrossProducts, total_of
from ..statistics.normal_equations import NormalEquations
from .base import LeastSquares
from .inputs import Training
from .minimum_norm import shortest_solution, singular_values
from .passes import equations_of, summarise
from .penalised import Minimum, by_gradients, request_for

_DEFAULT_TOL, _FEW_FEATURES = 1e-6, 32
_START_AGAIN = "Start again, and give every batch to partial_fit()."


def _descend(
    normal: NormalEquations, l1_ratio: float | None, alpha: float, positive: bool
) -> Estimates:
    return Shrinkage(request_for(l1_ratio, float(alpha), positive)).fit(normal)


def _coefficients(parts: list[Estimates]) -> Array:
    return np.concatenate([part.coef[0] for part in parts])


class Regressor(LeastSquares):
    fit_intercept: bool
    n_features_in_: int
    _sums: CrossProducts
    _keeps_one_column = False
    """Whether a y of one column gives a `coef_` of two dimensions."""

    def _estimate(self, normal: NormalEquations) -> Array:
        """Coefficients by target and term. Also sets the attributes that describe the solve."""
        raise NotImplementedError

    def _estimate_wide(self, training: Training) -> Array:
        """As `_estimate`, from gradients."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit in one read of X, unless it is sparse and wide. Earlier rows are forgotten."""
        for name in ("_sums", "_lacks_sums", "_is_streamed", "rank_"):
            self.__dict__.pop(name, None)
        training = self._training(X, y, sample_weight)
        if training.features.is_wide:
            self._store(self._estimate_wide(training), training)
            self._lacks_sums = True
            return self
        self._sums, coef = summarise(training, self.fit_intercept, self._threads(), self._estimate)
        return self._store(coef, training)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add these rows to those of the earlier calls, and give the fit to all of them."""
        if hasattr(self, "_lacks_sums"):
            raise DataError(f"This model has kept no sums to add to. {_START_AGAIN}")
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
            problem = "The sums that fit() kept are not precise enough for this model."
            raise DataError(f"{problem} {_START_AGAIN}") from None
        self._sums, self._is_streamed = sums, True
        return self._store(coef, training)

    def __getstate__(self) -> dict[str, Any]:
        """The sums grow with the square of the features, so only `partial_fit` earns them room."""
        state: dict[str, Any] = dict(super().__getstate__())  # type: ignore[call-overload]
        if "_sums" in state and "_is_streamed" not in state and self.n_features_in_ > _FEW_FEATURES:
            del state["_sums"]
            state["_lacks_sums"] = True
        return state

    def _by_gradients(self, training: Training, request: Request) -> list[Estimates]:
        return by_gradients(training, self.fit_intercept, request, self._threads())

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        return Training.of(self._features(X, y, reset=not hasattr(self, "_sums")), y, sample_weight)

    def _store(self, coef: Array, training: Training) -> Self:
        kind, is_flat = training.features.float_type, training.y.ndim == 1
        slopes, intercept = coef[:, 1:].astype(kind), coef[:, 0].astype(kind)
        is_single = is_flat or (len(coef) == 1 and not self._keeps_one_column)
        self.coef_ = slopes[0] if is_single else slopes
        self.intercept_ = (intercept[0] if is_flat else intercept) if self.fit_intercept else 0.0
        return self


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
            return _descend(normal, None, 0.0, True).coef[0]
        coef, self.rank_ = shortest_solution(normal.equations(), normal.backend)
        return coef

    def _estimate_wide(self, training: Training) -> Array:
        return _coefficients(self._by_gradients(training, request_for(None, 0.0, self.positive)))

    @property
    def singular_(self) -> Array:
        """The singular values of the centred X. They are worked out when asked for."""
        if not (hasattr(self, "rank_") and hasattr(self, "_sums")):
            raise AttributeError("singular_ needs positive=False, and the sums of a dense fit.")
        backend = backends.host()
        values = singular_values(equations_of(self._sums, backend).equations(), backend)
        zeros = min(self._sums.rows_read, self.n_features_in_) - len(values)
        return np.pad(values, (0, zeros)).astype(self.coef_.dtype)


class Ridge(Regressor, linear_model.Ridge):  # type: ignore[misc]
    """Minimises RSS + alpha |b|², with one alpha or one for each target."""

    _known = frozenset(
        "alpha fit_intercept copy_X max_iter tol solver positive random_state".split()  # noqa: SIM905
    )

    def _estimate(self, normal: NormalEquations) -> Array:
        self.solver_ = "coordinate descent" if self.positive else "cholesky"
        targets = len(normal.contrasts.design.formula.targets)
        return self._at_each(targets, lambda alpha: self._at(alpha, normal))

    def _estimate_wide(self, training: Training) -> Array:
        def at(alpha: float) -> Array:
            return _coefficients(
                self._by_gradients(training, request_for(None, alpha, self.positive))
            )

        self.solver_ = "lbfgs"
        return self._at_each(prod(training.y.shape[1:]), at)

    def _at_each(self, targets: int, at: Callable[[float], Array]) -> Array:
        alphas = np.ravel(self.alpha).tolist()
        checked_alpha(alphas[0] if len(alphas) == 1 else alphas)
        if len(alphas) not in (1, targets):
            raise OptionError(f"alpha has {len(alphas)} penalties, but y has {targets} targets.")
        fits = {alpha: at(float(alpha)) for alpha in set(alphas)}
        self.n_iter_ = np.ones(targets, np.int32)
        if len(fits) == 1:
            return fits[alphas[0]]
        return np.stack([fits[alpha][target] for target, alpha in enumerate(alphas)])

    def _at(self, alpha: float, normal: NormalEquations) -> Array:
        if self.positive:
            return _descend(normal, None, alpha, True).coef[0]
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
        return self._noted([_descend(normal, self.l1_ratio, self.alpha, self.positive)])

    def _estimate_wide(self, training: Training) -> Array:
        request = request_for(self.l1_ratio, float(self.alpha), self.positive)
        return self._noted(self._by_gradients(training, request))

    def _noted(self, parts: list[Estimates]) -> Array:
        self._minimum = Minimum.of(parts, Penalty(self.l1_ratio, False, self.positive))
        self.n_iter_ = 1 if len(coef := _coefficients(parts)) == 1 else [1] * len(coef)
        return coef

    @property
    def dual_gap_(self) -> Array:
        """A bound on how far the objective is above its minimum, worked out when asked for."""
        return self._minimum.dual_gap()


class Lasso(ElasticNet, linear_model.Lasso):  # type: ignore[misc]
    """Minimises RSS / 2n + alpha |b|₁."""
