"""An approximate inverse of a graph's Laplacian, in time that is nearly linear in its edges."""

import numpy as np

from ...backends import Backend
from ...backends.graphs import LaplacianFactor, Matrix
from ...columns import Array


def approximate_cholesky(
    first: Array, second: Array, weights: Array, vertices: int, skipped: int, backend: Backend
) -> LaplacianFactor:
    """Of the Laplacian that is left once the first `skipped` vertices are eliminated.

    The backend orders the vertices and edges. Eliminating them is a sequence, for the host.
    """
    xp, size = backend.xp, vertices - skipped
    degrees = xp.bincount(first, minlength=vertices) + xp.bincount(second, minlength=vertices)
    jitter = backend.to_device(np.random.default_rng(0).uniform(1, 2, size))
    order, ranks = xp.argsort(degrees[skipped:] * jitter), xp.arange(vertices, dtype=np.int32)
    ranks[skipped + order] = ranks[skipped:].copy()
    first, second = ranks.take(first), ranks.take(second)
    ends = (xp.minimum(first, second), xp.maximum(first, second))
    edges = backend.graphs.sparse.csr_array((weights, ends), (vertices, vertices))
    return LaplacianFactor(*_eliminated(_lists(edges, backend), skipped), backend.to_host(order))


def _lists(edges: Matrix, backend: Backend) -> tuple[Array, ...]:
    """Each vertex's first edge; and each edge's next, its later end and its weight."""
    starts, ends, weights = map(backend.to_host, (edges.indptr, edges.indices, edges.data))
    index = np.int32 if len(ends) < 1 << 31 else np.int64
    # Following a list misses the cache at each edge, and should do so only once.
    kinds = [("next", index), ("end", index), ("weight", np.float64)]
    records, has_edges = np.empty(len(ends), kinds), starts[:-1] < starts[1:]
    records["end"], records["weight"] = ends, weights
    records["next"] = np.arange(1, len(ends) + 1, dtype=index)
    records["next"][starts[1:][has_edges] - 1] = -1
    heads = np.where(has_edges, starts[:-1], -1).astype(index)
    return heads, *(records[name] for name, _ in kinds)


def _eliminated(lists: tuple[Array, ...], skipped: int) -> tuple[Array, Array, Array, Array]:
    from fastreg_kernels.cpu import graphs

    vertices, size = len(lists[0]), len(lists[0]) - skipped
    room = (np.full(vertices, -1, np.int32), *np.empty((2, size), np.int64), *np.empty((2, size)))
    starts, pivots, done = np.zeros(size + 1, np.int64), np.zeros(size), 0
    rows: Array = np.empty(0, np.int32)
    shares: Array = np.empty(0)
    while done < vertices:
        old, length = (rows, shares), 2 * (len(rows) + len(lists[1])) + 1
        rows, shares = np.empty(length, np.int32), np.empty(length)
        rows[: len(old[0])], shares[: len(old[1])] = old
        done = graphs.eliminate(lists, done, skipped, room, (starts, rows, shares), pivots)
    return starts, rows[: starts[-1]], shares[: starts[-1]], reciprocal(pivots)


def reciprocal(values: Array) -> Array:
    """With 0 for 0. The values may be on either backend."""
    return (values > 1e-300) / np.fmax(values, 1e-300)
