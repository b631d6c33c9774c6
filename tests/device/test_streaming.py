"""Host data on its way through pinned slots and a bounded amount of device memory."""

import cProfile
import gc
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastreg
from fastreg import backends
from fastreg.columns import Run
from fastreg.runs import in_runs
from fastreg.sources import Request, Uses, reading

from . import counted

ROWS, FORMULA = 6000, "y ~ a + b + c"


@pytest.fixture
def data(blocks_of):
    blocks_of(125)
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=ROWS).astype(np.float32), rng.integers(0, 99, ROWS, np.int8)
    c, g = rng.normal(size=ROWS), rng.integers(0, 7, ROWS)
    return {"a": a, "b": b, "c": c, "g": g, "y": a + 0.1 * b - c + rng.normal(size=ROWS)}


def expected(data):
    design = np.column_stack([np.ones(ROWS), data["a"], data["b"], data["c"]])
    return np.linalg.lstsq(design, data["y"])[0]


def transfer():
    return import_module("fastreg.backends.cuda.transfer")


@pytest.fixture
def small_slots(cupy, monkeypatch):
    monkeypatch.setattr(transfer(), "SLOT_BYTES", 512)
    transfer().gpu.cache_clear()
    yield
    transfer().gpu.cache_clear()


@pytest.fixture
def limit(cupy):
    """Lets the pool grow by only so many bytes."""
    pool = cupy.get_default_memory_pool()

    def allow(size):
        gc.collect()
        pool.free_all_blocks()
        pool.set_limit(size=pool.used_bytes() + size)

    yield allow
    pool.set_limit(size=0)


def test_arrays_of_any_shape_pass_through_slots_that_are_reused(cupy, small_slots):
    matrix = np.arange(6000.0).reshape(30, 200)
    arrays = [matrix, matrix.T, matrix[::-2, 1::3], matrix[0] > 9, matrix[:0], matrix[:, 1]]
    arrays += [np.arange(777, dtype=np.int16), np.broadcast_to(matrix[0], (3, 200))]
    arrays += [np.arange(size, dtype=np.uint8).reshape(-1, 3)[1:] for size in (6, 69, 900)]
    lane = transfer().Lane()
    with lane.stream:
        for copy, array in zip(lane.upload(arrays) + lane.upload(arrays), 2 * arrays, strict=True):
            np.testing.assert_array_equal(copy.get(), array, strict=True)


@pytest.mark.parametrize("rows", [1, 7, 50, 64, 300])
def test_runs_of_any_length_pass_through_slots(cupy, small_slots, rows):
    matrices = [np.arange(11 * rows).astype(kind).reshape(11, rows) for kind in ("f8", "i1", "f4")]
    runs = [Run((), matrix.dtype, [row.copy() for row in matrix]) for matrix in matrices]
    lane = transfer().Lane()
    with lane.stream:
        for copy, matrix in zip(lane.upload(runs), matrices, strict=True):
            np.testing.assert_array_equal(copy.get(), matrix.T, strict=True)


def test_a_wide_row_group_is_staged_in_as_few_calls_as_a_narrow_one(stand_in, tmp_path):
    def cost(width):
        matrix = np.random.default_rng(0).normal(size=(200, width))
        names, path = tuple(f"x{j}" for j in range(width)), tmp_path / f"{width}.parquet"
        pq.write_table(pa.table(list(matrix.T), names), path)
        backend = backends.choose("cuda", backends.Workload(1, 1), 1)[0]
        (part,) = reading(path, Uses(), lambda source: list(source.partitions(Request(names))))

        def stage():
            for block in part.blocks(1):
                with backend.loaded(block) as loaded:
                    (whole,) = in_runs(loaded.columns, names)
            return whole.values

        np.testing.assert_array_equal(stage().get(), matrix)
        with cProfile.Profile() as profile:
            stage()
        return sum(entry.callcount for entry in profile.getstats()), counted(stand_in, stage)

    (narrow, _), (wide, counts) = cost(4), cost(512)
    assert wide < narrow + 50
    assert (counts.uploads, counts.launches, counts.waits) == (1, 0, 1)


def test_data_on_the_card_does_not_ask_for_its_free_memory(cupy, monkeypatch):
    monkeypatch.delattr(transfer().Gpu, "free_bytes")
    fit = fastreg.ols("y ~ x", {"x": cupy.arange(9.0), "y": 1 + 2 * cupy.arange(9.0)})
    np.testing.assert_allclose(fit.coef, [1, 2])


