"""Least squares in the window of each row, in a time that does not depend on its length.

Neighbouring windows form a *stretch*, and share a core of rows, from which their origin is taken.
Each is a running sum backwards from the core, plus one forwards that starts with the core. So no
row outside a window touches it. Windows for which float64 proves too little are done again.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from .jit import helper, inline, intrinsic, kernel
from .simd import (
    INDEX,
    LANES,
    emit_load,
    emit_pointer,
    emit_store,
    emit_transpose,
    gather,
    item,
    set_item,
    splat,
    store,
)
from .twofold import add
from .window_rows import COUNT, FRESH, Room, Rows, age, choose_origin, count_below, discount, value
from .window_solves import (
    BATCH,
    COEF,
    DOUBT,
    INVERSE,
    ORIGIN,
    PITCH,
    R2,
    SE,
    SHARE,
    SQUARE,
    UNKNOWN,
    entry,
    line,
    low_parts,
    other,
    solve,
)
from .window_sums import Tree, adopt_origin, clear_gram, make_room, node_size, row_at, scan, sum_run

Array = Any
# A new row may lie this many tolerances from the span of a window's rows.
_LEEWAY = 8.0


class Edges(NamedTuple):
    """As in `backends.windows.Windows`. An array that does not apply is empty."""

    starts: Array
    length: int
    first: Array
    stop: Array
    seeds: Array
    min_rows: int


class Outputs(NamedTuple):
    places: Array
    coef: Array
    n: Array
    se: Array
    r2: Array
    forecast: Array


class Task(NamedTuple):
    rows: Rows
    tree: Tree
    edges: Edges
    out: Outputs
    stored: Array
    limits: Any
    first: int
    pending: Array
    """For each row from `first`, whether its window is yet to be solved."""
    work: Array
    lanes: Array
    """For each lane, a line each: its window's row, where its series ends, and its place."""


@inline
def _first(edges: Edges, row: int, start: int) -> int:
    return int(item(edges.first, row) if edges.first.size else max(start, row + 1 - edges.length))


@inline
def _stop(edges: Edges, row: int) -> int:
    return int(item(edges.stop, row) if edges.stop.size else row + 1)


@inline
def _place(out: Outputs, row: int) -> int:
    return int(item(out.places, row) if out.places.size else row)


@inline
def _forecast(task: Task, row: int, lane: int) -> float:
    """NaN if the row breaks a relation that held among the window's terms."""
    table, work, width = task.rows.table, task.work, len(task.rows.table)
    last, first = width - 1, 1 - task.rows.intercept
    total = -item(work, entry(last, 0) + lane)
    for k in range(1, last):
        origin = item(work, line(width, ORIGIN, k) + lane)
        total -= item(work, entry(last, k) + lane) * value(table, k, row, origin)
        if not item(work, line(width, INVERSE, k) + lane):
            residual = allowed = 0.0
            for j in range(first, k + 1):
                weight = item(work, entry(k, j) + lane) if j < k else 1.0
                origin = item(work, line(width, ORIGIN, j) + lane)
                z = value(table, j, row, origin) if j else 1.0
                square = item(work, line(width, SQUARE, j) + lane)
                size = abs(z) + math.sqrt(square / item(work, lane))
                allowed += abs(weight) * (
                    task.stored[j] * (size + abs(origin)) + task.limits[0] * size
                )
                residual += weight * z
            if not abs(residual) <= _LEEWAY * allowed:
                return math.nan
    total += item(work, line(width, ORIGIN, last) + lane)
    return float(total) if math.isfinite(total) and item(work, lane) > task.limits[4] else math.nan


@inline
def _scatter(work: Array, first: int, terms: int, places: Array, count: int, out: Array) -> None:
    """Lines of `work` become columns of `out`."""
    for j in range(terms if out.size else 0):
        for lane in range(count):
            place = item(places, lane)
            if place >= 0:
                set_item(out, place * terms + j, item(work, first + j * PITCH + lane))


@helper
def _write_forecasts(task: Task, count: int) -> None:
    """From the last row of each time, for the rows of the next."""
    for lane in range(count):
        row, end = item(task.lanes, lane), item(task.lanes, PITCH + lane)
        if row + 1 == _stop(task.edges, row) < end and not item(task.pending, row - task.first):
            unknown = item(task.work, other(len(task.rows.table), UNKNOWN) + lane)
            for later in range(row + 1, _stop(task.edges, row + 1)):
                place = _place(task.out, later)
                if place >= 0:
                    set_item(task.out.forecast, place, _forecast(task, later, lane) + unknown)


