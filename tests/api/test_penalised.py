import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import D, frame
from sklearn import linear_model as sk
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastreg

TIGHT = {"tol": 1e-14, "max_iter": 1_000_000}
PAIRS = {
    "ridge": (fastreg.ridge, {"alpha": 30.0}, sk.Ridge),
    "lasso": (fastreg.lasso, {"alpha": 0.2}, sk.Lasso),
    "elastic_net": (fastreg.elastic_net, {"alpha": 0.2, "l1_ratio": 0.3}, sk.ElasticNet),
}


def problem(rows=200, terms=8, shared=1.0):
    random = np.random.default_rng(0)
    X = (
        random.normal(size=(rows, terms)) + shared * random.normal(size=(rows, 1)) + 3
    ) * random.uniform(0.5, 4, terms)
    y = X[:, :4] @ [1, -2, 0.5, 0.05] + random.normal(size=rows) * 3
    return {"X": X, "y": y, "w": random.uniform(0.5, 2, rows), "fold": np.arange(rows) % 4}


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("case", ["plain", "standardised", "no intercept", "positive"])
def test_agrees_with_scikit_learn(backend, blocks_of, name, case):
    (function, options, estimator), data = PAIRS[name], problem()
    scale = (
        StandardScaler().fit(data["X"], sample_weight=data["w"]).scale_
        if case == "standardised"
        else 1
    )
    flags = {"fit_intercept": case != "no intercept", "positive": case == "positive"}
    other = estimator(**options, **TIGHT, **flags).fit(data["X"] / scale, data["y"], data["w"])
    blocks_of(70)
    formula = "y ~ X" + " - 1" * (case == "no intercept")
    fit = function(
        formula,
        data,
        weights="w",
        standardize=case == "standardised",
        positive=flags["positive"],
        **options,
    )
    # scikit-learn's positive ridge is by L-BFGS, which stops short.
    tolerance = 1e-6 if (name, case) == ("ridge", "positive") else 1e-9
    assert_allclose(fit.coef[-8:], other.coef_ / scale, rtol=tolerance, atol=tolerance)
    assert_allclose(fit.predict(data), other.predict(data["X"] / scale), atol=100 * tolerance)
    assert fit.rss == pytest.approx(data["w"] @ fit.residuals(data) ** 2)
    assert np.isnan([*fit.se, *fit.p, fit.aic]).all()
    assert "std err" not in str(fit)


@pytest.mark.parametrize(
    ("rows", "terms", "shared"), [(200, 8, 300.0), (15, 40, 1.0), (100, 60, 30.0)]
)
@pytest.mark.parametrize("alpha", [1.0, 1e-3])
def test_the_lasso_meets_its_optimality_conditions(rows, terms, shared, alpha):
    data = problem(rows, terms, shared)
    data["X"][:, 5] = data["X"][:, 0]
    fit = fastreg.lasso("y ~ X", data, alpha=alpha, standardize=False)
    pull, slopes = data["X"].T @ fit.residuals(data) / rows, fit.coef[1:]
    assert fit.converged
    assert_allclose(pull[slopes != 0], alpha * np.sign(slopes[slopes != 0]), atol=1e-7)
    assert (abs(pull) <= alpha + 1e-7).all()


@pytest.mark.parametrize("name", PAIRS)
def test_a_constant_target_or_column(backend, name):
    function, options, _ = PAIRS[name]
    for chosen in (options, {"cv": 2}):
        assert_allclose(
            function("y ~ x + k", {"x": D["x"], "k": 0.1, "y": [5] * 4}, **chosen).coef,
            [5, 0, 0],
            atol=1e-14,
        )


def test_cross_validation_agrees_with_lasso_cv(backend, blocks_of):
    data = problem()
    other = sk.LassoCV(cv=PredefinedSplit(data["fold"]), **TIGHT).fit(data["X"], data["y"])
    blocks_of(70)
    fit = fastreg.lasso("y ~ X", data, cv="fold", standardize=False)
    assert_allclose(fit.path["alpha"], other.alphas_)
    assert_allclose(fit.path["mse"], other.mse_path_.mean(axis=1), rtol=1e-9)
    assert_allclose(fit.path["mse_se"], other.mse_path_.std(axis=1, ddof=1) / 2, rtol=1e-8)
    assert_allclose(
        [fit.alpha, *fit.coef], [other.alpha_, other.intercept_, *other.coef_], atol=1e-9
    )
    assert list(fit.coef) in fit.path["coef"].to_pylist()


