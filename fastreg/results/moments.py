"""Sufficient statistics as a value: add them, save them, and fit from them with no data."""

import os
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from .. import backends
from ..columns import text_array, to_arrow
from ..design.computed import expression_in
from ..design.plan import Design, plan
from ..design.selection import Selection, checked_min_rows
from ..design.terms import term_label
from ..errors import DataError, OptionError, SchemaError, listing
from ..fitted.small_groups import check_grouped
from ..fitting.forgetting import difference, discounted
from ..fitting.linear import OnePass, least_squares
from ..formula.constants import CONSTANTS
from ..formula.helpers import as_written
from ..formula.learnt import advice_to_fix, constants_in, described, learners_in
from ..formula.nodes import Node
from ..metrics import as_counts
from ..passes.resources import Resources
from ..passes.sampling import regrouped
from ..saving.moments import save_moments
from ..schema import widened
from ..solvers.products import Products
from ..statistics.accumulate import Gathered
from ..statistics.cross_products import CrossProducts, total_of
from ..statistics.normal_equations import Settled
from ..statistics.parts import Part, Parts, joined, reweighted, without
from ..statistics.regrouping import rolled_up
from ..text import count_text, printable
from . import result
from .fit import Fit
from .fits import Fits
from .tables import correlation_table, table_of


