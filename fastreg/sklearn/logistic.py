"""Logistic regression, for two classes or more."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from ..columns import Array
from ..errors import DataError, OptionError
from ..fitted.estimates import Estimates
from ..models.families import family_named
from ..models.glm import applied
from ..models.links import LINKS
from .base import Estimator
from .generalised import ridge_glm, ridge_solver, shortest
from .inputs import Training, check_finite, on_host, one_column
from .passes import backend_of
from .penalised import by_gradients, request_for

# With more coefficients than this, a multinomial's Hessian costs more than it saves.
_MOST_FOR_NEWTON = 400


def _classes(labels: Array) -> Array:
    classes = np.unique(labels)
    if classes.dtype.kind == "f" and not np.isfinite(classes).all():
        check_finite({"y": labels})
    kind = classes.dtype.kind
    if not (kind in "biu" or (kind == "f" and not (classes % 1).any())):
        check_classification_targets(classes[:2] if kind in "OSU" else classes)
    if len(classes) < 2:
        raise DataError(f"y must have two classes or more, but it has {len(classes)} class(es).")
    return classes


class LogisticRegression(Estimator, linear_model.LogisticRegression):  # type: ignore[misc]
    """Minimises C (the log loss) + l1_ratio |b|₁ + (1 - l1_ratio) |b|² / 2."""

    _known = frozenset(
        "penalty C l1_ratio tol fit_intercept intercept_scaling class_weight random_state "  # noqa: SIM905
        "solver max_iter verbose warm_start n_jobs alpha dual".split()
    )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit by Newton's method; or, for very many coefficients, from gradients."""
        features, labels = self._features(X, y), on_host(one_column(y))
        classes = _classes(labels)
        codes = labels == classes[1] if len(classes) == 2 else np.searchsorted(classes, labels)
        training = self._weighted(Training.of(features, codes, sample_weight), classes)
        if len(classes) > 2:
            coef, fit = self._of_many(training, len(classes))
        elif self.solver == "liblinear" and self.fit_intercept:
            coef, fit = self._with_penalised_intercept(training)
        else:
            coef = shortest(fit := self._of_two(training, self.fit_intercept))
        self.classes_, self.n_iter_ = classes, np.array([self._counted(fit)], np.int32)
        self.coef_ = coef[:, 1:].astype(features.float_type)
        self.intercept_ = coef[:, 0].astype(features.float_type)
        return self

    def decision_function(self, X: Any) -> Array:
        """By row and class; or, for two, the log odds of `classes_[1]`. On the GPU if X is."""
        scores = self._linear(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        """The likeliest class. Classes that are not numbers come back on the host."""
        scores = self.decision_function(X)
        with (backend := backend_of(scores)).active():
            codes = (scores > 0).view(np.uint8) if scores.ndim == 1 else scores.argmax(axis=1)
            if self.classes_.dtype.kind not in "fiub":
                return self.classes_.take(backend.to_host(codes))
            return backend.to_device(self.classes_).take(codes)

    def predict_proba(self, X: Any) -> Array:
        """By row and class."""
        return self._by_class(X, is_log=False)

    def predict_log_proba(self, X: Any) -> Array:
        """By row and class. It is finite even where the probability rounds to zero."""
        return self._by_class(X, is_log=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of the predictions."""
        return self._score(accuracy_score, y, self.predict(X), sample_weight)

    def set_callbacks(self, *callbacks: Any) -> Self:
        """Refuses any, since the steps call none."""
        if callbacks:
            raise OptionError("fastreg's LogisticRegression does not support callbacks.")
        return self

    def _by_class(self, X: Any, is_log: bool) -> Array:
        scores, link = self.decision_function(X), LINKS["logit"]
        with (backend := backend_of(scores)).active():
            xp = backend.xp
            if scores.ndim == 1:
                both = xp.stack([-scores, scores], axis=1)
                function = link.log_mean if is_log else link.mean
                return applied(function, backend, both).astype(scores.dtype, copy=False)
            scores -= scores.max(axis=1, keepdims=True)
            totals = (odds := xp.exp(scores)).sum(axis=1, keepdims=True)
            return scores - xp.log(totals) if is_log else odds / totals

    def _check_options(self) -> None:
        super()._check_options()
        if self._penalty == "elasticnet" and self.l1_ratio is None:
            self._refuse("l1_ratio", "penalty='elasticnet' needs one.")
        if self._given("dual", False):
            self._refuse("dual", "Leave it out.")
        if self._given("C", None) and self._given("alpha", 1.0) != 1:
            self._refuse("C", "Give only alpha, which is 1 / C.")

    def _given(self, name: str, default: Any) -> Any:
        """A parameter that some versions of scikit-learn lack, or mark as left out."""
        value = getattr(self, name, default)
        return default if value == "deprecated" else value

    @property
    def _penalty(self) -> str | None:
        penalty: str | None = self._given("penalty", "by l1_ratio")
        return penalty

    @property
    def _strength(self) -> float:
        if self._penalty is None:
            return 0.0
        return float(1 / self.C if self._given("C", None) else self.alpha)

    @property
    def _l1_ratio(self) -> float:
        ratio = {"l1": 1.0, "l2": 0.0}.get(self._penalty or "l2", self.l1_ratio or 0.0)
        return ratio if self._strength else 0.0

    def _weighted(self, training: Training, classes: Array) -> Training:
        """With the class weights multiplied into the sample weights."""
        if self.class_weight is None and training.weights is None:
            return training
        weights = on_host(training.weights)
        totals, factors = np.bincount(training.y, weights), np.ones(len(classes))
        if isinstance(self.class_weight, dict):
            factors = compute_class_weight(self.class_weight, classes=classes, y=classes)
        elif self.class_weight and (np.isfinite(totals) & (totals >= 0)).all() and totals.any():
            factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
        if np.count_nonzero((totals != 0) & (factors != 0)) == 1:
            raise DataError("All but one of the classes has a weight of zero in all its rows.")
        if self.class_weight is None:
            return training
        by_row = factors.take(training.y)
        return replace(training, weights=by_row if weights is None else by_row * weights)

    def _by_gradients(self, training: Training, intercept: bool, **model: Any) -> Estimates:
        request = request_for(self._l1_ratio, self._strength / training.total_weight())
        given = (request, self._threads(), bool(self.verbose))
        self.solver_ = "gradients"
        return by_gradients(training, intercept, *given, **model)[0]

    def _by_newton(self, training: Training, intercept: bool, family: str) -> Estimates:
        given = (self._strength, self._threads(), bool(self.verbose))
        self.solver_ = ridge_solver(training)
        return ridge_glm(training, intercept, *given, family=family)

    def _of_two(self, training: Training, intercept: bool) -> Estimates:
        if self._l1_ratio:
            return self._by_gradients(training, intercept, family=family_named("binomial"))
        return self._by_newton(training, intercept, "binomial")

    def _with_penalised_intercept(self, training: Training) -> tuple[Array, Estimates]:
        """As liblinear fits it: as one more feature, whose value is `intercept_scaling`."""
        features, scaling = training.features, float(self._given("intercept_scaling", 1))
        columns = features.columns | {"constant": np.full(features.rows, scaling)}
        fit = self._of_two(replace(training, features=replace(features, columns=columns)), False)
        coef = shortest(fit)
        coef[:, 0] = coef[:, -1] * scaling
        return coef[:, :-1], fit

    def _of_many(self, training: Training, count: int) -> tuple[Array, Estimates]:
        """A class with no weight gets no slopes, and a probability of 0."""
        if self.solver == "liblinear":
            self._refuse("solver", "It has no multinomial model. Use OneVsRestClassifier.")
        totals = np.bincount(training.y, on_host(training.weights))
        is_used = totals != 0 if totals.any() else np.ones(count, bool)
        codes = np.maximum(is_used.cumsum() - 1, 0).take(training.y)
        training = training if is_used.all() else replace(training, y=codes)
        is_large = training.features.is_wide or count * self.n_features_in_ > _MOST_FOR_NEWTON
        if self._l1_ratio or is_large:
            fit = self._by_gradients(training, self.fit_intercept, shares=abs(totals[is_used]))
            found = fit.coef[0]
            found[:, 0] -= found[:, 0].mean()
        else:
            fit = self._by_newton(training, self.fit_intercept, "multinomial")
            found = np.pad(shortest(fit.for_rows), ((1, 0), (0, 0)))
            found -= found.mean(axis=0)
        coef = np.zeros((count, found.shape[1]))
        coef[is_used], coef[~is_used, 0] = found, -np.inf
        return coef, fit
