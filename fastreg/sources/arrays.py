"""One column in memory, from whichever library, as an array that a block can hold."""

import math
import sys
from collections.abc import Iterable, Sized
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from .. import backends
from ..columns import Array, Stored, is_masked, run_type, to_arrow
from ..errors import SchemaError
from ..sparse import as_lists
from ..values import exact_array
from .extensions import as_ordered, as_plain

# An object of pandas, Polars or another library that is never imported here.
Foreign = Any

ARROW = (pa.Array, pa.ChunkedArray)
_ON_HOST = (np.ndarray, *ARROW)
_DLPACK_CUDA = (2, 13)  # Device memory, and managed memory.
_OLDEST_POLARS = (1, 22)


def is_arrow_stream(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__")


def library_of(value: object, *classes: str) -> str | None:
    """The library of `value`, if it is of a class, or a subclass, with one of these names."""
    return _library(type(value), classes)  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def _library(kind: type, classes: tuple[str, ...]) -> str | None:
    bases = [base for base in kind.__mro__ if base.__name__ in classes]
    return bases[-1].__module__.partition(".")[0].lstrip("_") if bases else None


def is_cupy(value: object) -> bool:
    return library_of(value, "ndarray") == "cupy"


def is_on_device(stored: Stored) -> bool:
    return not isinstance(stored, _ON_HOST)


def is_scalar(value: Foreign) -> bool:
    is_single = isinstance(value, str | bytes) or not isinstance(value, Sized)
    return is_single or getattr(value, "ndim", 1) == 0


def as_stored(name: str, value: Foreign) -> Stored:
    """A NumPy, CuPy or Arrow array. Arrays of numbers are not copied."""
    stored = _as_array(name, value)
    return as_plain(stored, pa.field(name, stored.type)) if isinstance(stored, ARROW) else stored


def numpy_view(values: pa.Array | pa.ChunkedArray) -> Array | None:
    """Of plain numbers that are in one piece and have no nulls."""
    if (dtype := run_type(values.type)) is None or values.null_count or not (rows := len(values)):
        return None
    if type(values) is pa.ChunkedArray:
        if values.num_chunks != 1:
            return None
        values = values.chunk(0)
    return np.ndarray(rows, dtype, values.buffers()[1], values.offset * dtype.itemsize)


def _as_array(name: str, value: Foreign) -> Stored:
    if is_cupy(value):
        return _checked(name, backends.adopt(value))
    if type(value) is np.ndarray or is_masked(value):
        return _from_numpy(name, value)
    if isinstance(value, ARROW):
        return value
    try:
        return _from_foreign(name, value)
    except SchemaError:
        raise
    except (ValueError, TypeError, BufferError, pa.ArrowException) as error:
        raise SchemaError(f"Column {name!r} cannot be used as an array: {error}") from None


def _from_foreign(name: str, value: Foreign) -> Stored:
    if library_of(value, "_spbase") == "scipy":
        return _from_sparse(name, value)
    if library_of(value, "spmatrix") == "cupyx":
        return _from_sparse(name, value.get())
    if library_of(value, "DataFrame") in ("pandas", "polars"):
        return _from_numpy(name, _matrix(value))
    if library_of(value, "Series", "Index", "ExtensionArray") == "pandas":
        return _from_pandas(name, value)
    if library_of(value, "Series") == "polars":
        return _from_polars(name, value)
    if isinstance(value, np.ndarray):
        return _from_numpy(name, np.asarray(value))
    if hasattr(value, "__dlpack_device__"):
        return _from_dlpack(name, value)
    if is_arrow_stream(value):
        return pa.chunked_array(value)
    if isinstance(value, list | tuple) and any(v is None or isinstance(v, str) for v in value):
        return _from_objects(name, value)  # NumPy would turn a NaN among words into "nan".
    array = np.asarray(value)
    is_rounded = array.dtype == float and array.ndim == 1 and (abs(array) >= 2**53).any()
    if is_rounded and isinstance(value, list | tuple) and _are_integers(value):
        return _from_objects(name, value)
    return _from_numpy(name, array)


def _from_sparse(name: str, matrix: Foreign) -> Stored:
    """Compressed rows of float64 with 32-bit columns in order are not copied."""
    if matrix.ndim == 1 or not matrix.shape[1]:
        return _checked(name, matrix.toarray())
    if matrix.dtype.kind not in "fiub" or matrix.shape[1] >= 1 << 31:
        raise SchemaError(f"{name!r} must hold real numbers, in fewer than 2^31 columns.")
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    starts, columns = rows.indptr.astype(np.int64), rows.indices.astype(np.int32, copy=False)
    # Kernels trust them, and SciPy does not check those that it is given.
    if len(columns) and columns.view(np.uint32).max() >= rows.shape[1]:
        raise SchemaError(f"The sparse matrix {name!r} has an index beyond its columns.")
    values = rows.data.view(np.uint8) if rows.dtype == bool else rows.data
    return as_lists(list(map(to_arrow, (starts, columns, values))), rows.shape[1])


def _are_integers(values: Iterable[Any]) -> bool:
    """Gaps aside."""
    return all(isinstance(v, int | np.integer) or _is_gap(v) for v in values)


def _is_gap(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


@lru_cache(maxsize=1)
def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


def require_polars(version: tuple[int, int] = _OLDEST_POLARS, what: str = "a Polars frame") -> None:
    found = sys.modules["polars"].__version__
    if _release(found) < version:
        raise SchemaError(
            f"Reading {what} needs Polars {version[0]}.{version[1]} or later, and this is {found}. "
            "Upgrade it, or pass a pyarrow table."
        )


def _from_polars(name: str, values: Foreign) -> Stored:
    require_polars()
    kind = type(values.dtype).__name__
    if kind in ("Object", "Int128", "UInt128"):  # Arrow has no such types.
        return _from_objects(name, values.to_list())
    if kind not in ("Enum", "Categorical"):
        return pa.chunked_array(values)
    coded = values.to_arrow()  # Older versions cannot stream these, and mark neither as ordered.
    return as_ordered(coded) if kind == "Enum" else coded


def _matrix(frame: Foreign) -> Array:
    values = frame.to_numpy()
    if values.dtype == object and library_of(frame, "DataFrame") == "pandas":
        return frame.to_numpy(np.float64, na_value=np.nan)
    return values


def _from_pandas(name: str, values: Foreign) -> Stored:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) or dtype.name.startswith("Sparse"):
        return _from_numpy(name, np.asarray(values))
    values = getattr(values, "array", values)
    if dtype.name.startswith("period"):
        return _from_numpy(name, np.asarray(values.to_timestamp()))
    if dtype.name == "category" and dtype.categories.dtype.name.startswith(("interval", "period")):
        values = values.rename_categories(str)  # As `pandas.cut` makes them.
    return _from_objects(name, values)


def _from_dlpack(name: str, value: Foreign) -> Stored:
    # PyTorch will not export a tensor whose gradient it tracks.
    value = value.detach() if getattr(value, "requires_grad", False) else value
    if value.__dlpack_device__()[0] not in _DLPACK_CUDA:
        return _from_numpy(name, np.from_dlpack(value))
    return _checked(name, backends.adopt(value))


def _from_numpy(name: str, array: Array) -> Stored:
    if array.dtype.kind not in "OUST" or array.ndim > 2:
        return _checked(name, array)
    if array.ndim < 2:
        texts = array.astype(object) if array.dtype.kind == "T" else array
        return _from_objects(name, np.atleast_1d(texts))
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError):
        raise SchemaError(f"{name!r} has several columns, so it must hold numbers.") from None


def _checked(name: str, array: Array) -> Array:
    kind = array.dtype.kind
    if not ((kind in "fiub" and array.ndim <= 2) or (kind in "mM" and array.ndim <= 1)):
        raise SchemaError(
            f"Column {name!r} is a {array.ndim}-D array of {array.dtype}, which cannot be used."
        )
    return array if array.ndim else array.reshape(1)


def _from_objects(name: str, values: Foreign) -> Stored:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        if _are_integers(values):  # Past 63 bits.
            return exact_array([None if _is_gap(value) else int(value) for value in values])
        if any(library_of(value, "Period") == "pandas" for value in values):
            starts = [getattr(value, "start_time", value) for value in values]
            return _from_objects(name, starts)
        raise SchemaError(f"Column {name!r} mixes kinds of value: {error}") from None
