"""Penalised least squares: from one pass of moments, unless the terms are too many for that."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...design.selection import Selection
from ...errors import LimitError
from ...formula.terms import MOST_TERMS, expand
from ...passes.job import Job
from ...schema import Schema
from ..course import Estimated, Estimator
from ..linear import OnePass
from .iterated import Iterated, Plans
from .moments import Shrinkage
from .request import Request

# A sparse matrix with more columns has no Gram.
WIDEST_SPARSE_GRAM = 256
# Solving takes a time that goes with the cube of the terms, and iterating one that goes with the
# rows. They are about equal at these ratios.
_CUBES_A_ROW, _CUBES_A_ROW_FOR_A_PATH, _FEWEST_TO_ITERATE = 1e4, 1e5, 1000


class _Plan(NamedTuple):
    """Either is None if it cannot serve, or cannot be needed."""

    one_pass: Any
    iterated: Plans | None


@dataclass
class PenalisedLeastSquares(Estimator[_Plan]):
    request: Request

    @property
    def one_pass(self) -> OnePass:
        return OnePass(self.formulas, self.selection, self.cov, Shrinkage(self.request))

    @property
    def _iterated(self) -> Iterated:
        return Iterated(self.formulas, self.selection, self.cov, self.request)

    @property
    def key(self) -> Any:
        return super().key, self.request.is_penalised

    def plan(self, schema: Schema, selection: Selection) -> tuple[_Plan, Iterable[str]]:
        may_iterate = self.request.is_penalised and not selection.by
        if may_iterate and any(_is_wide(text, schema, selection) for text in self.formulas):
            iterated, columns = self._iterated.plan(schema, selection)
            return _Plan(None, iterated), columns
        one_pass, columns = self.one_pass.plan(schema, selection)
        if may_iterate and any(each.design.tables for each in one_pass.accumulators):
            return _Plan(one_pass, self._iterated.plan(schema, selection)[0]), columns
        return _Plan(one_pass, None), columns

    def estimate(self, job: Job, selection: Selection, plan: _Plan) -> Estimated:
        if plan.iterated is None:
            return self.one_pass.estimate(job, selection, plan.one_pass)
        try:
            if plan.one_pass is not None:
                return self.one_pass.estimate(job, selection, self._limited(plan.one_pass, job))
        except LimitError as error:
            if not job.source.is_repeatable:
                raise LimitError(
                    f"{error} Or pass family='gaussian' and link='identity', which need no Gram, "
                    "but keep a copy of data that can be read only once."
                ) from None
        return self._iterated.estimate(job, selection, plan.iterated)

    def _limited(self, plan: Any, job: Job) -> Any:
        """So that the pass stops as soon as it has met too many levels."""
        most = MOST_TERMS
        if job.source.is_repeatable and job.source.rows is not None:
            cubes = _CUBES_A_ROW if self.request.is_given else _CUBES_A_ROW_FOR_A_PATH
            most = min(max(int((cubes * job.source.rows) ** (1 / 3)), _FEWEST_TO_ITERATE), most)
        limited = [replace(a, most_terms=most) if a.design.tables else a for a in plan.accumulators]
        return plan._replace(accumulators=limited)


def _is_wide(text: str, schema: Schema, selection: Selection) -> bool:
    formula = expand(text, schema, selection.reserved, keeps_sparse=True)
    names = (str(term[0].value) for term in formula.terms if term[0].op == "name")
    return sum(schema[name].width or 0 for name in names) > WIDEST_SPARSE_GRAM
