import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose
from reference import D, assert_same_terms, frame

import fastreg


@pytest.mark.parametrize(
    "terms",
    [
        "g", "0 + g", "g + h - 1", "g*h", "g:h", "0 + g:h", "g + g:h", "h + g:h", "g:h + g", "a:g",
        "a*g", "0 + a:g", "a:g:h", "a*g*h", "g:h:s", "g*h*s", "a:b + c", "(a + b):g",
        "a*b - a:b + s",
        "(a + b)*(g + h)", "0 + a + g:h + s", "log(c) + exp(b):h", "a + a:g + a:h",
    ],
)  # fmt: skip
def test_columns_agree_with_formulaic(backend, blocks_of, terms):
    data = frame(200).assign(s=np.tile(["u", "v"], 100))
    matrix = model_matrix(terms, data)
    coef = np.linalg.lstsq(matrix, data.y, rcond=None)[0]
    blocks_of(70)
    fit = fastreg.ols(f"y ~ {terms}", data)
    assert_same_terms(fit, fit.coef, pd.Series(coef, matrix.columns), 1e-8)
    assert_allclose(fit.predict(data), matrix @ coef, rtol=1e-10)


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y ~ a:b + c + a", ["Intercept", "a:b", "c", "a"]),
        ("y ~ a**2 + a^2 + poly(c, 3)", ["Intercept", "a^2", "c", "c^2", "c^3"]),
        ("y ~ -1 + b:a + a:b + I( a+b )", ["b:a", "I(a + b)"]),
        ("y ~ C(g, ref='south') + C(k)", ["Intercept", "g[east]", "g[north]", "k[2]", "k[3]"]),
        ("y ~ C(k, ref=3) + I(b > 0)", ["Intercept", "k[1]", "k[2]", "I(b > 0)[True]"]),
        ("log(c) ~ . - g - firm - year - k - w - y", ["Intercept", "a", "b", "h[q]"]),
    ],
)
def test_names(formula, names):
    assert fastreg.ols(formula, frame()).names == names


def test_dot_leaves_out_columns_with_another_use():
    data = frame()[["y", "a", "w", "k", "h", "firm", "year"]]
    fits = fastreg.ols(
        "y ~ .", data, weights="w", freq="k", by="h", cluster="firm", where="year > 0"
    )
    assert fits.names == ["Intercept", "a", "year"]


def test_awkward_names(backend):
    data = {"Sepal.Length": D["x"], "class": [1, 0, 0, 0], "price ($)": D["y"]}
    assert fastreg.ols("`price ($)` ~ Sepal.Length + class", data).names[1:] == [
        "Sepal.Length",
        "class",
    ]


@pytest.mark.parametrize("flip", [1, -1])
def test_a_level_first_seen_late(backend, flip):
    pieces = [{"g": ["b", "c"], "y": [2, 3]}, {"g": ["a", "b"], "y": [1, 2]}][::flip]
    fit = fastreg.ols("y ~ g", iter(pieces))
    assert fit.names == ["Intercept", "g[b]", "g[c]"]
    assert_allclose(fit.predict({"g": list("abc")}), [1, 2, 3])


def test_levels_follow_a_declared_order_and_need_a_usable_row(backend):
    size = pd.Categorical(
        ["S", "L", "M", "S", "XL", "L"], ["XS", "S", "M", "L", "XL"], ordered=True
    )
    data = pd.DataFrame({"size": size, "on": [True, False] * 3, "y": [1, 5, 3, 2, np.nan, 4]})
    assert fastreg.ols("y ~ size + on", data).names == [
        "Intercept",
        "size[M]",
        "size[L]",
        "on[True]",
    ]


def test_whole_numbers_and_then_fractions_as_levels(backend):
    fit = fastreg.ols("y ~ C(x)", [{"x": [1, 2], "y": [1, 2]}, {"x": [2.0, 2.5], "y": [2, 7]}])
    assert fit.names == ["Intercept", "x[2]", "x[2.5]"]
    assert_allclose(fit.predict({"x": [2, 1]}), [2, 1])


