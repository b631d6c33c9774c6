"""Several classes, L1 penalties, GLMs, cross-validation and wide sparse features."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastreg import DataError

pytest.importorskip("sklearn")

from sklearn import linear_model as reference
from sklearn.base import clone
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.preprocessing import OneHotEncoder
from versions import logistic

import fastreg.sklearn as ours

pytestmark = pytest.mark.filterwarnings("ignore:.*penalty.*", "ignore:Inconsistent values")


def peer(model, **options):
    return getattr(reference, type(model).__name__)(**model.get_params() | options)


def problem(is_wide=False, rows=150):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 5)) + random.normal(size=5)
    if is_wide:
        X = OneHotEncoder().fit_transform(random.integers(0, 100, (rows := 900, 3)))
    eta = X @ random.normal(size=X.shape[1]) / 2 + random.normal(size=rows) / 2
    return X, eta - eta.mean(), random.uniform(0.5, 2, rows)


def assert_same(mine, theirs, tolerance):
    assert_allclose(mine.coef_, theirs.coef_, rtol=0, atol=tolerance, strict=True)
    assert_allclose(mine.intercept_, theirs.intercept_, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize(
    "options", [{"C": 0.5}, {"fit_intercept": False, "class_weight": "balanced"}]
)
def test_several_classes(backend, is_wide, options):
    X, eta, weights = problem(is_wide)
    labels, model = (
        np.array(list("bca"))[np.digitize(eta, [-0.5, 0.3])],
        ours.LogisticRegression(**options),
    )
    weights = None if "class_weight" in options else weights
    theirs = peer(model, solver="newton-cg", tol=1e-12).fit(X, labels, weights)
    assert_same(model.fit(X, labels, weights), theirs, 1e-6)
    assert_array_equal(model.predict(X), theirs.predict(X))
    for method in ("predict_proba", "predict_log_proba", "decision_function"):
        assert_allclose(getattr(model, method)(X), getattr(theirs, method)(X), atol=1e-5)


@pytest.mark.parametrize("edges", [[0], [-0.5, 0.3]])
@pytest.mark.parametrize("penalty", [{"penalty": "l1"}, {"penalty": "elasticnet", "l1_ratio": 0.4}])
def test_l1_penalties(edges, penalty):
    X, eta, weights = problem()
    labels, model = np.digitize(eta, edges), logistic(C=0.04, **penalty)
    theirs = peer(model, solver="saga", tol=1e-11, max_iter=50_000).fit(X, labels, weights)
    assert_same(model.fit(X, labels, weights), theirs, 1e-7)
    assert_array_equal(model.coef_ == 0, theirs.coef_ == 0)
    assert (model.coef_ == 0).any()


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_liblinear_penalises_the_intercept(is_wide, penalty):
    X, eta, _ = problem(is_wide)
    model = logistic(penalty, solver="liblinear", intercept_scaling=2.0, C=0.7)
    theirs = peer(model, tol=1e-9, max_iter=10_000).fit(X, eta > 0.5)
    assert_same(model.fit(X, eta > 0.5), theirs, 1e-5)


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        ours.PoissonRegressor(alpha=0.01),
        ours.GammaRegressor(alpha=0.1, fit_intercept=False),
        ours.TweedieRegressor(power=1.5, alpha=0.02),
        ours.TweedieRegressor(),
        ours.TweedieRegressor(power=0, link="log"),
    ],
    ids=repr,
)
def test_generalised_linear_models(is_wide, model):
    X, eta, weights = problem(is_wide)
    theirs = peer(model, solver="newton-cholesky", tol=1e-13).fit(X, y := np.exp(eta / 2), weights)
    mine = clone(model).fit(X, y, weights)
    assert_allclose([*mine.coef_, mine.intercept_], [*theirs.coef_, theirs.intercept_], atol=1e-7)
    assert_allclose(mine.predict(X), theirs.predict(X), rtol=1e-6)
    assert mine.score(X, y, weights) == pytest.approx(theirs.score(X, y, weights))


@pytest.mark.parametrize(
    "model",
    [
        ours.LassoCV(),
        ours.LassoCV(alphas=[0.01, 0.3, 0.1, 0.1], cv=KFold(3, shuffle=True, random_state=0)),
        ours.LassoCV(eps=0.01, cv=TimeSeriesSplit(3), positive=True),
        ours.ElasticNetCV(l1_ratio=[0.2, 0.9], fit_intercept=False),
        ours.ElasticNetCV(alphas=[0.2, 0.02], cv=ShuffleSplit(2, random_state=0)),
    ],
    ids=repr,
)
def test_cross_validation(model):
    X, y, weights = problem()
    mine, theirs = clone(model).fit(X, y, weights), peer(model, tol=1e-13).fit(X, y, weights)
    for name in ("alpha_", "alphas_", "mse_path_", "coef_", "intercept_"):
        assert_allclose(getattr(mine, name), getattr(theirs, name), rtol=1e-8, atol=1e-10)
    assert getattr(mine, "l1_ratio_", 1) == getattr(theirs, "l1_ratio_", 1)
    assert abs(mine.dual_gap_) < 1e-10


@pytest.mark.parametrize(
    "model",
    [
        ours.LinearRegression(),
        ours.Ridge(0.5),
        ours.Ridge(np.array([2.0, 0.0]), fit_intercept=False),
        ours.Lasso(0.002),
        ours.ElasticNet(0.002, positive=True),
        ours.LassoCV(alphas=[0.01, 0.003, 0.001], cv=3),
    ],
    ids=repr,
)
def test_wide_sparse_features_fit_as_dense_ones_do(model):
    X, y, weights = problem(is_wide=True)
    y = y if isinstance(model, ours.LassoCV) else np.column_stack([y, y**2])
    mine, theirs = clone(model).fit(X, y, weights), clone(model).fit(X.toarray(), y, weights)
    assert_same(mine, theirs, 1e-6)
    assert np.all(abs(getattr(mine, "dual_gap_", 0)) < 1e-7)
    X.data[3] = np.nan
    with pytest.raises(DataError, match=r"NaN, at index \[1, "):
        mine.fit(X, y)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "model", [ours.LinearRegression(), ours.Ridge(), ours.Lasso(0.002)], ids=repr
)
def test_a_fitted_estimator_pickles_small(model, form):
    X, y, _ = problem(is_wide=True)
    fitted = clone(model).fit(X := form(X.toarray()), y)
    loaded = pickle.loads(packed := pickle.dumps(fitted))
    assert len(packed) < 10_000
    assert_array_equal(loaded.predict(X), fitted.predict(X))
    assert getattr(loaded, "dual_gap_", 0) == getattr(fitted, "dual_gap_", 0)
    with pytest.raises(DataError, match="every batch to partial_fit"):
        loaded.partial_fit(X, y)
    streamed = pickle.loads(pickle.dumps(clone(model).partial_fit(X[:500], y[:500])))
    assert_same(streamed.partial_fit(X[500:], y[500:]), fitted, 1e-6)
