import base64
import io
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import Future
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import fastreg
from fastreg.passes.job import Job
from fastreg.passes.resources import Resources
from fastreg.plots import KINDS, check_request, save_figure
from fastreg.plots.gather import gather

matplotlib = pytest.importorskip("matplotlib")

ADS = Path(__file__).parents[2] / "examples" / "ads.csv"
HOUSES = {
    "square_feet": [150, 200, 250, 300, 350, 400, 600],
    "price": [6450, 7450, 8450, 9450, 11450, 15400, 18450],
}


def generated(rows=120):
    rng = np.random.default_rng(0)
    x, z, g = rng.uniform(1, 5, rows), rng.normal(size=rows), rng.choice(["a", "b", "c"], rows)
    y = 10 + 2 * x - z + (g == "b") * x + rng.normal(size=rows)
    event = rng.random(rows) < 1 / (1 + np.exp(3 - x - z))
    return {"x": x, "z": z, "g": g, "y": y, "event": event * 1, "w": rng.integers(1, 5, rows)}


def dots(axes, number=0):
    scatters = [c for c in axes.collections if type(c).__name__ == "PathCollection"]
    return np.asarray(scatters[number].get_offsets()).T


def band(axes, x):
    """The lower and upper edges of the first band, at the places where it has corners."""
    corners = (
        next(c for c in axes.collections if "Poly" in type(c).__name__).get_paths()[0].vertices
    )
    heights = [corners[corners[:, 0] == place, 1] for place in x]
    return np.array([[h.min(), h.max()] for h in heights])


def words(figure):
    return " ".join(t.get_text().replace("\n", " ") for t in figure.findobj(matplotlib.text.Text))


def evidence(fit, data, **resources):
    return gather(fit._first, data, Resources(**resources), len)


def simple_band(x, y, weights, grid):
    sm = pytest.importorskip("statsmodels.api")
    fitted = sm.WLS(y, sm.add_constant(x), weights).fit()
    return fitted.get_prediction(sm.add_constant(grid)).conf_int()


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.images, self.text = set(), {}, ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            self.images[dict(attributes)["id"]] = dict(attributes)["src"]

    def handle_data(self, text):
        self.text += text


def test_the_textbook_line_goes_through_the_data(backend):
    (axes,) = fastreg.ols("price ~ square_feet", HOUSES).plot("fit", HOUSES).axes
    x, y = axes.lines[0].get_data()
    np.testing.assert_array_equal(dots(axes), list(HOUSES.values()))
    np.testing.assert_allclose(y, 1774.06914894 + 28.74734043 * x, rtol=1e-9)
    assert (x[0], x[-1], axes.get_xlabel(), axes.get_ylabel()) == (150, 600, *HOUSES)
    np.testing.assert_allclose(band(axes, x), simple_band(*dots(axes), 1.0, x), rtol=1e-9)


def test_each_level_has_its_own_line(backend):
    data = generated()
    (axes,) = fastreg.ols("y ~ x * g", data).plot("fit", data).axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["a", "b", "c"]
    for line, level in zip(axes.lines, "abc", strict=True):
        own, (x, y) = data["g"] == level, line.get_data()
        np.testing.assert_allclose(y, np.polyval(np.polyfit(data["x"][own], data["y"][own], 1), x))


def test_a_category_alone_shows_the_mean_of_each_level():
    data = generated()
    (axes,) = fastreg.ols("y ~ g", data).plot("fit", data).axes
    means = [data["y"][data["g"] == level].mean() for level in "abc"]
    np.testing.assert_allclose([bar[0, 1] for bar in axes.collections[-1].get_segments()], means)


def test_curves_are_drawn_on_the_scale_of_the_target(backend):
    data = generated()
    fit = fastreg.nls("log(y) ~ a + b*log(x)", data, start={"a": 1, "b": 1})
    (axes,) = fit.plot("fit", data).axes
    x, y = axes.lines[0].get_data()
    assert axes.get_ylabel() == "log(y)"
    np.testing.assert_allclose(dots(axes)[1], np.log(data["y"]))
    np.testing.assert_allclose(y, fit.coef[0] + fit.coef[1] * np.log(x))
    fit = fastreg.glm("event ~ x", data)
    x, y = fit.plot("fit", data).axes[0].lines[-1].get_data()
    np.testing.assert_allclose(y, 1 / (1 + np.exp(-fit.coef[0] - fit.coef[1] * x)))


