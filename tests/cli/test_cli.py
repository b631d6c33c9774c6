import json
import os
import pty
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import CURVE, frame
from typer.testing import CliRunner

import fastreg
from fastreg.cli import app

COMMAND = [sys.executable, "-m", "fastreg"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame().to_csv("d.csv", index=False)
    pd.DataFrame(CURVE).to_csv("curve.csv", index=False)


def run(*arguments, code=0):
    outcome = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert outcome.exit_code == code, outcome.output
    return outcome


def as_json(*arguments):
    return json.loads(run(*arguments, "--json").stdout, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (
            ["ols", "y ~ a + g", "--weights", "w", "--cluster", "firm", "--test", "0.25"],
            {"weights": "w", "cluster": "firm", "test": 0.25},
        ),
        (
            ["ols", "y ~ a + I(2*a)", "--by", "g", "--by", "h", "--where", "b > 0"],
            {"by": ["g", "h"], "where": "b > 0"},
        ),
        (
            ["ridge", "y ~ a + b", "--alpha", "3", "--no-standardize"],
            {"alpha": 3, "standardize": False},
        ),
        (
            ["lasso", "y ~ a + b", "--cv", "3", "--positive", "--seed", "4"],
            {"cv": 3, "positive": True, "seed": 4},
        ),
        (
            ["elastic-net", "y ~ a + b", "--cv", "k", "--l1-ratio", "0.2"],
            {"cv": "k", "l1_ratio": 0.2},
        ),
        (
            ["glm", "k ~ a", "--family", "poisson", "--offset", "log(w)"],
            {"family": "poisson", "offset": "log(w)"},
        ),
        (
            ["nls", "y ~ p*a + q", "--start", "p=1", "--start", "q", "--bounds", "p=:1.5"],
            {"start": {"p": 1, "q": None}, "bounds": {"p": (None, 1.5)}},
        ),
    ],
)
def test_subcommands_mirror_the_functions(backend, arguments, options):
    expected = getattr(fastreg, arguments[0].replace("-", "_"))(
        arguments[1], "d.csv", **options
    ).to_dict()
    found = as_json(*arguments, "d.csv", "--backend", backend)
    assert {**found, "seconds": 0} == {**expected, "seconds": 0}
    assert found["backend"] == backend


def test_fit_save_predict_and_score():
    assert (
        "rows/s"
        in run("ols", "log(c) ~ a + g", "d.csv", "--save", "m.json", "--out", "coef.csv").stdout
    )
    fit = fastreg.load("m.json")
    assert_allclose(pd.read_csv("coef.csv").se, fit.se)
    typed = as_json(
        "predict",
        "m.json",
        "--at",
        "a=1",
        "--at",
        "a=2.5",
        "--at",
        "g=east",
        "--interval",
        "confidence",
    )
    assert_allclose(
        typed["upper"], fit.predict_interval({"a": [1, 2.5], "g": "east"}, "confidence")["upper"]
    )
    assert (
        "scale of log(c)"
        in run("predict", "m.json", "d.csv", "--out", "p.parquet", "--keep", "firm").stderr
    )
    assert_allclose(pd.read_parquet("p.parquet").prediction, fit.predict("d.csv"))
    assert len(run("predict", "m.json", "d.csv").stdout.splitlines()) == 241
    assert as_json("score", "m.json", "d.csv") == fit.score("d.csv").to_dict()


def test_score_takes_a_condition():
    run("ols", "y ~ a", "d.csv", "--save", "m.json")
    expected = fastreg.load("m.json").score(pd.read_csv("d.csv").query("b > 0")).to_dict()
    assert as_json("score", "m.json", "d.csv", "--where", "b > 0") == pytest.approx(expected)


