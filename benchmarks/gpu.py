"""Times the CUDA backend against its targets. `ci/gpu` runs every part; see docs/gpu.md.

Each line of output begins with its verdict: ok, MISS (too slow), FAIL (wrong, or an error), n/a or
info. A time is that of the whole public call, with kernels already compiled.
"""

import argparse
import statistics
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import cupy
import cupyx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastreg
from fastreg import backends, machine

REPEATS, SECONDS_FOR_REPEATS = 5, 2.0
AGREEMENT = 1e-6
"""How far two answers may differ, as a share of the largest coefficient."""

Row = tuple[str, str]
Data = dict[str, Any]


class Timed(NamedTuple):
    seconds: float
    answer: Any


def timed(work: Callable[[], Any], warm_up: Callable[[], Any] | None = None) -> Timed:
    """The median of a few runs. Slow work is run once, after a smaller `warm_up`."""
    (warm_up or work)()
    times: list[float] = []
    while len(times) < REPEATS and sum(times) < SECONDS_FOR_REPEATS:
        cupy.cuda.Device().synchronize()
        began = perf_counter()
        answer = work()
        cupy.cuda.Device().synchronize()
        times.append(perf_counter() - began)
    return Timed(statistics.median(times), answer)


def fitted(model: Callable[..., Any], formula: str, data: Data, backend: str, **more: Any) -> Timed:
    """The answer is the coefficients on the host, in the order of any keys."""
    head = {name: values[: max(len(values) // 50, 200_000)] for name, values in data.items()}
    seconds, fit = timed(
        lambda: model(formula, data, backend=backend, **more),
        lambda: model(formula, head, backend=backend, **more),
    )
    order = np.argsort(fit.keys.column(0).to_numpy()) if "by" in more else ...
    return Timed(seconds, fit.coef[order])


def verdict(is_met: bool, ours: Timed, theirs: Timed | None, text: str) -> Row:
    if theirs is not None:
        expected = cupy.asnumpy(theirs.answer)
        error = np.max(abs(ours.answer - expected)) / np.max(abs(expected))
        if not error <= AGREEMENT:
            return "FAIL", f"{text}; the answers differ by {error:.1e}"
    return "ok" if is_met else "MISS", text


def against(work: str, ours: Timed, peer: str, theirs: Timed, target: float) -> Row:
    ratio = theirs.seconds / ours.seconds
    text = f"{work}: {1e3 * ours.seconds:,.1f} ms, {ratio:.2f}x {peer} (target {target:g}x)"
    return verdict(ratio >= target, ours, theirs, text)


def with_torch(work: Callable[..., Any], *arrays: Any) -> Timed:
    import torch

    tensors = [torch.from_dlpack(array) for array in arrays]
    cupy.get_default_memory_pool().free_all_blocks()
    seconds, answer = timed(lambda: work(torch, *tensors))
    answer = answer.cpu().numpy()
    torch.cuda.empty_cache()
    return Timed(seconds, answer)


def normal_equations(library: Any, design: Any, y: Any) -> Any:
    return library.linalg.solve(design.T @ design, design.T @ y)


def least_squares(torch: Any, design: Any, y: Any) -> Any:
    return torch.linalg.lstsq(design, y[:, None]).solution[:, 0]


def grouped_equations(torch: Any, design: Any, y: Any, keys: Any) -> Any:
    terms, step = design.shape[1], 1 << 23
    sums = design.new_zeros((int(keys.max()) + 1, terms, terms + 1))
    for start in range(0, len(y), step):
        x, target, key = (part[start : start + step] for part in (design, y, keys))
        both = torch.cat([x, target[:, None]], dim=1)
        sums.index_add_(0, key, x[:, :, None] * both[:, None, :])
    return torch.linalg.solve(sums[:, :, :terms], sums[:, :, terms])


def problem(rows: float, columns: int) -> tuple[Any, Data]:
    """On the device: a design with ones in front, for peers, and the same memory for fastreg."""
    random, count = cupy.random.RandomState(0), max(int(rows), 8 * columns)
    design = random.standard_normal((count, columns))
    design[:, 0] = 1.0
    y = design @ (cupy.linspace(1, -1, columns) / columns**0.5) + random.standard_normal(count)
    return design, {"X": design[:, 1:], "y": y}


def on_host(data: Data) -> Data:
    return {name: values.get() for name, values in data.items()}


@cache
def copy_rate(scale: float) -> float:
    """Bytes read and written in a second."""
    source = cupy.random.RandomState(0).random_sample(int(scale * 2**29))
    target = cupy.empty_like(source)
    return float(2 * source.nbytes / timed(lambda: target.__setitem__(..., source)).seconds)


@cache
def bus_rate(scale: float) -> float:
    source = cupyx.empty_pinned((int(scale * 2**27),))
    source[:] = np.arange(len(source))
    target = cupy.empty(len(source))
    return float(source.nbytes / timed(lambda: target.set(source)).seconds)


def _less_the_fixed_cost(whole: Timed, data: Data, floor: float) -> float:
    """The share of the bandwidth at which the last nine tenths of the rows were added."""
    tenth = {name: values[: len(values) // 10] for name, values in data.items()}
    return 0.9 * floor / (whole.seconds - fitted(fastreg.ols, "y ~ X", tenth, "cuda").seconds)


def narrow(scale: float, widths: tuple[int, ...] = (8, 32)) -> Iterator[Row]:
    rate = copy_rate(scale)
    yield "info", f"a copy on the device moves {rate / 1e9:,.0f} GB/s, read and written"
    for columns in widths:
        design, data = problem(scale * 1e9 / columns, columns)
        work, y = f"device {len(design):,} x {columns}", data["y"]
        ours = fitted(fastreg.ols, "y ~ X", data, "cuda")
        floor = (design.nbytes + y.nbytes) / rate
        share = floor / ours.seconds
        by_cupy = timed(lambda design=design, y=y: normal_equations(cupy, design, y))
        text = f"{work}: {share:.0%} of the copy bandwidth (target 80%)"
        yield verdict(share >= 0.8, ours, by_cupy, text)
        yield "info", f"{work}: {_less_the_fixed_cost(ours, data, floor):.0%} for the rows alone"
        faster = min(by_cupy, with_torch(normal_equations, design, y), key=lambda t: t.seconds)
        mark, text = against(work, ours, "the faster normal equations", faster, 2)
        is_beyond_reach = mark == "MISS" and faster.seconds / 2 < floor / 0.8
        yield ("n/a", f"{text}; bandwidth leaves no room") if is_beyond_reach else (mark, text)
        yield _against_least_squares(design, data)


def _against_least_squares(design: Any, data: Data) -> Row:
    """On as many of the rows as cuSOLVER will take."""
    rows = len(design)
    while True:
        head = {name: values[:rows] for name, values in data.items()}
        try:
            theirs = with_torch(least_squares, design[:rows], head["y"])
        except RuntimeError as error:
            if "CUSOLVER_STATUS_INVALID_VALUE" not in str(error) or rows < design.shape[1]:
                raise
            rows //= 2
        else:
            work = f"device {rows:,} x {design.shape[1]}"
            return against(
                work, fitted(fastreg.ols, "y ~ X", head, "cuda"), "torch lstsq", theirs, 10
            )


def wide(scale: float, widths: tuple[int, ...] = (256, 1024, 4096)) -> Iterator[Row]:
    for columns in widths:
        design, data = problem(scale * 1e9 / columns, columns)
        ours = fitted(fastreg.ols, "y ~ X", data, "cuda")
        theirs = timed(lambda design=design, y=data["y"]: normal_equations(cupy, design, y))
        work = f"device {len(design):,} x {columns:,}"
        yield against(work, ours, "CuPy's normal equations", theirs, 1.3 if columns >= 1024 else 1)


def _ols(formula: str, data: Any, backend: str) -> Timed:
    return timed(lambda: fastreg.ols(formula, data, backend=backend).coef)


def _streamed(work: str, formula: str, data: Any, limit: str, floor: float) -> Row:
    """`floor` is the time that the bus or the decoding takes alone."""
    ours, cpu = (_ols(formula, data, name) for name in ("cuda", "cpu"))
    ratio, share = cpu.seconds / ours.seconds, floor / ours.seconds
    text = (
        f"{work}: {1e3 * ours.seconds:,.0f} ms, {ratio:.2f}x the CPU, "
        f"{share:.0%} of the {limit} rate (target 3x or 80%)"
    )
    return verdict(ratio >= 3 or share >= 0.8, ours, cpu, text)


def _decode(path: Path) -> None:
    metadata = pq.read_metadata(path)

    def read(group: int) -> None:
        with pq.ParquetFile(path, metadata=metadata, memory_map=True, pre_buffer=False) as file:
            file.read_row_group(group, use_threads=False)

    with ThreadPoolExecutor(machine.cores()) as pool:
        list(pool.map(read, range(metadata.num_row_groups)))


def streamed(scale: float, widths: tuple[int, ...] = (512, 2048)) -> Iterator[Row]:
    rate = bus_rate(scale)
    yield "info", f"the bus moves {rate / 1e9:,.1f} GB/s from pinned memory"
    for columns in widths:
        data = on_host(problem(scale * 2**29 / columns, columns)[1])
        size = sum(values.nbytes for values in data.values())
        yield _streamed(f"host {len(data['y']):,} x {columns:,}", "y ~ X", data, "bus", size / rate)
    data = problem(scale * 2**28 / widths[0], widths[0])[1]
    columns_first = {f"x{j}": values for j, values in enumerate(data["X"].T.copy().get())}
    table = pa.table({**columns_first, "y": data["y"].get()})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.parquet")
        pq.write_table(table, path, row_group_size=1 << 14, use_dictionary=False)
        work, floor = f"Parquet {len(table):,} x {widths[0]}", timed(lambda: _decode(path)).seconds
        yield _streamed(work, "y ~ .", path, "decode", floor)


def auto(scale: float, widths: tuple[int, ...] = (8, 64, 256, 1024)) -> Iterator[Row]:
    for columns in widths:
        for values in (1e5, 1e7, 2e8):
            data = on_host(problem(scale * values / columns, columns)[1])
            cuda, ours, cpu = (_ols("y ~ X", data, name) for name in ("cuda", "auto", "cpu"))
            both = (cpu, cuda)
            ratio = ours.seconds / min(other.seconds for other in both)
            times = ", ".join(f"{1e3 * other.seconds:,.1f}" for other in both)
            text = (
                f"auto {len(data['y']):,} x {columns:,}: {ratio:.2f}x the time of the better of "
                f"cpu and cuda ({times} ms; target 1.2x at most)"
            )
            yield verdict(ratio <= 1.2, cuda, cpu, text)


def _against_the_cpu(
    work: str, model: Callable[..., Any], formula: str, data: Data, **more: Any
) -> tuple[Timed, Row]:
    ours = fitted(model, formula, data, "cuda", **more)
    return ours, against(
        work, ours, "the CPU", fitted(model, formula, on_host(data), "cpu", **more), 10
    )


def groups(scale: float) -> Iterator[Row]:
    design, data = problem(scale * 1e8, 6)
    count = len(design) // 100
    data["g"] = (cupy.random.RandomState(1).random_sample(len(design)) * count).astype(np.int64)
    work = f"device {len(design):,} rows in {count:,} groups"
    ours, row = _against_the_cpu(work, fastreg.ols, "y ~ X", data, by="g")
    yield row
    theirs = with_torch(grouped_equations, design, data["y"], data["g"])
    yield against(work, ours, "torch index_add_ and solve", theirs, 2)


def logistic(scale: float) -> Iterator[Row]:
    design, data = problem(scale * 5e7, 32)
    data["y"] = data["y"] > 0
    yield _against_the_cpu(f"logistic {len(design):,} x 32", fastreg.glm, "y ~ X", data)[1]


def curves(scale: float) -> Iterator[Row]:
    count, random = int(scale * 1e6), cupy.random.RandomState(0)
    key, t = cupy.arange(50 * count) // 50, cupy.arange(50 * count) % 50 / 5
    a, b, r = (middle * (0.8 + 0.4 * random.random_sample(count))[key] for middle in (10, -8, 0.5))
    data = {"g": key, "t": t, "y": a + b * cupy.exp(-r * t) + random.standard_normal(len(t)) / 10}
    options = {"start": {"a": 10, "b": -10, "r": 0.5}, "by": "g"}
    formula = "y ~ a + b*exp(-r*t)"
    yield _against_the_cpu(f"{count:,} curves", fastreg.nls, formula, data, **options)[1]


def features(scale: float) -> Iterator[Row]:
    """No target is set for these. They show what each costs beside a plain fit."""
    design, data = problem(scale * 2e7, 20)
    chance = cupy.random.RandomState(1).random_sample(len(design))
    data["level"], data["group"], data["id"] = (
        (chance * max(2, min(count, len(design) // 200))).astype(np.int64)
        for count in (1000, 100, 100_000)
    )
    data.update(w=chance + 0.5, near=design[:, 1] + 1e-5 * chance)
    fit, ols = fastreg.ols("y ~ X", data), partial(fastreg.ols, data=data)
    calls = {
        "a plain fit": lambda: ols("y ~ X"),
        "weights": lambda: ols("y ~ X", weights="w"),
        "nearly collinear columns": lambda: ols("y ~ X + near"),
        "1,000 levels": lambda: ols("y ~ X + C(level)"),
        "100 groups": lambda: ols("y ~ X", by="group"),
        "HC1": lambda: ols("y ~ X", cov="hc1"),
        "HC3": lambda: ols("y ~ X", cov="hc3"),
        "100,000 clusters": lambda: ols("y ~ X", cluster="id"),
        "held-out rows": lambda: ols("y ~ X", test=0.2),
        "a cross-validated lasso": lambda: fastreg.lasso("y ~ X", data),
        "predict": lambda: fit.predict(data),
        "score": lambda: fit.score(data),
    }
    for name, call in calls.items():
        yield "info", f"device {len(design):,} x 20, {name}: {1e3 * timed(call).seconds:.1f} ms"


PARTS = {
    part.__name__: part
    for part in (narrow, wide, streamed, auto, groups, logistic, curves, features)
}


def report(name: str, rows: Iterator[Row]) -> bool:
    """Print a part's rows as they come, and say whether it passed. An error ends only that part."""
    marks = set()
    try:
        for mark, text in rows:
            print(f"{mark:<5}{text}", flush=True)
            marks.add(mark)
    except Exception as error:
        traceback.print_exc()
        print(f"FAIL {name}: {error!r:.100}", flush=True)
        return False
    return not marks & {"MISS", "FAIL"}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the usual rows")
    options = parser.parse_args(arguments)
    if reason := backends.obstacle():
        print(f"FAIL {options.part}: {reason}")
        return 1
    return int(not report(options.part, PARTS[options.part](options.scale)))


if __name__ == "__main__":
    sys.exit(main())
