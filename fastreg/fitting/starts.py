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

_PASSES, _LEVEL = 60, 1e-3
# By how many parameters must be guessed, since the rest are solved for: rows, guesses, finalists.
_EFFORT = [(128, 1, 1), (64, 100, 8), (128, 400, 24), (128, 600, 40)]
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


def _at_rest(solver: Marquardt, finalists: int) -> Array:
    """The RSS by sample and guess, once several guesses in each rest at the same lowest point."""
    rss = np.inf
    for _ in range(_PASSES):
        solver.run(1)
        before, rss = rss, solver.on_host(solver.rss).reshape(-1, finalists).copy()
        lowest = rss.min(axis=1)
        rest = (rss < before) | solver.on_host(solver.converged).reshape(rss.shape)
        rest &= before <= lowest[:, None] * (1 + _LEVEL)
        if (rest.sum(axis=1) >= min(3, finalists))[np.isfinite(lowest)].all():
            break
    return rss


@dataclass(frozen=True)
class Search:
    job: Job
    curve: Curve
    selection: Selection
    """With only the weights and counts."""
    bounds: tuple[Array, Array]
    given: Array
    """By term: the start value, or NaN."""

    def solver(self, tables: list[pa.Table], copies: int = 1) -> Marquardt:
        """Each of so many copies of each table is a group."""
        table, lengths = pa.concat_tables(tables), np.array(list(map(len, tables)))
        (y,), frame = evaluated(table, [self.curve.target], self.selection)
        counts = np.ones(len(y)) if frame.counts is None else frame.counts
        squares = y**2 * (1 if frame.weights is None else frame.weights)
        firsts, selection, keys = lengths.cumsum() - lengths, self.selection, None
        totals = [np.add.reduceat(values, firsts).repeat(copies) for values in (counts, squares)]
        if len(tables) * copies > 1:
            rows = [np.tile(a + np.arange(n), copies) for a, n in zip(firsts, lengths, strict=True)]
            codes = np.arange(len(tables) * copies)
            table = table.take(to_arrow(np.concatenate(rows)))
            table = table.append_column(_GUESS, to_arrow(codes.repeat(lengths.repeat(copies))))
            selection, keys = (
                replace(selection, by=(_GUESS,)),
                pa.table([to_arrow(codes)], [_GUESS]),
            )
        job = self.job.on(table)
        sweep = curve_sweep(job, self.curve, selection, keys, None)
        return Marquardt(sweep, totals[0], totals[1], self.bounds, Precision(True), job.backend)

    def best(self, samples: list[pa.Table]) -> Array:
        """The parameters that fit each sample best. One for which no guess is finite has none."""
        linear = linear_terms(self.curve, np.isnan(self.given))
        unknown = int(np.isnan(self.given).sum()) - len(linear)
        rows, count, finalists = _EFFORT[min(unknown, len(_EFFORT) - 1)]
        places = (np.linspace(0, len(table) - 1, min(rows, len(table))) for table in samples)
        tables = [t.take(to_arrow(at.astype(int))) for t, at in zip(samples, places, strict=True)]
        guesses = np.vstack([self._guesses(table, count) for table in tables])
        guesses[:, linear] = 0.0
        theta, rss = self.solver(tables, count).project(guesses, linear)
        order = np.argsort(rss.reshape(-1, count), kind="stable")[:, :finalists]
        order += count * np.arange(len(tables))[:, None]
        solver = self.solver(tables, finalists)
        solver.start(np.where(np.isfinite(rss)[:, None], theta, np.nan)[order.ravel()])
        rss = _at_rest(solver, finalists)
        lowest = rss.min(axis=1, keepdims=True)
        theta = solver.on_host(solver.theta)
        # Of mirror images, such as a peak's two signs of width, take the same in every group.
        negatives = (np.delete(theta, linear, axis=1) < 0).sum(axis=1).reshape(order.shape)
        chosen = np.lexsort((rss, negatives, rss > lowest * (1 + _LEVEL)))[:, 0]
        return theta[(chosen + finalists * np.arange(len(tables)))[np.isfinite(lowest[:, 0])]]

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
