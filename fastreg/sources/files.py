"""Finding the files that a path, glob, folder or URL stands for."""

import glob
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa

from ..errors import FastregError, FileError, listing, nearest

_FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "csv"),
}
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_MAGIC = {b"PAR1": "parquet", b"ARRO": "arrow", b"\xff\xff\xff\xff": "arrow"}
_FOREIGN = (".xlsx", ".xls", ".ods", ".zip", ".xz", ".json", ".jsonl", ".orc", ".avro")
_URL = re.compile(r"^([a-z][a-z0-9+]+://)(?:[^?]*@)?([^?]*).*", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class File:
    path: str
    name: str
    """For messages. It never holds a credential."""
    size: int | None
    """None for a pipe, which can be read only once."""
    modified: int | None = None
    filesystem: Any = field(default=None, repr=False)

    @property
    def codec(self) -> str | None:
        return _CODECS.get(_suffix(self.path))

    @property
    def suffix(self) -> str:
        return _suffix(os.path.splitext(self.path)[0] if self.codec else self.path)

    def open(self) -> pa.NativeFile:
        if self.filesystem is None:
            return pa.OSFile(self.path)
        return self.filesystem.open_input_file(self.path)

    def check_unchanged(self) -> None:
        now = (
            _local(self.path)
            if self.filesystem is None
            else _remote(self.filesystem.get_file_info(self.path), "", None)
        )
        if (now.size, now.modified) != (self.size, self.modified):
            raise FileError(f"{self.name} changed while it was being read.")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Name this file in whatever goes wrong."""
        with naming(self.name):
            yield

    def format(self) -> str:
        if self.suffix in _FORMATS or self.size is None or self.codec:
            return _FORMATS.get(self.suffix, "csv")
        if self.suffix in _FOREIGN:
            raise FileError(f"Cannot read {self.name}. Save it as CSV, Parquet or Arrow.")
        with self.reading(), self.open() as stream:
            return _MAGIC.get(stream.read(4), "csv")


@contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        if isinstance(error, FastregError | MemoryError):
            raise
        cause = os.strerror(error.errno) if getattr(error, "errno", None) else str(error).strip()  # type: ignore[union-attr]
        if "magic bytes not found" in cause or "Parquet file size" in cause:
            cause = "it is truncated, or is not a Parquet file"
        raise FileError(f"Cannot read {name}: {cause.rstrip('.')}.") from None


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _local(path: str) -> File:
    info = os.stat(path)
    return File(path, path, info.st_size if stat.S_ISREG(info.st_mode) else None, info.st_mtime_ns)


def _remote(info: Any, scheme: str, filesystem: Any) -> File:
    # A listing and a request for one object give the time to different precisions.
    seconds = None if info.mtime_ns is None else info.mtime_ns // 10**9
    return File(info.path, scheme + info.path, info.size, seconds, filesystem)


def find_files(location: Any, filesystem: Any = None) -> list[File]:
    text = os.fsdecode(location)
    if text == "-":
        return [File("-", "standard input", None)]
    name = _URL.sub(r"\1\2", text)
    with naming(name):
        if filesystem is None and not _URL.match(text):
            return _find_local(os.path.expanduser(text))
        return _find_remote(text, name, filesystem)


def _find_local(path: str) -> list[File]:
    if os.path.isdir(path):
        walk = os.walk(path, onerror=_raise, followlinks=True)
        paths = sorted(os.path.join(folder, name) for folder, _, names in walk for name in names)
        return _data_files(paths, path, path, _local)
    if os.path.exists(path):
        return [_local(path)]
    if not glob.has_magic(path):
        folder, name = os.path.split(path)
        siblings = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
        advice = nearest(name, siblings)
        raise FileError(f"There is no file {path!r}." + f" {advice}" * advice.startswith("Did"))
    root = _fixed_part(path)
    matches = [m for m in sorted(glob.glob(path, recursive=True)) if not _is_hidden(m, root)]
    files = {file: None for match in matches for file in _find_local(match)}
    if not files:
        raise FileError(f"No file matches {path!r}.")
    return list(files)


def _raise(error: OSError) -> None:
    raise error


def _find_remote(text: str, name: str, filesystem: Any) -> list[File]:
    from pyarrow import fs

    scheme, path = (url[1], url[2]) if (url := _URL.match(text)) else ("", text)
    if filesystem is None:
        filesystem, path = _from_url(text, name)
    elif not isinstance(filesystem, fs.FileSystem):
        filesystem = fs.PyFileSystem(fs.FSSpecHandler(filesystem))
    root = _fixed_part(path).rstrip("/")
    if not glob.has_magic(path):
        info = filesystem.get_file_info(root)
        if info.type == fs.FileType.NotFound:
            raise FileError(f"There is no file {name!r}.")
        if info.is_file:
            return [_remote(info, scheme, filesystem)]
    found = filesystem.get_file_info(fs.FileSelector(root, allow_not_found=True, recursive=True))
    infos = {info.path: info for info in found if info.is_file and _matches(info.path, path)}
    return _data_files(sorted(infos), root, name, lambda p: _remote(infos[p], scheme, filesystem))


def _from_url(text: str, name: str) -> tuple[Any, str]:
    from pyarrow import fs

    try:
        filesystem, path = fs.FileSystem.from_uri(text.replace("[", "%5B").replace("]", "%5D"))
    except (pa.ArrowException, OSError) as error:
        cause = "pyarrow cannot open this URL" if text != name else str(error)
        raise FileError(f"Cannot read {name}: {cause}.") from None
    return filesystem, path


def _matches(path: str, pattern: str) -> bool:
    """Whether the pattern matches the path or one of its folders."""
    if "**" in pattern:
        return fnmatchcase(path, pattern.replace("**/", "*"))
    parts, patterns = path.split("/"), pattern.rstrip("/").split("/")
    return len(parts) >= len(patterns) and all(map(fnmatchcase, parts, patterns))


def _fixed_part(pattern: str) -> str:
    while glob.has_magic(pattern):
        pattern = os.path.dirname(pattern)
    return pattern


def _is_hidden(path: str, root: str) -> bool:
    """Writers mark their own bookkeeping with a leading dot or underscore."""
    parts = path[len(root) :].replace(os.sep, "/").split("/")
    return any(part[:1] == "." or (part[:1] == "_" and "=" not in part) for part in parts)


def _data_files(paths: list[str], root: str, name: str, describe: Any) -> list[File]:
    if any("_delta_log" in path[len(root) :] or path.endswith(".metadata.json") for path in paths):
        raise FileError(
            f"{name} is a Delta or Iceberg table, whose files include deleted rows. "
            "Open it with its own library, and pass the result."
        )
    files: list[File] = [describe(path) for path in paths if not _is_hidden(path, root)]
    files = [file for file in files if file.size]
    data = [file for file in files if file.suffix in _FORMATS]
    formats = {_FORMATS[file.suffix] for file in data}
    if len(formats) > 1:
        raise FileError(f"{name} holds {listing(sorted(formats))} files. Choose some with a glob.")
    # Hive writes parts with no suffix, and so may anything that sits beside them.
    bare = [file for file in files if not file.suffix and file.format() != "csv"]
    data = data + bare or [file for file in files if file.suffix in ("", ".txt", ".dat")]
    if not data:
        raise FileError(f"There are no Parquet, CSV or Arrow files in {name}.")
    return sorted(data, key=lambda file: file.path)
