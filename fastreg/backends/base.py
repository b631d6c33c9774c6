"""The primitives that each backend supplies. Code above them never asks which device it is on.

z_r is row r of `columns` with a constant 1 in front, w_r is its weight (1 with no weights), and
sums run over the rows whose `status` is 0. A primitive that takes `status` also flags the rows in
which it meets NaN or infinity. Layouts are described in `fastreg_kernels.layout`.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from fastreg_kernels.layout import STORED_TYPES

from ..columns import Array, Block, Numbers

Result = TypeVar("Result")

_KINDS = {np.dtype(name): code for code, name in enumerate(STORED_TYPES)}
_KINDS[np.dtype(bool)] = _KINDS[np.dtype("u1")]
_FEW_VALUES = 1 << 13


class WeightedColumns(NamedTuple):
    columns: Sequence[Numbers]
    status: Array
    weights: Array | None = None


class Solved(NamedTuple):
    coef: Array
    """By key, part (high or low), target and term."""
    inverse_cholesky: Array
    """By key, a lower triangle R with R'R = the inverse Gram. A dropped term's row is zero."""
    squares: Array
    """By key: the residual, and then the explained, sum of squares of each target."""

    @classmethod
    def empty(cls, keys: int, terms: int, targets: int, xp: Any) -> "Solved":
        shapes = ((keys, 2, targets, terms), (keys, terms, terms), (keys, 2, targets))
        return cls(*map(xp.empty, shapes))


class Backend(Protocol):
    name: str
    xp: Any
    """The array module: NumPy or CuPy."""
    threads: int
    """How many threads a primitive may use."""

    def with_threads(self, threads: int) -> "Backend": ...

    def memory(self) -> int:
        """The bytes that arrays of `xp` may take up."""

    def active(self) -> AbstractContextManager[object]:
        """The context in which a thread may use `xp`. On leaving it, all work is finished."""

    def loaded(self, block: Block) -> AbstractContextManager[Block]:
        """As `active`, with the block's columns as arrays of `xp`."""

    def finish(self) -> None:
        """Wait for this thread's work, so that other threads may use its results."""

    def to_device(self, array: Array) -> Array:
        """This and `to_host` return an array that is already there as it is."""

    def to_host(self, array: Array) -> Array: ...

    def widen(self, columns: Sequence[Numbers], rows: int, origin: Array) -> Array:
        """z_r - origin in float64, by column and row."""

    def gram(
        self, sample: WeightedColumns, origin: Array, terms: int, exact: bool, total: Array
    ) -> None:
        """total += sum_r w_r (z_r - origin)(z_r - origin)', packed, in double-double if exact."""

    def cell_sums(
        self,
        sample: WeightedColumns,
        cells: Array,
        pairs: Array,
        sums: Array,
        origins: Array | None = None,
    ) -> None:
        """sums[cell_r, :, k] += w_r z_ra z_rb in double-double, for each host pair k = (a, b).

        With `origins`, z_r is taken from its cell's origin: the first usable row that the cell saw.
        """

    def merge(
        self, total: Array, part: Array, index: Array, origins: tuple[Array, Array, int] | None
    ) -> None:
        """total[index[k]] += part[k] in double-double. No two entries of `index` are equal.

        For Grams, `origins` holds the total's, the part's and the count of terms.
        """

    def multiply_add(self, total: Array, left: Array, right: Array) -> None:
        """total[b] += left[b] @ right[b] in double-double; axes are batch, part, row, column."""

    def solve(self, grams: Array, noise: Array, targets: int) -> Solved:
        """Solve in double-double, dropping each term whose residual is within the noise."""

    def inverse_root(self, matrix: Array) -> Array | None:
        """L^-1 for matrix = L L', in float64, or None if it is not positive definite.

        Reads the lower triangle, and may overwrite the matrix.
        """

    def linear_predictor(
        self, columns: Sequence[Numbers], rows: int, origins: Array, coef: Array, keys: Array | None
    ) -> Array:
        """out[q, r] = coef[key_r, q] . (z_r - origins[key_r]), with the constant unshifted."""

    def error_sums(self, sample: WeightedColumns, centre: float) -> Array:
        """On the host, the sums of w (1, |e|, e^2, d, d^2), e = z_1 - z_2, d = z_1 - centre."""


def bookkeeping(values: int, backend: Backend) -> tuple[Any, Callable[[Array], Array]]:
    """The array module for many small steps on so many values, and what moves an array to it.

    Each step on a GPU costs as much as ten on the host, so few values are better off there.
    """
    return (np, backend.to_host) if values <= _FEW_VALUES else (backend.xp, backend.to_device)


def column_table(columns: Sequence[Numbers], address_of: Callable[[Array], int]) -> Array:
    """The table, on the host, from which kernels find the columns."""
    entries = [0, 0, 0, 1]
    for column in columns:
        values = column.values
        first, strides = address_of(values), values.strides
        rest = (strides[0], _KINDS[values.dtype], column.ticks)
        if len(strides) == 1:
            entries += (first, *rest)
        else:
            run = [first, *rest] * values.shape[1]
            run[::4] = [first + j * strides[1] for j in range(values.shape[1])]
            entries += run
    return np.array(entries, np.int64).reshape(-1, 4)
