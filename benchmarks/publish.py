"""Print results as Markdown tables, and chart every case's speed beside its fastest peer."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

from . import results
from .results import Json

_FAMILIES = {
    "arrays": "Least squares on arrays",
    "parquet": "Parquet",
    "csv": "CSV",
    "formulas": "Categories, splines, filters and gaps",
    "inference": "Robust errors, predictions and scores",
    "panels": "Absorbed effects",
    "groups": "A model for each group",
    "rolling": "Windows",
    "penalised": "Penalised least squares",
    "glm": "GLMs",
    "clicks": "Penalised GLMs and sparse data",
    "nls": "Curves",
    "sklearn": "The scikit-learn estimators",
    "command": "The command line",
    "untuned": "Awkward inputs",
}


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines) + "\n"


def _speedup(case: Json, backend: str) -> float | None:
    peer, _ = results.best(case, ["peers"], backend)
    return peer and peer / results.best(case, ["fastreg"], backend)[0]


def _line(cases: Json, name: str, backend: str) -> list[str]:
    case, (label, *figures) = cases[name], results.cells(cases, name, backend)
    targets = "; ".join(
        f"{text}: {ratio} {'**missed**' if outcome == 'MISSED' else outcome}"
        for text, ratio, outcome in results.verdicts(cases, name, backend)
    )
    work = f"{case['title']}; {case['rows']:,} x {case['columns']:,}"
    return [f"`{label}`", work, *figures, targets]


def goals(cases: Json) -> str:
    """The main targets."""
    lines = []
    for name, case in cases.items():
        seconds, _ = results.best(case, ["fastreg"], "cpu")
        work = f"{case['title']}; {case['rows']:,} x {case['columns']:,}"
        start = [f"`{name}`", work, results.duration(seconds) if seconds else ""]
        for text, ratio, outcome in results.verdicts(cases, name, "cpu", only_goals=True):
            lines.append([*start, text, ratio, "**missed**" if outcome == "MISSED" else outcome])
    return markdown(["Case", "Work", "Time", "Target", "Measured", "Outcome"], lines)


def _beside(case: Json, is_expert: bool) -> str:
    """The experts' lines all have NumPy in their names."""
    names = [name for name in results.peers_of(case) if ("NumPy" in name) == is_expert]
    seconds, who = results.best(case, names, "cpu")
    ratio = seconds and seconds / results.best(case, ["fastreg"], "cpu")[0]
    return "" if not ratio else f"{ratio:.1f}x" if is_expert else f"{ratio:.1f}x {who}"


def _headlines(cases: Json) -> str:
    lines = [
        [case["title"], f"{case['rows']:,} x {case['columns']:,}", results.duration(seconds)]
        + [_beside(case, is_expert) for is_expert in (False, True)]
        for case in cases.values()
        if case["headline"] and (seconds := results.best(case, ["fastreg"], "cpu")[0])
    ]
    return markdown(["Job", "Rows x columns", "Time", "Fastest library", "Expert's lines"], lines)


def _print_tables(total: Json) -> None:
    cases, timed = total["cases"], list(results.timed(total["cases"]))
    versions = ", ".join(f"{name} {version}" for name, version in total["versions"].items())
    commands = ", ".join(f"`{command}`" for command in total["commands"])
    print(f"Measured at {total['size']} size by {commands}, on {total['hardware']}.")
    print(f"Versions: {versions}.\n")
    print("Memory is a fresh process's peak or, with +, the rise during the call.")
    print("The floor is a bare read or decode of the same bytes.\n")
    print(f"### Headline jobs\n\n{_headlines(cases)}")
    print(f"### Main targets\n\n{goals(cases)}")
    headings = ["Case", "Work", *(h[0].upper() + h[1:] for h in results.HEADINGS[1:]), "Targets"]
    for family in dict.fromkeys(name.partition("-")[0] for name, _ in timed):
        lines = [_line(cases, *row) for row in timed if row[0].startswith(f"{family}-")]
        print(f"### {family}\n\n{markdown(headings, lines)}")
    lost = [results.cells(cases, n, b) for n, b in timed if (_speedup(cases[n], b) or 1) < 1]
    lines = [[f"`{cells[0]}`", cells[1], *cells[5:7]] for cells in lost]
    table = markdown(["Case", "Time", "Fastest peer", "Speedup"], lines)
    print(f"### Where a peer is faster\n\n{table if lost else 'In none of these cases.'}")
    for kind, title in (("note", "Notes on peers"), ("skipped", "Skipped"), ("failed", "Failed")):
        if remarks := results.remarks(cases, kind):
            print(f"### {title}\n", *(f"- {remark}" for remark in remarks), "", sep="\n")


def _draw(total: Json, path: Path) -> None:
    from matplotlib.figure import Figure

    ratios: dict[str, list[float]] = {}
    for name, case in total["cases"].items():
        family = _FAMILIES.get(name.partition("-")[0])
        if (
            family
            and results.best(case, ["fastreg"], "cpu")[0]
            and (ratio := _speedup(case, "cpu"))
        ):
            ratios.setdefault(family, []).append(ratio)
    if not ratios:
        raise SystemExit("These results have no case with a peer.")
    families = sorted(ratios, key=lambda family: median(ratios[family]))
    figure = Figure(figsize=(9, 1.4 + 0.36 * len(families)), layout="constrained")
    axes = figure.subplots()
    for row, own in enumerate(map(ratios.get, families)):
        colours = ["#2b6cb0" if ratio >= 1 else "#c05621" for ratio in own]
        axes.scatter(own, [row] * len(own), 36, colours, alpha=0.55, linewidths=0)
        axes.scatter(median(own), row, 260, "black", marker="|")
    axes.set_yticks(range(len(families)), [f"{f}: {median(ratios[f]):.1f}x" for f in families])
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set_xlabel("Times faster than the fastest peer. A dot is a case, and a bar the median.")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.grid(axis="y", color="0.92")
    axes.set(axisbelow=True)
    axes.set_title(f"fastreg on {total['hardware']}", loc="left")
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.publish", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="later files override earlier ones")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="a PNG or SVG file to draw")
    options = parser.parse_args()
    total = results.load(options.results)
    _print_tables(total)
    if options.chart:
        _draw(total, options.chart)


if __name__ == "__main__":
    main()
