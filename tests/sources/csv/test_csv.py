"""CSV as people save it gives the clean file's result."""

import csv
import io
import unicodedata
from datetime import date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from saving import ROWS, assert_fits, every_route, file_routes, lines_of, sample, saved, text_of

import fastreg

__all__ = ["saved"]
CLEAN = sample()
TEXT = text_of(CLEAN)
LATE = ROWS - 7

pytestmark = pytest.mark.sweep


def each_line(change, text=TEXT, first=0):
    lines = text.splitlines()
    return "\n".join([*lines[:first], *map(change, lines[first:])]) + "\n"


def inserted(line, at=LATE):
    lines = TEXT.splitlines()
    return "\n".join([*lines[:at], line, *lines[at:]]) + "\n"


def quoted(line, separator=","):
    return separator.join(f'"{cell}"' for cell in line.split(","))


def write_table(separator):
    rows = zip(range(1, ROWS + 1), *CLEAN.values(), strict=True)
    lines = ['"y" "x" "g"', *('"{}" {} {} "{}"'.format(*row) for row in rows), ""]
    return "\n".join(lines).replace(" ", separator)


def changed(columns, name, cells):
    return {**columns, name: [cells.get(row, value) for row, value in enumerate(columns[name])]}


DECIMAL_COMMAS = TEXT.replace(",", ";").replace(".", ",")
LAYOUTS = {
    "clean": TEXT,
    "semicolons": TEXT.replace(",", ";"),
    "tabs": TEXT.replace(",", "\t"),
    "bars": TEXT.replace(",", "|"),
    "decimal commas": DECIMAL_COMMAS,
    "decimal commas and tabs": DECIMAL_COMMAS.replace(";", "\t"),
    "quoted decimal commas": each_line(quoted).replace(".", ","),
    "bom": "\ufeff" + TEXT,
    "bom and quotes": "\ufeff" + each_line(quoted),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "cr cr lf": TEXT.replace("\n", "\r\r\n"),
    "mixed ends": TEXT.replace("east\n", "east\r\n"),
    "no last end": TEXT.rstrip(),
    "dos end": TEXT + "\x1a",
    "padded": each_line(lambda line: " " + line.replace(",", " ,  ") + "\t"),
    "no-break spaces": each_line(lambda line: line.replace(",", "\u00a0,")),
    "padded quotes": each_line(lambda line: quoted(line, ", ")),
    "late padded quotes": each_line(lambda line: quoted(line, ", "), first=LATE),
    "late padded label": each_line(lambda line: line.replace("west", ' "west"'), first=20),
    "upper-case names": "Y,X,G" + TEXT[5:],
    "title rows": "Sales report\nMade on 3 May, 2024, by us\n\n" + TEXT,
    "padded title": "Report,,\n,,\n" + TEXT,
    "title of pairs": "y,the target\nx,the input\nyear,2024\n\n" + TEXT,
    "comments": "# y; x; made by hand\n# 1,2,3\n" + TEXT,
    "declared separator": "sep=;\r\n" + DECIMAL_COMMAS,
    "leading empty rows": "\n\n" + TEXT,
    "empty rows": TEXT.replace("west\n", "west\n\n") + "\n\n",
    "late bare separators": inserted(",,"),
    "early bare separators": inserted(",,", 1),
    "too few bare separators": inserted(","),
    "quoted bare separators": inserted('"","",""'),
    "row of spaces": inserted("   "),
    "trailing separators": each_line(lambda line: line + ",,"),
    "trailing separator on rows": each_line(lambda line: line + ",", first=1),
    "trailing separator on header": "y,x,g," + TEXT[5:],
    "empty columns": each_line(lambda line: ",," + line.replace(",", ",,")),
    "row numbers": "".join(f"{i or ''},{line}\n" for i, line in enumerate(TEXT.splitlines())),
    "spaces": TEXT.replace(",", " "),
    "aligned": each_line(lambda line: "{:>8} {:>8}  {:8}".format(*line.split(","))),
    "write.table": write_table(" "),
    "write.table with no quotes": write_table(" ").replace('"', ""),
    "write.table with tabs": write_table("\t"),
    "write.table with commas": write_table(","),
    "write.table with decimal commas": write_table(" ").replace(".", ","),
    "unused bytes": b"y,x,g,note\n" + TEXT[6:].encode().replace(b"\n", b",caf\xe9\n"),
}


