"""Refusing tables whose own log says which of their files and rows still count."""

import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from ...errors import FileError
from ...machine import in_parallel
from .folders import Store

# The folder that a table has at its top, what must be in that, and the table's kind.
_SIGNS = {
    "_delta_log": ("", "a Delta"),
    ".hoodie": ("", "a Hudi"),
    "metadata": (r"v?\d+([-.].*)?\.metadata\.json", "an Iceberg"),
    "snapshot": (r"snapshot-\d+$", "a Paimon"),
}
_DUCKLAKE_FILE = re.compile(r"/ducklake-[-0-9a-f]{36}(-delete)?\.parquet$")


def refuse_versioned_table(store: Store, paths: Iterable[str], name: str) -> None:
    """`paths` are files that are not text, of which any may lie at any depth in such a table."""
    if kind := _table_around(store, list(paths)):
        raise FileError(
            f"{name} takes in files of {kind} table, which include deleted rows. "
            "Open it with its own library, and pass the result."
        )


def _table_around(store: Store, paths: list[str]) -> str | None:
    if any(_DUCKLAKE_FILE.search("/" + path) for path in paths):
        return "a DuckLake"
    folders: set[str] = set()
    for folder in map(store.real, set(map(posixpath.dirname, paths))):
        while folder not in folders:
            folders.add(folder)
            folder = posixpath.dirname(folder)
    signs = [
        posixpath.join(folder, sign)
        for folder in filter(store.is_searchable, folders)
        for sign in _SIGNS.keys() & (store.listed(folder) or _SIGNS)
    ]
    kinds = in_parallel(partial(_table_with, store), sorted(signs), store.threads)
    return next(filter(None, kinds), None)


def _table_with(store: Store, sign: str) -> str | None:
    pattern, kind = _SIGNS[posixpath.basename(sign)]
    with suppress(OSError):  # Access may well be denied above the folder that was named.
        if store.is_folder(sign) and (
            not pattern or any(re.match(pattern, entry) for entry in store.entries(sign))
        ):
            return kind
    return None
