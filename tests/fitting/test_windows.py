"""Each window against exact arithmetic and against `ols` on its rows."""

import pickle
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg

NAN = np.nan
STATS = ["se", "r2", "forecast"]
D = {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]}


def in_pieces(data, rows):
    """A list of tables, which is streamed as a file is."""
    table = pa.table(data)
    return [table.slice(start, rows) for start in range(0, len(table), rows)]


def exact_fit(design, y, weights):
    """Coefficients, the inverse's diagonal and the RSS, in rational arithmetic."""
    rows = np.array([[Fraction(v) for v in (*x, t)] for x, t in zip(design, y, strict=True)])
    gram, terms = (rows.T * [Fraction(w) for w in weights]) @ rows, len(design[0])
    system = np.hstack([gram[:terms], np.eye(terms, dtype=int).astype(object)])
    for k in range(terms):
        system[k] /= system[k, k]
        for i in set(range(terms)) - {k}:
            system[i] -= system[i, k] * system[k]
    coef = system[:, terms]
    return coef, system[:, terms + 1 :].diagonal(), gram[-1, -1] - gram[-1, :-1] @ coef, gram


def panel(rows, groups=3, seed=0):
    """In order of time, with ties, gaps, and weights of 0."""
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, rows))
    data = {
        "g": random.integers(groups, size=rows),
        "t": np.cumsum(random.integers(0, 2, rows) * random.integers(1, 4, rows)),
        "a": a + 1e8,
        "b": b.cumsum(),
        "y": a - b + random.normal(size=rows) - 1e7,
        "w": random.uniform(0.5, 2, rows) * (random.random(rows) > 0.05),
        "f": random.integers(1, 4, rows),
        "s": random.random(rows),
    }
    for name in "ay":
        data[name][random.random(rows) < 0.05] = NAN
    return data


def expected(data, row, window, half_life, intercept):
    """The count, coefficients, errors and R² of a row's window, and the next time's rows."""
    t, series = data["t"], np.flatnonzero((data["g"] == data["g"][row]) & (data["s"] > 0.1))
    is_timed = isinstance(window, str) or (window is None and isinstance(half_life, str))
    rows = series[t[series] <= t[row]] if is_timed else series[series <= row]
    later = series[len(rows) :]
    later = later[t[later] == t[later[:1]].sum()] if is_timed else later[:1]
    if window:
        rows = rows[t[rows] > t[row] - int(window[:-1])] if is_timed else rows[-window:]
    ages = (
        np.arange(len(rows))[::-1] / (half_life or np.inf)
        if not isinstance(half_life, str)
        else (t[row] - t[rows]) / int(half_life[:-1])
    )
    usable = np.isfinite(data["a"] + data["y"])[rows] & (data["w"][rows] > 0)
    rows, decay = rows[usable], 0.5 ** ages[usable]
    design = np.column_stack([np.ones(len(t)), data["a"], data["b"]])[:, 1 - intercept :]
    n, terms = data["f"][rows].sum(), design.shape[1]
    if len(rows) < 5:
        return n, [NAN] * terms, [NAN] * terms, NAN, later, np.full(len(later), NAN)
    weights = decay * data["w"][rows] * data["f"][rows]
    coef, inverse, rss, gram = exact_fit(design[rows], data["y"][rows], weights)
    df = decay @ data["f"][rows] - terms
    total = gram[-1, -1] - intercept * gram[0, -1] ** 2 / gram[0, 0]
    se = np.sqrt((inverse * rss).astype(float) / (df if df > 0 else NAN))
    forecast = [NAN if np.isnan(x).any() else coef @ [*map(Fraction, x)] for x in design[later]]
    return n, coef.astype(float), se, float(1 - rss / total), later, np.array(forecast, float)


def check(found, data, rows, window, half_life=None, intercept=True):
    for row in rows:
        if data["s"][row] <= 0.1:
            assert found.n[row] == 0 and np.isnan([*found.coef[row], found.forecast[row]]).all()
            continue
        n, coef, se, r2, later, forecast = expected(data, row, window, half_life, intercept)
        assert found.n[row] == n
        assert_allclose(found.coef[row], coef, 1e-9)
        assert_allclose(found.se[row], se, 1e-9)
        assert_allclose(found.r2[row], r2, 1e-9)
        assert_allclose(found.forecast[later], forecast, 1e-13)


def fitted(data, window, half_life=None, formula="y ~ a + b", **more):
    options = {"order": "t", "by": "g", "weights": "w", "freq": "f", "where": "s > 0.1", **more}
    return fastreg.rolling(
        formula, data, window=window, half_life=half_life, min_rows=5, stats=STATS, **options
    )


def assert_same(found, wanted):
    assert_array_equal(found.n, wanted.n)
    for name in ("coef", *STATS):
        assert_allclose(getattr(found, name), getattr(wanted, name), 1e-9)


