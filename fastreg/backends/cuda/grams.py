"""The ways to sum a block's products, by its width: our own kernels, and then cuBLAS."""

from functools import lru_cache
from itertools import pairwise, starmap

import cupy
import numpy as np

from fastreg_kernels import cuda as kernels

from ...columns import Array
from ..base import WeightedColumns
from .launching import Table, blocks_for, dense, launch, screen, slices_for

WIDE_VALUES = 1 << 26
_NARROW_THREADS, _NARROW_ROWS = 128, 2048
_MEDIUM_THREADS, _MEDIUM_ROWS, _MEDIUM_COLUMNS = 384, 512, 544
_BAND, _BANDS, _PATCHES = 32, 8, 16
_WIDEN_ROWS, _EXACT_PATCH, _EXACT_ROWS = 32, 16, 256
_WIDE_ROWS, _PANEL_COLUMNS, _PANELS = 1 << 16, 128, 8
_SLICES_FOR_A_WARP = 256

Patch = tuple[int, int]


def add_gram(sample: WeightedColumns, origin: Array, terms: int, exact: bool, total: Array) -> None:
    table = Table.of(sample.columns)
    if exact or table.width == 1:
        method = _exact
    elif table.width <= 8 * kernels.GROUPS["narrow"][-1]:
        method = _narrow
    else:
        is_quick = table.is_row_major and table.kind != "ANY_KIND"
        method = _medium if table.width <= _MEDIUM_COLUMNS * (4 if is_quick else 1) else _wide
    sample = sample._replace(weights=dense(sample.weights))
    method(table, sample, dense(origin), terms, total)


def widen(
    table: Table, rows: range, sample: WeightedColumns | None, origin: Array, out: Array
) -> None:
    status, weights = (sample.status, sample.weights) if sample else (None, None)
    args = (rows.start, len(rows), table.is_row_major, status, weights, dense(origin), out)
    blocks = blocks_for(len(rows), _WIDEN_ROWS)
    launch(("widen", "gram", table.kind), blocks, table.on_device, table.width, *args)


def _add_partials(
    partials: Array, rows: range, squares: Array | None, terms: int, total: Array
) -> None:
    lanes = 32 if len(partials) >= _SLICES_FOR_A_WARP else 1
    args = (*partials.shape, lanes, rows.start, rows.stop, squares, terms, total.shape[1], total)
    blocks = blocks_for(lanes * len(rows) * (terms + 1))
    launch(("add_partials", "algebra"), blocks, partials, *args)


def _narrow(table: Table, sample: WeightedColumns, origin: Array, terms: int, total: Array) -> None:
    width, rows = table.width, len(sample.status)
    groups, blocks = blocks_for(width, 8), slices_for(rows, _NARROW_ROWS)
    partials = cupy.empty((blocks, 1, 8 * groups, 8 * groups))
    args = (table.on_device, width, rows, sample.status, sample.weights, origin, partials)
    launch(("narrow_gram", "narrow", table.kind, groups), blocks, *args, threads=_NARROW_THREADS)
    _add_partials(partials, range(width), None, terms, total)


def _packed(patches: list[Patch], strip: int) -> list[tuple[set[int], list[Patch]]]:
    """Take patches along strips of so many bands, and give each to a recent block with room."""
    blocks: list[tuple[set[int], list[Patch]]] = []
    for patch in sorted(patches, key=lambda patch: (patch[0] // strip, patch[1], patch[0])):
        for bands, held in blocks[:-5:-1]:
            if len(held) < _PATCHES and len(bands.union(patch)) <= _BANDS:
                break
        else:
            blocks.append((bands := set(), held := []))
        bands.update(patch)
        held.append(patch)
    return blocks


@lru_cache(maxsize=32)
def _plans(bands: int, term_bands: int) -> Array:
    """The plans of `medium.cu`, in as few blocks as a short search finds."""
    patches = [(i, j) for i in range(bands) for j in range(i + 1) if j < term_bands or j == i]
    blocks = min((_packed(patches, strip) for strip in (3, 4, 5)), key=len)
    room = _BANDS if 2 * bands > _BANDS else _BANDS // 2
    plans = np.full((len(blocks), room + 2 * _PATCHES), -1)
    for plan, (needed, held) in zip(plans, blocks, strict=True):
        plan[: len(needed)] = read = sorted(needed)
        plan[room : room + 2 * len(held)] = [read.index(band) for patch in held for band in patch]
    return plans


def _medium(table: Table, sample: WeightedColumns, origin: Array, terms: int, total: Array) -> None:
    width, rows = table.width, len(sample.status)
    bands = blocks_for(width, _BAND)
    plans, side = cupy.asarray(_plans(bands, blocks_for(terms, _BAND))), _BAND * bands
    slices = slices_for(rows, max(side, _MEDIUM_ROWS), len(plans))
    partials = cupy.empty((slices, 1, side, side))
    scales = None if sample.weights is None else cupy.sqrt(sample.weights)
    kernel = ("medium_gram", "medium", table.kind, 4 * (plans.shape[1] - 2 * _PATCHES))
    layout = (table.on_device, width, rows, table.is_row_major, plans, len(plans))
    args = (*layout, sample.status, scales, origin, partials)
    launch(kernel, slices * len(plans), *args, threads=_MEDIUM_THREADS)
    # No block sees a whole row, and most data has no bad one, so they are sought only afterwards.
    if not cupy.isfinite(partials.diagonal(0, 2, 3)).all():
        screen(table, sample.status)
        launch(kernel, slices * len(plans), *args, threads=_MEDIUM_THREADS)
    _add_partials(partials, range(width), None, terms, total)


def _wide(table: Table, sample: WeightedColumns, origin: Array, terms: int, total: Array) -> None:
    """Panels of the lower triangle by gemm, which unlike syrk is quick on tall matrices."""
    width, rows = table.width, len(sample.status)
    # Round sizes keep the operands aligned, and leave none of cuBLAS's own tiles half empty.
    step = min(_WIDE_ROWS, blocks_for(WIDE_VALUES // width, _WIDEN_ROWS) * _WIDEN_ROWS)
    height = _PANEL_COLUMNS * max(terms // (_PANEL_COLUMNS * _PANELS), 1)
    edges = sorted({*range(0, terms + 1, height), width})
    room = cupy.empty(width * min(step, rows))
    for start in range(0, rows, step):
        count = min(step, rows - start)
        tile = room[: width * count].reshape(width, count)
        widen(table, range(start, start + count), sample, origin, tile)
        squares = (tile[terms:] * tile[terms:]).sum(axis=1)
        for panel in starmap(range, pairwise(edges)):
            product = dense(tile[panel.start : panel.stop] @ tile[: min(panel.stop, terms)].T)
            _add_partials(product[None, None], panel, squares, terms, total)


def _exact(table: Table, sample: WeightedColumns, origin: Array, terms: int, total: Array) -> None:
    width, rows = table.width, len(sample.status)
    patches = blocks_for(width, _EXACT_PATCH) ** 2
    slices = slices_for(rows, _EXACT_ROWS, patches)
    screen(table, sample.status)
    partials = cupy.empty((slices, 2, width, width))
    args = (width, terms, rows, slices, sample.status, sample.weights, origin, partials)
    launch(("exact_gram", "gram", table.kind), slices * patches, table.on_device, *args)
    _add_partials(partials, range(width), None, terms, total)
