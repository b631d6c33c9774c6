"""The primitives that each backend supplies. Code above them never asks which device it is on.

z_r is row r of `columns` with a constant 1 in front, w_r is its weight (1 with no weights), and
sums run over the rows whose `status` is 0. A primitive that takes `WeightedColumns` also flags the
rows in which it meets NaN or infinity. Layouts are described in `fastreg_kernels.layout`.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastreg_kernels.layout import STORED_TYPES

from .. import tuning
from ..columns import Array, Block, Numbers
from ..sparse import Sparse
from .graphs import Graphs
from .packing import Packing
from .program import Program
from .solved import Solved
from .windows import WindowFits, Windows

_KINDS = {np.dtype(name): code for code, name in enumerate(STORED_TYPES)}
_KINDS[np.dtype(bool)] = _KINDS[np.dtype("u1")]


class WeightedColumns(NamedTuple):
    columns: Sequence[Numbers]
    status: Array
    weights: Array | None = None
    is_screened: bool = False
    """If it is known that every row with NaN or infinity is flagged, which may spare a read."""


class Grams(NamedTuple):
    """By key, sum_r w_r (z_r - origin)(z_r - origin)'. The constant is not shifted."""

    packing: Packing
    packed: Array
    """In double-double."""
    origin: Array
    """Its first entry becomes 1 once it is chosen."""
    float64_squares: Array | None
    """Of each column's square, the part that was summed in plain float64: the scale of its
    rounding errors. None where no sum was, or may be."""


class CellSums(NamedTuple):
    """sums[cell_r, :, k] += w_r z_ra z_rb in double-double, for each host pair k = (a, b)."""

    cells: Array
    pairs: Array
    sums: Array


class Tolerances(NamedTuple):
    """What a solve judges by. `solvers.precision` explains the values."""

    stored: Array
    """On the host, the relative error of each term's stored values."""
    spread: float
    sums: float
    most_inflation: float
    most_cancellation: float
    least_square: float
    most_square: float


class System(NamedTuple):
    """A batch of normal equations. With no intercept the origin is 0, and the constant unused."""

    grams: Grams
    intercept: bool
    keys: Array | None = None
    """Which of the Grams to solve, and in what order. None for all."""
    ridge: Array | None = None
    """By equation and term, what to add to the diagonal."""
    excluded: Array | None = None
    """By equation and term, whether to take it for a column of zeros. The constant never is."""


class Operands(NamedTuple):
    """What a program reads. Its ETA is coef[key_r] . (z_r - origin[key_r]), if there is a z."""

    columns: Sequence[Numbers]
    """z. Curves have none."""
    inputs: Sequence[Numbers]
    status: Array
    """It is final, and is not changed."""
    keys: Array | None = None
    coef: Array | None = None
    """By key: the coefficients of z, if there is a z, and then any other parameters."""
    origin: Array | None = None
    """By key. It may have more columns than z."""
    active: Array | None = None
    """By key, whether to take its rows. None for all."""
    memo: dict[str, Any] | None = None
    """Where a backend may keep, for later calls, what it learns of z, the status and the keys."""


class SortedRows(NamedTuple):
    """Usable rows, in runs of one key and one fold. z is 1, `columns` and then `matrix`."""

    columns: Sequence[Numbers]
    matrix: Sparse | None
    inputs: Sequence[Numbers]
    runs: Array
    """On the host, for each: its first row, the row after its last, its key and its fold."""
    length: int
    memo: dict[str, Any]


class Problems(NamedTuple):
    """Many fits to the same rows."""

    coef: Array
    """By key, problem, class and term."""
    origin: Array
    """By key, of the constant and the dense columns."""
    held: Array
    """By problem, the fold that it is not fitted to, or -1."""
    active: Array
    """By key and problem, whether it is wanted."""
    takes_held: bool = False
    """Whether each problem has only the rows of that fold instead, and holds none out."""


SparseProducts = Callable[[Any, WeightedColumns, Array | None, Grams | CellSums], None]
"""`add_grams` with the origins chosen, or `cell_sums`, from just the entries of a `Split`."""


