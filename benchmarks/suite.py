"""The pytest-benchmark tests: one for each contender in each case, with ours first."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from fastreg.backends import obstacle
from fastreg.machine import cores

from . import data, results
from .case import Case, Peer
from .families import CASES
from .measure import measure, python_calls

_ONLY = os.environ.get("FASTREG_BENCH_ONLY", "").split(",")
_GOALS = bool(os.environ.get("FASTREG_BENCH_GOALS"))
_BACKENDS = ["cpu"] if obstacle() else ["cpu", "cuda"]
_answers: dict[str, Any] = {}
_tables: list[data.Table] = []


def _for_goals(case: Case, contender: Peer) -> bool:
    """Whether a main target needs this contender's time. A slow peer counts only if all are."""
    goals = [target for target in case.targets if target.is_goal]
    if contender.name == "fastreg-cpu":
        bases = {target.case for other in CASES for target in other.targets if target.is_goal}
        return bool(goals) or case.name in bases
    wanted = {name for target in goals for name in target.against}
    rivals = [peer for peer in case.peers if not peer.slow] or case.peers
    is_rival = contender in rivals
    return contender.name in wanted or (is_rival and "peers" in wanted)


def _entries() -> Iterator[Any]:
    for case in CASES:
        ours = [Peer(f"fastreg-{backend}", case.ours, case.slow) for backend in _BACKENDS]
        floor = [Peer("floor", case.floor, case.slow)] if case.floor else []
        for place, contender in enumerate([*ours, *floor, *case.peers]):
            if _GOALS and not _for_goals(case, contender):
                continue
            if any(contender.name.startswith(start) for start in _ONLY):
                # The id leaves the contender out, so that `-k sklearn` picks only that family.
                yield pytest.param(case, contender, id=f"{case.name}.{place}")


def _record(case: Case, contender: Peer, figures: dict[str, Any]) -> None:
    if path := os.environ.get("FASTREG_BENCH_JSON"):
        table = case.table
        about = {
            "title": case.title,
            "rows": table.rows * case.repeats,
            "columns": len(table.names),
            "headline": case.headline,
            "targets": [asdict(target) for target in case.all_targets],
        }
        results.record(Path(path), case.name, about, contender.name, figures)


def _compare(case: Case, answer: Any, ours: Any) -> dict[str, float]:
    figures = {}
    if case.objective:
        theirs, own = case.objective(case.table, answer), case.objective(case.table, ours)
        figures["objective_above_ours"] = float((theirs - own) / abs(own))
    if case.view:
        answer, ours = case.view(case.table, answer), case.view(case.table, ours)
    answer, ours = np.asarray(answer, float), np.asarray(ours, float)
    assert answer.shape == ours.shape, f"The answers' shapes are {answer.shape} and {ours.shape}."
    return figures | {"difference": float(abs(answer - ours).max() / abs(ours).max())}


def _run(benchmark: Any, case: Case, contender: Peer, figures: dict[str, Any]) -> None:
    measured, answer = measure(benchmark, contender.prepare, case.table, contender.slow)
    figures |= measured | {"bytes": data.bytes_read(case.table) * case.repeats}
    if any(target.measure == "calls" for target in case.targets):
        figures["calls"] = python_calls(contender.prepare, case.table)
    if contender.name == "fastreg-cpu":
        _answers.clear()
        _answers[case.name] = answer
    elif contender.name != "floor" and case.name in _answers:
        figures |= _compare(case, answer, _answers[case.name])
        difference, above = figures["difference"], figures.get("objective_above_ours", 0)
        assert difference <= contender.tolerance, f"The answer is {difference:.1e} from ours."
        assert above >= -1e-10, f"The objective is {-above:.1e} lower than ours."


@pytest.mark.parametrize(("case", "contender"), list(_entries()))
def test(benchmark: Any, monkeypatch: pytest.MonkeyPatch, case: Case, contender: Peer) -> None:
    if cores() < case.cores:
        _record(case, contender, {"skipped": f"it needs {case.cores} cores"})
        pytest.skip(f"It needs {case.cores} cores.")
    if _tables != [case.table]:
        data.forget()
        _tables[:] = [case.table]
    data.asked.clear()
    monkeypatch.setenv("FASTREG_BACKEND", "cuda" if contender.name == "fastreg-cuda" else "cpu")
    benchmark.group, benchmark.name = case.name, contender.name
    figures: dict[str, Any] = {"note": contender.note}
    try:
        _run(benchmark, case, contender, figures)
    except (ModuleNotFoundError, PackageNotFoundError) as error:
        if str(error.name).startswith("fastreg"):
            _record(case, contender, {"failed": str(error)})
            raise
        _record(case, contender, {"skipped": f"{error.name} is not installed"})
        pytest.skip(f"{error.name} is not installed")
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        _record(case, contender, figures | {"failed": cause})
        raise
    _record(case, contender, figures)
