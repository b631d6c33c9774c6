import gc
import os
from collections import Counter
from pathlib import Path

import pytest
from device import has_gpu, standing_in

SHARED = Path(__file__).parents[2] / "shared" / "data"
MARKERS = {
    "cuda": "runs on a GPU, or on its stand-in if there is none",
    "large": "too slow for the stand-in, and skipped there",
    "slow": "left to ci/checks by the README's command",
    "sweep": "has many cases, of which only the first and every seventh after it are not slow",
}


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    cases = Counter()
    for item in items:
        if "cupy" in getattr(item, "fixturenames", ()):
            item.add_marker("cuda")
        if item.get_closest_marker("sweep") and not item.get_closest_marker("slow"):
            # A prime, so that the cases which stay go round the values of each parameter.
            if cases[item.function] % 7:
                item.add_marker("slow")
            cases[item.function] += 1


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks every test, and every library that they import.


@pytest.fixture
def stand_in():
    """The stand-in for CuPy, even where there is a GPU."""
    with standing_in() as module:
        yield module


@pytest.fixture
def cupy(request, monkeypatch):
    """CuPy if a GPU is usable, and otherwise its stand-in. CUDA becomes the default backend."""
    monkeypatch.setenv("FASTREG_BACKEND", "cuda")
    if has_gpu():
        return pytest.importorskip("cupy")
    if os.environ.get("FASTREG_REQUIRE_GPU") == "1":
        pytest.fail("there is no usable GPU", pytrace=False)
    if request.node.get_closest_marker("large"):
        pytest.skip("too large for the stand-in")
    return request.getfixturevalue("stand_in")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.slow])])
def backend(request, monkeypatch):
    """Runs the test once on each backend, which becomes the default for every call in it."""
    monkeypatch.setenv("FASTREG_BACKEND", request.param)
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return request.param


@pytest.fixture(autouse=True)
def _cpu_unless_asked(monkeypatch):
    monkeypatch.setenv("FASTREG_BACKEND", "cpu")


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the public reference data is not beside the checkout")
    return SHARED


@pytest.fixture
def blocks_of(monkeypatch):
    """Cuts data into blocks of about this many rows, summed as those of a large input would be."""

    def cut(rows):
        monkeypatch.setattr("fastreg.tuning.block_rows", lambda *sizes: rows)
        monkeypatch.setattr("fastreg.tuning.FEW_VALUES", 0)
        monkeypatch.setattr("fastreg.design.encoders._VALUES_TO_PUT_OFF", 2)
        monkeypatch.setattr("fastreg.sources.memory._HOST_VALUES", 0)
        monkeypatch.setattr("fastreg.sources.memory._DEVICE_VALUES", 0)
        monkeypatch.setattr("fastreg.sources.csv.chunks.CHUNK_BYTES", 24 * rows)
        monkeypatch.setattr("fastreg.tuning.ALWAYS_EXACT_PRODUCTS", 0)

    return cut


@pytest.fixture(params=["small", "large"])
def either_path(request, blocks_of):
    """Runs the test as small data goes, and again in several blocks of float64 sums."""
    if request.param == "large":
        blocks_of(5)
    return request.param