class Backend(Protocol):
    name: str
    xp: Any
    """The array module: NumPy or CuPy."""
    threads: int
    """How many threads a primitive may use."""
    sizes: tuning.Sizes
    shares_host_memory: bool

    @property
    def graphs(self) -> Graphs: ...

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

    def distinct(self, values: Array) -> tuple[Array, Array] | None:
        """On the host, a list that holds all the values; and each value's place in it.

        None if the values are on the host, which can number them directly.
        """

    def widen(self, columns: Sequence[Numbers], rows: int, origin: Array) -> Array:
        """z_r - origin in float64, by column and row."""

    def add_grams(
        self,
        rows: WeightedColumns,
        keys: Array | None,
        grams: Grams,
        tables: Sequence[CellSums] = (),
    ) -> None:
        """Add each row to its key's Gram, and to the tables, which are about zero.

        A key with no origin takes one from its first usable rows: their median, where that is
        cheap. It is one of each column's values, so that a constant column becomes exactly zero;
        but exact sums may take 0 for a column that varies. Where `grams` has `float64_squares`,
        products may be summed in float64. The key and cells of a row not in use mean nothing.
        """

    def cell_sums(self, rows: WeightedColumns, table: CellSums, /) -> None: ...

    def merge(
        self, total: Array, part: Array, index: Array, origins: tuple[Array, Array, int] | None
    ) -> None:
        """total[index[k]] += part[k] in double-double. No two entries of `index` are equal.

        For Grams, `origins` holds the total's, the part's and the count of terms.
        """

    def multiply_add(self, total: Array, left: Array, right: Array) -> None:
        """total[b] += left[b] @ right[b] in double-double; axes are batch, part, row, column."""

    def solve(self, system: System, tolerances: Tolerances) -> Solved:
        """Least squares, dropping each term whose residual is within its rank tolerance."""

    def linear_predictor(
        self, columns: Sequence[Numbers], rows: int, origins: Array, coef: Array, keys: Array | None
    ) -> Array:
        """out[q, r] = coef[key_r, q] . (z_r - origins[key_r]), with the constant unshifted."""

    def squared_norms(
        self, columns: Sequence[Numbers], rows: int, origins: Array, coef: Array, keys: Array | None
    ) -> Array:
        """By row, the sum over q of the squares of `linear_predictor`."""

    def piecewise(self, x: Array, breaks: Array, coef: Array) -> Array:
        """out[j, r] = sum_p coef[i, j, p] (x_r - breaks[max(i - 1, 0)])^p.

        i counts the breaks that are <= x_r. `breaks` and `coef` are on the host.
        """

    def error_sums(self, rows: WeightedColumns, centre: float) -> Array:
        """On the host, the sums of w (1, |e|, e^2, d, d^2), e = z_1 - z_2, d = z_1 - centre."""

    def fit_windows(
        self, windows: Windows, tolerances: Tolerances, places: Array | None, out: WindowFits, /
    ) -> Array | None:
        """Write the fit of each row's window to its place in `out`, unless that is negative.

        If there are seeds, it returns those of series that would begin with each one's last row.
        """

    def evaluate(self, program: Program, operands: Operands) -> Array:
        """By output and row. The values of a row not in use mean nothing."""

    def add_totals(self, program: Program, operands: Operands, totals: Array) -> None:
        """totals[key_r, :, k] += output k, in double-double across tiles of rows."""

    width_for_gradients: int
    """From how many columns several calls of `gradient` cost less than one of `linearise`."""

    def gradient(self, program: Program, operands: Operands) -> Array:
        """sum_r s_r (z_r - origin) for one key, where s is the output, and reads no parameter.

        It is rounded as if z had no origin, and NaN in the z of a row not in use may spoil it.
        """

    def linearise(
        self,
        program: Program,
        operands: Operands,
        totals: Array,
        grams: Grams,
        tables: Sequence[CellSums] = (),
    ) -> None:
        """One step of an iterative fit, in one read: `add_totals`, and then `add_grams`.

        The first outputs go to the totals. The next is the weight, and the rest are the columns
        that follow z in the Gram. The origins are already chosen: those of z as in `operands`, and
        the others 0. NaN or infinity in an output leaves some sum of that key not finite.
        """

    def add_gradients(
        self,
        program: Program,
        rows: SortedRows,
        problems: Problems,
        totals: Array,
        sums: Array,
        squares: bool = False,
    ) -> None:
        """For each problem, run a program whose last inputs are the etas of the classes.

        Its first outputs go to totals[key, problem, 1 if the row is held out]. Any others are a
        score s for each class, and sums[key, problem, class] += s (z - origin) over the rows that
        are not held out; or s (z - origin)^2, with `squares`.
        """

    def sparse_predictor(self, matrix: Sparse, coef: Array, keys: Array | None) -> Array:
        """out[q, r] = coef[key_r, q] . row r."""

    @property
    def add_sparse_products(self) -> SparseProducts | None:
        """It works on the host. Where there is none, the dense kernels take the rows."""


def bookkeeping(values: int, backend: Backend) -> tuple[Any, Callable[[Array], Array]]:
    """The array module for many small steps on so many values, and what moves an array to it."""
    if values <= tuning.FEW_VALUES:
        return np, backend.to_host
    return backend.xp, backend.to_device


def rows_of(columns: Sequence[Numbers], rows: slice | Array) -> list[Numbers]:
    return [Numbers(column.values[rows], None, column.ticks) for column in columns]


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
