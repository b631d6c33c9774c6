"""Reading options, for files that need telling."""

import codecs
from collections.abc import Mapping, Sequence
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


@dataclass(frozen=True)
class Scan:
    path: Any
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    na: tuple[str, ...] | None = None
    date_format: str | None = None
    skip: int | None = None
    names: tuple[str, ...] | None = None
    types: dict[str, str] = field(default_factory=dict)
    filesystem: Any = field(default=None, repr=False)

    def __repr__(self) -> str:
        return "fastreg.scan(...)"  # A URL may hold a password.


def scan(
    path: Any,
    *,
    delimiter: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8",
    na: str | Sequence[str] | None = None,
    date_format: str | None = None,
    skip: int | None = None,
    names: Sequence[str] | None = None,
    types: Mapping[str, Any] | None = None,
    filesystem: Any = None,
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
        skip: How many lines come before the header, or before the rows if `names` is given.
        names: Column names, for a file that has no header.
        types: For some columns: "number", "integer", "percent", "text", "boolean" or "date".
        filesystem: A pyarrow or fsspec filesystem in which to find `path`.
    """
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise OptionError(f"delimiter must be one ASCII character, not {delimiter!r}.")
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    if thousands is not None and (
        len(thousands) != 1 or thousands == decimal or thousands.isdigit()
    ):
        raise OptionError(
            f"thousands must be one character other than the decimal mark, not {thousands!r}."
        )
    if skip is not None and not (isinstance(skip, int) and skip >= 0):
        raise OptionError(f"skip must be a count of lines, not {skip!r}.")
    if isinstance(names, str):
        raise OptionError("names must be a list of column names.")
    try:
        encoding = codecs.lookup(encoding).name.removesuffix("-sig")
    except LookupError:
        raise OptionError(f"There is no encoding {encoding!r}.") from None
    marks = (
        None if na is None else tuple(map(str, [na] if isinstance(na, str | int | float) else na))
    )
    kinds = {name: _type_name(kind) for name, kind in (types or {}).items()}
    columns = None if names is None else tuple(names)
    return Scan(
        path,
        delimiter,
        decimal,
        thousands,
        encoding,
        marks,
        date_format,
        skip,
        columns,
        kinds,
        filesystem,
    )


def _type_name(kind: Any) -> str:
    name = getattr(kind, "__name__", None) or str(kind)
    name = _TYPE_ALIASES.get(name, name)
    check_choice("Each of types", name, TYPES)
    return name
