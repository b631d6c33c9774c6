"""Sums of products: by pieces of rows into partial sums, and those into the totals in order."""

from collections.abc import Iterator, Sequence

import cupy
import numpy as np

from fastreg_kernels import cuda as kernels
from fastreg_kernels.layout import row_start

from ...columns import Array
from ..base import CellSums, Grams, WeightedColumns
from . import plans
from .launching import MULTIPROCESSORS, blocks_for, launch, most_shared_bytes, resident, slices_for
from .reading import Rows
from .sorting import Runs

_NARROW_COLUMNS = 8 * kernels.GROUPS["narrow"][-1]
_NARROW_THREADS, _EXACT_THREADS, _EXACT_PATCH = 128, 128, 4
# The fewest rows in a piece. A key with fewer is summed exactly: its terms are often near to
# redundant by chance, and one such key would have every key summed again.
_NARROW_ROWS, _ROUNDED_ROWS, _EXACT_ROWS = 2048, 512, 32
# Enough threads for several rounds, and no more, since each leaves partial sums.
_PATCHES_AT_ONCE, _PAIRS_AT_ONCE = 2048 * MULTIPROCESSORS, 8192 * MULTIPROCESSORS
_MOST_PIECES, MOST_PARTIAL_SUMS = 128 * MULTIPROCESSORS, 1 << 26
_FEW_COLUMNS, _CACHED_VALUES, _ROWS_TO_JUDGE = 4, 1 << 23, 4096
_SLICES_FOR_A_WARP, _PIECES_FOR_A_THREAD = 256, 128


def add_grams(
    rows: WeightedColumns, keys: Array | None, grams: Grams, tables: Sequence[CellSums] = ()
) -> None:
    gathered = [keys, *(table.cells for table in tables if len(table.pairs) > _FEW_COLUMNS)]
    for part, chosen in _parts(rows, gathered):
        _add_grams(part, None if keys is None else keys[chosen], grams)
        for table in tables:
            _add_cells(part, table.cells[chosen], table)


def cell_sums(rows: WeightedColumns, table: CellSums, /) -> None:
    for part, chosen in _parts(rows, [table.cells] if len(table.pairs) > _FEW_COLUMNS else []):
        if not rows.is_screened:
            part.screen()
        _add_cells(part, table.cells[chosen], table)


def _parts(given: WeightedColumns, codes: Sequence[Array | None]) -> Iterator[tuple[Rows, slice]]:
    """The rows as they are, or a part at a time in rows if these codes would scatter the reads.

    Gathering a row from separate columns takes a trip to memory for each of them.
    """
    rows = Rows.of(given)
    width = rows.table.width
    is_dear = not rows.table.is_row_major or len(given.columns) > _FEW_COLUMNS
    is_large = width > _FEW_COLUMNS and width * rows.length > _CACHED_VALUES
    if is_dear and is_large and any(_are_shuffled(each) for each in codes if each is not None):
        step = blocks_for(rows.length, blocks_for(width * rows.length, 2 * MOST_PARTIAL_SUMS))
        for start in range(0, rows.length, step):
            chosen = slice(start, start + step)
            with rows.transposed(chosen) as part:
                yield part, chosen
    elif rows.length:
        yield rows, slice(None)


def _are_shuffled(codes: Array) -> bool:
    head = codes[:_ROWS_TO_JUDGE]
    return 2 * int(cupy.count_nonzero(head[1:] != head[:-1])) > len(head)


def _add_grams(rows: Rows, keys: Array | None, grams: Grams) -> None:
    """It leaves the rows screened."""
    table, (packing, packed, origins, squares) = rows.table, grams
    if table.width == 1:
        squares = None
    if keys is None:
        rows.choose_origin(origins, squares is None)
    else:
        rows.screen()
    method = _Exact if squares is None else _Narrow if table.width <= _NARROW_COLUMNS else _Medium
    summer = method(rows, grams)
    runs = Runs.of(keys, rows.status, len(packed), summer.stretch(keys is not None))
    if keys is None:
        add_partials(summer.partials(runs), packed, packing.terms, squares)
        return
    args = (table.on_device, table.width, *runs, origins)
    launch(("choose_origins", "rows", table.kind), blocks_for(runs.cells), *args)
    if squares is not None:
        _Exact(rows, grams).add(runs, None)
    _add_pieces(summer.partials(runs), runs, packed, packing.terms, squares)


def _add_cells(rows: Rows, cells: Array, target: CellSums) -> None:
    """The rows must have been screened."""
    table, (_, pairs, sums), count = rows.table, target, len(target.pairs)
    stretch = max(_EXACT_ROWS, blocks_for(rows.length * count, _PAIRS_AT_ONCE))
    runs = Runs.of(cells, rows.status, len(sums), stretch)
    partials = cupy.empty((runs.pieces, 2, count))
    wanted = (table.on_device, table.width, resident(pairs.astype(np.int64, copy=False)), count)
    args = (*wanted, *runs, runs.pieces, rows.weights, partials, sums)
    launch(
        ("exact_pairs", "exact", table.kind), blocks_for((runs.pieces + runs.cells) * count), *args
    )
    _add_pieces(partials, runs, sums)


