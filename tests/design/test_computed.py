"""Expressions as weights, groups, clusters, folds and absorbed effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import frame

import fastreg

MADE = {
    "1/w": lambda d: 1 / d.w,
    "k + 1": lambda d: d.k + 1,
    "coalesce(v, 1)": lambda d: d.v.fillna(1),
    "lower(g)": lambda d: d.g.str.lower(),
    "year(t)": lambda d: d.t.dt.year,
    "firm % 5": lambda d: d.firm % 5,
    "c > 5": lambda d: d.c > 5,
    "qcut(c, 2, labels=['l', 'm'])": lambda d: np.where(d.c > d.c.median(), "m", "l"),
}


def _data():
    """Without the columns that the expressions make, and with them."""
    data = frame()
    data["g"] = data.g.mask(data.k == 1, data.g.str.upper())
    data["t"] = pd.to_datetime("2020-01-01") + pd.to_timedelta(np.arange(240) * 37 % 1400, "D")
    data["v"], data["z"] = data.w.mask(data.index % 3 == 0), data.y.mask(data.index % 2 == 0)
    return data, data.assign(**MADE)


@pytest.mark.parametrize(
    ("method", "formula", "options"),
    [
        ("ols", "y ~ a", {"weights": "1/w", "freq": "k + 1", "cluster": ["year(t)", "firm % 5"]}),
        ("ols", "y ~ a + h", {"by": ["lower(g)", "c > 5"], "test": 0.2}),
        ("ols", "y + z ~ a", {"weights": "coalesce(v, 1)", "by": "year(t)"}),
        ("ols", "y ~ a", {"by": "qcut(c, 2, labels=['l', 'm'])", "cov": "hc3"}),
        ("ols", "y ~ a | year(t):h + lower(g)", {"cluster": "year(t)"}),
        ("ols", "y ~ a | firm | b ~ c", {"by": "lower(g)", "weights": "1/w"}),
        ("glm", "k ~ a", {"family": "poisson", "weights": "1/w", "by": "lower(g)"}),
        ("glm", "k ~ a | year(t)", {"family": "poisson", "freq": "k + 1"}),
        ("ridge", "y ~ a + b", {"cv": "year(t)", "weights": "1/w"}),
    ],
)
def test_an_expression_is_as_good_as_its_column(
    backend, blocks_of, tmp_path, method, formula, options
):
    (data, made), method, path = _data(), getattr(fastreg, method), tmp_path / "d.csv"
    data.to_csv(path, index=False)
    blocks_of(130)
    quoted = formula.replace("year(t)", "`year(t)`").replace("lower(g)", "`lower(g)`")
    plain = method(quoted, made, **options)
    method(formula, path, **options).save(tmp_path / "fit.json")
    fit = fastreg.load(tmp_path / "fit.json")
    assert fit.table().to_pandas().round(7).equals(plain.table().to_pandas().round(7))
    assert_allclose(fit.predict(data[fit.columns]), plain.predict(made))
    assert_allclose(fit.score(path).rmse, plain.score(made).rmse)


def test_curves_search_for_starts_in_computed_groups():
    ours, plain = (
        fastreg.nls("w ~ p*exp(q*b)", data, start={"p": None, "q": 0}, by="c > 5")
        for data in _data()
    )
    assert_allclose(ours.coef, plain.coef)


def test_a_model_with_computed_effects_is_drawn():
    data, _ = _data()
    fit = fastreg.ols("y ~ a + coalesce(v, 0) | year(t)", data, weights="1/w")
    assert fit.plot("fit", data).axes[0].has_data()


def test_a_column_of_that_very_name_wins():
    data = frame()
    fit = fastreg.ols("y ~ a", data.assign(**{"1/w": data.k}), weights="1/w")
    assert_allclose(fit.coef, fastreg.ols("y ~ a", data, weights="k").coef)


def test_groups_are_found_from_typed_values_and_kept_out_of_the_dot():
    data, _ = _data()
    fits = fastreg.ols("y ~ .", data[["y", "a", "t", "w"]], by="year(t)", weights="1/w")
    assert fits.names == ["Intercept", "a"]
    assert_allclose(fits.predict({"a": 0, "t": "2021-05-01"}), fits[2021].coef[:1])
    assert_allclose(fits[2021].predict({"a": 0}), fits[2021].coef[:1])
    with pytest.raises(fastreg.DataError, match=r"'year\(t\)' has groups .* '1999'"):
        fits.predict({"a": 0, "t": "1999-05-01"})


def test_moments_are_gathered_and_rolled_up_by_expressions(tmp_path):
    data, made = _data()
    options = {"by": ["lower(g)", "t"], "weights": "1/w"}
    sum(fastreg.moments("y ~ a", part, **options) for part in (data[:99], data[99:])).save(
        tmp_path / "m.json"
    )
    for by in ("lower(g)", "year(t)"):
        fits = fastreg.load(tmp_path / "m.json").fit(by=by)
        plain = fastreg.ols("y ~ a", made, by=by, weights="1/w")
        assert_allclose(fits.predict(data), plain.predict(made))
    first, second = (fastreg.moments("y ~ a", d, by="qcut(c, 2)") for d in (data[:99], data[99:]))
    with pytest.raises(fastreg.SchemaError, match="Give the breaks"):
        first + second


def test_windows_take_expressions(backend, blocks_of):
    blocks_of(100)
    options = {"window": 20, "by": ["lower(g)", "year(t)"], "weights": "1/w", "min_rows": 4}
    ours, plain = (fastreg.rolling("y ~ a", d, **options).table().to_pandas() for d in _data())
    pd.testing.assert_frame_equal(ours, plain, check_dtype=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "firm + year"}, r"give a list: \['firm', 'year'\]"),
        ({"by": "firm^year"}, "give a list"),
        ({"by": "lower(gg)"}, "no column 'gg'"),
        ({"weights": "Size (m2)"}, r"no column 'Size \(m2\)'"),
        ({"weights": "lower(g)"}, "one column of numbers"),
        ({"by": "cut(c, [0, 5])"}, r"has no interval for \d"),
        ({"by": "sqrt(b)"}, r"sqrt\(b\) is nan at row"),
        ({"weights": "b - 9"}, "'b - 9' has the negative weight"),
        ({"weights": "0/(k - 1)"}, r"0/\(k - 1\) is nan at row"),
    ],
)
def test_a_bad_expression_is_refused(options, message):
    with pytest.raises(fastreg.FastregError, match=message):
        fastreg.ols("y ~ a", frame(), **options)
