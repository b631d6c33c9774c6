"""How `medium.cu` shares the patches of a Gram among blocks, and a block's among its warps."""

from functools import lru_cache

import numpy as np

from ...columns import Array
from .launching import MOST_BLOCKS, MULTIPROCESSORS, blocks_for

BAND, STAGE_ROWS = 32, 32
_BANDS, _PATCHES = 8, 16
# Every fourth place shares a tensor core, so the dearest patches are dealt to and fro.
_DEALING = (0, 1, 2, 3, 7, 6, 5, 4, 11, 10, 9, 8, 12, 13, 14, 15)

Patch = tuple[int, int]


@lru_cache(maxsize=32)
def of(width: int, terms: int) -> Array:
    """A plan for each block, in as few blocks as a short search finds."""
    bands, term_bands = blocks_for(width, BAND), blocks_for(terms, BAND)
    patches = [(i, j) for i in range(bands) for j in range(i + 1) if j < term_bands or j == i]
    blocks = min((_packed(patches, strip) for strip in (3, 4, 5)), key=len)
    room = _BANDS if 2 * bands > _BANDS else _BANDS // 2
    plans = np.full((len(blocks), room + 2 * _PATCHES), -1)
    for plan, (needed, held) in zip(plans, blocks, strict=True):
        plan[: len(needed)] = read = sorted(needed)
        held.sort(key=lambda patch: -_cost(patch, width))
        for place, patch in zip(_DEALING, held, strict=False):
            plan[room + 2 * place :][:2] = [read.index(band) for band in patch]
    return plans


def bands_in(plans: Array) -> int:
    return int(plans.shape[1] - 2 * _PATCHES)


@lru_cache(maxsize=256)
def whole_rounds(plans: int, most: int) -> int:
    """The count of pieces that leaves the multiprocessors least idle, at the last round."""
    counts = np.arange(1, min(most, max(MOST_BLOCKS // plans, 8)) + 1)
    return int(counts[np.argmin(-(-counts * plans // MULTIPROCESSORS) / counts)])


def _cost(patch: Patch, width: int) -> int:
    """Its matrix products in a step."""
    return 4 if BAND * patch[0] + BAND // 2 >= width else 6 if patch[0] == patch[1] else 8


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
