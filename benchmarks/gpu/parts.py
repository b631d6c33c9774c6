"""Each part gives some rows of the table. `scale` is a share of its usual data."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

import fastreg
from fastreg import machine

from . import peers, problems
from .problems import Data, on_host
from .timing import Row, Timed, against, checked, judged, milliseconds, share_of, timed, within

CURVE, START = "y ~ a + b*exp(-r*t)", {"a": 10.0, "b": -10.0, "r": 0.5}
EFFECTS = "y ~ x0 + x1 + x2 + x3 + x4 | worker + firm"


def _fitted(model: Callable[..., Any], formula: str, data: Any, **options: Any) -> Timed:
    return timed(lambda: model(formula, data, **options).coef)


_ols = partial(_fitted, fastreg.ols)


def _shape(design: Any) -> str:
    return "{:,} x {:,}".format(*design.shape)


def _against_the_line(work: str, ours: Timed, design: Any, y: Any, target: float = 0) -> Row:
    """The faster of the two libraries."""
    lines = {
        "CuPy": timed(lambda: peers.normal_equations(cupy, design, y).get()),
        "PyTorch": peers.in_torch(peers.normal_equations, design, y),
    }
    name = min(lines, key=lambda name: lines[name].seconds)
    return against(work, ours, f"{name}'s line", lines[name], target)


def fixed(scale: float) -> Iterator[Row]:
    design, data = problems.linear(1000, 8)
    ours = _ols("y ~ X", data)
    yield within(f"The fixed cost: {_shape(design)}", ours, 4e-4)
    yield _against_the_line("", ours, design, data["y"])


def narrow(scale: float) -> Iterator[Row]:
    rate = peers.copy_rate(scale)
    for columns, target in {8: 2.5, 32: 1.5}.items():
        design, data = problems.linear(scale * 1e9 / columns, columns)
        ours, limit = _ols("y ~ X", data), f"the copy bandwidth ({rate / 1e9:,.0f} GB/s)"
        # fastreg reads the target, and not the ones.
        yield share_of(_shape(design), ours, limit, design.nbytes / rate, 0.8)
        yield _against_the_line("", ours, design, data["y"], target)


def wide(
    scale: float, targets: tuple[tuple[int, float], ...] = ((256, 1.4), (1024, 1.7), (4096, 2))
) -> Iterator[Row]:
    for columns, target in targets:
        design, data = problems.linear(scale * 1e9 / columns, columns)
        yield _against_the_line(_shape(design), _ols("y ~ X", data), design, data["y"], target)


def groups(scale: float) -> Iterator[Row]:
    design, data = problems.linear(scale * 1e8, 6)
    data["g"] = problems.keys(len(design), count := len(design) // 100)
    ours = _ols("y ~ X", data, by="g")
    theirs = peers.in_torch(peers.grouped_equations, design, data["y"], data["g"])
    yield against(f"{_shape(design)} in {count:,} groups", ours, "PyTorch", theirs, 2)


def logistic(scale: float) -> Iterator[Row]:
    design, data = problems.binary(scale * 5e7, 32)
    ours = _fitted(fastreg.glm, "y ~ X", data)
    yield within(f"Logistic, {_shape(design)}", ours, 0.05)
    yield against("", ours, "PyTorch", peers.in_torch(peers.newton, design, data["y"]), 3)


def families(scale: float) -> Iterator[Row]:
    """The CPU checks the answers on the first rows."""
    data = problems.outcomes(scale * 2e7)
    first = {name: values[:100_000] for name, values in data.items()}
    for family in ("gamma", "tweedie", "negative_binomial", "multinomial"):
        fit = partial(fastreg.glm, f"{family} ~ X", family=family)
        work = f"{family.replace('_', ' ').capitalize()}, {len(data['X']):,} x 20"
        row = judged(work, timed(partial(fit, data)), "", "", True)
        yield checked(row, fit(first).coef, fit(on_host(first), backend="cpu").coef)


def penalised(scale: float, alphas: int = 20) -> Iterator[Row]:
    """Beside the CPU, which also checks the answers."""
    design, data = problems.binary(scale * 2e6, 32)
    path = {"family": "binomial", "alpha": np.geomspace(0.05, 1e-4, alphas).tolist()}
    ours = _fitted(fastreg.lasso, "y ~ X", data, **path)
    theirs = _fitted(fastreg.lasso, "y ~ X", on_host(data), backend="cpu", **path)
    work = f"A logistic lasso, {alphas} alphas in 5 folds, {_shape(design)}"
    yield against(work, ours, "the CPU", theirs)
    data = problems.wide_and_sparse(int(scale * 2e6), max(int(scale * 1e6), 300))
    ridge = partial(_fitted, fastreg.ridge, "y ~ X", data, alpha=10.0)
    work = f"Ridge, a SciPy matrix of {_shape(data['X'])} with {data['X'].nnz:,} entries"
    yield against(work, ridge(backend="cuda"), "the CPU", ridge(backend="cpu"))


def curves(scale: float) -> Iterator[Row]:
    data = problems.curves(count := int(scale * 1e6))
    ours = _fitted(fastreg.nls, CURVE, data, start=START, by="g")
    t, y = (data[name].reshape(count, -1) for name in "ty")
    theirs = peers.in_torch(peers.gauss_newton, t, y, cupy.asarray([*START.values()]))
    yield against(f"{count:,} curves of {t.shape[1]} points", ours, "PyTorch", theirs, 3)


def features(scale: float) -> Iterator[Row]:
    """The options of a fit, beside a plain one. Other parts and the tests check the answers."""
    data = problems.mixed(scale * 2e7)
    yield judged(f"{len(data['y']):,} x 20", _ols("y ~ X", data), "", "", True)
    yield within("with a category of 1,000 levels", _ols("y ~ X + C(level)", data), 0.012)
    yield within("in 100 groups", _ols("y ~ X", data, by="group"), 0.012)
    yield within("with errors by 100,000 clusters", _ols("y ~ X", data, cluster="id"), 0.012)
    yield within("with HC3 errors", _ols("y ~ X", data, cov="hc3"), 0.012)
    fit, ols = fastreg.ols("y ~ X", data), partial(fastreg.ols, data=data)
    calls = {
        "with HC1 errors": lambda: ols("y ~ X", cov="hc1").coef,
        "with weights": lambda: ols("y ~ X", weights="w").coef,
        "with a fifth held out": lambda: ols("y ~ X", test=0.2).coef,
        "with nearly collinear columns": lambda: ols("y ~ X + near").coef,
        "a cross-validated lasso": lambda: fastreg.lasso("y ~ X", data).coef,
        "`predict`": lambda: fit.predict(data),
        "`score`": lambda: fit.score(data),
    }
    for work, call in calls.items():
        yield judged(work, timed(call), "", "", True)


def windows(scale: float, window: int = 252) -> Iterator[Row]:
    """The results stay on the device. The CPU checks those of the last series."""
    length = min(2500, max(int(scale * 1e8), 2 * window))
    design, data = problems.linear(max(int(scale * 1e8) // length, 1) * length, 4)
    place = cupy.arange(len(design))
    data |= {"g": place // length, "t": place % length}
    last = on_host({name: values[-length:] for name, values in data.items()})
    kinds = {f"windows of {window}": window, "by time": f"{window}i", "expanding": None}
    for name, kind in kinds.items():
        fit = partial(fastreg.rolling, "y ~ X", window=kind, order="t", by="g", min_rows=window)
        ours = timed(partial(fit, data))
        row = within(f"{len(design):,} x 3 in series of {length:,}, {name}", ours, 0.1)
        full = slice(window - length, None)
        yield checked(row, ours.answer.coef[full], fit(last, backend="cpu").coef[full], 1e-9)


def effects(scale: float) -> Iterator[Row]:
    """With no peer, the slopes must be within about six standard errors of the true ones."""
    workers, firms = int(scale * 1e7), int(scale * 4e5)
    data, few = problems.panel(workers, firms), problems.panel(workers // 50 + 9, firms // 50 + 3)
    ours = timed(lambda: fastreg.ols(EFFECTS, data).coef, partial(fastreg.ols, EFFECTS, few))
    rows = len(data["y"])
    row = within(f"{rows:,} x 5, absorbing {workers:,} workers and {firms:,} firms", ours, 2)
    yield checked(row, ours.answer, problems.PANEL_SLOPES, 6 / rows**0.5)


def _from_the_host(scale: float, columns: int) -> tuple[str, Data, Any]:
    design, data = problems.linear(scale * 2**28 / columns, columns)
    return _shape(design), data, peers.normal_equations(cupy, design, data["y"]).get()


def parquet(scale: float, columns: int = 512) -> Iterator[Row]:
    shape, data, expected = _from_the_host(scale, columns)
    named = {f"x{j}": values for j, values in enumerate(data["X"].T.copy().get())}
    with tempfile.TemporaryDirectory() as folder:
        path, table = Path(folder, "data.parquet"), pa.table({**named, "y": data["y"].get()})
        pq.write_table(table, path, row_group_size=1 << 14, use_dictionary=False)
        ours, bare = _ols("y ~ .", path, backend="cuda"), timed(lambda: peers.decode(path))
    limit = f"the bare decode ({milliseconds(bare.seconds)})"
    row = share_of(f"From Parquet, {shape}", ours, limit, bare.seconds, 0.8)
    yield checked(row, ours.answer, expected)


def host(scale: float, widths: tuple[int, ...] = (512, 2048)) -> Iterator[Row]:
    rate = peers.bus_rate(scale)
    for columns in widths:
        shape, data, expected = _from_the_host(scale, columns)
        ours = _ols("y ~ X", data := on_host(data), backend="cuda")
        floor, limit = sum(a.nbytes for a in data.values()) / rate, f"{rate / 1e9:.0f} GB/s"
        row = share_of(f"From host arrays, {shape}", ours, f"the bus ({limit})", floor)
        yield checked(row, ours.answer, expected)
        yield against("", ours, "the CPU", _ols("y ~ X", data, backend="cpu"))


def auto(scale: float, widths: tuple[int, ...] = (8, 64, 256, 1024)) -> Iterator[Row]:
    """One row, for the worst of its choices."""
    found = []
    for columns in widths:
        for values in (1e5, 1e7, 1e8):
            design, data = problems.linear(scale * values / columns, columns)
            data = on_host(data)
            both = {name: _ols("y ~ X", data, backend=name) for name in ("cpu", "cuda")}
            chosen = both[fastreg.ols("y ~ X", data).backend]
            loss = chosen.seconds / min(other.seconds for other in both.values())
            text = f"{loss:.2f}x the time of the better backend, at {_shape(design)}"
            row = judged("`auto` on host arrays, at worst", chosen, text, "1.2x", loss <= 1.2)
            row = checked(row, both["cuda"].answer, both["cpu"].answer)
            found.append((row.verdict == "**failed**", loss, row))
    yield max(found)[-1]


def _scaling(
    work: str, ours: Callable[[int], Any], peer: str, theirs: Callable[[int], Any], target: float
) -> Iterator[Row]:
    counts = 2, machine.cores()
    (few, many), others = ([timed(partial(call, n)) for n in counts] for call in (ours, theirs))
    yield against(f"On the CPU, {work}, 2 threads", few, peer, others[0])
    yield against(f"{counts[1]} threads", many, peer, others[1])
    gain, wanted = few.seconds / many.seconds, f"{target:g}x" if target else ""
    yield judged("", many, f"{gain:.2f}x 2 threads", wanted, gain >= target)


def cores(scale: float) -> Iterator[Row]:
    def ols(threads: int) -> Any:
        return fastreg.ols("y ~ X", data, by=by, backend="cpu", threads=threads).coef

    def line(threads: int) -> Any:
        with threadpool_limits(threads):
            return peers.normal_equations(np, design, data["y"])

    design, data = problems.linear(scale * 1e7, 20)
    design = design.get()
    data, by = {"X": design[:, 1:], "y": data["y"].get()}, None
    yield from _scaling(_shape(design), ols, "NumPy's line", line, 0)
    design, data = problems.linear(scale * 2e7, 6)
    design, keys = design.T.copy().get().T, problems.keys(len(design), len(design) // 100).get()
    data, by = {"X": design[:, 1:], "y": data["y"].get(), "g": keys}, "g"
    work = f"{_shape(design)} in {len(design) // 100:,} groups"
    bincounts = partial(peers.grouped_bincounts, design, data["y"], keys)
    yield from _scaling(work, ols, "NumPy's `bincount`", bincounts, 5)


_ON_THE_DEVICE = (
    fixed,
    narrow,
    wide,
    groups,
    logistic,
    families,
    penalised,
    curves,
    features,
    windows,
    effects,
)
PARTS = {part.__name__: part for part in (*_ON_THE_DEVICE, parquet, host, auto, cores)}
