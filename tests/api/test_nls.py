import json
import warnings

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from reference import CURVE, digits, frame
from scipy.optimize import curve_fit, least_squares

import fastreg
from fastreg.formula.checking import FUNCTIONS

ASYMPTOTE = "y ~ a + b*exp(-r*t)"
START = {"a": 10, "b": -10, "r": 0.5}
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def asymptote(t, a, b, r):
    return a + b * np.exp(-r * t)


@pytest.mark.parametrize(
    "start", [START, {"a": 1, "b": 1, "r": 1}, pytest.param(list(START), marks=pytest.mark.large)]
)
def test_the_asymptotic_curve(backend, blocks_of, start):
    blocks_of(6 if start is START else 10_000)
    fit = fastreg.nls(ASYMPTOTE, CURVE, start=start)
    assert (fit.names, fit.converged) == (["a", "b", "r"], True)
    assert_allclose(
        [*fit.coef, fit.rss], [10.422252, -9.629851, 0.4261017, 0.4165711397], rtol=2e-7
    )


@pytest.mark.large
def test_nist_nonlinear(backend, shared):
    folder, found = shared / "nist" / "nonlinear", {}
    for name, case in json.loads((folder / "certified.json").read_text()).items():
        for start in ("start1", "start2"):
            values = dict(zip(case["parameters"], map(float, case[start]), strict=True))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", fastreg.ConvergenceWarning)
                fit = fastreg.nls(
                    f"{case['response']} ~ {case['model']}", folder / case["file"], start=values
                )
            found[name, start] = digits(fit.coef, case["estimates"]) * fit.converged
            if found[name, start] >= 6 and name != "Lanczos1":  # Its residuals are all rounding.
                assert digits(fit.se, case["standard_deviations"]) >= 5, name
    assert len(found) == 54
    assert sum(value >= 6 for value in found.values()) >= 53, {
        k: v for k, v in found.items() if v < 6
    }


@pytest.mark.large
def test_a_start_far_from_a_peak_does_not_wander(backend, shared):
    """On a long path, rounding decides between this curve's two mirrored minima."""
    folder = shared / "nist" / "nonlinear"
    case = json.loads((folder / "certified.json").read_text())["Eckerle4"]
    for nudge in np.random.default_rng(0).normal(1, 1e-14, (5, 3)):
        start = dict(zip(case["parameters"], np.array(case["start1"], float) * nudge, strict=True))
        fit = fastreg.nls(f"y ~ {case['model']}", folder / case["file"], start=start)
        assert fit.iterations < 50 and digits(fit.coef, case["estimates"]) >= 8


@pytest.mark.large
@pytest.mark.parametrize("x_scale", [1e-4, 1, 1000])
@pytest.mark.parametrize(
    ("expression", "function", "truth"),
    [
        (
            "a + b*exp(-c*x)",
            lambda x, a, b, c: a + b * np.exp(-c * x),
            lambda s: [200, -150, 0.4 / s],
        ),
        ("a*exp(b*x)", lambda x, a, b: a * np.exp(b * x), lambda s: [0.03, 0.5 / s]),
        ("a*x^b", lambda x, a, b: a * x**b, lambda s: [4, 1.7]),
        (
            "a/(1 + exp(-b*(x - c)))",
            lambda x, a, b, c: a / (1 + np.exp(-b * (x - c))),
            lambda s: [5000, 1.2 / s, 6 * s],
        ),
        ("a*x/(b + x)", lambda x, a, b: a * x / (b + x), lambda s: [0.2, 1.5 * s]),
        # A far larger c makes the logarithm a constant, and its solve mostly rounding.
        ("a + b*log(x + c)", lambda x, a, b, c: a + b * np.log(x + c), lambda s: [1, 2, s]),
    ],
)
def test_usual_curves_need_no_start_values(backend, expression, function, truth, x_scale):
    x = np.linspace(0, 10, 60) * x_scale
    y = function(x, *truth(x_scale))
    y += np.random.default_rng(0).normal(size=60) * 0.02 * y.std()
    fit = fastreg.nls(f"y ~ {expression}", {"x": x, "y": y}, start=list("abc")[: len(truth(1))])
    assert fit.converged
    assert_allclose(fit.coef, curve_fit(function, x, y, truth(x_scale), **TIGHT)[0], rtol=1e-5)