@every_route
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(saved, layout):
    assert_fits(fastreg.ols("y ~ x + g", saved(LAYOUTS[layout])), CLEAN)


@pytest.mark.parametrize("layout", sorted(LAYOUTS.keys() - {"upper-case names", "unused bytes"}))
def test_layouts_with_a_dot(saved, layout):
    assert_fits(fastreg.ols("y ~ .", saved(LAYOUTS[layout])), CLEAN)


def test_every_backend_reads_text_and_gaps(saved, backend):
    columns = changed(changed(CLEAN, "x", {5: None}), "g", {LATE: None})
    assert_fits(fastreg.ols("y ~ .", saved(text_of(columns).replace("None", ""))), columns)


@pytest.mark.parametrize(("codec", "suffix"), [("gzip", "gz"), ("bz2", "bz2"), ("zstd", "zst")])
def test_compression(tmp_path, blocks_of, codec, suffix):
    blocks_of(200)
    path = tmp_path / f"a.csv.{suffix}"
    with open(path, "wb") as file:
        for part in (TEXT[:9999], TEXT[9999:]):  # As parallel compressors write.
            sink = pa.BufferOutputStream()
            with pa.CompressedOutputStream(sink, codec) as stream:
                stream.write(part.encode())
            file.write(sink.getvalue())
    assert_fits(fastreg.ols("y ~ .", path), CLEAN)


@every_route
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252", "utf-8-sig"])
def test_encodings(saved, encoding):
    columns = {**CLEAN, "g": [label.replace("e", "é") for label in CLEAN["g"]]}
    data = saved(text_of(columns).encode(encoding), encoding=encoding)
    assert_fits(fastreg.ols("y ~ .", data), columns)


@every_route
@pytest.mark.parametrize("seed", range(6))
def test_quoted_line_breaks_across_chunks(saved, seed):
    rng = np.random.default_rng(seed)
    ending = ["\n", "\r\n"][seed % 2]
    # Some of these look like whole rows to a thread that starts inside them.
    parts = ["\n", "\n1,2,east,x\n", '"', '""', ",", '",', ',"', "word", " ", "\r\n", "\n,,,\n"]
    first = [0, 0, 1500, 2900, 0, 0][seed]
    notes = ["".join(rng.choice(parts, rng.integers(6) * (i >= first))) for i in range(ROWS)]
    notes[-50] = "long\n" * 3000
    out = io.StringIO()
    quoting = csv.QUOTE_ALL if seed > 3 else csv.QUOTE_MINIMAL
    writer = csv.writer(out, lineterminator=ending, quoting=quoting)
    writer.writerows([[*CLEAN, "note"], *zip(*CLEAN.values(), notes, strict=True)])
    assert_fits(fastreg.ols("y ~ x + g", saved(out.getvalue())), CLEAN)


@every_route
def test_inch_marks_are_not_quotes(saved):
    columns = {**CLEAN, "g": [label + ' 5"' * (label == "west") for label in CLEAN["g"]]}
    assert_fits(fastreg.ols("y ~ .", saved(text_of(columns))), columns)


@every_route
@pytest.mark.parametrize("delimiter", " ,\t")
@pytest.mark.parametrize(("form", "formula"), [("%.18e", "y ~ ."), ("%8.2f", "y ~ x")])
def test_savetxt(saved, delimiter, form, formula):
    columns, out = {"x": CLEAN["x"], "y": CLEAN["y"]}, io.StringIO()
    header = "Made today\n" + delimiter.join(columns)
    np.savetxt(out, np.transpose(list(columns.values())), form, delimiter, header=header)
    assert_fits(fastreg.ols(formula, saved(out.getvalue())), columns)


def test_spaces_and_hashes_that_are_part_of_the_text(saved):
    found = fastreg.describe(saved("# of rooms,price\n1,2\n3,5\n"))
    assert found.head.column_names == ["# of rooms", "price"]
    assert fastreg.describe(saved("amount\n1 234\n2 345\n")).head["amount"].to_pylist() == [
        1234,
        2345,
    ]
    text = '"y" "g"\n"1" 1 "far  east"\n"2" 2 "a, b"\n"3" 4 "far  east"\n'
    assert fastreg.ols("y ~ .", saved(text)).names == ["Intercept", "g[far  east]"]