KINDS = [(12, None), ("40i", None), (None, None), (None, 4.5), (None, "9i"), (9, "20i")]
KINDS += [("50i", "10i"), (20, 3)]


@pytest.mark.parametrize(("window", "half_life"), KINDS)
def test_each_kind_of_window_is_exact_whole_and_streamed(backend, blocks_of, window, half_life):
    data = panel(300)
    whole = fitted(data, window, half_life)
    check(whole, data, [*range(40), *range(40, 300, 13)], window, half_life)
    assert np.isfinite(whole.forecast).sum() > 150
    blocks_of(3)
    assert_same(fitted(iter(in_pieces(data, 7)), window, half_life), whole)
    order = np.argsort(data["g"], kind="stable")
    by_key = fitted(iter(in_pieces({k: v[order] for k, v in data.items()}, 7)), window, half_life)
    assert_allclose(by_key.coef, whole.coef[order], 1e-9)
    assert_allclose(by_key.forecast, whole.forecast[order], 1e-13)


@pytest.mark.parametrize(
    ("window", "half_life"), [(1100, None), ("2500i", "900i"), (None, None), (None, 300)]
)
def test_long_windows_take_their_cores_from_the_tree(
    backend, blocks_of, monkeypatch, window, half_life
):
    monkeypatch.setattr("fastreg.backends.cpu.windows._STEPS_FOR_A_TASK", 1)
    data = panel(4000, groups=2, seed=1)
    data["y"][1500:2300] = NAN
    whole = fitted(data, window, half_life, threads=3)
    check(whole, data, [1400, 2290, 3001, 3990], window, half_life)
    assert_array_equal(fitted(data, window, half_life, threads=1).coef, whole.coef)
    blocks_of(700)
    assert_same(fitted(iter(in_pieces(data, 700)), window, half_life), whole)


def test_with_no_intercept(backend):
    data = panel(120)
    found = fitted(data, 10, formula="y ~ 0 + a + b")
    assert found.names == ["a", "b"]
    check(found, data, range(0, 120, 3), 10, intercept=False)


@pytest.mark.parametrize("terms", [0, 1, 4, 9])
def test_it_equals_ols_at_any_width(backend, terms):
    random = np.random.default_rng(terms)
    x, y = random.normal(size=(60, terms or 1)).astype("f4"), random.normal(size=60)
    formula = "y ~ X" if terms else "y ~ 1"
    found = fastreg.rolling(formula, {"X": x, "y": y}, window=25, stats=["se", "r2"])
    assert np.isnan(found.coef[:24]).all() and found.n.tolist() == [*range(1, 25)] + [25] * 36
    for stop in range(25, 61, 5):
        rows = slice(stop - 25, stop)
        fit = fastreg.ols(formula, {"X": x[rows], "y": y[rows]}, backend="cpu")
        assert found.names == fit.names
        assert_allclose(found.coef[stop - 1], fit.coef, 1e-10)
        assert_allclose(found.se[stop - 1], fit.se, 1e-10)
        assert_allclose(found.r2[stop - 1], fit.r2, 1e-10)


def test_transforms_and_booleans_are_named_and_fitted_as_by_ols(backend):
    random = np.random.default_rng(0)
    data = {"x": random.random(40), "flag": random.random(40) < 0.5, "y": random.random(40)}
    formula = "log(y) ~ flag * x + I(x^2) + I(x > 0.5)"
    found, fit = fastreg.rolling(formula, data), fastreg.ols(formula, data)
    assert found.names == fit.names
    assert_allclose(found.coef[-1], fit.coef, 1e-10)


def test_an_outlier_does_not_outlive_its_window(backend):
    data = {"x": [0, 1e30, 2, 3, 4, 5], "y": [1, 5, 1, 3, 2, 6]}
    assert_allclose(fastreg.rolling("y ~ x", data, window=4).coef[-1], [-1.9, 1.4], 1e-14)