@pytest.mark.parametrize("function", sorted(set(FUNCTIONS) - {"sign", "floor", "ceil", "ceiling"}))
def test_derivatives_are_exact(function):
    """The standard error holds the derivative, which is here taken by a complex step."""
    x, numpy_function = np.linspace(0.2, 0.9, 20), getattr(np, FUNCTIONS[function])
    numpy_function = {"abs": lambda u: u, "cbrt": lambda u: u ** (1 / 3)}.get(
        function, numpy_function
    )
    y = numpy_function(0.8 * x) / 1.8 + 0.8**x + np.cos(40 * x) / 100
    fit = fastreg.nls(f"y ~ {function}(a*x)/(1 + a) - -a^x", {"x": x, "y": y}, start={"a": 0.8})
    a = fit.coef[0] + 1e-30j
    slope = (numpy_function(a * x) / (1 + a) + a**x).imag / 1e-30
    assert fit.se[0] == pytest.approx(fit.sigma / np.linalg.norm(slope), rel=1e-7)


def test_weights_errors_and_intervals(backend):
    data = {**CURVE, "w": np.linspace(0.5, 2, 16)}
    coef, covariance = curve_fit(
        asymptote, data["t"], data["y"], list(START.values()), data["w"] ** -0.5, **TIGHT
    )
    fit = fastreg.nls(ASYMPTOTE, data, start=START, weights="w")
    assert_allclose(fit.coef, coef, rtol=1e-7)
    assert_allclose(fit.vcov, covariance, rtol=1e-5)
    gradient = np.array([1, np.exp(-20 * coef[2]), -20 * coef[1] * np.exp(-20 * coef[2])])
    (band,) = fit.predict_interval({"t": 20}, "confidence").to_pylist()
    assert band["upper"] - band["prediction"] == pytest.approx(
        2.160368656 * np.sqrt(gradient @ covariance @ gradient), rel=1e-5
    )


@pytest.mark.parametrize(
    "options", [{"cov": "hc3", "freq": "k"}, {"cluster": "firm", "weights": "w"}, {"test": 0.3}]
)
def test_a_straight_line_gives_what_ols_does(backend, options):
    data = frame(100)
    data.loc[4, "a"] = np.nan
    fit = fastreg.nls(
        "y ~ p + q*a + r*(g == 'east')", data, start=dict.fromkeys("pqr", 0), **options
    )
    other = fastreg.ols("y ~ a + I(g == 'east')", data, **options)
    assert_allclose(
        [*fit.coef, *fit.se, fit.r2, fit.aic, fit.n_dropped],
        [*other.coef, *other.se, other.r2, other.aic, other.n_dropped],
        rtol=1e-7,
    )
    assert_allclose(fit.predict(data), other.predict(data), rtol=1e-7)
    assert (fit.test and fit.test.mae) == pytest.approx(other.test and other.test.mae)


def test_bounds(backend):
    limits = ([-np.inf, -9, 0], [np.inf, np.inf, 0.35])
    other = least_squares(
        lambda p: asymptote(CURVE["t"], *p) - CURVE["y"], [10, -5, 0.2], bounds=limits, **TIGHT
    )
    fit = fastreg.nls(
        ASYMPTOTE,
        CURVE,
        start={"a": 10, "b": -5, "r": 0.2},
        bounds={"b": (-9, None), "r": (0, 0.35)},
    )
    assert fit.converged
    assert_allclose(fit.coef, other.x, rtol=1e-7)
    assert "At a bound, where standard errors do not hold: 'r'" in str(fit)


def test_a_step_that_overflows_is_rejected(backend):
    x = np.linspace(0, 100, 30)
    fit = fastreg.nls(
        "y ~ exp(a*x) + sqrt(b)", {"x": x, "y": np.exp(0.1 * x) + 0.1}, start={"a": -0.05, "b": 50}
    )
    assert_allclose(fit.coef, [0.1, 0.01], rtol=1e-6)