def test_an_exact_name_wins(saved):
    text = text_of({"X": CLEAN["y"], "y": CLEAN["y"], "x": CLEAN["x"]})
    assert_fits(fastreg.ols("y ~ x", saved(text)), {"y": CLEAN["y"], "x": CLEAN["x"]})


@every_route
def test_names_and_skip(saved):
    body = DECIMAL_COMMAS.partition("\n")[2]
    assert_fits(fastreg.ols("y ~ .", saved(body, names=list(CLEAN))), CLEAN)
    assert_fits(fastreg.ols("y ~ .", saved("a;b;b\n" + body, names=list(CLEAN), skip=1)), CLEAN)
    assert_fits(fastreg.ols("y ~ .", saved("y,x,g\n" * 400 + TEXT, skip=400)), CLEAN)
    assert_fits(fastreg.ols("y ~ .", saved(TEXT.replace(",", " "), delimiter=" ")), CLEAN)


MARKS = [
    "",
    "NA",
    "n/a",
    "N/A",
    "NaN",
    "null",
    "NULL",
    "None",
    ".",
    "\\N",
    " NA ",
    "na",
    '"NA"',
    " ",
]


@every_route
@pytest.mark.parametrize("first", [3, LATE - len(MARKS)])
@pytest.mark.parametrize("delimiter", ",;")
def test_missing_marks(saved, first, delimiter):
    cells = dict(enumerate(MARKS, first))
    columns = {
        **CLEAN,
        "x": [str(x).replace(".", ",") if delimiter == ";" else x for x in CLEAN["x"]],
    }
    fit = fastreg.ols("y ~ .", saved(text_of(changed(columns, "x", cells), delimiter)))
    assert_fits(fit, changed(CLEAN, "x", dict.fromkeys(cells)))


@every_route
def test_marks_that_are_given(saved):
    cells = {4: "?", 900: -999, 1500: " -999", LATE: "-999.0"}
    text = text_of(changed(changed(CLEAN, "x", cells), "g", {8: "?"}))
    expected = changed(changed(CLEAN, "x", dict.fromkeys(cells)), "g", {8: None})
    assert_fits(fastreg.ols("y ~ .", saved(text, na=["?", -999])), expected)


@every_route
@pytest.mark.parametrize("start", ["", 3])
@pytest.mark.parametrize(("delimiter", "mark"), [",.", ";,", ";.", "\t,", "\t."])
def test_a_column_that_is_empty_or_whole_for_long(saved, start, delimiter, mark):
    y = [round(10 * value) for value in CLEAN["y"]]
    x = [start or None] * 1400 + CLEAN["x"][1400:]
    cells = ["" if value is None else str(value).replace(".", mark) for value in x]
    fit = fastreg.ols("y ~ x", saved(text_of({"y": y, "x": cells}, delimiter)))
    assert_fits(fit, {"y": y, "x": x})


@file_routes
def test_columns_that_start_empty_and_turn_out_to_be_text(saved):
    columns = {
        **changed(CLEAN, "g", dict.fromkeys(range(1400))),
        "h": [None] * 900 + list("pq") * 1050,
    }
    assert_fits(fastreg.ols("y ~ .", saved(text_of(columns).replace("None", ""))), columns)


@every_route
@pytest.mark.parametrize(
    ("spell", "delimiter"),
    [
        ('"{:,.2f}"'.format, ","),
        ('"${:,.2f}"'.format, ","),
        (lambda x: f"{x:,.2f}".translate({44: ".", 46: ","}), ";"),
        (lambda x: f"{x:,.2f} €".translate({44: "\u202f", 46: ","}), ";"),
        (lambda x: f"{x:,.2f}".replace(",", "'"), ";"),
        (lambda x: f"({-x:.2f})" if x < 0 else f"{x:+.2f}", ","),
        (lambda x: f"{x:.2f}".replace("-", "−"), ","),
        (lambda x: f"{abs(x):.2f}" + "-" * (x < 0), ","),
        ("{:.6E}".format, ","),
    ],
)
def test_spellings_of_numbers(saved, spell, delimiter):
    x = [round(value * 1234.5, 2) for value in CLEAN["x"]]
    text = text_of({"y": CLEAN["y"], "x": list(map(spell, x))}, delimiter)
    assert_fits(fastreg.ols("y ~ x", saved(text)), {"y": CLEAN["y"], "x": x})


