"""The fits of moving windows: kept as arrays, or written as they come."""

import os
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np
import pyarrow as pa

from .. import plots
from ..backends import Backend, host
from ..backends.fetching import on_demand
from ..backends.windows import WindowFits
from ..columns import Array
from ..errors import OptionError, listing, nearest
from ..fitted.choosing import pattern_list
from ..fitted.student import check_level
from ..fitting.windows import Batch, Kept, LateTie, Options, Plan, Stream, run_windows
from ..formula.learnt import constants_in
from ..output import check_destination, write_tables
from ..passes.job import Job
from ..passes.resources import Resources
from ..text import Summary, count_text, number_text, plain
from .applying import output_tables


class Rolling:
    """A fit for each row of the data, in its order. What a window cannot give is NaN."""

    def __init__(self, stream: Stream, batches: list[Batch]) -> None:
        plan, job = stream.plan, stream.job
        self.formula, self.names = plan.design.formula.text, plan.names
        self.learnt = constants_in(plan.design.formula.nodes)
        self.backend, self.min_rows = job.backend.name, plan.min_rows
        self._plan, self._backend, self._keys = plan, job.backend, stream.keys
        self._inputs, self._kept = job.inputs, [part for batch in batches for part in batch.kept]
        self._fields = {column: job.schema[column] for column in plan.options.keep}
        self._arrays = on_demand(_joined(batches, job.backend), job.backend)
        self.seconds = perf_counter() - job.began

    def __getstate__(self) -> dict[str, Any]:
        kept = _on_host(self._kept, self._backend)
        return {**vars(self), "_kept": kept, "_backend": host()}

    def __len__(self) -> int:
        return sum(rows for rows, _ in self._kept)

    @property
    def coef(self) -> Array:
        """By row and term."""
        return self._arrays["coef"]

    @cached_property
    def n(self) -> Array:
        """The usable rows in each window, or the total of their `freq`."""
        return _counts(self._plan, self._arrays["n"])

    @property
    def se(self) -> Array:
        """Classical standard errors, by row and term."""
        return self._stat("se")

    @property
    def r2(self) -> Array:
        return self._stat("r2")

    @property
    def forecast(self) -> Array:
        """Each row's prediction from the window before it."""
        return self._stat("forecast")

    def table(self) -> pa.Table:
        """The kept columns, `n`, each term's coefficient, and any `stats`. NaN becomes null."""
        return pa.concat_tables(self._tables())

    def table_to(self, path: str | os.PathLike[str]) -> None:
        """Write `table()` to Parquet or CSV."""
        write_tables(self._tables(), path, self._inputs)

    def plot(self, *groups: Any, terms: str | list[str] | None = None, level: float = 0.95) -> Any:
        """A matplotlib figure of the coefficients over time, for these groups or the first few.

        It has bands if `stats` had "se". A group of several columns is a tuple.
        """
        check_level(level)
        wanted = pattern_list("terms", terms)
        if unknown := [term for term in wanted if term not in self.names]:
            raise OptionError(f"There is no term {unknown[0]!r}. {nearest(unknown[0], self.names)}")
        plots.require_matplotlib()
        from ..plots.rolling import draw

        keys = self._keys.values() if self._keys else None
        codes = [self._code_of(group) for group in groups]
        figure = draw(self._plan, self._arrays, keys, codes, wanted or self.names, level)
        figure.inputs = self._inputs
        return figure

    def to_dict(self) -> dict[str, Any]:
        """The attributes, as values that strict JSON can hold."""
        names = ("formula", "names", "min_rows", "n", "coef", *self._plan.options.stats)
        return {name: plain(getattr(self, name)) for name in (*names, "backend", "seconds")}

    def __str__(self) -> str:
        return str(self._summary())

    def __repr__(self) -> str:
        return f"<Rolling {self.formula}: {len(self):,} rows, {self._plan.title}>"

    def _repr_html_(self) -> str:
        return self._summary().html()

    def _stat(self, name: str) -> Array:
        if name not in self._arrays:
            raise _NotAskedFor(f"{name} is computed only if asked for. Pass stats=[{name!r}].")
        return self._arrays[name]

    def _code_of(self, group: Any) -> int:
        if self._keys is None:
            raise OptionError("There are no groups to choose from, since there was no by=.")
        if (code := self._keys.code_of(group if isinstance(group, tuple) else (group,))) < 0:
            raise OptionError(f"There is no group {group!r} in {listing(self._keys.names)}.")
        return code

    def _tables(self) -> Iterator[pa.Table]:
        fits = WindowFits(*map(self._arrays.get, WindowFits._fields))
        parts = _columns(self._plan, fits, self._kept, self._backend)
        return output_tables(parts, self._fields, _names(self._plan))

    def _summary(self) -> Summary:
        cells = [["term", "windows", "lowest", "5%", "median", "95%", "highest"]]
        for name, values in zip(self.names, self.coef.T, strict=True):
            known = values[~np.isnan(values)]
            spread = np.quantile(known, [0, 0.05, 0.5, 0.95, 1]) if len(known) else [np.nan] * 5
            cells.append([name, count_text(len(known)), *(number_text(v, 4) for v in spread)])
        groups = f" in {len(self._keys):,} groups" if self._keys else ""
        facts = f"{len(self):,} rows{groups}   A fit needs {self.min_rows:,} usable rows"
        lines = [facts, *self._plan.design.formula.notes]
        return Summary(f"Least squares, {self._plan.title}: {self.formula}", cells, lines)


