"""The files that subcommands load and write."""

import tempfile
from typing import Annotated, Any

from typer import Argument

import fastreg

from ..errors import OptionError
from ..output import check_destination, table_format
from ..results.base import Result
from ..sources.cache import needing_room
from ..sources.files.finding import find_files
from .application import show

Model = Annotated[str, Argument(help="A file written by --save.", show_default=False)]


def load_model(path: str) -> Result:
    saved = fastreg.load(path)
    return saved.fit() if isinstance(saved, fastreg.Moments) else saved


def load_moments(paths: list[str]) -> Any:
    loaded = [fastreg.load(path) for path in paths]
    for path, saved in zip(paths, loaded, strict=True):
        if not isinstance(saved, fastreg.Moments):
            raise OptionError(f"{path} is a fitted model, not data or moments.")
    return sum(loaded)


def check_outputs(outputs: list[str | None], inputs: list[str]) -> None:
    """Before the work, not after it."""
    if wanted := [output for output in outputs if output]:
        _, local = find_files(p for p in inputs if "://" not in p or p.startswith("file:"))
        if len({check_destination(output, local) for output in wanted}) < len(wanted):
            raise OptionError("Two outputs have the same name.")


def check_table(path: str | None, inputs: list[str]) -> None:
    """As `check_outputs`, for one that must be Parquet or CSV."""
    check_outputs([path], inputs)
    if path:
        table_format(path)


def show_written(path: str, rows: int, as_json: bool) -> None:
    show({"n": rows, "out": path} if as_json else f"Wrote {rows:,} rows to {path}", as_json)


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    with needing_room():
        return tempfile.TemporaryDirectory()
