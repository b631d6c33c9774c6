"""Several files as one table."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import pyarrow as pa

from ..errors import FileError, OptionError, listing
from ..machine import in_parallel
from ..schema import Field, LazySchema, require_name, widened
from .base import Hints, Partition, Request, Reread, Source
from .files import File, find_files
from .hive import WithConstants, constant, folder_field, folder_values
from .scan import Scan

_REQUESTS_IN_FLIGHT = 16


class Dataset(Source):
    def __init__(self, scans: Sequence[Scan], hints: Hints, cleanup: ExitStack) -> None:
        self.members: list[Any] = []
        for scan in scans:
            self.members += _open_all(scan, hints, cleanup)
        self.files = [member.file for member in self.members]
        self._folders = [folder_values(file) for file in self.files]
        # A part with no rows cannot lose any, whatever columns it has.
        self._filled = [i for i, member in enumerate(self.members) if member.rows != 0] or [0]
        columns = dict.fromkeys(name for i in self._filled for name in self.members[i].schema)
        self._from_folders = dict.fromkeys(
            name for values in self._folders for name in values if name not in columns
        )
        self._names = [*columns, *self._from_folders]
        self.schema = LazySchema(self._names, self._field)
        counts = [member.rows for member in self.members]
        self.rows = None if None in counts else sum(counts)
        self.is_counted = all(member.is_counted for member in self.members)
        self.is_cheap = all(m.is_cheap and m.file.filesystem is None for m in self.members)
        self.is_repeatable = all(member.is_repeatable for member in self.members)

    def _field(self, name: str) -> Field:
        if name in self._from_folders:
            if any(name not in self._folders[i] for i in self._filled):
                return Field(pa.string(), "category", role="path")
            return folder_field([self._folders[i][name] for i in self._filled])
        self._require(name)
        first = self.members[self._filled[0]]
        field = first.schema[name]
        for member in (self.members[i] for i in self._filled[1:]):
            field = widened(name, field, member.schema[name], (first.file.name, member.file.name))
        return field

    def _require(self, name: str) -> None:
        for i in self._filled:
            names = self._folders[i] if name in self._from_folders else self.members[i].schema
            require_name(names, name, self.files[i].name)

    def prepare(self, request: Request) -> None:
        for name in request.stored:
            if name in self._from_folders or name in request.verbatim:
                self._require(name)

    def partitions(self, request: Request) -> Iterator[Partition]:
        constants = [name for name in request.stored if name in self._from_folders]
        inner = replace(
            request,
            columns=tuple(name for name in request.columns if name not in constants),
            verbatim=tuple(name for name in request.verbatim if name not in constants),
        )
        start = 0
        for i in self._filled:
            values = {
                name: constant(self._folders[i][name], self.schema[name]) for name in constants
            }
            for partition in self.members[i].partitions(inner, start):
                yield WithConstants(partition, values, request) if values else partition
            start += self.members[i].rows or 0

    def learn(self, lesson: Reread) -> bool:
        teachers = {id(m.table): m for m in self.members if hasattr(m, "table")}
        changed = [member.learn(lesson) for member in teachers.values()]
        self.schema = LazySchema(self._names, self._field)
        return self.is_repeatable and any(changed)

    def review(self, column: str, labels: pa.Array) -> None:
        if column not in self._from_folders:
            self.members[self._filled[0]].review(column, labels)


def _open_all(scan: Scan, hints: Hints, cleanup: ExitStack) -> list[Source]:
    locations = scan.path if isinstance(scan.path, list | tuple) else [scan.path]
    files = [file for location in locations for file in find_files(location, scan.filesystem)]
    if not files:
        raise FileError("The list of files is empty.")
    if len(files) > 1:
        files = [file for file in files if file.size != 0] or files[:1]
    threads = _REQUESTS_IN_FLIGHT if files[0].filesystem else 1
    formats = in_parallel(File.format, files, threads)
    texts = [file for file, kind in zip(files, formats, strict=True) if kind == "csv"]
    opened: dict[File, Source] = {}
    if texts:
        from .csv import open_csv

        opened.update(zip(texts, open_csv(texts, scan, hints, cleanup, threads), strict=True))
    elif given := [
        k
        for k, v in vars(scan).items()
        if k not in ("path", "filesystem") and v != vars(Scan(None))[k]
    ]:
        raise OptionError(f"Only CSV files take {listing(given)}, and {files[0].name} is not one.")
    return in_parallel(
        lambda item: opened.get(item[0]) or _open_binary(*item),
        list(zip(files, formats, strict=True)),
        threads,
    )


def _open_binary(file: File, kind: str) -> Source:
    if kind == "parquet":
        from .parquet import ParquetFile

        return ParquetFile(file)
    from .ipc import IpcFile

    return IpcFile(file)
