import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from reference import D, assert_same_terms, frame, plain_name
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.outliers_influence import variance_inflation_factor

import fastreg

OPTIONS = [{}, {"weights": "w"}, {"weights": "w", "freq": "k"}]


def gappy():
    data = frame(150)
    data.loc[[2, 90], "a"] = np.nan
    return data


def statsmodels(formula, data, options):
    data = data.dropna()
    data = data.loc[data.index.repeat(data.k)] if "freq" in options else data
    return smf.wls(formula, data, weights=data.w if "weights" in options else 1.0), data


@pytest.mark.parametrize(
    ("cov", "se"), [("hc0", 0.328024), ("hc1", 0.463897), ("hc2", 0.542481), ("HC3", 0.942857)]
)
def test_robust_errors_on_four_points(backend, cov, se):
    assert fastreg.ols("y ~ x", D, cov=cov).se[1] == pytest.approx(se, abs=1e-6)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ g + a + b:g", "y ~ a + b - 1"])
@pytest.mark.parametrize("cov", ["hc0", "hc1", "hc2", "hc3", "firm", ["firm", "year"]])
def test_robust_errors(backend, blocks_of, formula, options, cov):
    model, data = statsmodels(formula, gappy(), options)
    blocks_of(60)
    if "hc" in cov:
        fit, other = (
            fastreg.ols(formula, gappy(), cov=cov, **options),
            model.fit(cov_type=cov.upper(), use_t=True),
        )
    else:
        # With few years, clustering two ways gives a matrix that has to be mended.
        days = {"year": lambda d: d.index % 29}
        groups = data.assign(**days)[cov].to_numpy()
        fit = fastreg.ols(formula, gappy().assign(**days), cluster=cov, **options)
        other = model.fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)
    assert_same_terms(fit, fit.se, other.bse)
    assert_same_terms(fit, fit.p, other.pvalues, 1e-8)
    assert_same_terms(fit, fit.conf_int()["lower"], other.conf_int()[0])
    expected = other.cov_params().rename(index=plain_name, columns=plain_name)
    assert_allclose(fit.vcov, expected.loc[fit.names, fit.names], rtol=1e-9, atol=1e-14)
    assert fit.f == pytest.approx(float(other.fvalue), rel=1e-8)


def test_robust_errors_survive_bad_conditioning(backend):
    """A cubic in the year has the leading coefficient, and error, of one in the centred year."""
    data = frame().assign(since=lambda d: d.year - 2019)
    for options in ({"cov": "hc3"}, {"cluster": "firm"}):
        raw, centred = (
            fastreg.ols(f"y ~ poly({x}, 3)", data, **options) for x in ("year", "since")
        )
        assert raw.se[3] == pytest.approx(centred.se[3], rel=1e-6)


def test_a_gap_in_the_cluster_drops_the_row(backend):
    data = frame().astype({"firm": float})
    data.loc[:4, "firm"] = np.nan
    fit = fastreg.ols("y ~ a", data, cluster="firm")
    assert fit.n_dropped == 5
    assert_allclose(fit.se, fastreg.ols("y ~ a", data[5:], cluster="firm").se)


@pytest.mark.parametrize("cov", ["classical", "hc1"])
def test_wald(backend, cov):
    other = smf.ols("y ~ a + b + c + g", frame()).fit(
        cov_type={"classical": "nonrobust"}.get(cov, "HC1"), use_t=True
    )
    fit = fastreg.ols("y ~ a + b + c + g", frame(), cov=cov)
    ours = fit.wald("a = -2*b", "c + Intercept/2 = 1", "g[north] == `g[south]`")
    theirs = other.f_test("a = -2*b, c + Intercept/2 = 1, g[T.north] = g[T.south]")
    assert_allclose([ours.f, ours.p, ours.df], [theirs.fvalue, theirs.pvalue, 3], rtol=1e-9)
    assert fit.wald("b", "2*b = 0").p == pytest.approx(fit.p[2], rel=1e-9)
    for hypotheses, message in (
        (["a*b = 0"], "linear"),
        (["d = 0"], "no term 'd'"),
        (["a=0", "a=1"], "contradict"),
    ):
        with pytest.raises(fastreg.FormulaError, match=message):
            fit.wald(*hypotheses)


