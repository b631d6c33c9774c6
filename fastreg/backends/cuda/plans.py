"""How `medium.cu` shares the patches of a Gram among blocks, and a block's among its warps."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from ...columns import Array
from .launching import MOST_BLOCKS, MULTIPROCESSORS, blocks_for

BAND, STAGE_ROWS = 32, 32
_BANDS, _FEW_BANDS, _PATCHES, _WHOLE_COST = 8, 3, 16, 8
THREADS = {_FEW_BANDS: 384, _BANDS: 256}
"""In a block, by the bands that its plan has room for."""
# Every fourth place shares a tensor core, so the dearest patches are dealt to and fro.
_DEALING = (0, 1, 2, 3, 7, 6, 5, 4, 11, 10, 9, 8, 12, 13, 14, 15)

Patch = tuple[int, int]


@dataclass
class _Block:
    bands: set[int] = field(default_factory=set)
    patches: list[Patch] = field(default_factory=list)
    cost: int = 0


@lru_cache(maxsize=32)
def of(width: int, terms: int) -> Array:
    """A plan for each block: as few as a short search finds, and then as even.

    Blocks that take the same time read the same rows together, and so find them in the cache.
    """
    bands, term_bands = blocks_for(width, BAND), blocks_for(terms, BAND)
    patches = [(i, j) for i in range(bands) for j in range(i + 1) if j < term_bands or j == i]
    costs = {patch: _cost(patch, width) for patch in patches}
    least = sum(costs.values()) // blocks_for(len(costs), _PATCHES - 1)
    limits = reversed(range(_PATCHES * _WHOLE_COST, min(least, 120), -_WHOLE_COST // 2))
    blocks = min((_packed(costs, strip, most) for most in limits for strip in (3, 4, 5)), key=len)
    room = bands_for(width)
    plans = np.full((len(blocks), room + 3 * (_PATCHES if room == _BANDS else _PATCHES // 2)), -1)
    for plan, block in zip(plans, blocks, strict=True):
        plan[: len(block.bands)] = read = sorted(block.bands)
        dearest_first = sorted(block.patches, key=lambda patch: -costs[patch])
        for place, patch in zip(_DEALING, dearest_first, strict=False):
            plan[room + 3 * place :][:3] = *map(read.index, patch), costs[patch]
    return plans


def bands_for(width: int) -> int:
    """How many a plan has room for."""
    return _FEW_BANDS if width <= BAND * _FEW_BANDS else _BANDS


@lru_cache(maxsize=256)
def whole_rounds(plans: int, most: int) -> int:
    """The count of pieces that leaves the multiprocessors least idle, at the last round."""
    counts = np.arange(1, min(most, max(MOST_BLOCKS // plans, 8)) + 1)
    return int(counts[np.argmin(-(-counts * plans // MULTIPROCESSORS) / counts)])


def _cost(patch: Patch, width: int) -> int:
    """Its matrix products in a step, which also name its shape."""
    return 4 if BAND * patch[0] + BAND // 2 >= width else 6 if patch[0] == patch[1] else _WHOLE_COST


def _packed(costs: dict[Patch, int], strip: int, most: int) -> list[_Block]:
    """Take patches along strips of so many bands, and give each to a recent block with room."""
    blocks: list[_Block] = []
    for patch in sorted(costs, key=lambda patch: (patch[0] // strip, patch[1], patch[0])):
        for block in blocks[:-5:-1]:
            has_room = len(block.patches) < _PATCHES and block.cost + costs[patch] <= most
            if has_room and len(block.bands.union(patch)) <= _BANDS:
                break
        else:
            blocks.append(block := _Block())
        block.bands.update(patch)
        block.patches.append(patch)
        block.cost += costs[patch]
    return blocks
