import pickle
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastreg import DataError, OptionError

pytest.importorskip("sklearn")

from sklearn import linear_model as reference
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error, mean_squared_error
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from versions import PARAMETERS, logistic

import fastreg.sklearn
from fastreg.sklearn import ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge

REGRESSORS = [LinearRegression(), Ridge(3.0), Lasso(0.1), ElasticNet(0.1, l1_ratio=0.3)]
POSITIVE = [clone(model).set_params(positive=True) for model in REGRESSORS]
EVERY = [*REGRESSORS, LogisticRegression()]
ITERATIVE = {"tol": 1e-13, "max_iter": 100_000}


def peer(model):
    """scikit-learn's estimator with the same parameters, run until it has converged."""
    other = getattr(reference, type(model).__name__)(**model.get_params())
    if isinstance(model, LogisticRegression):
        return other.set_params(solver="newton-cg", tol=1e-12, max_iter=1000)
    return other if isinstance(model, LinearRegression) else other.set_params(**ITERATIVE)


def problem(model=None, rows=120, columns=5, targets=None):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) + rng.normal(size=columns)
    shape = () if targets is None else (targets,)
    y = X @ rng.normal(size=(columns, *shape)) + rng.normal(size=(rows, *shape)) + 2
    if isinstance(model, LogisticRegression):
        y = (y > np.quantile(y, 0.7)).astype(int)
    return X, y, rng.uniform(0.2, 3, rows)


def assert_same_fit(ours, theirs, tolerance=1e-8):
    for name in ("coef_", "intercept_"):
        mine, wanted = getattr(ours, name), getattr(theirs, name)
        assert np.shape(mine) == np.shape(wanted), name
        assert_allclose(mine, wanted, rtol=tolerance, atol=tolerance, equal_nan=False)


@pytest.mark.sweep
@parametrize_with_checks(
    [
        *(getattr(fastreg.sklearn, name)() for name in fastreg.sklearn.__all__),
        logistic("l1"),
    ]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", EVERY, ids=repr)
def test_parameters_and_fitted_attributes_are_scikit_learns(model):
    X, y, _ = problem(model)
    original = getattr(reference, type(model).__name__)()
    assert type(model)().get_params() == original.get_params()
    ours = clone(model).fit(X, y)
    wanted = [name for name in vars(original.fit(X, y)) if name[0] != "_" and name[-1] == "_"]
    assert [name for name in wanted if not hasattr(ours, name)] == []


@pytest.mark.parametrize("model", REGRESSORS + POSITIVE, ids=repr)
@pytest.mark.parametrize("targets", [None, 1, 3])
@pytest.mark.parametrize("intercept, weighted", [(True, False), (True, True), (False, True)])
def test_regressors_agree_with_scikit_learn(backend, model, targets, intercept, weighted):
    X, y, weights = problem(targets=targets)
    model, weights = clone(model).set_params(fit_intercept=intercept), weights if weighted else None
    ours, theirs = model.fit(X, y, weights), peer(model).fit(X, y, weights)
    # scikit-learn's positive ridge is L-BFGS, which stops short.
    tolerance = 1e-4 if isinstance(model, Ridge) and model.positive else 1e-8
    assert_same_fit(ours, theirs, tolerance)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=10 * tolerance, strict=True)
    assert ours.score(X, y, weights) == pytest.approx(theirs.score(X, y, weights), abs=tolerance)


@pytest.mark.parametrize("model", EVERY, ids=repr)
def test_a_fit_over_many_blocks_is_redone_if_a_copy_makes_it_imprecise(blocks_of, model):
    blocks_of(500)
    X, y, weights = problem(model, rows=3000)
    X[:, 4] = X[:, 0]
    ours, theirs = clone(model).fit(X, y, weights), peer(model).fit(X, y, weights)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-8)
    if not isinstance(model, Lasso):  # Its split between copies is not unique.
        assert_same_fit(ours, theirs, 1e-7)
    X[2500, 1] = np.nan
    with pytest.raises(DataError, match=r"NaN, at index \[2500, 1\]"):
        ours.fit(X, y)


