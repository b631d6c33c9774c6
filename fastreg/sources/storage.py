"""One file, local or remote: its format, its name in messages, and whether it has changed."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import pyarrow as pa

from ..errors import FastregError, FileError
from .base import Partition, Request, Source
from .scan import FileSystem

Format = Literal["parquet", "arrow", "csv"]

FORMATS: dict[str, Format] = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "csv"),
}
ARCHIVES = (".zip", ".xz", ".7z", ".tar")
_FOREIGN = (*ARCHIVES, ".xlsx", ".xls", ".ods", ".json", ".jsonl", ".orc", ".avro")
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}
_MAGIC: dict[bytes, Format] = {b"PAR1": "parquet", b"ARRO": "arrow", b"\xff" * 4: "arrow"}


@dataclass(frozen=True)
class File:
    path: str
    name: str
    """For messages. It never holds a credential."""
    size: int | None
    """None for a pipe, which can be read only once."""
    version: object = None
    """Differs once the file has been written again."""
    filesystem: FileSystem = field(default=None, repr=False)

    @classmethod
    def local(cls, name: str) -> "File":
        info = os.stat(name)
        size = info.st_size if stat.S_ISREG(info.st_mode) else None
        # Absolute, because a worker may have another working folder.
        path = name if os.path.isabs(name) else os.path.join(os.getcwd(), name)
        return cls(path, name, size, (info.st_size, info.st_mtime_ns, info.st_ino))

    @property
    def is_remote(self) -> bool:
        return self.filesystem is not None

    @cached_property
    def codec(self) -> str | None:
        return _CODECS.get(_suffix(self.path))

    @cached_property
    def suffix(self) -> str:
        return _suffix(os.path.splitext(self.path)[0] if self.codec else self.path)

    def open(self) -> pa.NativeFile:
        return (
            self.filesystem.open_input_file(self.path) if self.is_remote else pa.OSFile(self.path)
        )

    def pinned(self) -> "File":
        """With the version that it has now. A listing of remote files does not give one."""
        with naming(self.name):
            return replace(self, version=self._version()) if self.is_remote else self

    def _version(self) -> object:
        if not self.is_remote:
            return File.local(self.path).version
        # An object's time is in whole seconds, but its tag changes with its contents.
        with self.open() as stream:
            tag = stream.metadata().get("ETag")
            return stream.size(), tag or self.filesystem.get_file_info(self.path).mtime_ns

    def check_unchanged(self) -> None:
        if self.size is not None and self._version() != self.version:
            raise FileError(f"{self.name} changed while it was being read.") from None

    @contextmanager
    def reading(self) -> Iterator[pa.NativeFile]:
        """Open the file. Any failure names it, and so does a change to it."""
        with naming(self.name), self.open() as stream:
            try:
                yield stream
            except (OSError, pa.ArrowException, FastregError):
                self.check_unchanged()  # Which would be the true cause.
                raise
            self.check_unchanged()

    def format(self) -> Format:
        if self.suffix in _FOREIGN:
            raise FileError(f"Cannot read {self.name}. Save it as CSV, Parquet or Arrow.")
        if self.suffix in FORMATS or self.size is None or self.codec:
            return FORMATS.get(self.suffix, "csv")
        with naming(self.name), self.open() as stream:
            return _MAGIC.get(stream.read(4), "csv")


class FileSource(Source):
    """One of the files of a dataset."""

    file: File
    table_number: int | None = None
    """For CSV, the set of files that are read in the same way."""

    def partitions(self, request: Request, start: int = 0) -> Iterable[Partition]:
        """`start` is the count of rows in the files before this one."""
        raise NotImplementedError

    def refresh(self) -> None:
        """Bring `schema` up to date, once any of the files has learnt something."""


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Name a file in whatever goes wrong."""
    try:
        yield
    except (FastregError, MemoryError):
        raise
    except (OSError, pa.ArrowException) as error:
        number = error.errno if isinstance(error, OSError) else None
        cause = os.strerror(number) if number else str(error).strip()
        if "magic bytes not found" in cause or "Parquet file size" in cause:
            cause = "it is truncated, or is not a Parquet file"
        raise FileError(f"Cannot read {name}: {cause.rstrip('.')}.") from None


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()
