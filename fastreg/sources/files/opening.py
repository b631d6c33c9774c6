"""Opening the files of a scan, each with the reader for its format."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ...errors import FileError, OptionError, listing
from ...machine import in_parallel
from ..guesses import Guesses
from ..scan import CsvOptions
from ..storage import REQUESTS_IN_FLIGHT, File, FileSource
from .hive import folder_values


def in_flight(files: Sequence[File]) -> int:
    return REQUESTS_IN_FLIGHT if any(file.is_remote for file in files) else 0


def open_scan(files: list[File], options: CsvOptions, guesses: Guesses) -> list[FileSource]:
    if threads := in_flight(files):
        files = in_parallel(File.pinned, files, threads)
    in_folders = {name for file in files for name in folder_values(file)} if options.types else ()
    if not (typed := options.types.keys() & in_folders):
        return _open(files, options, guesses)
    members = _open(files, _for_files(options, typed, files[0]), guesses)
    # Some writers store a folder's column in the files as well, and then theirs is the one used.
    if stored := typed.intersection(members[0].schema):
        return _open(files, _for_files(options, typed - stored, files[0]), guesses)
    return members


def _for_files(options: CsvOptions, in_folders: set[str], first: File) -> CsvOptions:
    """Without what is meant for the columns in folder names."""
    types = {name: kind for name, kind in options.types.items() if name not in in_folders}
    if first.format() != "csv":
        options = replace(options, date_format=None, first_year=None)
    return replace(options, types=types)


def _open(files: list[File], options: CsvOptions, guesses: Guesses) -> list[FileSource]:
    each = partial(in_parallel, threads=in_flight(files))
    # A later file that belies its name will not match the first, and so gets an error too.
    formats = [files[0].format(is_trusted=False), *each(File.format, files[1:])]
    if "csv" not in formats and (given := options.given()):
        raise OptionError(f"Only CSV files take {listing(given)}, and {files[0].name} is not one.")
    if guesses.may_skim and set(formats) == {"parquet"}:
        from ..parquet.small_files import skim

        if skimmed := skim(files):
            guesses.has_skimmed = True
            return skimmed
    opened: dict[int, FileSource | None] = {}
    for kind in dict.fromkeys(formats):
        positions = [position for position, found in enumerate(formats) if found == kind]
        alike = [files[position] for position in positions]
        members: Sequence[FileSource | None]
        # Each reader is imported only for its own format, which keeps the start quick.
        if kind == "csv":
            from ..csv import open_csv

            members = open_csv(alike, options, guesses, in_flight(files))
        elif kind == "parquet":
            from ..parquet import open_parquet

            where = guesses.uses.where
            members = open_parquet(alike, in_flight(files), where.names() if where else ())
        else:
            from ..ipc import IpcFile

            members = each(IpcFile, alike)
        opened.update(zip(positions, members, strict=True))
    if not any(opened.values()):
        skipped = " after the lines skipped" if options.skip else ""
        raise FileError(f"{files[0].name} is empty{skipped}.")
    return [member for _, member in sorted(opened.items()) if member]
