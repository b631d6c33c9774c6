"""How a backend is chosen, and what is said when CUDA cannot be had."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import fastreg
from device import has_gpu, needed
from fastreg import backends
from fastreg.backends import Workload

DATA = {"x": [1.0, 2.0, 3.0], "y": [1.0, 3.0, 4.0]}
HUGE = Workload(10**7, 2000)


@pytest.fixture(autouse=True)
def _auto(_cpu_unless_asked, monkeypatch):
    monkeypatch.delenv("FASTREG_BACKEND")
    backends._warn_once.cache_clear()


def fail(error):
    def raising(*args, **keywords):
        raise error

    return raising


@pytest.mark.parametrize(
    ("work", "name", "reason"),
    [
        (Workload(1000, 5), "cpu", "too small"),
        (Workload(10**10, 20), "cpu", "copying"),
        (Workload(10**9, 100, passes=2), "cpu", "copying"),
        (Workload(10**10, 10), "cpu", "copying"),
        (Workload(10**9, 20, passes=10), "cuda", "large enough"),
        (Workload(10**7, 1000), "cuda", "large enough"),
        (Workload(10**8, 200), "cuda", "large enough"),
        (Workload(None, 5), "cpu", "too small"),
        (Workload(3, 2, device=0), "cuda", "the data is on a GPU"),
    ],
)
def test_what_auto_chooses(stand_in, work, name, reason):
    backend, said = backends.choose("auto", work, 16)
    assert backend.name == name and reason in said


def test_a_gpu_that_has_started_is_worth_a_smaller_job(stand_in):
    work = Workload(200_000, 1000)
    names = [backends.choose(name, work, 16)[0].name for name in ("auto", "cuda", "auto")]
    assert names == ["cpu", "cuda", "cuda"]


def test_a_small_fit_never_imports_cupy():
    script = f"import sys, fastreg; fastreg.ols('y ~ x', {DATA}); sys.exit('cupy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)


def test_the_keyword_overrides_the_environment(stand_in, monkeypatch):
    monkeypatch.setenv("FASTREG_BACKEND", "cuda")
    chosen = [fastreg.ols("y ~ x", DATA, backend=name).backend for name in (None, "auto", "cpu")]
    assert chosen == ["cuda", "cuda", "cpu"]


def test_an_unknown_backend_is_refused(monkeypatch):
    with pytest.raises(fastreg.OptionError, match="'auto', 'cpu', 'cuda'"):
        fastreg.ols("y ~ x", DATA, backend="gpu")
    monkeypatch.setenv("FASTREG_BACKEND", "metal")
    with pytest.raises(fastreg.OptionError, match="metal"):
        fastreg.ols("y ~ x", DATA)


def test_the_cpu_does_not_fetch_data_from_a_gpu(stand_in):
    with pytest.raises(fastreg.BackendError, match="The data is on a GPU"):
        fastreg.ols("y ~ x", {"x": stand_in.arange(3), "y": DATA["y"]}, backend="cpu")


def assert_quietly_absent(reason):
    with pytest.raises(fastreg.BackendError, match=f"cannot run: {reason}"):
        fastreg.ols("y ~ x", DATA, backend="cuda")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        backend, said = backends.choose("auto", HUGE, 1)
    assert backend.name == "cpu" and said.startswith(reason)


def test_without_cupy(monkeypatch, request):
    monkeypatch.setattr(backends, "find_spec", lambda name: None)
    backends.obstacle.cache_clear()
    request.addfinalizer(backends.obstacle.cache_clear)
    assert_quietly_absent("CuPy is not installed")


def test_real_cupy_without_a_gpu():
    needed("cupy")
    if has_gpu():
        pytest.skip("there is a GPU")
    assert_quietly_absent("there is no GPU")


@pytest.mark.parametrize("status", [0, 35, 100])
def test_without_a_driver_or_a_card(stand_in, monkeypatch, status):
    runtime = stand_in.cuda.runtime
    count = fail(runtime.CUDARuntimeError(status)) if status else lambda: 0
    monkeypatch.setattr(runtime, "getDeviceCount", count)
    assert_quietly_absent("there is no GPU")


@pytest.mark.parametrize(
    ("target", "broken", "cause"),
    [
        ("cupy.ndarray.__matmul__", fail(ImportError("no libcublas.so\nin any folder")), "cublas"),
        ("cupy.RawKernel.__call__", fail(RuntimeError("no kernel image")), "no kernel image"),
        ("cupy.RawKernel.__call__", lambda *args, **keywords: None, "came out wrong"),
    ],
)
def test_a_broken_cupy_warns_once_and_only_auto_falls_back(
    stand_in, monkeypatch, target, broken, cause
):
    monkeypatch.setattr(target, broken)
    monkeypatch.setattr(backends, "_why_not_worth_it", lambda work, threads: None)
    with pytest.warns(fastreg.FastregWarning, match=f"does not work.*{cause}") as caught:
        fits = [fastreg.ols("y ~ x", DATA) for _ in range(3)]
    assert len(caught) == 1 and {fit.backend for fit in fits} == {"cpu"}
    np.testing.assert_allclose(fits[0].coef, [-1 / 3, 1.5])
    with pytest.raises(fastreg.BackendError, match=cause):
        fastreg.ols("y ~ x", DATA, backend="cuda")