@every_route
def test_options_settle_numbers(saved):
    x = np.arange(ROWS) + 1000
    text = text_of({"y": np.arange(ROWS) % 7, "x": [f'"{value:,}"' for value in x]})
    for options, scale in [
        ({"thousands": ","}, 1),
        ({"decimal": "."}, 1),
        ({"decimal": ","}, 1000),
    ]:
        fit = fastreg.ols("y ~ x", saved(text, **options))
        assert_fits(fit, {"y": np.arange(ROWS) % 7, "x": x / scale})
    text = text_of({"y": CLEAN["y"], "x": [f"{100 * value:.0f}%" for value in CLEAN["x"]]})
    fit = fastreg.ols("y ~ x", saved(text, types={"x": "percent"}))
    assert_fits(fit, {"y": CLEAN["y"], "x": CLEAN["x"]})


@file_routes
def test_a_late_value_settles_grouping(saved):
    columns = {"y": np.arange(ROWS) % 7, "x": [*range(1000, 999 + ROWS), 1_234_567]}
    text = text_of({**columns, "x": [f'"{value:,}"' for value in columns["x"]]})
    assert_fits(fastreg.ols("y ~ x", saved(text)), columns)


@every_route
def test_long_integers_keep_every_digit(saved):
    text = text_of({"x": [1_700_000_000_000_000_000 + i for i in range(4)], "y": [1, 3, 5, 7]})
    assert fastreg.ols("y ~ x", saved(text)).coef[1] == pytest.approx(2, rel=1e-12)


@every_route
def test_labels_that_differ_in_spaces_or_unicode_form_are_one_level(saved):
    columns = {**CLEAN, "g": [label.replace("e", "é") for label in CLEAN["g"]]}
    forms = [lambda x: x, lambda x: unicodedata.normalize("NFD", x), " {} ".format, '" {}"'.format]
    cells = [forms[i % 4 * (i > 1000)](label) for i, label in enumerate(columns["g"])]
    assert_fits(fastreg.ols("y ~ .", saved(text_of({**CLEAN, "g": cells}))), columns)


@every_route
def test_a_no_break_space_in_a_label_is_a_space(saved):
    columns = {**CLEAN, "g": [f"far {label}" for label in CLEAN["g"]]}
    text = text_of(changed(columns, "g", {LATE: columns["g"][LATE].replace(" ", "\u00a0")}))
    assert_fits(fastreg.ols("y ~ .", saved(text)), columns)


@every_route
def test_nul_padding_is_not_part_of_a_label(saved):
    padded = {LATE: CLEAN["g"][LATE] + "\0\0", LATE + 1: "\0\0"}
    text = text_of(changed(CLEAN, "g", padded))
    assert_fits(fastreg.ols("y ~ .", saved(text)), changed(CLEAN, "g", {LATE + 1: None}))


@every_route
def test_booleans_in_any_case(saved):
    truths = [label == "west" for label in CLEAN["g"]]
    forms = [str, str.upper, str.lower, str.swapcase]
    cells = [forms[i % 4 * (i > 1000)](str(truth)) for i, truth in enumerate(truths)]
    fit = fastreg.ols("y ~ g", saved(text_of({**CLEAN, "g": cells})))
    expected = fastreg.ols("y ~ g", {"y": CLEAN["y"], "g": np.array(truths)})
    assert fit.names == expected.names
    np.testing.assert_allclose(fit.coef, expected.coef)


@every_route
def test_a_bare_na_is_a_gap_where_the_file_shows_it(saved):
    gaps = changed(CLEAN, "g", {3: None, LATE: None})
    as_r_writes = {**CLEAN, "g": [f'"{label}"' if label else "NA" for label in gaps["g"]]}
    assert_fits(fastreg.ols("y ~ .", saved(text_of(as_r_writes))), gaps)
    for first in (3, LATE):
        both = changed(changed(CLEAN, "g", {first: None, LATE: None}), "x", {first + 1: None})
        assert_fits(fastreg.ols("y ~ .", saved(text_of(both).replace("None", "NA"))), both)


