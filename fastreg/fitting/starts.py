"""Finding start values for a curve: many seeded guesses, fitted together on a sample."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ..columns import Array, to_arrow
from ..design.frame import Selection
from ..fitted.estimates import Estimates
from ..formula.derivative import depends_on
from ..models.curve import Curve
from ..passes.job import Job
from ..solvers.marquardt import Marquardt
from .first_pass import evaluated

_ROWS, _GUESSES, _FINALISTS, _PASSES = 128, 600, 40, 60
_GUESS = "\0guess"


def linear_terms(curve: Curve, among: Array) -> list[int]:
    """Terms, of those marked, in all of which together the curve is linear."""
    chosen: dict[str, int] = {}
    for j, (name, slope) in enumerate(zip(curve.names, curve.slopes, strict=True), 1):
        if among[j] and not depends_on(slope, frozenset([name, *chosen])):
            chosen[name] = j
    return list(chosen.values())


def blank_fit(
    curve: Curve, selection: Selection, keys: pa.Table | None, counts: Array, squares: Array
) -> Estimates:
    zeros = np.zeros((len(counts), 1, len(curve.names) + 1))
    stats = {"n": counts.reshape(-1, 1), "squares": squares.reshape(-1, 1)}
    origin = np.zeros((len(counts), len(curve.names) + 2))
    return Estimates(curve, "nls", selection, keys, zeros, zeros[..., 0], origin, None, stats)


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
        (y,), rows = evaluated(table, [self.curve.target], self.selection)
        count = rows.total_count()
        squares, selection, keys = (
            (y**2 * (1 if rows.weights is None else rows.weights)).sum(),
            self.selection,
            None,
        )
        if copies is not None:
            guess, row = np.divmod(np.arange(copies * table.num_rows), table.num_rows)
            table = table.take(to_arrow(row)).append_column(_GUESS, to_arrow(guess))
            selection, keys = (
                replace(selection, by=(_GUESS,)),
                pa.table([to_arrow(np.arange(copies))], [_GUESS]),
            )
        fit = blank_fit(
            self.curve, selection, keys, np.full(copies or 1, count), np.full(copies or 1, squares)
        )
        return Marquardt(self.job.on(table), fit, self.bounds, exact=True)

    def best(self, sample: pa.Table) -> Array | None:
        """The parameters that fit the sample best, or None if no guess is even finite."""
        table = sample.take(
            to_arrow(np.unique(np.linspace(0, sample.num_rows - 1, _ROWS).astype(int)))
        )
        linear = linear_terms(self.curve, np.isnan(self.given))
        is_plain = len(linear) == np.isnan(self.given).sum()
        guesses = self._guesses(table, 1 if is_plain else _GUESSES)
        guesses[:, linear] = 0.0
        solver = self.solver(table, len(guesses))
        solver.start(guesses)
        rss = solver.project(linear)
        finalists = solver.theta[
            np.argsort(rss, kind="stable")[: min(_FINALISTS, np.isfinite(rss).sum())]
        ]
        if not len(finalists):
            return None
        solver = self.solver(table, len(finalists))
        solver.start(finalists)
        for _ in range(_PASSES):
            solver.run(1)
            best = solver.rss.min()
            # Several guesses that end at the same lowest point have settled the matter.
            if (solver.converged & (solver.rss <= best * (1 + 1e-9))).sum() >= 3:
                break
        lowest = solver.rss <= best * (1 + 1e-9)
        return solver.theta[np.argmax(lowest * (1 + solver.converged))]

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
