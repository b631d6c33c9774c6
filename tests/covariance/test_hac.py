import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import fastreg
from fastreg.errors import DataError, OptionError, SchemaError

Y = np.array([1, 3, 2, 6, 7, 5])


def series(rows=90):
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"t": np.arange(rows), "x": rng.normal(size=rows).cumsum() / 3})
    data["y"] = data.x + rng.normal(size=rows).cumsum() / 2
    data["visits"] = rng.poisson(np.exp(1 + data.x / 3))
    data["unit"], data["period"] = np.divmod(data.t, 15)
    return data


def test_known_answers(backend, either_path):
    def se(data, **options):
        return fastreg.ols("y ~ 1", data, cov="hac", time="t", **options).se[0]

    order, apart = np.array([3, 0, 5, 1, 4, 2]), np.array([1, 2, 3, 10, 11, 12])
    assert_allclose(se({"y": Y[order], "t": order}, lags=1), 1.027402, 1e-6)
    assert_allclose(
        [se({"y": Y, "t": apart}, lags=n) for n in (1, "1i")], [1.027402, 1.080123], 1e-6
    )
    panel = {"y": [1, 3, 2, 6, 9, 5, 2, 4], "t": [1, 2, 3, 4] * 2, "u": list("aaaabbbb")}
    assert_allclose([se(panel, lags=1, unit="u"), se(panel, lags=1)], [0.901388, 0.5], 1e-6)


def test_every_model_against_statsmodels(backend, blocks_of):
    blocks_of(32)
    data, options = series(), {"cov": "hac", "time": "t", "lags": 4}
    shuffled, theirs = (
        data.sample(frac=1, random_state=0),
        {"cov_type": "HAC", "cov_kwds": {"maxlags": 4}},
    )
    linear = smf.ols("y ~ x", data).fit(**theirs).bse
    assert_allclose(fastreg.ols("y ~ x", shuffled, **options).se, linear, 1e-10)
    assert_allclose(
        fastreg.nls("y ~ a + b*x", shuffled, start={"a": 0, "b": 1}, **options).se, linear, 1e-8
    )
    counts = smf.glm("visits ~ x", data, family=sm.families.Poisson()).fit(tol=1e-12, **theirs)
    assert_allclose(
        fastreg.glm("visits ~ x", shuffled, family="poisson", **options).se, counts.bse, 1e-7
    )


def test_panels_against_statsmodels(backend):
    data, options = series(), {"cov": "hac", "time": "period", "lags": 2}
    model, common = smf.ols("y ~ x + C(unit)", data), {"maxlags": 2, "use_correction": False}
    within = model.fit(cov_type="hac-panel", cov_kwds={"groups": data.unit, **common})
    across = model.fit(cov_type="hac-groupsum", cov_kwds={"time": data.period.to_numpy(), **common})
    for formula in ("y ~ C(unit) + x", "y ~ x | unit"):
        assert_allclose(
            fastreg.ols(formula, data, unit="unit", **options).se[-1], within.bse["x"], 1e-10
        )
        assert_allclose(fastreg.ols(formula, data, **options).se[-1], across.bse["x"], 1e-10)


def test_each_group_counts_its_own_times(backend):
    data = series().assign(g=lambda d: d.t % 3 == 0)
    fits = fastreg.ols("y ~ x", data, by="g", cov="hac", time="t", lags=2)
    for g, fit in fits.items():
        alone = smf.ols("y ~ x", data[data.g == g]).fit(cov_type="HAC", cov_kwds={"maxlags": 2})
        assert_allclose(fit.se, alone.bse, 1e-10)


@pytest.mark.parametrize(
    ("step", "lags"), [("D", "3d"), ("h", "3h"), ("MS", "3mo"), ("W", "3w"), ("MS", 3)]
)
def test_dates(step, lags):
    data = series().assign(day=pd.date_range("2020-01-01", periods=90, freq=step))[::-1]
    fits = (
        fastreg.ols("y ~ x", data, cov="hac", time=t, lags=n) for t, n in [("day", lags), ("t", 3)]
    )
    assert_allclose(*(fit.se for fit in fits), 1e-10)


def test_months_in_a_text_file(tmp_path):
    data = series().assign(month=pd.period_range("2020-01", periods=90, freq="M").astype(str))
    data[::-1].to_csv(tmp_path / "a.csv", index=False)
    fit = fastreg.ols("y ~ x", tmp_path / "a.csv", cov="hac", time="month", lags=3)
    assert_allclose(fit.se, fastreg.ols("y ~ x", data, cov="hac", time="t", lags=3).se, 1e-10)
    assert "HAC (Bartlett) by month, lags 3" in repr(fit)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cov": "hac"}, OptionError, "time="),
        ({"cov": "hac", "time": "t", "unit": "t"}, OptionError, "both the time and the unit"),
        ({"time": "t", "cov": "hc1"}, OptionError, "hac"),
        ({"cov": "hac", "time": "t", "lags": -1}, OptionError, "lags"),
        ({"cov": "hac", "time": "t", "lags": "soon"}, OptionError, "distance"),
        ({"cov": "hac", "time": "t", "lags": "3d"}, SchemaError, "'4i'"),
        ({"cov": "hac", "time": "name", "lags": 1}, DataError, "order in time"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        fastreg.ols("y ~ x", series().assign(name=["Jan", "Feb", "Mar"] * 30), **options)


def test_tests_count_the_times_that_rows_share():
    data = series()
    for options, df in [({"time": "period"}, 14), ({"time": "period", "unit": "unit"}, 88)]:
        assert fastreg.ols("y ~ x", data, cov="hac", **options).wald("x").df_resid == df
    with pytest.warns(fastreg.FastregWarning, match="only one time"):
        assert np.isnan(fastreg.ols("y ~ x", data.assign(t=1), cov="hac", time="t").se).all()
