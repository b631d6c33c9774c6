"""The saved file: one JSON object with a version, a checksum, and arrays that keep every bit."""

import base64
import json
import os
import zlib
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import Array
from ..errors import FileError, OptionError
from ..output import replacing
from ..sources.formats import HEAD_BYTES, SAVED

FORMAT, VERSION = "fastreg", 2


def pack_array(array: Array) -> dict[str, Any]:
    dtype = "|b1" if array.dtype == bool else "<f8"
    data = base64.b64encode(np.ascontiguousarray(array, dtype).tobytes()).decode()
    return {"dtype": dtype, "shape": list(array.shape), "data": data}


def unpack_array(packed: dict[str, Any], *shape: int | None) -> Array:
    """Kernels trust sizes, so each axis is checked against `shape`, where that is not None."""
    dtype = bool if packed["dtype"] == "|b1" else "<f8"
    data = bytearray(base64.b64decode(packed["data"]))
    array = np.frombuffer(data, dtype).reshape(packed["shape"])
    if any(wanted not in (None, size) for wanted, size in zip(shape, array.shape, strict=True)):
        raise ValueError("an array has the wrong shape")
    return array


def pack_table(table: pa.Table, compression: str | None = None) -> str:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return base64.b64encode(sink.getvalue()).decode()


def unpack_table(text: str) -> pa.Table:
    table = pa.ipc.open_stream(base64.b64decode(text)).read_all()
    table.validate(full=True)
    return table


def pack_values(values: pa.Array) -> str:
    return pack_table(pa.table([values], ["values"]))


def unpack_values(text: str) -> pa.Array:
    return unpack_table(text).column(0).combine_chunks()


def _checksum(content: dict[str, Any]) -> int:
    """Of the values and not the spacing, so that a file survives being reformatted."""
    checksum = 0
    for piece in json.JSONEncoder(sort_keys=True, separators=(",", ":")).iterencode(content):
        checksum = zlib.crc32(piece.encode(), checksum)
    return checksum


def write(
    content: dict[str, Any], path: Any, inputs: Collection[str], is_state: bool = False
) -> None:
    """A job's state may have no other copy, so it reaches the disk before it replaces the last."""
    document = {"format": FORMAT, "version": VERSION, "checksum": _checksum(content), **content}
    with replacing(path, inputs) as temporary, temporary.open("w", encoding="ascii") as file:
        json.dump(document, file, allow_nan=False)
        file.write("\n")
        if is_state:
            file.flush()
            os.fsync(file.fileno())


def is_saved(path: Any) -> bool:
    """Whether a file starts as ours do."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return bool(SAVED.match(file.read(HEAD_BYTES)))


def read(path: Any) -> dict[str, Any]:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"load takes the path of a saved file, not {type(path).__name__}.")
    try:
        with open(os.path.expanduser(path), "rb") as file:
            start = file.read(64)
            document = json.loads(start + file.read()) if b"{" in start[:8] else None
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise FileError(f"{path} is damaged: it is not complete JSON.") from None
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise FileError(f"{path} is not a model or moments saved by fastreg.")
    version = document.pop("version", None)
    if isinstance(version, int) and version > VERSION:
        raise FileError(
            f"{path} has format version {version}, and this fastreg reads up to {VERSION}. "
            "Upgrade it."
        )
    checksum = document.pop("checksum", None)
    if version not in range(1, VERSION + 1) or checksum != _checksum(document):
        raise FileError(f"{path} is damaged: its contents do not match their checksum.")
    return document
