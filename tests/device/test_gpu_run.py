"""The benchmarks and `ci/gpu`, run dry so that they still work on the day that there is a GPU."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from . import has_gpu, lacking

ROOT = Path(__file__).parents[2]
# What makes each part tiny, and its count of rows.
TINY = {
    "fixed": ((1e-5,), 2),
    "narrow": ((2e-6,), 4),
    "wide": ((1e-5, ((48, 1),)), 1),
    "groups": ((1e-5,), 1),
    "logistic": ((2e-5,), 2),
    "families": ((1e-5,), 4),
    "penalised": ((1e-4, 2), 2),
    "curves": ((1e-5,), 1),
    "features": ((2e-5,), 12),
    "windows": ((1e-5, 20), 3),
    "effects": ((3e-5,), 1),
    "parquet": ((1e-5, 45), 1),
    "host": ((1e-5, (45,)), 2),
    "auto": ((1e-5, (8,)), 1),
    "cores": ((1e-4,), 6),
}


@pytest.fixture
def gpu(stand_in, monkeypatch):
    """The benchmarks' modules, bound to the stand-in."""
    names = ("timing", "peers", "parts")
    modules = SimpleNamespace(**{name: import_module(f"benchmarks.gpu.{name}") for name in names})
    monkeypatch.setattr(modules.timing, "MOST_REPEATS", 1)
    monkeypatch.delenv("FASTREG_BACKEND")
    return modules


def on_the_cpu(work, *arrays):
    torch = pytest.importorskip("torch")
    answer = work(torch, *(torch.from_numpy(array.get()) for array in arrays))
    return SimpleNamespace(seconds=1.0, answer=answer.numpy())


def test_every_part_is_run_dry(gpu):
    assert TINY.keys() == gpu.parts.PARTS.keys()


@pytest.mark.parametrize("part", TINY)
def test_each_part_runs(gpu, monkeypatch, part):
    monkeypatch.setattr(gpu.peers, "in_torch", lambda *_: gpu.timing.Timed(np.inf, np.nan))
    arguments, count = TINY[part]
    rows = list(gpu.parts.PARTS[part](*arguments))
    failed = [row for row in rows if row.verdict == "**failed**" and "by nan" not in row.against]
    assert len(rows) == count and len(failed) == 0, rows
    assert sum("by nan" in row.against for row in rows) == (
        part in ("groups", "logistic", "curves")
    )


@pytest.mark.parametrize("part", ["fixed", "groups", "logistic", "curves"])
def test_pytorch_finds_the_same_answers(gpu, monkeypatch, part):
    monkeypatch.setattr(gpu.peers, "in_torch", on_the_cpu)
    rows = list(gpu.parts.PARTS[part](*TINY[part][0]))
    assert rows[-1].verdict != "**failed**", rows


@pytest.mark.parametrize(
    ("seconds", "answer", "verdict"),
    [(3.0, 1.0, "met"), (1.5, 1.0, "missed"), (3.0, 1.001, "failed"), (3.0, np.nan, "failed")],
)
def test_a_row_passes_only_if_it_is_right_and_fast(gpu, seconds, answer, verdict):
    timed = gpu.timing.Timed
    ours, theirs = timed(1.0, np.ones(2)), timed(seconds, np.array([1, answer]))
    assert gpu.timing.against("work", ours, "a peer", theirs, 2).verdict.strip("*") == verdict


def test_a_part_that_raises_or_crashes_does_not_stop_the_others(stand_in, tmp_path):
    (tmp_path / "run.py").write_text(
        "import os, sys\n"
        "from benchmarks.gpu.running import Row, run_all\n"
        "def raises(scale): yield Row('first'); raise ValueError('no')\n"
        "def crashes(scale): os._exit(139)\n"
        "def works(scale): yield Row('last', verdict='met')\n"
        "if __name__ == '__main__':\n"
        "    sys.exit(not run_all({f.__name__: f for f in (raises, crashes, works)}, 1))\n"
    )
    paths = os.pathsep.join([os.environ["PYTHONPATH"], str(ROOT), str(ROOT / "kernels")])
    command, environment = [sys.executable, tmp_path / "run.py"], os.environ | {"PYTHONPATH": paths}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    rows = [[cell.strip() for cell in line.split("|")] for line in done.stdout.splitlines()]
    assert done.returncode == 1 and [(row[2], row[-2]) for row in rows] == [
        ("first", ""),
        ("ValueError('no')", "**failed**"),
        ("It crashed or hung", "**failed**"),
        ("last", "met"),
    ]


@pytest.fixture
def ci_gpu(tmp_path):
    if sys.platform != "linux":
        lacking("ci/gpu needs Linux")

    def run(*steps, python=sys.executable):
        command = [ROOT / "ci" / "gpu", tmp_path / "out", *steps]
        environment = {**os.environ, "PYTHON": str(python), "COMMIT": "abc"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done.returncode, (tmp_path / "out" / "table.md").read_text()

    return run


def test_ci_gpu_fails_where_there_is_no_gpu(ci_gpu):
    if has_gpu():
        pytest.skip("there is a GPU")
    status, table = ci_gpu()
    assert status == 1 and "no usable GPU" in table


def test_ci_gpu_carries_on_past_failures_and_runs_what_is_chosen(ci_gpu, tmp_path):
    python = tmp_path / "python"
    python.write_text(
        '#!/bin/sh\ncase "$*" in *pytest*) echo "1 failed"; exit 1;;\n'
        '*nothing) echo "no such part" >&2; exit 2;;\n'
        '*benchmarks.gpu*) shift 2; echo "| ran $* | met |";; *) echo "a card";; esac\n'
    )
    python.chmod(0o755)
    heading = "Commit `abc`, on a card.\n\n"
    assert ci_gpu(python=python) == (
        1,
        f"{heading}- `tests` **failed**: 1 failed\n\n| ran  | met |\n",
    )
    assert ci_gpu("auto", "wide", python=python) == (0, f"{heading}\n| ran auto wide | met |\n")
    status, table = ci_gpu("nothing", python=python)
    assert status == 1 and "**failed**: no such part" in table
