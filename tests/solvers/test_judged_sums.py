"""No step, estimate or verdict rests on float64 sums that have not been judged precise."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from reference import D, exact_least_squares
from scipy.special import expit

import fastreg
from fastreg.statistics.gram import GramTable

WILD = 99999999.0

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture
def unprobed(blocks_of, monkeypatch):
    """Float64 sums, with no warning of trouble from the first block."""
    blocks_of(200)
    monkeypatch.setattr("fastreg.tuning.WIDEST_PROBE", 0)


@pytest.fixture
def precisions(monkeypatch):
    """For each pass, or run of passes of one kind, whether its sums were exact."""
    found, start = [], GramTable.__init__

    def watched(table, packing, keys, exact, xp):
        found.extend([exact] if found[-1:] != [exact] else [])
        start(table, packing, keys, exact, xp)

    monkeypatch.setattr(GramTable, "__init__", watched)
    return found


def near_twins(rows=600):
    """Columns a and b = a + d/2^23, with no rounding. So b's slope is 2^23 times that of d."""
    a, d, noise = np.random.default_rng(0).normal(size=(3, rows)).round(3) * 1000 // 1 / 1024
    return {"a": a, "d": d, "b": a + d / 2**23, "noise": noise}


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rows", [600, pytest.param(100_000, marks=pytest.mark.large)])
def test_a_redundant_column_leaves_a_glm_as_it_was(request, rows, seed, family):
    if rows < 1000:
        request.getfixturevalue("unprobed")
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 12))
    X[:, 11], eta = X[:, 0] + X[:, 1], X[:, :2] @ [0.5, 0.2]
    y = random.poisson(np.exp(eta)) if family == "poisson" else random.random(rows) < expit(eta)
    fit, alone = (fastreg.glm("y ~ X", {"X": x, "y": y}, family=family) for x in (X, X[:, :11]))
    assert (fit.converged, fit.aliased) == (True, ["X[11]"])
    assert_allclose([fit.coef[:-1], fit.se[:-1]], [alone.coef, alone.se], rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"cov": "hc1"}])
@pytest.mark.parametrize("model", ["glm", "nls"])
def test_iterations_turn_exact(unprobed, model, options):
    data = near_twins()
    data["y"] = np.exp(0.3 * data["a"] + 0.2 * data["d"] + 0.1 * data["noise"])

    def fitted(last):
        if model == "glm":
            return fastreg.glm(f"y ~ a + {last}", data, family="poisson", **options)
        formula = f"y ~ p + q*a + r*{last}"
        return fastreg.nls(formula, data, start=dict.fromkeys("pqr", 0), **options)

    fit, plain = fitted("b"), fitted("d")
    assert fit.converged
    assert_allclose([fit.coef[2], fit.se[2]], np.array([plain.coef[2], plain.se[2]]) * 2**23, 1e-6)


