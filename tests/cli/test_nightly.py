"""The command line as a nightly job uses it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import frame
from typer.testing import CliRunner

import fastreg
from fastreg.cli import app

DAYS = [frame(seed=seed).assign(id=np.arange(240) // 2) for seed in range(3)]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, day in enumerate(DAYS):
        day.to_csv(f"{number}.csv", index=False)


def run(line, *more, code=0):
    outcome = CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False)
    assert outcome.exit_code == code, outcome.output
    return outcome


def as_json(line):
    return json.loads(run(line, "--json").stdout, parse_constant=pytest.fail)


def test_a_total_is_kept_in_place():
    for day in range(3):
        run(f"moments y~a {day}.csv --by g --by h --label {day} --out {day}.m")
        old = ["--subtract", "0.m"] if day == 2 else []
        run(f"moments {day}.m --update total --discount 0.5", *old)
    state = Path("total").read_bytes()
    assert "labelled '2'" in run("moments 2.m --update total --discount 0.5", code=1).stderr
    assert "never added" in run("moments --update total --subtract 0.m", code=1).stderr
    assert Path("total").read_bytes() == state
    rows = pd.concat([DAYS[1].assign(f=0.5), DAYS[2].assign(f=1.0)])
    for option, by in (("--by h", "h"), ("--pooled", None), ("", ["g", "h"])):
        expected = fastreg.ols("y ~ a", rows, freq="f", by=by)
        assert_allclose(as_json(f"ols y~a total {option}")["se"], expected.se)
    found = as_json("moments y~a 0.csv --by g --by h total --out total")
    assert (found["n"], found["parts"]) == (600, 3)


def test_a_total_that_cannot_be_written_or_has_changed_stays_as_it_is(monkeypatch):
    run("moments y~a 0.csv --update total")
    state, gather = Path("total").read_bytes(), fastreg.moments
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError(28, "Full")))
        assert "No space" in run("moments y~a 1.csv --update total", code=1).stderr
    assert Path("total").read_bytes() == state
    assert sorted(path.name for path in Path().iterdir()) == ["0.csv", "1.csv", "2.csv", "total"]

    def while_another_job_ends(*arguments, **keywords):
        (fastreg.load("total") + gather("y~a", "2.csv")).save("total")
        return gather(*arguments, **keywords)

    monkeypatch.setattr(fastreg, "moments", while_another_job_ends)
    assert "Another job" in run("moments y~a 1.csv --update total", code=1).stderr
    assert fastreg.load("total").n == 480


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("moments y~a 0.csv", "either --out"),
        ("moments --update total", "Give a formula"),
        ("moments y~a 0.csv --update 1.csv", "not a model or moments"),
        ("moments y~a 0.csv --update 0.csv", "one of the inputs"),
        ("moments y~a 0.csv --out m --discount 0.5", "--update"),
        ("moments y~a 0.csv --update m --subtract old", "no saved moments"),
        ("moments y~a 0.csv --out m --min-rows 3", "when moments are fitted"),
        ("ols y~a 0.csv --wide", "needs --out"),
        ("ols y~a 0.csv --pooled --by g", "either --by or --pooled"),
        ("ols y~a 0.csv --min-rows 3", "by= is --by"),
    ],
)
def test_mistakes(line, message):
    assert message in run(line, code=1).stderr


def test_many_groups_get_a_summary_and_their_models_go_to_a_file():
    found = as_json(
        "ols y~a 0.csv 1.csv --by id --test 0.2 --min-rows 3 --out m.csv --wide --save m"
    )
    table = pd.read_csv("m.csv")
    assert (found["models"], len(table), found["total"]["n"]) == (120, 120, 384)
    assert found["statuses"] == table.status.value_counts().to_dict()
    assert len(json.dumps(found)) < 600
    assert "--out writes them all" in run("score m 2.csv --json").stderr
    scores = as_json("score m 2.csv --out s.csv")
    assert set(scores) == {"models", "total"}
    assert scores["total"]["mse"] == pytest.approx(as_json("score m 2.csv --pooled")["mse"])
    assert len(pd.read_csv("s.csv")) == 120
    few = as_json("ols y~a 0.csv --by h")
    assert (few["statuses"], few["keys"], len(few["coef"])) == ({"ok": 2}, {"h": ["p", "q"]}, 2)


def test_a_fallback():
    run("ols y~a 0.csv --by g --where g!='east' --save own")
    run("ols y~b 0.csv --save whole")
    own, whole = fastreg.load("own"), fastreg.load("whole")
    found = as_json("predict own 1.csv --fallback whole")
    assert_allclose(found["prediction"], own.predict(DAYS[1], fallback=whole))
    assert found["status"] == np.where(DAYS[1].g == "east", "fallback", "ok").tolist()
    typed = as_json("predict own --at g=east --at a=1 --at b=0 --fallback whole --no-status")
    assert typed == {
        "g": ["east"],
        "a": [1],
        "b": [0],
        "prediction": [pytest.approx(whole.coef[0])],
    }
    assert as_json("score own 1.csv --pooled --fallback whole")["n"] == 240
