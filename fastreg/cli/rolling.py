"""The subcommand for moving windows."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

import fastreg

from ..errors import OptionError
from ..output import table_format
from .application import command, show
from .files import (
    check_outputs,
    show_written,
)
from .options import Data, Formula, Json, Machines, Reading, Rows, number_or_text


@command
def rolling(
    formula: Formula, data: Data, rows: Rows, machines: Machines, reading: Reading,
    window: Annotated[str | None, Option(help="Rows, or a span such as 365d; or all.")] = None,
    order: Annotated[str | None, Option(help="The column of times.")] = None,
    half_life: Annotated[str | None, Option(help="Rows or a span, to halve a weight.")] = None,
    stats: Annotated[list[str] | None, Option(help="se, r2 or forecast; may be repeated.")] = None,
    out: Annotated[str | None, Option(help="Write each row's fit to Parquet or CSV.")] = None,
    keep: Annotated[list[str] | None, Option(help="A column to copy; may be repeated.")] = None,
    plot: Annotated[str | None, Option(help="Draw to this PNG, SVG or PDF file.")] = None,
    json: Json = False,
) -> None:  # fmt: skip
    """Least squares in rolling, expanding or exponentially weighted windows."""
    check_outputs([out, plot], data)
    if keep and not out:
        raise OptionError("--keep copies columns to the file of --out, and there is none.")
    if out:
        table_format(out)
    if plot:
        from .. import plots

        plots.check_request(plot, "fit")
    if machines.scheduler:
        raise OptionError("rolling takes no --scheduler: a group's rows are taken in order.")
    options: dict[str, Any] = {
        "window": None if window == "all" else number_or_text(window, int),
        "half_life": number_or_text(half_life, float),
        "stats": [stat for given in stats or () for stat in given.split(",")],
        "order": order,
        "keep": keep or None,
        **asdict(rows),
    }
    with machines.keywords() as resources:
        # A plot needs the results in memory.
        options |= {"out": None if plot else out, **resources}
        result = fastreg.rolling(formula, reading.of(data), **options)
    if plot:
        plots.save_figure(result.plot(), plot)
        if out:
            result.table_to(out)
    if out:
        show_written(out, result if isinstance(result, int) else len(result), json)
    else:
        show(result, json)
