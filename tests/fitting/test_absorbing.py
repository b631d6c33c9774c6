import io
import itertools
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import fastreg
from fastreg.cli import app
from fastreg.errors import (
    ConvergenceWarning,
    DataError,
    FormulaError,
    LimitError,
    OptionError,
)
from fastreg.solvers.absorbed import schur

P = {"a": list("ppqqrrss"), "x": [1, 2, 4, 3, 5, 8, 2, 9], "y": [2, 5, 6, 4, 9, 8, 3, 7]}


def panel(seed=0, workers=40, years=5, firms=8, moving=0.4):
    rng = np.random.default_rng(seed)
    moves = rng.integers(firms, size=(workers, years)) * (rng.random((workers, years)) < moving)
    data = pd.DataFrame(
        {
            "worker": np.arange(workers).repeat(years),
            "year": 2000 + np.tile(np.arange(years), workers),
            "firm": [
                f"f{f}" for f in ((moves.cumsum(axis=1).T + np.arange(workers)).T % firms).ravel()
            ],
        }
    )
    rows, pull = (
        len(data),
        rng.normal(size=workers)[data.worker] + data.firm.str[1:].astype(int) / firms,
    )
    data["x"], data["z"] = rng.normal(size=rows) + pull, 50 + rng.normal(size=rows)
    data["g"], data["w"] = rng.choice(list("abc"), rows), rng.uniform(0.5, 2, rows)
    data["state"], data["half"] = data.worker % 10, data.worker % 2
    data["y"] = 2 * data.x - data.z + 3 * pull + (data.g == "b") + rng.normal(size=rows)
    data["visits"] = rng.poisson(np.exp(1 + 0.3 * data.x - 0.2 * pull))
    data["sold"] = (rng.logistic(size=rows) < data.x - pull) * 1
    return data.sample(frac=1, random_state=seed).reset_index(drop=True)


def with_dummies(data, terms, effects):
    """A design of full rank: a basis of the dummies, and then the terms."""
    dummies = [
        pd.get_dummies(data[e.split(":")].astype(str).agg("/".join, axis=1)) for e in effects
    ]
    left, sizes, _ = np.linalg.svd(np.hstack(dummies) * 1.0, full_matrices=False)
    return np.hstack([left[:, sizes > 1e-8], smf.ols(f"y ~ {terms}", data).exog[:, 1:]])


def test_a_known_panel(backend, either_path):
    fit = fastreg.ols("y ~ x | a", P)
    assert fit.names == ["x"]
    assert_allclose([*fit.coef, *fit.se, fit.df_resid], [0.5, 0.288675, 3], 1e-5)
    assert_allclose(fastreg.ols("y ~ x | a", P, cluster="a").se, 0.182405, 1e-5)
    assert fit.effects("a").to_pydict() == {
        "a": list("pqrs"),
        "effect": pytest.approx([2.75, 3.25, 5.25, 2.25]),
        "n": [2] * 4,
        "component": [0] * 4,
    }


def test_two_components(backend):
    fit = fastreg.ols("y ~ x | a + b", {**P, "b": list("uvuvwzwz")})
    assert_allclose([*fit.coef, *fit.se, fit.df_resid], [1.5, 0.5, 1])
    assert fit.effects("b")["component"].to_pylist() == [0, 0, 1, 1]
    new = {"a": ["p", "p"], "b": ["v", "w"], "x": [1, 1]}
    assert np.isnan(fit.predict(new, unseen="nan")).tolist() == [False, True]
    with pytest.raises(DataError, match="no rows connect its levels"):
        fit.predict(new)
    with pytest.raises(DataError, match="'a' has levels .* 't'"):
        fit.predict({**new, "a": ["p", "t"]})


@pytest.mark.parametrize("kind", [float, np.float32])
def test_an_absorbed_term_is_named(backend, either_path, kind):
    data = {**P, "z": np.repeat([0.1, 0.7], 4).astype(kind)}
    fit = fastreg.ols("y ~ z + x | a", data)
    assert_allclose(fit.coef, [np.nan, 0.5])
    assert fit.aliased == ["z"]
    assert "'z' is absorbed" in repr(fit)
    assert_allclose(fit.predict(data), fastreg.ols("y ~ x | a", P).predict(P))
    assert np.isnan(fit.predict({"a": ["p"], "x": [1], "z": [0.7]}, unseen="nan"))


