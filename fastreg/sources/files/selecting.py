"""The files and row groups of a dataset that `where=` leaves to be opened, and to be read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import FastregError
from ...formula.constants import CONSTANTS
from ...formula.nodes import Node
from ...schema import Schema
from ..guesses import Guesses
from ..scan import CsvOptions
from ..skipping import Extent, may_be_selected
from ..storage import File, FileSource
from .hive import FolderColumn, folder_values
from .opening import open_scan

if TYPE_CHECKING:
    from ..parquet import ParquetFile

Folders = Sequence[dict[str, str]]
Columns = dict[str, FolderColumn]


def open_selected(
    files: list[File], options: CsvOptions, guesses: Guesses
) -> tuple[list[FileSource], Columns] | None:
    """The files whose folders may be selected, and the columns that all the folders give.

    The first and last file are opened too, and speak for the columns of those that are not. Returns
    None if all must be opened: to count their rows, or because those two are not like the rest.
    """
    uses = guesses.uses
    if uses.where is None or uses.positions or not folder_values(files[0]):
        return None
    folders = [folder_values(file) for file in files]
    if any(values.keys() != folders[0].keys() for values in folders):
        return None

    def columns_of(folders: Folders) -> Columns:
        return {n: FolderColumn(n, [f[n] for f in folders], options, uses) for n in folders[0]}

    try:
        columns = columns_of(folders)
    except FastregError:  # It may be a column that is not used.
        return None
    fields = {name: column.field for name, column in columns.items()}
    extents = _in_folders(uses.where, columns, folders)
    is_opened = may_be_selected(uses.where, fields, extents, len(files)).copy()
    is_opened[[0, -1]] = True
    if is_opened.all():
        return None
    trial = replace(guesses, tables=[])
    members = open_scan(list(compress(files, is_opened)), options, trial)
    # A file with no rows has no say in the type of a folder's column.
    certain = columns_of(list(compress(folders, is_opened)))
    stored = members[0].schema
    if (
        any(member.schema is not stored or member.rows == 0 for member in members)
        or any(certain[name].field != field for name, field in fields.items())
        or any(name in stored for name in _taken_for_folders(uses.where, columns))
    ):
        return None
    guesses.tables += trial.tables
    guesses.has_skimmed |= trial.has_skimmed
    return members, columns


def _taken_for_folders(where: Node, columns: Columns) -> list[str]:
    """The names that were taken not to be stored in the files: folders' and constants'."""
    return [name for name in where.names() if name in columns or name in CONSTANTS]


def _in_folders(
    where: Node, columns: Mapping[str, FolderColumn], folders: Folders
) -> dict[str, Extent]:
    names = (name for name in where.names() if name in columns)
    return {name: columns[name].extent([values[name] for values in folders]) for name in names}


def select(
    where: Node, schema: Schema, members: Sequence[FileSource], folders: Folders, columns: Columns
) -> list[bool]:
    """Whether each member must be read. Those that have row groups are told which of them."""
    is_wanted = [True] * len(members)
    if columns:
        extents = _in_folders(where, columns, folders)
        is_wanted = may_be_selected(where, schema, extents, len(members)).tolist()
    alike: dict[int, list[Any]] = {}
    for member, values in compress(zip(members, folders, strict=True), is_wanted):
        if getattr(member, "chunks", None):
            alike.setdefault(id(member.schema), []).append((member, values))
    for pairs in alike.values():
        if len(members) > 1 or len(pairs[0][0].groups) > 1:  # Else there is nothing to choose.
            _select_row_groups(where, schema, pairs, columns)
    return [is_in and m.rows_wanted != 0 for m, is_in in zip(members, is_wanted, strict=True)]


def _select_row_groups(
    where: Node,
    schema: Schema,
    pairs: Sequence[tuple["ParquetFile", dict[str, str]]],
    columns: Columns,
) -> None:
    """For files with one layout, each with its folders' values."""
    from ..parquet.row_groups import extent_of

    files, folders = [file for file, _ in pairs], [v for file, v in pairs for _ in file.groups]
    extents, layout = _in_folders(where, columns, folders), files[0].layout
    for name in layout.bounded:
        chunks = [chunk for file in files for chunk in file.chunks[name]]
        extents[name] = extent_of(layout.arrow.field(name), chunks)
    chosen = may_be_selected(where, schema, extents, len(folders))
    if not chosen.all():
        edges = np.cumsum([len(file.groups) for file in files[:-1]], dtype=int)
        for file, mine in zip(files, np.split(chosen, edges), strict=True):
            file.want(mine)
