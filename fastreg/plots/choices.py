"""What a user chooses to see in a figure."""

from dataclasses import dataclass

import numpy as np

from ..columns import Array
from ..errors import OptionError, listing
from ..fitted.choosing import Patterns, chosen_terms
from ..models.base import Model
from .kinds import WITH_TERMS


@dataclass(frozen=True)
class Choices:
    keep: Patterns = None
    drop: Patterns = None
    logx: bool | None = None
    """None leaves it to the model and the data."""

    def __post_init__(self) -> None:
        if not (self.logx is None or isinstance(self.logx, bool | np.bool_)):
            raise OptionError(f"logx must be True, False or None, not {self.logx!r}.")

    @property
    def has_terms(self) -> bool:
        return self.keep is not None or self.drop is not None

    def check(self, kind: str, model: Model) -> None:
        if self.has_terms and kind not in WITH_TERMS:
            raise OptionError(f"keep= and drop= go with {listing(WITH_TERMS)}, not {kind!r}.")
        features = model.contrasts.design.features if model.contrasts else ()
        has_curve = kind == "coefficients" and any(f[0].op == "basis" for f in features if f)
        if self.logx and not (has_curve or kind in ("fit", "predictors")):
            raise OptionError(
                f"logx= needs a predictor along the axis, and the plot {kind!r} has none. "
                "Try plot('predictors', data, logx=True)."
            )

    def columns(self, model: Model) -> Array:
        """The chosen terms in order, counted with the constant as 0."""
        if not len(positions := chosen_terms(model, self.keep, self.drop)) and self.has_terms:
            raise OptionError("keep= and drop= leave no term to draw.")
        return positions + (not model.intercept)
