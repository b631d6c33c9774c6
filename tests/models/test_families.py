"""Families and links. Each is one class, and gets its errors with no other file knowing of it."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from reference import assert_same_terms, frame, plain_name
from scipy import stats

import fastreg
from fastreg import backends
from fastreg.backends.program import exp, expm1, log
from fastreg.models import families, links
from fastreg.models.glm import applied

OURS = {
    "gamma": {"family": "gamma"},
    "probit": {"link": "probit"},
    "cloglog": {"link": "test_cloglog"},
    "inverse_gaussian": {"family": "test_inverse_gaussian"},
}
THEIRS = {
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "cloglog": sm.families.Binomial(sm.families.links.CLogLog()),
    "inverse_gaussian": sm.families.InverseGaussian(sm.families.links.Log()),
}


@pytest.fixture(autouse=True, scope="module")
def _defined_here():
    class Cloglog(links.Probability, name="test_cloglog"):
        def mean(self, eta):
            return -expm1(-exp(eta))

        def relative_slope(self, eta):
            return exp(eta) / expm1(exp(eta))

        def curvature(self, eta):
            return self.slope(eta) * (1 - exp(eta))

        def log_complement(self, eta):
            return -exp(eta)

        def hazard(self, eta):
            return exp(eta)

    class InverseGaussian(families.Family, name="test_inverse_gaussian"):
        rule = "it cannot be negative"

        def variance(self, eta):
            return exp(3 * eta)

        def score(self, y, eta):
            return (y - exp(eta)) / exp(2 * eta)

        def information(self, eta):
            return exp(-eta)

        def loss(self, y, eta):
            return (y - exp(eta)) * (y - exp(eta)) / (2 * y * exp(2 * eta))

        def constant(self, y, weight):
            return log(-y)

    yield
    del links.LINKS["test_cloglog"], families.FAMILIES["test_inverse_gaussian"]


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
        ({"link": "inverse"}, "link of the binomial family must be"),
    ],
)
def test_refusals(backend, options, message):
    with pytest.raises(fastreg.FastregError, match=message):
        fastreg.glm("y ~ x", {"x": np.arange(4), "y": np.array([1, 0, 1, 1])}, **options)