@pytest.mark.parametrize("scale", [1e-9, 1e9, 1e-100, 1e100])
def test_units_do_not_matter(backend, scale):
    data = panel().eval(f"x = x * {scale}")
    formula = "y ~ x + z | worker + firm"
    assert_allclose(
        fastreg.ols(formula, data).coef * [scale, 1], fastreg.ols(formula, panel()).coef, 1e-11
    )


def test_singletons_go_one_after_another(backend, either_path):
    data = {
        "a": list("pppqqqrrs"),
        "b": list("uvvuuvvww"),
        "x": [1, 2, 4, 3, 5, 7, 2, 6, 9],
        "y": [*P["y"], 1],
    }
    fit = fastreg.ols("y ~ x | a + b", data)
    assert (fit.n, fit.n_singletons, fit.n_dropped) == (6, 3, 0)
    assert_allclose([*fit.coef, *fit.se], [1.230769, 0.946810], 1e-5)
    assert np.isnan(fit.residuals(data)).tolist() == [False] * 6 + [True] * 3
    assert fit.effects("a")["a"].to_pylist() == ["p", "q"]
    assert "2 clusters" in repr(fastreg.ols("y ~ x | a + b", data, cluster="a"))
    with pytest.raises(DataError, match="level with no other row"):
        fastreg.ols("y ~ x | a + b", {**data, "b": range(9)})


@pytest.mark.parametrize("is_thin", [True, False])
def test_a_long_chain(backend, monkeypatch, is_thin):
    monkeypatch.setattr(schur, "_is_thin", lambda pairs: is_thin)
    monkeypatch.setattr("fastreg.tuning.FEW_VALUES", 0)
    worker = np.arange(200).repeat(4)
    firm = worker + np.tile([0, 0, 1, 1], 200)
    x = np.sin(np.arange(800)) + firm
    data = {"w": worker, "f": firm, "x": x, "y": 2 * x + worker**2 / 200 - 3 * firm}
    fit = fastreg.ols("y ~ x | w + f", data)
    assert_allclose(fit.coef, 2, 1e-12)
    assert fit.converged
    assert abs(fit.residuals(data)).max() < 1e-9


@pytest.mark.parametrize("by", [None, "half"])
def test_pairs_are_compressed_on_a_card_as_threads_take_turns(cupy, blocks_of, monkeypatch, by):
    rng = np.random.default_rng(0)
    data = {
        name: rng.integers(0, count, 900) for name, count in [("a", 400), ("b", 90), ("half", 2)]
    }
    data |= {name: rng.normal(size=900) for name in "xy"}
    expected = fastreg.ols("y ~ x | b + a", data, by=by, backend="cpu")
    blocks_of(100)
    monkeypatch.setattr("fastreg.statistics.absorbed.pair_weights._FEWEST_TO_COMPRESS", 50)
    monkeypatch.setattr("fastreg.statistics.absorbed.pair_weights._MOST_DENSE_CELLS", 0)
    fit = fastreg.ols("y ~ x | b + a", data, by=by, threads=2)
    assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], 1e-10)
    assert np.all(fit.n_singletons == expected.n_singletons) and np.all(fit.n_singletons > 0)