def test_a_curve_has_a_gap_where_it_is_undefined():
    data = {"x": [-3, -2, -1.5, 1.5, 2, 3], "y": [5, 4, 2, 3, 4, 6]}
    x, y = fastreg.ols("y ~ sqrt(x^2 - 1)", data).plot("fit", data).axes[0].lines[0].get_data()
    np.testing.assert_array_equal(np.isnan(y), abs(x) < 1)


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
def test_dates_stay_dates(backend, unit):
    days = np.datetime64("2024-01-01") + np.arange(40)[::-1]
    data = {"day": days.astype(f"M8[{unit}]"), "y": np.arange(40.0)[::-1] * 2}
    fit = fastreg.ols("y ~ day", data, test="day >= '2024-02-01'")
    x, y = fit.plot("fit", data).axes[0].lines[0].get_data()
    assert (x[0], x[-1]) == (days[-1], days[0])
    np.testing.assert_allclose(y[[0, -1]], [0, 78], atol=1e-8)
    np.testing.assert_array_equal(
        fit.plot("series", data).axes[0].lines[0].get_xdata(), days[8::-1]
    )


def test_columns_of_an_array_are_predictors(backend):
    rng = np.random.default_rng(1)
    data = {"X": (X := rng.normal(size=(200, 15))), "y": 5 * X[:, 14] + rng.normal(size=200)}
    (axes,) = fastreg.ols("y ~ X[14]", data).plot("fit", data).axes
    x, y = axes.lines[0].get_data()
    np.testing.assert_allclose(y, np.polyval(np.polyfit(X[:, 14], data["y"], 1), x))
    figure = fastreg.ols("y ~ X", data).plot("predictors", data)
    assert len(figure.axes) == 12 and "Another 3 predictors" in words(figure)
    np.testing.assert_array_equal(dots(figure.axes[-1])[0], X[:, 14])


def test_only_the_rows_of_the_fit_are_drawn(backend, blocks_of, tmp_path):
    blocks_of(32)
    data = generated()
    data["y"][:5], data["w"][5:30] = np.nan, 0
    fits = fastreg.ols("y ~ x", data, by="g", where="z > -1", test="x > 4", weights="w")
    fits["b"].save(tmp_path / "b.json")
    usable = (data["g"] == "b") & (data["z"] > -1) & ~np.isnan(data["y"])
    for fit in (fits["b"], fastreg.load(tmp_path / "b.json")):
        figure = fit.plot("fit", data)
        fitted, held = dots(figure.axes[0], 0)[1], dots(figure.axes[0], 1)[1]
        np.testing.assert_array_equal(
            fitted, data["y"][usable & (data["x"] <= 4) & (data["w"] > 0)]
        )
        np.testing.assert_array_equal(held, data["y"][usable & (data["x"] > 4)])
        assert (len(fitted), len(held)) == (fit.n, fit.test.n) and "g = b" in words(figure)


def test_the_series_is_over_the_rows_that_were_scored(backend, blocks_of):
    blocks_of(32)
    fit = fastreg.ols("y ~ x + z", data := generated(), test=0.25, seed=3)
    actual, predicted = (line.get_ydata() for line in fit.plot("series", data).axes[0].lines)
    assert len(actual) == 30
    assert abs(actual - predicted).mean() == pytest.approx(fit.test.mae)
    np.testing.assert_array_equal(dots(fit.plot("actual", data).axes[0], 1), [actual, predicted])


def test_each_panel_has_the_simple_fit_of_all_the_rows(backend, blocks_of):
    blocks_of(700)
    data = generated(5000)
    data["x"] = np.sort(data["x"]) + 1e6
    figure = fastreg.ols("y ~ x + z + g", data, weights="w").plot("predictors", data)
    assert "sample of 1,500 of the 5,000 rows" in words(figure)
    for axes, column, shift in zip(figure.axes, "xz", (1e6, 0), strict=False):
        grid = axes.lines[0].get_xdata()
        expected = simple_band(data[column] - shift, data["y"], data["w"], grid - shift)
        np.testing.assert_allclose(band(axes, grid), expected, rtol=1e-8)
    sm = pytest.importorskip("statsmodels.api")
    means = sm.WLS(data["y"], (data["g"][:, None] == ["a", "b", "c"]) * 1.0, data["w"]).fit()
    bars = np.array(figure.axes[2].collections[1].get_segments())[:, :, 1]
    np.testing.assert_allclose(bars, means.conf_int())


