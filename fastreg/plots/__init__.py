"""Plots and reports. matplotlib is imported only when something is drawn."""

import os
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import DataError, FastregError, OptionError, check_choice
from ..fitted.estimates import Estimates
from ..output import check_destination, replacing
from ..passes.resources import Resources
from ..text import Summary
from .choices import Choices
from .gather import gather
from .kinds import KINDS, WITHOUT_DATA, main_kind, objection, report_kinds

__all__ = [
    "KINDS",
    "Choices",
    "check_request",
    "plot",
    "require_matplotlib",
    "save_figure",
    "write_report",
]

_FORMATS = ("png", "svg", "pdf")

Location = str | os.PathLike[str]


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise FastregError(
            "Plots need matplotlib, which is in the extra 'plot'. Run: pip install matplotlib"
        )


def check_request(path: Location | None, kind: str) -> None:
    """Raise now, before any long work, if this picture could not be made."""
    if not isinstance(kind, str):
        raise OptionError("The kind of plot comes first, as in plot('fit', data).")
    check_choice("The kind of plot", kind, KINDS)
    if path is not None:
        _format_of(path)
    require_matplotlib()


def plot(
    estimates: Estimates,
    inputs: Sequence[str],
    kind: str,
    data: Any,
    choices: Choices,
    resources: Resources,
) -> Any:
    """A matplotlib figure of one of the `KINDS`, from one pass over `data` if it needs any."""
    check_request(None, kind)
    from .drawing import draw

    _check_rows(estimates)
    evidence = None
    _check_suits(kind, objection(estimates, kind))
    if kind not in WITHOUT_DATA and data is not None:
        choices.check(kind, estimates.model)
        evidence = gather(estimates, data, resources, lambda _: None, choices)
        _check_suits(kind, objection(estimates, kind, evidence.variables))
    elif kind not in (*WITHOUT_DATA, "fit"):
        raise OptionError(
            f"A fit keeps no rows, so this plot needs the data: plot({kind!r}, data)."
        )
    if kind == "fit":
        kind = main_kind(estimates, evidence.variables if evidence else None)
        _check_suits(kind, objection(estimates, kind))
    choices.check(kind, estimates.model)
    figure = draw(kind, estimates, evidence, choices)
    figure.inputs = [*inputs, *(evidence.inputs if evidence else ())]
    return figure


def save_figure(figure: Any, path: Location) -> None:
    """Write a figure as PNG, SVG or PDF: whole or not at all, and never over its own data."""
    kind = _format_of(path)
    with replacing(path, getattr(figure, "inputs", ())) as temporary:
        figure.savefig(temporary, format=kind)


def write_report(
    estimates: Estimates,
    inputs: Sequence[str],
    summary: Summary,
    path: Location,
    data: Any,
    choices: Choices,
    resources: Resources,
) -> None:
    """Write one page with the summary and every plot that suits, from one pass over `data`."""
    require_matplotlib()
    from .drawing import draw
    from .page import page

    _check_rows(estimates)
    evidence = None
    check_destination(path, inputs)
    if data is not None:
        evidence = gather(estimates, data, resources, partial(check_destination, path), choices)
    variables = evidence.variables if evidence else None
    kinds = report_kinds(estimates, variables, bool(evidence and evidence.held_out))
    figures = ((kind, draw(kind, estimates, evidence, choices)) for kind in kinds)
    text = page(summary, figures)
    with replacing(path, [*inputs, *(evidence.inputs if evidence else ())]) as temporary:
        temporary.write_text(text, "utf-8")


def _check_rows(fit: Estimates) -> None:
    if not fit.stats["n"].any():
        raise DataError("This model had no usable rows, so there is nothing to draw.")


def _check_suits(kind: str, lack: str | None) -> None:
    if lack:
        raise OptionError(f"The plot {kind!r} needs {lack}.")


def _format_of(path: Location) -> str:
    if (suffix := Path(path).suffix[1:].lower()) not in _FORMATS:
        raise OptionError(f"Cannot tell the format of {path}. End its name in .png, .svg or .pdf.")
    return suffix
