"""Average marginal effects, against statsmodels' own and against differences of its predictions."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import sparse

import fastreg

LINKS = sm.families.links


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(5), 160
    d = pd.DataFrame({"x": rng.uniform(0.5, 3, n), "z": rng.normal(size=n)})
    d["g"], d["h"] = rng.choice(list("abc"), n), rng.choice(list("uv"), n)
    d["b"], d["k"] = rng.random(n) < 0.4, rng.integers(1, 4, n)
    d["firm"], d["w"] = rng.integers(0, 8, n), rng.uniform(0.5, 2, n)
    eta = 0.4 * np.log(d.x) + 0.3 * d.z * (d.g == "b") + 0.3 * d.b + 0.2 * (d.h == "v")
    d["y"], d["count"] = eta + rng.normal(size=n), rng.poisson(3 * np.exp(eta))
    d["event"] = 1 * (rng.random(n) < 1 / (1 + np.exp(-eta)))
    d["cost"] = rng.gamma(20, np.exp(eta) / 20)
    return d


def by_differences(theirs, d, term, offset=lambda d: 0.0, weights=None):
    """The effect and its error, from nothing of statsmodels' but coefficients and covariance."""
    column, _, level = term.rstrip("]").partition("[")
    if level:
        levels = {str(value): value for value in sorted(d[column].unique())}
        ends, step = [levels[level], next(iter(levels.values()))], 1.0
    else:
        ends, step = [d[column] + 1e-5, d[column] - 1e-5], 2e-5
    frames = [d.assign(**{column: end}) for end in ends]
    spec = theirs.model.data.model_spec
    designs = [np.asarray(patsy.build_design_matrices([spec], frame)[0]) for frame in frames]
    mean = theirs.family.link.inverse if hasattr(theirs, "family") else lambda eta: eta

    def effect(coef):
        high, low = (mean(x @ coef + offset(f)) for x, f in zip(designs, frames, strict=True))
        return np.average(high - low, weights=weights) / step

    coef = theirs.params.to_numpy()
    gradient = np.array([effect(coef + h) - effect(coef - h) for h in 1e-4 * np.eye(len(coef))])
    return effect(coef), np.sqrt(gradient @ theirs.cov_params().to_numpy() @ gradient) / 2e-4


def agree(table, theirs, d, terms, **options):
    assert table["term"].to_pylist() == terms
    expected = np.array([by_differences(theirs, d, term, **options) for term in terms])
    assert_allclose(np.column_stack([table["effect"], table["se"]]), expected, rtol=2e-5)


def column(table, name="effect"):
    return dict(zip(table["term"].to_pylist(), table[name].to_pylist(), strict=True))


@pytest.mark.parametrize("link, model", [("logit", smf.logit), ("probit", smf.probit)])
def test_plain_terms_match_get_margeff(data, link, model):
    table = fastreg.glm("event ~ x + z + b", data, link=link).margins(data)
    theirs = model("event ~ x + z + I(1 * b)", data).fit(disp=0, tol=1e-12).get_margeff(dummy=True)
    assert table.column_names == ["term", "effect", "se", "p", "lower", "upper"]
    assert_allclose(table["effect"], theirs.margeff, rtol=1e-7)
    if link == "logit":  # Their probit's errors rest on the observed information.
        found = np.column_stack([table[name] for name in ("se", "p", "lower", "upper")])
        expected = np.column_stack([theirs.margeff_se, theirs.pvalues, theirs.conf_int()])
        assert_allclose(found, expected, rtol=1e-6)


def test_through_transforms_and_interactions(data, backend, either_path):
    d = data[:60]
    fit = fastreg.glm("count ~ log(x) + x:z + z*g + h + b", d, family="poisson", cov="hc0")
    theirs = smf.glm("count ~ np.log(x) + x:z + z*g + h + b", d, family=sm.families.Poisson())
    terms = ["x", "z", "g[b]", "g[c]", "h[v]", "b[True]"]
    agree(fit.margins(d), theirs.fit(cov_type="HC0", tol=1e-13), d, terms)


