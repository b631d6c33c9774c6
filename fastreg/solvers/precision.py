"""Whether sums are taken in float64 or in double-double. Only this module decides it.

Float64 is several times faster, and is tried where the data can be read again. Whatever is solved
from such sums is then judged, and if it fails, the pass is taken again in double-double.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from .. import tuning
from ..backends import Backend, Tolerances
from ..backends.solved import IMPRECISE
from ..columns import Array, Block
from ..design.contrasts import Contrasts
from ..passes.job import Job
from ..passes.reducers import Reducer
from ..statistics.accumulate import Accumulate, Framed, Gathered
from ..statistics.arrange import Arrangement
from ..statistics.checks import LEAST_SQUARE, MOST_SQUARE
from ..statistics.cross_products import CrossProducts
from ..statistics.stacks import StackedIndex

Result = TypeVar("Result")

# Past these, sums in plain float64 would leave fewer than about twelve digits.
MOST_INFLATION, MOST_CANCELLATION = 1e3, 1e5
# A column this near to a combination of others, next to its spread, is that combination.
SPREAD_NOISE = 1e-12
# The root of the relative error of double-double sums.
SUM_NOISE = 2.0**-48
_ROWS_TO_JUDGE_A_TERM = 20
# Up to this many columns, exact sums cost little beside parsing them.
_COLUMNS_HIDDEN_BY_PARSING = 34


class Imprecise(Exception):
    """The sums must be taken again in double-double."""


def tolerances(stored_error: Array) -> Tolerances:
    limits = (MOST_INFLATION, MOST_CANCELLATION, LEAST_SQUARE, MOST_SQUARE)
    return Tolerances(stored_error, SPREAD_NOISE, SUM_NOISE, *limits)


def check_inflation(float64_squares: Array, independent: Array | float) -> None:
    """Of each term's rounded square, so much is left once the other terms have had their share."""
    if bool((float64_squares > MOST_INFLATION * independent).any()):
        raise Imprecise


def check_cancellation(float64_squares: Array, residual: Array) -> None:
    if bool((float64_squares > MOST_CANCELLATION * residual).any()):
        raise Imprecise


@dataclass
class Precision:
    """Of one run of passes. Once they turn exact, they stay so."""

    exact: bool
    vets_blocks: bool = False
    """Whether the rows come only once, so that each block must be judged while it is in hand."""

    @classmethod
    def of(cls, job: Job) -> "Precision":
        source = job.source
        if not source.is_repeatable or source.rows is None:
            return cls(True, vets_blocks=True)
        passes = job.passes if job.passes > 2 else 1  # An iteration pays for exactness each time.
        return cls(_is_little(passes * source.rows, job.width))

    @classmethod
    def of_reweighting(cls, job: Job, is_robust: bool) -> "Precision":
        """Working weights are rounded anyway, so little data tries float64 too, unless its errors
        may rest on leverages near 1."""
        return cls.of(job) if is_robust else cls(False)

    def judged(self, attempt: Callable[[], Result]) -> Result:
        """Make an attempt, and if its sums prove imprecise make another with exact ones."""
        if not self.exact:
            try:
                return attempt()
            except Imprecise:
                self.exact = True  # Leaving the handler frees the sums that its traceback holds.
        return attempt()

    def reducer(self, accumulate: Accumulate, job: Job, awaits_solve: bool) -> Reducer[Gathered]:
        """With `awaits_solve`, the caller will pass a solution to the check of the sums."""
        design, source = accumulate.design, job.source
        if not (design.factors or accumulate.keys):
            if self.vets_blocks:
                return _Vetted(accumulate)
        elif not source.is_cheap and len(design.dense) <= _COLUMNS_HIDDEN_BY_PARSING:
            self.exact = True  # Some group or category would often call for a second parse.
        if design.factors:
            accumulate = accumulate.limited(job.most_terms)
        rows = source.rows if source.in_memory and job.resources.client is None else None
        return _Probed(accumulate, self.exact, rows, awaits_solve and accumulate.is_plain)


@dataclass
class _Probed:
    """Float64 sums are judged after the first block, which saves reading everything twice."""

    accumulate: Accumulate
    exact: bool
    rows: int | None
    """Of the whole input, if that is certain."""
    defers_audit: bool

    def start(self, backend: Backend) -> Gathered:
        return self.accumulate.start(self.exact, backend)

    def prepare(self, block: Block, backend: Backend) -> Framed:
        return self.accumulate.prepare(block, backend)

    def add(self, state: Gathered, prepared: Framed, backend: Backend) -> None:
        block, sums = prepared[0].block, state.common
        is_all, is_first = block.rows == self.rows, not (block.start or sums.rows_read)
        self.accumulate.add(state, prepared, backend, audits=not (is_all and self.defers_audit))
        probes = is_first and not (is_all or self.exact)
        if probes and _can_judge(sums, tuning.WIDEST_PROBE) and not _is_precise(sums, backend):
            raise Imprecise


@dataclass
class _Vetted:
    """Each block is judged alone. What is left of a column once the others have explained it only
    grows when blocks are put together, so if all of them pass, so would their total."""

    accumulate: Accumulate

    def start(self, backend: Backend) -> "_VettedSums":
        return _VettedSums(self.accumulate.start(True, backend).common)

    def prepare(self, block: Block, backend: Backend) -> Framed:
        return self.accumulate.prepare(block, backend)

    def add(self, state: Gathered, prepared: Framed, backend: Backend) -> None:
        assert isinstance(state, _VettedSums)
        rows, width = prepared[0].count, state.common.gram.packing.width
        if not (
            state.has_failed or rows < _ROWS_TO_JUDGE_A_TERM * width or _is_little(16 * rows, width)
        ):
            self.accumulate.add(part := self.accumulate.start(False, backend), prepared, backend)
            if all(_is_precise(sums, backend) for sums in part.parts()):
                for sums in part.parts():
                    sums.gram.float64_squares = None
                state.merge(part, backend)
                return
            state.has_failed = True
        self.accumulate.add(state, prepared, backend)


class _VettedSums(Gathered):
    has_failed = False


def _is_little(rows: int, width: int) -> bool:
    return rows * (width + 1) ** 2 <= tuning.ALWAYS_EXACT_PRODUCTS


def as_found(sums: CrossProducts) -> Contrasts:
    """Any coding of the levels so far will do, and a chosen reference may be yet to come."""
    design = sums.design
    assert design is not None
    if design.factors:
        design = replace(design, factors=tuple(replace(f, reference=None) for f in design.factors))
    return Contrasts.of(design, tuple(encoder.values() for encoder in sums.index.levels))


def _can_judge(sums: CrossProducts, widest: int) -> bool:
    """Whether the first key has rows enough, and terms few enough."""
    if not sums.gram.keys or (terms := as_found(sums).size) > widest:
        return False
    count = sums.totals.get("count")
    return float((sums.gram.weight if count is None else count)[0]) >= _ROWS_TO_JUDGE_A_TERM * terms


def _is_precise(sums: CrossProducts, backend: Backend) -> bool:
    """For the first key. A model with no intercept needs no more than one that has it."""
    targets = len(sums.index.targets) if isinstance(sums.index, StackedIndex) else 1
    batch = Arrangement(sums, as_found(sums), backend).equations(np.arange(targets))
    batch.intercept = True
    solved = backend.solve(batch.system(backend), tolerances(batch.stored_error))
    return not backend.to_host(solved.verdicts)[IMPRECISE]
