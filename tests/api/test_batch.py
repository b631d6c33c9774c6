import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from reference import D, exact_least_squares, frame

import fastreg


def assert_same_fit(fit, alone):
    assert fit.names == alone.names
    assert np.array_equal([fit.n, fit.n_dropped], [alone.n, alone.n_dropped])
    for name in ("coef", "se", "p", "r2", "f", "loglik"):
        assert_allclose(getattr(fit, name), getattr(alone, name), rtol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w", "freq": "k"},
        {"cov": "hc3", "weights": "w"},
        {"cluster": "firm"},
        {"test": "year > 2021"},
    ],
)
@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ a*h"])
def test_each_group_is_fitted_as_if_alone(backend, blocks_of, formula, options):
    data = frame(200)
    data.loc[::17, "a"] = np.nan
    blocks_of(60)
    fits = fastreg.ols(formula, data, by="g", **options)
    assert fits.keys.to_pydict() == {"g": ["east", "north", "south"]}
    predictions, scores = fits.predict_interval(data).to_pandas(), fits.score(data)
    for i, (key, group) in enumerate(data.groupby("g")):
        alone = fastreg.ols(formula, group, **options, backend="cpu")
        assert_same_fit(fits[key], alone)
        assert_allclose(fits.se[i], alone.se, rtol=1e-9)
        assert_allclose(predictions.loc[group.index], alone.predict_interval(group).to_pandas())
        for name, value in alone.score(group).to_dict().items():
            assert getattr(scores, name)[i] == pytest.approx(value)
        assert (fits.test and fits.test.rmse[i]) == pytest.approx(alone.test and alone.test.rmse)


def test_every_group_gets_a_status(backend):
    data = {
        "g": ["d"] * 4 + ["flat"] * 3 + ["one"] + ["void"] * 2 + [None] * 3,
        "x": [*D["x"], 1, 1, 1, 5, 1, 2, 1, 2, 3],
        "y": [*D["y"], 1, 2, 3, 9, None, None, 2, 4, 7],
    }
    fits = fastreg.ols("y ~ x", data, by="g")
    assert dict(zip(fits, fits.status, strict=True)) == {
        "d": "ok", "flat": "aliased", "one": "too few rows", "void": "no usable rows", None: "ok",
    }  # fmt: skip
    assert_allclose(fits.coef[:4], [[0.9, 1.4], [2, np.nan], [9, np.nan], [np.nan, np.nan]])
    assert (fits.n.tolist(), fits.n_dropped.tolist(), fits[None].n) == (
        [4, 3, 1, 0, 3],
        [0, 0, 0, 2, 0],
        3,
    )
    assert "5 models: 2 ok" in str(fits)
    assert "n 0" in str(fits["void"])
    assert_allclose(
        fits.predict({"g": ["void", "d", "new"], "x": 1}, unseen="nan"), [np.nan, 2.3, np.nan]
    )
    with pytest.raises(fastreg.DataError, match="groups .*'new'"):
        fits.predict({"g": "new", "x": 1})
    with pytest.raises(KeyError):
        fits["new"]
    assert fits.table().column_names[:3] == ["g", "term", "coef"]
    assert fits.table()["status"].to_pylist()[2:4] == ["aliased"] * 2
    assert fits.models().num_rows == 5


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([2**62, -1, None]),
        pa.array([0.5, -0.0, float("nan")], pa.float32()),
        pa.array(["a rather long label 1", "a rather long label 2", ""]),
        pa.array([b"\xff", b"\x00", None]),
        pa.array([True, False, None]),
        pa.array([0, 86_400, None], pa.timestamp("s", "UTC")),
        pa.array(["x", "y", None]).dictionary_encode(),
    ],
)
def test_keys_of_any_type(backend, blocks_of, keys):
    rows = np.random.default_rng(0).permutation(60)
    data = {"k": keys.take(rows % 3), "half": rows // 30, "y": 10 * (rows % 3) + rows // 30}
    blocks_of(11)
    for by, count in (("k", 3), (["half", "k"], 6)):
        fits = fastreg.ols("y ~ 1", data, by=by)
        assert (len(fits), fits.n.sum()) == (count, 60)
    assert_allclose(fits.predict(data), data["y"])
    assert fits[1, keys[1].as_py()].coef == [11]


def test_a_group_that_lacks_a_level(backend):
    data = frame()
    data = data[(data.h == "p") | (data.g != "east")]
    fits, part = fastreg.ols("y ~ a + g", data, by="h"), data[data.h == "q"]
    assert list(fits.status) == ["ok", "no reference level"]
    assert_allclose(fits.predict(part), fastreg.ols("y ~ a + g", part).predict(part))
    for model in (fits, fits["q"]):
        with pytest.raises(fastreg.DataError, match="'east'"):
            model.predict({"a": 1, "g": "east", "h": "q"})


def test_groups_far_apart_keep_their_accuracy(backend, blocks_of):
    random = np.random.default_rng(0)
    g = random.integers(0, 3, 90)
    x, y = random.normal(size=(2, 90)) + np.array([0, 1e12, -1e9])[g]
    blocks_of(13)
    fits = fastreg.ols("y ~ x", {"x": x, "y": y, "g": g}, by="g", threads=3)
    expected = [exact_least_squares([x[g == key]], y[g == key])[0] for key in range(3)]
    assert_allclose(fits.coef, expected, rtol=1e-14)


@pytest.mark.large
@pytest.mark.parametrize(
    ("groups", "terms", "order"), [(40_000, 2, "shuffled"), (5, 8, "sorted"), (4, 30, "shuffled")]
)
def test_large_batches(backend, groups, terms, order):
    random = np.random.default_rng(0)
    g = np.arange(400_000) * groups // 400_000
    g = random.permutation(g) if order == "shuffled" else g
    X, y = random.normal(size=(len(g), terms)), random.normal(size=len(g)) + g
    X[::1001, 0] = np.nan
    fits = fastreg.ols(
        "y ~ X", {"X": X, "y": y, "g": pa.array(g).cast(pa.string())}, by="g", threads=3
    )
    assert (len(fits), fits.n_dropped.sum()) == (groups, 400)
    for key in (0, groups // 2, groups - 1):
        rows = (g == key) & ~np.isnan(X[:, 0])
        expected = np.linalg.lstsq(
            np.column_stack([np.ones(rows.sum()), X[rows]]), y[rows], rcond=None
        )[0]
        assert_allclose(fits[str(key)].coef, expected, rtol=1e-8, atol=1e-10)


def test_too_many_groups_for_memory(monkeypatch):
    monkeypatch.setattr("fastreg.machine.memory", lambda: 1 << 20)
    with pytest.raises(fastreg.LimitError, match="groups or more would need"):
        fastreg.ols("y ~ x", dict.fromkeys("xyg", np.arange(50_000)), by="g")


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "cov": "hc1"}, {"by": "h"}])
def test_targets_and_formulas_each_use_their_own_rows(backend, blocks_of, gaps, options):
    data = frame(120)
    for i, column in enumerate(["y", "c", "a", "b"] * gaps):
        data.loc[i :: 9 + i, column] = np.nan
    blocks_of(50)
    formulas = ["y ~ a", "c ~ a + g", "y ~ b + log(c) - 1", "a ~ y"]
    together = fastreg.ols(formulas, iter([data]), **options)
    for formula, fit in zip(formulas, together, strict=True):
        assert_same_fit(fit, fastreg.ols(formula, data, **options, backend="cpu"))
    for terms in ("a + b", "a*g"):
        fits = fastreg.ols(f"y + c ~ {terms}", data, **options)
        for position, target in enumerate("yc"):
            alone = fastreg.ols(f"{target} ~ {terms}", data, **options, backend="cpu")
            assert_same_fit(
                *((fits["q", target], alone["q"]) if "by" in options else (fits[target], alone))
            )
            assert_allclose(fits.predict(data)[:, position], alone.predict(data))


