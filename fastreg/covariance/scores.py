"""What every sandwich is made from, and what it gives."""

from dataclasses import dataclass, field

import numpy as np

from ..columns import Array
from ..design.frame import ModelFrame
from ..design.index import Codes
from ..fitted.predictor import Predictor
from ..solvers.directions import Directions


@dataclass
class Meat:
    """For one target."""

    matrix: Array
    """By key, M with the covariance R'MR."""
    stats: dict[str, Array] = field(default_factory=dict)
    lone: Directions | None = None
    was_negative: bool = False
    """Whether it had negative eigenvalues, which were set to 0."""


def row_scores(predictor: Predictor, frame: ModelFrame, codes: Codes) -> tuple[Array, Array]:
    """Each row's score times its precision, and its linear predictor."""
    eta = predictor.linear(frame, codes)
    with np.errstate(all="ignore"):
        y = predictor.about_origin(predictor.observed(frame), frame, codes)
        scores = predictor.model.score(y, eta, frame.backend, codes.keys)[0]
        return scores if frame.precision is None else scores * frame.precision, eta[0]
