"""Saving and loading results and moments. A file holds data alone: no pickle and no code."""

import os

import pyarrow as pa

from ..errors import FileError
from . import container
from .estimates import SavedFits, unpack_fits
from .moments import SavedMoments, unpack_moments


def read(path: str | os.PathLike[str]) -> SavedFits | SavedMoments:
    content = container.read(path)
    try:
        return unpack_moments(content) if content["kind"] == "moments" else unpack_fits(content)
    except (LookupError, TypeError, ValueError, AttributeError, pa.ArrowException) as error:
        raise FileError(f"{path} is damaged: {error!r}") from None
