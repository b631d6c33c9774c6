"""A penalised fit that is best solved from Grams, unless its terms turn out to be too many."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...design.selection import Selection
from ...errors import LimitError
from ...formula.terms import MOST_TERMS, expand, is_category
from ...passes.job import Job
from ...schema import Schema
from ...sources import Uses
from ..course import Estimated, Estimator
from ..linear import OnePass
from .gradients import ByGradients, Plans
from .moments import Shrinkage
from .request import Request

WIDEST_SPARSE_GRAM = 256
# Solving takes a time that goes with the cube of the terms, and iterating one that goes with the
# rows. They are about equal at these ratios.
_CUBES_A_ROW, _CUBES_A_ROW_FOR_A_PATH, _FEWEST_TO_ITERATE = 1e4, 1e5, 1000
_MOST_TO_REWEIGHT = 300


class _Plan(NamedTuple):
    """Either is None if it cannot serve, or cannot be needed."""

    grams: Any
    gradients: Plans | None


@dataclass
class _EitherWay(Estimator[_Plan]):
    grams: Estimator[Any]
    gradients: ByGradients
    most_terms: Callable[[int], float]
    """For the Grams, given the count of rows."""

    def __post_init__(self) -> None:
        self.passes = self.grams.passes

    @property
    def key(self) -> Hashable:
        return self.__class__, self.grams.key

    def uses(self, *others: object) -> Uses:
        return self.grams.uses()

    def plan(self, schema: Schema, selection: Selection) -> tuple[_Plan, Iterable[str]]:
        expanded = (expand(text, schema, selection.reserved, False, True) for text in self.formulas)
        nodes = [n for formula in expanded for t in formula.terms for n in t if n.op != "index"]
        widths = {n: schema[str(n.value)].width or 0 for n in nodes if n.op == "name"}
        if sum(widths.values()) > WIDEST_SPARSE_GRAM:
            gradients, columns = self.gradients.plan(schema, selection)
            return _Plan(None, gradients), columns
        grams, columns = self.grams.plan(schema, selection)
        if any(is_category(node, schema) for node in nodes if not widths.get(node)):
            return _Plan(grams, self.gradients.plan(schema, selection)[0]), columns
        return _Plan(grams, None), columns

    def estimate(self, job: Job, selection: Selection, plan: _Plan) -> Estimated:
        if plan.gradients is None:
            return self.grams.estimate(job, selection, plan.grams)
        if job.source.is_repeatable and job.source.rows is not None:
            job.most_terms = int(min(self.most_terms(job.source.rows), MOST_TERMS))
        try:
            if plan.grams is not None:
                return self.grams.estimate(job, selection, plan.grams)
        except LimitError as error:
            if not job.source.is_repeatable:
                raise LimitError(
                    f"{error} Or pass family='gaussian', which needs no Gram, but keeps a copy of "
                    "data that can be read only once."
                ) from None
        return self.gradients.estimate(job, selection, plan.gradients)


def from_moments(formulas: tuple[str, ...], selection: Selection, request: Request) -> OnePass:
    return OnePass(formulas, selection, "classical", Shrinkage(request))


def least_squares(
    formulas: tuple[str, ...], selection: Selection, request: Request
) -> Estimator[Any]:
    grams, asked = from_moments(formulas, selection, request), (formulas, selection, "classical")
    if selection.by or not request.is_penalised:
        return grams
    cubes = _CUBES_A_ROW if request.is_given else _CUBES_A_ROW_FOR_A_PATH

    def most_terms(rows: int) -> float:
        return float(max((cubes * rows) ** (1 / 3), _FEWEST_TO_ITERATE))

    return _EitherWay(*asked, grams, ByGradients(*asked, request), most_terms)


def unless_wide(reweighted: Estimator[Any], gradients: ByGradients) -> Estimator[Any]:
    """For a GLM with one ridge penalty."""
    asked = (reweighted.formulas, reweighted.selection, "classical")
    return _EitherWay(*asked, reweighted, gradients, lambda _: _MOST_TO_REWEIGHT)
