"""One file, local or remote: its format, its name in messages, and whether it has changed."""

import io
import os
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

import pyarrow as pa

from ..errors import FastregError, FileError
from .base import Partition, Request, Source
from .formats import FORMATS, HEAD_BYTES, Format, binary_format, codec_of, obstacle, suffix_of
from .scan import FileSystem

REQUESTS_IN_FLIGHT = 16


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
    device: int = 0

    @classmethod
    def local(cls, name: str) -> "File":
        info = os.stat(name)
        size = info.st_size if stat.S_ISREG(info.st_mode) else None
        # Absolute, because a worker may have another working folder.
        path = name if os.path.isabs(name) else os.path.join(os.getcwd(), name)
        return cls(path, name, size, _version_in(info), None, info.st_dev)

    @property
    def is_remote(self) -> bool:
        return self.filesystem is not None

    @property
    def identity(self) -> object:
        """Equal for two paths to one file. Some filesystems number every file 0."""
        is_numbered = isinstance(self.version, tuple) and self.version[-1]
        return (self.device, self.version) if is_numbered else self.name

    @property
    def codec(self) -> str | None:
        return codec_of(self.path)

    @property
    def suffix(self) -> str:
        return suffix_of(self.path)

    def open(self) -> pa.NativeFile:
        if self.is_remote:
            return self.filesystem.open_input_file(self.path)
        return pa.OSFile(os.fsencode(self.path))  # A name need not be UTF-8.

    def pinned(self) -> "File":
        """With the version that it has now. A listing of remote files does not give one."""
        with naming(self.name):
            return replace(self, version=self._version()) if self.is_remote else self

    def _version(self) -> object:
        if not self.is_remote:
            return _version_in(os.stat(self.path))
        # An object's time is in whole seconds, but its tag changes with its contents.
        with self.open() as stream:
            tag = stream.metadata().get("ETag")
            return stream.size(), tag or self.filesystem.get_file_info(self.path).mtime_ns

    def check_unchanged(self) -> None:
        if self.size is not None and self._version() != self.version:
            raise self._changed() from None

    def _changed(self) -> FileError:
        return FileError(f"{self.name} changed while it was being read.")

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

    def contents(self) -> bytes:
        """All of a small local file."""
        with io.FileIO(self.path) as stream:
            data, version = stream.read(self.size or 0), _version_in(os.fstat(stream.fileno()))
        if version != self.version:
            raise self._changed()
        return data

    def head(self) -> bytes:
        """The first bytes, of anything but a pipe."""
        if not self.size:
            return b""
        with naming(self.name), self.open() as stream:
            return bytes(stream.read(HEAD_BYTES))

    def format(self, is_trusted: bool = True) -> Format:
        """A suffix that names a format `is_trusted`, unless something else ends the name."""
        named = FORMATS.get(self.suffix)
        if named and is_trusted and (named == "csv" or not self.codec):
            return named
        if found := binary_format(head := self.head()):
            return found
        if reason := obstacle(self.path, head):
            raise FileError(f"Cannot read {self.name}: {reason}")
        return named or "csv"

    def here(self) -> "File":
        """This machine's copy of a file that another machine listed. Compare their checksums."""
        if self.size is not None and not self.is_remote:
            with suppress(OSError):  # Whatever reads it will say so.
                found = File.local(self.path)
                return replace(self, size=found.size, version=found.version)
        return self


def _version_in(info: os.stat_result) -> object:
    return info.st_size, info.st_mtime_ns, info.st_ino


@lru_cache(maxsize=1 << 16)
def checksum(file: File) -> int:
    total = 0
    with file.reading() as stream:
        while piece := stream.read(1 << 20):
            total = zlib.crc32(piece, total)
    return total


class FileSource(Source):
    """One of the files of a dataset."""

    file: File

    @property
    def rows_wanted(self) -> int | None:
        """`rows`, less any that are known not to be selected."""
        return self.rows

    def partitions(self, request: Request, start: int = 0) -> Iterable[Partition]:
        """`start` is the count of rows in the files before this one."""
        raise NotImplementedError


class naming(AbstractContextManager["naming"]):
    """Name a file in whatever goes wrong."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or isinstance(error, FastregError | MemoryError):
            return
        if isinstance(error, OSError | pa.ArrowException):
            number = error.errno if isinstance(error, OSError) else None
            cause = os.strerror(number) if number else str(error).strip()
            if "magic bytes not found" in cause or "Parquet file size" in cause:
                cause = "it is truncated, or is not a Parquet file"
            raise FileError(f"Cannot read {self._name}: {cause.rstrip('.')}.") from None