@pytest.mark.parametrize(
    "target, family, link, theirs",
    [
        ("event", "binomial", "logit", sm.families.Binomial()),
        ("event", "binomial", "probit", sm.families.Binomial(LINKS.Probit())),
        ("event", "binomial", "cloglog", sm.families.Binomial(LINKS.CLogLog())),
        ("cost", "gamma", "log", sm.families.Gamma(LINKS.Log())),
        ("cost", "gamma", "inverse", sm.families.Gamma()),
        ("cost", "gaussian", "identity", sm.families.Gaussian()),
        ("cost", "inverse_gaussian", "log", sm.families.InverseGaussian(LINKS.Log())),
    ],
)
@pytest.mark.filterwarnings("ignore:The InversePower link")
def test_each_link(data, target, family, link, theirs):
    fit = fastreg.glm(f"{target} ~ x + x^2 + z*h + g", data, family=family, link=link)
    fitted = smf.glm(f"{target} ~ x + I(x**2) + z*h + g", data, family=theirs).fit(tol=1e-13)
    agree(fit.margins(data), fitted, data, ["x", "z", "h[v]", "g[b]", "g[c]"])


@pytest.mark.parametrize("terms", ["g*h + g:x + x", "0 + g + h:g + x:h", "h*g*x", "g*C(k) + h + x"])
def test_a_linear_model_with_crossed_categories(data, backend, terms):
    table = fastreg.ols(f"y ~ {terms}", data, cluster="firm").margins(data, keep=["g", "h", "x"])
    theirs = smf.ols(f"y ~ {terms}", data).fit(cov_type="cluster", cov_kwds={"groups": data.firm})
    agree(table, theirs, data, ["g[b]", "g[c]", "h[v]", "x"])


def test_through_splines_and_cuts(data, backend):
    terms = "bs(x, df=4):h + h + cut(z, [-9, 0, 1, 9])"
    fit = fastreg.glm(f"event ~ {terms}", data)
    d = data.assign(band=np.digitize(data.z, [0, 1]))
    theirs = smf.glm("event ~ bs(x, df=4):h + h + C(band)", d, family=sm.families.Binomial())
    inner = d[(d.x > d.x.min()) & (d.x < d.x.max())]  # patsy's splines stop at the ends.
    table = fit.margins(inner)
    assert table["term"].to_pylist()[2].startswith("cut(z")
    table = table.set_column(0, "term", [names := ["x", "h[v]", "band[1]", "band[2]"]])
    agree(table, theirs.fit(tol=1e-13), inner, names)


@pytest.mark.parametrize(
    "terms", ["ns(x, df=3) * z", "scale(x):z + center(x)^2", "clip(x, 1, 2) + ifelse(b, x^2, z*x)"]
)
def test_a_slope_is_that_of_the_predictions(data, terms):
    fit = fastreg.glm(f"count ~ {terms}", data, family="poisson")
    high, low = (fit.predict(data.assign(x=data.x + step)) for step in (1e-6, -1e-6))
    assert_allclose(column(fit.margins(data))["x"], (high - low).mean() / 2e-6, rtol=1e-6)


def test_a_multinomial_fit_matches_get_margeff(data, backend):
    table = fastreg.glm("k ~ x + z", data, family="multinomial").margins(data)
    theirs = smf.mnlogit("k ~ x + z", data).fit(disp=0, tol=1e-12).get_margeff()
    assert table["class"].to_pylist() == [1, 1, 2, 2, 3, 3]
    assert_allclose(table["effect"], theirs.margeff.T.ravel(), rtol=1e-6)
    assert_allclose(table["se"], theirs.margeff_se.T.ravel(), rtol=1e-6)


