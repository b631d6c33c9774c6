"""The lasso and the elastic net, with alpha chosen by cross-validation."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn import linear_model
from sklearn.model_selection import KFold, check_cv
from sklearn.utils.metadata_routing import process_routing

from ..api.options import checked_alpha
from ..columns import Array
from ..errors import DataError
from ..fitted.estimates import Estimates
from ..fitting.penalised.routes import least_squares
from .base import LeastSquares
from .inputs import FOLDS, Training, formula, on_host, one_column
from .penalised import Minimum, estimates, request_for

Splits = list[tuple[Array, Array]]


class _Path(NamedTuple):
    alphas: Array
    errors: Array
    """By alpha and split."""
    fit: Estimates | None
    """At its own best alpha, if that came with the path."""


def _as_folds(splits: Splits, rows: int) -> Array | None:
    """Each row's fold, if every split holds out one fold and trains on all the others."""
    folds = np.full(rows, -1, np.int32)
    for number, (_, test) in enumerate(splits):
        folds[test] = number
    if len(splits) < 2 or sum(len(test) for _, test in splits) != rows or folds.min() < 0:
        return None
    for number, (train, test) in enumerate(splits):
        counts = np.bincount(train, minlength=rows)
        if not (len(test) and np.array_equal(counts, folds != number)):
            return None
    return folds


class _CrossValidated(LeastSquares):
    _known = frozenset(
        "l1_ratio eps n_alphas alphas fit_intercept precompute max_iter tol cv copy_X verbose "  # noqa: SIM905
        "n_jobs positive random_state selection".split()
    )
    alphas: Any
    cv: Any
    eps: float
    fit_intercept: bool
    positive: bool
    precompute: Any
    verbose: int

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """One read of a dense X gives every alpha and fold, where the folds share out the rows."""
        training = Training.of(self._features(X, y), one_column(y), sample_weight)
        ratios = np.atleast_1d(getattr(self, "l1_ratio", 1.0)).astype(float)
        splits = self._splits(X, training, params)
        paths = [self._path(training, ratio, splits) for ratio in ratios]
        means = np.array([path.errors.mean(axis=1) for path in paths])
        best, step = np.unravel_index(means.argmin(), means.shape)
        self.alpha_, grids = paths[best].alphas[step], np.array([path.alphas for path in paths])
        self.alphas_ = grids if len(grids) > 1 and self._grid() is None else grids[0]
        self.mse_path_ = np.squeeze([path.errors for path in paths])
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = ratios[best]
        request = request_for(ratios[best], float(self.alpha_), self.positive)
        fit = paths[best].fit or self._fitted(training, request)
        coef = fit.coef[0, 0].astype(training.features.float_type)
        self.coef_, self.intercept_, self.n_iter_ = coef[1:], coef[0], 1
        self.dual_gap_ = Minimum.of([fit], request.penalty).dual_gap()
        return self

    def _check_options(self) -> None:
        super()._check_options()
        if not isinstance(self.precompute, bool | np.bool_ | str):
            self._refuse("precompute", "It computes the Gram itself, so pass True or False.")
        if self._grid() is None and not np.all(getattr(self, "l1_ratio", 1.0)):
            self._refuse("l1_ratio", "With no L1 penalty there is no largest alpha. Pass alphas.")

    def _grid(self) -> Array | None:
        """Older versions of scikit-learn have other ways to say that none is given."""
        is_given = not (self.alphas is None or isinstance(self.alphas, Integral | str))
        return np.sort(np.ravel(self.alphas).astype(float))[::-1] if is_given else None

    def _splits(self, X: Any, training: Training, params: dict[str, Any]) -> Array | Splits:
        """A fold for each row, if that describes them."""
        splitter, rows = check_cv(self.cv), training.features.rows
        if type(splitter) is KFold and not (splitter.shuffle or params or splitter.n_splits > rows):
            count = splitter.n_splits  # Listing their rows would take longer than the fit.
            sizes = rows // count + (np.arange(count) < rows % count)
            return np.arange(count, dtype=np.int32).repeat(sizes)
        options = process_routing(self, "fit", **params).splitter.split if params else {}
        places = np.arange(rows)
        pairs = splitter.split(on_host(X), on_host(training.y), **options)
        splits = [(places[train], places[test]) for train, test in pairs]
        folds = _as_folds(splits, rows)
        return splits if folds is None else folds

    def _path(self, training: Training, ratio: float, splits: Array | Splits) -> _Path:
        grid, counts = self._grid(), (self.alphas, getattr(self, "n_alphas", None), 100)
        steps = int(next(count for count in counts if isinstance(count, Integral)))
        given = None if grid is None else checked_alpha(grid)
        request = request_for(ratio, given, self.positive, steps=steps, span=self.eps)
        if not isinstance(splits, list):
            fit: Estimates | None = self._fitted(replace(training, folds=splits), request)
            assert fit is not None
            alphas, errors = fit.paths["alpha"][0, 0], fit.paths["errors"][0, 0]
            if errors.shape[1] <= splits.max() or not np.isfinite(errors).all():
                raise DataError("One of the folds has a weight of zero in all its rows.")
        else:
            halves = replace(training, folds=np.arange(training.features.rows) % 2)
            alphas = self._fitted(halves, request).paths["alpha"][0, 0] if grid is None else given
            each = self._errors(training, replace(request, alpha=alphas), splits)
            errors, fit = np.column_stack(list(each)), None
        if grid is None:
            return _Path(alphas, errors, fit)
        return _Path(grid, errors[np.searchsorted(-alphas, -grid)], fit)

    def _errors(self, training: Training, request: Any, splits: Splits) -> Iterator[Array]:
        """For splits that leave rows out, or overlap: each is two folds, of which one is scored."""
        for train, test in splits:
            folds = np.repeat([0, 1], [len(train), len(test)])
            part = replace(training.rows(np.concatenate([train, test])), folds=folds)
            yield self._fitted(part, request).paths["errors"][0, 0, :, 1]

    def _fitted(self, training: Training, request: Any) -> Estimates:
        selection = replace(training.selection, folds=None if training.folds is None else FOLDS)
        estimator = least_squares((formula(self.fit_intercept),), selection, request)
        return estimates(estimator, training, self._threads(), bool(self.verbose))[0]


class LassoCV(_CrossValidated, linear_model.LassoCV):  # type: ignore[misc]
    """`Lasso`, with the alpha whose mean held-out error is least."""


class ElasticNetCV(_CrossValidated, linear_model.ElasticNetCV):  # type: ignore[misc]
    """`ElasticNet`, with the alpha and the l1_ratio whose mean held-out error is least."""
