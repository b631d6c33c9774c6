"""Finding the files that a path, glob, folder or URL stands for."""

import glob
import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from urllib.parse import quote

import pyarrow as pa

from ..errors import FileError, listing, nearest
from .scan import FileSystem, Location
from .storage import ARCHIVES, FORMATS, File, naming

__all__ = ["File", "find_files"]

# A secret may hold any character, so after `user:` everything up to the last @ is taken for it.
_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+]+://)(?:[^/?:]*:.*@|[^/?]*@)?(?P<path>[^?]*).*",
    re.IGNORECASE | re.DOTALL,
)


def find_files(location: Location, filesystem: FileSystem = None) -> list[File]:
    text = os.fsdecode(location)
    if text == "-":
        return [File("-", "standard input", None)]
    url = _URL.fullmatch(text)
    scheme, path = (url["scheme"], url["path"]) if url else ("", text)
    with naming(scheme + path):
        if filesystem is None and not url:
            return _find_local(os.path.expanduser(path))
        from pyarrow import fs

        if filesystem is None:
            filesystem, path = _from_url(text, scheme + path)
        if isinstance(filesystem, fs.LocalFileSystem):
            return _find_local(path)
        return _find_remote(_as_arrow(filesystem), scheme, path)


def _find_local(path: str) -> list[File]:
    if os.path.isdir(path):
        return _some(_in_local_folder(path), path)
    if os.path.exists(path):
        return [File.local(path)]
    if not glob.has_magic(path):
        raise FileError(f"There is no file {path!r}.{_suggestion(path)}")
    root, files = _fixed_part(path), []
    for match in glob.glob(path, recursive=True):
        if not _is_skipped_by_glob(match, root):
            files += _in_local_folder(match) if os.path.isdir(match) else [File.local(match)]
    _refuse_versioned_table(os.listdir(root or ".") if files else [], path)
    if not files:
        raise FileError(f"No file matches {path!r}.")
    return sorted(set(files), key=lambda file: file.path)


def _in_local_folder(folder: str) -> list[File]:
    def fail(error: OSError) -> None:
        raise error

    walk = os.walk(folder, onerror=fail, followlinks=True)
    paths = [os.path.join(parent, name) for parent, _, names in walk for name in names]
    return _data_files(paths, folder, folder, File.local)


def _suggestion(path: str) -> str:
    folder, name = os.path.split(path)
    advice = nearest(name, os.listdir(folder or ".")) if os.path.isdir(folder or ".") else ""
    return f" {advice}" if advice.startswith("Did you mean") else ""


def _find_remote(filesystem: FileSystem, scheme: str, path: str) -> list[File]:
    from pyarrow import fs

    name, root = scheme + path, _fixed_part(path).rstrip("/")
    if not glob.has_magic(path):
        info = filesystem.get_file_info(root)
        if info.type == fs.FileType.NotFound:
            raise FileError(f"There is no file {name!r}.")
        if info.is_file:
            return [File(info.path, scheme + info.path, info.size, None, filesystem)]
    found = filesystem.get_file_info(fs.FileSelector(root, allow_not_found=True, recursive=True))
    sizes = {info.path: info.size for info in found if info.is_file}
    _refuse_versioned_table([found[len(root) :] for found in sizes], name)

    def describe(found: str) -> File:
        return File(found, scheme + found, sizes[found], None, filesystem)

    paths = [found for found in sizes if _matches(found, path)] if root != path else list(sizes)
    return _some(_data_files(paths, root, name, describe), name)


def _from_url(url: str, name: str) -> tuple[FileSystem, str]:
    from pyarrow import fs

    try:
        filesystem, path = fs.FileSystem.from_uri(quote(url, safe="%/:@?&=+*!$,;"))
    except (pa.ArrowException, OSError, ValueError, ImportError) as error:
        # pyarrow's message repeats the URL, with any credentials that it holds.
        cause = str(error).rstrip(".") if url == name else "pyarrow cannot open this URL"
        raise FileError(f"Cannot read {name}: {cause}.") from None
    return filesystem, path


def _as_arrow(filesystem: FileSystem) -> FileSystem:
    from pyarrow import fs

    if isinstance(filesystem, fs.FileSystem):
        return filesystem
    if not any(kind.__name__ == "AbstractFileSystem" for kind in type(filesystem).__mro__):
        raise FileError(f"A {type(filesystem).__name__} is not a pyarrow or fsspec filesystem.")
    return fs.PyFileSystem(fs.FSSpecHandler(filesystem))


def _matches(path: str, pattern: str) -> bool:
    """Whether the pattern matches the path or one of its folders."""
    if "**" in pattern:
        return fnmatchcase(path, pattern.replace("**/", "*"))
    parts, patterns = path.strip("/").split("/"), pattern.strip("/").split("/")
    return len(parts) >= len(patterns) and all(map(fnmatchcase, parts, patterns))


def _fixed_part(pattern: str) -> str:
    while glob.has_magic(pattern):
        pattern = os.path.dirname(pattern)
    return pattern


def _is_hidden(path: str, root: str) -> bool:
    """Writers mark their own bookkeeping with a leading dot or underscore."""
    parts = path[len(root) :].replace(os.sep, "/").split("/")
    return any(part[:1] == "." or (part[:1] == "_" and "=" not in part) for part in parts)


def _is_skipped_by_glob(path: str, root: str) -> bool:
    """As in a shell, `*.csv` takes in `_old.csv`."""
    is_data = File(path, path, 0).suffix in FORMATS
    return _is_hidden(os.path.dirname(path) if is_data else path, root)


def _refuse_versioned_table(paths: list[str], name: str) -> None:
    if any("_delta_log" in path or path.endswith(".metadata.json") for path in paths):
        raise FileError(
            f"{name} is in a Delta or Iceberg table, whose files include deleted rows. "
            "Open it with its own library, and pass the result."
        )


def _data_files(
    paths: list[str], root: str, name: str, describe: Callable[[str], File]
) -> list[File]:
    """Those of a folder's files that hold its rows."""
    _refuse_versioned_table([path[len(root) :] for path in paths], name)
    files = [describe(path) for path in paths if not _is_hidden(path, root)]
    files = [file for file in files if file.size]
    data = [file for file in files if file.suffix in FORMATS or _is_archived_data(file)]
    if len(formats := {file.format() for file in data}) > 1:
        raise FileError(f"{name} holds {listing(sorted(formats))} files. Choose some with a glob.")
    # Hive writes parts with no suffix, and so may anything that sits beside them.
    data += [file for file in files if not file.suffix and file.format() != "csv"]
    data = data or [file for file in files if file.suffix in ("", ".txt", ".dat")]
    return sorted(data, key=lambda file: file.path)


def _is_archived_data(file: File) -> bool:
    """It cannot be read, but to pass over it would lose rows in silence."""
    inner = os.path.splitext(os.path.splitext(file.path)[0])[1]
    return file.suffix in ARCHIVES and inner in FORMATS


def _some(files: list[File], name: str) -> list[File]:
    if not files:
        raise FileError(f"There are no Parquet, CSV or Arrow files in {name}.")
    return files
