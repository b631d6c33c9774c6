"""An ambiguous or damaged file is refused, with the place, the value and the way out."""

import gzip

import pytest
from saving import ROWS, assert_says, every_route, lines_of, refusal, sample, saved, text_of

import fastreg

__all__ = ["saved"]
CLEAN = sample()
anywhere = pytest.mark.parametrize("line", [2, 9, ROWS - 7, ROWS + 1])

pytestmark = pytest.mark.sweep


def with_line(line, text, columns=CLEAN, delimiter=","):
    lines = lines_of(columns, delimiter)
    lines[line - 1] = text
    return "\n".join(lines) + "\n"


def place(line, saved):
    return f"line {line} of ", saved.name


@every_route
@anywhere
@pytest.mark.parametrize("word", ["oops", "#DIV/0!", "(kg)", "<0.5", "{x}"])
def test_a_stray_word_among_numbers(saved, line, word):
    message = refusal("y ~ .", saved(with_line(line, f"1,{word},east")))
    assert_says(message, *place(line, saved), repr(word), "column 'x'", "na=", "C(x)", "types=")


@every_route
def test_a_spreadsheet_error_beside_one_number(saved):
    assert_says(refusal("y ~ x", saved("y,x\n1,0\n2,#DIV/0!\n3,0\n")), "'#DIV/0!'", "line 3")


@every_route
def test_numbers_after_a_long_run_of_one_word(saved):
    x = ["pending"] * 1000 + [i % 50 for i in range(ROWS - 1000)]
    message = refusal("y ~ x", saved(text_of({**CLEAN, "x": x})))
    assert_says(message, *place(2, saved), "'pending'", "column 'x'", "na=")


@every_route
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("value", ["oops", "inf"])
def test_lines_are_counted_as_an_editor_does(saved, ending, value):
    lines = lines_of(CLEAN)
    lines[5:5] = lines[2000:2000] = ["", '1,2,"two', 'lines"', ",,"]
    lines = ["A title", "", *lines]
    lines[2020] = f"1,{value},east"
    message = refusal("y ~ x", saved(ending.join(lines)))
    assert_says(message, *place(2021, saved), "'x'")


@every_route
@anywhere
@pytest.mark.parametrize(("delimiter", "cell"), [(",", '"1,234"'), (";", "1,234"), (";", "1.234")])
def test_a_mark_with_nothing_to_decide_by(saved, line, delimiter, cell):
    whole = {"y": range(ROWS), "x": [i % 9 for i in range(ROWS)]}
    message = refusal("y ~ x", saved(with_line(line, f"1{delimiter}{cell}", whole, delimiter)))
    assert_says(message, *place(line, saved), repr(cell.strip('"')), "column 'x'", "decimal=")


@every_route
def test_two_decimal_marks_in_one_column(saved):
    message = refusal("y ~ x", saved(with_line(2000, "1;2,5;east", delimiter=";")))
    assert_says(message, *place(2000, saved), "'2,5'", "decimal=")


@every_route
@pytest.mark.parametrize("row", [0, 1500])
def test_a_date_with_nothing_to_decide_by(saved, row):
    cells = ["01/01/2024"] * row + ["03/04/2024"] * (ROWS - row)
    message = refusal("y ~ t", saved(text_of({"y": CLEAN["y"], "t": cells})))
    assert_says(message, *place(row + 2, saved), "'03/04/2024'", "column 't'", "date_format=")


@every_route
@pytest.mark.parametrize("cell", ["2024-02-30", "soon", "13/01/2024"])
def test_a_bad_date(saved, cell):
    columns = {"y": CLEAN["y"], "t": [f"2024-01-{1 + i % 28:02}" for i in range(ROWS)]}
    message = refusal("y ~ t", saved(with_line(2000, f"1,{cell}", columns)))
    assert_says(message, *place(2000, saved), repr(cell), "column 't'")


@every_route
@pytest.mark.parametrize(
    ("form", "option"),
    [
        ("{}.5%", "percent"),
        ("{}.5 kg", "types="),
        ("USD {}", "types="),
        ("1.{}D+03", "types="),
        ("202401{:02}T1200", "date_format="),
        ("{} février 2024", "date_format="),
        ("2024年1月{}日", "date_format="),
        ("Mon, {} Jan 2024 10:00:00 GMT", "date_format="),
    ],
)
def test_an_unread_spelling_never_becomes_a_category(saved, form, option):
    cells = [f'"{form.format(1 + i % 28)}"' for i in range(ROWS)]
    message = refusal("y ~ x", saved(text_of({"y": CLEAN["y"], "x": cells})))
    assert_says(message, repr(form.format(1))[:1], saved.name, "line ", "column 'x'", option)


@every_route
@anywhere
def test_a_bare_na_with_nothing_to_decide_by(saved, line):
    message = refusal("y ~ .", saved(with_line(line, "1,2,NA")))
    assert_says(message, *place(line, saved), "'NA'", "column 'g'", "na=[]", "na=['NA']")


@every_route
def test_one_run_of_quoted_labels_does_not_decide_na(saved):
    g = ["east"] * 1000 + ['"far west"'] * 1000 + ["NA"] + ['"far west"'] * 999
    assert_says(refusal("y ~ .", saved(text_of({**CLEAN, "g": g}))), *place(2002, saved), "na=[]")