def test_counts_stand_for_repeated_rows():
    data = generated()
    (axes,) = fastreg.ols("y ~ x", data, freq="w").plot("predictors", data).axes
    grid, (x, y) = axes.lines[0].get_xdata(), (data[c].repeat(data["w"]) for c in "xy")
    np.testing.assert_allclose(band(axes, grid), simple_band(x, y, 1.0, grid))


def test_residuals_are_pearsons(backend):
    sm, data = pytest.importorskip("statsmodels.api"), generated()
    design = sm.add_constant(data["x"])
    fit, known = fastreg.ols("y ~ x", data, weights="w"), sm.WLS(data["y"], design, data["w"]).fit()
    drawn = dots(fit.plot("residuals", data).axes[0])
    np.testing.assert_allclose(drawn, [known.fittedvalues, known.wresid])
    normal, ordered = fit.plot("qq", data).axes[0].lines[0].get_data()
    np.testing.assert_allclose(ordered, np.sort(known.wresid))
    np.testing.assert_allclose(normal, sm.ProbPlot(known.wresid, a=0.5).theoretical_quantiles)
    drawn = dots(fastreg.glm("w ~ x", data, family="poisson").plot("residuals", data).axes[0])
    known = sm.GLM(data["w"], design, sm.families.Poisson()).fit()
    np.testing.assert_allclose(drawn[1], known.resid_pearson, atol=1e-6)


def test_an_outlier_is_not_lost_to_sampling():
    data = generated(50_000)
    data["y"][31_234] += 500
    fit = fastreg.ols("y ~ x", data)
    figure = fit.plot("residuals", data)
    assert [len(line.get_xdata()) for line in figure.axes[0].lines[-3:]] == [19, 1, 0]
    assert f"as far as {fit.residuals(data).max():.3g}" in words(figure)
    assert "sample of 4,000 of the 50,000 rows" in words(figure)


@pytest.mark.parametrize("rows", [300, 300_000])
def test_roc_and_calibration_count_every_row(rows):
    metrics, data = pytest.importorskip("sklearn.metrics"), generated(rows)
    fit = fastreg.glm("event ~ x + z", data)
    figure, chance = fit.plot("roc", data), fit.predict(data)
    x, y = figure.axes[0].lines[0].get_data()
    auc = metrics.roc_auc_score(data["event"], chance)
    assert np.trapezoid(y, x) == pytest.approx(auc, abs=1e-7) and f"AUC {auc:.3f}" in words(figure)
    assert ("bins" in words(figure)) == (rows > 300)
    drawn = fit.plot("calibration", data).axes[0].lines[0].get_data()
    slices = ((np.argsort(np.argsort(chance)) + 0.5) / rows * len(drawn[0])).astype(int)
    means = [np.bincount(slices, v) / np.bincount(slices) for v in (chance, data["event"])]
    np.testing.assert_allclose(drawn, means, atol=1e-12 if rows == 300 else 1e-3)


