"""Following a refusal's advice gives the right fit, and `describe` only points the fault out."""

import ast
import re
import tracemalloc
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from saving import ROWS, assert_says, every_route, refusal, sample, saved, text_of

import fastreg

__all__ = ["saved"]
OPTION = re.compile(r"\b(\w+)=('[^']*'|\[[^\]]*\]|\{[^}]*\}|\d+)")
LINE = [0.9, 1.4]

pytestmark = pytest.mark.sweep


def table(*cells, delimiter=","):
    """With x = 0, 1, 2, 3, the fit is LINE."""
    return text_of({"y": [1, 3, 2, 6], "x": cells}, delimiter)


def offered(message):
    return [{option: ast.literal_eval(value)} for option, value in OPTION.findall(message)]


def day(*parts):
    return (date(*parts) - date(1970, 1, 1)).days


# The file, and for the options that the message must spell out, the value that x starts at.
CASES = {
    "grouped": (table(*(f'"1,00{i}"' for i in range(4))), {"decimal": "."}, 1000),
    "comma": (table(*(f"{i},000" for i in range(1, 5)), delimiter=";"), {"decimal": ","}, 1),
    "percent": (table("0%", "100%", "200%", "300%"), {"types": {"x": "percent"}}, 0),
    "day first": (
        table(*(f"0{i}/03/2024" for i in range(1, 5))),
        {"date_format": "%d/%m/%Y"},
        day(2024, 3, 1),
    ),
    "month first": (
        table(*(f"03/0{i}/2024" for i in range(1, 5))),
        {"date_format": "%m/%d/%Y"},
        day(2024, 3, 1),
    ),
    **{
        f"year first{mark}": (
            table(*(f"24{mark}03{mark}{i}" for i in range(14, 18))),
            {"date_format": f"%y{mark}%m{mark}%d"},
            day(2024, 3, 14),
        )
        for mark in "/.-"
    },
    "year before a named month": (
        table(*(f"24-Mar-{i}" for i in range(14, 18))),
        {"date_format": "%y-%b-%d"},
        day(2024, 3, 14),
    ),
    "any of three": (
        table(*(f"11/03/0{i}" for i in range(1, 5))),
        {"date_format": "%y/%m/%d"},
        day(2011, 3, 1),
    ),
    "last century": (
        table("30-Dec-68", "31-Dec-68", "01-Jan-69", "02-Jan-69"),
        {"first_year": 1930},
        day(1968, 12, 30),
    ),
    "this century": (
        table("30-Dec-68", "31-Dec-68", "01-Jan-69", "02-Jan-69"),
        {"first_year": 2000},
        day(2068, 12, 30),
    ),
    "cp1252": (
        table(0, 1, 2, 3).replace("x", "x,é").replace("\n", ",\n"),
        {"encoding": "cp1252"},
        0,
    ),
    "utf-16": (table(0, 1, 2, 3), {"encoding": "utf-16"}, 0),
}


@every_route
@pytest.mark.parametrize("case", CASES)
def test_an_option_that_the_message_spells_out(saved, case):
    text, option, first = CASES[case]
    data = text.encode(option.get("encoding", "utf-8"))
    assert option in offered(refusal("y ~ x", saved(data)))
    fit = fastreg.ols("y ~ x", saved(data, **option))
    np.testing.assert_allclose(fit.coef, [0.9 - 1.4 * first, 1.4])


@every_route
@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3", "3+"],
        ["1.5 kg", "2.5 kg", "3.5 kg", "4.5 kg"],
        ["1%", "2%", "3%", "4%"],
        ["1 mars 2024", "2 mars 2024", "3 mars 2024", "4 mars 2024"],
        ["2024-01-01", "2024-01-02", "2024-01-03", "soon"],
        ["1.5", "2.5", "3.5", '"4,5"'],
    ],
)
def test_advice_to_make_a_category(saved, cells):
    message = refusal("y ~ x", saved(table(*cells)))
    assert "C(x)" in message and {"types": {"x": "text"}} in offered(message)
    assert len(fastreg.ols("y ~ C(x)", saved(table(*cells))).names) == 4
    assert len(fastreg.ols("y ~ x", saved(table(*cells), types={"x": "text"})).names) == 4


@every_route
@pytest.mark.parametrize("form", ["{}", "2024-03-1{}"])
@pytest.mark.parametrize("word", ["?", "#DIV/0!", "to do"])
def test_advice_to_name_a_gap(saved, form, word):
    text = table(*map(form.format, range(4))) + f"9,{word}\n"
    assert_says(refusal("y ~ x", saved(text)), repr(word), "na=")
    fit = fastreg.ols("y ~ x", saved(text, na=word))
    assert (fit.n_dropped, fit.coef[1]) == (1, pytest.approx(1.4))


@pytest.mark.parametrize("form", ["%Y年%m月%d日", "%a, %d %b %Y %H:%M:%S GMT", "%Y%m%dT%H%M"])
def test_advice_to_give_the_form_of_dates(saved, form):
    text = table(*(f'"{date(2024, 3, i):{form}}"' for i in range(1, 5)))
    assert_says(refusal("y ~ x", saved(text)), "strptime", "date_format=")
    assert fastreg.ols("y ~ x", saved(text, date_format=form)).coef[1] == pytest.approx(1.4)


@every_route
def test_advice_on_namibia(saved):
    text = table("ZA", "NA", "ZA", "BW")
    options = offered(refusal("y ~ x", saved(text)))
    assert [fastreg.ols("y ~ x", saved(text, **option)).n for option in options] == [3, 4]