def test_unseen_levels(backend):
    fit = fastreg.ols("y ~ a + g", frame())
    new = pd.DataFrame({"a": [1.0, 2, 3], "g": ["east", "west", None], "y": 0.0})
    with pytest.raises(fastreg.DataError, match="'g' has levels .*'west', first at row 2"):
        fit.predict(new)
    assert np.isnan(fit.predict(new, unseen="nan")).tolist() == [False, True, True]
    assert (fit.score(new).n, fit.score(new).n_skipped) == (1, 2)


@pytest.mark.parametrize(
    "kind", [pa.date32(), pa.date64(), pa.timestamp("s"), pa.timestamp("ns", "Asia/Tokyo")]
)
def test_dates_count_in_days(backend, kind):
    days = pa.array([datetime.date(2024, 1, 1 + i) for i in range(4)])
    when = days.cast(pa.timestamp("s")).cast(kind)
    fit = fastreg.ols("y ~ when", {"when": when, "y": D["y"]})
    assert_allclose(fit.coef, [0.9 - 1.4 * 19723, 1.4])
    assert_allclose(fit.predict({"when": days}), 0.9 + 1.4 * D["x"])
    assert fastreg.ols("y ~ 1", {"when": when, "y": D["y"]}, where="when >= '2024-01-03'").coef == [
        4
    ]
    since = "y ~ I(when - '2024-01-01T00:00Z')"
    assert_allclose(fastreg.ols(since, {"when": when, "y": D["y"]}).coef, [0.9, 1.4])


ROWS = pa.table(
    {
        "y": [1, 2, 4, 8, 16],
        "x": [-1.5, 0, 2, None, 7],
        "g": ["a", "b", None, "a", "c"],
        "d": pa.array(["a", "b", None, "b", "c"]).dictionary_encode(),
        "on": [True, False, True, None, False],
        "id": 9_000_000_000_000_000_000 + np.arange(5),
        "f": np.float32([0.1, 0.2, 0.3, 0.1, 0.5]),
    }
)


@pytest.mark.parametrize(
    ("where", "total"),
    [
        ("x > 0", 20), ("not x > 0", 3), ("x > 0 or g == 'a'", 29), ("x <= 0 and g != 'a'", 2),
        ("is_null(x) or is_null(g)", 12), ("not is_null(d)", 27), ("g in ('a', 'c')", 25),
        ("d not in ['b']", 17), ("x in (-1.5, 7)", 17), ("on", 5), ("not on", 18),
        ("on == False", 18),
        ("-2 < x < 2", 3), ("2*x + 1 >= 5", 20), ("y % 2 == 1", 1), ("g == d", 19), ("d < 'b'", 1),
        ("id == 9000000000000000001", 2), ("f <= 0.1", 9), ("abs(x)^0 == 1", 23),
        ("log(y, 2) > 2.5", 24),
    ],
)  # fmt: skip
def test_conditions(backend, where, total):
    fit = fastreg.ols("y ~ 1", ROWS, where=where)
    assert round(fit.coef[0] * fit.n) == total


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ log(x)", r"log\(x\) is -inf at row 1 .*x = 0"),
        ("y ~ sqrt(x - 2)", r"sqrt\(x - 2\) is nan at row 1"),
        ("log(2 - y) ~ x", r"log\(2 - y\) is nan at row 2"),
        ("y ~ I(1/x):g", r"I\(1/x\) is inf at row 1"),
    ],
)
def test_a_transform_that_fails_names_the_term_and_row(backend, formula, message):
    data = {**D, "g": list("abab")}
    with pytest.raises(fastreg.DataError, match=message):
        fastreg.ols(formula, data)


