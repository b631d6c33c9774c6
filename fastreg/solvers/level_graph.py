"""The levels of absorbed effects as a graph: its singletons, components and degrees of freedom."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ..columns import Array
from ..statistics.pair_weights import Matrix


class Components(NamedTuple):
    """For two effects, the connected component of each level, or -1 if it has no rows."""

    earlier: Array
    later: Array
    owners: Array
    """The key of each component."""


def compressed(matrix: Matrix) -> tuple[Array, Array, Array]:
    """By rows, as kernels take it. A dense matrix keeps its zeros."""
    if isinstance(matrix, np.ndarray):
        rows, columns = matrix.shape
        places = np.tile(np.arange(columns, dtype=np.int32), rows)
        return np.arange(rows + 1) * columns, places, matrix.ravel()
    matrix = matrix.tocsr()
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data


@dataclass(eq=False)
class LevelGraph:
    weights: list[Array]
    """For each effect, by level."""
    links: dict[tuple[int, int], Matrix]
    owners: list[Array]
    """The key of each level. No row joins two keys."""
    keys: int
    threads: int

    def link(self, i: int, j: int) -> Matrix:
        return self.links[i, j] if i < j else self.links[j, i].T

    def by_key(self, effect: int, values: Array) -> Array:
        return np.bincount(self.owners[effect], values, self.keys)

    def singletons(self) -> tuple[list[Array], Array]:
        """Where the weights count rows: the levels that keep any, and by key the rows that go."""
        from scipy import sparse

        from fastreg_kernels.cpu import graphs

        counts, effects = np.concatenate(self.weights), range(len(self.weights))
        is_singleton = counts == 1
        if self.links and is_singleton.any():
            grid = [
                [None if i == j else sparse.coo_array(self.link(i, j)) for j in effects]
                for i in effects
            ]
            (adjacency := sparse.block_array(grid, format="csr")).sort_indices()
            room, is_singleton = np.empty(len(counts), np.int64), np.zeros(len(counts), bool)
            graphs.peel(
                compressed(adjacency), counts, room, np.empty(len(effects), np.int64), is_singleton
            )
        is_kept = np.split(counts > 1, np.cumsum([len(w) for w in self.weights[:-1]], dtype=int))
        return is_kept, np.bincount(np.concatenate(self.owners)[is_singleton], minlength=self.keys)

    @cached_property
    def components(self) -> dict[tuple[int, int], Components]:
        return {pair: self._connect(*pair) for pair in combinations(range(len(self.weights)), 2)}

    def _connect(self, i: int, j: int) -> Components:
        from fastreg_kernels.cpu import graphs

        long, short = (i, j) if len(self.weights[i]) >= len(self.weights[j]) else (j, i)
        rows, columns = (
            np.empty(len(self.weights[long]), np.int64),
            np.arange(len(self.weights[short])),
        )
        graphs.join(compressed(self.link(long, short)), rows, columns)
        roots = np.flatnonzero((columns == np.arange(len(columns))) & (self.weights[short] > 0))
        numbers = np.full(len(columns) + 1, -1)
        numbers[roots] = np.arange(len(roots))
        found = {long: numbers[rows], short: numbers[columns]}
        return Components(found[i], found[j], self.owners[short][roots])

    @cached_property
    def counts(self) -> Array:
        """By key and two effects: their components, or on the diagonal an effect's levels."""
        counts = np.zeros((self.keys, len(self.weights), len(self.weights)))
        for i, weights in enumerate(self.weights):
            counts[:, i, i] = self.by_key(i, weights > 0)
        for (i, j), found in self.components.items():
            counts[:, i, j] = counts[:, j, i] = np.bincount(found.owners, minlength=self.keys)
        return counts

    @cached_property
    def tree(self) -> list[tuple[int, int]]:
        """Each effect, last first, with the earlier one from which it is most cut off."""
        totals = self.counts.sum(axis=0)
        return [(int(totals[j, :j].argmax()), j) for j in range(len(self.weights) - 1, 0, -1)]

    def normalise(self, values: list[Array]) -> None:
        """Give each later effect a mean of 0 in each component. No row's total changes."""
        for i, j in self.tree:
            earlier, later, owners = self.components[i, j]
            totals = np.bincount(later + 1, self.weights[j], len(owners) + 1)
            totals[0] = 1.0
            for column in range(values[j].shape[1]):
                means = (
                    np.bincount(later + 1, self.weights[j] * values[j][:, column], len(totals))
                    / totals
                )
                values[j][:, column] -= means[later + 1]
                values[i][:, column] += means[earlier + 1]

    def comparable(self) -> list[Array]:
        """For each effect, numbers that are equal for levels whose difference is determined."""
        labels = [owners.copy() for owners in self.owners]
        for i, j in self.tree:
            earlier, later, owners = self.components[i, j]
            if len(owners) > np.count_nonzero(self.counts[:, i, j]):
                for effect, found in ((i, earlier), (j, later)):
                    labels[effect] = np.unique(
                        labels[effect] * (len(owners) + 1) + found, return_inverse=True
                    )[1]
        return labels

    def shifts(self, random: np.random.Generator) -> list[Array]:
        """Values by level that add up to 0 in every row, and to 1 or more across components."""
        values = [np.zeros(len(weights)) for weights in self.weights]
        for (i, j), (earlier, later, owners) in self.components.items():
            if len(owners) > np.count_nonzero(self.counts[:, i, j]):
                drawn = random.permutation(len(owners)) * random.uniform(1, 2)
                values[i] += drawn[earlier]
                values[j] -= drawn[later]
        return values


def df_of_effects(counts: Array, is_counted: Array) -> Array:
    """By key, the parameters besides the constant in the effects that are counted.

    Each effect loses one for every component that it has with an earlier one. That is exact for
    two effects. More may have dependencies that no pair shows.
    """
    total = np.zeros(len(counts))
    for j in range(counts.shape[1]):
        shared = (counts[:, j, :j] * is_counted[..., :j]).max(axis=1, initial=1)
        total += is_counted[..., j] * np.maximum(counts[:, j, j] - shared, 0)
    return total
