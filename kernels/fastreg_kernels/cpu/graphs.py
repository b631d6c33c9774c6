"""Kernels on the graph of absorbed levels, whose edges are the rows that two levels share.

A matrix is the three arrays of compressed rows. A dense one's width is a multiple of COLUMNS.
"""

from typing import Any

from .jit import helper, inline, kernel
from .simd import LANES, Vector, address_of, fma, item, load, prefetch, set_item, splat, store

Array = Any
# A row of a dense matrix is taken as a pair of vectors, unless one fills a cache line.
_SECOND = LANES if LANES < 8 else 0
COLUMNS = LANES + _SECOND


@kernel
def add_pairs(
    first: Array, second: Array, weights: Array, table: Array, down: int, across: int
) -> None:
    """With no `weights`, each is 1."""
    for r in range(len(first)):
        cell = item(first, r) * down + item(second, r) * across
        set_item(table, cell, item(table, cell) + (item(weights, r) if len(weights) else 1.0))


@inline
def _root(parents: Array, vertex: int) -> int:
    while item(parents, vertex) != vertex:
        set_item(parents, vertex, item(parents, item(parents, vertex)))
        vertex = item(parents, vertex)
    return vertex


@kernel
def join(matrix: Any, row_roots: Array, column_roots: Array) -> None:
    """Name each component by its first column. `column_roots` starts as 0, 1, 2 and so on."""
    starts, columns, weights = matrix
    for row in range(len(row_roots)):
        root = -1
        for entry in range(item(starts, row), item(starts, row + 1)):
            if item(weights, entry) > 0:
                other = _root(column_roots, item(columns, entry))
                if root >= 0 and other != root:
                    set_item(column_roots, max(root, other), min(root, other))
                root = other if root < 0 else min(root, other)
        set_item(row_roots, row, root)
    for column in range(len(column_roots)):
        column_roots[column] = column_roots[column_roots[column]]
    for row in range(len(row_roots)):
        if row_roots[row] >= 0:
            row_roots[row] = column_roots[row_roots[row]]


@helper
def _find(matrix: Any, row: int, column: int) -> int:
    low, high = matrix[0][row], matrix[0][row + 1] - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if matrix[1][middle] < column else (low, middle)
    return int(low)


@kernel
def peel(
    adjacency: Any, counts: Array, waiting: Array, members: Array, is_singleton: Array
) -> None:
    """Remove the row of each level that has only one, until none has. Both hold counts of rows."""
    (starts, columns, shared), size = adjacency, 0
    for level in range(len(counts)):
        if counts[level] == 1:
            waiting[size], size = level, size + 1
    while size:
        level, size = waiting[size - 1], size - 1
        if counts[level] != 1:
            continue
        members[0], found, is_singleton[level] = level, 1, True
        for entry in range(starts[level], starts[level + 1]):
            if shared[entry] > 0:
                members[found], found = columns[entry], found + 1
        for i in range(found):
            counts[members[i]] -= 1
            if counts[members[i]] == 1:
                waiting[size], size = members[i], size + 1
            for j in range(found):
                if i != j:
                    shared[_find(adjacency, members[i], members[j])] -= 1


@inline
def _row_times(matrix: Any, row: int, values: Array, k: int) -> tuple[Vector, Vector]:
    starts, columns, weights = matrix
    low = high = splat(0.0)
    for entry in range(item(starts, row), item(starts, row + 1)):
        at, weight = item(columns, entry) * values.shape[1] + k, splat(item(weights, entry))
        low = fma(weight, load(values, at), low)
        high = fma(weight, load(values, at + _SECOND), high)
    return low, high


@inline
def _add_to(out: Array, at: int, weight: float, pair: tuple[Vector, Vector]) -> None:
    store(out, at, fma(splat(weight), pair[0], load(out, at)))
    if _SECOND:
        store(out, at + _SECOND, fma(splat(weight), pair[1], load(out, at + _SECOND)))


@inline
def _spread_row(
    matrix: Any, row: int, scale: float, pair: tuple[Vector, Vector], out: Array, k: int
) -> None:
    starts, columns, weights = matrix
    for entry in range(item(starts, row), item(starts, row + 1)):
        _add_to(out, item(columns, entry) * out.shape[1] + k, scale * item(weights, entry), pair)


@kernel
def add_product(matrix: Any, values: Array, out: Array) -> None:
    for row in range(len(out)):
        for k in range(0, out.shape[1], COLUMNS):
            _add_to(out, row * out.shape[1] + k, 1.0, _row_times(matrix, row, values, k))