@pytest.mark.parametrize("terms", ["log(x)*h + z", "0 + h + z:b + x"])
def test_two_classes_are_a_logistic_fit_in_each_group(data, terms):
    options = {"by": "g", "cov": "hc0"}
    table = fastreg.glm(f"event ~ {terms}", data, family="multinomial", **options).margins(data)
    found, expected = (
        table.to_pandas(),
        fastreg.glm(f"event ~ {terms}", data, **options).margins(data),
    )
    for label, sign in (0, -1), (1, 1):
        own = found[found["class"] == label]
        assert own.g.tolist() == expected["g"].to_pylist()
        assert_allclose(
            [sign * own.effect, own.se], [expected["effect"], expected["se"]], rtol=1e-6
        )


def test_weights_and_groups_may_be_expressions(data):
    found = fastreg.glm("event ~ log(x)", data, weights="1 / w", by="z > 0").margins(data)
    d = data.assign(v=1 / data.w, up=data.z > 0)
    expected = fastreg.glm("event ~ log(x)", d, weights="v", by="up").margins(d)
    assert_allclose([found["effect"], found["se"]], [expected["effect"], expected["se"]])


def test_another_reference(data):
    for fit in fastreg.ols, lambda *a: fastreg.glm(*a, family="poisson"):
        plain = column(fit("count ~ g + x", data).margins(data))
        moved = column(fit("count ~ C(g, ref='b') + x", data).margins(data))
        assert_allclose(
            [moved["g[a]"], moved["g[c]"]], [-plain["g[b]"], plain["g[c]"] - plain["g[b]"]]
        )


def test_a_level_changes_every_term_that_reads_its_column(data, backend, tmp_path):
    formula = "event ~ g + I(x * (g == 'b')) + C(k) + I(z * k) + I(k > 2):x"
    theirs = formula.replace("I(k > 2):x", "I(1 * (k > 2)):x + x")
    fitted = smf.glm(theirs, data, family=sm.families.Binomial()).fit(tol=1e-13)
    data.to_csv(path := tmp_path / "d.csv", index=False)
    for rows in (data, path):
        table = fastreg.glm(formula, rows).margins(rows)
        agree(table, fitted, data, ["g[b]", "g[c]", "x", "k[2]", "k[3]", "z"])


def test_an_offset_moves_with_its_variable_and_weights_weigh_the_average(data):
    fit = fastreg.glm("count ~ x + g", data, family="poisson", offset="log(x*k)", weights="w")
    options = {"offset": np.log(data.x * data.k), "var_weights": data.w}
    theirs = smf.glm("count ~ x + g", data, family=sm.families.Poisson(), **options).fit(tol=1e-13)
    terms, offset = ["x", "g[b]", "g[c]"], lambda d: np.log(d.x * d.k)
    agree(fit.margins(data), theirs, data, terms, offset=offset, weights=data.w)
    agree(fit.margins(data, weighted=False), theirs, data, terms, offset=offset)
    agree(fit.margins(data.drop(columns="w")), theirs, data, terms, offset=offset)


def test_rows_count_as_freq_and_where_say_and_gaps_are_skipped(data, either_path):
    gappy = data.assign(x=data.x.mask(data.index % 9 == 0), g=data.g.mask(data.index % 11 == 0))
    long = gappy.loc[gappy.index.repeat(gappy.k)].dropna()
    found = fastreg.glm("event ~ log(x)*g", gappy, freq="k").margins(gappy, "z > -1")
    expected = fastreg.glm("event ~ log(x)*g", long).margins(long[long.z > -1])
    for name in ("effect", "se"):
        assert_allclose(found[name], expected[name], rtol=1e-7)


def test_at_given_values(data):
    fit = fastreg.ols("y ~ x + x^2", data)
    found, expected = fit.margins({"x": 2.0}), fit.estimate("x + 4 * x^2")
    assert_allclose(
        [found["effect"][0].as_py(), found["p"][0].as_py()], [expected.value, expected.p]
    )


