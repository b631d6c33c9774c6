"""Keeping within the cores and the memory that a call is given."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from reference import D
from threadpoolctl import threadpool_info, threadpool_limits

import fastreg
from fastreg import machine
from fastreg.backends.cpu import Cpu
from fastreg.passes.job import Needs, run
from fastreg.passes.resources import Resources
from fastreg.sources import Uses
from fastreg.sources.cache import Cache

NO_LIMIT = "9223372036854771712"


@pytest.fixture
def large_machine(tmp_path, monkeypatch):
    """64 cores, with control groups in the test's folder."""
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_scheduled_cores", lambda: 64)
    for name in ("_cpu_quota", "memory"):
        monkeypatch.setattr(machine, name, getattr(machine, name).__wrapped__)
    for name in ("OMP_NUM_THREADS", "FASTREG_THREADS"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    "files",
    [
        {"membership": "0::/", "cpu.max": "250000 100000", "memory.max": "300000000"},
        {
            "membership": "0::/jobs/7/step:0",
            "jobs/cpu.max": "300000 100000",
            "jobs/7/cpu.max": "800000 100000",
            "jobs/7/memory.max": "300000000",
            "jobs/7/step:0/cpu.max": "max 100000",
            "jobs/7/step:0/memory.max": "max",
            "jobs/8/memory.max": "1",
        },
        {
            "membership": "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/",
            "cpu,cpuacct/cpu.cfs_quota_us": "300000",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "300000000",
        },
        {
            "membership": "5:memory:/slurm/job\n3:cpu:/slurm\n2:cpuset:/",
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/cpu.cfs_period_us": "100000",
            "cpu/slurm/cpu.cfs_quota_us": "150000",
            "cpu/slurm/cpu.cfs_period_us": "50000",
            "memory/slurm/memory.limit_in_bytes": "300000000",
            "memory/slurm/job/memory.limit_in_bytes": NO_LIMIT,
        },
    ],
)
def test_container_limits(tmp_path, large_machine, files):
    assert (machine.cores(), machine.memory() > 300e6) == (64, True)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert given() == given(memory="1TB") == (3, 300e6)


def given(**resources):
    return run(D, Uses(), Resources(**resources), lambda job: (job.threads, job.memory))


def test_defaults_from_the_environment(large_machine, monkeypatch, backend):
    monkeypatch.setenv("OMP_NUM_THREADS", "4,2")
    monkeypatch.setenv("FASTREG_MEMORY", "64 MiB")
    assert given() == (4, 64 << 20)
    monkeypatch.setenv("FASTREG_THREADS", "6")
    assert given(memory=10**7) == (6, 10**7)
    assert given(threads=2, memory="0.1gb") == (2, 10**8)
    for name in ("FASTREG_THREADS", "FASTREG_MEMORY"):
        monkeypatch.setenv(name, "lots")
        with pytest.raises(fastreg.OptionError, match=f"{name} .*'lots'"):
            fastreg.ols("y ~ x", D)


@pytest.mark.parametrize("memory", [0, -1, 4, "4", True, float("nan"), float("inf"), "", "GB", [1]])
def test_sizes_that_make_no_sense(memory):
    with pytest.raises(fastreg.OptionError, match="memory must be"):
        fastreg.ols("y ~ x", D, memory=memory)


def test_joblib_workers_keep_to_their_share(monkeypatch):
    joblib = pytest.importorskip("joblib")
    monkeypatch.delenv("FASTREG_THREADS", raising=False)
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(machine.cores)()]) == [1]


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def wide(large_machine):
    """A table whose solve is LAPACK's, while BLAS has three threads."""
    values = np.random.default_rng(0).normal(size=(400, 200))
    fastreg.ols("y ~ X", data := {"X": values, "y": np.arange(400)})
    with threadpool_limits(3, "blas"):
        yield data


@pytest.mark.parametrize(("threads", "expected"), [(1, 1), (2, 2), (8, 3)])
def test_blas_keeps_to_the_threads_of_the_call(wide, monkeypatch, threads, expected):
    seen, solve = set(), Cpu.inverse_root
    monkeypatch.setattr(Cpu, "inverse_root", lambda *a: seen.update(blas_threads()) or solve(*a))
    fastreg.ols("y ~ X", wide, threads=threads)
    assert (seen, blas_threads()) == ({expected}, {3})


