"""Writing files safely: whole or not at all, never over an input, and with text kept as text."""

import os
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from .columns import is_text, text_array
from .errors import FileError, OptionError, listing, warn
from .sources.files.finding import Pattern
from .sources.formats import FORMATS, codec_of, suffix_of

_ROW_GROUP_ROWS, _ROW_GROUP_BYTES = 1 << 20, 32 << 20


def _name_of(path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike) or "\0" in os.fsdecode(path):
        raise OptionError(f"An output needs a path, not {path!r:.60}.")
    return os.fsdecode(path)


@contextmanager
def _writing(path: Any) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, FileError):
            raise
        cause = os.strerror(error.errno) if error.errno else error
        raise FileError(f"Cannot write {path}: {cause}.") from None


def check_destination(path: Any, inputs: Collection[str] = ()) -> Path:
    """Raise now what would stop the file from being written later."""
    if "://" in (name := _name_of(path)):
        raise OptionError("An output must be a local file.")
    with _writing(path):
        target = Path(os.path.realpath(os.path.expanduser(name)))
        if target.exists() and not target.is_file():
            raise FileError(f"Cannot write {path}: it is not a plain file.")
        if not target.parent.is_dir():
            raise FileError(f"Cannot write {path}: there is no folder {Path(name).parent}.")
        if target.exists() and any(os.path.exists(i) and target.samefile(i) for i in inputs):
            raise FileError(f"Cannot write {path}: it is one of the inputs.")
    # Models, pictures and reports are never taken for data.
    if suffix_of(target.name) in FORMATS:
        for pattern in {given for given in inputs if isinstance(given, Pattern)}:
            if pattern.reaches(target):
                raise FileError(
                    f"Cannot write {path}: the next read of {pattern} would take it for data. "
                    "Write it to another folder."
                )
    return target


@contextmanager
def replacing(path: Any, inputs: Collection[str] = ()) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` only if all goes well."""
    target = check_destination(path, inputs)
    # The leading dot hides it from anything that is reading the folder.
    temporary = target.with_name(f".{secrets.token_hex(4)}.{target.name[-100:]}")
    try:
        with _writing(path):
            temporary.touch(exist_ok=False)
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            yield temporary
            temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()


def table_format(path: Any) -> str:
    suffix = suffix_of(name := _name_of(path))
    if suffix in (".csv", ".tsv"):
        return suffix[1:]
    if FORMATS.get(suffix) == "parquet" and not codec_of(name):
        return "parquet"
    raise OptionError(f"Cannot tell the format of {path}. End its name in .parquet, .csv or .tsv.")


def write_tables(tables: Iterable[pa.Table], path: Any, inputs: Collection[str] = ()) -> int:
    """Write one or more tables with the same columns as one file, and return the count of rows."""
    kind, rows = table_format(path), 0

    def counted() -> Iterator[pa.Table]:
        nonlocal rows
        for table in tables:
            rows += table.num_rows
            yield table

    guarded: list[str] = []
    codec = codec_of(os.fsdecode(path))
    with (
        replacing(path, inputs) as temporary,
        pa.OSFile(os.fsencode(temporary), "w") as file,
        pa.output_stream(file, compression=codec) as stream,
    ):
        if kind == "parquet":
            _write_parquet(counted(), stream)
        else:
            guarded = _write_csv(counted(), stream, "," if kind == "csv" else "\t")
    if guarded:
        warn(
            f"Some text in {listing(guarded)} was written with ' in front, so that a spreadsheet "
            "will not run it as a formula. Write Parquet to keep it exactly."
        )
    return rows


def _write_parquet(tables: Iterator[pa.Table], stream: pa.NativeFile) -> None:
    import pyarrow.parquet as pq

    first = next(tables)
    # Trying a dictionary or compression on full-length floats costs time and saves nothing.
    repeats = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    codecs = {name: "snappy" if name in repeats else "none" for name in first.column_names}
    with pq.ParquetWriter(
        stream, first.schema, use_dictionary=repeats, compression=codecs
    ) as writer:
        pending, rows, size = [], 0, 0
        for table in chain([first], tables):
            pending.append(table)
            rows, size = rows + table.num_rows, size + table.nbytes
            if rows >= _ROW_GROUP_ROWS or size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(pending), rows)
                pending, rows, size = [], 0, 0
        if pending:
            writer.write_table(pa.concat_tables(pending), max(rows, 1))


def _write_csv(tables: Iterator[pa.Table], stream: pa.NativeFile, delimiter: str) -> list[str]:
    """Returns the columns in which anything had to be guarded."""
    from pyarrow import csv

    guarded: dict[str, None] = {}

    def inert(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if not is_text(column.type):
            return column
        safe = _inert(column := column.cast(pa.large_string()))
        if not safe.equals(column):
            guarded[name] = None
        return safe

    for number, table in enumerate(tables):
        try:
            if not number:
                header = [pa.chunked_array([text_array([name])]) for name in table.column_names]
                names = [c[0].as_py() for c in map(inert, table.column_names, header)]
            safe = pa.table(list(map(inert, table.column_names, table.columns)), names)
            options = csv.WriteOptions(include_header=not number, delimiter=delimiter)
            csv.write_csv(safe, stream, options)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise OptionError(f"CSV cannot hold these columns, but Parquet can: {error}") from None
    return list(guarded)


def _inert(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """An apostrophe in front of anything but a number that a spreadsheet would run as a formula."""
    import pyarrow.compute as pc

    is_number = pc.match_substring_regex(text, r"^[-+][0-9.]*$")
    return pc.if_else(is_number, text, pc.replace_substring_regex(text, r"^( *[-+=@\t\r])", r"'\1"))