def test_many_components_are_told_apart(backend, either_path):
    row = np.arange(40)
    data = {"a": row // 4, "b": row // 8 * 2 + row % 2, "x": np.sin(row), "y": np.cos(row**2)}
    fit = fastreg.ols("y ~ x | a + b", data)
    for name in "ab":
        assert fit.effects(name)["component"].to_pylist() == [level // 2 for level in range(10)]


def test_a_solver_that_stops_short_says_so(monkeypatch):
    monkeypatch.setattr(schur, "_MOST_STEPS", 1)
    with pytest.warns(ConvergenceWarning, match="effects did not converge"):
        assert not fastreg.ols("y ~ x | worker + firm + year", panel()).converged


EFFECTS = [
    ["worker"],
    ["firm", "year"],
    ["year", "worker", "firm"],
    ["state:year", "worker"],
    ["state:year", "half:g", "state:g"],
]


@pytest.mark.parametrize("effects", EFFECTS, ids="+".join)
@pytest.mark.parametrize(
    ("terms", "weights"), [("x + z", None), ("x + z", "w"), ("C(half):z + x", None)]
)
def test_against_dummies(backend, blocks_of, effects, terms, weights):
    blocks_of(64)
    data = panel()
    fit = fastreg.ols(f"y ~ {terms} | {' + '.join(effects)}", data, weights=weights)
    model = sm.WLS(data.y, with_dummies(data, terms, effects), data.w if weights else 1.0)
    expected, own = model.fit(), slice(-len(fit.names), None)
    assert fit.n_singletons == 0
    assert_allclose(fit.coef, expected.params[own], 1e-10)
    assert_allclose(fit.se, expected.bse[own], 1e-9)
    assert_allclose(fit.predict(data), expected.fittedvalues, 1e-9)
    assert_allclose(
        [fit.df_resid, fit.rss, fit.loglik], [expected.df_resid, expected.ssr, expected.llf], 1e-9
    )
    assert_allclose(fit.r2, 1 - expected.ssr / expected.centered_tss, 1e-9)
    alone = sm.WLS(data.y, model.exog[:, : own.start], model.weights).fit()
    assert_allclose(
        [fit.r2_within, fit.f],
        [1 - expected.ssr / alone.ssr, expected.compare_f_test(alone)[0]],
        1e-9,
    )
    robust = fastreg.ols(fit.formula, data, weights=weights, cov="hc1")
    assert_allclose(robust.se, model.fit(cov_type="HC1").bse[own], 1e-9)


def test_the_effects_add_up_to_the_predictions():
    data = panel()
    fit = fastreg.ols("y ~ x + g | firm + worker + year", data)
    total = np.column_stack([data.x, data.g == "b", data.g == "c"]) @ fit.coef
    for name in ("firm", "worker", "year"):
        table = fit.effects(name).to_pandas().set_index(name)
        assert table.n.to_dict() == data[name].value_counts().to_dict()
        total += data[name].map(table.effect)
    assert_allclose(total, fit.predict(data), 1e-10)
    assert abs(table.effect @ table.n) < 1e-9


def test_effects_that_overlap_three_ways_are_not_shown():
    data = panel().assign(born=lambda d: d.worker % 4).eval("age = year - born")
    fit = fastreg.ols("y ~ x | born + year + age", data)
    assert fit.df_resid == 200 - 1 - (4 + 5 + 8 - 3)
    assert np.isnan(fit.effects("age")["effect"]).all()
    new = {"x": [0, 0], "born": [1, 1], "year": [2002, 2002], "age": [2001, 2002]}
    assert np.isnan(fit.predict(new, unseen="nan")).tolist() == [False, True]


@pytest.mark.parametrize(("cluster", "free"), [("worker", 39), ("state", 39), ("g", 0)])
def test_effects_nested_in_the_clusters_cost_nothing(backend, either_path, cluster, free):
    data = panel(years=3)
    fit = fastreg.ols("y ~ x + z | worker + year", data, cluster=cluster)
    model = sm.OLS(data.y, with_dummies(data, "x + z", ["worker", "year"]))
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": pd.factorize(data[cluster])[0]})
    assert_allclose(fit.se, expected.bse[-2:] * np.sqrt(fit.df_resid / (fit.df_resid + free)), 1e-9)


def test_effects_that_explain_nearly_everything(backend, blocks_of):
    blocks_of(64)
    data, formula = panel(), "y ~ x + z | worker + firm"
    data[["x", "y"]] = (data[["x", "y"]] * 1024).round()
    shifted = data.assign(
        x=data.x + 1e7 * data.worker, y=data.y - 1e8 * data.firm.str[1:].astype(int)
    )
    fits = [fastreg.ols(formula, rows, cluster="state") for rows in (data, shifted)]
    assert_allclose(fits[1].coef, fits[0].coef, 1e-10)
    assert_allclose(fits[1].se, fits[0].se, 1e-9)


@pytest.mark.parametrize("options", [{}, {"cluster": "state"}, {"cov": "hc1", "weights": "w"}])
def test_groups_and_targets_match_separate_fits(backend, either_path, options):
    data = panel(workers=20)
    data.loc[data.index[:30], "visits"], data.loc[data.index[40:43], "firm"] = np.nan, None
    fits = fastreg.ols("y + visits ~ x + g | worker + firm", data, by="half", **options)
    predictions = fits.predict(data, unseen="nan")
    for (half, target), fit in fits.items():
        rows = data[data.half == half]
        alone = fastreg.ols(f"{target} ~ x + g | worker + firm", rows, **options)
        assert (fit.n, fit.n_singletons, fit.n_dropped) == (
            alone.n,
            alone.n_singletons,
            alone.n_dropped,
        )
        assert_allclose([fit.coef, fit.se], [alone.coef, alone.se], 1e-9)
        assert_allclose(fit.effects("firm")["effect"], alone.effects("firm")["effect"], atol=1e-9)
        expected = alone.predict(rows, unseen="nan")
        assert_allclose(fit.predict(rows, unseen="nan"), expected, atol=1e-9)
        assert_allclose(predictions[rows.index, int(target != "y")], expected, atol=1e-9)
    assert fits.effects("firm").column_names[:3] == ["target", "half", "firm"]


def test_counts_are_repeated_rows(backend):
    data = panel(years=2).assign(times=lambda d: 1 + d.index % 3)[:60]
    fits = [
        fastreg.ols("y ~ x | worker + year", data, freq="times", cluster="state"),
        fastreg.ols(
            "y ~ x | worker + year", data.loc[data.index.repeat(data.times)], cluster="state"
        ),
    ]
    assert fits[0].n_singletons == fits[1].n_singletons > 0
    assert_allclose(*([fit.n, fit.r2, *fit.coef, *fit.se] for fit in fits), 1e-10)


def test_files_streams_and_held_out_rows(tmp_path, blocks_of):
    blocks_of(30)
    data, formula = panel(years=6), "y ~ x + g | worker + firm"
    options = {"cluster": "worker", "test": "year == 2005", "threads": 3}
    expected = fastreg.ols(formula, data[data.year < 2005], cluster="worker")
    data.to_csv(tmp_path / "a.csv", index=False)
    data.to_parquet(tmp_path / "a.parquet", row_group_size=50)
    for source in (
        tmp_path / "a.csv",
        tmp_path / "a.parquet",
        (data[i : i + 70] for i in range(0, 240, 70)),
    ):
        fit = fastreg.ols(formula, source, **options)
        assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], 1e-10)
        assert_allclose(fit.test.mse, expected.score(data, where="year == 2005").mse, 1e-10)
    assert_allclose(fit.predict(tmp_path / "a.csv"), expected.predict(data), 1e-9)


