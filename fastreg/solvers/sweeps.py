"""What IRLS asks of a model: its passes, and a measure for its steps."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ..columns import Array
from ..design.contrasts import Contrasts
from ..statistics.cross_products import CrossProducts


class Way(Enum):
    NEWTON = auto()
    """With the expected information, from which the errors come."""
    CURVED = auto()
    """With the loss's own curvature instead, for the keys whose value is 1."""
    START = auto()
    """With no coefficients yet, each row starts from a mean between its target and the value."""
    UNSATURATED = auto()
    """Without the rows whose target is at an end of its range, and is fitted within the value."""
    UNSATURATED_PLAIN = auto()
    """The same rows, with their own weights."""


class Steps(Enum):
    """What steps can go by."""

    EXACT = auto()
    """The expected information, which is the loss's curvature."""
    CURVED = auto()
    """That, or else the curvature."""
    SCALED = auto()
    """That alone. Where it misleads, they are scaled by what the last step showed."""
    BOUNDED = auto()
    """The same, but a mean may reach the edge of its range, so no step is taken untried."""


class Reweight(NamedTuple):
    way: Way = Way.NEWTON
    values: Array = 0.0
    """By key."""


# For coefficients by key, the keys that are active, and whether to be exact: the Gram of the terms
# and the working response, and the total "loss".
Sweep = Callable[[Array, Reweight, Array, bool], CrossProducts]


@dataclass
class UnweightedGram:
    """What the rows say with no reweighting, by key. Steps are measured against it."""

    counts: Array
    xx: Array
    """About the fit's origin."""
    centres: Array
    """The mean of the target."""
    starts: Array
    """By term, coefficients that are about right with no slopes."""
    units: Array
    """What counts as a change of 1 in eta."""
    dummies: Array
    """The terms that stand for levels, in every key."""
    penalty: Array | None
    """By term, the weight of each squared coefficient in the deviance."""
    excluded: Array | None
    """By term, whether it is left out of the model."""
    pivots: Array | None
    """With no penalty, the diagonal of the inverse Cholesky factor."""


def dummies_of(contrasts: Contrasts) -> Array:
    spans = [span for piece, span in contrasts.categorical if not piece.feature]
    return np.concatenate([np.arange(0), *map(np.array, spans)])
