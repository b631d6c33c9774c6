"""Results as JSON: recording, merging, and judging them against the targets."""

import json
import os
import platform
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from fastreg.machine import cores, memory

Json = dict[str, Any]
_PACKAGES = """fastreg-engine numba numpy pyarrow scipy dask-ml duckdb glum pandas polars polars-ds
polars-ols pyfixest scikit-learn scikit-learn-intelex statsmodels"""


@cache
def _machine() -> Json:
    from llvmlite.binding import get_host_cpu_name

    versions = {"Python": platform.python_version()}
    for package in _PACKAGES.split():
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    hardware = f"{cores()} cores ({get_host_cpu_name()}), {memory() / 2**30:.0f} GiB"
    held = f", numba held to {name}" if (name := os.environ.get("NUMBA_CPU_NAME")) else ""
    return {"hardware": f"{hardware}, {platform.system()}{held}", "versions": versions}


def merge(parts: Iterable[Json]) -> Json:
    """Later timings of a contender replace earlier ones."""
    total: Json = {"commands": [], "cases": {}}
    for part in parts:
        for key in ("size", "hardware"):
            if total.setdefault(key, part[key]) != part[key]:
                raise SystemExit(f"Results differ in {key}: {total[key]!r} and {part[key]!r}.")
        total["versions"] = part["versions"]
        total["commands"] = list(dict.fromkeys(total["commands"] + part["commands"]))
        for name, case in part["cases"].items():
            earlier = total["cases"].get(name, case)
            same = all(earlier[key] == case[key] for key in ("rows", "columns"))
            kept = earlier["contenders"] if same else {}
            total["cases"][name] = case | {"contenders": kept | case["contenders"]}
    return total


def load(paths: Iterable[Path]) -> Json:
    return merge(json.loads(path.read_text()) for path in paths)


def _add(path: Path, part: Json) -> None:
    total = merge([load([path]), part] if path.exists() else [part])
    (unfinished := path.with_name(path.name + ".partial")).write_text(json.dumps(total))
    unfinished.replace(path)


def begin(path: Path, size: str, command: str) -> None:
    _add(path, {"size": size, **_machine(), "commands": [command], "cases": {}})


def record(path: Path, case: str, about: Json, contender: str, figures: Json) -> None:
    """Saved at once, so that an interrupted run loses nothing."""
    figures = figures | {"run": os.environ.get("FASTREG_BENCH_RUN")}
    _add(path, load([path]) | {"cases": {case: about | {"contenders": {contender: figures}}}})


def peers_of(case: Json) -> list[str]:
    return [
        name for name in case.get("contenders", {}) if not name.startswith(("fastreg-", "floor"))
    ]


def best(
    case: Json, wanted: Iterable[str], backend: str, measure: str = "seconds"
) -> tuple[Any, str]:
    """The lowest figure among the wanted contenders that gave a right answer, and whose it is."""
    names = {f"fastreg-{backend}" if name == "fastreg" else name for name in wanted}
    names.update(peers_of(case) if "peers" in names else ())
    found = [
        (figures[measure], name)
        for name, figures in case.get("contenders", {}).items()
        if name in names and measure in figures and "failed" not in figures
    ]
    return min(found, default=(None, ""))


def verdicts(
    cases: Json, name: str, backend: str, only_goals: bool = False
) -> Iterator[tuple[str, str, str]]:
    """Each target of a case, the ratio reached, and "met", "MISSED" or "not run"."""
    for target in cases[name]["targets"]:
        if only_goals and not target["is_goal"]:
            continue
        measure, plus = target["measure"], target["plus"]
        ours, _ = best(cases[name], ["fastreg"], backend, measure)
        other = cases.get(target["case"] or name, {})
        reference = best(other, target["against"], backend, measure)[0] if target["against"] else 0
        if ours is None or reference is None:
            yield target["text"], "", "not run"
            continue
        bound = target["factor"] * reference + plus
        if measure == "calls":
            reached = f"{ours} calls"
        elif target["speedup"]:
            reached = f"{target['speedup'] * bound / ours:.2f}x"
        else:
            reached = f"{ours / bound:.0%} of the bound" if plus else f"{ours / reference:.2f}x"
        yield target["text"], reached, "met" if ours <= bound else "MISSED"


HEADINGS = ["case", "time", "Mrows/s", "GB/s", "memory", "fastest peer", "speedup", "over floor"]


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def _memory(figures: Json) -> str:
    if "peak" in figures:
        return f"{figures['peak'] / 1e6:.0f} MB"
    return "" if figures["rise"] is None else f"+{figures['rise'] / 1e6:.0f} MB"


def timed(cases: Json) -> Iterator[tuple[str, str]]:
    """Each case and backend for which we have a time."""
    for name, case in cases.items():
        for backend in ("cpu", "cuda"):
            if best(case, ["fastreg"], backend)[1]:
                yield name, backend


def cells(cases: Json, name: str, backend: str) -> list[str]:
    """A line under `HEADINGS`."""
    case = cases[name]
    figures = case["contenders"][f"fastreg-{backend}"]
    ours = figures["seconds"]
    peer, who = best(case, ["peers"], backend)
    floor, _ = best(case, ["floor"], backend)
    return [
        name if backend == "cpu" else f"{name} ({backend})",
        duration(ours),
        f"{case['rows'] / ours / 1e6:.3g}",
        f"{figures['bytes'] / ours / 1e9:.2f}",
        _memory(figures),
        f"{who} {duration(peer)}" if peer else "",
        f"{peer / ours:.2f}x" if peer else "",
        f"{ours / floor:.2f}x" if floor else "",
    ]


def remarks(cases: Json, kind: str) -> list[str]:
    """What was "skipped" or "failed", or has a "note", with the cases that it applies to."""
    found: dict[str, list[str]] = {}
    for name, case in cases.items():
        for contender, figures in case["contenders"].items():
            if figures.get(kind):
                found.setdefault(f"{contender}: {figures[kind]}", []).append(name)
    return [f"{text} ({', '.join(names)})" for text, names in found.items()]
