"""The CUDA side of the primitives' tests, under the address and thread sanitizers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from . import lacking

ROOT = Path(__file__).parents[2]
LIBRARIES = {"address": "libasan.so", "thread": "libtsan.so"}
# How a value is read has no bearing on races, nor has a size once the loops go round; and real
# threads are slow.
REPEATS = "every_type every_layout every_length ragged_columns inherited launches wide_sys 165 170"
# Of the programs' tests, those that between them take every path to memory.
PROGRAMS = {
    "address": "(any_order and (0- or 11-)) or compiled or ragged or registers",
    "thread": "False-11-long or False-0-runs or True-4-mixed",
}
CHOICES = {"address": "not tiles", "thread": f"not ({' or '.join(REPEATS.split())} or tiles)"}
CHOICES = {name: f"{CHOICES[name]} and (not test_programs or {PROGRAMS[name]})" for name in CHOICES}
# Each kernel keeps its threads, and in one process they would be more than the sanitizer can hold.
PARTS = ["test_grams", "test_solve or test_predictors or test_programs"]
PARTS.append(f"not ({' or '.join(PARTS)})")
SCRIPT = """
import sys, pytest
from fastreg_kernels import cuda
choice, old, new = sys.argv[1:]
source = cuda.source
cuda.source = lambda *variant: source(*variant).replace(old, new)
options = ["-qsx", "-p", "no:cacheprovider", "-m", "cuda", "-k", choice]
sys.exit(pytest.main([*options, "tests/backends"]))
"""

pytestmark = pytest.mark.slow


def library(name):
    found = subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
    if not os.path.isabs(found):
        lacking(f"g++ has no {name}")
    return found


def sanitized(sanitizer, choice, old="", new=""):
    environment = {
        **os.environ,
        "STAND_IN_SANITIZER": sanitizer,
        # A sanitizer must be loaded first, and it wraps the C++ library's exceptions.
        "LD_PRELOAD": f"{library(LIBRARIES[sanitizer])} {library('libstdc++.so')}",
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "kernels")]),
        "ASAN_OPTIONS": "detect_leaks=0",
        "TSAN_OPTIONS": "halt_on_error=1:atexit_sleep_ms=0",
        "OPENBLAS_NUM_THREADS": "1",  # Its own locks are hidden from the sanitizer.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, "-c", SCRIPT, choice, old, new]
    return subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=900
    )


@pytest.mark.parametrize("sanitizer", LIBRARIES)
def test_the_kernels_are_clean(stand_in, sanitizer):
    passed = 0
    for part in PARTS if sanitizer == "thread" else ["test"]:
        run = sanitized(sanitizer, f"{CHOICES[sanitizer]} and ({part})")
        assert run.returncode == 0, run.stdout + run.stderr
        passed += int(re.search(r"(\d+) passed", run.stdout)[1])
    assert passed > 100


def test_a_planted_read_past_the_end_is_found(stand_in):
    run = sanitized("address", "test_ragged_rows", "row : stop - 1", "row : stop")
    assert run.returncode and "heap-buffer-overflow" in run.stderr


def test_a_planted_race_is_found(stand_in):
    barrier = "__syncthreads();\n        for (int i = y;"
    run = sanitized("thread", "test_ragged_sizes", barrier, "for (int i = y;")
    assert run.returncode and "data race" in run.stderr and "widen" in run.stderr
