"""What fitting returns."""

from collections.abc import Sequence

from ..fitted.classes import ClassEstimates
from ..fitted.estimates import Estimates
from .fit import Fit
from .fits import Fits
from .multinomial import MultinomialFit, MultinomialFits


def result(parts: Sequence[Estimates], inputs: Sequence[str] = ()) -> Fit | Fits:
    """A `Fits` for groups or several targets, and otherwise a `Fit`."""
    first = parts[0]
    is_batch = first.selection.by or parts[1:] or first.model.targets[1:]
    return result_class(first, bool(is_batch))(parts, inputs)


def result_class(first: Estimates, is_batch: bool) -> type[Fit] | type[Fits]:
    if isinstance(first, ClassEstimates):
        return MultinomialFits if is_batch else MultinomialFit
    return Fits if is_batch else Fit