def test_each_fold_is_standardised_by_its_own_training_rows(backend):
    data, alphas = problem(), [100, 10, 1, 0.1]
    search = GridSearchCV(
        make_pipeline(StandardScaler(), sk.Ridge()), {"ridge__alpha": alphas},
        scoring="neg_mean_squared_error", cv=PredefinedSplit(data["fold"]),
    ).fit(data["X"], data["y"])  # fmt: skip
    fit = fastreg.ridge("y ~ X", data, alpha=alphas, cv="fold")
    assert_allclose(fit.path["mse"], -search.cv_results_["mean_test_score"], rtol=1e-9)
    assert_allclose(fit.predict(data), search.predict(data["X"]), rtol=1e-9)


@pytest.mark.parametrize("rows", [300, pytest.param(100_000, marks=pytest.mark.large)])
def test_dealt_folds_depend_only_on_the_seed(backend, blocks_of, rows):
    data = problem(rows)
    first = fastreg.lasso("y ~ X", data)
    assert "5-fold" in str(first)
    assert_allclose(first.coef, fastreg.lasso("y ~ X", data, alpha=first.alpha).coef, atol=1e-10)
    assert first.path["mse"] != fastreg.lasso("y ~ X", data, seed=1).path["mse"]
    blocks_of(rows // 7)
    assert_allclose(
        fastreg.lasso("y ~ X", data, threads=3).path["mse"], first.path["mse"], rtol=1e-10
    )


@pytest.mark.parametrize("options", [{"alpha": 0.1}, {"cv": "k"}])
@pytest.mark.parametrize("function", [fastreg.ridge, fastreg.lasso])
def test_groups_and_targets(backend, function, options):
    data = frame()
    fits = function("y + c ~ a + b + g", data, by="h", **options)
    for (key, target), fit in fits.items():
        alone = function(f"{target} ~ a + b + g", data[data.h == key], **options, backend="cpu")
        assert_allclose(
            [fit.alpha, fit.r2, *fit.coef], [alone.alpha, alone.r2, *alone.coef], atol=1e-9
        )


def test_what_a_penalised_fit_refuses():
    fit = fastreg.ridge("y ~ x", D, alpha=1)
    for ask in (lambda: fit.predict_interval(D), lambda: fit.wald("x = 0"), fit.importance):
        with pytest.raises(fastreg.OptionError, match="no valid standard errors"):
            ask()
    for options in ({"alpha": -1}, {"cv": 1}, {"alpha": 1, "cv": 3}):
        with pytest.raises(fastreg.OptionError):
            fastreg.lasso("y ~ x", D, **options)
    with pytest.raises(TypeError, match="'cov'"):
        fastreg.lasso("y ~ x", D, cov="hc1")


def test_nearly_collinear_columns_in_one_block_get_exact_sums(backend, monkeypatch):
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 2000))
    data = {"a": a, "b": a + 1e-6 * b, "y": a + b + noise}
    exact = fastreg.lasso("y ~ a + b", data, alpha=1e-12).coef
    monkeypatch.setattr("fastreg.tuning.ALWAYS_EXACT_PRODUCTS", 0)
    np.testing.assert_array_equal(fastreg.lasso("y ~ a + b", data, alpha=1e-12).coef, exact)


@pytest.mark.large
def test_row_order_does_not_decide_cross_validation(backend):
    random, level = np.random.default_rng(0), np.arange(200_000) // 2000
    x, noise = random.normal(size=(2, 200_000))
    y = x + 3 * random.normal(size=100)[level] + noise
    for order in (slice(None), random.permutation(200_000)):
        fit = fastreg.ridge("y ~ x + C(g)", {"x": x[order], "g": level[order], "y": y[order]})
        assert_allclose([fit.coef[1], min(fit.path["mse"].to_pylist())], 1, atol=0.01)


@pytest.mark.parametrize("by", [None, "g"])
def test_a_column_of_too_many_folds_is_refused_at_the_first_block(monkeypatch, by):
    rows = np.arange(10**6)
    data = {"x": rows % 7, "y": rows % 5, "id": rows, "g": rows % 2}
    monkeypatch.setattr("fastreg.statistics.cross_products.CrossProducts.add", None)
    with pytest.raises(fastreg.LimitError, match="'id' makes over 10,000 folds"):
        fastreg.lasso("y ~ x", data, cv="id", by=by)
