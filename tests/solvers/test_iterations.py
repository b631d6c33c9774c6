"""The quick ways through an iterative fit give the plain way's answers, in few steps."""

import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.special import expit

import fastreg
from fastreg.fitting import iteration
from fastreg.solvers.irls import Irls
from fastreg.solvers.marquardt import Marquardt
from fastreg.solvers.quasi_newton import polished

CURVE, START = "y ~ a + b*exp(-r*t)", {"a": 10, "b": -10, "r": 0.5}


def curves(count, points=20, span=10):
    rng = np.random.default_rng(0)
    key, t = np.arange(count * points) // points, np.tile(np.linspace(0, span, points), count)
    a, b, r = (middle * rng.uniform(0.7, 1.3, count)[key] for middle in (10, -8, 0.5))
    return {"g": key, "t": t, "y": a + b * np.exp(-r * t) + rng.normal(0, 0.01, len(t))}


def check_curve(fits, data, key):
    t, y = (data[name][data["g"] == key] for name in "ty")

    def jacobian(p):
        return np.column_stack([t**0, decay := np.exp(-p[2] * t), -p[1] * t * decay])

    limits = dict.fromkeys(("xtol", "ftol", "gtol"), 1e-15)
    found = least_squares(
        lambda p: p[0] + p[1] * np.exp(-p[2] * t) - y, fits.coef[key], jacobian, **limits
    )
    inverse = np.linalg.pinv(found.jac)
    errors = np.sqrt((inverse**2).sum(axis=1) * 2 * found.cost / (len(t) - 3))
    np.testing.assert_allclose(fits.coef[key], found.x, 1e-7)
    np.testing.assert_allclose(fits.se[key], errors, 1e-6)


def calls_of(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)

    def watched(*arguments, **keywords):
        calls.append(result := original(*arguments, **keywords))
        return result

    monkeypatch.setattr(owner, name, watched)
    return calls


@pytest.mark.parametrize("order", ["sorted", "halves", "shuffled"])
def test_blocks_share_a_state_only_if_they_share_no_key(blocks_of, monkeypatch, order):
    blocks_of(130)
    monkeypatch.setattr(iteration, "_KEYS_TO_SHARE", 2)
    rounds, data = calls_of(monkeypatch, iteration, "_apart"), curves(40)
    rows = {"sorted": np.arange(800), "halves": np.r_[0:800:2, 1:800:2]}
    rows = rows.get(order, np.random.default_rng(0).permutation(800))
    data = {name: values[rows] for name, values in data.items()}
    fits = fastreg.nls(CURVE, data, start=START, by="g", threads=3)
    assert (rounds[0] is not None) == (order == "sorted")
    for key in range(40):
        check_curve(fits, data, key)


def test_float64_sums_that_suit_a_damped_step_are_judged_again_at_the_end(backend, blocks_of):
    blocks_of(70)
    data = curves(1, 200, span=0.3)
    near = fastreg.nls(CURVE, data, start=START).coef
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastreg.fitting.curve.FIRST_DAMPING", 1.0)
        retaken = calls_of(patch, Marquardt, "refactor")
        fits = fastreg.nls(CURVE, data, start=dict(zip(START, near, strict=True)), by="g")
    assert len(retaken) == 1
    check_curve(fits, data, 0)