def test_an_event_study():
    data = panel().assign(period=lambda d: d.year - 2002)
    fit = fastreg.ols("y ~ i(period, half, ref=-1) | worker + period", data)
    assert fit.names == [f"period[{p}]:half" for p in (-2, 0, 1, 2)]
    means = data.groupby(["period", "half"]).y.mean().unstack().diff(axis=1)[1]
    assert_allclose(fit.coef, (means - means[-1]).drop(-1), 1e-10)


def test_a_list_of_formulas_with_and_without_effects():
    fits = fastreg.ols(["y ~ x", "y ~ x | a"], P)
    assert_allclose([fit.coef[-1] for fit in fits], [fastreg.ols("y ~ x", P).coef[1], 0.5])


@pytest.mark.parametrize(
    "formula", ["y ~ x + g + state | worker + firm:year", "y + visits ~ x | year | z ~ w"]
)
@pytest.mark.parametrize("by", [None, "half"])
def test_saving(tmp_path, formula, by):
    data = panel(firms=3)
    fit = fastreg.ols(formula, data, by=by, cov="hac", time="year", unit="worker", lags="2i")
    fit.save(tmp_path / "fit.json")
    loaded, last = fastreg.load(tmp_path / "fit.json"), formula.split("|")[1].split()[-1]
    assert repr(loaded) == repr(fit)
    assert loaded.effects(last).equals(fit.effects(last))
    other = data.assign(state=data.state.where(data.index > 9, 20))
    np.testing.assert_array_equal(*(f.predict(other, unseen="nan") for f in (loaded, fit)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fastreg.ols("y ~ x | a", P, cov="hc3"), OptionError, "leverage"),
        (lambda: fastreg.ols("y ~ x | log(a)", P), FormulaError, "absorbed effect is a column"),
        (lambda: fastreg.ridge("y ~ x | a", P, alpha=1), FormulaError, "ols"),
        (lambda: fastreg.moments("y ~ x | a", P), FormulaError, "ols"),
        (lambda: fastreg.glm("y ~ x | a", P, family="poisson", alpha=1), OptionError, "penalised"),
        (lambda: fastreg.glm("y ~ 1 | x ~ a", P, family="poisson"), FormulaError, "instruments"),
        (lambda: fastreg.ols("y ~ x | a", P).predict_interval(P), OptionError, "no intervals"),
        (lambda: fastreg.ols("y ~ x | a", P).effects("b"), OptionError, "no effect 'b'"),
        (lambda: fastreg.ols("y ~ x", P).effects("a"), OptionError, "absorbed no effects"),
        (
            lambda: fastreg.ols("y ~ C(k)", {"y": range(20000), "k": range(20000)}),
            LimitError,
            r"\| k",
        ),
        (
            lambda: fastreg.ols(
                "y ~ 1 | k", {"y": np.ones(10**6), "k": np.arange(10**6)}, memory="50MB"
            ),
            LimitError,
            "levels",
        ),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_poisson_with_effects_alone(backend):
    data = {"g": list("aabbcc"), "y": [2, 4, 5, 9, 0, 0]}
    fit = fastreg.glm("y ~ 1 | g", data, family="poisson")
    assert_allclose(fit.predict(data), [3, 3, 7, 7, np.nan, np.nan], 1e-12)
    assert (fit.n, fit.n_separated, fit.converged) == (4, 2, True)


FAMILIES = {
    "poisson": ("visits", {}, sm.families.Poisson()),
    "binomial": ("sold", {}, sm.families.Binomial()),
    "probit": (
        "sold",
        {"family": "binomial", "link": "probit"},
        sm.families.Binomial(sm.families.links.Probit()),
    ),
    "gamma": ("w", {}, sm.families.Gamma(sm.families.links.Log())),
}


@pytest.mark.parametrize(("family", "terms"), list(itertools.product(FAMILIES, ["x + z", "g + x"])))
def test_a_glm_against_dummies(backend, blocks_of, family, terms):
    blocks_of(100)
    data, (target, options, reference) = panel(workers=30, years=6), FAMILIES[family]
    options = {"family": family, "offset": "z / 100", **options}
    fit = fastreg.glm(f"{target} ~ {terms} | worker + year", data, **options)
    rows = data[~np.isnan(fit.predict(data))]
    assert fit.n == len(rows) == len(data) - fit.n_separated
    assert (fit.n_separated > 0) == (target == "sold")
    model = sm.GLM(
        rows[target], with_dummies(rows, terms, ["worker", "year"]), reference, offset=rows.z / 100
    )
    expected, own = (
        model.fit(tol=1e-13, tol_criterion="params", maxiter=300),
        slice(-len(fit.names), None),
    )
    assert_allclose(fit.coef, expected.params[own], 1e-9)
    assert_allclose(fit.se, expected.bse[own], 1e-7)
    assert_allclose(fit.predict(rows), expected.fittedvalues, 1e-8)
    assert_allclose([fit.deviance, fit.df_resid], [expected.deviance, expected.df_resid], 1e-9)
    if family in ("poisson", "binomial"):
        assert_allclose(fit.loglik, expected.llf, 1e-10)
        robust = fastreg.glm(fit.formula, data, cov="hc0", **options)
        assert_allclose(robust.se, model.fit(cov_type="HC0", tol=1e-12).bse[own], 1e-6)


def test_a_glm_by_group_with_labels_and_weights(backend):
    data = panel(years=8).assign(sold=lambda d: d.sold.map({0: "no", 1: "yes"}))
    fits = fastreg.glm("sold ~ x | state + year", data, by="half", weights="w", cluster="worker")
    for half, fit in fits.items():
        alone = fastreg.glm(
            "sold ~ x + C(state) + C(year)", data[data.half == half], weights="w", cluster="worker"
        )
        assert_allclose(
            [*fit.coef, *fit.se, fit.deviance], [alone.coef[1], alone.se[1], alone.deviance], 1e-7
        )


def test_a_glm_whose_levels_differ_by_many_powers_of_ten():
    data = panel()
    data["visits"] *= 10.0 ** (data.worker % 10)
    with warnings.catch_warnings(action="error"):
        fit = fastreg.glm("visits ~ x + state | worker + year", data, family="poisson")
    assert fit.aliased == ["state"]
    totals = data.assign(fitted=fit.predict(data)).groupby("worker")[["visits", "fitted"]].sum()
    assert_allclose(totals.fitted, totals.visits, 1e-8)


def test_a_term_that_separates_has_no_estimate():
    data = panel().assign(closed=lambda d: 1.0 * ((d.visits == 0) & (d.g == "a")))
    with pytest.warns(ConvergenceWarning, match="Separation: 'closed'"):
        fit = fastreg.glm("visits ~ x + closed | worker", data, family="poisson")
    rest = fastreg.glm("visits ~ x | worker", data[data.closed == 0], family="poisson")
    assert_allclose([fit.coef, fit.se], [[*rest.coef, np.nan], [*rest.se, np.nan]], 1e-7)


def test_a_rare_term_that_separates_has_no_estimate():
    data = panel(workers=2000).assign(closed=0.0)
    data.loc[data.index[data.visits == 0][:2], "closed"] = 1.0
    with pytest.warns(ConvergenceWarning, match="Separation: 'closed'"):
        fit = fastreg.glm("visits ~ x + closed | firm", data, family="poisson")
    assert fit.undetermined == ["closed"]


def test_effects_that_separate_together_are_not_shown():
    """Only a 0 links the levels p and u to the levels q and v."""
    data = {"a": list("ppqqp"), "b": list("uuvvv"), "y": [1, 2, 3, 5, 0]}
    with pytest.warns(ConvergenceWarning, match="the effects together"):
        fit = fastreg.glm("y ~ 1 | a + b", data, family="poisson")
    assert np.isnan(fit.effects("a")["effect"]).all()
    assert_allclose(fit.predict(data), [1.5, 1.5, 4, 4, 0], atol=1e-9)


def test_a_glm_with_a_term_that_others_and_the_effects_explain(backend):
    data = panel().eval("z = (z * 256) // 1").eval("later = z + year")
    fit = fastreg.glm("sold ~ z + later + g | state:year", data)
    without = fastreg.glm("sold ~ z + g | state:year", data)
    assert fit.aliased == ["later"]
    assert fit.iterations <= without.iterations + 1
    assert_allclose([fit.coef[0], fit.se[0]], [without.coef[0], without.se[0]], 1e-8)
    assert_allclose(fit.predict(data), without.predict(data), 1e-9)


def test_a_target_that_the_effects_explain_has_no_test():
    data = panel().eval("y = state * 0.1")
    fit = fastreg.ols("y ~ x | state", data)
    assert np.isnan([fit.f, fit.r2_within, *fit.p]).all()


def test_two_way_clusters_do_not_see_the_constant(backend):
    """The sums of the residuals have a negative variance here, and the slope's scores do not."""
    data = panel(seed=9)
    fit = fastreg.ols("y ~ x | firm", data, cluster=["g", "year"])
    x = data.x - data.groupby("firm").x.transform("mean")
    scores = x * fit.residuals(data) / (x @ x)

    def variance(*columns):
        sums = scores.groupby([data[column] for column in columns]).sum()
        return sums @ sums * len(sums) / (len(sums) - 1) * (fit.n - 1) / fit.df_resid

    assert_allclose(fit.se**2, variance("g") + variance("year") - variance("g", "year"), 1e-10)


def test_a_level_column_gives_way_to_the_targets():
    fits = fastreg.ols("y + z ~ x | target", panel().eval("target = state"))
    assert fits.effects().column_names == ["target", "key_target", "effect", "n", "component"]


def test_a_fit_with_no_terms_has_a_report_but_no_coefficient_plot(tmp_path):
    pytest.importorskip("matplotlib")
    fit = fastreg.ols("y ~ 1 | a", P)
    fit.report(tmp_path / "a.html")
    assert "Absorbed" in (tmp_path / "a.html").read_text("utf-8")
    with pytest.raises(OptionError, match="a model with a term"):
        fit.plot()


def test_the_command_line_lists_effects(tmp_path):
    def run(*words):
        result = CliRunner().invoke(app, list(map(str, words)))
        assert result.exit_code == 0, result.output
        return result.stdout

    data, model, out = (tmp_path / name for name in ("a.csv", "fit.json", "out.parquet"))
    pd.DataFrame(P).to_csv(data, index=False)
    run("ols", "y ~ x | a", data, "--save", model)
    run("effects", model, "a", "--out", out)
    for table in (pd.read_csv(io.StringIO(run("effects", model))), pd.read_parquet(out)):
        assert_allclose(table.effect, [2.75, 3.25, 5.25, 2.25])
        assert table.a.tolist() == list("pqrs")


def test_a_dask_client(tmp_path, blocks_of):
    blocks_of(20)
    distributed = pytest.importorskip("distributed")
    data = panel(years=3).query("index % 7 > 0")
    for year, rows in data.groupby("year"):  # In each file alone, workers are nested in years.
        rows.to_parquet(tmp_path / f"{year}.parquet")
    calls = [
        partial(fastreg.ols, "y ~ g | worker + firm | x ~ w + z", cluster="state"),
        partial(fastreg.ols, "y ~ x | worker", cluster="year"),
        partial(fastreg.glm, "visits ~ x | worker", family="poisson", cov="hac", time="year"),
    ]
    with distributed.Client(n_workers=3, processes=False, dashboard_address=None) as client:
        for call in calls:
            fit, expected = call(tmp_path, client=client), call(data)
            assert fit.n_singletons == expected.n_singletons > 0
            assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], 1e-9)