def test_a_curve(data, backend):
    fit = fastreg.nls("cost ~ a * x^r + c * z", data, start={"a": 1, "r": 1, "c": 0})
    (a, r, c), x, table = fit.coef, data.x, fit.margins(data)
    gradient = [(r * x ** (r - 1)).mean(), (a * x ** (r - 1) * (1 + r * np.log(x))).mean(), 0]
    assert_allclose(table["effect"], [a * gradient[0], c])
    assert_allclose(table["se"], [np.sqrt(gradient @ fit.vcov @ gradient), fit.se[2]])


def test_absorbed_effects_and_instruments(data, backend):
    absorbed = fastreg.ols("y ~ x*g + x^2 | firm", data, cov="hc1").margins(data)
    dummies = fastreg.ols("y ~ x*g + x^2 + C(firm)", data, cov="hc1").margins(data, drop="firm")
    for name in ("effect", "se", "p"):
        assert_allclose(absorbed[name], dummies[name], rtol=1e-8)
    fit = fastreg.ols("y ~ g | x + x^2 ~ cost + cost^2 + count", data)
    expected = fit.estimate(f"x + 2 * {data.x.mean()} * x^2")
    table = fit.margins(data)
    assert_allclose([column(table)["x"], column(table, "se")["x"]], [expected.value, expected.se])


def test_a_glm_with_absorbed_effects_has_margins_but_no_errors(data):
    fit = fastreg.glm("count ~ log(x) + g | firm", data, family="poisson")
    with pytest.warns(fastreg.FastregWarning, match="absorbed effects"):
        table = fit.margins(data)
    dummies = fastreg.glm("count ~ log(x) + g + C(firm)", data, family="poisson")
    assert_allclose(table["effect"], dummies.margins(data, drop="firm")["effect"], rtol=1e-7)
    assert np.isnan(table["se"]).all()


def test_each_group_and_target_has_its_own(data, backend, either_path):
    d = data[(data.h == "u") | (data.g != "c")][:50]
    fits = fastreg.ols("y + cost ~ log(x)*g + z", d, by="h", cov="hc1")
    table = fits.margins(d).to_pandas()
    assert list(table.columns[:3]) == ["h", "target", "term"]
    for (h, target), found in table.groupby(["h", "target"]):
        own = d[d.h == h]
        expected = fastreg.ols(f"{target} ~ log(x)*g + z", own, cov="hc1").margins(own)
        lacking = found.term == ("g[c]" if h == "v" else "")
        assert found[lacking].effect.isna().all() and lacking.sum() == (h == "v")
        for name in ("effect", "se", "p"):
            assert_allclose(found[~lacking][name], expected[name], rtol=1e-7)


@pytest.mark.parametrize("fit", [fastreg.ols, fastreg.glm])
def test_what_the_data_does_not_determine_is_nan(data, fit):
    d = data.assign(total=data.x + data.z)
    found = fit("event ~ x + z + total", d).margins(d)
    assert_allclose(found["se"][:2], fit("event ~ x + z", d).margins(d)["se"])
    assert np.isnan(column(found)["total"])
    d = d[(d.g != "c") | (d.h != "v")]
    effects = column(fit("event ~ g*h + x", d).margins(d))
    assert [term for term, value in effects.items() if np.isnan(value)] == ["g[c]", "h[v]"]
    twice = fit("event ~ x + I(2*x)", d).margins(d)
    assert_allclose(twice["se"], fit("event ~ x", d).margins(d)["se"])


@pytest.mark.parametrize("power", [1.5, 1.9, 1.99])
def test_a_level_with_no_claims_has_no_coefficient_and_no_effect(data, power):
    data = data.assign(cost=data.cost * (data.g != "c") * (data.k > 1))
    with pytest.warns(fastreg.ConvergenceWarning, match=r"Separation: 'g\[c\]'"):
        fit = fastreg.glm("cost ~ x + g", data, family="tweedie", power=power)
    rest = fastreg.glm("cost ~ x + g", data, family="tweedie", power=power, where="g != 'c'")
    assert_allclose(fit.coef, [*rest.coef, np.nan], rtol=1e-6)
    assert np.isnan(fit.margins(data)["effect"]).tolist() == [False, False, True]


