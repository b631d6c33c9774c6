"""The normal equations of absorbed effects, solved from sums by level, with no rows.

The largest effect is eliminated exactly. What is left of each other one is a graph's Laplacian, and
conjugate gradients solve them together, for all columns at once.
"""

from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np

from ...backends.graphs import Matrix, Operator, as_table, is_table
from ...columns import Array
from ...statistics.absorbed.pair_weights import NARROW
from .laplacian import approximate_cholesky, reciprocal
from .level_graph import LevelGraph

# Of a residual's square, for a column of length 1. The error of a Gram goes with that square.
_TOLERANCE, _NEAR_ROUNDING, _ACCEPTABLE = 1e-24, 1e-21, 1e-17
# While the diagonal alone shrinks that square so fast, factoring would cost more than it saves.
_PACE, _STEPS_TO_JUDGE, _MOST_STEPS = 0.1, 4, 3000
_COLUMNS_TO_SAMPLE, _MOST_PRODUCTS_FOR_AN_ENTRY, _PRODUCTS_IF_FULL = 32, 40, 6
_MOST_LEVELS_TO_RANK = 3000
_MOST_COLUMNS_TO_CROSS = 16


class SchurSolution(NamedTuple):
    values: Array
    residuals: Array
    is_converged: bool


class Schur:
    """S = E - C' D^-1 C, where D holds the largest effect's weights, and C its pairs.

    Its arrays are on the graph's backend.
    """

    def __init__(self, graph: LevelGraph) -> None:
        self.xp, self._graphs = graph.backend.xp, graph.backend.graphs
        sparse, sizes = self._graphs.sparse, [len(weights) for weights in graph.weights]
        self.graph, self.first = graph, int(np.argmax(sizes))
        self.rest = sorted(set(range(len(sizes))) - {self.first}, key=lambda j: -sizes[j])
        edges = np.cumsum([0, *(sizes[j] for j in self.rest)]).tolist()
        self.spans = {j: slice(*span) for j, span in zip(self.rest, pairwise(edges), strict=True)}
        self.size, self.inverse = edges[-1], reciprocal(graph.backend_weights[self.first])
        self.pairs: dict[int, Matrix] = {}
        for j in self.rest:
            link = graph.link(self.first, j)
            is_narrow = is_table(link) and sizes[j] <= NARROW
            self.pairs[j] = link if is_narrow else sparse.csr_array(link)
        wide = [j for j in self.rest if not is_table(self.pairs[j])]
        self._unformed = [] if _is_thin([self.pairs[j] for j in wide]) else wide
        self._blocks = {
            pair: self._block(*pair) for pair in combinations_with_replacement(self.rest, 2)
        }
        self._products = {j: self._graphs.product(self._blocks[j, j]) for j in self.rest}
        if self._unformed:
            spanned = self.rest[: self.rest.index(wide[-1]) + 1]
            parts = [
                self.pairs[j] if j in wide else sparse.csr_array(self.pairs[j].shape)
                for j in spanned
            ]
            implicit = sparse.hstack(parts, "csr") if parts[1:] else parts[0]
            self._round_trip = self._graphs.round_trip(
                implicit, self.inverse, graph.backend.threads
            )

    def reduced(self, means: Array, sums: dict[int, Array]) -> Array:
        """The right-hand sides, given the `means` in the levels of the largest effect."""
        parts = [sums[j] - self.pairs[j].T @ means for j in self.rest]
        return self.xp.concatenate([means[:0], *parts])

    def expanded(self, means: Array, values: Array) -> list[Array]:
        """For every effect, given the others' values. It overwrites `means`."""
        found = {j: values[span] for j, span in self.spans.items()}
        for j in self.rest:
            shared = self.pairs[j] @ found[j]
            shared *= self.inverse[:, None]
            means -= shared
        return [found.get(j, means) for j in range(len(found) + 1)]

    def times(self, values: Array) -> Array:
        out = self.xp.zeros(values.shape)
        for (j, k), block in self._blocks.items():
            own, other = self.spans[j], self.spans[k]
            if j == k:
                self._products[j](values[own], out[own])
            else:
                out[own] += block @ values[other]
                out[other] += block.T @ values[own]
        if self._unformed:
            self._round_trip(values, out)
        return out

    def solve(self, sides: Array) -> SchurSolution:
        """For columns whose length in the rows is 1."""
        count, residuals = sides.shape[1], in_whole_vectors(sides)
        values, sizes = self.xp.zeros(residuals.shape), np.zeros(1)
        if self.rest:
            sizes = self._descend(values, residuals, list(map(self._diagonal, self.rest)), _PACE)
        if not (sizes <= _NEAR_ROUNDING).all():
            sizes = self._descend(values, residuals, list(map(self._factored, self.rest)), np.inf)
        is_converged = bool((sizes <= _ACCEPTABLE).all())
        return SchurSolution(values[:, :count], residuals[:, :count], is_converged)

    def _descend(
        self, values: Array, residuals: Array, parts: list[Operator], pace: float
    ) -> Array:
        """Conjugate gradients, in place, while they keep `pace`. Returns the residuals' squares."""
        smoothed, direction = self.xp.empty(values.shape), self.xp.zeros(values.shape)
        last, is_active = np.full(values.shape[1], np.inf), np.ones(values.shape[1], bool)
        history, here = [], self.graph.backend.to_device
        for _ in range(_MOST_STEPS):
            for part, span in zip(parts, self.spans.values(), strict=True):
                part(residuals[span], smoothed[span])
            sizes = self._dots(residuals, smoothed)
            # The equations are singular, so steps that chase rounding would run away.
            is_active &= sizes > np.where(sizes > last, _NEAR_ROUNDING, _TOLERANCE)
            history.append(sizes.max())
            is_slow = (
                len(history) > _STEPS_TO_JUDGE
                and history[-1] > pace * history[-1 - _STEPS_TO_JUDGE]
            )
            if is_slow or not is_active.any():
                break
            direction *= here(is_active * sizes * reciprocal(last))
            direction += smoothed
            image = self.times(direction)
            curvature = self._dots(direction, image)
            is_active &= curvature > 0
            length, last = here(is_active * sizes * reciprocal(curvature)), sizes
            values += length * direction
            residuals -= length * image
        return sizes

    def _dots(self, left: Array, right: Array) -> Array:
        """Of each pair of columns, on the host. For few, a matrix product is quickest."""
        is_few = left.shape[1] <= _MOST_COLUMNS_TO_CROSS
        dots = (left.T @ right).diagonal() if is_few else self.xp.einsum("ij,ij->j", left, right)
        return self.graph.backend.to_host(dots)

    def _block(self, j: int, k: int) -> Matrix:
        sparse, weights = self._graphs.sparse, self.graph.backend_weights[j]
        own = sparse.diags_array(weights, format="csr") if j == k else self.graph.link(j, k)
        if j in self._unformed and k in self._unformed:
            return own
        shared = self._shared(j, k)
        if j != k:
            is_dense = is_table(own) or is_table(shared)
            return as_table(own) - as_table(shared) if is_dense else own - shared
        # Taking the diagonal from the rest of its row spares it any cancellation.
        shared = sparse.triu(sparse.csr_array(shared), 1, "csr")
        shared = shared + shared.T
        return sparse.diags_array(shared.sum(axis=1), format="csr") - shared

    def _shared(self, j: int, k: int) -> Matrix:
        """Their block of C' D^-1 C."""
        left, right = self.pairs[j], self.pairs[k]
        if is_table(left):
            return (right.T @ (left * self.inverse[:, None])).T
        scaled = left.data * self.inverse.take(left.tocoo().row)
        return _with_weights(left, scaled).T @ right

    def _diagonal(self, j: int) -> Operator:
        diagonal = self._blocks[j, j].diagonal()
        if j in self._unformed:
            pairs = self.pairs[j]
            left = diagonal - _with_weights(pairs, pairs.data**2).T @ self.inverse
            diagonal = left * (left > 1e-12 * diagonal)
        inverse = reciprocal(diagonal)[:, None]
        return lambda residuals, out: self.xp.multiply(residuals, inverse, out=out)

    def _factored(self, j: int) -> Operator:
        skipped, triu = len(self.inverse) if j in self._unformed else 0, self._graphs.sparse.triu
        edges = (self.pairs[j] if skipped else -triu(self._blocks[j, j], 1, "coo")).tocoo()
        used, vertices = edges.data > 1e-290, skipped + edges.shape[1]
        given = (edges.row[used], edges.col[used] + skipped, edges.data[used], vertices, skipped)
        return self._graphs.substitution(approximate_cholesky(*given, self.graph.backend))

    @property
    def is_small(self) -> bool:
        return bool(self.size <= _MOST_LEVELS_TO_RANK)

    def ranks(self) -> Array:
        """By key, from a dense factorisation."""
        from scipy.linalg.lapack import dpstrf

        scales = np.sqrt(reciprocal(np.concatenate([self.graph.weights[j] for j in self.rest])))
        dense = np.zeros((self.size, self.size))
        for (j, k), block in self._blocks.items():
            block = as_table(block)
            if j in self._unformed and k in self._unformed:
                block = block - as_table(self._shared(j, k))
            dense[self.spans[j], self.spans[k]] = self.graph.backend.to_host(block)
        _, order, rank, _ = dpstrf(dense * scales * scales[:, None], tol=1e-10)
        owners = np.concatenate([self.graph.owners[j] for j in self.rest])
        return np.bincount(owners[order[:rank] - 1], minlength=self.graph.keys)