def test_term_tests_and_importance(backend):
    data = frame().assign(c=lambda d: d.c + d.a)
    other, fit = smf.ols("y ~ a + b + c + g", data).fit(), fastreg.ols("y ~ a + b + c + g", data)
    expected, found = anova_lm(other, typ=2), fit.importance().to_pandas().set_index("term")
    assert list(found.index) == list(expected.sum_sq.drop("Residual").sort_values().index[::-1])
    expected = expected.loc[found.index]
    assert_allclose(found[["df", "f", "p"]], expected[["df", "F", "PR(>F)"]], rtol=1e-8)
    assert_allclose(found.partial_r2, expected.sum_sq / (expected.sum_sq + other.ssr), rtol=1e-9)
    for term in "abc":
        assert found.std_coef[term] == pytest.approx(
            other.params[term] * data[term].std() / data.y.std()
        )
        position = other.model.exog_names.index(term)
        assert found.vif[term] == pytest.approx(
            variance_inflation_factor(other.model.exog, position)
        )


def test_the_variance_inflation_of_a_category(backend):
    """Fox and Monette's, to the power 1 / df, which puts it on the scale of a single column's."""
    data = frame().assign(c=lambda d: d.c + 6 * (d.g == "north"))
    correlations = np.corrcoef(smf.ols("y ~ g + a + c", data).exog[:, 1:].T)
    own, others = (np.linalg.det(correlations[part, part]) for part in (slice(2), slice(2, 4)))
    found = fastreg.ols("y ~ g + a + c", data).importance().to_pandas().set_index("term")
    assert found.vif["g"] == pytest.approx((own * others / np.linalg.det(correlations)) ** 0.5)
    assert found.vif["g"] > 1.5


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("cov", ["classical", "hc1"])
def test_intervals_and_residuals(backend, blocks_of, options, cov):
    model = statsmodels("y ~ a*g + b", gappy(), options)[0]
    other, new = (
        model.fit(cov_type={"classical": "nonrobust"}.get(cov, "HC1"), use_t=True),
        frame(30, seed=1),
    )
    expected = other.get_prediction(new, weights=1.0).summary_frame(alpha=0.1)
    blocks_of(40)
    fit = fastreg.ols("y ~ a*g + b", gappy(), cov=cov, **options)
    for kind, prefix in (("prediction", "obs"), ("confidence", "mean")):
        found = fit.predict_interval(new, kind, 0.9).to_pandas()
        assert list(found) == ["prediction", "lower", "upper"]
        assert_allclose(
            found, expected[["mean", f"{prefix}_ci_lower", f"{prefix}_ci_upper"]], rtol=1e-9
        )
    residuals = fit.residuals(gappy())
    assert_allclose(residuals, gappy().y - other.predict(gappy()), rtol=1e-9)
    assert np.isnan(residuals).sum() == 2


def held_rows(data, **options):
    """The target is a power of two in each row, so its held-out mean says which rows those were."""
    test = fastreg.ols("y ~ 0 + zero", data, **options).test
    return round(test.mae * test.n)


def test_the_split_depends_only_on_the_seed_and_position(backend, blocks_of, tmp_path):
    table = pa.table({"y": 2 ** np.arange(40), "zero": np.zeros(40), "i": np.arange(40)})
    pyarrow.parquet.write_table(table, tmp_path / "d.parquet", row_group_size=9)
    pyarrow.csv.write_csv(table[:13], tmp_path / "a.csv")
    pyarrow.csv.write_csv(table[13:], tmp_path / "b.csv")
    expected = held_rows(table, test=0.25, backend="cpu")
    assert expected.bit_count() == 10
    assert held_rows(table, test=0.25, seed=1) != expected
    assert held_rows(table, test=0.75).bit_count() == 30
    assert held_rows(table, test=0.25, where="i >= 20") == expected >> 20 << 20
    blocks_of(3)
    for data in (table, tmp_path / "d.parquet", str(tmp_path / "*.csv"), iter(table.to_batches(7))):
        assert held_rows(data, test=0.25, threads=3) == expected


def test_held_out_metrics(backend, blocks_of):
    data = gappy()
    blocks_of(40)
    fit = fastreg.ols("y ~ a + g", data, test="year >= 2022")
    train, test = data[data.year < 2022], data[data.year >= 2022].dropna()
    errors = test.y - smf.ols("y ~ a + g", train).fit().predict(test)
    r2 = 1 - (errors**2).sum() / ((test.y - test.y.mean()) ** 2).sum()
    for metrics in (fit.test, fit.score(test)):
        assert_allclose(
            [metrics.n, metrics.mae, metrics.mse, metrics.r2],
            [len(test), abs(errors).mean(), (errors**2).mean(), r2],
        )
    assert f"Held out: n {len(test)}" in str(fit)
    with pytest.warns(fastreg.FastregWarning, match="held out no usable rows"):
        fastreg.ols("y ~ a", data, test="year > 3000")


def test_one_cluster_warns(backend):
    with pytest.warns(fastreg.FastregWarning, match="two clusters or more"):
        assert np.isnan(fastreg.ols("y ~ a", frame().assign(firm=1), cluster="firm").se).all()
