"""What surrounds every subcommand: shared options, messages and exit codes."""

import inspect
import json
import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable
from dataclasses import is_dataclass
from io import TextIOWrapper
from typing import Annotated, Any

import typer

from .. import __version__
from ..errors import FastregError
from ..results.tables import plain
from ..text import printable

FAILED, NOT_CONVERGED, INTERRUPTED = 1, 3, 130
_KEYWORD = re.compile(
    r"(?<![\w/=-])(alpha|by|date_format|decimal|delimiter|encoding|missing|na|names|skip|start|types|unseen|where)="
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fastreg {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Regression on Parquet and CSV files of any size."""


def tell(prefix: str, message: object) -> None:
    text = str(message)
    if keywords := dict.fromkeys(_KEYWORD.findall(text)):
        options = ", ".join(f"{word}= is --{word.replace('_', '-')}" for word in keywords)
        text += f"\n(On the command line, {options}.)"
    print(prefix + "\n".join(map(printable, text.split("\n"))), file=sys.stderr)


def show(result: Any, as_json: bool) -> None:
    print(json.dumps(plain(result), allow_nan=False) if as_json else result)


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt


def _guarded(work: Callable[[], None]) -> None:
    logger, handler = logging.getLogger("fastreg"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    # So that being killed politely also removes a half-written output.
    previous = signal.signal(signal.SIGTERM, _interrupt)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell("warning: ", message)
            work()
    except FastregError as error:
        tell("error: ", error)
        raise typer.Exit(FAILED) from None
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr, flush=True)
        os._exit(
            INTERRUPTED
        )  # Outputs are already cleaned up. A normal exit would wait for threads.
    finally:
        signal.signal(signal.SIGTERM, previous)
        logger.removeHandler(handler)


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Register a subcommand. A parameter that is a dataclass stands for its fields as options."""
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def invoke(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{option: given.pop(option) for option in members[name]})
        _guarded(lambda: function(**given))

    flat = [p for name, p in own.items() if name not in groups]
    flat += [p for group in members.values() for p in group.values()]
    flat = [p.replace(kind=p.KEYWORD_ONLY) for p in flat]
    invoke.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    invoke.__annotations__ = {p.name: p.annotation for p in flat}
    app.command(function.__name__.replace("_", "-"), help=function.__doc__)(invoke)
    return function
