"""The stand-in finds each kind of fault that it is there to find, and then leaves no trace."""

import os
import sys
from importlib import import_module

import numpy as np
import pytest

import fastreg
from fastreg import backends
from fastreg_kernels import cuda as kernels

from . import STAND_IN, counted, has_gpu, lacking, standing_in

SCALE = """
typedef long long i64;
extern "C" __global__ void scale(const double* from, i64 count, double by, double* to) {
    if (threadIdx.x < count) __syncthreads();
    if (threadIdx.x < count) to[threadIdx.x] = by * from[threadIdx.x];
}
"""


@pytest.mark.parametrize(
    "misuse",
    [
        lambda xp, device, host: np.asarray(device),
        lambda xp, device, host: host[device.astype(int)],
        lambda xp, device, host: host.__setitem__(slice(None), device),
        lambda xp, device, host: device.__setitem__(slice(None), host),
        lambda xp, device, host: device + host,
        lambda xp, device, host: host * device,
        lambda xp, device, host: device @ host,
        lambda xp, device, host: device + [1, 2, 3],  # noqa: RUF005
        lambda xp, device, host: xp.sqrt(host),
        lambda xp, device, host: xp.where(True, device, 0),
        lambda xp, device, host: np.concatenate([device, host]),
        lambda xp, device, host: device.sum(where=device > 0),
    ],
)
def test_host_and_device_arrays_do_not_mix(stand_in, misuse):
    with pytest.raises((TypeError, ValueError, IndexError)):
        misuse(stand_in, stand_in.ones(3), np.ones(3))


def test_it_counts_what_a_call_asks_of_the_card(stand_in):
    def work():
        values, scaled = stand_in.asarray(np.ones(64))[:32], stand_in.zeros(32)
        stand_in.RawKernel(SCALE, "scale")((1,), (32,), (values, 32, 2.0, scaled))
        stand_in.cuda.get_current_stream().synchronize()
        assert float(scaled.reshape(4, 8).sum()) == 64
        stand_in.cuda.get_current_stream().synchronize()  # Nothing is pending.

    expected = {"launches": 2, "memsets": 1, "uploads": 1, "downloads": 1, "waits": 2}
    assert vars(counted(stand_in, work)) == {**expected, "names": {"scale": 1, "sum": 1}}


def test_the_last_of_repeated_indices_does_not_win(stand_in):
    with pytest.raises(stand_in.cuda.DeviceFault, match="an index repeats"):
        stand_in.zeros(3)[np.array([1, 1])] = stand_in.arange(2)


def test_it_accepts_what_cupy_accepts(cupy):
    device, rows = cupy.arange(4.0), np.array([3, 1])
    device[rows] = np.array([7.0, 5.0])
    assert device[rows].tolist() == device.take(rows).tolist() == [7, 5]
    results = (np.einsum("i,i", device, device), device[1], device.max(), np.float64(2) * device)
    assert all(isinstance(result, cupy.ndarray) for result in results)
    assert (np.ndim(device), int((np.float64(2) < device).sum())) == (1, 2)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda xp, args: args[:3], "takes 4 arguments"),
        (lambda xp, args: (args[0].astype(np.float32), *args[1:]), "float32"),
        (lambda xp, args: (args[0].get(), *args[1:]), "not numpy.ndarray"),
        (lambda xp, args: (xp.ones(64)[::2], *args[1:]), "not contiguous"),
        (lambda xp, args: (args[0], np.int32(32), *args[2:]), "takes i64 count"),
        (lambda xp, args: (*args[:2], 2, args[3]), "takes double by"),
        (lambda xp, args: (args[0], 31, *args[2:]), "never reach a barrier"),
    ],
)
def test_a_launch_must_suit_its_kernel(stand_in, change, complaint):
    kernel = stand_in.RawKernel(SCALE, "scale")
    args = (stand_in.ones(32), 32, 2.0, stand_in.empty(32))
    with pytest.raises(stand_in.cuda.DeviceFault, match=complaint):
        kernel((1,), (32,), change(stand_in, args))
    kernel((1,), (32,), args)
    assert args[3].tolist() == [2] * 32


@pytest.mark.parametrize("waits", [True, False])
def test_reusing_a_pinned_slot_too_early_spoils_the_copy(stand_in, monkeypatch, waits):
    transfer, values = import_module("fastreg.backends.cuda.transfer"), np.arange(1000)
    monkeypatch.setattr(transfer, "SLOT_BYTES", 512)
    if not waits:
        monkeypatch.setattr(stand_in.cuda.Event, "synchronize", lambda event: None)
    lane = transfer.Lane()
    with lane.stream:
        assert np.array_equal(lane.upload([values])[0].get(), values) == waits


def test_memory_may_change_streams_only_after_a_wait(stand_in):
    first, second = stand_in.cuda.Stream(), stand_in.cuda.Stream()
    with first:
        values = stand_in.ones(3)
    with second:
        with pytest.raises(stand_in.cuda.DeviceFault, match="another stream"):
            values.sum()
        first.synchronize()
        assert float(values.sum()) == 3


def test_memory_may_not_be_freed_while_another_stream_reads_it():
    with pytest.raises(AssertionError, match="memory is freed"), standing_in() as xp:
        with xp.cuda.Stream() as stream:
            values = xp.ones(3)
            stream.synchronize()
        with xp.cuda.Stream():
            values = values + 1


@pytest.mark.parametrize(
    ("architecture", "old", "new"),
    [(900, "", ""), (750, "", ""), (900, "2 * (lane % 4) + v]", "lane % 4 + 4 * v]")],
    ids=["tensor cores", "shuffles", "planted layout"],
)
def test_the_fused_gram_follows_the_fragment_layout(stand_in, monkeypatch, architecture, old, new):
    source = kernels.source("narrow", "F8", 2).replace(old, new)
    kernel, z = stand_in.RawKernel(source, "narrow_gram"), np.arange(160.0).reshape(10, 16) % 13
    monkeypatch.setattr(kernel, "architecture", architecture)
    z[:, 0] = 1
    values, sums = stand_in.asarray(z), stand_in.empty(136)
    table = stand_in.asarray([(values.data.ptr + 8 * j, 128, 0, 1) for j in range(16)])
    status, origin = stand_in.zeros(10, np.uint8), stand_in.zeros(16)
    kernel((1,), (128,), (table, 16, 16, 10, status, None, origin, sums))
    assert np.array_equal(sums.get(), (z.T @ z)[np.tri(16, dtype=bool)]) == (not old)


def test_the_stand_in_does_not_outlast_its_test():
    has_gpu()
    before = (sys.modules.get("cupy"), list(sys.path), backends.obstacle())
    with standing_in():
        data = {"x": [1, 2, 3], "y": [1, 3, 4]}
        assert fastreg.ols("y ~ x", data, backend="cuda").backend == "cuda"
    assert (sys.modules.get("cupy"), sys.path, backends.obstacle()) == before
    assert str(STAND_IN) not in os.environ.get("PYTHONPATH", "")
    assert getattr(getattr(backends, "cuda", None), "cupy", None) is before[0]


@pytest.mark.parametrize(("value", "outcome"), [("", pytest.skip), ("1", pytest.fail)])
def test_a_check_that_cannot_run_skips_unless_it_is_required(monkeypatch, value, outcome):
    monkeypatch.setenv("FASTREG_REQUIRE_DEVICE_CHECKS", value)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as raised:
        lacking("there is no compiler")
    assert raised.type is outcome.Exception
