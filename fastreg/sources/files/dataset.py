"""Several files as one table."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import pyarrow as pa

from ...errors import FastregError, FileError
from ...formula.nodes import Node
from ...schema import Field, LazySchema, require_name, widened
from ..base import Partition, Request, Source
from ..guesses import Guesses, Result, Unlike
from ..joining import joined
from ..scan import CsvOptions, Scan
from ..storage import File, FileSource
from .finding import find_files
from .hive import FolderColumn, WithConstants, folder_values
from .opening import in_flight, open_scan
from .selecting import open_selected, select


def read_files(scans: Sequence[Scan], guesses: Guesses, work: Callable[[Source], Result]) -> Result:
    # Only files that have been counted can be skipped by a call that needs positions.
    must_count = guesses.uses.where is not None and guesses.uses.positions
    hasty = replace(guesses, may_skim=len(scans) == 1 and not must_count, tables=[])
    dataset = Dataset(scans, hasty)
    try:
        return dataset.settled(work)
    except Unlike:
        pass
    except FastregError:
        # The columns may have been refused only for the types that the first file gives them.
        if dataset.is_started or not hasty.has_skimmed:
            raise
    return Dataset(scans, guesses).settled(work)


class Dataset(Source):
    def __init__(self, scans: Sequence[Scan], guesses: Guesses) -> None:
        members: list[FileSource] = []
        self.inputs: list[str] = []
        self._options = {name: scan.options for scan in scans for name in scan.options.types}
        self._folder_columns: dict[str, FolderColumn] = {}
        for scan in scans:
            files, inputs = _files_of(scan, guesses.uses.is_series)
            if len(scans) == 1 and (few := open_selected(files, scan.options, guesses)):
                members, self._folder_columns = few
            else:
                members += open_scan(files, scan.options, guesses)
            self.inputs += inputs
        # A part with no rows cannot lose any, whatever columns it has.
        self._members = [member for member in members if member.rows != 0] or members[:1]
        self._folders = [folder_values(member.file) for member in self._members]
        self._is_wanted: Sequence[bool] = [True] * len(self._members)
        self._guesses, self.is_started = guesses, False
        counts = [member.rows for member in members if member.rows is not None]
        self.rows = sum(counts) if len(counts) == len(members) else None
        self.concurrency = in_flight([member.file for member in members])
        self.is_counted = all(member.is_counted for member in members)
        self.is_cheap = all(member.is_cheap for member in members) and not self.concurrency
        self.is_repeatable = all(member.is_repeatable for member in members)

    def settled(self, work: Callable[[Source], Result]) -> Result:
        def attempt() -> Result:
            self._describe()  # With whatever the last attempt has shown of the types.
            return work(self)

        return self._guesses.settled(attempt, self.is_repeatable)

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
        uses = self._guesses.uses
        if uses.where is not None and (self.is_counted or not uses.positions):
            self._skip(uses.where)

    def _skip(self, where: Node) -> None:
        columns = {
            name: self._folder_column(name)
            for name in where.names()
            if name in self._in_folders and all(name in values for values in self._folders)
        }
        self._is_wanted = select(where, self.schema, self._members, self._folders, columns)
        if self.rows is not None:
            self.rows = sum(m.rows_wanted or 0 for m in compress(self._members, self._is_wanted))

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
            options = self._options.get(name) or CsvOptions()
            self._folder_columns[name] = FolderColumn(name, values, options, self._guesses.uses)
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
        self.is_started, files = True, self._by_file(request)
        if self.concurrency:  # Remote files are waited for side by side.
            parts: Iterator[Partition] = (part for _, parts in files for part in parts)
        else:
            parts = joined(files, request.block_rows)
        return self._guesses.reviewed(parts) if self._guesses.tables else parts

    def _by_file(self, request: Request) -> Iterator[tuple[int | None, Iterable[Partition]]]:
        inner = replace(
            request,
            columns=tuple(name for name in request.columns if name not in self._in_folders),
            verbatim=tuple(name for name in request.verbatim if name not in self._in_folders),
        )
        start, has_constants = 0, inner != request
        for member, values, is_wanted in zip(
            self._members, self._folders, self._is_wanted, strict=True
        ):
            if not is_wanted:
                start += (member.rows or 0) if self._guesses.uses.positions else 0
                continue
            parts = member.partitions(inner, start)
            if has_constants:
                columns = self._constants(values, request.columns, False)
                verbatim = self._constants(values, request.verbatim, True)
                parts = map(partial(WithConstants, columns=columns, verbatim=verbatim), parts)
            yield member.rows, parts
            start += member.rows or 0

    def _constants(
        self, values: dict[str, str], names: Sequence[str], verbatim: bool
    ) -> dict[str, pa.Array]:
        return {
            form: array
            for name in self._in_folders
            if name in names
            for form, array in self._folder_column(name).constants(values[name], verbatim).items()
        }


def _files_of(scan: Scan, is_series: bool) -> tuple[list[File], list[str]]:
    files, inputs = find_files(scan.locations, scan.filesystem)
    if not files:
        raise FileError("The list of files is empty.")
    if is_series and len(scan.locations) == 1:
        files = sorted(
            files, key=lambda file: re.sub("[0-9]+", lambda n: n[0].zfill(20), file.name)
        )
    return [file for file in files if file.size != 0] or files[:1], inputs
