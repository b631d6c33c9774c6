"""Checks of the CUDA backend that need no GPU, and the switch between CuPy and its stand-in."""

import os
import shutil
import sys
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

from fastreg import backends

STAND_IN = Path(__file__).parent / "stand_in"
_OURS = "fastreg.backends.cuda"
_stand_in_modules = {}


def lacking(reason):
    """Skip the test, unless this run has promised to make every check."""
    if os.environ.get("FASTREG_REQUIRE_DEVICE_CHECKS") == "1":
        pytest.fail(f"a device check cannot run: {reason}", pytrace=False)
    pytest.skip(reason)


def needed(module):
    try:
        return import_module(module)
    except ImportError:
        lacking(f"{module} is not installed")


@cache
def has_gpu():
    return "STAND_IN_SANITIZER" not in os.environ and backends.obstacle() is None


def _exchange(modules):
    """Put `modules` in place of CuPy and of those that import it, and return what was there."""
    bound = ("cupy.", "cupyx.", f"{_OURS}.")
    names = [name for name in list(sys.modules) if f"{name}.".startswith(bound)]
    before = {name: sys.modules.pop(name) for name in names}
    sys.modules.update(modules)
    vars(backends).pop("cuda", None)
    if _OURS in modules:
        backends.cuda = modules[_OURS]
    backends.obstacle.cache_clear()
    return before


def counted(stand_in, work):
    """What `work` asks of the card, once a first run has filled the caches."""
    work()
    stand_in.cuda.Device().synchronize()
    stand_in.card.counts.clear()
    stand_in.card.launched.clear()
    work()
    kinds = ("launches", "memsets", "uploads", "downloads", "waits")
    counts = {kind: stand_in.card.counts[kind] for kind in kinds}
    return SimpleNamespace(**counts, names=dict(stand_in.card.launched))


@contextmanager
def standing_in():
    """Within this, `import cupy` gives the stand-in, in child processes too."""
    if not shutil.which("g++"):
        lacking("the stand-in for a GPU needs g++")
    real = _exchange(_stand_in_modules)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "path", [str(STAND_IN), *sys.path])
            patch.setenv("PYTHONPATH", str(STAND_IN), prepend=os.pathsep)
            cupy = import_module("cupy")
            cupy.card.faults.clear()
            yield cupy
            assert not cupy.card.faults, cupy.card.faults[0]
    finally:
        _stand_in_modules.update(_exchange(real))
