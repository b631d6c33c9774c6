"""Fitting windows a batch of rows at a time, keeping of each group only what later rows need."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...backends.windows import WindowFits, Windows
from ...columns import Array
from ...design.encoders import KeyEncoder
from ...design.spans import Span
from ...errors import DataError
from ...machine import check_fits
from ...passes.job import Job
from ...solvers.precision import tolerances
from .plan import Plan
from .rows import Piece, Rows, read
from .series import first_after, grouped, stable_order, starts_of, steps_back, windows_of
from .times import before, follows_calendar

# A batch is this many blocks, or else as long as the history that it is joined to.
_BLOCKS_IN_A_BATCH = 4
# Of the history: with its batch, their copy in order, and the results.
_BYTES_FOR_A_VALUE = 60

Kept = list[tuple[int, dict[str, Any]]]
"""Each piece's count of rows, and its columns to copy."""


class Batch(NamedTuple):
    """The results for some pieces, one after another, on the backend."""

    fits: WindowFits
    kept: Kept
    codes: Array | None
    times: Array | None


class LateTie(DataError):
    """A row belongs in windows that are already written."""


class Stream:
    def __init__(self, plan: Plan, job: Job, is_whole: bool) -> None:
        """With `is_whole`, all the rows are one batch. Those in memory may then be in any order."""
        self.plan, self.job, self.backend, self.xp = plan, job, job.backend, job.backend.xp
        self.keys = KeyEncoder(plan.keys.names, plan.keys.types) if plan.keys else None
        self._is_whole = is_whole
        self._has_rows = self._has_usable_rows = False
        self._history: Rows | None = None
        self._seeds: Array | None = None
        """By code, for windows that never drop a row: the sums of those before the history."""

    @property
    def _groups(self) -> int:
        return len(self.keys) if self.keys else 1

    def batches(self) -> Generator[Batch]:
        job, waiting, count = self.job, list[Piece](), 0
        if job.source.in_memory:  # As one block, so that no column is copied.
            job.request = replace(job.request, block_rows=job.source.rows or 1, threads=1)
        least = wanted = _BLOCKS_IN_A_BATCH * job.request.block_rows
        with closing(job.map(partial(read, self.plan), "Fitting")) as pieces:
            for piece in pieces:
                waiting.append(self._encoded(piece))
                count += len(piece.rows)
                if count >= wanted and not self._is_whole:
                    ready, waiting = self._settled(waiting)
                    if ready:
                        yield self._fit(ready, is_last=False)
                    count = sum(len(piece.rows) for piece in waiting)
                    wanted = max(least, len(self._history or ()), 2 * count)
                    self._check_room(len(self._history or ()) + count)
        if waiting:
            yield self._fit(waiting, is_last=True)
        if not self._has_usable_rows:
            causes = (
                "each has a gap or no weight, or fails where=" if self._has_rows else "it is empty"
            )
            raise DataError(f"The data has no usable rows: {causes}.")

    def _encoded(self, piece: Piece) -> Piece:
        self._has_rows = True
        self._has_usable_rows = self._has_usable_rows or not int(piece.rows.status.min())
        if self.keys is not None:
            piece.rows.codes = self.keys.encode(piece.keys, piece.placed, self.backend, grow=True)
        self.backend.finish()  # Once freed, its arrays go back to another thread's stream.
        return piece._replace(keys=[])

    def _settled(self, pieces: list[Piece]) -> tuple[list[Piece], list[Piece]]:
        """Those that can be fitted, and the last rows, which more of their time may join."""
        if not self.plan.options.shares_ties:
            return pieces, []
        latest = None
        for number, piece in reversed(list(enumerate(pieces))):
            placed, times = self._placed(piece), piece.rows.times
            assert times is not None
            if latest is None and len(placed):
                latest = times[placed[-1]]
            if len(placed) and len(others := placed[times[placed] != latest]):
                halves = _cut(piece, int(others[-1]) + 1)
                return [*pieces[:number], halves[0]], [*halves[1:], *pieces[number + 1 :]]
        return ([], pieces) if latest is not None else (pieces, [])

    def _placed(self, piece: Piece) -> Array:
        xp = self.xp
        return xp.arange(len(piece.rows)) if piece.placed is None else xp.flatnonzero(piece.placed)

    def _fit(self, pieces: list[Piece], is_last: bool) -> Batch:
        xp, plan, count = self.xp, self.plan, sum(len(piece.rows) for piece in pieces)
        rows, placed = self._joined(pieces), _flags(pieces, lambda p: p.placed, True, xp)
        fits = WindowFits.blank(count, len(plan.names), plan.options.stats, placed is None, xp)
        if len(rows):
            rows, starts = self._in_series(rows, pieces)
            windows = windows_of(plan, rows, starts, self.backend)
            codes = starts[:1] if rows.codes is None else rows.codes[starts[:-1]]
            if plan.options.window is None and (self._seeds is not None or not is_last):
                windows = windows._replace(seeds=self._all_seeds()[codes])
            limits = tolerances(plan.stored_error)
            seeds = self.backend.fit_windows(windows, limits, rows.places, fits)
            if not is_last:
                self._remember(rows, windows, codes, seeds)
        lacks_terms = _flags(pieces, lambda piece: piece.lacks_terms, False, xp)
        if fits.forecast is not None and lacks_terms is not None:
            fits.forecast[lacks_terms] = np.nan
        codes, times = (_end_to_end(pieces, part, xp) for part in ("codes", "times"))
        codes = codes if placed is None else xp.where(placed, 0 if codes is None else codes, -1)
        self.backend.finish()
        return Batch(fits, [(len(piece.rows), piece.kept) for piece in pieces], codes, times)

    def _joined(self, pieces: list[Piece]) -> Rows:
        """The history, and then the rows of these pieces that belong to a series."""
        if self._history is None and not pieces[1:] and pieces[0].placed is None:
            return pieces[0].rows
        parts, first = [] if self._history is None else [self._history], 0
        for piece in pieces:
            placed = self._placed(piece)
            rows = piece.rows if piece.placed is None else piece.rows[placed]
            parts.append(replace(rows, places=first + placed))
            first += len(piece.rows)
        self._history = None
        return Rows.joined(parts, self.xp) if parts[1:] else parts[0]

    def _in_series(self, given: Rows, pieces: list[Piece]) -> tuple[Rows, Array]:
        xp, backend, groups = self.xp, self.backend, self._groups
        rows, starts = grouped(given, groups, backend)
        if len(back := steps_back(rows, starts, xp)):
            if not self.job.source.in_memory:
                raise DataError(
                    f"{self._where(rows, back, pieces)} goes back from the row before it"
                    f"{' in its group' if self.keys else ''}. Rows that are streamed must be in "
                    "order, and files are read in the order of their names. Sort them, or load "
                    "them into memory, where any order will do."
                )
            order = stable_order(given.times, xp)
            if given.codes is not None:
                order = order[stable_order(given.codes[order], xp)]
            return (rows := given.take(order, backend)), starts_of(rows, xp)
        if not self._is_whole and self.plan.options.shares_ties and rows.places is not None:
            ties = steps_back(rows, starts, xp, or_level=True)
            if len(late := ties[(rows.places[ties - 1] < 0) & (rows.places[ties] >= 0)]):
                raise LateTie(
                    f"{self._where(rows, late, pieces)} repeats a time of its group long after "
                    "the window for that time was written. Sort the rows by time, or by group "
                    "and then time."
                )
        return rows, starts

    def _where(self, rows: Rows, faulty: Array, pieces: list[Piece]) -> str:
        row = int((faulty if rows.places is None else rows.places[faulty]).min())
        for piece in pieces:
            if row < len(piece.rows):
                break
            row -= len(piece.rows)
        return f"Column {self.plan.options.order!r} at {piece.place(row)}"

    def _all_seeds(self) -> Array:
        known = self.xp.zeros((0, 0)) if self._seeds is None else self._seeds
        more = self.xp.zeros((self._groups - len(known), known.shape[1]))
        return self.xp.concatenate([known, more])

    def _remember(self, rows: Rows, windows: Windows, codes: Array, seeds: Array | None) -> None:
        """Keep each series' last window, from which its next row is forecast."""
        xp, window, starts = self.xp, self.plan.options.window, windows.starts
        ends = starts[1:]
        if seeds is not None:
            self._seeds = xp.zeros((self._groups, seeds.shape[1]))
            self._seeds[codes], first = seeds, ends - 1
        elif isinstance(window, Span):
            first = self._first_needed(window, rows, windows)
        else:
            first = xp.maximum(starts[:-1], ends - windows.length)
        marks = xp.zeros(len(rows) + 1, np.int8)
        marks[first] += 1
        marks[ends] -= 1
        self._history = rows[xp.flatnonzero(marks.cumsum(dtype=np.int8))]
        self._history.places = xp.full(len(self._history), -1)

    def _first_needed(self, span: Span, rows: Rows, windows: Windows) -> Array:
        """By the calendar, a later row's window may begin up to a day and an hour earlier."""
        order, starts, first = self.plan.order, windows.starts, windows.first
        assert order is not None and first is not None
        if follows_calendar(span, order.type):
            bounds = before(rows.times, span, order.type, self.backend)
            bounds = before(bounds, Span(25, "h"), order.type, self.backend)
            first = first_after(bounds, rows.times, starts, self.xp)
        return first[starts[1:] - 1]

    def _check_room(self, rows: int) -> None:
        size = _BYTES_FOR_A_VALUE * rows * (len(self.plan.names) + 4)
        advice = "Use a shorter window, or fewer groups at a time."
        check_fits(size, self.backend.memory(), "The windows of all the groups", advice)


def _cut(piece: Piece, at: int) -> list[Piece]:
    def part(rows: slice) -> Piece:
        placed, lacks = (None if a is None else a[rows] for a in (piece.placed, piece.lacks_terms))
        kept = {label: stored[rows] for label, stored in piece.kept.items()}
        place = piece.place
        return Piece(piece.rows[rows], [], placed, lacks, kept, lambda row: place(rows.start + row))

    return [part(slice(0, at)), part(slice(at, None))] if at < len(piece.rows) else [piece]


def _flags(
    pieces: list[Piece], of: Callable[[Piece], Array | None], usual: bool, xp: Any
) -> Array | None:
    """End to end, or None if every piece has None, which stands for the `usual`."""
    if all(of(piece) is None for piece in pieces):
        return None
    return xp.concatenate([xp.full(len(p.rows), usual) if of(p) is None else of(p) for p in pieces])


def _end_to_end(pieces: list[Piece], part: str, xp: Any) -> Array | None:
    arrays = [getattr(piece.rows, part) for piece in pieces]
    return xp.concatenate(arrays) if arrays[1:] and arrays[0] is not None else arrays[0]
