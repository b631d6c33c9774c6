"""Turning whatever the user passes as data into partitions of columns."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import chain
from typing import Any

import numpy as np

from ..errors import SchemaError
from .base import Hints, Partition, Request, Reread, Source
from .dataset import Dataset
from .memory import in_memory
from .pieces import from_iterable, from_query
from .scan import Scan, scan

__all__ = [
    "Dataset",
    "Hints",
    "Partition",
    "Request",
    "Reread",
    "Scan",
    "Source",
    "open_source",
    "scan",
]

_LOCATIONS = (str, os.PathLike, Scan)


def open_source(data: Any, hints: Hints, cleanup: ExitStack) -> Source:
    if isinstance(data, _LOCATIONS):
        return Dataset([data if isinstance(data, Scan) else Scan(data)], hints, cleanup)
    if (source := in_memory(data) or from_query(data)) is not None:
        return source
    if (
        not isinstance(data, Iterable)
        or isinstance(data, np.ndarray | bytes)
        or hasattr(data, "read")
    ):
        raise SchemaError(
            f"Cannot use a {type(data).__name__} as data. Pass a path, a data frame, "
            "or a mapping from names to arrays, such as {'X': X, 'y': y}."
        )
    pieces = iter(data)
    for first in pieces:
        if not isinstance(first, _LOCATIONS):
            return from_iterable(chain([first], pieces))
        locations = [first, *pieces]
        if not all(isinstance(location, _LOCATIONS) for location in locations):
            raise SchemaError("A list of data holds either paths or tables, not both.")
        if not any(isinstance(location, Scan) for location in locations):
            return Dataset([Scan(locations)], hints, cleanup)
        return Dataset([x if isinstance(x, Scan) else Scan(x) for x in locations], hints, cleanup)
    return from_iterable([])
