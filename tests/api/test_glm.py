import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from reference import assert_same_terms, frame
from scipy.special import expit
from scipy.stats import binom
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import fastreg

FAMILIES = {"binomial": sm.families.Binomial, "poisson": sm.families.Poisson}


def outcomes(rows=200):
    data, random = frame(rows), np.random.default_rng(5)
    eta = 0.3 * data.a - 0.6 * data.b - 1.5 + 0.5 * (data.g == "south")
    return data.assign(
        binomial=1 * (random.random(rows) < expit(eta)),
        poisson=random.poisson(np.exp(eta) * data.c),
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("terms", ["a + b + g", "a + b - 1"])
@pytest.mark.parametrize(
    "options", [{}, {"offset": "log(c)", "freq": "k"}, {"cov": "hc0"}, {"cluster": "firm"}]
)
def test_agrees_with_statsmodels(backend, blocks_of, family, terms, options):
    data = outcomes()
    data.loc[[3, 9], "a"] = np.nan
    whole, formula = data.dropna(), f"{family} ~ {terms}"
    whole = whole.loc[whole.index.repeat(whole.k)] if "freq" in options else whole
    offset = np.log(whole.c) if "offset" in options else None
    robust = (
        {"cov_type": "cluster", "cov_kwds": {"groups": whole.firm}}
        if "cluster" in options
        else {"cov_type": "HC0" if "cov" in options else "nonrobust"}
    )
    other = smf.glm(formula, whole, family=FAMILIES[family](), offset=offset).fit(
        tol=1e-13, **robust
    )
    blocks_of(120)
    fit = fastreg.glm(formula, data, family=family, **options)
    assert (fit.converged, fit.n, fit.n_dropped) == (True, other.nobs, 2)
    for ours, theirs in (
        (fit.coef, other.params),
        (fit.se, other.bse),
        (fit.odds_ratios, np.exp(other.params)),
    ):
        assert_same_terms(fit, ours, theirs, 1e-7)
    assert_allclose(
        [fit.deviance, fit.aic, fit.loglik], [other.deviance, other.aic, other.llf], rtol=1e-9
    )
    if "cluster" not in options:
        assert_same_terms(fit, np.log(fit.p + 1e-300), np.log(other.pvalues + 1e-300), 1e-7)
        expected = other.get_prediction(whole, offset=offset).summary_frame()
        found = fit.predict_interval(whole, "confidence").to_pandas()
        assert_allclose(found, expected[["mean", "mean_ci_lower", "mean_ci_upper"]], rtol=1e-7)


def test_shares_of_trials(backend):
    data = outcomes().assign(trials=lambda d: d.poisson + 3, share=lambda d: d.k / d.trials)
    other = sm.GLM(
        np.column_stack([data.k, data.trials - data.k]),
        sm.add_constant(data.a),
        FAMILIES["binomial"](),
    ).fit(tol=1e-13)
    fit = fastreg.glm("share ~ a", data, weights="trials")
    assert_allclose(
        [*fit.coef, *fit.se, fit.deviance, fit.aic],
        [*other.params, *other.bse, other.deviance, other.aic],
        rtol=1e-7,
    )


@pytest.mark.large
@pytest.mark.parametrize("family", FAMILIES)
def test_a_warm_start_takes_few_passes(backend, tmp_path, family):
    data = outcomes(200_000).assign(twice=lambda d: 2 * d.a)
    data.to_parquet(tmp_path / "d.parquet", row_group_size=50_000)
    other = smf.glm(f"{family} ~ g + a + b", data, family=FAMILIES[family]()).fit(tol=1e-13)
    fit = fastreg.glm(f"{family} ~ g + a + b + twice", tmp_path / "d.parquet", family=family)
    assert fit.aliased == ["twice"]
    assert_allclose([*fit.coef[:-1], *fit.se[:-1]], [*other.params, *other.bse], rtol=1e-7)
    assert fit.iterations <= 4


def test_targets_of_labels_and_booleans(backend):
    data = outcomes().assign(
        text=lambda d: np.where(d.binomial, "yes", "no"), flag=lambda d: d.binomial > 0
    )
    data.loc[0, ["text", "a"]] = None, 1.0
    expected = fastreg.glm("binomial ~ a", data[1:])
    fit = fastreg.glm("text ~ a", data)
    assert "The event is text = 'yes'" in str(fit)
    assert fit.n_dropped == 1
    assert_allclose(fit.coef, expected.coef)
    assert_allclose(fastreg.glm("flag ~ a", data[1:]).coef, expected.coef)
    assert fit.score(data).auc == expected.score(data[1:]).auc


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("binomial", [0, 1, 2, 1], "'y' is 2 at row 3"),
        ("poisson", [0, -1, 2, 1], "'y' is -1 at row 2"),
        ("binomial", list("abca"), "two levels"),
        ("binomial", list("aaaa"), "two levels"),
        ("poisson", list("abab"), "holds labels"),
        ("gama", [1, 2, 3, 4], "family must be"),
    ],
)
def test_bad_targets(backend, family, y, message):
    with pytest.raises(fastreg.FastregError, match=message):
        fastreg.glm("y ~ x", {"x": [1, 2, 3, 4], "y": y}, family=family)