@pytest.mark.large
@pytest.mark.parametrize(
    ("formula", "message"),
    [("y ~ a*b*t", "does not determine 'a', 'b'"), ("y ~ 20 + exp(a) + b*0", "not converge")],
)
def test_failure_is_reported(backend, formula, message):
    with pytest.warns(fastreg.ConvergenceWarning, match=message):
        fit = fastreg.nls(formula, CURVE, start={"a": 1, "b": 1})
    assert not fit.converged
    assert "NOT CONVERGED" in str(fit)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (
            "y ~ a + b*exp(-r*T)",
            {},
            "'T' is neither a column nor named in start=. Did you mean 't'",
        ),
        ("y ~ a + b*t", {}, "start names 'r'"),
        ("y ~ a + log(b)*r*t", {}, "not finite on every row at the start"),
        ("y ~ a + b*r*log(t - 1)", {}, r"log\(t - 1\) is -inf at row 1"),
        (ASYMPTOTE, {"bounds": {"r": (1, 2)}}, "hold its start"),
        (ASYMPTOTE, {"bounds": {"q": (1, 2)}}, "not a parameter"),
    ],
)
def test_bad_requests(formula, options, message):
    with pytest.raises(fastreg.FastregError, match=message):
        fastreg.nls(formula, CURVE, start=START, **options)


@pytest.mark.parametrize("start", [START, pytest.param(list(START), marks=pytest.mark.large)])
def test_groups_are_iterated_together(backend, start):
    random = np.random.default_rng(0)
    truths = random.uniform([5, -20, 0.1], [50, -5, 0.9], (8, 3))
    g, t = np.repeat(np.arange(8), 25), np.tile(np.linspace(0, 12, 25), 8)
    y = np.where(g == 7, np.nan, asymptote(t, *truths[g].T) + random.normal(size=200) * 0.1)
    fits = fastreg.nls(ASYMPTOTE, {"g": g, "t": t, "y": y}, start=start, by="g")
    assert list(fits.status) == ["ok"] * 7 + ["no usable rows"]
    for key in range(7):
        coef, covariance = curve_fit(asymptote, t[:25], y[g == key], truths[key], **TIGHT)
        assert_allclose(
            [*fits.coef[key], *fits.se[key]], [*coef, *np.sqrt(np.diag(covariance))], rtol=1e-5
        )


@pytest.mark.large
def test_a_warm_start_takes_few_passes(backend):
    t = np.linspace(0, 16, 400_000)
    y = asymptote(t, 10, -9, 0.4) + np.random.default_rng(0).normal(size=len(t))
    fit = fastreg.nls(ASYMPTOTE, {"t": t, "y": y}, start={"a": 1, "b": -1, "r": 1})
    assert_allclose(fit.coef, curve_fit(asymptote, t, y, [10, -9, 0.4], **TIGHT)[0], rtol=1e-8)
    assert fit.iterations <= 4


def test_convergence_is_noticed_despite_large_residuals(backend, either_path):
    data = {"x": range(-3, 4), "y": [7, 4, 2, -2, -2, -6, -5]}
    fit = fastreg.nls("y ~ a*exp(b*x)", data, start={"a": 1, "b": 0.5})
    assert fit.converged and fit.iterations < 60
    assert_allclose([*fit.coef, fit.rss], [0.354499, -1.013344, 74.739396], rtol=2e-6)


