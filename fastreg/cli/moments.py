"""The subcommand that gathers moments, and keeps a job's running total of them."""

import os
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from typer import Argument, Option

import fastreg

from ..errors import FileError, OptionError
from ..saving.container import is_saved
from ..sources.storage import File
from .application import command, show
from .files import (
    check_outputs,
    load_moments,
)
from .options import Json, Machines, Reading, Rows


@dataclass
class Total:
    out: Annotated[str | None, Option("--out", "--save", help="The file to save them to.")] = None
    update: Annotated[
        str | None, Option(help="A total to add to, in place. It is made if need be.")
    ] = None
    subtract: Annotated[
        list[str] | None, Option(help="Saved moments to take out; may be repeated.")
    ] = None
    discount: Annotated[
        float | None, Option(help="Multiply the total of --update by this, before adding.")
    ] = None

    @property
    def path(self) -> str:
        if bool(self.out) == bool(self.update):
            raise OptionError("Give either --out FILE or --update FILE.")
        if self.discount is not None and not self.update:
            raise OptionError("--discount applies to the total that --update names.")
        return self.out or self.update or ""


@command
def moments(
    total: Total, rows: Rows, machines: Machines, reading: Reading, json: Json = False,
    inputs: Annotated[
        list[str] | None, Argument(help="A formula and data; saved moments; or both.")
    ] = None,
    label: Annotated[str | None, Option(help="A name for the data, such as its day.")] = None,
) -> None:  # fmt: skip
    """Gather the sums for a formula, and add saved ones to them or take them out."""
    saved = [path for path in inputs or () if is_saved(path)]
    formula, *paths = [text for text in inputs or () if text not in saved] or [""]
    if formula and not (paths and "~" in formula):
        raise OptionError(f"{formula!r} is not saved moments, nor a formula followed by data.")
    if not formula and (rows != Rows() or label):
        raise OptionError("Options that choose or label rows apply to data, not to saved moments.")
    keywords = asdict(rows)
    if keywords.pop("min_rows") is not None:
        raise OptionError("--min-rows applies when moments are fitted, not when they are gathered.")
    check_outputs([total.path], paths)
    before = _version(total.path)
    parts = _saved_parts(total, saved)
    if formula:
        with machines.keywords() as resources:
            data = reading.of(paths)
            parts.append(fastreg.moments(formula, data, label=label, **keywords, **resources))
    if not (found := sum(filter(None, parts))):
        raise OptionError("Give a formula and data, or saved moments.")
    if _version(total.path) != before:
        raise FileError(f"Another job has changed {total.path}. Run this one again.")
    found.save(total.path)
    described = {name: getattr(found, name) for name in ("formula", "terms", "n", "n_dropped")}
    show(described | {"parts": found.parts().num_rows} if json else found, json)


def _version(path: str) -> object:
    path = os.path.expanduser(path)
    return File.local(path).version if os.path.exists(path) else None


def _saved_parts(total: Total, saved: list[str]) -> list[Any]:
    """What is taken out goes first, so that a part can be replaced by one with its label."""
    earlier, later = saved, list[str]()
    if total.update:
        earlier, later = [total.update] if _version(total.update) else [], saved
    if not earlier:
        if total.subtract:
            raise OptionError("There are no saved moments to subtract from.")
        return [load_moments(later)]
    held = load_moments(earlier)
    for path in total.subtract or ():
        held -= load_moments([path])
    return [held if total.discount is None else total.discount * held, load_moments(later)]
