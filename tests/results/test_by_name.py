"""Terms by name, expressions in them, and hints for other packages' habits."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import fastreg


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(2), 90
    d = pd.DataFrame(rng.normal(size=(n, 3)), columns=["educ", "exp", "female"])
    d["region"], d["year"] = rng.choice(["east", "north", "a=b"], n), rng.integers(2000, 2003, n)
    return d.assign(y=1 + d.educ + 2 * d.exp - 0.3 * d.exp**2 + rng.normal(size=n))


@pytest.fixture(scope="module")
def fit(data):
    return fastreg.ols("y ~ educ*female + exp + exp^2 + C(region, ref='east')", data, cov="hc3")


def test_a_coefficient_by_name(fit):
    for row in fit.table().to_pylist():
        assert fit[row["term"]].to_dict() == row
    assert type(fit["educ"].p) is float and "educ" in fit and "edu" not in fit
    with pytest.raises(TypeError):
        iter(fit)


@pytest.mark.parametrize(
    "term, advice",
    [
        ("edu", "Did you mean 'educ'"),
        ("female:educ", "Did you mean 'educ:female'"),
        ("region", r"stands for 'region\[a=b\]', 'region\[north\]'"),
        ("region[east]", "the reference level"),
        ("C(region)[T.north]", r"Did you mean 'region\[north\]'"),
        ("const", "Did you mean 'Intercept'"),
        (0, "by position"),
    ],
)
def test_a_miss_says_what_was_meant(fit, term, advice):
    with pytest.raises(KeyError, match=advice) as caught:
        fit[term]
    assert isinstance(caught.value, fastreg.FastregError)


def test_references(fit, data):
    assert fit.references == {"region": "east"} == fit.to_dict()["references"]
    assert fastreg.ols("y ~ 0 + region + C(year)", data).references == {"year": 2000}
    assert fastreg.ols("y ~ educ", data, by="year").references == {}


@pytest.mark.parametrize(
    "habit, advice",
    [
        (lambda fit: fit.params, r"fit\.coef"),
        (lambda fit: fit.resid, r"fit\.residuals\(data\)"),
        (lambda fit: fit.rsquared_adj, r"fit\.adj_r2"),
        (lambda fit: fit.fit(), "already fitted"),
        (lambda fit: fit.vcvo, "Did you mean 'vcov'"),
        (lambda fit: fit.conf_int(0.05), "give 0.95, not 0.05"),
        (lambda fit: fit.summary(level=0.1), "give 0.9, not 0.1"),
        (lambda fit: fit.conf_int(alpha=0.05), "level=0.95"),
        (lambda fit: fit.predict(), "keeps no rows"),
        (lambda fit: fit.predict(newdata={}), "first argument"),
        (lambda fit: fastreg.logit, "family='binomial'"),
    ],
)
def test_habits_get_a_hint(fit, habit, advice):
    with pytest.raises(fastreg.FastregError, match=advice):
        habit(fit)


def test_hints_leave_attributes_as_they_were(fit):
    assert not hasattr(fit, "params") and not hasattr(fastreg, "lm")
    with pytest.raises(AttributeError, match="Only a penalised fit"):
        _ = fit.alpha
    assert pickle.loads(pickle.dumps(fit))["educ"] == fit["educ"]


def test_a_linear_expression_matches_t_test(fit, data):
    formula = "y ~ educ*female + exp + I(exp**2) + region"
    theirs = smf.ols(formula, data).fit(cov_type="HC3", use_t=True)
    test, found = (
        theirs.t_test("educ + 2*educ:female = 1"),
        fit.estimate("educ + 2*educ:female = 1", 0.9),
    )
    assert_allclose(
        [found.value + 1, found.se, found.p, found.lower + 1, found.upper + 1],
        [test.effect.item(), test.sd.item(), test.pvalue, *test.conf_int(0.1)[0]],
    )
    assert "5%" in repr(found) and found.table().num_rows == 1


def test_any_expression_by_the_delta_method(fit):
    b = dict(zip(fit.names, fit.coef, strict=True))
    top, grown = -b["exp"] / (2 * b["exp^2"]), np.exp(b["region[a=b]"])
    cases = {
        "-exp / (2 * exp^2)": (top, {"exp": top / b["exp"], "exp^2": -top / b["exp^2"]}),
        "exp(region[a=b]) - 1": (grown - 1, {"region[a=b]": grown}),
        "(exp)^2": (b["exp"] ** 2, {"exp": 2 * b["exp"]}),
    }
    for text, (value, slopes) in cases.items():
        gradient, found = np.array([slopes.get(name, 0) for name in fit.names]), fit.estimate(text)
        assert_allclose([found.value, found.se], [value, np.sqrt(gradient @ fit.vcov @ gradient)])


def test_one_term_is_its_coefficient_for_every_kind_of_fit(data):
    fits = [
        fastreg.glm("I(y > 1) ~ educ", data, cluster="year"),
        fastreg.ols("y ~ educ | region", data),
        fastreg.ols("y ~ 1 | educ ~ I(educ + female)", data, cov="hc1"),
        fastreg.nls("y ~ a + educ * exp", data.drop(columns="educ"), start={"a": 0, "educ": 1}),
        fastreg.lasso("y ~ educ", data, alpha=0.01),
    ]
    for fit in fits:
        found, own = fit.estimate("educ").to_dict(), fit["educ"].to_dict()
        for name in ("se", "t", "p", "lower", "upper"):
            assert found[name] == (own[name] and pytest.approx(own[name], rel=1e-10))
        assert found["value"] == own["coef"]


def test_each_model_of_a_batch(data):
    d = data[(data.year > 2000) | (data.region != "north")]
    fits = fastreg.ols("y + female ~ educ + region", d, by="year", cov="hc1")
    found = fits.estimate("region[north] / educ")
    each = [fit.estimate("region[north] / educ") for _, fit in fits.items()]
    assert_allclose([found.value, found.se], [[e.value for e in each], [e.se for e in each]])
    assert np.isnan(found.value).tolist() == [True] * 2 + [False] * 4
    assert found.table().column_names[:3] == ["year", "target", "value"]
    with pytest.raises(KeyError, match="That is a term"):
        fits["educ"]


def test_what_is_not_determined_is_nan(data):
    fit = fastreg.ols("y ~ educ + exp + I(educ + exp) + female", data)
    assert np.isnan(fit.estimate("I(educ + exp)").value)
    assert np.isnan(fit.estimate("female + I(educ + exp)^2").value)
    assert_allclose(fit.estimate("educ + I(educ + exp)").se, fit["educ"].se)
    assert np.isnan(fit.estimate("log(-educ)").value)
    nested = {"r": list("nnnnssss"), "s": list("aabbccdd"), "y": [1, 2, 2, 3, 11, 12, 12, 13]}
    fit = fastreg.ols("y ~ r + s", nested)
    assert np.isnan(fit.estimate("s[c]").value)
    assert_allclose(fit.estimate("(r[s] + s[c]) / 2").value, 5)


@pytest.mark.parametrize(
    "text, advice",
    [
        ("edu + 1", "Did you mean 'educ'"),
        ("female:educ", "Did you mean 'educ:female'"),
        ("region[east] - educ", "reference level"),
        ("lag(educ)", "no term 'lag"),
        ("3", "no term of the model"),
        ("educ +", "Cannot read"),
    ],
)
def test_a_bad_expression(fit, text, advice):
    with pytest.raises(fastreg.FormulaError, match=advice):
        fit.estimate(text)


def test_a_term_answers_to_the_spacing_of_its_formula(data):
    fit = fastreg.ols("y ~ ns(exp,df=2) + I(educ / 10):female + I(region == 'a=b')", data)
    assert fit["ns(exp,df=2)[2]"].coef == fit.coef[2] and "ns(exp,df=2)[2]" in fit
    assert fit.estimate("ns(exp,df = 2)[1] + I(educ / 10):female").value == fit.coef[[1, 3]].sum()
    assert str(fit.summary(keep="ns(exp,df=2)")) == str(fit.summary(keep="exp"))
    assert "I(region=='a=b')[True]" in fit and "I(region=='a = b')[True]" not in fit
    assert len(fastreg.ols("y ~ cut(exp,3) + educ", data).margins(data, keep="cut(exp,3)")) == 2
    with pytest.raises(KeyError, match=r"part of 'ns\(exp, df=2\)\[1\]'"):
        fit["exp"]


def test_a_multinomial_fit_tells_what_it_learnt_and_dropped(data):
    terms = "ns(exp, knots=[0, 99]) + scale(educ) + educ"
    fit = fastreg.glm(f"region ~ {terms}", data, family="multinomial")
    plain = fastreg.ols(f"y ~ {terms}", data)
    assert fit.learnt == plain.learnt and len(fit.learnt) == 2
    (note,) = [
        line
        for line in str(plain).splitlines()[1:]
        if "knot" in line and "[1]" not in line and "[2]" not in line
    ]
    assert note in str(fit)
    assert "Aliased (redundant, so dropped): 'east:educ'" in str(fit)
    assert_allclose(fit["ns(exp,knots=[0,99])[1]"].coef, fit.coef[:, 1])
