"""Sufficient statistics as a value: add them, save them, and fit from them with no data."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from .. import backends
from ..design.plan import Design, plan
from ..design.selection import Selection
from ..design.terms import term_label
from ..errors import OptionError, SchemaError, listing
from ..fitting.linear import OnePass, least_squares
from ..metrics import as_counts
from ..passes.resources import Resources
from ..saving.moments import save_moments
from ..schema import widened
from ..solvers.products import Products
from ..statistics.accumulate import Gathered
from ..statistics.cross_products import CrossProducts, total_of
from ..statistics.normal_equations import Settled
from ..text import count_text, printable
from . import result
from .fit import Fit
from .fits import Fits
from .tables import correlation_table


class Moments:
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
    def n(self) -> float:
        count: float = as_counts(self._sums.total("count", backends.host()).sum()).item()
        return count

    @property
    def n_dropped(self) -> int:
        return int(self._sums.total("dropped", backends.host()).sum())

    def fit(self, formula: str | None = None, *, backend: str | None = None) -> Fit | Fits:
        """Least squares for the whole formula, or for any formula whose products these hold."""
        formulas = () if formula is None else (formula,)
        estimator = OnePass(formulas, Selection(), "classical", least_squares)
        return self._fit(estimator, Resources(backend))[0]

    def corr(self) -> pa.Table:
        """The weighted correlations of the terms and the target, with a row for each."""
        if self._selection.by or len(self._design.formula.targets) > 1:
            raise OptionError("corr() needs moments of one target, with no groups.")
        settled = Settled(Gathered(self._sums), self._selection, backends.host(), is_checked=True)
        (normal,) = settled.equations(self._design)
        centred = normal.equations().centred(normal.backend)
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
        save_moments(self._sums, self._selection, path, self._inputs)

    def __add__(self, other: object) -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        design, same_rows = (
            self._common_design(other),
            self._selection.where == other._selection.where,
        )
        selection = self._selection if same_rows else replace(self._selection, where=None)
        sums = total_of([self._sums, other._sums], design, backends.host())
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
        return plan(self._design.formula, fields, any_coding=True)

    def _fit(self, estimator: OnePass, resources: Resources) -> list[Fit | Fits]:
        fits = estimator.from_sums(self._sums, self._selection, resources)
        return [result(parts, self._inputs) for parts in fits]
