"""The prediction of one model, for one row, as an expression."""

from collections.abc import Iterator
from functools import cached_property, reduce
from itertools import groupby, product
from operator import mul
from typing import Any

import numpy as np
import pyarrow as pa

from ..backends.program import Expr, Operand, apply, constant, exp, where
from ..columns import Array
from ..design.plan import Piece
from ..fitted import estimability
from ..fitted.effects import Effect
from ..fitted.estimates import Estimates
from ..formula.nodes import Node
from ..formula.terms import Term
from ..models.curve import Curve
from ..models.glm import Glm
from ..models.multinomial import Multinomial
from ..schema import Field, field_of
from ..solvers.absorbed.within import UNDETERMINED
from .expressions import Dot, Key, Lookup, Mean, total
from .terms import Terms, level_keys


def predictions(fit: Estimates, for_sql: bool) -> list[Expr]:
    """The outputs of a fit with one key and one target.

    SQL leaves out what a penalty set to zero, and has no slower path on which to settle a doubt.
    """
    model = fit.model
    if isinstance(model, Curve):
        values = dict(zip(model.names, fit.coef[0, 0, 1:].tolist(), strict=True))
        curve = Terms(model.fields, values, for_sql).number(model.expression)
        return [total([apply("finite", curve) if for_sql else curve, float(fit.origin[0, -1])])]
    row = _Row(fit.for_rows, for_sql)
    etas = [row.linear(number) for number in range(row.fit.coef.shape[1])]
    if isinstance(model, Multinomial):
        means = _probabilities([constant(0), *etas], for_sql)
    else:
        means = [Mean(args=(etas[0],), link=model.family.link)] if isinstance(model, Glm) else etas
    test = row.is_determined()
    return means if test is None else [apply("determined", test, mean) for mean in means]


def _probabilities(etas: list[Expr], for_sql: bool) -> list[Expr]:
    """SQL writes out each use of an eta, and Python computes each exponential once."""
    if for_sql:
        odds = ([apply("bare exp", eta - own) for eta in etas if eta is not own] for own in etas)
        return [apply("ratio", 1, total([1.0, *others])) for others in odds]
    top = reduce(lambda a, b: where(a < b, b, a), etas)
    whole = total(shares := [exp(eta - top) for eta in etas])
    return [share / whole for share in shares]


def of_key(fit: Estimates, key: int) -> Estimates:
    return fit if fit.key_count == 1 else fit.part(slice(key, key + 1), 0)


def group_columns(fit: Estimates, for_sql: bool) -> list[Expr]:
    assert fit.keys is not None
    fields = {column.name: field_of(column.type) for column in fit.keys.schema}
    terms = Terms(_fields(fit) | fields, {}, for_sql)
    return [terms.level(fit.selection.node(column)) for column in fit.keys.column_names]


def _fields(fit: Estimates) -> dict[str, Field]:
    """With the columns from which any groups and effects are computed."""
    computed = dict(pair for each in fit.selection.computed for pair in each.inputs)
    return computed | fit.model.fields


def keys_of(table: pa.Table) -> Iterator[tuple[int, Key]]:
    """Each key that stands for a row of a table of levels, with the row's number."""
    columns = [level_keys(column.combine_chunks()) for column in table.columns]
    for row, spellings in enumerate(zip(*columns, strict=True)):
        for key in product(*spellings):
            yield row, key


def _whole_of(piece: Piece) -> Node | None:
    """The spline or the array, if the piece is just a column of one."""
    first, *others = piece.term
    return first.args[0] if first.op in ("basis", "index") and not others else None