@helper
def _finish(task: Task, count: int, exact: bool) -> None:
    """Solve the windows in the first `count` lanes, and write those that can be trusted."""
    out, work, width, intercept = task.out, task.work, len(task.rows.table), task.rows.intercept
    model = (width, intercept, task.stored, task.limits, float(task.edges.min_rows))
    solve(model, exact, out.se.size + out.r2.size > 0, work)
    terms, doubt, places = width - 2 + intercept, other(width, DOUBT), task.lanes[2 * PITCH :]
    for lane in range(count):
        row, is_doubtful = item(task.lanes, lane), item(work, doubt + lane) != 0.0
        set_item(task.pending, row - task.first, np.uint8(is_doubtful))
        set_item(places, lane, -1 if is_doubtful else _place(out, row))
    _scatter(work, COUNT * PITCH, 1, places, count, out.n)
    _scatter(work, line(width, COEF, 1 - intercept), terms, places, count, out.coef)
    _scatter(work, line(width, SE, 1 - intercept), terms, places, count, out.se)
    _scatter(work, other(width, R2), 1, places, count, out.r2)
    if out.forecast.size:
        _write_forecasts(task, count)


@intrinsic
def _fill_plainly(_: Any, sums: Any, size: Any, heads: Any, tails: Any, lines: Any) -> Any:
    """lines[e * PITCH + i] = sums[heads[i] + e] + sums[tails[i] + e], for each lane i."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        def gram(places: Any, lane: int) -> Any:
            place = builder.load(emit_pointer(context, builder, heads, places, INDEX(lane)))
            return emit_pointer(context, builder, sums, args[0], place)

        pairs = [(gram(args[2], lane), gram(args[3], lane)) for lane in range(LANES)]
        with cgutils.for_range_slice(builder, INDEX(0), args[1], INDEX(LANES)) as (at, _):
            parts = [[emit_load(builder, builder.gep(p, [at])) for p in pair] for pair in pairs]
            for e, total in enumerate(emit_transpose(builder, [builder.fadd(*p) for p in parts])):
                index = builder.mul(builder.add(at, INDEX(e)), INDEX(PITCH))
                emit_store(builder, emit_pointer(context, builder, lines, args[4], index), total)

    return types.void(sums, types.int64, heads, tails, lines), emit


@helper
def _fill_exactly(width: int, sums: Array, lists: Any, k: int, lane: int, work: Array) -> None:
    (_, heads, tails), size, low = lists, row_at(width), low_parts(width)
    for at in range(size):
        a, b = gather(sums, at, heads, k), gather(sums, at, tails, k)
        high, rest = add(a, gather(sums, size + at, heads, k), b, gather(sums, size + at, tails, k))
        store(work, at * PITCH + lane, high)
        store(work, low + at * PITCH + lane, rest)


@inline
def _fill(width: int, room: Room, lists: Any, k: int, exact: bool, lane: int, work: Array) -> None:
    """A vector's worth of windows, from the kth in the lists."""
    if exact:
        _fill_exactly(width, room.sums, lists, k, lane, work)
    else:
        _fill_plainly(room.sums, row_at(width), lists[1][k:], lists[2][k:], work[lane:])
    for j in range(1, width):
        store(work, line(width, ORIGIN, j) + lane, splat(item(room.origin, j)))


@inline
def _end_of_freshness(rows: Rows, edges: Edges, now: int, row: int, end: int) -> int:
    while end - row > 1 and age(rows, now, _stop(edges, end - 1) - 1) > FRESH:
        end = (row + end) >> 1
    return end


