"""A CSV column gives the same rows and the same labels, whatever else it is used for."""

from datetime import date

import numpy as np
import pyarrow.parquet as pq
import pytest
from saving import (
    ROWS,
    assert_fits,
    assert_says,
    every_route,
    file_routes,
    refusal,
    sample,
    saved,
    text_of,
)

import fastreg

__all__ = ["saved"]
CLEAN = sample()
Y, X = np.array(CLEAN["y"]), np.array(CLEAN["x"])
LATE = ROWS - 7
MONTH = 1 + np.arange(ROWS) % 12
PADDED = [f"{month:02}" for month in MONTH]
MONTHS = text_of({**CLEAN, "month": PADDED})
GRADES = [["9", "10", "11", "other"][i % 4] for i in range(ROWS)]

pytestmark = pytest.mark.sweep


def with_column(cells, name="g"):
    return text_of({"y": CLEAN["y"], "x": CLEAN["x"], name: cells})


def keys_of(fits):
    return fits.keys.column(0).to_pylist()


@every_route
@pytest.mark.parametrize(
    ("where", "months"),
    [
        ("month <= 6", range(1, 7)),
        ("month in [2, 10]", [2, 10]),
        ("month % 4 == 0", [4, 8, 12]),
        ("month in ['02', '10']", [2, 10]),
        ("month != '01' and month < 4", [2, 3]),
    ],
)
def test_a_condition_ignores_the_other_roles(saved, where, months):
    chosen, labels = np.isin(MONTH, months), [f"{month:02}" for month in months]
    plain = fastreg.ols("y ~ x", saved(MONTHS), where=where)
    assert_fits(plain, {"y": Y[chosen], "x": X[chosen]})
    groups = fastreg.ols("y ~ x", saved(MONTHS), where=where, by="month")
    assert (keys_of(groups), groups.n.tolist()) == (labels, [ROWS // 12] * len(labels))
    levels = fastreg.ols("y ~ x + C(month)", saved(MONTHS), where=where)
    assert_fits(levels, {"y": Y[chosen], "x": X[chosen], "month": np.array(PADDED)[chosen]})
    clustered = fastreg.ols("y ~ x", saved(MONTHS), where=where, cluster="month")
    arrays = {"y": Y[chosen], "x": X[chosen], "month": MONTH[chosen]}
    np.testing.assert_allclose(clustered.se, fastreg.ols("y ~ x", arrays, cluster="month").se)
    folded = fastreg.ridge("y ~ x", saved(MONTHS), where=where, cv="month")
    np.testing.assert_allclose(folded.coef, fastreg.ridge("y ~ x", arrays, cv="month").coef)


def test_codes_are_numbers_in_terms_and_labels_in_keys(saved, backend):
    arrays = {"y": Y, "x": X, "month": MONTH, "up": Y > 1}
    text = text_of({**CLEAN, "month": PADDED, "up": Y > 1})
    for fit in (
        lambda data: fastreg.ols("y ~ month + I(month > 6)", data, cluster="month"),
        lambda data: fastreg.ols("y ~ C(month) + month:x", data, test="month > 9 and x > 0"),
        lambda data: fastreg.ols("y ~ x", data, weights="month", cluster="month"),
        lambda data: fastreg.glm("up ~ month", data, family="binomial", cluster="month"),
        lambda data: fastreg.nls("y ~ a*x + b*month", data, start=["a", "b"], cluster="month"),
    ):
        found, expected = fit(saved(text)), fit(arrays)
        assert found.n == expected.n
        np.testing.assert_allclose([found.coef, found.se], [expected.coef, expected.se], rtol=1e-6)
    groups = fastreg.ols("y ~ 0 + month:x", saved(text), by="month")
    assert keys_of(groups) == PADDED[:12]
    np.testing.assert_allclose(groups.coef, fastreg.ols("y ~ 0 + month:x", arrays, by="month").coef)


@file_routes
def test_a_late_zero_changes_the_labels_and_not_the_rows(saved):
    cells = [*MONTH[:LATE], *PADDED[LATE:]]
    groups = fastreg.ols("y ~ 1", saved(with_column(cells)), by="g", where="g == 7")
    assert dict(zip(keys_of(groups), groups.n.tolist(), strict=True)) == {"07": 1, "7": 249}


@every_route
def test_a_condition_does_not_change_the_type_of_keys(saved):
    groups = fastreg.ols("y ~ x", saved(with_column(MONTH)), by="g", where="g < 3")
    assert repr(keys_of(groups)) == "[1, 2]"


@every_route
@pytest.mark.parametrize("mark", ["NA", "null", "."])
def test_codes_have_the_gaps_of_numbers(saved, mark):
    text = with_column([*PADDED[:LATE], *[mark] * 7])
    assert fastreg.ols("y ~ C(g)", saved(text)).n_dropped == 7
    assert fastreg.ols("y ~ x", saved(text), where="not is_null(g)", by="g").n.sum() == LATE


@every_route
@pytest.mark.parametrize("first", [0, 2000, ROWS])
def test_a_condition_on_a_word_among_numbers(saved, first):
    grades = np.array([*(GRADES[i % 3] for i in range(first)), *GRADES[first:]])
    text, chosen, where = with_column(grades), grades != "other", "g != 'other'"
    rows = {"y": Y[chosen], "x": X[chosen]}
    assert_fits(fastreg.ols("y ~ x", saved(text), where=where), rows)
    levels, numbers = {**rows, "g": grades[chosen]}, {**rows, "g": grades[chosen].astype(int)}
    assert_fits(fastreg.ols("y ~ x + C(g)", saved(text), where=where), levels)
    assert_fits(fastreg.ols("y ~ x + g", saved(text), where=where), numbers)
    assert_fits(fastreg.ols("y ~ .", saved(text), where=where), numbers)
    both = fastreg.ols("y ~ x", saved(text), where="g != 'other' and g >= 10")
    assert both.n == np.isin(grades, ["10", "11"]).sum()


@every_route
def test_a_word_that_no_condition_names_is_refused_in_any_role(saved):
    for roles in ({}, {"by": "g"}):
        message = refusal("y ~ x", saved(with_column(GRADES)), where="g > 9", **roles)
        assert_says(message, "'other'", "line 5 ", "na=")


@every_route
def test_dates_compare_as_dates_in_any_role(saved):
    text = with_column([f"{12 + month}/03/2024" for month in MONTH])
    groups = fastreg.ols("y ~ x", saved(text), by="g", where="g == '2024-03-14'")
    assert keys_of(groups) == [date(2024, 3, 14)]
    assert_says(refusal("y ~ x", saved(text), where="g != '14/03/2024'"), "a date like")


@every_route
@pytest.mark.parametrize("row", [3, LATE])
def test_a_quoted_none_among_numbers_is_a_level(saved, row):
    labels = [*map(str, MONTH[:row]), "None", None, *map(str, MONTH[row + 2 :])]
    text = with_column(["NA" if label is None else f'"{label}"' for label in labels])
    data = saved(text)
    if saved.is_pipe and row == LATE:
        assert_says(refusal("y ~ C(g)", data), "'None'", f"line {row + 2} ", "{'g': 'text'}")
        data = saved(text, types={"g": "text"})
    assert_fits(fastreg.ols("y ~ C(g)", data), {"y": Y, "g": labels})
    assert fastreg.ols("y ~ g", saved(text)).n_dropped == 2
    assert fastreg.ols("y ~ C(g)", saved(text, na=["None"])).n_dropped == 2


LONG = [2**53, 10**17, 2**63 - 10, -(2**63) - 10, 10**25, 10**40]


@every_route
@pytest.mark.parametrize("base", LONG)
@pytest.mark.parametrize("first", [0, 1500])
def test_long_ids_in_a_condition(saved, base, first):
    ids = [i % 30 + (base if i >= first else 0) for i in range(ROWS)]
    text = with_column([*ids[:-1], ""], "id")
    for where, test in [
        (f"id == {base + 7}", lambda value: value == base + 7),
        (f"id > {base + 20}", lambda value: value > base + 20),
        (f"id in [{base + 1}, {base + 2}]", lambda value: value - base in (1, 2)),
        ("id % 4 == 1", lambda value: value % 4 == 1),
    ]:
        assert fastreg.ols("y ~ x", saved(text), where=where).n == sum(map(test, ids[:-1]))


@every_route
@pytest.mark.parametrize("base", LONG)
def test_long_ids_as_keys_levels_and_clusters(saved, base):
    short = np.arange(ROWS) % 30
    text, where = with_column([base + int(i) for i in short], "id"), f"id != {base + 1}"
    groups = fastreg.ols("y ~ x", saved(text), by="id", where=where)
    assert sorted(map(int, keys_of(groups))) == [base + i for i in range(30) if i != 1]
    assert len(fastreg.ols("y ~ C(id)", saved(text), where=where).names) == 29
    expected = fastreg.ols("y ~ x", {"y": Y, "x": X, "id": short}, cluster="id")
    np.testing.assert_allclose(fastreg.ols("y ~ x", saved(text), cluster="id").se, expected.se)


@every_route
def test_long_ids_that_were_written_as_floats(saved):
    text = with_column([f"{10**16 + i % 30}.0" for i in range(ROWS)])
    assert len(fastreg.ols("y ~ x", saved(text), by="g")) == 30


def codes(pair, row):
    return [pair[1] if i == row else [pair[0], "401", "428.2"][i % 3] for i in range(ROWS)]


@file_routes
@pytest.mark.parametrize("row", [4, LATE])
@pytest.mark.parametrize("pair", [("250.1", "250.10"), ("250", "250.0")])
def test_quoted_codes_stay_apart(saved, tmp_path, pair, row):
    labels = codes(pair, row)
    text = with_column([f'"{label}"' for label in labels])
    assert_fits(fastreg.ols("y ~ C(g)", saved(text)), {"y": Y, "g": labels})
    assert keys_of(fastreg.ols("y ~ 1", saved(text), by="g")) == sorted(set(labels))
    fastreg.ols("y ~ x", CLEAN).predict_to(saved(text), tmp_path / "out.parquet", keep="g")
    assert pq.read_table(tmp_path / "out.parquet")["g"].to_pylist() == labels


@every_route
@pytest.mark.parametrize("row", [4, LATE])
@pytest.mark.parametrize("pair", [("250.1", "250.10"), ("250", "250.0")])
def test_bare_codes_that_would_merge_are_refused(saved, tmp_path, pair, row):
    labels = codes(pair, row)
    text = with_column(labels)
    named = pair[1:] if saved.is_pipe and row == LATE else pair
    for formula, roles in [("y ~ C(g)", {}), ("y ~ x", {"by": "g"}), ("y ~ x", {"cluster": "g"})]:
        message = refusal(formula, saved(text), **roles)
        assert_says(message, *map(repr, named), "types={'g': 'text'}", "types={'g': 'number'}")
    with pytest.raises(fastreg.DataError, match=pair[1]):
        fastreg.ols("y ~ x", CLEAN).predict_to(saved(text), tmp_path / "out.csv", keep="g")
    assert_fits(fastreg.ols("y ~ C(g)", saved(text, types={"g": "text"})), {"y": Y, "g": labels})
    assert len(fastreg.ols("y ~ C(g)", saved(text, types={"g": "number"})).names) == 3
    assert fastreg.ols("y ~ g", saved(text)).n == fastreg.ols("y ~ . - g", saved(text)).n == ROWS


@every_route
def test_quotes_make_text_unless_every_field_has_them(saved):
    text = with_column(['"250.10"', '"41.20"'] * (ROWS // 2))
    assert keys_of(fastreg.ols("y ~ 1", saved(text), by="g")) == ["250.10", "41.20"]
    text = '"y","g"\n"1","250.10"\n"2","41.20"\n'
    assert keys_of(fastreg.ols("y ~ 1", saved(text), by="g")) == [41.2, 250.1]


@pytest.mark.parametrize(
    ("cells", "value"), [(["True", "False"], "true"), (["2024-03-01", "2024-04-01"], "2024-03")]
)
def test_a_value_in_quotes_is_not_compared_with_the_spelling(saved, cells, value):
    with pytest.raises(fastreg.FormulaError):
        fastreg.ols("y ~ x", saved(with_column(cells * (ROWS // 2))), where=f"g != '{value}'")


@file_routes
def test_numbers_in_several_styles_are_labels_if_none_merge(saved):
    cells = [["2.5", "10", "3.10"][i % (2 if i < LATE else 3)] for i in range(ROWS)]
    assert keys_of(fastreg.ols("y ~ 1", saved(with_column(cells)), by="g")) == [2.5, 3.1, 10]


@pytest.mark.parametrize("forms", [("{}", "{}.0"), ("{}.0", "{}"), ('"{}"', '"{}.0"')])
def test_files_may_spell_a_label_differently(tmp_path, forms):
    for number, form in enumerate(forms):
        (tmp_path / f"{number}.csv").write_text(with_column(list(map(form.format, MONTH))))
    groups = fastreg.ols("y ~ x", tmp_path, by="g")
    assert (keys_of(groups), set(groups.n)) == (list(range(1, 13)), {ROWS // 6})


@every_route
@pytest.mark.parametrize("odd", ["North", "north.", "\uff4e\uff4f\uff52\uff54\uff48"])
@pytest.mark.parametrize(
    ("formula", "roles"),
    [
        ("y ~ g", {}),
        ("y ~ x", {"by": "g"}),
        ("y ~ x", {"cluster": "g"}),
        ("y ~ x", {"where": "g == 'north'"}),
    ],
)
def test_labels_that_nearly_match_are_named(saved, odd, formula, roles):
    text = with_column([*CLEAN["g"][:LATE], *[odd] * 7])
    with pytest.warns(fastreg.FastregWarning) as caught:
        fastreg.ols(formula, saved(text), **roles)
    (message,) = (str(warning.message) for warning in caught)
    assert_says(message, "'g'", "'north'", repr(odd), "types={'g': 'text'}")
    assert ("lower(g)" in message) == (odd == "North")
    assert caught[0].filename == __file__
    assert np.all(fastreg.ols(formula, saved(text, types={"g": "text"}), **roles).n)


@every_route
def test_lower_joins_cases(saved):
    cells = [label.title() if i % 5 else label for i, label in enumerate(CLEAN["g"])]
    fit, clean = fastreg.ols("y ~ x + lower(g)", saved(with_column(cells))), CLEAN
    np.testing.assert_allclose(fit.coef, fastreg.ols("y ~ x + g", clean).coef)
    np.testing.assert_allclose(fit.predict(saved(with_column(cells))), fit.predict(clean))
    with pytest.warns(fastreg.FastregWarning, match="'north', 'north.'"):
        fastreg.ols("y ~ lower(g)", saved(with_column([*cells[1:], "North."])))


def test_signs_and_inner_stops_make_other_labels(saved):
    cells = [["A", "A+", "A-", "a.1", "a1"][i % 5] for i in range(ROWS)]
    assert len(fastreg.ols("y ~ g", saved(with_column(cells))).names) == 5


@pytest.mark.parametrize("option", ["weights", "freq", "by", "cluster", "where", "test"])
def test_an_empty_option_is_refused_by_name(option):
    with pytest.raises(fastreg.OptionError, match=option):
        fastreg.ols("y ~ x", CLEAN, **{option: ""})


IDS = [str(10**17 + i) for i in range(8)]


@pytest.mark.parametrize(
    ("cells", "more"),
    [
        ([*IDS, "other"], "g != 'other' and "),
        ([f"{i}.00" for i in IDS], ""),
        ([*IDS, "1.5"], ""),
        (["1.0", "2.0", *IDS], ""),
    ],
)
def test_long_ids_stay_exact_beside_other_values(backend, tmp_path, cells, more):
    (path := tmp_path / "d.csv").write_text("g,y\n" + "".join(f"{c},1\n" for c in cells))
    assert fastreg.ols("y ~ 1", path, where=f"{more}g % 4 == 0").n == 2
    assert fastreg.ols("y ~ 1", path, where=f"{more}g == {IDS[0]}").n == 1


def test_labels_that_differ_beyond_a_floats_digits_do_not_merge(tmp_path):
    (path := tmp_path / "d.csv").write_text(
        "g,y\n12345678.123456789012,1\n12345678.123456789013,2\n"
    )
    with pytest.raises(fastreg.DataError, match="types={'g': 'text'}"):
        fastreg.ols("y ~ 1", path, by="g")
    assert len(fastreg.ols("y ~ 1", fastreg.scan(path, types={"g": "text"}), by="g")) == 2


def test_a_quoted_time_beside_offsets_needs_one(tmp_path):
    rows = "".join(f"2024-01-0{day} 00:00:00+01:00,1\n" for day in range(1, 5))
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("t,y\n" + rows)
    with pytest.raises(fastreg.FormulaError, match="Write its offset"):
        fastreg.ols("y ~ 1", tmp_path, where="t >= '2024-01-02'")
    assert fastreg.ols("y ~ 1", tmp_path, where="t >= '2024-01-02T00:00+01:00'").n == 6
