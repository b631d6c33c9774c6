"""What the coding that all groups share means for a group that lacks some of the levels.

`seen` holds, for each factor, which levels each group has rows for. It is empty if all have all.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ..columns import Array
from .contrasts import Contrasts
from .plan import Piece


def cells_of(contrasts: Contrasts, piece: Piece, span: range) -> dict[int, Array]:
    """For each factor of a piece, its level in each of the piece's columns."""
    cells = contrasts.cells(piece.factors)
    order = np.argsort(contrasts.columns_of(piece, span, cells, np))[-len(span) :]
    return {factor: levels[order] for factor, levels in cells.items()}


def absent_terms(contrasts: Contrasts, seen: Sequence[Array]) -> Array | None:
    """By group and term, the columns that the group's own coding would not have.

    They are those of the levels that it lacks and, if it lacks the reference, of its first level.
    """
    if not seen:
        return None
    absent = np.zeros((len(seen[0]), contrasts.size), bool)
    for piece, span in contrasts.categorical:
        cells = cells_of(contrasts, piece, span)
        for factor, reduced in zip(piece.factors, piece.reduced, strict=True):
            lacks = ~seen[factor]
            if reduced:
                groups = np.flatnonzero(lacks[:, contrasts.references[factor]])
                lacks[groups, seen[factor][groups].argmax(axis=1)] = True
            absent[:, span.start : span.stop] |= lacks[:, cells[factor]]
    return absent


def without_reference(contrasts: Contrasts, seen: Sequence[Array]) -> Array | None:
    """By group and term, the columns that are measured from a reference that the group lacks."""
    if not seen:
        return None
    lost = np.zeros((len(seen[0]), contrasts.size), bool)
    for piece, _ in contrasts.categorical:
        for factor in reduced_factors(piece):
            if (groups := ~seen[factor][:, contrasts.references[factor]]).any():
                for span in _margins(contrasts, piece, factor):
                    lost[groups, span.start : span.stop] = True
    return lost if lost.any() else None


def reduced_factors(piece: Piece) -> set[int]:
    return {f for f, is_reduced in zip(piece.factors, piece.reduced, strict=True) if is_reduced}


def _margins(contrasts: Contrasts, piece: Piece, factor: int) -> Iterator[range]:
    """The columns of the piece, and of those that give values at the factor's reference level."""
    if not piece.feature:
        yield range(1)
    for other, span in zip(contrasts.design.pieces, contrasts.spans, strict=True):
        reduced = reduced_factors(other)
        is_within = other.feature == piece.feature and reduced <= set(piece.factors)
        if is_within and (factor in reduced or factor not in other.factors):
            yield span