def in_whole_vectors(columns: Array) -> Array:
    from fastreg_kernels.cpu.graphs import COLUMNS

    return np.pad(columns, ((0, 0), (0, -columns.shape[1] % COLUMNS)))


def _with_weights(matrix: Matrix, weights: Array) -> Matrix:
    return type(matrix)((weights, matrix.indices, matrix.indptr), matrix.shape)


def _is_thin(pairs: list[Matrix]) -> bool:
    """Whether C'C is quick to form, and smaller than C. A few of its rows tell."""
    if not pairs:
        return True
    lengths = sum(np.diff(matrix.indptr).astype(np.float64) for matrix in pairs)
    entries, products = float(np.sum(lengths)), float(np.dot(lengths, lengths))
    if products <= 2 * entries or products > _MOST_PRODUCTS_FOR_AN_ENTRY * entries:
        return bool(products <= 2 * entries)
    expected = 0.0
    for matrix in pairs:
        sample = matrix[:, :: max(1, matrix.shape[1] // _COLUMNS_TO_SAMPLE)].T.tocsr()
        expected += sum((sample @ other).nnz for other in pairs) * matrix.shape[1] / sample.shape[0]
    # If most pairs of levels are linked, too few steps are needed to repay many products.
    is_full = 2 * expected > sum(matrix.shape[1] for matrix in pairs) ** 2
    return bool(expected <= entries and not (is_full and products > _PRODUCTS_IF_FULL * entries))