@pytest.mark.parametrize("function", [fastreg.ridge, fastreg.lasso, fastreg.elastic_net])
@pytest.mark.parametrize("alpha", [1e-40, [1e-40]])
def test_penalised_fits_turn_exact(unprobed, function, alpha):
    data = near_twins()
    data |= {"y": data["a"] + data["d"] + data["noise"], "fold": np.arange(600) // 200}
    coef, rss = exact_least_squares([data["a"], data["b"]], data["y"])
    options = {"cv": "fold"} if isinstance(alpha, list) else {}
    fit = function("y ~ a + b", data, alpha=alpha, **options)
    assert_allclose([*fit.coef, fit.rss], [*coef, rss], rtol=1e-7)


def test_the_lasso_turns_exact_to_share_a_slope(unprobed):
    """No sum of squares cancels here. Only the split between the twins is delicate."""
    data = near_twins()
    X = np.column_stack([np.ones(600), data["a"], data["d"]])
    data["y"] = data["a"] + data["b"] + data["noise"] - X @ np.linalg.lstsq(X, data["noise"])[0]
    fit = fastreg.lasso("y ~ a + b", data, alpha=1e-40)
    assert_allclose(fit.coef[1:], 1, rtol=1e-6)


@pytest.mark.parametrize(("apart", "expected"), [(1, [False]), (0.01, [False, True])])
def test_the_lasso_is_judged_by_the_terms_that_it_uses(unprobed, precisions, apart, expected):
    a, d, noise = np.random.default_rng(0).normal(size=(3, 600))
    data = {"a": a, "b": a + apart * d, "y": 2 * a + apart * d + 0.1 * noise}
    assert fastreg.lasso("y ~ a + b", data, alpha=1e-9).coef[1:].all()
    assert precisions == expected


@pytest.mark.parametrize(("loud", "expected"), [(1, [False]), (1e3, [False, True])])
def test_the_sandwich_is_judged_apart_from_the_fit(unprobed, precisions, loud, expected):
    """The design will do in float64, but the large residuals all lie where a equals b."""
    a, d, noise = np.random.default_rng(0).normal(size=(3, 600))
    a[300:], d[300:] = a[300:450].repeat(2), 0
    y, X = np.append(noise[:300], loud * (-1.0) ** np.arange(300)), np.column_stack([a, a + d])
    fit = fastreg.ols("y ~ X", {"X": X, "y": y}, cov="hc0")
    assert precisions == expected
    assert_allclose(fit.se, sm.OLS(y, sm.add_constant(X)).fit().HC0_se, rtol=1e-9)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("place", [0, 2500])
@pytest.mark.parametrize(
    ("function", "alpha"), [(fastreg.ridge, 1.0), (fastreg.lasso, 0.1), (fastreg.elastic_net, 0.1)]
)
def test_one_wild_row_under_a_penalty(either_path, blocks_of, function, alpha, place, standardize):
    if either_path == "large":
        blocks_of(1500)
    random = np.random.default_rng(0)
    X = random.normal(size=(5000, 3))
    y = X @ [1, -2, 3] + random.normal(size=5000)
    X[place] = y[place] = WILD
    data, options = {"X": X, "y": y}, {"standardize": standardize}
    alone = function("y ~ X", data, alpha=alpha, **options)
    among = function("y ~ X", data, alpha=[alpha], **options)
    for fit in (alone, among, function("y ~ X", data, **options)):
        assert fit.converged
        assert fit.rss == pytest.approx((fit.residuals(data) ** 2).sum(), rel=1e-7)
    assert_allclose(among.coef, alone.coef, rtol=1e-6, atol=1e-7)
    if function is fastreg.lasso and not standardize:
        # The wild row holds the slopes' sum at 1, and the others see that sum's multiplier.
        rest, signs = np.arange(5000) != place, np.sign(alone.coef[1:])
        pulls = X[rest].T @ (y - alone.coef[0] - X @ alone.coef[1:])[rest] / 5000 - alpha * signs
        assert (alone.coef[1:].sum(), signs.tolist()) == (pytest.approx(1), [1, -1, 1])
        assert_allclose(pulls, pulls[0], rtol=1e-6)


@pytest.mark.parametrize("shuffle", range(4))
def test_of_two_equal_columns_the_lasso_takes_the_earlier(either_path, shuffle):
    a, c, noise = np.random.default_rng(0).normal(size=(3, 24))
    order = np.random.default_rng(shuffle).permutation(24)
    data = {"a": a[order], "b": 3 * a[order], "c": (c + a)[order], "y": (a + c + noise)[order]}
    data["y"] += 2 * data["a"]
    fit, alone = (fastreg.lasso(f"y ~ {t}", data, alpha=0.01) for t in ("a + c + b", "a + c"))
    assert_allclose(fit.coef, [*alone.coef, 0], rtol=1e-9, atol=0)


@pytest.mark.parametrize("scale", [1e-120, 1e-90, 1e80, 1e120])
@pytest.mark.parametrize(
    ("options", "se"),
    [({"cov": "hc1"}, 0.463897), ({"cov": "hc3"}, 0.942857), ({"cluster": "id"}, 0.463897)],
)
def test_scale_leaves_the_sandwich_alone(either_path, options, se, scale):
    data = {"x": D["x"] * scale, "y": D["y"] * scale, "id": range(4)}
    assert fastreg.ols("y ~ x", data, **options).se[1] == pytest.approx(se, rel=2e-6)
    weighted = fastreg.ols("y ~ x", {**data, **D, "w": scale}, weights="w", **options)
    assert weighted.se[1] == pytest.approx(se, rel=2e-6)
    crossed = fastreg.ols("y ~ x", {**data, "x": D["x"] / scale}, **options)
    assert crossed.se[1] == pytest.approx(se * scale**2, rel=2e-6, abs=0)
    both = {name: np.append(data[name], {**data, **D}[name]) for name in data}
    fits = fastreg.ols("y ~ x", {**both, "g": np.arange(8) // 4}, by="g", **options)
    assert_allclose(fits.se[:, 1], se, rtol=2e-6)


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize(
    ("weight", "size"), [(1e-200, "small"), (1e-310, "small"), (1e200, "large")]
)
def test_weights_out_of_range_are_refused(weight, size, by):
    data = {name: np.tile(values, 2) for name, values in D.items()}
    data |= {"g": np.arange(8) // 4, "w": np.repeat([1 if by else weight, weight], 4)}
    with pytest.raises(fastreg.DataError, match=f"the weights are too {size}"):
        fastreg.ols("y ~ x", data, weights="w", cov="hc1", by=by)


def test_one_group_out_of_range_is_refused():
    data = {
        "x": np.append(D["x"], D["x"] * 1e-170),
        "y": np.tile(D["y"], 2),
        "g": np.arange(8) // 4,
    }
    with pytest.raises(fastreg.DataError, match="'x' are too small"):
        fastreg.ols("y ~ x", data, by="g")


@pytest.mark.parametrize("function", [fastreg.ridge, fastreg.lasso])
@pytest.mark.parametrize("options", [{"alpha": 0.1}, {"alpha": [1, 0.1], "cv": "fold"}])
def test_a_wild_origin_costs_a_penalised_group_no_scatter(either_path, function, options):
    """A group's sums are taken about its first row, which here has no weight to speak of."""
    x, noise = np.random.default_rng(0).normal(size=(2, 24))
    rows = np.arange(24)
    data = {"x": x, "y": 2 * x + noise, "g": rows % 2, "fold": rows // 8, "w": np.ones(24)}
    x[0], data["w"][0] = 1e9, 1e-40
    rest = {name: values[1:] for name, values in data.items()}
    fits, alone = (function("y ~ x", d, by="g", weights="w", **options) for d in (data, rest))
    assert_allclose(fits.coef, alone.coef, rtol=1e-9)
    assert_allclose(fits.rss, alone.rss, rtol=1e-9)
