"""Errors that the user can mend, and warnings."""

import difflib
import sys
import warnings
from bisect import bisect
from collections.abc import Iterable
from types import FrameType

from .text import printable, printable_lines

_SHORTLIST = 200


class FastregError(Exception):
    """The base of every error whose cause lies in the request, the data or the installation."""

    def __str__(self) -> str:
        return printable(super().__str__())


class FormulaError(FastregError, ValueError):
    """A formula, condition or hypothesis cannot be read, or does not suit the columns."""

    def __str__(self) -> str:
        return printable_lines(ValueError.__str__(self))  # Later lines point at the mistake.


class OptionError(FastregError, ValueError):
    """An option has a value that is not allowed, or options conflict."""


class SchemaError(FastregError, ValueError):
    """A column is absent, or of the wrong kind."""


class TermError(FastregError, KeyError):
    """A result has no term, or no model, of that name."""

    def __str__(self) -> str:
        return printable(Exception.__str__(self))  # KeyError would quote it.


class NoAttributeError(FastregError, AttributeError):
    """So that `hasattr` works."""


class DataError(FastregError, ValueError):
    """Values cannot be used as they are."""


class FileError(FastregError, OSError):
    """A file cannot be found, read or written."""


class LimitError(FastregError, MemoryError):
    """The job is past a stated limit, or does not fit in memory."""


class BackendError(FastregError, RuntimeError):
    """The backend that was asked for cannot run."""


class FastregWarning(UserWarning):
    """The result stands, but deserves a second look."""


class ConvergenceWarning(FastregWarning):
    """An iterative fit stopped short of a solution."""


def warn(message: str, category: type[Warning] = FastregWarning) -> None:
    """Warn at the line of the user's code that called into the package."""
    frame: FrameType | None = sys._getframe()
    depth = level = 1
    while frame:
        if frame.f_globals.get("__name__", "").partition(".")[0] == "fastreg":
            level = depth + 1
        frame, depth = frame.f_back, depth + 1
    warnings.warn(printable(message), category, stacklevel=level)


def listing(items: Iterable[object], most: int = 8) -> str:
    listed = list(items)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(repr(i) if isinstance(i, str) else str(i) for i in listed[:most]) + more


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names most like `name`, or else lists them."""
    names = list(known)
    by_fold = {candidate.casefold(): candidate for candidate in _shortlist(name, names)}
    if close := difflib.get_close_matches(name.casefold(), by_fold, n=3):
        return f"Did you mean {' or '.join(repr(by_fold[match]) for match in close)}?"
    return f"The choices are {listing(dict.fromkeys(names))}." if names else "There are none."


def _shortlist(name: str, names: list[str]) -> list[str]:
    """Of very many: those at either end, and those that share the longest start or end with it."""
    if len(names) <= 10 * _SHORTLIST:
        return names
    found = names[:_SHORTLIST] + names[-_SHORTLIST:]
    for step in (1, -1):
        ordered = sorted(known[::step] for known in names)
        place = bisect(ordered, name[::step])
        found += [
            known[::step] for known in ordered[max(place - _SHORTLIST, 0) :][: 2 * _SHORTLIST]
        ]
    return found


def check_choice(option: str, value: object, choices: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"{option} must be one of {listing(choices, 20)}, not {value!r}.")