def add_partials(
    partials: Array, total: Array, terms: int = 0, float64_squares: Array | None = None
) -> None:
    """Add partials[slice, part, entry] to one key's total."""
    slices, _, count = partials.shape
    lanes = 32 if slices >= _SLICES_FOR_A_WARP else 1
    args = (*partials.shape, lanes, terms, total.shape[-1], total, float64_squares)
    launch(("add_partials", "algebra"), blocks_for(lanes * count), partials, *args)


def _add_pieces(
    partials: Array, runs: Runs, totals: Array, terms: int = 0, float64_squares: Array | None = None
) -> None:
    pieces, _, count = partials.shape
    width = 0 if float64_squares is None else float64_squares.shape[1]
    step, rest = 1, (width, terms, totals.shape[-1], totals, float64_squares)
    while step < max(pieces, 2):
        args = (partials, *partials.shape, *runs, step, step := step * _PIECES_FOR_A_THREAD, *rest)
        launch(("add_pieces", "algebra"), blocks_for(pieces * count), *args)


class _Method:
    """A way to sum Grams: how long a piece should be, and the pieces' partial sums."""

    def __init__(self, rows: Rows, grams: Grams) -> None:
        self.rows, self.grams, self.kind = rows, grams, rows.table.kind
        self.width, self.terms = rows.table.width, grams.packing.terms
        self.columns = (rows.table.on_device, self.width, self.terms)
        self.entries: int = row_start(self.width, self.terms)


class _Exact(_Method):
    @property
    def _patches(self) -> int:
        return int(row_start(*(blocks_for(n, _EXACT_PATCH) for n in (self.width, self.terms))))

    def stretch(self, is_keyed: bool) -> int:
        return max(_EXACT_ROWS, blocks_for(self.rows.length * self._patches, _PATCHES_AT_ONCE))

    def partials(self, runs: Runs) -> Array:
        self.add(runs, partials := cupy.empty((runs.pieces, 2, self.entries)))
        return partials

    def add(self, runs: Runs, partials: Array | None) -> None:
        """Short runs go straight to their Grams. With no `partials`, long ones are left."""
        rows, packed = self.rows, self.grams.packed
        pieces = 0 if partials is None else len(partials)
        blocks = blocks_for((pieces + runs.cells) * self._patches, _EXACT_THREADS)
        inputs = (*self.columns, *runs, pieces, rows.status, rows.weights, self.grams.origin)
        args = (*inputs, partials, packed.shape[-1], packed)
        launch(("exact_grams", "exact", self.kind), blocks, *args, threads=_EXACT_THREADS)


class _Narrow(_Method):
    def stretch(self, is_keyed: bool) -> int:
        return max(_ROUNDED_ROWS, blocks_for(self.rows.length, _MOST_PIECES))

    def partials(self, runs: Runs) -> Array:
        rows, module = self.rows, ("narrow", self.kind, blocks_for(self.width, 8))
        if runs.tags is None:
            name, blocks = "narrow_gram", slices_for(rows.length, _NARROW_ROWS)
            chosen: tuple[Array, ...] = (rows.length, rows.status)
        else:
            name, blocks, chosen = "narrow_pieces", runs.pieces, runs
        partials = cupy.empty((blocks, 1, self.entries))
        args = (*self.columns, *chosen, rows.weights, self.grams.origin, partials)
        launch((name, *module), blocks, *args, threads=_NARROW_THREADS)
        return partials


class _Medium(_Method):
    def stretch(self, is_keyed: bool) -> int:
        # Two pieces for each key take no more memory than the Grams, and keep even keys long.
        most = max(MOST_PARTIAL_SUMS // self.entries, 2 * len(self.grams.packed))
        rows, stage = self.rows.length, plans.STAGE_ROWS
        pieces = max(1, min(rows // _ROUNDED_ROWS, most, _MOST_PIECES))
        if not is_keyed:
            pieces = plans.whole_rounds(len(plans.of(self.width, self.terms)), pieces)
        return max(_ROUNDED_ROWS, stage * blocks_for(rows, stage * pieces))

    def partials(self, runs: Runs) -> Array:
        partials = cupy.empty((runs.pieces, 1, self.entries))
        is_spoiled = cupy.zeros(1, np.uint64)
        self._launch(runs, is_spoiled, False, partials)
        # Most data has no bad row, so where no block sees a whole one they are sought afterwards.
        if runs.tags is None and len(plans.of(self.width, self.terms)) > 1:
            self.rows.screen(only_if=is_spoiled)
            self._launch(runs, is_spoiled, True, partials)
        return partials

    def _launch(self, runs: Runs, is_spoiled: Array, is_repeat: bool, partials: Array) -> None:
        rows, planned = self.rows, plans.of(self.width, self.terms)
        bands, layout = plans.bands_for(self.width), (rows.table.is_row_major, resident(planned))
        launch(
            ("medium_gram", "medium", self.kind, 4 * bands),
            len(partials) * len(planned),
            *(*self.columns, *layout, len(planned), *runs),
            *(rows.status, rows.weights, self.grams.origin, is_spoiled, int(is_repeat), partials),
            threads=plans.THREADS[bands],
            shared_bytes=min(16 * plans.STAGE_ROWS * plans.BAND * bands, most_shared_bytes()),
        )