@pytest.mark.large
def test_thousands_of_targets(backend):
    random = np.random.default_rng(0)
    X, Y = random.normal(size=(300, 6)), random.normal(size=(300, 2000))
    fits = fastreg.ols("Y ~ X", {"X": X, "Y": Y})
    coef, rss = np.linalg.lstsq(np.column_stack([np.ones(300), X]), Y, rcond=None)[:2]
    assert_allclose(fits.coef, coef.T, atol=1e-13)
    assert_allclose(fits.rss, rss)
    assert fits.keys["target"][1999].as_py() == "Y[1999]"


def test_moments_add_save_and_fit_subsets(backend, tmp_path):
    data = frame()
    data.loc[::20, "a"] = np.nan
    early = data.g != "east"
    first, second = (
        fastreg.moments("y ~ a*g + b + h", part, weights="w")
        for part in (data[early], data[~early])
    )
    first.save(tmp_path / "m")
    total = fastreg.load(tmp_path / "m") + second
    assert (total.n, first.n + second.n) == (228, 228)
    assert_same_fit(total.fit(), fastreg.ols("y ~ a*g + b + h", data, weights="w"))
    for formula in ("y ~ b", "y ~ h + a - 1", "y ~ g + a:g", "b ~ a + y", "y ~ C(g, ref='south')"):
        expected = fastreg.ols(formula, data.dropna(), weights="w")
        assert_allclose(total.fit(formula).se, expected.se, rtol=1e-10)
        assert_allclose(fastreg.ols(formula, total).coef, expected.coef, rtol=1e-10)
    lasso = fastreg.lasso("y ~ a + h", data, weights="w", alpha=0.1)
    assert_allclose(fastreg.lasso("y ~ a + h", total, alpha=0.1).coef, lasso.coef)
    for formula in ("y ~ c", "y ~ a:b", "y ~ g:h:a", "y ~ log(a)"):
        with pytest.raises(fastreg.FormulaError, match="The moments (do not hold|have no)"):
            total.fit(formula)
    with pytest.raises(fastreg.OptionError, match="hold no rows"):
        fastreg.ols("y ~ a", total, cov="hc1")


