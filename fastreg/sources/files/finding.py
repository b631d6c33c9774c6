"""Finding the files that paths, globs, folders or URLs stand for."""

import glob
import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa

from ...errors import FileError, listing, nearest
from ...machine import in_parallel
from ..formats import FORMATS, Format, binary_format, is_not_data, suffix_of
from ..scan import FileSystem, Location
from ..storage import File, naming
from .folders import Local, Remote, Store, list_files
from .hive import folder_values
from .versioned import refuse_versioned_table

# A secret may hold any character, so after `user:` everything up to the last @ is taken for it.
_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+]+://)(?:[^/?:]*:.*@|[^/?]*@)?(?P<path>[^?]*).*",
    re.IGNORECASE | re.DOTALL,
)
_TEXT_SUFFIXES = ("", ".txt", ".dat")


class Pattern(str):
    """A local folder or glob among a call's inputs, which would take in new files as well."""

    def reaches(self, target: Path) -> bool:
        """Whether it would take in a file at `target`, which has no links in it."""
        with suppress(OSError):
            matches, folders = list_files(_Foreseeing(target), self)
            alike = (p for p in chain(matches, *folders.values()) if p.endswith(target.name))
            return any(Path(path).resolve() == target for path in alike)
        return False


class _Foreseeing(Local):
    def __init__(self, target: Path) -> None:
        super().__init__()
        self._target = target

    def entries(self, folder: str) -> dict[str, bool]:
        is_home = self._target.parent.samefile(folder)
        return super().entries(folder) | ({self._target.name: False} if is_home else {})


def find_files(
    locations: Iterable[Location], filesystem: FileSystem = None
) -> tuple[list[File], list[str]]:
    """The files in order, and the local files and patterns that an output must keep clear of."""
    texts, patterns = [os.fsdecode(location) for location in locations], list[str]()
    found = {text: _find(text, filesystem, patterns) for text in dict.fromkeys(texts)}
    files = _once([file for text in texts for file in found[text]])
    local = [file.path for file in files if not file.is_remote and file.path != "-"]
    return files, local + patterns


def _find(text: str, filesystem: FileSystem, patterns: list[str]) -> list[File]:
    if text == "-":
        if sys.stdin is None:
            raise FileError("Cannot read standard input: it is closed.")
        return [File("-", "standard input", None)]
    url = _URL.fullmatch(text)
    name = url["scheme"] + url["path"] if url else text
    with naming(name):
        store, path = _locate(text, url, filesystem)
        is_folder = store.is_folder(path)
        if is_folder is False:
            return [store.file(path)]
        if is_folder is None and not glob.has_magic(path):
            advice = _suggestion(path) if isinstance(store, Local) else ""
            raise FileError(f"There is no file {name!r}.{advice}")
        if isinstance(store, Local):
            patterns.append(
                Pattern(path if os.path.isabs(path) else os.path.join(os.getcwd(), path))
            )
        if files := _data_files(store, path, name):
            return files
    if is_folder:
        raise FileError(f"There are no Parquet, CSV or Arrow files in {name}.")
    raise FileError(f"No file matches {name!r}.")


def _locate(text: str, url: re.Match[str] | None, filesystem: FileSystem) -> tuple[Store, str]:
    scheme, path = (url["scheme"], url["path"]) if url else ("", text)
    if filesystem is None and not url:
        return Local(), os.path.expanduser(path).replace(os.sep, "/")
    from pyarrow import fs

    if filesystem is None:
        filesystem, path = _from_url(text, scheme + path)
    if type(filesystem).__name__ == "LocalFileSystem":  # pyarrow's or fsspec's.
        return Local(), path
    if not isinstance(filesystem, fs.FileSystem):
        if not any(kind.__name__ == "AbstractFileSystem" for kind in type(filesystem).__mro__):
            raise FileError(f"A {type(filesystem).__name__} is not a pyarrow or fsspec filesystem.")
        filesystem = fs.PyFileSystem(fs.FSSpecHandler(filesystem))
    return Remote(filesystem, scheme), path


