import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg
from fastreg.errors import FormulaError

V = {"z": [0, 0, 0, 1, 1, 1], "x": [1, 2, 3, 3, 4, 5], "y": [6, 3, 0, 9, 6, 3]}


def market(rows=240):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(rows, 6)), columns=["c", "z1", "z2", "z3", "u", "v"])
    data["c"] += 100
    data["firm"], data["year"] = np.divmod(np.arange(rows), 12)
    data["g"], data["w"] = rng.choice(list("abc"), rows), rng.uniform(0.5, 2, rows)
    data["p"] = data.z1 + data.z3 + data.u + data.firm / 9
    data["q"] = data.z2 - data.z3 + data.v + (data.g == "b")
    data["y"] = data.c + 2 * data.p - data.q + data.u * (1 + data.z1**2) + data.year
    return data


def test_known_answers(backend, either_path):
    fit = fastreg.ols("y ~ 1 | x ~ z", V)
    assert fit.names == ["Intercept", "x"]
    assert_allclose(
        [*fit.coef, fit.rss, fit.se[1], fit.r2], [0, 1.5, 81, 1.837117, -0.636364], 1e-6, 1e-12
    )
    assert_allclose([*fit.first_stage_f, fit.cragg_donald, *fit.predict({"x": [4]})], 6)
    assert_allclose(fit.first_stage[0].coef, [2, 2])
    controlled = fastreg.ols("y ~ w | x ~ z", {**V, "w": [1, 2, 4, 3, 4, 5]})
    assert_allclose(controlled.first_stage_f, 6.230769, 1e-6)


ERRORS = {
    "classical": ({}, {"cov_type": "unadjusted", "debiased": True}),
    "hc0": ({"cov": "hc0"}, {"cov_type": "robust"}),
    "hc1": ({"cov": "hc1"}, {"cov_type": "robust", "debiased": True}),
    "cluster": ({"cluster": "group"}, {"cov_type": "clustered", "debiased": True}),
    "hac": ({"cov": "hac", "time": "row", "lags": 3}, {"cov_type": "kernel", "bandwidth": 3}),
}


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize(
    ("effects", "weights"), [("", None), ("", "w"), ("| firm + year", None), ("| firm", "w")]
)
def test_against_linearmodels(backend, blocks_of, errors, effects, weights):
    iv = pytest.importorskip("linearmodels.iv")
    blocks_of(100)
    data = market().assign(row=lambda d: d.index, group=lambda d: d.index % 17)
    data["b"], data["d"] = 1.0 * (data.g == "b"), 1.0 * (data.g == "c")
    ours, theirs = ERRORS[errors]
    theirs = {**theirs, "clusters": data.group} if errors == "cluster" else theirs
    fit = fastreg.ols(f"y ~ c {effects} | p + q ~ z1 + z2 + z3 + g", data, weights=weights, **ours)
    dummies = "".join(f" + C({name})" for name in ("firm", "year") if name in effects)
    model = iv.IV2SLS.from_formula(
        f"y ~ 1 + c{dummies} + [p + q ~ z1 + z2 + z3 + b + d]", data, weights=weights and data.w
    )
    expected = model.fit(**theirs)
    assert_allclose(fit.coef, expected.params[fit.names], 1e-9)
    assert_allclose(fit.se, expected.std_errors[fit.names], 1e-8)
    unit = data.w.mean() if weights else 1  # Its weights average 1.
    assert_allclose([fit.rss / unit, fit.r2], [expected.resid_ss, expected.rsquared], 1e-9)
    assert_allclose(fit.residuals(data), expected.resids, atol=1e-8)
    stages = expected.first_stage
    for stage, name in zip(fit.first_stage, "pq", strict=True):
        assert_allclose(stage.coef[-5:-2], stages.individual[name].params[["z1", "z2", "z3"]], 1e-8)
        assert_allclose(
            stage.se[-5:-2], stages.individual[name].std_errors[["z1", "z2", "z3"]], 1e-8
        )
    wald = [stage.wald("z1", "z2", "z3", "g[b]", "g[c]").f for stage in fit.first_stage]
    assert_allclose(fit.first_stage_f, wald, 1e-9)
    assert fit.overidentification.df == 3
    if errors == "classical" and not weights:
        assert_allclose(fit.overidentification.chi2, expected.sargan.stat, 1e-8)
    if errors == "hc0":
        gmm = iv.IVGMM(
            model.dependent, model.exog, model.endog, model.instruments, weights=model.weights
        )
        assert_allclose(fit.overidentification.chi2, gmm.fit(iter_limit=2).j_stat.stat, 1e-7)