def test_an_infinite_slope_and_a_level_that_separates_are_nan(data):
    d = data.assign(x=data.x.mask(data.index == 3, 0.0), event=data.event.mask(data.g == "c", 1))
    effects = column(fastreg.ols("y ~ sqrt(x) + z", d).margins(d))
    assert np.isnan(effects["x"]) and np.isfinite(effects["z"])
    by_group = fastreg.ols("y ~ sqrt(x)", d, by="h").margins(d)
    assert np.isnan(by_group["effect"]).tolist() == [h == d.h[3] for h in "uv"]
    with pytest.warns(fastreg.ConvergenceWarning):
        fit = fastreg.glm("event ~ z + g", d)
    assert np.isnan(fit.margins(d)["se"]).tolist() == [False, False, True]


def test_a_penalised_fit_has_effects_but_no_errors(data):
    fit = fastreg.ridge("y ~ x*g + z", data, alpha=3.0)
    table, step = fit.margins(data), fit.predict(data.assign(x=data.x + 1)) - fit.predict(data)
    shift = fit.predict(data.assign(g="c")) - fit.predict(data.assign(g="a"))
    assert_allclose([column(table)["x"], column(table)["g[c]"]], [step.mean(), shift.mean()])
    assert np.isnan(table["se"]).all()


def test_a_level_that_a_penalised_group_lacks_is_nan(data):
    d = data[(data.h == "u") | (data.g != "c")]
    table = fastreg.ridge("y ~ g", d, alpha=1.0, by="h").margins(d)
    assert np.isnan(table["effect"]).tolist() == [False, False, False, True]


def test_a_sparse_matrix(data, backend):
    rows = {"X": sparse.random(160, 30, 0.2, "csr", random_state=0), "y": data.event, "g": data.g}
    fit = fastreg.ridge("y ~ X + g", rows, family="binomial", alpha=1.0)
    table, p = fit.margins(rows), fit.predict(rows)
    assert table["term"].to_pylist() == fit.names[1:]
    assert_allclose(table["effect"][:30], fit.coef[1:31] * (p * (1 - p)).mean())
    found = fastreg.glm("y ~ X", rows).margins(rows)
    dense = {**rows, "X": rows["X"].toarray()}
    assert_allclose(found["se"], fastreg.glm("y ~ X", dense).margins(dense)["se"], rtol=1e-7)


def test_an_absorbed_column_has_no_effect(data):
    fit = fastreg.ols("y ~ i(k, x, ref=1) | k", data)
    assert fit.margins(data)["term"].to_pylist() == ["x"]


def test_steps_and_conditions_are_variables_of_their_own(data):
    fit = fastreg.ols("y ~ floor(x) + I(z > 0) + z", data)
    table = fit.margins(data)
    assert table["term"].to_pylist() == fit.names[1:]
    assert_allclose([table["effect"], table["se"]], [fit.coef[1:], fit.se[1:]])


def test_a_saved_model_gives_the_same_bits(data, tmp_path, blocks_of):
    fit = fastreg.glm("event ~ log(x)*g", data, cluster="firm")
    fit.save(tmp_path / "m.json")
    blocks_of(20)
    assert fastreg.load(tmp_path / "m.json").margins(data, threads=2) == fit.margins(
        data, threads=2
    )


def test_refusals(data, monkeypatch):
    fit = fastreg.glm("event ~ x + g", data)
    with pytest.raises(fastreg.DataError, match="no rows to average"):
        fit.margins(data, "x < 0")
    with pytest.raises(fastreg.OptionError, match="keeps no rows"):
        fit.margins()
    with pytest.raises(fastreg.OptionError, match="no variable"):
        fastreg.ols("y ~ 1", data).margins(data)
    monkeypatch.setattr("fastreg.fitted.margins._MOST_SCENARIOS", 3)
    with pytest.raises(fastreg.LimitError, match="keep="):
        fit.margins(data)
    assert fit.margins(data, keep=["g[c]", "x"])["term"].to_pylist() == ["g[c]", "x"]