@file_routes
def test_na_among_numbers_counts_however_late_it_comes(saved):
    columns = changed(changed(CLEAN, "g", {3: None}), "x", {LATE: None})
    assert_fits(fastreg.ols("y ~ .", saved(text_of(columns).replace("None", "NA"))), columns)


@file_routes
def test_quoted_labels_count_when_the_column_starts_with_gaps(saved):
    columns = changed(CLEAN, "g", dict.fromkeys(range(1500)))
    cells = [f'"{label}"' if label else "NA" for label in columns["g"]]
    assert_fits(fastreg.ols("y ~ .", saved(text_of({**CLEAN, "g": cells}))), columns)


@every_route
def test_a_quoted_na_is_a_level(saved):
    columns = changed(CLEAN, "g", {3: "NA", 4: None, LATE: "NA", LATE + 1: None})
    cells = [f'"{label}"' if label else "NA" for label in columns["g"]]
    assert_fits(fastreg.ols("y ~ .", saved(text_of({**CLEAN, "g": cells}))), columns)


@every_route
def test_the_option_na_settles_namibia(saved):
    columns = changed(CLEAN, "g", {3: "NA", LATE: "NA"})
    assert_fits(fastreg.ols("y ~ .", saved(text_of(columns), na=[])), columns)
    gaps = changed(CLEAN, "g", {3: None, LATE: None})
    assert_fits(fastreg.ols("y ~ .", saved(text_of(columns), na="NA")), gaps)


@every_route
@pytest.mark.parametrize(
    "labels",
    [["4", "f", "r"], ["None", "low", "high"], ["36 months", "60 months"], ["<5", "5-9", "10+"]],
)
def test_real_categories_just_work(saved, labels):
    columns = {**CLEAN, "g": [labels[i % len(labels)] for i in range(ROWS)]}
    assert_fits(fastreg.ols("y ~ .", saved(text_of(columns))), columns)


@file_routes
def test_a_category_whose_first_labels_are_numbers(saved):
    columns = {**CLEAN, "g": ["4"] * 2000 + ["f"] * 500 + ["r"] * 500}
    assert_fits(fastreg.ols("y ~ .", saved(text_of(columns))), columns)


@file_routes
@pytest.mark.parametrize("late", ["x", "007"])
def test_c_and_types_always_make_a_category(saved, late):
    columns = {**CLEAN, "g": [str(i % 8) for i in range(ROWS - 5)] + [late] * 5}
    assert_fits(fastreg.ols("y ~ x + C(g)", saved(text_of(columns))), columns)
    assert_fits(fastreg.ols("y ~ .", saved(text_of(columns), types={"g": str})), columns)


def dated(form, step=timedelta(days=1), start=datetime(2024, 1, 1), repeats=10):
    moments = [start + i // repeats * step for i in range(ROWS)]
    days = [(moment - datetime(1970, 1, 1)) / timedelta(days=1) for moment in moments]
    text = text_of({"y": CLEAN["y"], "t": [f'"{moment:{form}}"' for moment in moments]})
    return text, {"y": CLEAN["y"], "t": days}


@every_route
@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y"]
)
def test_dates(saved, form):
    text, columns = dated(form, start=datetime(2024, 5, 13))
    assert_fits(fastreg.ols("y ~ t", saved(text)), columns)


@every_route
@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S UTC", "%m/%d/%Y %I:%M %p"],
)
def test_times(saved, form):
    text, columns = dated(form, timedelta(hours=7), datetime(2024, 1, 13))
    assert_fits(fastreg.ols("y ~ t", saved(text)), columns)