def test_coefficients_have_the_intervals_of_the_fit():
    fit = fastreg.ols("y ~ x + g", generated(), cov="hc3")
    axes, bounds = fit.plot().axes[0], fit.conf_int()[1:]
    assert [text.get_text() for text in axes.get_yticklabels()] == fit.names[1:]
    drawn = np.array(axes.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(drawn.T, [bounds["lower"], bounds["upper"]])


def test_the_path_is_drawn_with_its_error_curve():
    fit = fastreg.lasso("y ~ x + z", data := generated())
    left, right = fit.plot("path").axes
    assert left.lines[0].get_xdata()[0] == fit.alpha
    slopes = np.array(fit.path["coef"].to_pylist())[:, 2]
    np.testing.assert_allclose(left.lines[-1].get_ydata(), slopes * data["z"].std(), rtol=1e-14)
    np.testing.assert_array_equal(right.lines[-1].get_data(), [fit.path["alpha"], fit.path["mse"]])


def test_a_strong_term_in_small_units_is_not_hidden_by_weak_ones():
    rng = np.random.default_rng(0)
    weak, grams = rng.normal(size=(500, 40)), rng.normal(size=500) * 1e6
    y = weak.sum(axis=1) + grams * 1e-5 + rng.normal(size=500)
    fit = fastreg.lasso("y ~ weak + grams", {"weak": weak, "grams": grams, "y": y})
    for kind, shown in (("path", 8), ("coefficients", 30)):
        text = words(fit.plot(kind))
        assert "grams" in text and f"Of 41 terms, the {shown} that withstand" in text


def test_the_sample_depends_on_nothing_but_the_rows(backend, blocks_of, tmp_path):
    from pyarrow import csv

    data = generated(9000)
    data["y"] = data["y"].round()
    table, fit = pa.table(data), fastreg.ols("y ~ g", data, where="z > -1", backend="cpu")
    csv.write_csv(table, tmp_path / "data.csv")
    expected = evidence(fit, data, threads=1).fitted
    assert abs(expected.sample.position.mean() - 4500) < 150
    blocks_of(1000)
    for source in (data, tmp_path / "data.csv", iter(table.to_batches(777))):
        found = evidence(fit, source, threads=3).fitted
        assert found.rows == fit.n
        np.testing.assert_array_equal(found.sample.position, expected.sample.position)
        np.testing.assert_array_equal(found.sample.observed, data["y"][found.sample.position])
        np.testing.assert_array_equal(found.outliers.position, expected.outliers.position)


class Client:
    """As much of a Dask client as a pass needs. Work and results cross as pickles."""

    def nthreads(self):
        return {"worker": 2}

    def submit(self, function, *arguments, **_):
        outcome = function(*(a.result() if isinstance(a, Future) else a for a in arguments))
        (future := Future()).set_result(pickle.loads(pickle.dumps(outcome)))
        return future


def test_a_cluster_draws_the_same(blocks_of):
    blocks_of(1000)
    fit = fastreg.glm("event ~ x + g", data := generated(6000), test=0.1)
    remote, local = evidence(fit, data, client=Client()), evidence(fit, data)
    np.testing.assert_array_equal(remote.fitted.sample.fitted, local.fitted.sample.fitted)
    assert remote.held_out.histogram.auc()[0] == pytest.approx(fit.test.auc)


def test_memory_is_flat_in_rows():
    piece = {column: generated(20_000)[column] for column in ("x", "event")}
    fit, peaks = fastreg.glm("event ~ x", piece), []
    evidence(fit, piece)
    for pieces in (40, 200):
        tracemalloc.start()
        assert (
            evidence(fit, (piece for _ in range(pieces)), threads=1).fitted.rows == 20_000 * pieces
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 8e6  # One float for each of the extra rows would be 26 MB.


def test_a_report_reads_once_and_stands_alone(tmp_path, monkeypatch):
    fit, passes, original = fastreg.ols("sales ~ TV + region", ADS, test="radio > 40"), [], Job.map
    monkeypatch.setattr(Job, "map", lambda job, *args: passes.append(1) or original(job, *args))
    monkeypatch.delattr(Job, "reduce")
    fit.report(tmp_path / "fit.html", ADS)
    page = Page(tmp_path / "fit.html")
    assert len(passes) == 1
    assert set(page.images) == set(KINDS) - {"roc", "calibration", "path"}
    for source in page.images.values():
        assert base64.b64decode(source.removeprefix("data:image/png;base64,"))[1:4] == b"PNG"
    assert "partial R²" in page.text and f"{fit.coef[1]:.6g}" in page.text
    assert not page.tags & {"script", "link", "a"}


def test_a_report_without_data_has_what_needs_none(tmp_path):
    fastreg.ridge("y ~ x + z", generated()).report(tmp_path / "fit.html")
    page = Page(tmp_path / "fit.html")
    assert list(page.images) == ["coefficients", "path"] and "Importance" not in page.text


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("formula", "data"),
    [
        ("y ~ 1", {"y": [1.0, 2, 4]}),
        ("y ~ x", {"x": [1.0], "y": [2.0]}),
        ("y ~ x + c", {"x": [0, 1, 2, 3], "c": [0.1] * 4, "y": [5, 5, 5, 5]}),
        (
            "y ~ is_null(x) + I(z > 1)",
            {"x": [1, None, 2, None], "z": [1, 2, 3, 0], "y": [1, 3, 2, 6]},
        ),
        (
            "y ~ x + C(k)",
            {"x": np.arange(90.0) % 7, "k": np.arange(90) // 3, "y": np.arange(90) % 4},
        ),
        ("y ~ 0 + b", {"b": [True, False, True], "y": np.array([1, 5, 9], "M8[D]")}),
        ("y ~ x", {"x": 17 * 10**17 + np.arange(4), "y": [1, 3, 5, 7]}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_degenerate_models_are_reported(formula, data, tmp_path):
    fit = fastreg.ols(formula, data)
    fit.report(tmp_path / "fit.html", data)
    assert {"residuals", "coefficients"} <= set(Page(tmp_path / "fit.html").images)
    assert fit.plot("fit", data)._repr_png_()[1:4] == b"PNG"


@pytest.mark.filterwarnings("error", "ignore:.*deprecated.*use '[a-z_]+'")  # From pyparsing.
def test_names_stay_text(tmp_path):
    data, long = generated(), "long_" * 200
    labels = np.array(["_leading", r"$\nonsense{$", long])[np.arange(120) % 3]
    data = {"$a_b$": data["x"], "</title><script>": labels, "$y^$": data["y"]}
    formula = "`$y^$` ~ `$a_b$` + `</title><script>`"
    fit = fastreg.ols(formula, data)
    fit.report(tmp_path / "fit.html", data)
    page = Page(tmp_path / "fit.html")
    assert "script" not in page.tags and "</title><script>[_leading]" in page.text
    for figure in (fit.plot("fit", data), fit.plot("predictors", data), fit.plot("coefficients")):
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figure.savefig(picture := io.StringIO(), format="svg")
        assert ">$a_b$" in picture.getvalue() and "_leading" in picture.getvalue()
    assert "$a_b$" in words(path := fastreg.lasso(formula, data).plot("path"))
    assert path._repr_png_()[1:4] == b"PNG"


def test_no_output_overwrites_an_input(tmp_path):
    (source := tmp_path / "data.png").write_bytes(ADS.read_bytes())
    (link := tmp_path / "data.csv").symlink_to(source)
    for fit, data in (
        (fastreg.ols("sales ~ TV", link), None),
        (fastreg.ols("sales ~ TV", ADS), link),
    ):
        with pytest.raises(fastreg.FileError, match="one of the inputs"):
            fit.report(source, data)
        with pytest.raises(fastreg.FileError, match="one of the inputs"):
            save_figure(fit.plot("fit", data), source)
    assert source.read_bytes() == ADS.read_bytes()


@pytest.mark.parametrize(
    ("suffix", "start"), [("PNG", b"\x89PNG"), ("svg", b"<?xm"), ("pdf", b"%PDF")]
)
def test_figures_are_saved_whole_or_not_at_all(tmp_path, suffix, start):
    figure, path = fastreg.ols("price ~ square_feet", HOUSES).plot(), tmp_path / f"fit.{suffix}"
    save_figure(pickle.loads(pickle.dumps(figure)), path)
    assert (before := path.read_bytes()).startswith(start)
    figure.text(0, 0, r"$\nonsense$")
    with pytest.raises(ValueError, match="nonsense"):
        save_figure(figure, path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_bad_requests_say_what_is_wrong(monkeypatch):
    fit = fastreg.ols("y ~ x", data := generated(), where="z > 0")
    for arguments, message in [
        (("pie", data), "must be one of"),
        ((data,), "kind of plot comes first"),
        (("qq",), "needs the data"),
        (("roc", data), "binomial"),
        (("path",), "cross-validation"),
        (("fit", {**data, "z": np.zeros(120)}), "no rows to draw"),
        (("fit", {"x": data["x"], "y": data["y"]}), "no column 'z'"),
    ]:
        with pytest.raises(fastreg.FastregError, match=message):
            fit.plot(*arguments)
    with pytest.raises(fastreg.OptionError, match=".png, .svg or .pdf"):
        check_request("fit.bmp", "fit")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(fastreg.FastregError, match="need matplotlib"):
        fit.plot()


def test_matplotlib_is_imported_late_and_pyplot_never():
    script = f"""
import sys, fastreg, fastreg.plots
fit = fastreg.ols("price ~ square_feet", {HOUSES})
assert "matplotlib" not in sys.modules
fit.plot("fit", {HOUSES})._repr_png_()
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_data_on_the_device_is_drawn(cupy):
    data = {column: generated()[column] for column in ("x", "y", "w")}
    on_device = {column: cupy.asarray(values) for column, values in data.items()}
    fit = fastreg.ols("y ~ x + C(w)", on_device, weights="w", where="x > 2")
    drawn = dots(fit.plot("predictors", on_device).axes[0])
    np.testing.assert_array_equal(drawn, [data[column][data["x"] > 2] for column in "xy"])
