"""Several files as one table."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import count

import pyarrow as pa

from ..errors import FileError, OptionError, listing
from ..machine import in_parallel
from ..schema import Field, LazySchema, require_name, widened
from .base import Hints, Partition, Request, Reread, Source
from .files import find_files
from .hive import FolderColumn, WithConstants, folder_values
from .joining import joined
from .scan import Scan
from .storage import File, FileSource

_REQUESTS_IN_FLIGHT = 16


class Dataset(Source):
    def __init__(self, scans: Sequence[Scan], hints: Hints, cleanup: ExitStack) -> None:
        numbers = count()
        members = [member for scan in scans for member in _open(scan, hints, cleanup, numbers)]
        self.files = [member.file for member in members]
        # A part with no rows cannot lose any, whatever columns it has.
        self._members = [member for member in members if member.rows != 0] or members[:1]
        self._folders = [folder_values(member.file) for member in self._members]
        self._folder_columns: dict[str, FolderColumn] = {}
        self._hints = hints
        self._describe()
        counts = [member.rows for member in members if member.rows is not None]
        self.rows = sum(counts) if len(counts) == len(members) else None
        self.concurrency = _in_flight(self.files)
        self.is_counted = all(member.is_counted for member in members)
        self.is_cheap = all(member.is_cheap for member in members) and not self.concurrency
        self.is_repeatable = all(member.is_repeatable for member in members)

    def _describe(self) -> None:
        # Files that are alike share a schema, so thousands of them cost what one does.
        unlike: dict[int, FileSource] = {}
        for member in self._members:
            unlike.setdefault(id(member.schema), member)
        self._unlike = list(unlike.values())
        stored = dict.fromkeys(name for member in self._unlike for name in member.schema)
        self._in_folders = dict.fromkeys(
            name for values in self._folders for name in values if name not in stored
        )
        self.schema = LazySchema([*stored, *self._in_folders], self._field)

    def _field(self, name: str) -> Field:
        if name in self._in_folders:
            if any(name not in values for values in self._folders):
                return Field(pa.string(), "category", role="path")
            return self._folder_column(name).field
        self._require(name)
        first, *others = self._unlike
        field = first.schema[name]
        for member in others:
            places = (first.file.name, member.file.name)
            first = member if pa.types.is_null(field.type) else first
            field = widened(name, field, member.schema[name], places)
        return field

    def _folder_column(self, name: str) -> FolderColumn:
        if name not in self._folder_columns:
            values = [values[name] for values in self._folders]
            self._folder_columns[name] = FolderColumn(values, name in self._hints.text)
        return self._folder_columns[name]

    def _require(self, name: str) -> None:
        if name not in self._in_folders:
            for member in self._unlike:
                require_name(member.schema, name, member.file.name)
            return
        for member, values in zip(self._members, self._folders, strict=True):
            if name not in values:
                require_name([*member.schema, *values], name, member.file.name)

    def prepare(self, request: Request) -> None:
        for name in request.stored:
            self._require(name)

    def partitions(self, request: Request) -> Iterator[Partition]:
        files = self._by_file(request)
        if self.concurrency:  # Remote files are waited for side by side.
            return (part for _, parts in files for part in parts)
        return joined(files, request.block_rows)

    def _by_file(self, request: Request) -> Iterator[tuple[int | None, Iterable[Partition]]]:
        inner = replace(
            request,
            columns=tuple(name for name in request.columns if name not in self._in_folders),
            verbatim=tuple(name for name in request.verbatim if name not in self._in_folders),
        )
        start = 0
        for member, values in zip(self._members, self._folders, strict=True):
            columns = self._constants(values, request.columns, False)
            verbatim = self._constants(values, request.verbatim, True)
            parts = member.partitions(inner, start)
            if columns or verbatim:
                parts = map(partial(WithConstants, columns=columns, verbatim=verbatim), parts)
            yield member.rows, parts
            start += member.rows or 0

    def _constants(
        self, values: dict[str, str | None], names: Sequence[str], verbatim: bool
    ) -> dict[str, pa.Array]:
        return {
            name: self._folder_column(name).constant(values[name], verbatim)
            for name in self._in_folders
            if name in names
        }

    def learn(self, lesson: Reread) -> bool:
        learners = (member for member in self._unlike if member.table_number == lesson.table)
        learner = next(learners, None)
        if not (self.is_repeatable and learner and learner.learn(lesson)):
            return False
        for member in self._members:
            member.refresh()
        self._describe()
        return True

    def review(self, column: str, labels: pa.Array) -> None:
        if column not in self._in_folders:
            self._members[0].review(column, labels)


def _in_flight(files: Sequence[File]) -> int:
    return _REQUESTS_IN_FLIGHT if any(file.is_remote for file in files) else 0


def _open(scan: Scan, hints: Hints, cleanup: ExitStack, numbers: Iterator[int]) -> list[FileSource]:
    """The files of a scan, in order. `numbers` tells the tables of CSV files apart."""
    files = [file for place in scan.locations for file in find_files(place, scan.filesystem)]
    if not files:
        raise FileError("The list of files is empty.")
    each = partial(in_parallel, threads=_in_flight(files))
    files = each(File.pinned, [file for file in files if file.size != 0] or files[:1])
    formats = each(File.format, files)
    if "csv" not in formats and (given := scan.options.given()):
        raise OptionError(f"Only CSV files take {listing(given)}, and {files[0].name} is not one.")
    opened: dict[int, FileSource | None] = {}
    for kind in dict.fromkeys(formats):
        positions = [position for position, found in enumerate(formats) if found == kind]
        alike = [files[position] for position in positions]
        members: Sequence[FileSource | None]
        # Each reader is imported only for its own format, which keeps the start quick.
        if kind == "csv":
            from .csv import open_csv

            members = open_csv(alike, scan.options, hints, cleanup, numbers, _in_flight(files))
        elif kind == "parquet":
            from .parquet import open_parquet

            members = open_parquet(alike, _in_flight(files))
        else:
            from .ipc import IpcFile

            members = each(IpcFile, alike)
        opened.update(zip(positions, members, strict=True))
    if not any(opened.values()):
        skipped = " after the lines skipped" if scan.options.skip else ""
        raise FileError(f"{files[0].name} is empty{skipped}.")
    return [member for _, member in sorted(opened.items()) if member]
