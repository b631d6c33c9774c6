"""Logistic regression for two classes."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ..api.glm import glm
from ..columns import Array
from ..errors import DataError, OptionError
from ..fitted.estimates import Estimates
from ..models.glm import applied
from ..models.links import LINKS
from .base import Estimator
from .inputs import Features, Training, check_finite, formula, on_host, require_target
from .minimum_norm import shortened
from .passes import backend_of


def _labels(y: Any) -> Array:
    """scikit-learn's checks take a tenth of a small fit, so a plain array is spared them."""
    is_plain = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuf"
    return y if is_plain else column_or_1d(on_host(y), warn=True)


def _two_classes(labels: Array) -> Array:
    classes = np.unique(labels)
    if classes.dtype.kind == "f" and not np.isfinite(classes).all():
        check_finite({"y": labels})
    kind = classes.dtype.kind
    if not (kind in "biu" or (kind == "f" and len(classes) == 2 and not (classes % 1).any())):
        check_classification_targets(classes)
    if len(classes) > 2:
        raise DataError(
            f"Only binary classification is supported. y has {len(classes):,} classes: "
            "wrap the estimator in OneVsRestClassifier to fit a model for each."
        )
    if len(classes) < 2:
        raise DataError(f"y must have two classes, but it has {len(classes)} class(es).")
    return classes


class LogisticRegression(Estimator, linear_model.LogisticRegression):  # type: ignore[misc]
    """Minimises C (the log loss) + |b|² / 2, for two classes."""

    _known = frozenset(
        "penalty C l1_ratio tol fit_intercept intercept_scaling class_weight random_state "  # noqa: SIM905
        "solver max_iter verbose warm_start n_jobs".split()
    )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit by Newton's method, with one read of X for each step."""
        self._check_options()
        require_target(self, y)
        features, labels = Features.of(self, X, reset=True), _labels(y)
        classes = _two_classes(labels)
        training = self._weighted(
            Training.of(features, labels == classes[1], sample_weight), classes
        )
        fit = self._estimates(training)
        if (steps := fit.details["iterations"]) > self.max_iter:
            self._refuse("max_iter", f"It cannot stop early, and this fit takes {steps} steps.")
        coef = shortened(fit.coef[0], fit.null, fit.origin[0])
        self.classes_, self.n_iter_ = classes, np.array([steps], np.int32)
        self.coef_ = coef[:, 1:].astype(features.float_type)
        self.intercept_ = coef[:, 0].astype(features.float_type)
        return self

    def decision_function(self, X: Any) -> Array:
        """The log odds of `classes_[1]`, on the GPU if X is."""
        return self._linear(X)[:, 0]

    def predict(self, X: Any) -> Array:
        """The likelier class. Classes that are not numbers come back on the host."""
        is_event = self.decision_function(X) > 0
        if self.classes_.dtype.kind not in "fiub":
            return self.classes_.take(on_host(is_event).view(np.uint8))
        backend = backend_of(is_event)
        with backend.active():
            return backend.to_device(self.classes_).take(is_event.view(np.uint8))

    def predict_proba(self, X: Any) -> Array:
        """By row and class."""
        return self._of_both_classes(LINKS["logit"].mean, X)

    def predict_log_proba(self, X: Any) -> Array:
        """By row and class. It is finite even where the probability rounds to zero."""
        return self._of_both_classes(LINKS["logit"].log_mean, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of the predictions."""
        return self._score(accuracy_score, y, self.predict(X), sample_weight)

    def set_callbacks(self, *callbacks: Any) -> Self:
        """Refuses any, since the steps call none."""
        if callbacks:
            raise OptionError("fastreg's LogisticRegression does not support callbacks.")
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _of_both_classes(self, function: Any, X: Any) -> Array:
        odds = self.decision_function(X)
        with (backend := backend_of(odds)).active():
            both = backend.xp.stack([-odds, odds], axis=1)
            return applied(function, backend, both).astype(odds.dtype, copy=False)

    def _check_options(self) -> None:
        super()._check_options()
        advice = "It has only the L2 penalty, or none."
        if self._penalty in ("l1", "elasticnet"):
            self._refuse("penalty", advice)
        if self.l1_ratio and self._penalty is not None and np.isfinite(self.C):
            self._refuse("l1_ratio", advice)
        if self.solver == "liblinear" and self.fit_intercept:
            self._refuse("solver", "That solver penalises the intercept. Leave solver out.")

    @property
    def _penalty(self) -> str | None:
        """scikit-learn is replacing the parameter with `l1_ratio` and an infinite C."""
        return getattr(self, "penalty", "deprecated")

    def _weighted(self, training: Training, classes: Array) -> Training:
        """With the class weights multiplied into the sample weights."""
        if self.class_weight is None and training.weights is None:
            return training
        weights = on_host(training.weights)
        totals, factors = np.bincount(training.y, weights), np.ones(2)
        if isinstance(self.class_weight, dict):
            factors = compute_class_weight(self.class_weight, classes=classes, y=classes)
        elif self.class_weight and (np.isfinite(totals) & (totals > 0)).all():
            factors = np.divide(totals.mean(), totals)
        if np.count_nonzero((totals != 0) & (factors != 0)) == 1:
            raise DataError("One of the two classes has a weight of zero in all its rows.")
        if self.class_weight is None:
            return training
        by_row = factors.take(training.y)
        return replace(training, weights=by_row if weights is None else by_row * weights)

    def _estimates(self, training: Training) -> Estimates:
        with training.explained():
            fit = glm(
                formula(self.fit_intercept),
                training.data(),
                alpha=0.0 if self._penalty is None else 1 / self.C,
                standardize=False,
                weights=training.selection.weights,
                missing="raise",
                threads=self._threads(),
                progress=bool(self.verbose),
            )
        return fit._first
