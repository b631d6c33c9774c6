"""Writing files safely: whole or not at all, never over an input, and with text kept as text."""

import os
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from .columns import is_text
from .errors import FileError, OptionError
from .sources.storage import File

_ROW_GROUP_ROWS, _ROW_GROUP_BYTES = 1 << 20, 32 << 20


def check_destination(path: Any, inputs: Collection[str] = ()) -> Path:
    """Raise now what would stop the file from being written later."""
    if "://" in os.fsdecode(path):
        raise OptionError("An output must be a local file.")
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.exists() and not target.is_file():
        raise FileError(f"Cannot write {path}: it is not a plain file.")
    if not target.parent.is_dir():
        raise FileError(f"Cannot write {path}: there is no folder {Path(path).parent}.")
    if target.exists() and any(os.path.exists(name) and target.samefile(name) for name in inputs):
        raise FileError(f"Cannot write {path}: it is one of the inputs.")
    return target


@contextmanager
def replacing(path: Any, inputs: Collection[str] = ()) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` only if all goes well."""
    target = check_destination(path, inputs)
    # The leading dot hides it from anything that is reading the folder.
    temporary = target.with_name(f".{secrets.token_hex(4)}.{target.name[-100:]}")
    try:
        temporary.touch(exist_ok=False)
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        yield temporary
        temporary.replace(target)
    except OSError as error:
        if isinstance(error, FileError):
            raise
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def table_format(path: Any) -> str:
    file = File(os.fsdecode(path), "", 0)
    if file.suffix in (".csv", ".tsv"):
        return file.suffix[1:]
    if file.suffix in (".parquet", ".parq", ".pq") and not file.codec:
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

    with replacing(path, inputs) as temporary:
        if kind == "parquet":
            _write_parquet(counted(), temporary)
        else:
            _write_csv(counted(), temporary, "," if kind == "csv" else "\t")
    return rows


def _write_parquet(tables: Iterator[pa.Table], path: Path) -> None:
    import pyarrow.parquet as pq

    first = next(tables)
    # Trying a dictionary or compression on full-length floats costs time and saves nothing.
    repeats = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    codecs = {name: "snappy" if name in repeats else "none" for name in first.column_names}
    with pq.ParquetWriter(path, first.schema, use_dictionary=repeats, compression=codecs) as writer:
        pending, rows, size = [], 0, 0
        for table in chain([first], tables):
            pending.append(table)
            rows, size = rows + table.num_rows, size + table.nbytes
            if rows >= _ROW_GROUP_ROWS or size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(pending), rows)
                pending, rows, size = [], 0, 0
        if pending:
            writer.write_table(pa.concat_tables(pending), max(rows, 1))


def _write_csv(tables: Iterator[pa.Table], path: Path, delimiter: str) -> None:
    from pyarrow import csv

    with pa.output_stream(path, compression="detect") as stream:
        for number, table in enumerate(tables):
            names = _inert(pa.chunked_array([table.column_names], pa.string())).to_pylist()
            safe = pa.table([_inert(column) for column in table.columns], names)
            try:
                csv.write_csv(
                    safe, stream, csv.WriteOptions(include_header=not number, delimiter=delimiter)
                )
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise OptionError(
                    f"CSV cannot hold these columns, but Parquet can: {error}"
                ) from None


def _inert(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """An apostrophe in front of any text that a spreadsheet would run as a formula."""
    import pyarrow.compute as pc

    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if not is_text(column.type):
        return column
    column = pc.replace_substring_regex(column.cast(pa.large_string()), r"^( *[-+=@\t\r])", r"'\1")
    return pc.replace_substring_regex(column, r"^'([-+][0-9.]*)$", r"\1")