@kernel
def subtract_round_trip(matrix: Any, scales: Array, values: Array, out: Array) -> None:
    """out -= C' diag(scales) C values, in one read of C."""
    for row in range(len(scales)):
        for k in range(0, out.shape[1], COLUMNS):
            _spread_row(matrix, row, -item(scales, row), _row_times(matrix, row, values, k), out, k)


@helper
def _sort(masses: Array, neighbours: Array, count: int) -> None:
    gap = count
    while gap > 1:  # Shell's method.
        gap = gap // 3 + (gap < 6 or gap % 2 == 0) if gap > 3 else 1
        for i in range(gap, count):
            mass, neighbour, j = masses[i], neighbours[i], i
            while j >= gap and masses[j - gap] > mass:
                masses[j], neighbours[j], j = masses[j - gap], neighbours[j - gap], j - gap
            masses[j], neighbours[j] = mass, neighbour


@helper
def _gather_star(lists: Any, vertex: int, room: Any) -> int:
    """Its neighbours and the weight to each, lightest first, and an edge that each may reuse."""
    (heads, following, ends, weights), (places, neighbours, slots, masses, _) = lists, room
    count, edge = 0, heads[vertex]
    while edge >= 0:
        end = ends[edge]
        if places[end] < 0:
            places[end], neighbours[count], slots[count], masses[count] = count, end, edge, 0.0
            count += 1
        masses[places[end]] += weights[edge]
        edge = following[edge]
    for i in range(count):
        places[neighbours[i]] = -1
    _sort(masses, neighbours, count)
    return count


@kernel
def eliminate(lists: Any, first: int, skipped: int, room: Any, factor: Any, pivots: Array) -> int:
    """Approximate Cholesky of a Laplacian, after Gao, Kyng and Spielman (2023).

    Eliminating a vertex would join all its neighbours. A random tree of the same expected weights
    takes the place of that clique. An edge is listed by its earlier end, and the columns of the
    `skipped` first vertices are not kept. Returns the vertex at which `factor` ran out of room.
    """
    (heads, following, ends, weights), (_, neighbours, slots, masses, later) = lists, room
    starts, rows, shares = factor
    for vertex in range(first, len(heads)):
        count, total = _gather_star(lists, vertex, room), 0.0
        for i in range(count - 1, -1, -1):
            later[i], total = total, total + masses[i]
        if vertex >= skipped:
            start = starts[vertex - skipped]
            if start + count > len(rows):
                return vertex
            for i in range(count):
                rows[start + i], shares[start + i] = neighbours[i] - skipped, masses[i] / total
            starts[vertex - skipped + 1], pivots[vertex - skipped] = start + count, total
        state, ahead = vertex, heads[min(vertex + 1, len(heads) - 1)]
        for i in range(count - 1):
            if ahead >= 0:  # The next vertex's list is scattered, so it is fetched meanwhile.
                prefetch(address_of(heads, ends[ahead]))
                ahead = following[ahead]
                prefetch(address_of(following, 0) + ahead * following.strides[0])
            state = (state ^ (state >> 29)) * 6364136223846793005 + 1442695040888963407
            drawn = later[i] * ((state >> 20) & 0xFFFFFFFF) * 2.0**-32
            low, high = i + 1, count - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if later[middle] > drawn else (low, middle)
            edge, owner = slots[i], min(neighbours[i], neighbours[low])
            ends[edge], weights[edge] = (
                max(neighbours[i], neighbours[low]),
                masses[i] * (later[i] / total),
            )
            following[edge], heads[owner] = heads[owner], edge
    return len(heads)


@kernel
def number_waves(starts: Array, rows: Array, waves: Array) -> None:
    """Put each vertex of a factor in the wave after the last that it waits on. They start as 0."""
    for vertex in range(len(waves)):
        for entry in range(item(starts, vertex), item(starts, vertex + 1)):
            row = item(rows, entry)
            set_item(waves, row, max(item(waves, row), item(waves, vertex) + 1))


@kernel
def substitute(factor: Any, inverse_pivots: Array, order: Array, values: Array) -> None:
    """Solve L D L' x = values, in place. Column v of L belongs to row order[v] of `values`."""
    width = values.shape[1]
    for vertex in range(len(order)):
        for k in range(0, width, COLUMNS):
            at = item(order, vertex) * width + k
            own, scale = (
                (load(values, at), load(values, at + _SECOND)),
                item(inverse_pivots, vertex),
            )
            _spread_row(factor, vertex, 1.0, own, values, k)
            store(values, at, own[0] * splat(scale))
            store(values, at + _SECOND, own[1] * splat(scale))
    for vertex in range(len(order) - 1, -1, -1):
        for k in range(0, width, COLUMNS):
            _add_to(
                values, item(order, vertex) * width + k, 1.0, _row_times(factor, vertex, values, k)
            )