def test_moments_by_group_and_their_correlations(backend, tmp_path):
    data = frame()
    parts = [
        fastreg.moments("y ~ a + h", part, by="g") for _, part in data.groupby(data.g == "south")
    ]
    sum(parts).save(tmp_path / "m")
    assert_same_fit(fastreg.load(tmp_path / "m").fit(), fastreg.ols("y ~ a + h", data, by="g"))
    found = fastreg.moments("y ~ a + b", data).corr().to_pandas().set_index("column")
    pd.testing.assert_frame_equal(
        found, data[["a", "b", "y"]].corr(), check_names=False, check_index_type=False
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ a + c", {}), ("c ~ a + k", {}), ("y ~ a + k", {"weights": "w"}), ("y ~ a + C(k)", {})],
)
def test_moments_that_do_not_match(formula, options):
    with pytest.raises(fastreg.SchemaError, match="do not match"):
        fastreg.moments("y ~ a + k", frame()) + fastreg.moments(formula, frame(), **options)


def test_too_many_groups_for_their_levels_are_refused_at_the_first_block(backend, monkeypatch):
    def pieces():
        for _ in range(4):
            yield {"y": np.ones(2000), "g": np.arange(2000), "a": np.arange(2000) % 200}
        for _ in range(100):
            yield {"y": np.ones(1), "g": [0], "a": [0]}
        pytest.fail("the refusal came only after the whole pass")

    for kind in ("cpu.Cpu", "cuda.Cuda")[: 1 + (backend == "cuda")]:
        monkeypatch.setattr(f"fastreg.backends.{kind}.memory", lambda _: 10**8)
    with pytest.raises(fastreg.LimitError, match="terms or more in 2,000 groups"):
        fastreg.ols("y ~ C(a)", pieces(), by="g", threads=2)


def test_a_row_dropped_for_two_targets_is_counted_once():
    data = {"x": [1, 2, 3, 4, None], "y": [0, 1, 3, 2, 1], "z": [1, 2, 2, 5, 1]}
    assert "\n1 rows dropped" in str(fastreg.ols("y + z ~ x", data))


def test_text_keys_that_differ_in_any_one_byte_are_different_groups():
    keys = ["a" * i + "b" + "a" * (n - i - 1) for n in range(1, 34) for i in range(n)]
    fits = fastreg.ols("y ~ 1", {"g": keys * 2, "y": np.arange(2.0 * len(keys))}, by="g")
    assert list(fits) == sorted(keys)
    assert_allclose(fits.coef[:, 0], np.argsort(keys) + len(keys) / 2)


@pytest.mark.parametrize("rows_in_a_block", [400, 10**6])
@pytest.mark.parametrize(
    "ids",
    [
        np.arange(20),
        np.arange(-10, 10).astype("i1"),
        2**63 - 20 + np.arange(20),
        np.arange(20) ** 5,
    ],
    ids=["from zero", "small", "largest", "far apart"],
)
def test_whole_number_keys_in_or_out_of_a_run(backend, blocks_of, ids, rows_in_a_block):
    blocks_of(rows_in_a_block)
    rng = np.random.default_rng(0)
    # The later blocks bring keys that fall between the first block's.
    number = np.concatenate([2 * rng.integers(0, 10, 400), rng.integers(0, 20, 800)])
    x = rng.normal(size=1200)
    data = {"g": ids[number], "x": x, "y": number * x}
    fits = fastreg.ols("y ~ x", data, by="g", threads=1)
    assert fits.keys.column(0).to_pylist() == ids.tolist()
    np.testing.assert_allclose(fits.coef[:, 1], np.arange(20), atol=1e-12)
    for rows in (slice(None), slice(400), number > 4):
        part = {name: values[rows] for name, values in data.items()}
        np.testing.assert_allclose(fits.predict(part), part["y"], atol=1e-11)


def test_a_null_key_is_not_a_zero_that_comes_later(backend, blocks_of):
    blocks_of(40)
    number = np.array([1, 2, 3, 4] * 10 + [0, 1, 2, 3] * 10)
    keys = pa.array(number, mask=number == 4)
    fits = fastreg.ols("y ~ 1", {"g": keys, "y": number * 1.0}, by="g", threads=1)
    assert fits.keys.column(0).to_pylist() == [0, 1, 2, 3, None]
    assert fits.coef[:, 0].tolist() == [0, 1, 2, 3, 4]


def test_a_key_past_the_year_9999_is_shown_as_text():
    days = np.array(["2020-01-01", "12000-01-01"] * 2, "datetime64[D]")
    fits = fastreg.ols("y ~ 1", {"t": days, "y": D["y"]}, by="t")
    assert list(fits) == fits.to_dict()["keys"]["t"] == ["2020-01-01", "12000-01-01"]
    assert "12000-01-01" in str(fits)