@helper
def _list_stretch(task: Task, row: int, start: int, end: int, reach: Any, lists: Any) -> int:
    """List the pending windows that can share this row's origin, and return their count.

    `reach` holds the latest that they may begin and end.
    """
    (members, heads, tails), edges, rows = lists, task.edges, task.rows
    count, first, now = 0, 0, _stop(edges, row) - 1
    end = min(end, row + len(members) - LANES)
    if rows.rate:
        end = _end_of_freshness(rows, edges, now, row, end)
    for member in range(row, end):
        before, first, stop = first, _first(edges, member, start), _stop(edges, member)
        if not before <= first <= reach[0] or stop > reach[1]:
            break
        set_item(members, count, member)
        set_item(heads, count, first)
        set_item(tails, count, stop)
        count += item(task.pending, member - task.first)
    return count


@helper
def _skip_short(task: Task, row: int, start: int, end: int) -> int:
    """Where every row counts as one, a window that is too short needs no sums. Returns the next."""
    out, edges, terms = task.out, task.edges, len(task.rows.table) - 2 + task.rows.intercept
    while row < end and _stop(edges, row) - _first(edges, row, start) < edges.min_rows:
        place = _place(out, row)
        if place >= 0:
            out.n[place] = _stop(edges, row) - _first(edges, row, start)
            for at in range(place * terms, (place + 1) * terms):
                set_item(out.coef, at, math.nan)
                if out.se.size:
                    set_item(out.se, at, math.nan)
            if out.r2.size:
                set_item(out.r2, place, math.nan)
        task.pending[row - task.first], row = 0, row + 1
    return row


@helper
def _sweep(task: Task, exact: bool, room: Room, lists: Any) -> None:
    (members, heads, tails), rows, edges = lists, task.rows, task.edges
    width, row, stop = len(rows.table), task.first, task.first + len(task.pending)
    series, filled, size = count_below(edges.starts, row + 1) - 1, 0, node_size(width)
    is_plain = not (rows.usable.size or rows.counts.size or edges.seeds.size)
    while row < stop:
        if not item(task.pending, row - task.first):
            row += 1
            continue
        while item(edges.starts, series + 1) <= row:
            series += 1
        start, end = item(edges.starts, series), item(edges.starts, series + 1)
        if is_plain and _stop(edges, row) - _first(edges, row, start) < edges.min_rows:
            row = _skip_short(task, row, start, min(end, stop))
            continue
        seed, now = edges.seeds[series * size : (series + 1) * size], _stop(edges, row) - 1
        reach = choose_origin(rows, _first(edges, row, start), now + 1, room.origin)
        if reach[0] > now and seed.size:
            adopt_origin(width, seed, 0, room)
        count = _list_stretch(task, row, start, min(end, stop), reach, lists)
        core = item(heads, count - 1)
        sum_run(rows, task.tree, seed, core, now + 1, exact, room)
        scan(rows, now + 1, 1, tails[:count], 0, now, exact, room)
        empty = item(tails, count - 1) + 2 * row_at(width)
        clear_gram(width, room.sums, empty)
        scan(rows, core, -1, heads[:count], empty, now, exact, room)
        for k in range(count, count + LANES):
            heads[k] = tails[k] = 0
        k, row = 0, item(members, count - 1) + 1
        while k < count:
            _fill(width, room, lists, k, exact, filled, task.work)
            for lane in range(LANES):
                set_item(task.lanes, filled + lane, item(members, k + lane))
                set_item(task.lanes, PITCH + filled + lane, end)
            taken = min(LANES, count - k, BATCH - filled)
            store(task.work, other(width, SHARE) + filled, splat(1.0))
            for lane in range(taken if rows.rate and task.out.se.size else 0):
                share = discount(rows, now, _stop(edges, item(members, k + lane)) - 1)
                set_item(task.work, other(width, SHARE) + filled + lane, share)
            k, filled = k + taken, filled + taken
            if filled == BATCH:
                _finish(task, BATCH, exact)
                filled = 0
    if filled:
        _finish(task, filled, exact)


@kernel
def fit(task: Task, space: Any, lists: Array) -> None:
    """`lists` has three rows, each with room for the longest stretch and a vector."""
    room, places = make_room(len(task.rows.table), space), task.out.places
    task.pending[:] = 1
    for k in range(len(task.pending) if places.size else 0):
        # The window of a row that has no place may still be needed for the next one's forecast.
        last = min(task.first + k + (task.out.forecast.size > 0), len(places) - 1)
        task.pending[k] = max(places[task.first + k], places[last]) >= 0
    for exact in (False, True):
        _sweep(task, exact, room, (lists[0], lists[1], lists[2]))
