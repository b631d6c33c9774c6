"""The terms of a formula as wholes: their columns, and which of them contain which."""

from typing import NamedTuple

import numpy as np

from ..columns import Array
from ..formula.nodes import Node
from .contrasts import Contrasts


class WholeTerm(NamedTuple):
    label: str
    columns: Array
    parts: frozenset[Node | int]
    """What it multiplies: expressions, and the numbers of categories."""

    @property
    def factors(self) -> set[int]:
        return {part for part in self.parts if isinstance(part, int)}


def whole_terms(contrasts: Contrasts) -> list[WholeTerm]:
    design, parts = contrasts.design, dict[int, frozenset[Node | int]]()
    for piece, span in zip(design.pieces, contrasts.spans, strict=True):
        parts.update(
            dict.fromkeys(span[:1], frozenset(design.features[piece.feature]).union(piece.factors))
        )
    return [
        WholeTerm(
            label,
            np.array(columns, int),
            frozenset().union(*(parts.get(column, ()) for column in columns)),
        )
        for label, columns in contrasts.terms.items()
    ]
