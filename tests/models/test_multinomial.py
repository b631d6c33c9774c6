"""Multinomial regression."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from reference import frame
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import fastreg

FORMULA, CLASSES = "y ~ a + b + g", ["bus", "car", "train", "walk"]


def trips(rows=300):
    data, random = frame(rows), np.random.default_rng(3)
    utility = np.outer(data.a - 5, [0, 0.3, -0.2, 0.1]) + np.outer(data.b, [0, -0.5, 0.4, 1])
    return data.assign(y=np.array(CLASSES)[(utility + random.gumbel(size=(rows, 4))).argmax(1)])


def fitted(formula, data, **options):
    return fastreg.glm(formula, data, family="multinomial", **options)


def design(data):
    columns = [data.a**0, data.a, data.b, data.g == "north", data.g == "south"]
    return np.column_stack(columns).astype(float)


def theirs(data, columns=slice(None)):
    model = sm.MNLogit(data.y.map(CLASSES.index), design(data)[:, columns])
    return model.fit(disp=0, tol=1e-13)


def test_by_hand(backend, either_path):
    fit = fitted("y ~ x", {"x": np.repeat([0, 1], 4), "y": list("aabcabcc")})
    assert (fit.classes, fit.names, fit.df_model) == (list("abc"), ["Intercept", "x"], 2)
    assert_allclose(fit.coef, np.log([[0.5, 2], [0.5, 4]]), rtol=1e-10)
    assert_allclose(fit.se**2, [[1.5, 3.5], [1.5, 3]], rtol=1e-7)
    assert_allclose(fit.predict({"x": [0, 1]}), [[0.5, 0.25, 0.25], [0.25, 0.25, 0.5]])
    assert_allclose(fit.null_deviance, -2 * np.log([3 / 8, 2 / 8, 3 / 8]) @ [3, 2, 3])


@pytest.mark.parametrize("options", [{"cov": "hc1"}, {"cluster": "firm", "weights": "w"}])
def test_two_classes_are_a_binomial_fit(backend, options):
    data = trips().assign(y=lambda d: d.y.isin(["bus", "walk"]) * 1)
    fit, binomial = fitted(FORMULA, data, **options), fastreg.glm(FORMULA, data, **options)
    assert fit.classes == [0, 1]
    for name in ("coef", "se", "p", "deviance", "null_deviance", "df_resid"):
        assert_allclose(np.squeeze(getattr(fit, name)), getattr(binomial, name), rtol=1e-6)
    scores, expected = fit.score(data), binomial.score(data)
    for name in ("accuracy", "log_loss", "deviance", "mae", "mse"):
        assert_allclose(getattr(scores, name), getattr(expected, name), rtol=1e-8)


@pytest.mark.parametrize("options", [{}, {"freq": "k"}, {"where": "c > 2"}])
def test_agrees_with_statsmodels(backend, blocks_of, options):
    data = trips()
    data.loc[5, "b"], data.loc[9, "y"] = np.nan, None
    whole = data.loc[data.index.repeat(data.k)] if "freq" in options else data
    expected = theirs((whole.query(options["where"]) if "where" in options else whole).dropna())
    blocks_of(110)
    fit = fitted(FORMULA, data, **options)
    assert_allclose(fit.coef, expected.params.T, rtol=1e-8)
    assert_allclose([fit.se, fit.p], [expected.bse.T, expected.pvalues.T], rtol=1e-6)
    assert_allclose(fit.vcov, expected.cov_params(), rtol=1e-5, atol=1e-9)
    assert_allclose([fit.loglik, fit.aic, fit.bic], [expected.llf, expected.aic, expected.bic])
    assert_allclose(fit.null_deviance, -2 * expected.llnull, rtol=1e-6)
    assert_allclose(fit.predict(data), expected.predict(design(data)), rtol=1e-8)


def test_with_no_intercept_and_another_first_class(backend):
    data = trips()
    fit = fitted("C(y, ref='train') ~ 0 + a + b", data, cov="hc0")
    expected = theirs(data, [1, 2])
    coef = np.vstack([[0, 0], expected.params.T])
    assert fit.classes == ["train", "bus", "car", "walk"]
    assert_allclose(fit.coef, (coef - coef[2])[[0, 1, 3]], rtol=1e-8)
    assert_allclose(fit.predict(data), expected.predict()[:, [2, 0, 1, 3]], rtol=1e-8)
    assert_allclose(fit.null_deviance, 600 * np.log(4))
    robust = sm.MNLogit(data.y.map(fit.classes.index), data[["a", "b"]]).fit(disp=0, cov_type="HC0")
    assert_allclose(fit.se, robust.bse.T, rtol=1e-6)


@pytest.mark.parametrize("cluster", [None, "firm"])
def test_robust_errors(backend, blocks_of, cluster):
    data = trips()
    blocks_of(110)
    fit = fitted(FORMULA, data, weights="w", cov="hc1", cluster=cluster)
    X, w = design(data), data.w.to_numpy()
    p = softmax(np.column_stack([0 * w, X @ fit.coef.T]), axis=1)[:, 1:]
    errors = (data.y.to_numpy()[:, None] == CLASSES[1:]) - p
    scores = np.einsum("r,rk,rj->rkj", w, errors, X).reshape(300, 15)
    variances = p[:, :, None] * (np.eye(3) - p[:, None])
    bread = np.linalg.inv(np.einsum("r,rkl,ri,rj->kilj", w, variances, X, X).reshape(15, 15))
    assert abs(scores.sum(axis=0)).max() < 1e-9
    if cluster:
        scores = np.eye(17)[data.firm].T @ scores * (17 / 16 * 299 / 300) ** 0.5
    assert_allclose(fit.vcov, bread @ scores.T @ scores @ bread * 300 / 285, rtol=1e-5, atol=1e-9)


def test_a_ridge_is_scikit_learns_whichever_class_is_first(backend):
    data = trips()
    expected = LogisticRegression(C=0.05, solver="newton-cholesky", tol=1e-13)
    expected.fit(design(data)[:, 1:], data.y, data.w)
    options = {"alpha": 20.0, "standardize": False, "weights": "w"}
    fit = fitted(FORMULA, data, **options)
    assert_allclose(fit.coef[:, 1:], expected.coef_[1:] - expected.coef_[0], rtol=1e-7)
    assert_allclose(fit.deviance, fit.score(data).deviance, rtol=1e-8)
    other = fitted("C(y, ref='walk') ~ a + b + g", data, **options)
    assert_allclose(other.predict(data)[:, [1, 2, 3, 0]], fit.predict(data), rtol=1e-8)
    assert np.isnan(fit.se).all()


@pytest.mark.parametrize("options", [{}, {"alpha": 30.0, "weights": "w"}])
def test_a_sample_and_gradients_lead_to_the_same_fit(backend, blocks_of, monkeypatch, options):
    random = np.random.default_rng(0)
    X = random.normal(2, size=(6000, 13))
    y = (X @ random.normal(size=(13, 3)) / 8 + random.gumbel(size=(6000, 3))).argmax(axis=1)
    data = {"X": X, "y": y, "w": random.uniform(1, 2, 6000)}
    expected = fitted("y ~ X", data, backend="cpu", **options)
    blocks_of(3100)
    monkeypatch.setattr("fastreg.tuning.SAMPLE_ROWS", 1200)
    monkeypatch.setattr("fastreg.tuning.SAMPLE_ROWS_FOR_A_TERM", 1)
    if backend == "cuda":
        monkeypatch.setattr("fastreg.backends.cuda.Cuda.width_for_gradients", 12)
    sweeps, sweep = [], fastreg.solvers.irls.Irls._sweep
    monkeypatch.setattr(
        "fastreg.solvers.irls.Irls._sweep",
        lambda irls, *given: sweeps.append(irls.unweighted.counts[0]) or sweep(irls, *given),
    )
    fit = fitted("y ~ X", data, **options)
    assert sweeps.count(6000) <= 2
    assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], rtol=1e-6)


def test_groups_saving_and_writing(backend, blocks_of, tmp_path):
    blocks_of(70)
    data = trips(120)
    fits = fitted("y ~ a + b", data, by="h", cov="hc1", test="c > 8")
    fits.save(tmp_path / "fits.json")
    loaded, part = fastreg.load(tmp_path / "fits.json"), data[data.h == "q"]
    alone = fitted("y ~ a + b", part, cov="hc1", test="c > 8")
    assert loaded.coef.shape == (2, 3, 3) and loaded.classes == CLASSES
    assert_array_equal([loaded.coef, loaded.se], [fits.coef, fits.se])
    for found in (loaded["q"], pickle.loads(pickle.dumps(alone))):
        assert_allclose([found.coef, found.se], [alone.coef, alone.se], rtol=1e-6)
        assert_allclose(found.null_deviance, alone.null_deviance)
        assert_allclose(found.test.log_loss, alone.score(part, "c > 8").log_loss, rtol=1e-7)
    loaded.predict_to(part, tmp_path / "out.parquet", keep="firm")
    written = pq.read_table(tmp_path / "out.parquet").to_pandas()
    assert list(written) == ["firm", *(f"prediction[{c}]" for c in CLASSES), "status"]
    assert_allclose(written.iloc[:, 1:5], alone.predict(part), rtol=1e-7)
    table = loaded.table().to_pandas().set_index(["h", "class", "term"])
    assert table.loc["q", "train", "b"].coef == loaded.coef[1, 1, 2]


def test_reading_the_result():
    data = trips()
    fit = fitted(FORMULA, data)
    assert_array_equal(fit["b"].coef, fit.coef[:, 2])
    assert fit["train:b"].se == fit.se[1, 2] and fit.references == {"g": "east"}
    assert "walk:g[south]" in repr(fit) and "against y = 'bus'" in repr(fit)
    assert_allclose(fit.wald("car:b = 0").p, fit.p[0, 2])
    assert_allclose(fit.estimate("car:b - walk:b").value, fit.coef[0, 2] - fit.coef[2, 2])
    found = json.loads(json.dumps(fit.to_dict()))
    assert found["classes"] == CLASSES and found["coef"] == fit.coef.tolist()
    indicators, p = pd.get_dummies(data.y).to_numpy(), fit.predict(data)
    assert_allclose(fit.residuals(data), indicators - p)
    scores = fit.score(data.assign(y=data.y.mask(data.index < 7, "boat")))
    assert scores.n_skipped == 7
    assert scores.accuracy == (p.argmax(axis=1) == indicators.argmax(axis=1))[7:].mean()


def test_a_level_that_lacks_a_class_is_separation(backend, blocks_of):
    blocks_of(50)
    data = trips(90).query("not (g == 'south' and y == 'car')")
    with pytest.warns(fastreg.ConvergenceWarning, match=r"Separation: 'car:g\[south\]' can"):
        fit = fitted(FORMULA, data)
    assert not fit.converged and fit.undetermined == ["car:g[south]"]
    assert np.isnan(fit.coef).sum() == np.isnan(fit.se).sum() == 1
    limit = fitted(FORMULA, data, alpha=1e-9)
    assert limit.converged
    assert_allclose(fit.predict(data), limit.predict(data), atol=1e-6)


def test_a_group_that_lacks_a_class_gives_it_no_chance(backend):
    data = trips(150).query("not (h == 'p' and y == 'walk')")
    with pytest.warns(fastreg.ConvergenceWarning, match="Separation in 1 of the groups"):
        fits = fitted("y ~ b", data, by="h")
    alone = fitted("y ~ b", part := data[data.h == "p"])
    assert list(fits.status) == ["separation", "ok"] and np.isnan(fits.coef[0, 2]).all()
    assert_allclose([fits.coef[0, :2], fits.se[0, :2]], [alone.coef, alone.se], rtol=1e-6)
    assert_allclose(fits.predict(part), np.pad(alone.predict(part), ((0, 0), (0, 1))), atol=1e-8)


def test_a_redundant_term_is_dropped_for_every_class(backend):
    data = trips().assign(total=lambda d: d.a + d.b)
    fit, expected = fitted("y ~ a + b + total", data), fitted("y ~ a + b", data)
    assert fit.aliased == ["car:total", "train:total", "walk:total"] and not fit.undetermined
    assert_allclose([fit.coef[:, :3], fit.se[:, :3]], [expected.coef, expected.se], rtol=1e-7)
    assert np.isnan(fit.coef[:, 3]).all() and fit.df_resid == expected.df_resid
    assert_allclose(fit.predict(data), expected.predict(data), rtol=1e-8)
    assert np.isnan(fit.predict(data.assign(total=0.0), "nan")).all()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("a ~ b", {}, "at most 200 classes"),
        ("y ~ b", {"where": "y == 'car'"}, "only 'car'"),
        ("y ~ b | firm", {}, "cannot absorb"),
        ("y ~ b", {"offset": "a"}, "no offset"),
        ("y ~ b", {"cov": "hc3"}, "no 'hc3'"),
        ("y ~ b", {"link": "probit"}, "link of the multinomial"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(fastreg.FastregError, match=message):
        fitted(formula, trips(), **options)
