"""Families and links."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from reference import assert_same_terms, frame, plain_name
from scipy import stats

import fastreg
from fastreg import backends
from fastreg.models import families, links
from fastreg.models.glm import applied

OURS = {
    "gamma": {"family": "gamma"},
    "probit": {"link": "probit"},
    "cloglog": {"link": "cloglog"},
    "inverse_gaussian": {"family": "inverse_gaussian"},
}
THEIRS = {
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "cloglog": sm.families.Binomial(sm.families.links.CLogLog()),
    "inverse_gaussian": sm.families.InverseGaussian(sm.families.links.Log()),
}


def outcomes(name, rows=300):
    data, random = frame(rows), np.random.default_rng(7)
    eta = 0.2 * data.a - 0.4 * data.b - 1 + 0.5 * (data.g == "south")
    if name in ("probit", "cloglog"):
        return data.assign(y=1 * (random.normal(size=rows) < eta))
    return data.assign(y=random.gamma(4, np.exp(eta) / 4))


@pytest.mark.parametrize("scale", [1, 1e-12])
def test_gamma_by_hand(backend, either_path, scale):
    data = {"x": np.array([0, 0, 1, 1]), "y": np.array([1, 3, 10, 50]) * scale}
    fit = fastreg.glm("y ~ x", data, family="gamma")
    assert_allclose(fit.coef, np.log([2 * scale, 15]), rtol=1e-9)
    assert_allclose([fit.dispersion, *fit.se], [0.694444, 0.589256, 0.833333], rtol=1e-6)
    assert_allclose(fit.p[1], 2 * stats.t.sf(np.log(15) / (5 / 6), 2), rtol=1e-6)


def test_probit_by_hand(backend, either_path):
    data = {"x": np.arange(8), "y": np.array([0, 0, 1, 0, 1, 0, 1, 1])}
    fit = fastreg.glm("y ~ x", data, link="probit")
    assert_allclose([fit.coef[1], fit.se[1], fit.dispersion], [0.373783, 0.244110, 1], rtol=3e-6)
    assert not hasattr(fit, "odds_ratios") and repr(fit).startswith("Probit regression")


def test_the_tails_of_a_probit_are_not_clipped():
    probit, eta = links.LINKS["probit"], np.array([-40.0, -5, 0, 5, 30])
    found = [applied(f, backends.host(), eta) for f in (probit.log_mean, probit.log_complement)]
    assert_allclose(found[0][0], -804.608442, rtol=1e-9)
    assert_allclose(found, [stats.norm.logcdf(eta), stats.norm.logsf(eta)], rtol=1e-12)


def test_tweedie_by_hand(backend, either_path):
    data = {"x": np.array([0, 0, 1, 1]), "y": np.array([0, 4, 0, 12])}
    fit = fastreg.glm("y ~ x", data, family="tweedie", power=1.5)
    assert_allclose(fit.coef, np.log([2, 3]), rtol=1e-9)
    assert_allclose([fit.deviance, fit.dispersion], [18.106440, 3.863703], rtol=1e-6)
    assert np.isnan([fit.loglik, fit.aic]).all()


def test_counts_that_vary_less_than_poissons_put_theta_at_its_boundary(backend, tmp_path):
    with pytest.warns(fastreg.FastregWarning, match="Theta is infinite, at the boundary"):
        fit = fastreg.glm("y ~ 1", {"y": np.tile([2, 3], 3)}, family="negative_binomial")
    fit.save(tmp_path / "fit.json")
    fit = fastreg.load(tmp_path / "fit.json")
    assert fit.theta == np.inf and fit.converged and "boundary" in repr(fit)
    assert_allclose([fit.coef[0], fit.se[0]], [np.log(2.5), 15**-0.5])
    assert_allclose(fit.loglik, -8.710359, rtol=1e-7)


def test_a_vast_count_that_is_fitted_exactly_does_not_hide_theta():
    """The likelihood then has a lesser peak at the boundary."""
    y = np.append(np.random.default_rng(0).negative_binomial(1, 0.2, 200), 10**5)
    fit = fastreg.glm("y ~ x", {"x": y == 10**5, "y": y}, family="negative_binomial")
    densities = stats.nbinom.logpmf(
        y, fit.theta, fit.theta / (fit.theta + fit.predict({"x": y == 10**5}))
    )
    assert 0.7 < fit.theta < 1.5
    assert_allclose(fit.loglik, densities.sum(), rtol=1e-9)


def every_family():
    shapes = {
        "tweedie": [{"power": p} for p in (-1, 1.3, 1.5, 2.5)],
        "negative_binomial": [{"theta": 2}],
    }
    for name, kind in families.FAMILIES.items():
        for link, found in links.LINKS.items():
            for shape in shapes.get(name, [{}]) if isinstance(found, kind.links) else ():
                yield families.family_named(name, link, **shape)


@pytest.mark.parametrize("family", list(every_family()), ids=lambda family: family.title)
def test_the_expressions_are_each_others_derivatives(family):
    y, link = np.array([0.2, 0.9, 0.5]), family.link
    eta = np.array([0.3, 0.6, 0.8]) * ([-1, -1, -1] if link.name == "log" else 1)

    def at(method, *given, step=0.0):
        return applied(method, backends.host(), *given, eta + step)

    def slope(method, *given):
        return (at(method, *given, step=1e-6) - at(method, *given, step=-1e-6)) / 2e-6

    assert_allclose(at(family.score, y), -slope(family.loss, y), rtol=1e-7, atol=1e-9)
    assert_allclose(
        [at(link.slope), at(link.curvature)], [slope(link.mean), slope(link.slope)], 1e-7
    )
    assert_allclose(at(family.information), at(link.slope) ** 2 / at(family.variance))
    if family.has_curvature or family.is_canonical:
        assert_allclose(at(family.curvature, y), -slope(family.score, y), rtol=1e-7)
    least = applied(family.least_loss, backends.host(), mean := at(link.mean))
    assert_allclose(at(family.loss, mean), least, atol=1e-14)


def test_the_tails_of_a_cloglog_are_not_clipped():
    link, eta = links.LINKS["cloglog"], np.array([-800.0, -30, 3.6, 800])
    found = applied(link.log_mean, backends.host(), eta)
    assert_allclose(found, [-800, -30 - np.exp(-30) / 2, -np.exp(-np.exp(3.6)), 0], rtol=1e-13)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
@pytest.mark.parametrize("link", ["identity", "inverse"])
@pytest.mark.parametrize("formula", ["y ~ c + b", "y ~ c + b | h"])
def test_the_unit_of_the_target_changes_only_that_of_the_coefficients(formula, link, scale):
    data, options = outcomes("gamma"), {"family": "gamma", "link": link, "cov": "hc1"}
    data["y"] = data.y + 2
    expected = fastreg.glm(formula, data, **options)
    fit = fastreg.glm(formula, data.assign(y=data.y * scale), **options)
    factor = scale if link == "identity" else 1 / scale
    assert_allclose([fit.coef / factor, fit.se / factor], [expected.coef, expected.se], rtol=1e-6)


def test_an_inverse_link_turns_an_interval_round(backend):
    data = outcomes("gamma")
    fit = fastreg.glm("y ~ b", data, family="gamma", link="inverse")
    b = np.array([0.0, -0.999 * fit.coef[0] / fit.coef[1]])
    rows = np.column_stack([np.ones(2), b])
    eta, reach = rows @ fit.coef, stats.t.isf(0.025, 298) * (rows @ fit.vcov * rows).sum(1) ** 0.5
    found = fit.predict_interval({"b": b}, "confidence")
    assert_allclose(found["lower"], 1 / (eta + reach))
    assert_allclose(found["upper"], [1 / (eta - reach)[0], np.inf])


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ({"family": "poisson", "link": "identity"}, [0, 0, 0, 1, 0, 5, 9, 14]),
        ({"link": "log"}, [0, 0, 1, 0, 1, 1, 1, 1]),
    ],
)
def test_steps_stop_at_the_edge_of_the_range_and_say_so(options, y):
    data = {"x": np.arange(8), "y": y}
    with pytest.warns(fastreg.ConvergenceWarning) as caught:
        fit = fastreg.glm("y ~ x", data, **options)
    means = fit.predict(data)
    assert "at the edge" in str(caught[-1].message) and not fit.converged
    assert 0 <= means.min() < 1e-4 if "family" in options else 1 - 1e-4 < means.max() <= 1


def test_a_model_that_can_have_no_valid_mean_has_no_coefficients():
    data = {"x": [-1, 1, 2.0], "y": [1, 2, 3.0]}
    with pytest.warns(fastreg.ConvergenceWarning) as caught:
        fit = fastreg.glm("y ~ 0 + x", data, family="gamma", link="identity")
    assert "No coefficients were found" in str(caught[-1].message)
    assert np.isnan([*fit.coef, fit.deviance, *fit.predict(data)]).all()


@pytest.mark.parametrize(
    "options",
    [
        {"family": "tweedie", "power": 1.3, "offset": "log(c)"},
        {"family": "negative_binomial", "offset": "log(c)", "by": "h"},
        {"family": "negative_binomial", "theta": 3.0},
        {"family": "quasipoisson"},
        {"family": "gaussian"},
        {"family": "gaussian", "link": "log"},
        {"family": "inverse_gaussian"},
        {"family": "gamma", "link": "inverse"},
    ],
    ids=str,
)
def test_absorbed_effects_are_categories(backend, blocks_of, options):
    data = outcomes("gamma").assign(y=lambda d: np.ceil(4 * d.y), q=lambda d: d.firm % 3)
    expected = fastreg.glm("y ~ c + C(q) + g", data, weights="w", backend="cpu", **options)
    blocks_of(170)
    fit = fastreg.glm("y ~ c | q + g", data, weights="w", **options)
    for name in ("coef", "se"):
        assert_allclose(getattr(fit, name)[..., 0], getattr(expected, name)[..., 1], rtol=1e-6)
    for name in ("deviance", "null_deviance", "dispersion", "aic", "theta"):
        assert_allclose(getattr(fit, name, 0), getattr(expected, name, 0), rtol=1e-6, err_msg=name)


def test_a_link_with_an_edge_cannot_absorb_effects():
    with pytest.raises(fastreg.FastregError, match="log link, the binomial family cannot absorb"):
        fastreg.glm("y ~ a | g", outcomes("probit"), link="log")


@pytest.mark.parametrize("name", OURS)
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"freq": "k"}])
def test_agrees_with_statsmodels(backend, blocks_of, name, options):
    data, formula = outcomes(name), "y ~ a + b + g"
    whole = data.loc[data.index.repeat(data.k)] if "freq" in options else data
    weights = whole.w if "weights" in options else None
    expected = smf.glm(formula, whole, family=THEIRS[name], var_weights=weights)
    expected = expected.fit(tol=1e-13, tol_criterion="params")
    blocks_of(70)
    fit = fastreg.glm(formula, data, **OURS[name], **options)
    assert_same_terms(fit, fit.se, expected.bse, rtol=1e-6)
    gaps = fit.coef - expected.params.rename(plain_name)[fit.names]
    assert (abs(gaps) < 1e-6 * fit.se).all()
    assert_allclose([fit.deviance, fit.dispersion], [expected.deviance, expected.scale], rtol=1e-6)
    assert_allclose(fit.predict(data), expected.predict(data), rtol=1e-6)


@pytest.mark.parametrize("name", OURS)
@pytest.mark.parametrize("cov", ["hc0", "hc3", "cluster"])
def test_robust_errors_use_the_score_and_the_information(backend, name, cov):
    """As R's sandwich does. statsmodels puts the observed information in the bread."""
    data, family = outcomes(name), THEIRS[name]
    options = {"cluster": "firm"} if cov == "cluster" else {"cov": cov}
    fit = fastreg.glm("y ~ a + b", data, weights="w", **OURS[name], **options)
    X, w, y = np.column_stack([np.ones(len(data)), data.a, data.b]), data.w.values, data.y.values
    mean = family.link.inverse(eta := X @ fit.coef)
    slope = family.link.inverse_deriv(eta)
    information = w * slope**2 / family.variance(mean)
    bread = np.linalg.inv(X.T * information @ X)
    scores = X * (information * (y - mean) / slope)[:, None]
    if cov == "hc3":
        scores /= 1 - (information * (X @ bread * X).sum(axis=1))[:, None]
    if cov == "cluster":
        scores = np.eye(17)[data.firm].T @ scores * (17 / 16 * 299 / 297) ** 0.5
    assert_allclose(fit.vcov, bread @ scores.T @ scores @ bread, rtol=1e-6)


