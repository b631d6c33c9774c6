"""Opening saved results."""

import os

from .. import saving
from ..saving.moments import SavedMoments
from . import result_class
from .fit import Fit
from .fits import Fits
from .moments import Moments


def load(path: str | os.PathLike[str]) -> Fit | Fits | Moments:
    """The `Fit`, `Fits` or `Moments` that was saved to this file."""
    saved = saving.read(path)
    if isinstance(saved, SavedMoments):
        return Moments(saved.sums, saved.selection, parts=saved.parts)
    return result_class(saved.parts[0], saved.is_batch)(saved.parts, is_loaded=True)