class _NotAskedFor(OptionError, AttributeError):
    """So that `hasattr` and an editor's completion work."""


def _joined(batches: list[Batch], backend: Backend) -> dict[str, Array]:
    """It empties the list, so that each array's parts are freed once they are copied."""
    parts = [
        {**batch.fits._asdict(), "codes": batch.codes, "times": batch.times} for batch in batches
    ]
    batches.clear()
    xp, arrays = backend.xp, {}
    for name in [name for name in parts[0] if any(part[name] is not None for part in parts)]:
        # With no groups, a batch has codes only if some of its rows are in no series.
        same = [xp.zeros(len(p["n"]), np.int64) if p[name] is None else p[name] for p in parts]
        arrays[name] = xp.concatenate(same) if same[1:] else same[0]
        backend.finish()
        for part in parts if name != "n" else ():
            del part[name]
    return arrays


def collect(options: Options, data: Any, resources: Resources) -> Rolling:
    def work(plan: Plan, job: Job) -> Rolling:
        stream = Stream(plan, job, job.source.in_memory)
        try:
            return Rolling(stream, list(stream.batches()))
        except LateTie:
            if not job.source.is_repeatable:
                raise
        stream = Stream(plan, job, is_whole=True)
        return Rolling(stream, list(stream.batches()))

    return run_windows(options, data, resources, work)


def write(options: Options, data: Any, resources: Resources, path: Any) -> int:
    def work(plan: Plan, job: Job) -> int:
        check_destination(path, job.inputs)
        fields = {column: job.schema[column] for column in options.keep}
        with closing(Stream(plan, job, job.source.in_memory).batches()) as batches:
            parts = (part for b in batches for part in _columns(plan, b.fits, b.kept, job.backend))
            return write_tables(output_tables(parts, fields, _names(plan)), path, job.inputs)

    return run_windows(options, data, resources, work)


def _names(plan: Plan) -> list[str]:
    """The table's own columns. One whose name is taken gets an ending."""
    stats, taken = plan.options.stats, set(plan.options.keep)

    def free(name: str, ending: str) -> str:
        while name in taken:
            name += ending
        taken.add(name)
        return name

    count, *others = (free(name, "_window") for name in ("n", *stats) if name != "se")
    terms = [free(name, "_coef") for name in plan.names]
    errors = [free(f"{name}_se", "_se") for name in plan.names if "se" in stats]
    return [count, *terms, *errors, *others]


def _counts(plan: Plan, n: Array) -> Array:
    return n if plan.selection.freq else n.astype(np.int64)


def _on_host(kept: Kept, backend: Backend) -> Kept:
    with backend.active():
        return [(rows, {c: backend.to_host(a) for c, a in part.items()}) for rows, part in kept]


def _columns(
    plan: Plan, fits: WindowFits, kept: Kept, backend: Backend
) -> Iterator[tuple[list[Array], dict[str, Any]]]:
    """On the host, each piece's results in the order of `_names`, and what it has to copy."""
    with backend.active():
        coef, n, se, r2, forecast = (None if a is None else backend.to_host(a) for a in fits)
    assert coef is not None
    columns = [_counts(plan, n), *coef.T, *(() if se is None else se.T), r2, forecast]
    first = 0
    for rows, copied in _on_host(kept, backend):
        yield [column[first : first + rows] for column in columns if column is not None], copied
        first += rows