def wide(family, rows=6000, width=15):
    rng = np.random.default_rng(0)
    x, exposure = rng.normal(size=(rows, width)), rng.uniform(0.5, 2, rows)
    x[:, 0] += 2000
    mean = (x - x.mean(axis=0)) @ np.cos(np.arange(width)) / 6
    y = rng.poisson(exposure * np.exp(mean)) if family == "poisson" else rng.logistic(mean) > 0
    data = {"X": x, "y": y, "count": rng.integers(0, 9, rows), "flag": rng.random(rows) < 0.4}
    return {**data, "w": rng.uniform(0.5, 2, rows), "exposure": exposure}


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ X", {}),
        ("y ~ 0 + X + count", {"weights": "w", "where": "count > 1"}),
        ("y ~ X + flag + I(2*count) + count", {"offset": "log(exposure)"}),
        ("y ~ X + count", {"alpha": 300.0}),
    ],
)
def test_gradients_leave_little_for_newton(
    backend, blocks_of, monkeypatch, family, formula, options
):
    data = wide(family)
    expected = fastreg.glm(formula, data, family=family, backend="cpu", **options)
    blocks_of(1700)
    monkeypatch.setattr("fastreg.tuning.SAMPLE_ROWS", 1200)
    monkeypatch.setattr("fastreg.tuning.SAMPLE_ROWS_FOR_A_TERM", 1)
    if backend == "cuda":
        monkeypatch.setattr("fastreg.backends.cuda.Cuda.width_for_gradients", 12)
    starts = calls_of(monkeypatch, Irls, "polished")
    passes = calls_of(monkeypatch, iteration.Iterations, "sweep")
    fit = fastreg.glm(formula, data, family=family, **options)
    rows = [float(sums.gram.weight[0]) for sums in passes]
    assert len(starts) == 1 and sum(weight > 0.7 * rows[-1] for weight in rows) <= 2
    np.testing.assert_allclose(fit.coef, expected.coef, 1e-8, 1e-11)
    if "alpha" not in options:
        np.testing.assert_allclose(fit.se, expected.se, 1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_first_pass_brings_a_samples_fit_nearer(monkeypatch, family):
    monkeypatch.setattr("fastreg.tuning.SAMPLE_ROWS", 1200)
    monkeypatch.setattr("fastreg.tuning.SAMPLE_ROWS_FOR_A_TERM", 1)
    starts, polish = [], Irls.polished
    monkeypatch.setattr(Irls, "polished", lambda *given: starts.append(given[1]) or polish(*given))
    slopes = fastreg.glm("y ~ X", wide(family), family=family).coef[1:]
    monkeypatch.setattr("fastreg.solvers.controls.Controls.step", lambda *_: 0.0)
    fastreg.glm("y ~ X", wide(family), family=family)
    corrected, plain = (np.linalg.norm(start[0, 1:] - slopes) for start in starts)
    assert corrected < 0.7 * plain


@pytest.mark.parametrize("scale", [1e-3, 1e3, -1.0, np.nan])
def test_a_wrong_hessian_leaves_the_start_no_worse(scale):
    rng = np.random.default_rng(0)
    x, y, start = rng.normal(size=(500, 4)), rng.random(500) < 0.5, np.full(4, 0.2)

    def gradient(theta):
        return (y - expit(x @ theta)) @ x

    with np.errstate(all="ignore"):
        found = polished(start, scale * np.linalg.inv(x.T @ x / 4), gradient, np.ones(4), 1e-8)
    assert np.linalg.norm(gradient(found)) <= np.linalg.norm(gradient(start))


def test_a_step_that_only_damping_makes_short_ends_nothing(backend, monkeypatch):
    expected = fastreg.nls(CURVE, data := curves(3), start=START, by="g", backend="cpu").coef
    monkeypatch.setattr("fastreg.fitting.curve.FIRST_DAMPING", 1e11)
    monkeypatch.setattr("fastreg.tuning.FEW_VALUES", 0)
    np.testing.assert_allclose(fastreg.nls(CURVE, data, start=START, by="g").coef, expected, 1e-7)


@pytest.mark.cuda
@pytest.mark.parametrize("few_values", [0, 1 << 13])
@pytest.mark.parametrize("model", ["glm", "curve", "curves"])
def test_an_iteration_is_one_kernel_for_each_block_and_one_wait(
    stand_in, monkeypatch, model, few_values
):
    monkeypatch.setattr("fastreg.tuning.ALWAYS_EXACT_PRODUCTS", 0)
    monkeypatch.setattr("fastreg.tuning.block_rows", lambda *sizes: 300)
    monkeypatch.setattr("fastreg.sources.memory._DEVICE_VALUES", 0)
    owner, taken = Irls if model == "glm" else Marquardt, []
    if model != "glm":
        monkeypatch.setattr("fastreg.tuning.FEW_VALUES", few_values)
    data = wide("binomial", 600, 5) if model == "glm" else curves(30)
    data = {name: stand_in.asarray(values) for name, values in data.items()}
    take_pass = owner._take_pass

    def watched(*arguments, **keywords):
        counts, launched = stand_in.card.counts, stand_in.card.launched
        before = counts["waits"], launched["sum_outputs"], launched["move_tags"]
        take_pass(*arguments, **keywords)
        taken.append(
            np.subtract((counts["waits"], launched["sum_outputs"], launched["move_tags"]), before)
        )

    monkeypatch.setattr(owner, "_take_pass", watched)
    if model == "glm":
        fastreg.glm("y ~ X", data, backend="cuda")
    else:
        fastreg.nls(CURVE, data, start=START, by="g" if model == "curves" else None, backend="cuda")
    assert len(taken) > 3 and all(found.tolist() == [1, 2, 0] for found in taken[1:]), taken