class _Row:
    """A row of a design, about the fit's origin, where sums lose the fewest digits."""

    def __init__(self, fit: Estimates, for_sql: bool) -> None:
        assert fit.model.contrasts is not None
        self.fit, self.contrasts, self.for_sql = fit, fit.model.contrasts, for_sql
        self.terms = Terms(_fields(fit), {}, for_sql)
        self.origin, dense = np.zeros(fit.terms), fit.model.dense_terms
        self.origin[dense] = fit.origin[0, dense]

    def linear(self, number: int) -> Expr:
        """Eta. Only a multinomial model has more than one."""
        fit, model = self.fit, self.fit.model
        parts: list[Operand] = [
            float(fit.level[0, number] + fit.origin[0, -1]),
            *self.products(fit.coef[0, number]),
        ]
        parts += [self._effect(effect, effect.values[:, 0]) for effect in fit.effects]
        if isinstance(model, Glm) and model.offset is not None:
            parts.append(self._feature((model.offset,)))
        return total(parts)

    def is_determined(self) -> Expr | None:
        """As `Predictor` tests it, but with a bound for |Rz|, which has too many terms."""
        fit = self.fit
        if fit.effects:
            if fit.effects[0].null is None:
                return None
            parts = [self._effect(effect, effect.null) for effect in fit.effects]
            parts += [self._times(fit.arrays["null"][0])] if "null" in fit.arrays else []
            return abs(total(parts)) <= UNDETERMINED
        if fit.null is None:
            return None
        along, least = estimability.screen(fit)[0]
        if self.for_sql:
            most = np.linalg.norm(fit.inverse_cholesky[0], axis=0)
            length = total([float(most[0]), *map(abs, self.products(most))])
        else:
            length = abs(self._times(least))
        return abs(self._times(along)) <= estimability.MARGIN * length

    def products(self, weights: Array) -> Iterator[Expr]:
        """For each piece of the design, its columns times their weights."""
        contrasts = self.contrasts
        skips_zeros = self.for_sql and bool(self.fit.details.get("l1_ratio"))
        pairs = zip(contrasts.design.pieces, contrasts.spans, strict=True)
        for _, alike in groupby(pairs, lambda pair: _whole_of(pair[0]) or id(pair[0])):
            (piece, first), *rest = members = list(alike)
            span = range(first.start, members[-1][1].stop)
            own, origin = weights[span.start : span.stop], self.origin[span.start : span.stop]
            if skips_zeros and not own.any():
                continue
            feature = contrasts.design.features[piece.feature]
            if piece.factors:
                by_cell = self._by_cell(piece, span, weights)
                yield by_cell * self._feature(feature) if feature else by_cell
            elif piece.term[0].op == "basis" and rest:
                columns = [member.term[0] for member, _ in members]
                yield total([self.terms.spline(columns, own), -float(own @ origin)])
            elif piece.width or rest:
                yield from self._of_array([member for member, _ in members], own, origin)
            else:
                yield float(own[0]) * total([self._feature(feature), -float(origin[0])])

    def _of_array(self, pieces: list[Piece], weights: Array, origin: Array) -> Iterator[Expr]:
        column = pieces[0].term[0].names()[0]
        field = self.fit.model.fields[column]
        if pieces[0].width or [p.term[0].value for p in pieces] == list(range(field.width or 0)):
            yield Dot(name=column, field=field, weights=weights, origin=origin)
        else:
            for piece, weight, centre in zip(pieces, weights, origin.tolist(), strict=True):
                yield float(weight) * total([self._feature(piece.term), -centre])

    def _times(self, weights: Array) -> Expr:
        return total([float(weights[0]), *self.products(weights)])

    def _feature(self, term: Term) -> Expr:
        return apply("finite", reduce(mul, map(self.terms.number, term)))

    def _by_cell(self, piece: Piece, span: range, weights: Array) -> Expr:
        levels = [self._levels[factor] for factor in piece.factors]
        grids = np.meshgrid(*(codes for codes, _ in levels), indexing="ij")
        codes = {factor: grid.ravel() for factor, grid in zip(piece.factors, grids, strict=True)}
        columns = self.contrasts.columns_of(piece, span, codes, np)
        values = np.where(columns < 0, 0.0, weights[columns])
        values -= weights[span.start : span.stop] @ self.origin[span.start : span.stop]
        cells = product(*(keys for _, keys in levels))
        factors = (self.contrasts.design.factors[factor] for factor in piece.factors)
        return Lookup(
            args=tuple(self.terms.level(factor.values) for factor in factors),
            table=dict(zip(cells, values.tolist(), strict=True)),
        )

    @cached_property
    def _levels(self) -> list[tuple[Array, list[Any]]]:
        """For each factor, the codes of the levels that had rows, and their keys."""
        found = []
        for factor, levels in enumerate(self.contrasts.levels):
            seen = self.fit.seen[factor][0] if self.fit.seen else np.ones(len(levels), bool)
            keys = level_keys(levels)
            codes = [code for code in np.flatnonzero(seen).tolist() for _ in keys[code]]
            listed = [key for code in dict.fromkeys(codes) for key in keys[code]]
            found.append((np.array(codes, np.int64), listed))
        return found

    def _effect(self, effect: Effect, values: Array) -> Expr:
        kept, listed = (effect.counts > 0).tolist(), values.tolist()
        keys = keys_of(effect.levels.values().select(effect.columns))
        return Lookup(
            args=tuple(
                self.terms.level(self.fit.selection.node(column)) for column in effect.columns
            ),
            table={key: listed[row] for row, key in keys if kept[row] and None not in key},
        )