@pytest.mark.parametrize("threads", [1, 3])
def test_large_results_come_back_through_slots(cupy, small_slots, threads):
    matrix = np.arange(6006.0).reshape(26, 231)
    backend = backends.choose("cuda", backends.Workload(1, 1), threads)[0]
    for view in (lambda a: a, lambda a: a.T, lambda a: a[::-2, 1::3], lambda a: a % 3 > 1):
        with backend.active():
            found = backend.to_host(view(backend.to_device(matrix)))
        np.testing.assert_array_equal(found, view(matrix), strict=True)


@pytest.mark.parametrize("threads", [1, 4])
def test_a_file_streams_through_small_slots(cupy, small_slots, data, tmp_path, threads):
    pq.write_table(pa.table(data), tmp_path / "data.parquet", row_group_size=700)
    fit = fastreg.ols(FORMULA, tmp_path / "data.parquet", threads=threads)
    assert (fit.backend, fit.n) == ("cuda", ROWS)
    np.testing.assert_allclose(fit.coef, expected(data), rtol=1e-11)


def test_columns_cross_the_bus_once_and_in_their_stored_type(stand_in, data, blocks_of):
    blocks_of(1500)
    before, stored = stand_in.card.bytes_to_device, sum(data[name].nbytes for name in "abcy")
    fastreg.ols(FORMULA, data, backend="cuda")
    assert stored <= stand_in.card.bytes_to_device - before < 1.1 * stored


@pytest.mark.parametrize("options", [{}, {"by": "g"}, {"cov": "hc3"}], ids=str)
def test_free_memory_sets_what_is_in_flight_but_not_the_bits(cupy, data, monkeypatch, options):
    roomy = fastreg.ols(FORMULA, data, threads=4, **options)
    upload, loading, counts = transfer().Lane.upload, set(), []

    def watched(lane, arrays):
        loading.add(lane)
        counts.append(len(loading))
        copies = upload(lane, arrays)
        loading.remove(lane)
        return copies

    monkeypatch.setattr(transfer().Gpu, "free_bytes", lambda gpu: 1000)
    monkeypatch.setattr(transfer().Lane, "upload", watched)
    tight = fastreg.ols(FORMULA, data, threads=4, **options)
    assert len(counts) > 8 and max(counts) == 1
    assert (tight.coef == roomy.coef).all() and (tight.se == roomy.se).all()


def test_a_block_waits_until_there_is_room_for_it(cupy, monkeypatch):
    monkeypatch.setattr(transfer().Gpu, "free_bytes", lambda gpu: 200)
    gpu, order = transfer().Gpu(0), []
    gpu.measure()

    def load(size):
        with gpu.reserving(size):
            order.append(size)

    with ThreadPoolExecutor(2) as pool, gpu.reserving(60):
        pool.submit(load, 500)
        pool.submit(load, 40).result()
        order.append(60)
    assert order == [40, 60, 500]


def test_device_memory_does_not_grow_with_the_rows(stand_in, data):
    gc.collect()
    stand_in.card.peak = before = stand_in.card.used
    fastreg.ols(FORMULA, data, backend="cuda", threads=1)
    assert stand_in.card.peak - before < sum(data[name].nbytes for name in "abcy") / 4
    gc.collect()
    assert stand_in.card.used == before


def test_running_out_of_memory_is_an_error_and_never_a_partial_answer(cupy, data, limit):
    whole, outcomes = fastreg.ols(FORMULA, data, threads=3, by="g"), set()
    for size in [2**power for power in (*range(9, 18), 30)]:
        limit(size)
        try:
            fits = fastreg.ols(FORMULA, data, threads=3, by="g")
        except fastreg.LimitError as error:
            outcomes.add(str(error).partition(".")[0])
        else:
            assert (fits.n == whole.n).all() and (fits.coef == whole.coef).all()
            outcomes.add("whole")
    assert outcomes == {"Ran out of memory", "whole"}


@pytest.mark.parametrize("failing", [0, 5, 11])
def test_a_failure_in_one_block_fails_the_fit_and_spoils_no_other(cupy, data, monkeypatch, failing):
    upload, numbers = transfer().Lane.upload, iter(range(10**6))

    def flaky(lane, arrays):
        if next(numbers) == failing:
            raise cupy.cuda.runtime.CUDARuntimeError(2)
        return upload(lane, arrays)

    monkeypatch.setattr(transfer().Lane, "upload", flaky)
    with pytest.raises(fastreg.LimitError, match="Ran out of memory"):
        fastreg.ols(FORMULA, data, threads=3)
    np.testing.assert_allclose(fastreg.ols(FORMULA, data).coef, expected(data), rtol=1e-11)


def test_callers_on_several_threads_get_the_same_bits(cupy, data):
    with ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(lambda _: fastreg.ols(FORMULA, data, threads=2), range(6)))
    assert len({fit.coef.tobytes() for fit in fits}) == 1
    np.testing.assert_allclose(fits[0].coef, expected(data), rtol=1e-11)
