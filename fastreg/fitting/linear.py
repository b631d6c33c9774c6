"""The course of every fit that needs only moments: gather them, solve, and redo if imprecise."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..design.frame import Selection
from ..design.plan import Design, plan
from ..fitted.estimates import Estimates
from ..formula.terms import Formula, expand
from ..machine import check_fits
from ..models.forms import Linear
from ..passes.job import Job, Resources, run
from ..passes.runner import Together
from ..solvers.least_squares import Imprecise, precisely
from ..statistics.accumulate import Accumulate, Gathered
from ..statistics.arrange import solve_keys
from ..statistics.normal_equations import NormalEquations, check_sums, pool
from .finish import needs_second_pass, result, second_pass, stamp
from .options import bind, formula_list, hints, key_schema

# Below this many products, exact sums take no time that anyone would notice.
_ALWAYS_EXACT = 1 << 24


Estimator = Callable[[NormalEquations, Selection], Estimates]


class InPlaceOfData(ABC):
    """Sums that were gathered earlier."""

    @abstractmethod
    def _fit(
        self,
        formula: str,
        selection: Selection,
        cov: str,
        resources: Resources,
        estimator: Estimator,
    ) -> Any: ...


def least_squares(normal: NormalEquations, selection: Selection) -> Estimates:
    width = normal.contrasts.size + 1
    solution = solve_keys(normal.equations, normal.codes, width, normal.backend)
    if not solution.is_precise:
        raise Imprecise
    stats = {**normal.counts(selection), "rss": solution.rss, "explained": solution.explained}
    arrays = (solution.coef, solution.level, solution.origin, solution.inverse_cholesky)
    form, seen = Linear(normal.contrasts), normal.seen()
    return Estimates(form, "ols", selection, normal.keys, *arrays, stats, seen, null=solution.null)


def plan_for(formula: str, job: Job, reserved: Sequence[str]) -> Design:
    return planned(expand(formula, job.schema, reserved), job)


def planned(formula: Formula, job: Job, text_targets: bool = False) -> Design:
    design = plan(formula, job.schema, text_targets)
    terms = len(design.features)
    check_fits(56 * terms**2, job.memory, f"{terms:,} terms", "Use fewer of them.")
    return design


def starts_exact(job: Job) -> bool:
    rows = job.source.rows
    return (
        not job.source.is_repeatable or rows is None or rows * (job.width + 1) ** 2 <= _ALWAYS_EXACT
    )


def gather(
    job: Job,
    designs: Sequence[Design],
    selection: Selection,
    exact: bool,
    complete_rows: bool = False,
    is_judged: bool = False,
) -> list[tuple[Gathered, int]]:
    """One pass. For each design: the state that holds it, and its number there."""
    plain = [design for design in designs if not design.factors]
    groups = [plain] * bool(plain) + [[design] for design in designs if design.factors]
    keys, rows = key_schema(selection.keys, job.schema), job.source.rows if is_judged else None
    states = job.reduce(
        Together(Accumulate(g, selection, keys, exact, complete_rows, rows) for g in groups)
    )
    with job.backend.active():
        for state in states:
            check_sums([state.common, *state.own.values()], selection, job.source, job.backend)
    places = {
        id(d): (state, n) for g, state in zip(groups, states, strict=True) for n, d in enumerate(g)
    }
    return [places[id(design)] for design in designs]


def prepare(job: Job, selection: Selection, columns: Iterable[str], passes: int) -> None:
    """Tell the job what it will read."""
    key_schema(selection.labels, job.schema)
    job.reads([*columns, *selection.columns], passes=passes, positions=selection.needs_positions)


def fit_linear(
    formulas: Any,
    data: Any,
    selection: Selection,
    cov: str,
    resources: Resources,
    estimator: Estimator,
) -> Any:
    listed = formula_list(formulas)

    def work(job: Job) -> list[Any]:
        chosen = bind(selection, job.schema)
        designs = [plan_for(formula, job, chosen.reserved) for formula in listed]
        columns = (column for design in designs for column in design.fields)
        prepare(job, chosen, columns, 1 + needs_second_pass(cov, chosen))

        def attempt(exact: bool) -> tuple[list[list[Estimates]], bool, int]:
            found = gather(job, designs, chosen, exact, is_judged=estimator is least_squares)
            with job.backend.active():
                parts = [
                    [estimator(normal, chosen) for normal in pool(*place, design, job.backend)]
                    for place, design in zip(found, designs, strict=True)
                ]
            sums = found[0][0].common
            return parts, any(state.common.exact for state, _ in found), sums.rows_read

        fitted, exact, rows = precisely(attempt, starts_exact(job))
        everything = [part for parts in fitted for part in parts]
        second_pass(job, everything, cov, exact)
        stamp(everything, job.backend_name, job.began, cov=cov, rows_read=rows)
        return [result(parts, job.inputs) for parts in fitted]

    if isinstance(data, InPlaceOfData):
        results = [data._fit(formula, selection, cov, resources, estimator) for formula in listed]
    else:
        results = run(data, hints(listed, selection), resources, work)
    return results if isinstance(formulas, list | tuple) else results[0]
