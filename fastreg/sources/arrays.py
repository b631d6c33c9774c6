"""One column in memory, from whichever library, as an array that a block can hold."""

from collections.abc import Sized
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import Array, Stored, is_masked
from ..errors import SchemaError

# An object of pandas, Polars or another library that is never imported here.
Foreign = Any

_DLPACK_CUDA = (2, 13)  # Device memory, and managed memory.


def is_arrow_stream(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__")


def origin(value: object, *classes: str) -> str | None:
    """The library of `value`, if it is of a class, or a subclass, with one of these names."""
    bases = [kind for kind in type(value).__mro__ if kind.__name__ in classes]
    return bases[-1].__module__.partition(".")[0].lstrip("_") if bases else None


def is_on_device(stored: Stored) -> bool:
    return not isinstance(stored, np.ndarray | pa.Array | pa.ChunkedArray)


def is_scalar(value: Foreign) -> bool:
    is_single = isinstance(value, str | bytes) or not isinstance(value, Sized)
    return is_single or getattr(value, "ndim", 1) == 0


def as_stored(name: str, value: Foreign) -> Stored:
    """A NumPy, CuPy or Arrow array. Arrays of numbers are not copied."""
    if type(value) is np.ndarray or is_masked(value):
        return _from_numpy(name, value)
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return value
    try:
        return _from_foreign(name, value)
    except SchemaError:
        raise
    except (ValueError, TypeError, BufferError, pa.ArrowException) as error:
        raise SchemaError(f"Column {name!r} cannot be used as an array: {error}") from None


def _from_foreign(name: str, value: Foreign) -> Stored:
    if origin(value, "DataFrame") in ("pandas", "polars"):
        return _from_numpy(name, _matrix(value))
    if origin(value, "Series", "Index", "ExtensionArray") == "pandas":
        return _from_pandas(name, value)
    if origin(value, "Series") == "polars" and value.dtype.is_object():
        return _from_objects(name, value.to_list())  # As Arrow, they would be addresses.
    if isinstance(value, np.ndarray):
        return _from_numpy(name, np.asarray(value))
    if hasattr(value, "__dlpack_device__"):
        return _from_dlpack(name, value)
    if is_arrow_stream(value):
        return pa.chunked_array(value)
    if isinstance(value, list | tuple) and any(v is None or isinstance(v, str) for v in value):
        return _from_objects(name, value)  # NumPy would turn a NaN among words into "nan".
    return _from_numpy(name, np.asarray(value))


def _matrix(frame: Foreign) -> Array:
    values = frame.to_numpy()
    if values.dtype == object and origin(frame, "DataFrame") == "pandas":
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
    from ..backends import adopt

    return _checked(name, adopt(value))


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
        raise SchemaError(f"Column {name!r} mixes kinds of value: {error}") from None
