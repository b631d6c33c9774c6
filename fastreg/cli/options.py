"""Groups of options that several subcommands share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from typer import Argument, Option

from ..errors import BackendError, OptionError
from ..sources import scan

Formula = Annotated[str, Argument(help='Such as "y ~ a + b".', show_default=False)]
Data = Annotated[list[str], Argument(help="Files, globs, folders or URLs; - for standard input.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]

_SECONDS_TO_CONNECT = 10


def assignments(option: str, texts: list[str] | None) -> list[tuple[str, str]]:
    for text in texts or ():
        if "=" not in text:
            raise OptionError(f"{option} takes NAME=VALUE, not {text!r}.")
        if text.encode(errors="ignore").decode() != text:
            raise OptionError(f"{option} needs text in UTF-8, not {text!r}.")
    return [
        (name.strip(), value) for name, _, value in (text.partition("=") for text in texts or ())
    ]


def number(option: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise OptionError(f"{option} needs a number, not {text!r}.") from None


def number_or_text(text: str | None, kind: type) -> Any:
    """For an option that takes either."""
    try:
        return kind(text or "")
    except ValueError:
        return text


@dataclass
class Reading:
    delimiter: Annotated[str | None, Option(help="CSV: the character between fields.")] = None
    decimal: Annotated[str | None, Option(help="CSV: the decimal mark.")] = None
    thousands: Annotated[str | None, Option(help="CSV: the mark that groups digits.")] = None
    encoding: Annotated[str, Option(help="CSV: the text encoding.")] = "utf-8"
    na: Annotated[list[str] | None, Option(help="CSV: a mark for a gap; '' makes NA a label.")] = (
        None
    )
    date_format: Annotated[str | None, Option(help="CSV: a strptime format.")] = None
    first_year: Annotated[int | None, Option(help="CSV: the first that two digits can mean.")] = (
        None
    )
    skip: Annotated[int | None, Option(help="CSV: the count of lines before the header.")] = None
    names: Annotated[str | None, Option(help="CSV: column names, joined by commas.")] = None
    types: Annotated[list[str] | None, Option(help="CSV and folders: such as zip=text.")] = None

    def of(self, paths: list[str]) -> Any:
        names = None if self.names is None else self.names.split(",")
        types = dict(assignments("--types", self.types))
        return scan(
            paths, **{**asdict(self), "names": names, "types": types, "na": self.na or None}
        )


@dataclass
class Rows:
    weights: Annotated[str | None, Option(help="Precision weights: a column or expression.")] = None
    freq: Annotated[str | None, Option(help="Row counts: a column or expression.")] = None
    where: Annotated[str | None, Option(help="A condition that selects the rows.")] = None
    missing: Annotated[str, Option(help="For a row with a gap: drop or raise.")] = "drop"
    by: Annotated[list[str] | None, Option(help="Groups, as g or year(t); may be repeated.")] = None
    min_rows: Annotated[int | None, Option(help="The fewest rows for a group, or a window.")] = None


@dataclass
class Holdout:
    test: Annotated[str | None, Option(help="A fraction or a condition to hold out.")] = None
    seed: Annotated[int, Option(help="Decides whatever is random.")] = 0

    def keywords(self) -> dict[str, Any]:
        return {"test": number_or_text(self.test, float), "seed": self.seed}


@dataclass
class Errors:
    cov: Annotated[str, Option(help="Standard errors: classical, hc0 to hc3, or hac.")] = (
        "classical"
    )
    cluster: Annotated[
        list[str] | None, Option(help="Clusters, as g or year(t); once or twice.")
    ] = None
    time: Annotated[str | None, Option(help="For hac: the column that orders the rows.")] = None
    unit: Annotated[str | None, Option(help="For hac: keep lags within its values.")] = None
    lags: Annotated[str | None, Option(help="For hac: a count, or a distance like 28d.")] = None


@dataclass
class Machines:
    backend: Annotated[str | None, Option(help="auto, cpu or cuda.")] = None
    threads: Annotated[int | None, Option(help="By default, all the cores.")] = None
    memory: Annotated[str | None, Option(help="A bound on what is kept, such as 4GB.")] = None
    progress: Annotated[bool | None, Option(help="By default, a bar on a terminal.")] = None
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None

    @contextmanager
    def keywords(self) -> Iterator[dict[str, Any]]:
        progress = sys.stderr.isatty() if self.progress is None else self.progress
        keywords = {"backend": self.backend, "threads": self.threads, "progress": progress}
        if self.memory is not None:
            keywords["memory"] = self.memory
        if self.scheduler is None:
            yield keywords
            return
        with _connect(self.scheduler) as client:
            yield {**keywords, "client": client}


def _connect(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except ImportError:
        raise BackendError("--scheduler needs Dask. Install fastreg with its dask extra.") from None
    except (OSError, ValueError) as error:
        raise BackendError(f"Cannot reach the scheduler: {error}") from None