@every_route
@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["14/03/24", "15/03/24", "16/03/24", "17/03/24"], date(2024, 3, 14)),
        (["03/14/24", "03/15/24", "03/16/24", "03/17/24"], date(2024, 3, 14)),
        (["30.12.99", "31.12.99", "01.01.00", "02.01.00"], date(1999, 12, 30)),
        (["99/03/14", "99/03/15", "99/03/16", "99/03/17"], date(1999, 3, 14)),
        (["30 Aug 2024", "31 Aug 2024", "01 Sept 2024", "02 Sept 2024"], date(2024, 8, 30)),
        (["Aug. 30 2024", "Aug. 31 2024", "Sept. 1 2024", "September 2 2024"], date(2024, 8, 30)),
    ],
)
def test_short_years_and_months(saved, cells, first):
    fit = fastreg.ols("y ~ t", saved(text_of({"y": [1, 3, 2, 6], "t": cells})))
    assert fit.predict({"t": str(first)}) == pytest.approx(0.9)
    assert fit.coef[1] == pytest.approx(1.4)


def test_the_last_day_of_each_year(saved):
    text = text_of({"y": [1, 3, 2, 6], "t": [f"31-Dec-{year}" for year in range(20, 24)]})
    assert fastreg.ols("y ~ t", saved(text)).coef[1] == pytest.approx(1.4 / 365)


@file_routes
def test_a_long_run_of_one_date_does_not_decide_where_the_year_is(saved):
    text, columns = dated("%d/%m/%y", start=datetime(2024, 3, 14), repeats=1000)
    assert_fits(fastreg.ols("y ~ t", saved(text)), columns)
    text, _ = dated("%y/%m/%d", start=datetime(2024, 3, 14), repeats=1000)
    with pytest.raises(fastreg.DataError, match="date_format='%y/%m/%d'"):
        fastreg.ols("y ~ t", saved(text))


@every_route
def test_a_late_time_among_dates_and_a_late_offset(saved):
    cells = ["2024-01-01", "2024-01-03"] * 1499 + ["2024-01-02 12:00", "2024-01-02T14:00+02:00"]
    days = [19723, 19725] * 1499 + [19724.5] * 2
    fit = fastreg.ols("y ~ t", saved(text_of({"y": CLEAN["y"], "t": cells})))
    assert_fits(fit, {"y": CLEAN["y"], "t": days})


@file_routes
@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y"])
@pytest.mark.parametrize("repeats", [20, 200])
def test_a_late_date_settles_which_comes_first(saved, form, repeats):
    text, columns = dated(form, repeats=repeats)
    assert_fits(fastreg.ols("y ~ t", saved(text)), columns)


@every_route
@pytest.mark.parametrize("form", ["%m/%d/%Y", "%Y%m%d"])
def test_date_format(saved, form):
    text, columns = dated(form, repeats=300)
    assert_fits(fastreg.ols("y ~ t", saved(text, date_format=form)), columns)


@every_route
def test_predict_gives_a_value_for_each_row(saved):
    fit = fastreg.ols("y ~ x + g", CLEAN)
    columns = changed(changed(CLEAN, "x", {0: None, LATE: None}), "g", {0: None, 9: None})
    lines = lines_of(columns)
    text = "\n".join([*lines[:500], "", ",,", *lines[500:]]).replace("None", "")
    predictions = fit.predict(saved(text))
    assert np.flatnonzero(np.isnan(predictions)).tolist() == [0, 9, LATE]
    np.testing.assert_allclose(predictions, fit.predict(columns))


