"""Absorbed effects and instruments, beside fixest and pyfixest."""

import shutil
import subprocess
from itertools import cycle
from operator import attrgetter
from typing import Any

import numpy as np

from .. import experts, ours
from ..case import Case, Peer, Target, faster, within
from ..data import Table, sized

# Each line that it is sent runs the call again, so that starting R and reading are not timed.
_IN_R = """library(fixest); setFixest_nthreads(0); setFixest_notes(FALSE)
d <- nanoparquet::read_parquet('{path}'); input <- file('stdin', 'r'); cat('ready\\n')
while (length(readLines(input, 1))) cat(format({call}, digits = 17), '\\n')"""
_STOPS_EARLY = {"tolerance": 1e-4, "note": "its solver stops at about six digits"}


def _fixest(formula: str, name: str, cluster: str | None) -> Peer:
    errors = f"~{cluster}" if cluster else "'iid'"
    fit = f"{name}({formula}, d, vcov = {errors}, lean = TRUE)"
    call = (
        f"(function(v) v[order(sub('fit_', '', names(v)))])({'se' if cluster else 'coef'}({fit}))"
    )

    def prepare(table: Table) -> Any:
        if not (program := shutil.which("Rscript")):
            raise ModuleNotFoundError("No Rscript on the path", name="Rscript")
        script = _IN_R.format(path=table["parquet"], call=call)
        pipes: Any = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        process: Any = subprocess.Popen([program, "-e", script], text=True, **pipes)
        if not process.stdout.readline():
            raise ModuleNotFoundError("R lacks fixest or nanoparquet", name="fixest")

        def run() -> Any:
            print(file=process.stdin, flush=True)
            return np.array(process.stdout.readline().split(), float)

        return run

    return Peer("fixest", prepare, slow=True, **_STOPS_EARLY)  # type: ignore[arg-type]


def _pyfixest(formula: str, name: str, cluster: str | None, solver: str) -> Peer:
    def prepare(table: Table) -> Any:
        import pyfixest

        given = formula, table["pandas"], {"CRV1": cluster} if cluster else "iid"
        lean = {"lean": True, "copy_data": False, "store_data": False}

        def run() -> Any:
            fit = getattr(pyfixest, name)(
                *given, demeaner=getattr(pyfixest, f"{solver}Demeaner")(), **lean
            )
            return (fit.se() if cluster else fit.coef()).sort_index().to_numpy()

        return run

    return Peer(f"pyfixest {solver.upper()}", prepare, slow=True, **_STOPS_EARLY)  # type: ignore[arg-type]


def _demeaned(formula: str, cluster: str | None) -> Peer:
    """Alternating projections by sparse products, until the effects stop changing."""

    def work(x: Any, y: Any, *effects: Any) -> Any:
        z, members = np.column_stack([x, y]), list(map(experts.indicators, effects))
        counts = [np.maximum(np.bincount(codes), 1)[:, None] for codes in effects]
        for sweep, (codes, member, count) in enumerate(
            cycle(zip(effects, members, counts, strict=True))
        ):
            change = abs(means := member @ z / count).max()
            if sweep >= len(effects) and change < 1e-4:  # The slopes' error is about its square.
                break
            z -= means.take(codes, axis=0)
            if len(effects) == 1:
                break
        slopes = experts.solved(sums := z.T @ z)
        if not cluster:
            return slopes
        scores = experts.indicators(effects[0], z @ np.append(-slopes, 1)) @ z
        (n, p), groups = x.shape, len(scores)
        share = groups / (groups - 1) * (n - 1) / (n - p - len(counts[1]))
        errors = np.linalg.norm(np.linalg.solve(sums[:-1, :-1], scores[:, :-1].T), axis=1)
        return share**0.5 * errors

    return experts.numpy(work, *formula.split(" | ")[1].split(" + "), **_STOPS_EARLY)


def _case(
    name: str, title: str, recipe: str, formula: str, times: float, cluster: str | None = None
) -> Case:
    table = Table(recipe, sized(5_000_000, 4000), 5, sized(21_739, 20))
    is_count, values = formula.startswith("visits"), attrgetter("se" if cluster else "coef")
    options: dict[str, Any] = {"name": "glm", "family": "poisson"} if is_count else {}
    fit = ours.function(
        "pandas",
        formula=formula,
        answer=lambda f: values(f)[np.argsort(f.names)],
        cluster=cluster,
        **options,
    )
    given = formula, "fepois" if is_count else "feols", cluster
    # On a thin graph alternating projections take minutes, if they converge at all.
    solvers = ["Lsmr"] + ["Map"] * (recipe == "random-firms")
    peers = [_fixest(*given), *(_pyfixest(*given, solver) for solver in solvers)]
    targets = [faster(times, *(peer.name for peer in peers))]
    if recipe == "random-firms" and not is_count and formula.count("|") == 1:
        peers.append(_demeaned(formula, cluster))
    about = {"targets": targets, "headline": name in ("clustered", "near", "poisson")}
    return Case(
        f"panels-{name}", f"Absorbed: {title[0].lower()}{title[1:]}", table, fit, peers, **about
    )


_X = "x0 + x1 + x2 + x3 + x4"
_ALL = f"y ~ {_X} | worker + firm + year"
_LONG = Table("firms", sized(200_000_000), 5, sized(100_000, 20))
CASES = [
    _case("one", "Worker", "random-firms", f"y ~ {_X} | worker", 5),
    _case("two", "Worker and year", "random-firms", f"y ~ {_X} | worker + year", 5),
    _case(
        "clustered",
        "Worker and year, clustered",
        "random-firms",
        f"y ~ {_X} | worker + year",
        5,
        "worker",
    ),
    _case(
        "instruments",
        "Firm and year, an instrument",
        "random-firms",
        "y ~ x1 + x2 + x3 + x4 | firm + year | x0 ~ z",
        5,
    ),
    _case("random", "Worker, firm and year; firms at random", "random-firms", _ALL, 3),
    _case("poisson", "Poisson, firm and year", "random-firms", f"visits ~ {_X} | firm + year", 5),
    _case("near", "Worker, firm and year; low mobility", "near-firms", _ALL, 10),
    _case("ring", "Worker, firm and year; firms on a ring", "ring-firms", _ALL, 10),
    Case("panels-file-plain", "Parquet, no effects", _LONG, ours.command("parquet"), slow=True),
    Case(
        "panels-file",
        "Parquet, firm and year",
        _LONG,
        ours.command("parquet", formula=f"y ~ {_X} | firm + year"),
        targets=[within(2, "panels-file-plain"), Target("under 1 GB", plus=1e9, measure="peak")],
        slow=True,
    ),
]
