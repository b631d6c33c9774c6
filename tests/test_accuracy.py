import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import D, digits, exact_least_squares, frame

import fastreg


def nist(shared):
    folder = shared / "nist" / "linear"
    for name, case in json.loads((folder / "certified.json").read_text()).items():
        terms = " + ".join(term for term in case["model"]["terms"] if term != "1")
        formula = f"y ~ {terms}" + ("" if case["model"]["intercept"] else " - 1")
        yield name, formula, folder / case["file"], case


def test_nist_linear(backend, shared):
    found = []
    for name, formula, path, case in nist(shared):
        fit = fastreg.ols(formula, path)
        found.append(digits(fit.coef, case["estimates"]))
        assert found[-1] >= (7 if name == "Filip" else 12.5), name
        assert digits(fit.se, case["standard_deviations"]) >= (7 if name == "Filip" else 10), name
        assert digits(np.array([fit.r2]), [case["r_squared"]]) >= 9, name
    assert len(found) == 11
    assert np.mean(found) >= 13.5


@pytest.mark.large
@pytest.mark.parametrize("repeat", [np.tile, np.repeat])
def test_nist_repeated_to_millions(backend, shared, repeat):
    for name, formula, path, case in nist(shared):
        table = np.genfromtxt(path, delimiter=",", names=True)
        data = {
            column: repeat(table[column], 2_000_000 // len(table)) for column in table.dtype.names
        }
        fit = fastreg.ols(formula, data)
        assert digits(fit.coef, case["estimates"]) >= (7 if name == "Filip" else 10), name


def test_nist_in_many_blocks(backend, shared, blocks_of):
    blocks_of(7)
    for name, formula, path, case in nist(shared):
        fit = fastreg.ols(formula, path)
        assert digits(fit.coef, case["estimates"]) >= (7 if name == "Filip" else 10), name


@pytest.mark.parametrize("seed", range(12))
def test_any_split_merges_to_the_exact_answer(backend, blocks_of, seed):
    random = np.random.default_rng(seed)
    rows, terms = random.integers(30, 120), random.integers(1, 5)
    scales, offsets = 10.0 ** random.integers(-6, 7, terms), 10.0 ** random.integers(0, 9, terms)
    shared_part = random.normal(size=rows) * 10.0 ** random.integers(0, 5)
    X = (random.normal(size=(terms, rows)) + shared_part + offsets[:, None]) * scales[:, None]
    X = X[:, np.argsort(X[0])] if seed % 3 == 0 else X
    y = (X / scales[:, None]).sum(axis=0) + random.normal(size=rows) * 10.0 ** random.integers(
        -6, 2
    )
    weights = random.uniform(0.01, 100, rows) if seed % 2 else None
    coef, rss = exact_least_squares(X, y, weights)
    data = {"X": X.T, "y": y, "w": weights if seed % 2 else np.ones(rows)}
    blocks_of(int(random.integers(1, 40)))
    fit = fastreg.ols("y ~ X", data, weights="w" if seed % 2 else None, threads=1 + seed % 4)
    assert_allclose(fit.coef[1:], coef[1:], rtol=1e-10)
    assert_allclose(fit.rss, rss, rtol=1e-8)
    cuts = np.split(np.arange(rows), np.sort(random.choice(np.arange(1, rows), 3, replace=False)))
    parts = [
        fastreg.moments("y ~ X", {k: v[cut] for k, v in data.items()}, weights="w") for cut in cuts
    ]
    assert_allclose(sum(parts[::-1]).fit().coef, coef, rtol=1e-12)


def test_late_trouble_is_summed_again(backend, blocks_of):
    """The first blocks are benign, and only the whole is nearly singular."""
    random = np.random.default_rng(1)
    a, b, noise = random.normal(size=(3, 600))
    trend = np.where(np.arange(600) < 400, 0, 1e6 * random.normal(size=600))
    data = {"a": a + trend, "b": b + trend, "y": a - b + noise}
    blocks_of(100)
    expected = exact_least_squares([data["a"], data["b"]], data["y"])[0]
    assert_allclose(fastreg.ols("y ~ a + b", data, threads=1).coef, expected, rtol=1e-13)


def test_runs_repeat_to_the_bit_and_settings_change_only_rounding(backend, blocks_of, tmp_path):
    table = pa.Table.from_pandas(frame(600))
    pyarrow.parquet.write_table(table, tmp_path / "d.parquet", row_group_size=100)
    pyarrow.csv.write_csv(table, tmp_path / "d.csv")
    whole = fastreg.ols("y ~ a + b + c", table, weights="w")
    blocks_of(50)
    for data in (table, tmp_path / "d.parquet", tmp_path / "d.csv"):
        for threads in (1, 5):
            first, again = (
                fastreg.ols("y ~ a + b + c", data, weights="w", threads=threads) for _ in "12"
            )
            assert_array_equal(first.coef, again.coef)
            assert_array_equal(first.se, again.se)
            assert_allclose(first.coef, whole.coef, rtol=1e-12)


@pytest.mark.parametrize("rows", [1, 100])
@pytest.mark.parametrize(
    "x",
    [
        np.arange(10000, 10004, dtype=np.float32),
        1.7e9 + np.arange(4),
        1_700_000_000_000_000_000 + np.arange(4),
        np.uint64(18_000_000_000_000_000_000) + np.arange(4, dtype=np.uint64),
    ],
)
def test_large_offsets(backend, blocks_of, x, rows):
    blocks_of(rows)
    data = {"x": x, "y": [1, 3, 5, 7], "g": [1, 1, 1, 1]}
    fit = fastreg.ols("y ~ x", data)
    assert fit.coef[1] == pytest.approx(2, rel=1e-14)
    assert_allclose(fit.predict(data), data["y"], rtol=1e-14)
    fits = fastreg.ols("y ~ x", data, by="g")
    assert_allclose(fits.predict(data), data["y"], rtol=1e-14)


def test_nanoseconds_count_in_days(backend):
    when = np.datetime64("2024-05-01T12:00:00", "ns") + np.arange(4)
    fit = fastreg.ols("y ~ when", {"when": when, "y": [1, 3, 5, 7]})
    assert fit.coef[1] == pytest.approx(2 * 86_400e9, rel=1e-12)


def test_scales_far_apart_are_both_kept(backend):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 50)) * [[1e7], [1]]
    assert_allclose(fastreg.ols("y ~ a + b", {"a": a, "b": b, "y": 1 + a + b}).coef, 1, rtol=1e-8)


