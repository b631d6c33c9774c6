"""Choices, bounds and parts of dates; their derivatives; and hints for other packages' habits."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from reference import frame

import fastreg
from fastreg import backends
from fastreg.columns import Numbers
from fastreg.formula.derivative import derivative
from fastreg.formula.evaluate import Evaluator
from fastreg.formula.nodes import name


def _gappy():
    data = frame(90)
    data.loc[::4, "a"], data.loc[::6, "b"], data.loc[::5, "g"] = np.nan, np.nan, None
    return data.assign(flag=pd.array([True, False, None] * 30))


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("clip(a, 3, 6)", lambda d: d.a.clip(3, 6)),
        ("clip(a, upper=c)", lambda d: d.a.clip(upper=d.c)),
        ("ifelse(b > 0, log(b), a)", lambda d: np.log(d.b.abs()).where(d.b > 0, d.a + 0 * d.b)),
        ("coalesce(a, b, 0)", lambda d: d.a.fillna(d.b).fillna(0)),
        ("coalesce(g, 'none')", lambda d: d.g.fillna("none")),
        ("coalesce(g, h):c", None),
        ("coalesce(flag, False)", lambda d: d.flag.fillna(False)),
        ("ifelse(b > 0, 'up', g)", lambda d: d.g.mask(d.b > 0, "up").mask(d.b.isna())),
        ("lower(ifelse(c > 5, 'P', h))", lambda d: d.h.mask(d.c > 5, "p")),
        ("ifelse(k > 2, 'many', k)", lambda d: d.k.astype(str).mask(d.k > 2, "many")),
        ("I(coalesce(g, 'north') == 'north')", lambda d: d.g.fillna("north") == "north"),
        ("I(cut(c, [0, 3, 6, 9]) >= '(3,6]')", lambda d: d.c > 3),
    ],
)
def test_choices_agree_with_pandas(backend, blocks_of, tmp_path, term, column):
    data = _gappy()
    made = data.assign(z=column(data) if column else data.g.fillna(data.h))
    plain = fastreg.ols("y ~ z" if column else "y ~ z:c", made)
    data.to_csv(tmp_path / "d.csv", index=False)
    blocks_of(40)
    for source in (data, tmp_path / "d.csv") if backend == "cpu" else (data,):
        fastreg.ols(f"y ~ {term}", source).save(tmp_path / "fit.json")
        fit = fastreg.load(tmp_path / "fit.json")
        assert (fit.n, fit.n_dropped) == (plain.n, plain.n_dropped)
        assert_allclose(fit.coef, plain.coef)
        assert_allclose(fit.predict(source), plain.predict(made))


def test_codes_keep_their_zeros_when_gaps_are_filled(tmp_path):
    (tmp_path / "d.csv").write_text("y,zip\n1,007\n2,\n3,7\n")
    fit = fastreg.ols("y ~ 0 + coalesce(zip, 'none')", tmp_path / "d.csv")
    assert [term.rpartition("[")[2] for term in fit.names] == ["007]", "7]", "none]"]
    assert_allclose(fit.predict({"zip": [None]}), [2])


def test_a_filled_gap_is_no_excuse_and_takes_no_blame(backend):
    data = {"x": [np.nan, 2, 3, 4], "z": [np.nan, 1, 2, 4], "y": [1, 2, 3, 4]}
    with pytest.raises(fastreg.DataError, match="Column 'z' has no value"):
        fastreg.ols("y ~ coalesce(x, 0) + z", data, missing="raise")
    with pytest.raises(fastreg.DataError, match="is nan at row 1"):
        fastreg.ols("y ~ log(coalesce(x, -1))", data)
    assert fastreg.ols("y ~ log(coalesce(x, z))", data).n_dropped == 1


def test_a_filled_condition_selects_rows():
    data = _gappy()
    assert fastreg.ols("y ~ c", data, where="coalesce(flag, True)").n == 60


TIMES = pd.date_range("2023-12-28", periods=150, freq="3533min", tz="UTC")


@pytest.mark.parametrize("part", ["year", "quarter", "month", "day", "weekday", "hour"])
def test_parts_of_a_time_are_on_the_clock_of_its_zone(backend, tmp_path, part):
    local = TIMES.tz_convert("America/Los_Angeles")
    wanted = np.array(getattr(local, part.replace("weekday", "day_of_week")), float)
    data = pd.DataFrame({"t": local, "u": TIMES, "y": wanted})
    data.loc[3, ["t", "u"]], wanted[3] = None, np.nan
    for term in ("{}(t)", "C({}(t))", "{}(u, tz='America/Los_Angeles')", "{}(t + 0)"):
        fastreg.ols("y ~ 0 + " + term.format(part), data).save(tmp_path / "fit.json")
        fit = fastreg.load(tmp_path / "fit.json")
        assert_allclose(fit.predict(data.assign(t=data.u)), wanted, atol=1e-9)
    assert fastreg.ols("y ~ 1", data, where=f"{part}(t) == {wanted[0]}").n == sum(
        wanted == wanted[0]
    )


def test_parts_of_dates_and_of_typed_times(tmp_path):
    days = pd.date_range("1969-12-20", periods=30)
    data = pa.table({"d": pa.array(days.date), "y": days.day_of_week + 10 * days.month})
    fit = fastreg.ols("y ~ weekday(d) + C(month(d))", data)
    assert fit.names[2] == "month(d)[12]"
    assert_allclose(fit.predict({"d": "2024-12-01"}), [126])
    with pytest.raises(fastreg.FormulaError, match="dates, which have no hour"):
        fastreg.ols("y ~ hour(d)", data)
    with pytest.raises(fastreg.FormulaError, match="y is neither"):
        fastreg.ols("y ~ year(y)", data)
    (tmp_path / "d.csv").write_text("t,y\n2024-03-01T00:30+01:00,0\n2024-07-01T02:30+02:00,2\n")
    with pytest.raises(fastreg.FormulaError, match="offsets but no zone"):
        fastreg.ols("y ~ hour(t)", tmp_path / "d.csv")
    assert_allclose(fastreg.ols("y ~ 0 + hour(t, tz='Europe/Paris')", tmp_path / "d.csv").coef, [1])


@pytest.mark.parametrize(
    "curve", ["a + b*clip(x - k, lower=0)", "ifelse(x < k, a, a + b*(center(x) + 5 - k))"]
)
def test_a_curve_may_bend_at_a_parameter(backend, curve):
    x = np.linspace(0, 10, 41)
    data = {"x": x, "y": 2 + 3 * np.maximum(x - 4.1, 0)}
    fit = fastreg.nls(f"y ~ {curve}", data, start={"a": 1, "b": 1, "k": 5.1})
    assert_allclose(fit.coef, [2, 3, 4.1])
    assert_allclose(fit.predict({"x": [0, 20, np.nan]}), [2, 49.7, np.nan])


@pytest.mark.parametrize(
    "terms",
    ["ns(log(c), df=4)", "bs(c, df=5)", "bs(c, 3, degree=1)", "scale(c^2) + center(c)",
     "clip(c^2, 9, 6*c)", "ifelse(c > 4, c^2, sqrt(c))", "coalesce(sqrt(c - 4), c^2)"],
)  # fmt: skip
def test_derivatives_agree_with_differences(terms):
    design = fastreg.ols(f"y ~ {terms}", frame())._first.model.contrasts.design
    c = np.linspace(0.31, 12, 23)
    at, above, below = (
        Evaluator({"c": Numbers(c + step)}, len(c), backends.host()) for step in (0, 1e-6, -1e-6)
    )
    for (node,) in design.formula.terms:
        slope = (above.array(node) - below.array(node)) / 2e-6
        assert_allclose(at.array(derivative(node, name("c"))), slope, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("formula", "hint"),
    [
        ("y ~ np.log(c)", "Write log(c)."),
        ("y ~ as.factor(k)", "Write C(k)."),
        ("y ~ a + offset(log(c))", 'offset="log(c)"'),
        ("y ~ lag(a, k=1)", "no lags"),
        ("y ~ a.shift(1)", "no lags"),
        ("y ~ L.a", "no lags"),
        ("y ~ i.k", "Write C(k)."),
        ("y ~ dlog(a)", "The functions are abs,"),
        ("y ~ relevel(g, ref='south')", "Write C(g, ref='south')."),
        ("y ~ C(g, Treatment(reference='south'))", "Write C(g, ref='south')."),
        ("y ~ Q('a b')", "`a b`"),
        ("y ~ s(a, k=m)", "ns(a, df=4)"),
        ("y ~ h %in% g", "write g:h."),
        ("y ~ g/h", "For h within g, write g + g:h."),
        ("cbind(k, firm) ~ a", '"I(k/(k + firm)) ~ ..." with weights="k + firm"'),
        ("y ~ a + (1|g)", "no random effects"),
        ("y ~ I((a > 1) | (b > 1))", "write 'or'"),
        ("y ~ I(a != NA)", "is_null"),
        ("y ~ pmax(a, 0)", "clip(a, lower=0)"),
    ],
)
def test_a_habit_gets_a_hint_and_no_guess(formula, hint):
    with pytest.raises(fastreg.FormulaError) as caught:
        fastreg.ols(formula, frame(9))
    assert hint in str(caught.value)
    assert ("Did you mean" in str(caught.value)) == ("np.log" in formula)
