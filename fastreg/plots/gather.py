"""The one pass that takes from the data all that any plot needs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastreg_kernels.layout import SKIPPED

from ..backends import Backend, WeightedColumns
from ..columns import Array, Block, Numbers
from ..design.frame import ModelFrame
from ..design.index import Codes
from ..design.selection import Selection, bind
from ..errors import DataError
from ..fitted.estimates import Estimates
from ..fitted.new_data import apply
from ..fitted.predictor import Predictor, for_new_rows, scored_weights
from ..passes.job import Job, Needs
from ..passes.resources import Resources
from ..schema import Schema
from ..statistics.descriptive.roc import RocHistogram
from .choices import Choices
from .kinds import has_calibration
from .sample import Pile, Points, lottery, lowest, misfit
from .trends import Levels, Lines
from .variables import Variables, variables_of

MOST_FITTED, MOST_HELD_OUT, MOST_OUTLIERS = 4000, 2000, 20
_USUAL = Choices()


@dataclass
class Part:
    """The rows that were fitted, or those that were held out: of a block, or of all the data."""

    rows: int
    n: float
    """With each row counted as often as `freq` says."""
    sample: Points
    outliers: Points
    histogram: RocHistogram


@dataclass
class Digest:
    rows_read: int
    parts: dict[bool, Part] = field(default_factory=dict)
    """By whether they were held out. None is empty."""
    lines: Lines | None = None
    levels: list[Levels] = field(default_factory=list)


@dataclass(frozen=True)
class Evidence:
    variables: Variables
    fitted: Part
    held_out: Part | None
    lines: Lines
    levels: dict[int, Levels]
    """By factor."""
    inputs: list[str]
    choices: Choices


@dataclass(frozen=True)
class Digester:
    predictor: Predictor
    selection: Selection
    variables: Variables

    def __call__(self, block: Block, backend: Backend) -> Digest:
        sides = {False: ModelFrame(block, self.selection, backend)}
        if self.selection.test is not None:
            weights = scored_weights(self.predictor.estimates) and self.selection.weights
            held = replace(self.selection.for_test(), weights=weights)
            sides[True] = ModelFrame(block, held, backend)
        rows, codes = self.predictor.frame(block, backend)
        for side in sides.values():
            side.dropped()
        rows.flag(~(sides[False].usable() | sides[len(sides) > 1].usable()), SKIPPED)
        linear, observed = self.predictor.linear(rows, codes), self.predictor.observed(rows)
        with np.errstate(all="ignore"):
            fitted = self.predictor.mean(linear.copy(), rows, codes)
        rows.dropped()
        rows.flag(~backend.xp.isfinite(fitted[0]), SKIPPED)  # A curve may be undefined on new data.
        on_host = [backend.to_host(values) for values in (observed, fitted, linear)]
        digest = Digest(block.rows)
        for is_held, side in sides.items():
            side.flag(~rows.usable(), SKIPPED)
            if len(places := np.flatnonzero(backend.to_host(side.usable()))):
                view = _View(side, codes, places, self.variables, *on_host)
                most = MOST_HELD_OUT if is_held else MOST_FITTED
                digest.parts[is_held] = view.part(most, has_calibration(self.predictor.model))
                if not is_held:
                    digest.lines, digest.levels = view.lines(observed[0]), view.levels(self._centre)
        return digest

    @property
    def _centre(self) -> float:
        return float(self.predictor.estimates.origin[0, -1])


@dataclass
class _View:
    """The usable rows of a block, on one side of the split."""

    rows: ModelFrame
    codes: Codes
    places: Array
    variables: Variables
    observed: Array
    fitted: Array
    linear: Array
    """These three come by class and row. A model of one outcome has one class."""

    def __post_init__(self) -> None:
        observed, fitted, linear = map(self._usable, (self.observed, self.fitted, self.linear))
        self.observed, self.fitted, self.linear = observed[0], fitted[0], linear[0]
        self.outcomes, self.scores = observed, linear
        if len(observed) > 1:
            self.observed = observed.argmax(axis=0) * 1.0
            with np.errstate(divide="ignore"):  # Each class's log odds against all the others.
                self.scores = np.clip(np.log(fitted) - np.log1p(-fitted), -700, 700)
        self.precision, self.counts = (
            None if values is None else self._usable(self.rows.backend.to_host(values))
            for values in (self.rows.precision, self.rows.counts)
        )

    def part(self, most: int, needs_histogram: bool) -> Part:
        start, size = self.rows.block.start, len(self.places)
        histogram = RocHistogram(len(self.outcomes))
        # A stream's rows learn their positions, and so their tickets, only once they are in order.
        drawn = np.arange(size) if start is None else lowest(lottery(self.places + start), most)
        worst = lowest(-misfit(self.observed, self.fitted, self.precision), MOST_OUTLIERS)
        if needs_histogram or histogram.keys > 1:
            events = (weights := self._weights()) * self.outcomes
            classes = np.broadcast_to(np.arange(histogram.keys)[:, None], events.shape)
            histogram.add(
                [np.stack([classes, self.scores, events, weights - events]).reshape(4, -1)]
            )
        n = size if self.counts is None else float(self.counts.sum())
        return Part(size, n, self._points(drawn), self._points(worst), histogram)

    def lines(self, observed: Array) -> Lines:
        rows = self.rows
        columns = [rows.numbers([(number.node,)])[0] for number in self.variables.numbers]
        sample = WeightedColumns([Numbers(observed), *columns], rows.status, rows.weights)
        return Lines(sample, rows.backend)

    def levels(self, centre: float) -> list[Levels]:
        return [
            Levels.of(
                self._usable(self.rows.backend.to_host(self.codes.levels[category.factor])),
                len(category.levels),
                self.observed,
                self._weights(),
                centre,
            )
            for category in self.variables.categories
        ]

    def _usable(self, values: Array) -> Array:
        return values if values.shape[-1] == len(self.places) else values.take(self.places, axis=-1)

    def _weights(self) -> Array:
        if self.rows.weights is None:
            return np.ones(len(self.places))
        return self._usable(self.rows.backend.to_host(self.rows.weights))

    def _points(self, chosen: Array) -> Points:
        backend, variables, columns = self.rows.backend, self.variables, {}
        places = backend.to_device(self.places[chosen])
        for number in filter(None, [*variables.numbers, variables.clock]):
            column = self.rows.evaluator.column(number.node)
            assert isinstance(column, Numbers)
            values = backend.to_host(column.values[places]).astype(np.float64) / column.ticks
            if column.missing is not None:
                values[backend.to_host(column.missing[places])] = np.nan
            columns[number.node] = values
        for category in variables.categories:
            columns[category.node] = backend.to_host(self.codes.levels[category.factor][places])
        precision, counts = (
            np.ones(len(chosen)) if values is None else values[chosen]
            for values in (self.precision, self.counts)
        )
        values = (self.observed[chosen], self.fitted[chosen], self.linear[chosen])
        return Points(self.places[chosen], *values, precision, counts, columns)


class _Total:
    """The parts of many blocks, which come in order."""

    def __init__(self, most: int) -> None:
        self.rows, self.n, self.histogram = 0, 0.0, RocHistogram(1)
        self.sample, self.outliers = Pile(Points.at_random, most), Pile(Points.worst, MOST_OUTLIERS)

    def add(self, part: Part, start: int) -> None:
        self.rows, self.n = self.rows + part.rows, self.n + part.n
        self.sample.add(part.sample.moved(start))
        self.outliers.add(part.outliers.moved(start))
        self.histogram.keys = part.histogram.keys
        self.histogram.add(part.histogram.rows, part.histogram.bins)

    def part(self) -> Part:
        return Part(self.rows, self.n, self.sample.points(), self.outliers.points(), self.histogram)


def _evidence(
    digests: Iterable[Digest], variables: Variables, inputs: list[str], choices: Choices
) -> Evidence:
    totals = {False: _Total(MOST_FITTED), True: _Total(MOST_HELD_OUT)}
    start, lines, levels = 0, None, list[Levels]()
    for digest in digests:
        for is_held, part in digest.parts.items():
            totals[is_held].add(part, start)
        start += digest.rows_read
        if lines is None:
            lines, levels = digest.lines, digest.levels
        elif digest.lines is not None:
            lines.merge(digest.lines)
            levels = [a + b for a, b in zip(levels, digest.levels, strict=True)]
    if lines is None:
        raise DataError(
            "There are no rows to draw: each has a gap or an unseen level, is in another group, "
            "or is left out by the fit's where= or test=. Pass the data that was fitted."
        )
    held_out = totals[True].part() if totals[True].rows else None
    by_factor = {c.factor: sums for c, sums in zip(variables.categories, levels, strict=True)}
    return Evidence(variables, totals[False].part(), held_out, lines, by_factor, inputs, choices)


def _selection(fitted: Selection, schema: Schema) -> Selection:
    """The fit's choice of rows. Other data need not have its weights or clusters."""
    weights, freq = (
        c if fitted.can_read(c, schema) else None for c in (fitted.weights, fitted.freq)
    )
    clusters = tuple(column for column in fitted.clusters if fitted.can_read(column, schema))
    time, unit = (c if fitted.can_read(c, schema) else None for c in (fitted.time, fitted.unit))
    chosen = replace(
        fitted, time=time, unit=unit, weights=weights, freq=freq, clusters=clusters, missing="drop"
    )
    return bind(chosen, schema)


def gather(
    fit: Estimates,
    data: Any,
    resources: Resources,
    check: Callable[[list[str]], object],
    choices: Choices = _USUAL,
) -> Evidence:
    """`check` is shown the files that will be read, before the pass."""
    predictor = for_new_rows(fit, "nan", by_key=True)

    def work(job: Job) -> Evidence:
        check(job.inputs)
        selection = _selection(fit.selection, job.schema)
        columns = [*job.request.columns, *selection.columns]
        job.reads(Needs.of(job.schema, columns, (), selection.needs_positions))
        variables = variables_of(
            fit, job.schema, choices.columns(fit.model) if choices.has_terms else None
        )
        digests = job.map(Digester(predictor, selection, variables), "Plotting")
        return _evidence(digests, variables, job.inputs, choices)

    conditions = (fit.selection.where, fit.selection.test)
    return apply([predictor], data, resources, work, with_targets=True, conditions=conditions)
