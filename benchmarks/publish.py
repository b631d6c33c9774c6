"""Print results as Markdown tables, and chart the headline ratios."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

from . import results
from .results import Json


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


def _print_tables(total: Json) -> None:
    cases, timed = total["cases"], list(results.timed(total["cases"]))
    versions = ", ".join(f"{name} {version}" for name, version in total["versions"].items())
    commands = ", ".join(f"`{command}`" for command in total["commands"])
    print(f"Measured at {total['size']} size by {commands}, on {total['hardware']}.")
    print(f"Versions: {versions}.\n")
    print("Memory is a fresh process's peak or, with +, the rise during the call.")
    print("The floor is a bare read or decode of the same bytes.\n")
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

    bars = sorted(
        (ratio, f"{case['title']}\nagainst {results.best(case, ['peers'], 'cpu')[1]}")
        for name, backend in results.timed(total["cases"])
        if backend == "cpu" and (case := total["cases"][name])["headline"]
        if (ratio := _speedup(case, backend))
    )
    if not bars:
        raise SystemExit("These results have no headline case with a peer.")
    ratios, labels = zip(*bars, strict=True)
    figure = Figure(figsize=(9, 1.3 + 0.5 * len(bars)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2b6cb0" if ratio >= 1 else "#c05621" for ratio in ratios]
    drawn = axes.barh(labels, [ratio - 1 for ratio in ratios], 0.6, left=1, color=colours)
    axes.bar_label(drawn, [f"{ratio:.3g}x" for ratio in ratios], padding=4)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlim=(min(1, min(ratios) / 2.5), 1.6 * max(*ratios, 10)))
    axes.set_xlabel("Times faster than the fastest peer (log scale)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params(which="minor", labelbottom=False)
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
