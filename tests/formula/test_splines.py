"""Splines, cuts and centres: their values, and the rows that they learn from."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm
from formulaic import model_matrix
from numpy.testing import assert_allclose
from reference import frame

import fastreg

X = np.arange(1.0, 25) ** 1.5 % 17
WAVE = {"x": X, "y": np.sin(X / 2) + np.arange(24) % 3}
# In R: x <- (1:24)^1.5 %% 17; y <- sin(x/2) + 0:23 %% 3; m <- lm(y ~ TERMS);
# c(coef(m), predict(m, data.frame(x=c(-3, 20))))
FROM_R = {
    "ns(x, df=3)": [
        0.93291471616, -2.5457576429, 1.8601944596, 0.27880751162, -0.79911437765, 5.1286063602],
    "ns(x, 2)": [
        1.5074497337, -0.8802782965, 0.44989954964, 2.0146008723, 2.1339646548],
    "0 + ns(x, df=4, intercept=TRUE)": [
        2.7175399059, -1.6049740519, 2.7690980612, 1.2278644675, -0.79911437765, 5.1286063602],
    "ns(x, df=3, Boundary.knots=c(2, 14))": [
        1.3375188353, -2.4522212266, 0.44544068567, -0.64714932803, -0.74393565452, 4.0270108876],
    "ns(x, knots=c(4, 9, 11))": [
        0.77879787791, -0.55566589208, -1.397480503, 2.6227099949, 0.19598257311, -1.8543644939,
        4.5035206158],
    "bs(x, df=4)": [
        0.59571777178, 2.7452551422, -0.64179224659, -0.70549212637, 1.8726604322, -9.7998180229,
        9.6927865619],
    "bs(x, knots=6, degree=2, Boundary.knots=c(2, 14))": [
        1.4987918618, 1.377801589, -2.2859074576, -0.20225124276, -6.0067088885, 6.9679724546],
}  # fmt: skip


@pytest.mark.parametrize("terms", FROM_R)
def test_a_spline_has_the_coefficients_and_tails_of_r(backend, terms):
    fit = fastreg.ols(f"y ~ {terms}", WAVE)
    assert_allclose([*fit.coef, *fit.predict({"x": [-3, 20]})], FROM_R[terms], rtol=1e-9)


def test_a_natural_spline_through_three_points():
    fit = fastreg.ols("y ~ ns(x, df=2)", {"x": [0, 1, 2], "y": [0, 1, 4]})
    assert_allclose(fit.predict({"x": [0.5, 3, np.nan]}), [0.3125, 7.5, np.nan])
    assert fit.names == ["Intercept", "ns(x, df=2)[1]", "ns(x, df=2)[2]"]
    assert fit.learnt == {"ns(x, df=2)": {"knots": [1], "boundary": [0, 2]}}


def test_interactions_agree_with_formulaic(backend, blocks_of):
    data, terms = frame(), "bs(a, df=5)*g + center(c):scale(b) + bs(log(c), df=4):b"
    matrix = model_matrix(terms, data)
    blocks_of(70)
    fit = fastreg.ols(f"y ~ {terms}", data)
    coef = np.linalg.lstsq(matrix, data.y, rcond=None)[0]
    assert_allclose(sorted(fit.coef), sorted(coef), rtol=1e-7)
    assert_allclose(fit.predict(data), matrix @ coef, rtol=1e-9)


def test_a_spline_is_one_term():
    data = frame()
    fit, without = (fastreg.ols(f"y ~ b{more}", data) for more in (" + ns(a, df=3)", ""))
    for table in (fit.anova(), fit.importance()):
        (row,) = (row for row in table.to_pylist() if row["term"] == "ns(a, df=3)")
        assert row["df"] == 3
        assert_allclose(row["f"], (without.rss - fit.rss) / 3 / fit.sigma**2)


def _spelt_out(data):
    """With the columns of bs(a, df=4) as s0 to s3."""
    basis = np.asarray(model_matrix("0 + bs(a, df=4)", data))
    return data.assign(**{f"s{j}": basis[:, j] for j in range(4)})


@pytest.mark.parametrize(
    ("method", "formula", "options"),
    [
        ("ols", "y ~ {} | firm + year", {"cluster": "firm"}),
        ("ols", "y ~ {} | b ~ c", {"cov": "hc1"}),
        ("ols", "y ~ b | c ~ {}", {}),
        ("ols", "y ~ {}", {"by": "h", "weights": "w"}),
        ("glm", "k ~ {} + g", {"family": "poisson"}),
        ("glm", "k ~ {} | firm", {"family": "poisson"}),
        ("lasso", "y ~ {} + b", {"cv": 3}),
    ],
)
def test_every_model_takes_a_spline(blocks_of, tmp_path, method, formula, options):
    data = _spelt_out(frame())
    blocks_of(100)
    fit, plain = (
        getattr(fastreg, method)(formula.format(terms), data, **options)
        for terms in ("bs(a, df=4)", "s0 + s1 + s2 + s3")
    )
    assert_allclose(fit.coef, plain.coef, rtol=1e-6)
    if method != "lasso":
        assert_allclose(fit.se, plain.se, rtol=1e-6)
    fit.save(tmp_path / "fit.json")
    loaded = fastreg.load(tmp_path / "fit.json")
    assert_allclose(loaded.predict(data[:9]), plain.predict(data[:9]), rtol=1e-6)


def test_windows_take_a_spline_from_a_stream(backend, monkeypatch):
    monkeypatch.setattr("fastreg.sources.cache.MEMORY_BUDGET", 2000)
    data = _spelt_out(frame())
    plain = fastreg.rolling("y ~ s0 + s1 + s2 + s3", data, window=60, by="h")
    pieces = (data[start : start + 50] for start in range(0, 240, 50))
    windows = fastreg.rolling("y ~ bs(a, df=4)", pieces, window=60, by="h")
    assert_allclose(windows.coef, plain.coef, rtol=1e-6)
    assert windows.table()["h"].to_pylist() == list(data.h)


def test_a_forecast_from_later_knots_is_pointed_out():
    options = {"window": 50, "stats": "forecast"}
    fastreg.rolling("y ~ scale(b) + ns(a, knots=5, boundary=[0, 9])", frame(), **options)
    with pytest.warns(fastreg.FastregWarning, match=r"ns\(a, 2\) learns from all the rows"):
        fastreg.rolling("y ~ ns(a, 2)", frame(), **options)


def _expected(values):
    knots = np.quantile(values, [0, 1 / 3, 2 / 3, 1])
    return [*knots[1:3], *knots[::3], np.mean(values), np.std(values, ddof=1)]


def _found(fit):
    spline, scaled = fit.learnt["ns(a, df=3)"], fit.learnt["scale(a)"]
    return [*spline["knots"], *spline["boundary"], scaled["center"], scaled["scale"]]


LEARNING = "y ~ ns(a, df=3) + scale(a):b"


def test_helpers_learn_from_the_rows_that_may_be_fitted(backend, either_path):
    data = frame(60)
    data.loc[::7, "a"], data.loc[::5, "b"], data.loc[::9, "w"] = np.nan, np.nan, 0
    options = {"where": "c > 2", "test": "year > 2021", "freq": "k", "weights": "w", "by": "h"}
    rows = data[(data.c > 2) & (data.year <= 2021) & (data.w > 0) & data.a.notna()]
    fit = fastreg.ols(LEARNING, data, **options)
    assert_allclose(_found(fit), _expected(rows.a.repeat(rows.k)), rtol=1e-14)


def test_rows_held_out_at_random_do_not_leak(tmp_path):
    data = frame(40)
    fit = fastreg.ols(LEARNING, data, test=0.25)
    is_same = []
    for row in data.index:
        changed = data.assign(a=data.a.mask(data.index == row, 99))
        is_same.append(fastreg.ols(LEARNING, changed, test=0.25).learnt == fit.learnt)
    assert sum(is_same) == fit.test.n == 10


def test_a_condition_learns_before_it_selects(tmp_path):
    data = frame().sort_values("year")
    pq.write_table(pa.table(data), tmp_path / "d.parquet", row_group_size=20)
    where = "year > 2018 and abs(scale(a)) < 1"
    fit = fastreg.ols(LEARNING, tmp_path / "d.parquet", where=where)
    rows = data[(data.year > 2018) & (abs(data.a - data.a.mean()) < data.a.std())]
    assert fit.n == len(rows)
    assert_allclose(_found(fit), _expected(rows.a), rtol=1e-14)
    with pytest.raises(fastreg.FormulaError, match="learns from the rows of a fit"):
        fit.score(data, where=where)


def test_helpers_nest_and_take_arrays():
    data = frame()
    fit, plain = (fastreg.ols(f"y ~ ns({x}, 3)", data) for x in ("scale(a)", "a"))
    assert_allclose(fit.coef, plain.coef)
    arrays = {"X": data[["a", "c"]].to_numpy(), "y": data.y.to_numpy()}
    fit, plain = fastreg.ols("y ~ scale(X)", arrays), fastreg.ols("y ~ a + c", data)
    assert_allclose(fit.coef, [data.y.mean(), *(plain.coef[1:] * data[["a", "c"]].std())])


@pytest.mark.parametrize("is_rounded", [False, True])
def test_what_is_learnt_is_the_same_by_every_route(
    backend, blocks_of, monkeypatch, tmp_path, is_rounded
):
    if is_rounded:
        monkeypatch.setattr("fastreg.tuning.EXACT_VALUES", 500)
        monkeypatch.setattr("fastreg.tuning.ROUNDED_VALUES", 300)
    data = frame(1500)[["y", "a", "b"]]
    data["a"] = np.sinh(data.a - 4)
    fit = fastreg.ols(LEARNING, data)
    if is_rounded:
        assert_allclose([(data.a < k).mean() for k in _found(fit)[:2]], [1 / 3, 2 / 3], atol=0.015)
        assert _found(fit)[:2] != pytest.approx(_expected(data.a)[:2])
    assert_allclose(_found(fit)[2 * is_rounded :], _expected(data.a)[2 * is_rounded :], rtol=1e-14)
    assert _found(fit)[4] == float(sum(map(Fraction, data.a)) / len(data))
    data.to_csv(tmp_path / "d.csv", index=False)
    pq.write_table(pa.table(data), tmp_path / "d.parquet", row_group_size=410)
    blocks_of(190)
    pieces = (data[start : start + 700] for start in range(0, 1500, 700))
    for other in (data.sort_values("a"), tmp_path / "d.csv", tmp_path / "d.parquet", pieces):
        again = fastreg.ols(LEARNING, other, threads=3)
        assert again.learnt == fit.learnt
        assert_allclose(again.coef, fit.coef, rtol=1e-8)


def test_rounded_quantiles_count_rows_by_their_freq(backend, blocks_of, monkeypatch):
    monkeypatch.setattr("fastreg.tuning.EXACT_VALUES", 90)
    monkeypatch.setattr("fastreg.tuning.ROUNDED_VALUES", 80)
    blocks_of(100)
    data = frame()
    repeated = fastreg.ols(LEARNING, data.loc[data.index.repeat(data.k)])
    assert fastreg.ols(LEARNING, data, freq="k").learnt == repeated.learnt
    assert_allclose(_found(fastreg.ols(LEARNING, data, freq="k/8"))[:5], _found(repeated)[:5])


def test_several_glms_learn_from_one_read_of_a_stream():
    data, formulas = frame(), ["k ~ ns(a, 3)", "k ~ cut(a, 2) + center(b)"]
    fits = fastreg.glm(formulas, iter([data[:99], data[99:]]), family="poisson")
    for formula, fit in zip(formulas, fits, strict=True):
        assert_allclose(fit.coef, fastreg.glm(formula, data, family="poisson").coef, rtol=1e-7)


@pytest.mark.parametrize("exact_values", [1000, 50])
def test_tied_knots_merge(monkeypatch, exact_values):
    monkeypatch.setattr("fastreg.tuning.EXACT_VALUES", exact_values)
    monkeypatch.setattr("fastreg.tuning.ROUNDED_VALUES", 40)
    x = np.r_[np.full(300, 0.1), np.linspace(0.2, 9, 100), np.full(300, 4), np.full(300, 9.3)]
    fit = fastreg.ols("y ~ ns(x, df=8)", {"x": x, "y": np.sin(x)})
    assert fit.learnt["ns(x, df=8)"] == {"knots": [4], "boundary": [0.1, 9.3]}
    assert np.isfinite(fit.se).all()
    assert "has only 2 of its columns" in str(fit)


def test_a_column_that_the_rows_never_reach_is_undetermined():
    x = np.tile([0.0, 0.3, 0.7], 5)
    fit = fastreg.ols("y ~ bs(x, knots=[0.1, 0.2, 0.3], degree=1)", {"x": x, "y": np.cos(x)})
    assert list(np.isnan(fit.coef)) == [False, True, True, False, False]


@pytest.mark.parametrize(
    ("written", "options", "labels"),
    [
        ("cut(k, [0, 1, 2.5, inf])", {"bins": [0, 1, 2.5, math.inf]}, ["(1,2.5]", "(2.5,inf]"]),
        ("cut(k, c(1, 2, 3), include.lowest=TRUE)", {"bins": [0, 2, 3]}, ["(2,3]"]),
        ("cut(k, [1, 2, 3], right=False, include_lowest=True)", {"bins": [0, 1, 3]}, ["[2,3]"]),
        ("cut(c, 3, labels=['low', 'mid', 'high'])", {"bins": 3}, ["mid", "high"]),
        ("cut(year, 2)", {"bins": 2}, ["(2019,inf]"]),
        ("qcut(c, 4, labels=[1, 2, 3, 4])", {"q": 4}, ["2", "3", "4"]),
    ],
)
def test_cuts_agree_with_pandas(backend, either_path, tmp_path, written, options, labels):
    data = frame(60)
    values = data[written[written.index("(") + 1 : written.index(",")]]
    means = data.y.groupby((pd.qcut if "q" in options else pd.cut)(values, **options))
    fastreg.ols(f"y ~ {written}", data).save(tmp_path / "fit.json")
    fit = fastreg.load(tmp_path / "fit.json")
    assert fit.names[1:] == [f"{written}[{label}]" for label in labels]
    assert_allclose(fit.predict(data), means.transform("mean"))


@pytest.mark.parametrize("right", [True, False])
def test_many_intervals_hold_the_right_edge(backend, right):
    x = np.arange(1.0, 160)
    data = {"x": x, "y": (x - right) // 2}
    fit = fastreg.ols(f"y ~ 0 + cut(x, {list(range(0, 161, 2))}, right={right})", data)
    assert_allclose(fit.coef, np.arange(80), atol=1e-12)


def test_a_value_outside_the_breaks_is_never_lost_in_silence(backend):
    data = frame().assign(c=lambda d: d.c.mask(d.index == 0))
    with pytest.raises(fastreg.DataError, match=r"cut\(c, \[2, 5, 9\]\) has no interval for 1\."):
        fastreg.ols("y ~ cut(c, [2, 5, 9])", data)
    fit = fastreg.ols("y ~ cut(c, [2, 5, 9])", data, where="not c <= 2 or is_null(c)")
    assert (fit.n, fit.n_dropped) == ((data.c > 2).sum(), 1)
    assert list(np.isnan(fit.predict({"c": [2, 3, 10]}))) == [True, False, True]
    assert np.isfinite(fastreg.ols("y ~ cut(c, 3)", data).predict({"c": [-99, 99]})).all()


def test_a_break_is_the_number_that_a_narrow_float_holds():
    data = {"x": np.array([0.1, 0.1, 0.2, 0.2], "f4"), "y": [1, 1, 3, 3]}
    assert_allclose(fastreg.ols("y ~ cut(x, [0, 0.1, 1])", data).coef, [1, 2])


def test_moments_add_only_if_their_knots_agree(tmp_path):
    data = frame()
    first, second = (fastreg.moments("y ~ ns(a, 3) + b", part) for part in (data[:99], data[99:]))
    for combine in (first.__add__, first.__sub__):
        with pytest.raises(fastreg.SchemaError, match=r"ns\(a, 3\) has .* Give the knots"):
            combine(second)
    first.save(tmp_path / "m.json")
    alone = fastreg.load(tmp_path / "m.json").fit("y ~ ns(a, 3)")
    assert_allclose(alone.coef, fastreg.ols("y ~ ns(a, 3)", data[:99]).coef)
    with pytest.raises(fastreg.FormulaError, match=r"not gathered with ns\(a, 2\)"):
        first.fit("y ~ ns(a, 2)")
    formula = "y ~ ns(a, knots={knots}, boundary={boundary})".format(**first.learnt["ns(a, 3)"])
    total = sum(fastreg.moments(formula, part) for part in (data[:99], data[99:]))
    assert_allclose(total.fit().coef, fastreg.ols(formula, data).coef)


def test_a_glm_learns_in_its_offset():
    data = frame()
    fit = fastreg.glm("k ~ b", data, family="poisson", offset="center(w)")
    theirs = sm.GLM.from_formula(
        "k ~ b", data, family=sm.families.Poisson(), offset=data.w - data.w.mean()
    )
    assert_allclose(fit.coef, theirs.fit(tol=1e-13).params, rtol=1e-7)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("bs(a, df=2)", "df must be a whole number from 3"),
        ("ns(a, df=3, knots=[1])", "These knots give df=2"),
        ("ns(a, knots=[9], boundary=[0, 5])", "knot 9 is outside"),
        ("ns(a, degree=2)", "takes no degree="),
        ("ns(g, 3)", "holds labels"),
        ("ns(0*a, 3)", "needs values that differ"),
        ("ns(log(-c), 3)", "no usable rows for ns"),
        ("ns(log(b), 3)", r"is nan at row \d+"),
        ("I(ns(a, 3) + 1)", "can only be a term"),
        ("cut(a, [1, 1])", "two numbers or more that differ"),
        ("cut(a, 3, labels=['x', 'y'])", "each of the 3 intervals"),
        ("scale(a*1e200)", "too large"),
    ],
)
def test_a_bad_helper_is_refused(terms, message):
    with pytest.raises(fastreg.FastregError, match=message):
        fastreg.ols(f"y ~ {terms}", frame())