def test_a_gravity_table_with_tiny_traders_does_not_separate():
    rng = np.random.default_rng(0)
    exporter, importer = np.divmod(np.arange(900), 30)
    sizes, distance = np.linspace(-9, 13, 30), rng.normal(size=900)
    trade = rng.poisson(np.exp(sizes[exporter] + sizes[importer] - distance + rng.normal(size=900)))
    data = pd.DataFrame({"e": exporter, "i": importer, "distance": distance, "trade": trade})
    fit = fastreg.glm("trade ~ distance | e + i", data, family="poisson")
    totals = data.assign(fitted=fit.predict(data)).groupby("e")[["trade", "fitted"]].sum()
    assert_allclose(totals.fitted, totals.trade, 1e-6)


def test_a_glm_whose_terms_are_nearly_redundant():
    data, formula = panel(years=8).eval("z = (z * 256) // 1 / 256"), "sold ~ x + g * z | firm"
    near, far = (fastreg.glm(formula, data.assign(z=data.z + shift)) for shift in (-50, 1e6))
    assert_allclose(far.coef[-3:], near.coef[-3:], 1e-8)
    assert_allclose(far.se[-3:], near.se[-3:], 1e-9)


@pytest.mark.parametrize(("target", "family"), [("sold", "binomial"), ("visits", "poisson")])
def test_a_glm_with_wild_offsets(target, family):
    """Newton's steps overshoot, and some outcomes stay all but impossible."""
    data = panel(years=8).assign(wild=lambda d: 30 * np.sin(d.index))
    fit, dummies = (
        fastreg.glm(f"{target} ~ x {effects}", data, family=family, offset="wild")
        for effects in ("| firm + year", "+ firm + C(year)")
    )
    assert_allclose([*fit.coef, fit.deviance], [dummies.coef[1], dummies.deviance], 1e-9)


def test_separation_in_one_group_leaves_the_effects_of_another():
    data = panel().assign(closed=lambda d: 1.0 * ((d.visits == 0) & (d.g == "a") & (d.half == 1)))
    with pytest.warns(ConvergenceWarning, match="Separation: 'closed'"):
        fits = fastreg.glm("visits ~ x + closed | worker", data, family="poisson", by="half")
    alone = fastreg.glm("visits ~ x | worker", data[data.half == 0], family="poisson")
    assert_allclose(fits[0].effects()["effect"], alone.effects()["effect"], 1e-8)
    assert np.isnan(fits[1].effects()["effect"]).all()