@every_route
@anywhere
@pytest.mark.parametrize("row", ["1,2", "1,2,east,4", "Source: us"])
def test_a_ragged_row(saved, line, row):
    message = refusal("y ~ x", saved(with_line(line, row)))
    assert_says(message, *place(line, saved), repr(row), "instead of 3", "delimiter=")


@every_route
@anywhere
def test_a_value_after_the_trailing_separator(saved, line):
    lines = ["y,x", *(f"{i % 5},{i}," for i in range(ROWS))]
    lines[line - 1] = "1,2,5"
    assert_says(refusal("y ~ x", saved("\n".join(lines))), *place(line, saved), "3 fields")


@every_route
@anywhere
@pytest.mark.parametrize("others", ["east", '"east"'])
def test_an_unclosed_quote(saved, line, others):
    columns = {**CLEAN, "g": [others] * ROWS}
    message = refusal("y ~ x", saved(with_line(line, '1,2,"west', columns)))
    assert_says(message, *place(line, saved), '"west', "column 'g'", "never closed")


@every_route
@anywhere
def test_text_that_is_not_utf8(saved, line):
    message = refusal("y ~ .", saved(with_line(line, "1,2,café").encode("cp1252")))
    assert_says(message, *place(line, saved), "caf\\xe9", "column 'g'", "encoding=")


@every_route
@pytest.mark.parametrize(
    ("text", "line"),
    [('y,x,"g\n1,2,a\n3,4,"b"\n5,6,c\n7,9,c\n', 1), ('y,x,g\n1,2,a\n2,5,a\n3,4,"b\n5,6,"c"', 4)],
)
def test_an_unclosed_quote_in_the_header_or_at_the_very_end(saved, text, line):
    assert_says(refusal("y ~ x", saved(text)), *place(line, saved), "never closed")


@every_route
def test_a_file_that_is_not_utf8(saved):
    for data in ("y,x\n1,2\n".encode("utf-16"), "y,x,café\n1,2,3\n".encode("cp1252")):
        assert_says(refusal("y ~ x", saved(data)), *place(1, saved), "encoding=")
    assert_says(refusal("y ~ x", saved(b"y,x\n\x81,1\n", encoding="cp1252")), saved.name, "cp1252")
    assert_says(refusal("y ~ x", saved(gzip.compress(b"y,x\n"))), saved.name, "compressed")


@every_route
def test_duplicate_names_matter_only_if_used(saved):
    text = "Title\ny,x,a,a\n1,0,1,1\n3,1,1,1\n"
    assert_says(refusal("y ~ .", saved(text)), *place(2, saved), "'a'", "names=")
    assert fastreg.ols("y ~ x", saved(text)).n == 2


@every_route
def test_no_such_column(saved):
    assert_says(refusal("y ~ prize", saved("Title\ny,price\n1,2\n")), "'prize'", "'price'")
    assert_says(refusal("y ~ x", saved("y,x\n1,2\n", types={"z": "text"})), "'z'", saved.name)


def test_a_row_is_never_taken_for_the_header(saved):
    text = "a,b,c\n1,2,x\n3,4,x\n5,6,y\n7,8,x\n9,9,x\n"
    assert_says(refusal("y ~ .", saved(text)), "no column 'y'", "'a', 'b', 'c'")


@every_route
def test_no_rows(saved):
    assert_says(refusal("y ~ x", saved("")), saved.name, "empty")
    assert_says(refusal("y ~ x", saved("y,x")), "no usable rows")
    assert_says(refusal("y ~ x", saved("y,x\n1,\n2,\n")), "no usable rows", "'x'")


@every_route
@pytest.mark.parametrize("cov", ["classical", "hc1"])
def test_an_infinite_value_and_a_negative_weight(saved, cov):
    message = refusal("y ~ x", saved(with_line(2000, "1,-inf,east")), cov=cov)
    assert_says(message, *place(2000, saved), "'x'", "infinite")
    text = with_line(2000, "1,2,-1", {**CLEAN, "g": [1] * ROWS})
    assert_says(
        refusal("y ~ x", saved(text), weights="g", cov=cov), *place(2000, saved), "negative"
    )


def test_a_fault_in_a_later_file_names_that_file(tmp_path):
    (tmp_path / "a.csv").write_text(text_of(CLEAN))
    (tmp_path / "b.csv").write_text(with_line(77, "1,oops,east"))
    assert_says(refusal("y ~ x", tmp_path), "line 77 of", "b.csv", "'oops'")
    (tmp_path / "b.csv").write_text("y,g\n1,east\n")
    assert_says(refusal("y ~ x", tmp_path), "b.csv", "no column 'x'")


def test_a_truncated_archive(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text_of(sample(20_000)).encode())[:-99])
    assert_says(refusal("y ~ x", tmp_path / "a.csv.gz"), "a.csv.gz", "runcated")


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": "ab"},
        {"delimiter": 5},
        {"decimal": "x"},
        {"thousands": ",", "decimal": ","},
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"skip": -1},
        {"first_year": 50},
        {"names": "abc"},
        {"names": [""]},
        {"date_format": "dd/mm/yyyy"},
        {"types": {"a": "colour"}},
        {"types": ["text"]},
    ],
)
def test_bad_options(options):
    with pytest.raises(fastreg.FastregError, match=next(iter(options)).removesuffix("s")):
        fastreg.scan("a.csv", **options)
