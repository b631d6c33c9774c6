"""Penalised GLMs, against glmnet, and against the conditions for a minimum."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from reference import D, frame
from scipy.special import expit

import fastreg
from fastreg import ConvergenceWarning, DataError, LimitError, OptionError
from fastreg.passes.job import Job

LINKS, FAMILIES = sm.families.links, sm.families
LOG = LINKS.Log()
MODELS = {
    "binomial": ("hit", {}, FAMILIES.Binomial()),
    "binomial probit": ("hit", {"link": "probit"}, FAMILIES.Binomial(LINKS.Probit())),
    "quasibinomial cloglog": ("hit", {"link": "cloglog"}, FAMILIES.Binomial(LINKS.CLogLog())),
    "poisson": ("count", {}, FAMILIES.Poisson()),
    "quasipoisson": ("count", {}, FAMILIES.Poisson()),
    "negative_binomial": ("count", {"theta": 2.0}, FAMILIES.NegativeBinomial(alpha=0.5)),
    "tweedie": ("count", {"power": 1.3}, FAMILIES.Tweedie(LOG, 1.3)),
    "gamma": ("amount", {}, FAMILIES.Gamma(LOG)),
    "gamma inverse": ("amount", {"link": "inverse"}, FAMILIES.Gamma()),
    "inverse_gaussian": ("amount", {}, FAMILIES.InverseGaussian(LOG)),
    "gaussian": ("y", {}, FAMILIES.Gaussian()),
    "gaussian log": ("amount", {"link": "log"}, FAMILIES.Gaussian(LOG)),
}
TERMS = "a + b + c + g + flag + b:h"


@pytest.fixture(params=["together", "in turn"])
def solver(request, monkeypatch):
    """Runs the test as a narrow model goes, and again as a wide one."""
    if request.param == "in turn":
        monkeypatch.setattr("fastreg.fitting.penalised.descent._MOST_TOGETHER", 0)
        monkeypatch.setattr("fastreg.fitting.penalised.descent._MOST_IN_FIRST_BLOCK", 0)
    return request.param


def book(rows=240):
    data, random = frame(rows), np.random.default_rng(1)
    eta = 0.2 * (data.a - 5) - 0.4 * data.b + 0.5 * (data.g == "north")
    return data.assign(
        flag=data.year > 2020,
        hit=(random.random(rows) < expit(2 * eta)) * 1,
        count=random.poisson(np.exp(eta)),
        amount=random.gamma(8, (3 + np.tanh(eta)) / 8),
        fold=np.arange(rows) % 3,
    )


def columns(data, names):
    def column(part):
        name, _, level = part.rstrip("]").partition("[")
        return data[name].astype(str) == level if level else data.get(name, data.a * 0 + 1)

    return np.column_stack([np.prod([column(p) for p in n.split(":")], axis=0) for n in names])


def assert_minimum(fit, data, family, target, ratio, weights=1.0, offset=0.0, free=(), **options):
    """The subgradient is 0. A `ratio` of None is the ridge."""
    x, w = columns(data, fit.names), np.broadcast_to(weights, len(data))
    mean = family.link.inverse(x @ fit.coef + offset)
    pull = (w * (data[target] - mean) / family.variance(mean) / family.link.deriv(mean)) @ x
    scale = np.sqrt(np.cov(x.T, aweights=w, ddof=0).diagonal())
    scale = scale if options.get("standardize", True) else np.ones(len(scale))
    is_free = np.isin(fit.names, ["Intercept", *free])
    scale, strength = scale * ~is_free, fit.alpha * (1 if ratio is None else w.sum())
    l1, pull = (
        strength * (ratio or 0) * scale,
        pull - strength * (1 - (ratio or 0)) * scale**2 * fit.coef,
    )
    reach = np.where(options.get("positive", False) & ~is_free, pull, abs(pull))
    gaps = np.where(fit.coef == 0, np.maximum(reach - l1, 0), pull - l1 * np.sign(fit.coef))
    assert abs(gaps).max() < 2e-8 * w.sum()
    assert fit.converged
    assert fit.deviance == pytest.approx(family.deviance(data[target], mean, w), rel=1e-9)
    assert_allclose(fit.predict(data), mean, rtol=1e-11)


@pytest.mark.parametrize("name", MODELS)
def test_every_family_reaches_its_minimum(solver, name):
    (target, options, family), data = MODELS[name], book()
    options = {"family": name.split()[0], "weights": "w", **options}
    fit = fastreg.elastic_net(f"{target} ~ {TERMS}", data, alpha=0.01, l1_ratio=0.7, **options)
    assert_minimum(fit, data, family, target, 0.7, data.w)
    null = sm.GLM(data[target], np.ones(len(data)), family, var_weights=data.w).fit(tol=1e-13)
    assert fit.null_deviance == pytest.approx(null.deviance, rel=1e-9)


@pytest.mark.parametrize(
    "ratio, formula, options",
    [
        (1.0, TERMS, {"standardize": False}),
        (1.0, TERMS, {"positive": True, "unpenalised": "b"}),
        (1.0, f"{TERMS} - 1", {}),
        (None, TERMS, {"unpenalised": ["g", "c"]}),
        (None, TERMS, {"positive": True}),
    ],
)
def test_options_of_the_penalty(backend, solver, blocks_of, ratio, formula, options):
    data, function = book(120), fastreg.ridge if ratio is None else fastreg.lasso
    data.loc[5, "a"], data.loc[70, "g"], data.loc[100, "w"] = np.nan, None, 0
    blocks_of(64)
    given = {"family": "poisson", "offset": "log(c)", "weights": "w", "freq": "k"}
    fit = function(f"count ~ {formula}", data, alpha=0.03 if ratio else 30, **given, **options)
    used = data.drop(index=[5, 70, 100])
    assert (fit.n, fit.n_dropped) == (used.k.sum(), 2)
    free = {"b": ["b"], "g": ["g[north]", "g[south]", "c"]}.get(
        options.get("unpenalised", " ")[0], []
    )
    rows = (used.w * used.k, np.log(used.c), free)
    assert_minimum(fit, used, FAMILIES.Poisson(), "count", ratio, *rows, **options)


def waves():
    i = np.arange(1, 301)
    x = np.column_stack([np.sin(i), 2 + np.cos(2 * i), i % 7 / 3, np.sin(i) + np.sin(3 * i) / 2])
    u = i * 0.618034 % 1
    hit = (u < expit(x[:, 0] - 0.7 * x[:, 1] + 1)) * 1
    count = np.floor(3 * u * np.exp(x[:, 0] / 2 + x[:, 2] / 4))
    return {"X": x, "hit": hit, "count": count, "w": 1 + i % 3, "fold": 1 + i % 4}


# glmnet 5.0 on `waves`:
# cv.glmnet(x, y, family=, weights=w, foldid=fold, lambda=GRID, thresh=1e-20).
GRID = [0.1, 0.03, 0.01, 0.003]
GLMNET = {
    "binomial": {
        "coef": [0.84423318518, 0.83468101872, -0.55305089950, -0.06830875850, 0.09620081773],
        "cvm": [1.298800599, 1.234518540, 1.227504299, 1.226468325],
        "cvsd": [0.00709271528, 0.01277302019, 0.01542105066, 0.01712668363],
        "min, 1se, max": [0.003, 0.03, 0.1645332676],
    },
    "poisson": {
        "coef": [0.02251113727, 0.62426972445, 0.02698304825, 0.26791314431, 0],
        "cvm": [1.262284517, 1.254762074, 1.256116903, 1.259027109],
        "cvsd": [0.011614643940, 0.007978938504, 0.006374675490, 0.004323375613],
        "min, 1se, max": [0.03, 0.1, 0.6696236164],
    },
}


@pytest.mark.parametrize("family, target", [("binomial", "hit"), ("poisson", "count")])
def test_cross_validation_agrees_with_glmnet(backend, solver, blocks_of, family, target):
    known, given = GLMNET[family], {"family": family, "weights": "w", "cv": "fold"}
    blocks_of(200)
    least, within = (
        fastreg.lasso(f"{target} ~ X", waves(), alpha=GRID, rule=rule, **given)
        for rule in ("min", "1se")
    )
    assert [least.alpha, within.alpha] == known["min, 1se, max"][:2]
    tolerance = 1e-6 if solver == "together" else 2e-4
    assert_allclose(least.path["deviance"], known["cvm"], rtol=tolerance)
    assert_allclose(least.path["deviance_se"], known["cvsd"], atol=tolerance)
    assert_allclose(least._first.paths["coef"][0, 0, 2], known["coef"], atol=5 * tolerance)
    alone = fastreg.lasso(f"{target} ~ X", waves(), alpha=within.alpha, family=family, weights="w")
    assert_allclose(within.coef, alone.coef, atol=1e-8)


@pytest.mark.parametrize("family, target", [("binomial", "hit"), ("poisson", "count")])
def test_the_path_starts_where_glmnets_does(solver, family, target):
    fit = fastreg.lasso(f"{target} ~ X", waves(), family=family, weights="w", cv="fold")
    paths = {name: values[0, 0] for name, values in fit._first.paths.items()}
    assert paths["alpha"][0] == pytest.approx(GLMNET[family]["min, 1se, max"][2], rel=1e-9)
    assert paths["nonzero"][0] == 0 < paths["nonzero"][1]
    assert_array_equal(paths["coef"][paths["mse"].argmin()], fit.coef)


def test_single_fits_agree_with_glmnet(solver):
    # alpha=0.5, lambda=0.02; lambda=0.03 * 3/4, penalty.factor=c(1,1,0,1); and lambda=0.02,
    # offset=log(w), lower.limits=0.
    fits = [
        fastreg.elastic_net("hit ~ X", waves(), family="binomial", alpha=0.02),
        fastreg.lasso("hit ~ X", waves(), family="binomial", alpha=0.03, unpenalised="X[2]"),
        fastreg.lasso(
            "count ~ X", waves(), family="poisson", alpha=0.02, offset="log(w)", positive=True
        ),
    ]
    known = [
        [0.8542613677, 0.7857873479, -0.5494687500, -0.1060422168, 0.1602813052],
        [0.7072398978, 0.8500614842, -0.4369223802, -0.1774859846, 0],
        [-0.67193552876, 0.60355065071, 0.02246057323, 0.28797747421, 0],
    ]
    assert_allclose([fit.coef for fit in fits], known, rtol=0, atol=2e-8)


@pytest.mark.parametrize("offset, first", [(None, 1.75), ("log(e)", 0.125)])
def test_a_poisson_path_starts_at_the_null_models_pull(backend, offset, first):
    data = D | {"e": np.array([1, 1, 2, 4])}
    fit = fastreg.lasso("y ~ x", data, family="poisson", offset=offset, standardize=False, cv=2)
    assert np.asarray(fit.path["alpha"])[0] == pytest.approx(first, rel=1e-10)


@pytest.mark.parametrize("function", [fastreg.lasso, fastreg.ridge])
@pytest.mark.parametrize("options", [{}, {"unpenalised": ["g", "a"], "rule": "1se"}])
def test_least_squares_by_moments_and_by_gradients_agree(either_path, function, options):
    data, grid = book(60), np.geomspace(30, 0.01, 9)
    given = {"alpha": grid, "cv": "fold", "weights": "w", **options}
    moments = function(f"y ~ {TERMS}", data, **given)
    gradients = function(f"y ~ {TERMS}", data, family="gaussian", **given)
    assert moments.alpha == gradients.alpha
    assert_allclose(moments.coef, gradients.coef, rtol=1e-8)
    assert_allclose(moments.path["mse"], gradients.path["deviance"], rtol=1e-5)
    errors, se = (np.asarray(moments.path[name]) for name in ("mse", "mse_se"))
    limit = errors.min() + se[errors.argmin()] * bool(options)
    assert moments.alpha == grid[errors <= limit].max()


def test_the_rule_allows_one_standard_error_and_no_more():
    grid = np.geomspace(1, 0.01, 60)
    fit = fastreg.lasso("count ~ X", waves(), alpha=grid, cv="fold", rule="1se")
    errors, se = (np.asarray(fit.path[name]) for name in ("mse", "mse_se"))
    half, one, two = (
        grid[errors <= errors.min() + k * se[errors.argmin()]][0] for k in (0.5, 1, 2)
    )
    assert half < fit.alpha == one < two


@pytest.mark.parametrize("positive", [False, True])
def test_unpenalised_terms_of_least_squares_stay_exact_when_nearly_redundant(positive):
    data = book().assign(near=lambda d: d.a + 1e-5 * d.c**2)
    given = {"alpha": 0.1, "positive": positive, "standardize": False}
    fit = fastreg.lasso("y ~ a + near + b + c", data, unpenalised=["a", "near"], **given)
    left = {n: fastreg.ols(f"{n} ~ a + near", data).residuals(data) for n in "ybc"}
    assert_allclose(fit.coef[3:], fastreg.lasso("y ~ b + c", left, **given).coef[1:], rtol=1e-8)
    rest = fastreg.ols("y ~ a + near", data.assign(y=data.y - data[["b", "c"]] @ fit.coef[3:]))
    assert_allclose(fit.coef[:3], rest.coef, rtol=1e-9)


@pytest.mark.parametrize("function", [fastreg.lasso, fastreg.elastic_net])
@pytest.mark.parametrize("choice", [{"alpha": 0.02}, {"alpha": GRID, "cv": "fold"}])
def test_each_group_is_fitted_as_it_would_be_alone(backend, blocks_of, function, choice):
    data = book(150)
    data = data[~((data.h == "q") & (data.g == "east")) & ~((data.h == "p") & (data.fold == 1))]
    data = pd.concat([data, data[:1].assign(h="r", a=np.nan)])
    blocks_of(64)
    given = {"family": "poisson", "offset": "log(w)", **choice}
    fits = function("count ~ a + b + g", data, by="h", **given)
    assert list(fits.status) == ["ok", "no reference level", "no usable rows"]
    assert np.isnan(fits.coef[2]).all()
    for key in "pq":
        rows = data[data.h == key]
        alone = function("count ~ a + b + g", rows, **given)
        assert fits[key].alpha == alone.alpha
        assert fits[key].deviance == pytest.approx(alone.deviance, rel=1e-9)
        assert_allclose(fits.predict(rows), alone.predict(rows), rtol=1e-8)


def test_an_unpenalised_term_may_be_negative_among_nearly_redundant_positive_ones():
    data = book().assign(near=lambda d: d.a + 1e-6 * d.c**2, y=lambda d: d.a - 2 * d.b + d.c / 9)
    fit = fastreg.lasso("y ~ a + near + b", data, alpha=1e-9, unpenalised="b", positive=True)
    assert fit["b"].coef == pytest.approx(-2, abs=0.1)


def test_labels_held_out_rows_lists_and_saving(tmp_path):
    data = book().assign(said=lambda d: np.where(d.hit, "Yes", "no"))
    data.to_csv(path := tmp_path / "book.csv", index=False)
    given = {"family": "binomial", "where": "c < 8", "test": "year == 2020", "cv": 4}
    first, second = fastreg.lasso(
        ["said ~ ns(a, df=3) + g", "hit ~ ns(a, df=3) + g"], path, **given
    )
    assert_allclose(first.coef, second.coef, atol=1e-8)
    held = data[(data.c < 8) & (data.year == 2020)]
    assert first.test.log_loss == pytest.approx(first.score(held).log_loss)
    first.save(tmp_path / "model.json")
    loaded = fastreg.load(tmp_path / "model.json")
    assert_array_equal(loaded.predict(data), first.predict(data))
    assert_array_equal(loaded._first.arrays["spread"], first._first.arrays["spread"])
    assert str(loaded) == str(first)


def test_a_whole_path_with_its_folds_takes_few_passes(monkeypatch):
    random, passes = np.random.default_rng(0), []
    x = random.normal(size=(20_000, 6))
    data = {"X": x, "y": random.random(len(x)) < expit(x @ [1, -0.5, 0.2, 0, 0, 0.05])}
    reduce = Job.reduce
    monkeypatch.setattr(Job, "reduce", lambda *given: passes.append(1) or reduce(*given))
    fit = fastreg.lasso("y ~ X", data, family="binomial")
    assert len(fit.path["alpha"]) == 100
    assert 5 < len(passes) <= 20


def test_a_path_goes_to_its_end_among_redundant_terms():
    random = np.random.default_rng(0)
    data = {"X": np.tile(random.normal(size=(80, 6)), 12), "y": random.poisson(2, 80)}
    fit = fastreg.lasso("y ~ X", data, family="poisson", cv=3)
    single = fastreg.lasso("y ~ X", data | {"X": data["X"][:, :6]}, family="poisson", cv=3)
    assert_allclose(fit.path["deviance"], single.path["deviance"], rtol=1e-5)


def test_a_path_goes_to_its_end_where_rows_lose_all_curvature():
    random = np.random.default_rng(1)
    data = {"g": random.integers(0, 50, 150), "o": random.normal(0, 3, 150)}
    data["y"] = random.random(150) < expit(data["o"])
    fit = fastreg.lasso("y ~ C(g)", data, family="binomial", link="cloglog", offset="o", cv=3)
    assert np.isfinite(fit.path["deviance"]).all()
    assert fit.converged


def test_a_level_whose_events_are_in_one_fold_does_not_sway_the_choice(solver):
    data = book().assign(rare=lambda d: d.index < 6)
    data.loc[:5, "hit"] = [1, 0, 0, 0, 0, 0]
    given = {"family": "binomial", "cv": "fold", "alpha": GRID}
    fit = fastreg.lasso("hit ~ a + b + c + rare", data, unpenalised="rare", **given)
    others = fastreg.lasso("hit ~ a + b + c", data[6:], **given)
    assert fit.alpha == others.alpha
    assert np.ptp(np.subtract(fit.path["deviance"], others.path["deviance"])) < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_lasso_converges_on_dense_dummies(seed):
    random = np.random.default_rng(seed)
    level = random.zipf(1.15, 800) % 400
    data = {"I": pd.get_dummies(level).to_numpy(float)[:, 1:], "level": level}
    data |= {"w": random.gamma(2, size=800), "y": random.poisson(np.exp(level % 3 * 0.4))}
    given = {"family": "poisson", "weights": "w", "alpha": 0.05}
    fit, coded = (fastreg.lasso(formula, data, **given) for formula in ("y ~ I", "y ~ C(level)"))
    assert fit.converged
    assert_allclose(fit.coef, coded.coef, atol=1e-6)


def test_a_far_row_and_the_targets_scale_change_nothing(solver):
    far = {"x": [0, 0, 0, 0, 1, 1, 1, 1, 99999], "y": [0, 0, 0, 1, 0, 1, 1, 1, 1]}
    fit = fastreg.lasso("y ~ x", far, family="binomial", alpha=1e-12, standardize=False)
    assert fit.coef[1] == pytest.approx(np.log(9), rel=1e-8)
    data = book()
    plain, tiny = (
        fastreg.lasso(
            "y ~ a + b + g", data.assign(y=data.y * unit), family="gaussian", alpha=0.2 * unit
        )
        for unit in (1, 1e-12)
    )
    assert_allclose(tiny.coef, 1e-12 * plain.coef, rtol=1e-7)


def test_separation_by_an_unpenalised_term_gives_no_number(monkeypatch):
    data = book().assign(count=lambda d: d["count"] * (d.g != "south"))
    given = {"family": "poisson", "alpha": 0.01}
    assert fastreg.lasso("count ~ a + g", data, **given).converged
    with pytest.warns(ConvergenceWarning, match=r"unpenalised 'g\[south\]'"):
        fit = fastreg.lasso("count ~ a + g", data, unpenalised="g", **given)
    assert (fit.undetermined, fit.converged) == (["g[south]"], False)
    with pytest.warns(ConvergenceWarning, match="only one value"):
        assert np.isnan(fastreg.lasso("count ~ a", data.assign(count=0), **given).coef).all()
    monkeypatch.setattr("fastreg.fitting.penalised.descent._MOST_TOGETHER", 0)
    with pytest.raises(DataError, match="Separation"):
        fastreg.lasso("count ~ a + g", data, unpenalised="g", **given)


def test_no_alpha_is_chosen_where_one_fold_holds_every_event(solver):
    data = book().assign(hit=lambda d: d.hit * ((d.fold == 1) | (d.h == "q")))
    given = {"family": "binomial", "cv": "fold", "alpha": GRID}
    with pytest.raises(DataError, match="finite held-out error"):
        fastreg.lasso("hit ~ a", data, where="h == 'p'", **given)
    assert np.isnan(fastreg.lasso("hit ~ a", data, by="h", **given).alpha).tolist() == [True, False]


@pytest.mark.filterwarnings("error")
def test_a_group_with_too_few_rows_raises_no_alarm():
    data = pd.concat([book(), book()[:3].assign(h="r", hit=0)])
    fits = fastreg.lasso("hit ~ a", data, family="binomial", alpha=0.01, by="h", min_rows=5)
    assert list(fits.status) == ["ok", "ok", "too few rows"]


@pytest.mark.parametrize("family", [None, "poisson"])
def test_redundant_unpenalised_terms_are_refused(family):
    data = book().assign(twice=lambda d: np.where(d.h == "p", 2 * d.a, d.c))
    given = {"family": family, "alpha": 0.1, "unpenalised": ["a", "twice"]}
    with pytest.raises(DataError, match="Nothing determines 'twice'"):
        fastreg.lasso("count ~ a + twice + b", data, where="h == 'p'", **given)
    fits = fastreg.lasso("count ~ a + twice + b", data, by="h", **given)
    assert np.isnan(fits.coef).all(axis=1).tolist() == [True, False]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"rule": "1sd"}, "1se"),
        ({"rule": "1se", "alpha": 1}, "rule= chooses alpha"),
        ({"unpenalised": "aa"}, "'aa' is no term.*'a'"),
        ({"unpenalised": 3}, "names of terms"),
        ({"offset": "c"}, "offset= goes with family="),
        ({"family": "multinomial"}, "one outcome"),
        ({"family": "negative_binomial"}, "theta="),
        ({"family": "poisson", "alpha": [0, 1]}, "above 0"),
        ({"family": "poison"}, "poisson"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(OptionError, match=message):
        fastreg.lasso("count ~ a + b", book(), **options)


def test_an_identifier_is_refused_as_folds():
    with pytest.raises(LimitError, match="240 folds"):
        fastreg.lasso("hit ~ a", book(), family="binomial", cv="c")


def test_unpenalised_terms_are_known_however_they_are_spelt():
    given, formula = {"family": "poisson", "alpha": 9}, "count ~ ns(a,df=2) + b*c"
    fit = fastreg.lasso(formula, book(), unpenalised=["ns(a,df=2)", "c:b"], **given)
    assert (fit.coef != 0).tolist() == [True, True, True, False, False, True]


def many_levels(rows=60_000, levels=20_000):
    random = np.random.default_rng(0)
    ad, x = random.permutation(rows) % levels, random.normal(size=rows)
    eta = x + random.normal(size=levels)[ad]
    return {
        "ad": ad,
        "x": x,
        "y": eta + random.normal(size=rows),
        "hit": random.random(rows) < expit(eta),
    }


@pytest.mark.parametrize("target, family", [("y", None), ("hit", "binomial")])
def test_levels_go_past_the_limit_of_a_gram(target, family):
    data = many_levels()
    fit = fastreg.ridge(f"{target} ~ x + C(ad)", data, family=family, alpha=2.0, standardize=False)
    residuals = data[target] - fit.predict(data)
    pulls = [residuals.sum(), residuals @ data["x"], *np.bincount(data["ad"], residuals)[1:]]
    assert_allclose(pulls, np.append(0, 2 * fit.coef[1:]), atol=1e-5)
    assert len(str(fit)) < 3000
    if family is None:
        assert fit.r2 == pytest.approx(1 - residuals @ residuals / data["y"].var() / fit.n)


def test_data_that_comes_once_is_told_how_to_have_so_many_levels():
    data = many_levels()
    with pytest.raises(LimitError, match="family='gaussian'"):
        fastreg.lasso("y ~ C(ad)", iter([data]), alpha=0.01)
    fit = fastreg.lasso("y ~ C(ad)", iter([data]), alpha=0.01, family="gaussian")
    assert_allclose(fit.coef, fastreg.lasso("y ~ C(ad)", data, alpha=0.01).coef, atol=1e-7)


def test_a_wide_lasso_converges_among_nested_categories():
    random = np.random.default_rng(0)
    ad = random.zipf(1.3, 10_000) % 400
    data = pd.DataFrame({"ad": ad, "campaign": ad % 40, "firm": ad % 8}).astype(str)
    data["a"], data["hit"] = 0.0, random.random(len(ad)) < expit(random.normal(size=400)[ad])
    given = {"family": "binomial", "standardize": False}
    fit = fastreg.lasso("hit ~ ad + campaign + firm", data, alpha=1e-4, **given)
    assert_minimum(
        fit, data.assign(hit=data.hit * 1.0), FAMILIES.Binomial(), "hit", 1.0, standardize=False
    )
