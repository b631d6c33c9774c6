"""Grams of runs of rows, for windows. Rows are only ever added, so none outlives its window.

Each row of a Gram is padded to whole vectors. Row 0 is one vector of tallies, and where the sums
are exact their low parts follow at `size`. A *node* is an exact Gram and then its origin. The
*tree* has a node for each `leaf` rows, then one for each two of those, and so on. With a half-life,
a node is discounted to the time of its last row.
"""

from typing import Any, NamedTuple

from .jit import helper, inline, kernel
from .simd import (
    LANES,
    fma,
    item,
    load,
    set_item,
    splat,
    store,
    take_room,
)
from .tile import padded
from .twofold import add, add_product, multiply, two_sum
from .window_rows import (
    COUNT,
    STAGED_ROWS,
    USED,
    WEIGHT,
    Room,
    Rows,
    choose_origin,
    discount,
    stage,
)

Array = Any
_LANE_BITS = LANES.bit_length() - 1


class Tree(NamedTuple):
    nodes: Array
    leaf: int


@inline
def row_at(i: int) -> int:
    whole = i >> _LANE_BITS
    return LANES * (whole + 1) * (LANES // 2 * whole + (i & (LANES - 1)))


@inline
def node_size(width: int) -> int:
    return 2 * row_at(width) + padded(width)


@inline
def _following(part: Any, width: int, weighted: int) -> tuple[int, int, int, int]:
    """A vector of a Gram is its place, its row, and where in a staged row its factors are."""
    at, i, left, right = part
    if i and right <= i:
        return at + LANES, i, left, right + LANES
    return (at + LANES, i + 1, weighted + i + 1, LANES) if i + 1 < width else part


@inline
def _add_staged(rows: Rows, count: int, step: int, old: int, room: Room) -> None:
    """Three vectors of the Gram at a time, to hide the latency of each one's chain of sums."""
    width, staged, sums = len(rows.table), room.staged, room.sums
    record = LANES + 2 * padded(width)
    weighted = LANES + (padded(width) if rows.weights.size or rows.rate else 0)
    a = (0, 0, LANES, 0)
    while True:
        b = _following(a, width, weighted)
        c = _following(b, width, weighted)
        x, y, z = load(sums, old + a[0]), load(sums, old + b[0]), load(sums, old + c[0])
        at, r = 0 if step > 0 else (count - 1) * record, 0
        while 0 <= at < count * record:  # A counted loop is unrolled, and runs out of registers.
            x = fma(splat(item(staged, at + a[2])), load(staged, at + a[3]), x)
            y = fma(splat(item(staged, at + b[2])), load(staged, at + b[3]), y)
            z = fma(splat(item(staged, at + c[2])), load(staged, at + c[3]), z)
            new, at, r = item(room.slots, r), at + step * record, r + 1
            store(sums, new + a[0], x)
            store(sums, new + b[0], y)
            store(sums, new + c[0], z)
        a = _following(c, width, weighted)
        if a[0] == c[0]:
            return


@helper
def _add_exactly(width: int, staged: Array, at: int, sums: Array, old: int, new: int) -> None:
    weight, z, size, pitch = item(staged, at + WEIGHT), at + LANES, row_at(width), padded(width)
    high, low = add(load(sums, old), load(sums, old + size), load(staged, at), splat(0.0))
    store(sums, new, high)
    store(sums, new + size, low)
    for i in range(1, width):
        a, a_low = multiply(item(staged, z + i), item(staged, z + pitch + i), weight, 0.0)
        for j in range(z, z + i + 1, LANES):
            old, new = old + LANES, new + LANES
            b, b_low = load(staged, j), load(staged, j + pitch)
            high, low = load(sums, old), load(sums, old + size)
            high, low = add_product(high, low, splat(a), splat(a_low), b, b_low)
            store(sums, new, high)
            store(sums, new + size, low)


@helper
def scan(
    rows: Rows, edge: int, step: int, marks: Array, at: int, now: int, exact: bool, room: Room
) -> None:
    """Add the rows after or before an `edge` to the Gram at `at`, keeping copies after it.

    Each of the ascending `marks` is another edge, and becomes the place of the Gram up to there.
    """
    width, k, end = len(rows.table), 0 if step > 0 else len(marks) - 1, marks[-(step > 0)]
    record, size, new = LANES + 2 * padded(width), row_at(width) * (1 + exact), at
    following, mark = at + size, item(marks, k)
    while edge != end:
        count = min(STAGED_ROWS, abs(end - edge))
        stage(rows, min(edge, edge + step * count), count, now, exact, room)
        for r in range(count):
            while mark == edge:
                set_item(marks, k, new)
                k, following, mark = k + step, new + size, item(marks, k + step)
            new, edge = following, edge + step
            set_item(room.slots, r, new)
        if not exact:
            _add_staged(rows, count, step, at, room)
        for r in range(count if exact else 0):
            source = (r if step > 0 else count - 1 - r) * record
            _add_exactly(width, room.staged, source, room.sums, at, item(room.slots, r))
            at = item(room.slots, r)
        at = new
    while 0 <= k < len(marks):
        set_item(marks, k, new)
        k += step


@helper
def join(width: int, nodes: Array, node: int, share: float, room: Room) -> None:
    """Add `share` times a node to the first Gram, about its origin.

    With d the move and s the first column, G_ij gains s_i d_j + d_i (s_j + w d_j).
    """
    size, pitch, sums, work = row_at(width), padded(width), room.sums, room.moves
    if not item(nodes, node + USED):
        return
    weight, weight_low = item(nodes, node), item(nodes, node + size)
    for tally in range(USED + 1):
        high, low = item(nodes, node + tally), item(nodes, node + size + tally)
        high, low = multiply(high, low, share if tally < COUNT else 1.0, 0.0)
        high, low = add(item(sums, tally), item(sums, size + tally), high, low)
        set_item(sums, tally, high)
        set_item(sums, size + tally, low)
    move, moved = 0, 2 * pitch
    for i in range(width):
        at = row_at(i)
        d, d_low = two_sum(item(nodes, node + 2 * size + i), -item(room.origin, i))
        s, s_low = item(nodes, node + at), item(nodes, node + size + at)
        t, t_low = add_product(s, s_low, weight, weight_low, d, d_low)
        set_item(work, move + i, d)
        set_item(work, move + pitch + i, d_low)
        set_item(work, moved + i, t)
        set_item(work, moved + pitch + i, t_low)
        for j in range(0, i + 1 if i else 0, LANES):
            high, low = load(nodes, node + at + j), load(nodes, node + size + at + j)
            b, b_low = load(work, move + j), load(work, move + pitch + j)
            high, low = add_product(high, low, splat(s), splat(s_low), b, b_low)
            b, b_low = load(work, moved + j), load(work, moved + pitch + j)
            high, low = add_product(high, low, splat(d), splat(d_low), b, b_low)
            b, b_low = load(sums, at + j), load(sums, size + at + j)
            high, low = add_product(b, b_low, high, low, splat(share), splat(0.0))
            store(sums, at + j, high)
            store(sums, size + at + j, low)


@inline
def clear_gram(width: int, sums: Array, at: int) -> None:
    for k in range(at, at + 2 * row_at(width), LANES):
        store(sums, k, splat(0.0))


@inline
def _copy(source: Array, first: int, count: int, target: Array, to: int) -> None:
    for k in range(0, count, LANES):
        store(target, to + k, load(source, first + k))


@helper
def _add_rows(rows: Rows, first: int, stop: int, now: int, exact: bool, room: Room) -> None:
    if first < stop:
        mark, size = room.mark, row_at(len(rows.table))
        mark[0] = stop
        scan(rows, first, 1, mark, 0, now, exact, room)
        _copy(room.sums, mark[0], size * (1 + exact), room.sums, 0)


@helper
def sum_run(
    rows: Rows, tree: Tree, seed: Array, first: int, stop: int, exact: bool, room: Room
) -> None:
    """Make the first Gram that of a run of rows and any `seed` node, as of the run's last row.

    A seed is as of the run's first row.
    """
    (nodes, leaf), width, now = tree, len(rows.table), stop - 1
    clear_gram(width, room.sums, 0)
    if seed.size:
        join(width, seed, 0, discount(rows, first, now), room)
    left, right = (first + leaf - 1) // leaf, stop // leaf
    if not nodes.size or left >= right:
        _add_rows(rows, first, stop, now, exact, room)
        return
    before, after, level, count = left * leaf, right * leaf, 0, len(rows.status) // leaf
    while left < right:
        for node, is_odd in ((left, left & 1), (right - 1, right & 1)):
            if is_odd:
                share = discount(rows, (node + 1) * leaf - 1, now)
                join(width, nodes, (level + node) * node_size(width), share, room)
        left, right, leaf = (left + 1) >> 1, right >> 1, 2 * leaf
        level, count = level + count, count >> 1
    _add_rows(rows, first, before, now, exact, room)
    _add_rows(rows, after, stop, now, exact, room)


@inline
def adopt_origin(width: int, nodes: Array, node: int, room: Room) -> None:
    _copy(nodes, node + 2 * row_at(width), padded(width), room.origin, 0)


@inline
def _keep(width: int, room: Room, nodes: Array, node: int) -> None:
    _copy(room.sums, 0, 2 * row_at(width), nodes, node)
    _copy(room.origin, 0, padded(width), nodes, node + 2 * row_at(width))


def sizes(width: int, grams: int) -> tuple[int, int, int]:
    """Of a node, and of the floats and the integers that `make_room` needs for so many Grams."""
    pitch, size = width + -width % LANES, row_at.py_func(width)  # type: ignore[attr-defined]
    floats = 6 * pitch + STAGED_ROWS * (LANES + 2 * pitch) + 2 * size * grams + 64
    return 2 * size + pitch, floats, STAGED_ROWS + 1


@inline
def make_room(width: int, space: Any) -> Room:
    (floats, integers), record = space, LANES + 2 * padded(width)
    for k in range(6 * padded(width) + STAGED_ROWS * record + 40):
        set_item(floats, k, 0.0)
    origin, floats = take_room(floats, padded(width))
    constant, floats = take_room(floats, padded(width))
    staged, floats = take_room(floats, STAGED_ROWS * record)
    moves, floats = take_room(floats, 4 * padded(width))
    constant[0], sums = 1.0, take_room(floats, len(floats) - 8)[0]
    return Room(origin, constant, staged, moves, integers[1:], integers[:1], sums)


@kernel
def grow(rows: Rows, tree: Tree, level: int, first: int, stop: int, space: Any) -> None:
    """Make some of the nodes of a level, once the level below is there."""
    (nodes, leaf), width = tree, len(rows.table)
    room, size, below, own = make_room(width, space), node_size(width), 0, 0
    for k in range(level):
        below, own = own, own + (len(rows.status) // leaf >> k)
    for node in range(first, stop):
        start, end = node * leaf << level, (node + 1) * leaf << level
        clear_gram(width, room.sums, 0)
        if level:
            left = (below + 2 * node) * size
            share = discount(rows, (start + end) // 2 - 1, end - 1)
            is_heavier = share * item(nodes, left) > item(nodes, left + size)
            adopt_origin(width, nodes, left if is_heavier else left + size, room)
            join(width, nodes, left, share, room)
            join(width, nodes, left + size, 1.0, room)
        else:
            choose_origin(rows, start, end, room.origin)
            _add_rows(rows, start, end, end - 1, True, room)
        _keep(width, room, nodes, (own + node) * size)


@kernel
def advance(rows: Rows, tree: Tree, starts: Array, seeds: Array, space: Any) -> None:
    """Add to each series' seed all but the last of its rows, as of that one."""
    width = len(rows.table)
    room, size = make_room(width, space), node_size(width)
    for series in range(len(starts) - 1):
        first, last = starts[series], starts[series + 1] - 1
        if first < last:
            seed = seeds[series * size : (series + 1) * size]
            if choose_origin(rows, first, last, room.origin)[0] == last:
                adopt_origin(width, seed, 0, room)
            sum_run(rows, tree, seed, first, last, True, room)
            _keep(width, room, seed, 0)
            clear_gram(width, room.sums, 0)
            join(width, seed, 0, discount(rows, last - 1, last), room)
            _keep(width, room, seed, 0)