@pytest.mark.parametrize("rows", [1, 1000])
def test_redundant_terms_are_named_and_the_later_one_goes(backend, blocks_of, rows):
    blocks_of(rows)
    fit = fastreg.ols("y ~ k + x", {**D, "k": np.full(4, 0.1)})
    assert fit.aliased == ["k"]
    assert_allclose(fit.coef, [0.9, np.nan, 1.4])
    assert_allclose(fit.se[2], 0.648074, rtol=1e-6)
    dummies = {"a": [1, 1, 0, 0], "b": [0, 0, 1, 1], "y": [1, 3, 5, 7]}
    fit = fastreg.ols("y ~ a + b", dummies)
    assert (fit.aliased, fit.df_resid) == (["b"], 2)
    assert_allclose(fit.predict(dummies), [2, 2, 6, 6])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_rounded_total_is_redundant(backend, blocks_of, dtype):
    a, b, y = np.random.default_rng(0).normal(50, 9, (3, 400)).astype(dtype)
    blocks_of(200)
    assert fastreg.ols("y ~ a + b + total", {"a": a, "b": b, "total": a + b, "y": y}).aliased == [
        "total"
    ]


def test_a_total_printed_to_six_digits_is_kept_and_flagged(backend):
    a, b, y = np.random.default_rng(0).normal(50, 9, (3, 100))
    fit = fastreg.ols("y ~ .", {"a": a, "b": b, "total": (a + b).round(4), "y": y})
    assert not fit.aliased
    assert "Nearly redundant" in str(fit)


@pytest.mark.large
@pytest.mark.parametrize("kind", ["benign", "correlated", "redundant", "singular", "perfect"])
def test_wide_models(backend, kind):
    random = np.random.default_rng(2)
    X = random.normal(size=(900, 200)) + {"correlated": 100, "singular": 1e5}.get(
        kind, 0
    ) * random.normal(size=(900, 1))
    y = (
        1
        + X @ random.normal(size=200)
        + random.normal(size=900) * (1e-7 if kind == "perfect" else 1)
    )
    kept = np.arange(201) != (151 if kind == "redundant" else -1)
    X[:, 150] = X[:, 3] - 2 * X[:, 70] if kind == "redundant" else X[:, 150]
    q, r = np.linalg.qr(np.column_stack([np.ones(900), X])[:, kept])
    coef, rss = np.linalg.solve(r, q.T @ y), ((y - q @ (q.T @ y)) ** 2).sum()
    fit = fastreg.ols("y ~ X", {"X": X, "y": y})
    assert fit.aliased == ["X[150]"] * (kind == "redundant")
    assert_allclose(fit.coef[kept], coef, rtol=1e-6 if kind == "singular" else 1e-8)
    se = np.linalg.norm(np.linalg.inv(r), axis=1) * np.sqrt(rss / (900 - kept.sum()))
    assert_allclose(fit.se[kept], se, rtol=1e-6 if kind == "perfect" else 1e-8)


@pytest.mark.large
def test_more_than_two_to_the_31_elements(backend):
    """Untouched pages of zeros take no memory, so this is large only in its addresses."""
    X = np.zeros((2**24 + 5, 128), np.int8)
    y = np.zeros(len(X), np.int8)
    X[-1, -1], y[-1] = 2, 6
    fit = fastreg.ols("y ~ X[0] + X[127]", {"X": X, "y": y})
    assert_allclose(fit.coef, [0, np.nan, 3], atol=1e-14)
    assert fit.n == len(X)


@pytest.mark.large
def test_many_aliased_dummies_are_found_without_the_slow_elimination(backend, monkeypatch):
    random, rows = np.random.default_rng(0), 1500
    data = {"x": random.normal(size=rows), "y": random.normal(size=rows)}
    data |= {name: random.integers(0, 1200, rows) for name in "gh"}
    dummies = [np.eye(1200)[data[name]] for name in "gh"]
    _, _, rank, _ = solution = np.linalg.lstsq(
        X := np.column_stack([data["x"], *dummies]), data["y"], 1e-9
    )
    monkeypatch.setattr("fastreg.backends.wide._MANY_TERMS", 1000)
    monkeypatch.setattr("fastreg.backends.cpu.Cpu.eliminate", None)
    fit = fastreg.ols("y ~ x + C(g) + C(h)", data)
    assert len(fit.aliased) == len(fit.names) - rank > 200
    assert_allclose(fit.predict(data), X @ solution[0], atol=1e-9)


@pytest.mark.large
def test_a_wide_model_keeps_a_term_that_is_only_nearly_redundant(backend):
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 200))
    X[:, 150:] = X[:, :50] + X[:, 50:100]
    X[:, 170] += 1e-9 * random.normal(size=600)
    fit = fastreg.ols("y ~ X", {"X": X, "y": random.normal(size=600)})
    assert fit.aliased == [f"X[{j}]" for j in range(150, 200) if j != 170]
