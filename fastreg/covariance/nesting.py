"""Whether an absorbed effect is nested in the clusters: whether each level lies in only one."""

import numpy as np

from ..backends import Backend
from ..columns import Array


class Homes:
    """The cluster in which each level was met, on the host."""

    def __init__(self, owners: Array, keys: int) -> None:
        self.owners, self._clusters = owners, np.full(len(owners), -1)
        self.is_split = np.zeros(keys, bool)
        """By key, whether some level has been met in two."""

    def watch(self, levels: Array, clusters: Array, usable: Array, backend: Backend) -> None:
        if not self.is_split.all():
            self._note(backend.to_host(levels[usable]), backend.to_host(clusters[usable]))

    def add_at(self, other: "Homes", codes: Array) -> None:
        """`codes` says what the clusters of `other` are called here."""
        self.is_split |= other.is_split
        levels = np.flatnonzero(other._clusters >= 0)
        self._note(levels, codes[other._clusters[levels]])

    def _note(self, levels: Array, clusters: Array) -> None:
        is_new = self._clusters[levels] < 0
        self._clusters[levels[is_new]] = clusters[is_new]
        self.is_split[self.owners[levels[self._clusters[levels] != clusters]]] = True