def _from_url(url: str, name: str) -> tuple[FileSystem, str]:
    from pyarrow import fs

    try:
        filesystem, path = fs.FileSystem.from_uri(quote(url, safe="%/:@?&=+*!$,;"))
    except (pa.ArrowException, OSError, ValueError, ImportError) as error:
        # pyarrow's message repeats the URL, with any credentials that it holds.
        cause = str(error).rstrip(".") if url == name else "pyarrow cannot open this URL"
        raise FileError(f"Cannot read {name}: {cause}.") from None
    return filesystem, path


def _suggestion(path: str) -> str:
    folder, name = os.path.split(path)
    advice = nearest(name, os.listdir(folder or ".")) if os.path.isdir(folder or ".") else ""
    return f" {advice}" if advice.startswith("Did you mean") else ""


def _data_files(store: Store, pattern: str, name: str) -> list[File]:
    matches, folders = list_files(store, pattern)
    binary = (p for p in chain(matches, *folders.values()) if FORMATS.get(suffix_of(p)) != "csv")
    refuse_versioned_table(store, (path for path in binary if not is_not_data(path)), name)
    files = [file for file, _ in _possible_data(store, matches)]
    for folder, paths in folders.items():
        files += _in_folder(_possible_data(store, paths), name if folder == pattern else folder)
    # A glob such as `*.log` means what it says.
    return sorted(files or map(store.file, matches), key=lambda file: file.path)


def _possible_data(store: Store, paths: Sequence[str]) -> list[tuple[File, Format | None]]:
    """The files that may hold rows, each with its format if that is plain."""
    files = [store.file(path) for path in paths if not is_not_data(path)]
    named = [FORMATS.get(file.suffix) for file in files]
    unknown = [file for file, kind in zip(files, named, strict=True) if file.size and not kind]
    found = in_parallel(File.head, unknown, store.threads)
    heads = {file.path: head for file, head in zip(unknown, found, strict=True)}
    return [
        (file, binary_format(heads[file.path]) if file.path in heads else kind)
        for file, kind in zip(files, named, strict=True)
        if file.size != 0 and not (file.path in heads and is_not_data(file.path, heads[file.path]))
    ]


def _in_folder(found: Sequence[tuple[File, Format | None]], folder: str) -> list[File]:
    """All of them, if they are all of one format."""
    if len(examples := {kind: file.name for file, kind in reversed(found) if kind}) > 1:
        raise FileError(
            f"{folder} holds {listing(sorted(examples))} files, such as "
            f"{listing(sorted(examples.values()))}. Choose some with a glob."
        )
    doubtful = [
        file
        for file, kind in found
        # Hive writes text with no suffix.
        if file.size is None or not (kind or (file.suffix in _TEXT_SUFFIXES and not examples))
    ]
    if not doubtful:
        return [file for file, _ in found]
    everything = f"{folder.rstrip('/')}/**/*"
    plain = [file for file, kind in found if kind and file.suffix in FORMATS]
    ending = os.path.splitext(plain[0].path)[1] if plain else ""
    chosen = f"a glob such as {everything + ending!r}" if plain else "a glob"
    try:
        doubtful[0].format()
    except FileError as error:
        raise FileError(f"{error} To leave it out, choose files with {chosen}.") from None
    raise FileError(
        f"{folder} holds {listing((file.name for file in doubtful), 3)}, which may or may not be "
        f"data. Choose files with {chosen}, or read them all with {everything!r}."
    )


def _once(files: list[File]) -> list[File]:
    """A file that several paths lead to is read by one. A location that is repeated repeats."""
    routes: dict[object, list[File]] = {}
    for file in files:
        routes.setdefault(file.identity, []).append(file)
    if len(routes) == len(files):
        return files
    chosen = {identity: _best_route(alike) for identity, alike in routes.items()}
    return [file for file in files if file is chosen[file.identity]]


def _best_route(routes: list[File]) -> File:
    if len({file.path for file in routes}) == 1:
        return routes[0]
    links = [_links_in(file.path) for file in routes]
    direct = [file for file, count in zip(routes, links, strict=True) if count == min(links)]
    best = max(direct, key=lambda file: len(folder_values(file)))
    for other in direct:
        if not folder_values(other).items() <= folder_values(best).items():
            raise FileError(
                f"{best.name} and {other.name} are one file, in folders that give it different "
                "values. Remove one of them or, if both count, make it a copy."
            )
    return best


def _links_in(path: str) -> int:
    return sum(place.is_symlink() for place in (Path(path), *Path(path).parents))