def test_cragg_donald_is_the_least_eigenvalue():
    data = market()

    def less(columns, regressors):
        design = np.column_stack([np.ones(len(data)), data[regressors]])
        return data[columns].to_numpy() - design @ np.linalg.lstsq(design, data[columns])[0]

    left, whole = less(["p", "q"], ["c", "z1", "z2", "z3"]), less(["p", "q"], ["c"])
    ratios = np.linalg.eigvals(np.linalg.solve(left.T @ left, whole.T @ whole - left.T @ left))
    fit = fastreg.ols("y ~ c | p + q ~ z1 + z2 + z3", data)
    assert_allclose(fit.cragg_donald, ratios.min() * (240 - 5) / 3, 1e-10)


@pytest.mark.parametrize("cov", ["hc2", "hc3"])
def test_leverages_are_those_of_the_second_stage(backend, cov):
    data = market()
    fit = fastreg.ols("y ~ c | p ~ z1 + z3", data, cov=cov)
    design = np.column_stack([np.ones(240), data.c, fit.first_stage[0].predict(data)])
    inverse = np.linalg.pinv(design)
    room = (1 - np.einsum("ij,ji->i", design, inverse)) ** (1 if cov == "hc2" else 2)
    assert_allclose(fit.se**2, inverse**2 @ (fit.residuals(data) ** 2 / room), 1e-8)


def test_groups_targets_and_moments(backend):
    data = market()
    fits = fastreg.ols("y + v ~ c | p ~ z1 + z3", data, by="g", cov="hc1")
    for position, ((g, target), fit) in enumerate(fits.items()):
        alone = fastreg.ols(f"{target} ~ c | p ~ z1 + z3", data[data.g == g], cov="hc1")
        assert_allclose([fit.coef, fit.se], [alone.coef, alone.se], 1e-9)
        assert_allclose(fits.first_stage_f[position], alone.first_stage_f, 1e-9)
        assert_allclose(fit.overidentification.p, alone.overidentification.p, 1e-8)
    sums = fastreg.moments("y ~ c + p + z1", data)
    assert_allclose(*(fastreg.ols("y ~ c | p ~ z1", source).se for source in (sums, data)), 1e-12)


def test_an_instrument_that_explains_nothing_gives_no_estimate(backend):
    fit = fastreg.ols("y ~ 1 | x ~ z", {**V, "z": [1, 0, 0, 0, 0, 1]})
    assert np.isnan([*fit.coef, *fit.se, fit.rss, fit.r2, fit.f]).all()
    assert "do not identify" in repr(fit)


@pytest.mark.parametrize("cov", ["classical", "hc1"])
def test_only_a_term_that_the_residuals_need_leaves_them_unknown(cov):
    data = market().eval("size = firm / 3")
    unidentified = fastreg.ols("y ~ c | firm | p ~ size", data, cov=cov)
    assert np.isnan([unidentified.rss, unidentified.r2_within, unidentified.f]).all()
    absorbed = fastreg.ols("y ~ c | firm | size ~ z1", data, cov=cov)
    assert_allclose(absorbed.rss, fastreg.ols("y ~ c | firm", data).rss, 1e-10)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ c | p + q ~ z1", "at least 2 instruments"),
        ("y ~ p | p ~ z1", "is endogenous"),
        ("y ~ c | p ~ c", "not a control"),
        ("y ~ c | g ~ z1", "is a number"),
        ("y ~ c | p ~ y", "target cannot"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(FormulaError, match=message):
        fastreg.ols(formula, market())