def test_ridge_takes_an_alpha_for_each_target(backend):
    X, y, weights = problem(targets=3)
    model = Ridge(np.array([50.0, 0.0, 2.0]))
    assert_same_fit(model.fit(X, y, weights), peer(model).fit(X, y, weights))
    with pytest.raises(OptionError, match="2 penalties.*3 targets"):
        Ridge(np.array([1.0, 2.0])).fit(X, y)
    with pytest.raises(OptionError, match="alpha"):
        Ridge(np.array([1.0, -2.0, 1.0])).fit(X, y)


def deficient(kind):
    X, y, weights = (
        problem(rows=12, columns=30, targets=2) if kind == "wide" else problem(targets=2)
    )
    extra = {
        "wide": [],
        "copies": [X[:, :2], 3 * X[:, 0] - X[:, 4] + 7],
        "constants": [np.zeros(len(X)), np.full(len(X), 2.5)],
        "dummies": [np.eye(3)[np.arange(len(X)) % 3]],
    }
    return np.column_stack([*extra[kind], X]), y, weights


@pytest.mark.parametrize("kind", ["wide", "copies", "constants", "dummies"])
@pytest.mark.parametrize("intercept", [True, False])
def test_redundant_features_get_the_minimum_norm_answer(backend, kind, intercept):
    X, y, weights = deficient(kind)
    ours = LinearRegression(fit_intercept=intercept).fit(X, y, weights)
    theirs = peer(ours).fit(X, y, weights)
    assert_same_fit(ours, theirs)
    assert ours.rank_ == theirs.rank_
    assert_allclose(ours.singular_, theirs.singular_, atol=1e-10, strict=True)
    assert_same_fit(Ridge(0.0, fit_intercept=intercept).fit(X, y, weights), theirs)
    shrunk = Ridge(0.5, fit_intercept=intercept)
    assert_same_fit(shrunk.fit(X, y, weights), peer(shrunk).fit(X, y, weights))


@pytest.mark.parametrize("rows, columns", [(1, 3), (40, 220), (400, 200)])
def test_minimum_norm_with_one_row_or_many_terms(rows, columns):
    X, y, _ = problem(rows=rows, columns=columns)
    X[:, -1] = X[:, 0]
    assert_same_fit(LinearRegression().fit(X, y), reference.LinearRegression().fit(X, y))


def test_a_copy_among_ill_conditioned_features_takes_half():
    X = np.vander(np.arange(1.0, 30), 7, increasing=True)[:, 1:]
    model = LinearRegression().fit(np.column_stack([X, X[:, 2]]), 1 + X.sum(axis=1))
    assert_allclose(model.coef_, [1, 1, 0.5, 1, 1, 1, 0.5], rtol=1e-12)
    assert model.intercept_ == pytest.approx(1, rel=1e-12)


def test_a_feature_is_not_dropped_for_its_scale():
    X = problem()[0][:, :2] * [1e7, 1]
    model = LinearRegression().fit(X, X @ [1e-7, 2])
    assert_allclose(model.coef_, [1e-7, 2], rtol=1e-12)
    assert model.rank_ == 2


@pytest.mark.parametrize("first", [np.float32(10_000), 1.7e9, np.int64(1_700_000_000_000_000_000)])
def test_a_large_offset_leaves_the_slope_exact(first):
    X = first + np.arange(4).astype(type(first))[:, None]
    assert LinearRegression().fit(X, [1, 3, 5, 7]).coef_ == pytest.approx([2], rel=1e-12)


