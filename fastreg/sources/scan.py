"""Reading options, for files that need telling."""

import codecs
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import OptionError, check_choice

TYPES = ("number", "integer", "percent", "text", "boolean", "date")
_TYPE_ALIASES = {
    **dict.fromkeys(("float", "float64", "double", "numeric"), "number"),
    **dict.fromkeys(("int", "int64"), "integer"),
    **dict.fromkeys(("str", "string", "category"), "text"),
    **dict.fromkeys(("datetime", "timestamp"), "date"),
    "bool": "boolean",
}


Location = str | os.PathLike[str]
# A pyarrow or fsspec filesystem. Neither package is imported for local files.
FileSystem = Any


@dataclass(frozen=True)
class CsvOptions:
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    na: tuple[str, ...] | None = None
    date_format: str | None = None
    skip: int | None = None
    names: tuple[str, ...] | None = None
    types: dict[str, str] = field(default_factory=dict)
    first_year: int | None = None

    def given(self) -> list[str]:
        defaults = vars(CsvOptions())
        return [name for name, value in vars(self).items() if value != defaults[name]]


@dataclass(frozen=True, repr=False)
class Scan:
    locations: tuple[Location, ...]
    options: CsvOptions = field(default_factory=CsvOptions)
    filesystem: FileSystem = None

    def __repr__(self) -> str:
        return "fastreg.scan(...)"  # A URL may hold a password.


def scan(
    path: Location | Iterable[Location],
    *,
    delimiter: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8",
    na: str | float | Iterable[str | float] | None = None,
    date_format: str | None = None,
    first_year: int | None = None,
    skip: int | None = None,
    names: Sequence[str] | None = None,
    types: Mapping[str, str | type] | None = None,
    filesystem: FileSystem = None,
) -> Scan:
    """Files with instructions for reading them. Pass the result wherever data is expected.

    Args:
        path: A path, glob, folder or URL, a list of those, or "-" for standard input.
        delimiter: The character between fields.
        decimal: The decimal mark, "." or ",".
        thousands: The character that groups digits.
        encoding: The text encoding, by any name that Python knows.
        na: The marks that mean missing in any column. With `na=[]`, NA is an ordinary label.
        date_format: A `strptime` format, for dates that are not ISO.
        first_year: The first of the hundred years in which two-digit years fall.
        skip: How many lines come before the header, or before the rows if `names` is given.
        names: Column names, for a file that has no header.
        types: For some columns: "number", "integer", "percent", "text", "boolean" or "date".
        filesystem: A pyarrow or fsspec filesystem in which to find `path`.
    """
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    if not (skip is None or (isinstance(skip, int) and skip >= 0)):
        raise OptionError(f"skip must be a count of lines, not {skip!r}.")
    if not (date_format is None or (isinstance(date_format, str) and "%" in date_format)):
        raise OptionError(f"date_format must be like '%d/%m/%Y', not {date_format!r}.")
    if not (first_year is None or (isinstance(first_year, int) and 1000 <= first_year <= 9900)):
        raise OptionError(f"first_year must be a year such as 1930, not {first_year!r}.")
    options = CsvOptions(
        _delimiter(delimiter),
        decimal,
        _thousands(thousands, decimal),
        _encoding(encoding),
        _marks(na),
        date_format,
        skip,
        _names(names),
        _types(types or {}),
        first_year,
    )
    return Scan(locations_of(path), options, filesystem)


def locations_of(path: Location | Iterable[Location]) -> tuple[Location, ...]:
    listed = (
        [path] if isinstance(path, str | os.PathLike) or not isinstance(path, Iterable) else path
    )
    locations = tuple(listed)
    if not all(isinstance(location, str | os.PathLike) for location in locations):
        raise OptionError(f"Expected a path or a list of paths, not a {type(path).__name__}.")
    # A set, or what `Path.glob` yields, comes in no dependable order.
    return locations if isinstance(listed, Sequence) else tuple(sorted(locations, key=os.fspath))


def _delimiter(given: str | None) -> str | None:
    mark = "\t" if given in ("\\t", "tab") else given
    if mark is None or (_is_character(mark) and mark.isascii() and mark not in '"\r\n'):
        return mark
    raise OptionError(f"delimiter must be one ASCII character, not {given!r}.")


def _thousands(mark: str | None, decimal: str | None) -> str | None:
    if mark is None or (_is_character(mark) and mark != decimal and not mark.isalnum()):
        return mark
    raise OptionError(f"thousands must be one character other than the decimal mark, not {mark!r}.")


def _is_character(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1


def _encoding(name: str) -> str:
    try:
        "".encode(name)  # Unlike a lookup, this refuses codecs that are not for text.
    except (LookupError, TypeError):
        raise OptionError(f"There is no encoding {name!r}.") from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _marks(na: str | float | Iterable[str | float] | None) -> tuple[str, ...] | None:
    if na is None:
        return None
    marks = [na] if isinstance(na, str) or not isinstance(na, Iterable) else na
    return tuple(str(mark).strip() for mark in marks)


def _names(names: Sequence[str] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = tuple(map(str, names)) if isinstance(names, Iterable) else ()
    if isinstance(names, str) or not any(listed):
        raise OptionError("names must be a list of column names.")
    return listed


def _types(types: Mapping[str, str | type]) -> dict[str, str]:
    if not isinstance(types, Mapping):
        raise OptionError("types must map column names to types, as in {'zip': 'text'}.")
    spelled = {name: k.__name__ if isinstance(k, type) else str(k) for name, k in types.items()}
    kinds = {name: _TYPE_ALIASES.get(kind, kind) for name, kind in spelled.items()}
    for name, kind in kinds.items():
        check_choice(f"The type of {name!r}", kind, TYPES)
    return kinds
