"""Small groups, fallbacks, pooled scores, wide tables and the status of each prediction."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from reference import frame
from sklearn import metrics

import fastreg


def shops():
    """Two large groups, one of 3 rows, and one with only gaps."""
    data = frame(200).assign(shop=["big"] * 100 + ["large"] * 95 + ["tiny"] * 3 + ["void"] * 2)
    data.loc[data.shop == "void", "y"] = np.nan
    data.loc[data.shop == "tiny", "h"] = "p"
    return data


FITS = {
    "ols": lambda d, **k: fastreg.ols("y ~ a + g", d, **k),
    "robust": lambda d, **k: fastreg.ols("y ~ a", d, cluster="firm", test="year == 2016", **k),
    "hc3": lambda d, **k: fastreg.ols("y ~ a", d, cov="hc3", weights="w", **k),
    "lasso": lambda d, **k: fastreg.lasso("y ~ a + b", d, cv="k", **k),
    "ridge": lambda d, **k: fastreg.ridge("y ~ a + b", d, alpha=1.0, **k),
    "glm": lambda d, **k: fastreg.glm("h ~ a + y", d, cov="hc0", **k),
    "nls": lambda d, **k: fastreg.nls("y ~ p + q*a^r", d, start={"p": 1, "q": 2, "r": 1}, **k),
    "instruments": lambda d, **k: fastreg.ols("y ~ 1 | a ~ I(a^2) + c", d, cov="hc1", **k),
    "effects": lambda d, **k: fastreg.ols("y ~ a | h", d, cov="hc1", **k),
    "glm effects": lambda d, **k: fastreg.glm(
        "exp(y/9) ~ a | h", d, family="gamma", cov="hc1", **k
    ),
    "moments": lambda d, by, **k: fastreg.moments("y ~ a", d, by=by).fit(**k),
}


@pytest.mark.parametrize("name", FITS)
def test_a_small_group_gets_no_model_and_raises_no_warning(backend, tmp_path, name):
    data = shops().assign(a=lambda d: abs(d.a))
    FITS[name](data, by="shop", min_rows=4).save(tmp_path / "m")
    fits, expected = fastreg.load(tmp_path / "m"), FITS[name](data[:195], by="shop")
    assert list(fits.status) == ["ok", "ok", "too few rows", "no usable rows"]
    assert 0 < fits.n[2] <= 3
    for attribute in ("coef", "se", "p", "r2", "deviance", "aic"):
        assert_allclose(getattr(fits, attribute)[:2], getattr(expected, attribute), rtol=1e-6)
        assert np.isnan(getattr(fits, attribute)[2]).all(), attribute
    assert np.isnan(fits.predict(data)).tolist() == (data.index >= 195).tolist()
    assert "too few rows" in str(fits)
    assert "n " in str(fits["tiny"])
    if fits.test is None:  # Else there is a warning that nothing was held out.
        assert set(FITS[name](data, by="shop", min_rows=999).status[:3]) == {"too few rows"}


def test_min_rows_is_a_count_that_needs_groups():
    assert fastreg.ols("y ~ a", shops(), by="shop", min_rows=3).status[2] == "ok"
    for data in (shops(), fastreg.moments("y ~ a", shops())):
        with pytest.raises(fastreg.OptionError, match="needs by="):
            fastreg.ols("y ~ a", data, min_rows=3)
    with pytest.raises(fastreg.OptionError, match="whole number"):
        fastreg.ols("y ~ a", shops(), by="shop", min_rows=2.5)


NEW = pd.DataFrame(
    [
        ("big", 1.0, 1.0, "north", "ok"),
        ("tiny", 1.0, 2.0, "north", "too few rows"),
        ("void", 2.0, 2.0, "north", "no usable rows"),
        ("new", 3.0, 2.0, "north", "unseen group"),
        ("large", 4.0, 2.0, "west", "unseen level"),
        ("large", 5.0, None, "north", "missing input"),
        ("large", 6.0, -1.0, "north", "undetermined"),
        ("large", None, 2.0, "north", "missing input"),
    ],
    columns=["shop", "a", "c", "g", "why"],
).assign(y=np.arange(8.0))


@pytest.fixture
def models(backend):
    fits = fastreg.ols("y ~ a + log(c) + g", shops(), by="shop", min_rows=10)
    return fits, fastreg.ols("y ~ a", shops())


def test_a_fallback_takes_the_rows_that_have_no_prediction(models, either_path):
    fits, whole = models
    assert_allclose(
        expected := fits.predict(NEW, fallback=whole),
        [fits.predict(NEW[:1])[0], *whole.predict(NEW[1:])],
    )
    assert_allclose(fits.residuals(NEW, fallback=whole), NEW.y - expected)
    bounds = fits.predict_interval(NEW, fallback=whole).to_pandas()
    assert_allclose(bounds[:1], fits.predict_interval(NEW[:1]).to_pandas())
    assert_allclose(bounds[1:], whole.predict_interval(NEW[1:]).to_pandas())
    mean = fastreg.ols("y ~ 1", shops())
    assert_allclose(fits.predict(NEW, fallback=[whole, mean]), [*expected[:-1], mean.coef[0]])


def test_only_the_last_fit_refuses_a_row_and_only_one_that_reaches_it(models):
    fits, coarser = models[0], fastreg.ols("y ~ a", shops().query("g != 'south'"), by="g")
    assert np.isfinite(fits.predict(NEW[:1].assign(g="south"), fallback=coarser)).all()
    with pytest.raises(fastreg.DataError, match=r"'west', first at row 5 \(index 4\)"):
        fits.predict(NEW, fallback=coarser)
    assert np.flatnonzero(np.isnan(fits.predict(NEW, "nan", fallback=coarser))).tolist() == [4, 7]


def test_a_fallback_must_predict_the_same_thing(models):
    with pytest.raises(
        fastreg.OptionError, match=r"predicts 'log\(c\)', but this fit predicts 'y'"
    ):
        models[0].predict(NEW, fallback=fastreg.ols("log(c) ~ a", shops()))
    with pytest.raises(fastreg.OptionError, match="not a str"):
        models[0].predict(NEW, fallback="model.json")
    counts = fastreg.glm("k ~ a", frame(), family="poisson", by="g")
    with pytest.raises(fastreg.OptionError, match="same family"):
        counts.score(frame(), fallback=fastreg.ols("k ~ a", frame()))


def test_a_csv_column_may_be_a_key_to_one_fit_and_a_number_to_the_other(tmp_path):
    data = frame().assign(month=lambda d: (d.firm % 12 + 1).map("{:02}".format))
    data.to_csv(path := tmp_path / "a.csv")
    fits, trend = (
        fastreg.ols("y ~ a", path, by="month", where="month < 7"),
        fastreg.ols("y ~ month", path),
    )
    expected = np.where(data.month < "07", fits.predict(path, "nan"), trend.predict(path))
    assert_allclose(fits.predict(path, fallback=trend), expected)


def test_each_prediction_is_written_with_its_status(models, either_path, tmp_path):
    (fits, whole), path = models, tmp_path / "p.parquet"

    def written(model, data=NEW, **options):
        model.predict_to(data, path, **options)
        return pq.read_table(path).to_pydict()

    assert written(fits, unseen="nan")["status"] == NEW.why.tolist()
    found = written(fits, keep="shop", interval="prediction", fallback=whole)
    assert list(found) == ["shop", "prediction", "lower", "upper", "status"]
    assert found["status"] == ["ok", *["fallback"] * 6, "missing input"]
    assert written(fits, NEW[:0]) == {"prediction": [], "status": []}
    assert list(written(whole)) == list(written(fits, NEW[:1], status=False)) == ["prediction"]
    assert written(whole, status=True)["status"] == [*["ok"] * 7, "missing input"]
    with pytest.raises(fastreg.OptionError, match="status=False"):
        written(fits, NEW.assign(status=1), keep="status")


def test_each_target_falls_back_by_itself(backend, tmp_path):
    data = shops()
    fits, whole = (fastreg.ols("y + b ~ a", data, by=by) for by in ("shop", None))
    fits.predict_to(rows := data[-1:], tmp_path / "p.csv", fallback=whole)
    found = pd.read_csv(tmp_path / "p.csv").loc[0].to_dict()
    assert found == {
        "prediction[y]": pytest.approx(whole.predict(rows)[0, 0]),
        "prediction[b]": pytest.approx(rows.b.item()),
        "status[y]": "fallback",
        "status[b]": "too few rows",
    }
    pooled = fits.score(data, pooled=True)
    assert (pooled.keys.to_pydict(), pooled.n.tolist()) == ({"target": ["y", "b"]}, [198, 200])


@pytest.mark.parametrize("falls_back", [False, True])
def test_a_pooled_score_is_that_of_all_the_predictions(models, blocks_of, falls_back):
    blocks_of(70)
    data, (fits, whole) = pd.concat([NEW, shops()], ignore_index=True), models
    options = {"fallback": whole} if falls_back else {}
    data = data.assign(guess=fits.predict(data, "nan", **options), k=data.k.fillna(1))
    rows = (chosen := data.query("k < 3")).dropna(subset=["guess", "y"])
    found = fits.score(data, "k < 3", pooled=True, **options)
    assert (found.n, found.n_skipped) == (len(rows), len(chosen) - len(rows))
    assert found.r2 == pytest.approx(metrics.r2_score(rows.y, rows.guess))
    assert found.mae == pytest.approx(metrics.mean_absolute_error(rows.y, rows.guess))
    errors = ((rows.y - rows.guess) ** 2).groupby(rows.shop).mean().reindex(list(fits))
    assert_allclose(fits.score(data, "k < 3", **options).mse, errors)


def test_a_pooled_classifier_is_ranked_across_its_groups(backend):
    data = shops()
    fits, whole = fastreg.glm("h ~ a", data, by="shop", min_rows=9), fastreg.glm("h ~ b", data)
    found, guess = fits.score(data, pooled=True, fallback=whole), fits.predict(data, fallback=whole)
    assert found.auc == pytest.approx(metrics.roc_auc_score(data.h, guess))
    assert found.log_loss == pytest.approx(metrics.log_loss(data.h, guess))


def test_a_wide_table_has_a_row_for_each_model():
    fits = fastreg.ols("y ~ n + k", frame().assign(n=lambda d: d.a), by=["g", "k"])
    table = fits.table(wide=True).to_pandas()
    assert list(table) == [
        "g", "key_k", "Intercept", "coef[n]", "k", "se[Intercept]", "se[n]", "se[k]", "n", "r2",
        "status",
    ]  # fmt: skip
    assert_allclose(table.iloc[:, 2:9], np.column_stack([fits.coef, fits.se, fits.n]))
    ridge = fastreg.ridge("y ~ a", frame(), alpha=1.0)
    assert ridge.table(wide=True).to_pylist() == [dict(zip(ridge.names, ridge.coef, strict=True))]


@pytest.mark.parametrize("name", ["effects", "glm effects"])
def test_a_group_with_no_rows_has_no_effects_and_predicts_nothing(backend, name):
    data = shops()
    void = FITS[name](data, by="shop")["void"]
    assert np.isnan(void.predict(data)).all()
    with pytest.raises(fastreg.DataError, match="no rows to score"):
        void.score(data)


def test_a_summary_counts_the_clusters_of_the_groups_that_have_a_model():
    data = shops()
    fewest = data[:195].groupby("shop").firm.nunique().min()
    fits = fastreg.ols("y ~ a", data, by="shop", min_rows=4, cluster="firm")
    assert f"(CR1), {fewest} clusters" in str(fits)