@pytest.mark.parametrize(
    ("family", "x", "y", "blamed"),
    [
        ("binomial", [1, 2, 3, 4], [0, 0, 1, 1], "'x'"),
        ("binomial", [1, 2, 2, 3], [0, 0, 1, 1], "'x'"),
        ("binomial", list("aabbcc"), [0, 1, 0, 1, 1, 1], r"'x\[c\]'"),
        ("poisson", list("aabbcc"), [3, 1, 0, 0, 9, 1], r"'x\[b\]'"),
    ],
)
def test_separation_is_named(backend, family, x, y, blamed):
    with pytest.warns(fastreg.ConvergenceWarning, match=f"Separation: {blamed} can"):
        fit = fastreg.glm("y ~ x", {"x": x, "y": y}, family=family)
    assert not fit.converged
    assert "Separation" in str(fit)


def test_far_tails_and_wild_first_steps_still_converge(backend):
    x, y = [-900, -2, -1, 0, 1, 2, 900], [0, 0, 1, 0, 1, 1, 1]
    fit = fastreg.glm("y ~ x", {"x": x, "y": y})
    assert_allclose(fit.coef, fastreg.glm("y ~ x", {"x": x[1:-1], "y": y[1:-1]}).coef)
    assert fit.predict({"x": [-300, 1e5]}).tolist() == [
        pytest.approx(np.exp(fit.coef @ [1, -300])),
        1,
    ]
    data = {"x": np.array([0, 1, 2, 3, 40.0]), "y": np.array([1e6, 3, 0, 1e3, 2])}
    fit = fastreg.glm("y ~ x", data, family="poisson")
    assert fit.converged
    assert_allclose(np.array([np.ones(5), data["x"]]) @ fit.residuals(data), 0, atol=1e-6)