def test_a_gamma_with_little_spread_has_a_normal_likelihood():
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    y = np.exp(1 + x) * (1 + 1e-8 * noise)
    fit = fastreg.glm("y ~ x", {"x": x, "y": y}, family="gamma")
    mean, spread = fit.predict({"x": x}), (fit.deviance / 300) ** 0.5
    assert_allclose(fit.loglik, stats.norm.logpdf(y, mean, mean * spread).sum(), rtol=1e-7)


def test_the_likelihood_of_gamma_is_that_of_r():
    data = outcomes("gamma")
    fit = fastreg.glm("y ~ a + b", data, family="gamma", weights="w")
    dispersion = fit.deviance / data.w.sum()
    densities = stats.gamma.logpdf(data.y, 1 / dispersion, scale=fit.predict(data) * dispersion)
    assert_allclose([fit.loglik, fit.aic], [data.w @ densities, 8 - 2 * data.w @ densities])


@pytest.mark.parametrize("name", ["gamma", "probit"])
def test_groups_scores_and_saving(backend, tmp_path, name):
    data = outcomes(name)
    fits = fastreg.glm("y ~ a + b", data, by="h", **OURS[name])
    fits.save(tmp_path / "fits.json")
    alone = fastreg.glm("y ~ a + b", part := data[data.h == "q"], **OURS[name])
    loaded = fastreg.load(tmp_path / "fits.json")["q"]
    assert_allclose([loaded.coef, loaded.se, loaded.p], [alone.coef, alone.se, alone.p], rtol=1e-6)
    assert_allclose(loaded.predict(part), alone.predict(part), rtol=1e-6)
    assert_allclose(loaded.score(part).deviance, alone.deviance, rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "gamma"}, "'y' is 0 at row 2.*above 0"),
        ({"family": "poisson", "link": "probit"}, "link of the poisson family must be"),
        ({"family": "tweedie", "power": 2.5}, "'y' is 0 at row 2.*Tweedie target is above 0"),
        ({"family": "tweedie", "power": 0.5}, "No Tweedie distribution"),
        ({"family": "tweedie", "power": "1.5"}, "power must be a number"),
        ({"family": "gamma", "power": 2}, "power= goes with family='tweedie'"),
        ({"family": "negative_binomial", "theta": 0}, "theta must be above 0"),
        ({"family": "normal"}, "'gaussian'"),
        ({"link": "inverse"}, "link of the binomial family must be"),
    ],
)
def test_refusals(backend, options, message):
    with pytest.raises(fastreg.FastregError, match=message):
        fastreg.glm("y ~ x", {"x": np.arange(4), "y": np.array([1, 0, 1, 1])}, **options)
