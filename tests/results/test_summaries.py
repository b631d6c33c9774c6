"""What a summary shows, folds and points out."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse

import fastreg


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(3), 900
    d = pd.DataFrame({"id": np.arange(n) % 150, "period": np.arange(n) // 30})
    d["treated"], d["x"], d["noise"] = d.id % 2, 1000 * rng.normal(size=n), rng.normal(size=n)
    d["g"] = rng.choice(list("abc"), n)
    return d.assign(y=d.treated + d.x / 1000 + 20 + rng.normal(size=n))


def terms(summary):
    return [line.split("  ")[0] for line in str(summary).split("\n\n")[1].splitlines()[1:]]


def test_numbers_show_and_large_categories_fold(data):
    fit = fastreg.ols("y ~ C(id) + g + x", data)
    folded = ["id[1]", "id[2]", "id[3]", "(146 more levels of id)"]
    assert terms(fit) == ["Intercept", *folded, "g[b]", "g[c]", "x"]
    assert "Reference levels: id = 0, g = a" in str(fit)
    assert repr(fit.summary()) == str(fit) and fit.summary()._repr_html_() == fit._repr_html_()
    assert "146 more levels" in fit._repr_html_()


def test_an_event_study_shows_whole(data):
    fit = fastreg.ols("y ~ C(id) + i(period, treated, ref=4)", data)
    assert sum("treated" in term for term in terms(fit)) == 29
    assert terms(fit.summary(keep="treated")) == fit.names[-29:]


def test_any_count_of_named_numbers_shows_but_a_wide_array_folds():
    x = np.random.default_rng(0).normal(size=(40, 600))
    named = fastreg.ridge(
        "y ~ .", {"y": x[:, 0], **{f"c{j}": x[:, j] for j in range(150)}}, alpha=1
    )
    assert terms(named) == named.names
    wide = fastreg.ridge("y ~ X", {"X": x, "y": 5 * x[:, 77]}, alpha=1)
    assert "X[77]" in terms(wide) and terms(wide)[-1] == "(590 more columns of X)"


def test_a_very_wide_fit_is_summarised_without_naming_every_term():
    x = sparse.random(300, 50_000, 1e-3, "csr", random_state=np.random.default_rng(0))
    fit = fastreg.ridge("y ~ X", {"X": x, "y": np.arange(300.0)}, alpha=1)
    assert len(str(fit).splitlines()) < 25 and "more columns of X" in fit._repr_html_()
    assert "names" not in vars(fit._first.model.contrasts)
    assert rows_of_x(fit) == {"X terms"}


def rows_of_x(fit):
    return {line[:7] for line in str(fastreg.compare(fit)).splitlines() if line.startswith("X")}


def test_the_path_of_a_glm_is_in_deviance(data):
    options = {"family": "binomial", "cv": 3, "rule": "1se", "unpenalised": ["x"]}
    fit = fastreg.lasso("treated ~ y + x", data, alpha=[0.1, 0.01], **options)
    assert set(fit.path.column_names) == {"alpha", "deviance", "deviance_se", "nonzero", "coef"}
    assert "one-standard-error" in str(fit) and "Unpenalised: 'x'" in str(fit)
    assert "residual df" not in str(fit)


def test_a_multinomial_fit(data):
    d = data.assign(third=data.id % 3)
    fit = fastreg.glm("g ~ C(period) + x + C(third)", d, family="multinomial")
    assert terms(fit)[4:6] == ["(26 more levels of b:period)", "b:x"]
    assert "Reference levels: period = 0" in str(fit) and fit.references == {
        "period": 0,
        "third": 0,
    }
    chosen = ["b:x", "c:x", "b:third[2]", "c:third[2]"]
    assert terms(fit.summary(keep=["x", "third[2]"])) == chosen
    row, joint = fit.anova().to_pylist()[1], fit.wald("b:x", "c:x")
    assert row == {"term": "x", "df": 2, "f": pytest.approx(joint.f), "p": pytest.approx(joint.p)}
    assert fit.estimate("b:x - c:x").value == fit["x"].coef[0] - fit["x"].coef[1]
    assert "c:x " in str(fastreg.compare([fit, fit]))


def test_choosing_terms(data):
    fit = fastreg.ols("y ~ x*g + x^2 + noise + C(id)", data)
    assert terms(fit.summary(keep="x")) == ["x", "x:g[b]", "x:g[c]", "x^2"]
    assert terms(fit.summary(keep=["noise", "g[c]"])) == ["noise", "g[c]"]
    assert terms(fit.summary(keep="x", drop="g")) == ["x", "x^2"]
    assert terms(fit.summary(keep=r"^id\[14.\]")) == [f"id[14{j}]" for j in range(10)]
    assert len(terms(fit.summary(keep="id"))) == 149
    assert terms(fit.summary(drop=["id", "x", "g"])) == ["Intercept", "noise"]
    curved = fastreg.ols("y ~ ns(x, df=3) + noise", data)
    assert (
        terms(curved.summary(keep="ns(x, df=3)")) == terms(curved.summary("x")) == curved.names[1:4]
    )
    with pytest.raises(fastreg.OptionError, match="Did you mean 'noise'"):
        fit.summary(keep="noize")
    fits = fastreg.ols("y ~ C(id) + x", data, by="g")
    assert " x " in str(fits).splitlines()[2]
    assert str(fits.summary(keep="x")).splitlines()[2].split() == ["g", "x", "n", "r2", "status"]


def test_a_lasso_leaves_out_its_zeros(data):
    fit = fastreg.lasso("y ~ treated + noise + x + g", data, alpha=0.2)
    assert terms(fit) == ["Intercept", "treated", "x"]
    assert "being 0: 'noise', 'g[b]', 'g[c]'" in str(fit)
    assert terms(fit.summary(keep="noise")) == ["noise"]


def test_decimals_line_up(data):
    lines = str(fastreg.ols("y ~ treated + x + noise", data)).splitlines()[3:7]
    points = [[j for j, mark in enumerate(line) if mark == "."] for line in lines]
    assert all(set(own) <= set(points[-1]) for own in points) and len(points[-1]) == 6


def test_the_tables_of_tests(data):
    fit = fastreg.ols("y ~ x + g", data)
    summary = fit.summary(anova=True, importance=True, level=0.9)
    *_, anova, importance = str(summary).split("\n\n")
    row = fit.anova().to_pylist()[1]
    assert anova.splitlines()[-1].split() == ["g", "2", f"{row['f']:.4g}", f"{row['p']:.3g}"]
    assert "partial R²" in importance and summary._repr_html_().count("<table>") == 3
    assert str(summary).splitlines()[2].split()[-2:] == ["5%", "95%"]


def test_a_glm_shows_its_null_deviance_and_overdispersion(data):
    rng = np.random.default_rng(1)
    d = data.assign(even=rng.poisson(4, 900), wild=rng.negative_binomial(1, 0.2, 900))
    fit = fastreg.glm("wild ~ noise", d, family="poisson")
    theirs = sm.GLM.from_formula("wild ~ noise", d, family=sm.families.Poisson()).fit()
    assert f"null deviance {theirs.null_deviance:.6g}" in str(fit)
    assert fit.to_dict()["null_deviance"] == pytest.approx(theirs.null_deviance)
    assert f"is {theirs.pearson_chi2 / theirs.df_resid:.3g} times its df" in str(fit)
    assert "quasipoisson" in str(fit)
    assert "allow for that" in str(fastreg.glm("wild ~ noise", d, family="poisson", cov="hc0"))
    shares = d.assign(share=rng.binomial(20, rng.beta(2, 2, 900)) / 20, trials=20)
    assert "quasibinomial" in str(fastreg.glm("share ~ noise", shares, weights="trials"))
    for calm in (
        fastreg.glm("even ~ noise", d, family="poisson"),
        fastreg.glm("wild ~ noise", d, family="quasipoisson"),
        fastreg.glm("treated ~ noise", shares, weights="trials"),
    ):
        assert "Overdispersion" not in str(calm) and "NaN" not in str(calm)


@pytest.mark.parametrize("width", [50, 80, 120])
def test_describe_fits_the_terminal(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    rng = np.random.default_rng(0)
    columns = {f"{j}_{'long_' * 9}": 1e9 * rng.normal(size=20) for j in range(14)}
    text = str(fastreg.describe({"words": ["word " * 50] * 20, **columns}))
    assert max(map(len, text.splitlines())) <= width
    assert "15 columns (the first" in text and "13_long" in text and " max" in text


def test_describe_says_when_it_lists_only_the_first_columns():
    text = str(fastreg.describe({f"c{j}": np.arange(3.0) for j in range(201)}))
    assert "Columns (the first 200)" in text and "c199" in text and "c200" not in text
