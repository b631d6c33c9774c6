"""Which terms are drawn, on what axes, for each family."""

import numpy as np
import pytest
from scipy import sparse
from test_plots import ADS, Page, band, dots, generated, words
from typer.testing import CliRunner

import fastreg
from fastreg.cli import app

pytest.importorskip("matplotlib")


def terms(figure):
    return [text.get_text() for text in figure.axes[0].get_yticklabels()]


def panel(periods=6):
    random = np.random.default_rng(0)
    unit, period = np.divmod(np.arange(50 * periods), periods)
    x, noise = random.normal(size=(2, len(unit)))
    return {"id": unit, "period": period, "treated": unit % 2, "x": x, "y": unit + noise}


def test_an_event_study_shows_its_treatment_and_not_its_ids():
    fit = fastreg.ols("y ~ C(id) + i(period, treated, ref=2) + x", panel(40))
    treatment = [name for name in fit.names if "treated" in name]
    assert terms(figure := fit.plot()) == ["x", *treatment] and len(treatment) == 39
    assert "The levels of 'id' are not drawn" in words(figure)
    assert len(terms(fastreg.ols("y ~ C(id)", panel()).plot())) == 30


def test_keep_means_what_it_does_in_a_summary():
    fit = fastreg.ols("y ~ g + x*z", generated())
    assert terms(fit.plot()) == ["x", "z", "x:z", "g[b]", "g[c]"]
    for chosen in ({"keep": ["g", "Intercept"]}, {"keep": "x", "drop": "z"}, {"keep": "^g"}):
        shown = [row[0] for row in fit.summary(**chosen).cells[1:]]
        assert terms(fit.plot(**chosen)) == shown
    assert terms(fastreg.ols("y ~ cut(x, [1, 2, 5])", generated()).plot()) == ["cut(x)[(2,5]]"]
    panels = fit.plot("predictors", generated(), keep="g").axes
    assert [axes.get_xlabel() for axes in panels] == ["g"]
    for options, message in [
        ({"keep": "xx"}, "is no term"),
        ({"keep": "x", "drop": "x"}, "leave no term"),
        ({"kind": "qq", "data": generated(), "keep": "x"}, "not 'qq'"),
        ({"logx": True}, "needs a predictor along the axis"),
        ({"logx": "yes"}, "must be True"),
    ]:
        with pytest.raises(fastreg.OptionError, match=message):
            fit.plot(**options)


def test_a_spline_is_a_curve_with_the_band_of_its_contrasts():
    fit = fastreg.glm("w ~ ns(x, df=3)*g + z", generated(), family="poisson", cov="hc1")
    figure = fit.plot()
    assert terms(figure) == ["z", "g[b]", "g[c]"]
    for line, level in zip(figure.axes[-1].lines[1:], "abc", strict=True):
        x, ratio = line.get_data()
        eta = np.log(fit.predict({"x": x, "g": level, "z": 0.0}))
        np.testing.assert_allclose(
            np.log(ratio), eta - np.trapezoid(eta, x) / np.ptp(x), atol=1e-12
        )
    line = fastreg.ols("y ~ bs(x, df=1, degree=1)", generated()).plot().axes[0]
    x, plain = line.lines[1].get_xdata(), fastreg.ols("y ~ x", generated())["x"]
    expected = np.sort(np.outer(x - (x[0] + x[-1]) / 2, [plain.lower, plain.upper]))
    np.testing.assert_allclose(band(line, x), expected, atol=1e-10)


def test_a_logistic_fits_panels_are_logistic():
    data = generated()
    data["g"][np.flatnonzero(data["event"])[:2]] = "d"
    fit = fastreg.ridge("event ~ x + z + g", data, family="binomial", alpha=1.0)
    panels = fit.plot("predictors", data).axes
    for axes in panels:
        heights = [path.vertices[:, 1] for c in axes.collections[1:] for path in c.get_paths()]
        assert heights and all(((y >= 0) & (y <= 1)).all() for y in heights)
    two_of_two = panels[2].collections[1].get_segments()[-1][:, 1]
    np.testing.assert_allclose(two_of_two, [2 / (2 + 1.959964**2), 1])  # Wilson's interval.
    x, y = panels[1].lines[0].get_data()
    np.testing.assert_allclose(y, fastreg.glm("event ~ z", data).predict({"z": x}), rtol=1e-8)


def test_doses_go_on_a_logarithmic_axis():
    dose = np.repeat([0, 0.01, 0.1, 1, 10, 100], 3)
    data = {"dose": dose, "y": 1 / (1 + dose) + np.sin(range(18)) / 50}
    curve = fastreg.nls("y ~ 1/(1 + (dose/e)^h)", data, start={"e": 2, "h": 1})
    axes = curve.plot("fit", data).axes[0]
    x = axes.lines[0].get_xdata()
    assert axes.get_xscale() == "symlog" and x[0] == 0 and ((x > 0.01) & (x < 0.1)).sum() > 30
    assert curve.plot("fit", data, logx=False).axes[0].get_xscale() == "linear"
    line = fastreg.ols("y ~ dose", data, where="dose > 0")
    scales = [line.plot("fit", data, logx=logx).axes[0].get_xscale() for logx in (None, True)]
    assert scales == ["linear", "log"]
    with pytest.raises(fastreg.OptionError, match="from 0 up, and 'z'"):
        fastreg.ols("y ~ z", generated()).plot("fit", generated(), logx=True)