def test_transforms_are_checked_only_on_the_rows_used(backend):
    data = {"x": [-1, 0, 1, 2, 3, np.nan, 5], "y": [np.nan, 1, 2, 3, 4, 5, 7]}
    fit = fastreg.ols("y ~ log(x)", data, where="is_null(x) or x != 0")
    assert (fit.n, fit.n_dropped) == (4, 2)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a +", "Expected a name or a number, not the end.\n  y ~ a \\+\n         \\^"),
        ("y ~ a b", "backticks"),
        ("y + a", "one '~'"),
        ("y ~ a | g + 1", "absorbed effect is a column"),
        ("y ~ (a + b)^2", r"a\*b for the interactions, or I\(\(a \+ b\)\^2\)"),
        ("y ~ a/b", "write I"),
        ("y ~ lg(a)", "Did you mean 'log'"),
        ("y ~ np.log(a)", "Did you mean 'log'"),
        ("y ~ yaer", "Did you mean 'year'"),
        ("y ~ log(g)", "'g' holds labels"),
        ("y ~ C(g, ref='west')", "no level 'west'"),
        ("y ~ 0", "no terms"),
        ("y ~ poly(a)", "poly"),
        ("y ~ " + "(" * 500 + "a" + ")" * 500, "nests more than"),
        ("y ~ I(__import__('os').getcwd())", "Expected"),
        ("y ~ eval('1')", "not a term"),
        ("y ~ I(a.__class__)", "no column"),
        ("y ~ I([a for a in b])", "Expected"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(fastreg.FastregError, match=message):
        fastreg.ols(formula, frame(20))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("a", "not a condition"),
        ("g = 'x'", "write '=='"),
        ("a > 1 & b > 1", "'and'"),
        ("a == 'x'", "holds numbers"),
    ],
)
def test_bad_conditions(where, message):
    with pytest.raises(fastreg.FormulaError, match=message):
        fastreg.ols("y ~ a", frame(20), where=where)


def test_an_identifier_is_refused_by_name(backend):
    rows = 20_000
    data = {"y": np.zeros(rows), "customer": pa.array(np.arange(rows)).cast(pa.string())}
    with pytest.raises(fastreg.LimitError, match="16,000 terms, because 'customer'"):
        fastreg.ols("y ~ .", data)


@pytest.mark.large
def test_many_nested_levels(backend):
    """Each region is a sum of towns, so all of the later dummies are redundant."""
    random = np.random.default_rng(0)
    town = random.integers(0, 1200, 30_000)
    x, y = random.normal(size=(2, len(town))) + town
    data = pd.DataFrame({"town": town, "region": town // 100, "x": x, "y": y})
    within = data[["x", "y"]] - data.groupby("town")[["x", "y"]].transform("mean")
    fit = fastreg.ols("y ~ x + C(town) + C(region)", data)
    assert fit.aliased == [f"region[{i}]" for i in range(1, 12)]
    assert fit.coef[1] == pytest.approx((within.x @ within.y) / (within.x @ within.x), rel=1e-10)


CASED = {
    "g": ["north", "North", "SÜD", "süd", None, "NORTH", "Süd"],
    "x": [0, 1, 0, 1, 5, 2, 2],
    "y": [1, 2, 5, 8, 0, 3, 11],
}


@pytest.mark.parametrize("terms", ["lower(g)", "C(lower(g), ref='süd')", "x*lower(g)"])
@pytest.mark.parametrize("is_coded", [False, True])
def test_lower_joins_labels_that_differ_in_case(backend, tmp_path, terms, is_coded):
    data = {**CASED, "g": pa.array(CASED["g"]).dictionary_encode()} if is_coded else CASED
    clean = {**CASED, "g": [label and label.lower() for label in CASED["g"]]}
    fit = fastreg.ols(f"y ~ {terms}", data)
    expected = fastreg.ols(f"y ~ {terms.replace('lower(g)', 'g')}", clean)
    assert [name.replace("lower(g)", "g") for name in fit.names] == expected.names
    assert_allclose(fit.coef, expected.coef)
    fit.save(tmp_path / "fit.json")
    assert_allclose(fastreg.load(tmp_path / "fit.json").predict(data), expected.predict(clean))
    assert np.isnan(fit.predict({"g": None, "x": 1})).all()


def test_lower_in_conditions_and_as_a_target(backend):
    for where, n in [("lower(g) == 'north'", 3), ("lower(g) in ['süd']", 3), ("lower(g) == g", 2)]:
        assert fastreg.ols("y ~ 1", CASED, where=where).n == n
    assert_allclose(fastreg.glm("lower(g) ~ 1", CASED).coef, [0], atol=1e-9)
    with pytest.raises(fastreg.FormulaError, match="lower.. takes text"):
        fastreg.ols("y ~ lower(x)", CASED)
    with pytest.raises(fastreg.DataError, match=r"log\(x\) is -inf"):
        fastreg.ols("y ~ lower(g) + log(x)", CASED)
