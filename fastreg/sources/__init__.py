"""Turning whatever the user passes as data into partitions of columns."""

import io
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import chain, islice

import numpy as np

from ..errors import SchemaError
from .base import Hints, Partition, Request, Reread, Source
from .dataset import Dataset
from .memory import in_memory
from .partitioned import from_dask
from .pieces import from_iterable, from_query
from .scan import Location, Scan, locations_of, scan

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


def open_source(data: object, hints: Hints, cleanup: ExitStack) -> Source:
    if isinstance(data, _LOCATIONS):
        return Dataset([_as_scan(data)], hints, cleanup)
    if (source := from_dask(data) or in_memory(data) or from_query(data, cleanup)) is not None:
        return source
    if not isinstance(data, Iterable) or isinstance(data, np.ndarray | bytes | io.IOBase):
        raise SchemaError(
            f"Cannot use a {type(data).__name__} as data. Pass a path, a data frame, "
            "or a mapping from names to arrays, such as {'X': X, 'y': y}."
        )
    rest = iter(data)
    first = list(islice(rest, 1))
    if not (first and isinstance(first[0], _LOCATIONS)):
        return from_iterable(chain(first, rest))
    locations = [*first, *rest]
    if not all(isinstance(location, _LOCATIONS) for location in locations):
        raise SchemaError("A list of data holds either paths or tables, not both.")
    if any(isinstance(location, Scan) for location in locations):
        return Dataset([_as_scan(location) for location in locations], hints, cleanup)
    paths = locations_of(locations if isinstance(data, Sequence) else iter(locations))
    return Dataset([Scan(paths)], hints, cleanup)


def _as_scan(location: Location | Scan) -> Scan:
    return location if isinstance(location, Scan) else Scan((location,))