class Moments:
    """Everything that a linear fit needs from some rows, summed in double-double."""

    __array_ufunc__ = None  # So that a NumPy number, too, leaves `factor * moments` to this class.

    def __init__(
        self,
        sums: CrossProducts,
        selection: Selection,
        inputs: Sequence[str] = (),
        label: str | None = None,
        parts: Parts | None = None,
    ) -> None:
        """With no `parts`, the sums are one part."""
        assert sums.design is not None
        self._sums, self._design, self._selection = sums, sums.design, selection
        self._inputs, self._label, self._given_parts = tuple(inputs), label, parts

    @property
    def formula(self) -> str:
        return self._design.formula.text

    @property
    def terms(self) -> list[str]:
        return [term_label(term) for term in self._design.formula.terms]

    @property
    def learnt(self) -> dict[str, dict[str, Any]]:
        """For each spline, cut, `center` and `scale`: its knots, breaks or centre."""
        return constants_in(self._expressions)

    @property
    def n(self) -> float:
        count: float = as_counts(self._sums.total("count", backends.host()).sum()).item()
        return count

    @property
    def n_dropped(self) -> int:
        return int(self._sums.total("dropped", backends.host()).sum())

    def parts(self) -> pa.Table:
        """A row for each part, in the order of adding: `label`, `n`, and its `weight` now."""
        parts = self._parts
        labels = text_array([part.label or "" for part in parts])
        is_unnamed = np.array([part.label is None for part in parts], bool)
        return table_of(
            {
                "label": labels.take(to_arrow(np.arange(len(parts)), is_unnamed)),
                "n": as_counts(np.array([part.n for part in parts])),
                "weight": np.array([float(part.weight) for part in parts]),
            }
        )

    def fit(
        self,
        formula: str | None = None,
        *,
        by: str | Sequence[str] | None = None,
        min_rows: int | None = None,
        backend: str | None = None,
    ) -> Fit | Fits:
        """Least squares for the whole formula, or for any formula whose products these hold.

        `by` rolls the groups up to some of their key columns, to expressions in them, or with
        `[]` to none.
        """
        formulas = () if formula is None else (formula,)
        selection = Selection(min_rows=checked_min_rows(min_rows))
        estimator = OnePass(formulas, selection, "classical", least_squares)
        return self._fit(estimator, Resources(backend), by)[0]

    def corr(self) -> pa.Table:
        """The weighted correlations of the terms and the target, with a row for each."""
        if self._selection.by or len(self._design.formula.targets) > 1:
            raise OptionError("corr() needs moments of one target, with no groups.")
        self._require_rows()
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
        save_moments(self._sums, self._selection, self._parts, path, self._inputs)

    def __add__(self, other: object) -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        design, parts = self._common_design(other), joined(self._parts, other._parts)
        if not (self._has_rows and other._has_rows):
            return (other if other._has_rows else self)._with(parts, other._inputs + self._inputs)
        sums = total_of([self._sums, other._sums], design, backends.host())
        return Moments(
            sums, self._common_selection(other), self._inputs + other._inputs, parts=parts
        )

    def __sub__(self, other: object) -> "Moments":
        """Take out the parts of `other`, at whatever weight discounts have left them."""
        if not isinstance(other, Moments):
            return NotImplemented
        self._common_design(other)
        parts, factor, error = without(self._parts, other._parts)
        if not (self._has_rows and other._has_rows):
            return self._with(parts, self._inputs)
        sums = difference(self._sums, other._sums, factor, error, parts)
        return Moments(sums, self._selection, self._inputs, parts=parts)

    def __mul__(self, factor: object) -> "Moments":
        """Discount every row so far, as a `freq` of `factor` would."""
        if not isinstance(factor, Real):
            return NotImplemented
        if not 0 < float(factor) <= 1:
            raise OptionError(f"A discount must be above 0 and at most 1, not {factor}.")
        exact = Fraction(float(factor))
        sums, parts = discounted(self._sums, exact), reweighted(self._parts, exact)
        return Moments(sums, self._selection, self._inputs, parts=parts)

    __rmul__ = __mul__

    def __radd__(self, other: object) -> "Moments":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # For sum().

    def __repr__(self) -> str:
        dropped = f", {self.n_dropped:,} dropped" if self.n_dropped else ""
        groups = f", {self._sums.index.key_count:,} groups" if self._selection.by else ""
        parts = f", {len(self._parts):,} parts" if (self._given_parts or ())[1:] else ""
        size = f"n {count_text(self.n)}{dropped}{groups}{parts}"
        return printable(f"Moments of {self.formula}: {size}")

    @cached_property
    def _has_rows(self) -> bool:
        return bool(self._sums.gram.weight.any())

    @cached_property
    def _parts(self) -> Parts:
        """An empty part is remembered only by its label, since it is like every other."""
        if self._given_parts is not None:
            return self._given_parts
        is_known = self._has_rows or self._label is not None
        return (Part.of(self._sums, self._label),) if is_known else ()

    @property
    def _expressions(self) -> list[Node]:
        return [*self._design.formula.nodes, *(each.node for each in self._selection.computed)]

    def _with(self, parts: Parts, inputs: Sequence[str]) -> "Moments":
        return Moments(self._sums, self._selection, inputs, parts=parts)

    def _common_selection(self, other: "Moments") -> Selection:
        same_rows = self._selection.where == other._selection.where
        return self._selection if same_rows else replace(self._selection, where=None)

    def _outline(self) -> dict[str, Any]:
        """What two of them must share, in the words of a refusal."""
        formula, chosen = self._design.formula, self._selection
        return {
            "targets": listing((target.label for target in formula.targets), 99),
            "terms": " + ".join(["1", *self.terms] if formula.intercept else self.terms),
            "weights": chosen.weights,
            "freq": chosen.freq,
            "by": chosen.by,
        }

    def _common_design(self, other: "Moments") -> Design:
        outline = other._outline()
        for part, mine in self._outline().items():
            if mine != (theirs := outline[part]):
                raise SchemaError(
                    f"These moments do not match. Their {part}: {mine} against {theirs}."
                )
        _check_constants(self._expressions, other._expressions)
        first, second = self._design, other._design
        if not (self._has_rows and other._has_rows):  # With no values, a column's type is a guess.
            return first
        if (first.formula.targets, first.pieces) != (second.formula.targets, second.pieces):
            raise SchemaError(
                "These moments do not match: a column is a category in only one of them."
            )
        places = ("one of the moments", "the other")
        fields = {
            c: widened(c, field, second.fields[c], places) for c, field in first.fields.items()
        }
        return plan(first.formula, fields, any_coding=True)

    def _fit(self, estimator: OnePass, resources: Resources, by: Any) -> list[Fit | Fits]:
        sums, held = self._grouped(by, estimator.selection.folds)
        groups = tuple(column for column in held.by if column != estimator.selection.folds)
        check_grouped(replace(estimator.selection, by=groups))
        fits = estimator.from_sums(sums, held, resources)
        return [result(parts, self._inputs) for parts in fits]

    def _grouped(self, by: Any, folds: int | str | None) -> tuple[CrossProducts, Selection]:
        """With the keys that a fit asks for: its groups, and then any folds."""
        self._require_rows()
        held = self._selection
        if by is None:
            by = [column for column in held.by if column != folds]
        keys = list(by) if isinstance(by, list | tuple) else [by]
        if strays := [str(column) for column in keys if not _follows_from(column, held.by)]:
            gathered = f"by {listing(held.by)}" if held.by else "with no by="
            raise OptionError(f"The moments were gathered {gathered}, not by {listing(strays)}.")
        wanted = tuple(dict.fromkeys([*keys, folds] if folds in held.by else keys))
        if wanted == held.by:
            return self._sums, held
        if not wanted:
            return rolled_up(self._sums, None), replace(held, by=())
        assert self._sums.index.keys is not None
        table, selection = regrouped(self._sums.index.keys.values(), held, wanted)
        return rolled_up(self._sums, table), selection

    def _require_rows(self) -> None:
        if not self._has_rows:
            raise DataError("There are no usable rows: the moments are empty.")


def _follows_from(key: object, held: Sequence[str]) -> bool:
    node = expression_in(key) if isinstance(key, str) else None
    return key in held or (node is not None and {*held, *CONSTANTS}.issuperset(node.names()))


def _check_constants(mine: Sequence[Node], theirs: Sequence[Node]) -> None:
    """Terms that are written alike differ if they have learnt from different rows."""
    for first, second in zip(learners_in(mine)[::-1], learners_in(theirs)[::-1], strict=False):
        if first != second and as_written(first) == as_written(second):
            raise SchemaError(
                f"These moments do not match: {first} has {described(first)} in one, and "
                f"{described(second)} in the other. {advice_to_fix(first)}"
            )