def test_moments_are_built_merged_and_fitted():
    run("moments", "y ~ a + g", "d.csv", "--where", "b > 0", "--out", "early")
    assert (
        as_json("moments", "early", "y ~ a + g", "d.csv", "--where", "b <= 0", "--out", "all")["n"]
        == 240
    )
    assert_allclose(as_json("ols", "y ~ g", "all")["coef"], fastreg.ols("y ~ g", "d.csv").coef)
    assert "count twice" in run("moments", "all", "early", "--out", "twice", code=1).stderr
    run("moments", "y ~ a + g", "d.csv", "--where", "a > 2", "--label", "x", "--out", "x")
    assert as_json("moments", "early", "x", "--out", "both")["n"] > 240


def test_describe_info_and_lists_of_formulas():
    assert as_json("describe", "d.csv")["shape"] == [240, 10]
    assert as_json("info")["reason"] == "it was asked for"
    assert [
        fit["names"][1] for fit in as_json("ols", "y ~ a", "d.csv", "--also", "y ~ b")["fits"]
    ] == ["a", "b"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ols", "y ~ yaer", "d.csv"], "Did you mean 'year'"),
        (["ols", "y ~ a", "e.csv"], "no file 'e.csv'"),
        (["ols", "y ~ a", "d.csv", "--out", "d.csv"], "one of the inputs"),
        (["ols", "y ~ a", "d.csv", "--save", "nowhere/m.json"], "no folder"),
        (["ols", "y ~ a", "d.csv", "--out", "coef.xlsx"], "Cannot tell the format"),
        (["nls", "y ~ a*t + b", "curve.csv", "--start", "a=1"], "start= is --start"),
        (["nls", "y ~ a*t", "curve.csv", "--start", "a=one"], "needs a number"),
        (["predict", "d.csv", "d.csv"], "not a model"),
        (["lasso", "y ~ a", "d.csv", "--cv", "²"], "no column"),
        (["ols", "y ~ a", "d.csv", "--types", "\udcff=text"], "UTF-8"),
    ],
)
def test_a_mendable_error_is_a_short_message(arguments, message):
    outcome = run(*arguments, code=1)
    assert (outcome.stdout, outcome.stderr[:7]) == ("", "error: ")
    assert message in outcome.stderr
    error = json.loads(run(*arguments, "--json", code=1).stdout)["error"]
    assert message in error["message"]
    assert issubclass(getattr(fastreg, error["type"]), fastreg.FastregError)


def test_a_mistake_in_the_options_is_json_too():
    outcome = run("ols", "y ~ a", "d.csv", "--json", "--no\x1b[2J", code=2)
    assert json.loads(outcome.stdout)["error"]["type"] == "OptionError"
    assert "\x1b" not in outcome.stderr


def test_memory_is_an_option_of_every_subcommand_that_reads():
    run("ols", "y ~ a", "d.csv", "--memory", "1GB", "--save", "m.json")
    for arguments in (["glm", "h ~ a"], ["describe"], ["predict", "m.json"], ["score", "m.json"]):
        run(*arguments, "d.csv", "--memory", "1GB")
        assert "'lots'" in run(*arguments, "d.csv", "--memory", "lots", code=1).stderr


def test_an_output_is_refused_where_the_next_run_would_read_it():
    assert "next read" in run("ols", "y ~ a", "d*.csv", "--out", "d2.csv", code=1).stderr
    run("ols", "y ~ a", "d*.csv", "--out", "e.csv")


@pytest.mark.sweep
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
@pytest.mark.parametrize(
    "arguments", [["--help"], ["ols", "y ~ a", "d.csv", "--json"], ["predict", "m.json", "d.csv"]]
)
def test_a_full_disk_for_standard_output(arguments):
    fastreg.ols("y ~ a", "d.csv").save("m.json")
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, *arguments], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert done.stderr == b"error: Cannot write to standard output: No space left on device.\n"


@pytest.mark.parametrize(
    "arguments", [["predict", "m.json", "d.csv"], ["ols", "y ~ a", "-", "--report", "r.html"]]
)
def test_no_room_for_temporary_files(arguments):
    fastreg.ols("y ~ a", "d.csv").save("m.json")
    fastreg.load("m.json").predict("d.csv")  # So that there is no kernel left to cache.
    cramp = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1000, 1000))
    with open("d.csv") as rows:
        done = subprocess.run(
            [*COMMAND, *arguments], stdin=rows, capture_output=True, text=True, preexec_fn=cramp
        )
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: ")
    assert "Set TMPDIR" in done.stderr


