"""Planning a fit whose helpers must first learn their knots, breaks or centres from the rows."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from ..backends import Backend
from ..columns import Array, Block
from ..design.computed import with_computed
from ..design.frame import ModelFrame
from ..design.plan import column_names
from ..design.selection import Selection, bind, resolved
from ..errors import DataError
from ..formula.learnt import EVERYWHERE, Learnt, Question, Unlearnt
from ..formula.nodes import Node
from ..passes.job import Job
from ..passes.reducers import States
from ..schema import Schema
from ..statistics.descriptive.distribution import Extremes, MeanAndSpread, Quantiles

Plan = TypeVar("Plan")
Planner = Callable[[Schema, Selection], Plan]


def planned_ahead(
    schema: Schema, given: Selection, plan: Planner[Plan], effects: Mapping[str, Node] = {}
) -> tuple[Selection, Plan, bool]:
    """With no rows; and whether it has made-up knots, and so only says which columns to read."""
    with suppress(Unlearnt):
        return *_planned(given, plan, effects, schema), False
    return *_planned(given, plan, effects, Learnt(schema)), True


def _bound(given: Selection, effects: Mapping[str, Node], schema: Schema) -> Selection:
    return bind(resolved(given, schema, effects), schema)


def _planned(
    given: Selection, plan: Planner[Plan], effects: Mapping[str, Node], schema: Schema
) -> tuple[Selection, Plan]:
    selection = _bound(given, effects, schema)
    return selection, plan(with_computed(schema, selection.computed), selection)


def learn(
    job: Job, given: Selection, plan: Planner[Plan], effects: Mapping[str, Node] = {}
) -> tuple[Selection, Plan]:
    """The job already reads every column that the plan will.

    Helpers learn from the rows that a fit may use, whatever gaps other columns have. Those that
    help to choose the rows learn from what the choices before theirs have left.
    """
    rows = Selection(seed=given.seed)
    for options in (("test",), ("where",), ("weights", "freq")):
        more = replace(rows, **{option: getattr(given, option) for option in options})
        rows = _taught(job, rows, partial(_bound, more, {}))
    chosen = replace(given, test=rows.test, where=rows.where, computed=rows.computed)
    return _taught(job, rows, partial(_planned, chosen, plan, effects))


def _taught(job: Job, rows: Selection, build: Callable[[Schema], Plan]) -> Plan:
    """One pass answers every helper, unless some are inside others."""
    schema = Learnt(job.source.schema)
    while True:
        built = build(schema)
        if not (lessons := schema.answerable()):
            return built
        questions = list(dict.fromkeys(filter(None, (each.question for each in lessons.values()))))
        columns = [*column_names(question.values for question in questions), *rows.columns]
        states = job.reduce(_Survey(questions, rows), "Learning", columns=columns)
        pairs = zip(questions, states, strict=True)
        answers = {asked: state.answer(asked.shares, job.backend) for asked, state in pairs}
        for node, lesson in lessons.items():
            if lesson.question is None or (answer := answers[lesson.question]) is None:
                raise DataError(f"There are no usable rows for {node} to learn from.")
            schema.known[node] = lesson.fixed(answer)
        schema.asked.clear()


@dataclass(frozen=True)
class _Survey:
    questions: list[Question]
    rows: Selection

    def start(self, backend: Backend) -> States[Any]:
        return States([_summary(question, backend) for question in self.questions])

    def prepare(self, block: Block, backend: Backend) -> list[tuple[Array, Array | None]]:
        frame = ModelFrame(block, self.rows, backend)
        return [_values(question, frame) for question in self.questions]

    def add(self, state: States[Any], prepared: list[Any], backend: Backend) -> None:
        for summary, (values, counts) in zip(state, prepared, strict=True):
            if len(values):
                summary.add(values, counts, backend)


def _summary(question: Question, backend: Backend) -> Extremes | MeanAndSpread:
    if question.shares is None:
        return MeanAndSpread(backend.xp)
    return Quantiles() if question.shares[2:] else Extremes()


def _values(question: Question, frame: ModelFrame) -> tuple[Array, Array | None]:
    """With their counts. The fit itself will say what is wrong with one that is not finite."""
    values, counts = frame.evaluator.array(question.values), frame.counts
    wanted = frame.usable() & frame.xp.isfinite(values)
    if question.within != EVERYWHERE:
        wanted &= (values >= question.within[0]) & (values <= question.within[1])
    if bool(wanted.all()):
        return values, counts
    return values[wanted], None if counts is None else counts[wanted]
