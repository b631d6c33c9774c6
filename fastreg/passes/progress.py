"""A progress bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

_SECONDS_BEFORE_SHOWING = 0.3


@contextmanager
def progress_bar(title: str, rows: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each count of rows done. Quick passes show nothing."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (TextColumn(title), BarColumn(), "{task.completed:,.0f} rows", TimeRemainingColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, began = bar.add_task(title, total=rows), monotonic()

    def advance(count: int) -> None:
        bar.advance(task, count)
        if monotonic() - began > _SECONDS_BEFORE_SHOWING:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