@pytest.mark.parametrize("standardize", [False, True])
def test_ridge_penalty(backend, standardize):
    data = outcomes()
    X = data[["a", "b"]] / (data[["a", "b"]].std(ddof=0) if standardize else 1)
    other = LogisticRegression(C=1 / 7, solver="newton-cholesky", tol=1e-13).fit(X, data.binomial)
    fit = fastreg.glm("binomial ~ a + b", data, alpha=7, standardize=standardize)
    assert_allclose(fit.predict(data), other.predict_proba(X)[:, 1], rtol=1e-8)
    assert np.isnan(fit.se).all()
    assert fastreg.glm("y ~ x", {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, alpha=1e-3).converged


@pytest.mark.parametrize("most_exact", [1000, 50])
def test_classification_scores(backend, blocks_of, monkeypatch, most_exact):
    monkeypatch.setattr("fastreg.statistics.descriptive.roc._MOST_EXACT_ROWS", most_exact)
    data = outcomes().round({"a": 0})
    blocks_of(60)
    fit = fastreg.glm("binomial ~ a + g", data, test="year > 2018", freq="k")
    test = data[data.year > 2018]
    p, options = fit.predict(test), {"y_true": test.binomial, "sample_weight": test.k}
    assert fit.test.accuracy == pytest.approx(metrics.accuracy_score(y_pred=p > 0.5, **options))
    assert fit.test.log_loss == pytest.approx(
        metrics.log_loss(test.binomial, p, sample_weight=test.k)
    )
    assert (
        abs(fit.test.auc - metrics.roc_auc_score(y_score=p, **options))
        <= fit.test.auc_error + 1e-12
    )
    assert (fit.test.auc_error == 0) == (most_exact == 1000)


def test_groups(backend):
    data = outcomes(300)
    data.loc[data.g == "east", "binomial"] = 1 * (data.a > 5)
    with pytest.warns(fastreg.ConvergenceWarning, match="Separation in 1 of the groups"):
        fits = fastreg.glm("binomial ~ a + h", data, by="g", cov="hc3", test="year > 2021")
    assert list(fits.status) == ["separation", "ok", "ok"]
    for key in ("north", "south"):
        alone, fit = (
            fastreg.glm("binomial ~ a + h", data[data.g == key], cov="hc3", test="year > 2021"),
            fits[key],
        )
        assert_allclose(
            [*fit.coef, *fit.se, fit.aic, fit.test.auc],
            [*alone.coef, *alone.se, alone.aic, alone.test.auc],
            rtol=1e-7,
        )


@pytest.mark.parametrize(("family", "y"), [("binomial", 0), ("binomial", 1), ("poisson", 0)])
@pytest.mark.parametrize("alpha", [0.0, 1e-3, 10.0])
@pytest.mark.parametrize("scale", [1e-6, 1])
def test_no_penalty_mends_a_target_of_one_value(backend, family, y, alpha, scale):
    data = {"x": scale * np.arange(1, 5), "y": [y] * 4}
    with pytest.warns(fastreg.ConvergenceWarning, match="Separation: the target has only one"):
        assert not fastreg.glm("y ~ x", data, family=family, alpha=alpha).converged


@pytest.mark.parametrize("weight", [1e-30, 1])
@pytest.mark.parametrize("scale", [1e-20, 1])
@pytest.mark.parametrize("far", [99999, 1e12, 1e100])
def test_a_far_row_is_not_separation(backend, either_path, far, scale, weight):
    x, y = np.array([0, 0, 0, 0, 1, 1, 1, 1, far]) * scale, [0, 0, 0, 1, 0, 1, 1, 1, 1]
    fit = fastreg.glm("y ~ x", {"x": x, "y": y, "w": weight}, weights="w")
    assert fit.converged
    assert_allclose(fit.coef, [-np.log(3), np.log(9) / scale], rtol=1e-9)


def test_a_far_row_that_goes_against_the_others_holds_the_slope(backend):
    data = {"x": np.array([0, 0, 0, 0, 1, 1, 1, 1, 1e12]), "y": [0, 0, 0, 1, 0, 1, 1, 1, 0]}
    fit = fastreg.glm("y ~ x", data)
    assert fit.converged
    assert fit.predict(data)[-1] == pytest.approx(1e-12, rel=1e-4, abs=0)


@pytest.mark.parametrize("scale", [1e-60, 1e-12, 1e12])
def test_the_verdict_does_not_depend_on_the_scale_of_counts(backend, either_path, scale):
    data = {"x": list("aabbcc"), "y": np.array([3, 1, 0, 4, 9, 1]) * scale}
    fit = fastreg.glm("y ~ x", data, family="poisson")
    assert_allclose(fit.coef, np.log([2 * scale, 1, 2.5]), atol=1e-9)
    data["y"][3] = 0
    with pytest.warns(fastreg.ConvergenceWarning, match=r"Separation: 'x\[b\]' can"):
        fastreg.glm("y ~ x", data, family="poisson")


@pytest.mark.large
def test_rare_levels_do_not_spoil_a_warm_start(backend):
    """The sample has no events of one rare level, and only events of another."""
    random, rows = np.random.default_rng(0), 200_000
    level, y = random.integers(20, size=rows), random.random(rows) < 0.25
    sampled, others = np.arange(0, 70, 7), np.arange(1, 140, 7)
    level[sampled], y[sampled] = np.repeat([20, 21], 5), np.repeat([False, True], 5)
    level[others], y[others] = np.repeat([20, 21], 10), np.tile(np.arange(10) < 3, 2)
    fit = fastreg.glm("y ~ C(level)", {"level": level, "y": y}, alpha=1)
    assert fit.converged and fit.iterations < 15
    assert_allclose(fit.predict({"level": [20, 21]}), [3 / 15, 8 / 15], rtol=1e-4)


@pytest.mark.large
def test_a_far_row_outside_the_sample_does_not_spoil_a_warm_start(backend):
    random = np.random.default_rng(0)
    x = random.normal(size=200_000)
    data = {"x": x, "y": random.poisson(np.exp(0.5 * x))}
    x[1] = 400
    fit = fastreg.glm("y ~ x", data, family="poisson")
    assert fit.converged and fit.iterations < 30
    assert_allclose(np.array([x**0, x]) @ fit.residuals(data), 0, atol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cov", ["hc2", "hc3"])
def test_leverage_holds_the_variance(backend, blocks_of, family, cov):
    data = outcomes()
    other = smf.glm(f"{family} ~ a + b", data, family=FAMILIES[family]()).fit(tol=1e-13)
    room = 1 - other.get_hat_matrix_diag()
    scores = other.model.score_obs(other.params) / room[:, None] ** (0.5 if cov == "hc2" else 1)
    blocks_of(70)
    fit = fastreg.glm(f"{family} ~ a + b", data, family=family, cov=cov)
    assert_allclose(fit.se, np.linalg.norm(scores @ other.cov_params(), axis=0), rtol=1e-7)


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_enter_the_likelihood_and_the_scores(backend, blocks_of, family):
    """Rates of exposures, or shares of trials."""
    data = outcomes().assign(w=lambda d: d.poisson + 3.0, y=lambda d: d.k / d.w)
    model = FAMILIES[family]()
    is_held, train = data.year > 2021, data[data.year <= 2021]
    other = smf.glm("y ~ a", train, family=model, var_weights=train.w).fit(tol=1e-13)
    blocks_of(70)
    fit = fastreg.glm("y ~ a", data, family=family, weights="w", test="year > 2021")
    assert fit.deviance == pytest.approx(other.deviance)
    trials = binom.logpmf(train.k, train.w, other.fittedvalues).sum()
    assert fit.loglik == pytest.approx(other.llf if family == "poisson" else trials)
    assert fit.score(train).deviance == pytest.approx(other.deviance)
    held = data[is_held]
    mean = other.predict(held)
    assert fit.test.deviance == pytest.approx(model.deviance(held.y, mean, held.w))
    assert fit.score(data, where="year > 2021") == fit.test
    assert fit.test.mae == pytest.approx(abs(held.y - mean).mean())
    assert fit.score(held[["y", "a"]]).deviance == pytest.approx(model.deviance(held.y, mean))
    if family == "binomial":
        y, p = np.repeat([1, 0], len(held)), np.tile(mean, 2)
        trials = {"sample_weight": np.append(held.k, held.w - held.k)}
        assert fit.test.log_loss == pytest.approx(metrics.log_loss(y, p, **trials))
        assert fit.test.auc == pytest.approx(metrics.roc_auc_score(y, p, **trials))
        assert fit.test.accuracy == pytest.approx(metrics.accuracy_score(y, p > 0.5, **trials))


def test_a_joint_test_is_chi_squared(backend):
    data = outcomes()
    other = smf.glm("binomial ~ g + a + b", data, family=FAMILIES["binomial"]()).fit(tol=1e-13)
    expected = other.wald_test("g[T.north] = 0, g[T.south] = 0", scalar=True)
    fit = fastreg.glm("binomial ~ g + a + b", data)
    found = fit.wald("g[north]", "g[south]")
    assert_allclose([found.chi2, found.p], [expected.statistic, expected.pvalue], rtol=1e-7)
    assert fit.anova()["p"][0].as_py() == pytest.approx(expected.pvalue)


def test_a_held_out_mean_that_overflows_is_an_infinite_error(backend):
    data = {"x": [0, 1, 2, 3, 1e5], "y": [1, 3, 2, 6, 4]}
    fit = fastreg.glm("y ~ x", data, family="poisson", test="x > 9")
    assert (fit.converged, fit.test.n, fit.test.mae) == (True, 1, np.inf)


@pytest.mark.parametrize(
    ("target", "labels", "event"),
    [
        ("y", ["no", "Yes"], "Yes"),
        ("y", ["FALSE", "true"], "true"),
        ("C(y)", [1, 2], "2"),
        ("C(y, ref='Yes')", ["Yes", "no"], "no"),
        ("C(y, ref=2)", [2, 1], "1"),
        ("y", pd.Categorical(["well", "Ill"], ["well", "Ill"], ordered=True), "Ill"),
    ],
)
def test_the_event(backend, tmp_path, target, labels, event):
    events = np.array([0, 1, 0, 1, 1])
    data = {"x": range(5), "y": pd.Series(labels).take(events).reset_index(drop=True)}
    fastreg.glm(f"{target} ~ x", data).save(tmp_path / "m.json")
    fit, plain = fastreg.load(tmp_path / "m.json"), fastreg.glm("y ~ x", {**data, "y": events})
    assert f"The event is y = {event!r}" in str(fit)
    assert_allclose(fit.coef, plain.coef)
    assert fit.score(data).deviance == pytest.approx(plain.deviance)
    with pytest.raises(fastreg.FormulaError, match="no level 'maybe'"):
        fastreg.glm("C(y, ref='maybe') ~ x", data)
