"""A design whose levels are settled, and so whose columns have names and an order."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import Array, numbers_of, to_arrow
from ..errors import FormulaError, listing, nearest
from ..formula.terms import whole_of
from ..values import as_given, labels_of, meanings
from .encoders import Encoder
from .plan import Design, Factor, Piece
from .terms import term_label

INTERCEPT = "Intercept"
# Fewer do not repay importing its functions.
_LEVELS_TO_SORT_IN_ARROW = 10_000
BOOLEANS = to_arrow(np.array([False, True]))


def sorted_levels(factor: Factor, levels: pa.Array) -> Array:
    """The positions of the levels in their declared order, or else in sorted order."""
    if len(levels) > _LEVELS_TO_SORT_IN_ARROW and not factor.field.order:
        import pyarrow.compute as pc

        return numbers_of(pc.sort_indices(levels)).values.astype(np.int64)
    keys = meanings(levels)
    if order := factor.field.order:
        declared = {level: rank for rank, level in enumerate(order)}
        ranks = (declared.get(level, len(order)) for level in levels.to_pylist())
        keys = list(zip(ranks, keys, strict=True))
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)


def _reference(factor: Factor, levels: pa.Array) -> int:
    if factor.reference is None:
        return 0
    if (code := Encoder.of(levels).codes_of(as_given(factor.reference))[0]) < 0:
        raise FormulaError(
            f"{factor.label!r} has no level {factor.reference!r} to take as its reference. "
            + nearest(str(factor.reference), labels_of(levels))
        )
    return int(code)


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Column 0 is always the constant. A model with no intercept keeps it, with coefficient 0."""

    design: Design
    levels: tuple[pa.Array, ...]

    @classmethod
    def of(cls, design: Design, levels: tuple[pa.Array, ...]) -> "Contrasts":
        """With no levels but `BOOLEANS` it is the same each time, and so it is kept."""
        varies = levels and any(level is not BOOLEANS for level in levels)
        return cls(design, levels) if varies else _fixed(design)

    def is_all_of(self, held: Design | None) -> bool:
        """Whether its columns are just the dense ones of that design."""
        return self.design is held and not self.levels

    @cached_property
    def references(self) -> list[int]:
        return [_reference(*pair) for pair in zip(self.design.factors, self.levels, strict=True)]

    @cached_property
    def encoders(self) -> list[Encoder]:
        return [Encoder.of(levels) for levels in self.levels]

    @cached_property
    def spans(self) -> list[range]:
        """The columns of each piece."""
        spans, first = [], 1
        for piece in self.design.pieces:
            spans.append(range(first, first + (piece.width or prod(piece.sizes(self._counts)))))
            first = spans[-1].stop
        return spans

    @property
    def size(self) -> int:
        design = self.design
        return self.spans[-1].stop if design.factors or design.matrices else len(design.features)

    @cached_property
    def dense(self) -> tuple[Array, Array]:
        """The columns that are plain features, the constant included, and which feature each is."""
        pairs, indicators = [(0, 0)], self.design.indicators
        for piece, span in zip(self.design.pieces, self.spans, strict=True):
            if not (piece.factors or piece.width):
                pairs.append((span.start, piece.feature))
            elif piece.factors and span and piece.factors[0] in indicators:
                pairs.append((span.start, indicators[piece.factors[0]]))
        return np.array([pair[0] for pair in pairs]), np.array([pair[1] for pair in pairs])

    @cached_property
    def categorical(self) -> list[tuple[Piece, range]]:
        pieces = zip(self.design.pieces, self.spans, strict=True)
        return [(piece, span) for piece, span in pieces if piece.factors and span]

    @cached_property
    def sparse(self) -> list[tuple[Piece, range]]:
        """Those of `categorical` that are not among the dense columns."""
        indicators = self.design.indicators
        return [(p, span) for p, span in self.categorical if p.factors[0] not in indicators]

    @cached_property
    def stored_error(self) -> Array:
        if not (self.design.factors or self.design.matrices):
            return self.design.stored_error
        features = [0] + [piece.feature for piece in self.design.pieces]
        return np.repeat(
            self.design.stored_error[features], [1] + [len(span) for span in self.spans]
        )

    @cached_property
    def names(self) -> list[str]:
        labels = [labels_of(levels) for levels in self.levels]
        names = [INTERCEPT] if self.design.formula.shows_intercept else []
        for piece in self.design.pieces:
            texts = [""]
            if piece.width:
                label = piece.term[0].label
                texts = [f":{label}[{column}]" for column in range(piece.width)]
            for part in piece.parts:
                options = (
                    self._options(piece, part, labels) if isinstance(part, int) else [part.label]
                )
                texts = [f"{text}:{option}" for option in options for text in texts]
            names += [text[1:] for text in texts]
        return names

    def names_at(self, columns: Iterable[int]) -> list[str]:
        """Of a few columns, without the cost of naming them all."""
        return [self._name_at(column) if column else INTERCEPT for column in columns]

    def _name_at(self, column: int) -> str:
        number = bisect_right(self.spans, column, key=lambda span: span.stop)
        piece, rest, labels = self.design.pieces[number], column - self.spans[number].start, {}
        if piece.width:
            return f"{piece.term[0].label}[{rest}]"
        for factor, reduced, size in zip(
            piece.factors, piece.reduced, piece.sizes(self._counts), strict=True
        ):
            rest, code = divmod(rest, size)
            code += reduced and code >= self.references[factor]
            (level,) = labels_of(self.levels[factor][code : code + 1])
            labels[factor] = f"{self.design.factors[factor].label}[{level}]"
        return ":".join(labels[p] if isinstance(p, int) else p.label for p in piece.parts)

    @cached_property
    def terms(self) -> dict[str, list[int]]:
        """The columns of each term of the formula."""
        columns: dict[str, list[int]] = {}
        for piece, span in zip(self.design.pieces, self.spans, strict=True):
            term = tuple(map(whole_of, piece.term))
            columns.setdefault(term_label(term), []).extend(span)
        return columns

    @property
    def notes(self) -> list[str]:
        factors = zip(self.design.factors, self.levels, strict=True)
        single = [factor.label for factor, levels in factors if len(levels) == 1]
        notes = list(self.design.formula.notes)
        return [*notes, f"Only one level in {listing(single)}."] if single else notes

    def cells(self, factors: Sequence[int]) -> dict[int, Array]:
        """For each of these factors, its level in every combination of their levels."""
        grid = np.indices([len(self.levels[factor]) for factor in factors])
        return dict(zip(factors, grid.reshape(len(factors), -1), strict=True))

    def columns_of(self, piece: Piece, span: range, codes: dict[int, Array], xp: Any) -> Array:
        """The column in which each combination of level codes has its entry, or -1 for none."""
        column, stride, present = span.start, 1, True
        for factor, reduced, size in zip(
            piece.factors, piece.reduced, piece.sizes(self._counts), strict=True
        ):
            code = codes[factor]
            if reduced:
                present = present & (code != self.references[factor])
                code = code - (code > self.references[factor])
            column, stride = column + code * stride, stride * size
        return column if present is True else xp.where(present, column, -1)

    @cached_property
    def _counts(self) -> list[int]:
        return list(map(len, self.levels))

    def _options(self, piece: Piece, factor: int, labels: list[list[str]]) -> list[str]:
        skipped = self.references[factor] if piece.reduced[piece.factors.index(factor)] else -1
        name = self.design.factors[factor].label
        return [f"{name}[{label}]" for i, label in enumerate(labels[factor]) if i != skipped]


@lru_cache(maxsize=32)
def _fixed(design: Design) -> Contrasts:
    return Contrasts(design, (BOOLEANS,) * len(design.factors))
