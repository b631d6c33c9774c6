"""What the data cannot determine is never shown as a number."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from reference import D, frame
from statsmodels.stats.anova import anova_lm

import fastreg

NAN = np.nan
STORES = {"s": list("AAAAAABBBB"), "k": list("aabbccbbcc"), "y": [1, 2, 3, 4, 8, 9, 11, 12, 21, 22]}
NO_CELL = {"a": list("ppppqq"), "b": list("uuvvuu"), "y": [1, 3, 5, 7, 10, 12]}
NESTED = {"region": list("nnnnssss"), "store": list("aabbccdd"), "y": [1, 2, 2, 3, 11, 12, 12, 13]}
LONE = {"k": list("aaaabbbbc"), "y": [1, 5, 2, 8, 3, 9, 4, 6, 9]}

pytestmark = pytest.mark.usefixtures("backend", "either_path")


@pytest.mark.parametrize(
    ("function", "options", "predicted"),
    [
        (fastreg.ols, {}, [11.5, 21.5]),
        (fastreg.glm, {"family": "poisson"}, [11.5, 21.5]),
        (fastreg.ridge, {"alpha": 1}, [12.5, 20.5]),
        (fastreg.ridge, {"alpha": 0}, [11.5, 21.5]),
        (fastreg.lasso, {"alpha": 1}, [12.5, 20.5]),
    ],
)
def test_a_group_without_the_reference_level(function, options, predicted):
    fits = function("y ~ k", STORES, by="s", **options)
    assert list(fits.status) == ["ok", "no reference level"]
    assert np.isnan([fits.coef[1], fits.se[1], fits.p[1]]).all()
    assert np.isfinite(fits.coef[0]).all()
    assert_allclose(fits.predict({"s": "B", "k": ["b", "c"]}), predicted)
    assert "No rows have 'a', the reference level of 'k'" in str(fits["B"])


def test_a_difference_of_undetermined_terms_can_be_tested():
    fit = fastreg.ols("y ~ k", STORES, by="s")["B"]
    assert (fit.aliased, fit.undetermined) == (["k[c]"], ["Intercept", "k[b]"])
    assert fit.wald("k[c] = k[b]").f == pytest.approx(200)
    assert fit.wald("Intercept + k[b] = 11").f == pytest.approx(1)
    for hypothesis in ("k[b] = 0", "k[c] = 0", "Intercept = 0"):
        with pytest.raises(fastreg.FormulaError, match="cannot be tested"):
            fit.wald(hypothesis)


def test_a_level_that_a_penalised_group_lacks_has_no_coefficient():
    fits = fastreg.ridge("y ~ C(k, ref='c')", STORES, by="s", alpha=1)
    assert list(fits.status) == ["ok", "aliased"]
    assert_allclose(fits.coef[1], [20.5, NAN, -8])


@pytest.mark.parametrize("family", [None, "poisson"])
@pytest.mark.parametrize("terms", ["a*b", "a:b", "0 + a:b", "C(a, ref='q') * C(b, ref='v')"])
def test_a_cell_with_no_rows_is_like_an_unseen_level(tmp_path, terms, family):
    formula = f"y ~ {terms}"
    fit = fastreg.glm(formula, NO_CELL, family=family) if family else fastreg.ols(formula, NO_CELL)
    fit.save(tmp_path / "m.json")
    new = {"a": list("ppqq"), "b": list("uvuv"), "y": 1}
    for model in (fit, fastreg.load(tmp_path / "m.json")):
        assert_allclose(model.predict(new, unseen="nan"), [2, 6, 11, NAN])
        bounds = model.predict_interval(new, "confidence", unseen="nan")["lower"].to_numpy()
        assert np.isnan(bounds).tolist() == [False, False, False, True]
        assert (model.score(new).n, model.score(new).n_skipped) == (3, 1)
        with pytest.raises(fastreg.DataError, match=r"row 4 .* needs 'a\[.\]:b\[.\]'.*unseen="):
            model.predict(new)


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
@pytest.mark.parametrize("value", [0, 0.1, 7])
def test_a_constant_term_predicts_only_at_its_value(scale, value):
    fit = fastreg.ols("y ~ x + k", {**D, "k": np.full(4, value * scale)})
    new = {"x": 1e6, "k": [value * scale, (value + 1e-3) * scale]}
    assert_allclose(fit.predict(new, unseen="nan"), [1400000.9, NAN])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("widest", [160, 0])
def test_a_rounded_total_predicts_where_it_is_the_total(monkeypatch, blocks_of, dtype, widest):
    monkeypatch.setattr("fastreg.backends.wide.WIDEST_BY_ELIMINATION", widest)
    blocks_of(200)
    a, b, y = np.random.default_rng(0).normal(50, 9, (3, 400)).astype(dtype)
    fit = fastreg.ols("y ~ a + b + total", {"a": a, "b": b, "total": a + b, "y": y})
    alone = fastreg.ols("y ~ a + b", {"a": a, "b": b, "y": y})
    assert_allclose(fit.coef, [*alone.coef, NAN], rtol=1e-9)
    assert "'total' cannot be told from 'a', 'b'." in str(fit)
    a, b = a * 1000, b[::-1] - 40
    assert_allclose(fit.predict({"a": a, "b": b, "total": a + b}), alone.predict({"a": a, "b": b}))
    assert np.isnan(fit.predict({"a": b, "b": b, "total": b + b + 1}, unseen="nan")).all()


def test_held_out_rows_that_the_fit_does_not_determine_are_counted():
    data = {name: [*values, *values[-1:] * 2] for name, values in NO_CELL.items()}
    data["b"][-1], data["late"] = "v", [0] * 6 + [1] * 2
    test = fastreg.ols("y ~ a*b", data, test="late == 1").test
    assert (test.n, test.n_skipped, test.mae) == (1, 1, pytest.approx(1))


@pytest.mark.parametrize("terms", ["educ + x + C(person)", "C(person) + x + educ"])
def test_the_summary_says_who_depends_on_whom(terms):
    person, (x, y) = np.arange(24) // 4, np.random.default_rng(0).normal(size=(2, 24))
    data = {"person": person, "educ": np.array([9, 12, 12, 16, 9, 14])[person], "x": x, "y": y}
    fit, within = fastreg.ols(f"y ~ {terms}", data), fastreg.ols("y ~ x + C(person)", data)
    assert "'educ' cannot be told from 'person'." in str(fit)
    educ, x = fit.names.index("educ"), fit.names.index("x")
    assert np.isnan([fit.coef[educ], fit.p[educ], *fit.vcov[educ]]).all()
    assert_allclose([fit.coef[x], fit.se[x]], [within.coef[1], within.se[1]])
    # This person has the schooling of the reference, so the contrast is known.
    assert_allclose(fit.coef[fit.names.index("person[4]")], within.coef[5])


@pytest.mark.parametrize("terms", ["region + store", "store + region", "0 + region + store"])
def test_anova_is_the_test_of_dropping_a_term(terms):
    fit = fastreg.ols(f"y ~ {terms}", NESTED)
    for table in (fit.anova(), fit.importance()):
        found = table.to_pandas().set_index("term").loc[["store", "region"], ["df", "f", "p"]]
        assert_allclose(found, [[2, 2, 0.25], [0, NAN, NAN]])


@pytest.mark.parametrize("cov", ["classical", "hc3"])
@pytest.mark.parametrize("reference", ["east", "south"])
def test_main_effects_are_type_ii(blocks_of, reference, cov):
    blocks_of(100)
    robust = None if cov == "classical" else cov
    expected = anova_lm(smf.ols("y ~ g*h + a*g + b", frame()).fit(), typ=2, robust=robust)
    fit = fastreg.ols(f"y ~ C(g, ref='{reference}')*h + g:a + a + b", frame(), cov=cov)
    found = fit.anova().to_pandas().set_index("term").rename({"g:a": "a:g"})
    assert_allclose(found, expected.loc[found.index, ["df", "F", "PR(>F)"]], rtol=1e-7)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize("family", [None, "poisson"])
def test_a_variance_that_is_only_rounding(family, scale):
    y = np.array([3, 5, 4, 6, 4, 7, 2, 6, 5, 4, 8, 5]) * scale
    data = {"state": list("nnnnnnssssss"), "post": [0, 0, 0, 1, 1, 1] * 2, "y": y}
    function, options = (fastreg.glm, {"family": family}) if family else (fastreg.ols, {})
    with pytest.warns(fastreg.FastregWarning, match=r"'state\[s\]:post' are NaN: the clusters"):
        fit = function("y ~ state*post", data, cluster="state", **options)
    lower = fit.predict_interval(data, "confidence")["lower"].to_numpy()
    assert np.isnan(
        [*fit.se, *fit.p, fit.f, fit.wald("post").p, *fit.anova()["p"].to_numpy(), *lower]
    ).all()
    assert np.isfinite(fit.coef).all()


def test_an_exact_fit_tests_no_rounding():
    x, z = np.random.default_rng(0).integers(1, 99, (2, 12))
    fit = fastreg.ols("y ~ z + x", {"x": x, "z": z, "y": 3 * x + 1})
    assert_array_equal(fit.p, [0, NAN, 0])
    assert_array_equal(fit.anova()["p"], [NAN, 0])
    assert "The fit is exact" in str(fit)


@pytest.mark.parametrize("cov", ["hc2", "hc3"])
@pytest.mark.parametrize("model", ["ols", "glm", "nls"])
def test_a_row_of_leverage_1(tmp_path, model, cov):
    def fitted(data, with_c):
        if model == "nls":
            formula = "y ~ exp(p + q*(k == 'b')" + " + r*(k == 'c')" * with_c + ")"
            return fastreg.nls(formula, data, start=dict.fromkeys("pqr"[: 2 + with_c], 1), cov=cov)
        options = {"family": "poisson"} if model == "glm" else {}
        return getattr(fastreg, model)("y ~ k", data, cov=cov, **options)

    with pytest.warns(
        fastreg.FastregWarning, match=r"of '(k\[c\]|r)' are NaN: a row of leverage 1"
    ):
        fitted(LONE, True).save(tmp_path / "m.json")
    fit, rest = fastreg.load(tmp_path / "m.json"), fitted(pd.DataFrame(LONE)[:8], False)
    assert_allclose(fit.se, [*rest.se, NAN], rtol=1e-7)
    assert_allclose(fit.vcov[:2, :2], rest.vcov, rtol=1e-7)
    assert np.isnan([fit.f, fit.wald(fit.names[2]).p, *fit.vcov[2]]).all()
    assert fit.wald(fit.names[1]).f == pytest.approx(rest.t[1] ** 2)
    lower = fit.predict_interval({"k": list("abc")}, "confidence")["lower"].to_numpy()
    assert np.isnan(lower).tolist() == [False, False, True]


def test_a_row_of_leverage_1_in_one_group():
    data = pd.concat([pd.DataFrame(LONE).assign(s=s) for s in (1, 2, 2)])
    with pytest.warns(fastreg.FastregWarning, match="NaN in 1 of the models"):
        fits = fastreg.ols("y ~ k", data, by="s", cov="hc3")
    assert np.isnan(fits.se).tolist() == [[False, False, True], [False] * 3]
    assert_array_equal([fits[1].se, fits[2].se], fits.se)


def test_negative_variances_of_two_way_clusters(blocks_of):
    blocks_of(100)
    random, (person, year) = np.random.default_rng(0), np.divmod(np.arange(240), 6)
    x, y = random.normal(size=(2, 240)) + random.normal(size=(2, 40))[:, person]
    data = pd.DataFrame({"person": person, "year": year, "x": x, "y": y})
    other = smf.ols("y ~ x + C(year)", data).fit(
        cov_type="cluster", cov_kwds={"groups": data[["person", "year"]].to_numpy()}
    )
    order = ["Intercept", "x", *(f"C(year)[T.{year}]" for year in range(1, 6))]
    root = np.linalg.cholesky(other.normalized_cov_params.loc[order, order])
    raw = np.linalg.solve(root, np.linalg.solve(root, other.cov_params().loc[order, order]).T)
    values, vectors = np.linalg.eigh(raw)
    assert values[0] < -0.01 * values[-1]
    fits = []
    for terms in ("x + C(year)", "I(1000*x) + C(year, ref=3)"):
        with pytest.warns(fastreg.FastregWarning, match="negative eigenvalues were set to 0"):
            fits.append(fastreg.ols(f"y ~ {terms}", data, cluster=["person", "year"]))
    fit, half = fits[0], root @ vectors * np.sqrt(np.maximum(values, 0))
    assert_allclose(fit.vcov, half @ half.T, atol=1e-12)
    assert_allclose(fit.se, np.linalg.norm(half, axis=1))
    assert fits[1].t[1] == pytest.approx(fit.t[1])
    assert np.isnan([fit.f, fit.anova()["f"][1].as_py()]).all()
    band = fit.predict_interval({"x": 0, "year": 0}, "confidence")
    assert band["lower"][0].as_py() == pytest.approx(fit.conf_int()["lower"][0].as_py())


def test_separated_terms_have_no_estimate(tmp_path):
    data = {"x": list("aabbcc"), "y": [0, 1, 0, 1, 1, 1]}
    with pytest.warns(fastreg.ConvergenceWarning, match="Separation"):
        fastreg.glm("y ~ x", data).save(tmp_path / "m.json")
    fit = fastreg.load(tmp_path / "m.json")
    assert_allclose([fit.coef, fit.se], [[0, 0, NAN], [2**0.5, 2, NAN]], atol=1e-8)
    assert fit.undetermined == ["x[c]"] and np.isnan(fit.anova()["p"][0].as_py())
    with pytest.raises(fastreg.FormulaError, match="cannot be tested"):
        fit.wald("x[c]")
    for use in (fit.predict, fit.score, lambda rows: fit.predict_to(rows, tmp_path / "p.csv")):
        with pytest.warns(fastreg.ConvergenceWarning, match="saved model did not converge"):
            use(data)


def test_parameters_that_trade_off_have_no_estimate():
    with pytest.warns(fastreg.ConvergenceWarning, match="does not determine 'a', 'b'"):
        fit = fastreg.nls("y ~ c + a*b*x", D, start={"a": 1, "b": 1, "c": 0})
    assert_allclose([fit.coef, fit.se], [[NAN, NAN, 0.9], [NAN, NAN, 1.47**0.5]])
    assert_allclose(fit.predict({"x": 10}), [14.9])


@pytest.mark.parametrize("cov", ["classical", "hc0"])
def test_what_separation_leaves_alone_is_still_determined(cov):
    data = pd.DataFrame({"k": list("aaaabbbbcccc"), "y": [0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 1]})
    rest = fastreg.glm("y ~ k", data[4:], cov=cov)
    with pytest.warns(fastreg.ConvergenceWarning, match="Separation"):
        fit = fastreg.glm("y ~ k", data, cov=cov)
    assert (fit.undetermined, fit.aliased, fit.df_resid) == (fit.names, [], 9)
    assert fit.wald("k[b] = k[c]").p == pytest.approx(rest.p[1])
    found = fit.predict_interval(data, "confidence").to_pandas()
    assert found.lower[:4].isna().all() and (found.prediction[:4] < 1e-9).all()
    assert_allclose(found[4:], rest.predict_interval(data[4:], "confidence").to_pandas())


def test_separation_that_one_long_step_reaches():
    data = {"x": [0, 1, 0, 1, 0], "y": [1, 0, 0, 0, 0], "o": [0, 10, 0, -10, 0]}
    with pytest.warns(fastreg.ConvergenceWarning, match="Separation: 'x'"):
        assert_allclose(fastreg.glm("y ~ x", data, offset="o").coef, [-np.log(2), NAN])


@pytest.mark.parametrize(
    ("function", "formula", "options"),
    [
        (fastreg.ols, "y ~ x", {}),
        (fastreg.glm, "y ~ x", {"family": "poisson"}),
        (fastreg.lasso, "y ~ x", {"alpha": 0.1}),
        (fastreg.nls, "y ~ a + b*x", {"start": {"a": 1, "b": 1}}),
    ],
)
def test_a_model_with_no_rows_predicts_nothing(function, formula, options):
    data = {"s": list("AAAABB"), "x": [1, 2, 4, 3, None, None], "y": [1, 2, 3, 1, 2, 2]}
    assert np.isnan(function(formula, data, by="s", **options)["B"].predict({"x": [1, 5]})).all()


def test_a_group_in_one_fold_has_no_model():
    x = np.arange(20.0) % 10
    data = {"s": np.arange(20) // 10, "x": x, "y": 2 * x + np.cos(x), "m": [1, 2] * 5 + [1] * 10}
    fits = fastreg.lasso("y ~ x", data, by="s", cv="m")
    assert list(fits.status) == ["ok", "too few rows"]
    assert np.isnan([*fits.coef[1], fits.alpha[1], fits.r2[1], *fits[1].predict(data)]).all()
    assert "n 10" in str(fits[1]) and np.isfinite(fits.predict(data)[:10]).all()


def test_a_path_has_no_contrast_under_a_false_name():
    fit = fastreg.ridge("y ~ k", {**STORES, "m": [0, 1] * 5}, by="s", cv="m")["B"]
    assert np.isnan(fit.path["coef"].to_pylist()).all()


def test_new_rows_may_be_coarser_than_the_fitted_ones():
    a, b, y = np.random.default_rng(0).normal(size=(3, 20))
    data = pd.DataFrame({"a": a, "b": b, "total": a + b, "k": 0.1, "y": y})
    fit = fastreg.ols("y ~ .", data)
    assert_allclose(fit.predict(data.astype("f4")), fit.predict(data), atol=1e-6)
    assert np.isnan(fit.predict(data.assign(k=0.1001).astype("f4"), unseen="nan")).all()
    fit = fastreg.ols("y ~ month", {"month": np.float32([202401] * 4), "y": D["y"]})
    assert_allclose(fit.predict({"month": np.float32([202401, 202402])}, unseen="nan"), [3, NAN])


def test_a_group_with_one_cluster_warns():
    with pytest.warns(fastreg.FastregWarning, match="two clusters or more.* in 1 of the groups"):
        fits = fastreg.ols("y ~ 1", {**STORES, "c": list("aabbccdddd")}, by="s", cluster="c")
    assert np.isnan(fits.se).tolist() == [[False], [True]]