@pytest.mark.parametrize("options", [{}, {"cov": "hc3"}, {"cluster": "t"}])
@pytest.mark.parametrize("rate", [0.5, None])
def test_a_pinned_parameter_is_a_constant(backend, either_path, options, rate):
    start = {"a": 10, "b": -10}
    fit = fastreg.nls(
        ASYMPTOTE, CURVE, start={**start, "r": rate}, bounds={"r": (0.5, 0.5)}, **options
    )
    other = fastreg.nls("y ~ a + b*exp(-0.5*t)", CURVE, start=start, **options)
    assert (fit.converged, fit.df_resid, fit.aliased) == (True, 14, [])
    assert_allclose([*fit.coef, *fit.se, fit.aic], [*other.coef, 0.5, *other.se, np.nan, other.aic])
    assert_allclose(*(f.predict_interval({"t": 9}).to_pandas() for f in (fit, other)))
    assert "not estimated: 'r'" in str(fit)


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize(
    "start",
    [
        {"lo": 1, "hi": 4, "n": 1, "k": 1},
        pytest.param(["lo", "hi", "n", "k"], marks=pytest.mark.large),
    ],
)
def test_a_finite_curve_may_have_an_infinite_part(backend, start, by):
    x = np.tile([0, 0.1, 0.3, 1, 3, 10, 30], 4)
    y = 1 + 4 / (1 + (x / 2) ** 1.5) + np.random.default_rng(0).normal(size=28) * 0.1
    data = {"x": x, "y": y, "g": np.arange(28) // 14}
    fit, other = (
        fastreg.nls(f"y ~ lo + (hi - lo)/(1 + {power})", data, start=start, by=by)
        for power in ("exp(n*(log(x) - log(k)))", "(x/k)^n")
    )
    assert_allclose([fit.coef, fit.se], [other.coef, other.se], rtol=1e-6)
    assert_allclose(fit.predict(data), other.predict(data), rtol=1e-6)
    data["x"] = np.where(np.arange(28) == 0, 0, x + 1)
    with pytest.raises(fastreg.DataError, match=r"log\(x\) is -inf at row 1"):
        fastreg.nls("y ~ a + b*log(x)", data, start={"a": 1, "b": 1}, by=by)


def test_rounding_in_the_rss_does_not_steer_the_last_steps():
    data = {"x": range(-3, 4), "y": [7, 4, 2, -2, -2, -6, -5]}
    starts = ({"a": a, "b": 0.5} for a in np.linspace(0.5, 1.5, 21))
    assert max(fastreg.nls("y ~ a*exp(b*x)", data, start=s).iterations for s in starts) < 47


@pytest.mark.large
def test_groups_of_unlike_scale_and_length_each_get_a_start(backend):
    random, scales, lengths = np.random.default_rng(0), [1e-4, 1, 1e5], [20, 300, 45]
    g, scale = np.repeat(np.arange(3), lengths), np.repeat(scales, lengths)
    t = random.uniform(0, 10, len(g)) * scale
    y = asymptote(t, 9, -7, 0.4 / scale) + random.normal(size=len(g)) * 0.05
    fits = fastreg.nls(ASYMPTOTE, {"g": g, "t": t, "y": y}, start=list(START), by="g")
    for key, own in enumerate(scales):
        expected = curve_fit(asymptote, t[g == key], y[g == key], [9, -7, 0.4 / own], **TIGHT)[0]
        assert_allclose(fits.coef[key], expected, rtol=1e-5)


def test_shuffled_groups_keep_each_row_whole(blocks_of):
    blocks_of(150)
    random = np.random.default_rng(0)
    g, t, w = random.integers(4, size=600), random.integers(12, size=600), random.random(600) + 0.2
    y = asymptote(t, 9 + g, -7, 0.4) + random.normal(size=600) * 0.1
    is_gap = random.random(600) < 0.1
    data = {"g": g, "t": pa.array(t, mask=is_gap), "y": y, "w": w}
    fits = fastreg.nls(ASYMPTOTE, data, start=START, by="g", weights="w", where="w > 0.4")
    for key in range(4):
        rows = (g == key) & ~is_gap & (w > 0.4)
        expected = curve_fit(asymptote, t[rows], y[rows], [9, -7, 0.4], w[rows] ** -0.5, **TIGHT)
        assert_allclose(fits[key].coef, expected[0], rtol=1e-6)


@pytest.mark.large
def test_groups_take_the_same_of_two_mirror_images(backend):
    g, t = np.repeat(np.arange(6), 40), np.tile(np.linspace(0, 10, 40), 6)
    y = 4 * np.exp(-(((t - 3 - g / 2) / 1.5) ** 2)) + np.random.default_rng(0).normal(0, 0.02, 240)
    data = {"g": g, "t": t, "y": y}
    fits = fastreg.nls("y ~ a*exp(-((t - m)/s)^2)", data, start=["a", "m", "s"], by="g")
    assert_allclose(fits.coef[:, 2], 1.5, rtol=0.02)
