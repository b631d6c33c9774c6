"""A block's columns on a GPU: the host's are sent there, and the others are read in place."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod
from typing import Any

import cupy
import numpy as np

from ...columns import Array, Block, Column, Numbers, as_column
from ...errors import DataError
from ...runs import Columns
from ..sparse import is_sparse
from .sums import MOST_PARTIAL_SUMS
from .transfer import Gpu, Lane

# Besides its columns, a block needs about this much for each row: status, weights, codes, sorting.
_WORKING_BYTES_A_ROW = 96


def adopt(array: Any) -> Array:
    """A view that any stream may read at once. On an idle card that costs no wait."""
    try:
        is_ours = isinstance(array, cupy.ndarray)
        with cupy.cuda.Device(
            array.device.id if is_ours else int(array.__dlpack_device__()[1])
        ) as device:
            # DLPack orders the producer's stream before ours, which the array interface may not.
            view = array if is_ours else cupy.from_dlpack(array)
            device.synchronize()
            if any(place % view.itemsize for place in (view.data.ptr, *view.strides)):
                raise BufferError("its values are not aligned in memory")
            if view.dtype.kind not in "fiub" and view.dtype.name == "bfloat16":
                view = view.astype(np.float32)
                device.synchronize()
    except (BufferError, ImportError, RuntimeError, TypeError, ValueError) as error:
        raise DataError(f"An array on the GPU cannot be read in place: {error}") from None
    return view


@contextmanager
def loaded(block: Block, gpu: Gpu) -> Iterator[Block]:
    with gpu.reserving(_bytes_to_load(block)), gpu.active():
        yield block if block.columns else block.with_columns(_uploaded(block, gpu.lane))


def _bytes_to_load(block: Block) -> int:
    """At most: the columns that cross the bus, partial sums or a tile, and the working arrays."""
    if isinstance(columns := block.columns, Columns):
        width, columns = sum(map(len, columns.layout)), columns.apart
    else:
        width = sum(len(run.names) for run in block.runs)
    if block.columns:
        width, is_there = width + sum(getattr(c, "width", 1) for c in columns.values()), True
    else:
        is_there = not width and all(isinstance(a, cupy.ndarray) for a in block.stored.values())
        width += sum(prod(getattr(array, "shape", ())[1:]) for array in block.stored.values())
    values = block.rows * width
    crossing = 0 if is_there else 8 * values
    return crossing + 16 * min(values, MOST_PARTIAL_SUMS) + _WORKING_BYTES_A_ROW * block.rows


def _uploaded(block: Block, lane: Lane) -> Mapping[str, Column]:
    apart = {name: as_column(stored) for name, stored in block.stored.items()}
    places: list[tuple[Any, str]] = [
        (column, part)
        for column in apart.values()
        for part in ("values" if isinstance(column, Numbers) else "codes", "missing")
        if isinstance(getattr(column, part), np.ndarray)
    ]
    matrices = [c.values for c in apart.values() if isinstance(c, Numbers) and is_sparse(c)]
    parts = ((matrix, part) for matrix in matrices for part in ("starts", "columns", "values"))
    places += [place for place in parts if getattr(*place) is not None]
    if not (places or block.runs):
        return apart
    copies = lane.upload([*(getattr(*place) for place in places), *block.runs])
    for place, array in zip(places, copies, strict=False):
        setattr(*place, array)
    if not block.runs:
        return apart
    return Columns(apart, tuple(run.names for run in block.runs), copies[len(places) :])