def test_kept_text_is_exact_in_a_pipe_and_harmless_on_a_terminal():
    fastreg.ols("y ~ a", "d.csv").save("m.json")
    pd.DataFrame({"a": [1], "note": ["x\x1b]0;title\x07"]}).to_parquet("new.parquet")
    arguments = ["predict", "m.json", "new.parquet", "--keep", "note"]
    assert b"x\x1b]0;title\x07" in run(*arguments).stdout_bytes
    main, terminal = pty.openpty()
    subprocess.run([*COMMAND, *arguments], stdout=terminal, check=True)
    assert rb"x\x1b]0;title\x07" in os.read(main, 1000)


@pytest.mark.filterwarnings("default::fastreg.ConvergenceWarning")
def test_no_convergence_is_a_warning_and_a_failure():
    outcome = run(
        "nls", "y ~ a*b*t", "curve.csv", "--start", "a=1", "--start", "b=1", "--json", code=3
    )
    assert json.loads(outcome.stdout)["converged"] is False
    assert outcome.stderr.startswith("warning: The fit did not converge")
    run("glm", "I(t > 3) ~ t", "curve.csv", "--save", "m.json", code=3)
    for arguments in (["predict"], ["predict", "--out", "p.csv"], ["score"]):
        outcome = run(*arguments, "m.json", "curve.csv", code=3)
        assert outcome.stdout and "The saved model did not converge" in outcome.stderr


def test_two_digit_years_by_following_the_advice():
    days = ["30-Dec-68", "31-Dec-68", "01-Jan-69", "02-Jan-69"]
    pd.DataFrame({"t": days, "y": [1, 3, 2, 6]}).to_csv("old.csv", index=False)
    assert "--first-year" in run("ols", "y ~ t", "old.csv", code=1).stderr
    assert as_json("ols", "y ~ t", "old.csv", "--first-year", "1930")["coef"][1] == pytest.approx(
        1.4
    )


def test_standard_input():
    with open("d.csv") as rows:
        printed = subprocess.check_output(
            [*COMMAND, "ols", "y ~ a", "-", "--cov", "hc1", "--json"], stdin=rows
        )
    assert_allclose(json.loads(printed)["se"], fastreg.ols("y ~ a", "d.csv", cov="hc1").se)


def test_progress_on_a_terminal_and_ctrl_c():
    fastreg.ols("y ~ x", {"x": [1, 2], "y": [1, 2]}).save("m.json")
    main, terminal = pty.openpty()
    os.set_blocking(main, False)
    arguments, shown = [*COMMAND, "predict", "m.json", "-", "--out", "p.csv"], b""
    environment = {**os.environ, "TERM": "xterm"}
    # A test run in the background of a shell would pass on its deafness to Ctrl-C.
    hears = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stderr=terminal, env=environment, preexec_fn=hears
    ) as process:
        process.stdin.write(b"x\n")
        deadline = time.monotonic() + 100
        while b"Predicting" not in shown and time.monotonic() < deadline:
            process.stdin.write(b"1.2345678\n" * 100_000)
            with suppress(BlockingIOError):
                shown += os.read(main, 1 << 16)
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert b"Predicting" in shown
    assert sorted(os.listdir()) == ["curve.csv", "d.csv", "m.json"]


def test_a_small_job_loads_only_what_it_needs():
    code = (
        "import fastreg, sys; heavy = {'cupy', 'pandas', 'matplotlib', 'sklearn', 'dask'}\n"
        "assert not {'numba', *heavy} & set(sys.modules)\n"
        "str(fastreg.ols('y ~ a + g', 'd.csv', backend='auto'))\n"
        "assert not heavy & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", code], check=True, env={**os.environ, "FASTREG_BACKEND": ""}
    )
    assert np.isfinite(fastreg.ols("y ~ a + g", "d.csv").coef).all()
