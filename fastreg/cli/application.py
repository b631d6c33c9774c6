"""What surrounds every subcommand: its registration, messages and exit codes."""

import inspect
import json
import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from io import TextIOWrapper
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from .. import __version__
from ..errors import FastregError, FileError, LimitError, OptionError
from ..text import plain, printable, printable_lines

FAILED, MISUSED, NOT_CONVERGED, INTERRUPTED = 1, 2, 3, 130
_KEYWORD = re.compile(
    r"(?<![\w/=-])(alpha|by|date_format|decimal|delimiter|encoding|first_year|half_life|label"
    r"|memory|keep|drop|family|cov|min_rows|missing|na|names|order|skip|start|thousands|types|unseen|where|window)="
)


class _Commands(TyperGroup):
    """For what goes wrong before a subcommand starts, such as printing its help."""

    def main(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            with printing():
                return super().main(*arguments, **keywords)
        except FileError as error:
            tell("error: ", error)
            sys.exit(FAILED)

    def invoke(self, ctx: Any) -> Any:
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except Exception as error:
            # Typer's class for a mistake in the options has no public name.
            mistake: Any = error
            if getattr(error, "exit_code", None) == MISUSED and hasattr(error, "message"):
                mistake.message = printable(mistake.message)
                if as_json:
                    _show_error(OptionError(mistake.format_message()))
            raise


app = typer.Typer(
    cls=_Commands,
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


def _in_options(message: object) -> str:
    text = str(message)
    if keywords := dict.fromkeys(_KEYWORD.findall(text)):
        options = ", ".join(f"{word}= is --{word.replace('_', '-')}" for word in keywords)
        text += f"\n(On the command line, {options}.)"
    return printable_lines(text)


def tell(prefix: str, message: object) -> None:
    with suppress(OSError):  # There is nowhere left to say so.
        print(prefix + _in_options(message), file=sys.stderr)


@contextmanager
def printing() -> Iterator[None]:
    """Around writes to standard output, which may be a full disk."""
    if sys.stdout is None:
        raise FileError("Cannot write to standard output: it is closed.")
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # The reader has seen enough, and Typer leaves quietly.
        raise
    except OSError as error:
        if isinstance(error, FileError):
            raise
        # Or Python would try again as it exits, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise FileError(f"Cannot write to standard output: {error.strerror}.") from None


def show(result: Any, as_json: bool) -> None:
    text = json.dumps(plain(result), allow_nan=False) if as_json else printable_lines(str(result))
    with printing():
        print(text)


def _show_error(error: FastregError) -> None:
    show({"error": {"type": type(error).__name__, "message": _in_options(error)}}, True)


def _mendable(error: Exception) -> FastregError:
    if isinstance(error, FastregError):
        return error
    if isinstance(error, OSError):
        return FileError(
            ": ".join(map(str, filter(None, (error.filename, error.strerror or error))))
        )
    return LimitError(f"Ran out of memory. {error}".strip())


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt


def _guarded(work: Callable[[], None], as_json: bool) -> None:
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
    except BrokenPipeError:
        raise
    except (FastregError, OSError, MemoryError) as error:
        tell("error: ", _mendable(error))
        if as_json:
            _show_error(_mendable(error))
        raise typer.Exit(FAILED) from None
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr, flush=True)
        # Outputs are already cleaned up. A normal exit would wait for threads.
        os._exit(INTERRUPTED)
    finally:
        signal.signal(signal.SIGTERM, previous)
        logger.removeHandler(handler)


def exit_if_failed(fits: list[Any]) -> None:
    if any(fit._failures().any() for fit in fits):
        raise typer.Exit(NOT_CONVERGED)


def _options(maker: Any) -> Iterator[inspect.Parameter]:
    for parameter in inspect.signature(maker).parameters.values():
        group: Any = parameter.annotation
        yield from _options(group) if is_dataclass(group) else [parameter]


def _called(maker: Any, given: dict[str, Any]) -> Any:
    groups: dict[str, Any] = {
        n: p.annotation for n, p in inspect.signature(maker).parameters.items()
    }
    return maker(
        **{n: _called(g, given) if is_dataclass(g) else given[n] for n, g in groups.items()}
    )


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Register a subcommand. A parameter that is a dataclass stands for its fields as options."""

    def invoke(**given: Any) -> None:
        _guarded(lambda: _called(function, given), given.get("json", False))

    flat = [p.replace(kind=p.KEYWORD_ONLY) for p in _options(function)]
    invoke.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    invoke.__annotations__ = {p.name: p.annotation for p in flat}
    app.command(function.__name__.replace("_", "-"), help=function.__doc__)(invoke)
    return function