@pytest.mark.parametrize(("columns", "size"), [("x", 1e30), ("y", 1e30), ("xy", 1e20), ("xy", 1e8)])
@pytest.mark.parametrize("window", [8, None])
def test_windows_are_exact_with_an_outlier_at_any_place(backend, size, columns, window):
    """Each series has it at another row, so that it falls at each place in a stretch."""
    random = np.random.default_rng(3)
    data = {name: random.normal(size=(12, 24)) for name in "xy"}
    for name in columns:
        np.fill_diagonal(data[name], size)
    flat = {name: values.ravel() for name, values in data.items()} | {"g": np.arange(288) // 24}
    found = fastreg.rolling("y ~ x", flat, window=window, by="g").coef.reshape(12, 24, 2)
    for group, stop in np.ndindex(12, 24):
        if stop >= 7 and (group + stop) % 2:
            x, y = (data[name][group, : stop + 1][-(window or 24) :] for name in "xy")
            coef = exact_fit([(1, value) for value in x], y, np.ones(len(y)))[0]
            assert_allclose(found[group, stop], coef.astype(float), 1e-9)


def test_long_integers_and_times_keep_their_digits(backend, blocks_of):
    random = np.random.default_rng(4)
    ticks, y = 17 * 10**17 + random.integers(1, 9, 60).cumsum(), random.normal(size=60)
    gaps = np.arange(60) // 5 == 2
    slope = exact_fit([(1, int(t)) for t in ticks[-20:]], y[-20:], np.ones(20))[0][1]
    blocks_of(1)
    for x, unit in (
        (pa.array(ticks, mask=gaps), 1),
        (pa.array(ticks, "timestamp[ns]", gaps), 864e11),
    ):
        for data in ({"x": x, "y": y}, iter(in_pieces({"x": x, "y": y}, 5))):
            found = fastreg.rolling("y ~ x", data, window=20)
            assert_allclose(found.coef[-1, 1], float(slope) * unit, 1e-9)


def test_nearly_redundant_terms_keep_nine_digits(backend):
    random = np.random.default_rng(5)
    a, noise, y = random.normal(size=(3, 50))
    data = {"a": a, "b": a + 1e-7 * noise, "y": y}
    found = fastreg.rolling("y ~ a + b", data, window=20)
    for stop in range(20, 51, 6):
        design = np.column_stack([np.ones(50), a, data["b"]])[stop - 20 : stop]
        coef = exact_fit(design, y[stop - 20 : stop], np.ones(20))[0]
        assert_allclose(found.coef[stop - 1], coef.astype(float), 1e-9)


def test_a_gap_takes_up_a_row_of_the_window(backend):
    data = {"x": np.arange(5), "y": [1, 3, None, 6, 8]}
    found = fastreg.rolling("y ~ x", data, window=3, min_rows=2, stats="forecast")
    assert_allclose(found.coef[:, 1], [NAN, 2, 2, 1.5, 2])
    assert_allclose(found.forecast, [NAN, NAN, 5, 7, 7.5])
    assert found.n.tolist() == [1, 2, 2, 2, 2]


def test_rows_of_one_time_share_a_window_and_are_forecast_from_the_one_before(backend):
    days = np.array([1, 2, 2, 3], "M8[D]")
    options = {"window": "2d", "order": "day", "stats": "forecast"}
    found = fastreg.rolling("y ~ x", {**D, "day": days}, **options)
    assert_allclose(found.coef[:, 1], [NAN, 0.5, 0.5, 1.5])
    assert_allclose(found.forecast, [NAN, NAN, NAN, 3])
    found = fastreg.rolling("y ~ 1", {**D, "day": days}, **options)
    assert_allclose(found.forecast, [NAN, 1, 1, 2])


@pytest.mark.parametrize("relation", ["constant", "sum"])
def test_a_redundant_stretch_is_nan_as_in_ols_and_right_afterwards(backend, relation):
    a, b, c, y = np.random.default_rng(6).normal(size=(4, 50))
    c[15:35] = 0.1 if relation == "constant" else (a + b / 3 + 7)[15:35]
    data = {"a": a, "b": b, "c": c, "y": y}
    found = fastreg.rolling("y ~ a + b + c", data, window=10, stats=STATS)
    assert np.flatnonzero(np.isnan(found.coef[9:, 3])).tolist() == [*range(15, 26)]
    # The first row to break the relation cannot be predicted from windows in which it held.
    assert np.flatnonzero(np.isnan(found.forecast[10:])).tolist() == [25]
    for stop in range(20, 50, 2):
        fit = fastreg.ols("y ~ a + b + c", {k: v[stop - 10 : stop] for k, v in data.items()})
        assert_allclose(found.coef[stop - 1], fit.coef, 1e-9)
        assert_allclose(found.se[stop - 1], fit.se, 1e-9)
        following = fit.predict({k: v[stop : stop + 1] for k, v in data.items()}, unseen="nan")
        assert_allclose(found.forecast[stop], following[0], 1e-9)


@pytest.mark.parametrize("y", [[1.0, 3, 5, 7], [2.0] * 4, [1.0, 3, 2, 6]])
def test_too_few_rows_and_perfect_fits_are_as_in_ols(backend, y):
    found = fastreg.rolling("y ~ x", {**D, "y": y}, min_rows=1, stats=STATS)
    for stop in range(1, 5):
        fit = fastreg.ols("y ~ x", {"x": D["x"][:stop], "y": y[:stop]})
        for name in ("coef", "se", "r2"):
            assert_allclose(getattr(found, name)[stop - 1], getattr(fit, name), 1e-12, 1e-15)
    assert np.isnan(found.forecast[:2]).all()


def test_a_past_that_has_faded_leaves_no_trace(backend):
    x, y = np.random.default_rng(7).normal(size=(2, 1500))
    x[:20] += 1e15
    t = np.arange(1500) + 10**6 * (np.arange(1500) >= 1400)
    found = fastreg.rolling("y ~ x", {"x": x, "y": y, "t": t}, half_life="2i", order="t")
    assert np.isnan(found.coef[1400, 1]) and found.coef[1400, 0] == y[1400]
    for row in (25, 90, 150, 400, 1401, 1430):
        rows = np.arange(max(0, row - 300), row + 1)
        coef = exact_fit([(1, v) for v in x[rows]], y[rows], 0.5 ** ((t[row] - t[rows]) / 2))[0]
        assert_allclose(found.coef[row], coef.astype(float), 1e-9)


@pytest.mark.parametrize("times", ["int", "wide", "float", "uint64"])
def test_data_in_memory_may_be_in_any_order(backend, times):
    data, scale = panel(200), {"wide": 2**54}.get(times, 1)
    wanted, order = fitted(data, "30i"), np.random.default_rng(8).permutation(200)
    data["t"] = {"float": data["t"] + 0.5, "uint64": data["t"].astype("u8") + (2**63 - 90)}.get(
        times, data["t"] * scale
    )
    data["g"] = np.array(["a", None, "c"], object)[data["g"]]
    found = fitted({name: values[order] for name, values in data.items()}, f"{30 * scale}i")
    assert_allclose(found.coef, wanted.coef[order], 1e-9)
    assert_allclose(found.forecast, wanted.forecast[order], 1e-13)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("span", ["36h", "2d", "1w", "1mo", "1y1q"])
def test_spans_are_those_of_polars(blocks_of, span, zone):
    polars = pytest.importorskip("polars")
    hours = np.random.default_rng(9).choice([0, 6, 6, 12], 1500).cumsum()
    times = polars.Series(np.datetime64("2024-01-01T05", "us") + hours.astype("m8[h]"))
    frame = polars.DataFrame({"t": times.dt.replace_time_zone(zone), "y": np.sin(hours)})
    ends, starts = (t.to_numpy() for t in (frame["t"], frame["t"].dt.offset_by(f"-{span}")))
    wanted = np.searchsorted(ends, ends, "right") - np.searchsorted(ends, starts, "right")
    blocks_of(10)
    for data in (frame, iter(in_pieces(frame.to_arrow(), 10))):
        assert_array_equal(fastreg.rolling("y ~ 1", data, window=span, order="t").n, wanted)


def test_data_on_a_gpu_and_its_results_stay_there_until_they_are_read(stand_in):
    data = panel(3000)
    on_device = {name: stand_in.asarray(values) for name, values in data.items()}
    before = stand_in.card.bytes_to_host
    found = fitted(on_device, "40i", backend="cuda")
    assert stand_in.card.bytes_to_host - before < 3000
    wanted = fitted(data, "40i")
    assert_same(found, wanted)
    assert pickle.loads(pickle.dumps(found)).table()["t"] == wanted.table()["t"]


@pytest.mark.parametrize("seed", range(6))
def test_groups_may_come_and_go_across_batches(blocks_of, seed):
    data = panel(200, seed=seed)
    data["g"] = (np.arange(200) + np.random.default_rng(seed).integers(3, size=200)) // 12
    data["g"][::7] += 100 + np.arange(29)
    wanted = fitted(data, "30i")
    blocks_of(1)
    assert_same(fitted(iter(in_pieces(data, 1 + seed)), "30i"), wanted)


def test_a_later_month_may_reach_further_back(blocks_of):
    times = ["02-28T05", "02-28T12", "03-29T23", "03-30T01", "03-30T06"]
    data = {"t": np.array([f"2023-{time}" for time in times], "M8[s]"), "y": np.ones(5)}
    blocks_of(1)
    found = fastreg.rolling("y ~ 1", iter(in_pieces(data, 1)), window="1mo", order="t")
    assert found.n.tolist() == [1, 2, 1, 4, 4]


def test_an_outlier_with_next_to_no_weight_is_not_taken_for_the_origin(backend):
    x, y = np.random.default_rng(10).normal(size=(2, 200))
    is_wild = np.arange(200) % 7 == 5
    data = {"x": np.where(is_wild, 1e30, x), "y": y, "w": np.where(is_wild, 1e-100, 1)}
    found = fastreg.rolling("y ~ x", data, window=12, weights="w")
    for stop in range(12, 201):
        rows = np.flatnonzero(~is_wild[stop - 12 : stop]) + stop - 12
        assert_allclose(found.coef[stop - 1], np.polyfit(x[rows], y[rows], 1)[::-1], 1e-9)
