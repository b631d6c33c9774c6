"""Moments as a job's state: parts go in once, come out again, fade, and roll up."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from reference import exact_least_squares, frame

import fastreg

FORMULA = "y ~ a*g + b"
SAVED = Path(__file__).parents[1] / "saved"


def days_of(count, rows=60):
    days = [frame(rows, seed) for seed in range(count)]
    for day in days:
        day.loc[::13, "b"] = np.nan
    return days


def assert_same(fit, expected, rtol=1e-11):
    assert fit.names == expected.names
    for name in ("n", "n_dropped", "coef", "se", "r2", "loglik"):
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol=rtol, err_msg=name)
    if isinstance(fit, fastreg.Fits):
        assert (list(fit), list(fit.status)) == (list(expected), list(expected.status))


def reloaded(moments, folder):
    moments.save(folder / "state")
    return fastreg.load(folder / "state")


@pytest.mark.parametrize("options", [{}, {"weights": "w", "freq": "c"}, {"by": ["h", "k"]}])
def test_a_window_of_days_equals_a_refit(backend, tmp_path, options):
    days = days_of(6, 150)
    total = sum(fastreg.moments(FORMULA, day, **options) for day in days[:2])
    for new in range(2, 6):
        today, old = (fastreg.moments(FORMULA, days[at], **options) for at in (new, new - 2))
        total = reloaded(total + today - old, tmp_path)
        expected = fastreg.ols(FORMULA, pd.concat(days[new - 1 : new + 1]), **options)
        assert_same(total.fit(), expected, 1e-9)


def test_a_discount_is_a_frequency_and_a_part_leaves_at_its_weight(tmp_path):
    days = days_of(4)
    parts = [fastreg.moments(FORMULA, day, weights="w") for day in days]
    total = parts[0]
    for part in parts[1:]:
        total = reloaded(np.float64(0.9) * total + part, tmp_path)
    rows = [day.assign(f=0.9 ** (3 - age)) for age, day in enumerate(days)]
    assert_same(total.fit(), fastreg.ols(FORMULA, pd.concat(rows), weights="w", freq="f"))
    assert_allclose(total.parts()["weight"], 0.9 ** np.arange(4)[::-1])
    expected = fastreg.ols(FORMULA, pd.concat(rows[2:]), weights="w", freq="f")
    assert_same((total - parts[0] - 0.9**2 * parts[1]).fit(), expected)
    assert_same((total - (parts[0] * 0.9 + parts[1])).fit(), expected)
    with pytest.raises(fastreg.DataError, match="one at a time"):
        total - (parts[0] + parts[1])
    with pytest.raises(fastreg.DataError, match="only a share"):
        total - 0.5 * parts[3]


@pytest.mark.parametrize("factor", [0, -1, 1.5, np.nan])
def test_a_discount_is_from_0_to_1(factor):
    with pytest.raises(fastreg.OptionError, match="above 0 and at most 1"):
        factor * fastreg.moments(FORMULA, frame())


def test_groups_and_levels_fade_away():
    old = fastreg.moments("y ~ a + g", frame(), by="h")
    new = frame(seed=1).query("g != 'east' and h == 'p'")
    total = 0.5 * (1e-30 * old + fastreg.moments("y ~ a + g", new, by="h"))
    assert list(total.fit().status) == ["no reference level", "too few rows"]
    total = 0.5 * (1e-120 * old + fastreg.moments("y ~ a + g", new, by="h"))
    assert_allclose(total.fit().coef, fastreg.ols("y ~ a + g", new, by="h").coef)
    assert total.parts().num_rows == 1


def test_keys_and_levels_leave_with_their_rows(tmp_path):
    old, new = frame(), frame(seed=1).query("g != 'east' and firm > 3")
    old.loc[old.firm == 0, "a"] = np.nan
    new.loc[new.firm == 5, "a"] = np.nan
    first, second = (fastreg.moments("y ~ a + g", rows, by="firm") for rows in (old, new))
    total = reloaded(first + second - first, tmp_path)
    assert_same(total.fit(), fastreg.ols("y ~ a + g", new, by="firm"), 1e-9)
    assert_same((total + first).fit(), (first + second).fit(), 1e-9)
    nothing = reloaded(total - second, tmp_path)
    assert "n 0, 0 groups" in repr(nothing)
    assert_same((nothing + first).fit(), first.fit())


@pytest.mark.parametrize("value", [0.0, 0.1, 1e9])
def test_a_column_that_is_left_constant_is_aliased(value):
    old, new = frame(), frame(seed=1)
    old["b"] += value
    new["b"] += value
    new.loc[new.h == "p", "b"] = value
    new.loc[new.g == "north", "a"] = 0.0
    for formula, by in (("y ~ c + b", "h"), ("y ~ c + g + a:g", None)):
        first, second = (fastreg.moments(formula, rows, by=by, weights="w") for rows in (old, new))
        expected = fastreg.ols(formula, new, by=by, weights="w")
        assert np.isnan(expected.coef).any()
        assert_same((first + second - first).fit(), expected, 1e-9)


def test_many_groups_are_left_with_a_row_or_two():
    random = np.random.default_rng(0)
    days = [
        pd.DataFrame({"x": random.normal(size=n), "y": random.normal(size=n)}).assign(
            promo=1.0 * (random.random(n) < 0.2), g=random.integers(0, 3000, n)
        )
        for n in (30_000, 6000)
    ]
    first, second = (fastreg.moments("y ~ x + promo", day, by="g") for day in days)
    found, expected = (first + second - first).fit(), second.fit()
    assert sorted(found) == sorted(expected)
    assert list(found.status) == list(expected.status)
    assert_allclose(found.coef, expected.coef, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("column", ["a", "y", "w"])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_wild_day_leaves_twelve_digits_or_is_refused(column, is_first):
    good, refused = frame(40), []
    expected = exact_least_squares([good.a, good.b], good.y, good.w)[0]
    for power in range(0, 60, 2):
        wild = frame(40, 1)
        wild.loc[0, column] = 1.2345 * 10.0**power
        kept, gone = (fastreg.moments("y ~ a + b", rows, weights="w") for rows in (good, wild))
        try:
            left = (gone + kept if is_first else kept + gone) - gone
        except fastreg.DataError as error:
            assert "too few digits" in str(error)
            refused.append(power)
        else:
            assert_allclose(left.fit().coef, expected, rtol=1e-11)
    assert refused == list(range(refused[0], 60, 2))
    assert refused[0] >= 8


def test_one_wild_group_is_enough_to_refuse():
    good, wild = frame(), frame(seed=1)
    wild.loc[0, "a"] = 1e30
    kept, gone = (fastreg.moments("y ~ a", rows, by="firm") for rows in (good, wild))
    with pytest.raises(fastreg.DataError, match="too few digits: the values of 'a'"):
        kept + gone - gone


@pytest.mark.parametrize("power", [2, 4, 6, 8])
def test_a_redundant_term_is_never_given_a_number(power):
    good, wild = (frame(40, seed).assign(b=lambda d: 2 * d.a) for seed in (0, 1))
    wild.loc[0, "a"] = 1.2345 * 10.0**power
    kept, gone = (fastreg.moments("y ~ a + b", rows) for rows in (good, wild))
    try:
        assert (gone + kept - gone).fit().aliased == ["b"]
    except fastreg.DataError:
        assert power > 2


def test_a_retried_job_is_caught(backend, tmp_path, blocks_of):
    days = [day.assign(a=day.a + 1e9, b=np.log(day.c)) for day in days_of(3, 200)]
    options = {"by": "firm", "weights": "w", "freq": "c"}
    total = sum(fastreg.moments(FORMULA, day, **options, backend="cpu") for day in days)
    total = reloaded(0.5 * total, tmp_path)
    blocks_of(23)
    again = days[1].sample(frac=1, random_state=0).astype({"firm": "int8", "g": "category"})
    again.to_csv(tmp_path / "day.csv")
    for data in (days[1], again, tmp_path / "day.csv"):
        part = fastreg.moments(FORMULA, data, **options, threads=3)
        with pytest.raises(fastreg.DataError, match="already hold the part with n"):
            total + part
        assert (total - part + part).parts()["weight"].to_pylist() == [0.5, 0.5, 1]


CHANGES = {
    "one value": lambda d: d.assign(b=d.b + 1e-6 * (d.index == 7)),
    "pairing": lambda d: d.assign(y=np.roll(d.y, 1)),
    "level names": lambda d: d.assign(g=d.g.replace({"north": "south", "south": "north"})),
    "key names": lambda d: d.assign(h=d.h.replace({"p": "q", "q": "p"})),
    "a shift": lambda d: d.assign(a=d.a + 1e-6),
    "a scale": lambda d: d.assign(b=d.b * 2),
    "a sign": lambda d: d.assign(b=-d.b),
    "repeats": lambda d: pd.concat([d, d]),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_another_day_is_never_taken_for_this_one(change):
    first, second = (fastreg.moments(FORMULA, rows, by="h") for rows in (frame(), change(frame())))
    assert (first + second).n == first.n + second.n
    with pytest.raises(fastreg.DataError, match="never added"):
        first - second


def test_days_far_from_zero_are_told_apart():
    days = [frame(50, seed)[["a", "y"]] + 1e13 for seed in range(20)]
    assert sum(fastreg.moments("y ~ a", day) for day in days).n == 1000


def test_labels_part_equal_days_and_stop_a_corrected_one(tmp_path):
    def day(label, y=(0, 1, 1)):
        return fastreg.moments("y ~ 1", {"y": y}, label=label)

    total = reloaded(day("mon") + day("tue") + day("wed", []), tmp_path)
    assert total.parts().to_pydict() == {
        "label": ["mon", "tue", "wed"], "n": [3, 3, 0], "weight": [1, 1, 1],
    }  # fmt: skip
    for other in (day("mon", [5]), day("wed", []), day(None)):
        with pytest.raises(fastreg.DataError, match="already hold"):
            total + other
    for other in (day("mon", [5]), day("thu")):
        with pytest.raises(fastreg.DataError, match="never added"):
            total - other
    assert (total - day("tue") + day("tue", [5])).fit().coef == pytest.approx(7 / 4)
    with pytest.raises(fastreg.OptionError, match="label must be text"):
        day(3)


@pytest.mark.parametrize("by", [None, "h"])
def test_an_empty_day_adds_nothing(backend, tmp_path, by):
    data = frame()
    data[:0].to_csv(tmp_path / "a.csv")
    data[:0].to_parquet(tmp_path / "a.parquet")
    total, lists = fastreg.moments(FORMULA, data, by=by), data[:0].to_dict("list")
    days = [data[:0], lists, tmp_path / "a.csv", tmp_path / "a.parquet", pa.table(data[:0])]
    empties = [fastreg.moments(FORMULA, day, by=by) for day in days]
    empties.append(fastreg.moments(FORMULA, data, by=by, where="a > 99"))
    with pytest.warns(fastreg.FastregWarning, match="Gaps dropped 240 of 240"):
        empties.append(fastreg.moments(FORMULA, data.assign(a=np.nan), by=by))
    for empty in empties:
        empty = reloaded(empty, tmp_path)
        assert_same((0.5 * empty + total + empty + empty - empty).fit(), total.fit())
        with pytest.raises(fastreg.DataError, match="the moments are empty"):
            empty.fit()


@pytest.mark.parametrize("by", ["firm", ["h", "firm"], ["year"], []])
def test_groups_roll_up(backend, by):
    data = days_of(1, 900)[0]
    total = fastreg.moments(FORMULA, data, by=["firm", "year", "h"], weights="w")
    assert_same(total.fit(by=by), fastreg.ols(FORMULA, data, by=by, weights="w"), 1e-9)
    options = {"by": by, "cv": "h"} if "h" not in by else {"by": by, "alpha": 0.1}
    expected = fastreg.ridge(FORMULA, data, weights="w", **options)
    assert_allclose(fastreg.ridge(FORMULA, total, **options).coef, expected.coef, rtol=1e-7)
    assert len(total.fit()) == len(data.groupby(["firm", "year", "h"]))
    with pytest.raises(fastreg.OptionError, match="gathered by 'firm', .* not by 'g'"):
        total.fit(by="g")


def test_a_saved_total_still_knows_its_parts():
    """Three runs of 20 rows were added, with discounts between, and the first was taken out."""
    rows, total = pd.read_csv(SAVED / "rows.csv"), fastreg.load(SAVED / "total.v2.moments")
    assert total.parts()["label"].to_pylist() == [None, "third"]
    second = fastreg.moments("y ~ a + g", rows[20:40], by="h", weights="w")
    with pytest.raises(fastreg.DataError, match="already hold"):
        total + second
    expected = fastreg.ols("y ~ a + g", rows[40:60], by="h", weights="w")
    assert_same((total - second).fit(), expected, 1e-9)
