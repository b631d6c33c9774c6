"""Models side by side, in each form."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from markdown_it import MarkdownIt

import fastreg

ODD = ["a_b & c%", "<i>$x$ | *y*", r"\end{tabular} #~^", "[link](url) --"]


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(4), 400
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "id": np.arange(n) % 40})
    d["g"], d["big"] = rng.choice(["0", *ODD], n), 1e9 * rng.normal(size=n)
    return d.assign(y=2 * d.x + 0.11 * d.z + rng.normal(size=n))


@pytest.fixture(scope="module")
def fits(data):
    return [
        fastreg.ols("y ~ x", data),
        fastreg.ols("y ~ x + z | id", data, cluster="id"),
        fastreg.ols("y ~ z + C(id)", data, cov="hc1"),
    ]


@pytest.fixture(scope="module")
def odd(data):
    fit = fastreg.ols("y ~ g + big", data)
    return fastreg.compare([fit, fit], names=ODD[:2], labels={"Intercept": "[const]"})


def cells_of(html):
    tree = ElementTree.fromstring(f"<div>{html}</div>".replace("<br>", "<br/>"))
    return [["".join(cell.itertext()) for cell in row] for row in tree.iter("tr")]


def rows_of(comparison):
    return {row[0]: row[1:] for row in cells_of(comparison.to_html())}


def test_what_it_says_of_each_model(fits):
    comparison = fastreg.compare(fits)
    cells, rows = cells_of(comparison.to_html()), rows_of(comparison)
    assert rows["x"] == [*(f"{fit['x'].coef:.3f}***" for fit in fits[:2]), ""]
    assert cells[5] == ["", *(f"({fit['x'].se:.3f})" for fit in fits[:2]), ""]
    assert rows["id effects"] == ["no", "yes", "no"] and rows["id terms"] == ["no", "no", "yes"]
    assert rows["Errors"] == ["classical", "clustered by id", "HC1"]
    assert rows["n"] == ["400"] * 3 and rows["Within R²"] == ["", f"{fits[1].r2_within:.3f}", ""]
    lines = [line for line in str(comparison).splitlines() if not line.startswith("--")]
    assert [line.split() for line in lines[:-2]] == [" ".join(row).split() for row in cells]


def test_stars_follow_the_p_value(fits):
    p = fits[1]["z"].p
    for limits, count in ([p * 1.01, p * 2, p / 2], 2), ([p * 0.99], 0), (False, 0):
        assert rows_of(fastreg.compare(fits, stars=limits))["z"][1].count("*") == count


def test_options(fits):
    named = dict(zip("abc", fits, strict=True))
    table = fastreg.compare(named, keep=["z", "id[7]"], errors="ci", digits=4, stats=["aic", "n"])
    cells, z = cells_of(table.to_html()), fits[1]["z"]
    assert cells[0][1:] == list("abc") and cells[3][2] == f"[{z.lower:.4f}, {z.upper:.4f}]"
    assert [row[0] for row in cells if row[0]] == ["z", "id[7]", "id effects", "Errors", "AIC", "n"]
    assert "x" not in rows_of(fastreg.compare(*fits, drop="x", errors=None))


def test_groups_penalties_and_lost_terms(data):
    lasso, aliased = (
        fastreg.lasso("y ~ x + z", data, alpha=0.5),
        fastreg.ols("y ~ x + I(2*x)", data),
    )
    groups = fastreg.ols("y ~ x", data.assign(half=data.id % 2), by="half")
    table = fastreg.compare([lasso, aliased, groups])
    rows = rows_of(table)
    assert cells_of(table.to_html())[0][1:] == ["(1)", "(2)", "half = 0", "half = 1"]
    assert "z" not in rows and rows["I(2 * x)"][1] == "aliased" and "*" not in rows["x"][0]
    assert rows["Method"][0] == "Lasso" and rows["Alpha"] == ["0.5", "", "", ""]


def test_names_stay_text_in_html_and_markdown(odd):
    cells = cells_of(odd.to_html())
    assert cells[0][1:] == ODD[:2] and {f"g[{level}]" for level in ODD} < {row[0] for row in cells}
    rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(odd.to_markdown())
    assert cells_of(rendered) == cells and "<em>" not in rendered and "<a " not in rendered


def test_names_stay_text_in_latex(odd):
    text = odd.to_latex()
    assert r"g[a\_b \& c\%]" in text and r"\textbackslash{}end\{tabular\}" in text
    assert "\n{}[const] &" in text and r"\times 10^{-1" in text
    rows = [line for line in text.splitlines() if "&" in line]
    assert {len(re.findall(r"(?<!\\)&", row)) for row in rows} == {2}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no TeX")
def test_the_latex_compiles(odd, tmp_path):
    odd.write(tmp_path / "table.tex")
    page = r"\documentclass{article}\begin{document}\input{table}\end{document}"
    (tmp_path / "page.tex").write_text(page)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "page.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


def test_writing(fits, tmp_path):
    table = fastreg.compare(fits)
    for name, text in {
        "t.md": table.to_markdown(),
        "t.txt": str(table),
        "t.html": table.to_html(),
    }.items():
        table.write(tmp_path / name)
        assert text in (tmp_path / name).read_text("utf-8")
    table.write(tmp_path / "t.parquet")
    written = pq.read_table(tmp_path / "t.parquet")
    assert written["coef"].to_pylist() == [value for fit in fits for value in fit.coef]
    with pytest.raises(fastreg.OptionError, match=r"\.tex"):
        table.write(tmp_path / "t.doc")


@pytest.mark.parametrize(
    "options",
    [{"keep": "w"}, {"stars": "yes"}, {"errors": "sd"}, {"names": ["a"]}, {"stats": ["nobs"]}],
)
def test_refusals(fits, options):
    with pytest.raises(fastreg.OptionError, match=next(iter(options))):
        fastreg.compare(fits, **options)


def test_maketables(fits):
    maketables = pytest.importorskip("maketables")
    stats = ["N", "se_type", "r2_within"]
    table = maketables.ETable(fits[:2], model_stats=stats, coef_fmt="b:.4f* [ci95l:.2f]").df
    x = fits[1]["x"]
    assert table.loc["coef", "x"].iloc[1] == f"{x.coef:.4f}*** [{x.lower:.2f}]"
    assert table.loc["fe", "id"].tolist() == ["-", "x"]
    assert table.loc["stats", "Observations"].tolist() == ["400", "400"]
    assert table.loc["stats", "S.E. type"].tolist() == ["classical", "clustered by id"]
    assert table.columns[0][0] == "y"
