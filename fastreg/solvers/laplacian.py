"""An approximate inverse of a graph's Laplacian, in time that is nearly linear in its edges."""

import numpy as np

from ..columns import Array


class ApproximateCholesky:
    """Of the Laplacian that is left once the first `skipped` vertices are eliminated."""

    def __init__(
        self, first: Array, second: Array, weights: Array, vertices: int, skipped: int = 0
    ) -> None:
        from fastreg_kernels.cpu import graphs

        size = vertices - skipped
        degrees = sum(np.bincount(ends, minlength=vertices) for ends in (first, second))[skipped:]  # type: ignore[index]
        self._order = np.argsort(degrees * np.random.default_rng(0).uniform(1, 2, size))
        ranks = np.arange(vertices)
        ranks[skipped + self._order] = ranks[skipped:].copy()
        first, second = ranks[first], ranks[second]
        heads, following = np.full(vertices, -1), np.empty(len(first), np.int64)
        graphs.chain(np.minimum(first, second), heads, following)
        lists = (heads, following, np.maximum(first, second), weights.astype(np.float64))
        room = (np.full(vertices, -1), *np.empty((2, size), np.int64), *np.empty((2, size)))
        starts = np.zeros(size + 1, np.int64)
        rows: Array = np.empty(0, np.int32)
        shares: Array = np.empty(0)
        pivots, done = np.zeros(size), 0
        while done < vertices:
            more = len(rows) + 2 * len(first) + 1
            rows, shares = (
                np.concatenate([part, np.empty(more, part.dtype)]) for part in (rows, shares)
            )
            done = graphs.eliminate(lists, done, skipped, room, (starts, rows, shares), pivots)
        self._factor = (starts, self._order[rows[: starts[-1]]].astype(np.int32), shares)
        self._inverse_pivots = reciprocal(pivots)

    def __call__(self, values: Array, out: Array) -> None:
        from fastreg_kernels.cpu import graphs

        out[...] = values
        graphs.substitute(self._factor, self._inverse_pivots, self._order, out)


def reciprocal(values: Array) -> Array:
    """With 0 for 0."""
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 1e-300)
