"""Generalised linear models of one outcome, with a ridge penalty."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.metrics import d2_tweedie_score

from ..api.glm import glm
from ..columns import Array
from ..errors import DataError
from ..fitted.estimates import Estimates
from ..models.families import family_named
from .base import Estimator
from .inputs import Training, formula, one_column
from .minimum_norm import shortened
from .passes import backend_of
from .penalised import by_gradients, request_for


def ridge_glm(
    training: Training, intercept: bool, alpha: float, threads: int, is_verbose: bool, **model: Any
) -> Estimates:
    """Minimises the deviance + alpha |b|². With no penalty, `shortest` settles redundant terms."""
    if training.features.is_wide:
        request = request_for(None, float(alpha))
        family = family_named(model.pop("family"), **model)
        return by_gradients(training, intercept, request, threads, is_verbose, family=family)[0]
    with training.explained():
        found = glm(
            formula(intercept),
            training.columns(),
            alpha=alpha,
            standardize=False,
            weights=training.selection.weights,
            missing="raise",
            threads=threads,
            progress=is_verbose,
            **model,
        )
    return found._first


def ridge_solver(training: Training) -> str:
    """The name of the method that `ridge_glm` takes."""
    return "gradients" if training.features.is_wide else "newton"


def shortest(fit: Estimates) -> Array:
    """Coefficients by target and term."""
    return shortened(fit.coef[0], fit.null, fit.origin[0])


class _Regressor(Estimator):
    """Minimises the mean deviance / 2 + alpha |b|² / 2."""

    _known = frozenset("alpha fit_intercept solver max_iter tol warm_start verbose".split())  # noqa: SIM905
    alpha: float
    fit_intercept: bool
    verbose: int

    @property
    def _model(self) -> dict[str, Any]:
        """The keywords of `glm`."""
        raise NotImplementedError

    @property
    def _power(self) -> float:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit by Newton's method; or, for a wide sparse X, from gradients."""
        training = Training.of(self._features(X, y), one_column(y), sample_weight)
        given = (self.alpha * training.total_weight(), self._threads(), bool(self.verbose))
        fit = ridge_glm(training, self.fit_intercept, *given, **self._model)
        if fit.stats["separated"].any() and self.alpha:
            raise DataError("y is 0 in every row, so the intercept is infinite.")
        coef = shortest(fit)[0].astype(training.features.float_type)
        self.coef_, self.intercept_, self.n_iter_ = coef[1:], coef[0], self._counted(fit)
        self.solver_ = ridge_solver(training)
        return self

    def predict(self, X: Any) -> Array:
        """The mean, on the GPU if X is."""
        eta = self._linear(X)
        with (backend := backend_of(eta)).active(), np.errstate(over="ignore"):
            return backend.xp.exp(eta) if self._model["link"] == "log" else eta

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """D², the share of the deviance that is explained."""

        metric = partial(d2_tweedie_score, power=self._power)
        return self._score(metric, y, self.predict(X), sample_weight)


class PoissonRegressor(_Regressor, linear_model.PoissonRegressor):  # type: ignore[misc]
    """Minimises the mean Poisson deviance / 2 + alpha |b|² / 2, with a log link."""

    _model, _power = {"family": "poisson", "link": "log"}, 1


class GammaRegressor(_Regressor, linear_model.GammaRegressor):  # type: ignore[misc]
    """Minimises the mean gamma deviance / 2 + alpha |b|² / 2, with a log link."""

    _model, _power = {"family": "gamma", "link": "log"}, 2


class TweedieRegressor(_Regressor, linear_model.TweedieRegressor):  # type: ignore[misc]
    """Minimises the mean Tweedie deviance / 2 + alpha |b|² / 2."""

    _known = _Regressor._known | {"power", "link"}

    @property
    def _model(self) -> dict[str, Any]:
        link = self.link if self.link != "auto" else "log" if self.power > 0 else "identity"
        if self.power == 0:
            return {"family": "gaussian", "link": link}
        return {"family": "tweedie", "link": link, "power": self.power}

    @property
    def _power(self) -> float:
        return float(self.power)