def test_overlapping_calls_leave_blas_as_it_was():
    """The first to start is the first to end, and the second then takes over the limit."""
    code = """if True:
        import threading, fastreg, scipy.linalg, threadpoolctl
        from fastreg.backends.cpu import Cpu

        def show(*arguments):
            print({pool["num_threads"] for pool in threadpoolctl.threadpool_info()})

        def pieces(arrived, go_on):
            yield from [{"x": [0, 1, 2], "y": [1, 3, 2]}] * 5
            arrived.set()
            go_on.wait(60)

        fastreg.machine._scheduled_cores, solve = lambda: 64, Cpu.solve
        Cpu.solve = lambda *arguments: show() or solve(*arguments)
        show()
        calls = []
        for _ in range(2):
            arrived, go_on = threading.Event(), threading.Event()
            arguments = ("y ~ x", pieces(arrived, go_on))
            call = threading.Thread(target=fastreg.ols, args=arguments, kwargs={"threads": 1})
            call.start()
            arrived.wait(60)
            calls.append((call, go_on))
        for call, go_on in calls:
            go_on.set()
            call.join()
        show()
    """
    before, *during, after = subprocess.check_output([sys.executable, "-c", code]).splitlines()
    assert (set(during), after) == ({b"{1}"}, before)


def test_groups_that_do_not_fit_are_refused(backend):
    data = {"x": np.arange(60_000) % 7, "y": np.arange(60_000), "g": np.arange(60_000) // 3}
    with pytest.raises(fastreg.LimitError, match=r"groups or more would need .* there is 1\.0 MB"):
        fastreg.ols("y ~ x", data, by="g", memory="1MB")


def test_terms_that_do_not_fit_are_refused_before_the_pass():
    data = {"X": np.eye(200), "y": np.arange(200)}
    with pytest.raises(fastreg.LimitError, match="^201 terms would need"):
        fastreg.ols("y ~ X", data, memory="1MB")
    with pytest.raises(fastreg.LimitError, match="1.0 MB"):
        fastreg.ols("y ~ X", fastreg.moments("y ~ X", data), memory="1MB")


def test_the_sample_for_a_warm_start_keeps_to_the_bound(monkeypatch):
    from fastreg.passes.job import Job

    sizes, on = [], Job.on
    monkeypatch.setattr(Job, "on", lambda job, table: sizes.append(table.nbytes) or on(job, table))
    values = np.random.default_rng(0).normal(size=(200_000, 6))
    fastreg.glm("y ~ X", {"X": values[:, 1:], "y": values[:, 0] > 0}, memory="2MB")
    assert 0 < max(sizes) < 2e6 / 8


def test_long_text_is_not_kept_past_the_bound(tmp_path):
    labels = [f"{row:01000}" for row in range(5000)]
    pq.write_table(pa.table({"id": labels}), path := tmp_path / "a.parquet")

    def is_kept(job):
        job.reads(Needs.of(job.schema, ["id"]), passes=8)
        return isinstance(job.source, Cache)

    assert [run(path, Uses(), Resources(memory=m), is_kept) for m in ("1GB", "4MB")] == [
        True,
        False,
    ]


CALLS = {
    "glm": "fastreg.glm('y ~ .', data, **bound)",
    "nls": "fastreg.nls('y ~ a + b*(' + '+'.join(names) + ')', data, start=['a', 'b'], **bound)",
}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """256 MB of numbers, in a small file."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("large") / "a.parquet"
    table = pa.table({f"x{i}": random.integers(9, size=50_000) / 8 for i in range(15)})
    table = table.append_column("y", [(random.random(50_000) < table["x0"]) * 1.0])
    pq.write_table(table, path.with_name("small.parquet"))
    pq.write_table(pa.concat_tables([table] * 40), path)
    return path


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs /proc")
@pytest.mark.parametrize("name", CALLS)
def test_iterative_fits_stream_under_a_bound(large, name):
    code = f"""if True:
        import sys, fastreg
        names, bound = [f"x{{i}}" for i in range(15)], dict(memory="100MB", threads=8)
        for data in sys.argv[1:]:
            fit = {CALLS[name]}
            print(fit.coef[1], open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    command = [sys.executable, "-c", code, large.with_name("small.parquet"), large]
    slope, before, same_slope, after = map(float, subprocess.check_output(command).split())
    assert_allclose(same_slope, slope, rtol=1e-6)
    assert (after - before) * 1024 < 100e6
