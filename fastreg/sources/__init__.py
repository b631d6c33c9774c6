"""Turning whatever the user passes as data into partitions of columns."""

import io
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from itertools import chain, islice

import numpy as np

from ..errors import SchemaError
from .base import Partition, Request, Source, Uses
from .files.dataset import read_files
from .frames import in_memory
from .guesses import Guesses, Result
from .partitioned import from_dask
from .pieces import from_iterable, from_query
from .scan import Location, Scan, locations_of, scan

__all__ = ["Partition", "Request", "Scan", "Source", "Uses", "in_memory", "reading", "scan"]

_LOCATIONS = (str, os.PathLike, Scan)


def reading(
    data: object, uses: Uses, work: Callable[[Source], Result], notes: dict[str, str] | None = None
) -> Result:
    """Open `data`, do `work` on it, and close it. `work` may be cut short and begun again.

    With `notes`, no value is refused: what is wrong with a column is put there, under its name.
    """
    if (table := in_memory(data)) is not None:
        return work(table)
    with ExitStack() as cleanup:
        source = _open(data, cleanup)
        if isinstance(source, Source):
            return work(source)
        return read_files(source, Guesses(uses, cleanup, notes), work)


def _open(data: object, cleanup: ExitStack) -> Source | list[Scan]:
    if isinstance(data, _LOCATIONS):
        return [_as_scan(data)]
    if (source := from_dask(data) or from_query(data, cleanup)) is not None:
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
        return [_as_scan(location) for location in locations]
    return [Scan(locations_of(locations if isinstance(data, Sequence) else iter(locations)))]


def _as_scan(location: Location | Scan) -> Scan:
    return location if isinstance(location, Scan) else Scan((location,))
