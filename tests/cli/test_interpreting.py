"""Summaries, estimates, margins and comparisons on the command line."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import fastreg
from fastreg.cli import app

ADS = str(Path(__file__).parents[2] / "examples" / "ads.csv")
FORMULA, OTHER = "sales ~ TV * radio + region", "sales ~ TV"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, code=0):
    outcome = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert outcome.exit_code == code, outcome.output
    return outcome.stderr if code else outcome.stdout.rstrip("\n")


def test_a_saved_model_is_read_as_in_python():
    run("ols", FORMULA, ADS, "--cov", "hc1", "--save", "m.json")
    fit = fastreg.load("m.json")
    options = ["--keep", "TV", "--drop", "radio", "--anova", "--importance", "--level", "0.9"]
    summary = fit.summary("TV", "radio", anova=True, importance=True, level=0.9)
    assert run("summary", "m.json", *options) == str(summary)
    found = json.loads(run("estimate", "m.json", "--level", "0.9", "--json", "--", "-TV/radio"))
    assert found == {"estimates": [fit.estimate("-TV/radio", 0.9).to_dict()]}
    text = run("margins", "m.json", ADS, "--where", "TV > 50", "--keep", "TV", "--out", "m.parquet")
    assert pq.read_table("m.parquet") == (expected := fit.margins(ADS, "TV > 50", keep="TV"))
    assert f"{expected['effect'][0].as_py():.6g}" in text


def test_a_fit_adds_what_is_asked_for():
    options = ["--where", "TV > 50", "--anova", "--margins", "--estimate", "TV + radio"]
    found = json.loads(run("ols", FORMULA, ADS, *options, "--json"))
    fit = fastreg.ols(FORMULA, ADS, where="TV > 50")
    assert found["margins"] == fit.margins(ADS, "TV > 50").to_pydict()
    assert found["anova"] == fit.anova().to_pydict()
    assert found["estimates"] == [fit.estimate("TV + radio").to_dict()]
    text = run("ols", FORMULA, ADS, *options)
    assert "Average marginal effects" in text and str(fit.estimate("TV + radio")) in text
    by = json.loads(run("ols", OTHER, ADS, "--by", "region", "--margins", "--json"))
    assert by["margins"]["effect"] == pytest.approx([coef[1] for coef in by["coef"]])


def test_also_prints_and_writes_a_comparison():
    fits = fastreg.ols([FORMULA, OTHER], ADS)
    assert run("ols", FORMULA, ADS, "--also", OTHER, "--out", "t.tex") == str(fastreg.compare(fits))
    assert Path("t.tex").read_text() == fastreg.compare(fits).to_latex() + "\n"
    options = ["--stars", "0.1", "--errors", "t", "--digits", "2", "--stats", "aic", "--keep", "TV"]
    expected = fastreg.compare(fits, stars=[0.1], errors="t", digits=2, stats="aic", keep="TV")
    assert run("ols", FORMULA, ADS, "--also", OTHER, *options) == str(expected)
    run("ols", OTHER, ADS, "--out", "one.md", "--save", "one.json")
    assert Path("one.md").read_text("utf-8") == fastreg.compare(fits[1]).to_markdown() + "\n"
    found = run("compare", "one.json", "--name", "short", "--label", "TV=Television")
    assert found == str(fastreg.compare({"short": fits[1]}, labels={"TV": "Television"}))


@pytest.mark.parametrize(
    "options, advice",
    [
        (["--also", FORMULA, "--margins"], "--margins is for one formula"),
        (["--also", FORMULA, "--out", "t.doc"], ".tex"),
        (["--by", "region", "--anova"], "for one model"),
        (["--stars", "none"], "--also"),
        (["--level", "0.05"], "give 0.95"),
        (["--out", "t.md", "--wide"], "--wide"),
    ],
)
def test_refusals(options, advice):
    assert advice in run("ols", OTHER, ADS, *options, code=1)
    assert not list(Path().iterdir())


def test_a_family_takes_its_shape():
    found = run("glm", OTHER, ADS, "--family", "tweedie", "--power", "1.3", "--json")
    assert json.loads(found)["coef"] == [*fastreg.glm(OTHER, ADS, family="tweedie", power=1.3).coef]
    found = run("glm", OTHER, ADS, "--family", "negative_binomial", "--theta", "4", "--json")
    assert json.loads(found)["theta"] == 4


def test_a_penalty_takes_a_family():
    options = ["--family", "gamma", "--offset", "log(1 + radio)", "--unpenalised", "TV"]
    options += ["--alpha", "0.1", "--alpha", "0.001", "--cv", "3", "--rule", "1se", "--json"]
    keywords = {"family": "gamma", "offset": "log(1 + radio)", "unpenalised": ["TV"]}
    fit = fastreg.lasso(FORMULA, ADS, alpha=[0.1, 0.001], cv=3, rule="1se", **keywords)
    assert json.loads(run("lasso", FORMULA, ADS, *options))["coef"] == [*fit.coef]
