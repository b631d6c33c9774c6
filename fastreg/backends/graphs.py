"""The primitives that absorbed effects need, on the graph of their levels."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from ..columns import Array

Matrix = Any
"""A table, which is an array of `xp`; or a sparse array of `Graphs.sparse`."""
Operator = Callable[[Array, Array], object]
"""From values by level and column, into an array like them. The columns are in whole vectors."""


class LaplacianFactor(NamedTuple):
    """L D L' of a Laplacian, on the host. Column v of L is that of the level `order[v]`."""

    starts: Array
    rows: Array
    """Later places in the order."""
    shares: Array
    """The entries of -L, below its diagonal."""
    inverse_pivots: Array
    order: Array


class Graphs(Protocol):
    sparse: Any
    """`scipy.sparse`, or a module with what is used of it."""

    def add_pairs(self, table: Array, first: Array, second: Array, weights: Array | None) -> None:
        """table[first_r, second_r] += weights_r, or 1."""

    def roots(self, matrix: Matrix) -> tuple[Array, Array]:
        """By row and by column, the first column that positive entries connect it to, or -1.

        A column is connected to itself.
        """

    def product(self, matrix: Matrix) -> Operator:
        """out += matrix @ values."""

    def round_trip(self, matrix: Matrix, scales: Array, threads: int) -> Operator:
        """out -= matrix' diag(scales) matrix @ values, over as many levels as it has columns."""

    def substitution(self, factor: LaplacianFactor) -> Operator:
        """out solves L D L' out = values."""


def is_table(matrix: Matrix) -> bool:
    return not hasattr(matrix, "nnz")


def as_table(matrix: Matrix) -> Array:
    return matrix if is_table(matrix) else matrix.toarray()
