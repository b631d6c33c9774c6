"""Finding start values for a curve: many seeded guesses, fitted together on a sample."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from ..columns import Array, to_arrow
from ..design.frame import ModelFrame
from ..design.index import Codes, Index
from ..design.selection import Selection
from ..design.terms import Runs
from ..formula.derivative import depends_on
from ..models.curve import Curve
from ..passes.job import Job
from ..solvers.marquardt import Marquardt, Sweep
from ..solvers.precision import Precision
from .first_pass import evaluated
from .iteration import Columns, Iterations, Reader

_ROWS, _GUESSES, _FINALISTS, _PASSES = 128, 600, 40, 60
_GUESS = "\0guess"


def linear_terms(curve: Curve, among: Array) -> list[int]:
    """Terms, of those marked, in all of which together the curve is linear."""
    chosen: dict[str, int] = {}
    for j, (name, slope) in enumerate(zip(curve.names, curve.slopes, strict=True), 1):
        if among[j] and not depends_on(slope, frozenset([name, *chosen])):
            chosen[name] = j
    return list(chosen.values())


def _columns(curve: Curve, frame: ModelFrame, codes: Codes) -> Columns:
    return Columns((), curve.step_inputs(frame))


def curve_sweep(
    job: Job, curve: Curve, selection: Selection, keys: pa.Table | None, screened: Runs | None
) -> Sweep:
    index, program = (
        Index.settled(None, keys),
        curve.step(bool(selection.weights or selection.freq)),
    )
    origin = job.backend.xp.zeros((index.key_count, len(curve.names) + 2))
    origin[:, 0] = 1.0
    reader = Reader(partial(_columns, curve), selection, index, screened)
    arrays = 2 * len(curve.data_terms) + 1 + len(selection.reserved)
    return partial(Iterations(job, reader, None, origin, 1 + 8 * arrays).sweep, program)


@dataclass(frozen=True)
class Search:
    job: Job
    curve: Curve
    selection: Selection
    """With only the weights and counts."""
    bounds: tuple[Array, Array]
    given: Array
    """By term: the start value, or NaN."""

    def solver(self, table: pa.Table, copies: int | None = None) -> Marquardt:
        """For the rows of a table, or for so many copies of them as groups."""
        (y,), frame = evaluated(table, [self.curve.target], self.selection)
        squares = (y**2 * (1 if frame.weights is None else frame.weights)).sum()
        selection, keys = self.selection, None
        if copies is not None:
            guess, row = np.divmod(np.arange(copies * table.num_rows), table.num_rows)
            table = table.take(to_arrow(row)).append_column(_GUESS, to_arrow(guess))
            selection = replace(selection, by=(_GUESS,))
            keys = pa.table([to_arrow(np.arange(copies))], [_GUESS])
        job, totals = (
            self.job.on(table),
            (np.full(copies or 1, t) for t in (frame.total_count(), squares)),
        )
        sweep = curve_sweep(job, self.curve, selection, keys, None)
        return Marquardt(
            sweep, next(totals), next(totals), self.bounds, Precision(True), job.backend
        )

    def best(self, sample: pa.Table) -> Array | None:
        """The parameters that fit the sample best, or None if no guess is even finite."""
        table = sample.take(
            to_arrow(np.unique(np.linspace(0, sample.num_rows - 1, _ROWS).astype(int)))
        )
        linear = linear_terms(self.curve, np.isnan(self.given))
        is_plain = len(linear) == np.isnan(self.given).sum()
        guesses = self._guesses(table, 1 if is_plain else _GUESSES)
        guesses[:, linear] = 0.0
        theta, rss = self.solver(table, len(guesses)).project(guesses, linear)
        finalists = theta[np.argsort(rss, kind="stable")[: min(_FINALISTS, np.isfinite(rss).sum())]]
        if not len(finalists):
            return None
        solver = self.solver(table, len(finalists))
        solver.start(finalists)
        for _ in range(_PASSES):
            solver.run(1)
            lowest = solver.rss <= solver.rss.min() * (1 + 1e-9)
            # Several guesses that end at the same lowest point have settled the matter.
            if int((solver.converged & lowest).sum()) >= 3:
                break
        return solver.on_host(solver.theta[int((lowest * (1 + solver.converged)).argmax())])

    def _guesses(self, table: pa.Table, count: int) -> Array:
        """Each is near 1, or near a value or spread in the data, or near the reciprocal of one."""
        random, shape = np.random.default_rng(self.selection.seed), (count, len(self.given))
        nodes = [*(term[0] for term in self.curve.data_terms), self.curve.target]
        columns = np.array(evaluated(table, nodes, self.selection)[0])
        columns[~np.isfinite(columns)] = 0.0
        chosen = np.where(
            random.random(shape) < 0.9, random.integers(max(len(columns) - 1, 1), size=shape), -1
        )
        values = columns[chosen, random.integers(table.num_rows, size=shape)]
        spreads = columns.std(axis=1)[chosen] * 10 ** random.uniform(-1.5, 1, shape)
        plain = 10 ** random.normal(0, 0.7, shape)
        with np.errstate(all="ignore"):
            kinds = [plain, plain**3, values, spreads, 1 / spreads, 1 / spreads, plain / values]
        guesses = np.choose(random.integers(len(kinds), size=shape), kinds) * np.where(
            random.random(shape) < 0.25, -1, 1
        )
        guesses = np.where(np.isfinite(guesses), guesses, plain)
        lower, upper = self.bounds
        with np.errstate(invalid="ignore"):
            inside = np.where(
                np.isfinite(upper - lower),
                lower + (upper - lower) * random.random(shape),
                np.where(np.isfinite(lower), lower + abs(guesses), upper - abs(guesses)),
            )
        guesses = np.where((guesses < lower) | (guesses > upper), inside, guesses)
        return np.where(np.isnan(self.given), guesses, self.given)