@every_route
@pytest.mark.parametrize(
    "text",
    [
        "1,0\n3,1\n2,2\n6,3\n",
        "1 0\n3 1\n2 2\n6 3\n",
        "  1.0   0\n  3.0   1\n  2.0   2\n  6.0   3\n",
        "1;0,0\n3;1,0\n2;2,0\n6;3,0\n",
        "Results\n\n1\t0\n3\t1\n2\t2\n6\t3\n",
        "1,0,a\n3,1,b\n2,2,c\n6,3,d\n",
    ],
)
def test_advice_for_a_file_with_no_header(saved, text):
    message = refusal("y ~ x", saved(text))
    assert_says(message, "no header", "names=")
    names = ["y", "x", "g"][: int(re.search(r"its (\d) columns", message)[1])]
    data = saved(text, names=names, **dict(*offered(message)))
    np.testing.assert_allclose(fastreg.ols("y ~ x", data).coef, LINE)
    assert "no header" in fastreg.describe(saved(text)).notes[0]


@every_route
@pytest.mark.parametrize("delimiter", ",\t ")
def test_advice_for_a_header_that_lacks_a_name(saved, delimiter):
    text = "y,x\na,1,0\nb,3,1\nc,2,2\nd,6,3\n".replace(",", delimiter)
    names, skip = offered(refusal("y ~ x", saved(text)))
    np.testing.assert_allclose(fastreg.ols("y ~ .", saved(text, **names, **skip)).coef, LINE)


@every_route
def test_a_bare_decimal_comma_is_not_taken_for_row_names(saved):
    assert_says(refusal("y ~ x", saved("y,x\n1,0,5\n3,1,5\n2,2,5\n6,3,5\n")), "3 fields", "quotes")


@every_route
def test_advice_for_a_name_that_is_used_twice(saved):
    text = "Title\ny,x,x\n1,0,5\n3,1,5\n2,2,5\n6,3,5\n"
    (skip,) = offered(refusal("y ~ x", saved(text)))
    fit = fastreg.ols("y ~ x", saved(text, names=["y", "x", "z"], **skip))
    np.testing.assert_allclose(fit.coef, LINE)


@every_route
@pytest.mark.parametrize("row", [1, ROWS - 7])
@pytest.mark.parametrize(
    ("form", "odd"),
    [
        ("{}", "other"),
        ("{}", '"1,234"'),
        ("{}.5", "#DIV/0!"),
        ("2024-01-{:02}", "soon"),
        ("{:02}-Jan-24", "01-Jan-55"),
        ("g{}", "NA"),
        ("g{}", "G1"),
    ],
)
def test_describe_points_out_what_a_fit_would_not_take(saved, row, form, odd):
    cells = [odd if i == row else form.format(1 + i % 28) for i in range(ROWS)]
    found = fastreg.describe(saved(text_of({"y": range(ROWS), "grade": cells})))
    (note,) = found.notes
    assert_says(note, "'grade'", repr(odd.strip('"')))
    assert found.shape == (ROWS, 2) and found.columns["mean"][0].as_py() == (ROWS - 1) / 2
    assert note in str(found) and found.to_dict()["notes"] == [note]
    counted = 1 if "counted as missing" in note else 0
    assert found.columns["missing"].to_pylist() == [0, counted]


@every_route
@pytest.mark.parametrize("form", ["{}%", "{}.5 kg", "{:02}/03/2024"])
def test_describe_shows_an_unread_column_as_text(saved, form):
    found = fastreg.describe(saved(table(*map(form.format, range(1, 5)))))
    assert found.columns["distinct"].to_pylist() == [None, 4]
    assert_says(*found.notes, "column 'x'", "line 2 ")


@every_route
def test_describe_points_out_numbers_after_a_long_run_of_one_word(saved):
    x = ["pending"] * 1000 + [i % 50 for i in range(ROWS - 1000)]
    assert_says(*fastreg.describe(saved(text_of({"y": range(ROWS), "x": x}))).notes, "'pending'")


@every_route
def test_describe_has_no_notes_on_a_clean_file(saved):
    ids = [*range(ROWS - 1), "007"]
    assert fastreg.describe(saved(text_of({**sample(), "id": ids}))).notes == ()


def test_describe_shows_times_that_python_cannot_hold():
    times = pa.array([0, 253_402_300_800 * 10**6, None], pa.timestamp("us"))
    days = pa.array([0, 2**31 - 1, None], pa.date32())
    found = fastreg.describe(pa.table({"t": times, "day": days, "g": times.dictionary_encode()}))
    assert "10000-01-01" in str(found) and "10000-01-01" in found._repr_html_()
    assert found.to_dict()["tail"]["t"] == [
        "1970-01-01 00:00:00",
        "10000-01-01 00:00:00.000000",
        None,
    ]
    assert found.columns["distinct"].to_pylist() == [None, None, 2]


def test_describe_on_int96_from_spark(shared):
    found = fastreg.describe(shared / "parquet" / "int96_from_spark.parquet")
    assert "9999-12-31 03:00:00" in str(found) and found.to_dict()["n"] == 6


@pytest.mark.parametrize("saved", ["chunks", "gzip", "stdin"], indirect=True)
@pytest.mark.parametrize("line", [1, 3, 2000])
def test_a_line_past_the_limit_is_refused_before_it_is_read(saved, monkeypatch, line):
    for module in ("csv", "csv.chunks"):
        monkeypatch.setattr(f"fastreg.sources.{module}.LONGEST_LINE", 1 << 16)
    lines = text_of(sample()).splitlines()
    lines[line - 1] += "1" * (16 << 20)
    data = saved("\n".join(lines))
    fastreg.ols("y ~ x", sample())  # What a first fit loads is not counted.
    tracemalloc.start()
    try:
        with pytest.raises(fastreg.LimitError, match=f"Line {line} of .*{saved.name}"):
            fastreg.ols("y ~ x", data)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
