"""Several iterative fits of the same data, which share its reads.

Where the columns are held, the fits simply follow each other. Otherwise each runs on a thread of
its own, which stands for a coroutine: only one runs at a time, until it asks for a pass. When all
have asked, one read serves them all.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, cast

from ..design.selection import Selection
from ..formula.nodes import Node
from ..passes.job import Job
from ..passes.reducers import Reducer, S, Together
from ..passes.runner import Prepared, Stopped
from ..schema import Schema
from ..solvers.precision import Precision
from ..sources import Uses
from .course import Estimated, Estimator


@dataclass
class Several(Estimator[list[Any]]):
    estimators: Sequence[Estimator[Any]]

    passes = 8

    @property
    def key(self) -> Hashable:
        return tuple(each.key for each in self.estimators)

    def uses(self, *others: Node | None) -> Uses:
        return replace(self.estimators[0], formulas=self.formulas).uses()

    def plan(self, schema: Schema, selection: Selection) -> tuple[list[Any], Iterable[str]]:
        planned = [each.plan(schema, selection) for each in self.estimators]
        return [plan for plan, _ in planned], [name for _, names in planned for name in names]

    def estimate(self, job: Job, selection: Selection, plan: list[Any]) -> Estimated:
        pairs = zip(self.estimators, plan, strict=True)
        works = [partial(each.estimate, selection=selection, plan=own) for each, own in pairs]
        found = [work(job) for work in works] if job.is_resident else _in_step(job, works)
        precision = Precision(any(each.precision.exact for each in found))
        return Estimated([parts for each in found for parts in each.fits], found[0].sums, precision)


class _Turn(Job):
    """A job whose passes are taken for it."""

    def __init__(self, job: Job, work: Callable[[Job], Estimated]) -> None:
        vars(self).update(vars(job), cleanup=ExitStack())
        self._given, self._asked = SimpleQueue[Any](), SimpleQueue[Any]()
        Thread(target=copy_context().run, args=(self._run, work), daemon=True).start()

    def reduce(
        self,
        reducer: Reducer[S],
        title: str = "Fitting",
        kept: list[Prepared] | None = None,
        columns: Iterable[str] | None = None,
    ) -> S:
        self.backend.finish()
        self._asked.put(reducer)
        return cast(S, _raised(self._given.get()))

    def resume(self, state: Any) -> Any:
        """Until it asks for another pass, with a reducer, or has `Estimated`."""
        self._given.put(state)
        return _raised(self._asked.get())

    def stop(self) -> None:
        self._given.put(Stopped())

    def _run(self, work: Callable[[Job], Estimated]) -> None:
        found: Any
        try:
            _raised(self._given.get())
            with self.backend.active(), self.cleanup:
                found = work(self)
        except BaseException as error:
            found = error
        self._asked.put(found)


def _raised(message: Any) -> Any:
    if isinstance(message, BaseException):
        raise message
    return message


def _in_step(job: Job, works: Sequence[Callable[[Job], Estimated]]) -> list[Estimated]:
    with ExitStack() as stack:
        turns = [_Turn(job, work) for work in works]
        for turn in turns:
            stack.callback(turn.stop)
        asked = [turn.resume(None) for turn in turns]
        while waiting := [n for n, each in enumerate(asked) if not isinstance(each, Estimated)]:
            states = job.reduce(Together(asked[n] for n in waiting))
            job.backend.finish()
            for n, state in zip(waiting, states, strict=True):
                asked[n] = turns[n].resume(state)
        return asked
