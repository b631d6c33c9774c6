from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(params=["cpu"])
def backend(request, monkeypatch):
    """Runs the test once on each backend, which becomes the default for every call in it."""
    monkeypatch.setenv("FASTREG_BACKEND", request.param)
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
        monkeypatch.setattr("fastreg.engine.job.block_rows", lambda columns: rows)
        monkeypatch.setattr("fastreg.sources.memory._HOST_VALUES", 0)
        monkeypatch.setattr("fastreg.sources.memory._DEVICE_VALUES", 0)
        monkeypatch.setattr("fastreg.sources.csv.chunks.CHUNK_BYTES", 24 * rows)
        monkeypatch.setattr("fastreg.fitting.linear._ALWAYS_EXACT", 0)

    return cut
