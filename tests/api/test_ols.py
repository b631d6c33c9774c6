import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from reference import CURVE, D, assert_same_terms, frame

import fastreg

FEET = [150, 200, 250, 300, 350, 400, 600]


def test_five_points(backend):
    fit = fastreg.ols("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [3, 4, 2, 4, 5]})
    assert_allclose([*fit.coef, fit.r2], [2.4, 0.4, 1.6 / 5.2])
    assert fit.backend == backend
    assert str(fit).splitlines()[-1].startswith(backend)


@pytest.mark.parametrize(
    ("fourth", "expected"),
    [
        (9450, [1774.06914894, 28.74734043, 21897.2074468]),
        (8450, [1579.92021277, 28.90691489, 21814.7606383]),
    ],
)
def test_house_prices(backend, fourth, expected):
    prices = [6450, 7450, 8450, fourth, 11450, 15400, 18450]
    fit = fastreg.ols("price ~ square_feet", {"square_feet": FEET, "price": prices})
    assert_allclose([*fit.coef, *fit.predict({"square_feet": 700})], expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ t + t^2", [4.387482143, 1.065966737, -0.04446603641, 0.8996187912]),
        ("y ~ sqrt(t) + I(t^0.25)", [-16.87682761, -7.353773409, 28.37270015, 0.9933147241]),
        ("y ~ I(1/t)", [10.85228085, -7.39085966, 0.9721797224]),
    ],
)
def test_curves(backend, blocks_of, formula, expected):
    blocks_of(5)
    fit = fastreg.ols(formula, CURVE)
    assert_allclose([*fit.coef, fit.r2], expected, rtol=1e-9)


def test_tutorial_files(backend, shared):
    fit = fastreg.ols(
        "`Brain Weight(grams)` ~ `Head Size(cm^3)`", shared / "tutorials/headbrain.csv"
    )
    assert fit.names == ["Intercept", "Head Size(cm^3)"]
    assert_allclose([*fit.coef, fit.r2], [325.573421049442, 0.263429339489399, 0.639311719957])
    for formula in ("sales ~ TV + radio + newspaper", "sales ~ ."):
        fit = fastreg.ols(formula, shared / "tutorials/Advertising.csv")
        assert_allclose(fit.coef, [2.938889369, 0.04576464546, 0.1885300169, -0.001037493042], 1e-9)
        assert_allclose(
            fit.se, [0.3119082363, 0.001394896807, 0.008611233967, 0.005871009647], 1e-9
        )
    assert "skips the row labels" in str(fit)


@pytest.mark.parametrize("rows", [17, 1000])
@pytest.mark.parametrize("formula", ["y ~ a + b + c", "y ~ a + g + b:g", "y ~ a + b - 1"])
@pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"freq": "k"}, {"weights": "w", "freq": "k"}]
)
def test_agrees_with_statsmodels(backend, blocks_of, rows, formula, options):
    data = frame(120)
    data.loc[[3, 50], "a"], data.loc[7, "y"] = np.nan, np.nan
    whole = data.dropna()
    whole = whole.loc[whole.index.repeat(whole.k)] if "freq" in options else whole
    other = smf.wls(formula, whole, weights=whole.w if "weights" in options else 1.0).fit()
    blocks_of(rows)
    fit = fastreg.ols(formula, data, **options)
    other_names = other.params.rename(lambda n: n.replace("[T.", "["))
    assert sorted(fit.names) == sorted(other_names.index)
    for ours, theirs in ((fit.coef, other.params), (fit.se, other.bse), (fit.t, other.tvalues)):
        assert_same_terms(fit, ours, theirs)
    assert_same_terms(fit, fit.p, other.pvalues, 1e-8)
    assert_same_terms(fit, fit.conf_int(0.9)["upper"], other.conf_int(0.1)[1])
    assert (fit.n, fit.n_dropped, fit.df_resid) == (other.nobs, 3, other.df_resid)
    assert_allclose(
        [fit.rss, fit.sigma**2, fit.r2, fit.adj_r2, fit.f, fit.f_p, fit.loglik],
        [
            other.ssr,
            other.scale,
            other.rsquared,
            other.rsquared_adj,
            other.fvalue,
            other.f_pvalue,
            other.llf,
        ],
        rtol=1e-9,
    )
    # R counts sigma as a parameter, and statsmodels does not.
    assert_allclose([fit.aic, fit.bic], [other.aic + 2, other.bic + np.log(fit.n)], rtol=1e-9)


def test_weights_counts_and_no_intercept(backend):
    fit = fastreg.ols(
        "y ~ x", {"x": [*D["x"], 9], "y": [*D["y"], 100], "w": [1, 1, 1, 1, 0]}, weights="w"
    )
    assert (fit.n, fit.n_dropped, round(fit.se[1], 6)) == (4, 0, 0.648074)
    fit = fastreg.ols("y ~ x", {**D, "k": [2, 1, 1, 3]}, freq="k", cov="hc0")
    assert_allclose([fit.coef[1], fit.se[1]], [1.5875, 0.102531], rtol=5e-6)
    fit = fastreg.ols("y ~ 0 + x", D)
    assert_allclose([*fit.coef, fit.r2], [25 / 14, 0.892857], rtol=1e-6)
    assert "uncentred" in str(fit)