@every_route
def test_predict_from_one_column(saved):
    fit = fastreg.ols("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 5]})
    np.testing.assert_allclose(fit.predict(saved('x\n1\n""\nna\n\n3\n')), [3, np.nan, np.nan, 7])
    np.testing.assert_allclose(fit.predict(saved("x\n1,5\n2\n3,25\n")), [4, 5, 7.5])
    np.testing.assert_allclose(fit.predict(saved('"x"\n"1" 0.5\n"2" NA\n"3" 1 ')), [2, np.nan, 3])
    assert fit.predict(saved("x\n")).shape == (0,)


def test_predict_with_a_column_that_is_all_gaps(saved):
    days = [date(2024, 1, day) for day in (1, 2, 4)]
    fit = fastreg.ols("y ~ t", {"t": days, "y": [1, 3, 5]})
    assert np.isnan(fit.predict(saved("id,t\n1,\n2,\n"))).tolist() == [True, True]


@file_routes
@pytest.mark.parametrize("odd", ["007", "+7", "12e45", "A7", "1" * 25])
@pytest.mark.parametrize("row", [0, LATE])
def test_kept_ids_stay_intact(saved, tmp_path, odd, row):
    ids = [odd if i == row else str(i) for i in range(ROWS)]
    fit = fastreg.ols("y ~ x + g", CLEAN)
    fit.predict_to(saved(text_of({"id": ids, **CLEAN})), tmp_path / "out.parquet", keep=["id", "g"])
    out = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert (out["id"], out["g"]) == (ids, CLEAN["g"])
    np.testing.assert_allclose(out["prediction"], fit.predict(CLEAN))


@every_route
def test_kept_columns_keep_their_types(saved, tmp_path):
    fit = fastreg.ols("y ~ x + zip", {"x": [0, 1, 2, 5], "zip": [1, 7, 3, 3], "y": [1, 3, 5, 0]})
    text = "n,x,zip,day,land,size\n1,1e-05,007,2024-01-02,NA,1.5\n2,2,010,,,2\n"
    keep = ["n", "x", "zip", "day", "land", "size"]
    fit.predict_to(saved(text), tmp_path / "out.parquet", keep=keep)
    assert pq.read_table(tmp_path / "out.parquet", columns=keep).to_pydict() == {
        "n": [1, 2],
        "x": [1e-5, 2],
        "zip": ["007", "010"],
        "day": [date(2024, 1, 2), None],
        "land": ["NA", None],
        "size": [1.5, 2],
    }


def test_files_with_different_layouts_are_one_table(tmp_path, blocks_of):
    blocks_of(150)
    columns = {**CLEAN, "g": ["4"] * 1000 + [None] * 500 + list("fr") * 750}

    def part(start, stop, names):
        return text_of({name: columns[name.lower()][start:stop] for name in names})

    texts = [
        part(0, 1000, "yxg"),
        "March\n" + part(1000, 1500, "gxy").replace("None", ""),
        "y,x,g\n",
        "\n",
        part(1500, 2000, "YXG").replace("\n", "\r\n"),
        part(2000, 3000, "yxg"),
    ]
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.csv").write_bytes(text.encode())
    assert_fits(fastreg.ols("y ~ .", tmp_path), columns)


def test_files_with_different_delimiters(tmp_path):
    (tmp_path / "a.csv").write_text(TEXT)
    (tmp_path / "b.csv").write_text(DECIMAL_COMMAS)
    assert_fits(fastreg.ols("y ~ .", tmp_path), {name: 2 * CLEAN[name] for name in CLEAN})


def test_scans_with_their_own_options(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n0,1\n?,4\n1,3\n")
    (tmp_path / "b.csv").write_text("2,2\n6,3\n")
    data = [
        fastreg.scan(tmp_path / "a.csv", na="?"),
        fastreg.scan(tmp_path / "b.csv", names=["y", "x"]),
    ]
    np.testing.assert_allclose(fastreg.ols("y ~ x", data).coef, [0.9, 1.4])


def test_tutorial_files(shared):
    fit = fastreg.ols("sales ~ .", shared / "tutorials" / "Advertising.csv")
    np.testing.assert_allclose(
        fit.coef, [2.938889369, 0.04576464546, 0.1885300169, -0.001037493042]
    )
    formula = "`Brain Weight(grams)` ~ `Head Size(cm^3)`"
    fit = fastreg.ols(formula, shared / "tutorials" / "headbrain.csv")
    np.testing.assert_allclose(fit.coef, [325.573421049442, 0.263429339489399], rtol=1e-12)


@pytest.mark.parametrize("longest", [1, 2_000_000])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_chunk_of_many_parser_blocks(tmp_path, longest, end):
    """Each block meets other levels, and a line may be longer than a block."""
    rows = np.arange(150_000)
    data = {"y": rows % 7 + rows // 9000, "x": rows % 11, "g": [f"g{i // 9000}" for i in rows]}
    lines = [f"{y},{x},{g}," for y, x, g in zip(*data.values(), strict=True)]
    lines[70_000] += "w" * longest
    (path := tmp_path / "long.csv").write_bytes(end.join(["y,x,g,note", *lines, ""]).encode())
    fit, expected = (fastreg.ols("y ~ x + g", source) for source in (path, data))
    assert (fit.n, fit.names) == (150_000, expected.names)
    np.testing.assert_allclose(fit.coef, expected.coef, atol=1e-12)