@pytest.mark.parametrize("model", REGRESSORS[2:] + POSITIVE[2:], ids=repr)
@pytest.mark.parametrize("intercept", [True, False])
def test_the_dual_gap_is_zero_at_the_minimum_and_bounds_the_excess_elsewhere(model, intercept):
    X, y, _ = problem()
    model = clone(model).set_params(fit_intercept=intercept).fit(X, y)
    assert abs(model.dual_gap_) < 1e-10

    def objective(b):
        residual = y - X @ b
        penalty = model.l1_ratio * abs(b).sum() + (1 - model.l1_ratio) * b @ b / 2
        return np.mean((residual - intercept * residual.mean()) ** 2) / 2 + model.alpha * penalty

    residual = y - X @ (0.8 * model.coef_)
    residual -= intercept * residual.mean()
    elsewhere = {"slopes": 0.8 * model.coef_[None], "pulls": (residual @ X)[None]}
    model._minimum = model._minimum._replace(**elsewhere, rss=np.array([residual @ residual]))
    assert model.dual_gap_ >= objective(0.8 * model.coef_) - objective(model.coef_) > 1e-3


@pytest.mark.parametrize("class_weight", [None, "balanced", {"no": 0.5, "yes": 4}])
@pytest.mark.parametrize("C, intercept", [(1.0, True), (0.01, False), (np.inf, True)])
def test_logistic_regression_agrees_with_scikit_learn(backend, class_weight, C, intercept):
    model = LogisticRegression(C=C, fit_intercept=intercept, class_weight=class_weight)
    X, y, weights = problem(model)
    labels, weights = np.array(["no", "yes"])[y], None if class_weight == "balanced" else weights
    ours, theirs = model.fit(X, labels, weights), peer(model).fit(X, labels, weights)
    assert_same_fit(ours, theirs, 1e-6)
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    for method in ("decision_function", "predict_proba", "predict_log_proba"):
        assert_allclose(
            getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-5, strict=True
        )
    assert ours.score(X, labels) == theirs.score(X, labels)


def test_balanced_classes_count_their_sample_weights():
    model = LogisticRegression(class_weight="balanced")
    X, y, _ = problem(model)
    counts = np.arange(len(y)) % 4
    repeated = peer(model).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_same_fit(model.fit(X, y, counts), repeated, 1e-6)


def test_unpenalised_logistic_regression_shares_a_slope_between_copies(backend):
    X, y, _ = problem(model := LogisticRegression(C=np.inf))
    single = peer(model).fit(X, y)
    model.fit(np.column_stack([X, X[:, 0]]), y)
    half = single.coef_[0, 0] / 2
    assert_allclose(model.coef_[0], [half, *single.coef_[0, 1:], half], rtol=1e-6)
    assert_allclose(model.intercept_, single.intercept_, rtol=1e-6)


def test_many_classes_also_fit_one_against_the_rest():
    X, y, _ = problem()
    labels = np.digitize(y, np.quantile(y, [0.3, 0.6]))
    ours, theirs = (
        OneVsRestClassifier(model).fit(X, labels).predict_proba(X)
        for model in (LogisticRegression(), peer(LogisticRegression()))
    )
    assert_allclose(ours, theirs, atol=1e-7)


