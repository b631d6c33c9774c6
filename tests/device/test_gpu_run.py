"""The benchmarks and `ci/gpu`, run dry so that they still work on the day that there is a GPU."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from . import has_gpu, lacking

ROOT = Path(__file__).parents[2]


@pytest.fixture
def gpu(stand_in):
    module = runpy.run_path(ROOT / "benchmarks" / "gpu.py")["main"].__globals__
    module["REPEATS"] = 1
    return module


def test_the_torch_peers_solve_the_same_problems(gpu):
    torch = pytest.importorskip("torch")
    design, data = gpu["problem"](200, 4)
    x, y, keys = design.get(), data["y"].get(), np.arange(200) % 2
    tensors = [torch.from_numpy(array) for array in (x, y, keys)]
    for peer in ("normal_equations", "least_squares"):
        np.testing.assert_allclose(gpu[peer](torch, *tensors[:2]), np.linalg.lstsq(x, y)[0])
    each = [np.linalg.lstsq(x[key::2], y[key::2])[0] for key in range(2)]
    np.testing.assert_allclose(gpu["grouped_equations"](torch, *tensors), each)


@pytest.mark.parametrize(
    ("part", "arguments", "count"),
    [
        ("narrow", (1e-5, (8,)), 5),
        ("wide", (1e-5, (48,)), 1),
        ("streamed", (1e-5, (45,)), 3),
        ("auto", (1e-5, (8,)), 3),
        ("groups", (1e-5,), 2),
        ("logistic", (2e-5,), 1),
        ("curves", (1e-5,), 1),
        ("features", (2e-5,), 12),
    ],
)
def test_each_part_runs_and_its_answers_agree(gpu, monkeypatch, part, arguments, count):
    def with_numpy(_, design, y, keys=None):
        x, y = design.get(), y.get()
        if keys is None:
            return gpu["Timed"](1.0, np.linalg.lstsq(x, y)[0])
        chosen = [keys.get() == key for key in range(int(keys.max()) + 1)]
        return gpu["Timed"](1.0, np.array([np.linalg.lstsq(x[c], y[c])[0] for c in chosen]))

    gpu["with_torch"] = with_numpy
    monkeypatch.delenv("FASTREG_BACKEND")
    rows = list(gpu["PARTS"][part](*arguments))
    assert len(rows) == count and "FAIL" not in dict(rows), rows


@pytest.mark.parametrize(
    ("seconds", "answer", "mark"),
    [(3.0, 1.0, "ok"), (1.5, 1.0, "MISS"), (3.0, 1.001, "FAIL"), (3.0, np.nan, "FAIL")],
)
def test_a_row_passes_only_if_it_is_right_and_fast(gpu, capsys, seconds, answer, mark):
    ours, theirs = gpu["Timed"](1.0, np.ones(2)), gpu["Timed"](seconds, np.array([1, answer]))
    row = gpu["against"]("work", ours, "a peer", theirs, 2)
    assert gpu["report"]("part", iter([row])) == (mark == "ok")
    assert capsys.readouterr().out.startswith(mark)


@pytest.fixture
def ci_gpu(tmp_path):
    if sys.platform != "linux":
        lacking("ci/gpu needs Linux")

    def run(*options, python=sys.executable):
        command = [ROOT / "ci" / "gpu", tmp_path / "out", *options]
        environment = {**os.environ, "PYTHON": str(python)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return SimpleNamespace(status=done.returncode, table=done.stdout, complaint=done.stderr)

    return run


def test_ci_gpu_fails_where_there_is_no_gpu(ci_gpu):
    if has_gpu():
        pytest.skip("there is a GPU")
    run = ci_gpu()
    assert run.status == 1 and run.table.startswith("FAIL no usable GPU")
    assert "usage" in ci_gpu("--only", "nothing").complaint


def test_ci_gpu_carries_on_past_failures_and_runs_every_part(gpu, ci_gpu, tmp_path):
    python = tmp_path / "python"
    python.write_text(
        '#!/bin/sh\ncase "$*" in *pytest*) echo "1 failed"; exit 1;;\n'
        '*wide) echo crash; exit 139;; *gpu.py*) echo "ok   ran $2";; *) echo "Some card";; esac\n'
    )
    python.chmod(0o755)
    run = ci_gpu(python=python)
    assert run.status == 1 and "FAIL tests: 1 failed" in run.table
    assert "FAIL wide: crash" in run.table
    assert {*re.findall(r"ran (\w+)", run.table), "wide"} == set(gpu["PARTS"])
    assert "==== wide\ncrash" in (tmp_path / "out" / "gpu.log").read_text()
    run = ci_gpu("--only", "auto", python=python)
    assert run.status == 0 and re.findall(r"ran (\w+)", run.table) == ["auto"]