def test_degenerate_fits(backend):
    flat = fastreg.ols("y ~ x", {"x": D["x"], "y": [5] * 4})
    assert_array_equal(flat.coef, [5, 0])
    mean = fastreg.ols("y ~ 1", D)
    assert_allclose([*mean.coef, *mean.predict({"x": [1, 2]}), mean.r2], [3, 3, 3, 0])
    single = fastreg.ols("y ~ x", {"x": [1], "y": [2]})
    assert (single.aliased, single.df_resid, np.isnan(single.se[0])) == (["x"], 0, True)
    assert all("rows read" in str(fit) and fit.to_dict()["n"] for fit in (flat, mean, single))


def test_blocks_with_no_usable_row(backend, blocks_of):
    blocks_of(2)
    data = {name: np.concatenate([[np.nan] * 4, values]) for name, values in D.items()}
    fit = fastreg.ols("y ~ x", data)
    assert_allclose([*fit.coef, fit.n_dropped], [0.9, 1.4, 4])
    assert "4 dropped" in str(fit)


def test_inputs_are_not_changed(backend):
    data = frame(50)
    X, y, w = np.asfortranarray(data[["a", "b"]]), data.y.to_numpy(), data.w.to_numpy()
    kept = [array.copy() for array in (X, y, w)]
    X.flags.writeable = False
    first, again = (
        fastreg.ols("y ~ X", {"X": X, "y": y, "w": w}, weights="w", cov="hc1") for _ in "12"
    )
    assert first.names == ["Intercept", "X[0]", "X[1]"]
    assert_array_equal(first.se, again.se)
    for array, before in zip((X, y, w), kept, strict=True):
        assert_array_equal(array, before)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"x": [0, 1, np.inf, 3]}, {}, "'x' is infinite at row 3"),
        ({"y": [0, 1, 2, -np.inf]}, {}, "'y' is infinite at row 4"),
        ({"w": [1, -2, 1, 1]}, {"weights": "w"}, "'w' has the negative weight -2 at row 2"),
        ({"w": [1, np.inf, 1, 1]}, {"freq": "w"}, "'w' is infinite at row 2"),
        ({"x": [0, None, 2, 3]}, {"missing": "raise"}, "'x' has no value at row 2"),
        ({"x": [np.nan] * 4}, {}, "no usable rows.*'x'"),
        ({"x": [], "y": []}, {}, "no usable rows: the data is empty"),
        ({}, {"where": "x > 9"}, "no usable rows: where"),
        ({"x": [1, 2]}, {}, "'x' has 2 rows"),
        ({"x": D["x"] * 1e200}, {}, "'x' are too large"),
        ({"x": D["x"] * 1e-200}, {}, "'x' are too small"),
        ({"y": list("abab")}, {}, "target 'y' holds labels"),
        ({}, {"weights": "X"}, "no column 'X'. Did you mean 'x'"),
        ({}, {"weights": np.ones(4)}, "takes column names"),
        ({}, {"cov": "hc9"}, "cov must be one of"),
        ({}, {"threads": 0}, "threads must be"),
        ({}, {"test": 1.5}, "test must be"),
    ],
)
def test_bad_input_names_its_cause(backend, blocks_of, change, options, message):
    blocks_of(2)
    with pytest.raises(fastreg.FastregError, match=message):
        fastreg.ols("y ~ x", {**D, **change}, **options)


def test_a_bad_value_in_a_row_that_is_left_out_is_no_error(backend):
    data = pd.DataFrame(
        {"x": [*D["x"], np.inf, np.inf], "y": [*D["y"], np.nan, 7], "keep": [True] * 5 + [False]}
    )
    assert_allclose(fastreg.ols("y ~ log(x + 1) + x", data, where="keep").n, 4)


def test_heavy_loss_to_gaps_is_blamed(backend):
    data = frame(60)
    data.loc[:39, "b"] = np.nan
    with pytest.warns(fastreg.FastregWarning, match="dropped 40 of 60 rows. Most are in 'b'"):
        fastreg.ols("y ~ a + b", data)


def test_metrics(backend, blocks_of):
    from sklearn import metrics

    small = fastreg.metrics.regression(np.array([10, 200], np.uint8), np.array([30, 100], np.uint8))
    assert (small.n, small.mse, small.mae) == (2, 5200, 60)
    blocks_of(37)
    truth, noise = np.random.default_rng(0).normal(size=(2, 500)) + np.array([[1e8], [0]])
    guess, k = truth + noise, np.arange(500) % 3
    found = fastreg.metrics.regression(
        np.append(truth, np.nan), np.append(guess, 1), freq=np.append(k, 1)
    )
    functions = (
        metrics.mean_absolute_error,
        metrics.mean_squared_error,
        metrics.root_mean_squared_error,
        metrics.r2_score,
    )
    assert_allclose(
        [found.mae, found.mse, found.rmse, found.r2],
        [f(truth, guess, sample_weight=k) for f in functions],
        atol=1e-12,
    )
    assert (found.n, found.n_skipped) == (k.sum(), 1)
    with pytest.raises(fastreg.DataError, match="'y_pred' is infinite at row 2"):
        fastreg.metrics.regression([1, 2], [1, np.inf])
