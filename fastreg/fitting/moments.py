"""Sufficient statistics as a value: add them, save them, and fit from them with no data."""

import os
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np
import pyarrow as pa

from .. import backends, machine
from ..backends import Backend, Workload
from ..design.frame import Selection, term_label
from ..design.index import Index
from ..design.plan import Design, plan
from ..errors import FormulaError, OptionError, SchemaError, listing
from ..formula.terms import expand
from ..metrics import as_counts
from ..passes.job import Job, Resources, run
from ..results.tables import correlation_table
from ..schema import common_type, widened
from ..solvers.products import Products
from ..statistics.accumulate import Gathered, new_sums
from ..statistics.cross_products import COUNT, DROPPED, CrossProducts
from ..statistics.normal_equations import pool
from ..text import count_text, printable
from .finish import needs_second_pass, result, stamp
from .linear import Estimator, InPlaceOfData, gather, least_squares, plan_for, prepare
from .options import Names, bind, hints, select


class Moments(InPlaceOfData):
    """Everything that a linear fit needs from some rows, summed in double-double."""

    def __init__(
        self, sums: CrossProducts, selection: Selection, inputs: Sequence[str] = ()
    ) -> None:
        assert sums.design is not None
        self._sums, self._design, self._selection, self._inputs = (
            sums,
            sums.design,
            selection,
            tuple(inputs),
        )

    @property
    def formula(self) -> str:
        return self._design.formula.text

    @property
    def terms(self) -> list[str]:
        return [term_label(term) for term in self._design.formula.terms]

    @property
    def n(self) -> Any:
        return as_counts(self._sums.tally(COUNT, backends.host()).sum()).item()

    @property
    def n_dropped(self) -> int:
        return int(self._sums.tally(DROPPED, backends.host()).sum())

    def fit(self, formula: str | None = None, *, backend: str | None = None) -> Any:
        """Least squares for the whole formula, or for any formula whose products these hold."""
        return self._fit(formula, Selection(), "classical", Resources(backend), least_squares)

    def corr(self) -> pa.Table:
        """The weighted correlations of the terms and the target, with a row for each."""
        if self._selection.by or len(self._design.formula.targets) > 1:
            raise OptionError("corr() needs moments of one target, with no groups.")
        (normal,) = pool(Gathered(self._sums), 0, self._design, backends.host())
        centred = normal.equations(normal.codes).centred(normal.backend)
        xx, xy, yy = (part[0] for part in Products.of(centred, normal.backend).parts())
        gram = np.block([[xx, xy.T], [xy, yy[:, None]]])
        scatter = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:] / gram[0, 0])
        spread = np.sqrt(
            np.where(np.diag(scatter) > 1e-14 * np.diag(gram)[1:], np.diag(scatter), np.nan)
        )
        names = [
            *normal.contrasts.names[self._design.formula.intercept :],
            self._design.formula.targets[0].label,
        ]
        return correlation_table(names, scatter / np.outer(spread, spread))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file from which `fastreg.load` restores these exactly."""
        from ..saving import save_moments

        save_moments(self._sums, self._selection, path, self._inputs)

    def __add__(self, other: object) -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        design, same_rows = (
            self._common_design(other),
            self._selection.where == other._selection.where,
        )
        selection = self._selection if same_rows else replace(self._selection, where=None)
        sums = _copied([self._sums, other._sums], design, backends.host())
        return Moments(sums, selection, (*self._inputs, *other._inputs))

    def __radd__(self, other: object) -> "Moments":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # For sum().

    def __repr__(self) -> str:
        dropped = f", {self.n_dropped:,} dropped" * bool(self.n_dropped)
        groups = f", {self._sums.index.key_count:,} groups" * bool(self._selection.by)
        return printable(f"Moments of {self.formula}: n {count_text(self.n)}{dropped}{groups}")

    def _common_design(self, other: "Moments") -> Design:
        def described(moments: Moments) -> dict[str, Any]:
            formula, chosen = moments._design.formula, moments._selection
            targets, terms = (
                listing((t.label for t in formula.targets), 99),
                ["1"] * formula.intercept + moments.terms,
            )
            return {
                "targets": targets,
                "terms": " + ".join(terms),
                "weights": chosen.weights,
                "freq": chosen.freq,
                "by": chosen.by,
            }

        mine, theirs = described(self), described(other)
        for part in mine:
            if mine[part] != theirs[part]:
                raise SchemaError(
                    f"These moments do not match. "
                    f"Their {part}: {mine[part]} against {theirs[part]}."
                )
        if (
            self._design.formula.targets != other._design.formula.targets
            or self._design.pieces != other._design.pieces
        ):
            raise SchemaError(
                "These moments do not match: a column is a category in only one of them."
            )
        places, known = ("one of the moments", "the other"), other._design.fields
        fields = {
            c: widened(c, field, known[c], places) for c, field in self._design.fields.items()
        }
        return plan(self._design.formula, fields)

    def _fit(
        self,
        formula: str | None,
        selection: Selection,
        cov: str,
        resources: Resources,
        estimator: Estimator,
    ) -> Any:
        began, held = perf_counter(), self._selection
        if needs_second_pass(cov, selection) or selection.where is not None:
            raise OptionError(
                "Moments hold no rows, so they take no where=, test=, cov= or cluster=."
            )
        for option in ("weights", "freq"):
            if getattr(selection, option) not in (None, getattr(held, option)):
                raise OptionError(f"The {option} must be given when the moments are gathered.")
        folds = selection.folds
        if (folds is not None and (folds,) != held.by[-1:]) or selection.by not in (
            (),
            held.by[: len(held.by) - bool(folds)],
        ):
            raise OptionError(
                "Moments give groups and folds only if gathered with by=, the folds last. "
                "Or pass alpha=."
            )
        try:
            design = (
                self._design
                if formula is None
                else plan(expand(formula, self._design.fields), self._design.fields)
            )
        except SchemaError as error:
            raise FormulaError(str(error).replace("The data has", "The moments have")) from None
        backend = resources.backend_for(Workload(0, 0))
        chosen = replace(held, by=held.by[: len(held.by) - bool(folds)], folds=folds)
        with machine.blas_limit(backend.threads), backend.active():
            sums = (
                self._sums
                if backend.name == "cpu"
                else _copied([self._sums], self._design, backends.host())
            )
            sums.move(backend.to_device)
            parts = [
                estimator(normal, chosen) for normal in pool(Gathered(sums), 0, design, backend)
            ]
        stamp(parts, backend.name, began, cov=cov, rows_read=0)
        return result(parts, self._inputs)


def _copied(states: Sequence[CrossProducts], design: Design, backend: Backend) -> CrossProducts:
    """The total of the states, which stay as they are."""
    keys = [sums.index.keys.values().schema for sums in states if sums.index.keys is not None]
    schema = (
        pa.schema(
            (a.name, common_type(a.type, b.type)) for a, b in zip(keys[0], keys[-1], strict=True)
        )
        if keys
        else None
    )
    total = new_sums(design, Index.empty(design.factors, schema), True, backend)
    for sums in states:
        total.merge(sums, backend)
    return total


def moments(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    freq: str | None = None,
    where: str | None = None,
    missing: str = "drop",
    by: Names = None,
    backend: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
    client: Any = None,
) -> Moments:
    """Gather the sums for a formula, over the rows that have all of its columns.

    The keywords are those of `ols`.
    """
    selection = select(weights, freq, where, missing, by)

    def work(job: Job) -> Moments:
        chosen = bind(selection, job.schema)
        design = plan_for(formula, job, chosen.reserved)
        prepare(job, chosen, design.fields, 1)
        # Always exact: there is no telling what they will be added to, and no second read.
        sums = gather(job, [design], chosen, exact=True, complete_rows=True)[0][0].common
        with job.backend.active():
            sums.move(job.backend.to_host)
        return Moments(sums, chosen, job.inputs)

    return run(
        data,
        hints([formula], selection),
        Resources(backend, threads, progress, client, memory),
        work,
    )
