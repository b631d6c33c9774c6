"""Folders, local or remote, and the one listing and the one glob that serve both."""

import fnmatch
import glob
import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from ..formats import suffix_of
from ..scan import FileSystem
from ..storage import REQUESTS_IN_FLIGHT, File, naming


class Store(Protocol):
    threads: int
    """How many questions to ask at once."""

    def entries(self, folder: str) -> dict[str, bool]:
        """The names in a folder, and whether each is a folder itself."""

    def listed(self, folder: str) -> dict[str, bool] | None:
        """The entries of a `real` folder, if they are known with no further question."""

    def is_folder(self, path: str) -> bool | None:
        """None if nothing is there."""

    def real(self, path: str) -> str:
        """The whole path, with no links."""

    def is_searchable(self, folder: str) -> bool:
        """Whether to look in a folder above the one that was named."""

    def file(self, path: str) -> File: ...


class Local:
    threads = 0

    def __init__(self) -> None:
        self._reals: dict[str, str] = {}
        self._folders: dict[str, dict[str, bool]] = {}

    def entries(self, folder: str) -> dict[str, bool]:
        if (real := self.real(folder)) not in self._folders:
            with naming(folder), os.scandir(folder or ".") as found:
                self._folders[real] = {e.name: self._is_folder(e, folder, real) for e in found}
        return self._folders[real]

    def _is_folder(self, entry: os.DirEntry[str], folder: str, real: str) -> bool:
        if entry.is_symlink():  # The entry's own test is upset by a link that leads to itself.
            return os.path.isdir(entry)
        if is_folder := entry.is_dir():
            self._reals[_below(folder, entry.name)] = _below(real, entry.name)
        return is_folder

    def listed(self, folder: str) -> dict[str, bool] | None:
        return self._folders.get(folder)

    def is_folder(self, path: str) -> bool | None:
        return os.path.isdir(path) if os.path.exists(path) else None

    def real(self, path: str) -> str:
        """By way of its parent's, which thousands of folders may share."""
        if path not in self._reals:
            parent, name = posixpath.split(path)
            is_plain = name not in ("", ".", "..") and not os.path.islink(path)
            real = _below(self.real(parent), name) if is_plain else os.path.realpath(path)
            self._reals[path] = real
        return self._reals[path]

    def is_searchable(self, folder: str) -> bool:
        return True

    def file(self, path: str) -> File:
        with naming(path):
            return File.local(path)


class Remote:
    """Requests are slow, so the first listing takes in everything below its folder."""

    threads = REQUESTS_IN_FLIGHT

    def __init__(self, filesystem: FileSystem, scheme: str) -> None:
        self._filesystem, self._scheme = filesystem, scheme
        self._folders: dict[str, dict[str, bool]] = {}
        self._sizes: dict[str, int] = {}

    def entries(self, folder: str) -> dict[str, bool]:
        if folder not in self._folders:
            self._list(folder)
        return self._folders[folder]

    def listed(self, folder: str) -> dict[str, bool] | None:
        return self._folders.get(folder)

    def is_folder(self, path: str) -> bool | None:
        from pyarrow import fs

        parent, name = posixpath.split(path := path.rstrip("/") or path)
        if name and parent in self._folders:
            return self._folders[parent].get(name)
        info = self._filesystem.get_file_info(path)
        if info.is_file:
            self._sizes[path] = info.size
        return None if info.type == fs.FileType.NotFound else not info.is_file

    def real(self, path: str) -> str:
        return path

    def is_searchable(self, folder: str) -> bool:
        # The top of an object store holds buckets, which may be other people's.
        return bool(folder.strip("/")) or folder in self._folders

    def file(self, path: str) -> File:
        path = path.rstrip("/")
        return File(path, self._scheme + path, self._sizes[path], None, self._filesystem)

    def _list(self, root: str) -> None:
        from pyarrow import fs

        self._folders[root] = {}
        selector = fs.FileSelector(root, allow_not_found=True, recursive=True)
        for info in self._filesystem.get_file_info(selector):
            if not info.is_file:
                continue
            # Some filesystems add a slash in front, or take it away.
            *folders, name = info.path.lstrip("/")[len(root.lstrip("/")) :].lstrip("/").split("/")
            folder = root
            for part in folders:
                self._folders[folder][part] = True
                self._folders.setdefault(folder := _below(folder, part), {})
            self._folders[folder].setdefault(name, False)
            self._sizes[_below(folder, name)] = info.size


def _below(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder.strip("/") else folder + name


class Listing(NamedTuple):
    matches: list[str]
    """The files that a glob itself matches."""
    folders: dict[str, list[str]]
    """For each folder that it matches, the other files at any depth in that."""


def list_files(store: Store, pattern: str) -> Listing:
    """What a folder or a glob takes in. A name that exists stands for itself, even with `[`."""
    root, parts = _fixed_part(store, pattern)
    parts = [*parts, "*"] if parts[-1:] == ["**"] else parts
    found = dict(_matches(store, root, parts)) if not root or store.is_folder(root) else {}
    matches = {path for path, is_folder in found.items() if not is_folder}
    folders = {
        folder: [path for path in _files_below(store, folder) if path not in matches]
        for folder in sorted(found.keys() - matches)
    }
    return Listing(sorted(matches), folders)


def _fixed_part(store: Store, pattern: str) -> tuple[str, list[str]]:
    root, parts = pattern, list[str]()
    while glob.has_magic(root) and not store.is_folder(root):
        root, name = posixpath.split(root)
        parts.insert(0, name)
    return root.rstrip("/") or root, parts


def _matches(store: Store, folder: str, parts: Sequence[str]) -> Iterator[tuple[str, bool]]:
    if not parts or not parts[0]:
        yield folder, True
        return
    part, *rest = parts
    if part == "**":
        for below in _folders_below(store, folder):
            yield from _matches(store, below, rest)
        return
    entries = {".": True, "..": True} if part in (".", "..") else store.entries(folder)
    is_literal = part in entries and "*" not in part
    for name in [part] if is_literal else fnmatch.filter(entries, part):
        # As in a shell, `*.csv` takes in `_old.csv`.
        is_wanted = name[:1] == part[0] or (name[:1] == "_" and not rest and suffix_of(name))
        if _is_hidden(name) and not is_wanted:
            continue
        if entries[name]:
            yield from _matches(store, _below(folder, name), rest)
        elif not rest:
            yield _below(folder, name), False


def _folders_below(store: Store, folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """The folder and all that it holds. A link to one that is above it is not followed."""
    real = store.real(folder)
    if any(path == real or path.startswith(real.rstrip("/") + "/") for path in above):
        return
    yield folder
    for name, is_folder in store.entries(folder).items():
        if is_folder and not _is_hidden(name):
            yield from _folders_below(store, _below(folder, name), (*above, real))


def _files_below(store: Store, root: str) -> list[str]:
    return sorted(
        _below(folder, name)
        for folder in _folders_below(store, root)
        for name, is_folder in store.entries(folder).items()
        if not (is_folder or _is_hidden(name))
    )


def _is_hidden(name: str) -> bool:
    """Writers mark their own bookkeeping with a leading dot or underscore."""
    return name[:1] == "." or (name[:1] == "_" and "=" not in name)
