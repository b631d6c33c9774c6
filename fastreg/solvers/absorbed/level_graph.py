"""The levels of absorbed effects as a graph: its singletons, components and degrees of freedom."""

from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ...backends.graphs import Matrix, is_table
from ...columns import Array
from ...statistics.absorbed.level_sums import SettledLevels


class Components(NamedTuple):
    """For two effects, the connected component of each level, or -1 if it has no rows."""

    earlier: Array
    later: Array
    owners: Array
    """The key of each component."""


class LevelGraph:
    """Its `links` and `backend_weights` are on its `backend`, and all else is on the host."""

    def __init__(self, levels: SettledLevels, owners: list[Array], keys: int) -> None:
        """`owners` has the key of each level. No row joins two keys."""
        (_, self.links, self.backend), self.owners, self.keys = levels, owners, keys
        self.backend_weights = [sums[:, 0].copy() for sums in levels.sums]
        self.weights = list(map(self.backend.to_host, self.backend_weights))
        """For each effect, by level."""

    def link(self, i: int, j: int) -> Matrix:
        return self.links[i, j] if i < j else self.links[j, i].T

    def singletons(self) -> tuple[list[Array], Array]:
        """Where the weights count rows: the levels that keep any, and by key the rows that go."""
        if not any((weights == 1).any() for weights in self.backend_weights):
            return [weights > 0 for weights in self.weights], np.zeros(self.keys)
        from scipy import sparse

        from fastreg_kernels.cpu import graphs

        from ...backends.cpu.graphs import compressed

        counts, effects = np.concatenate(self.weights), range(len(self.weights))
        is_singleton = counts == 1
        if self.links:
            grid: list[list[Matrix]] = [[None for _ in effects] for _ in effects]
            for (i, j), link in self.links.items():
                grid[i][j] = sparse.coo_array(*self._on_host(link))
                grid[j][i] = grid[i][j].T
            (adjacency := sparse.block_array(grid, format="csr")).sort_indices()
            room, is_singleton = np.empty(len(counts), np.int64), np.zeros(len(counts), bool)
            graphs.peel(
                compressed(adjacency), counts, room, np.empty(len(effects), np.int64), is_singleton
            )
        is_kept = np.split(counts > 1, np.cumsum([len(w) for w in self.weights[:-1]], dtype=int))
        return is_kept, np.bincount(np.concatenate(self.owners)[is_singleton], minlength=self.keys)

    def _on_host(self, link: Matrix) -> tuple[Any, ...]:
        """As the arguments of a sparse array."""
        fetch = self.backend.to_host
        if is_table(link):
            return (fetch(link),)
        found = link.tocoo()
        return (fetch(found.data), (fetch(found.row), fetch(found.col))), link.shape

    @cached_property
    def components(self) -> dict[tuple[int, int], Components]:
        return {pair: self._connect(*pair) for pair in combinations(range(len(self.weights)), 2)}

    def _connect(self, i: int, j: int) -> Components:
        xp, fetch = self.backend.xp, self.backend.to_host
        long, short = (i, j) if len(self.weights[i]) >= len(self.weights[j]) else (j, i)
        rows, columns = self.backend.graphs.roots(self.link(long, short))
        is_root = (columns == xp.arange(len(columns))) & (self.backend_weights[short] > 0)
        roots, numbers = xp.flatnonzero(is_root), xp.full(len(columns) + 1, -1, np.int32)
        numbers[roots] = xp.arange(len(roots), dtype=np.int32)
        found = {long: fetch(numbers[rows]), short: fetch(numbers[columns])}
        return Components(found[i], found[j], self.owners[short][fetch(roots)])

    @cached_property
    def counts(self) -> Array:
        """By key and two effects: their components, or on the diagonal an effect's levels."""
        counts = np.zeros((self.keys, len(self.weights), len(self.weights)))
        for i, weights in enumerate(self.backend_weights):
            if self.keys == 1:
                counts[0, i, i] = int(self.backend.xp.count_nonzero(weights > 0))
            else:
                counts[:, i, i] = np.bincount(self.owners[i], weights > 0, self.keys)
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
                means = np.roll(means, -1)  # So that -1 finds its 0.
                values[j][:, column] -= means[later]
                values[i][:, column] += means[earlier]

    def comparable(self) -> list[Array]:
        """For each effect, numbers that are equal for levels whose difference is determined."""
        labels = list(self.owners)
        for i, j in self.tree:
            earlier, later, owners = self.components[i, j]
            if len(owners) > np.count_nonzero(self.counts[:, i, j]):
                for effect, found in ((i, earlier), (j, later)):
                    labels[effect] = _ranks(labels[effect] * (len(owners) + 1) + found + 1)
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


def _ranks(values: Array) -> Array:
    """Among the distinct values, none of which is negative."""
    if values.max() > len(values):
        return np.unique(values, return_inverse=True)[1]
    return (np.bincount(values) > 0).cumsum()[values] - 1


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