def test_calibration_of_a_tweedie_fit_weighs_every_row():
    data = generated() | {"held": np.arange(120) % 3}
    options = {"family": "tweedie", "power": 1.5, "weights": "w", "test": "held == 0"}
    fit = fastreg.glm("y ~ x + coalesce(z, 0)", data, **options)
    lines = fit.plot("calibration", data).axes[0].lines
    for line, rows in zip(lines, (data["held"] > 0, data["held"] == 0), strict=False):
        predicted, y, w = fit.predict(data)[rows], data["y"][rows], data["w"][rows]
        order = np.argsort(predicted)
        middles = (np.cumsum(w[order]) - w[order] / 2) / w.sum()
        lowest = order[middles < 1 / len(line.get_xdata())]
        expected = [np.average(v[lowest], weights=w[lowest]) for v in (predicted, y)]
        np.testing.assert_allclose(line.get_xydata()[0], expected)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("negative_binomial", {}),
        ("quasipoisson", {"link": "identity"}),
        ("gamma", {"link": "inverse"}),
        ("inverse_gaussian", {}),
    ],
)
def test_each_family_has_its_curve_and_its_residuals(family, options):
    data = generated()
    data["y"] = 1 + np.random.default_rng(0).negative_binomial(2, 1 / (1 + data["x"]))
    fit = fastreg.glm("y ~ x", data, family=family, **options)
    for kind in ("fit", "predictors"):
        x, y = fit.plot(kind, data).axes[0].lines[0].get_data()
        np.testing.assert_allclose(y, fit.predict({"x": x}), rtol=1e-6)
    mean, pearson = dots(fit.plot("residuals", data).axes[0])
    power = {"quasipoisson": 1, "gamma": 2, "inverse_gaussian": 3}.get(family)
    variance = mean**power if power else mean + mean**2 / fit.theta
    np.testing.assert_allclose(pearson, (data["y"] - mean) / variance**0.5)


def test_each_class_has_a_curve(backend, blocks_of, tmp_path):
    from sklearn.metrics import roc_auc_score

    blocks_of(50)
    data = generated()
    data["mode"] = np.array(["bus", "car", "foot"])[np.digitize(data["y"], [15, 18])]
    fit = fastreg.glm("mode ~ x", data, family="multinomial")
    lines, text = fit.plot("fit", data).axes[0].lines, words(fit.plot("roc", data))
    for code, label in enumerate(fit.classes):
        x, y = lines[2 * code + 1].get_data()
        np.testing.assert_allclose(y, fit.predict({"x": x})[:, code])
        area = roc_auc_score(data["mode"] == label, fit.predict(data)[:, code])
        assert f"{label}, AUC {area:.3f}" in text
    fit = fastreg.glm("mode ~ g + z", data, family="multinomial")
    assert terms(fit.plot())[:3] == ["car:z", "foot:z", "car:g[b]"]
    fit.report(tmp_path / "fit.html", data)
    assert list(Page(tmp_path / "fit.html").images) == ["roc", "calibration", "coefficients"]
    with pytest.raises(fastreg.OptionError, match="'residuals' needs one outcome"):
        fit.plot("residuals", data)


def test_a_penalised_glm_has_its_path(tmp_path):
    data = generated()
    data["z"] = data["z"] * 1000
    fastreg.lasso("event ~ x + z", data, family="binomial", rule="1se").save(tmp_path / "fit.json")
    fit = fastreg.load(tmp_path / "fit.json")
    left, right = (figure := fit.plot(keep="z")).axes
    slopes = np.array(fit.path["coef"].to_pylist())[:, 2]
    np.testing.assert_allclose(left.lines[-1].get_ydata(), slopes * data["z"].std())
    assert "deviance" in right.get_ylabel() and "least error" in words(figure)
    del fit._first.paths["coef"]  # As for a very wide model.
    counts = fit.plot().axes[0].lines[-1].get_ydata()
    assert (counts[0], counts[-1]) == (0, 2)


def test_a_sparse_matrix_and_a_column_with_gaps(tmp_path):
    data = generated() | {"X": sparse.random_array((120, 20_000), density=0.001, random_state=0)}
    data["z"][::7] = np.nan
    fit = fastreg.ridge("y ~ X + coalesce(z, 0)", data, alpha=1.0)
    (axes,) = fit.plot("predictors", data).axes
    assert axes.get_xlabel().startswith("coalesce(z, 0)")
    assert len(axes.collections[0].get_offsets()) == 120
    best = np.argmax(abs(fit.coef[1:-1]))
    assert f"X[{best}]" in terms(fit.plot())


def test_the_command_passes_keep_and_logx(tmp_path):
    picture, page = str(tmp_path / "fit.svg"), tmp_path / "fit.html"
    given = ["ols", "sales ~ TV + radio", str(ADS), "--keep", "radio", "--logx"]
    outputs = ["--plot", picture, "--plot-kind", "predictors", "--report", str(page)]
    assert CliRunner().invoke(app, [*given, *outputs], catch_exceptions=False).exit_code == 0
    drawn = (tmp_path / "fit.svg").read_text()
    assert "<!-- radio" in drawn and "<!-- TV" not in drawn
    assert "coefficients" in Page(page).images
    assert CliRunner().invoke(app, given).exit_code != 0