@pytest.mark.parametrize(
    "model, name",
    [
        (LogisticRegression(dual=True), "dual=True"),
        (LogisticRegression(max_iter=2), "max_iter=2"),
        (Lasso(precompute=np.eye(5)), "precompute=<array>"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(model, name):
    with pytest.raises(OptionError, match=name):
        model.fit(*problem(model)[:2])


def test_an_elastic_net_needs_its_ratio():
    model = logistic("elasticnet", l1_ratio=None)
    with pytest.raises(ValueError, match="l1_ratio.*None"):
        model.fit(*problem(model)[:2])


@pytest.mark.skipif("alpha" not in PARAMETERS, reason="this scikit-learn has no such parameter")
@pytest.mark.parametrize("alpha", [0, 30.0])
def test_alpha_takes_the_place_of_c(alpha):
    X, y, weights = problem(model := LogisticRegression(alpha=alpha))
    assert_same_fit(model.fit(X, y, weights), peer(model).fit(X, y, weights), 1e-7)
    if "C" in PARAMETERS:
        with pytest.raises(OptionError, match="only alpha"):
            model.set_params(C=2).fit(X, y)


def test_a_cut_off_for_singular_values_is_refused():
    if "tol" not in LinearRegression().get_params():
        pytest.skip("this scikit-learn has no such parameter")
    with pytest.raises(OptionError, match="tol=0.01"):
        LinearRegression(tol=0.01).fit(*problem())


def test_callbacks_are_refused():
    with pytest.raises(OptionError, match="callbacks"):
        LogisticRegression().set_callbacks(object())


@pytest.mark.parametrize("model", EVERY, ids=repr)
@pytest.mark.parametrize("value, word", [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("where", ["X", "y", "sample_weight"])
def test_a_value_that_is_not_finite_is_an_error(backend, model, value, word, where):
    X, y, weights = problem(model)
    inputs = {"X": X, "y": y * 1.0, "sample_weight": weights}
    inputs[where][70] = value
    with pytest.raises(DataError, match=rf"Input {where} contains {word}, at index \[70"):
        clone(model).fit(**inputs)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, "frame"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_predict_finds_a_bad_value_even_under_a_coefficient_of_zero(form, value):
    form = pytest.importorskip("pandas").DataFrame if form == "frame" else form
    X, y, _ = problem()
    model = Lasso(1e3).fit(X, y)
    assert not model.coef_.any()
    X[7, 3] = value
    with pytest.raises(DataError, match=r"Input X contains .* \[7, 3\]"):
        model.predict(form(X))


@pytest.mark.parametrize("form", ["dense", "sparse", "device"])
def test_a_bad_value_is_an_error_in_a_row_of_no_weight(cupy, form):
    X, y, weights = problem()
    convert = {"dense": np.asarray, "sparse": sparse.csr_array, "device": cupy.asarray}[form]
    weights[::3] = 0
    assert_same_fit(Ridge().fit(convert(X), y, weights), reference.Ridge().fit(X, y, weights))
    X[9, 2] = np.nan
    with pytest.raises(DataError, match=r"NaN, at index \[9, 2\]"):
        Ridge().fit(convert(X), y, weights)


def test_a_class_of_no_weight_is_an_error():
    X, y, _ = problem(LogisticRegression())
    for class_weight, weights in [(None, y), ("balanced", y), ({0: 0, 1: 1}, None)]:
        with pytest.raises(DataError, match="classes has a weight of zero"):
            LogisticRegression(class_weight=class_weight).fit(X, y, weights)


@pytest.mark.parametrize(
    "model", [Ridge(-1.0), Lasso(selection="best"), ElasticNet(l1_ratio=2), LogisticRegression(C=0)]
)
def test_a_value_out_of_range_gets_scikit_learns_error(model):
    with pytest.raises(ValueError, match=f"parameter of {type(model).__name__} must be"):
        model.fit(*problem(model))


def test_bad_weights_are_errors():
    X, y, weights = problem()
    for bad, message in [(-weights, "negative"), (0 * weights, "zero"), (weights[1:], "119")]:
        with pytest.raises(DataError, match=message):
            Ridge().fit(X, y, bad)


@pytest.mark.parametrize("model", REGRESSORS + POSITIVE[:1], ids=repr)
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_partial_fit_gives_the_fit_to_all_the_rows(backend, model, start):
    X, y, weights = problem(targets=2)
    weights[:3] = 1.0
    streamed = getattr(clone(model), start)(X[:3], y[:3])
    for rows in (slice(3, 4), slice(4, 50), slice(50, None)):
        streamed = pickle.loads(pickle.dumps(streamed))
        streamed.partial_fit(X[rows], y[rows], weights[rows])
    assert_same_fit(streamed, clone(model).fit(X, y, weights), 1e-12)
    assert_same_fit(streamed.fit(X[:60], y[:60]), clone(model).fit(X[:60], y[:60]), 0)


def test_partial_fit_is_exact_far_from_zero():
    x, y = [10**9 + k * k for k in range(20)], [3 * k + k % 3 for k in range(20)]
    model = LinearRegression()
    for a, b in zip(x, y, strict=True):
        model.partial_fit([[a]], [b])
    mean = Fraction(sum(x), len(x))
    slope = sum((a - mean) * b for a, b in zip(x, y, strict=True)) / sum((a - mean) ** 2 for a in x)
    assert model.coef_[0] == pytest.approx(float(slope), rel=1e-15)


def test_partial_fit_continues_from_the_rounded_sums_of_a_large_fit(blocks_of):
    blocks_of(500)
    X, y, _ = problem(rows=4000)
    model = LinearRegression().fit(X[:3000], y[:3000])
    assert model._sums.gram.grams.float64_squares.any()
    assert_same_fit(model.partial_fit(X[3000:], y[3000:]), peer(model).fit(X, y), 1e-12)


def test_a_refused_batch_leaves_no_trace():
    X, y, _ = problem()
    model = Ridge().partial_fit(X[:60], y[:60])
    for bad in [(X * np.nan, y), (X[:, :4], y), (X, np.column_stack([y, y]))]:
        with pytest.raises(ValueError, match="NaN|4 features|2 targets"):
            model.partial_fit(*bad)
    assert_same_fit(model.partial_fit(X[60:], y[60:]), peer(model).fit(X, y))


@pytest.mark.parametrize("model", EVERY, ids=repr)
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_of_mixed_types_keep_their_names(model, library):
    X, y, _ = problem(model)
    columns = {"y": X[:, 0], "a b": X[:, 1] > 0, "": (9 * X[:, 2]).astype("i2"), "X": X[:, 3]}
    frame, plain = pytest.importorskip(library).DataFrame, np.column_stack([*columns.values()])
    ours, theirs = clone(model).fit(frame(columns), y), peer(model).fit(plain, y)
    assert_same_fit(ours, theirs, 1e-7)
    assert_allclose(ours.predict(frame(columns)), theirs.predict(plain), atol=1e-7)
    if not hasattr(reference.Ridge().fit(frame(columns), y), "feature_names_in_"):
        pytest.skip("this scikit-learn cannot read the names of this library's frames")
    assert list(ours.feature_names_in_) == list(columns)
    with pytest.raises(ValueError, match="same order"):
        ours.predict(frame(dict(reversed(columns.items()))))
    assert not hasattr(ours.fit(plain, y), "feature_names_in_")


def test_nullable_columns_are_numbers_and_text_is_refused():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"a": pd.array([0, 1, 2, 3], "Int64")})
    assert LinearRegression().fit(frame, [1, 3, 2, 6]).coef_ == pytest.approx([1.4])
    frame.loc[2, "a"] = None
    with pytest.raises(DataError, match=r"NaN, at index \[2, 0\]"):
        LinearRegression().fit(frame, [1, 3, 2, 6])
    with pytest.raises(ValueError, match="string"):
        LinearRegression().fit(pd.DataFrame({"a": list("wxyz")}), [1, 3, 2, 6])


@pytest.mark.parametrize("model", EVERY, ids=repr)
def test_float32_features_give_float32_results(model):
    X, y, _ = problem(model)
    X = X.astype(np.float32)
    ours = clone(model).fit(X, y)
    values = getattr(ours, "predict_proba", ours.predict)(X)
    assert ours.coef_.dtype == ours.intercept_.dtype == values.dtype == np.float32
    assert_same_fit(ours, peer(model).fit(X.astype(float), y), 1e-6)


@pytest.mark.parametrize("model", EVERY, ids=repr)
def test_sparse_features_from_a_pipeline_fit_as_dense_ones_do(model):
    X, y, _ = problem(model)
    levels = (X > 0).astype(int)
    ours = make_pipeline(OneHotEncoder(drop="first"), clone(model)).fit(levels, y)
    assert sparse.issparse(ours[0].transform(levels))
    theirs = peer(model).fit(levels, y)
    assert_same_fit(ours[1], theirs, 1e-7)
    assert_allclose(ours.predict(levels), theirs.predict(levels), atol=1e-7)


@pytest.mark.sweep
@pytest.mark.parametrize("form", ["C", "F", "int32", "strided", "frame"])
@pytest.mark.parametrize("model", [LinearRegression(), LogisticRegression()], ids=repr)
def test_x_is_never_copied_whole(model, form, monkeypatch):
    X, y, _ = problem(model, rows=300_000, columns=30)
    if form == "frame":
        columns = {f"c{j}": X[:, j].astype("f4" if j % 2 else "f8") for j in range(30)}
        X = pytest.importorskip("pandas").DataFrame(columns, copy=False)
    else:
        X = X[::-1] if form == "strided" else X.copy(form) if len(form) == 1 else X.astype(form)
    clone(model).fit(X[:70_000], y[:70_000]).predict(X[:70_000])
    monkeypatch.setenv("FASTREG_THREADS", "1")
    tracemalloc.start()
    try:
        clone(model).fit(X, y).predict(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * X.size


@pytest.mark.parametrize("model", EVERY, ids=repr)
def test_cupy_arrays_go_in_and_come_out(cupy, model):
    X, y, weights = problem(model)
    ours = clone(model).fit(*map(cupy.asarray, (X, y, weights)))
    theirs = peer(model).fit(X, y, weights)
    assert_same_fit(ours, theirs, 1e-7)
    for method in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
        if hasattr(theirs, method):
            values = getattr(ours, method)(cupy.asarray(X))
            assert isinstance(values, cupy.ndarray)
            assert_allclose(values.get(), getattr(theirs, method)(X), atol=1e-6, strict=True)
    assert ours.score(cupy.asarray(X), cupy.asarray(y)) == pytest.approx(theirs.score(X, y))
    assert isinstance(pickle.loads(pickle.dumps(ours)).predict(X), np.ndarray)
    X[5, 1] = np.nan
    for call in (ours.predict, lambda X: ours.fit(X, y)):
        with pytest.raises(DataError, match=r"NaN, at index \[5, 1\]"):
            call(cupy.asarray(X))


def test_partial_fit_takes_batches_from_either_device(cupy):
    X, y, _ = deficient("copies")
    model = LinearRegression().partial_fit(cupy.asarray(X[:50]), cupy.asarray(y[:50]))
    assert_same_fit(model.partial_fit(X[50:], y[50:]), peer(model).fit(X, y))


@pytest.mark.slow
@pytest.mark.parametrize("model, name", [(Lasso(), "alpha"), (LogisticRegression(), "C")])
def test_a_grid_search_over_a_pipeline_runs_in_two_processes(model, name):
    X, y, _ = problem(model)
    grid = {f"{type(model).__name__.lower()}__{name}": [0.01, 0.3, 5.0]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), m), grid, cv=3, n_jobs=jobs).fit(X, y)
        for m, jobs in ((model, 2), (peer(model), 1))
    )
    assert ours.best_params_ == theirs.best_params_
    assert_allclose(*(s.cv_results_["mean_test_score"] for s in (ours, theirs)), rtol=1e-8)


def test_the_advertising_split(backend, shared):
    data = pytest.importorskip("pandas").read_csv(shared / "tutorials" / "Advertising.csv")
    X, y = data[["TV", "radio", "newspaper"]], data["sales"]
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=1)
    model = LinearRegression().fit(X_train, y_train)
    wanted = [2.876966622, 0.04656456787, 0.1791581225, 0.003450464711]
    assert_allclose([model.intercept_, *model.coef_], wanted, rtol=1e-9)
    mae, mse = (m(y_test, model.predict(X_test)) for m in (mean_absolute_error, mean_squared_error))
    assert_allclose([mae, mse, mse**0.5], [1.066891708, 1.973045620, 1.404651423], rtol=1e-9)
