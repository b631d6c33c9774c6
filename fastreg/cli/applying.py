"""The subcommands that apply a saved model."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
from typer import Argument, Option

from ..columns import text_array
from ..errors import FileError, OptionError, listing
from ..fitted.predictor import Predictor
from ..output import replacing, write_tables
from ..results.base import Result
from ..schema import Field, require_name
from ..text import printable_lines, table_text
from ..values import first_cast
from .application import command, exit_if_failed, printing, show, tell
from .batches import metrics_json
from .files import (
    Model,
    check_outputs,
    check_table,
    load_model,
    show_written,
    temporary_folder,
)
from .options import Data, Json, Machines, Reading, assignments

Fallback = Annotated[
    list[str] | None,
    Option(help="A saved model for rows that have no prediction; may be repeated."),
]


_TYPED = {
    "number": ("a number", [pa.int64(), pa.float64()]),
    "boolean": ("true or false", [pa.bool_()]),
    "time": ("an ISO date", [pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")]),
}


def _typed_rows(models: list[Result], texts: list[str]) -> pa.Table:
    """A name that is given several times makes several rows."""
    values: dict[str, list[str]] = {}
    known = [column for model in models for column in model.columns]
    predictors = (
        Predictor(model._first.for_rows, model._first.selection) for model in models[::-1]
    )
    fields = {column: field for each in predictors for column, field in each.fields.items()}
    for name, value in assignments("--at", texts):
        require_name(known, name, "The model")
        values.setdefault(name, []).append(value)
    rows, columns = max(map(len, values.values())), {}
    for name, given in values.items():
        if len(given) not in (1, rows):
            raise OptionError(
                f"--at gives {len(given)} values of {name!r}, and {rows} of another column."
            )
        columns[name] = _typed_column(name, given * (rows // len(given)), fields.get(name))
    return pa.table(columns)


def _typed_column(name: str, texts: list[str], field: Field | None) -> pa.Array:
    if field is None or field.kind not in _TYPED:
        return text_array(texts).cast(pa.string())
    wanted, kinds = _TYPED[field.kind]
    if (column := first_cast(texts, kinds)) is None:
        raise OptionError(f"--at {name} needs {wanted}, not {listing(texts)}.")
    return column


@command
def predict(
    model: Model, machines: Machines, reading: Reading,
    data: Annotated[list[str] | None, Argument(help="Files, globs, folders or URLs; or -.")] = None,
    at: Annotated[list[str] | None, Option(help="NAME=VALUE, in place of data.")] = None,
    out: Annotated[str | None, Option(help="A Parquet or CSV file; by default, print.")] = None,
    keep: Annotated[list[str] | None, Option(help="A column to copy; may be repeated.")] = None,
    interval: Annotated[str | None, Option(help="prediction or confidence.")] = None,
    level: Annotated[float, Option(help="The interval's coverage.")] = 0.95,
    unseen: Annotated[str, Option(help="For a new level or group: raise or nan.")] = "raise",
    fallback: Fallback = None,
    status: Annotated[bool | None, Option(help="By default, a column of them for groups.")] = None,
    json: Json = False,
) -> None:  # fmt: skip
    """Predict for each row of some data, or at typed values."""
    if bool(data) == bool(at):
        raise OptionError("Give either data or --at NAME=VALUE.")
    fit, *others = fits = [load_model(path) for path in (model, *(fallback or ()))]
    check_outputs([out], [model, *(fallback or ()), *(data or ())])
    rows: Any = reading.of(data) if data else _typed_rows(fits, at or [])
    if fit.scale_note:
        tell("", fit.scale_note)
    kept = keep or (rows.column_names if at else ())

    def write(path: str | Path) -> int:
        with machines.keywords() as resources:
            options = {"fallback": others, "status": status, **resources}
            return fit.predict_to(rows, path, kept, interval, level, unseen, **options)

    if out:
        show_written(out, write(out), json)
    else:
        _print_through_file(write, "parquet" if at or json else "csv", json)
    exit_if_failed(fits)


def _print_through_file(write: Callable[[Path], int], suffix: str, json: bool) -> None:
    """So that nothing is printed unless all goes well."""
    with temporary_folder() as folder:
        path = Path(folder, f"predictions.{suffix}")
        try:
            write(path)
        except FileError as error:
            if str(path) not in str(error):
                raise
            raise FileError(f"{error} Set TMPDIR to another folder, or use --out.") from None
        _print_table(path, json)


def _print_table(path: Path, as_json: bool) -> None:
    if path.suffix == ".parquet":
        from pyarrow.parquet import ParquetFile

        with ParquetFile(path) as file:
            show(file.read() if as_json else table_text(file.read(), digits=12), as_json)
    elif sys.stdout.isatty():
        with printing(), path.open(encoding="utf-8", newline="\n") as lines:
            sys.stdout.writelines(map(printable_lines, lines))
    else:
        with printing(), path.open("rb") as text:
            shutil.copyfileobj(text, sys.stdout.buffer)


@command
def score(
    model: Model, data: Data, machines: Machines, reading: Reading, json: Json = False,
    where: Annotated[str | None, Option(help="A condition that selects the rows.")] = None,
    pooled: Annotated[bool, Option("--pooled", help="Score all the groups together.")] = False,
    out: Annotated[str | None, Option(help="Write the metrics to Parquet or CSV.")] = None,
    fallback: Fallback = None,
) -> None:  # fmt: skip
    """Measure a saved model's errors on some data."""
    fit, *others = fits = [load_model(path) for path in (model, *(fallback or ()))]
    check_table(out, [model, *(fallback or ()), *data])
    with machines.keywords() as resources:
        metrics = fit.score(reading.of(data), where, pooled=pooled, fallback=others, **resources)
    if fit.scale_note:
        tell("", fit.scale_note)
    if out:
        write_tables([metrics.table()], out)
    show(metrics_json(metrics, bool(out)) if json else metrics, json)
    exit_if_failed(fits)


@command
def sql(
    model: Model,
    target: Annotated[str | None, Option(help="Which target or class, of several.")] = None,
    table: Annotated[str | None, Option(help="A table or alias to qualify the columns.")] = None,
    out: Annotated[str | None, Option(help="A file for it; by default, print.")] = None,
    json: Json = False,
) -> None:
    """Write a saved model's prediction as one SQL expression."""
    fit = load_model(model)
    check_outputs([out], [model])
    text = fit.to_sql(target, table=table)
    if fit.scale_note:
        tell("", fit.scale_note)
    if out:
        with replacing(out, [model]) as temporary:
            temporary.write_bytes(f"{text}\n".encode())
        show({"out": out} if json else f"Wrote {out}", json)
    elif json or sys.stdout.isatty():
        show({"sql": text} if json else text, json)
    else:  # A level must keep its control characters, which `show` would spell out.
        with printing():
            sys.stdout.buffer.write(f"{text}\n".encode())
    exit_if_failed([fit])


@command
def effects(
    model: Model,
    name: Annotated[str | None, Argument(help="Which one, if there are several.")] = None,
    out: Annotated[str | None, Option(help="A Parquet or CSV file; by default, print.")] = None,
    json: Json = False,
) -> None:
    """List the levels of an effect that a saved model absorbed, with their values."""
    fit = load_model(model)
    check_outputs([out], [model])
    table = fit.effects(name)
    if out:
        show_written(out, write_tables([table], out), json)
    else:
        suffix = "parquet" if json else "csv"
        _print_through_file(lambda path: write_tables([table], path), suffix, json)
    exit_if_failed([fit])
