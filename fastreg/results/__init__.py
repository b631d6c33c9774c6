"""What fitting returns."""

from collections.abc import Sequence

from ..fitted.estimates import Estimates
from .fit import Fit
from .fits import Fits


def result(parts: Sequence[Estimates], inputs: Sequence[str] = ()) -> Fit | Fits:
    """A `Fits` for groups or several targets, and otherwise a `Fit`."""
    first = parts[0]
    is_batch = first.selection.by or parts[1:] or first.model.targets[1:]
    return (Fits if is_batch else Fit)(parts, inputs)
