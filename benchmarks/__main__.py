"""Time fastreg beside its peers, check that the answers agree, and judge the targets."""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from . import publish, results

# The first two hold the peers' BLAS to slow kernels, and the last slows every import.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    size = parser.add_mutually_exclusive_group().add_argument
    size(
        "--quick", dest="size", action="store_const", const="quick", help="a twentieth of the rows"
    )
    size("--tiny", dest="size", action="store_const", const="tiny", help="run each case once")
    add = parser.add_argument
    add("-k", default="", metavar="PATTERN", help="cases to run, as for pytest: 'glm or nls'")
    add("--goals", action="store_true", help="measure just the main targets, as a Markdown table")
    add("--only", default="", metavar="NAMES", help="contenders to run: fastreg,floor,polars-ds")
    add("--json", type=Path, metavar="FILE", help="results to write, or to add to if they exist")
    add("--data", type=Path, metavar="FOLDER", help="where to keep the generated files")
    parser.set_defaults(size="full")
    return parser.parse_args()


def _run(options: argparse.Namespace, path: Path, run: str) -> int:
    env = {name: value for name, value in os.environ.items() if name not in _UNSET}
    settings = {"SIZE": options.size, "JSON": path.resolve(), "ONLY": options.only, "RUN": run}
    settings |= {"DATA": options.data.resolve()} if options.data else {}
    settings |= {"GOALS": "1"} if options.goals else {}
    env |= {f"FASTREG_BENCH_{name}": str(value) for name, value in settings.items()}
    here = Path(__file__).resolve().parent
    command = [sys.executable, "-m", "pytest", str(here / "suite.py"), "-k", options.k, "-q"]
    command += ["--tb=short", "--disable-warnings", "--benchmark-quiet", "-p", "no:cacheprovider"]
    with subprocess.Popen(command, env=env, cwd=here.parent) as pytest:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C stops pytest; the table still prints.
        return pytest.wait()


def _print(cases: results.Json, run: str, only_goals: bool) -> None:
    """The cases of this run, beside any earlier figures in the same file."""
    shown = {
        name: case
        for name, case in cases.items()
        if any(figures["run"] == run for figures in case["contenders"].values())
    }
    if only_goals:
        print(publish.goals(cases))
    else:
        _print_cases(cases, shown)
    for kind in ("skipped", "failed"):
        for remark in results.remarks(shown, kind):
            print(kind.upper(), remark)


def _print_cases(cases: results.Json, shown: results.Json) -> None:
    lines, outcomes = [[*results.HEADINGS, "targets"]], []
    for name, backend in results.timed(shown):
        judged = list(results.verdicts(cases, name, backend))
        outcomes += [outcome for *_, outcome in judged]
        targets = "; ".join(f"{text}: {ratio} {outcome}" for text, ratio, outcome in judged)
        lines.append([*results.cells(cases, name, backend), targets])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    print("Memory is a fresh process's peak or, with +, the rise during the call.")
    print("Targets:", ", ".join(f"{outcomes.count(o)} {o}" for o in ("met", "MISSED", "not run")))


def main() -> int:
    options, run = _options(), uuid.uuid4().hex
    path = options.json or Path(tempfile.gettempdir(), f"fastreg-bench-{run[:8]}.json")
    results.begin(path, options.size, shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]]))
    print(f"Results are saved to {path} as they come.", flush=True)
    status = _run(options, path, run)
    _print(results.load([path])["cases"], run, options.goals)
    return status


if __name__ == "__main__":
    sys.exit(main())
