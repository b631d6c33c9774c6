"""Behaving well inside someone else's process."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from reference import frame
from threadpoolctl import threadpool_info

import fastreg


def coefficients(seed):
    return fastreg.ols("y ~ a + b + g", frame(400, seed), threads=2).coef


def test_fits_from_several_threads(backend, blocks_of):
    blocks_of(100)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(
            list(pool.map(coefficients, range(8))), list(map(coefficients, range(8)))
        )


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_fit_after_fork(blocks_of):
    blocks_of(100)
    expected = coefficients(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(coefficients, [0]).get(60), expected)


def test_no_thread_setting_changes():
    def settings():
        return (
            pa.cpu_count(),
            pa.io_thread_count(),
            {p["filepath"]: p["num_threads"] for p in threadpool_info()},
        )

    data = {"X": np.random.default_rng(0).normal(size=(400, 200)), "y": np.arange(400)}
    fastreg.ols("y ~ X", data)
    before = settings()
    fastreg.ols("y ~ X", data, threads=7)
    assert settings() == before


def test_an_interrupt_does_not_wait_for_the_blocks_in_hand(blocks_of, monkeypatch):
    from fastreg.backends.cpu import Cpu

    release, finished = threading.Event(), []

    def stuck(*_):
        finished.append(release.wait(60))

    def pieces():
        yield from [frame(100)] * 3
        raise KeyboardInterrupt

    blocks_of(100)
    monkeypatch.setattr(Cpu, "add_grams", stuck)
    with pytest.raises(KeyboardInterrupt):
        fastreg.ols("y ~ a", pieces(), threads=2)
    assert not finished
    release.set()
