"""What the estimators share. Each takes its parameters from scikit-learn's class of that name."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, NoReturn

from sklearn.metrics import r2_score
from sklearn.utils._param_validation import make_constraint
from sklearn.utils.validation import check_is_fitted

from .. import machine
from ..columns import Array
from ..errors import DataError, OptionError
from ..fitted.estimates import Estimates
from .inputs import Features, on_host
from .passes import linear_predictor

_DEFAULT_MAX_ITER = 100


@cache
def _unknown_defaults(kind: type["Estimator"]) -> dict[str, Any]:
    """Parameters that the installed scikit-learn has, and that this package does not know."""
    (parent, *_) = (base for base in kind.__mro__ if base.__module__.startswith("sklearn."))
    parameters = inspect.signature(parent).parameters
    return {name: p.default for name, p in parameters.items() if name not in kind._known}


@cache
def _constraints(kind: Any) -> dict[str, list[Any]]:
    """scikit-learn builds these anew for each fit, which takes a quarter of a small one."""
    names, rules = kind._get_param_names(), kind._parameter_constraints
    checked = [name for name in names if isinstance(rules.get(name), list)]
    return {name: [make_constraint(rule) for rule in rules[name]] for name in checked}


class Estimator:
    _known: ClassVar[frozenset[str]]
    """The parameters whose every value is either honoured or refused."""

    _validate_params: Callable[[], None]
    coef_: Array
    intercept_: Array

    def _check_options(self) -> None:
        kind: type = type(self)
        for name, constraints in _constraints(kind).items():
            if not any(rule.is_satisfied_by(getattr(self, name)) for rule in constraints):
                self._validate_params()  # It words the error.
        for name, default in _unknown_defaults(kind).items():
            if getattr(self, name, default) != default:
                self._refuse(name, f"Leave it at {default!r}.")

    def _features(self, X: Any, y: Any, reset: bool = True) -> Features:
        """The first steps of a fit, in the order in which scikit-learn finds faults."""
        self._check_options()
        if y is None:
            name = type(self).__name__
            raise DataError(f"{name} requires y to be passed, but the target y is None.")
        return Features.of(self, X, reset)

    def _refuse(self, name: str, advice: str) -> NoReturn:
        value = getattr(self, name)
        shown = f"{name}=<array>" if getattr(value, "ndim", 0) else f"{name}={value!r}"
        raise OptionError(f"fastreg's {type(self).__name__} does not support {shown}. {advice}")

    def _counted(self, fit: Estimates) -> int:
        """Its steps. The default limit is for scikit-learn's own, and so is never enforced."""
        steps, limit = fit.details["iterations"], getattr(self, "max_iter", None)
        if limit is not None and limit < min(steps, _DEFAULT_MAX_ITER):
            self._refuse("max_iter", f"It cannot stop early, and this fit takes {steps} steps.")
        return int(steps)

    def _threads(self) -> int:
        """With no n_jobs, all the cores, as scikit-learn's BLAS would use. -1 means the same."""
        n_jobs = getattr(self, "n_jobs", None) or -1
        return n_jobs if n_jobs > 0 else max(1, machine.cores() + 1 + n_jobs)

    def _linear(self, X: Any) -> Array:
        if not hasattr(self, "coef_"):
            check_is_fitted(self, "coef_")
        return linear_predictor(Features.of(self, X, reset=False), self.coef_, self.intercept_)

    def _score(self, metric: Callable[..., float], y: Any, predicted: Any, weights: Any) -> float:
        return float(metric(on_host(y), on_host(predicted), sample_weight=on_host(weights)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        # CuPy arrays need no dispatch, and other libraries' arrays do not come back as such.
        tags.input_tags.sparse, tags.array_api_support = True, False
        return tags


class LeastSquares(Estimator):
    """An estimator whose prediction is linear, and is scored by its squared errors."""

    def predict(self, X: Any) -> Array:
        """X coef_' + intercept_, on the GPU if X is."""
        return self._linear(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        return self._score(r2_score, y, self.predict(X), sample_weight)
